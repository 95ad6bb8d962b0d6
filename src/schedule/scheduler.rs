//! Decides which runs train when, and which are kept. It has no thread and no clock: its client gives it each report.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use itertools::Itertools;

use super::{Assignment, Holder, Instruction, News, Paused, Place, Report};
use crate::engine;
use crate::model::Resolved;
use crate::run::{KEPT_AFTER_SECONDS, RunEvent, RunId, Status};
use crate::store::{Naming, NewRun, Root, StateFolder};

/// A run that was asked for alone may crowd the cores this many times over, because someone is waiting to see it.
const CROWDING: usize = 3;
const MOVES_AT_ONCE: usize = 4;
/// Seconds of training after which a state folder that could not be written is tried again.
const RETRY_AFTER_SECONDS: f64 = 30.0;

#[derive(Debug, Default)]
pub struct Policy {
    /// Where runs are kept unasked. With none, they are not.
    pub state: Option<StateFolder>,
    /// Where every new run gets a folder at once.
    pub out: Option<Root>,
    /// Whether the client may still want the weights of any run that has ended.
    pub holds_weights: bool,
}

/// A run to train, or to carry on.
#[derive(Debug, Clone)]
pub struct Submission {
    pub id: RunId,
    pub run: Arc<Resolved>,
    /// For a run that the scheduler does not know yet, the folder that it has already.
    pub folder: Option<PathBuf>,
    /// Where its final weights go.
    pub save: Option<PathBuf>,
}

struct Slot {
    run: Arc<Resolved>,
    name: Option<String>,
    threads: usize,
    /// Its place among the cohorts.
    cohort: usize,
    seconds: f64,
    is_urgent: bool,
    is_removed: bool,
    save: Option<PathBuf>,
    folder: Option<PathBuf>,
    move_to: Option<PathBuf>,
    paused: Option<Arc<Paused>>,
    /// Those who wait for its weights.
    borrowers: Vec<Sender<Holder>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Duty {
    Training,
    Stopping,
    Moving,
}

/// Runs that were asked for together. They are kept together, so that many short runs are as safe as one long one.
struct Cohort {
    members: Vec<RunId>,
    seconds: f64,
    kept_at: f64,
}

pub struct Scheduler {
    place: Box<dyn Place>,
    policy: Policy,
    slots: HashMap<RunId, Slot>,
    cohorts: Vec<Cohort>,
    /// Runs that are to train, the next first.
    queue: VecDeque<RunId>,
    /// Runs that are to go to a new folder.
    moves: VecDeque<RunId>,
    duties: IndexMap<RunId, Duty>,
    events: Vec<(RunId, RunEvent)>,
    has_warned: bool,
}

impl Slot {
    fn has_home(&self) -> bool {
        self.folder.is_some() || self.move_to.is_some()
    }

    fn holder(&self) -> Holder {
        match (self.paused.as_ref().and_then(|paused| paused.checkpoint.clone()), &self.folder) {
            (Some(checkpoint), _) => Holder::Memory(checkpoint),
            (None, Some(folder)) => Holder::Folder(folder.clone()),
            (None, None) => Holder::Nobody,
        }
    }

    fn lend(&mut self, holder: &Holder) {
        for borrower in self.borrowers.drain(..) {
            let _ = borrower.send(holder.clone());
        }
    }
}

impl Scheduler {
    pub fn new(place: Box<dyn Place>, policy: Policy) -> Self {
        Self {
            place,
            policy,
            slots: HashMap::new(),
            cohorts: Vec::new(),
            queue: VecDeque::new(),
            moves: VecDeque::new(),
            duties: IndexMap::new(),
            events: Vec::new(),
            has_warned: false,
        }
    }

    /// What has become known of the runs since the last call.
    pub fn take_events(&mut self) -> Vec<(RunId, RunEvent)> {
        std::mem::take(&mut self.events)
    }

    pub fn is_idle(&self) -> bool {
        self.duties.is_empty()
    }

    /// Trains the runs. One that is training already stops at a checkpoint, and goes on as it is now described.
    pub fn submit(&mut self, submissions: Vec<Submission>) {
        let is_alone = submissions.len() == 1;
        let ids = self.adopt(submissions);
        self.pause(&ids);
        for id in &ids {
            if let Some(slot) = self.slots.get_mut(id) {
                slot.is_urgent = is_alone;
            }
        }
        if let Err(error) = self.house_before_training(&ids) {
            let failure = RunEvent::Status(Status::Failed, Some(format!("{error:#}")));
            self.events.extend(ids.into_iter().map(|id| (id, failure.clone())));
            return;
        }
        if is_alone {
            self.queue.push_front(ids[0]);
        } else {
            self.queue.extend(ids);
        }
        self.admit();
    }

