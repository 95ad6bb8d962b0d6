//! The two files of a run that only grow: its records as JSON lines, and the same as TensorBoard events.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};

use crate::formats::{tensorboard, write_file};
use crate::run::Record;

pub(super) const METRICS: &str = "metrics.jsonl";
const EVENTS: &str = "events.out.tfevents.cnn-tui";

pub(super) struct Journal {
    files: [(PathBuf, File); 2],
    layers: Vec<String>,
    /// When the run would have begun had it never paused, in seconds since 1970.
    began: f64,
    steps: u64,
    seconds: f64,
    /// The records written.
    pub len: usize,
}

impl Journal {
    /// Replaces both files with ones that hold just `records`.
    pub fn rewrite(folder: &Path, layers: &[String], records: &[Record]) -> Result<Self> {
        let trained = records
            .iter()
            .rev()
            .find_map(|record| if let Record::Step { seconds, .. } = record { Some(*seconds) } else { None });
        let began =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64() - trained.unwrap_or(0.0);
        let open = |name: &str| {
            let path = folder.join(name);
            let file = File::options()
                .create(true)
                .append(true)
                .open(&path)
                .with_context(|| format!("cannot write {}", path.display()))?;
            anyhow::Ok((path, file))
        };
        let mut journal = Self {
            files: [open(METRICS)?, open(EVENTS)?],
            layers: layers.to_vec(),
            began,
            steps: 0,
            seconds: 0.0,
            len: 0,
        };
        let mut contents = [Vec::new(), Vec::new()];
        tensorboard::begin(began, &mut contents[1]);
        journal.encode(records, &mut contents)?;
        for ((path, _), bytes) in journal.files.iter().zip(contents) {
            write_file(path, |out| Ok(out.write_all(&bytes)?))?;
        }
        journal.files = [open(METRICS)?, open(EVENTS)?];
        Ok(journal)
    }

    fn encode(&mut self, records: &[Record], [lines, events]: &mut [Vec<u8>; 2]) -> Result<()> {
        for record in records {
            serde_json::to_writer(&mut *lines, record)?;
            lines.push(b'\n');
            let named =
                |values: &[(&str, f32)]| values.iter().map(|&(tag, value)| (tag.to_owned(), value)).collect::<Vec<_>>();
            let (step, values) = match record {
                &Record::Step { loss, accuracy, seconds } => {
                    (self.steps, self.seconds) = (self.steps + 1, seconds);
                    (self.steps, named(&[("loss/train", loss), ("accuracy/train", accuracy)]))
                }
                Record::Validation(found) => {
                    (found.step, named(&[("loss/validation", found.loss), ("accuracy/validation", found.accuracy)]))
                }
                Record::Architecture(found) => (found.step, named(&[("loss/architecture", found.loss)])),
                Record::Snapshot(snapshot) => {
                    let layers = self.layers.iter().zip(&snapshot.layers).flat_map(|(name, layer)| {
                        [
                            ("gradient_norm", layer.gradient),
                            ("activation_std", layer.spread),
                            ("dead_share", layer.dead),
                        ]
                        .map(|(kind, value)| (format!("{kind}/{name}"), value))
                    });
                    (snapshot.step, layers.collect())
                }
            };
            tensorboard::scalars(self.began + self.seconds, step, values, events);
        }
        self.len += records.len();
        Ok(())
    }

    pub fn append(&mut self, records: &[Record]) -> Result<()> {
        let mut contents = [Vec::new(), Vec::new()];
        self.encode(records, &mut contents)?;
        for ((path, file), bytes) in self.files.iter_mut().zip(contents) {
            let whole = file.metadata()?.len();
            // On a full disk, take back the half-written record.
            let written = file.write_all(&bytes).inspect_err(|_| drop(file.set_len(whole)));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    /// Makes the records durable, before a checkpoint counts on them.
    pub fn sync(&self) -> Result<()> {
        let (path, file) = &self.files[0];
        file.sync_data().with_context(|| format!("cannot write {}", path.display()))
    }
}

/// The records on the whole lines of `bytes`, and the bytes that they took. A line still being written is left.
pub(super) fn parse(bytes: &[u8]) -> (Vec<Record>, usize) {
    let lines = bytes.split_inclusive(|&byte| byte == b'\n').take_while(|line| line.ends_with(b"\n"));
    let (records, lens): (Vec<Record>, Vec<usize>) =
        lines.map_while(|line| Some((serde_json::from_slice::<Record>(line).ok()?, line.len()))).unzip();
    (records, lens.iter().sum())
}
