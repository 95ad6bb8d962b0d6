//! The event loop: it blocks on one channel, takes all that has come, and draws once. Idle, it does nothing at all.

mod input;
mod screen;

use std::io::IsTerminal;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGTSTP, SIGWINCH};

use self::input::Keyboard;
use self::screen::Screen;
use crate::app::{Event, RunEvent, State, TerminalEffect};
use crate::model::Model;
use crate::runtime::{self, Keeping, Mail, Message, Runtime};
use crate::ui::Look;

/// Training alone redraws no faster than this, which keeps a slow connection responsive.
const TRAINING_FRAME: Duration = Duration::from_millis(80);

enum Input {
    Message(Message),
    Signal(i32),
}

struct Explorer {
    state: State,
    runtime: Runtime,
    screen: Screen,
    keyboard: Keyboard,
}

pub fn check() -> Result<()> {
    let way_out = "with no screen, use `cnn-tui summary` or `cnn-tui train`; over SSH, use `ssh -t`";
    ensure!(
        std::io::stdin().is_terminal() && std::io::stdout().is_terminal(),
        "the explorer needs a terminal; {way_out}"
    );
    ensure!(
        std::env::var_os("TERM").is_none_or(|term| term != "dumb"),
        "this terminal cannot draw (TERM=dumb); {way_out}"
    );
    Ok(())
}

/// Runs until the user quits, or gives the signal that ended it.
pub fn explore(state: State, look: Look, keeping: Keeping, begin: impl FnOnce(&mut Runtime)) -> Result<Option<i32>> {
    check()?;
    let (sender, inputs) = mpsc::channel();
    let mail = sender.clone();
    let mut runtime = Runtime::new(Mail::new(move |message| _ = mail.send(Input::Message(message))), keeping);
    begin(&mut runtime);
    let keyboard = Keyboard::default();
    keyboard.forward_signals(sender.clone())?;
    let screen = Screen::enter(look)?;
    keyboard.forward_keys(sender);
    let mut explorer = Explorer { state, runtime, screen, keyboard };
    // Only writing to the terminal can fail, and it does so when the connection has dropped.
    let ending = explorer.run(&inputs).unwrap_or(Some(SIGHUP));
    drop(explorer.screen);
    explorer.runtime.finish();
    Ok(ending)
}

impl Explorer {
    fn run(&mut self, inputs: &Receiver<Input>) -> Result<Option<i32>> {
        self.screen.draw(&self.state)?;
        // The picker needs every preset built, which is too slow for the moment when it opens.
        std::thread::spawn(crate::report::catalogue::entries);
        let (mut drawn, mut due) = (Instant::now(), None::<Instant>);
        loop {
            for effect in self.runtime.serve(&mut self.state) {
                match effect {
                    TerminalEffect::Quit => return Ok(None),
                    TerminalEffect::Suspend => self.screen.suspend(true)?,
                    TerminalEffect::Edit(model) => {
                        let edited = self.edit(&model).unwrap_or_else(|error| Event::Said(Err(format!("{error:#}"))));
                        self.state.update(edited);
                        self.runtime.serve(&mut self.state);
                    }
                }
            }
            let waiting = inputs.try_recv().ok();
            // Under a flood of keys, draw now and then all the same.
            if due.is_some_and(|due| {
                Instant::now() >= due + if waiting.is_some() { TRAINING_FRAME } else { Duration::ZERO }
            }) {
                self.screen.draw(&self.state)?;
                (drawn, due) = (Instant::now(), None);
            }
            let wait = || match due {
                Some(due) => inputs.recv_timeout(due.saturating_duration_since(Instant::now())).ok(),
                None => inputs.recv().ok(),
            };
            let Some(input) = waiting.or_else(wait) else { continue };
            let can_wait =
                matches!(input, Input::Message(Message::Event(Event::Run(_, RunEvent::Records(_)) | Event::Kept(_))));
            let wanted = if can_wait { drawn + TRAINING_FRAME } else { Instant::now() };
            due = Some(due.map_or(wanted, |due| due.min(wanted)));
            match input {
                Input::Message(message) => self.runtime.deliver(message, &mut self.state),
                Input::Signal(SIGWINCH) => {}
                Input::Signal(SIGTSTP) => self.screen.suspend(false)?,
                Input::Signal(SIGCONT) => self.screen.reenter()?,
                Input::Signal(signal) => return Ok(Some(signal)),
            }
        }
    }

    fn edit(&mut self, model: &Model) -> Result<Event> {
        let path = runtime::editable_copy(model)?;
        let editor = ["VISUAL", "EDITOR"]
            .into_iter()
            .find_map(|name| std::env::var(name).ok().filter(|value| !value.trim().is_empty()));
        let editor = editor.unwrap_or_else(|| "vi".to_owned());
        let words = shlex::split(&editor)
            .filter(|words| !words.is_empty())
            .context("$EDITOR has a quote that is not closed")?;
        let status = self.keyboard.lend(|| {
            self.screen.leave();
            // A path that starts with a dash must not read as an option.
            let status = std::process::Command::new(&words[0])
                .args(&words[1..])
                .arg(std::path::Path::new(".").join(&path))
                .status();
            self.screen.reenter().map(|()| status)
        })?;
        status.with_context(|| format!("cannot start the editor `{editor}` for {}; set $EDITOR", path.display()))?;
        Ok(Event::Edited(path))
    }
}
