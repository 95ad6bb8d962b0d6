//! The layers and blocks on offer: a line on each, values that suit, and a preset that shows one block by itself.

use std::sync::Arc;

use itertools::Itertools;

use super::blocks::{self, Definition};
use super::site::Kind;
use super::{Preset, leaves};
use crate::expr::{Env, constant};
use crate::yaml::{File, Value, Yaml};

/// In the order of the menu: a layer, what it does, and the kinds that it can be swapped for, by their family.
const LINES: [(&str, &str, &str); 41] = [
    ("conv", "Slides learned filters over the map", ""),
    ("batch_norm", "Standardises each channel over the batch", "norm"),
    ("relu", "Keeps what is positive, and zeroes the rest", "activation"),
    ("max_pool", "Shrinks the map, keeping each window's largest value", "pool"),
    ("avg_pool", "Shrinks the map, keeping each window's mean", "pool"),
    ("blur_pool", "Shrinks the map after a blur, so that shifts matter less", "pool"),
    ("dropout", "Zeroes random values, against overfitting", ""),
    ("linear", "Connects every input to every output", ""),
    ("flatten", "Lays a map out as one vector", ""),
    ("adaptive_avg_pool", "Averages the map down to a fixed size", "adaptive pool"),
    ("adaptive_max_pool", "Takes maxima down to a fixed size", "adaptive pool"),
    ("gelu", "A smooth ReLU, as in transformers and ConvNeXt", "activation"),
    ("silu", "x times sigmoid(x), as in EfficientNet", "activation"),
    ("leaky_relu", "A ReLU that lets a little of the negative through", "activation"),
    ("relu6", "A ReLU capped at 6, as in MobileNet", "activation"),
    ("hardswish", "A cheap SiLU made of straight pieces", "activation"),
    ("tanh", "Squashes values to between -1 and 1", "activation"),
    ("sigmoid", "Squashes values to between 0 and 1", "activation"),
    ("hardsigmoid", "A cheap sigmoid made of straight pieces", "activation"),
    ("mish", "x times tanh(softplus(x)), as in YOLOv4", "activation"),
    ("elu", "A ReLU whose negative side curves down to -1", "activation"),
    ("softplus", "A smooth ReLU that is always positive", "activation"),
    ("gelu_tanh", "GELU, approximated with a tanh", "activation"),
    ("group_norm", "Standardises groups of channels in each sample", "norm"),
    ("layer_norm", "Standardises the channels of each pixel", "norm"),
    ("local_response_norm", "Damps a value by its neighbouring channels, as in AlexNet", "norm"),
    ("layer_scale", "Multiplies each channel by a learned factor", ""),
    ("stochastic_depth", "Drops a whole branch at random in training", ""),
    ("upsample", "Enlarges the map", ""),
    ("channel_mean", "One channel: the mean at each pixel", "channel pool"),
    ("channel_max", "One channel: the largest value at each pixel", "channel pool"),
    ("channel_sum", "One channel: the sum at each pixel", "channel pool"),
    ("channel_softmax", "Turns each pixel's channels into shares of 1", ""),
    ("channel_repeat", "Copies each channel several times", ""),
    ("shuffle", "Interleaves groups of channels", ""),
    ("slice", "Keeps some of the channels", ""),
    ("pad", "Adds zeros around the map or its channels", ""),
    ("reshape", "Gives the same values another shape", ""),
    ("clamp", "Keeps values within fixed bounds", ""),
    ("rescale", "Multiplies and adds by fixed numbers", ""),
    ("power", "Raises values to a fixed power", ""),
];

/// With fewer channels, the input is a picture, and a first layer should widen it.
const NARROW: usize = 8;
const FIRST_WIDTH: &str = "16";
/// A flattened map has thousands of features, which a hidden layer need not match.
const WIDEST_HIDDEN: usize = 128;
/// The input of a block that is opened by itself.
const BLOCK_INPUT: [usize; 3] = [64, 28, 28];

/// A layer or a block that can be inserted.
#[derive(Debug, Clone)]
pub struct Offer {
    pub kind: Kind,
    pub about: String,
}

impl Preset {
    /// Every layer, then its own blocks, then the shared ones.
    pub fn offers(&self) -> Vec<Offer> {
        let own = self.full.get("blocks").into_iter().flat_map(Yaml::entries);
        offers(own.filter_map(|(name, body)| Definition::read(name, body, false).ok()))
    }
}

pub fn offers(own: impl IntoIterator<Item = Arc<Definition>>) -> Vec<Offer> {
    let rank = |name: &str| LINES.iter().position(|(known, ..)| *known == name);
    let layer = |(name, stem, keys)| Offer {
        kind: Kind::Leaf { name, stem, keys },
        about: rank(name).map_or_else(|| "A layer".to_owned(), |rank| LINES[rank].1.to_owned()),
    };
    let layers = leaves::all().sorted_by_key(|(name, ..)| rank(name).unwrap_or(usize::MAX)).map(layer);
    // The operations of cells come first among the files, but are the least often wanted.
    let shared = blocks::shared().iter().sorted_by_key(|block| block.body.place.file.name.ends_with("cells.yaml"));
    let block = |block: Arc<Definition>| Offer { about: block.info.about.clone(), kind: Kind::Block(block) };
    layers
        .chain(own.into_iter().chain(shared.cloned()).map(block))
        .unique_by(|offer| offer.kind.name().to_owned())
        .collect()
}

