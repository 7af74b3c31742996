//! A group's decisions: who is dealt which batch, who has hung, and who is tried again.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flowctl_config::GroupPolicy;
use flowctl_plugin::{Reporter, Result, settings};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::member::Member;
use super::run::Ticket;
use super::window::Window;
use crate::delivery::GroupSettings;
use crate::delivery::journal::{Author, Unfinished};

/// How long a member that failed before may hold the others up when it is tried again. Without
/// this, one that keeps hanging would stall the group for most of the time.
const TRIAL_PATIENCE: Duration = Duration::from_secs(1);

/// How long a stopping group goes on dealing, to close the gaps before what is delivered.
const STOP_PATIENCE: Duration = Duration::from_secs(1);

pub struct Board {
    pub window: Window,
    /// In order of preference, and then those that are leaving.
    members: Vec<Member>,
    policy: GroupPolicy,
    timeout: Duration,
    /// Whose turn it is, under round robin.
    turn: usize,
    runs: u64,
    /// Set once the group is stopping.
    deals_until: Option<Instant>,
    /// The states of members that have gone, until the commit record has taken them over.
    left: Vec<Unfinished>,
    /// Counts changes to the members' states: made, being saved, and saved.
    revision: u64,
    saving_revision: u64,
    pub saved_revision: u64,
    reporter: Reporter,
    alive: CancellationToken,
}

impl Board {
    /// It has no members until [`follow`](Self::follow) is called. Cancelling `alive` ends all runs.
    pub fn new(settings: &GroupSettings, reporter: Reporter, alive: CancellationToken) -> Self {
        Self {
            window: Window::default(),
            members: Vec::new(),
            policy: settings.policy,
            timeout: settings.timeout,
            turn: 0,
            runs: 0,
            deals_until: None,
            left: Vec::new(),
            revision: 0,
            saving_revision: 0,
            saved_revision: 0,
            reporter,
            alive,
        }
    }

    /// Applies an edit or a pause. Members that it does not touch carry on.
    pub fn follow(&mut self, settings: &GroupSettings, now: Instant) {
        if self.deals_until.is_some() {
            return;
        }
        (self.policy, self.timeout) = (settings.policy, settings.timeout);
        let mut old = mem::take(&mut self.members);
        for sink in settings.members.iter().filter(|sink| !*sink.component.paused.borrow()) {
            let stays =
                |member: &Member| Arc::ptr_eq(&member.sink, sink) && member.leaves_by.is_none();
            self.members.push(match old.iter().position(stays) {
                Some(index) => old.remove(index),
                None => Member::new(sink.clone(), now),
            });
        }
        old.iter_mut().for_each(|member| member.dismiss(&mut self.window, now));
        self.members.append(&mut old);
    }

    pub fn stop(&mut self, now: Instant) {
        self.deals_until = Some(now + STOP_PATIENCE);
    }

    pub fn is_finished(&self) -> bool {
        self.deals_until.is_some()
            && self.members.is_empty()
            && self.saved_revision == self.revision
            && self.window.first_if_delivered().is_none()
    }

    /// Counts what is delivered behind a gap, and so will be delivered again.
    pub fn count_repeats(&self) {
        let events = self.window.delivered().map(|(_, batch)| batch.len() as u64).sum();
        self.reporter.count(Reporter::POSSIBLY_REPEATED, events);
    }

    /// The member that a run belongs to, unless the run was cancelled.
    pub fn member(&mut self, run: u64) -> Option<(&mut Member, &mut Window)> {
        Some((self.members.iter_mut().find(|member| member.is_run(run))?, &mut self.window))
    }

    /// Whether the group goes on without this run, so that others can take what it has not begun.
    pub fn is_replaced(&self, run: u64) -> bool {
        let stays = |member: &Member| member.is_run(run) && member.leaves_by.is_none();
        self.deals_until.is_none() && !self.members.iter().any(stays)
    }

    pub fn end_run(&mut self, run: u64, outcome: Result<()>) {
        let Some((member, window)) = self.member(run) else { return };
        match outcome {
            Ok(()) if member.leaves_by.is_some() => member.end_run(window),
            Ok(()) => member.fail("the sink ended unasked", window),
            Err(error) => member.fail(error, window),
        }
    }

    /// Notes a committing member's state, and returns the revision that must be saved for it.
    pub fn set_state(&mut self, run: u64, state: Option<Bytes>) -> Option<u64> {
        let (member, _) = self.member(run)?;
        let state = state.map(|state| Unfinished { author: Author::of(&member.sink.spec), state });
        if member.state == state && state.is_none() {
            return Some(0);
        }
        member.state = state;
        self.revision += 1;
        Some(self.revision)
    }

    /// A revision, the present members' states, and those of members that have gone.
    pub fn unsaved_states(&mut self) -> Option<(u64, Vec<Unfinished>, Vec<Unfinished>)> {
        if mem::replace(&mut self.saving_revision, self.revision) == self.revision {
            return None;
        }
        let current = self.members.iter().filter_map(|member| member.state.clone());
        Some((self.revision, current.collect(), mem::take(&mut self.left)))
    }

    /// Does what is due. Returns the runs to start, or `None` if nothing has changed.
    pub fn step(&mut self, now: Instant) -> Option<Vec<Ticket>> {
        let changed = self.enforce_deadlines(now) | self.wind_down(now) | self.deal(now);
        let (parted, tickets) = (self.remove_leavers(now), self.start_runs(now));
        self.report();
        (changed || parted || !tickets.is_empty()).then_some(tickets)
    }

