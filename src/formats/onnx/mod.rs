//! ONNX, in and out. `docs/onnx.md` describes both.
//!
//! An import opens the [`file`], [`lower`]s its nodes to layers, [`fuse`]s them, and builds the [`tree`].

mod arithmetic;
mod call;
mod constant;
mod conventions;
mod export;
mod extent;
mod file;
mod fold;
mod fuse;
mod geometry;
mod inputs;
mod joins;
mod layer;
mod lower;
mod names;
mod notes;
pub mod proto;
mod recognise;
mod reduce;
mod refit;
mod resample;
mod rules;
mod scalings;
mod sharing;
mod skim;
mod spelled;
mod tree;
mod view;

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
pub use export::{check, export};
use itertools::Itertools;
pub use refit::{FRESH, widen_lone_score};

use self::constant::Constant;
use self::conventions::Ultralytics;
use self::file::File;
use self::inputs::Inputs;
use crate::data::{Fit, Preprocessing};
use crate::graph::{Graph, Op, Shape, Tensor, Weights};
use crate::text;

/// The metadata key under which our own exports keep their preprocessing and class names.
const RECORD_KEY: &str = "cnn-tui";
/// Tried on a file with a dynamic size, only to learn what it is made of.
const USUAL_INPUT: [usize; 3] = [3, 224, 224];

/// An open file. Its weights stay on the disk until they are asked for.
pub struct Import {
    pub path: PathBuf,
    file: File,
    inputs: Inputs,
    /// The Python class of each module.
    classes: HashMap<String, String>,
    ultralytics: Option<Ultralytics>,
    /// At the file's own size or, if it has none, at the first that worked.
    reference: OnceLock<Arc<Reading>>,
}

/// The file at one input size.
struct Reading {
    graph: Graph,
    tensors: Vec<(String, Constant)>,
    /// What the input's white must be, if the first layer tells.
    white: Option<f32>,
    notes: Vec<String>,
}

pub struct Imported {
    pub graph: Graph,
    pub notes: Vec<String>,
}

impl fmt::Debug for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Import").field(&self.path).finish()
    }
}

