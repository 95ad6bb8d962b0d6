//! Weights as safetensors, under the names and layouts of the PyTorch export. PyTorch's own files are read too.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::json;

use super::checkpoint;
use crate::disk::{self, OpenFile};
use crate::graph::{Graph, OPTIMIZER_PREFIX, Shape, Tensor, TensorSpec, Weights};
use crate::text;

/// The metadata key under which our own files describe their network.
const RECORD_KEY: &str = "cnn-tui";
const LISTED: usize = 6;
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// Each tensor's name and shape, in the order of their values.
pub type Shapes = Vec<(String, Vec<usize>)>;

pub fn write<'a>(path: &Path, weights: impl IntoIterator<Item = (&'a String, &'a Tensor)>, record: &str) -> Result<()> {
    let weights = weights.into_iter().collect_vec();
    let shapes = weights.iter().map(|&(name, tensor)| (name.clone(), tensor.shape.clone())).collect();
    disk::write_file(path, |out| {
        write_header(out, &shapes, record)?;
        for (_, tensor) in weights {
            out.write_all(bytemuck::cast_slice(&tensor.values))?;
        }
        Ok(())
    })
}

/// Starts a file. Its tensors' values can then follow one at a time, with no copy of them all in memory.
pub fn write_header(out: &mut dyn Write, shapes: &Shapes, record: &str) -> Result<()> {
    let mut header = json!({ "__metadata__": { "format": "pt", RECORD_KEY: record } });
    let mut start = 0;
    for (name, shape) in shapes {
        let end = start + size_of::<f32>() * shape.iter().product::<usize>();
        header[name] = json!({ "dtype": "F32", "shape": shape, "data_offsets": [start, end] });
        start = end;
    }
    let mut header = serde_json::to_vec(&header)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    Ok(out.write_all(&header)?)
}

/// An open file, of which only the names and the shapes have been read.
#[derive(Debug)]
pub struct WeightsFile {
    pub path: PathBuf,
    file: OpenFile,
    record: Option<String>,
    /// By our names, in the order of their values.
    tensors: IndexMap<String, StoredTensor>,
}

#[derive(Debug)]
pub(super) struct StoredTensor {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// Where it lies in the file.
    pub start: u64,
    pub bytes: usize,
    /// The length and the stride of each axis, where the values need not be in order.
    pub layout: Option<Vec<(usize, usize)>>,
}

impl StoredTensor {
    /// Its values in order, from those in its bytes.
    fn arranged(&self, values: Vec<f32>) -> Vec<f32> {
        let Some(layout) = &self.layout else { return values };
        let mut step = 1;
        let mut is_in_order = true;
        for &(len, stride) in layout.iter().rev() {
            is_in_order &= stride == step || len == 1;
            step = step.saturating_mul(len);
        }
        if is_in_order || values.is_empty() {
            return values;
        }
        let mut places = vec![0];
        for &(len, stride) in layout {
            places = places.into_iter().flat_map(|place| (0..len).map(move |index| place + index * stride)).collect();
        }
        places.into_iter().map(|place| values[place]).collect()
    }
}

/// What `DataParallel` and `torch.compile` put before every name.
const WRAPPERS: [&str; 2] = ["module.", "_orig_mod."];

fn without_wrappers(mut names: Vec<String>) -> Vec<String> {
    let wraps_all =
        |names: &[String], wrapper: &str| !names.is_empty() && names.iter().all(|name| name.starts_with(wrapper));
    while let Some(wrapper) = WRAPPERS.iter().find(|wrapper| wraps_all(&names, wrapper)) {
        for name in &mut names {
            name.drain(..wrapper.len());
        }
    }
    names
}

