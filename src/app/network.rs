//! The network on show, and every way of changing it. A change that fails leaves it as it was.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Error, Result, bail};
use itertools::Itertools;

use super::{Effect, Opening, Outline, State, View};
use crate::graph::{Field, Graph, Toggle};
use crate::model::{DataShape, LIVE_MACS, Model, Network, Order, Use};
use crate::report::layers::Cells;
use crate::report::numbers::Numbers;
use crate::run::{Memory, Settings, Traits};
use crate::text;

/// An order with all that follows from it.
pub struct Shown {
    pub order: Order,
    pub network: Network,
    fields: Vec<Option<Field>>,
    /// What Space would train, which may be the mini form; or why nothing can be.
    pub trained: Result<Trained, String>,
}

#[derive(Clone)]
pub struct Trained {
    pub network: Network,
    pub settings: Settings,
    pub traits: Traits,
}

#[derive(Clone)]
pub struct Rival {
    pub title: String,
    pub graph: Arc<Graph>,
}

impl Trained {
    pub(super) fn new(order: &Order, data: Option<DataShape>, edits: usize) -> Result<Self> {
        Self::of(order, order.resolve(data, Use::Training)?, edits)
    }

    fn of(order: &Order, (network, settings): (Network, Settings), edits: usize) -> Result<Self> {
        network.graph.check_runnable().map_err(Error::msg)?;
        let mut traits = order.model.traits(&network, &settings);
        traits.values.extend((edits > 0).then(|| ("edit".to_owned(), edits.to_string())));
        Ok(Self { network, settings, traits })
    }
}

impl Shown {
    pub(super) fn new(order: Order, data: Option<DataShape>, edits: usize) -> Result<Self> {
        let (network, settings) = order.resolve(data, Use::Showing)?;
        // Building is most of what a change costs, so it is not done twice for the same network.
        let trained = match order.model.trains_as_shown(&network) {
            true => Trained::of(&order, (network.clone(), settings), edits),
            false => Trained::new(&order, data, edits),
        };
        let trained = trained.map_err(|error| format!("{error:#}"));
        Ok(Self { fields: network.graph.fields(), network, trained, order })
    }

    pub fn title(&self) -> String {
        self.order.model.title(&self.network)
    }

    pub fn cells(&self, numbers: Numbers) -> Cells<'_> {
        Cells { graph: &self.network.graph, fields: &self.fields, numbers }
    }

    /// Whether training takes a smaller network than the one on show.
    pub fn trains_mini(&self) -> bool {
        self.trained.as_ref().is_ok_and(|trained| trained.network.choices.mini && !self.network.choices.mini)
    }

    /// Small enough to start training unasked. Stored weights are there to be looked at, so they wait too.
    pub(super) fn is_small(&self) -> bool {
        let total = self.network.graph.total();
        total.macs <= LIVE_MACS
            && total.params <= LIVE_MACS / 10
            && !self.trains_mini()
            && self.order.model.weights_path().is_none()
    }
}

fn data_key(order: &Order) -> Option<(String, bool)> {
    let data = order.training.get("data").filter(|data| **data != Settings::default().data)?;
    Some((data.clone(), order.options.input.is_some()))
}

impl State {
    /// `None` for the shapes, and for data that has not loaded yet.
    pub(super) fn data_shape(&self, order: &Order) -> Option<DataShape> {
        self.data_shapes.get(&data_key(order)?).copied()
    }

    /// Makes `order` the one on show, without training it.
    pub(super) fn show(&mut self, order: Order) -> Result<()> {
        let data = self.data_shape(&order);
        let old = std::mem::replace(&mut self.shown, Shown::new(order, data, self.edits)?);
        self.outline.carry_over(&old.network.graph, &self.shown);
        self.say_notes(&old.network.notes);
        self.after_change();
        Ok(())
    }

