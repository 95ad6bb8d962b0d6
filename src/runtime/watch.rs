//! Notices changes to files and run folders by looking, since editors replace files and NFS sends no events.

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::{Mail, Runtime};
use crate::app::{Event, Found, RunEvent, RunId};
use crate::run::{self, Overrides, Run};
use crate::train::{Follower, find_runs};

/// Looks until it is dropped.
pub struct Watch {
    _alive: mpsc::Sender<()>,
}

impl Watch {
    fn every(period: Duration, mut look: impl FnMut() + Send + 'static) -> Self {
        let (alive, dropped) = mpsc::channel();
        std::thread::spawn(move || {
            look();
            while dropped.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                look();
            }
        });
        Self { _alive: alive }
    }

    pub fn files(paths: Vec<PathBuf>, mail: Mail) -> Self {
        // Opening a file, unlike asking for its metadata, makes NFS check with the server.
        let stamp = |path: &PathBuf| {
            std::fs::File::open(path)
                .and_then(|file| file.metadata())
                .map(|found| (found.modified().ok(), found.len()))
                .ok()
        };
        let mut seen = paths.iter().map(stamp).collect_vec();
        Self::every(Duration::from_millis(200), move || {
            let now = paths.iter().map(stamp).collect_vec();
            if std::mem::replace(&mut seen, now) != seen {
                mail.send(Event::FilesChanged);
            }
        })
    }
}

impl Runtime {
    /// Shows the runs below `folders` as they grow, and any that appear there later.
    pub fn follow(&mut self, folders: Vec<PathBuf>) {
        let (mail, mut followers) = (self.mail.clone(), indexmap::IndexMap::<PathBuf, (Follower, &str)>::new());
        let followed = self.followed.clone();
        self.following = Some(Watch::every(Duration::from_millis(400), move || {
            for path in folders.iter().flat_map(|folder| find_runs(folder).unwrap_or_default()) {
                let entry = followers.entry(path.canonicalize().unwrap_or_else(|_| path.clone()));
                let (id, (follower, word)) = (
                    entry.index() as RunId,
                    entry.or_insert_with(|| {
                        followed.lock().into_iter().for_each(|mut followed| followed.push(path.clone()));
                        (Follower::new(path), "")
                    }),
                );
                // A folder that cannot be read just now keeps what was last seen of it.
                let Ok(news) = follower.poll() else { continue };
                if news.starts_over {
                    let order = news.manifest.order(&follower.path, &Overrides::new()).ok();
                    mail.send(Event::Found(Box::new(Found { id, run: news.manifest.blank_run(), order })));
                }
                if !news.records.is_empty() {
                    mail.send(Event::Run(id, RunEvent::Records(news.records)));
                }
                if std::mem::replace(word, news.status) != news.status {
                    mail.send(Event::Run(id, RunEvent::Elsewhere(news.status)));
                }
            }
        }));
    }
}

/// The runs below `folders` as they stand now, each with its folder.
pub fn read_runs(folders: &[PathBuf]) -> Result<Vec<(PathBuf, Run)>> {
    let paths: Vec<PathBuf> = folders.iter().map(|folder| find_runs(folder)).flatten_ok().try_collect()?;
    ensure!(
        !paths.is_empty(),
        "there is no run in {}; `train --out FOLDER` makes one",
        folders.iter().map(|folder| folder.display()).join(", ")
    );
    let read = |path: PathBuf| {
        let news = Follower::new(path.clone()).poll()?;
        let mut run = news.manifest.blank_run();
        news.records.into_iter().for_each(|record| run.metrics.push(record));
        anyhow::Ok((path, run))
    };
    let mut runs: Vec<_> = paths.into_iter().unique_by(|path| path.canonicalize().ok()).map(read).try_collect()?;
    run::relabel(runs.iter_mut().map(|(_, run)| run), None);
    Ok(runs)
}
