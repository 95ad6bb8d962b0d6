//! The columns that describe a layer or a block.

use super::numbers::{Numbers, brief_time, percent};
use super::table::Align;
use crate::graph::{
    Activation, Class, Field, Graph, Item, NodeId, Op, PadMode, ROOT, SampleNorm, ScopeKind, Upsampled, Window,
};
use crate::run::Timing;
use crate::text;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Column {
    Layer,
    Type,
    Output,
    Params,
    Macs,
    /// Of all the MACs
    Share,
    /// Of all the parameters
    ParamShare,
    /// The receptive field
    Field,
    /// The stride so far
    Stride,
    /// One sample's activations
    Memory,
    /// A batch's time going forward
    Forward,
    /// A batch's time going backward
    Backward,
    /// MACs a second, going forward
    Speed,
    /// Of all the time
    Time,
}

impl Column {
    pub const ALL: [Self; 14] = [
        Self::Layer,
        Self::Type,
        Self::Output,
        Self::Params,
        Self::Macs,
        Self::Share,
        Self::ParamShare,
        Self::Field,
        Self::Stride,
        Self::Memory,
        Self::Forward,
        Self::Backward,
        Self::Speed,
        Self::Time,
    ];
    pub const USUAL: [Self; 7] =
        [Self::Layer, Self::Type, Self::Output, Self::Params, Self::Macs, Self::Share, Self::Field];

    pub fn heading(self) -> &'static str {
        [
            "layer",
            "type",
            "output",
            "params",
            "MACs",
            "share",
            "of params",
            "field",
            "stride",
            "memory",
            "forward",
            "backward",
            "MAC/s",
            "of time",
        ][self as usize]
    }

    pub fn about(self) -> &'static str {
        [
            "the name that its weights are stored under",
            "what the layer does",
            "channels × height × width",
            "trainable parameters",
            "multiply-adds for one sample",
            "its share of all the MACs",
            "its share of all the parameters",
            "receptive field, in input pixels",
            "stride so far, in input pixels",
            "one sample's activations",
            "measured time for a batch, going forward",
            "measured time for a batch, going backward",
            "multiply-adds a second, going forward",
            "its share of all the measured time",
        ][self as usize]
    }

    pub fn is_timed(self) -> bool {
        matches!(self, Self::Forward | Self::Backward | Self::Speed | Self::Time)
    }

    pub fn is_share(self) -> bool {
        matches!(self, Self::Share | Self::ParamShare | Self::Time)
    }

    pub fn align(self) -> Align {
        if matches!(self, Self::Layer | Self::Type) { Align::Left } else { Align::Right }
    }
}

/// A graph with what its columns need.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    pub graph: &'a Graph,
    pub fields: &'a [Option<Field>],
    pub timing: Option<&'a Timing>,
    pub numbers: Numbers,
}

