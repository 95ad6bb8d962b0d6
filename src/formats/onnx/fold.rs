//! Works out the nodes that read only constants: the arithmetic on shapes and weights that exporters leave behind.

use anyhow::{Result, ensure};
use itertools::{Itertools, izip};

use super::call::{self, Call};
use super::constant::{Constant, Derivation};
use super::file::File;
use super::geometry::{self, Span};
use super::proto::element;
use super::rules::Family;
use super::view::{self, View};

/// The value of a `Constant` node, or the one that `ConstantOfShape` repeats.
pub fn literal(file: &File, call: &Call<'_>) -> Result<Constant> {
    let Some(attribute) = call.node.attribute.first() else { return Ok(Constant::scalar(0.0)) };
    if let Some(tensor) = &attribute.tensor {
        return file.constant(tensor);
    }
    let values = call.numbers(&attribute.name, usize::MAX)?.unwrap_or_default();
    let is_whole = attribute.name.starts_with("value_int");
    Ok(match attribute.name.as_str() {
        "value_int" | "value_float" => Constant::new(vec![], is_whole, [values.first().copied().unwrap_or(0.0)]),
        _ => Constant::new(vec![values.len()], is_whole, values),
    })
}

/// The result of `Shape` or `Size`.
pub fn measure(call: &Call<'_>, dims: &[usize]) -> Constant {
    if call.op() == "Size" {
        return Constant::new(vec![], true, [dims.iter().product::<usize>() as f64]);
    }
    let rank = dims.len() as i64;
    let place = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let kept = dims.get(place(call.int("start", 0))..place(call.int("end", rank))).unwrap_or_default();
    Constant::new(vec![kept.len()], true, kept.iter().map(|&size| size as f64))
}

/// A constant for each of `shapes`. One that we cannot compute still has its shape.
pub fn fold(file: &File, call: &Call<'_>, family: Family, shapes: Vec<Vec<usize>>) -> Result<Vec<Constant>> {
    let inputs = call.constants().collect_vec();
    let dims = shapes[0].clone();
    let first = inputs[0];
    let folded = match (family, call.op()) {
        (_, "Slice" | "Split") => return Ok(geometry::spans(call)?.iter().map(|spans| sliced(first, spans)).collect()),
        (_, "Identity") if file.is_torchscript => Some(under_own_name(first, call)),
        (Family::Reshape, _) | (_, "Identity") => Some(first.reshaped(dims)),
        (_, "Cast") => Some(cast(first, !element::is_float(call.int("to", 1) as i32))),
        (_, "CastLike") => Some(cast(first, inputs.get(1).is_some_and(|like| like.is_whole))),
        (_, "Expand") => Some(first.expanded(dims)),
        (_, "ConstantOfShape") => Some(literal(file, call)?).filter(|fill| fill.len() == 1).map(|it| it.expanded(dims)),
        (_, "Transpose") => Some(transposed(first, &geometry::permutation(call)?)),
        (_, "Concat") => Some(concatenated(&inputs, call.axis(1)?, dims)),
        (_, "Gather") => Some(gathered(first, inputs[1], call.axis(0)?, dims)),
        (_, "DequantizeLinear") if inputs.len() > 1 => dequantized(call, &inputs).ok(),
        (_, "BatchNormalization") if call.node.output.len() > 1 || call.int("training_mode", 0) != 0 => {
            standardised(call)
        }
        (_, "InstanceNormalization") => standardised(call),
        (_, "Mul") if inputs.len() == 2 => Some(product(file, first, inputs[1])?),
        (_, "Where") if inputs.len() == 3 => {
            let spread = inputs.iter().map(|input| input.expanded(dims.clone())).collect_vec();
            Some(Constant::derived(dims, &spread.iter().collect_vec(), |all| {
                Ok(izip!(&all[0], &all[1], &all[2])
                    .map(|(&test, &yes, &no)| if test != 0.0 { yes } else { no })
                    .collect())
            }))
        }
        (_, "Range") if inputs.len() == 3 && inputs.iter().all(|input| input.len() == 1) => {
            let count = dims[0];
            Some(Constant::derived(dims, &inputs, move |all| {
                Ok((0..count).map(|nth| all[0][0] + nth as f64 * all[2][0]).collect())
            }))
        }
        (Family::Reduce, op) => reduced(first, op, &geometry::reduced_axes(call)?).map(|it| it.reshaped(dims)),
        (_, "LpNormalization") => {
            let norm = if call.int("p", 2) == 1 { "ReduceL1" } else { "ReduceL2" };
            let lengths = reduced(first, norm, &[call.axis(-1)?]);
            lengths.map(|lengths| first.zip(&lengths, |x, length| x / length)).transpose()?
        }
        (_, "Clip") => {
            let bounds = call.number("min", 1, f64::MIN).ok().zip(call.number("max", 2, f64::MAX).ok());
            bounds.map(|(least, most)| first.map(move |x| x.max(least).min(most)))
        }
        (Family::Unary, op) => unary(op).map(|change| first.map(change)),
        (Family::Broadcast, _) => binary(call, first.is_whole)
            .map(|combine| inputs[1..].iter().try_fold(first.clone(), |so_far, next| so_far.zip(next, combine)))
            .transpose()?,
        _ => None,
    };
    let unsolved = |dims| Constant::absent(dims, &format!("they pass through {}, which is not computed", call.op()));
    Ok(folded.map_or_else(|| shapes.into_iter().map(unsolved).collect(), |constant| vec![constant]))
}

