//! What happens to tasks. Seeing the same pod twice changes nothing, so a restart may replay the job's
//! pods over what its status recorded.

use std::time::Duration;

use fixedbitset::FixedBitSet;

use super::Graph;
use super::gang::GangAttempt;
use super::stage::{Attempt, PodState, StageProgress};
use crate::api::{JobPhase, StagePhase};
use crate::engine::{Name, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId {
    pub stage: usize,
    pub index: usize,
}

#[derive(Clone, Debug)]
pub struct Progress {
    pub graph: Graph,
    pub stages: Vec<StageProgress>,
}

impl Progress {
    /// `restore` fills in what is recorded of each stage.
    pub fn new(graph: Graph, mut restore: impl FnMut(usize, &mut StageProgress)) -> Self {
        let stages = graph.stages.iter().enumerate().map(|(position, node)| {
            let mut stage = StageProgress::new(node.tasks);
            restore(position, &mut stage);
            if node.is_gang {
                let mut gang = stage
                    .attempts
                    .values()
                    .max()
                    .map(|&last| GangAttempt::begin(last))
                    .unwrap_or_default();
                gang.is_under_way &= stage.ended().is_clear();
                stage.gang = Some(gang);
            }
            stage
        });
        Self { stages: stages.collect(), graph }
    }

    pub fn task(&self, stage: &Name, index: usize) -> Option<TaskId> {
        let stage = self.graph.position(stage)?;
        (index < self.graph.stages[stage].tasks).then_some(TaskId { stage, index })
    }

    /// The attempt whose pod is yet to be created.
    pub fn launch(&self, task: TaskId) -> Option<Attempt> {
        self.stages[task.stage].launch(task.index)
    }

    /// Whether a pod is its task's latest, and the task has not ended.
    pub fn is_current(&self, task: TaskId, number: u32) -> bool {
        let stage = &self.stages[task.stage];
        let least = match &stage.gang {
            Some(gang) => gang.attempt.map(|own| if gang.is_under_way { own } else { own.next() }),
            None => self.launch(task).or(stage.attempts.get(&task.index).copied()),
        };
        !stage.has_ended(task.index) && least.is_none_or(|least| number >= least.number)
    }

    /// Whether the live pod of this attempt must be deleted.
    pub fn must_go(&self, task: TaskId, number: u32) -> bool {
        !self.is_current(task, number) || self.stages[task.stage].stopping[task.index]
    }

    /// Takes in the state of a task's pod. Returns false if the pod no longer matters to the task.
    pub fn observe(
        &mut self,
        task: TaskId,
        mut attempt: Attempt,
        state: PodState,
        now: Time,
    ) -> bool {
        let index = task.index;
        if !self.is_current(task, attempt.number) || self.stages[task.stage].finishing[index] {
            return false;
        }
        let (stage, retries) =
            (&mut self.stages[task.stage], self.graph.stages[task.stage].retries);
        if stage.long_attempts.get(&stage.counted_under(index)) == Some(&attempt.number) {
            attempt.failures = 0;
        }
        stage.count_rerun(index, attempt.number);
        if stage.gang.is_some() {
            stage.observe_member(index, attempt, state);
            return true;
        }
        let known = stage.attempts.get(&index).map_or(0, |known| known.failures);
        stage.attempts.insert(index, Attempt { failures: known.max(attempt.failures), ..attempt });
        stage.set_pod(index, state);
        if state == PodState::Failed {
            stage.count_failure(index, attempt.failures.saturating_add(1), retries, now);
        }
        true
    }

    /// Clears the failures of a task whose attempt has run long. Call this before [`Self::observe`].
    pub fn note_long_attempt(&mut self, task: TaskId, number: u32) {
        if !self.is_current(task, number) {
            return;
        }
        let stage = &mut self.stages[task.stage];
        if stage.long_attempts.insert(stage.counted_under(task.index), number) != Some(number) {
            stage.gang.iter_mut().for_each(GangAttempt::clear_failures);
            stage.attempts.entry(task.index).and_modify(|known| known.failures = 0);
        }
    }

    /// Has an attempt's failure add to the earlier ones after all, which its pod records.
    pub fn forget_long_attempt(&mut self, task: TaskId, number: u32) {
        let stage = &mut self.stages[task.stage];
        let index = stage.counted_under(task.index);
        if stage.long_attempts.get(&index) == Some(&number) {
            stage.long_attempts.remove(&index);
        }
    }

    /// Whether a member of the task's gang has failed in the present attempt.
    pub fn has_failed_member(&self, task: TaskId) -> bool {
        self.stages[task.stage].gang.as_ref().is_some_and(|gang| gang.failures_if_counted.is_some())
    }

    /// Gives a task that has just failed no retry. A gang still gets one if its attempt is excused.
    pub fn forbid_retry(&mut self, task: TaskId) {
        match &mut self.stages[task.stage].gang {
            Some(gang) => gang.forbid_retry(),
            None => self.fail_for_good(task),
        }
    }

    /// Backs off a task whose pod somebody else stops or has stopped. Call this before
    /// [`Self::observe`].
    pub fn note_disruption(&mut self, task: TaskId, number: u32, now: Time) {
        let stage = &self.stages[task.stage];
        let has_pod =
            [&stage.launching, &stage.unbound, &stage.running].iter().any(|set| set[task.index]);
        if has_pod && !self.must_go(task, number) {
            self.stages[task.stage].back_off(task.index, number, now);
        }
    }

    /// A task succeeds once its result is stored, and a gang once all are.
    pub fn store(&mut self, task: TaskId, number: u32, runtime: Option<Duration>) {
        if !self.is_current(task, number) || !self.stages[task.stage].finishing[task.index] {
            return;
        }
        let stage = &mut self.stages[task.stage];
        if let Some(runtime) = runtime {
            stage.measured =
                (stage.measured.0.saturating_add(runtime), stage.measured.1.saturating_add(1));
        }
        if let Some(gang) = &mut stage.gang {
            return gang.stored.grow_and_insert(task.index);
        }
        stage.long_attempts.remove(&task.index);
        stage.finishing.remove(task.index);
        stage.succeeded.insert(task.index);
        if !self.graph.stages[task.stage].has_local_output {
            stage.attempts.remove(&task.index);
        }
    }

    /// Has a task give up its pod. That uses no retry.
    pub fn stop(&mut self, task: TaskId) {
        let stage = &mut self.stages[task.stage];
        let mut only = FixedBitSet::with_capacity(stage.succeeded.len());
        only.insert(task.index);
        stage.stop(&only);
    }

    /// Stops a task whose pod is on a lost node. That uses no retry.
    pub fn lose_node(&mut self, task: TaskId) {
        self.stages[task.stage].gang.iter_mut().for_each(GangAttempt::lose_node);
        self.stop(task);
    }

    /// Stops a task whose pod will not start. That uses a retry.
    pub fn abandon(&mut self, task: TaskId, attempt: Attempt, now: Time) {
        let (stage, failures) = (&mut self.stages[task.stage], attempt.failures.saturating_add(1));
        match &mut stage.gang {
            Some(gang) => gang.fail(failures),
            None => stage.count_failure(
                task.index,
                failures,
                self.graph.stages[task.stage].retries,
                now,
            ),
        }
        self.stop(task);
    }

    /// Fails a task, or all of its gang, whatever its retries.
    pub fn fail_for_good(&mut self, task: TaskId) {
        let stage = &mut self.stages[task.stage];
        if stage.gang.is_some() {
            return self.give_up(task.stage, String::new());
        }
        stage.failed.insert(task.index);
        stage.forget_pod(task.index);
    }

    /// Fails what is left of a stage, whatever its retries.
    pub fn give_up(&mut self, stage: usize, cause: String) {
        let stage = &mut self.stages[stage];
        for index in stage.ended().zeroes() {
            stage.failed.insert(index);
            stage.forget_pod(index);
        }
        stage.last_failure = cause;
    }

    /// Skips all that has not ended.
    pub fn cut_short(&mut self) {
        for stage in &mut self.stages {
            stage.skip(&stage.ended().zeroes().collect());
        }
    }

    /// Gives the failed and skipped tasks a new start, with all their retries.
    pub fn retry(&mut self) {
        for stage in &mut self.stages {
            stage.failed.clear();
            stage.skipped.clear();
            stage.last_failure.clear();
            stage.reruns.clear();
            stage.attempts.values_mut().for_each(|attempt| attempt.failures = 0);
            if let Some(gang) = &mut stage.gang {
                gang.is_under_way = gang.attempt.is_some() && stage.succeeded.is_clear();
                gang.attempt.iter_mut().for_each(|attempt| attempt.failures = 0);
            }
        }
    }

    /// Whether any task has had a pod.
    pub fn has_begun(&self) -> bool {
        self.stages.iter().any(|stage| !(stage.attempts.is_empty() && stage.succeeded.is_clear()))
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
