//! The preset language: from YAML to a graph. `docs/presets.md` describes it.

mod apply;
mod args;
mod blocks;
mod catalogue;
mod cell;
mod copies;
mod document;
pub mod edit;
mod expand;
mod genotypes;
mod joins;
mod knobs;
mod leaves;
mod names;
mod offers;
mod saving;
mod schema;
mod site;

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use catalogue::{block_names, built_in_file, built_in_folder, names};
pub use copies::sites_around;
pub use edit::{Edit, Verb};
pub use genotypes::{GENOTYPE, SEARCH, genotype_data, genotypes_text};
pub use knobs::Knob;
pub use names::{COPY, is_turn, numbered_name};
pub use offers::{Offer, offers, worked_out};
pub use schema::schema;
pub use site::{Kind, Misfit, Site};

use crate::expr::Env;
use crate::graph::{Graph, Shape, Space, Toggle, ToggleState, Toggles};
use crate::run::{Overrides, Setting, Settings};
use crate::text;
use crate::yaml::{self, File, Value, Yaml};

const DEFAULT_CLASSES: usize = 10;
const MAX_EDITS: usize = 1000;

/// A preset with everything that it extends and uses folded in.
#[derive(Debug, Clone)]
pub struct Preset {
    pub about: About,
    /// The files that it was read from, its own first.
    pub files: Vec<Arc<File>>,
    /// Its own file's contents.
    own: Yaml,
    full: Yaml,
    mini: Option<Yaml>,
    /// Those of its files, and then the unsaved ones.
    edits: Vec<Edit>,
    saved_edits: usize,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct About {
    pub idea: String,
    pub year: Option<u32>,
    pub source: String,
    /// How it departs from the source.
    pub differs: String,
}

/// What a user may change without editing the file.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Choices {
    pub mini: bool,
    pub input: Option<[usize; 3]>,
    /// Knobs, toggles and `classes`.
    pub set: Overrides,
}

#[derive(Debug, Clone)]
pub struct Expansion {
    pub graph: Graph,
    pub knobs: Vec<Knob>,
    pub toggles: [ToggleState; 4],
    pub classes: usize,
    pub recipe: Settings,
    /// What its cells mix, if it is a supernet.
    pub space: Option<Space>,
    pub sites: Vec<Site>,
    /// The edits that name a layer which this network does not have.
    pub idle_edits: Vec<Edit>,
}

impl Preset {
    pub fn built_in(name: &str) -> anyhow::Result<Self> {
        let file = built_in_file(name).ok_or_else(|| anyhow::anyhow!(catalogue::unknown(name)))?;
        Ok(Self::parse(&file)?)
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Ok(Self::parse(&File::read(path)?)?)
    }

    pub fn parse(file: &Arc<File>) -> yaml::Result<Self> {
        let mut files = Vec::new();
        let (own, full) = document::load(file, &mut files)?;
        Self::from_document(own, full, files)
    }

    fn from_document(own: Yaml, full: Yaml, files: Vec<Arc<File>>) -> yaml::Result<Self> {
        for key in ["input", "layers"] {
            full.need(key, "a preset")?;
        }
        let year =
            |year: &Yaml| year.scalar("`year`")?.parse().map_err(|_| year.error("`year` must be a whole number"));
        let about = About {
            idea: full.prose("about")?,
            year: full.get("year").map(year).transpose()?,
            source: full.prose("source")?,
            differs: full.prose("differs")?,
        };
        let mini = full.get("mini").map(|mini| document::merge(&full, mini).replacing("mini", None));
        let edits = full.get("edits").map_or(Ok(&[][..]), |edits| edits.list("`edits`"))?;
        let edits: Vec<Edit> = edits.iter().map(Edit::read).collect::<yaml::Result<_>>()?;
        if edits.len() > MAX_EDITS {
            return Err(own.error("a preset holds at most 1,000 edits"));
        }
        Ok(Self { about, files, own, full, mini, saved_edits: edits.len(), edits })
    }

    /// This preset with `edits` on top of what its files say, in place of any unsaved ones.
    pub fn with_edits(&self, edits: &[Edit]) -> Self {
        Self { edits: [&self.edits[..self.saved_edits], edits].concat(), ..self.clone() }
    }

