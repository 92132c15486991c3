//! What happens to tasks. Seeing the same pod twice changes nothing, so a restart may replay the job's
//! pods over what its status recorded.

use std::rc::Rc;
use std::time::Duration;

use fixedbitset::FixedBitSet;

use super::advance::Agenda;
use super::facts::Paths;
use super::gang::GangAttempt;
use super::stage::{Attempt, PodState, StageProgress};
use super::{Gate, Graph, Offer};
use crate::api::{JobPhase, StagePhase};
use crate::engine::{Name, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId {
    pub stage: usize,
    pub index: usize,
}

pub struct Progress {
    pub graph: Rc<Graph>,
    /// A consumer finds a task's files by the attempt that succeeded.
    pub remembers_good_attempts: bool,
    pub(super) stages: Vec<StageProgress>,
    pub(super) agenda: Agenda,
    pub(super) paths: Paths,
    pub(super) offers: Vec<Offer>,
    /// The deadline has ended the stages that come before those with `finally`.
    pub(super) is_overdue: bool,
    has_begun: bool,
}

impl Progress {
    /// `stages` has what is recorded of each.
    pub fn new(graph: Rc<Graph>, mut stages: Vec<StageProgress>, is_overdue: bool) -> Self {
        stages.iter_mut().for_each(StageProgress::restore_gangs);
        Self {
            has_begun: stages.iter().any(|stage| stage.has_begun() || stage.first_attempt > 0),
            agenda: Agenda::new(&graph, &stages),
            paths: Paths::new(&graph, &stages),
            offers: Vec::new(),
            remembers_good_attempts: false,
            stages,
            graph,
            is_overdue,
        }
    }

    pub fn stages(&self) -> &[StageProgress] {
        &self.stages
    }

    /// The next [`Self::advance`] works out what follows from the change.
    pub fn edit(&mut self, stage: usize) -> &mut StageProgress {
        self.agenda.mark(&self.graph.stages[stage]);
        &mut self.stages[stage]
    }

    pub fn task(&self, stage: &Name, index: usize) -> Option<TaskId> {
        let stage = self.graph.position(stage)?;
        (index < self.stages[stage].tasks()).then_some(TaskId { stage, index })
    }

    pub fn is_from_before_a_new_start(&self, stage: &Name, attempt: Attempt) -> bool {
        self.graph
            .position(stage)
            .is_some_and(|stage| attempt.number < self.stages[stage].first_attempt)
    }

    /// The first task of a task's gang, which stands for the gang. Outside a gang it is the task itself.
    pub fn gang_of(&self, task: TaskId) -> TaskId {
        TaskId { index: self.stages[task.stage].members(task.index).start, ..task }
    }

    /// The attempt whose pod is yet to be created.
    pub fn launch(&self, task: TaskId) -> Option<Attempt> {
        self.stages[task.stage].launch(task.index)
    }

    /// Whether a pod is its task's latest, and the task has not ended.
    pub fn is_current(&self, task: TaskId, number: u32) -> bool {
        let stage = &self.stages[task.stage];
        let least = match stage.gang_of(task.index) {
            Some(gang) => gang.attempt.map(|own| if gang.is_under_way { own } else { own.next() }),
            None => self.launch(task).or(stage.attempts.get(&task.index).copied()),
        };
        !stage.has_ended(task.index) && number >= least.unwrap_or(stage.first()).number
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
        // A former leader's pod begins a gang's next attempt, even if this member has succeeded in the last.
        let stage = &self.stages[task.stage];
        let last = stage.gang_of(index).and_then(|gang| gang.attempt);
        let is_settled =
            stage.finishing[index] && last.is_none_or(|own| own.number >= attempt.number);
        if !self.is_current(task, attempt.number) || is_settled {
            return false;
        }
        self.has_begun = true;
        let (retries, stage) = (self.graph.stages[task.stage].retries, self.edit(task.stage));
        stage.last_attempt = stage.last_attempt.max(attempt.number);
        if stage.long_attempts.get(&stage.counted_under(index)) == Some(&attempt.number) {
            attempt.failures = 0;
        }
        stage.count_rerun(index, attempt.number);
        if stage.gang_of(index).is_some() {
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
            stage.gang_mut(task.index).into_iter().for_each(GangAttempt::clear_failures);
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
        self.stages[task.stage]
            .gang_of(task.index)
            .is_some_and(|gang| gang.failures_if_counted.is_some())
    }

    /// Gives a task that has just failed no retry. A gang still gets one if its attempt is excused.
    pub fn forbid_retry(&mut self, task: TaskId) {
        match self.edit(task.stage).gang_mut(task.index) {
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
            self.edit(task.stage).back_off(task.index, number, now);
        }
    }

    /// A task succeeds once its result is stored, and a gang once all are.
    pub fn store(&mut self, task: TaskId, number: u32, runtime: Option<Duration>) {
        if !self.is_current(task, number) || !self.stages[task.stage].finishing[task.index] {
            return;
        }
        let keeps_attempt =
            self.remembers_good_attempts || self.graph.stages[task.stage].has_local_output;
        if let Some(runtime) = runtime {
            self.paths.measure(&mut self.stages[task.stage], runtime);
        }
        let stage = self.edit(task.stage);
        let rank = task.index % stage.gang_size;
        if let Some(gang) = stage.gang_mut(task.index) {
            return gang.stored.grow_and_insert(rank);
        }
        stage.long_attempts.remove(&task.index);
        stage.finishing.remove(task.index);
        stage.succeeded.insert(task.index);
        if !keeps_attempt {
            stage.attempts.remove(&task.index);
        }
    }

    /// Has a task give up its pod. That uses no retry.
    pub fn stop(&mut self, task: TaskId) {
        let stage = self.edit(task.stage);
        let mut only = FixedBitSet::with_capacity(stage.tasks());
        only.insert(task.index);
        stage.stop(&only);
    }

    /// Stops a task whose pod is on a lost node. That uses no retry.
    pub fn lose_node(&mut self, task: TaskId) {
        self.edit(task.stage).gang_mut(task.index).into_iter().for_each(GangAttempt::lose_node);
        self.stop(task);
    }

    /// Stops a task whose pod will not start. That uses a retry.
    pub fn abandon(&mut self, task: TaskId, attempt: Attempt, now: Time) {
        let (retries, failures) =
            (self.graph.stages[task.stage].retries, attempt.failures.saturating_add(1));
        let stage = self.edit(task.stage);
        match stage.gang_mut(task.index) {
            Some(gang) => gang.fail(failures),
            None => stage.count_failure(task.index, failures, retries, now),
        }
        self.stop(task);
    }

    /// Fails a task, or all of its gang, whatever its retries.
    pub fn fail_for_good(&mut self, task: TaskId) {
        let stage = self.edit(task.stage);
        stage.fail(stage.members(task.index));
    }

    /// Skips all that has not ended, except in the stages with `finally`.
    pub(super) fn cut_short(&mut self) {
        for stage in self.agenda.open_stages() {
            self.edit(stage).skip_rest();
        }
    }

    /// The job fails, unless only stages with `finally` are left.
    pub fn pass_deadline(&mut self) {
        if self.agenda.open_stages().into_iter().any(|stage| !self.stages[stage].is_over()) {
            self.is_overdue = true;
            self.cut_short();
        }
    }

    /// Fails the stages with `finally` that have pods, or tasks that are ready for one.
    pub fn give_up_on_finally(&mut self, cause: &str) {
        let is_open = |&stage: &usize| {
            self.graph.stages[stage].is_finally && self.stages[stage].gate != Gate::Closed
        };
        for stage in self.live_stages().filter(is_open).collect::<Vec<_>>() {
            if !self.stages[stage].is_over() {
                self.edit(stage).give_up(cause.into());
            }
        }
    }

    /// Skips all that has not ended, in a job whose status says that it is over.
    pub fn end(&mut self) {
        for stage in 0..self.stages.len() {
            if !self.stages[stage].is_over() {
                self.edit(stage).skip_rest();
            }
        }
    }

    pub fn is_overdue(&self) -> bool {
        self.is_overdue
    }

    /// Whether any task has had a pod.
    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    /// What has become of the stages before those with `finally`, once they have ended.
    pub fn outcome(&self) -> JobPhase {
        if self.is_overdue || self.agenda.has_failed_stage() {
            JobPhase::Failed
        } else {
            JobPhase::Succeeded
        }
    }

    pub fn phase(&self) -> JobPhase {
        let stages = || self.stages.iter();
        if !stages().all(StageProgress::is_over) {
            let is_pending = stages().all(|stage| stage.phase() == StagePhase::Pending);
            if is_pending { JobPhase::Pending } else { JobPhase::Running }
        } else if self.is_overdue || stages().any(StageProgress::has_failed) {
            JobPhase::Failed
        } else {
            JobPhase::Succeeded
        }
    }
}
