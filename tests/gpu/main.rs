//! The real GPU program against a stand-in driver: choosing a card, training on it, and everything that goes wrong.

#[path = "../it/pty.rs"]
#[expect(dead_code, reason = "only the screen is read here")]
mod pty;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use itertools::Itertools;
use portable_pty::CommandBuilder;
use serde_json::Value;
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_cnn-tui");
const SMALL: &str = "mini-resnet --set n=1 --input 3x8x8 --batch 6 --optimizer sgd --eval-every 0";
/// It would keep a CPU busy for more than two seconds, and is quick to emulate.
const LONG: &str = "small.yaml --batch 4 --optimizer sgd --eval-every 0 --seconds 2.1";

static AMPERE: LazyLock<PathBuf> = LazyLock::new(|| build_driver("ampere", &[]));
static VOLTA: LazyLock<PathBuf> = LazyLock::new(|| build_driver("volta", &["-DOLD_CARD"]));

fn build_driver(name: &str, options: &[&str]) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    let built = Command::new("c++")
        .args(["-std=c++17", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"])
        .args(options)
        .args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gpu/driver.cpp"), "-o"])
        .arg(folder.join("libcuda.so.1"))
        .output()
        .expect("these tests need a C++ compiler");
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    std::os::unix::fs::symlink("libcuda.so.1", folder.join("libnvidia-ml.so.1")).unwrap();
    folder
}

/// A machine with some cards, and a folder to work in.
struct Server {
    folder: TempDir,
    environment: Vec<(&'static str, String)>,
}

impl Server {
    /// `cards` lists each one's free megabytes.
    fn new(driver: &Path, cards: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let network = "input: [1, 4, 4]\nclasses: 8\nlayers: [conv: {out: 2, kernel: 3}, flatten, linear: classes]";
        std::fs::write(folder.path().join("small.yaml"), network).unwrap();
        let environment = vec![
            ("LD_LIBRARY_PATH", driver.display().to_string()),
            ("XDG_STATE_HOME", folder.path().display().to_string()),
            ("CARDS", cards.to_owned()),
        ];
        Self { folder, environment }
    }

    fn faulting_at(mut self, launch: usize) -> Self {
        self.environment.push(("FAULT_AT", launch.to_string()));
        self
    }

    fn output(&self, options: &str) -> Output {
        let mut command = Command::new(BINARY);
        command.arg("train").args(options.split(' ')).args(["--format", "json"]);
        command.current_dir(&self.folder).envs(self.environment.clone()).output().unwrap()
    }

    #[track_caller]
    fn train(&self, options: &str) -> Vec<Value> {
        let output = self.output(options);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        runs(&output)
    }

    /// Where each run trained, such as `cpu` or `cuda:1`.
    #[track_caller]
    fn devices(&self, options: &str) -> Vec<String> {
        let device = |run: &Value| run["device"].as_str().unwrap().split(',').next().unwrap().to_owned();
        self.train(options).iter().map(device).sorted().collect()
    }

    #[track_caller]
    fn refusal(&self, options: &str) -> String {
        let output = self.output(options);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && !message.contains("panicked"), "{}: {message}", output.status);
        message
    }

    /// The index of each card that was opened, as often as it was.
    fn opened(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("opened")).unwrap_or_default().chars().sorted().collect()
    }
}

fn runs(output: &Output) -> Vec<Value> {
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["runs"].as_array().unwrap().clone()
}

#[test]
fn with_no_driver_it_trains_on_the_cpu() {
    // A file that cannot be loaded hides any real driver.
    let broken = TempDir::new().unwrap();
    std::fs::write(broken.path().join("libcuda.so.1"), "").unwrap();
    let server = Server::new(broken.path(), "");
    assert_eq!(server.devices(LONG), ["cpu"]);
    assert!(server.refusal(&format!("{LONG} --device cuda")).contains("no NVIDIA driver"));
}

