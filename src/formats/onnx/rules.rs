//! The standard operators that we understand: the shapes of their outputs, and what they cost.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::call::{self, Call, Undecided};
use super::constant::Constant;
use super::geometry;
use super::view::{broadcast, checked, listed};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// Keeps the shape of its first input.
    Unary,
    /// Keeps the shape, and its next two inputs are trained.
    Norm,
    Broadcast,
    /// With the index of the weights.
    Conv(usize),
    Product(usize),
    Pool,
    Reduce,
    Reshape,
    /// Costs nothing, and has a rule of its own or a shape that depends on the values.
    Other,
}

const UNARY: &str = "Abs Acos Asin Atan Bernoulli Cast CastLike Ceil Celu Clip Cos CumSum DequantizeLinear Dropout \
    DynamicQuantizeLinear Elu Erf Exp Floor Gelu HardSigmoid HardSwish Hardmax Identity IsInf IsNaN LRN LeakyRelu Log \
    LogSoftmax LpNormalization MeanVarianceNormalization Mish Neg Not QuantizeLinear RandomNormalLike \
    RandomUniformLike Reciprocal Relu Round ScatterElements ScatterND Selu Shrink Sigmoid Sign Sin Softmax Softplus \
    Softsign Sqrt Swish Tan Tanh ThresholdedRelu Trilu";
const BROADCAST: &str =
    "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor";
const OTHER: &str = "Compress Concat ConstantOfShape DepthToSpace Expand Gather GatherElements GatherND GridSample \
    MaxUnpool NonMaxSuppression NonZero OneHot Pad Range Resize RoiAlign Shape Size Slice SpaceToDepth Split Tile TopK \
    Transpose Upsample";

/// `None` for an operator that we do not know.
pub fn family(op: &str) -> Option<Family> {
    let among = |names: &str| names.split(' ').any(|name| name == op);
    Some(match op {
        "Conv" | "ConvTranspose" | "ConvInteger" => Family::Conv(1),
        "QLinearConv" => Family::Conv(3),
        "Gemm" | "MatMul" | "MatMulInteger" => Family::Product(1),
        "QLinearMatMul" => Family::Product(3),
        "BatchNormalization" | "InstanceNormalization" | "LayerNormalization" | "GroupNormalization" => Family::Norm,
        "RMSNormalization" | "PRelu" => Family::Norm,
        "MaxPool" | "AveragePool" | "LpPool" => Family::Pool,
        "GlobalAveragePool" | "GlobalMaxPool" | "GlobalLpPool" | "ArgMax" | "ArgMin" => Family::Reduce,
        "ReduceMean" | "ReduceSum" | "ReduceMax" | "ReduceMin" | "ReduceProd" | "ReduceL1" | "ReduceL2" => {
            Family::Reduce
        }
        "ReduceSumSquare" | "ReduceLogSum" | "ReduceLogSumExp" => Family::Reduce,
        "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" => Family::Reshape,
        _ if among(UNARY) => Family::Unary,
        _ if among(BROADCAST) => Family::Broadcast,
        _ if among(OTHER) => Family::Other,
        _ => return None,
    })
}

/// The shape of each output that has a rule; there is at least one.
pub fn shapes(call: &Call<'_>, family: Family) -> Result<Vec<Vec<usize>>> {
    let input = call.dims(0)?;
    let dims = match (family, call.op()) {
        (_, "Slice" | "Split") => {
            let counts = |spans: Vec<geometry::Span>| spans.iter().map(|span| span.count).collect();
            return Ok(geometry::spans(call)?.into_iter().map(counts).collect());
        }
        (_, "TopK") => return Ok(vec![checked(other(call, input)?)?; 2]),
        (_, "DynamicQuantizeLinear") => return Ok(vec![input.to_vec(), vec![], vec![]]),
        (Family::Unary | Family::Norm, _) => input.to_vec(),
        (Family::Broadcast, _) => broadcast(call.all_dims()?)?,
        (Family::Conv(weights), _) => convolved(call, input, call.dims(weights)?)?,
        (Family::Product(right), _) => multiplied(call, input, call.dims(right)?)?.0,
        (Family::Pool, _) => {
            let windows = geometry::windows(call, None)?;
            [&input[..2], &geometry::slid(&windows, &input[2..])?].concat()
        }
        (Family::Reduce, _) => {
            let axes = geometry::reduced_axes(call)?;
            let keeps = call.int("keepdims", 1) != 0;
            let left = |(axis, &size)| if axes.contains(&axis) { keeps.then_some(1) } else { Some(size) };
            input.iter().enumerate().filter_map(left).collect()
        }
        (Family::Reshape, _) => reshaped(call, input)?,
        (Family::Other, _) => other(call, input)?,
    };
    Ok(vec![checked(dims)?])
}

/// For the whole batch. `None` when it cannot be told.
pub fn macs(call: &Call<'_>, family: Family, output: Option<&[usize]>) -> Option<u64> {
    let (results, each) = match family {
        Family::Conv(weights) => {
            // A transposed convolution spreads each input value, where an ordinary one gathers each output.
            let results = if call.op() == "ConvTranspose" { call.dims(0).ok()? } else { output? };
            (results, call.dims(weights).ok()?.iter().skip(1).product())
        }
        Family::Product(right) => (output?, multiplied(call, call.dims(0).ok()?, call.dims(right).ok()?).ok()?.1),
        _ => return Some(0),
    };
    (results.iter().product::<usize>() as u64).checked_mul(each as u64)
}

