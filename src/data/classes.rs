//! Matches the classes of a data set to those that a model scores.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::labels::{numbered, some_of};
use super::{Dataset, Split, TestSet};
use crate::text;

/// The place of each of `names` among `known`.
fn places_by_name(names: &[String], known: &[String]) -> Vec<Option<usize>> {
    let places: HashMap<&String, usize> = known.iter().zip(0..).collect();
    names.iter().map(|name| places.get(name).copied()).collect()
}

impl Split {
    fn relabelled(&self, places: &[Option<usize>]) -> Self {
        let labels = self.labels.iter().map(|&label| places[label as usize].unwrap_or(0) as u32).collect();
        Self { pixels: self.pixels.clone(), labels }
    }
}

impl Dataset {
    /// The place of each of its classes among `known`, if all are there.
    pub fn places_among(&self, known: &[String]) -> Option<Vec<usize>> {
        places_by_name(&self.classes, known).into_iter().collect()
    }

    /// The same images under a model's numbering, if they have only some of its classes, or have them in another
    /// order. Labels that are just 0, 1, 2 say nothing about what they stand for, so fewer of them are other classes.
    pub fn numbered_as(&self, known: &[String]) -> Option<Self> {
        let is_numbered = self.classes.iter().all(|name| name.parse::<u64>().is_ok());
        let places = places_by_name(&self.classes, known);
        if self.classes == known || places.contains(&None) || (is_numbered && self.classes.len() != known.len()) {
            return None;
        }
        Some(Self {
            classes: known.to_vec(),
            train: self.train.relabelled(&places),
            validation: self.validation.relabelled(&places),
            ..self.clone()
        })
    }
}

impl TestSet {
    /// The same images under the numbering of a model with `count` classes, which may have `names`.
    pub fn numbered_for(self, names: Option<&[String]>, count: usize) -> Result<Self> {
        let (places, classes) = match names {
            Some(names) if names != numbered(count) => (self.places_among(names)?, names.to_vec()),
            _ => self.places_without_names(count)?,
        };
        Ok(Self { classes, images: self.images.relabelled(&places), ..self })
    }

    fn used_classes(&self) -> impl Iterator<Item = usize> {
        self.images.labels.iter().map(|&label| label as usize).unique()
    }

    /// Each class's own number, if all that have images are numbers below `count`.
    fn places_by_number(&self, count: usize) -> Option<Vec<Option<usize>>> {
        let number = |name: &String| name.parse().ok().filter(|&number| number < count);
        let places = self.classes.iter().map(number).collect_vec();
        self.used_classes().all(|class| places[class].is_some()).then_some(places)
    }

    fn places_among(&self, names: &[String]) -> Result<Vec<Option<usize>>> {
        let places = places_by_name(&self.classes, names);
        let Some(unknown) = self.used_classes().find(|&class| places[class].is_none()) else { return Ok(places) };
        let has_only_words = names.iter().all(|name| name.parse::<u64>().is_err());
        if let Some(places) = self.places_by_number(names.len()).filter(|_| has_only_words) {
            return Ok(places);
        }
        let unknown = &self.classes[unknown];
        let guess = text::nearest(unknown, names).map(|name| format!(" Did you mean `{name}`?")).unwrap_or_default();
        bail!("{} has the class `{unknown}`, and the model knows only {}.{guess}", self.name, some_of(names))
    }

    fn places_without_names(&self, count: usize) -> Result<(Vec<Option<usize>>, Vec<String>)> {
        let in_order = (0..self.classes.len()).map(Some).collect_vec();
        let has_all = self.classes.len() == count;
        let way_out = "give --labels, a file with the names of the model's classes in its order";
        if let Some(places) = self.places_by_number(count) {
            ensure!(
                !has_all || places == in_order,
                "the classes of {} could go by their numbers, or as ImageFolder sorts them, 10 before 2; {way_out}",
                self.name
            );
            return Ok((places, numbered(count)));
        }
        ensure!(
            has_all,
            "{} has {}, and the model scores {count} that it does not name; {way_out}",
            self.name,
            text::counted(self.classes.len(), "class")
        );
        Ok((in_order, self.classes.clone()))
    }
}
