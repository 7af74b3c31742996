//! What the source remembers about one connection, across edits too.

use bytes::Bytes;
use flowctl_codec::avro::Reader;
use flowctl_plugin::net::zlib;
use flowctl_plugin::{Decoded, Reporter, Result};

use super::budget::Share;
use crate::Compression;
use crate::frame::{self, Frame};
use crate::incoming::Incoming;
use crate::rpc::{self, Answer};

/// The counter of calls that were answered with an error.
const BAD_REQUESTS: &str = "bad_requests";
/// The listener's counter of calls that found no room.
const REFUSED_FULL: &str = "requests_refused_full";

pub struct Session {
    pub incoming: Incoming,
    share: Share,
    is_greeted: bool,
}

impl Session {
    pub fn new(compression: Compression, share: Share) -> Self {
        Self { incoming: Incoming::new(compression), share, is_greeted: false }
    }

    /// Whether the connection may hold what it has inflated, and `more` bytes.
    pub fn may_hold(&mut self, more: usize, max_request_bytes: usize) -> bool {
        self.share.hold(self.incoming.inflated_bytes() + more, max_request_bytes)
    }

    pub fn answer(
        &mut self,
        frame: Frame,
        max_request_bytes: usize,
        reporter: &Reporter,
    ) -> Result<Decoded> {
        let mut reader = Reader::new(&frame.message);
        let mut greeting = None;
        if !std::mem::replace(&mut self.is_greeted, true) {
            greeting = Some(rpc::answer_greeting(&mut reader).map_err(|_| frame::Error::NotAvro)?);
        }
        let is_deflated = self.incoming.is_deflated();
        let reply = |answer| reply(frame.serial, greeting.as_deref(), answer, is_deflated);
        let as_read = if is_deflated { 0 } else { frame.message.len() };
        // The next call gives back the batch's share, and finds any request already inflated.
        let mut decoded = Decoded { has_more: true, ..Decoded::default() };
        match rpc::read_call(reader, &frame.message) {
            Ok(None) => decoded.reply = reply(None),
            Ok(Some(batch)) if !self.may_hold(batch.weight() - as_read, max_request_bytes) => {
                reporter.count(REFUSED_FULL, 1);
                decoded.reply = reply(Some(Answer::Failed));
            }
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
