//! What a group knows of one member.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use flowctl_plugin::{Backoff, Mark, Output, Parcel, Rejection, Reporter};
use tokio::time::Instant;
use tokio_util::sync::DropGuard;

use super::window::{Receipt, Window};
use crate::delivery::RunningSink;
use crate::delivery::journal::Unfinished;

/// The counter of the events that a member has confirmed.
const DELIVERED: &str = "delivered";

/// How long a healthy committing sink may put off its commit, to share the sync.
const COMMIT_ALLOWANCE: Duration = Duration::from_secs(1);

/// How long a member has to finish, once it is edited, removed or paused.
const LEAVE_DEADLINE: Duration = Duration::from_secs(2);

/// How much a member takes from its queue at once.
const BYTES_PER_TAKE: usize = 2 << 20;

/// A batch that a member was dealt.
struct Debt {
    parcel: Parcel,
    /// The mark that the member sees. Its marks must grow, and it may be dealt an older batch.
    number: Mark,
    rejections: Vec<Rejection>,
}

pub struct Member {
    pub sink: Arc<RunningSink>,
    /// The number of the task that runs the sink now. Dropping the guard cancels that task.
    pub run: Option<(u64, DropGuard)>,
    /// What a committing sink last committed.
    pub state: Option<Unfinished>,
    /// Set from a failure until the next confirmation: when the member may be tried again.
    pub rests_until: Option<Instant>,
    /// Set once the member is to finish what it has taken and end: how long it has for that.
    pub leaves_by: Option<Instant>,
    /// Its batch was offered to others too, because it is slow to answer after a failure.
    pub is_overtaken: bool,
    debts: VecDeque<Debt>,
    /// How many of `debts` the sink has been handed.
    taken: usize,
    dealt: u128,
    /// Since when it has had debts and shown no progress.
    pub silent_since: Instant,
    backoff: Backoff,
}

impl Member {
    pub fn new(sink: Arc<RunningSink>, now: Instant) -> Self {
        Self {
            sink,
            run: None,
            state: None,
            rests_until: None,
            leaves_by: None,
            is_overtaken: false,
            debts: VecDeque::new(),
            taken: 0,
            dealt: 0,
            silent_since: now,
            backoff: Backoff::default(),
        }
    }

    pub fn reporter(&self) -> &Reporter {
        &self.sink.component.reporter
    }

    pub fn is_run(&self, number: u64) -> bool {
        self.run.as_ref().is_some_and(|(own, _)| *own == number)
    }

    pub fn has_debts(&self) -> bool {
        !self.debts.is_empty()
    }

    pub fn has_untaken(&self) -> bool {
        self.taken < self.debts.len()
    }

    pub fn is_resting(&self, now: Instant) -> bool {
        self.rests_until.is_some_and(|until| now < until)
    }

    /// After a failure, a member must deliver one batch before it is dealt more.
    pub fn is_on_trial(&self) -> bool {
        self.rests_until.is_some() && self.has_debts()
    }

    pub fn is_available(&self, now: Instant) -> bool {
        self.leaves_by.is_none() && !self.is_resting(now) && !self.is_on_trial()
    }

    /// When it counts as hung, unless it shows progress first.
    pub fn hangs_at(&self, timeout: Duration) -> Option<Instant> {
        let allowance = match self.sink.spec.output {
            Output::Plain(_) => Duration::ZERO,
            Output::Committing(_) => COMMIT_ALLOWANCE,
        };
        self.has_debts().then(|| self.silent_since + timeout + allowance)
    }

    /// The newest batch that the sink may have begun to write.
    pub fn newest_taken(&self) -> Option<Mark> {
        self.debts.range(..self.taken).map(|debt| debt.parcel.mark).max()
    }

    pub fn deal(&mut self, parcel: Parcel, now: Instant) {
        if !self.has_debts() {
            self.silent_since = now;
        }
        self.dealt += 1;
        self.debts.push_back(Debt { parcel, number: Mark(self.dealt), rejections: Vec::new() });
    }

