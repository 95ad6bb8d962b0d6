//! What each data set that has been loaded decides about a network.

use anyhow::Result;

use crate::data::Request;
use crate::model::{DataShape, Network, Resolved, RunSpec, Use};
use crate::run::DataSource;
use crate::train::data_request;

/// All that a shape depends on. Stored weights may give the classes their own numbering.
#[derive(Debug, Clone, PartialEq)]
struct Key {
    request: Request,
    class_names: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Knowledge {
    /// `None` for the shapes, which fit any network.
    Known(Option<DataShape>),
    /// The data has to be loaded first.
    Lacking,
}

#[derive(Debug, Clone, Default)]
pub struct DataShapes {
    known: Vec<(Key, DataShape)>,
    loading: Vec<Key>,
}

fn key(spec: &RunSpec, unfitted: &Network) -> Option<Key> {
    let request = Request { size: [0, 0], ..data_request(spec, unfitted) };
    let class_names = spec.model.trained_classes().to_vec();
    (request.source != DataSource::Shapes).then_some(Key { request, class_names })
}

fn key_of(spec: &RunSpec) -> Option<Key> {
    key(spec, &spec.network(None, Use::Training).ok()?)
}

impl DataShapes {
    pub fn len(&self) -> usize {
        self.known.len()
    }

    fn look_up(&self, key: Option<Key>) -> Knowledge {
        let Some(key) = key else { return Knowledge::Known(None) };
        match self.known.iter().find(|(known, _)| *known == key) {
            Some((_, shape)) => Knowledge::Known(Some(*shape)),
            None => Knowledge::Lacking,
        }
    }

    /// The network for `purpose`, fitted to its data as far as that is known.
    pub fn network(&self, spec: &RunSpec, purpose: Use) -> Result<(Network, Knowledge)> {
        let unfitted = spec.network(None, purpose)?;
        let knowledge = match purpose {
            Use::Training => self.look_up(key(spec, &unfitted)),
            Use::Showing if spec.settings_for(&unfitted).data == DataSource::Shapes => Knowledge::Known(None),
            Use::Showing if spec.model.trains_as_shown(&unfitted) && spec.model.weights_path().is_none() => {
                self.look_up(key(spec, &unfitted))
            }
            Use::Showing => self.look_up(key_of(spec)),
        };
        match knowledge {
            Knowledge::Known(Some(shape)) => Ok((spec.network(Some(shape), purpose)?, knowledge)),
            Knowledge::Known(None) | Knowledge::Lacking => Ok((unfitted, knowledge)),
        }
    }

    /// `None` until the data has been loaded, since before that it is not known which run this is.
    pub fn resolve(&self, spec: &RunSpec) -> Result<Option<Resolved>> {
        match self.network(spec, Use::Training)? {
            (network, Knowledge::Known(_)) => spec.resolve_as(network).map(Some),
            (_, Knowledge::Lacking) => Ok(None),
        }
    }

    /// Notes that the data is wanted, and says whether it has yet to be asked for.
    pub fn want(&mut self, spec: &RunSpec) -> bool {
        let new = key_of(spec).filter(|key| !self.loading.contains(key));
        self.loading.extend(new.clone());
        new.is_some()
    }

    /// With no shape, the data could not be loaded.
    pub fn learn(&mut self, spec: &RunSpec, shape: Option<DataShape>) {
        if let Some(key) = key_of(spec) {
            self.loading.retain(|other| *other != key);
            self.known.extend(shape.map(|shape| (key, shape)));
        }
    }
}
