//! Run folders: all that is needed to look at a run later, from anywhere, or to carry it on.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use crc32c::{crc32c, crc32c_append};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::journal::{self, Journal, METRICS};
use super::{Job, Session, State};
use crate::data::{Pixels, Split};
use crate::formats::weights::{self, WeightsFile};
use crate::formats::write_text;
use crate::model::{Model, Options, Order, Use, WeightsRecord};
use crate::run::{Header, Length, Overrides, Record, Run, Settings, Traits};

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
    /// See [`Run::origin`].
    pub origin: u32,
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

/// With this, a checkpoint also opens as plain weights.
#[derive(Serialize)]
struct Described<'a> {
    #[serde(flatten)]
    position: Position<&'a State>,
    #[serde(flatten)]
    record: WeightsRecord,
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
        let Self { name, traits, settings, header, origin, .. } = self.clone();
        Run { name, traits, settings, origin: Some(origin), header: header.unwrap_or_default(), ..Run::default() }
    }

    /// The run as it was asked for, with `more` on top of its settings.
    pub fn order(&self, folder: &Path, more: &Overrides) -> Result<Order> {
        let location = self.model_file.clone().unwrap_or_else(|| folder.join(PRESET));
        let (open, checkpoint) =
            (|weights: Option<&Path>| Model::open(&location.to_string_lossy(), weights), folder.join(CHECKPOINT));
        let mut model = match open(self.initial_weights.as_deref()) {
            // The first weights may have gone by now, so the checkpoint says how they numbered and scaled the data.
            first if self.initial_weights.is_some() && checkpoint.exists() => {
                let first = first.ok().filter(|model| model.build(&self.options, None, Use::Training).is_ok());
                let mut model = first.map_or_else(|| open(None), Ok)?;
                model.record = WeightsRecord::read(WeightsFile::open(&checkpoint)?.record(), &checkpoint)?;
                model
            }
            first => first?,
        };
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
    let taken = || {
        let has_runs = find_runs(path).is_ok_and(|runs| !runs.is_empty());
        let resume =
            if has_runs { format!(", or carry its run on with --resume {}", path.display()) } else { String::new() };
        format!("{} is not empty; choose another folder{resume}", path.display())
    };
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
    settings.data = absolute_data(&settings)?;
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
        origin: origin(job)?,
        header: None,
    })
}

fn absolute_data(Settings { data, .. }: &Settings) -> Result<String> {
    let is_path = Path::new(data).exists() && *data != Settings::default().data;
    Ok(if is_path { std::path::absolute(data)?.to_string_lossy().into_owned() } else { data.clone() })
}

fn fingerprint(job: &Job) -> u32 {
    let Split { pixels, labels } = &job.data.train;
    let pixels: &[u8] = match pixels {
        // They are drawn with floats, whose last bits may differ between machines.
        _ if job.settings.data == Settings::default().data => &[],
        Pixels::Bytes(pixels) => pixels,
        Pixels::Floats(pixels) => bytemuck::cast_slice(pixels),
    };
    crc32c_append(crc32c(bytemuck::cast_slice(labels)), pixels)
}

fn origin(job: &Job) -> Result<u32> {
    let layers = job.network.graph.nodes.iter().map(|node| format!("{:?}{:?}", node.op, node.inputs)).join("");
    let weights = job.model.read_weights()?.unwrap_or_default();
    let parts = weights.values().map(|tensor| bytemuck::cast_slice(&tensor.values)).chain([layers.as_bytes()]);
    Ok(parts.fold(fingerprint(job), crc32c_append))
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
        ensure!(
            manifest.data_fingerprint == fingerprint(&job),
            "the data in {} is not what {} began with",
            job.settings.data,
            path.display()
        );
        manifest.settings.data = absolute_data(&job.settings)?;
        let (session, records) = match read_checkpoint(path)? {
            Some((state, len)) => {
                let (mut records, _) = journal::parse(&fs::read(path.join(METRICS)).unwrap_or_default());
                ensure!(
                    records.len() >= len,
                    "{} has lost records that its checkpoint counts on",
                    path.join(METRICS).display()
                );
                let is_past = match job.settings.length {
                    Length::Steps(steps) => steps < state.steps,
                    Length::Seconds(seconds) => seconds < state.seconds,
                };
                ensure!(
                    !is_past || job.settings.length == manifest.settings.length,
                    "{} has already trained for {} steps, in {:.0} s; --steps and --seconds give the whole run's length",
                    path.display(),
                    state.steps,
                    state.seconds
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
        let record = serde_json::to_string(&Described { position, record: job.record() })?;
        weights::write(&self.path.join(CHECKPOINT), &state.weights, &record)?;
        if !is_last {
            return Ok(());
        }
        if !state.has_diverged {
            job.save(&self.path.join(WEIGHTS), state)?;
        }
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
