//! One log's turn at being read.

use std::io;
use std::time::{Duration, Instant};

use flowctl_codec::framing::Framed;
use flowctl_event::Batch;

use super::log::{Form, Log, LogId};
use super::plain::{self, RETIRE_SOON};
use super::tailer::Tailer;
use crate::board::Note;
use crate::content::{self, Events, Peek};

/// When to try again after an error, or to see whether zeros have become text.
const RETRY: Duration = Duration::from_secs(1);

/// Where a turn left a log.
pub enum State {
    MoreToRead,
    CaughtUp,
    /// A multiline record is complete if nothing is written for this long.
    Record(Duration),
    /// A line lacks its newline. It counts as complete after this long, if ever.
    Fragment(Option<Duration>),
    /// The file ends in zeros, in place of text that is still to come.
    Zeros,
    /// Nothing more can be read, for this reason.
    Stopped(Note),
    /// Something must be found out that only a survey can.
    NeedsSurvey,
    /// The file holds other content now.
    Replaced,
    /// Another archive is being read.
    InLine,
}

pub type Turn = io::Result<(Option<Framed>, State)>;

impl Tailer {
    pub fn take_turn(&mut self, id: LogId) -> Option<Batch> {
        let turn = match self.logs.get_mut(id).filter(|log| !log.is_missing()) {
            None => Ok((None, State::Replaced)),
            Some(log) if log.identity.form == Form::Plain => {
                plain::read(log, &self.settings.framing, self.once, &self.reporter)
            }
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
