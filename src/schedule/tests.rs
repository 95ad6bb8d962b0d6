//! The scheduler against a place that only writes down what it is asked, with no threads and no clock.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;

use super::*;
use crate::model::{Model, Resolved, RunSpec};
use crate::run::{Run, RunEvent, RunId, Setting, Status};
use crate::store::{Naming, Root, StateFolder, list_runs};

#[derive(Default)]
struct Log {
    /// Each call's assignments.
    started: Vec<Vec<Assignment>>,
    told: Vec<(RunId, Instruction)>,
    waited: Vec<RunId>,
    /// How assignments are to end, where that is not by stopping as they were told.
    endings: HashMap<RunId, Ending>,
}

struct Pretend {
    log: Rc<RefCell<Log>>,
    /// `None` pretends to be another machine.
    cores: Option<usize>,
    runs_that_fit: usize,
}

impl Place for Pretend {
    fn cores(&self) -> Option<usize> {
        self.cores
    }

    fn fits(&self, runs: &[&Resolved]) -> bool {
        runs.len() <= self.runs_that_fit
    }

    fn outlives_program(&self) -> bool {
        self.cores.is_none()
    }

    fn start(&mut self, assignments: Vec<Assignment>) {
        self.log.borrow_mut().started.push(assignments);
    }

    fn tell(&mut self, id: RunId, instruction: Instruction) {
        self.log.borrow_mut().told.push((id, instruction));
    }

    fn wait(&mut self, id: RunId) -> Ending {
        let mut log = self.log.borrow_mut();
        log.waited.push(id);
        let assignment = log.started.iter().flatten().rfind(|assignment| assignment.id == id).unwrap().clone();
        let folder = assignment.move_to.clone().or(assignment.folder.clone());
        let paused = folder.is_none().then(|| Arc::new(Paused { run: Run::default(), checkpoint: None }));
        log.endings.remove(&id).unwrap_or(Ending { folder, paused, ..Ending::untouched(&assignment) })
    }

    fn leave(&mut self) -> Result<()> {
        Ok(())
    }
}

struct Bench {
    scheduler: Scheduler,
    log: Rc<RefCell<Log>>,
}

fn submission(id: RunId) -> Submission {
    let mut spec = RunSpec::new(Model::open("lenet5", None).unwrap());
    spec.set(Setting::Seed(id));
    spec.set(Setting::Threads(1));
    Submission { id, run: Arc::new(spec.resolve(None).unwrap()), folder: None, save: None }
}

fn keeping_in(path: &Path) -> Policy {
    Policy { state: Some(StateFolder { path: path.to_owned(), limit: u64::MAX }), ..Policy::default() }
}

impl Bench {
    fn new(cores: Option<usize>, runs_that_fit: usize, policy: Policy) -> Self {
        let log = Rc::<RefCell<Log>>::default();
        Self { scheduler: Scheduler::new(Box::new(Pretend { log: log.clone(), cores, runs_that_fit }), policy), log }
    }

    fn submit(&mut self, ids: impl IntoIterator<Item = RunId>) {
        self.scheduler.submit(ids.into_iter().map(submission).collect());
    }

    fn assignments(&self) -> Vec<Assignment> {
        self.log.borrow().started.concat()
    }

    fn trained(&self) -> Vec<RunId> {
        self.assignments().iter().filter(|assignment| assignment.trains).map(|assignment| assignment.id).collect()
    }

    fn told(&self) -> Vec<(RunId, Instruction)> {
        self.log.borrow().told.clone()
    }

    fn train_until(&mut self, id: RunId, seconds: f64) {
        self.scheduler.receive(Report { id, news: News::Spent(seconds) });
    }

    fn stopped(&mut self, id: RunId) {
        self.scheduler.receive(Report { id, news: News::Ended });
    }

    fn ended(&mut self, id: RunId, status: Status) {
        let paused = Some(Arc::new(Paused { run: Run::default(), checkpoint: None }));
        self.log.borrow_mut().endings.insert(id, Ending { status, paused, ..Ending::default() });
        self.stopped(id);
    }

