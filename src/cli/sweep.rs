//! The runs of one command: new ones, those of the same command before, or those of `--resume`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Error, Result, bail, ensure};
use itertools::Itertools;

use super::output;
use super::waiting::with_progress;
use crate::model::{Resolved, RunSpec};
use crate::run::{self, Bearing, Run, Setting};
use crate::store::{Listing, Manifest, Opener, Owner, Root, list_runs};
use crate::train::{DataCache, Job, prepare_all};

pub struct Member {
    pub resolved: Arc<Resolved>,
    pub run: Run,
    /// Where its final weights go.
    pub save: Option<PathBuf>,
}

#[derive(Default)]
pub struct Sweep {
    pub members: Vec<Member>,
    /// Why each of the other runs cannot be trained.
    pub refusals: Vec<Error>,
    /// Holds the runs' data in memory, between checking it and training on it.
    jobs: Vec<Job>,
}

impl Sweep {
    pub fn new(specs: &[RunSpec], cache: &DataCache) -> Result<Self> {
        let prepared = with_progress("loading data", |progress| prepare_all(specs, cache, progress))?;
        let (runs, jobs): (Vec<Resolved>, Vec<Job>) = prepared.into_iter().unzip();
        let member = |resolved: Resolved| Member { run: resolved.run(), resolved: Arc::new(resolved), save: None };
        let mut sweep = Self { members: runs.into_iter().map(member).collect(), refusals: Vec::new(), jobs };
        sweep.relabel();
        Ok(sweep)
    }

    /// The runs below `folders`, with `changes` on top of their settings.
    pub fn reopen(folders: &[PathBuf], changes: &[Setting]) -> Result<Self> {
        let Listing { runs, damaged } = list_runs(folders)?;
        let names = folders.iter().map(|folder| folder.display()).join(", ");
        ensure!(!runs.is_empty() || !damaged.is_empty(), "{names} holds no run; `train --out FOLDER` makes one");
        let mut sweep = Self { refusals: damaged, ..Self::default() };
        let mut opener = Opener::default();
        for (run, manifest) in runs {
            match check_free(&run, &manifest).and_then(|()| opener.resolve(&folder_of(&run), &manifest, changes)) {
                Ok(resolved) => sweep.members.push(Member { resolved: Arc::new(resolved), run, save: None }),
                Err(error) => sweep.refusals.push(error),
            }
        }
        Ok(sweep)
    }

    /// Says what is about to train. Data that does not load is for its run to report.
    pub fn announce(&mut self, cache: &DataCache) {
        let is_lengthened = |member: &Member| member.run.settings.length != member.resolved.settings.length;
        let unfinished =
            self.members.iter().filter(|member| !member.run.status.is_over() || is_lengthened(member)).collect_vec();
        if let Some(first) = unfinished.first()
            && let Ok(job) = with_progress("loading data", |progress| first.resolved.job(cache, progress))
        {
            match unfinished.len() {
                1 => output::note(&job.plan()),
                runs => output::note(&format!("{} (the first of {runs} runs)", job.plan())),
            }
            for note in self.jobs.iter().flat_map(Job::notes).unique() {
                output::remark(&note);
            }
            self.jobs.push(job);
        }
    }

    pub fn relabel(&mut self) {
        run::relabel(self.members.iter_mut().map(|member| &mut member.run), None);
    }

