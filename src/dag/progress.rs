//! The state of every task. Seeing the same pod twice changes nothing, so a restart may replay the
//! job's pods over what its status recorded.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use super::Graph;
use crate::api::{Edge, JobPhase, StagePhase};

/// A job's pods that may wait for a node at once. A stage with ready tasks always gets one.
pub const MOST_UNBOUND_PODS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId {
    pub stage: usize,
    pub index: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Attempt {
    pub number: u32,
    /// Of the task so far.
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

#[derive(Clone, Debug, Default)]
pub struct StageProgress {
    pub succeeded: FixedBitSet,
    pub failed: FixedBitSet,
    pub skipped: FixedBitSet,
    /// The latest attempt seen of each task that has begun and not ended.
    pub attempts: BTreeMap<usize, Attempt>,
    pub running: FixedBitSet,
    unbound: FixedBitSet,
    /// Tasks whose next pod has been asked for and not seen.
    launching: FixedBitSet,
}

#[derive(Clone, Debug)]
pub struct Progress {
    pub graph: Graph,
    pub stages: Vec<StageProgress>,
}

impl StageProgress {
    pub fn new(tasks: usize) -> Self {
        let none = || FixedBitSet::with_capacity(tasks);
        Self {
            succeeded: none(),
            failed: none(),
            skipped: none(),
            attempts: BTreeMap::new(),
            running: none(),
            unbound: none(),
            launching: none(),
        }
    }

    pub fn phase(&self) -> StagePhase {
        if !self.ended().is_full() {
            let has_run =
                !(self.running.is_clear() && self.succeeded.is_clear() && self.failed.is_clear());
            let is_retrying = self.attempts.values().any(|attempt| *attempt != Attempt::default());
            if has_run || is_retrying { StagePhase::Running } else { StagePhase::Pending }
        } else if !self.failed.is_clear() {
            StagePhase::Failed
        } else if !self.skipped.is_clear() {
            StagePhase::Skipped
        } else {
            StagePhase::Succeeded
        }
    }

    fn ended(&self) -> FixedBitSet {
        &(&self.succeeded | &self.failed) | &self.skipped
    }

    fn has_ended(&self, index: usize) -> bool {
        self.succeeded[index] || self.failed[index] || self.skipped[index]
    }

    fn next_attempt(&self, index: usize) -> Attempt {
        let next = |last: &Attempt| Attempt { number: last.number.saturating_add(1), ..*last };
        self.attempts.get(&index).map(next).unwrap_or_default()
    }

    fn awaiting_nodes(&self) -> usize {
        self.unbound.count_ones(..) + self.launching.count_ones(..)
    }
}

impl Progress {
    pub fn new(graph: Graph) -> Self {
        let stages = graph.stages.iter().map(|stage| StageProgress::new(stage.tasks)).collect();
        Self { graph, stages }
    }

    pub fn task(&self, stage: &str, index: usize) -> Option<TaskId> {
        let stage = self.graph.position(stage)?;
        (index < self.graph.stages[stage].tasks).then_some(TaskId { stage, index })
    }

    /// Whether a pod is its task's latest, and the task has not ended.
    pub fn is_current(&self, task: TaskId, number: u32) -> bool {
        let stage = &self.stages[task.stage];
        let latest = self.launch(task).or(stage.attempts.get(&task.index).copied());
        !stage.has_ended(task.index) && latest.is_none_or(|latest| number >= latest.number)
    }

    pub fn observe(&mut self, task: TaskId, mut attempt: Attempt, state: PodState) {
        if !self.is_current(task, attempt.number) {
            return;
        }
        let (stage, index) = (&mut self.stages[task.stage], task.index);
        let known = stage.attempts.get(&index).map_or(0, |known| known.failures);
        attempt.failures =
            known.max(attempt.failures.saturating_add((state == PodState::Failed).into()));
        stage.launching.remove(index);
        stage.unbound.set(index, state == PodState::Unbound);
        stage.running.set(index, state == PodState::Running);
        stage.attempts.insert(index, attempt);
        if state == PodState::Succeeded {
            stage.succeeded.insert(index);
            stage.attempts.remove(&index);
        } else if attempt.failures > self.graph.stages[task.stage].retries {
            self.give_up(task);
        }
    }

    pub fn give_up(&mut self, task: TaskId) {
        let stage = &mut self.stages[task.stage];
        for set in [&mut stage.launching, &mut stage.unbound, &mut stage.running] {
            set.remove(task.index);
        }
        stage.attempts.remove(&task.index);
        stage.failed.insert(task.index);
    }

    /// The attempt whose pod is yet to be created.
    pub fn launch(&self, task: TaskId) -> Option<Attempt> {
        let stage = &self.stages[task.stage];
        stage.launching[task.index].then(|| stage.next_attempt(task.index))
    }

    /// Skips what can no longer run, and returns the tasks that need a pod now.
    pub fn advance(&mut self) -> Vec<TaskId> {
        let waiting = self.stages.iter().map(StageProgress::awaiting_nodes).sum();
        let mut budget = MOST_UNBOUND_PODS.saturating_sub(waiting);
        let mut launches = Vec::new();
        for stage in self.graph.order.clone() {
            let (mut ready, doomed) = self.inputs_of(stage);
            let progress = &mut self.stages[stage];
            let has_pod = &(&progress.running | &progress.unbound) | &progress.launching;
            let mut taken = &progress.ended() | &has_pod;
            progress.skipped.extend(doomed.difference(&taken));
            taken.union_with(&doomed);
            ready.difference_with(&taken);
            let least = usize::from(progress.awaiting_nodes() == 0);
            for index in ready.ones().take(budget.max(least)) {
                progress.launching.insert(index);
                launches.push(TaskId { stage, index });
                budget = budget.saturating_sub(1);
            }
        }
        launches
    }

    /// A stage's tasks whose inputs are ready, and those whose inputs never will be.
    fn inputs_of(&self, stage: usize) -> (FixedBitSet, FixedBitSet) {
        let mut doomed = FixedBitSet::with_capacity(self.graph.stages[stage].tasks);
        let mut ready = doomed.clone();
        ready.insert_range(..);
        for &(parent, edge) in &self.graph.stages[stage].needs {
            let parent = &self.stages[parent];
            match edge {
                Edge::OneToOne => {
                    ready.intersect_with(&parent.succeeded);
                    doomed.union_with(&parent.failed);
                    doomed.union_with(&parent.skipped);
                }
                Edge::All if parent.succeeded.is_full() => {}
                Edge::All if parent.failed.is_clear() && parent.skipped.is_clear() => ready.clear(),
                Edge::All => doomed.insert_range(..),
            }
        }
        (ready, doomed)
    }

    pub fn phase(&self) -> JobPhase {
        let phases: Vec<_> = self.stages.iter().map(StageProgress::phase).collect();
        let all = |wanted: StagePhase| phases.iter().all(|&phase| phase == wanted);
        if all(StagePhase::Succeeded) {
            JobPhase::Succeeded
        } else if all(StagePhase::Pending) {
            JobPhase::Pending
        } else if phases.contains(&StagePhase::Pending) || phases.contains(&StagePhase::Running) {
            JobPhase::Running
        } else {
            JobPhase::Failed
        }
    }
}
