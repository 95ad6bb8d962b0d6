//! Looking inside: which image, position and picture are chosen, and when to look again.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Error, Result};

use super::{Effect, Motion, Pane, RunId, State, View};
use crate::graph::Item;
use crate::model::Order;
use crate::report::lab::Lab;
use crate::report::wiring;
use crate::run::{Inspection, Planes, Sample};

/// What is to be looked at.
#[derive(Debug, Clone)]
pub struct Inquiry {
    pub order: Order,
    /// With no run, the stored or the starting weights are looked at.
    pub run: Option<RunId>,
    /// The run's steps so far.
    pub step: u64,
    /// The selected layer, and then each block around it.
    pub layers: Vec<String>,
    pub image: usize,
    pub photo: Option<PathBuf>,
    pub labels: Option<PathBuf>,
}

impl Inquiry {
    /// Whether the two look at the same network and images, at whatever step.
    pub fn has_subject_of(&self, other: &Self) -> bool {
        let same_order = Arc::ptr_eq(&self.order.model, &other.order.model)
            && (&self.order.options, &self.order.training) == (&other.order.options, &other.order.training);
        same_order && (self.run, &self.photo, &self.labels) == (other.run, &other.photo, &other.labels)
    }

    fn is_like(&self, other: &Self) -> bool {
        self.has_subject_of(other) && (&self.layers, self.image) == (&other.layers, other.image)
    }
}

#[derive(Default)]
pub struct Inside {
    pub found: Option<Result<Arc<Inspection>, String>>,
    asked: Option<Inquiry>,
    pub is_pending: bool,
    image: usize,
    pub photo: Option<PathBuf>,
    pub labels: Option<PathBuf>,
    /// The map position whose receptive field is drawn, from the middle.
    offset: [isize; 2],
    /// The selected picture among the samples or the mistakes, or the selected wiring.
    pub chosen: usize,
}

impl Inside {
    pub fn inspection(&self) -> Option<&Inspection> {
        self.found.as_ref()?.as_deref().ok()
    }

    /// The position, in a map of this size, whose receptive field is drawn.
    pub fn position(&self, size: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|axis| (size[axis] / 2).saturating_add_signed(self.offset[axis]).min(size[axis] - 1))
    }

    pub fn gallery(&self, pane: Pane) -> &[Sample] {
        self.inspection()
            .map_or(&[], |found| if pane == Pane::Mistakes { &found.survey.mistakes } else { &found.survey.samples })
    }
}

impl State {
    /// Asks for a new look when the pictures on show no longer fit the state.
    pub(super) fn inquire(&mut self) {
        if !matches!(self.view, View::Inside | View::Data) {
            return;
        }
        let (graph, selected) = (self.graph(), self.outline.selected);
        let layers = [selected]
            .into_iter()
            .chain(graph.ancestors(selected).map(Item::Scope))
            .map(|item| graph.path_of(item).to_owned());
        let run = self.runs.selected().filter(|entry| entry.order.is_some() && entry.run.metrics.steps() > 0);
        let inquiry = Inquiry {
            order: run.and_then(|entry| entry.order.clone()).unwrap_or_else(|| self.shown.order.clone()),
            run: run.map(|entry| entry.id),
            step: run.map_or(0, |entry| entry.run.metrics.steps()),
            layers: layers.collect(),
            image: self.inside.image,
            photo: self.inside.photo.clone().filter(|_| self.view == View::Inside),
            labels: self.inside.labels.clone(),
        };
        let is_refresh = self.inside.asked.as_ref().is_some_and(|asked| asked.is_like(&inquiry));
        if !is_refresh
            || !self.inside.is_pending && self.inside.asked.as_ref().is_some_and(|asked| asked.step != inquiry.step)
        {
            (self.inside.asked, self.inside.is_pending) = (Some(inquiry.clone()), true);
            self.effects.push(Effect::Inspect { inquiry: Box::new(inquiry), is_refresh });
        }
    }

