//! What a new leader learns from the workers of the last. It gives out no task until each worker in the
//! status has said what it runs, or is lost.

use std::collections::BTreeMap;
use std::mem::replace;
use std::time::Duration;

use itertools::Itertools;

use super::worker::Worker;
use super::{Live, Step, number_of};
use crate::api::WorkerStatus;
use crate::control::jobs::run::Run;
use crate::dag::{Attempt, PodState, StageProgress, TaskId};
use crate::translate::workers::protocol::TaskAttempt;

/// See [`Run::reach`].
const REACH: usize = 512;

#[derive(Default)]
pub struct Recovery {
    /// The workers that have yet to call, by number.
    awaited: BTreeMap<usize, WorkerStatus>,
    /// The workers that will never say which attempts they began.
    lost: Vec<WorkerStatus>,
    has_begun: bool,
}

impl Recovery {
    pub fn new(listed: &[WorkerStatus]) -> Self {
        let awaited = listed.iter().map(|own| (number_of(own), own.clone())).collect();
        Self { awaited, ..Self::default() }
    }

    pub fn awaits(&self, number: usize) -> bool {
        self.awaited.contains_key(&number)
    }

    pub fn awaits_calls(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn is_over(&self) -> bool {
        self.awaited.is_empty() && self.lost.is_empty()
    }

    pub fn unaccounted(&self) -> impl Iterator<Item = &WorkerStatus> {
        self.awaited.values().chain(&self.lost)
    }

    /// Returns whether the worker was awaited.
    pub fn hear_from(&mut self, number: usize) -> bool {
        self.awaited.remove(&number).is_some()
    }

    pub fn lose(&mut self, number: usize) {
        let status = self.awaited.remove(&number);
        self.lost.extend(status.map(|own| WorkerStatus { task: None, since: None, ..own }));
    }
}

impl Run {
    /// With this status stored, workers may begin only the stage's tasks below this index. That bounds the
    /// attempts that a new leader skips, each of which costs a consumer's pod two mounts of the workspace.
    pub(super) fn reach(&self, stage: usize, stored: &StageProgress) -> usize {
        let most_workers = self.plan.graph.stages[stage].most_workers.unwrap_or(0);
        if self.plan.spec.workspace.is_none() || most_workers > REACH / 2 {
            return usize::MAX;
        }
        stored.ended().zeroes().nth(REACH).unwrap_or(usize::MAX)
    }
}

impl Step<'_> {
    /// Call this once the job has seen all its pods.
    pub(super) fn begin_recovery(&mut self, live: &Live) {
        let recovery = &mut self.run.workers.recovery;
        if replace(&mut recovery.has_begun, true) || recovery.is_over() {
            return;
        }
        let present: Vec<_> = live.values().map(Worker::number).sorted().collect();
        let gone = recovery.awaited.keys().filter(|own| present.binary_search(own).is_err());
        gone.copied().collect_vec().into_iter().for_each(|number| recovery.lose(number));

        // A consumer may have started on a stored result that the status does not show yet.
        let (plan, progress) = (&self.run.plan, &mut self.run.progress);
        for &stage in plan.pools.iter().flat_map(|pool| &pool.stages) {
            let name = &plan.graph.stages[stage].name;
            for (index, run) in self.records.get(name).into_iter().flat_map(|own| own.found_runs())
            {
                let attempt = Attempt { number: run.attempt, failures: 0 };
                if let Some(task) = progress.task(name, index)
                    && progress.observe(task, attempt, PodState::Succeeded, self.now)
                {
                    progress.store(task, run.attempt, Some(run.finished.since(run.started)));
                }
            }
        }
        self.run.nodes_changed = true;
    }

    /// Believes that a worker has been given an attempt, if the last leader could have given it that.
    pub(super) fn take_over(&mut self, worker: &mut Worker, claimed: &TaskAttempt, ran: Duration) {
        let Some(task) = self.run.progress.task(&claimed.stage.as_str().into(), claimed.index)
        else {
            return;
        };
        let (run, index) = (&*self.run, task.index);
        let (stage, pool) = (&run.progress.stages()[task.stage], run.plan.pool_index(task.stage));
        let is_of_its_pool = pool.is_some_and(|pool| worker.pool.is_none_or(|own| own == pool));
        let is_taken = stage.running[index] && claimed.attempt < stage.next_attempt(index).number;
        let is_possible = claimed.attempt <= run.recorded[task.stage].next_attempt(index).number
            && claimed.failures <= claimed.attempt;
        if is_of_its_pool && is_possible && !is_taken && worker.is_on_duty() {
            let limit = self.run.task_limit(task.stage, self.engine).unwrap_or_default();
            self.begin_attempt(worker, task, claimed.attempt(), limit, ran);
        }
    }

    /// A lost worker may have begun the next attempt of any task that could start. Those numbers are
    /// skipped, since a task may fence off an earlier attempt by them, and its folder must be empty.
    pub(super) fn finish_recovery(&mut self) {
        let run = &mut *self.run;
        let knows_what_is_ready =
            !run.plan.spec.suspend && !run.progress.is_busy() && !run.gates.is_busy();
        let recovery = &mut run.workers.recovery;
        if recovery.awaits_calls() || recovery.lost.is_empty() || !knows_what_is_ready {
            return;
        }
        recovery.lost.clear();
        for &stage in run.plan.pools.iter().flat_map(|pool| &pool.stages) {
            let reach = run.reach(stage, &run.recorded[stage]);
            let due = run.progress.stages()[stage].due_to_run().into_ones();
            for index in due.take_while(|&index| index < reach) {
                let attempt = run.recorded[stage].next_attempt(index);
                run.progress.observe(
                    TaskId { stage, index },
                    attempt,
                    PodState::Interrupted,
                    self.now,
                );
            }
        }
    }
}
