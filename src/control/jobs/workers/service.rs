//! What the server and the rest of control ask of all jobs' workers.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::Duration;

use crate::control::jobs::run::Run;
use crate::control::jobs::status::after_status;
use crate::control::jobs::{JobWrite, Jobs};
use crate::control::{Control, WriteKey};
use crate::dag::TaskId;
use crate::engine::{Engine, Key, Name, PodId, Text, Time};
use crate::translate::objects::{Kind, job_key};
use crate::translate::plan::Plan;
use crate::translate::records::Records;
use crate::translate::task::TaskPod;
use crate::translate::workers::pod::Access;
use crate::translate::workers::protocol::{Call, Order, Reply};

/// How often idle workers are asked to make way, while other work waits.
const PAUSE_BETWEEN_REVIEWS: Duration = Duration::from_millis(100);

/// The pod that a call's token is bound to.
#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    pub pod: Key,
    pub uid: Text,
}

/// A task that has its inputs and no worker. It has no pod that would show its wait.
pub struct WaitingTask<'a> {
    pub plan: &'a Plan,
    pub id: TaskId,
    pub queue: Name,
}

pub struct WorkerReply {
    /// That of the worker's pod.
    pub uid: Text,
    /// That of the call.
    pub serial: u64,
    pub reply: Reply,
}

#[derive(Default)]
pub struct WorkerTraffic {
    /// For each job, the calls that it has yet to hear, each with how long it waits.
    calls: BTreeMap<Text, Vec<(PodId, Call, Duration)>>,
    replies: Vec<WorkerReply>,
    /// The jobs with workers that have advanced in this pass.
    advanced: BTreeSet<Text>,
    with_idle_workers: BTreeSet<Text>,
    next_review: Time,
    is_review_due: bool,
    /// Until then this process took no calls.
    deaf_until: Time,
}

impl WorkerTraffic {
    pub fn next_wake(&self) -> Option<Time> {
        self.is_review_due.then_some(self.next_review)
    }

    pub fn forget(&mut self, job: &Text) {
        self.calls.remove(job);
        self.with_idle_workers.remove(job);
    }

    /// The jobs whose workers are to be directed now.
    fn take_due(&mut self, engine: &Engine, now: Time) -> BTreeSet<Text> {
        let mut due = take(&mut self.advanced);
        self.is_review_due = engine.has_pending_workloads() && !self.with_idle_workers.is_empty();
        if self.is_review_due && self.next_review <= now {
            (self.is_review_due, self.next_review) = (false, now + PAUSE_BETWEEN_REVIEWS);
            due.extend(self.with_idle_workers.iter().cloned());
        }
        due
    }
}

impl Run {
    /// Takes in what the job's workers have done, each pod with whether it still exists.
    pub fn follow_workers(
        &mut self,
        uid: &Text,
        pods: Vec<(PodId, TaskPod, bool)>,
        traffic: &mut WorkerTraffic,
        (records, engine): (&mut Records, &mut Engine),
        now: Time,
    ) {
        if self.plan.pools.is_empty() && pods.is_empty() && self.workers.live.is_empty() {
            return traffic.forget(uid);
        }
        traffic.advanced.insert(uid.clone());
        self.workers.obstacle = None;
        self.with_workers(records, engine, now, |step, live| {
            pods.into_iter().for_each(|(id, pod, exists)| step.observe(live, id, pod, exists));
            step.begin_recovery(live);
            for (id, call, patience) in traffic.calls.remove(uid).into_iter().flatten() {
                live.entry(id).and_modify(|worker| step.hear(worker, call, patience));
            }
            live.values_mut().for_each(|worker| step.watch(worker, traffic.deaf_until));
        });
    }
}

impl Jobs {
    /// See [`super::Workers::defer_eviction`].
    pub fn defer_eviction(&mut self, id: PodId, latest: Time, now: Time) -> Option<(Time, bool)> {
        let job = self.job_of(id)?.clone();
        let deferral = self.run_mut(&job)?.workers.defer_eviction(id, latest, now)?;
        self.wake(&job);
        Some(deferral)
    }
}

impl Control {
    /// Or why there can be no workers, as a clause.
    pub fn set_worker_access(&mut self, access: Result<Access, String>) {
        self.settings.workers = access;
        self.jobs.wake_all();
    }

    /// For a time in which no call could reach this process, so that no worker is taken for lost.
    pub fn excuse_silent_workers(&mut self, now: Time) {
        self.jobs.traffic.deaf_until = now;
    }

