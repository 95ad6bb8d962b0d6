//! Run folders: all that is needed to look at a run later, from anywhere, or to carry it on.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::journal::{self, Journal, METRICS};
use super::{Job, Session, State};
use crate::formats::weights::{self, WeightsFile};
use crate::formats::write_text;
use crate::model::{Model, Options, Order};
use crate::run::{Header, Overrides, Record, Run, Settings, Traits};

const VERSION: u32 = 1;
const MANIFEST: &str = "run.json";
const PRESET: &str = "preset.yaml";
const CHECKPOINT: &str = "checkpoint.safetensors";
const WEIGHTS: &str = "weights.safetensors";
const LOCK: &str = ".lock";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub version: u32,
    pub status: Status,
    /// Counts the starts, each of which may take back the records after the last checkpoint.
    pub attempt: u32,
    /// What the user called the run.
    pub name: Option<String>,
    pub model: String,
    /// An ONNX file that stands in for `preset.yaml`.
    pub model_file: Option<PathBuf>,
    pub initial_weights: Option<PathBuf>,
    pub options: Options,
    pub settings: Settings,
    /// Tells when the data at that path is no longer the same.
    pub data_fingerprint: u32,
    pub traits: Traits,
    pub header: Option<Header>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Waiting,
    /// Or killed, which leaves no word.
    Running,
    Stopped,
    Finished,
}

/// Where a checkpoint stands, kept in its own metadata so that the two can never disagree.
#[derive(Serialize, Deserialize)]
struct Position<S> {
    state: S,
    records: usize,
}

impl Manifest {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        let read = || {
            let manifest: serde_json::Value = serde_json::from_slice(&fs::read(&path)?)?;
            ensure!(
                manifest["version"].as_u64() <= Some(VERSION.into()),
                "it was written by a later cnn-tui; update this one"
            );
            Ok(serde_json::from_value(manifest)?)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn write(&self, folder: &Path) -> Result<()> {
        write_text(&folder.join(MANIFEST), &(serde_json::to_string_pretty(self)? + "\n"))
    }

    /// The run before its first record.
    pub fn blank_run(&self) -> Run {
        let Self { name, traits, settings, header, .. } = self.clone();
        Run { name, traits, settings, header: header.unwrap_or_default(), ..Run::default() }
    }

    /// The run as it was asked for, with `more` on top of its settings.
    pub fn order(&self, folder: &Path, more: &Overrides) -> Result<Order> {
        let location = self.model_file.clone().unwrap_or_else(|| folder.join(PRESET));
        let weights = self.initial_weights.as_deref().filter(|_| !folder.join(CHECKPOINT).exists());
        let mut model = Model::open(&location.to_string_lossy(), weights)?;
        model.name = crate::text::plain(&self.model).into_owned();
        let settings = self.settings.clone().with(more).map_err(anyhow::Error::msg)?;
        Ok(Order { model: Arc::new(model), options: self.options.clone(), training: settings.overrides() })
    }
}

/// The run folders in `path`: itself, or those of a sweep or a job array below it.
pub fn find_runs(path: &Path) -> Result<Vec<PathBuf>> {
    ensure!(path.is_dir(), "{} is not a folder; `train --out FOLDER` makes one", path.display());
    let entries = walkdir::WalkDir::new(path).max_depth(4).sort_by_file_name().into_iter().flatten();
    Ok(entries
        .filter(|entry| entry.file_name() == MANIFEST)
        .filter_map(|entry| entry.path().parent().map(Path::to_owned))
        .collect())
}

fn cannot_make(path: &Path) -> String {
    format!("cannot make the folder {}", path.display())
}

/// Takes a folder that is new or empty, so that no run is ever overwritten.
pub fn claim_folder(path: &Path) -> Result<()> {
    let taken =
        || format!("{0} is not empty; carry its run on with --resume {0}, or choose another folder", path.display());
    fs::create_dir_all(path).with_context(|| cannot_make(path))?;
    ensure!(fs::read_dir(path)?.next().is_none(), taken());
    // Of two programs that race for one folder, only one creates this.
    File::create_new(path.join(LOCK)).map_err(|error| match error.kind() {
        std::io::ErrorKind::AlreadyExists => anyhow::Error::msg(taken()),
        _ => anyhow::Error::new(error).context(cannot_make(path)),
    })?;
    Ok(())
}

/// Makes a folder for each job, all at once so that a sweep can be resumed: `path` itself for one job, else below it.
pub fn create_folders(path: &Path, jobs: &[(&Job, &str)]) -> Result<Vec<PathBuf>> {
    claim_folder(path)?;
    let create = |(index, &(job, label)): (usize, &(&Job, &str))| {
        let words =
            label.split(|c: char| !c.is_alphanumeric() && !"=._".contains(c)).filter(|word| !word.is_empty()).join("-");
        let (words, digits) = (words.chars().take(60).collect::<String>(), jobs.len().to_string().len());
        let folder = match jobs {
            [_] => path.to_owned(),
            _ => path.join(format!("{:0digits$}-{words}-seed{}", index + 1, job.settings.seed)),
        };
        fs::create_dir_all(&folder).with_context(|| cannot_make(&folder))?;
        describe(job, &folder)?.write(&folder)?;
        Ok(folder)
    };
    jobs.iter().enumerate().map(create).collect()
}

/// Writes the job's preset, and gives the rest of its description.
fn describe(job: &Job, folder: &Path) -> Result<Manifest> {
    let preset = job.model.to_yaml(&job.network.choices);
    preset.as_ref().ok().map(|preset| write_text(&folder.join(PRESET), preset)).transpose()?;
    let mut settings = job.settings.clone();
    if Path::new(&settings.data).exists() && settings.data != Settings::default().data {
        settings.data = std::path::absolute(&settings.data)?.to_string_lossy().into_owned();
    }
    // The thread count decides the order of the sums, so a resumed run must have the same.
    settings.threads = settings.threads.or(Some(crate::engine::default_threads()));
    Ok(Manifest {
        version: VERSION,
        status: Status::Waiting,
        attempt: 0,
        name: None,
        model: job.model.name.clone(),
        model_file: preset.is_err().then(|| std::path::absolute(&job.model.location)).transpose()?,
        initial_weights: job.model.weights_path().map(std::path::absolute).transpose()?,
        options: job.network.options(),
        settings,
        data_fingerprint: fingerprint(job),
        traits: job.traits(),
        header: None,
    })
}

fn fingerprint(job: &Job) -> u32 {
    crc32c::crc32c(bytemuck::cast_slice(&job.data.train.labels))
}

/// A folder that this program is writing.
pub struct RunFolder {
    path: PathBuf,
    manifest: Manifest,
    journal: Journal,
    _lock: File,
}

impl RunFolder {
    /// Takes the folder, and starts its run from the last checkpoint. Also gives the records up to there.
    pub fn resume(path: &Path, job: Job) -> Result<(Self, Session, Vec<Record>)> {
        let lock = lock(path)?;
        let mut manifest = Manifest::read(path)?;
        let data = &manifest.settings.data;
        ensure!(
            manifest.data_fingerprint == fingerprint(&job),
            "the data in {data} has changed since {} began",
            path.display()
        );
        let (session, records) = match read_checkpoint(path)? {
            Some((state, len)) => {
                let (mut records, _) = journal::parse(&fs::read(path.join(METRICS)).unwrap_or_default());
                ensure!(
                    records.len() >= len,
                    "{} has lost records that its checkpoint counts on",
                    path.join(METRICS).display()
                );
                records.truncate(len);
                (Session::resume(job, state)?, records)
            }
            None => (Session::start(job)?, Vec::new()),
        };
        manifest.settings.length = session.job.settings.length;
        Ok((Self::begin(path, lock, manifest, session.header(), &records)?, session, records))
    }