pub fn is_onnx(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

impl Import {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let failure = || format!("cannot open {}", path.display());
        let inputs = Inputs::of(&file).with_context(failure)?;
        let classes = names::classes(&file.graph);
        let ultralytics = Ultralytics::of(&file);
        let import = Self { path: path.to_owned(), file, inputs, classes, ultralytics, reference: OnceLock::new() };
        match import.read(import.fill(USUAL_INPUT)) {
            Ok(reading) => drop(import.reference.set(reading)),
            Err(error) if import.fixed_input().is_some() => return Err(error.context(failure())),
            Err(_) => {}
        }
        Ok(import)
    }

    pub fn producer(&self) -> &str {
        &self.file.producer
    }

    pub fn opset(&self) -> i64 {
        self.file.opset
    }

    /// What [`export`] was given, if this file is one of ours.
    pub fn record(&self) -> Option<&str> {
        self.metadata(RECORD_KEY)
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        proto::lookup(&self.file.metadata, key)
    }

    pub fn notes(&self) -> &[String] {
        self.reference.get().map_or(&[], |reading| &reading.notes)
    }

    /// The names of the classes, if Ultralytics' exporter left them.
    pub fn class_names(&self) -> &[String] {
        self.ultralytics.as_ref().map_or(&[], |metadata| &metadata.class_names)
    }

    /// How the file wants its pictures, if it says, and what says so.
    pub fn preprocessing(&self, channels: usize) -> Option<(Preprocessing, &'static str)> {
        let up_to = |white: f32| Preprocessing::spanning(0.0, white, channels);
        if self.inputs.image.holds_bytes {
            Some((up_to(255.0), "the model takes bytes"))
        } else if self.ultralytics.is_some() {
            Some((up_to(1.0).with_fit(Fit::CentreCrop(1.0)), "as Ultralytics does"))
        } else {
            Some((up_to(self.reference.get()?.white?), "the model scales its own input"))
        }
    }

    /// The network as the file has it, if its size is known.
    pub fn own_graph(&self) -> Option<&Graph> {
        self.reference.get().map(|reading| &reading.graph)
    }

    fn fixed_input(&self) -> Option<[usize; 3]> {
        let [channels, height, width] = self.inputs.image.declared();
        Some([channels?, height?, width?])
    }

    /// The file's own sizes, with those of `input` where it has none.
    fn fill(&self, input: [usize; 3]) -> [usize; 3] {
        let declared = self.inputs.image.declared();
        std::array::from_fn(|axis| declared[axis].unwrap_or(input[axis]))
    }

    /// The file's own input size, or a request for one.
    pub fn input(&self) -> Result<[usize; 3]> {
        let trained_size = self.ultralytics.as_ref().and_then(|metadata| metadata.size);
        let trained_input = trained_size.map(|[height, width]| self.fill([USUAL_INPUT[0], height, width]));
        self.fixed_input().or(trained_input).with_context(|| {
            let example = self.fill(USUAL_INPUT).iter().join("x");
            format!("{} has a dynamic input size; choose one, such as --input {example}", self.path.display())
        })
    }

    fn read(&self, input: [usize; 3]) -> Result<Arc<Reading>> {
        let mut layers = lower::lower(&self.file, &self.inputs, input)?;
        let changes = fuse::fuse(&self.file, &mut layers)?;
        let sharing = sharing::mark(&mut layers, self.file.is_torchscript);
        let missing = layers.list.iter().flat_map(|layer| &layer.tensors).find_map(Constant::absence);
        let notes = notes::notes(&self.file, &layers, &changes, sharing, missing);
        let white = conventions::white_of_input(&layers);
        let (graph, tensors) = tree::build(layers, &self.classes)?;
        Ok(Arc::new(Reading { graph, tensors, white, notes }))
    }

    /// The file at the height and width of `input` if its nodes allow, and otherwise at its own.
    fn nearest(&self, input: [usize; 3]) -> Result<Arc<Reading>> {
        let wanted = [self.fill(input)[0], input[1], input[2]];
        let count = |it: &Reading, test: fn(&Op) -> bool| it.graph.nodes.iter().filter(|node| test(&node.op)).count();
        let opaque = |it: &Reading| count(it, |op| matches!(op, Op::Opaque(_)));
        let scrambled = |it: &Reading| count(it, |op| matches!(op, Op::Opaque(_) | Op::Reshape(_)));
        match (self.reference.get(), self.fixed_input()) {
            (Some(own), _) if own.graph.input().dims() == wanted => Ok(own.clone()),
            (Some(own), Some(fixed)) if fixed == wanted => Ok(own.clone()),
            // A traced file holds its sizes in constants, which at another size fail or scramble the shapes.
            (Some(own), Some(_)) => match self.read(wanted) {
                Ok(reading) if scrambled(&reading) <= scrambled(own) => Ok(reading),
                Err(error) if opaque(own) > 0 => Err(error),
                _ => Ok(own.clone()),
            },
            _ => self.read(wanted).inspect(|reading| drop(self.reference.set(reading.clone()))),
        }
    }

    /// The network for `input`, with `classes` scores if it ends in scores.
    pub fn graph(&self, input: [usize; 3], classes: Option<usize>) -> Result<Imported> {
        let attempt = || {
            let reading = self.nearest(input)?;
            let own = &reading.graph;
            let mut notes = reading.notes.clone();
            // A volume has a fourth size, which `--input` does not give.
            let shape = if own.input().dims().len() == 3 { Shape::new(input) } else { own.input().clone() };
            let (graph, mut fresh) = refit::refit(own, shape, classes)?;
            if let Some(scorer) = refit::widened_scorer(own, &graph) {
                fresh.retain(|layer| layer != scorer);
                notes.push("its lone score becomes one for each of two classes, with the same predictions".to_owned());
            }
            if let Some(layers) = notes::some_of(fresh.iter().map(String::as_str)) {
                notes.push(format!("resized for this input and these classes, with random weights: {layers}"));
            }
            if own.ends_in_sigmoid() && !graph.ends_in_sigmoid() {
                notes.push("the last sigmoid is left out, so the outputs are logits".to_owned());
            }
            anyhow::Ok(Imported { graph, notes })
        };
        attempt().with_context(|| format!("cannot build {} for an input of {}", self.path.display(), Shape::new(input)))
    }

    /// Why the weights cannot be read.
    pub fn absence(&self) -> Option<&str> {
        let Some(reading) = self.reference.get() else { return Some("its input size is not known") };
        reading.tensors.iter().find_map(|(_, tensor)| tensor.absence())
    }

    /// The shape of each stored tensor, by its name in [`graph`](Self::graph).
    pub fn shapes(&self) -> impl Iterator<Item = (&str, &[usize])> {
        let tensors = self.reference.get().into_iter().flat_map(|reading| &reading.tensors);
        tensors.map(|(name, tensor)| (name.as_str(), &tensor.dims[..]))
    }

    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let read = || {
            let mut tensors = self.reference.get().into_iter().flat_map(|reading| &reading.tensors);
            let (_, stored) = tensors.find(|(own, _)| own == name).context("one of them is missing")?;
            anyhow::Ok(Tensor { shape: stored.dims.clone(), values: stored.floats()? })
        };
        read().with_context(|| format!("cannot read the weights of {}", self.path.display()))
    }

    pub fn weights(&self) -> Result<Weights> {
        let read = || {
            if let Some(reason) = self.absence() {
                bail!("{reason}");
            }
            let tensors = || self.reference.get().into_iter().flat_map(|reading| &reading.tensors);
            // A tensor that is computed passes through double precision, beside its operands.
            let sizes = || tensors().map(|(_, tensor)| tensor.len() as u64);
            let scratch_floats = sizes().max().unwrap_or(0).saturating_mul(4);
            let need = sizes().fold(scratch_floats, u64::saturating_add).saturating_mul(size_of::<f32>() as u64);
            ensure!(need <= crate::memory::available_memory(), "they need {} of memory", text::bytes(need));
            tensors()
                .map(|(name, it)| Ok((name.clone(), Tensor { shape: it.dims.clone(), values: it.floats()? })))
                .collect()
        };
        read().with_context(|| format!("cannot read the weights of {}", self.path.display()))
    }
}