/// TorchScript stores equal parameters once, and hands them out under their own names again. Folded weights have no
/// names of their own, and are equal only if they were shared.
fn under_own_name(constant: &Constant, call: &Call<'_>) -> Constant {
    let Some(name) = call.node.output.first().filter(|_| constant.name.is_some()) else { return constant.clone() };
    let is_made_up = name.starts_with("onnx::") || name.starts_with('/') || name.parse::<u64>().is_ok();
    if is_made_up && !constant.looks_uniform() { constant.clone() } else { constant.clone().named(name) }
}

fn product(file: &File, a: &Constant, b: &Constant) -> Result<Constant> {
    let product = a.zip(b, |a, b| a * b)?;
    for (parameter, factor) in [(a, b), (b, a)] {
        if let Some(factor) = factor.single().filter(|_| file.is_learned(parameter) && !file.is_learned(factor)) {
            return Ok(product.derived_as(Derivation::Scaled(parameter.clone(), call::as_written(factor))));
        }
    }
    Ok(product)
}

/// PyTorch standardises a convolution's filters with a batch norm over a batch of one, which is an instance norm.
fn standardised(call: &Call<'_>) -> Option<Constant> {
    let [filters, gains, shifts] = [call.constant(0)?, call.constant(1)?, call.constant(2)?];
    let &[1, count, len @ (1..)] = &filters.dims[..] else { return None };
    if gains.len() != count || !shifts.is_made_of(0.0) {
        return None;
    }
    let eps = Some(call.float("epsilon", 1e-5)).filter(|eps| (0.0..=1.0).contains(eps))?;
    let result = Constant::derived(filters.dims.clone(), &[filters, gains], move |all| {
        let mut values = Vec::new();
        for (filter, gain) in all[0].chunks(len).zip(&all[1]) {
            let mean = filter.iter().sum::<f64>() / len as f64;
            let variance = filter.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64;
            values.extend(filter.iter().map(|x| gain * (x - mean) / (variance + eps).sqrt()));
        }
        Ok(values)
    });
    Some(result.derived_as(Derivation::Standardised { filters: filters.clone(), eps, gains: gains.clone() }))
}

/// The reduced axes stay, with a size of 1.
fn reduced(constant: &Constant, op: &str, axes: &[usize]) -> Option<Constant> {
    let (start, gather): (f64, fn(f64, f64) -> f64) = match op {
        "ReduceSum" | "ReduceMean" => (0.0, |sum, x| sum + x),
        "ReduceL1" => (0.0, |sum, x| sum + x.abs()),
        "ReduceL2" | "ReduceSumSquare" => (0.0, |sum, x| sum + x * x),
        "ReduceProd" => (1.0, |product, x| product * x),
        "ReduceMax" => (f64::NEG_INFINITY, f64::max),
        "ReduceMin" => (f64::INFINITY, f64::min),
        _ => return None,
    };
    let own = constant.dims.clone();
    let kept = own.iter().enumerate().map(|(axis, &size)| if axes.contains(&axis) { 1 } else { size }).collect_vec();
    let len: usize = kept.iter().product();
    let count = (constant.len() / len.max(1)) as f64;
    let gathered = Constant::derived(kept.clone(), &[constant], move |all| {
        let mut results = vec![start; len];
        for (&value, position) in all[0].iter().zip(view::spread(&kept, &own)) {
            results[position] = gather(results[position], value);
        }
        Ok(results)
    });
    Some(match op {
        "ReduceMean" => gathered.map(move |sum| sum / count),
        "ReduceL2" => gathered.map(f64::sqrt),
        _ => gathered,
    })
}

fn unary(op: &str) -> Option<fn(f64) -> f64> {
    Some(match op {
        "Abs" => f64::abs,
        "Ceil" => f64::ceil,
        "Exp" => f64::exp,
        "Floor" => f64::floor,
        "Neg" => |x| -x,
        "Not" => |x| f64::from(x == 0.0),
        "Reciprocal" => f64::recip,
        "Round" => f64::round_ties_even,
        "Sign" => |x| f64::from(x > 0.0) - f64::from(x < 0.0),
        "Sqrt" => f64::sqrt,
        _ => return None,
    })
}