    /// Takes the runs in, or their new descriptions, without training them.
    fn adopt(&mut self, submissions: Vec<Submission>) -> Vec<RunId> {
        // Runs on separate cores never wait for each other, so that beats splitting each.
        let share = (engine::cores() / submissions.len().max(1)).clamp(1, engine::default_threads());
        let share = engine::chosen_threads().ok().flatten().unwrap_or(share);
        let ids = submissions.iter().map(|submission| submission.id).collect();
        let mut members = Vec::new();
        for Submission { id, run, folder, save } in submissions {
            if let Some(slot) = self.slots.get_mut(&id) {
                slot.run = run;
                slot.save = save;
                continue;
            }
            let slot = Slot {
                threads: run.threads.unwrap_or(share),
                run,
                name: None,
                cohort: self.cohorts.len(),
                seconds: 0.0,
                is_urgent: false,
                is_removed: false,
                save,
                folder,
                move_to: None,
                paused: None,
                borrowers: Vec::new(),
            };
            self.slots.insert(id, slot);
            members.push(id);
        }
        self.cohorts.push(Cohort { members, seconds: 0.0, kept_at: KEPT_AFTER_SECONDS });
        ids
    }

    fn house_before_training(&mut self, ids: &[RunId]) -> Result<()> {
        let homeless = ids.iter().copied().filter(|id| !self.slots[id].has_home()).collect_vec();
        if homeless.is_empty() {
            return Ok(());
        }
        if let Some(mut out) = self.policy.out.take() {
            let housed = self.house(&homeless, &mut out);
            self.policy.out = Some(out);
            return housed;
        }
        if self.place.outlives_program() { self.house_in_state(&homeless) } else { Ok(()) }
    }

    fn house_in_state(&mut self, ids: &[RunId]) -> Result<()> {
        let state = self.policy.state.as_ref().context("there is no home folder to keep runs in; give --out")?;
        let mut root = state.new_root(&self.slots[&ids[0]].run.spec.model.name)?;
        self.house(ids, &mut root)
    }

    /// Plans a folder in `root` for each run, and sends the runs there.
    fn house(&mut self, ids: &[RunId], root: &mut Root) -> Result<()> {
        let member = |id: &RunId| {
            let Slot { run, name, threads, save, .. } = &self.slots[id];
            NewRun { run, name: name.clone(), threads: *threads, save: save.as_deref() }
        };
        let folders = root.plan(&ids.iter().map(member).collect_vec())?;
        for (&id, folder) in ids.iter().zip(folders) {
            let Some(slot) = self.slots.get_mut(&id) else { continue };
            let duty = self.duties.get(&id);
            if duty.is_none() && slot.paused.is_none() && !slot.has_home() {
                // Nothing has to be carried there.
                slot.folder = Some(folder.clone());
                self.events.push((id, RunEvent::Kept(folder)));
                continue;
            }
            slot.move_to = Some(folder.clone());
            self.moves.push_back(id);
            if duty == Some(&Duty::Training) {
                self.place.tell(id, Instruction::MoveTo(folder));
            }
        }
        Ok(())
    }

    /// Moves runs, with their names, to a new folder. Those that are training go on there.
    pub fn keep(&mut self, runs: Vec<(Submission, Option<String>)>, path: &Path) -> Result<()> {
        let (submissions, names): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
        if self.place.outlives_program() && submissions.iter().any(|run| self.is_wanted(run.id)) {
            bail!("runs that train elsewhere cannot move; pause them first, with Space");
        }
        let mut root = Root::claim(path, Naming::ByLabel)?;
        let ids = self.adopt(submissions);
        for (id, name) in ids.iter().zip(names) {
            if let Some(slot) = self.slots.get_mut(id) {
                slot.name = name;
            }
        }
        self.house(&ids, &mut root)?;
        self.admit();
        Ok(())
    }

    fn is_wanted(&self, id: RunId) -> bool {
        self.duties.get(&id) == Some(&Duty::Training) || self.queue.contains(&id)
    }

    pub fn pause(&mut self, ids: &[RunId]) {
        self.queue.retain(|queued| !ids.contains(queued));
        for id in ids {
            if let Some(duty @ Duty::Training) = self.duties.get_mut(id) {
                *duty = Duty::Stopping;
                self.place.tell(*id, Instruction::Stop);
            }
        }
    }

