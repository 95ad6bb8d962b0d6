//! A mistake in a file, shown with its line.

use std::fmt;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::{NO_FILE, Place};
use crate::text;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone)]
pub struct Error {
    pub place: Place,
    pub message: String,
}

impl Place {
    pub fn error(&self, message: impl Into<String>) -> Error {
        Error { place: self.clone(), message: message.into() }
    }

    /// The error for a name written here that is not among `known`.
    pub fn unknown<S: AsRef<str>>(&self, what: &str, word: &str, known: &[S]) -> Error {
        if word.contains(['：', '，', '\u{3000}']) {
            return self.error(format!("`{word}` has a full-width character; YAML needs plain `: ` and `,`"));
        }
        if word.contains([':', '=']) {
            return self.error(format!("`{word}` reads as one word; write `key: value`, with a space after the colon"));
        }
        self.error(text::unknown(what, word, known))
    }

    /// The line and column, each from 1.
    pub fn position(&self) -> (usize, usize) {
        let step = |(line, column), c| if c == '\n' { (line + 1, 1) } else { (line, column + 1) };
        self.file.text.chars().take(self.chars.start).fold((1, 1), step)
    }
}

impl Error {
    /// Moves an error in a built-in file to the line of the user's that led there.
    pub fn seen_from(self, caller: &Place) -> Self {
        if self.place.file.path.is_some() || caller.file.path.is_none() {
            return self;
        }
        if Arc::ptr_eq(&self.place.file, &NO_FILE) {
            return self;
        }
        let (line, _) = self.place.position();
        caller.error(format!("{} (in the built-in {}, line {line})", self.message, self.place.file.name))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Place { file, chars } = &self.place;
        if Arc::ptr_eq(file, &NO_FILE) {
            return f.write_str(&text::plain(&self.message));
        }
        let (line, column) = self.place.position();
        write!(f, "{}:{line}:{column}: {}", text::plain(&file.name), text::plain(&self.message))?;
        let source = text::plain(file.text.lines().nth(line - 1).unwrap_or_default());
        if source.trim().is_empty() {
            return Ok(());
        }
        let byte = |index: usize| source.char_indices().nth(index).map_or(source.len(), |(byte, _)| byte);
        let span = byte(column - 1)..byte(column - 1 + chars.len().max(1));
        let snippet = Snippet::source(&*source).line_start(line).annotation(AnnotationKind::Primary.span(span));
        write!(f, "\n{}", Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)]))
    }
}

impl std::error::Error for Error {}