    /// Fills a new folder with a run that was trained without one.
    pub fn save(path: &Path, job: &Job, run: &Run, state: &State) -> Result<()> {
        let manifest = Manifest { name: run.name.clone(), traits: run.traits.clone(), ..Manifest::read(path)? };
        Self::begin(path, lock(path)?, manifest, run.header.clone(), &run.metrics.records())?
            .checkpoint(job, state, true)
    }

    /// The state at a folder's last checkpoint.
    pub fn saved_state(path: &Path) -> Result<Option<State>> {
        Ok(read_checkpoint(path)?.map(|(state, _)| state))
    }

    fn begin(path: &Path, lock: File, mut manifest: Manifest, header: Header, records: &[Record]) -> Result<Self> {
        let journal = Journal::rewrite(path, &header.layers, records)?;
        (manifest.status, manifest.attempt, manifest.header) = (Status::Running, manifest.attempt + 1, Some(header));
        manifest.write(path)?;
        Ok(Self { path: path.to_owned(), manifest, journal, _lock: lock })
    }

    pub fn append(&mut self, records: &[Record]) -> Result<()> {
        self.journal.append(records)
    }

    /// The last checkpoint of an attempt also writes the weights on their own.
    pub fn checkpoint(&mut self, job: &Job, state: &State, is_last: bool) -> Result<()> {
        self.journal.sync()?;
        let position = Position { state, records: self.journal.len };
        weights::write(&self.path.join(CHECKPOINT), &state.weights, &serde_json::to_string(&position)?)?;
        if !is_last {
            return Ok(());
        }
        job.save(&self.path.join(WEIGHTS), &state.weights)?;
        self.manifest.status = if state.is_over { Status::Finished } else { Status::Stopped };
        self.manifest.write(&self.path)
    }
}

fn lock(folder: &Path) -> Result<File> {
    let file = File::create(folder.join(LOCK)).with_context(|| format!("cannot write in {}", folder.display()))?;
    // Some network file systems have no locks, which is no reason to refuse.
    if let Err(fs::TryLockError::WouldBlock) = file.try_lock() {
        bail!("another cnn-tui is training {0}; watch it with `cnn-tui runs {0}`", folder.display());
    }
    Ok(file)
}

/// The state, and the number of records before it.
fn read_checkpoint(folder: &Path) -> Result<Option<(State, usize)>> {
    let path = folder.join(CHECKPOINT);
    if !path.exists() {
        return Ok(None);
    }
    let file = WeightsFile::open(&path)?;
    let position = serde_json::from_str(file.record().unwrap_or_default())
        .with_context(|| format!("{} is no checkpoint", path.display()));
    let Position { state, records } = position?;
    Ok(Some((State { weights: file.read()?, ..state }, records)))
}
