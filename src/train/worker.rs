//! Runs a session to its end, keeping its folder up to date and reporting as it goes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{RunFolder, Session};
use crate::run::Record;

/// As often as a chart is worth redrawing over a slow connection.
const REPORT_EVERY: Duration = Duration::from_millis(66);
const CHECKPOINT_EVERY: Duration = Duration::from_secs(2);

/// Returns when the run is over or `stop` is set. `report` may look at the session between steps.
pub fn drive(
    session: &mut Session,
    mut folder: Option<&mut RunFolder>,
    stop: &AtomicBool,
    mut report: impl FnMut(Vec<Record>, &mut Session) -> Result<()>,
) -> Result<()> {
    let mut next_checkpoint = Instant::now() + CHECKPOINT_EVERY;
    loop {
        let (began, mut records) = (Instant::now(), Vec::new());
        let is_ending = |session: &Session| session.is_over() || stop.load(Relaxed);
        while !is_ending(session) && began.elapsed() < REPORT_EVERY {
            session.advance(&mut records)?;
        }
        let is_last = is_ending(session);
        if let Some(folder) = &mut folder {
            folder.append(&records)?;
            if is_last || Instant::now() >= next_checkpoint {
                let saving = Instant::now();
                let state = session.state()?;
                folder.checkpoint(&session.job, &state, is_last)?;
                // A large network or a slow disk spends at most a twentieth of its time on checkpoints.
                next_checkpoint = Instant::now() + CHECKPOINT_EVERY.max(saving.elapsed() * 20);
            }
        }
        report(records, session)?;
        if is_last {
            return Ok(());
        }
    }
}