    /// When [`step`](Self::step) may have something to do, even if nothing else happens.
    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let of_members = self.members.iter().flat_map(|member| {
            let trial_ends = member.is_on_trial().then(|| member.silent_since + TRIAL_PATIENCE);
            [member.hangs_at(self.timeout), trial_ends, member.rests_until, member.leaves_by]
        });
        of_members.chain([self.deals_until]).flatten().filter(|&deadline| deadline > now).min()
    }

    fn enforce_deadlines(&mut self, now: Instant) -> bool {
        let is_due = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= now);
        let has_stand_in = self.members.iter().any(|member| member.is_available(now));
        let mut changed = false;
        for member in &mut self.members {
            if is_due(member.leaves_by) && member.run.is_some() {
                member.reporter().warn("did not answer in time, and was cancelled");
                member.count_in_doubt();
                member.end_run(&mut self.window);
            } else if is_due(member.hangs_at(self.timeout)) {
                let timeout = settings::Duration(self.timeout);
                member.count_in_doubt();
                member.fail(format_args!("did not answer within {timeout}"), &mut self.window);
            } else if member.is_on_trial()
                && !member.is_overtaken
                && has_stand_in
                && member.silent_since + TRIAL_PATIENCE <= now
            {
                member.overtake(&mut self.window);
            } else {
                continue;
            }
            changed = true;
        }
        changed
    }

    /// The cursor cannot skip a batch, so a clean stop delivers all up to the newest one begun.
    fn wind_down(&mut self, now: Instant) -> bool {
        let is_open = self.members.iter().any(|member| member.leaves_by.is_none());
        let Some(deals_until) = self.deals_until.filter(|_| is_open) else { return false };
        let taken = self.members.iter().filter_map(Member::newest_taken);
        let last = taken.chain(self.window.delivered().next_back().map(|(mark, _)| mark)).max();
        self.members.iter_mut().for_each(|member| member.withdraw_after(last, &mut self.window));
        self.window.cut_after(last);

        let is_dealt = !self.window.has_waiting() && !self.members.iter().any(Member::has_untaken);
        let closes = is_dealt || deals_until <= now;
        if closes {
            self.members.iter_mut().for_each(|member| member.dismiss(&mut self.window, now));
        }
        closes
    }

    fn deal(&mut self, now: Instant) -> bool {
        let mut dealt = false;
        while self.window.has_waiting()
            && let Some(index) = self.choose(now)
            && let Some(parcel) = self.window.take_waiting()
        {
            self.members[index].deal(parcel, now);
            (self.turn, dealt) = (index + 1, true);
        }
        dealt
    }

    fn choose(&self, now: Instant) -> Option<usize> {
        let members = || self.members.iter().enumerate();
        let available =
            || members().filter(|(_, member)| member.is_available(now)).map(|(at, _)| at);
        match self.policy {
            // One member at a time has batches, which keeps their order across a switch.
            GroupPolicy::Failover => available().next().filter(|&best| {
                members()
                    .all(|(at, member)| at == best || member.is_overtaken || !member.has_debts())
            }),
            GroupPolicy::RoundRobin => {
                available().find(|&at| at >= self.turn).or(available().next())
            }
            GroupPolicy::Random => available().nth(fastrand::usize(..available().count().max(1))),
        }
    }

    fn remove_leavers(&mut self, now: Instant) -> bool {
        let count = self.members.len();
        let has_left = |member: &mut Member| member.has_left(now);
        for state in self.members.extract_if(.., has_left).filter_map(|member| member.state) {
            self.left.push(state);
            self.revision += 1;
        }
        self.members.len() < count
    }

    /// A member runs once it has something to deliver, or something left over to publish.
    fn start_runs(&mut self, now: Instant) -> Vec<Ticket> {
        let mut tickets = Vec::new();
        for index in 0..self.members.len() {
            let member = &self.members[index];
            // An edited sink starts only after its earlier version has ended.
            let is_running = self.members.iter().any(|other| {
                other.run.is_some() && Arc::ptr_eq(&other.sink.component, &member.sink.component)
            });
            if is_running
                || member.is_resting(now)
                || !(member.has_debts() || member.state.is_some())
            {
                continue;
            }
            self.runs += 1;
            let cancel = self.alive.child_token();
            let member = &mut self.members[index];
            member.run = Some((self.runs, cancel.clone().drop_guard()));
            member.silent_since = now;
            let (sink, leftover) = (member.sink.clone(), member.state.clone());
            tickets.push(Ticket { number: self.runs, sink, leftover, cancel });
        }
        tickets
    }

    fn report(&mut self) {
        let is_sound = |member: &Member| member.rests_until.is_none();
        let first_sound = self.members.iter().position(is_sound);
        if first_sound.is_none() && self.window.has_waiting() && !self.members.is_empty() {
            self.reporter.failing("no member of the group is working");
        }
        // A standby that is no longer tried could never show that it has recovered.
        if let Some(first) = first_sound.filter(|_| self.policy == GroupPolicy::Failover) {
            for standby in &mut self.members[first + 1..] {
                if !standby.has_debts()
                    && standby.state.is_none()
                    && standby.rests_until.take().is_some()
                {
                    standby.reporter().forget_problem();
                }
            }
        }
    }
}
