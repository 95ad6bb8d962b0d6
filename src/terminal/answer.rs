//! Reads the terminal's answer about pictures from among the keys that arrive with it.
//!
//! Crossterm would drop some of the answer and take the rest for keys, and it cannot be handed bytes that have been
//! read. So for the moment that the answer takes, the keys are read here too.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::app::Event;

const PASTE: [&[u8]; 2] = [b"\x1b[200~", b"\x1b[201~"];

#[derive(Default)]
pub struct Answer {
    /// The start of a sequence whose end has not come.
    pending: Vec<u8>,
    /// All that was no key.
    pub text: String,
}

impl Answer {
    /// Takes more input, and gives the keys in it.
    pub fn read(&mut self, bytes: &[u8]) -> Vec<Event> {
        self.pending.extend(bytes);
        let mut events = Vec::new();
        while let Some(len) = sequence_len(&self.pending) {
            let sequence = String::from_utf8_lossy(&self.pending[..len]).into_owned();
            self.pending.drain(..len);
            match key(&sequence) {
                Some(event) => events.push(event),
                None => self.text += &sequence,
            }
        }
        events
    }

    /// Whether the last byte is Esc, or else the start of something longer. Only a pause tells which.
    pub fn ends_in_escape(&self) -> bool {
        self.pending == b"\x1b"
    }

    pub fn take_escape(&mut self) -> Event {
        self.pending.clear();
        Event::Key(KeyCode::Esc.into())
    }

    /// Every terminal answers the last of the questions, whichever others it knows.
    pub fn is_complete(&self) -> bool {
        self.pending.is_empty() && self.text.contains("\x1b[0n")
    }
}

/// The length of the first key, paste or response, once all of it is there.
fn sequence_len(bytes: &[u8]) -> Option<usize> {
    let through = |end: &[u8]| bytes.windows(end.len()).position(|window| window == end).map(|at| at + end.len());
    match bytes {
        _ if bytes.starts_with(PASTE[0]) => through(PASTE[1]),
        [0x1b, b'[', rest @ ..] => rest.iter().position(|byte| (0x40..0x7f).contains(byte)).map(|at| at + 3),
        [0x1b, b'_', b'G', ..] => through(b"\x1b\\"),
        [0x1b, b'O', _, ..] => Some(3),
        [] | [0x1b] | [0x1b, b'_' | b'O'] => None,
        [first, ..] => Some((first.leading_ones() as usize).clamp(1, 4)).filter(|&len| len <= bytes.len()),
    }
}

fn key(sequence: &str) -> Option<Event> {
    if let Some(pasted) = sequence.strip_prefix("\x1b[200~") {
        return Some(Event::Paste(pasted.trim_end_matches("\x1b[201~").to_owned()));
    }
    let code = match sequence {
        "\x1b" => KeyCode::Esc,
        "\r" => KeyCode::Enter,
        "\t" => KeyCode::Tab,
        "\x7f" => KeyCode::Backspace,
        "\x1b[Z" => KeyCode::BackTab,
        "\x1b[A" | "\x1bOA" => KeyCode::Up,
        "\x1b[B" | "\x1bOB" => KeyCode::Down,
        "\x1b[C" | "\x1bOC" => KeyCode::Right,
        "\x1b[D" | "\x1bOD" => KeyCode::Left,
        "\x1b[H" | "\x1bOH" | "\x1b[1~" => KeyCode::Home,
        "\x1b[F" | "\x1bOF" | "\x1b[4~" => KeyCode::End,
        "\x1b[3~" => KeyCode::Delete,
        "\x1b[5~" => KeyCode::PageUp,
        "\x1b[6~" => KeyCode::PageDown,
        _ => match sequence.parse().ok()? {
            control @ '\x01'..='\x1a' => {
                let letter = KeyCode::Char(char::from(b'a' - 1 + control as u8));
                return Some(Event::Key(KeyEvent::new(letter, KeyModifiers::CONTROL)));
            }
            letter => KeyCode::Char(letter),
        },
    };
    Some(Event::Key(code.into()))
}
