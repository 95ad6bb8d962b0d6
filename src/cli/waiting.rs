//! Shows slow work on standard error: a bar on a terminal, and nothing in a pipe.

use std::cell::OnceCell;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::output;
use crate::progress::Progress;
use crate::text;

const TICKS: u64 = 1000;
const SPIN_EVERY: Duration = Duration::from_millis(120);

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

/// For work that can only name the stage that it is in, and may have none. A pipe gets the first.
pub fn with_stages<T>(subject: &str, work: impl FnOnce(&dyn Fn(&str)) -> T) -> T {
    let spinner = OnceCell::new();
    let done = work(&|stage| {
        let message = format!("{}: {stage}", text::plain(subject));
        let spinner = spinner.get_or_init(|| {
            let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
            let spinner = ProgressBar::new_spinner()
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()).tick_chars("|/-\\ "));
            if spinner.is_hidden() {
                output::note(&message);
            } else {
                spinner.enable_steady_tick(SPIN_EVERY);
            }
            spinner
        });
        spinner.set_message(message);
    });
    if let Some(spinner) = spinner.get() {
        spinner.finish_and_clear();
    }
    done
}
