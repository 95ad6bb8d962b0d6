//! Talks to Slurm through its commands: one job array for a sweep, and as few questions as will do.

use std::collections::HashMap;
use std::fmt;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// The queue is asked again after this long at first, and half as long again each time, up to the longest.
const FIRST_INTERVAL: Duration = Duration::from_secs(4);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
/// Set by the batch script, so that a user's own job array is not taken for one of ours.
const TASK_VARIABLE: &str = "CNN_TUI_SLURM_TASK";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub job: u64,
    pub index: usize,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.job, self.index)
    }
}

impl Task {
    /// The task that this process is, if [`submit`] made it.
    pub fn current() -> Option<Self> {
        let name = std::env::var(TASK_VARIABLE).ok()?;
        let (job, index) = name.split_once('_')?;
        Some(Self { job: job.parse().ok()?, index: index.parse().ok()? })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TaskState {
    Pending,
    Running,
    Cancelled,
    /// With Slurm's own word for it, such as `OUT_OF_MEMORY`.
    Failed(String),
    /// It has ended, and Slurm no longer says how, or says that all went well.
    Gone,
    /// Slurm did not answer, as happens on a busy cluster.
    Unknown,
    /// This machine has no `squeue`.
    NoSlurm,
}

impl TaskState {
    fn read(word: &str) -> Self {
        match word {
            "RUNNING" => Self::Running,
            "CANCELLED" => Self::Cancelled,
            "COMPLETED" => Self::Gone,
            "FAILED" | "OUT_OF_MEMORY" | "NODE_FAIL" | "BOOT_FAIL" | "DEADLINE" | "TIMEOUT" | "PREEMPTED" => {
                Self::Failed(word.to_owned())
            }
            // Waiting, held, requeued, suspended, or on its way from one state to another.
            _ => Self::Pending,
        }
    }
}

/// What Slurm last said of each job array.
#[derive(Default)]
pub struct Queue(HashMap<u64, Answer>);

struct Answer {
    listed: HashMap<usize, TaskState>,
    others: TaskState,
    expires: Instant,
    interval: Duration,
}

impl Queue {
    pub fn state(&mut self, task: Task) -> TaskState {
        let known = self.0.get(&task.job);
        if known.is_none_or(|answer| answer.expires <= Instant::now()) {
            let interval = known.map_or(FIRST_INTERVAL, |answer| (answer.interval * 3 / 2).min(LONGEST_INTERVAL));
            let (listed, others) = ask(task.job);
            self.0.insert(task.job, Answer { listed, others, expires: Instant::now() + interval, interval });
        }
        let answer = &self.0[&task.job];
        answer.listed.get(&task.index).unwrap_or(&answer.others).clone()
    }

    /// Starts the intervals over, because a change is expected.
    pub fn hurry(&mut self) {
        for answer in self.0.values_mut() {
            answer.interval = Duration::from_secs(1);
            answer.expires = answer.expires.min(Instant::now() + answer.interval);
        }
    }
}

/// The states of a job's listed tasks, and the state of any other.
fn ask(job: u64) -> (HashMap<usize, TaskState>, TaskState) {
    let mut squeue = Command::new("squeue");
    squeue.args(["--noheader", "--array", "--states=all", "--format=%K %T"]).arg(format!("--jobs={job}"));
    let mut listed = HashMap::new();
    let others = match squeue.stdin(Stdio::null()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => TaskState::NoSlurm,
        Ok(output) if output.status.success() => {
            for line in String::from_utf8_lossy(&output.stdout).lines() {
                if let Some((Ok(index), word)) = line.split_once(' ').map(|(index, word)| (index.parse(), word)) {
                    listed.insert(index, TaskState::read(word.trim()));
                }
            }
            TaskState::Gone
        }
        Ok(output) if String::from_utf8_lossy(&output.stderr).contains("Invalid job id") => TaskState::Gone,
        Ok(_) | Err(_) => TaskState::Unknown,
    };
    (listed, others)
}

/// A job array whose tasks each carry on the run in one folder.
pub struct Array<'a> {
    pub program: &'a Path,
    pub folders: &'a [&'a Path],
    /// The name of the file, in its folder, that takes a task's output.
    pub log: &'a str,
    pub cores: usize,
    /// The user's own for `sbatch`, which override ours.
    pub options: &'a [String],
}