    /// Takes up the runs that the same command left in `out`, and says whether there were any.
    pub fn take_up(&mut self, out: &Path) -> Result<bool> {
        if Root::is_free(out) {
            return Ok(false);
        }
        let Listing { runs, damaged } = list_runs(&[out.to_owned()])?;
        if runs.is_empty() {
            return damaged.into_iter().next().map_or(Ok(false), Err);
        }
        let count = runs.len() + damaged.len();
        let mut by_seed = runs.into_iter().into_group_map_by(|(run, _)| run.settings.seed);
        let mut taken = Vec::new();
        let mut lacking = Vec::new();
        let mut opener = Opener::default();
        for member in std::mem::take(&mut self.members) {
            let stored = by_seed.entry(member.run.settings.seed).or_default();
            match stored.iter().position(|(run, _)| difference(run, &member.run).is_none()) {
                Some(index) => {
                    let (run, manifest) = stored.remove(index);
                    taken.push(member.carried_on(run, &manifest, &mut opener));
                }
                None => lacking.push(member.run),
            }
        }
        let stray = by_seed.into_values().flatten().map(|(run, _)| run).min_by_key(|run| run.folder.clone());
        if stray.is_some() || lacking.len() != damaged.len() {
            let cause = stray.zip(lacking.first()).and_then(|(stored, asked)| difference(&stored, asked));
            let asked = taken.len() + lacking.len();
            let cause =
                cause.filter(|_| count == asked).unwrap_or_else(|| format!("it has {count}, and this has {asked}"));
            bail!(
                "{0} holds other runs than this command's: {cause}; choose another folder, or carry those on with --resume {0}",
                out.display()
            );
        }
        self.refusals = damaged;
        for member in taken {
            match member {
                Ok(member) => self.members.push(member),
                Err(error) => self.refusals.push(error),
            }
        }
        Ok(true)
    }
}

fn folder_of(run: &Run) -> PathBuf {
    run.folder.clone().unwrap_or_default()
}

/// A run that is training is guarded by its lock, but one that waits in another program's queue has none.
fn check_free(run: &Run, manifest: &Manifest) -> Result<()> {
    let is_taken = run.status.is_active() && manifest.owner.as_ref().is_some_and(Owner::is_a_neighbour);
    ensure!(!is_taken, "another cnn-tui is training {0}; watch it with `cnn-tui runs {0}`", folder_of(run).display());
    Ok(())
}

impl Member {
    /// It keeps any greater length that it has been given since, and the threads that it had.
    fn carried_on(self, stored: Run, manifest: &Manifest, opener: &mut Opener) -> Result<Self> {
        check_free(&stored, manifest)?;
        opener.resolve(&folder_of(&stored), manifest, &[])?;
        let mut spec = self.resolved.spec.clone();
        spec.set(Setting::Length(stored.settings.length));
        let mut resolved = self.resolved.with_settings_of(&spec);
        resolved.threads = resolved.threads.or(Some(manifest.threads));
        Ok(Self { resolved: Arc::new(resolved), run: stored, ..self })
    }
}

/// The first thing that makes `stored` another run than the one `asked` for.
fn difference(stored: &Run, asked: &Run) -> Option<String> {
    if stored.contents.layers != asked.contents.layers {
        return Some("the network is not the same".to_owned());
    }
    let is_unverified = matches!(stored.contents.weights, run::FirstWeights::Unverified(_));
    let has_weights_named_alike = stored.traits.values.get("weights") == asked.traits.values.get("weights");
    if stored.contents.weights != asked.contents.weights && !(is_unverified && has_weights_named_alike) {
        return Some("the first weights are not the same".to_owned());
    }
    let is_same_data = match (stored.contents.data, asked.contents.data) {
        (Some(stored), Some(asked)) => stored.agrees_with(asked),
        _ => stored.settings.data == asked.settings.data.absolute(),
    };
    if !is_same_data {
        return Some("the data is not the same".to_owned());
    }
    let mut settings = stored.settings.clone();
    if stored.replans.iter().any(|replan| replan.from == asked.settings.length) {
        settings.length = asked.settings.length;
    }
    let counts = |setting: &Setting| match setting {
        // A job that is put back in a queue may well come to another machine.
        Setting::Threads(_) | Setting::Device(_) => false,
        setting => setting.bearing() != Bearing::DataPath,
    };
    let theirs = settings.each().into_iter().filter(counts);
    let ours = asked.settings.each().into_iter().filter(counts);
    let (theirs, ours) =
        theirs.zip_longest(ours).map(|pair| pair.left_and_right()).find(|(theirs, ours)| theirs != ours)?;
    let written = |setting: Option<Setting>| match setting {
        Some(setting) => format!("{}={}", setting.key(), setting.value()),
        None => "the default".to_owned(),
    };
    Some(format!("it has {}, and this has {}", written(theirs), written(ours)))
}
