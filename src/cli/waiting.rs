//! Shows slow work on standard error: a bar on a terminal, and nothing in a pipe.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::progress::Progress;

const TICKS: u64 = 1000;

pub fn bar(label: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} [{bar:24}] {percent:>3}% {wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(TICKS).with_style(style.progress_chars("=> ")).with_prefix(label.to_owned())
}

pub fn set_fraction(bar: &ProgressBar, fraction: f64) {
    bar.set_position((fraction * TICKS as f64) as u64);
}

pub fn with_progress<T>(label: &str, work: impl FnOnce(&Progress) -> T) -> T {
    let (progress, (done, waiting)) = (&Progress::default(), mpsc::channel::<()>());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let bar = bar(label);
            while waiting.recv_timeout(Duration::from_millis(150)) == Err(RecvTimeoutError::Timeout) {
                set_fraction(&bar, progress.fraction());
            }
            bar.finish_and_clear();
        });
        let _ends_the_bar = done;
        work(progress)
    })
}