    /// The call waits so long for its reply, which [`Self::take_worker_replies`] may have after any pass.
    /// Returns false unless the caller is a running worker of the job that the call names.
    pub fn hear_worker(&mut self, caller: &Caller, call: Call, patience: Duration) -> bool {
        let known = self.known.get(&(Kind::Pod, caller.pod.clone()));
        let Some(id) = known.filter(|own| own.uid == caller.uid).map(|own| PodId(own.id)) else {
            return false;
        };
        let job = job_key(&caller.pod.namespace, &call.job);
        let is_its_worker = self.jobs.pods.get(&id).is_some_and(|(_, pod)| {
            pod.job == job && pod.worker.is_some() && pod.node.is_some() && pod.state.is_alive()
        });
        if !is_its_worker {
            return false;
        }
        if self.jobs.run(&job).is_some() {
            self.jobs.wake(&job);
            self.jobs.traffic.calls.entry(job).or_default().push((id, call, patience));
        } else if self.is_caught_up() {
            let (uid, reply) = (caller.uid.clone(), Reply { recorded: 0, order: Order::Exit });
            self.jobs.traffic.replies.push(WorkerReply { uid, serial: call.serial, reply });
        } else {
            return false;
        }
        true
    }

    pub fn tasks_awaiting_workers(&self) -> Vec<WaitingTask<'_>> {
        let mut tasks = Vec::new();
        for run in self.jobs.entries.values().filter_map(|entry| entry.run.as_ref().ok()) {
            for stage in run.progress.offers().iter().map(|offer| offer.stage) {
                let Some(queue) = run.queue_of(stage, &self.engine) else { continue };
                tasks.extend(run.progress.waiting_tasks(stage).into_ones().map(|index| {
                    WaitingTask {
                        plan: &run.plan,
                        id: TaskId { stage, index },
                        queue: queue.clone(),
                    }
                }));
            }
        }
        tasks
    }

    pub fn take_worker_replies(&mut self) -> Vec<WorkerReply> {
        take(&mut self.jobs.traffic.replies)
    }

    /// Call this after the engine's pass, which says whose capacity is wanted.
    pub(in crate::control) fn direct_workers(&mut self, now: Time) {
        let due = self.jobs.traffic.take_due(&self.engine, now);
        if !due.is_empty() {
            self.engine.renew_promises();
        }
        due.iter().for_each(|uid| self.direct_workers_of(uid, now));
    }

    fn direct_workers_of(&mut self, uid: &Text, now: Time) {
        let Jobs { entries, records, traffic, pods, .. } = &mut self.jobs;
        let entry = entries.get_mut(uid).filter(|entry| !entry.is_deleted);
        let has_ended = entry.as_ref().is_some_and(|entry| entry.has_ended());
        let Some(run) = entry.and_then(|entry| entry.run.as_mut().ok()) else {
            return traffic.forget(uid);
        };
        let (records, access) = (records.entry(uid.clone()).or_default(), &self.settings.workers);
        run.with_workers(records, &mut self.engine, now, |step, live| {
            step.finish_recovery();
            let mut demands = step.demands();
            for worker in live.values_mut() {
                step.review_reports(worker, has_ended);
                step.direct(worker);
            }
            step.hand_out(live, &mut demands);
            step.dismiss_unneeded(live, &demands);
            step.scale(live, &demands, access);
        });

        let outgoing = take(&mut run.workers.outgoing);
        let has_given_orders = !outgoing.replies.is_empty();
        traffic.replies.extend(outgoing.replies.into_iter().filter_map(|(id, serial, reply)| {
            Some(WorkerReply { uid: pods.get(&id)?.0.uid.clone(), serial, reply })
        }));
        traffic.with_idle_workers.remove(uid);
        traffic.with_idle_workers.extend(run.workers.has_idle().then(|| uid.clone()));
        let key = |write_key| WriteKey::Job(uid.clone(), write_key);
        outgoing.deletions.into_iter().for_each(|pod| self.outbox.push(WriteKey::Remove(pod)));
        take(&mut run.write_keys).into_iter().for_each(|own| self.outbox.push(key(own)));
        if outgoing.awaits_status {
            after_status(&mut self.outbox, uid, key(JobWrite::Wake));
        }
        // Each call moves a worker's deadlines, and must not leave a timer behind.
        let wake_at = &mut run.workers.wake_at;
        if let Some(time) = outgoing.wake.filter(|&time| *wake_at <= now || time < *wake_at) {
            *wake_at = time;
            self.outbox.push_at(time, key(JobWrite::Wake));
        }
        if has_given_orders || (run.progress.is_busy() && !run.awaits_checks()) {
            self.jobs.wake(uid);
        }
    }
}