/// ONNX does not say which constants were trained, so outside the layers that have weights, this is a judgement.
pub fn trained(call: &Call<'_>, family: Option<Family>) -> Vec<Constant> {
    let is_stored = |constant: &&Constant| constant.name.is_some() && !constant.is_whole;
    let looks_trained = |constant: &&Constant| {
        let name = constant.name.as_deref().unwrap_or_default();
        let is_vector = constant.dims.contains(&constant.len());
        constant.len() > 1 && (is_vector || [".", "embed", "token"].iter().any(|mark| name.contains(mark)))
    };
    let at = |indices: &[usize]| indices.iter().filter_map(|&index| call.constant(index)).collect_vec();
    let trained = match (family, call.op()) {
        (_, "QLinearConv" | "QLinearMatMul") => at(&[3, 8]),
        (_, "ConvInteger" | "MatMulInteger") => at(&[1]),
        // Group norm is exported as an instance norm with made-up ones and zeros.
        (_, "InstanceNormalization") => at(&[1, 2]).into_iter().filter(is_stored).collect(),
        (Some(Family::Conv(_) | Family::Product(_) | Family::Norm), _) => at(&[0, 1, 2]),
        (Some(Family::Broadcast), _) | (_, "Concat") => {
            call.constants().filter(is_stored).filter(looks_trained).collect()
        }
        // An embedding's table.
        (_, "Gather") => at(&[0]).into_iter().filter(is_stored).filter(|table| table.dims.len() == 2).collect(),
        (Some(_), _) => vec![],
        (None, _) => call.constants().filter(is_stored).collect(),
    };
    trained.into_iter().cloned().collect()
}

fn convolved(call: &Call<'_>, input: &[usize], weights: &[usize]) -> Result<Vec<usize>> {
    let windows = geometry::windows(call, Some(weights.get(2..).unwrap_or_default()))?;
    let groups = call::size(call.int("group", 1))?;
    let is_transposed = call.op() == "ConvTranspose";
    let all_groups = weights[1].saturating_mul(groups);
    let (takes, gives) = if is_transposed { (weights[0], all_groups) } else { (all_groups, weights[0]) };
    ensure!(takes == input[1], "its weights take {takes} channels, and its input has {}", input[1]);
    ensure!(groups > 0 && weights[0].is_multiple_of(groups), "{groups} groups do not divide its channels");
    if !is_transposed {
        return Ok([vec![input[0], gives], geometry::slid(&windows, &input[2..])?].concat());
    }
    let given = call.ints("output_shape", usize::MAX)?;
    let extra = call.sizes("output_padding", windows.len(), 0)?;
    let size = |(axis, window): (usize, &crate::graph::Window)| {
        let stretched = input[2 + axis].checked_mul(window.stride[0])?;
        match (&given, call.text("auto_pad")) {
            (Some(given), _) => call::size(*given.get((given.len() + axis).checked_sub(windows.len())?)?).ok(),
            (_, Some("SAME_UPPER" | "SAME_LOWER")) => Some(stretched),
            _ => (stretched.checked_add(window.span(0))?.checked_add(extra[axis])?)
                .checked_sub(window.stride[0] + window.padding[0][0] + window.padding[0][1]),
        }
    };
    let sizes: Option<Vec<usize>> = windows.iter().enumerate().map(size).collect();
    Ok([vec![input[0], gives], sizes.context("its output has no valid size")?].concat())
}

/// The shape of a matrix product, and the length of the sum behind each element.
fn multiplied(call: &Call<'_>, left: &[usize], right: &[usize]) -> Result<(Vec<usize>, usize)> {
    let split = |dims: &[usize], is_turned: bool| match *dims {
        [] => bail!("it multiplies matrices, and is given a single number"),
        [length] => Ok((vec![], length, None)),
        [ref stack @ .., shared, free] if is_turned => Ok((stack.to_vec(), shared, Some(free))),
        [ref stack @ .., free, shared] => Ok((stack.to_vec(), shared, Some(free))),
    };
    let (left_stack, length, rows) = split(left, call.int("transA", 0) != 0)?;
    let (right_stack, other_length, columns) = split(right, call.int("transB", 0) == 0)?;
    ensure!(length == other_length, "it takes {other_length} values, and its input has {length}");
    Ok((broadcast([&left_stack[..], &right_stack])?.into_iter().chain(rows).chain(columns).collect(), length))
}

