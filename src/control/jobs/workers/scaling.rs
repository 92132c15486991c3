//! How many workers a job has: one for each task that runs or may start, up to the largest `max` among the
//! stages that share them.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::dispatch::Demand;
use super::worker::{Phase, Worker};
use super::{Live, Step};
use crate::control::jobs::JobWrite;
use crate::control::{Control, Write};
use crate::dag::{MOST_UNBOUND_PODS, TaskId};
use crate::engine::{PodId, Text};
use crate::translate::workers::pod::{self, Access, Start};

/// The job's status lists them.
const MOST_WORKERS_IN_A_JOB: usize = 2000;

/// What one pool has, and what it could use.
#[derive(Default)]
struct Tally {
    /// The largest `max` among the stages with tasks that run or wait.
    most: usize,
    /// All its pods, and those that have been asked for.
    pods: usize,
    waiting_tasks: usize,
    /// The workers that will take a task, or have been asked for.
    spare: usize,
    unbound: Vec<PodId>,
    requested: Vec<usize>,
}

impl Step<'_> {
    pub(super) fn scale(
        &mut self,
        live: &mut Live,
        demands: &[Demand],
        access: &Result<Access, String>,
    ) {
        for worker in live.values_mut().filter(|own| own.node().is_none() && own.is_serving()) {
            if self.is_outdated(worker) {
                self.give_up(worker);
            }
        }
        let tallies = self.tally(live, demands);
        let mut unbound: usize =
            tallies.values().map(|own| own.unbound.len() + own.requested.len()).sum();
        for (pool, tally) in tallies {
            let over_max = if tally.most > 0 { tally.pods.saturating_sub(tally.most) } else { 0 };
            let mut surplus = tally.spare.saturating_sub(tally.waiting_tasks).max(over_max);
            for number in tally.requested.iter().rev().take(surplus) {
                self.run.workers.requested.remove(number);
            }
            surplus = surplus.saturating_sub(tally.requested.len());
            for id in tally.unbound.iter().rev().take(surplus) {
                live.entry(*id).and_modify(|worker| self.give_up(worker));
            }

            let has_none_coming = tally.unbound.is_empty() && tally.requested.is_empty();
            let limits = [
                tally.waiting_tasks.saturating_sub(tally.spare),
                tally.most.saturating_sub(tally.pods),
                MOST_UNBOUND_PODS.saturating_sub(unbound).max(has_none_coming.into()),
                MOST_WORKERS_IN_A_JOB.saturating_sub(live.len() + self.run.workers.requested.len()),
            ];
            match (limits.into_iter().min().unwrap_or(0), access) {
                (0, _) => {}
                (wanted, Ok(_)) => {
                    self.request(pool, demands, tally.spare, wanted);
                    unbound += wanted;
                }
                (_, Err(cause)) => {
                    let sentence = format!("Berth cannot start workers: {cause}.");
                    self.run.workers.obstacle.get_or_insert(("WorkersUnavailable", sentence));
                }
            }
        }
    }

    /// A waiting pod's node affinity cannot be changed, and nor can the time that the engine allows it.
    fn is_outdated(&self, worker: &Worker) -> bool {
        let (pod, task) = (&worker.pod, TaskId { stage: worker.stage, index: 0 });
        let limit = self
            .run
            .task_limit(worker.stage, self.engine)
            .ok()
            .map(|own| own.map(pod::in_whole_seconds));
        limit != pod.worker.as_ref().map(|own| own.task_limit)
            || pod.avoided_nodes != self.run.avoided_nodes(worker.stage)
            || !(pod.confinement.is_none()
                || pod.confinement.covers(&self.run.confinement(task, self.engine)))
    }

    fn tally(&self, live: &Live, demands: &[Demand]) -> BTreeMap<usize, Tally> {
        let (plan, mut tallies) = (&self.run.plan, BTreeMap::<_, Tally>::new());
        let most_of = |stage: usize| plan.graph.stages[stage].most_workers.unwrap_or(0);
        for demand in demands.iter().filter(|own| own.count > 0) {
            let tally = tallies.entry(demand.pool).or_default();
            tally.waiting_tasks += demand.count;
            tally.most = tally.most.max(most_of(demand.stage));
        }
        let counted =
            live.values().filter(|own| own.phase != Phase::GivenUp && !own.pod.terminating);
        for (worker, pool) in counted.filter_map(|own| Some((own, own.pool?))) {
            let tally = tallies.entry(pool).or_default();
            tally.pods += 1;
            match worker.task {
                Some(task) => tally.most = tally.most.max(most_of(task.id.stage)),
                None => tally.spare += usize::from(worker.is_serving()),
            }
            tally.unbound.extend(worker.node().is_none().then_some(worker.id()));
        }
        for (&number, task) in &self.run.workers.requested {
            let Some(pool) = plan.pool_index(task.stage) else { continue };
            let tally = tallies.entry(pool).or_default();
            (tally.pods, tally.spare) = (tally.pods + 1, tally.spare + 1);
            tally.requested.push(number);
        }
        tallies
    }

    /// Asks for workers for the pool's next tasks, after those that its spare workers will take.
    fn request(&mut self, pool: usize, demands: &[Demand], spare: usize, wanted: usize) {
        let tasks = demands.iter().filter(|own| own.pool == pool).flat_map(
            |&Demand { stage, count, .. }| {
                let waiting = self.run.progress.waiting_tasks(stage).into_ones();
                waiting.take(count).map(move |index| TaskId { stage, index })
            },
        );
        for task in tasks.skip(spare).take(wanted).collect_vec() {
            let workers = &mut self.run.workers;
            workers.requested.insert(workers.next_number, task);
            self.run.write_keys.push(JobWrite::StartWorker(workers.next_number));
            workers.next_number += 1;
        }
    }
}

impl Control {
    pub(in crate::control::jobs) fn start_worker(
        &mut self,
        uid: &Text,
        number: usize,
    ) -> Option<Write> {
        let (run, access) = (self.jobs.run(uid)?, self.settings.workers.as_ref().ok()?);
        let task = *run.workers.requested.get(&number)?;
        let pool = run.plan.pool_of(task.stage)?;
        let failed_on = run.workers.failed_on.iter().filter(|((stage, _), tasks)| {
            pool.stages.contains(stage)
                && !run.progress.stages()[*stage].due_to_run().is_disjoint(tasks)
        });
        let failed_on = failed_on.map(|((_, node), _)| node.clone()).unique().collect_vec();
        let task_limit = run.task_limit(task.stage, &self.engine).unwrap_or_default();
        let start = Start { number, task, task_limit, failed_on: &failed_on, access };
        let manifest = pod::manifest(&run.plan, &start, &self.pod_launch(uid, run, task));
        self.jobs.create_pod(uid, task.stage, manifest)
    }
}
