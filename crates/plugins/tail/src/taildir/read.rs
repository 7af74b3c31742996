//! One log's turn at being read.
//!
//! Nothing is kept between the turns of a plain file: an unfinished event is read again, so that
//! any number of files cost no buffers.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use bytes::Buf;
use flowctl_codec::framing::{Flush, Framed, Framer};
use flowctl_event::Batch;

use super::Settings;
use super::log::{Form, Log, LogId};
use super::tailer::Tailer;
use crate::CHUNK;
use crate::board::Note;
use crate::content::{self, Compression, Events, HEAD, Peek};
use crate::file::{read_at, skip_zeros, trim_zeros};
use crate::fingerprint::TAIL;

/// Counts the last lines that were delivered without having ended in a newline.
const UNTERMINATED_LINES: &str = "unterminated_lines";

/// How long a rotated file must be quiet before its unfinished last line counts as complete.
const RETIRE_ROTATED: Duration = Duration::from_secs(5);
/// The same for a deleted file, which is then closed, and for `--once`.
const RETIRE_SOON: Duration = Duration::from_secs(1);
/// When to try again after an error, or to see whether zeros have become text.
const RETRY: Duration = Duration::from_secs(1);
/// An unfinished line of this size is read again only once it may be complete.
const LONG_LINE: u64 = 16 << 10;

/// Where a turn left a log.
enum State {
    MoreToRead,
    CaughtUp,
    /// A multiline record is complete if nothing is written for this long.
    Record(Duration),
    /// A line lacks its newline. It counts as complete after this long, if ever.
    Fragment(Option<Duration>),
    /// The file ends in zeros, in place of text that is still to come.
    Zeros,
    Stopped(Note),
    /// Something must be found out that only a survey can.
    NeedsSurvey,
    /// The file holds other content now.
    Replaced,
    /// Another archive is being read.
    InLine,
}

type Turn = io::Result<(Option<Framed>, State)>;

impl Tailer {
    pub fn take_turn(&mut self, id: LogId) -> Option<Batch> {
        let turn = match self.logs.get(id).filter(|log| !log.is_missing()) {
            None => Ok((None, State::Replaced)),
            Some(log) if log.identity.form == Form::Plain => self.read_plain(id),
            Some(_) => self.read_archive(id),
        };
        let (framed, state) = turn.unwrap_or_else(|error| (None, self.after_error(id, &error)));
        let batch = framed.zip(self.logs.get(id)).map(|(framed, log)| {
            self.settings.headers.label(framed, &log.place.name, log.origin(self.data_dir_id))
        });
        if batch.is_some() {
            self.logs.mark_unsaved(id);
        }
        if !matches!(state, State::MoreToRead) {
            self.unpacking.take_if(|(unpacked, _)| *unpacked == id);
        }
        if self.unpacking.is_none()
            && let Some(next) = self.archives.pop_front()
        {
            self.logs.turns.queue(next);
        }
        self.end_turn(id, state);
        batch
    }

    fn after_error(&mut self, id: LogId, error: &io::Error) -> State {
        if error.kind() == io::ErrorKind::NotFound {
            return State::NeedsSurvey;
        }
        // A damaged archive stays damaged, but the system's errors may pass.
        if error.raw_os_error().is_some() && !self.once {
            self.logs.turns.queue_at(id, Instant::now() + RETRY);
        }
        if let Some(log) = self.logs.get_mut(id) {
            log.handle = None;
            if log.is_deleted {
                return State::Replaced;
            }
        }
        State::Stopped(error.into())
    }