#[test]
fn old_and_new_cards_give_the_losses_of_the_cpu() {
    for driver in [&*VOLTA, &*AMPERE] {
        let server = Server::new(driver, "8000");
        let [gpu, cpu] = ["cuda", "cpu"].map(|device| {
            let run = server.train(&format!("{SMALL} --steps 3 --device {device}")).remove(0);
            assert!(run["device"].as_str().unwrap().starts_with(device));
            run["losses"].as_array().unwrap().iter().map(|loss| loss.as_f64().unwrap()).collect_vec()
        });
        assert!(gpu.iter().zip_eq(&cpu).all(|(gpu, cpu)| (gpu - cpu).abs() < 1e-4), "{gpu:?} for {cpu:?}");
    }
}

#[test]
fn a_short_run_opens_no_card() {
    let server = Server::new(&AMPERE, "8000");
    assert_eq!(server.devices("mini-resnet --steps 2"), ["cpu"]);
    assert_eq!(server.opened(), "");
}

#[test]
fn a_long_run_opens_only_the_emptiest_card() {
    let server = Server::new(&AMPERE, "3000 9000 5000");
    let device = server.train(LONG)[0]["device"].clone();
    assert_eq!(device, "cuda:1, 7.00 GB of 16.0 GB used, Stand-in");
    assert_eq!(server.opened(), "1");
}

#[test]
fn a_sweep_spreads_over_the_cards_and_opens_each_once() {
    let server = Server::new(&AMPERE, "3000 9000");
    assert_eq!(server.devices(&format!("{LONG} --seeds 4")), ["cuda:0", "cuda:0", "cuda:1", "cuda:1"]);
    assert_eq!(server.opened(), "01");
}

#[test]
fn full_cards_are_passed_over_or_refused() {
    let server = Server::new(&AMPERE, "100 0");
    let device = server.train(LONG)[0]["device"].to_string();
    assert!(device.starts_with("\"cpu") && device.contains("no GPU took it: on cuda:0"), "{device}");
    assert!(server.refusal(&format!("{LONG} --device cuda:1")).contains("is free"));
    assert!(server.refusal(&format!("{LONG} --device cuda:2")).contains("cuda:0 to cuda:1"));
}

#[test]
fn a_fault_at_any_launch_is_a_message() {
    // The first two steps, which take in every kind of call.
    for launch in 1..=26 {
        let message = Server::new(&AMPERE, "8000")
            .faulting_at(launch)
            .refusal("small.yaml --batch 4 --optimizer sgd --steps 5 --device cuda");
        assert!(message.contains("as the stand-in was told to"), "at {launch}: {message}");
    }
}

#[test]
fn a_fault_leaves_the_rest_of_a_sweep_alive() {
    let server = Server::new(&AMPERE, "8000").faulting_at(20);
    let output = server.output("small.yaml --batch 4 --optimizer sgd --steps 5 --device cuda --seeds 2");
    assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("error 700"));
    let [second] = &runs(&output)[..] else { panic!("one run has a result") };
    assert_eq!(second["status"], "finished");
    assert_eq!(second["seed"], 2);
    assert_eq!(server.opened(), "00");
}

#[test]
fn a_fault_leaves_the_explorer_alive() {
    let server = Server::new(&AMPERE, "8000").faulting_at(20);
    let mut command = CommandBuilder::new(BINARY);
    command.args(format!("{SMALL} --steps 100000 --device cuda").split(' '));
    command.cwd(server.folder.path());
    for (key, value) in &server.environment {
        command.env(key, value);
    }
    let mut pty = pty::Pty::spawn(command, 140, 30);
    let expect = |pty: &pty::Pty, text: &str| {
        let began = Instant::now();
        while !pty.screen().contents().contains(text) {
            assert!(began.elapsed() < Duration::from_secs(90), "no `{text}` in\n{}", pty.screen().contents());
            std::thread::sleep(Duration::from_millis(10));
        }
    };
    expect(&pty, "error 700");
    pty.send("r");
    expect(&pty, "residual off");
    expect(&pty, "8.00 GB of 16.0 GB used");
    expect(&pty, "2/100");
}