fn reshaped(call: &Call<'_>, input: &[usize]) -> Result<Vec<usize>> {
    let elements: usize = input.iter().product();
    let dims = match call.op() {
        "Flatten" if call.int("axis", 1) == input.len() as i64 => vec![elements, 1],
        "Flatten" => {
            let (outer, inner) = input.split_at(call.axis(1)?);
            vec![outer.iter().product(), inner.iter().product()]
        }
        "Squeeze" => {
            let axes = call.axes(1, input.len())?;
            let stays =
                |&(axis, &size): &(usize, &usize)| axes.as_ref().map_or(size != 1, |axes| !axes.contains(&axis));
            input.iter().enumerate().filter(stays).map(|(_, &size)| size).collect()
        }
        "Unsqueeze" => {
            let rank = input.len() + call.needed("axes", 1)?.len();
            let mut dims = input.to_vec();
            for axis in call.axes(1, rank)?.into_iter().flatten().sorted() {
                dims.insert(axis, 1);
            }
            dims
        }
        _ => {
            let wanted = call.needed("shape", 1)?;
            let size = |(axis, &size): (usize, &i64)| match size {
                0 if call.int("allowzero", 0) == 0 => input.get(axis).copied().unwrap_or(0),
                -1 => 1,
                _ => usize::try_from(size).unwrap_or(usize::MAX),
            };
            let mut dims = checked(wanted.iter().enumerate().map(size).collect())?;
            if let Some(open) = wanted.iter().position(|&size| size == -1) {
                dims[open] = elements.checked_div(dims.iter().product()).unwrap_or(0);
            }
            dims
        }
    };
    ensure!(dims.iter().product::<usize>() == elements, "{} cannot be reshaped to {}", listed(input), listed(&dims));
    Ok(dims)
}

fn other(call: &Call<'_>, input: &[usize]) -> Result<Vec<usize>> {
    let sizes = |index| call.needed("shape", index)?.into_iter().map(call::size).collect::<Result<Vec<_>>>();
    let mut dims = input.to_vec();
    match (call.op(), input) {
        ("Transpose", _) => dims = geometry::permutation(call)?.into_iter().map(|axis| input[axis]).collect(),
        ("ConstantOfShape", _) => dims = sizes(0)?,
        ("Expand", _) => dims = broadcast([input, &sizes(1)?])?,
        ("GatherElements", _) => dims = call.dims(1)?.to_vec(),
        ("Tile", _) => {
            for (size, times) in dims.iter_mut().zip(sizes(1)?) {
                *size = size.saturating_mul(times);
            }
        }
        ("TopK", _) => dims[call.axis(-1)?] = call::size(call.number("k", 1, 1.0)? as i64)?,
        ("Gather", _) => {
            let axis = call.axis(0)?;
            dims = [&input[..axis], call.dims(1)?, &input[axis + 1..]].concat();
        }
        ("GatherND", _) => {
            let (&taken, places) = call.dims(1)?.split_last().ok_or(Undecided)?;
            dims = [places, input.get(taken + call::size(call.int("batch_dims", 0))?..).ok_or(Undecided)?].concat();
        }
        ("Concat", _) => {
            let axis = call.axis(1)?;
            let all = call.all_dims()?;
            let mut others = all.iter().map(|dims| (dims.len(), dims.get(..axis), dims.get(axis + 1..)));
            ensure!(others.all_equal(), "it cannot join {}", all.iter().take(8).map(|dims| listed(dims)).join(", "));
            dims[axis] = all.iter().fold(0, |sum: usize, dims| sum.saturating_add(dims[axis]));
        }
        ("Pad", _) => {
            for (size, [before, after]) in dims.iter_mut().zip(geometry::padding(call)?) {
                *size = size.checked_add_signed(before + after).context("it crops more than there is")?;
            }
        }
        ("Range", _) => {
            let [start, end, step] = [0, 1, 2].map(|index| call.number("", index, 0.0));
            dims = vec![((end? - start?) / step?).ceil() as usize];
        }
        ("Resize" | "Upsample", _) => resize(call, &mut dims)?,
        ("DepthToSpace" | "SpaceToDepth", &[batch, channels, height, width]) => {
            let side = call::size(call.int("blocksize", 1))?.max(1);
            dims = match call.op() {
                "DepthToSpace" => {
                    vec![batch, channels / (side * side), height.saturating_mul(side), width.saturating_mul(side)]
                }
                _ => vec![batch, channels.saturating_mul(side * side), height / side, width / side],
            };
        }
        ("GridSample", &[batch, channels, _, _]) => {
            dims = [&[batch, channels], call.dims(1)?.get(1..3).ok_or(Undecided)?].concat();
        }
        _ => bail!(Undecided),
    }
    Ok(dims)
}

fn resize(call: &Call<'_>, dims: &mut [usize]) -> Result<()> {
    ensure!(call.text("keep_aspect_ratio_policy").is_none_or(|policy| policy == "stretch"), Undecided);
    let axes = geometry::resized_axes(call)?;
    let sizes: Vec<usize> = match &geometry::scales(call)?[..] {
        [] => call.needed("sizes", 3)?.into_iter().map(call::size).try_collect()?,
        // In single precision, as the runtimes do it.
        scales => scales.iter().map(|&(axis, by)| (dims[axis] as f32 * by as f32) as usize).collect(),
    };
    ensure!(sizes.len() == axes.len(), "it needs a size for each axis");
    for (axis, size) in axes.into_iter().zip(sizes) {
        dims[axis] = size;
    }
    Ok(())
}
