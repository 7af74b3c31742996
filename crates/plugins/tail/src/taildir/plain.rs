//! Reads a chunk of a plain file.
//!
//! Nothing is kept between turns: an unfinished event is read again, so that any number of files
//! cost no buffers.

use std::fs::File;
use std::io;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use flowctl_codec::framing::{Flush, Framer, Framing};
use flowctl_plugin::Reporter;

use super::log::Log;
use super::turn::{State, Turn};
use crate::CHUNK;
use crate::board::Note;
use crate::content::{self, Compression, HEAD};
use crate::file::{Stamp, read_at, skip_zeros, trim_zeros};
use crate::fingerprint::TAIL;

/// Counts the last lines that were delivered without having ended in a newline.
const UNTERMINATED_LINES: &str = "unterminated_lines";

/// How long a rotated file must be quiet before its unfinished last line counts as complete.
const RETIRE_ROTATED: Duration = Duration::from_secs(5);
/// The same for a deleted file, which is then closed, and for `--once`.
pub const RETIRE_SOON: Duration = Duration::from_secs(1);
/// An unfinished line of this size is read again only once it may be complete.
const LONG_LINE: u64 = 16 << 10;

pub fn read(log: &mut Log, framing: &Framing, once: bool, reporter: &Reporter) -> Turn {
    let (file, stat) = log.open()?;
    if log.is_blank() {
        return Ok((None, look_at_blank(&file)?));
    }
    let ending = Ending::of(log, stat.stamp, framing, once);
    if ending.flush() == Flush::Nothing && is_still_unfinished(log, &file, ending.at, framing)? {
        let state = if log.refresh()? { State::Fragment(ending.line_in) } else { State::Replaced };
        return Ok((None, state));
    }
    let mut wanted = CHUNK as u64;
    loop {
        let mut chunk = match Chunk::read(log, &file, stat.stamp, (wanted, ending.at), framing)? {
            Ok(chunk) => chunk,
            Err(state) => return Ok((None, state)),
        };
        let flush = if chunk.is_last { ending.flush() } else { Flush::Nothing };
        if flush == Flush::Everything && chunk.framer.ends_inside_a_line(&chunk.input) {
            reporter.count(UNTERMINATED_LINES, 1);
            reporter.info(format_args!(
                "{:?} does not end in a newline; its last line is delivered as it is",
                log.place.path
            ));
        }
        let framed = chunk.framer.take(&mut chunk.input, flush, reporter);
        if framed.is_none() && !chunk.is_last {
            wanted *= 2;
            continue;
        }
        let state = chunk.state(&ending);
        let is_text_fragment = matches!(state, State::Fragment(_)) && !chunk.ends_in_zeros;
        log.offset = chunk.framer.offset();
        log.searched = if is_text_fragment { ending.at } else { 0 };
        return Ok((framed, state));
    }
}

/// Where reading stops, and how much more silence completes what is unfinished there.
struct Ending {
    at: u64,
    record_in: Option<Duration>,
    line_in: Option<Duration>,
}

impl Ending {
    fn of(log: &mut Log, stamp: Stamp, framing: &Framing, once: bool) -> Self {
        let at = if once { stamp.len.min(*log.limit.get_or_insert(stamp.len)) } else { stamp.len };
        if at < stamp.len {
            return Self { at, record_in: None, line_in: None };
        }
        let is_unchanged = stamp == log.identity.stamp;
        let mut quiet = if is_unchanged { log.quiet_since.elapsed() } else { Duration::ZERO };
        // The file's own time may come from another machine's clock, so only `--once` relies on it.
        if once {
            quiet = quiet.max(stamp.modified.age());
        }
        let retire_after = match once || log.is_deleted {
            true => Some(RETIRE_SOON),
            false => log.place.is_rotated.then_some(RETIRE_ROTATED),
        };
        let left = |wait: Duration| wait.saturating_sub(quiet);
        Self { at, record_in: framing.timeout().map(left), line_in: retire_after.map(left) }
    }

