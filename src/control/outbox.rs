//! The errands that wait for their turn. An errand only names a subject: its write is made from the
//! state at the moment it is sent, so changes in between coalesce.

use std::collections::BTreeSet;
use std::mem::take;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::jobs::JobErrand;
use super::pod_groups::PodGroupId;
use super::rota::Rota;
use crate::engine::{GroupId, Key, Name, PodId, Text, Time, doubled};
use crate::translate::placeholder::Site;

const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);
/// Between two writes of a status that only reports.
const STATUS_PAUSE: Duration = Duration::from_millis(250);
/// Few, so that a new binding never finds the API server busy with them.
const MOST_REPORTS_IN_FLIGHT: usize = 8;

/// Jobs are named by their namespaces and UIDs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Errand {
    GroupStatus(GroupId),
    QueueStatus(Name),
    JobStatus(Text),
    /// Make or delete a group for annotated pods.
    Gather(Key),
    /// Choose a volume or a node for this claim.
    Supply(Key),
    Bind(PodId),
    /// Let a pod whose binding was refused try again.
    Resume(PodId),
    Remove(PodId),
    /// Have kube-scheduler try this pod again.
    Wake(PodId),
    /// Add or remove the taint of a hand-over.
    Taint(Name),
    /// Make or delete the placeholder of this name.
    Placeholder(Site, Text),
    PodGroupStatus(PodGroupId),
    Job(Text, JobErrand),
    PodCondition(PodId),
    Event(u64),
}

/// Within a namespace, an earlier lane goes first. Conditions and events are reports, and wait for
/// the other lanes of every namespace.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Records,
    Bindings,
    Launches,
    Conditions,
    Events,
}

impl Errand {
    fn is_report(&self) -> bool {
        self.lane() >= Lane::Conditions
    }

    fn lane(&self) -> Lane {
        match self {
            Self::GroupStatus(_) | Self::QueueStatus(_) | Self::JobStatus(_) | Self::Gather(_) => {
                Lane::Records
            }
            Self::Supply(_) | Self::Bind(_) | Self::Resume(_) | Self::Remove(_) => Lane::Bindings,
            Self::Wake(_) | Self::Placeholder(Site::Node(_), _) => Lane::Bindings,
            Self::Taint(_) => Lane::Records,
            Self::Placeholder(Site::Line(_), _) => Lane::Conditions,
            Self::PodGroupStatus(_) => Lane::Launches,
            Self::Job(_, JobErrand::CheckTemplate(_) | JobErrand::Launch(..)) => Lane::Launches,
            Self::Job(..) => Lane::Records,
            Self::PodCondition(_) => Lane::Conditions,
            Self::Event(_) => Lane::Events,
        }
    }
}

/// What follows a write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Done,
    /// Done, and not again for a moment.
    Pause,
    /// Again, after a back-off.
    Retry,
}

impl Next {
    pub fn paced(self) -> Self {
        if self == Self::Done { Self::Pause } else { self }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Release(Errand),
    Push(Errand),
}

#[derive(Default)]
pub struct Outbox {
    /// Not yet in a rota.
    unsorted: Vec<Errand>,
    sorted: u64,
    urgent: Rota<(Lane, u64), Errand>,
    reports: Rota<(Lane, u64), Errand>,
    queued: FxHashSet<Errand>,
    /// Errands in flight or in a pause, and whether each is wanted again.
    held: FxHashMap<Errand, bool>,
    failures: FxHashMap<Errand, u32>,
    timers: BTreeSet<(Time, Timer)>,
    reports_in_flight: usize,
}

impl Outbox {
    pub fn push(&mut self, errand: Errand) {
        if let Some(is_wanted_again) = self.held.get_mut(&errand) {
            *is_wanted_again = true;
        } else if self.queued.insert(errand.clone()) {
            self.unsorted.push(errand);
        }
    }

    pub fn push_at(&mut self, time: Time, errand: Errand) {
        self.timers.insert((time, Timer::Push(errand)));
    }

    /// Each must come back through [`Self::sort_in`].
    pub fn take_unsorted(&mut self) -> Vec<Errand> {
        take(&mut self.unsorted)
    }

    pub fn sort_in(&mut self, namespace: Name, errand: Errand) {
        self.sorted += 1;
        let rota = if errand.is_report() { &mut self.reports } else { &mut self.urgent };
        rota.push(namespace, (errand.lane(), self.sorted), errand);
    }

    /// Follow it with [`Self::start`] or [`Self::drop_errand`].
    pub fn pop(&mut self) -> Option<Errand> {
        let may_report = self.reports_in_flight < MOST_REPORTS_IN_FLIGHT;
        let errand = self.urgent.pop().or_else(|| may_report.then(|| self.reports.pop())?)?;
        self.queued.remove(&errand);
        Some(errand)
    }

    pub fn start(&mut self, errand: Errand) -> Errand {
        self.reports_in_flight += usize::from(errand.is_report());
        self.held.insert(errand.clone(), false);
        errand
    }

    pub fn drop_errand(&mut self, errand: &Errand) {
        self.failures.remove(errand);
    }

    pub fn finish(&mut self, errand: Errand, next: Next, now: Time) {
        self.reports_in_flight -= usize::from(errand.is_report());
        let failures = self.failures.remove(&errand).unwrap_or(0);
        let pause = match next {
            Next::Done => return self.release(errand),
            Next::Pause => STATUS_PAUSE,
            Next::Retry => {
                self.held.insert(errand.clone(), true);
                self.failures.insert(errand.clone(), failures.saturating_add(1));
                doubled(FIRST_BACK_OFF, failures, LONGEST_BACK_OFF)
            }
        };
        self.timers.insert((now + pause, Timer::Release(errand)));
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.timers.first().map(|timer| timer.0)
    }

    pub fn release_due(&mut self, now: Time) {
        while self.next_wake().is_some_and(|time| time <= now) {
            match self.timers.pop_first() {
                Some((_, Timer::Release(errand))) => self.release(errand),
                Some((_, Timer::Push(errand))) => self.push(errand),
                None => {}
            }
        }
    }

    fn release(&mut self, errand: Errand) {
        if self.held.remove(&errand) == Some(true) {
            self.push(errand);
        }
    }
}
