//! The writes that wait to be sent. A [`WriteKey`] only names a write's subject: the write is built
//! from the state at the moment it is sent, so changes in between coalesce.

use std::collections::BTreeSet;
use std::mem::{replace, take};
use std::time::Duration;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::Outcome;
use super::jobs::JobWrite;
use super::unknown_outcome::UnknownOutcomes;
use super::write_pools::WritePools;
use crate::engine::{GroupId, Key, Name, PodId, Text, Time, doubled};
use crate::translate::devices::placeholder::BundleSite;
use crate::translate::kind::PodGroupKind;
use crate::translate::placeholder::Site;
use crate::translate::usage::RecordId;

const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);
/// A wrong `Retry-After` must not stop work for good.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
/// The pause between two writes of a status that no decision depends on.
const STATUS_PAUSE: Duration = Duration::from_millis(250);

/// Names what a write is about. At most one write for each key is queued or in flight. A job is
/// named by its namespace and UID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WriteKey {
    GroupStatus(GroupId),
    QueueStatus(Name),
    JobStatus(Text),
    /// Create or delete the implicit group with this key.
    ImplicitGroup(Key),
    /// Choose a volume or a node for this claim.
    BindVolume(Key),
    /// Allocate, reserve or release this ResourceClaim.
    UpdateClaim(Key),
    /// Delete this claim, if it belongs to the pod with this UID.
    DeleteClaim(Key, Text),
    /// Create, allocate or delete one of this bundle's placeholder claims.
    PlaceholderClaims(BundleSite),
    Bind(PodId),
    /// Give this pod the deadline that its queue requires, before it is bound.
    Deadline(PodId),
    /// Try again to bind this pod, or to undo its late binding, after a refusal.
    Resume(PodId),
    Remove(PodId),
    /// Give this pod its Job's finalizer back, since it stays after all.
    Track(PodId),
    /// Write on this pod that it may be deleted although it cannot be evicted.
    Warn(PodId),
    /// Have kube-scheduler try this pod again.
    Wake(PodId),
    /// Add or remove the taint of a hand-over.
    Taint(Name),
    /// Add or remove the annotations that keep autoscalers from a node.
    KeepNode(Name),
    /// Store the evidence against this node on it.
    Suspicion(Name),
    /// Create or delete this placeholder.
    Placeholder(Site, Key),
    /// With the name of the PodGroup's gang.
    PodGroupStatus(Key, PodGroupKind),
    /// Learn the size of this batch/v1 Job's pods.
    DryRun(Text),
    /// Suspend or resume this batch/v1 Job.
    Suspend(Text),
    Job(Text, JobWrite),
    /// Create or delete a run of this CronDagJob.
    Schedule(Text),
    ScheduleStatus(Text),
    PodCondition(PodId),
    /// Create, update or delete this record of usage.
    Usage(RecordId),
    Event(u64),
}

/// What a write must come after. When a barrier is lifted, the keys behind it are queued again, and
/// each checks anew whether it may go.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Barrier {
    /// The group's stored status shows its present reservation.
    GroupStatus(GroupId),
    /// The job's stored status has changed, or one of its Services has been created.
    Job(Text),
    /// This pod has changed, or is gone.
    Pod(PodId),
    /// The placeholders that are no longer wanted at this site are gone.
    StalePlaceholders(Site),
}

/// What follows a write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Done,
    /// The write is done, and the next one with its key waits for a moment.
    Pause,
    /// The key is queued again after a back-off.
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
    Release(WriteKey),
    Push(WriteKey),
}

/// The failures of a key's writes since one last succeeded.
#[derive(Clone, Copy, Default)]
struct Failures {
    count: u32,
    has_had_event: bool,
}

#[derive(Default)]
pub struct Outbox {
    /// The keys whose namespace has not been looked up yet.
    unsorted: Vec<WriteKey>,
    write_pools: WritePools,
    queued: FxHashSet<WriteKey>,
    /// The keys in flight or in a pause, and whether each was pushed again meanwhile.
    held: FxHashMap<WriteKey, bool>,
    failures: FxHashMap<WriteKey, Failures>,
    unknown_outcomes: UnknownOutcomes,
    timers: BTreeSet<(Time, Timer)>,
    barriers: FxHashMap<Barrier, IndexSet<WriteKey, FxBuildHasher>>,
}

impl Outbox {
    pub fn push(&mut self, write_key: WriteKey) {
        if let Some(is_wanted_again) = self.held.get_mut(&write_key) {
            *is_wanted_again = true;
        } else if self.queued.insert(write_key.clone()) {
            self.unsorted.push(write_key);
        }
    }

    pub fn push_at(&mut self, time: Time, write_key: WriteKey) {
        self.timers.insert((time, Timer::Push(write_key)));
    }

