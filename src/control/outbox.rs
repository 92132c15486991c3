//! The errands that wait for their turn. An errand only names a subject: its write is made from the
//! state at the moment it is sent, so changes in between coalesce.

use std::collections::BTreeSet;
use std::mem::{replace, take};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::jobs::JobErrand;
use super::pod_groups::PodGroupId;
use super::traffic::Traffic;
use crate::engine::{GroupId, Key, Name, PodId, Text, Time, doubled};
use crate::translate::placeholder::Site;

const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);
/// A wrong `Retry-After` must not stop work for good.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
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
    /// Add or remove the annotations that keep autoscalers from a node.
    KeepNode(Name),
    /// Make or delete this placeholder.
    Placeholder(Site, Key),
    PodGroupStatus(PodGroupId),
    Job(Text, JobErrand),
    PodCondition(PodId),
    Event(u64),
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

/// What the server asks of the next try.
#[derive(Clone, Copy, Default)]
pub struct Delay {
    pub retry_after: Duration,
    /// The server is overloaded, so no other write takes this one's place meanwhile.
    pub is_throttled: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Release(Errand),
    Push(Errand),
}

/// The failures of an errand since it last succeeded.
#[derive(Clone, Copy, Default)]
struct Failures {
    count: u32,
    has_had_event: bool,
}

#[derive(Default)]
pub struct Outbox {
    /// Not yet in the traffic.
    unsorted: Vec<Errand>,
    traffic: Traffic,
    queued: FxHashSet<Errand>,
    /// Errands in flight or in a pause, and whether each is wanted again.
    held: FxHashMap<Errand, bool>,
    failures: FxHashMap<Errand, Failures>,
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
        self.traffic.push(namespace, errand);
    }

    /// Follow it with [`Self::start`] or [`Self::drop_errand`].
    pub fn pop(&mut self) -> Option<(Name, Errand)> {
        let (namespace, errand) = self.traffic.pop()?;
        self.queued.remove(&errand);
        Some((namespace, errand))
    }

    pub fn start(&mut self, namespace: Name, errand: Errand, now: Time) -> Errand {
        self.traffic.start(namespace, errand.clone(), now);
        self.held.insert(errand.clone(), false);
        errand
    }

    pub fn drop_errand(&mut self, errand: &Errand) {
        self.failures.remove(errand);
    }

    pub fn failures_of(&self, errand: &Errand) -> u32 {
        self.failures.get(errand).map_or(0, |failures| failures.count)
    }

    /// For an errand in flight. Returns false if this run of failures has had its warning event.
    pub fn note_warning_event(&mut self, errand: &Errand) -> bool {
        !replace(&mut self.failures.entry(errand.clone()).or_default().has_had_event, true)
    }

    pub fn finish(&mut self, errand: Errand, next: Next, delay: Delay, now: Time) {
        if !delay.is_throttled {
            self.traffic.finish(&errand);
        }
        let before = self.failures.remove(&errand).unwrap_or_default();
        let pause = match next {
            Next::Done => Duration::ZERO,
            Next::Pause => STATUS_PAUSE,
            Next::Retry => {
                self.held.insert(errand.clone(), true);
                let after = Failures { count: before.count.saturating_add(1), ..before };
                self.failures.insert(errand.clone(), after);
                doubled(FIRST_BACK_OFF, before.count, LONGEST_BACK_OFF)
            }
        };
        match pause.max(delay.retry_after.min(LONGEST_RETRY_AFTER)) {
            Duration::ZERO => self.release(errand),
            pause => _ = self.timers.insert((now + pause, Timer::Release(errand))),
        }
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.timers.first().map(|timer| timer.0).into_iter().chain(self.traffic.next_wake()).min()
    }

    pub fn release_due(&mut self, now: Time) {
        self.traffic.note_slow_writes(now);
        while self.timers.first().is_some_and(|timer| timer.0 <= now) {
            match self.timers.pop_first() {
                Some((_, Timer::Release(errand))) => {
                    self.traffic.finish(&errand);
                    self.release(errand);
                }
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

    const SEVEN_SECONDS: Duration = Duration::from_secs(7);

    fn bind(pod: u64) -> Errand {
        Errand::Bind(PodId(pod))
    }

    fn send_all(outbox: &mut Outbox, now: Time) -> Vec<Errand> {
        outbox.release_due(now);
        for errand in outbox.take_unsorted() {
            outbox.sort_in("one".into(), errand);
        }
        let next = || outbox.pop().map(|(namespace, errand)| outbox.start(namespace, errand, now));
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn a_write_is_not_sent_again_before_its_retry_after_whatever_asks_for_it() {
        for next in [Next::Retry, Next::Done] {
            let mut outbox = Outbox::default();
            outbox.push(bind(0));
            send_all(&mut outbox, Time(0));
            let delay = Delay { retry_after: SEVEN_SECONDS, is_throttled: false };
            outbox.finish(bind(0), next, delay, Time(0));
            outbox.push(bind(0));
            assert_eq!(send_all(&mut outbox, Time(6999)), []);
            assert_eq!(send_all(&mut outbox, Time(7000)), [bind(0)]);
        }
    }

    #[test]
    fn no_other_write_takes_the_place_of_one_that_is_throttled() {
        let mut outbox = Outbox::default();
        (0..100).for_each(|pod| outbox.push(bind(pod)));
        let sent = send_all(&mut outbox, Time(0));
        for errand in sent.clone() {
            let delay = Delay { retry_after: SEVEN_SECONDS, is_throttled: true };
            outbox.finish(errand, Next::Retry, delay, Time(0));
        }
        assert_eq!(send_all(&mut outbox, Time(6999)), []);
        assert_eq!(send_all(&mut outbox, Time(7000)).len(), sent.len());
    }
}
