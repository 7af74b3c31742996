//! The messages inside the frames: the handshake, Flume's two calls, and their answers.

use bytes::Bytes;
use flowctl_codec::avro::{Error, EventDecoder, Reader, put_bytes, put_long};
use flowctl_plugin::event::Batch;

const PROTOCOL: &str = include_str!("protocol.json");
/// The MD5 of [`PROTOCOL`]. Peers cache the text under it, so the two must change together.
const PROTOCOL_HASH: [u8; 16] = 0x2795_e6d1_f0c1_f386_7ed0_97ae_1e56_1f1b_u128.to_be_bytes();

const APPEND: &[u8] = b"append";
const APPEND_BATCH: &[u8] = b"appendBatch";

// Values that are encoded as one byte.
const NULL: u8 = 0;
const NOT_NULL: u8 = 2;
const EMPTY_MAP: u8 = 0;
const MATCH_BOTH: u8 = 0;
const MATCH_CLIENT: u8 = 2;
const STATUS_OK: u8 = 0;
const STATUS_FAILED: u8 = 2;
const NO_ERROR: u8 = 0;
const ERROR: u8 = 1;
/// The first branch of the union of a message's errors, which is a string.
const SYSTEM_ERROR: u8 = 0;

/// Starts a client's first call. With the text in it, no server asks for a second try.
pub fn put_greeting(out: &mut Vec<u8>) {
    out.extend(PROTOCOL_HASH);
    out.push(NOT_NULL);
    put_bytes(PROTOCOL.as_bytes(), out);
    out.extend(PROTOCOL_HASH);
    out.push(NULL);
}

/// Reads a client's handshake, and returns the server's.
///
/// The client's protocol is taken to be Flume's, which has never changed. That saves the round
/// trip that would ask for its text.
pub fn answer_greeting(reader: &mut Reader) -> Result<Vec<u8>, Error> {
    reader.fixed(PROTOCOL_HASH.len())?;
    if reader.is_present()? {
        reader.bytes()?;
    }
    let knows_the_server = reader.fixed(PROTOCOL_HASH.len())? == PROTOCOL_HASH;
    if reader.is_present()? {
        reader.skip_map()?;
    }
    if knows_the_server {
        return Ok(vec![MATCH_BOTH, NULL, NULL, NULL]);
    }
    let mut out = vec![MATCH_CLIENT, NOT_NULL];
    put_bytes(PROTOCOL.as_bytes(), &mut out);
    out.push(NOT_NULL);
    out.extend(PROTOCOL_HASH);
    out.push(NULL);
    Ok(out)
}

/// Reads a server's handshake, which must accept the client's protocol.
pub fn read_greeting(reader: &mut Reader) -> Result<(), Error> {
    if !matches!(reader.fixed(1)?, [MATCH_BOTH | MATCH_CLIENT]) {
        return Err(Error::OutOfRange);
    }
    if reader.is_present()? {
        reader.bytes()?;
    }
    if reader.is_present()? {
        reader.fixed(PROTOCOL_HASH.len())?;
    }
    if reader.is_present()? {
        reader.skip_map()?;
    }
    Ok(())
}

/// What precedes `count` events in a call of `appendBatch`. [`END_OF_EVENTS`] follows them.
pub fn put_call(count: usize, out: &mut Vec<u8>) {
    out.push(EMPTY_MAP);
    put_bytes(APPEND_BATCH, out);
    if count > 0 {
        put_long(count as i64, out);
    }
}

pub const END_OF_EVENTS: u8 = 0;

/// Why a call is refused whole.
#[derive(Debug, thiserror::Error)]
pub enum BadCall {
    #[error("only `append` and `appendBatch` can be called")]
    UnknownName,
    #[error("there are bytes after the last event")]
    Surplus,
    #[error(transparent)]
    Avro(#[from] Error),
}

/// The events of the call that `reader` has reached in `message`. `None` for the call without a
/// name, which asks only for the handshake.
pub fn read_call(mut reader: Reader, message: &Bytes) -> Result<Option<Batch>, BadCall> {
    reader.skip_map()?;
    let mut events = EventDecoder::default();
    match reader.bytes()? {
        b"" => return Ok(None),
        APPEND => events.read(&mut reader)?,
        APPEND_BATCH => reader.array(|reader| events.read(reader))?,
        _ => return Err(BadCall::UnknownName),
    }
    // A count that is too low would otherwise have part of a batch confirmed as all of it.
    if !reader.rest().is_empty() {
        return Err(BadCall::Surplus);
    }
    Ok(Some(events.finish(message.clone())?))
}

#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    Ok,
    /// No event was taken. Flume says this both when it is full and when a call is too large.
    Failed,
    Error(String),
}

impl Answer {
    pub fn put(&self, out: &mut Vec<u8>) {
        out.push(EMPTY_MAP);
        match self {
            Self::Ok => out.extend([NO_ERROR, STATUS_OK]),
            Self::Failed => out.extend([NO_ERROR, STATUS_FAILED]),
            Self::Error(cause) => {
                out.extend([ERROR, SYSTEM_ERROR]);
                put_bytes(cause.as_bytes(), out);
            }
        }
    }

    pub fn read(reader: &mut Reader) -> Result<Self, Error> {
        reader.skip_map()?;
        match reader.fixed(2)? {
            [NO_ERROR, STATUS_OK] => Ok(Self::Ok),
            [NO_ERROR, _] => Ok(Self::Failed),
            [ERROR, SYSTEM_ERROR] => {
                Ok(Self::Error(String::from_utf8_lossy(reader.bytes()?).into()))
            }
            _ => Err(Error::OutOfRange),
        }
    }
}
