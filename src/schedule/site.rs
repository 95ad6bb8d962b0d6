//! The choice of a place to run.

use std::sync::Arc;

use super::elsewhere::Elsewhere;
use super::launchers::{Detached, Slurm};
use super::threads::Threads;
use super::{Place, Post};
use crate::train::DataCache;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Site {
    /// Threads of this program.
    #[default]
    Local,
    /// A process on this machine that outlives this one.
    Detached,
    /// With options for `sbatch`.
    Slurm(Vec<String>),
}

impl Site {
    pub fn place(&self, post: Post, data: Arc<DataCache>) -> Box<dyn Place> {
        match self {
            Self::Local => Box::new(Threads::new(post, data)),
            Self::Detached => Box::new(Elsewhere::new(Detached, post)),
            Self::Slurm(options) => Box::new(Elsewhere::new(Slurm { options: options.clone() }, post)),
        }
    }
}
