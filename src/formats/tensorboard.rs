//! TensorBoard's event files: protocol buffers, each framed with its length and checksums.

use prost::Message;

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    session_log: Option<SessionLog>,
}

#[derive(Message)]
struct SessionLog {
    #[prost(int32, tag = "1")]
    status: i32,
}

const SESSION_START: i32 = 1;
/// A record's length, and the checksums of that and of its body.
const FRAME_BYTES: usize = 8 + 4 + 4;

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    value: Option<f32>,
}

fn framed(event: &Event, out: &mut Vec<u8>) {
    let body = event.encode_to_vec();
    for part in [&(body.len() as u64).to_le_bytes()[..], &body] {
        out.extend(part);
        out.extend(crc32c::crc32c(part).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes());
    }
}

/// What a file starts with. Times are seconds since 1970.
pub fn begin(wall_time: f64, out: &mut Vec<u8>) {
    framed(&Event { wall_time, file_version: Some("brain.Event:2".to_owned()), ..Event::default() }, out);
}

pub fn scalars(wall_time: f64, step: u64, values: impl IntoIterator<Item = (String, f32)>, out: &mut Vec<u8>) {
    let values = values.into_iter().map(|(tag, value)| Scalar { tag, value: Some(value) }).collect();
    framed(&Event { wall_time, step: step as i64, summary: Some(Summary { values }), ..Event::default() }, out);
}

/// Tells a reader to forget what it has read from `step` on.
pub fn restart(wall_time: f64, step: u64, out: &mut Vec<u8>) {
    let session_log = Some(SessionLog { status: SESSION_START });
    let event = Event { wall_time, step: step as i64, session_log, ..Event::default() };
    // TensorBoard takes the first start that it sees for the run's own, and forgets nothing at that one.
    framed(&event, out);
    framed(&event, out);
}

/// The bytes that the whole records take. A kill may have left part of one after them.
pub fn whole_len(bytes: &[u8]) -> usize {
    let mut whole = 0;
    while let Some(len) = bytes[whole..].first_chunk() {
        let record = (u64::from_le_bytes(*len) as usize).saturating_add(FRAME_BYTES);
        if record > bytes.len() - whole {
            break;
        }
        whole += record;
    }
    whole
}
