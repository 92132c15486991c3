//! What becomes of workers' pods, and when the job gives a worker up.

use std::time::Duration;

use itertools::Itertools;

use super::worker::{Phase, Worker};
use super::{Live, Step, Workers};
use crate::control::jobs::JobWrite;
use crate::control::jobs::cleanup::PODS_KEPT;
use crate::control::trouble::Trouble;
use crate::dag::{MOST_TASKS_IN_A_STAGE, PodState, TaskId};
use crate::engine::{PodId, Text, Time};
use crate::translate::task::TaskPod;
use crate::translate::workers::protocol::End;

/// After this long without a call, the job says that a worker cannot reach Berth.
const SILENCE_SHOWN_AFTER: Duration = Duration::from_secs(20);
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
/// How long a worker may take beyond a grace period. The tasks share its container, so it is not trusted.
const MARGIN: Duration = Duration::from_secs(30);
/// The exit code after SIGKILL.
const SIGKILLED: i32 = 137;

pub struct FailedStarts {
    /// How many tasks each further one costs a retry.
    cost: usize,
    /// The workers from this number on were made after the cost last rose.
    replacements_from: usize,
}

impl Workers {
    pub fn note_warning(&mut self, id: PodId, cause: Text, time: Time) {
        if let Some(worker) = self.live.get_mut(&id) {
            worker.trouble = Some(Trouble::after_warning(worker.trouble.as_ref(), cause, time));
        }
    }

    fn discard(&mut self, id: PodId) {
        if self.discarded.insert(id) {
            self.outgoing.deletions.push(id);
        }
    }

    fn keep_for_its_log(&mut self, id: PodId, pod: &TaskPod) {
        let has_succeeded = pod.state == PodState::Succeeded;
        self.ended.insert((has_succeeded, pod.index), id);
        let alike = self.ended.range((has_succeeded, 0)..=(has_succeeded, usize::MAX));
        for (key, old) in alike.rev().skip(PODS_KEPT).map(|(&key, &id)| (key, id)).collect_vec() {
            self.ended.remove(&key);
            self.discard(old);
        }
    }
}

