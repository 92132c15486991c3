//! Which worker gets which task.

use std::collections::BTreeSet;
use std::time::Duration;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::worker::{Assigned, Worker};
use super::{Live, Step};
use crate::api::Placement;
use crate::control::jobs::run::Run;
use crate::dag::{Attempt, PodState, TaskId};
use crate::engine::{Ending, Engine, Name, NextUse, Reason, Time};
use crate::translate::task_pod::Launch;
use crate::translate::workers::assignment::assignment;
use crate::translate::workers::protocol::{End, Order};

/// A worker with more than this to keep waits for the status. That bounds its calls, and the work that is
/// lost if the API server stays away.
const MOST_UNRECORDED_REPORTS: usize = 1000;
const MOST_UNRECORDED_BYTES: usize = 1 << 20;
/// Once so many tasks wait that have failed on a worker's node, it makes way for a worker that will take them.
const MOST_TASKS_PASSED_OVER: usize = 20;
/// That of `berth kill`.
const SHORT_GRACE: Duration = Duration::from_secs(1);

/// A stage's tasks that wait for a worker.
pub(super) struct Demand {
    pub stage: usize,
    pub pool: usize,
    /// How many more of them may start.
    pub count: usize,
    pub limit: Option<Duration>,
    /// The least limit among the pool's demands.
    shortest_limit: Option<Duration>,
    path: Duration,
}

/// How a pool's workers lie on nodes, for the stages with `Spread`.
#[derive(Default)]
struct Spread {
    /// By stage and node.
    running: FxHashMap<(usize, Name), usize>,
    /// By pool, the workers that have a node and have yet to get a task.
    new_workers: FxHashMap<usize, usize>,
}

impl Run {
    /// None until the job's namespace has been seen.
    pub(super) fn queue_of(&self, stage: usize, engine: &Engine) -> Option<Name> {
        let named = self.plan.queue_of(stage).map(Name::from);
        engine.cluster().queues().resolve(named.as_ref(), &self.plan.key.namespace)
    }

    /// How long a stage's task may run in a worker, or why its queue does not take it.
    pub(super) fn task_limit(
        &self,
        stage: usize,
        engine: &Engine,
    ) -> Result<Option<Duration>, Box<Reason>> {
        let queues = engine.cluster().queues();
        let queue = self.queue_of(stage, engine).ok_or(Reason::NamespaceUnseen)?;
        match self.plan.task_limit(stage) {
            Some(own) => queues.check_runtime(&queue, own).map(|()| Some(own)),
            None => Ok(queues.default_runtime(&queue)),
        }
    }
}

