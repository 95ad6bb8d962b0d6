//! The convolution lab, and the kind of wiring that is chosen beside it.

use anyhow::{Error, Result};

use crate::app::{Motion, Pane};
use crate::report::lab::Lab;
use crate::report::wiring::wirings;
use crate::run::Planes;

#[derive(Clone, Default)]
pub struct LabView {
    pub lab: Lab,
    pub wiring: usize,
}

impl LabView {
    /// Takes all of the values, or none.
    pub(in crate::app) fn set(&mut self, pairs: &[(String, String)]) -> Result<()> {
        let mut lab = self.lab.clone();
        for (key, value) in pairs {
            lab = lab.with(key, value).map_err(Error::msg)?;
        }
        self.lab = lab;
        Ok(())
    }

    pub(in crate::app) fn use_picture(&mut self, picture: Planes) {
        self.lab.picture = picture;
        self.lab.position = 0;
    }

    pub(in crate::app) fn go(&mut self, pane: Pane, motion: Motion) {
        if pane == Pane::Wiring {
            self.wiring = motion.along(self.wiring, wirings(self.lab.groups).len());
            return;
        }
        let position = self.lab.position;
        let [_, columns] = self.lab.output_size();
        let last = self.lab.positions() - 1;
        self.lab.position = match motion {
            Motion::Up => position.checked_sub(columns).unwrap_or(position),
            Motion::Down => (position + columns).min(last),
            Motion::Enter => last,
            _ => motion.along(position, last + 1),
        };
    }
}