    fn flush(&self) -> Flush {
        match (self.line_in, self.record_in) {
            (Some(Duration::ZERO), _) => Flush::Everything,
            (_, Some(Duration::ZERO)) => Flush::Record,
            _ => Flush::Nothing,
        }
    }
}

/// The bytes from a log's offset on.
struct Chunk {
    input: BytesMut,
    framer: Framer,
    is_last: bool,
    /// The zeros are not in `input`.
    ends_in_zeros: bool,
}

impl Chunk {
    /// Reads `wanted` bytes, but not beyond `end`, if the file still holds the log.
    fn read(
        log: &mut Log,
        file: &File,
        stamp: Stamp,
        (wanted, end): (u64, u64),
        framing: &Framing,
    ) -> io::Result<Result<Self, State>> {
        // Some bytes before the offset are read too, for the fingerprint.
        let offset = log.offset.min(end);
        let start = if offset <= HEAD as u64 { 0 } else { offset - TAIL as u64 };
        let overlap = (offset - start) as usize;
        let mut window = read_at(file, start, overlap + wanted.min(end - offset) as usize)?;
        // Checked after the read, so that a truncation at any moment before is noticed.
        let head = read_at(file, 0, HEAD)?;
        if !log.verify(file, &head, stamp)? || window.len() < overlap {
            return Ok(Err(State::Replaced));
        }
        if offset == 0
            && let Some(note) = content::refusal(framing, &head)
        {
            return Ok(Err(State::Stopped(note)));
        }
        let framer = Framer::resume(framing, offset, &head);
        let zero: &[u8] = if framer.is_utf16() { &[0, 0] } else { &[0] };
        let ends_in_zeros = window[overlap..].ends_with(zero)
            && skip_zeros(file, start + window.len() as u64)?.is_none();
        if ends_in_zeros {
            window.truncate(trim_zeros(&window).len().next_multiple_of(zero.len()).max(overlap));
        }
        log.identity.print.observe(start, &window);
        let mut input = content::into_buffer(window);
        input.advance(overlap);
        let is_last = ends_in_zeros || offset + wanted >= end;
        Ok(Ok(Self { input, framer, is_last, ends_in_zeros }))
    }

    /// Where the log stands, once the events were taken.
    fn state(&self, &Ending { record_in, line_in, .. }: &Ending) -> State {
        if !self.is_last {
            State::MoreToRead
        } else if self.framer.timeout().is_some() {
            let wait = record_in.into_iter().chain(line_in).min();
            wait.map_or(
                State::Stopped(Note::waiting("the last record is being written")),
                State::Record,
            )
        } else if self.ends_in_zeros && (self.input.is_empty() || line_in.is_none()) {
            State::Zeros
        } else if self.input.is_empty() {
            State::CaughtUp
        } else {
            State::Fragment(line_in)
        }
    }
}

/// A blank log's file is empty, is all zeros, or has gained content that a survey must see first.
fn look_at_blank(file: &File) -> io::Result<State> {
    Ok(if Compression::is_undecided(&read_at(file, 0, HEAD)?) {
        State::CaughtUp
    } else if skip_zeros(file, 0)?.is_none() {
        State::Zeros
    } else {
        State::NeedsSurvey
    })
}

/// Looks only at the new bytes of a long line, so that one that grows slowly takes linear time.
fn is_still_unfinished(
    log: &mut Log,
    file: &File,
    end: u64,
    framing: &Framing,
) -> io::Result<bool> {
    let is_long = log.searched >= log.offset + LONG_LINE;
    if !is_long || end < log.searched || end > log.offset + framing.max_size() as u64 {
        return Ok(false);
    }
    // In UTF-16, the first byte of the newline may be there already.
    let new = read_at(file, log.searched - 1, (end - log.searched) as usize + 1)?;
    if new.contains(&b'\n') || new.ends_with(&[0]) {
        return Ok(false);
    }
    log.searched = end;
    Ok(true)
}