    fn end_turn(&mut self, id: LogId, state: State) {
        let Some(log) = self.logs.get_mut(id).filter(|log| !log.is_missing()) else { return };
        log.rest();
        let (offset, held, is_deleted) = (log.offset, log.behind(), log.is_deleted);
        let until_closed = RETIRE_SOON.checked_sub(log.quiet_since.elapsed());
        let is_unfinished = matches!(state, State::MoreToRead | State::Record(_) | State::InLine);
        self.logs.turns.release(id, if is_unfinished { offset } else { u64::MAX });
        let (wait, note) = match state {
            State::MoreToRead => (Some(Duration::ZERO), None),
            State::InLine => (None, None),
            State::Record(wait) => (Some(wait), Some(Note::waiting("the last record may go on"))),
            State::Fragment(wait) => {
                (wait, Some(Note::Waiting(format!("the last {held} bytes lack a newline").into())))
            }
            State::NeedsSurvey => return self.survey_in(Duration::ZERO),
            State::Replaced => return self.lose(id),
            _ if is_deleted && until_closed.is_some() && !self.once => (until_closed, None),
            _ if is_deleted => return self.lose(id),
            State::CaughtUp => (None, None),
            State::Zeros => {
                ((!self.once).then_some(RETRY), Some(Note::waiting("it ends in zeros")))
            }
            State::Stopped(note) => (None, Some(note)),
        };
        match wait {
            Some(Duration::ZERO) => self.logs.turns.queue(id),
            Some(wait) => self.logs.turns.queue_at(id, Instant::now() + wait),
            None => {}
        }
        if let Some(log) = self.logs.get(id) {
            self.logs.show(log, self.behind(log), note);
        }
    }

    /// Estimates the rest of an archive from how well the part that was read was compressed.
    fn behind(&self, log: &Log) -> u64 {
        match &self.unpacking {
            Some((id, events))
                if *id == log.id && log.identity.form == (Form::Archive { len: None }) =>
            {
                let raw_offset = events.content.raw_offset().max(1);
                let left = log.identity.stamp.len.saturating_sub(raw_offset);
                (left as f64 / raw_offset as f64 * log.offset as f64) as u64 + 1
            }
            _ => log.behind(),
        }
    }