impl Kind {
    /// The layers that do the same job as this one, itself among them.
    pub fn family(&self) -> Vec<&'static str> {
        let family_of = |kind: &str| LINES.iter().find(|(name, ..)| *name == kind).map_or("", |(.., family)| family);
        let own = if let Self::Leaf { name, .. } = self { family_of(name) } else { "" };
        let members = LINES.iter().map(|(name, ..)| *name).filter(|name| !own.is_empty() && family_of(name) == own);
        members.filter(|name| Self::built_in(name).is_some()).collect()
    }

    /// Values with which it fits after `channels` channels, and where it can, keeps the shape.
    pub fn sensible_keys(&self, channels: usize) -> Yaml {
        let same_width = if channels < NARROW { FIRST_WIDTH } else { "in_channels" };
        if let Self::Block(block) = self {
            let needed = block.parameters.iter().filter(|parameter| parameter.default.is_none());
            let needed = Yaml::pairs(needed.map(|parameter| (&*parameter.name, Yaml::word(same_width))));
            return block.body.get("example").map_or_else(|| needed.clone(), |example| needed.overlaid(example));
        }
        let groups_within = |most: usize| (1..=most).rfind(|&groups| channels.is_multiple_of(groups)).unwrap_or(1);
        let value = |key: &str| {
            Some(match (self.name(), key) {
                ("linear", "out") if channels > WIDEST_HIDDEN => WIDEST_HIDDEN.to_string(),
                (_, "out") => same_width.to_owned(),
                ("conv", "kernel") => "3".to_owned(),
                ("conv", "padding") => "1".to_owned(),
                ("blur_pool", "kernel") => "3".to_owned(),
                ("blur_pool", "padding") | ("clamp", "max") => "1".to_owned(),
                ("clamp", "min") => "-1".to_owned(),
                ("reshape", "shape") => "[in_channels, in_height, in_width]".to_owned(),
                (_, "kernel" | "scale" | "exponent") | ("channel_repeat", "size") => "2".to_owned(),
                ("shuffle", "groups") => groups_within(4).to_string(),
                ("group_norm", "groups") => groups_within((channels / 4).clamp(1, 8)).to_string(),
                ("adaptive_avg_pool" | "adaptive_max_pool", "size") | ("pad", "height" | "width") => "1".to_owned(),
                ("dropout", "p") => "0.2".to_owned(),
                (_, "p" | "slope") => "0.1".to_owned(),
                ("slice", "channels") => "(in_channels + 1) // 2".to_owned(),
                _ => return None,
            })
        };
        Yaml::pairs(self.keys().into_iter().filter_map(|key| Some((key, Yaml::word(&value(key)?)))))
    }
}

/// A value as it comes out after `channels` channels.
pub fn worked_out(value: &Yaml, channels: usize) -> Option<String> {
    let value = Env::default().with([("in_channels", channels.into())]).eval(value).ok()?;
    value.is_number().then(|| value.to_string())
}

/// A preset that is one shared block, with a knob for each of its arguments.
pub(super) fn block_file(name: &str) -> Option<Arc<File>> {
    let block = blocks::shared().iter().find(|block| block.name.eq_ignore_ascii_case(name))?;
    let needed = Kind::Block(block.clone()).sensible_keys(BLOCK_INPUT[0]);
    let is_parameter = |word: &str| block.parameters.iter().any(|parameter| *parameter.name == *word);
    let mut knobs = Vec::new();
    let mut keys = vec![("name", Yaml::word(&block.stem))];
    for parameter in &block.parameters {
        let key = &*parameter.name;
        let Some(value) = needed.get(key).or(parameter.default.as_ref()) else { continue };
        // A default that follows another argument, or the classes, is no value of its own.
        let word = value.as_scalar().filter(|&word| constant(word).is_some() || crate::expr::is_word(word));
        let word = word.filter(|&word| !is_parameter(word) && word != "classes").map(str::to_owned);
        match worked_out(value, BLOCK_INPUT[0]).filter(|_| word.as_deref().and_then(constant).is_none()).or(word) {
            Some(default) => {
                knobs.push((key, Yaml::word(&default)));
                keys.push((key, Yaml::word(key)));
            }
            None if needed.get(key).is_some() => keys.push((key, value.clone())),
            None => {}
        }
    }
    let list = |items: Vec<Yaml>| Yaml::made(Value::List(items));
    let document = Yaml::pairs([
        ("about", Yaml::word(&block.info.about)),
        ("input", list(BLOCK_INPUT.map(|side| Yaml::word(&side.to_string())).into())),
        ("knobs", Yaml::pairs(knobs)),
        ("layers", list(vec![Yaml::pairs([(&block.name[..], Yaml::pairs(keys))])])),
    ]);
    Some(File::built_in(&format!("{}.yaml", block.name), &document.to_text()))
}
