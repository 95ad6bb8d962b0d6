//! An ONNX file, checked and put in order, with the files of weights beside it opened but not read.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::path::{Component, Path};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::constant::{Constant, FileRange};
use super::names;
use super::proto::{self, Graph, Node, Tensor, lookup};
use super::skim::{OWN_FILE, skim};
use crate::disk::OpenFile;
use crate::graph::MAX_LAYERS;
use crate::text;

/// Protobuf's own limit. Larger models keep their weights in other files.
pub const MAX_BYTES: u64 = (1 << 31) - 1;
/// Before this, operators broadcast by other rules.
const OLDEST_OPSET: i64 = 7;

pub struct File {
    pub graph: Graph,
    pub opset: i64,
    pub producer: String,
    /// Whether PyTorch's older exporter wrote it.
    pub is_torchscript: bool,
    pub metadata: Vec<proto::Entry>,
    /// Each file of external data by its location, or why it cannot be read.
    external: HashMap<String, Result<Arc<OpenFile>, String>>,
}

impl File {
    pub fn open(path: &Path) -> Result<Self> {
        let own = OpenFile::open(path)?;
        let mut file = Self::decode(&own).with_context(|| format!("cannot open {}", path.display()))?;
        file.external.insert(OWN_FILE.to_owned(), Ok(Arc::new(own)));
        let in_nodes = file.graph.node.iter().flat_map(|node| &node.attribute).filter_map(|it| it.tensor.as_deref());
        for location in file.graph.initializer.iter().chain(in_nodes).filter_map(location) {
            file.external.entry(location.to_owned()).or_insert_with(|| open_beside(path, location));
        }
        Ok(file)
    }

    fn decode(own: &OpenFile) -> Result<Self> {
        ensure!(own.size() <= MAX_BYTES, "it is over ONNX's limit of 2 GB; export it with external data");
        let mut start = vec![0; own.size().min(64) as usize];
        own.read_at(0, &mut start)?;
        ensure!(!start.starts_with(b"version https://git-lfs"), "it is a Git LFS pointer; run `git lfs pull`");
        let model = proto::Model::read(skim(own)?.into())?;
        let opset = model.opset_import.iter().find(|opset| proto::is_standard(&opset.domain));
        let (Some(mut graph), Some(opset)) = (model.graph, opset.map(|opset| opset.version)) else {
            bail!("it is truncated or not an ONNX model: it lacks a graph or an opset");
        };
        ensure!(opset >= OLDEST_OPSET, "its opset, {opset}, is too old; raise it with onnx.version_converter");
        ensure!(graph.node.len() <= MAX_LAYERS, "it has more than 100,000 nodes, which is the limit");
        graph.node = in_order(graph.node)?;
        let producer = shown(format!("{} {}", model.producer_name, model.producer_version).trim());
        let is_torchscript = model.producer_name == "pytorch" && graph.node.iter().all(|node| node.metadata.is_empty());
        Ok(Self { graph, opset, producer, is_torchscript, metadata: model.metadata, external: HashMap::new() })
    }

    pub fn is_ours(&self) -> bool {
        self.producer.starts_with(env!("CARGO_PKG_NAME"))
    }

    /// Whether its names tell parameters from the numbers in a model's source.
    pub fn tells_what_is_learned(&self) -> bool {
        self.is_ours() || self.producer.starts_with("pytorch")
    }

    /// A stored vector is taken to be learned, and one number only if it has a parameter's name.
    pub fn is_learned(&self, constant: &Constant) -> bool {
        let Some(name) = constant.name.as_deref() else { return false };
        constant.len() > 1 || (self.tells_what_is_learned() && !names::is_made_up(name))
    }

    pub fn constant(&self, tensor: &Tensor) -> Result<Constant> {
        let external = location(tensor).map(|location| {
            let number = |key| lookup(&tensor.external_data, key).map(|text| text.parse().unwrap_or(u64::MAX));
            let file = self.external.get(location).ok_or("a subgraph keeps them in another file")?.clone()?;
            let start = number("offset").unwrap_or(0);
            let len = file.size().saturating_sub(start).min(number("length").unwrap_or(u64::MAX));
            Ok(FileRange { file, start, len })
        });
        Constant::stored(tensor, external).with_context(|| format!("the tensor `{}`", shown(&tensor.name)))
    }
}

/// A name from a file, safe and short enough for a message.
pub fn shown(name: &str) -> String {
    text::plain(&name.chars().take(100).collect::<String>()).into_owned()
}

fn location(tensor: &Tensor) -> Option<&str> {
    lookup(&tensor.external_data, "location")
}

/// A model must not be able to read any file of its user's, and pass it on in an export.
fn open_beside(model: &Path, location: &str) -> Result<Arc<OpenFile>, String> {
    let name = shown(location);
    let outside = || format!("{name} is outside the model's folder, so it is not read");
    if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(outside());
    }
    let path = model.with_file_name(location).canonicalize().map_err(|_| format!("{name} is not beside the model"))?;
    // Download caches link a model and its data into one other folder.
    let linked = model.canonicalize().ok().and_then(|real| Some(real.parent()?.to_owned()));
    let mut folders = model.with_file_name(".").canonicalize().into_iter().chain(linked);
    if !folders.any(|folder| path.starts_with(folder)) {
        return Err(outside());
    }
    OpenFile::open(&path).map(Arc::new).map_err(|error| format!("{name} cannot be read: {}", error.root_cause()))
}

/// The nodes with each after those that it reads, and otherwise as the file has them.
fn in_order(nodes: Vec<Node>) -> Result<Vec<Node>> {
    let mut writers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            ensure!(writers.insert(name.as_str(), index).is_none(), "two nodes write `{}`", shown(name));
        }
    }
    let mut readers = vec![Vec::new(); nodes.len()];
    let mut waits = vec![0; nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        for &writer in node.reads().into_iter().filter_map(|name| writers.get(name)) {
            readers[writer].push(index);
            waits[index] += 1;
        }
    }
    let mut ready: BinaryHeap<_> = (0..nodes.len()).filter(|&index| waits[index] == 0).map(Reverse).collect();
    let mut slots: Vec<_> = nodes.into_iter().map(Some).collect();
    let mut ordered = Vec::new();
    while let Some(Reverse(index)) = ready.pop() {
        ordered.extend(slots[index].take());
        for &reader in &readers[index] {
            waits[reader] -= 1;
            if waits[reader] == 0 {
                ready.push(Reverse(reader));
            }
        }
    }
    match slots.into_iter().flatten().next() {
        Some(node) => bail!("its graph has a cycle: {} can never run", described(&node)),
        None => Ok(ordered),
    }
}

pub fn described(node: &Node) -> String {
    let name = Some(&node.name).filter(|name| !name.is_empty()).or(node.output.first());
    format!("the {} node `{}`", shown(&node.op_type), shown(name.map_or("", String::as_str)))
}
