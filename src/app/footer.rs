//! What the bottom lines have to say, and what was typed there.

use crate::text;

#[derive(Default)]
pub struct Footer {
    /// News, or what went wrong, until the next key.
    pub message: Option<Result<String, String>>,
    /// How far the data has loaded.
    pub loading: Option<f64>,
    pub(super) history: Vec<String>,
}

impl Footer {
    pub(super) fn say(&mut self, news: impl AsRef<str>) {
        self.message = Some(Ok(text::plain_lines(news.as_ref())));
    }

    /// Adds to the news that is there, and gives way to a complaint.
    pub(super) fn add(&mut self, news: &str) {
        match &self.message {
            Some(Ok(old)) if !old.contains(news) => self.say(format!("{old}\n{news}")),
            Some(_) => {}
            None => self.say(news),
        }
    }

    pub(super) fn complain(&mut self, error: &anyhow::Error) {
        self.message = Some(Err(text::plain_lines(&format!("{error:#}"))));
    }
}
