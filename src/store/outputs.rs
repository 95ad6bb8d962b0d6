//! The files that a user asks for. None replaces an input or goes under another kind's name, and what took work to
//! make can be had back after it is replaced.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{CHECKPOINT, Checkpoint, EVENTS, MANIFEST, METRICS, PRESET, StateFolder, WEIGHTS, checkpoint};
use crate::disk;
use crate::model::{ExportFormat, Model, Network, Resolved};
use crate::run::DataSource;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Weights,
    Network(ExportFormat),
    Figure,
    /// Numbers or a list, as text.
    Table,
}

/// Extensions that promise some kind of contents.
const TELLING: [&str; 31] = [
    "bin",
    "bmp",
    "ckpt",
    "csv",
    "dot",
    "gif",
    "gv",
    "gz",
    "h5",
    "ipynb",
    "jpeg",
    "jpg",
    "json",
    "jsonl",
    "md",
    "npy",
    "npz",
    "onnx",
    "pdf",
    "pkl",
    "png",
    "pt",
    "pth",
    "py",
    "safetensors",
    "svg",
    "tex",
    "xlsx",
    "yaml",
    "yml",
    "zip",
];

impl Kind {
    fn noun(self) -> &'static str {
        match self {
            Self::Weights => "weights",
            Self::Network(ExportFormat::Pytorch) => "PyTorch source",
            Self::Network(ExportFormat::Onnx) => "an ONNX model",
            Self::Network(ExportFormat::Yaml) => "a preset",
            Self::Network(ExportFormat::Dot) => "a Graphviz drawing",
            Self::Figure => "a figure",
            Self::Table => "a table",
        }
    }

    /// The usual extensions, as a message gives them, and all that are taken.
    fn extensions(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Weights => (".safetensors or .onnx", &["safetensors", "onnx"]),
            Self::Network(ExportFormat::Pytorch) => (".py", &["py"]),
            Self::Network(ExportFormat::Onnx) => (".onnx", &["onnx"]),
            Self::Network(ExportFormat::Yaml) => (".yaml", &["yaml", "yml"]),
            Self::Network(ExportFormat::Dot) => (".dot", &["dot", "gv"]),
            Self::Figure => (".svg or .png", &["svg", "png"]),
            Self::Table => (".csv", &["csv", "md", "tex"]),
        }
    }

    fn check_name(self, path: &Path) -> Result<()> {
        let extension = path.extension().map(|extension| extension.to_string_lossy().to_lowercase());
        let (usual, taken) = self.extensions();
        let fits = match (self, extension.as_deref()) {
            (_, Some(extension)) if taken.contains(&extension) => true,
            (Self::Figure | Self::Weights, _) => false,
            (_, Some(extension)) => !TELLING.contains(&extension),
            (_, None) => true,
        };
        ensure!(fits, "{} cannot be saved as {}; end the name with {usual}", self.noun(), path.display());
        Ok(())
    }

    /// Charts and tables come again from the runs in a moment.
    fn is_precious(self) -> bool {
        matches!(self, Self::Weights | Self::Network(_))
    }
}

/// What a command reads, and what it has been asked to write so far.
#[derive(Debug, Clone, Default)]
pub struct Outputs {
    presets: Vec<PathBuf>,
    data: Vec<PathBuf>,
    /// Run folders that are still to be made.
    folders: Vec<PathBuf>,
    taken: Vec<PathBuf>,
}

/// One name for a file that may not exist yet.
fn resolved(path: &Path) -> PathBuf {
    let in_folder = || Some(path.with_file_name(".").canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_folder).unwrap_or_else(|| path.to_owned())
}

impl Outputs {
    pub fn spare_model(&mut self, model: &Model) {
        for path in model.paths() {
            if !self.presets.contains(&path) {
                self.presets.push(path);
            }
        }
    }

    pub fn spare_data(&mut self, data: &DataSource) {
        if let Some(path) = data.path().filter(|&path| !self.data.iter().any(|known| known == path)) {
            self.data.push(path.to_owned());
        }
    }

    pub fn spare_run(&mut self, run: &Resolved) {
        self.spare_model(&run.spec.model);
        self.spare_data(&run.settings.data);
    }

    pub fn spare_folder(&mut self, folder: &Path) {
        self.folders.push(folder.to_owned());
    }

    /// Fails before any work is done, rather than after, unless `path` may be written.
    pub fn check(&mut self, path: &Path, kind: Kind) -> Result<()> {
        let shown = path.display();
        if disk::is_device(path) {
            return disk::check_writable(path);
        }
        let target = resolved(path);
        // Trained weights may go back into the ONNX file that they came from, which is then put aside.
        let is_own_model = kind != Kind::Weights && self.presets.iter().any(|own| disk::is_same_file(own, path));
        ensure!(!is_own_model, "{shown} is what the network is read from; choose another name");
        ensure!(
            !self.data.iter().any(|data| is_part_of(data, &target)),
            "{shown} is part of the data; choose another name"
        );
        ensure!(!self.is_a_runs(&target), "{shown} is one of a run's own files; choose another name");
        ensure!(!self.taken.contains(&target), "{shown} is asked for twice; give each output its own name");
        kind.check_name(path)?;
        disk::check_writable(path)?;
        self.taken.push(target);
        Ok(())
    }

