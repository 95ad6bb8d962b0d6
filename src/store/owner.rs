//! Who has a run, and whether they are still there. A kill leaves no word in the folder.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use super::{LOCK, LOG, MANIFEST, METRICS, Manifest};
use crate::run::Status;
use crate::slurm::{Queue, Task, TaskState};

/// Locks may not reach between machines, so a run on another counts as alive until it has been silent for this long.
const PATIENCE: Duration = Duration::from_secs(120);

static HOST: LazyLock<String> = LazyLock::new(|| System::host_name().unwrap_or_default());

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    /// Its start tells it from a later process with the same number.
    Process {
        host: String,
        pid: u32,
        started: u64,
    },
    Slurm(Task),
}

impl Owner {
    pub fn this_process() -> Self {
        static OWN: LazyLock<Owner> =
            LazyLock::new(|| Task::current().map_or_else(|| Owner::process(std::process::id()), Owner::Slurm));
        OWN.clone()
    }

    /// Whether it is a process on this machine, and neither this one nor one that is handing its runs to this one.
    pub fn is_a_neighbour(&self) -> bool {
        let Self::Process { host, pid, .. } = self else { return false };
        let is_own = [std::process::id(), std::os::unix::process::parent_id()].contains(pid);
        *host == *HOST && !is_own && Task::current().is_none()
    }

    pub fn process(pid: u32) -> Self {
        Self::Process { host: HOST.clone(), pid, started: start_of(pid).unwrap_or(0) }
    }
}

/// In seconds since 1970, if the process is alive.
fn start_of(pid: u32) -> Option<u64> {
    let pid = Pid::from_u32(pid);
    let mut system = System::new().ok()?;
    let wanted = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    system.process(pid).filter(|process| process.status() != ProcessStatus::Zombie).map(sysinfo::Process::start_time)
}

/// `None` where the file system has no locks.
fn is_locked(folder: &Path) -> Option<bool> {
    let Ok(file) = File::open(folder.join(LOCK)) else { return Some(false) };
    match file.try_lock_shared() {
        Ok(()) => Some(false),
        Err(TryLockError::WouldBlock) => Some(true),
        Err(TryLockError::Error(_)) => None,
    }
}

fn has_written_lately(folder: &Path) -> bool {
    let age =
        |name: &str| folder.join(name).metadata().ok()?.modified().ok().map(|at| at.elapsed().unwrap_or_default());
    [METRICS, MANIFEST].into_iter().filter_map(age).any(|age| age < PATIENCE)
}

/// Remembers what it has asked of the system and of Slurm, so that a thousand runs cost one question.
#[derive(Default)]
pub struct Liveness {
    starts: HashMap<u32, Option<u64>>,
    /// Processes on other machines that have been seen to train a run in this round.
    busy_elsewhere: Vec<Owner>,
    pub queue: Queue,
}

impl Liveness {
    /// Forgets which processes were alive. Slurm's queue keeps its own, slower, time.
    pub fn next_round(&mut self) {
        self.starts.clear();
        self.busy_elsewhere.clear();
    }

    /// Where the run truly stands, and why if that is known.
    pub fn status(&mut self, folder: &Path, manifest: &Manifest) -> (Status, Option<String>) {
        let written = manifest.status;
        let is_alive = match (&manifest.owner, written) {
            (_, Status::Finished | Status::Diverged | Status::Failed) => return (written, manifest.reason.clone()),
            (Some(owner), Status::Running) if is_locked(folder) == Some(true) => {
                self.saw_busy(owner);
                true
            }
            (Some(Owner::Slurm(task)), _) => return self.of_task(*task, folder, written),
            (_, Status::Stopped) => false,
            (Some(Owner::Process { host, pid, started }), _) if *host == *HOST => {
                let could_be = written == Status::Queued || is_locked(folder).is_none();
                let start = *self.starts.entry(*pid).or_insert_with(|| start_of(*pid));
                // The start is worked out from the time of booting, which moves a little as the clock is set.
                could_be && start.is_some_and(|start| start.abs_diff(*started) <= 2)
            }
            (Some(owner), Status::Running) if has_written_lately(folder) => {
                self.saw_busy(owner);
                true
            }
            (Some(owner), Status::Queued) => self.busy_elsewhere.contains(owner) || has_written_lately(folder),
            (Some(_), Status::Running) => false,
            (None, _) => is_locked(folder).unwrap_or_else(|| has_written_lately(folder)),
        };
        (if is_alive { written } else { Status::Stopped }, None)
    }

    fn saw_busy(&mut self, owner: &Owner) {
        if !self.busy_elsewhere.contains(owner) {
            self.busy_elsewhere.push(owner.clone());
        }
    }

    fn of_task(&mut self, task: Task, folder: &Path, written: Status) -> (Status, Option<String>) {
        let ended = |how: &str| {
            let log = folder.join(LOG);
            let place = if log.exists() { format!("; its log is {}", log.display()) } else { String::new() };
            Some(format!("Slurm task {task} {how}{place}"))
        };
        match self.queue.state(task) {
            TaskState::Running | TaskState::Unknown if written == Status::Running => (Status::Running, None),
            TaskState::Pending | TaskState::Running | TaskState::Unknown => (Status::Queued, None),
            TaskState::NoSlurm if written == Status::Queued => (written, None),
            TaskState::NoSlurm if written == Status::Running && has_written_lately(folder) => (written, None),
            TaskState::NoSlurm => (Status::Stopped, None),
            TaskState::Cancelled => (Status::Stopped, ended("was cancelled")),
            TaskState::Gone => (Status::Stopped, ended("ended before its run did")),
            TaskState::Failed(state) => (Status::Failed, ended(&format!("ended as {state}"))),
        }
    }
}
