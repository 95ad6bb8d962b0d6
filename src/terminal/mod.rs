//! The event loop: it blocks on one channel, takes all that has come, and draws once. Idle, it does nothing at all.

mod answer;
mod input;
mod pixels;
mod screen;

use std::io::IsTerminal;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGTSTP, SIGWINCH};

use self::input::Keyboard;
use self::pixels::{Pixels, Support};
use self::screen::Screen;
use crate::app::{Event, State, TerminalEffect};
use crate::model::Model;
use crate::run::RunEvent;
use crate::runtime::{self, Arrangements, Mail, Message, Runtime};
use crate::schedule::{News, Report};
use crate::ui::Capabilities;

/// Training alone redraws no faster than this, which keeps a slow connection responsive.
const TRAINING_FRAME: Duration = Duration::from_millis(80);

enum Input {
    Message(Message),
    Signal(i32),
    /// What the terminal says that it can show.
    Answer(String),
    /// There are new pixels to draw.
    Pixels,
}

impl Input {
    fn is_only_progress(&self) -> bool {
        matches!(
            self,
            Self::Message(
                Message::Event(Event::Run(_, RunEvent::Records(_)))
                    | Message::Report(Report { news: News::Event(RunEvent::Records(_)) | News::Weights(_), .. })
            )
        )
    }
}

/// How the explorer ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Quit,
    /// Its runs go on.
    Detached,
    Signal(i32),
}

struct Explorer<'a> {
    state: &'a mut State,
    runtime: Runtime,
    screen: Screen,
    keyboard: Keyboard,
    sender: Sender<Input>,
    /// The terminal is asked about pixels once, when the first picture shows, so that starting never waits for it.
    may_ask: bool,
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

/// Runs until the user quits or a signal comes, and then until the runs are safe.
pub fn explore(
    state: &mut State,
    capabilities: Capabilities,
    arrangements: Arrangements,
    begin: impl FnOnce(&mut Runtime, &State),
) -> Result<Exit> {
    check()?;
    let (sender, inputs) = mpsc::channel();
    let mail = sender.clone();
    let mut runtime = Runtime::new(Mail::new(move |message| _ = mail.send(Input::Message(message))), arrangements);
    begin(&mut runtime, state);
    let keyboard = Keyboard::default();
    keyboard.forward_signals(sender.clone())?;
    let screen = Screen::enter(capabilities)?;
    keyboard.forward_keys(sender.clone());
    let may_ask = pixels::may_be_shown(capabilities);
    let mut explorer = Explorer { state, runtime, screen, keyboard, sender, may_ask };
    // Only writing to the terminal can fail, and it does so when the connection has dropped.
    let exit = explorer.run(&inputs).unwrap_or(Exit::Signal(SIGHUP));
    let Explorer { state, runtime, screen, keyboard, .. } = explorer;
    keyboard.give_up();
    drop(screen);
    match exit {
        Exit::Detached => runtime.detach(state)?,
        Exit::Quit | Exit::Signal(_) => runtime.finish(state),
    }
    Ok(exit)
}

impl Explorer<'_> {
    fn run(&mut self, inputs: &Receiver<Input>) -> Result<Exit> {
        self.draw()?;
        // The picker needs every preset built, which is too slow for the moment when it opens.
        std::thread::spawn(crate::report::catalogue::entries);
        let mut drawn = Instant::now();
        let mut due: Option<Instant> = None;
        let mut has_changed = false;
        loop {
            if let Some(exit) = self.serve()? {
                return Ok(exit);
            }
            let waiting = inputs.try_recv().ok();
            // Under a flood of keys, draw now and then all the same.
            let grace = if waiting.is_some() { TRAINING_FRAME } else { Duration::ZERO };
            if due.is_some_and(|due| Instant::now() >= due + grace) {
                self.draw()?;
                drawn = Instant::now();
                due = None;
                if std::mem::take(&mut has_changed) {
                    self.runtime.remember(self.state);
                }
            }
            let wait = || match due {
                Some(due) => inputs.recv_timeout(due.saturating_duration_since(Instant::now())).ok(),
                None => inputs.recv().ok(),
            };
            let Some(input) = waiting.or_else(wait) else { continue };
            let wanted = if input.is_only_progress() { drawn + TRAINING_FRAME } else { Instant::now() };
            due = Some(due.map_or(wanted, |due| due.min(wanted)));
            has_changed |= !input.is_only_progress();
            match input {
                Input::Message(message) => self.runtime.deliver(message, self.state),
                Input::Answer(answer) => self.use_pixels(&answer),
                Input::Signal(SIGWINCH) | Input::Pixels => {}
                Input::Signal(SIGTSTP) => self.keyboard.lend(|| self.screen.suspend(false))?,
                Input::Signal(SIGCONT) => self.screen.reenter()?,
                Input::Signal(signal) => return Ok(Exit::Signal(signal)),
            }
        }
    }

    fn draw(&mut self) -> std::io::Result<()> {
        self.screen.draw(self.state)?;
        if self.screen.has_pictures && std::mem::take(&mut self.may_ask) {
            self.keyboard.listen_after(|| self.screen.ask(&pixels::question()))?;
            self.screen.draw(self.state)?;
        }
        Ok(())
    }

    fn use_pixels(&mut self, answer: &str) {
        let sender = self.sender.clone();
        let wake = move || _ = sender.send(Input::Pixels);
        self.screen.pixels = Support::from_answer(answer).map(|support| Pixels::new(support, wake));
    }

    /// Carries out what the state has asked for, until that is to leave.
    fn serve(&mut self) -> Result<Option<Exit>> {
        for effect in self.runtime.serve(self.state) {
            match effect {
                TerminalEffect::Quit => return Ok(Some(Exit::Quit)),
                TerminalEffect::Detach => return Ok(Some(Exit::Detached)),
                TerminalEffect::Suspend => self.keyboard.lend(|| self.screen.suspend(true))?,
                TerminalEffect::Edit(model) => {
                    let edited = self.edit(&model).unwrap_or_else(|error| Event::Said(Err(format!("{error:#}"))));
                    self.state.update(edited);
                    self.runtime.serve(self.state);
                }
            }
        }
        Ok(None)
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
