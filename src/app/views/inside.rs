//! Which image goes through the network, and which position's receptive field is drawn on it.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::app::{Inspector, Motion, Pane};
use crate::text;

const MOST_ROWS: usize = 128;
const NOT_LOOKING: &str = "the classes are not known yet; 4 looks inside the network";

#[derive(Clone, Default)]
pub struct InsideView {
    /// Among the validation images that are looked at.
    pub(in crate::app) image: usize,
    /// Whose evidence is shown, in place of the likeliest class's.
    pub(in crate::app) class: Option<usize>,
    pub photo: Option<PathBuf>,
    /// The map position whose receptive field is drawn, from the middle.
    offset: [isize; 2],
    pub maps_scroll: usize,
    pub filters_scroll: usize,
}

impl InsideView {
    /// The position, in a map of this size, whose receptive field is drawn.
    pub fn position(&self, size: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|axis| (size[axis] / 2).saturating_add_signed(self.offset[axis]).min(size[axis] - 1))
    }

    pub(in crate::app) fn next_image(&mut self, inspector: &Inspector, is_backward: bool) {
        let count = inspector.inspection().map_or(1, |found| found.survey.total.max(1));
        self.image = (self.image + if is_backward { count - 1 } else { 1 }) % count;
        self.photo = None;
    }

    /// In the order of their probabilities.
    pub(in crate::app) fn next_class(&mut self, inspector: &Inspector, is_backward: bool) -> Result<()> {
        let ranking = &inspector.inspection().context(NOT_LOOKING)?.ranking;
        let rank = ranking.iter().position(|&(class, _)| Some(class) == self.class).unwrap_or(0);
        let next = (rank + if is_backward { ranking.len() - 1 } else { 1 }) % ranking.len();
        self.class = (next > 0).then_some(ranking[next].0);
        Ok(())
    }

    /// By its name, its number, or a part of its name that no other has. With none, it is each image's likeliest.
    pub(in crate::app) fn choose_class(&mut self, inspector: &Inspector, name: &str) -> Result<()> {
        if name.is_empty() {
            self.class = None;
            return Ok(());
        }
        let classes = &inspector.inspection().context(NOT_LOOKING)?.classes;
        let wanted = name.to_lowercase();
        let named = classes.iter().position(|class| class.to_lowercase() == wanted);
        let numbered = name.parse().ok().filter(|&class| class < classes.len());
        let like: Vec<usize> =
            (0..classes.len()).filter(|&class| classes[class].to_lowercase().contains(&wanted)).collect();
        let class = named.or(numbered).or(like.first().copied().filter(|_| like.len() == 1));
        self.class = Some(class.with_context(|| {
            let offered = if like.is_empty() { (0..classes.len()).collect() } else { like };
            let names: Vec<String> = offered.into_iter().map(|class| classes[class].clone()).collect();
            text::plain(&format!("no one class is called {name}; choose from {}", crate::data::some_of(&names)))
                .into_owned()
        })?);
        Ok(())
    }

    pub(in crate::app) fn go(&mut self, pane: Pane, motion: Motion, inspector: &Inspector) {
        let (axis, step) = match (pane, motion) {
            (Pane::Maps, _) => return motion.scroll(&mut self.maps_scroll, MOST_ROWS),
            (Pane::Filters, _) => return motion.scroll(&mut self.filters_scroll, MOST_ROWS),
            (_, Motion::Up) => (0, -1),
            (_, Motion::Down) => (0, 1),
            (_, Motion::Left) => (1, -1),
            (_, Motion::Right) => (1, 1),
            _ => return,
        };
        let side = inspector
            .inspection()
            .and_then(|found| found.layer.as_ref().ok())
            .map_or(1, |seen| seen.maps.shape[1 + axis]) as isize;
        let within = |offset: isize| offset.clamp(-side / 2, (side - 1) / 2);
        self.offset[axis] = within(within(self.offset[axis]) + step);
    }
}
