//! The state of each task of one stage, as sets of indexes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use fixedbitset::FixedBitSet;

use super::gang::GangAttempt;
use super::time_spent::{Checkpoints, TimeSpent};
use super::{Gate, StageNode};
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
    pub gate: Gate,
    /// False while its number of tasks is not known. The sets are empty until then.
    is_sized: bool,
    /// How many tasks may fail while the stage still succeeds.
    tolerated: usize,
    pub is_skipped_by_condition: bool,
    /// Pods and results with a lower attempt are from before the stage started over.
    pub first_attempt: u32,
    /// The highest attempt that any task has reached.
    pub last_attempt: u32,
    /// The tasks that succeeded, and whose results are stored.
    pub succeeded: FixedBitSet,
    pub failed: FixedBitSet,
    pub skipped: FixedBitSet,
    /// The latest attempt seen of each task that may run again, or whose files it names.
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
    /// Each task's recent disruptions. A gang's are under its first index.
    disruptions: BTreeMap<usize, Disruptions>,
    /// The tasks whose inputs allow them to start.
    pub(super) ready: FixedBitSet,
    /// The tasks whose pod has yet to be told that its inputs are complete.
    pub early: FixedBitSet,
    /// The tasks whose inputs are not complete, except those that started when they were.
    pub lacking: FixedBitSet,
    /// Until when each task backs off.
    pub(super) backing_off: BTreeMap<usize, Time>,
    /// Empty unless the tasks run in gangs.
    pub(super) gangs: Vec<GangAttempt>,
    /// 1 for tasks that run by themselves.
    pub(super) gang_size: usize,
    /// An ancestor that has ready tasks waiting.
    pub(super) held_by: Option<usize>,
    pub expected_runtime: Option<Duration>,
    /// The sum of the measured run times, and their number.
    pub measured: (Duration, u32),
    pub last_failure: String,
    /// For each task, the attempt that has cleared its failures by running long. A gang's is under its first index.
    pub(super) long_attempts: BTreeMap<usize, u32>,
    pub checkpoints: Checkpoints,
    /// Kept only for a stage that is one gang.
    pub time: TimeSpent,
}

impl StageProgress {
    pub fn new(node: &StageNode) -> Self {
        let mut stage = Self { gate: Gate::at_start(node), gang_size: 1, ..Self::default() };
        node.fixed_size().into_iter().for_each(|tasks| stage.set_size(node, tasks));
        stage
    }

    /// Does nothing if the size is known already.
    pub fn set_size(&mut self, node: &StageNode, tasks: usize) {
        if std::mem::replace(&mut self.is_sized, true) {
            return;
        }
        let ends = [&mut self.succeeded, &mut self.failed, &mut self.skipped];
        let pods = [
            &mut self.launching,
            &mut self.unbound,
            &mut self.running,
            &mut self.finishing,
            &mut self.stopping,
        ];
        let data = [
            &mut self.lost,
            &mut self.remaking,
            &mut self.ready,
            &mut self.early,
            &mut self.lacking,
        ];
        ends.into_iter().chain(pods).chain(data).for_each(|set| set.grow(tasks));
        if node.is_gang {
            self.gang_size = node.gang_size.unwrap_or(tasks.max(1));
            self.gangs = vec![GangAttempt::default(); tasks / self.gang_size];
        }
        self.tolerated = node.tolerated_of(tasks / self.gang_size) * self.gang_size;
    }

    /// None until the number of tasks is known.
    pub fn size(&self) -> Option<usize> {
        self.is_sized.then(|| self.tasks())
    }

    /// 0 until it is known.
    pub fn tasks(&self) -> usize {
        self.succeeded.len()
    }

    pub fn phase(&self) -> StagePhase {
        if !self.is_over() {
            let begun = [&self.running, &self.finishing, &self.succeeded, &self.failed];
            let is_retrying = self.attempts.values().any(|&attempt| attempt != self.first());
            if is_retrying || !begun.iter().all(|set| set.is_clear()) {
                StagePhase::Running
            } else {
                StagePhase::Pending
            }
        } else if self.has_failed() {
            StagePhase::Failed
        } else if self.gate == Gate::Skipped {
            StagePhase::Skipped
        } else {
            StagePhase::Succeeded
        }
    }

    /// Takes up the phase that a status has recorded. The tasks that it lists come first.
    pub fn restore_phase(&mut self, phase: StagePhase) {
        self.failed.difference_with(&self.succeeded);
        self.gate = match phase {
            StagePhase::Pending | StagePhase::Running => return,
            StagePhase::Succeeded => Gate::Open,
            StagePhase::Failed => Gate::Failed,
            StagePhase::Skipped => Gate::Skipped,
        };
        self.skipped = self.unfinished();
    }

    /// Whether every task has ended.
    pub fn is_over(&self) -> bool {
        self.is_over_but_for(0)
    }

    pub(super) fn is_over_but_for(&self, tasks: usize) -> bool {
        let ended: usize = [&self.succeeded, &self.failed, &self.skipped]
            .map(|set| set.count_ones(..))
            .iter()
            .sum();
        self.gate != Gate::Closed && ended + tasks >= self.tasks()
    }

