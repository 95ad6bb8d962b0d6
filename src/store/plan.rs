//! New run folders. All of a sweep is first written as one file, its plan, so that a kill cannot leave a part of it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::folder::lock;
use super::manifest::VERSION;
use super::{LOCK, MANIFEST, Manifest, Owner, PRESET, find_runs};
use crate::digest::Digest;
use crate::disk;
use crate::model::{ModelSource, Origin, Resolved, WeightsSource};
use crate::run::{self, Status};

const PLAN_PREFIX: &str = "cnn-tui-plan-";

/// A run that is to get a folder.
pub struct NewRun<'a> {
    pub run: &'a Resolved,
    pub name: Option<String>,
    pub threads: usize,
    pub save: Option<&'a Path>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    /// One run takes the root itself, and several take folders named by their labels.
    ByLabel,
    /// For runs that come a few at a time: `run-001` and on.
    Numbered,
}

/// A folder that this program has taken for new runs.
#[derive(Debug)]
pub struct Root {
    path: PathBuf,
    naming: Naming,
    planned: usize,
    /// Held until the first plan makes it plain to others that the folder is taken.
    lock: Option<File>,
}

#[derive(Serialize, Deserialize)]
struct Planned {
    /// From the root.
    folder: PathBuf,
    manifest: Manifest,
    preset: Option<Arc<str>>,
}

fn cannot_make(path: &Path) -> String {
    format!("cannot make the folder {}", path.display())
}

impl Root {
    /// Whether nothing is there but what a kill leaves before the plan is written.
    pub fn is_free(path: &Path) -> bool {
        let mut names = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.all(|name| name == LOCK || disk::is_leftover(&name))
    }

    /// Takes a folder that is new or empty, so that no run is ever overwritten.
    pub fn claim(path: &Path, naming: Naming) -> Result<Self> {
        fs::create_dir_all(path).with_context(|| cannot_make(path))?;
        // Of two programs that race for one folder, the second finds the first one's plan.
        let lock = if Self::is_free(path) { Some(lock(path)?) } else { None };
        if !Self::is_free(path) {
            let shown = path.display();
            if find_runs(path).is_ok_and(|runs| !runs.is_empty()) {
                bail!("{shown} is not empty; choose another folder, or carry its run on with --resume {shown}");
            }
            bail!("{shown} is not empty; choose another folder");
        }
        disk::remove_leftovers(path);
        Ok(Self { path: path.to_owned(), naming, planned: 0, lock })
    }