/// A tensor of Hugging Face's `ResNetForImageClassification`, under torchvision's name.
fn from_transformers(name: &str) -> Option<String> {
    let parts = name.split('.').collect_vec();
    let is_conv = |kind: &str| kind == "convolution";
    let stem = |kind: &str| if is_conv(kind) { "conv" } else { "bn" };
    let after = |number: &str| number.parse::<u8>().ok().map(|number| u16::from(number) + 1);
    Some(match parts[..] {
        ["classifier", "1", role] => format!("fc.{role}"),
        ["resnet", "embedder", "embedder", kind, role] => format!("{}1.{role}", stem(kind)),
        ["resnet", "encoder", "stages", stage, "layers", block, "shortcut", kind, role] => {
            format!("layer{}.{block}.downsample.{}.{role}", after(stage)?, usize::from(!is_conv(kind)))
        }
        ["resnet", "encoder", "stages", stage, "layers", block, "layer", layer, kind, role] => {
            format!("layer{}.{block}.{}{}.{role}", after(stage)?, stem(kind), after(layer)?)
        }
        _ => return None,
    })
}

/// The tensors of a safetensors file that begins with `start`, and its record.
fn read_header(file: &OpenFile, start: [u8; 8]) -> Result<(IndexMap<String, StoredTensor>, Option<String>)> {
    ensure!(file.size() >= 8, "it is too short");
    let len = u64::from_le_bytes(start);
    ensure!(len <= MAX_HEADER_BYTES && 8 + len <= file.size(), "its header is damaged");
    let mut text = vec![0; len as usize];
    file.read_at(8, &mut text)?;
    let header: Metadata = serde_json::from_slice(&text)?;
    ensure!(file.size() - 8 - len == header.data_len() as u64, "it is not as long as its header says");
    let mut tensors = IndexMap::new();
    for name in header.offset_keys() {
        let TensorInfo { dtype, shape, data_offsets: (first, end) } =
            header.info(&name).context("its header is damaged")?.clone();
        tensors.insert(
            name,
            StoredTensor { dtype, shape, start: 8 + len + first as u64, bytes: end - first, layout: None },
        );
    }
    Ok((tensors, header.metadata().as_ref().and_then(|metadata| metadata.get(RECORD_KEY).cloned())))
}

fn without_last_ones(shape: &[usize]) -> &[usize] {
    &shape[..shape.iter().rposition(|&side| side != 1).map_or(0, |last| last + 1)]
}

impl WeightsFile {
    /// Safetensors, or a checkpoint of PyTorch's. Another program's names lose their wrappers.
    pub fn open(path: &Path) -> Result<Self> {
        let mut weights = Self::open_unchanged(path)?;
        if weights.record.is_none() {
            let names = without_wrappers(weights.names().collect());
            let names = names.iter().map(|name| from_transformers(name)).collect::<Option<_>>().unwrap_or(names);
            weights.tensors = names.into_iter().zip(weights.tensors.into_values()).collect();
        }
        Ok(weights)
    }