    /// Tells what an import has to say of itself, apart from what is `known`.
    pub(super) fn say_notes(&mut self, known: &[String]) {
        let news = self.shown.network.notes.iter().filter(|note| !known.contains(note)).join("\n");
        if !news.is_empty() {
            self.say(text::plain_lines(&news));
        }
    }

    pub(super) fn after_change(&mut self) {
        let Shown { order, network, trained, .. } = &self.shown;
        if data_key(order).is_some() && self.data_shape(order).is_none() {
            self.effects.push(Effect::LoadData(order.clone()));
        }
        self.effects
            .extend(order.settings(network).ok().map(|settings| Effect::Estimate(network.graph.clone(), settings)));
        self.runs.select(trained.as_ref().ok().map(|trained| &trained.traits));
    }

    /// Trains what is now on show, if changes are being trained.
    pub fn follow_change(&mut self) {
        if let (true, Ok(trained)) =
            (self.is_live && self.shown.network.graph.total().macs <= self.live_macs(), &self.shown.trained)
        {
            self.start(self.shown.order.clone(), trained.clone(), 1);
        }
    }

    /// A knob can make a small network large, which then waits for Space like any other.
    fn live_macs(&self) -> u64 {
        let trained = self.runs.entries.iter().map(|entry| entry.run.header.macs).max().unwrap_or(0);
        if self.shown.trains_mini() { u64::MAX } else { LIVE_MACS.max(trained.saturating_mul(2)) }
    }

    pub(super) fn estimated(&mut self, graph: Arc<Graph>, memory: Option<Memory>) {
        if Arc::ptr_eq(&graph, &self.shown.network.graph) {
            self.memory = memory.map(|memory| (graph, memory));
        }
    }

    pub(super) fn set(&mut self, pairs: &[(String, String)]) -> Result<()> {
        let mut order = self.shown.order.clone();
        pairs.iter().try_for_each(|(key, value)| order.assign(key, value))?;
        self.show(order)
    }

    pub(super) fn toggle(&mut self, key: &str) -> Result<()> {
        let toggle = Toggle::from_key(key).context("there is no such toggle")?;
        let state = self.shown.network.toggles[toggle as usize];
        if let Some(reason) = state.unavailable {
            bail!("{} has nothing to act on: {reason}", toggle.label());
        }
        self.set(&[(key.to_owned(), (!state.on).to_string())]).map(|()| self.follow_change())
    }

    pub(super) fn data_loaded(&mut self, order: &Order, shape: Option<DataShape>, notes: &[String]) -> Result<()> {
        let is_news =
            data_key(order).zip(shape).is_some_and(|(key, shape)| self.data_shapes.insert(key, shape).is_none());
        if !is_news {
            return Ok(());
        }
        if !notes.is_empty() {
            self.say(text::plain_lines(&notes.join("\n")));
        }
        // Runs that began before the data was in were described without it.
        for index in 0..self.runs.entries.len() {
            let Some(order) = self.runs.entries[index].order.clone().filter(|other| data_key(other) == data_key(order))
            else {
                continue;
            };
            let traits = &mut self.runs.entries[index].run.traits;
            let edit = traits.values.get("edit").and_then(|edit| edit.parse().ok()).unwrap_or(0);
            *traits = Trained::new(&order, shape, edit)?.traits;
        }
        self.runs.relabel();
        self.show(self.shown.order.clone())
    }

    /// Reads the model again: from its own file, or from the copy that has just been edited.
    pub(super) fn reload(&mut self, edited: Option<PathBuf>) -> Result<()> {
        let model = &self.shown.order.model;
        self.effects.extend(
            edited.iter().filter(|path| !model.paths().contains(path)).map(|path| Effect::Watch(vec![path.clone()])),
        );
        self.source = edited.map(|path| path.to_string_lossy().into_owned()).or(self.source.take());
        let (location, weights) =
            (self.source.clone().unwrap_or_else(|| model.location.clone()), model.weights_path().map(PathBuf::from));
        self.ask_to_open(location, weights, Opening::Reload)
    }