    /// Whether the stage's phase is Failed, or will be when its last task ends.
    pub fn has_failed(&self) -> bool {
        self.gate == Gate::Failed || self.failed.count_ones(..) > self.tolerated
    }

    pub(super) fn may_succeed(&self) -> bool {
        self.gate != Gate::Skipped && !self.has_failed()
    }

    /// Whether any task has had a pod since the stage last started over.
    pub fn has_begun(&self) -> bool {
        !(self.attempts.is_empty() && self.succeeded.is_clear())
    }

    /// The indexes of a task's gang, or only its own.
    pub fn members(&self, index: usize) -> Range<usize> {
        let first = index - index % self.gang_size;
        first..first + self.gang_size
    }

    pub(super) fn first(&self) -> Attempt {
        Attempt { number: self.first_attempt, failures: 0 }
    }

    pub fn mean_runtime(&self) -> Option<Duration> {
        self.measured.0.checked_div(self.measured.1)
    }

    pub fn has_ended(&self, index: usize) -> bool {
        self.succeeded[index] || self.failed[index] || self.skipped[index]
    }

    pub fn ended(&self) -> FixedBitSet {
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

    pub(super) fn awaiting_nodes(&self) -> usize {
        self.launching.count_ones(..) + self.unbound.count_ones(..)
    }

    /// How many tasks count against maxParallelism.
    pub(super) fn active(&self) -> usize {
        match self.gangs.is_empty() {
            true => self.awaiting_nodes() + self.running.count_ones(..),
            false => self.begun_gangs().map(|members| self.active_in(members)).sum(),
        }
    }

    /// The tasks that need a pod now. In a gang, all do or none.
    pub(super) fn startable(&self) -> FixedBitSet {
        let mut tasks = self.due_to_run();
        self.backing_off.keys().for_each(|&index| tasks.remove(index));
        for members in self.begun_gangs() {
            let is_under_way = self.gang_of(members.start).is_some_and(|gang| gang.is_under_way);
            if is_under_way || !tasks.contains_all_in_range(members.clone()) {
                tasks.remove_range(members);
            }
        }
        tasks
    }

    /// The attempt whose pod is yet to be created.
    pub(super) fn launch(&self, index: usize) -> Option<Attempt> {
        let next = || self.next_attempt(index);
        self.launching[index]
            .then(|| self.gang_of(index).and_then(|gang| gang.attempt).unwrap_or_else(next))
    }

    /// The attempt after the latest that is known, for a task outside a gang.
    pub fn next_attempt(&self, index: usize) -> Attempt {
        self.attempts.get(&index).map_or(self.first(), |last| last.next())
    }

    /// The tasks that have their inputs, have yet to run to their end, and are not running.
    pub fn due_to_run(&self) -> FixedBitSet {
        let mut tasks = &self.ready & &self.unfinished();
        tasks.difference_with(&self.with_pod());
        tasks
    }

    /// Whether a task has succeeded, and waits for its result to be stored.
    pub fn is_finishing(&self, index: usize) -> bool {
        self.finishing[index]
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
        let with_pod = tasks & &self.with_pod();
        for index in with_pod.ones() {
            self.gang_mut(index).into_iter().for_each(GangAttempt::interrupt);
        }
        self.launching.difference_with(tasks);
        self.stopping.union_with(&(tasks & &self.with_pod()));
    }

    /// Counts a failure, unless it has been counted.
    pub(super) fn count_failure(&mut self, index: usize, failures: u32, retries: u32, now: Time) {
        if self.has_ended(index) {
            return;
        }
        let first = self.first();
        let known = &mut self.attempts.entry(index).or_insert(first).failures;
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
        self.members(index).start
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

    /// The stage can still succeed if all the tasks that this skips are `excused`, and others are left.
    pub(super) fn skip(&mut self, tasks: &FixedBitSet, excused: &FixedBitSet) {
        for index in tasks.difference(&self.ended()) {
            self.skipped.insert(index);
            self.forget_pod(index);
            if self.gate != Gate::Failed && (!excused[index] || self.skipped.is_full()) {
                self.gate = Gate::Skipped;
            }
        }
    }

    /// Skips all that has not ended.
    pub(super) fn skip_rest(&mut self) {
        self.skip(&self.ended().zeroes().collect(), &FixedBitSet::new());
        if self.gate == Gate::Closed {
            self.gate = Gate::Skipped;
        }
    }

    /// Fails these tasks, whatever their retries.
    pub(super) fn fail(&mut self, tasks: Range<usize>) {
        for index in tasks {
            if !self.has_ended(index) {
                self.failed.insert(index);
                self.forget_pod(index);
            }
        }
    }

    /// Fails what is left of the stage, whatever it tolerates.
    pub fn give_up(&mut self, cause: String) {
        self.fail(0..self.tasks());
        (self.gate, self.last_failure) = (Gate::Failed, cause);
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
