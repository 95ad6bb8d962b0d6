//! Weights as safetensors, under the names and layouts of the PyTorch export.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::json;

use crate::disk::{self, OpenFile};
use crate::graph::{Graph, OPTIMIZER_PREFIX, Shape, Tensor, Weights};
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

/// An open file, of which only the header has been read.
#[derive(Debug)]
pub struct WeightsFile {
    pub path: PathBuf,
    file: OpenFile,
    data_start: u64,
    header: Metadata,
    /// Each tensor's name in the header, by ours, in the order of their values.
    stored_names: IndexMap<String, String>,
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

/// The header, and where the values start.
fn read_header(file: &OpenFile) -> Result<(Metadata, u64)> {
    let mut start = [0; 8];
    ensure!(file.size() >= 8, "it is too short");
    file.read_at(0, &mut start)?;
    let len = u64::from_le_bytes(start);
    if len > MAX_HEADER_BYTES && start.starts_with(b"PK") {
        bail!("it is a zip file; save a PyTorch state_dict with safetensors.torch.save_file");
    }
    ensure!(len <= MAX_HEADER_BYTES && 8 + len <= file.size(), "its header is damaged");
    let mut text = vec![0; len as usize];
    file.read_at(8, &mut text)?;
    let header: Metadata = serde_json::from_slice(&text)?;
    ensure!(file.size() - 8 - len == header.data_len() as u64, "it is not as long as its header says");
    Ok((header, 8 + len))
}

impl WeightsFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = OpenFile::open(path)?;
        let (header, data_start) = read_header(&file)
            .map_err(|error| anyhow!("{} is not a whole safetensors file: {error}", path.display()))?;
        let stored =
            header.offset_keys().into_iter().filter(|name| !name.ends_with("num_batches_tracked")).collect_vec();
        let mut weights = Self { path: path.to_owned(), file, data_start, header, stored_names: IndexMap::new() };
        let mut names = stored.clone();
        if weights.record().is_none() {
            names = without_wrappers(names);
            names = names.iter().map(|name| from_transformers(name)).collect::<Option<_>>().unwrap_or(names);
        }
        weights.stored_names = names.into_iter().zip(stored).collect();
        Ok(weights)
    }

    /// What `write` was given, if this file is one of ours.
    pub fn record(&self) -> Option<&str> {
        self.header.metadata().as_ref()?.get(RECORD_KEY).map(String::as_str)
    }

    /// In the order of their values.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.stored_names.keys().cloned()
    }

    fn info(&self, name: &str) -> Option<&TensorInfo> {
        self.header.info(self.stored_names.get(name)?)
    }

    /// Fails, naming the tensors, unless the file has exactly the graph's. It may lack those that are `optional`.
    pub fn check(&self, graph: &Graph, optional: impl Fn(&str) -> bool) -> Result<()> {
        let specs = graph.tensors();
        let mut faults = Vec::new();
        for spec in &specs {
            let wanted = Shape::new(spec.shape.clone());
            match self.info(&spec.name) {
                Some(info) if info.shape == spec.shape => {}
                Some(info) => faults.push(format!(
                    "{}: the file has {}, the network needs {wanted}",
                    spec.name,
                    Shape::new(info.shape.clone())
                )),
                None if optional(&spec.name) => {}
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
        let mut weights = Weights::new();
        for name in self.names() {
            let tensor = self.tensor(&name)?;
            weights.insert(name, tensor);
        }
        Ok(weights)
    }

    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let path = self.path.display();
        let info = self.info(name).with_context(|| format!("{path} has no {}", text::plain(name)))?;
        let (start, end) = info.data_offsets;
        let offset = self.data_start + start as u64;
        let values = match info.dtype {
            Dtype::F32 => self.values::<f32>(offset, end - start)?,
            Dtype::F64 => self.values::<f64>(offset, end - start)?.into_iter().map(|value| value as f32).collect(),
            Dtype::F16 => {
                self.values(offset, end - start)?.into_iter().map(|bits| half::f16::from_bits(bits).into()).collect()
            }
            Dtype::BF16 => {
                self.values(offset, end - start)?.into_iter().map(|bits| half::bf16::from_bits(bits).into()).collect()
            }
            other => bail!("{path}: {} holds {other:?} values, and weights must be floats", text::plain(name)),
        };
        ensure!(values.len() == info.shape.iter().product::<usize>(), "{path}: {} is cut short", text::plain(name));
        Ok(Tensor { shape: info.shape.clone(), values })
    }

    fn values<T: bytemuck::Pod>(&self, offset: u64, bytes: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); bytes / size_of::<T>()];
        self.file.read_at(offset, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }
}
