//! Freezing the selected part, so that training leaves it as it is.

use anyhow::{Result, ensure};

use super::{Shown, State};
use crate::graph::{BACKBONE, Frozen, Item, ROOT};
use crate::run::Setting;
use crate::text;

impl Shown {
    /// The layers on show that training would leave alone.
    pub fn frozen(&self) -> Frozen {
        let names = self.trained.as_ref().map_or(&[][..], |trained| &trained.settings.freeze);
        self.network.graph.frozen(names).unwrap_or_default()
    }
}

impl State {
    /// Freezes the selected part, or thaws it if all of it is frozen. The whole network stands for its backbone.
    pub(super) fn freeze(&mut self) -> Result<()> {
        let shown = &self.bench.shown;
        let graph = &shown.network.graph;
        let selected = self.views.network.outline.selected;
        let mut frozen = shown.frozen();
        let (count, total) = graph.count_frozen(&frozen, selected);
        ensure!(total > 0, "this has no weights to freeze; select a block, or a layer that has some");
        if selected != Item::Scope(ROOT) {
            frozen.set(graph, selected, count < total);
        } else if count == 0 {
            frozen = graph.frozen(&[BACKBONE.to_owned()]).map_err(anyhow::Error::msg)?;
        } else {
            frozen = Frozen::default();
        }
        let [trained, all] = [graph.trained_params(&frozen), graph.total().params];
        let mut spec = shown.spec.clone();
        spec.set(Setting::Freeze(graph.frozen_names(&frozen)));
        if let Ok(trained) = &shown.trained {
            trained.network.frozen(&spec.settings_for(&trained.network))?;
        }
        self.show(spec)?;
        self.follow_change();
        self.footer.say(format!("{} of {} parameters learn", text::commas(trained), text::commas(all)));
        Ok(())
    }
}