    fn statuses(&mut self) -> Vec<(RunId, Status)> {
        let status = |(id, event)| if let RunEvent::Status(status, _) = event { Some((id, status)) } else { None };
        self.scheduler.take_events().into_iter().filter_map(status).collect()
    }
}

#[test]
fn a_sweep_takes_the_cores_in_order_and_a_failure_costs_one_run() {
    let mut bench = Bench::new(Some(2), 9, Policy::default());
    bench.submit(1..=4);
    assert_eq!(bench.trained(), [1, 2]);
    bench.ended(2, Status::Failed);
    bench.ended(1, Status::Finished);
    assert_eq!(bench.trained(), [1, 2, 3, 4]);
    assert_eq!(bench.statuses(), [(2, Status::Failed), (1, Status::Finished)]);
    assert_eq!(bench.told(), []);
}

#[test]
fn memory_limits_runs_that_have_cores_but_one_always_trains() {
    for (runs_that_fit, trained) in [(0, vec![1]), (2, vec![1, 2])] {
        let mut bench = Bench::new(Some(8), runs_that_fit, Policy::default());
        bench.submit(1..=3);
        bench.submit([4]);
        assert_eq!(bench.trained(), trained);
    }
}

#[test]
fn a_run_asked_for_alone_does_not_wait_behind_a_sweep() {
    let mut bench = Bench::new(Some(1), 9, Policy::default());
    bench.submit(1..=3);
    for id in 7..=9 {
        bench.submit([id]);
    }
    assert_eq!(bench.trained(), [1, 7, 8]);
    bench.ended(1, Status::Finished);
    assert_eq!(bench.trained(), [1, 7, 8, 9]);
}

#[test]
fn a_run_resumed_while_it_stops_goes_on_from_where_it_stopped() {
    let mut bench = Bench::new(Some(1), 9, Policy::default());
    bench.submit(1..=2);
    bench.scheduler.pause(&[1, 2]);
    bench.submit([1]);
    assert_eq!(bench.trained(), [1]);
    bench.stopped(1);
    assert_eq!(bench.trained(), [1, 1]);
    assert!(bench.assignments()[1].paused.is_some());
    assert_eq!(bench.told(), [(1, Instruction::Stop)]);
    assert_eq!(bench.statuses(), []);
}

#[test]
fn a_run_is_kept_once_it_has_trained_for_ten_seconds() {
    let home = tempfile::tempdir().unwrap();
    let mut bench = Bench::new(Some(2), 9, keeping_in(home.path()));
    bench.submit([1]);
    bench.submit([2]);
    bench.train_until(1, 9.9);
    bench.train_until(2, 9.9);
    assert_eq!(bench.told(), []);
    bench.train_until(1, 10.0);
    bench.train_until(1, 60.0);
    assert_eq!(bench.told(), [(1, Instruction::MoveTo(home.path().join("runs/0001-lenet5")))]);
}

#[test]
fn short_runs_are_kept_as_a_whole_sweep() {
    let home = tempfile::tempdir().unwrap();
    let mut bench = Bench::new(Some(1), 9, keeping_in(home.path()));
    bench.submit(1..=3);
    bench.train_until(1, 6.0);
    bench.ended(1, Status::Finished);
    bench.train_until(2, 4.0);
    let moved = bench.assignments().pop().unwrap();
    assert!(moved.id == 1 && !moved.trains && moved.paused.is_some());
    assert!(matches!(bench.told()[..], [(2, Instruction::MoveTo(_))]));
    let listed = list_runs(&[home.path().to_owned()]).unwrap().runs;
    assert_eq!(listed.iter().map(|(run, _)| run.settings.seed).collect_vec(), [1, 2, 3]);
}