    /// Queues the key when the barrier is next lifted.
    pub fn push_after(&mut self, barrier: Barrier, write_key: WriteKey) {
        self.barriers.entry(barrier).or_default().insert(write_key);
    }

    pub fn lift(&mut self, barrier: &Barrier) {
        self.barriers.remove(barrier).into_iter().flatten().for_each(|key| self.push(key));
    }

    pub fn keys_behind(&self, barrier: &Barrier) -> impl Iterator<Item = &WriteKey> + use<'_> {
        self.barriers.get(barrier).into_iter().flatten()
    }

    /// The newly queued keys. Hand each back to [`Self::sort_in`] with its namespace.
    pub fn take_unsorted(&mut self) -> Vec<WriteKey> {
        take(&mut self.unsorted)
    }

    pub fn sort_in(&mut self, namespace: Name, write_key: WriteKey) {
        self.write_pools.push(namespace, write_key);
    }

    /// The next key to send. Follow this with [`Self::start`] or [`Self::discard`].
    pub fn pop(&mut self) -> Option<(Name, WriteKey)> {
        let (namespace, write_key) = self.write_pools.pop()?;
        self.queued.remove(&write_key);
        Some((namespace, write_key))
    }

    pub fn start(&mut self, namespace: Name, write_key: WriteKey, now: Time) -> WriteKey {
        self.write_pools.start(namespace, write_key.clone(), now);
        self.held.insert(write_key.clone(), false);
        write_key
    }

    pub fn discard(&mut self, write_key: &WriteKey) {
        self.failures.remove(write_key);
    }

    pub fn failures_of(&self, write_key: &WriteKey) -> u32 {
        self.failures.get(write_key).map_or(0, |failures| failures.count)
    }

    /// Notes a warning event about a write in flight. Returns false if this run of failures has had
    /// one.
    pub fn note_warning_event(&mut self, write_key: &WriteKey) -> bool {
        !replace(&mut self.failures.entry(write_key.clone()).or_default().has_had_event, true)
    }

    /// See [`UnknownOutcomes::combine`].
    pub fn combined_outcome(
        &mut self,
        write_key: &WriteKey,
        latest: Outcome,
        now: Time,
    ) -> Outcome {
        self.unknown_outcomes.combine(write_key, latest, now)
    }

    pub fn finish(&mut self, write_key: WriteKey, next: Next, delay: Delay, now: Time) {
        if !delay.is_throttled {
            self.write_pools.finish(&write_key);
        }
        let before = self.failures.remove(&write_key).unwrap_or_default();
        let pause = match next {
            Next::Done => Duration::ZERO,
            Next::Pause => STATUS_PAUSE,
            Next::Retry => {
                self.held.insert(write_key.clone(), true);
                let after = Failures { count: before.count.saturating_add(1), ..before };
                self.failures.insert(write_key.clone(), after);
                doubled(FIRST_BACK_OFF, before.count, LONGEST_BACK_OFF)
            }
        };
        match pause.max(delay.retry_after.min(LONGEST_RETRY_AFTER)) {
            Duration::ZERO => self.release(write_key),
            pause => _ = self.timers.insert((now + pause, Timer::Release(write_key))),
        }
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.timers
            .first()
            .map(|timer| timer.0)
            .into_iter()
            .chain(self.write_pools.next_wake())
            .min()
    }

    pub fn release_due(&mut self, now: Time) {
        self.write_pools.note_slow_writes(now);
        while self.timers.first().is_some_and(|timer| timer.0 <= now) {
            match self.timers.pop_first() {
                Some((_, Timer::Release(write_key))) => {
                    self.write_pools.finish(&write_key);
                    self.release(write_key);
                }
                Some((_, Timer::Push(write_key))) => self.push(write_key),
                None => {}
            }
        }
    }

    fn release(&mut self, write_key: WriteKey) {
        if self.held.remove(&write_key) == Some(true) {
            self.push(write_key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEVEN_SECONDS: Duration = Duration::from_secs(7);

    fn bind(pod: u64) -> WriteKey {
        WriteKey::Bind(PodId(pod))
    }

    fn send_all(outbox: &mut Outbox, now: Time) -> Vec<WriteKey> {
        outbox.release_due(now);
        for write_key in outbox.take_unsorted() {
            outbox.sort_in("one".into(), write_key);
        }
        let next =
            || outbox.pop().map(|(namespace, write_key)| outbox.start(namespace, write_key, now));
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
        for write_key in sent.clone() {
            let delay = Delay { retry_after: SEVEN_SECONDS, is_throttled: true };
            outbox.finish(write_key, Next::Retry, delay, Time(0));
        }
        assert_eq!(send_all(&mut outbox, Time(6999)), []);
        assert_eq!(send_all(&mut outbox, Time(7000)).len(), sent.len());
    }
}
