//! Weights as safetensors, under the names and layouts of the PyTorch export.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use memmap2::Mmap;
use safetensors::tensor::{Metadata, TensorView};
use safetensors::{Dtype, SafeTensors};

use crate::graph::{Graph, OPTIMIZER_PREFIX, Shape, Tensor, Weights};
use crate::text;

/// The metadata key under which our own files describe their network.
const RECORD_KEY: &str = "cnn-tui";
const LISTED: usize = 6;

pub fn write<'a>(path: &Path, weights: impl IntoIterator<Item = (&'a String, &'a Tensor)>, record: &str) -> Result<()> {
    let views = weights.into_iter().map(|(name, tensor)| {
        Ok((name, TensorView::new(Dtype::F32, tensor.shape.clone(), bytemuck::cast_slice(&tensor.values))?))
    });
    let metadata = HashMap::from([("format".to_owned(), "pt".to_owned()), (RECORD_KEY.to_owned(), record.to_owned())]);
    let bytes = safetensors::serialize(views.collect::<Result<Vec<_>>>()?, Some(metadata))?;
    super::write_file(path, |out| Ok(out.write_all(&bytes)?))
}

/// An open file, of which only the header has been read.
#[derive(Debug)]
pub struct WeightsFile {
    pub path: PathBuf,
    bytes: Mmap,
    data_start: usize,
    header: Metadata,
}

impl WeightsFile {
    pub fn open(path: &Path) -> Result<Self> {
        let bytes = super::map_file(path)?;
        let (header_len, header) = SafeTensors::read_metadata(&bytes).map_err(|error| {
            let hint = if bytes.starts_with(b"PK") {
                "; save a PyTorch state_dict with safetensors.torch.save_file"
            } else {
                ""
            };
            anyhow::anyhow!("{} is not a whole safetensors file ({error}){hint}", path.display())
        })?;
        Ok(Self { path: path.to_owned(), bytes, data_start: 8 + header_len, header })
    }

    /// What `write` was given, if this file is one of ours.
    pub fn record(&self) -> Option<&str> {
        self.header.metadata().as_ref()?.get(RECORD_KEY).map(String::as_str)
    }

    fn names(&self) -> impl Iterator<Item = String> {
        self.header.offset_keys().into_iter().filter(|name| !name.ends_with("num_batches_tracked"))
    }

    /// Fails, naming the tensors, unless the file has exactly the graph's. It may lack those that are `optional`.
    pub fn check(&self, graph: &Graph, optional: impl Fn(&str) -> bool) -> Result<()> {
        let specs = graph.tensors();
        let mut faults = Vec::new();
        for spec in &specs {
            let wanted = Shape::new(spec.shape.clone());
            match self.header.info(&spec.name) {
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
        let known: std::collections::HashSet<&str> = specs.iter().map(|spec| spec.name.as_str()).collect();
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
        let tensor = |name: String| {
            let info = self.header.info(&name).context("the header lists a tensor that it does not describe")?;
            let bytes = &self.bytes[self.data_start + info.data_offsets.0..self.data_start + info.data_offsets.1];
            let values: Vec<f32> = match info.dtype {
                Dtype::F32 => bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
                Dtype::F64 => bytes.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes) as f32).collect(),
                Dtype::F16 => bytes.as_chunks().0.iter().map(|&bytes| half::f16::from_le_bytes(bytes).into()).collect(),
                Dtype::BF16 => {
                    bytes.as_chunks().0.iter().map(|&bytes| half::bf16::from_le_bytes(bytes).into()).collect()
                }
                other => bail!("{} holds {other:?} values, and weights must be floats", text::plain(&name)),
            };
            ensure!(values.len() == info.shape.iter().product::<usize>(), "{} is cut short", text::plain(&name));
            Ok((name, Tensor { shape: info.shape.clone(), values }))
        };
        self.names().map(tensor).collect::<Result<_>>().with_context(|| self.path.display().to_string())
    }
}