/// A warning comes a minute before the time limit. The task then stops at a checkpoint and puts itself back in the
/// queue, after a little training at least, so that even the shortest limit gets the run to its end.
const SCRIPT_END: &str = r#"exec >>"$folder/$log" 2>&1
began=$(date +%s)
"$program" train --resume "$folder" &
child=$!
trap 'kill -TERM $child' TERM
trap 'warned=yes' USR1
wait $child
status=$?
if [ "$warned" ]; then
  while kill -0 $child 2>/dev/null && [ $(($(date +%s) - began)) -lt 20 ]; do sleep 1; done
  kill -TERM $child 2>/dev/null
fi
if [ $status -gt 128 ]; then
  wait $child
  again=$?
  [ $again -eq 127 ] || status=$again
fi
if [ $status -eq 143 ]; then
  [ -z "$warned" ] || scontrol requeue "$CNN_TUI_SLURM_TASK"
  # A node refuses a task that comes back within the second in which it was stopped.
  trap '' TERM
  sleep 2
fi
exit $status
"#;

impl Array<'_> {
    fn script(&self, folders: &[&Path]) -> Result<Vec<u8>> {
        let quoted = |path: &Path| anyhow::Ok(shlex::bytes::try_quote(path.as_os_str().as_bytes())?.into_owned());
        let mut script = b"#!/bin/sh\ncase $SLURM_ARRAY_TASK_ID in\n".to_vec();
        for (index, folder) in folders.iter().enumerate() {
            write!(script, "{index}) folder=")?;
            script.extend(quoted(&std::path::absolute(folder)?)?);
            script.extend(b" ;;\n");
        }
        script.extend(b"esac\nprogram=");
        script.extend(quoted(self.program)?);
        writeln!(script, "\nlog={}\nwarned=", self.log)?;
        writeln!(script, "export {TASK_VARIABLE}=${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID")?;
        script.extend(SCRIPT_END.bytes());
        Ok(script)
    }

    /// Gives a task for each folder. A refusal is passed on in Slurm's words, and leaves nothing in the queue.
    pub fn submit(&self) -> Result<Vec<Task>> {
        let mut tasks = Vec::new();
        let size = if self.folders.len() > 1 { largest_array() } else { 1 };
        for folders in self.folders.chunks(size) {
            let job = self.submit_part(folders).inspect_err(|_| cancel(&tasks))?;
            tasks.extend((0..folders.len()).map(|index| Task { job, index }));
        }
        Ok(tasks)
    }

    fn submit_part(&self, folders: &[&Path]) -> Result<u64> {
        let script = self.script(folders)?;
        let mut sbatch = Command::new("sbatch");
        sbatch.args(["--job-name=cnn-tui", "--requeue", "--signal=B:USR1@60", "--output=/dev/null", "--ntasks=1"]);
        sbatch.arg(format!("--cpus-per-task={}", self.cores)).args(self.options);
        sbatch.arg("--parsable").arg(format!("--array=0-{}", folders.len() - 1));
        let spawned = sbatch.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.context("cannot start sbatch; --on slurm needs a machine that can submit jobs")?;
        if let Some(mut input) = child.stdin.take() {
            // If it has already refused its options, its own message says more than a broken pipe.
            let _ = input.write_all(&script);
        }
        let output = child.wait_with_output()?;
        let printed = String::from_utf8_lossy(&output.stdout);
        match printed.lines().last().and_then(|line| line.split(';').next()?.trim().parse().ok()) {
            Some(job) if output.status.success() => Ok(job),
            _ => bail!("Slurm refused the runs: {}", String::from_utf8_lossy(&output.stderr).trim()),
        }
    }
}

/// Sites cap the size of an array.
fn largest_array() -> usize {
    let Ok(output) = Command::new("scontrol").args(["show", "config"]).stdin(Stdio::null()).output() else {
        return usize::MAX;
    };
    let config = String::from_utf8_lossy(&output.stdout);
    let value =
        config.lines().find_map(|line| line.strip_prefix("MaxArraySize")?.split('=').nth(1)?.trim().parse().ok());
    value.filter(|&size| size > 0).unwrap_or(usize::MAX)
}

/// A running task is sent a signal, and so stops at a checkpoint.
pub fn cancel(tasks: &[Task]) {
    if !tasks.is_empty() {
        let names = tasks.iter().map(Task::to_string).collect_vec();
        let _ = Command::new("scancel").args(names).stdin(Stdio::null()).output();
    }
}
