//! What a file says about the pictures that it takes, and about its classes.

use std::collections::BTreeMap;

use super::constant::Constant;
use super::file::File;
use super::layer::Layers;
use super::proto::lookup;
use crate::graph::{INPUT, Op};
use crate::text;

/// What Ultralytics' exporter writes into the metadata.
pub struct Ultralytics {
    pub class_names: Vec<String>,
    /// The height and width that the model was trained at.
    pub size: Option<[usize; 2]>,
}

impl Ultralytics {
    pub fn of(file: &File) -> Option<Self> {
        let entry = |key: &str| lookup(&file.metadata, key);
        let is_signed = ["author", "description"].into_iter().filter_map(entry).any(|it| it.contains("Ultralytics"));
        if !is_signed && (entry("task").is_none() || entry("names").is_none()) {
            return None;
        }
        // Python prints a dictionary and a list as YAML writes them.
        let names: BTreeMap<usize, String> =
            entry("names").and_then(|names| serde_yaml::from_str(names).ok()).unwrap_or_default();
        let class_names = (0..).map_while(|class| names.get(&class)).map(|name| text::plain(name).into_owned());
        let size = entry("imgsz").and_then(|size| serde_yaml::from_str(size).ok());
        Some(Self { class_names: class_names.collect(), size })
    }
}

/// The value of white that the input must have, 1 or 255, if the first layer scales it in a way that tells.
pub fn white_of_input(layers: &Layers) -> Option<f32> {
    let mut source = INPUT;
    let (tensors, norm) = loop {
        let mut readers = layers.list.iter().enumerate().filter(|(_, layer)| layer.inputs.contains(&source));
        let (id, layer) = readers.next()?;
        match layer.op {
            Op::BatchNorm(norm) if readers.next().is_none() => break (&layer.tensors, norm),
            Op::Pad(_) | Op::AvgPool { .. } | Op::AdaptiveAvgPool(_) | Op::MaxPool(_) | Op::Dropout(_) => source = id,
            _ => return None,
        }
    };
    let average = |tensor: &Constant| tensor.small().map(|values| values.iter().sum::<f64>() / values.len() as f64);
    let [scale, shift, mean, variance] = [0, 1, 2, 3].map(|index| tensors.get(index).and_then(average));
    // Fixed arithmetic takes its input to about ±1, and a trained batch norm has measured it.
    let (centre, spread) = if norm.is_fixed_scaling(mean? as f32, variance? as f32) {
        (-shift? / scale?, 1.0 / scale?.abs())
    } else {
        (mean?, variance?.sqrt())
    };
    if spread > 10.0 || centre > 10.0 {
        Some(255.0)
    } else if spread < 0.6 || (spread <= 1.001 && (0.3..0.7).contains(&centre)) {
        Some(1.0)
    } else {
        None
    }
}