    /// Hands the sink its next batches.
    pub fn take(&mut self) -> Vec<Parcel> {
        let mut bytes = 0;
        let fitting = self.debts.range(self.taken..).take_while(|debt| {
            let has_room = bytes < BYTES_PER_TAKE;
            bytes += debt.parcel.batch.weight();
            has_room
        });
        let numbered = |debt: &Debt| Parcel { batch: debt.parcel.batch.clone(), mark: debt.number };
        let parcels: Vec<_> = fitting.map(numbered).collect();
        self.taken += parcels.len();
        parcels
    }

    /// Rejections take effect with the confirmation. If none comes, the next member judges afresh.
    pub fn note_rejections(&mut self, number: Mark, rejections: Vec<Rejection>) {
        if let Ok(index) = self.debts.binary_search_by_key(&number, |debt| debt.number) {
            self.debts[index].rejections = rejections;
        }
    }

    pub fn confirm(&mut self, upto: Mark, window: &mut Window, now: Instant) {
        let (mut delivered, mut repeated) = (0, 0);
        while self.taken > 0
            && let Some(debt) = self.debts.pop_front_if(|debt| debt.number <= upto)
        {
            self.taken -= 1;
            let events = (debt.parcel.batch.len() - debt.rejections.len()) as u64;
            let member = self.sink.component.clone();
            let is_first =
                window.confirm(debt.parcel.mark, Receipt { member, rejections: debt.rejections });
            *(if is_first { &mut delivered } else { &mut repeated }) += events;
        }
        self.reporter().count(DELIVERED, delivered);
        self.reporter().count(Reporter::POSSIBLY_REPEATED, repeated);
        self.reporter().working();
        (self.rests_until, self.is_overtaken, self.silent_since) = (None, false, now);
    }

    /// Lets other members deliver this one's batch too. Whoever is first settles it.
    pub fn overtake(&mut self, window: &mut Window) {
        self.debts.iter().for_each(|debt| window.put_back(debt.parcel.mark));
        self.is_overtaken = true;
    }

    /// Takes back the batches after `last` that the sink has not been handed.
    pub fn withdraw_after(&mut self, last: Option<Mark>, window: &mut Window) {
        for debt in self.debts.split_off(self.taken) {
            if Some(debt.parcel.mark) <= last {
                self.debts.push_back(debt);
            } else if !self.is_overtaken {
                window.put_back(debt.parcel.mark);
            }
        }
    }

    /// Has it finish what it has taken, and end.
    pub fn dismiss(&mut self, window: &mut Window, now: Instant) {
        if self.leaves_by.is_none() {
            self.leaves_by = Some(now + LEAVE_DEADLINE);
            // One that has files to publish gets a last try at once.
            self.rests_until = self.rests_until.map(|until| until.min(now));
            self.withdraw_after(None, window);
        }
    }

    pub fn has_left(&self, now: Instant) -> bool {
        let is_done = |deadline| self.state.is_none() || self.is_resting(now) || deadline <= now;
        self.run.is_none() && self.leaves_by.is_some_and(is_done)
    }

    /// Ends the run, and takes back all that is unconfirmed.
    pub fn end_run(&mut self, window: &mut Window) {
        if !self.is_overtaken {
            self.overtake(window);
        }
        self.debts.clear();
        (self.run, self.taken, self.is_overtaken) = (None, 0, false);
    }

    pub fn fail(&mut self, cause: impl Display, window: &mut Window) {
        self.reporter().failing(cause);
        self.rests_until = Some(self.backoff.fail());
        self.end_run(window);
    }

    /// Notes that what the sink was handed may have arrived, although it never said so.
    pub fn count_in_doubt(&self) {
        let events = self.debts.range(..self.taken).map(|debt| debt.parcel.batch.len() as u64);
        self.reporter().count(Reporter::POSSIBLY_REPEATED, events.sum());
    }
}