    /// For a preset that [`to_yaml`](Self::to_yaml) wrote when its last `count` edits were unsaved.
    pub fn with_last_edits_unsaved(self, count: usize) -> Self {
        Self { saved_edits: self.edits.len().saturating_sub(count), ..self }
    }

    pub fn unsaved_edits(&self) -> &[Edit] {
        &self.edits[self.saved_edits..]
    }

    fn edits_for(&self, choices: &Choices) -> Cow<'_, [Edit]> {
        match choices.mini && self.has_mini() {
            true => self.edits.iter().map(Edit::in_mini_form).collect(),
            false => Cow::Borrowed(&self.edits),
        }
    }

    pub fn has_mini(&self) -> bool {
        self.mini.is_some()
    }

    /// Whether it is a file of the user's with a recipe of its own.
    pub fn has_users_recipe(&self) -> bool {
        self.files[0].path.is_some() && self.own.get("train").is_some()
    }

    pub fn has_knob(&self, name: &str) -> bool {
        self.full.get("knobs").and_then(|knobs| knobs.get(name)).is_some()
    }

    /// The knobs that give the variant which weights from elsewhere were trained as.
    pub fn published_variant(&self) -> Overrides {
        let knobs = Values::new(&self.full).map(|values| values.knobs).unwrap_or_default();
        knobs.into_iter().filter_map(|knob| Some((knob.name, knob.published?))).collect()
    }

    /// The user's files that this preset was read from.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.files.iter().filter_map(|file| file.path.clone()).collect()
    }

    fn form(&self, choices: &Choices) -> &Yaml {
        self.mini.as_ref().filter(|_| choices.mini).unwrap_or(&self.full)
    }

    /// Where an error in a built-in file is reported, when the user's own file only extends it.
    fn caller(&self) -> &yaml::Place {
        &self.own.get("extends").unwrap_or(&self.own).place
    }

    fn values(&self, choices: &Choices) -> anyhow::Result<Values> {
        let mut values = Values::new(self.form(choices))?;
        for (key, value) in &choices.set {
            values.set(key, value).map_err(anyhow::Error::msg)?;
        }
        Ok(values)
    }

    /// The input's size, known without building the layers, which may not fit it.
    pub fn input(&self, choices: &Choices) -> anyhow::Result<[usize; 3]> {
        let document = self.form(choices);
        Ok(input(document, &self.values(choices)?.env(document)?, choices)?.chw())
    }

    pub fn build(&self, choices: &Choices) -> anyhow::Result<Expansion> {
        let document = self.form(choices);
        let values = self.values(choices)?;
        let seen = |error: yaml::Error| error.seen_from(self.caller());
        let env = values.env(document).map_err(seen)?;
        let input = input(document, &env, choices).map_err(seen)?;
        let edits = self.edits_for(choices);
        anyhow::ensure!(edits.len() <= MAX_EDITS, "a preset holds at most 1,000 edits");
        let expand::Expanded { graph, space, sites, reached } =
            expand::expand(document, &self.own, self.caller(), input, &env, &edits)?;
        let idle = self.edits.iter().zip(reached).filter(|(_, has_reached)| !has_reached);
        let idle_edits = idle.map(|(edit, _)| edit.clone()).collect();
        let (graph, toggles) = graph.toggled(values.toggles).map_err(|message| self.caller().error(message))?;
        // A knob's option may bring a recipe of its own, as a search does.
        let own_recipe = values.knobs.iter().filter_map(Knob::meaning).find(|meaning| meaning.get("train").is_some());
        let recipe = recipe(own_recipe.unwrap_or(document))?;
        Ok(Expansion { graph, knobs: values.knobs, toggles, classes: values.classes, recipe, space, sites, idle_edits })
    }

    /// One file that gives this preset with `choices` as its defaults, and needs no other file of the user's.
    pub fn to_yaml(&self, choices: &Choices) -> String {
        let mut document = self.form(choices).clone();
        let scalar = |text: &str| self.own.with(Value::Scalar(text.to_owned()));
        if let Some(input) = choices.input {
            let sides = input.map(|side| scalar(&side.to_string()));
            document = document.replacing("input", Some(self.own.with(Value::List(sides.into()))));
        }
        for (key, value) in &choices.set {
            let set = document.get("set").unwrap_or(&scalar("")).replacing(key, Some(scalar(value)));
            document = document.replacing("set", Some(set));
            // What the user chose also beats the mini form, as it did before saving.
            if let Some((mini, set)) = document.get("mini").and_then(|mini| Some((mini, mini.get("set")?))) {
                document = document.replacing("mini", Some(mini.replacing("set", Some(set.replacing(key, None)))));
            }
        }
        let edits: Vec<Yaml> = self.edits_for(choices).iter().map(Edit::to_yaml).collect();
        document = document.replacing("edits", (!edits.is_empty()).then(|| Yaml::made(Value::List(edits))));
        document::in_order(&document).to_text()
    }
}

