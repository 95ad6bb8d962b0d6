//! What a frozen part makes of each image, worked out once.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;

use crate::engine::{Engine, Images, Pick};

/// Images as a session's engine takes them: themselves or, if it starts after a frozen part, their features.
pub struct Source {
    images: Images,
    /// Filled as the images are first used, so that the first step waits only for its own.
    features: Option<HashMap<Pick, Vec<f32>>>,
}

impl Source {
    pub fn new(images: Images, has_features: bool) -> Self {
        Self { images, features: has_features.then(HashMap::new) }
    }

    /// What stands for `picks` of the images.
    pub fn get(&mut self, engine: &mut dyn Engine, picks: Vec<Pick>) -> Result<(Images, Vec<Pick>)> {
        let Some(known) = &mut self.features else { return Ok((self.images.clone(), picks)) };
        let new = picks.iter().copied().filter(|pick| !known.contains_key(pick)).unique().collect_vec();
        if !new.is_empty() {
            let values = engine.features(&self.images, &new)?;
            let rows = values.chunks(values.len() / new.len()).map(<[f32]>::to_vec);
            known.extend(new.into_iter().zip(rows));
        }
        let values = picks.iter().map(|pick| &known[pick][..]).collect_vec().concat();
        Ok((Images::Floats(Arc::new(values)), (0..picks.len()).map(Pick::plain).collect()))
    }
}
