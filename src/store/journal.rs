//! The two files of a run that grow: its records as JSON lines, and the same as TensorBoard events.
//!
//! Neither is ever replaced, because TensorBoard keeps its file open and a full disk has no room for a second copy.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};

use super::{EVENTS, METRICS};
use crate::formats::tensorboard;
use crate::run::{Record, Run};

pub(super) struct Journal {
    lines: Growing,
    events: Growing,
    layers: Vec<String>,
    /// When the run would have begun had it never paused, in seconds since 1970.
    began: f64,
    steps: u64,
    seconds: f64,
    /// The records written.
    pub len: usize,
}

struct Growing {
    path: PathBuf,
    file: File,
    len: u64,
}

impl Growing {
    /// Also gives what it holds.
    fn open(path: PathBuf) -> Result<(Self, Vec<u8>)> {
        let mut bytes = Vec::new();
        let opened = File::options().create(true).read(true).append(true).open(&path).and_then(|mut file| {
            file.read_to_end(&mut bytes)?;
            Ok(file)
        });
        let file = opened.with_context(|| cannot_write(&path))?;
        Ok((Self { path, file, len: bytes.len() as u64 }, bytes))
    }

    fn cut(&mut self, len: usize) -> Result<()> {
        self.len = len as u64;
        self.file.set_len(self.len).with_context(|| cannot_write(&self.path))
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if let Err(error) = self.file.write_all(bytes) {
            // On a full disk, take back the half-written record.
            let _ = self.file.set_len(self.len);
            return Err(error).context(cannot_write(&self.path));
        }
        self.len += bytes.len() as u64;
        Ok(())
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

impl Journal {
    /// Makes the files hold just `run`'s records: lines past those are taken back, and those that lack are added.
    pub fn open(folder: &Path, run: &Run) -> Result<Self> {
        let records = run.metrics.records();
        let (mut lines, text) = Growing::open(folder.join(METRICS))?;
        let (mut events, framed) = Growing::open(folder.join(EVENTS))?;
        let kept: Vec<usize> = whole_lines(&text).take(records.len()).map(<[u8]>::len).collect();
        lines.cut(kept.iter().sum())?;
        events.cut(tensorboard::whole_len(&framed))?;

        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let began = now - run.metrics.seconds();
        let layers = run.header.layers.clone();
        let mut journal = Self { lines, events, layers, began, steps: 0, seconds: 0.0, len: kept.len() };
        let (past, lacking) = records.split_at(kept.len());
        let mut start = Vec::new();
        if journal.events.len == 0 {
            tensorboard::begin(began, &mut start);
            journal.encode_events(past, &mut start);
        } else {
            journal.steps = past.iter().filter(|record| matches!(record, Record::Step { .. })).count() as u64;
            journal.seconds = run.metrics.seconds();
            tensorboard::restart(now, journal.steps + 1, &mut start);
        }
        journal.events.append(&start)?;
        journal.append(lacking)?;
        Ok(journal)
    }

    fn encode_events(&mut self, records: &[Record], out: &mut Vec<u8>) {
        for record in records {
            let mut values = Vec::new();
            let mut add = |tag: &str, value: f32| values.push((tag.to_owned(), value));
            let step = match record {
                &Record::Step { loss, accuracy, seconds } => {
                    self.steps += 1;
                    self.seconds = seconds;
                    add("loss/train", loss);
                    add("accuracy/train", accuracy);
                    self.steps
                }
                Record::Validation(found) => {
                    add("loss/validation", found.loss);
                    add("accuracy/validation", found.accuracy);
                    found.step
                }
                Record::Architecture(found) => {
                    add("loss/architecture", found.loss);
                    found.step
                }
                Record::Snapshot(snapshot) => {
                    for (name, layer) in self.layers.iter().zip(&snapshot.layers) {
                        add(&format!("gradient_norm/{name}"), layer.gradient);
                        add(&format!("activation_std/{name}"), layer.spread);
                        add(&format!("dead_share/{name}"), layer.dead);
                    }
                    snapshot.step
                }
            };
            tensorboard::scalars(self.began + self.seconds, step, values, out);
        }
    }

    pub fn append(&mut self, records: &[Record]) -> Result<()> {
        let mut events = Vec::new();
        self.encode_events(records, &mut events);
        let mut lines = Vec::new();
        for record in records {
            serde_json::to_writer(&mut lines, record)?;
            lines.push(b'\n');
        }
        self.events.append(&events)?;
        self.lines.append(&lines)?;
        self.len += records.len();
        Ok(())
    }

    /// Makes the records durable, before a checkpoint counts on them.
    pub fn sync(&self) -> Result<()> {
        self.lines.file.sync_data().with_context(|| cannot_write(&self.lines.path))
    }
}

fn whole_lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|&byte| byte == b'\n').take_while(|line| line.ends_with(b"\n"))
}

/// The records on the whole lines of `bytes`, and the bytes that they took. A line still being written is left.
pub(super) fn parse(bytes: &[u8]) -> (Vec<Record>, usize) {
    let mut records = Vec::new();
    let mut len = 0;
    for line in whole_lines(bytes) {
        let Ok(record) = serde_json::from_slice(line) else { break };
        records.push(record);
        len += line.len();
    }
    (records, len)
}