    /// With the file's own names.
    pub fn open_unchanged(path: &Path) -> Result<Self> {
        let file = OpenFile::open(path)?;
        let shown = path.display();
        let mut start = [0; 8];
        file.read_at(0, &mut start[..file.size().min(8) as usize])?;
        let is_safetensors = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("safetensors"));
        let (mut tensors, record) = if checkpoint::is_checkpoint(&start) {
            (checkpoint::read(&file).with_context(|| format!("cannot read {shown} as a PyTorch checkpoint"))?, None)
        } else if is_safetensors {
            read_header(&file, start).map_err(|error| anyhow!("{shown} is not a whole safetensors file: {error}"))?
        } else {
            read_header(&file, start).map_err(|_| {
                anyhow!(
                    "{shown} is not safetensors, ONNX or a file of torch.save; save the model's state_dict with that"
                )
            })?
        };
        tensors.retain(|name, _| !name.ends_with("num_batches_tracked"));
        Ok(Self { path: path.to_owned(), file, record, tensors })
    }

    /// What `write` was given, if this file is one of ours.
    pub fn record(&self) -> Option<&str> {
        self.record.as_deref()
    }

    /// In the order of their values.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.tensors.keys().cloned()
    }

    pub fn shapes(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), &tensor.shape[..]))
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        Some(&self.tensors.get(name)?.shape)
    }

    /// Makes each tensor of these names the one that goes with it, even if that has more or fewer last axes of 1.
    pub fn rename(&mut self, names: Vec<(String, TensorSpec)>) {
        let mut names: HashMap<_, _> = names.into_iter().collect();
        for (name, mut tensor) in std::mem::take(&mut self.tensors) {
            let spec = names.remove(&name);
            if let Some(spec) =
                spec.as_ref().filter(|spec| without_last_ones(&spec.shape) == without_last_ones(&tensor.shape))
            {
                tensor.shape.clone_from(&spec.shape);
            }
            self.tensors.insert(spec.map_or(name, |spec| spec.name), tensor);
        }
    }

    /// Fails, naming the tensors, unless the file has exactly the graph's. Those that are `new` it need not have, or fit.
    pub fn check(&self, graph: &Graph, is_new: impl Fn(&TensorSpec) -> bool) -> Result<()> {
        let specs = graph.tensors();
        let mut faults = Vec::new();
        for spec in &specs {
            let wanted = Shape::new(spec.shape.clone());
            match self.shape(&spec.name) {
                Some(shape) if shape == spec.shape => {}
                _ if is_new(spec) => {}
                Some(shape) => faults.push(format!(
                    "{}: the file has {}, the network needs {wanted}",
                    spec.name,
                    Shape::new(shape)
                )),
                None => faults.push(format!("{}: not in the file, the network needs {wanted}", spec.name)),
            }
        }
        let known: HashSet<&str> = specs.iter().map(|spec| spec.name.as_str()).collect();
        let strays = self.names().filter(|name| !known.contains(name.as_str()) && !name.starts_with(OPTIMIZER_PREFIX));
        let strays =
            strays.map(|name| format!("{}: in the file, but not in the network", text::plain(&name))).collect_vec();
        if faults.is_empty() && strays.is_empty() {
            return Ok(());
        }
        let listed = |faults: &[String]| {
            let more = (faults.len() > LISTED).then(|| format!("and {} more", faults.len() - LISTED));
            faults.iter().take(LISTED).cloned().chain(more).map(|fault| format!("\n  {fault}")).join("")
        };
        bail!("the weights in {} do not fit this network:{}{}", self.path.display(), listed(&faults), listed(&strays))
    }

    pub fn read(&self) -> Result<Weights> {
        self.read_named(self.names())
    }

    /// Without any tensors of whole numbers.
    pub fn read_floats(&self) -> Result<Weights> {
        let is_float =
            |name: &String| matches!(self.tensors[name].dtype, Dtype::F16 | Dtype::BF16 | Dtype::F32 | Dtype::F64);
        self.read_named(self.names().filter(is_float))
    }

    pub fn read_named(&self, names: impl Iterator<Item = String>) -> Result<Weights> {
        let mut weights = Weights::new();
        for name in names {
            let tensor = self.tensor(&name)?;
            weights.insert(name, tensor);
        }
        Ok(weights)
    }

    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let path = self.path.display();
        let stored = self.tensors.get(name).with_context(|| format!("{path} has no {}", text::plain(name)))?;
        let values = match stored.dtype {
            Dtype::F32 => self.values::<f32>(stored)?,
            Dtype::F64 => self.values::<f64>(stored)?.into_iter().map(|value| value as f32).collect(),
            Dtype::F16 => self.values(stored)?.into_iter().map(|bits| half::f16::from_bits(bits).into()).collect(),
            Dtype::BF16 => self.values(stored)?.into_iter().map(|bits| half::bf16::from_bits(bits).into()).collect(),
            other => bail!("{path}: {} holds {other:?} values, and weights must be floats", text::plain(name)),
        };
        let values = stored.arranged(values);
        ensure!(values.len() == stored.shape.iter().product::<usize>(), "{path}: {} is cut short", text::plain(name));
        Ok(Tensor { shape: stored.shape.clone(), values })
    }

    fn values<T: bytemuck::Pod>(&self, stored: &StoredTensor) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); stored.bytes / size_of::<T>()];
        self.file.read_at(stored.start, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }
}
