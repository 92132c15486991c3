//! When a worker ends. It is told to exit, so that its pod stays for its log.

use std::time::Duration;

use super::dispatch::Demand;
use super::worker::{Phase, Worker};
use super::{Live, Step, Workers};
use crate::engine::{NextUse, PodId, Time};
use crate::translate::workers::protocol::Order;

/// How long a worker holds its capacity for a status that is not written, beyond its `idleTimeout`.
const LONGEST_WAIT_FOR_STATUS: Duration = Duration::from_secs(30);
/// The same for a worker that has yet to get its first task, which may also wait for the others' calls.
const LONGEST_WAIT_FOR_FIRST_TASK: Duration = Duration::from_secs(150);

impl Workers {
    /// Until when a victim may go on with its task, and whether it is asked for the first time. None for a
    /// pod that can be evicted at once.
    pub fn defer_eviction(&mut self, id: PodId, latest: Time, now: Time) -> Option<(Time, bool)> {
        let worker = self.live.get_mut(&id).filter(|own| own.phase != Phase::GivenUp)?;
        let may_have_work = worker.link.is_some() || self.recovery.awaits(worker.number());
        if !may_have_work || worker.pod.terminating {
            return None;
        }
        worker.leave(now);
        let is_first = worker.evicted_at.is_none();
        Some((*worker.evicted_at.get_or_insert(latest), is_first))
    }

    /// Whether a worker holds capacity and runs nothing.
    pub fn has_idle(&self) -> bool {
        self.live.values().any(|own| own.is_serving() && own.link.is_some() && own.task.is_none())
    }
}

impl Step<'_> {
    /// Sends away the workers that are not needed, and tells those to exit that are ready to.
    pub(super) fn dismiss_unneeded(&mut self, live: &mut Live, demands: &[Demand]) {
        let (plan, stages) = (&self.run.plan, self.run.progress.stages());
        let has_work_left = plan.pools.iter().map(|pool| {
            !plan.spec.suspend && pool.stages.iter().any(|&own| !stages[own].is_over())
        });
        let has_work_left: Vec<bool> = has_work_left.collect();
        for worker in live.values_mut() {
            self.review_idle(worker, demands, &has_work_left);
            self.dismiss(worker);
        }
    }

    /// Has a worker without a task leave, if it is of no more use or its capacity is wanted.
    fn review_idle(&mut self, worker: &mut Worker, demands: &[Demand], has_work_left: &[bool]) {
        let is_awaited = self.run.workers.recovery.awaits(worker.number());
        if !worker.is_serving() || worker.task.is_some() || is_awaited {
            return;
        }
        self.engine.set_worker_idle(worker.id());
        let is_of_use = worker.pool.is_some_and(|pool| has_work_left[pool]);
        if worker.link.is_none() {
            if !is_of_use {
                self.give_up(worker);
            }
            return;
        }
        let mut waiting =
            demands.iter().filter(|own| own.count > 0 && Some(own.pool) == worker.pool);
        let awaits_first_task = !worker.has_worked && waiting.clone().next().is_some();
        // Its replacement prefers another node.
        let is_avoided = waiting.any(|demand| {
            let avoided = self.avoided_by(worker, demand.stage);
            avoided.is_some_and(|own| self.run.progress.waiting_tasks(demand.stage).is_subset(own))
        });
        let own = self.run.plan.stages[worker.stage].workers.as_ref().map(|own| own.idle_timeout);
        let timeout = own.unwrap_or_default().saturating_add(match awaits_first_task {
            true => LONGEST_WAIT_FOR_FIRST_TASK,
            false => Duration::ZERO,
        });
        if !is_of_use
            || is_avoided
            || self.has_reached(worker.idle_since + timeout)
            || (!awaits_first_task && self.engine.must_worker_end(worker.id(), NextUse::Idle))
        {
            self.send_away(worker);
        }
    }

    /// For a worker without a task. The engine counts on its capacity at once, so that no more leave than must.
    pub(super) fn send_away(&mut self, worker: &mut Worker) {
        worker.leave(self.now);
        self.engine.set_worker_leaving(worker.id());
    }

    /// Tells a leaving worker to exit, once a new leader would not miss its reports.
    fn dismiss(&mut self, worker: &mut Worker) {
        if worker.is_serving() || !worker.is_idle(self.now) {
            return;
        }
        if let Phase::Leaving(since) = worker.phase {
            self.send_away(worker);
            let keeps_reports =
                worker.link.as_ref().is_some_and(|link| !link.unrecorded.is_empty());
            if keeps_reports
                && !self.has_reached(since.max(worker.idle_since) + LONGEST_WAIT_FOR_STATUS)
            {
                return self.await_status();
            }
            worker.phase = Phase::Dismissed(self.now);
        }
        self.order(worker, Order::Exit);
    }
}