impl Step<'_> {
    /// The longest path first.
    pub(super) fn demands(&mut self) -> Vec<Demand> {
        let mut demands = Vec::new();
        for offer in self.run.progress.offers().to_vec() {
            let (stage, count, path) = (offer.stage, offer.count, offer.path);
            let Some(pool) = self.run.plan.pool_index(stage) else { continue };
            match self.run.task_limit(stage, self.engine) {
                Ok(limit) => {
                    demands.push(Demand { stage, pool, count, limit, shortest_limit: None, path })
                }
                Err(reason) => {
                    let name = &self.run.plan.spec.stages[stage].name;
                    let sentence = format!("Tasks of stage {name} wait. {}", reason.message());
                    self.run.workers.obstacle.get_or_insert((reason.code(), sentence));
                }
            }
        }
        let limits = demands.iter().filter_map(|own| Some((own.pool, own.limit?)));
        let shortest = limits.into_grouping_map().min();
        demands.iter_mut().for_each(|own| own.shortest_limit = shortest.get(&own.pool).copied());
        demands
    }

    /// Has a worker stop what it must not run, or tells it again what it has not heard.
    pub(super) fn direct(&mut self, worker: &mut Worker) {
        let killed = worker.pod.worker.as_ref().and_then(|own| own.killed.as_ref());
        let is_killed = worker.task.zip(killed).is_some_and(|(task, (stage, index, attempt))| {
            self.run.progress.task(stage, *index) == Some(task.id)
                && task.attempt.number == *attempt
        });
        if is_killed {
            self.interrupt(worker);
        }
        let (progress, now) = (&self.run.progress, self.now);
        let grace = if is_killed { SHORT_GRACE } else { self.grace_of(worker) };
        let must_stop = worker.task.is_none_or(|own| progress.must_go(own.id, own.attempt.number));
        if let Some(task) = worker.task.as_mut().filter(|_| must_stop) {
            task.killed_by = task.killed_by.into_iter().chain([now + grace]).min();
        }
        let Some(link) = worker.link.as_ref().filter(|_| worker.has_open_call(now)) else { return };
        // The node may have changed since the order that the worker has missed.
        let is_barred = |task: Assigned| {
            let ending = self.ending_of(worker, task.limit);
            self.engine.must_worker_end(worker.id(), NextUse::FirstTask(ending))
        };
        match (&link.running, worker.task) {
            (Some(running), _) => {
                let is_own = self.has_been_given(worker, &running.task);
                if !running.is_stopping && (must_stop || !is_own) {
                    self.order(worker, Order::Stop(grace));
                }
            }
            (None, Some(task)) if must_stop || task.is_confirmed || is_barred(task) => {
                self.end_attempt(worker, None, End::Stopped)
            }
            (None, Some(_)) => {
                worker.link.iter_mut().for_each(|link| link.inputs.clear());
                self.send_assignment(worker);
            }
            (None, None) => {}
        }
    }

    /// Among tasks with equal paths, a worker first takes one whose inputs lie on its node.
    pub(super) fn hand_out(&mut self, live: &mut Live, demands: &mut [Demand]) {
        let placement = |step: &Self, own: &Demand| step.run.plan.spec.stages[own.stage].placement;
        let has_spread = demands.iter().any(|own| placement(self, own) == Placement::Spread);
        let mut spread = if has_spread { Spread::of(live) } else { Spread::default() };
        let wanted: BTreeSet<_> = demands.iter().map(|own| own.pool).collect();
        let of_use =
            live.values_mut().filter(|own| own.pool.is_some_and(|pool| wanted.contains(&pool)));
        let mut idle = of_use.filter(|worker| self.may_take_a_task(worker)).collect_vec();
        for equals in demands.chunk_by_mut(|one, other| one.path == other.path) {
            for (only_near, position) in
                [true, false].into_iter().cartesian_product(0..equals.len())
            {
                let demand = &mut equals[position];
                let placement = placement(self, demand);
                if idle.is_empty()
                    || demand.count == 0
                    || (only_near && placement != Placement::Local)
                {
                    continue;
                }
                if placement == Placement::Spread {
                    spread.sort(&mut idle, demand.stage);
                }
                idle.retain_mut(|worker| {
                    if demand.count > 0 && worker.pool == Some(demand.pool) {
                        self.offer(worker, demand, only_near, &mut spread);
                    }
                    worker.task.is_none() && worker.is_serving()
                });
            }
        }
    }

    fn may_take_a_task(&mut self, worker: &Worker) -> bool {
        let workers = &self.run.workers;
        if !(worker.is_serving() && worker.is_idle(self.now) && workers.recovery.is_over()) {
            return false;
        }
        let has_room_for_reports = worker.link.as_ref().is_some_and(|link| {
            link.unrecorded.len() < MOST_UNRECORDED_REPORTS
                && link.unrecorded_bytes < MOST_UNRECORDED_BYTES
        });
        let is_ready = has_room_for_reports
            && workers.listed.contains(&worker.number())
            && self.run.is_retry_recorded;
        if !is_ready {
            self.await_status();
        }
        is_ready
    }

    fn offer(
        &mut self,
        worker: &mut Worker,
        demand: &mut Demand,
        only_near: bool,
        spread: &mut Spread,
    ) {
        let (stage, Some(node)) = (demand.stage, worker.node().cloned()) else { return };
        if only_near && self.run.plan.graph.stages[stage].needs.is_empty() {
            return;
        }
        let mut tasks = self.run.progress.waiting_tasks(stage);
        // With Spread, one quick worker must not take the tasks for which the others are starting.
        let promised = spread.new_workers.get(&demand.pool).filter(|_| worker.has_worked);
        let is_spread = self.run.plan.spec.stages[stage].placement == Placement::Spread;
        if is_spread && promised.is_some_and(|&own| tasks.count_ones(..) <= own) {
            return;
        }
        if let Some(avoided) = self.avoided_by(worker, stage) {
            if tasks.intersection_count(avoided) >= MOST_TASKS_PASSED_OVER {
                return self.send_away(worker);
            }
            tasks.difference_with(avoided);
        }
        if only_near {
            tasks = self.records.near(&self.run.plan, stage, &node, &tasks);
        }
        let Some(task) = self.first_recorded(stage, &tasks) else { return };
        if !self.may_run_for(worker, demand.limit) {
            if !self.may_run_for(worker, demand.shortest_limit) {
                self.send_away(worker);
            }
            return;
        }
        demand.count -= 1;
        spread.note_start(worker, demand);
        self.run.is_edited = false;
        self.begin_attempt(
            worker,
            task,
            self.run.progress.next_attempt(task),
            demand.limit,
            Duration::ZERO,
        );
        self.send_assignment(worker);
    }

    /// That of a task with this limit, if it started now.
    fn ending_of(&self, worker: &Worker, limit: Option<Duration>) -> Ending {
        limit.map_or(Ending::Unknown, |own| Ending::At(self.now + own + self.grace_of(worker)))
    }

    /// Whether the engine leaves a worker its capacity for a task with this limit.
    fn may_run_for(&self, worker: &Worker, limit: Option<Duration>) -> bool {
        let ending = self.ending_of(worker, limit);
        // Its pod may have been backfilled into a gap that holds no longer task.
        let placed_for = worker.pod.worker.as_ref().and_then(|own| own.task_limit);
        let is_as_placed = placed_for.is_none_or(|most| limit.is_some_and(|own| own <= most));
        let next = match !worker.has_worked && is_as_placed {
            true => NextUse::FirstTask(ending),
            false => NextUse::Task(ending),
        };
        !self.engine.must_worker_end(worker.id(), next)
    }

    /// The tasks that have failed on a worker's node. None if the worker was placed there in spite of that.
    pub(super) fn avoided_by(&self, worker: &Worker, stage: usize) -> Option<&FixedBitSet> {
        let is_last_resort =
            |node: &&Name| worker.pod.worker.iter().any(|own| own.failed_on.contains(node));
        let node = worker.node().filter(|node| !is_last_resort(node))?;
        self.run.workers.failed_on.get(&(stage, node.clone()))
    }

    /// The first of these tasks whose next attempt a new leader would expect, going by the stored status.
    fn first_recorded(&mut self, stage: usize, tasks: &FixedBitSet) -> Option<TaskId> {
        let (stored, present) = (&self.run.recorded[stage], &self.run.progress.stages()[stage]);
        let reach = self.run.reach(stage, stored);
        let index = tasks.ones().take_while(|&index| index < reach).find(|&index| {
            stored.size() == present.size()
                && !stored.has_ended(index)
                && present.next_attempt(index).number <= stored.next_attempt(index).number
        });
        let is_within_reach = |first: usize| first < self.run.reach(stage, present);
        if index != tasks.minimum() && tasks.minimum().is_some_and(is_within_reach) {
            self.await_status();
        }
        index.map(|index| TaskId { stage, index })
    }

    /// Does nothing if the task has moved past this attempt, which has run for so long already.
    pub(super) fn begin_attempt(
        &mut self,
        worker: &mut Worker,
        id: TaskId,
        attempt: Attempt,
        limit: Option<Duration>,
        ran: Duration,
    ) {
        if !self.run.progress.observe(id, attempt, PodState::Running, self.now) {
            return;
        }
        (worker.stage, worker.has_worked) = (id.stage, true);
        let (started, killed_by) =
            (self.now - ran, limit.map(|own| self.now + own + self.grace_of(worker)));
        worker.task =
            Some(Assigned { id, attempt, started, limit, killed_by, is_confirmed: false });
        // In whole seconds, so that a stream of short tasks seldom changes the ledger.
        let ending =
            killed_by.map_or(Ending::Unknown, |time| Ending::At(Time::from(time.rounded_up())));
        self.engine.set_worker_busy(worker.id(), started, ending);
    }

    fn send_assignment(&mut self, worker: &mut Worker) {
        let Some((task, link)) = worker.task.zip(worker.link.as_mut()) else { return };
        let launch = Launch {
            attempt: task.attempt,
            records: Some(self.records),
            progress: Some(&self.run.progress),
            ..Launch::default()
        };
        match assignment(&self.run.plan, task.id, &launch, task.limit, &mut link.inputs) {
            Ok(assignment) => self.order(worker, Order::Run(assignment.into())),
            Err(cause) => self.end_attempt(worker, None, End::Broke(cause)),
        }
    }
}

