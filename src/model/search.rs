//! What comes of a search: a network with the cells that it found, and the rivals to train beside it.

use anyhow::{Context, Result};

use super::{Model, Network, Options, RunSpec};
use crate::digest::seed_from;
use crate::graph::{Genotype, Space};
use crate::preset::{self, GENOTYPE, Knob, SEARCH, genotypes_text};
use crate::run::Setting;

const FOUND: &str = "found";
const RANDOM_RIVALS: u64 = 3;
const IDEA: &str = "Cells found by first-order DARTS, which keeps the two strongest edges into each node.";

impl Network {
    /// The cells that it is made of, unless it has none or is a supernet.
    pub fn genotype(&self) -> Option<Genotype> {
        self.knobs.iter().find(|knob| knob.name == GENOTYPE).and_then(Knob::genotype)
    }

    pub fn can_search(&self) -> bool {
        self.knobs.iter().any(|knob| knob.name == GENOTYPE && knob.options().iter().any(|option| option == SEARCH))
    }

    /// The options of a supernet that also describe the network that comes of it.
    fn found_options(&self) -> Options {
        let mut options = self.options();
        options.set.retain(|key, _| self.choices.set.contains_key(key) && key != GENOTYPE);
        options
    }
}

impl RunSpec {
    pub fn searching(mut self) -> Self {
        self.options.turn(GENOTYPE, SEARCH);
        self
    }

    /// The supernet's skeleton with the `found` cells, and with random ones as further options. It trains by the
    /// skeleton's own recipe, on the same data.
    pub fn found(&self, supernet: &Network, found: &Genotype, seed: u64) -> Result<Self> {
        let space: &Space = supernet.space.as_ref().context("this network is no supernet")?;
        let random =
            (1..=RANDOM_RIVALS).map(|nth| (format!("random{nth}"), space.random(seed_from(seed, &nth.to_string()))));
        let genotypes: Vec<_> = [(FOUND.to_owned(), found.clone())].into_iter().chain(random).collect();
        let preset = self
            .model
            .preset()
            .context("only a preset has cells")?
            .with(&format!("about: {IDEA}\n{}", genotypes_text(&genotypes)?))?;
        let mut settings = self.settings.clone();
        settings.retain(|setting| matches!(setting, Setting::Data(_) | Setting::Device(_) | Setting::Seed(_)));
        Ok(Self { options: supernet.found_options(), settings, ..Self::new(Model::from_preset("contest", preset)) })
    }

    /// What to vary to train every genotype that this network has.
    pub fn rivals(network: &Network) -> Vec<(String, String)> {
        let options = network.knobs.iter().filter(|knob| knob.name == GENOTYPE).flat_map(Knob::options);
        let mut options: Vec<String> = options.filter(|option| option != SEARCH).collect();
        options.sort_by_key(|option| option != FOUND);
        vec![(GENOTYPE.to_owned(), options.join(","))]
    }
}

impl Model {
    /// An ordinary preset for the supernet's skeleton with the `found` cells.
    pub fn found_yaml(&self, supernet: &Network, found: &Genotype) -> Result<String> {
        let options = supernet.found_options();
        let cells = genotypes_text(&[(FOUND.to_owned(), found.clone())])?;
        if !self.is_built_in || !self.edits.is_empty() || supernet.choices.mini {
            let preset = self.preset().context("only a preset has cells")?.with(&format!("about: {IDEA}\n{cells}"))?;
            return Ok(preset.to_yaml(&preset::Choices {
                mini: supernet.choices.mini,
                input: options.input,
                set: options.set,
            }));
        }
        let set: Vec<_> =
            options.set.iter().map(|(key, value)| format!("{key}: {}", crate::yaml::quoted(value))).collect();
        let name = &self.name;
        let input = supernet.graph.input().dims();
        Ok(format!("extends: {name}\nabout: {IDEA}\n\ninput: {input:?}\nset: {{{}}}\n{cells}", set.join(", ")))
    }
}