    /// Gives each run's folder. That takes one write; whoever first needs one of the folders then makes them all.
    pub fn plan(&mut self, members: &[NewRun<'_>]) -> Result<Vec<PathBuf>> {
        let owner = Owner::this_process();
        let mut presets = HashMap::new();
        let mut plan = Vec::new();
        for (member, folder) in members.iter().zip(self.names(members)) {
            let Resolved { spec, network, .. } = member.run;
            let preset = presets.entry(Arc::as_ptr(&network.graph));
            let preset = preset.or_insert_with(|| spec.model.to_yaml(&network.choices).ok().map(Arc::from)).clone();
            let mut manifest = describe(member, preset.as_deref(), &owner)?;
            if preset.is_none() && spec.model.is_from_code() {
                self.take_in(&mut manifest.model)?;
            }
            plan.push(Planned { folder, manifest, preset });
        }
        fs::create_dir_all(&self.path).with_context(|| cannot_make(&self.path))?;
        disk::write_json(&self.path.join(format!("{PLAN_PREFIX}{}.json", self.planned + 1)), &plan)?;
        self.planned += members.len();
        self.lock = None;
        Ok(plan.iter().map(|planned| self.path.join(&planned.folder).components().collect()).collect())
    }

    /// Copies a model's file out of the cache, which may drop it while a run still needs its layers.
    fn take_in(&self, origin: &mut Origin) -> Result<()> {
        let ModelSource::File(cached) = &mut origin.layers else { return Ok(()) };
        let copy = std::path::absolute(self.path.join(cached.file_name().unwrap_or_default()))?;
        if !copy.exists() {
            disk::copy_file(cached, &copy)?;
        }
        if origin.weights.path() == Some(cached) {
            origin.weights = WeightsSource::File(copy.clone());
        }
        *cached = copy;
        Ok(())
    }

    fn names(&self, members: &[NewRun<'_>]) -> Vec<PathBuf> {
        if self.naming == Naming::Numbered {
            return (1..=members.len()).map(|nth| format!("run-{:03}", self.planned + nth).into()).collect();
        }
        if members.len() == 1 {
            return vec![PathBuf::new()];
        }
        let mut runs =
            members.iter().map(|member| run::Run { name: member.name.clone(), ..member.run.run() }).collect_vec();
        run::relabel(&mut runs, None);
        let digits = runs.len().to_string().len();
        let name = |(number, run): (usize, &run::Run)| {
            format!("{number:0digits$}-{}-seed{}", as_file_name(&run.label), run.settings.seed).into()
        };
        (1..).zip(&runs).map(name).collect()
    }

    /// Takes away folders whose runs never began, and their root if that leaves it empty.
    pub fn withdraw(folders: &[PathBuf]) {
        for folder in folders {
            if Manifest::read(folder).is_ok_and(|manifest| manifest.attempt == 0) {
                for name in [MANIFEST, PRESET, LOCK] {
                    let _ = fs::remove_file(folder.join(name));
                }
                let _ = fs::remove_dir(folder);
            }
        }
        for root in folders.iter().filter_map(|folder| folder.parent()).unique() {
            Self::remove_if_free(root);
        }
    }

    pub(super) fn remove_if_free(root: &Path) {
        if Self::is_free(root) && fs::remove_file(root.join(LOCK)).is_ok() {
            let _ = fs::remove_dir(root);
        }
    }
}

/// A label's words, short enough for any file system.
pub(super) fn as_file_name(label: &str) -> String {
    let is_kept = |letter: char| letter.is_alphanumeric() || "=._".contains(letter);
    let words = label.split(|letter| !is_kept(letter)).filter(|word| !word.is_empty()).join("-");
    words.chars().take(60).collect()
}

fn describe(member: &NewRun<'_>, preset: Option<&str>, owner: &Owner) -> Result<Manifest> {
    let run = member.run.run();
    let mut model = member.run.spec.model.origin();
    // An ONNX file that no preset can hold stands in for one.
    if preset.is_some() {
        model.layers = ModelSource::File(PRESET.into());
    }
    Ok(Manifest {
        version: VERSION,
        status: Status::Queued,
        reason: None,
        owner: Some(owner.clone()),
        attempt: 0,
        has_checkpoint: false,
        name: member.name.clone(),
        model,
        preset: preset.map(|text| Digest::default().text(text)),
        options: member.run.network.options(),
        settings: run::Settings { data: run.settings.data.absolute(), ..run.settings },
        threads: member.threads,
        replans: Vec::new(),
        save: member.save.map(std::path::absolute).transpose()?,
        traits: run.traits,
        contents: run.contents,
        header: run.header,
    })
}

pub(super) fn is_plan(name: &std::ffi::OsStr) -> bool {
    name.to_str().is_some_and(|name| name.starts_with(PLAN_PREFIX) && name.ends_with(".json"))
}

/// Makes whichever folders of the plans in `root` are not there yet. Any program may, at any time.
pub fn complete_plans(root: &Path) -> Result<()> {
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        if is_plan(&entry.file_name()) {
            complete(root, &entry.path())
                .with_context(|| format!("cannot make the runs' folders in {}", root.display()))?;
        }
    }
    Ok(())
}

fn complete(root: &Path, path: &Path) -> Result<()> {
    let mut file = match File::options().read(true).write(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    // Whoever held the lock before has made the folders, and removed the plan.
    let _ = file.lock();
    if !path.exists() {
        return Ok(());
    }
    let mut text = Vec::new();
    file.read_to_end(&mut text)?;
    for Planned { folder, manifest, preset } in serde_json::from_slice::<Vec<Planned>>(&text)? {
        ensure!(folder.components().all(|part| matches!(part, Component::Normal(_))), "the plan is damaged");
        let folder = root.join(folder);
        if folder.join(MANIFEST).exists() {
            continue;
        }
        fs::create_dir_all(&folder)?;
        if let Some(preset) = preset {
            disk::write_bytes(&folder.join(PRESET), preset.as_bytes())?;
        }
        manifest.write(&folder)?;
    }
    Ok(fs::remove_file(path)?)
}
