//! Works out a layer's or a block's figures with its own numbers, and says what it is for.

use itertools::Itertools;

use super::layers::{Cells, Column, is_depthwise, is_minor, short};
use super::numbers::percent;
use crate::graph::{
    Channelwise, Conv, Graph, Interpolation, Item, NodeId, Op, PadMode, SampleNorm, ScopeId, ScopeKind, Window,
};
use crate::text;

/// A label, empty for prose, and its text.
pub type Line = (&'static str, String);

pub fn explain(cells: Cells<'_>, item: Item) -> Vec<Line> {
    let mut lines = match item {
        Item::Node(id) => layer(cells, id),
        Item::Scope(id) => block(cells, id),
    };
    if cells.fields[cells.graph.last_node(item)].is_some() {
        let [field, stride] = [Column::Field, Column::Stride].map(|column| cells.text(item, column));
        lines.push(("field", format!("{field} input pixels across, {stride} between neighbours")));
    }
    if cells.graph.cost_of(item).activations > 0 {
        lines.push(("memory", format!("{} for each sample", cells.text(item, Column::Memory))));
    }
    lines
}

fn block(cells: Cells<'_>, id: ScopeId) -> Vec<Line> {
    let graph = cells.graph;
    let item = Item::Scope(id);
    let scope = &graph.scopes[id];
    let about = match (scope.head.block.as_ref().filter(|block| !block.about.is_empty()), scope.head.kind) {
        (Some(block), _) => block.about.clone(),
        (_, ScopeKind::Repeat) => {
            format!("The same block {} times over, each with its own weights.", scope.children.len())
        }
        (_, ScopeKind::Residual) => {
            "Adds its input to its branch's result, so the branch learns only a correction.".to_owned()
        }
        (_, ScopeKind::Parallel) => "Runs its branches side by side, and joins them.".to_owned(),
        (_, ScopeKind::Gate) => "Multiplies its input by what its branch works out from that input.".to_owned(),
        _ => format!("A group of {}.", text::counted(scope.nodes.len(), "layer")),
    };
    let total = |column: Column, share: Column| {
        format!(
            "{}, {} of all",
            cells.numbers.count(cells.key(item, column).unwrap_or(0)),
            percent(cells.share(item, share).unwrap_or(0.0))
        )
    };
    let shapes = format!("{} → {}", graph.input_of(scope.nodes.start), graph.nodes[scope.nodes.end - 1].shape);
    let mut lines = vec![
        ("", about),
        ("shape", shapes),
        ("params", total(Column::Params, Column::ParamShare)),
        ("MACs", total(Column::Macs, Column::Share)),
    ];
    // A stage's first block would not speak for the rest.
    let is_small = scope.nodes.clone().filter(|&id| graph.nodes[id].op.is_weighted()).count() <= 6;
    lines.extend(scope.nodes.clone().filter(|_| is_small).find_map(|id| saving(cells, id)));
    lines
}

fn layer(cells: Cells<'_>, id: NodeId) -> Vec<Line> {
    let graph = cells.graph;
    let count = |count: u64| cells.numbers.count(count);
    let node = &graph.nodes[id];
    let input = graph.input_of(id);
    let inputs = node.inputs.iter().map(|&input| &graph.nodes[input].shape).join(", ");
    let mut lines = vec![("", purpose(graph, id).to_owned()), ("shape", format!("{inputs} → {}", node.shape))];
    if let Some(window) = node.op.window().filter(|_| node.shape.dims().len() == 3) {
        let [height, width] = [0, 1].map(|axis| size_sum(window, axis, input.size()[axis], node.shape.size()[axis]));
        lines.extend(if height == width { vec![("size", height)] } else { vec![("height", height), ("width", width)] });
    }
    let params = count(node.cost.params);
    let macs = count(node.cost.macs);
    match node.op {
        _ if node.cost.unknown > 0 => lines.push(("MACs", "not known, and left out of the totals".to_owned())),
        Op::Conv(conv) => {
            let inputs = if conv.groups > 1 {
                format!("({}/{})", input.channels(), conv.groups)
            } else {
                input.channels().to_string()
            };
            let weights = format!("{}·{inputs}·{}", conv.out, conv.window.kernel.iter().join("·"));
            let bias = if conv.bias.present { format!(" + {}", conv.out) } else { String::new() };
            lines.push(("params", format!("{weights}{bias} = {params}")));
            lines.push(("MACs", format!("{} × {weights} = {macs}", node.shape.size().iter().join("·"))));
            lines.extend(saving(cells, id));
        }
        Op::Linear(linear) => {
            let weights = format!("{}·{}", linear.out, input.channels());
            let bias = if linear.bias.present { format!(" + {}", linear.out) } else { String::new() };
            lines.extend([("params", format!("{weights}{bias} = {params}")), ("MACs", format!("{weights} = {macs}"))]);
        }
        Op::BatchNorm(_) => {
            lines.push(("params", format!("2·{} = {params}, and as many running statistics", input.channels())))
        }
        Op::LayerScale(scale) | Op::SampleNorm(SampleNorm { scale, .. }) => {
            lines.push(("params", format!("{}·{} = {params}", scale.tensor_count(), scale.width(input.channels()))));
            if let Op::SampleNorm(SampleNorm { groups: Some(groups), .. }) = node.op {
                lines.push(("groups", format!("{groups} of {}", text::counted(input.channels() / groups, "channel"))));
            }
        }
        Op::Channelwise(Channelwise { size: Some(size), spacing, .. }) => {
            lines.push(("sets", format!("each of {size} channels that lie {spacing} apart")));
        }
        Op::Activation(activation) => {
            let settings = activation.settings().into_iter().filter(|(_, value)| value.is_finite());
            lines.extend(settings.map(|(key, value)| (key, short(value))));
        }
        Op::Flatten => lines.push(("size", format!("{} = {}", input.dims().iter().join("·"), node.shape))),
        Op::Concat => {
            let widths = node.inputs.iter().map(|&input| graph.nodes[input].shape.channels()).join(" + ");
            lines.push(("width", format!("{widths} = {}", node.shape.channels())));
        }
        Op::Opaque(_) => lines.extend([("params", params), ("MACs", macs)]),
        // Their shapes, and their windows if they have any, say it all.
        _ => {}
    }
    lines
}

/// `⌊(n + 2p − k)/s⌋ + 1`, filled in.
pub fn size_sum(window: &Window, axis: usize, input: usize, output: usize) -> String {
    let padding = match window.padding[axis] {
        [before, after] if before == after => format!("2·{before}"),
        [before, after] => format!("{before} + {after}"),
    };
    let kernel = match window.dilation[axis] {
        1 => window.kernel[axis].to_string(),
        dilation => format!("({dilation}·{} + 1)", window.kernel[axis] - 1),
    };
    let [open, close] = if window.ceil_mode { ['⌈', '⌉'] } else { ['⌊', '⌋'] };
    let stride = window.stride[axis];
    let room = (input + window.padding[axis][0] + window.padding[axis][1]).saturating_sub(window.span(axis));
    let dropped =
        if window.ceil_mode && room.div_ceil(stride) == output { " − 1 that starts in the padding" } else { "" };
    format!("{open}({input} + {padding} − {kernel})/{stride}{close} + 1{dropped} = {output}")
}

fn conv_of(graph: &Graph, id: NodeId) -> Option<Conv> {
    if let Op::Conv(conv) = graph.nodes[id].op { Some(conv) } else { None }
}

/// The convolution that feeds a node, looking through what only rescales, gates or reorders the channels.
fn feeder(graph: &Graph, id: NodeId) -> Option<NodeId> {
    let mut at = *graph.nodes[id].inputs.first()?;
    while is_minor(&graph.nodes[at].op) || matches!(graph.nodes[at].op, Op::Shuffle { .. } | Op::Scale) {
        at = graph.nodes[at].inputs[0];
    }
    conv_of(graph, at).map(|_| at)
}

/// For a convolution that is part of a cheaper stand-in for a standard one: its kind, and the convolutions in it.
fn stand_in(graph: &Graph, id: NodeId) -> Option<(&'static str, Vec<NodeId>)> {
    let is_pointwise = |id: NodeId| conv_of(graph, id).is_some_and(|conv| conv.window.taps() == 1);
    let follower = |id: NodeId| {
        (id + 1..graph.nodes.len())
            .take(16)
            .find(|&next| conv_of(graph, next).is_some() && feeder(graph, next) == Some(id))
    };
    let widens = |id: NodeId| graph.nodes[id].shape.channels().cmp(&graph.input_of(id).channels());
    let around = |middle: NodeId| {
        let conv = conv_of(graph, middle).filter(|conv| conv.window.taps() > 1)?;
        let before = feeder(graph, middle).filter(|&id| is_pointwise(id) && widens(id).is_lt());
        let after = follower(middle).filter(|&id| is_pointwise(id));
        match (before, after) {
            (_, Some(after)) if is_depthwise(graph, middle) => Some(("separable", vec![middle, after])),
            (Some(before), _) => Some((
                "bottleneck",
                [before, middle].into_iter().chain(after.filter(|&id| widens(id).is_gt())).collect(),
            )),
            _ => (conv.groups > 1).then(|| ("grouped", vec![middle])),
        }
    };
    let grouped = conv_of(graph, id).filter(|conv| conv.groups > 1).map(|_| ("grouped", vec![id]));
    conv_of(graph, id)?;
    [Some(id), follower(id), feeder(graph, id)]
        .into_iter()
        .flatten()
        .filter_map(around)
        .find(|(_, ids)| ids.contains(&id))
        .or(grouped)
}

fn saving(cells: Cells<'_>, id: NodeId) -> Option<Line> {
    let graph = cells.graph;
    let (kind, ids) = stand_in(graph, id)?;
    let window = ids.iter().filter_map(|&id| conv_of(graph, id)).max_by_key(|conv| conv.window.taps())?.window;
    let inputs = graph.input_of(ids[0]).channels();
    let output = &graph.nodes[*ids.last()?].shape;
    let standard = (output.elements()? as u64).checked_mul(inputs as u64)?.checked_mul(window.taps() as u64)?;
    let macs: u64 = ids.iter().map(|&id| graph.nodes[id].cost.macs).sum();
    let [ours, theirs] = [macs, standard].map(|macs| cells.numbers.count(macs));
    let [rows, columns] = window.kernel;
    let times = standard as f64 / macs.max(1) as f64;
    let verdict = if times >= 1.0 { format!("{times:.1}× fewer") } else { format!("{:.1}× more", 1.0 / times) };
    Some((
        "saving",
        format!(
            "{verdict} MACs: {ours} {kind}, against {theirs} for one standard {rows}×{columns} from {inputs} to {} channels",
            output.channels()
        ),
    ))
}

fn purpose(graph: &Graph, id: NodeId) -> &'static str {
    match &graph.nodes[id].op {
        Op::Input => "The image.",
        Op::Conv(conv) if conv.standardise.is_some() => {
            "A convolution that standardises each filter before using it, which can stand in for batch norm."
        }
        Op::Conv(_) if is_depthwise(graph, id) => "Filters each channel on its own; no channels are mixed.",
        Op::Conv(conv) if conv.groups > 1 => "A convolution in which each output sees only its own group of channels.",
        Op::Conv(conv) if conv.window.taps() == 1 => {
            "Mixes the channels at each pixel, without looking at its neighbours."
        }
        Op::Conv(_) => "Slides learned filters over the map, each looking for one pattern.",
        Op::Linear(_) => "Makes each output a weighted sum of every input.",
        Op::BatchNorm(_) => "Standardises each channel over the batch, then scales and shifts it.",
        Op::LocalResponseNorm(_) => "Damps a channel where its neighbouring channels are strong.",
        Op::SampleNorm(SampleNorm { groups: Some(_), .. }) => {
            "Standardises each group of channels within one sample, so that a small batch does no harm."
        }
        Op::SampleNorm(_) => "Standardises the channels at each pixel, within one sample.",
        Op::LayerScale(scale) if !scale.has_weight => "Adds a learned shift to each channel.",
        Op::LayerScale(scale) if scale.is_shared => "Multiplies every value by one learned factor.",
        Op::LayerScale(_) => "Multiplies each channel by a learned factor. A small one lets a branch start quiet.",
        Op::Channelwise(channelwise) => channelwise.kind.purpose(),
        Op::Activation(activation) => activation.purpose(),
        Op::BlurPool(_) => "Blurs before it skips pixels, so that shifting the image changes little.",
        Op::AdaptiveMaxPool(_) => "Keeps the strongest responses, in a map of a fixed size whatever the input's.",
        Op::Upsample(upsample) if upsample.mode == Interpolation::Nearest => "Resizes the map by repeating its pixels.",
        Op::Upsample(_) => "Resizes the map by blending neighbouring pixels.",
        Op::Reshape(_) => "Gives the same values another shape, at no cost.",
        Op::MaxPool(_) => "Keeps the strongest response in each window.",
        Op::AvgPool { .. } => "Averages each window.",
        Op::AdaptiveAvgPool(_) => "Averages the map down to a fixed size, whatever the input's.",
        Op::Flatten => "Lays the map out as one vector.",
        Op::Dropout(_) => "While training, zeroes values at random, so that none is relied on.",
        Op::StochasticDepth(_) => "While training, sometimes drops the whole branch and leaves the shortcut.",
        Op::Add => "Adds its inputs. The gradient passes back to each unchanged.",
        Op::Concat => "Stacks its inputs' channels, keeping each as it is.",
        Op::Scale => match graph.nodes[graph.nodes[id].inputs[1]].shape.chw() {
            [_, 1, 1] => "Multiplies each channel by its gate.",
            [1, _, _] => "Multiplies each pixel by its gate.",
            _ => "Multiplies its inputs, value by value.",
        },
        Op::Slice { .. } => "Takes some of the channels.",
        Op::Shuffle { .. } => "Deals each group's channels out to all the groups, at no cost.",
        Op::Pad(pad) => match pad.mode {
            PadMode::Zeros => "Adds zeros around the map or the channels.",
            PadMode::Reflect => "Extends the map with its mirror image.",
            PadMode::Replicate => "Extends the map by repeating its edges.",
            PadMode::Circular => "Extends the map with its opposite edges.",
        },
        Op::Opaque(opaque) if opaque.macs.is_none() => "An operator that this program does not know.",
        Op::Opaque(_) => "An imported operator that is counted here, but cannot run.",
    }
}