impl Cells<'_> {
    /// The number that a column sorts by; `None` for text, and for times that are not known. Times are in nanoseconds.
    pub fn key(&self, item: Item, column: Column) -> Option<u64> {
        let cost = self.graph.cost_of(item);
        let last = self.graph.last_node(item);
        let of_field =
            |read: fn(Field) -> [u64; 2]| self.fields[last].map_or(0, |field| read(field)[0].max(read(field)[1]));
        let times = self.timing.map(|timing| timing.of(self.graph.nodes_of(item)));
        let nanoseconds = |seconds: f64| (seconds * 1e9).round() as u64;
        Some(match column {
            Column::Layer | Column::Type => return None,
            Column::Output => self.graph.nodes[last].shape.elements().unwrap_or(0) as u64,
            Column::Params | Column::ParamShare => cost.params,
            Column::Macs | Column::Share => cost.macs,
            Column::Field => of_field(|field| field.size),
            Column::Stride => of_field(|field| field.stride),
            Column::Memory => cost.activations.saturating_mul(4),
            Column::Forward => nanoseconds(times?[0]),
            Column::Backward => nanoseconds(times?[1]),
            Column::Time => nanoseconds(times?.iter().sum()),
            Column::Speed if times?[0] > 0.0 => (cost.macs as f64 * self.timing?.batch as f64 / times?[0]) as u64,
            Column::Speed => 0,
        })
    }

    /// The item's part of the network's total, for the columns that show one.
    pub fn share(&self, item: Item, column: Column) -> Option<f64> {
        let total = match column {
            Column::Share => self.graph.total().macs,
            Column::ParamShare => self.graph.total().params,
            Column::Time => self.key(Item::Scope(ROOT), column)?,
            _ => return None,
        };
        Some(self.key(item, column)? as f64 / total.max(1) as f64)
    }

    pub fn text(&self, item: Item, column: Column) -> String {
        let last = self.graph.last_node(item);
        let value = self.key(item, column).unwrap_or(0);
        let is_bare = self.numbers == Numbers::Bare;
        let is_partial = self.graph.cost_of(item).unknown > 0;
        let of_field =
            |read: fn(Field) -> [u64; 2]| self.fields[last].map_or_else(|| "?".to_owned(), |field| sides(read(field)));
        let cell = match column {
            Column::Layer => return self.graph.path_of(item).to_owned(),
            Column::Type => describe(self.graph, item),
            Column::Output => self.graph.nodes[last].shape.to_string(),
            Column::Field => of_field(|field| field.size),
            Column::Stride => of_field(|field| field.stride),
            Column::Macs | Column::Share if is_partial && value == 0 => "?".to_owned(),
            _ if column.is_timed() && self.timing.is_none() => String::new(),
            _ if value == 0 && !is_bare => "–".to_owned(),
            Column::Macs if is_partial && !is_bare => format!("≥ {}", self.numbers.count(value)),
            Column::Forward | Column::Backward if is_bare => format!("{:.1}", value as f64 / 1e3),
            Column::Forward | Column::Backward => brief_time(value as f64 / 1e9),
            Column::Speed if self.numbers == Numbers::Exact => Numbers::Short.count(value),
            Column::Share | Column::ParamShare | Column::Time => {
                let share = self.share(item, column).unwrap_or(0.0);
                if is_bare { format!("{share:.6}") } else { percent(share) }
            }
            Column::Memory if !is_bare => text::bytes(value),
            Column::Params | Column::Macs | Column::Memory | Column::Speed => self.numbers.count(value),
        };
        if is_bare { cell.replace('×', "x") } else { cell }
    }

    /// `layers` with the largest first, or text in alphabetical order.
    pub fn sort(&self, layers: &mut [NodeId], column: Column) {
        layers.sort_by_cached_key(|&id| match self.key(Item::Node(id), column) {
            Some(key) => (std::cmp::Reverse(key), String::new()),
            None => (std::cmp::Reverse(0), self.text(Item::Node(id), column)),
        });
    }

    /// Whether every word of `query` is in the layer's name or type.
    pub fn matches(&self, item: Item, query: &str) -> bool {
        let kind = if let Item::Node(id) = item { self.graph.nodes[id].op.kind() } else { "" };
        let haystack = format!("{} {} {kind}", self.graph.path_of(item), describe(self.graph, item))
            .to_lowercase()
            .replace('×', "x");
        query.to_lowercase().replace('×', "x").split_whitespace().all(|word| haystack.contains(word))
    }
}

/// One number for a square, and otherwise both.
pub fn sides<T: PartialEq + std::fmt::Display>([height, width]: [T; 2]) -> String {
    if height == width { height.to_string() } else { format!("{height}×{width}") }
}