fn binary(call: &Call<'_>, is_whole: bool) -> Option<fn(f64, f64) -> f64> {
    Some(match call.op() {
        "Add" | "Sum" => |a, b| a + b,
        "Sub" => |a, b| a - b,
        "Mul" => |a, b| a * b,
        "Div" if is_whole => |a, b| (a / b).trunc(),
        "Div" => |a, b| a / b,
        "Mod" if call.int("fmod", 0) != 0 => |a, b| a % b,
        "Mod" => |a, b| a - b * (a / b).floor(),
        "Pow" => f64::powf,
        "Max" => f64::max,
        "Min" => f64::min,
        "Equal" => |a, b| f64::from(a == b),
        "Less" => |a, b| f64::from(a < b),
        "LessOrEqual" => |a, b| f64::from(a <= b),
        "Greater" => |a, b| f64::from(a > b),
        "GreaterOrEqual" => |a, b| f64::from(a >= b),
        "And" => |a, b| f64::from(a != 0.0 && b != 0.0),
        "Or" => |a, b| f64::from(a != 0.0 || b != 0.0),
        "Xor" => |a, b| f64::from((a != 0.0) != (b != 0.0)),
        _ => return None,
    })
}

fn cast(constant: &Constant, is_whole: bool) -> Constant {
    // Sizes are computed in single precision, where 30 × 0.1 is 3 and not a little less.
    let truncated = |x: f64| f64::from(x as f32).trunc();
    let mut cast = if is_whole && !constant.is_whole { constant.map(truncated) } else { constant.clone() };
    cast.is_whole = is_whole;
    cast
}

pub fn transposed(constant: &Constant, order: &[usize]) -> Constant {
    let strides = view::strides(&constant.dims);
    let loops = order.iter().map(|&axis| (constant.dims[axis], strides[axis] as isize)).collect_vec();
    constant.picked(loops.iter().map(|&(count, _)| count).collect(), move || view::walk(0, loops.clone()))
}

/// Reorders the columns of `weights`, which read a sample in the order of `view`, to read it as it is stored.
pub fn in_stored_order(weights: &Constant, view: &View) -> Constant {
    if view.is_plain() {
        return weights.clone();
    }
    let view = view.clone();
    let columns = weights.dims[1];
    Constant::derived(weights.dims.clone(), &[weights], move |all| {
        let positions = view.positions().take(columns).collect_vec();
        ensure!(positions.iter().all(|&position| position < columns), "a linear layer mixes the samples of a batch");
        let mut values = vec![0.0; all[0].len()];
        for (row, old) in values.chunks_mut(columns).zip(all[0].chunks(columns)) {
            for (&position, &value) in positions.iter().zip(old) {
                row[position] = value;
            }
        }
        Ok(values)
    })
}

/// [`in_stored_order`] for one value for each feature.
pub fn vector_in_stored_order(vector: &Constant, view: &View) -> Constant {
    in_stored_order(&vector.reshaped(vec![1, vector.len()]), view).reshaped(vec![vector.len()])
}

fn sliced(constant: &Constant, spans: &[Span]) -> Constant {
    let strides = view::strides(&constant.dims);
    let start = spans.iter().zip(&strides).map(|(span, stride)| span.start * stride).sum();
    let loops = spans.iter().zip(strides).map(|(span, stride)| (span.count, span.step * stride as isize)).collect_vec();
    constant.picked(spans.iter().map(|span| span.count).collect(), move || view::walk(start, loops.clone()))
}

fn concatenated(inputs: &[&Constant], axis: usize, dims: Vec<usize>) -> Constant {
    let rows = if dims.contains(&0) { 0 } else { dims[..axis].iter().product() };
    Constant::derived(dims, inputs, move |all| {
        let parts = (0..rows).cartesian_product(all.iter().filter(|values| !values.is_empty()));
        Ok(parts
            .flat_map(|(row, values)| &values[values.len() / rows * row..][..values.len() / rows])
            .copied()
            .collect())
    })
}

fn gathered(table: &Constant, indices: &Constant, axis: usize, dims: Vec<usize>) -> Constant {
    let size = table.dims[axis];
    let inner = table.dims[axis + 1..].iter().product::<usize>();
    let mut gathered = Constant::derived(dims, &[table, indices], move |all| {
        let mut values = Vec::new();
        for (row, &index) in all[0].chunks((size * inner).max(1)).cartesian_product(&all[1]) {
            values.extend(&row[call::axis(index as i64, size)? * inner..][..inner]);
        }
        Ok(values)
    });
    gathered.is_whole = table.is_whole;
    gathered
}

fn dequantized(call: &Call<'_>, inputs: &[&Constant]) -> Result<Constant> {
    let along_axis = |setting: &Constant| match setting.len() {
        1 => anyhow::Ok(setting.reshaped(vec![])),
        len => Ok(setting.reshaped([vec![len], vec![1; inputs[0].dims.len() - call.axis(1)? - 1]].concat())),
    };
    let zero = inputs.get(2).map_or(Ok(Constant::scalar(0.0)), |zero| along_axis(zero))?;
    inputs[0].zip(&zero, |x, zero| x - zero)?.zip(&along_axis(inputs[1])?, |x, scale| x * scale)
}