    fn read_plain(&mut self, id: LogId) -> Turn {
        let Some(log) = self.logs.get_mut(id) else { return Ok((None, State::Replaced)) };
        let Settings { framing, .. } = &*self.settings;
        let (file, stat) = log.open()?;
        let len = stat.stamp.len;
        if log.is_blank() {
            return Ok((None, look_at_blank(&file)?));
        }
        let mut end = if self.once { len.min(*log.limit.get_or_insert(len)) } else { len };
        let mut quiet = if stat.stamp == log.identity.stamp {
            log.quiet_since.elapsed()
        } else {
            Duration::ZERO
        };
        if self.once {
            quiet = quiet.max(stat.stamp.modified.age());
        }
        let retire_after = match (self.once, log.is_deleted, log.place.is_rotated) {
            (true, ..) if end < len => None,
            (true, ..) | (_, true, _) => Some(RETIRE_SOON),
            (.., is_rotated) => is_rotated.then_some(RETIRE_ROTATED),
        };
        let flush = match (retire_after, framing.timeout()) {
            (Some(retire_after), _) if quiet >= retire_after => Flush::Everything,
            (_, Some(timeout)) if quiet >= timeout && end == len => Flush::Record,
            _ => Flush::Nothing,
        };
        let until_retired = retire_after.map(|wait| wait.saturating_sub(quiet));
        if flush == Flush::Nothing && is_still_unfinished(log, &file, end, framing.max_size())? {
            return match log.refresh()? {
                true => Ok((None, State::Fragment(until_retired))),
                false => Ok((None, State::Replaced)),
            };
        }

        let mut wanted = CHUNK as u64;
        loop {
            // The bytes before the offset are read too, for the fingerprint.
            let offset = log.offset.min(end);
            let start = if offset <= HEAD as u64 { 0 } else { offset - TAIL as u64 };
            let mut window = read_at(&file, start, (end.min(offset + wanted) - start) as usize)?;
            // Checked after the read, so that a truncation at any moment before is noticed.
            let head = read_at(&file, 0, HEAD)?;
            if !log.verify(&file, &head, stat.stamp)? || (window.len() as u64) < offset - start {
                return Ok((None, State::Replaced));
            }
            if let Some(note) = (offset == 0).then(|| content::refusal(framing, &head)).flatten() {
                return Ok((None, State::Stopped(note)));
            }
            let mut framer = Framer::resume(framing, offset, &head);
            let zero_unit = if framer.is_utf16() { &[0, 0][..] } else { &[0] };
            let window_end = start + window.len() as u64;
            let ends_in_zeros = window_end > offset
                && window.ends_with(zero_unit)
                && skip_zeros(&file, window_end)?.is_none();
            if ends_in_zeros {
                let text = trim_zeros(&window).len().next_multiple_of(zero_unit.len());
                window.truncate(text.max((offset - start) as usize));
                end = start + window.len() as u64;
            }
            let is_at_end = offset + wanted >= end;
            log.identity.print.observe(start, &window);

            let mut input = content::into_buffer(window);
            input.advance((offset - start) as usize);
            let flush = if is_at_end { flush } else { Flush::Nothing };
            if flush == Flush::Everything && framer.ends_inside_a_line(&input) {
                self.reporter.count(UNTERMINATED_LINES, 1);
                let path = &log.place.path;
                self.reporter.info(format_args!(
                    "{path:?} does not end in a newline; its last line is delivered as it is"
                ));
            }
            let framed = framer.take(&mut input, flush, &self.reporter);
            (log.offset, log.searched) = (framer.offset(), 0);
            let state = match (framer.timeout(), until_retired) {
                _ if !is_at_end && framed.is_none() => {
                    wanted *= 2;
                    continue;
                }
                _ if !is_at_end => State::MoreToRead,
                (Some(_), None) if self.once => {
                    State::Stopped(Note::waiting("the last record is being written"))
                }
                (Some(timeout), _) => State::Record(
                    timeout.saturating_sub(quiet).min(until_retired.unwrap_or(timeout)),
                ),
                _ if ends_in_zeros && (input.is_empty() || until_retired.is_none()) => State::Zeros,
                _ if input.is_empty() => State::CaughtUp,
                _ => {
                    log.searched = if ends_in_zeros { 0 } else { end };
                    State::Fragment(until_retired)
                }
            };
            return Ok((framed, state));
        }
    }

    fn read_archive(&mut self, id: LogId) -> Turn {
        let Some(log) = self.logs.get_mut(id) else { return Ok((None, State::Replaced)) };
        let framing = &self.settings.framing;
        if !log.refresh()? {
            return Ok((None, State::Replaced));
        }
        if log.behind() == 0 {
            return Ok((None, State::CaughtUp));
        }
        let events = match &mut self.unpacking {
            Some((unpacked, events)) if *unpacked == id => events,
            Some(_) => {
                self.archives.push_back(id);
                return Ok((None, State::InLine));
            }
            free => {
                let peek = Peek::new(log.open()?.0)?;
                if let Some(note) = content::refusal(framing, &peek.head) {
                    return Ok((None, State::Stopped(note)));
                }
                let events = Events::new(&peek, log.identity.stamp.len, log.offset, framing)?;
                &mut free.insert((id, events)).1
            }
        };
        let framed = events.next(&mut log.identity.print, &self.reporter)?;
        log.offset = events.framer.offset();
        if !events.has_ended {
            return Ok((framed, State::MoreToRead));
        }
        log.identity.form = Form::Archive { len: Some(log.offset) };
        self.logs.mark_unsaved(id);
        Ok((framed, State::CaughtUp))
    }

    /// A survey follows, to look for the log's copy and at what its file holds now.
    pub fn lose(&mut self, id: LogId) {
        self.logs.lose(id);
        self.survey_in(Duration::ZERO);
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
fn is_still_unfinished(log: &mut Log, file: &File, end: u64, max_size: usize) -> io::Result<bool> {
    let is_long = log.searched >= log.offset + LONG_LINE;
    if !is_long || end < log.searched || end > log.offset + max_size as u64 {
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
