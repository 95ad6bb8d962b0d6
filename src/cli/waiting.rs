//! Shows slow work on standard error: a bar on a terminal, and nothing in a pipe.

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
    let bar = bar(label);
    let done = Progress::watched(|progress| set_fraction(&bar, progress.fraction()), work);
    bar.finish_and_clear();
    done
}