impl Step<'_> {
    pub(super) fn observe(&mut self, live: &mut Live, id: PodId, pod: TaskPod, exists: bool) {
        let workers = &mut self.run.workers;
        workers.next_number = workers.next_number.max(pod.index + 1);
        workers.requested.remove(&pod.index);
        self.run
            .write_keys
            .extend(pod.has_lingering_sidecars.then_some(JobWrite::StopSidecars(id)));
        if !exists {
            workers.discarded.remove(&id);
            workers.ended.retain(|_, own| *own != id);
        } else if !pod.state.is_alive() && !pod.terminating {
            workers.keep_for_its_log(id, &pod);
        }
        if pod.state.is_alive() {
            let worker = live.entry(id).or_insert_with(|| self.new_worker(id, &pod));
            self.observe_live(worker, pod);
        } else if let Some(mut worker) = live.remove(&id) {
            worker.pod = pod;
            self.observe_end(&mut worker);
        }
    }

    fn new_worker(&self, id: PodId, pod: &TaskPod) -> Worker {
        let plan = &self.run.plan;
        let (stage, mark) =
            (plan.graph.position(&pod.stage), pod.worker.as_ref().map(|own| own.pool));
        let pool = stage.and_then(|stage| plan.pool_index(stage));
        let is_current =
            |&pool: &usize| Some(plan.pools[pool].mark) == mark && pod.retry == self.run.retry;
        Worker::new(id, pod.clone(), stage.unwrap_or(0), pool.filter(is_current), self.now)
    }

    fn observe_live(&mut self, worker: &mut Worker, pod: TaskPod) {
        let (cause, now) = (Some(pod.message.clone()).filter(|own| !own.is_empty()), self.now);
        let trouble =
            Trouble::after_status(worker.trouble.as_ref(), cause, pod.awaits_sandbox, now);
        worker.trouble = trouble.filter(|_| pod.node.is_some() && !pod.terminating);
        if pod.is_running || self.run.workers.recovery.awaits(pod.index) {
            worker.silent_from.get_or_insert(now);
        }
        worker.pod = pod;
        if worker.node().is_some_and(|node| self.run.is_lost(node, self.engine)) {
            self.give_up(worker);
        } else if worker.pod.terminating {
            worker.leave(now);
            self.interrupt(worker);
        }
    }

    /// Has the worker stop its task, which then runs again and uses no retry.
    pub(super) fn interrupt(&mut self, worker: &Worker) {
        let progress = &mut self.run.progress;
        if let Some(task) = worker.task.filter(|own| !progress.must_go(own.id, own.attempt.number))
        {
            progress.note_disruption(task.id, task.attempt.number, self.now);
            progress.stop(task.id);
        }
    }

    fn observe_end(&mut self, worker: &mut Worker) {
        let pod = &worker.pod;
        if let Some(node) = pod.node.as_ref().filter(|_| pod.is_rejected) {
            self.run.rejections.note(worker.stage, node, self.now);
        }
        let has_overused = pod.worker.as_ref().is_some_and(|own| own.has_overused);
        if pod.state == PodState::Failed {
            let cause = pod.message.to_string();
            // Otherwise something outside has killed it, which says nothing about the template.
            if has_overused || pod.exit_code != Some(SIGKILLED) {
                self.count_failed_start(worker, &cause);
            }
            // The task would take every worker down with it, for ever.
            if has_overused {
                self.end_attempt(worker, None, End::Broke(cause));
            }
        }
        self.release(worker);
    }

    /// Gives up on a worker that is stuck, silent or overdue. Nobody could call before `deaf_until`.
    pub(super) fn watch(&mut self, worker: &mut Worker, deaf_until: Time) {
        if worker.phase == Phase::GivenUp {
            return;
        }
        if let Some(trouble) = worker.trouble.clone() {
            trouble.next_change(self.now).into_iter().for_each(|time| _ = self.has_reached(time));
            if trouble.is_overdue(self.now) {
                self.count_failed_start(worker, trouble.cause());
                return self.give_up(worker);
            }
        }
        let mut has_passed = |time: Option<Time>, margin: Duration| {
            time.is_some_and(|time| self.has_reached(time.max(deaf_until) + margin))
        };
        let is_silent = has_passed(worker.silent_from, LONGEST_SILENCE);
        let seems_cut_off = has_passed(worker.silent_from, SILENCE_SHOWN_AFTER);
        let has_runaway_task = has_passed(worker.task.and_then(|own| own.killed_by), MARGIN);
        let grace = self.grace_of(worker);
        let lingers = matches!(worker.phase, Phase::Dismissed(time) if self.has_reached(time + grace + MARGIN));
        if is_silent {
            self.count_failed_start(
                worker,
                "its worker could not reach Berth, most likely because of a network policy",
            );
        }
        let has_overrun = worker
            .task
            .is_some_and(|own| own.limit.is_some_and(|limit| own.started + limit <= self.now));
        if has_runaway_task && has_overrun {
            self.end_attempt(worker, None, End::TimedOut);
        }
        if is_silent || has_runaway_task || lingers {
            self.give_up(worker);
        } else {
            self.show_trouble(worker, seems_cut_off);
        }
    }

    fn show_trouble(&mut self, worker: &Worker, seems_cut_off: bool) {
        let (number, obstacle) = (worker.number(), &mut self.run.workers.obstacle);
        if obstacle.is_some() || !worker.is_on_duty() || worker.pod.terminating {
            return;
        }
        if let Some(trouble) = worker.trouble.as_ref().filter(|own| own.is_current(self.now)) {
            let cause = trouble.cause().trim_end_matches('.');
            *obstacle = Some(("PodStuck", format!("Worker {number} cannot start: {cause}.")));
        } else if let Some(node) = worker.node().filter(|_| seems_cut_off) {
            let sentence = format!(
                "Worker {number}, on node {node}, cannot reach Berth. Most likely a network policy keeps it from the Service berth-workers."
            );
            *obstacle = Some(("WorkerUnreachable", sentence));
        }
    }

    pub(super) fn grace_of(&self, worker: &Worker) -> Duration {
        self.run.plan.pool_of(worker.stage).map_or(Duration::ZERO, |pool| pool.grace)
    }

    /// Deletes a worker's pod.
    pub(super) fn give_up(&mut self, worker: &mut Worker) {
        self.release(worker);
        self.run.workers.discard(worker.id());
    }

    fn release(&mut self, worker: &mut Worker) {
        self.end_attempt(worker, None, End::Stopped);
        self.run.workers.recovery.lose(worker.number());
        worker.phase = Phase::GivenUp;
    }

    /// A worker that fails before its first call costs a waiting task a retry, as its own pod would have. Until
    /// any worker calls, each round of replacements costs ten times as many tasks, so that a large stage with a
    /// wrong image soon fails.
    fn count_failed_start(&mut self, worker: &Worker, cause: &str) {
        let (run, is_new) = (&mut *self.run, worker.link.is_none() && worker.is_serving());
        let Some(pool) = worker.pool.filter(|_| is_new && run.workers.recovery.is_over()) else {
            return;
        };
        let first = FailedStarts { cost: 1, replacements_from: run.workers.next_number };
        let failed = run.workers.failed_starts.entry(pool).or_insert(first);
        if worker.number() >= failed.replacements_from {
            failed.cost = (failed.cost * 10).min(MOST_TASKS_IN_A_STAGE);
            failed.replacements_from = run.workers.next_number;
        }
        let most = failed.cost;
        let offered = run.progress.offers().iter().map(|offer| offer.stage);
        let waiting =
            offered.filter(|stage| run.plan.pools[pool].stages.contains(stage)).flat_map(|stage| {
                run.progress
                    .waiting_tasks(stage)
                    .into_ones()
                    .map(move |index| TaskId { stage, index })
            });
        for task in waiting.take(most).collect_vec() {
            let attempt = self.run.progress.next_attempt(task);
            self.run.progress.observe(task, attempt, PodState::Failed, self.now);
            self.run.note_failure(task, worker.node(), cause);
            self.note_failed_node(task, worker);
        }
    }

    pub(super) fn note_failed_node(&mut self, task: TaskId, worker: &Worker) {
        if let Some(node) = worker.node() {
            let tasks = self.run.workers.failed_on.entry((task.stage, node.clone())).or_default();
            tasks.grow_and_insert(task.index);
        }
    }
}