/// A setting, to four significant digits.
pub fn short(value: f64) -> String {
    let rounded: f64 = format!("{value:.3e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-3..1e6).contains(&rounded.abs()) { rounded.to_string() } else { format!("{rounded:e}") }
}

fn geometry(window: &Window) -> String {
    let unusual = |letter: &str, pair: [usize; 2]| {
        if pair == [1, 1] { String::new() } else { format!(" {letter}{}", sides(pair)) }
    };
    format!("{}×{}{}{}", window.kernel[0], window.kernel[1], unusual("s", window.stride), unusual("d", window.dilation))
}

pub fn is_depthwise(graph: &Graph, id: NodeId) -> bool {
    matches!(graph.nodes[id].op, Op::Conv(conv) if conv.groups > 1 && conv.groups == graph.input_of(id).channels())
}

/// Norms, layer scales and activations, which one key hides.
pub fn is_minor(op: &Op) -> bool {
    matches!(op.class(), Class::Norm | Class::LayerScale | Class::Activation)
}

/// What an item is, in a few words: `conv 3×3 s2`.
pub fn describe(graph: &Graph, item: Item) -> String {
    let id = match item {
        Item::Node(id) => id,
        Item::Scope(id) => {
            let scope = &graph.scopes[id];
            return match (&scope.head.block, scope.head.kind) {
                (Some(block), _) => block.name.replace('_', " "),
                (_, ScopeKind::Repeat) => format!("×{}", scope.children.len()),
                (_, ScopeKind::Parallel) => graph.nodes[scope.nodes.end - 1].op.kind().to_owned(),
                (_, ScopeKind::Residual) => "residual".to_owned(),
                (_, ScopeKind::Gate) => "gate".to_owned(),
                (_, ScopeKind::Cell) => "cell".to_owned(),
                (_, ScopeKind::Shortcut) => "shortcut".to_owned(),
                (_, ScopeKind::Sequence | ScopeKind::Branch) => String::new(),
            };
        }
    };
    match &graph.nodes[id].op {
        Op::Conv(conv) if is_depthwise(graph, id) => format!("depthwise {}", geometry(&conv.window)),
        Op::Conv(conv) if conv.groups > 1 => format!("conv {} g{}", geometry(&conv.window), conv.groups),
        Op::Conv(conv) => format!("conv {}", geometry(&conv.window)),
        Op::MaxPool(window) => format!("max pool {}", geometry(window)),
        Op::AvgPool { window, .. } => format!("avg pool {}", geometry(window)),
        Op::AdaptiveAvgPool([1, 1]) => "global avg pool".to_owned(),
        Op::AdaptiveAvgPool(size) => format!("avg pool to {}", sides(*size)),
        Op::AdaptiveMaxPool([1, 1]) => "global max pool".to_owned(),
        Op::AdaptiveMaxPool(size) => format!("max pool to {}", sides(*size)),
        Op::BlurPool(window) => format!("blur pool {}", geometry(window)),
        Op::Upsample(upsample) => match upsample.size {
            Upsampled::Times(scale) => format!("upsample ×{}", sides(scale)),
            Upsampled::To(size) => format!("resize to {}", sides(size)),
        },
        Op::SampleNorm(SampleNorm { groups: Some(groups), .. }) => format!("group norm g{groups}"),
        Op::LayerScale(scale) if !scale.has_weight => "bias".to_owned(),
        Op::Pad(pad) if pad.mode != PadMode::Zeros => format!("{} pad", pad.mode.name()),
        Op::Activation(Activation::Rescale { scale, shift: 0.0 }) => format!("times {}", short(*scale)),
        Op::Activation(Activation::Rescale { scale: 1.0, shift }) => format!("plus {}", short(*shift)),
        Op::Activation(Activation::Power { exponent }) => format!("power {}", short(*exponent)),
        Op::LocalResponseNorm(_) => "response norm".to_owned(),
        Op::Dropout(p) => format!("dropout {p}"),
        Op::StochasticDepth(p) => format!("drop branch {p:.2}"),
        Op::Shuffle { groups } => format!("shuffle g{groups}"),
        Op::Slice { start, channels } => format!("slice {start}:{}", start + channels),
        Op::Opaque(opaque) if opaque.macs.is_none() => format!("{} (unknown)", text::plain(&opaque.kind)),
        op => text::plain(op.kind()).replace('_', " "),
    }
}
