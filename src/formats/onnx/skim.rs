//! Reads an ONNX file without its large initializers, which stay in the file until they are asked for.

use anyhow::{Context, Result, ensure};
use prost::Message;
use prost::encoding::{self, WireType};

use super::proto::{DAMAGED, Entry};
use crate::disk::OpenFile;

/// The location that stands for the model's own file.
pub const OWN_FILE: &str = "";
/// From the model to its graph, to an initializer, and to that one's raw values.
const TAGS_TO_VALUES: [u32; 3] = [7, 5, 9];
const EXTERNAL_DATA_TAG: u32 = 13;
/// Anything shorter is cheaper to read than to step over.
const LARGE: u64 = 16 << 10;
/// A key and a length take no more than two varints.
const MOST_HEADER_BYTES: u64 = 20;

/// The model, with each large run of values replaced by external data that points back into the file.
pub fn skim(file: &OpenFile) -> Result<Vec<u8>> {
    let mut skimmer = Skimmer { file, window: Vec::new(), window_start: 0 };
    skimmer.message(0, file.size(), &TAGS_TO_VALUES)
}

struct Skimmer<'a> {
    file: &'a OpenFile,
    window: Vec<u8>,
    window_start: u64,
}

impl Skimmer<'_> {
    fn bytes(&mut self, start: u64, end: u64) -> Result<&[u8]> {
        if start < self.window_start || end > self.window_start + self.window.len() as u64 {
            self.window.resize((end.max(start + LARGE).min(self.file.size()) - start) as usize, 0);
            self.window_start = start;
            self.file.read_at(start, &mut self.window)?;
        }
        Ok(&self.window[(start - self.window_start) as usize..][..(end - start) as usize])
    }

    /// The fields from `start` to `end`. It steps into the large ones that have the first of `tags`.
    fn message(&mut self, mut start: u64, end: u64, tags: &[u32]) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        while start < end {
            let (tag, header_len, body_len) =
                field_header(self.bytes(start, end.min(start + MOST_HEADER_BYTES))?).context(DAMAGED)?;
            let body = start + header_len;
            ensure!(body_len <= end - body, DAMAGED);
            let next = body + body_len;
            match tags {
                [values] if *values == tag && body_len >= LARGE => {
                    for (key, value) in [
                        ("location", OWN_FILE.to_owned()),
                        ("offset", body.to_string()),
                        ("length", body_len.to_string()),
                    ] {
                        let entry = Entry { key: key.to_owned(), value: value.into() };
                        encoding::bytes::encode(EXTERNAL_DATA_TAG, &entry.encode_to_vec(), &mut out);
                    }
                }
                [outer, inner @ ..] if *outer == tag && body_len >= LARGE => {
                    encoding::bytes::encode(tag, &self.message(body, next, inner)?, &mut out);
                }
                _ => out.extend_from_slice(self.bytes(start, next)?),
            }
            start = next;
        }
        Ok(out)
    }
}

/// A field's tag, the length of what comes before its body, and the length of that body.
fn field_header(bytes: &[u8]) -> Option<(u32, u64, u64)> {
    let mut rest = bytes;
    let (tag, wire_type) = encoding::decode_key(&mut rest).ok()?;
    let body_len = match wire_type {
        WireType::Varint => encoding::decode_varint(&mut rest).map(|_| 0).ok()?,
        WireType::LengthDelimited => encoding::decode_varint(&mut rest).ok()?,
        WireType::ThirtyTwoBit => 4,
        WireType::SixtyFourBit => 8,
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some((tag, (bytes.len() - rest.len()) as u64, body_len))
}