impl Spread {
    fn of(live: &Live) -> Self {
        let mut spread = Self::default();
        for (worker, node) in live.values().filter_map(|own| Some((own, own.node()?))) {
            if let Some(task) = worker.task {
                *spread.running.entry((task.id.stage, node.clone())).or_default() += 1;
            }
            let is_new = !worker.has_worked && worker.is_serving() && worker.trouble.is_none();
            if let Some(pool) = worker.pool.filter(|_| is_new) {
                *spread.new_workers.entry(pool).or_default() += 1;
            }
        }
        spread
    }

    /// Each worker comes after those whose node would have fewer of the stage's tasks by their turn.
    fn sort(&self, idle: &mut [&mut Worker], stage: usize) {
        let mut turns = FxHashMap::<Option<Name>, usize>::default();
        let keys = idle.iter().map(|worker| {
            let node = worker.node().cloned();
            let running = node.clone().and_then(|node| self.running.get(&(stage, node)));
            let turn = turns.entry(node).or_insert(running.copied().unwrap_or(0));
            *turn += 1;
            (worker.id(), *turn)
        });
        let keys: FxHashMap<_, _> = keys.collect();
        idle.sort_by_key(|worker| keys[&worker.id()]);
    }

    fn note_start(&mut self, worker: &Worker, demand: &Demand) {
        if let Some(count) = self.new_workers.get_mut(&demand.pool).filter(|_| !worker.has_worked) {
            *count = count.saturating_sub(1);
        }
    }
}
