//! Data sets in use, so that runs share them.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;

use crate::data::{self, Dataset};
use crate::progress::Progress;

#[derive(Default)]
pub struct DataCache(Mutex<Vec<(data::Request, Arc<Dataset>)>>);

impl DataCache {
    /// Holds its lock while loading, so that two runs never load the same set twice.
    pub fn get(&self, request: &data::Request, progress: &Progress) -> Result<Arc<Dataset>> {
        let mut sets = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, set)) = sets.iter().find(|(known, _)| known == request) {
            return Ok(set.clone());
        }
        sets.retain(|(_, set)| Arc::strong_count(set) > 1);
        let set = Arc::new(data::load(request, progress)?);
        sets.push((request.clone(), set.clone()));
        Ok(set)
    }
}