    /// A built-in preset needs no disk, so it opens at once.
    pub(super) fn ask_to_open(&mut self, location: String, weights: Option<PathBuf>, why: Opening) -> Result<()> {
        if weights.is_none() && crate::preset::built_in_file(&location).is_some() {
            return self.opened(why, Ok(Model::open(&location, None)?.into()));
        }
        self.files_awaited += 1;
        self.effects.push(Effect::Open { location, weights, why });
        Ok(())
    }

    pub(super) fn opened(&mut self, why: Opening, model: Result<Arc<Model>, String>) -> Result<()> {
        let model = model.map_err(Error::msg);
        match why {
            Opening::Show => {
                self.open(self.fresh_order(model?))?;
                // A lesson says when to train.
                self.is_live &= !self.is_scripted;
                self.follow_change();
                if self.view == View::Catalogue {
                    self.go_to(View::Network);
                }
            }
            Opening::Compare => {
                let model = model?;
                let network = model.build(&Default::default(), None, Use::Showing)?;
                self.rival = Some(Rival { title: model.title(&network), graph: network.graph });
                self.go_to(View::Compare);
            }
            Opening::Reload => {
                self.fault = model
                    .and_then(|model| self.reloaded(model))
                    .err()
                    .map(|error| text::plain_lines(&format!("{error:#}")))
            }
        }
        Ok(())
    }

    /// The data and the machine stay; the rest of the settings are the new model's own.
    pub(super) fn fresh_order(&self, model: Arc<Model>) -> Order {
        let mut training = self.shown.order.training.clone();
        training.retain(|key, _| ["data", "device", "threads", "seed"].contains(&key.as_str()));
        Order { training, ..Order::new(model) }
    }

    pub(super) fn open(&mut self, order: Order) -> Result<()> {
        self.shown = Shown::new(order.clone(), self.data_shape(&order), 0)?;
        self.outline =
            Outline { columns: std::mem::take(&mut self.outline.columns), ..Outline::new(&self.shown.network.graph) };
        (self.baseline, self.edits, self.source, self.fault, self.is_live) =
            (order, 0, None, None, self.shown.is_small());
        self.effects.push(Effect::Watch(self.shown.order.model.paths()));
        self.say_notes(&[]);
        self.after_change();
        Ok(())
    }

    fn reloaded(&mut self, model: Arc<Model>) -> Result<()> {
        let old = &self.shown.order.model;
        let renewed = |order: &Order| {
            let mut order = Order { model: model.clone(), ..order.clone() };
            order.options.set.retain(|key, _| model.has_knob(key) || !old.has_knob(key));
            order
        };
        let (order, baseline) = (renewed(&self.shown.order), renewed(&self.baseline));
        let graph_of = |trained: &Trained| trained.network.graph.clone();
        let before = self.shown.trained.as_ref().ok().map(graph_of);
        let has_changed = Trained::new(&order, self.data_shape(&order), 0).ok().as_ref().map(graph_of) != before;
        self.edits += usize::from(has_changed);
        self.show(order).inspect_err(|_| self.edits -= usize::from(has_changed))?;
        self.baseline = baseline;
        self.effects.push(Effect::Watch(model.paths()));
        self.say(format!("reloaded {}", text::plain(&model.location)));
        self.follow_change();
        Ok(())
    }

    /// The two sides of the comparison: the rival or else the baseline, and the network on show.
    pub fn compared(&self) -> [Rival; 2] {
        let changes = self.shown.order.options.set.iter().map(|(key, value)| format!(" {key}={value}"));
        let own = Rival {
            title: self.shown.title() + &text::plain(&changes.collect::<String>()),
            graph: self.shown.network.graph.clone(),
        };
        let baseline = || {
            let network = self
                .baseline
                .resolve(self.data_shape(&self.baseline), Use::Showing)
                .map_or(own.graph.clone(), |(network, _)| network.graph);
            Rival { title: format!("{} as opened", self.baseline.model.name), graph: network }
        };
        [self.rival.clone().unwrap_or_else(baseline), own]
    }
}