/// Everything that `--set` can change.
struct Values {
    knobs: Vec<Knob>,
    toggles: Toggles,
    classes: usize,
}

impl Values {
    fn new(document: &Yaml) -> yaml::Result<Self> {
        let knobs = document.section("knobs")?.iter().map(|(name, entry)| Knob::new(name, entry));
        let mut values =
            Self { knobs: knobs.collect::<yaml::Result<_>>()?, toggles: [None; 4], classes: DEFAULT_CLASSES };
        let classes = document.get("classes").map(|classes| ("classes", classes));
        let set = document.section("set")?.iter().map(|(key, entry)| (key.as_str(), &entry.value));
        for (key, value) in classes.into_iter().chain(set) {
            let text = value.as_scalar().map_or_else(|| value.flow(), str::to_owned);
            values.set(key, &text).map_err(|message| value.error(message))?;
        }
        Ok(values)
    }

    fn env(&self, document: &Yaml) -> yaml::Result<Env> {
        let mut variables = vec![("classes".to_owned(), self.classes.into())];
        for knob in &self.knobs {
            variables.push((knob.name.clone(), knob.variable()?));
        }
        Env::default().with(variables).with_lets(document)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        if let Some(knob) = self.knobs.iter_mut().find(|knob| knob.name == key) {
            return knob.set(value);
        }
        if key == "classes" {
            let classes = value.trim().parse().ok().filter(|classes| (1..=1_000_000).contains(classes));
            self.classes =
                classes.ok_or_else(|| format!("classes must be a whole number from 1 to 1,000,000, not `{value}`"))?;
            return Ok(());
        }
        if set_toggle(&mut self.toggles, key, value)? {
            return Ok(());
        }
        let knobs = self.knobs.iter().map(|knob| knob.name.as_str());
        Err(text::unknown(
            "knob",
            key,
            &knobs.chain(["classes"]).chain(Toggle::ALL.map(Toggle::key)).collect::<Vec<_>>(),
        ))
    }
}

/// Sets the toggle named `key`, and says whether there is one.
pub fn set_toggle(toggles: &mut Toggles, key: &str, value: &str) -> Result<bool, String> {
    let Some(toggle) = Toggle::from_key(key) else { return Ok(false) };
    toggles[toggle as usize] = Some(knobs::switch(key, value)?);
    Ok(true)
}

fn input(document: &Yaml, env: &Env, choices: &Choices) -> yaml::Result<Shape> {
    let written = document.need("input", "a preset")?;
    let sides =
        choices.input.map_or_else(|| args::Arg::new("input", written, env).wholes(1), |sides| Ok(sides.into()))?;
    let wrong = |_| written.error("`input` is [channels, height, width], such as [3, 32, 32], with no batch");
    Shape::input(sides.try_into().map_err(wrong)?).map_err(|message| written.error(message))
}

fn recipe(document: &Yaml) -> yaml::Result<Settings> {
    let mut changes = Vec::new();
    for (key, entry) in document.section("train")? {
        let is_list = matches!(*entry.value.value, Value::List(_)) && ["freeze", "milestones"].contains(&key.as_str());
        let items = if is_list { entry.value.one_or_more() } else { std::slice::from_ref(&entry.value) };
        let items = items.iter().map(|item| item.scalar(&format!("`{key}`")));
        let value = &items.collect::<yaml::Result<Vec<_>>>()?.join(",");
        let place = if Setting::KEYS.contains(&key.as_str()) { &entry.value.place } else { &entry.key };
        changes.push(Setting::parse(key, value).map_err(|message| place.error(message))?);
    }
    Ok(Settings::default().with(&changes))
}
