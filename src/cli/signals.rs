//! Signals that would end a command while it trains. They are held until its runs are at a checkpoint.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Once};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};
use signal_hook::flag;

static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
/// Nothing is being held off, so any of the signals acts as it always does.
static IS_RELEASED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
/// A second Ctrl-C does not wait for the checkpoint. Other signals often come twice, from a shell and its terminal or
/// from Slurm and its script, with no such meaning.
static IS_IMPATIENT: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Holds the signals off until it is dropped.
pub struct Held(());

/// As `nohup` leaves the hang-up.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: with no new action, sigaction only fills in the old one, for which all zeros are a valid value.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

fn register() -> std::io::Result<()> {
    flag::register_conditional_default(SIGINT, IS_IMPATIENT.clone())?;
    flag::register(SIGINT, IS_IMPATIENT.clone())?;
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU] {
        if signal != SIGHUP || !is_ignored(signal) {
            flag::register_conditional_default(signal, IS_RELEASED.clone())?;
            flag::register_usize(signal, RECEIVED.clone(), signal as usize)?;
        }
    }
    Ok(())
}

/// Makes a file past `ulimit -f` fail to be written, as on a full disk, rather than end the program.
pub fn survive_size_limit() {
    let _ = flag::register(SIGXFSZ, Arc::default());
}

impl Held {
    pub fn new() -> std::io::Result<Self> {
        static REGISTERED: Once = Once::new();
        let mut outcome = Ok(());
        IS_RELEASED.store(false, SeqCst);
        REGISTERED.call_once(|| outcome = register());
        outcome.map(Self)
    }

    pub fn received(&self) -> Option<i32> {
        Some(RECEIVED.load(SeqCst) as i32).filter(|&signal| signal != 0)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        IS_RELEASED.store(true, SeqCst);
    }
}
