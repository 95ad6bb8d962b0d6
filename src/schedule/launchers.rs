//! The ways of starting `train --resume FOLDER` so that it goes on without this program.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use itertools::Itertools;
use rustix::process::{Pid, Signal, kill_process};

use crate::slurm;
use crate::store::{LOG, Owner};

pub trait Launcher: Send + Sync {
    /// Gives who now has each folder's run. None takes more than `threads`.
    fn launch(&self, folders: &[&Path], threads: usize) -> Result<Vec<Owner>>;
}

/// Each stops its runs at a checkpoint.
pub(super) fn stop(owners: &[&Owner]) {
    let mut tasks = Vec::new();
    let mut processes = Vec::new();
    for owner in owners {
        match owner {
            Owner::Slurm(task) => tasks.push(*task),
            Owner::Process { pid, .. } => processes.extend(Pid::from_raw(*pid as i32)),
        }
    }
    slurm::cancel(&tasks);
    for process in processes.into_iter().unique() {
        let _ = kill_process(process, Signal::TERM);
    }
}

fn this_program() -> Result<PathBuf> {
    std::env::current_exe().context("cannot tell where cnn-tui is installed")
}

/// One process for all the runs, in a session of its own, where no hang-up reaches it.
pub struct Detached;

impl Launcher for Detached {
    fn launch(&self, folders: &[&Path], _threads: usize) -> Result<Vec<Owner>> {
        let path = folders[0].join(LOG);
        let log = File::options().create(true).append(true).open(&path);
        let log = log.with_context(|| format!("cannot write {}", path.display()))?;
        let mut command = Command::new(this_program()?);
        command.arg("train").stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        for folder in folders {
            command.arg("--resume").arg(std::path::absolute(folder)?);
        }
        // SAFETY: setsid is a bare system call, which takes no lock and allocates nothing.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        let child = command.spawn().context("cannot start a process for the runs")?;
        Ok(vec![Owner::process(child.id()); folders.len()])
    }
}

/// One job array, with a task for each run.
pub struct Slurm {
    /// For `sbatch`.
    pub options: Vec<String>,
}

impl Launcher for Slurm {
    fn launch(&self, folders: &[&Path], threads: usize) -> Result<Vec<Owner>> {
        let array =
            slurm::Array { program: &this_program()?, folders, log: LOG, cores: threads, options: &self.options };
        Ok(array.submit()?.into_iter().map(Owner::Slurm).collect())
    }
}
