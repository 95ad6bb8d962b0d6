//! Finds the tensors in a file of `torch.save`. Its pickle is read as plain data, so nothing in it can run.

use std::collections::HashMap;
use std::fs::File;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use safetensors::Dtype;

use super::weights::StoredTensor;
use crate::data::pickle::{ObjectId, Pickle};
use crate::disk::OpenFile;
use crate::text;

const DAMAGED: &str = "it is truncated or damaged; copy or download it again";
/// Names and shapes take far less. The values are not in the pickle.
const MAX_PICKLE_BYTES: u64 = 64 << 20;
const MAX_DEPTH: usize = 32;
const MAX_VISITS: usize = 1_000_000;
/// How a file begins that was written before PyTorch 1.6: with a pickle of a magic number.
const LEGACY_START: [u8; 6] = [0x80, 0x02, 0x8a, 0x0a, 0x6c, 0xfc];
/// Where training scripts put the weights, beside the optimizer's state and the epoch.
const WEIGHTS_KEYS: [&str; 7] = ["state_dict", "model_state_dict", "model", "net", "model_state", "network", "weights"];

/// Where each storage's bytes start in the file, and how many there are.
type Places = HashMap<String, (u64, u64)>;
/// Tensors by their dotted names.
type StateDict = IndexMap<String, ObjectId>;

/// From the first bytes of a file.
pub fn is_checkpoint(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04") || start.starts_with(&LEGACY_START)
}

pub fn read(file: &OpenFile) -> Result<IndexMap<String, StoredTensor>> {
    if read_part(file, 0, 2)? == b"PK" { read_archive(file) } else { read_legacy(file) }
}

fn read_part(file: &OpenFile, start: u64, len: u64) -> Result<Vec<u8>> {
    ensure!(start.saturating_add(len) <= file.size(), DAMAGED);
    ensure!(len <= MAX_PICKLE_BYTES, "its list of tensors is over the limit of {}", text::bytes(MAX_PICKLE_BYTES));
    let mut bytes = vec![0; len as usize];
    file.read_at(start, &mut bytes)?;
    Ok(bytes)
}

fn read_archive(file: &OpenFile) -> Result<IndexMap<String, StoredTensor>> {
    let mut archive = zip::ZipArchive::new(File::open(&file.path)?).context(DAMAGED)?;
    let mut places = Places::new();
    let mut pickle = None;
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index).context(DAMAGED)?;
        let place = (entry.data_start().context(DAMAGED)?, entry.size());
        match entry.name().split('/').collect_vec()[..] {
            [_, "data.pkl"] => pickle = Some(place),
            [_, "data", key] => _ = places.insert(key.to_owned(), place),
            [_, "constants.pkl"] => bail!("it is TorchScript; save the model's state_dict, or export it to ONNX"),
            _ => continue,
        }
        ensure!(
            entry.compression() == zip::CompressionMethod::Stored,
            "it has been compressed; save it again with torch.save"
        );
    }
    let (start, len) = pickle.context("it is a zip file of something else; unpack it")?;
    let bytes = read_part(file, start, len)?;
    describe(&Pickle::read(&bytes)?, &places, file.size())
}

/// Three pickles about the format, the object's, one with the storages' keys, and then each storage after its length.
fn read_legacy(file: &OpenFile) -> Result<IndexMap<String, StoredTensor>> {
    let bytes = read_part(file, 0, file.size().min(MAX_PICKLE_BYTES / 4))?;
    let mut rest = &bytes[..];
    for _ in 0..3 {
        Pickle::read_next(&mut rest)?;
    }
    let pickle = Pickle::read_next(&mut rest)?;
    let keys = Pickle::read_next(&mut rest)?;
    let dtypes: HashMap<String, Dtype> =
        pickle.references().filter_map(|reference| storage(&pickle, reference)).collect();

    let mut places = Places::new();
    let mut start = (bytes.len() - rest.len()) as u64;
    for &key in keys.items(keys.root).context(DAMAGED)? {
        let key = keys.text(key).context(DAMAGED)?;
        let count: u64 = bytemuck::pod_read_unaligned(&read_part(file, start, 8)?);
        let len = count.saturating_mul(dtypes.get(&key).context(DAMAGED)?.bitsize() as u64 / 8);
        places.insert(key, (start + 8, len));
        start = (start + 8).saturating_add(len);
    }
    describe(&pickle, &places, file.size())
}

/// The key and the type of a storage, from what the pickle refers to it by.
fn storage(pickle: &Pickle<'_>, reference: ObjectId) -> Option<(String, Dtype)> {
    let &[_, class, key, ..] = pickle.items(reference)? else { return None };
    let dtype = match pickle.global(class)? {
        "FloatStorage" => Dtype::F32,
        "DoubleStorage" => Dtype::F64,
        "HalfStorage" => Dtype::F16,
        "BFloat16Storage" => Dtype::BF16,
        "LongStorage" => Dtype::I64,
        "IntStorage" => Dtype::I32,
        "ShortStorage" => Dtype::I16,
        _ => Dtype::U8,
    };
    Some((pickle.text(key)?, dtype))
}

