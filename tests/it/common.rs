//! Runs the real binary.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use cnn_tui::data::{Dataset, Pixels, Split};
use cnn_tui::model::{Model, RunSpec, Use};
use cnn_tui::run::Run;
use cnn_tui::train::{Job, Session};
use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_cnn-tui");

/// A scratch folder in which commands run, so that they can name their files by relative paths.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// Keeps the tests out of the user's own state folder.
    pub fn state_home(&self) -> PathBuf {
        self.path(".state")
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// `line` is split as a shell would split it.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(shlex::split(line).unwrap()).current_dir(self.dir()).env("XDG_STATE_HOME", self.state_home());
        command
    }

    pub fn output(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let output = self.output(line);
        assert!(output.status.success(), "`{line}` failed: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --format json"))).unwrap()
    }

    /// The standard error of a command that must be refused as bad input.
    #[track_caller]
    pub fn refusal(&self, line: &str) -> String {
        let output = self.output(line);
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "`{line}` said: {message}");
        message
    }
}

/// The losses of each run in a command's JSON.
pub fn losses(result: &Value) -> Vec<Vec<Option<f64>>> {
    result["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| run["losses"].as_array().unwrap().iter().map(Value::as_f64).collect())
        .collect()
}

/// A job for a model on images that a test has made, all of which it trains on.
pub fn job(model: &str, set: &[(&str, &str)], shape: [usize; 3], pixels: Vec<f32>, labels: Vec<u32>) -> Job {
    let mut spec = RunSpec::new(Model::open(model, None).unwrap());
    spec.options.input = Some(shape);
    for (key, value) in set {
        spec.assign(key, value).unwrap();
    }
    let network = spec.network(None, Use::Training).unwrap();
    let split = || Split { pixels: Pixels::Floats(pixels.clone().into()), labels: labels.clone() };
    let classes = (0..network.classes).map(|class| class.to_string()).collect();
    let data = Dataset {
        name: "made".into(),
        shape,
        classes,
        train: split(),
        validation: split(),
        validation_part: None,
        fit: cnn_tui::data::Fit::Stretch,
        standardise: None,
        notes: vec![],
    };
    Job::new(&spec, network, data.into()).unwrap()
}

pub fn run_to_end(session: &mut Session) -> Run {
    let mut run = Run { header: session.header(), ..Run::default() };
    let mut records = Vec::new();
    while !session.is_over() {
        session.advance(&mut records).unwrap();
    }
    run.metrics.extend(records);
    run
}

/// Waits for something that another thread or process will bring about. The limit only keeps a failure from hanging.
#[track_caller]
pub fn eventually(what: impl Fn() -> String, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(90), "gave up waiting for {}", what());
        std::thread::sleep(Duration::from_millis(10));
    }
}
