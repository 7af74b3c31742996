//! What the source remembers about one connection, across edits too.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use flowctl_codec::avro::Reader;
use flowctl_plugin::net::zlib;
use flowctl_plugin::{Decoded, Reporter, Result};

use crate::Compression;
use crate::frame::{self, Frame};
use crate::incoming::Incoming;
use crate::rpc::{self, Answer};

/// The counter of calls that were answered with an error.
const BAD_REQUESTS: &str = "bad_requests";

/// What any connection may have inflated, however much the others have.
const SMALL_REQUEST_BYTES: usize = 64 << 10;

pub struct Session {
    pub incoming: Incoming,
    is_greeted: bool,
    inflated_by_all: Arc<AtomicUsize>,
    /// This connection's part of `inflated_by_all`.
    inflated: usize,
}

impl Session {
    pub fn new(compression: Compression, inflated_by_all: Arc<AtomicUsize>) -> Self {
        let incoming = Incoming::new(compression);
        Self { incoming, is_greeted: false, inflated_by_all, inflated: 0 }
    }

    /// Notes how much this connection holds, and returns whether it may.
    pub fn account(&mut self, limit_for_all: usize) -> bool {
        let before = std::mem::replace(&mut self.inflated, self.incoming.inflated_bytes());
        let all = self.inflated_by_all.fetch_add(self.inflated, Relaxed) + self.inflated - before;
        self.inflated_by_all.fetch_sub(before, Relaxed);
        all <= limit_for_all || self.inflated <= before.max(SMALL_REQUEST_BYTES)
    }

    pub fn answer(&mut self, frame: Frame, reporter: &Reporter) -> Result<Decoded> {
        let mut reader = Reader::new(&frame.message);
        let mut greeting = None;
        if !std::mem::replace(&mut self.is_greeted, true) {
            greeting = Some(rpc::answer_greeting(&mut reader).map_err(|_| frame::Error::NotAvro)?);
        }
        let is_deflated = self.incoming.is_deflated();
        let reply = |answer| reply(frame.serial, greeting.as_deref(), answer, is_deflated);
        // The inflater may hold further requests, when the listener holds nothing.
        let mut decoded = Decoded { has_more: is_deflated, ..Decoded::default() };
        match rpc::read_call(reader, &frame.message) {
            Ok(None) => decoded.reply = reply(None),
            Ok(batch) => {
                decoded.batch = batch;
                decoded.reply = reply(Some(Answer::Ok));
                decoded.reply_if_full = Some(reply(Some(Answer::Failed)));
            }
            Err(cause) => {
                reporter.incident(BAD_REQUESTS, format_args!("refused a request: {cause}"));
                decoded.reply = reply(Some(Answer::Error(cause.to_string())));
            }
        }
        Ok(decoded)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.inflated_by_all.fetch_sub(self.inflated, Relaxed);
    }
}

/// A reply as it goes on the wire. Only a connection's first has a `greeting`.
///
/// Replies are too small to gain from compression, so they enter the zlib stream as stored blocks.
/// That needs no compressor, and leaves the choice between `OK` and `FAILED` open until the commit.
fn reply(serial: u32, greeting: Option<&[u8]>, answer: Option<Answer>, is_deflated: bool) -> Bytes {
    let mut message = greeting.unwrap_or_default().to_vec();
    answer.inspect(|answer| answer.put(&mut message));
    let frame = [frame::prefix(serial, message.len()), message].concat();
    if !is_deflated {
        return frame.into();
    }
    let header = if greeting.is_some() { &zlib::HEADER[..] } else { &[] };
    [header, &zlib::stored_block(&frame)].concat().into()
}
