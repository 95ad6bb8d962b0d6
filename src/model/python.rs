//! A model that is Python code: the user's own Python turns it into an ONNX file, which is cached by what went into it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::json;

use super::cache::{self, Cache, Entry};
use super::opening::is_pretrained_word;
use crate::data::Preprocessing;
use crate::digest::Digest;
use crate::formats::weights::{self, WeightsFile};
use crate::text;

const SCRIPT: &str = include_str!("from_pytorch.py");
const PYTHON_VARIABLE: &str = "CNN_TUI_PYTHON";
const LIBRARIES: [&str; 2] = ["timm", "torchvision"];
/// In a checkpoint's place, it asks for a library's published weights.
pub(super) const PRETRAINED: &str = "pretrained";
/// Where the script leaves a [`Published`] in the file that it writes.
pub(super) const METADATA_KEY: &str = "cnn-tui-source";
const LINES_OF_A_CRASH: usize = 10;

/// `FILE.py:NAME`, or `LIBRARY:NAME`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Code {
    pub place: Place,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Place {
    File(PathBuf),
    Library(&'static str),
}

/// What the model's code told of itself, beyond its layers.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct Published {
    pub preprocessing: Option<Preprocessing>,
    pub classes: Option<Vec<String>>,
    /// Of its weights, those that were only drawn at random.
    pub random_share: f64,
    pub is_input_guessed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Stage {
    Torch,
    Import,
    Download,
    Build,
    Weights,
    Input,
    Export,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Report {
    Began { stage: Stage },
    Failed { error: String },
    Done { own: Vec<PathBuf>, libraries: Vec<PathBuf> },
}

impl Stage {
    fn doing(self) -> &'static str {
        match self {
            Self::Torch => "loading PyTorch",
            Self::Import => "importing the model",
            Self::Download => "fetching the published weights",
            Self::Build => "building the model",
            Self::Weights => "loading the checkpoint",
            Self::Input => "running a picture through it",
            Self::Export => "reading its layers",
        }
    }

    fn way_out(self, error: &str, code: &Code, python: &Path) -> String {
        let python = python.display();
        let is_file = matches!(code.place, Place::File(_));
        let advice = match self {
            _ if self == Self::Torch || error.contains("ModuleNotFoundError") => {
                return format!(
                    "install what is missing with `{python} -m pip install`, or set {PYTHON_VARIABLE} to a Python that has it"
                );
            }
            Self::Import if is_file => {
                "the file must import on its own, with any training under `if __name__ == \"__main__\":`"
            }
            Self::Build if is_file => "name a class or a function that gives an nn.Module with no arguments",
            Self::Torch | Self::Import | Self::Build => "check the name against the library's list_models()",
            Self::Download => {
                "check the name and the connection, or download the weights and give their file to --weights"
            }
            Self::Weights => "the checkpoint must hold the weights of this very model",
            Self::Input => "give the size of its pictures, as in --input 3x224x224",
            Self::Export => {
                "try PyTorch's newer exporter, torch.onnx.export(…, dynamo=True, optimize=False), and open its file"
            }
        };
        advice.to_owned()
    }
}

/// The user's Python, as the shell would find it.
fn interpreter() -> Result<PathBuf> {
    let name =
        PathBuf::from(std::env::var_os(PYTHON_VARIABLE).filter(|name| !name.is_empty()).unwrap_or("python3".into()));
    if name.components().count() > 1 {
        return Ok(std::path::absolute(name)?);
    }
    let folders = std::env::var_os("PATH").unwrap_or_default();
    Ok(std::env::split_paths(&folders).map(|folder| folder.join(&name)).find(|path| path.is_file()).unwrap_or(name))
}

/// The checkpoint's floats under their own names, as safetensors.
fn hand_over(checkpoint: &Path, to: &Path) -> Result<()> {
    weights::write(to, &WeightsFile::open_unchanged(checkpoint)?.read_floats()?, "")
}

/// The refusal for a Python file that was given with no name in it.
pub(super) fn needs_name(path: &Path) -> anyhow::Error {
    let source = fs::read_to_string(path).unwrap_or_default();
    let mut classes = source.lines().filter_map(|line| line.strip_prefix("class ")?.split(['(', ':']).next());
    let name = classes.next_back().unwrap_or("Net");
    anyhow!("name the class or function that gives the model, as in {}:{}", path.display(), text::plain(name.trim()))
}

impl Code {
    pub fn parse(location: &str) -> Option<Self> {
        let in_library =
            |library: &'static str| Some((Place::Library(library), location.strip_prefix(library)?.strip_prefix(':')?));
        let in_file = || {
            let (file, name) = location.rsplit_once(':').filter(|(file, _)| file.to_lowercase().ends_with(".py"))?;
            Some((Place::File(file.into()), name))
        };
        let (place, name) = LIBRARIES.into_iter().find_map(in_library).or_else(in_file)?;
        Some(Self { place, name: name.to_owned() })
    }

    /// The model as an ONNX file. `weights` is a checkpoint or [`PRETRAINED`], and `say` hears of each slow stage.
    pub(super) fn export(
        &self,
        weights: Option<&Path>,
        input: Option<[usize; 3]>,
        say: &dyn Fn(&str),
    ) -> Result<Entry> {
        // One at a time, so that of a file's quick saves the latest is also the last to arrive.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let began = SystemTime::now();
        let (library, file) = match &self.place {
            Place::Library(library) => (Some(*library), None),
            Place::File(path) => (None, Some(std::path::absolute(path)?)),
        };
        let is_pretrained = weights.is_some_and(is_pretrained_word);
        ensure!(
            !is_pretrained || library.is_some(),
            "only timm and torchvision publish weights; give --weights a checkpoint"
        );
        let checkpoint = weights.filter(|_| !is_pretrained);
        let python = interpreter()?;
        let mut request = json!({
            "library": library,
            "file": file.as_deref().map(Path::to_string_lossy),
            "name": self.name,
            "pretrained": is_pretrained,
            "input": input,
        });

        let mut key = Digest::default().text(SCRIPT).text(&request.to_string()).text(&python.to_string_lossy());
        key = key.text(&std::env::var("PYTHONPATH").unwrap_or_default());
        for path in file.as_deref().into_iter().chain(checkpoint) {
            key = key.digest(cache::contents(path)?);
        }
        let cache = Cache::of_user()?;
        if let Some(entry) = cache.find(key) {
            return Ok(entry);
        }

        let scratch = cache.scratch()?;
        let output = scratch.path().join("model.onnx");
        let tensors = scratch.path().join("weights.safetensors");
        if let Some(checkpoint) = checkpoint {
            hand_over(checkpoint, &tensors)?;
        }
        request["output"] = json!(output.to_string_lossy());
        request["checkpoint"] = json!(checkpoint.map(|_| tensors.to_string_lossy()));
        let (own, libraries) = self.run(&python, &request.to_string(), scratch.path(), say)?;
        // A file that was saved meanwhile may have been read as it was before, so no later request may find the result.
        let is_newer = |path: &PathBuf| {
            path.metadata()
                .and_then(|found| found.modified())
                .is_ok_and(|time| (began..SystemTime::now()).contains(&time))
        };
        if own.iter().any(is_newer) {
            key = key.text(&output.to_string_lossy());
        }
        cache.store(key, &output, own, libraries)
    }

    /// Gives the user's files that the script read, and the libraries'.
    fn run(
        &self,
        python: &Path,
        request: &str,
        scratch: &Path,
        say: &dyn Fn(&str),
    ) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
        // With `-c`, Python would import from the current folder first, where a stray torch.py would run unasked.
        let script = scratch.join("from_pytorch.py");
        let log = &scratch.join("log");
        fs::write(&script, SCRIPT)?;
        let mut command = Command::new(python);
        command.arg(script).arg(request).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(log)?);
        let mut child = command.spawn().map_err(|error| {
            anyhow!("cannot start {}: {error}; set {PYTHON_VARIABLE} to a Python that has PyTorch", python.display())
        })?;
        let mut stage = Stage::Torch;
        let mut last = None;
        for line in BufReader::new(child.stdout.take().context("Python has no output")?).split(b'\n') {
            match serde_json::from_slice(&line?) {
                Ok(Report::Began { stage: next }) => {
                    stage = next;
                    say(stage.doing());
                }
                Ok(report) => {
                    last = Some(report);
                    break;
                }
                // A wrapper around Python may have something to say too.
                Err(_) => {}
            }
        }
        let error = match last {
            Some(Report::Done { own, libraries }) => {
                // Unloading PyTorch takes most of a second, which nobody need wait for.
                std::thread::spawn(move || child.wait());
                return Ok((own, libraries));
            }
            Some(Report::Failed { error }) => {
                child.wait()?;
                error
            }
            Some(Report::Began { .. }) | None => {
                let status = child.wait()?;
                let said = String::from_utf8_lossy(&fs::read(log)?).into_owned();
                said.lines().tail(LINES_OF_A_CRASH).chain([&*format!("Python ended early ({status})")]).join("\n")
            }
        };
        bail!("Python failed while {}:\n{error}\n{}", stage.doing(), stage.way_out(&error, self, python))
    }
}