#[test]
fn a_run_that_is_removed_or_quit_as_it_comes_due_is_still_kept() {
    for is_removed in [false, true] {
        let home = tempfile::tempdir().unwrap();
        let mut bench = Bench::new(Some(1), 9, keeping_in(home.path()));
        bench.submit([1]);
        bench.train_until(1, 9.9);
        let paused = Some(Arc::new(Paused { run: Run::default(), checkpoint: None }));
        bench.log.borrow_mut().endings.insert(1, Ending { seconds: Some(10.1), paused, ..Ending::default() });
        if is_removed {
            bench.scheduler.remove(&[1]);
        }
        bench.scheduler.finish();
        assert!(bench.assignments()[1].move_to.is_some() && bench.log.borrow().waited == [1, 1]);
    }
}

#[test]
fn quitting_waits_only_for_runs_that_have_something_to_write() {
    let mut bench = Bench::new(Some(2), 9, Policy::default());
    bench.scheduler.submit(vec![submission(1), Submission { folder: Some("r".into()), ..submission(2) }]);
    assert_eq!(bench.scheduler.finish(), [(2, "r".into())].into());
    assert_eq!(bench.log.borrow().waited, [2]);
    assert_eq!(bench.told().len(), 2);
}

#[test]
fn a_state_folder_that_cannot_be_written_gets_one_note_and_another_try() {
    let home = tempfile::tempdir().unwrap();
    let blocked = home.path().join("state");
    std::fs::write(&blocked, "").unwrap();
    let mut bench = Bench::new(Some(1), 9, keeping_in(&blocked));
    bench.submit([1]);
    for seconds in [10.0, 11.0, 50.0] {
        bench.train_until(1, seconds);
    }
    let events = bench.scheduler.take_events();
    assert_eq!(events.iter().filter(|(_, event)| matches!(event, RunEvent::Note(_))).count(), 1);
    assert_eq!(bench.told(), []);
    std::fs::remove_file(&blocked).unwrap();
    bench.train_until(1, 90.0);
    assert!(matches!(bench.told()[..], [(1, Instruction::MoveTo(_))]));
}

#[test]
fn every_run_has_its_folder_before_the_first_trains() {
    let out = tempfile::tempdir().unwrap();
    let policy = Policy { out: Some(Root::claim(out.path(), Naming::ByLabel).unwrap()), ..Policy::default() };
    let mut bench = Bench::new(Some(1), 9, policy);
    bench.submit(1..=3);
    assert_eq!(bench.assignments()[0].folder, Some(out.path().join("1-baseline-seed1")));
    assert_eq!(list_runs(&[out.path().to_owned()]).unwrap().runs.len(), 3);
}

#[test]
fn weights_that_are_asked_for_as_a_run_ends_still_come() {
    let mut bench = Bench::new(Some(1), 9, Policy::default());
    bench.scheduler.submit(vec![Submission { folder: Some("r".into()), ..submission(1) }]);
    let answer = bench.scheduler.borrow_weights(1).unwrap();
    assert!(bench.told() == [(1, Instruction::Lend)] && answer.try_recv().is_err());
    bench.stopped(1);
    assert!(matches!(answer.try_recv(), Ok(Holder::Folder(_))));
}

#[test]
fn detaching_hands_over_together_the_runs_that_were_to_train() {
    let home = tempfile::tempdir().unwrap();
    let mut bench = Bench::new(Some(2), 9, keeping_in(home.path()));
    bench.submit(1..=4);
    bench.scheduler.pause(&[2]);
    let log = Rc::<RefCell<Log>>::default();
    bench.scheduler.detach(Box::new(Pretend { log: log.clone(), cores: None, runs_that_fit: 0 })).unwrap();
    let [handed] = &log.borrow().started[..] else { panic!("they were not handed over together") };
    assert_eq!(handed.iter().map(|assignment| assignment.id).collect_vec(), [1, 3, 4]);
    assert!(handed.iter().all(|assignment| assignment.folder.is_some() && assignment.paused.is_none()));
}