    /// [`check`](Self::check), for the weights of a run of `network`.
    pub fn check_weights(&mut self, path: &Path, network: &Network) -> Result<()> {
        self.check(path, Kind::Weights)?;
        match ExportFormat::of(path) {
            Some(format) => network.check_export(format),
            None => Ok(()),
        }
    }

    fn is_a_runs(&self, target: &Path) -> bool {
        let is_planned = self.folders.iter().any(|folder| Some(&*resolved(folder)) == target.parent());
        let is_named = |names: &[&str]| names.iter().any(|name| target.ends_with(name));
        let is_run = target.with_file_name(MANIFEST).exists();
        // A new run writes these very weights there anyway.
        (is_planned || is_run) && is_named(&[MANIFEST, PRESET, METRICS, EVENTS, CHECKPOINT])
            || is_run && !is_planned && is_named(&[WEIGHTS])
    }
}

/// Of the names that outputs may have, only a picture's can also be that of a file which some data leads to.
fn is_part_of(data: &Path, target: &Path) -> bool {
    let is_picture = target.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("png"));
    if !is_picture || !target.exists() {
        return disk::is_same_file(data, target);
    }
    if data.is_dir() {
        // Directly in the data's folder, a picture has no class, and so is an earlier result.
        return target.strip_prefix(resolved(data)).is_ok_and(|rest| rest.components().count() > 1);
    }
    let name = target.file_name().unwrap_or_default().to_string_lossy();
    let is_table = data.extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("npz"));
    is_table && disk::read_file(data).is_ok_and(|table| String::from_utf8_lossy(&table).contains(&*name))
}

/// Writes `path` by `write`. Gives a note on where the old file is, if one worth keeping was replaced.
pub fn replace(
    path: &Path,
    kind: Kind,
    state: Option<&StateFolder>,
    write: impl FnOnce() -> Result<()>,
) -> Result<Option<String>> {
    if !kind.is_precious() || !path.is_file() {
        return write().map(|()| None);
    }
    let in_state = state.and_then(|state| state.put_aside(path).ok());
    let copy = match &in_state {
        Some(copy) => copy.clone(),
        None => put_beside(path).with_context(|| format!("cannot keep a copy of the old {}", path.display()))?,
    };
    let written = write();
    if written.is_err() || has_same_contents(path, &copy) {
        let _ = fs::remove_file(&copy);
        if let Some(folder) = in_state.as_deref().and_then(Path::parent) {
            let _ = fs::remove_dir(folder);
        }
        return written.map(|()| None);
    }
    if let Some(state) = state {
        state.prune();
    }
    Ok(Some(format!("the old {} is now {}", path.display(), copy.display())))
}

/// As `cp --backup=numbered` names it.
fn put_beside(path: &Path) -> Result<PathBuf> {
    let mut names = (1..=10_000).map(|number| path.with_added_extension(format!("~{number}~")));
    let Some(copy) = names.find(|name| !name.exists()) else { bail!("there are too many copies of it already") };
    if fs::hard_link(path.canonicalize()?, &copy).is_err() {
        disk::copy_file(path, &copy)?;
    }
    Ok(copy)
}

fn has_same_contents(first: &Path, second: &Path) -> bool {
    const PIECE: u64 = 1 << 20;
    let compare = || {
        let first = disk::OpenFile::open(first)?;
        let second = disk::OpenFile::open(second)?;
        ensure!(first.size() == second.size());
        for offset in (0..first.size()).step_by(PIECE as usize) {
            let mut own = vec![0; PIECE.min(first.size() - offset) as usize];
            let mut other = own.clone();
            first.read_at(offset, &mut own)?;
            second.read_at(offset, &mut other)?;
            ensure!(own == other);
        }
        Ok(())
    };
    compare().is_ok()
}

/// Writes a run's weights as safetensors or as ONNX, by the name. Gives the note of [`replace`].
pub fn save_weights(
    path: &Path,
    run: &Resolved,
    trained: &Checkpoint,
    state: Option<&StateFolder>,
) -> Result<Option<String>> {
    ensure!(
        !trained.position.has_diverged && trained.is_finite(),
        "the run diverged, so it has no weights worth saving"
    );
    replace(path, Kind::Weights, state, || match ExportFormat::of(path) {
        Some(_) => {
            disk::write_bytes(path, run.spec.model.to_onnx(&run.network, &trained.weights, Some(&trained.record))?)
        }
        None => checkpoint::write_weights(path, &mut &trained.weights, &trained.record),
    })
}