/// The arguments that a tensor, or a parameter around one, is rebuilt from.
fn tensor_arguments<'a>(pickle: &'a Pickle<'_>, mut id: ObjectId) -> Option<&'a [ObjectId]> {
    if let ("_rebuild_parameter" | "_rebuild_parameter_with_state", &[tensor, ..], _) = pickle.call(id)? {
        id = tensor;
    }
    let ("_rebuild_tensor" | "_rebuild_tensor_v2", arguments, _) = pickle.call(id)? else { return None };
    Some(arguments)
}

fn stored_tensor(pickle: &Pickle<'_>, id: ObjectId, places: &Places, file_size: u64) -> Option<StoredTensor> {
    let &[reference, offset, shape, strides, ..] = tensor_arguments(pickle, id)? else { return None };
    let size = |&id: &ObjectId| usize::try_from(pickle.int(id)?).ok();
    let shape: Vec<usize> = pickle.items(shape)?.iter().map(size).collect::<Option<_>>()?;
    let strides: Vec<usize> = pickle.items(strides)?.iter().map(size).collect::<Option<_>>()?;
    let (key, dtype) = storage(pickle, pickle.reference(reference)?)?;
    let &(start, available) = places.get(&key)?;

    let count = shape.iter().try_fold(1_usize, |count, &side| count.checked_mul(side))?;
    let mut span = usize::from(count > 0);
    for (side, stride) in shape.iter().zip(&strides).filter(|_| count > 0) {
        span = span.checked_add((side - 1).checked_mul(*stride)?)?;
    }
    let width = dtype.bitsize() / 8;
    let skipped = size(&offset)?.checked_mul(width)? as u64;
    let bytes = span.checked_mul(width)?;
    let is_within = skipped.checked_add(bytes as u64)? <= available && start.checked_add(available)? <= file_size;
    // A stride of zero repeats values, with which a small file could ask for any amount of memory.
    let is_sound = is_within && shape.len() == strides.len() && count as u64 <= file_size;
    let layout = shape.iter().copied().zip(strides).collect();
    is_sound.then(|| StoredTensor { dtype, shape, start: start + skipped, bytes, layout: Some(layout) })
}

/// Adds the tensors of a dictionary, or of a whole module that was pickled.
fn collect(
    pickle: &Pickle<'_>,
    id: ObjectId,
    path: &mut Vec<String>,
    visits: &mut usize,
    found: &mut StateDict,
) -> Result<()> {
    *visits += 1;
    ensure!(path.len() <= MAX_DEPTH && *visits <= MAX_VISITS, "its modules are nested too deeply");
    let attributes = pickle.call(id).and_then(|(_, _, state)| state);
    let holders = match attributes {
        Some(state) => ["_parameters", "_buffers", "_modules"].map(|key| pickle.entry(state, key)).into(),
        None => vec![Some(id)],
    };
    for (name, value) in holders.into_iter().flatten().flat_map(|holder| pickle.entries(holder)) {
        path.push(name);
        if tensor_arguments(pickle, value).is_some() {
            found.insert(path.join("."), value);
        } else if attributes.is_some() {
            collect(pickle, value, path, visits, found)?;
        }
        path.pop();
    }
    Ok(())
}

/// The whole file if it is a state_dict, and otherwise its one entry that is.
fn state_dict(pickle: &Pickle<'_>) -> Result<StateDict> {
    let mut visits = 0;
    let mut tensors_of = |id: ObjectId| {
        let mut found = StateDict::new();
        collect(pickle, id, &mut Vec::new(), &mut visits, &mut found)?;
        anyhow::Ok(Some(found).filter(|found| found.keys().any(|name| name == "weight" || name.ends_with(".weight"))))
    };
    if let Some(whole) = tensors_of(pickle.root)? {
        return Ok(whole);
    }
    let mut candidates = IndexMap::new();
    for (key, value) in pickle.entries(pickle.root) {
        candidates.extend(tensors_of(value)?.map(|found| (key, found)));
    }
    let usual = WEIGHTS_KEYS.iter().find_map(|key| candidates.get_index_of(*key));
    ensure!(
        usual.is_some() || candidates.len() <= 1,
        "it holds several sets of weights ({}); save the one that you want on its own",
        text::plain(&candidates.keys().join(", "))
    );
    let (_, found) = candidates.swap_remove_index(usual.unwrap_or(0)).context("it holds no state_dict")?;
    Ok(found)
}

fn describe(pickle: &Pickle<'_>, places: &Places, file_size: u64) -> Result<IndexMap<String, StoredTensor>> {
    let mut tensors = IndexMap::new();
    for (name, id) in state_dict(pickle)? {
        tensors.insert(name, stored_tensor(pickle, id, places, file_size).context(DAMAGED)?);
    }
    Ok(tensors)
}
