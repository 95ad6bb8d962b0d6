//! Whether a small step is worth sharing. Between cores that share no cache, handing over costs more than it saves, and
//! a virtual machine's cores move about. So both ways are timed now and then. The results are the same either way.

use std::time::Duration;

const CYCLE: u32 = 200;
const TRIAL: u32 = 3;
/// A pass this long always gains from the threads.
const LONG: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Pace {
    pub is_alone: bool,
    phase: u32,
    /// The best times in this cycle: shared, and alone.
    best: [Option<Duration>; 2],
}

impl Pace {
    pub fn record(&mut self, took: Duration) {
        let best = self.best[usize::from(self.is_alone)].get_or_insert(took);
        *best = took.min(*best);
        self.phase += 1;
        if self.phase == TRIAL {
            self.is_alone = !self.is_alone && *best < LONG;
        } else if self.phase == 2 * TRIAL {
            self.is_alone = self.best[1].is_some() && self.best[1] < self.best[0];
        } else if self.phase == CYCLE {
            self.phase = 0;
            self.best = [None; 2];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_whichever_way_is_faster_and_never_tries_a_long_pass_alone() {
        let mut pace = Pace::default();
        let mut passes_alone = |milliseconds: [u64; 2]| {
            let pass = |_: &u32| {
                pace.record(Duration::from_millis(milliseconds[usize::from(pace.is_alone)]));
                pace.is_alone
            };
            (0..CYCLE).filter(pass).count()
        };
        assert_eq!([[1, 2], [3, 2], [3, 2], [1, 2], [9, 2]].map(&mut passes_alone), [3, 198, 197, 2, 0]);
    }
}
