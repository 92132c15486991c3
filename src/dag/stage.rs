//! The state of each task of one stage, as sets of indexes.

use std::collections::BTreeMap;
use std::time::Duration;

use fixedbitset::FixedBitSet;

use super::gang::GangAttempt;
use super::time_spent::{Checkpoints, TimeSpent};
use crate::api::StagePhase;
use crate::engine::{Time, doubled};

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);
/// After so long without a disruption, the next one counts as the first.
const DISRUPTIONS_FORGOTTEN_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Attempt {
    pub number: u32,
    /// How often the task has failed so far.
    pub failures: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodState {
    Unbound,
    Running,
    Succeeded,
    Failed,
    /// Deleted, evicted, or on a lost node. That uses no retry.
    Interrupted,
}

impl PodState {
    pub fn is_alive(self) -> bool {
        matches!(self, Self::Unbound | Self::Running)
    }
}

/// The disruptions of a task, or of a gang, that have come close after each other.
#[derive(Clone, Copy, Debug)]
struct Disruptions {
    /// How many came before the last one.
    earlier: u32,
    last_attempt: u32,
    last_time: Time,
}

#[derive(Clone, Debug, Default)]
pub struct StageProgress {
    /// The tasks that succeeded, and whose results are stored.
    pub succeeded: FixedBitSet,
    pub failed: FixedBitSet,
    pub skipped: FixedBitSet,
    /// The latest attempt seen of each task that has begun and may run again.
    pub attempts: BTreeMap<usize, Attempt>,
    /// The tasks whose next pod has been asked for, and not seen yet.
    pub launching: FixedBitSet,
    pub unbound: FixedBitSet,
    pub running: FixedBitSet,
    /// The tasks whose pod succeeded. They wait for their result to be stored, or for the rest of
    /// their gang.
    pub(super) finishing: FixedBitSet,
    /// The tasks whose pod must be deleted.
    pub(super) stopping: FixedBitSet,
    /// The tasks whose output is on a lost node.
    pub lost: FixedBitSet,
    /// The tasks that run again for a lost output, until the first pod of that run is seen.
    pub(super) remaking: FixedBitSet,
    /// How often each task has run again for a lost output.
    pub reruns: BTreeMap<usize, u32>,
    /// Each task's recent disruptions. A gang's are under index 0.
    disruptions: BTreeMap<usize, Disruptions>,
    /// The tasks whose inputs allow them to start.
    pub(super) ready: FixedBitSet,
    /// The tasks whose pod has yet to be told that its inputs are complete.
    pub early: FixedBitSet,
    /// The tasks whose inputs are not complete, except those that started when they were.
    pub lacking: FixedBitSet,
    /// Until when each task backs off.
    pub(super) backing_off: BTreeMap<usize, Time>,
    pub(super) gang: Option<GangAttempt>,
    /// An ancestor that has ready tasks waiting.
    pub(super) held_by: Option<usize>,
    pub expected_runtime: Option<Duration>,
    /// The sum of the measured run times, and their number.
    pub measured: (Duration, u32),
    pub last_failure: String,
    /// For each task, the attempt that has cleared its failures by running long. A gang's is under index 0.
    pub(super) long_attempts: BTreeMap<usize, u32>,
    pub checkpoints: Checkpoints,
    /// Kept only for a gang.
    pub time: TimeSpent,
}

impl StageProgress {
    pub fn new(tasks: usize) -> Self {
        let none = || FixedBitSet::with_capacity(tasks);
        Self {
            succeeded: none(),
            failed: none(),
            skipped: none(),
            launching: none(),
            unbound: none(),
            running: none(),
            finishing: none(),
            stopping: none(),
            lost: none(),
            remaking: none(),
            ready: none(),
            early: none(),
            lacking: none(),
            ..Self::default()
        }
    }

    pub fn phase(&self) -> StagePhase {
        if !self.ended().is_full() {
            let begun = [&self.running, &self.finishing, &self.succeeded, &self.failed];
            let is_retrying = self.attempts.values().any(|attempt| *attempt != Attempt::default());
            if is_retrying || !begun.iter().all(|set| set.is_clear()) {
                StagePhase::Running
            } else {
                StagePhase::Pending
            }
        } else if !self.failed.is_clear() {
            StagePhase::Failed
        } else if !self.skipped.is_clear() {
            StagePhase::Skipped
        } else {
            StagePhase::Succeeded
        }
    }

    pub fn mean_runtime(&self) -> Option<Duration> {
        self.measured.0.checked_div(self.measured.1)
    }

    pub fn has_ended(&self, index: usize) -> bool {
        self.succeeded[index] || self.failed[index] || self.skipped[index]
    }

    pub(super) fn ended(&self) -> FixedBitSet {
        &(&self.succeeded | &self.failed) | &self.skipped
    }

    /// The tasks that have yet to run to their end.
    pub(super) fn unfinished(&self) -> FixedBitSet {
        let mut tasks = &self.ended() | &self.finishing;
        tasks.toggle_range(..);
        tasks
    }

    pub fn with_pod(&self) -> FixedBitSet {
        &(&self.launching | &self.unbound) | &self.running
    }

    /// How many tasks count against maxParallelism. A gang counts for as long as it holds its
    /// reservation.
    pub(super) fn active(&self) -> usize {
        let has_begun = self.gang.as_ref().is_some_and(|gang| gang.attempt.is_some());
        let keeps_share = has_begun
            && self.wants_reservation()
            && self.held_by.is_none()
            && self.lacking.is_clear();
        if keeps_share { self.succeeded.len() } else { self.with_pod().count_ones(..) }
    }

    /// The tasks that need a pod now. In a gang, all do or none.
    pub(super) fn startable(&self) -> FixedBitSet {
        let mut tasks = &self.ready & &self.unfinished();
        tasks.difference_with(&self.with_pod());
        self.backing_off.keys().for_each(|&index| tasks.remove(index));
        if self.gang.as_ref().is_some_and(|gang| gang.is_under_way || !tasks.is_full()) {
            tasks.clear();
        }
        tasks
    }

    /// The attempt whose pod is yet to be created.
    pub(super) fn launch(&self, index: usize) -> Option<Attempt> {
        let next = || self.attempts.get(&index).map(|last| last.next()).unwrap_or_default();
        self.launching[index]
            .then(|| self.gang.as_ref().and_then(|gang| gang.attempt).unwrap_or_else(next))
    }

    pub(super) fn set_pod(&mut self, index: usize, state: PodState) {
        self.launching.remove(index);
        self.unbound.set(index, state == PodState::Unbound);
        self.running.set(index, state == PodState::Running);
        self.finishing.set(index, state == PodState::Succeeded);
        if !state.is_alive() {
            self.stopping.remove(index);
        }
    }

    /// Has these tasks give up their pods.
    pub(super) fn stop(&mut self, tasks: &FixedBitSet) {
        let is_hit = !tasks.is_disjoint(&self.with_pod());
        if let Some(gang) = self.gang.as_mut().filter(|_| is_hit) {
            gang.interrupt();
        }
        self.launching.difference_with(tasks);
        self.stopping.union_with(&(tasks & &self.with_pod()));
    }

    /// Counts a failure, unless it has been counted.
    pub(super) fn count_failure(&mut self, index: usize, failures: u32, retries: u32, now: Time) {
        let known = &mut self.attempts.entry(index).or_default().failures;
        *known = failures.max(*known);
        let pause = doubled(FIRST_BACK_OFF, known.saturating_sub(1), LONGEST_BACK_OFF);
        if *known > retries {
            self.failed.insert(index);
            self.forget_pod(index);
        } else {
            self.backing_off.entry(index).or_insert(now + pause);
        }
    }

    /// The index under which a task's disruptions and long attempts are kept.
    pub(super) fn counted_under(&self, index: usize) -> usize {
        if self.gang.is_some() { 0 } else { index }
    }

    /// A first disruption costs no time. Each that follows soon doubles the pause before the next attempt.
    pub(super) fn back_off(&mut self, index: usize, attempt: u32, now: Time) {
        let index = self.counted_under(index);
        let before = self
            .disruptions
            .get(&index)
            .filter(|before| now < before.last_time + DISRUPTIONS_FORGOTTEN_AFTER);
        if before.is_some_and(|before| before.last_attempt == attempt) {
            return;
        }
        if let Some(before) = before {
            let pause = doubled(FIRST_BACK_OFF, before.earlier, LONGEST_BACK_OFF);
            self.backing_off.insert(index, now + pause);
        }
        let earlier = before.map_or(0, |before| before.earlier.saturating_add(1));
        self.disruptions
            .insert(index, Disruptions { earlier, last_attempt: attempt, last_time: now });
    }

    pub(super) fn skip(&mut self, tasks: &FixedBitSet) {
        for index in tasks.difference(&self.ended()) {
            self.skipped.insert(index);
            self.forget_pod(index);
        }
    }

    /// Forgets the pod of a task that has ended. If that pod still exists, it will be deleted.
    pub(super) fn forget_pod(&mut self, index: usize) {
        self.set_pod(index, PodState::Interrupted);
        self.backing_off.remove(&index);
    }
}

impl Attempt {
    pub(super) fn next(self) -> Self {
        Self { number: self.number.saturating_add(1), ..self }
    }
}
