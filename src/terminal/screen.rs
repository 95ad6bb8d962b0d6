//! Takes the terminal over, and gives it back however the program ends.

use std::io::{BufWriter, Stdout, stdout};

use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use crossterm::style::Print;
use crossterm::terminal::{
    Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use crossterm::{cursor, execute};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use rustix::process::{Signal, getpid, kill_current_process_group, kill_process};

use super::pixels::Pixels;
use crate::app::State;
use crate::ui::{self, Capabilities};

pub struct Screen {
    /// Never dropped: ratatui would print an error, and so panic, on a terminal that has gone.
    terminal: std::mem::ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    capabilities: Capabilities,
    pub pixels: Option<Pixels>,
    /// Whether the last frame had any.
    pub has_pictures: bool,
}

fn restore() {
    if crossterm::terminal::is_raw_mode_enabled().unwrap_or(true) {
        let _ = execute!(stdout(), DisableBracketedPaste, LeaveAlternateScreen, cursor::Show);
        let _ = disable_raw_mode();
    }
}

impl Screen {
    pub fn enter(capabilities: Capabilities) -> std::io::Result<Self> {
        let report = std::panic::take_hook();
        let owner = std::thread::current().id();
        // Another thread's panic is caught and shown as a message, so it must not write on the live screen.
        std::panic::set_hook(Box::new(move |panic| {
            if std::thread::current().id() == owner {
                restore();
                report(panic);
            }
        }));
        let terminal = Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, stdout())))?;
        let mut screen =
            Self { terminal: std::mem::ManuallyDrop::new(terminal), capabilities, pixels: None, has_pictures: false };
        screen.reenter()?;
        Ok(screen)
    }

    /// Takes the terminal again, whatever was done to it meanwhile, and forgets what it showed.
    pub fn reenter(&mut self) -> std::io::Result<()> {
        disable_raw_mode()?;
        enable_raw_mode()?;
        execute!(stdout(), EnterAlternateScreen, EnableBracketedPaste, Clear(ClearType::All))?;
        self.terminal.swap_buffers();
        if let Some(pixels) = &mut self.pixels {
            pixels.send_again();
        }
        Ok(())
    }

    /// A terminal that does not know a question may print it, so the next frame is drawn whole.
    pub fn ask(&mut self, question: &str) -> std::io::Result<()> {
        execute!(stdout(), cursor::MoveTo(0, 0), Print(question), Clear(ClearType::All))?;
        self.terminal.swap_buffers();
        Ok(())
    }

    pub fn leave(&mut self) {
        restore();
    }

    /// In raw mode the terminal does not turn Ctrl-Z into a signal, so for the key, the whole job is stopped from here.
    pub fn suspend(&mut self, whole_job: bool) -> std::io::Result<()> {
        self.leave();
        if whole_job { kill_current_process_group(Signal::STOP) } else { kill_process(getpid(), Signal::STOP) }?;
        self.reenter()
    }

    pub fn draw(&mut self, state: &State) -> std::io::Result<()> {
        self.terminal.draw(|frame| {
            let pictures = ui::draw(frame, state, self.capabilities);
            self.has_pictures = !pictures.is_empty();
            if let Some(pixels) = &mut self.pixels {
                pixels.draw(pictures, frame.buffer_mut());
            }
        })?;
        Ok(())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}