    /// Forgets the runs. Whatever they have in folders stays there.
    pub fn remove(&mut self, ids: &[RunId]) {
        self.pause(ids);
        for &id in ids {
            if let Some(slot) = self.slots.get_mut(&id) {
                slot.is_removed = true;
                self.forget_if_done(id);
            }
        }
    }

    fn forget_if_done(&mut self, id: RunId) {
        let is_done = |slot: &Slot| slot.is_removed && slot.move_to.is_none();
        if self.duties.contains_key(&id) || !self.slots.get(&id).is_some_and(is_done) {
            return;
        }
        // A folder that nobody asked for, of a run that never began, would only be listed as stopped for ever.
        if let Some(folder) = self.slots.remove(&id).and_then(|slot| slot.folder)
            && self.policy.state.as_ref().is_some_and(|state| state.holds(&folder))
        {
            Root::withdraw(&[folder]);
        }
    }

    /// The run's weights come on the channel: at once, or between two steps if it is training.
    pub fn borrow_weights(&mut self, id: RunId) -> Option<Receiver<Holder>> {
        let slot = self.slots.get_mut(&id)?;
        let (borrower, answer) = mpsc::channel();
        slot.borrowers.push(borrower);
        match self.duties.get(&id) {
            Some(Duty::Training) => self.place.tell(id, Instruction::Lend),
            Some(Duty::Stopping | Duty::Moving) => {}
            None => slot.lend(&slot.holder()),
        }
        Some(answer)
    }

    pub fn receive(&mut self, Report { id, news }: Report) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        match news {
            News::Weights(holder) => slot.lend(&holder),
            News::Ended => self.end(id),
            News::Spent(seconds) => self.count(id, seconds),
            News::Event(event) => self.pass_on(id, event),
        }
    }

    /// A state folder that cannot be written gets one note, however many runs it fails.
    fn pass_on(&mut self, id: RunId, event: RunEvent) {
        if let RunEvent::NotKept(reason) = &event
            && !std::mem::replace(&mut self.has_warned, true)
        {
            self.events.push((id, RunEvent::Note(format!("runs are not being kept: {reason}"))));
        }
        self.events.push((id, event));
    }

