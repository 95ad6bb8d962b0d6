//! Notices changes to files and run folders by looking, since editors replace files and NFS sends no events.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use itertools::Itertools;

use super::{Mail, Runtime};
use crate::app::{Event, Found, State};
use crate::run::{Run, RunId, Setting};
use crate::store::{Follower, Liveness, Manifest, Opener, find_runs};

const FILES_EVERY: Duration = Duration::from_millis(200);
const FOLDERS_EVERY: Duration = Duration::from_millis(400);
/// However many folders there are, looking at them takes at most one part in this many of the time.
const REST_PER_LOOK: u32 = 20;
/// Long enough that the rest after reading all the runs at first does not hide what they do next.
const LONGEST_REST: Duration = Duration::from_secs(5);

/// Looks until it is dropped.
pub struct Watch {
    _alive: mpsc::Sender<()>,
}

impl Watch {
    fn every(period: Duration, mut look: impl FnMut() + Send + 'static) -> Self {
        let (alive, dropped) = mpsc::channel();
        std::thread::spawn(move || {
            loop {
                let began = Instant::now();
                look();
                let rest = (began.elapsed() * REST_PER_LOOK).clamp(period, LONGEST_REST);
                if dropped.recv_timeout(rest) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        });
        Self { _alive: alive }
    }

    fn files(paths: Vec<PathBuf>, read_at: Option<SystemTime>, mail: Mail) -> Self {
        // Opening a file, unlike asking for its metadata, makes NFS check with the server.
        let stamp = |path: &PathBuf| {
            std::fs::File::open(path)
                .and_then(|file| file.metadata())
                .map(|found| (found.modified().ok(), found.len()))
                .ok()
        };
        let mut seen = paths.iter().map(stamp).collect_vec();
        // Python can take seconds over a model, and a file may be saved meanwhile.
        let meanwhile = read_at.map(|read_at| read_at..SystemTime::now());
        let mut saves = seen.iter().filter_map(|stamp| stamp.as_ref()?.0);
        if meanwhile.is_some_and(|meanwhile| saves.any(|saved| meanwhile.contains(&saved))) {
            mail.send(Event::FilesChanged);
        }
        Self::every(FILES_EVERY, move || {
            let now = paths.iter().map(stamp).collect_vec();
            if std::mem::replace(&mut seen, now) != seen {
                mail.send(Event::FilesChanged);
            }
        })
    }
}

/// Runs from folders as the app takes them, numbered from `first`, with `changes` on top of their settings.
pub fn found(runs: Vec<(Run, Manifest)>, first: RunId, changes: &[Setting], may_resume: bool) -> Vec<Found> {
    let mut opener = Opener::default();
    let mut found = Vec::new();
    for (id, (run, manifest)) in (first..).zip(runs) {
        let folder = run.folder.clone().unwrap_or_default();
        let resolved = opener.resolve(&folder, &manifest, changes).map(Arc::new).map_err(|error| format!("{error:#}"));
        found.push(Found { id, run, resolved, save: manifest.pending_save(), may_resume });
    }
    found
}

/// Passes on what is new in a folder. One that cannot be read just now keeps what was last seen of it.
fn pass_on(id: RunId, follower: &mut Follower, liveness: &mut Liveness, mail: &Mail) {
    for event in follower.poll(liveness).unwrap_or_default() {
        mail.send(Event::Run(id, event));
    }
}

impl Runtime {
    pub(super) fn watch_files(&mut self, paths: Vec<PathBuf>, read_at: Option<SystemTime>) {
        // A model that is brought back is wanted as it was.
        let fresh = read_at.filter(|_| read_at > self.last_read);
        self.last_read = self.last_read.max(read_at);
        self.watch = (!paths.is_empty()).then(|| Watch::files(paths, fresh, self.mail.clone()));
    }

    /// Shows the runs below `roots` as they grow, and any that appear there later.
    pub fn follow_folders(&mut self, roots: Vec<PathBuf>) {
        let mail = self.mail.clone();
        let mut followers: Vec<Follower> = Vec::new();
        let mut liveness = Liveness::default();
        let mut known = HashSet::new();
        let mut damaged = HashSet::new();
        self.following = Some(Watch::every(FOLDERS_EVERY, move || {
            liveness.next_round();
            for (id, follower) in (0..).zip(&mut followers) {
                pass_on(id, follower, &mut liveness, &mail);
            }
            let first = followers.len() as RunId;
            let mut new = Vec::new();
            for path in roots.iter().flat_map(|root| find_runs(root).unwrap_or_default()) {
                // Two of the roots may lead to one folder.
                if known.contains(&path) || path.canonicalize().is_ok_and(|real| known.contains(&real)) {
                    continue;
                }
                let mut follower = Follower::new(path.clone());
                match follower.read_whole(&mut liveness) {
                    Ok(run) => {
                        new.push(run);
                        followers.push(follower);
                        known.extend(path.canonicalize());
                        known.insert(path);
                    }
                    Err(error) if damaged.insert(path) => mail.send(Event::Remark(format!("{error:#}"))),
                    Err(_) => {}
                }
            }
            if !new.is_empty() {
                mail.send(Event::Found(found(new, first, &[], false)));
            }
        }));
    }

    /// Follows the listed runs that another program is training, until it has let them go.
    pub fn follow_busy_runs(&mut self, state: &State) {
        let busy = state.runs.entries().iter().filter(|entry| entry.is_followed);
        let mut followers =
            busy.filter_map(|entry| Some((entry.id, Follower::new(entry.run.folder.clone()?)))).collect_vec();
        if followers.is_empty() {
            return;
        }
        let mail = self.mail.clone();
        let mut liveness = Liveness::default();
        self.following = Some(Watch::every(FOLDERS_EVERY, move || {
            liveness.next_round();
            followers.retain_mut(|(id, follower)| {
                pass_on(*id, follower, &mut liveness, &mail);
                follower.status().0.is_active()
            });
        }));
    }
}