    pub(super) fn inspected(&mut self, inquiry: &Inquiry, found: Result<Option<Arc<Inspection>>, String>) {
        self.inside.is_pending &=
            !self.inside.asked.as_ref().is_some_and(|asked| asked.is_like(inquiry) && asked.step == inquiry.step);
        match found.transpose() {
            Some(found) => self.inside.found = Some(found),
            // The run ended just as it was asked for its weights, so it is asked again.
            None => self.inside.asked = None,
        }
    }

    pub(super) fn next_image(&mut self, backward: bool) {
        let count = self.inside.inspection().map_or(1, |found| found.survey.outcomes.len().max(1));
        self.inside.image = (self.inside.image + if backward { count - 1 } else { 1 }) % count;
        self.inside.photo = None;
    }

    /// In the lab, the picture to convolve; anywhere else, the photo to look at.
    pub(super) fn use_image(&mut self, file: Option<PathBuf>) {
        match (self.view, file) {
            (View::Lab, Some(file)) => {
                self.files_awaited += 1;
                self.effects.push(Effect::ReadPicture(file));
            }
            (View::Lab, None) => self.lab = Lab::default(),
            (_, file) => {
                (self.inside.photo, self.inside.asked) = (file, None);
                self.go_to(View::Inside);
            }
        }
    }

    pub(super) fn picture_read(&mut self, picture: Result<Planes, String>) -> Result<()> {
        self.files_awaited = self.files_awaited.saturating_sub(1);
        self.lab = Lab { picture: picture.map_err(Error::msg)?, position: 0, ..self.lab.clone() };
        Ok(())
    }

    pub(super) fn set_lab(&mut self, pairs: &[(String, String)]) -> Result<()> {
        self.lab =
            pairs.iter().try_fold(self.lab.clone(), |lab, (key, value)| lab.with(key, value)).map_err(Error::msg)?;
        self.go_to(View::Lab);
        Ok(())
    }

    pub(super) fn go_in_pictures(&mut self, motion: Motion) {
        let along = |index: usize, len: usize| match motion {
            Motion::Left => index.saturating_sub(1),
            Motion::Right => (index + 1).min(len.saturating_sub(1)),
            _ => motion.moved(index, len).unwrap_or(index),
        };
        match (self.focus, motion) {
            (Pane::Samples | Pane::Mistakes, Motion::Enter) => {
                self.inside.image = self
                    .inside
                    .gallery(self.focus)
                    .get(self.inside.chosen)
                    .map_or(self.inside.image, |sample| sample.index);
                self.use_image(None);
            }
            (Pane::Samples | Pane::Mistakes, _) => {
                self.inside.chosen = along(self.inside.chosen, self.inside.gallery(self.focus).len())
            }
            (Pane::Wiring, _) => self.inside.chosen = along(self.inside.chosen, wiring::wirings(self.lab.groups).len()),
            (Pane::Image, Motion::Up | Motion::Down | Motion::Left | Motion::Right) => {
                let axis = usize::from(matches!(motion, Motion::Left | Motion::Right));
                let side = self.inside.inspection().map_or(1, |found| found.maps.shape[1 + axis]) as isize;
                let moved = self.inside.offset[axis].clamp(-side / 2, (side - 1) / 2)
                    + if matches!(motion, Motion::Up | Motion::Left) { -1 } else { 1 };
                self.inside.offset[axis] = moved.clamp(-side / 2, (side - 1) / 2);
            }
            (Pane::Convolution, Motion::Up) => {
                self.lab.position =
                    self.lab.position.checked_sub(self.lab.output_size()[1]).unwrap_or(self.lab.position)
            }
            (Pane::Convolution, Motion::Down) => {
                self.lab.position = (self.lab.position + self.lab.output_size()[1]).min(self.lab.positions() - 1)
            }
            (Pane::Convolution, Motion::Enter) => self.lab.position = self.lab.positions() - 1,
            (Pane::Convolution, _) => self.lab.position = along(self.lab.position, self.lab.positions()),
            _ => self.scroll = motion.moved(self.scroll, 128).unwrap_or(self.scroll),
        }
    }
}