    /// Notes how long a run has trained, and keeps its cohort when that is due.
    fn count(&mut self, id: RunId, seconds: f64) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let cohort = &mut self.cohorts[slot.cohort];
        cohort.seconds += (seconds - slot.seconds).max(0.0);
        slot.seconds = slot.seconds.max(seconds);
        if slot.has_home() || cohort.seconds < cohort.kept_at || self.policy.state.is_none() {
            return;
        }
        cohort.kept_at = cohort.seconds + RETRY_AFTER_SECONDS;
        let is_homeless = |id: &RunId| self.slots.get(id).is_some_and(|slot| !slot.has_home());
        let homeless = cohort.members.iter().copied().filter(is_homeless).collect_vec();
        if let Err(error) = self.house_in_state(&homeless) {
            for id in homeless {
                self.pass_on(id, RunEvent::NotKept(format!("{error:#}")));
            }
        }
        self.admit();
    }

    fn end(&mut self, id: RunId) {
        // It has been waited for already, if the program is on its way out.
        let Some(duty) = self.duties.shift_remove(&id) else { return };
        let ending = self.place.wait(id);
        let Some(slot) = self.slots.get_mut(&id) else { return };
        slot.folder = ending.folder;
        slot.paused = ending.paused;
        if slot.move_to == ending.tried {
            slot.move_to = None;
        }
        slot.lend(&slot.holder());
        if duty != Duty::Moving {
            if ending.status == Status::Failed {
                self.queue.retain(|&queued| queued != id);
            }
            if !self.queue.contains(&id) {
                self.events.push((id, RunEvent::Status(ending.status, ending.reason)));
            }
        }
        if let Some(seconds) = ending.seconds {
            self.count(id, seconds);
        }
        self.forget_if_done(id);
        self.admit();
    }

    /// Starts whatever there is room for.
    fn admit(&mut self) {
        let mut assignments = Vec::new();
        self.moves.retain(|id| self.slots.get(id).is_some_and(|slot| slot.move_to.is_some()));
        let moving = self.duties.values().filter(|&&duty| duty == Duty::Moving).count();
        let resting = self.moves.iter().copied().filter(|id| !self.duties.contains_key(id)).unique();
        for id in resting.take(MOVES_AT_ONCE.saturating_sub(moving)).collect_vec() {
            assignments.push(self.assign(id, Duty::Moving));
        }
        // Runs that go elsewhere go together, once all are in their folders.
        let is_waiting = self.place.outlives_program() && !self.moves.is_empty();
        while let Some(id) = self.next_to_train().filter(|_| !is_waiting) {
            self.queue.retain(|&queued| queued != id);
            assignments.push(self.assign(id, Duty::Training));
        }
        if !assignments.is_empty() {
            self.place.start(assignments);
        }
    }

    fn next_to_train(&self) -> Option<RunId> {
        let id = *self.queue.iter().find(|id| !self.duties.contains_key(*id))?;
        let Some(cores) = self.place.cores() else { return Some(id) };
        let training = self.duties.iter().filter(|(_, duty)| **duty != Duty::Moving);
        let mut together = training.map(|(id, _)| &self.slots[id]).collect_vec();
        let next = &self.slots[&id];
        together.push(next);
        let threads: usize = together.iter().map(|slot| slot.threads).sum();
        let has_cores = threads <= if next.is_urgent { CROWDING * cores } else { cores };
        let has_memory = || self.place.fits(&together.iter().map(|slot| &*slot.run).collect_vec());
        (together.len() == 1 || has_cores && has_memory()).then_some(id)
    }

    fn assign(&mut self, id: RunId, duty: Duty) -> Assignment {
        self.duties.insert(id, duty);
        let slot = &self.slots[&id];
        Assignment {
            id,
            run: slot.run.clone(),
            threads: slot.threads,
            trains: duty == Duty::Training,
            folder: slot.folder.clone(),
            paused: slot.paused.clone(),
            move_to: slot.move_to.clone(),
            save: slot.save.clone(),
            holds_weights: self.policy.holds_weights,
            state: self.policy.state.clone(),
        }
    }

    /// Whether stopping the run's assignment leaves anything to write, or anyone to answer.
    fn is_worth_waiting_for(&self, id: RunId) -> bool {
        let slot = &self.slots[&id];
        // Its latest reports may still be on their way.
        let is_nearly_due = self.cohorts[slot.cohort].seconds >= KEPT_AFTER_SECONDS - 1.0;
        slot.has_home()
            || slot.save.is_some()
            || !slot.borrowers.is_empty()
            || is_nearly_due && self.policy.state.is_some()
    }

    fn wait_while(&mut self, matters: impl Fn(&Self, RunId) -> bool) {
        while let Some(id) = self.duties.keys().copied().find(|&id| matters(self, id)) {
            self.end(id);
        }
    }

    /// Stops every run, and waits until all that is to be kept is on the disk. Gives the runs' folders.
    pub fn finish(&mut self) -> HashMap<RunId, PathBuf> {
        self.pause(&self.slots.keys().copied().collect_vec());
        self.wait_while(Self::is_worth_waiting_for);
        // A disk that was full may have room by now.
        for (&id, slot) in &mut self.slots {
            if slot.paused.is_some() && slot.folder.is_some() {
                slot.move_to.clone_from(&slot.folder);
                self.moves.push_back(id);
            }
        }
        self.admit();
        self.wait_while(Self::is_worth_waiting_for);
        let folders = self.folders();
        if let Some(state) = &self.policy.state
            && !folders.is_empty()
        {
            state.prune();
        }
        folders
    }

    /// Of the runs that their folders hold whole.
    fn folders(&self) -> HashMap<RunId, PathBuf> {
        let whole = self.slots.iter().filter(|(_, slot)| slot.paused.is_none());
        whole.filter_map(|(&id, slot)| Some((id, slot.folder.clone()?))).collect()
    }

    /// Lets the runs that are training or waiting go on without this program: in `elsewhere`, unless their place
    /// outlives it already. Gives the folders of all the runs.
    pub fn detach(&mut self, elsewhere: Box<dyn Place>) -> Result<HashMap<RunId, PathBuf>> {
        if !self.place.outlives_program() {
            let training = self.duties.iter().filter(|(_, duty)| **duty == Duty::Training).map(|(&id, _)| id);
            let wanted = training.chain(self.queue.iter().copied()).collect_vec();
            self.pause(&wanted);
            self.wait_while(|_, _| true);
            let homeless = wanted.iter().copied().filter(|id| !self.slots[id].has_home()).collect_vec();
            if !homeless.is_empty() {
                self.house_in_state(&homeless)?;
                self.admit();
                self.wait_while(|_, _| true);
            }
            self.place = elsewhere;
            self.queue.extend(wanted);
            self.admit();
        }
        self.wait_while(|scheduler, id| scheduler.duties[&id] != Duty::Training);
        self.place.leave()?;
        Ok(self.folders())
    }
}
