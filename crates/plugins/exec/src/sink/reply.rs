//! `confirm: reply`.

use std::sync::Arc;

use flowctl_codec::Format;
use flowctl_event::Batch;
use flowctl_plugin::{Rejection, Reporter, Result, Sink, async_trait};
use tokio::io::BufReader;
use tokio::net::unix::pipe;
use tokio::process::ChildStdout;
use tokio::time::timeout;

use super::{Target, input_pipe};
use crate::child::{Child, GRACE, Stdout};
use crate::log::{read_line, show};

pub struct Conversation {
    target: Arc<Target>,
    reporter: Reporter,
    partner: Option<Partner>,
}

struct Partner {
    child: Child,
    stdin: pipe::Sender,
    answers: BufReader<ChildStdout>,
}

/// How far a batch has been answered.
#[derive(Default)]
struct Tally {
    rows: usize,
    rejected: Vec<Rejection>,
}

/// Why a child cannot go on.
enum Fault {
    Gone,
    Silent,
    Nonsense(String),
}

#[async_trait]
impl Sink for Conversation {
    async fn write(&mut self, batch: &Batch) -> Result<Vec<Rejection>> {
        let program = &self.target.program;
        let mut tally = Tally::default();
        // While each child gets further, the next goes on from there. Starting over would repeat
        // events, and never finish if the child always exits after fewer than a batch holds.
        while tally.rows < batch.len() {
            let (before, is_new) = (tally.rows, self.partner.is_none());
            let mut partner = self.partner.take().map_or_else(|| self.start(), Ok)?;
            let Err(fault) = self.converse(&mut partner, batch, &mut tally).await else {
                self.partner = Some(partner);
                break;
            };
            let ending = partner.child.end().await;
            let message = match &fault {
                Fault::Gone => format!("{program} stopped answering and {ending}"),
                Fault::Silent => format!(
                    "{program} gave no answer in {}; it must print and flush `OK` for each line",
                    self.target.shown_timeout()
                ),
                Fault::Nonsense(what) => format!("{program} {what}"),
            };
            if matches!(fault, Fault::Nonsense(_)) || (is_new && tally.rows == before) {
                return Err(message.into());
            }
            self.reporter.warn(message);
            self.reporter.count(Reporter::POSSIBLY_REPEATED, (batch.len() - tally.rows) as u64);
        }
        Ok(tally.rejected)
    }

    async fn close(&mut self) {
        if let Some(Partner { mut child, stdin, answers: _open }) = self.partner.take() {
            drop(stdin);
            let _ = timeout(GRACE, child.exited()).await;
            child.end().await;
        }
    }
}

impl Conversation {
    pub(super) fn new(target: Arc<Target>, reporter: Reporter) -> Self {
        Self { target, reporter, partner: None }
    }

    fn start(&self) -> Result<Partner> {
        let (theirs, stdin) = input_pipe()?;
        let mut child = Child::spawn(&self.target.program, theirs, Stdout::Piped, &self.reporter)?;
        Ok(Partner { answers: BufReader::new(child.stdout()), child, stdin })
    }

    /// Writes the rows that have no answer yet, while it reads their answers.
    async fn converse(
        &self,
        Partner { stdin, answers, .. }: &mut Partner,
        batch: &Batch,
        tally: &mut Tally,
    ) -> Result<(), Fault> {
        check_nothing_is_said(answers)?;
        let rest = batch.filter(|row| row >= tally.rows);
        let (mut all_written, mut line) = (false, Vec::new());
        // A failed write is not the end: answers to earlier lines may still be on their way.
        let feed = async {
            all_written = self.target.feed(stdin, &rest).await.is_ok();
            std::future::pending().await
        };
        let listen = async {
            for body in rest.bodies() {
                let mut objection = None;
                for _ in 0..self.lines_of(body) {
                    let answer = self.answer(answers, &mut line).await?;
                    objection = objection.or(answer);
                }
                tally.rejected.extend(objection.map(|reason| Rejection::new(tally.rows, reason)));
                tally.rows += 1;
            }
            Ok(())
        };
        tokio::select! {
            biased;
            never = feed => never,
            outcome = listen => outcome?,
        }
        if !all_written || rustix::io::ioctl_fionread(&*stdin).is_ok_and(|unread| unread > 0) {
            return Err(Fault::Nonsense("answered lines that it had not read".into()));
        }
        check_nothing_is_said(answers)
    }

    fn lines_of(&self, body: &[u8]) -> usize {
        match self.target.format {
            Format::Text => 1 + memchr::memchr_iter(b'\n', body).count(),
            Format::Json => 1,
        }
    }

    /// Reads one answer, and gives the reason if it is a rejection.
    async fn answer(
        &self,
        answers: &mut BufReader<ChildStdout>,
        line: &mut Vec<u8>,
    ) -> Result<Option<String>, Fault> {
        let read = timeout(self.target.timeout, read_line(answers, line)).await;
        if !read.map_err(|_| Fault::Silent)?.unwrap_or(false) {
            return Err(Fault::Gone);
        }
        match (&line[..], line.strip_prefix(b"REJECT ")) {
            (b"OK", _) => Ok(None),
            (b"REJECT", _) => Ok(Some(format!("{} rejected it", self.target.program))),
            (_, Some(reason)) => Ok(Some(show(reason, &self.reporter))),
            (other, None) => Err(Fault::Nonsense(format!(
                "answered `{}`, which is neither `OK` nor `REJECT` and a reason",
                show(other, &self.reporter)
            ))),
        }
    }
}

/// A spare answer would confirm the next event before the child had it.
fn check_nothing_is_said(answers: &BufReader<ChildStdout>) -> Result<(), Fault> {
    let waiting = rustix::io::ioctl_fionread(answers.get_ref()).unwrap_or(0);
    if answers.buffer().is_empty() && waiting == 0 {
        Ok(())
    } else {
        Err(Fault::Nonsense("gave more answers than it was given lines".into()))
    }
}
