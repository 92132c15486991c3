//! The errands that wait for their turn. An errand only names a subject: its write is made from the
//! state at the moment it is sent, so changes in between coalesce.

use std::collections::BTreeSet;
use std::mem::take;
use std::time::Duration;

use itertools::Itertools;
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
    /// Try again after a refusal: to bind a pod, or to undo its late binding.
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

/// An earlier one goes first, while it has room.
#[derive(Clone, Copy)]
enum Road {
    Launches,
    Main,
    Reports,
}

impl Road {
    const ALL: [Self; 3] = [Self::Launches, Self::Main, Self::Reports];

    /// Few beside the main road, so that a new binding never finds the API server busy with them.
    fn width(self) -> usize {
        match self {
            Self::Launches => 8,
            Self::Main => usize::MAX,
            Self::Reports => 4,
        }
    }
}

#[derive(Default)]
struct Traffic {
    waiting: Rota<(Lane, u64), Errand>,
    in_flight: FxHashMap<Errand, Name>,
}

impl Traffic {
    /// One tenant's slow webhook can fill a road, so as many more may go for the others, one each.
    fn pop(&mut self, width: usize) -> Option<(Name, Errand)> {
        match self.in_flight.len() / width {
            0 => self.waiting.pop(|_| true),
            1 => self.waiting.pop(|namespace| !self.in_flight.values().contains(namespace)),
            _ => None,
        }
    }
}

/// On one road and within a namespace, an earlier lane goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Records,
    Bindings,
    Mirrors,
    Launches,
    Conditions,
    Events,
}

impl Errand {
    fn road(&self) -> Road {
        match self.lane() {
            Lane::Records | Lane::Bindings | Lane::Mirrors => Road::Main,
            Lane::Launches => Road::Launches,
            Lane::Conditions | Lane::Events => Road::Reports,
        }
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
            Self::PodGroupStatus(_) => Lane::Mirrors,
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
    traffic: [Traffic; Road::ALL.len()],
    queued: FxHashSet<Errand>,
    /// Errands in flight or in a pause, and whether each is wanted again.
    held: FxHashMap<Errand, bool>,
    failures: FxHashMap<Errand, u32>,
    timers: BTreeSet<(Time, Timer)>,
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
        let place = (errand.lane(), self.sorted);
        self.traffic[errand.road() as usize].waiting.push(namespace, place, errand);
    }

    /// Follow it with [`Self::start`] or [`Self::drop_errand`].
    pub fn pop(&mut self) -> Option<(Name, Errand)> {
        let (namespace, errand) =
            Road::ALL.into_iter().find_map(|road| self.traffic[road as usize].pop(road.width()))?;
        self.queued.remove(&errand);
        Some((namespace, errand))
    }

    pub fn start(&mut self, namespace: Name, errand: Errand) -> Errand {
        self.traffic[errand.road() as usize].in_flight.insert(errand.clone(), namespace);
        self.held.insert(errand.clone(), false);
        errand
    }

    pub fn drop_errand(&mut self, errand: &Errand) {
        self.failures.remove(errand);
    }

    pub fn finish(&mut self, errand: Errand, next: Next, now: Time) {
        self.traffic[errand.road() as usize].in_flight.remove(&errand);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dag::TaskId;

    fn launch(index: usize) -> Errand {
        Errand::Job("j".into(), JobErrand::Launch(TaskId { stage: 0, index }, 0))
    }

    /// Adds errands, and returns all that may be sent.
    fn send(
        outbox: &mut Outbox,
        namespace: &str,
        errands: impl IntoIterator<Item = Errand>,
    ) -> Vec<Errand> {
        errands.into_iter().for_each(|errand| outbox.push(errand));
        for errand in outbox.take_unsorted() {
            outbox.sort_in(namespace.into(), errand);
        }
        let next = || outbox.pop().map(|(namespace, errand)| outbox.start(namespace, errand));
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn a_flood_of_new_pods_leaves_room_for_bindings_and_reasons() {
        let mut outbox = Outbox::default();
        let sent = send(&mut outbox, "one", (0..500).map(launch));
        assert_eq!(sent, Vec::from_iter((0..8).map(launch)));

        let others = [Errand::Bind(PodId(1)), Errand::PodCondition(PodId(2))];
        assert_eq!(send(&mut outbox, "one", others.clone()), others);

        outbox.finish(launch(3), Next::Done, Time(0));
        assert_eq!(send(&mut outbox, "one", []), [launch(8)]);
    }

    #[test]
    fn new_pods_that_hang_in_one_namespace_hold_up_no_other() {
        let mut outbox = Outbox::default();
        send(&mut outbox, "hanging", (0..500).map(launch));
        assert_eq!(send(&mut outbox, "other", [500, 501].map(launch)), [launch(500)]);

        outbox.finish(launch(500), Next::Done, Time(0));
        assert_eq!(send(&mut outbox, "other", []), [launch(501)]);
    }

    #[test]
    fn many_namespaces_at_most_double_a_road() {
        let mut outbox = Outbox::default();
        let sent =
            (0..100).flat_map(|index| send(&mut outbox, &format!("n{index}"), [launch(index)]));
        assert_eq!(sent.count(), 16);
    }
}
