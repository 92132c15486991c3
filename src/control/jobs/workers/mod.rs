//! A job's workers: pods that run one task after another. Giving a task to one writes nothing.
//!
//! | file | job |
//! |---|---|
//! | `worker.rs` | the state of one worker |
//! | `pods.rs` | what becomes of their pods, and when one is given up |
//! | `calls.rs` | what workers report |
//! | `recovery.rs` | what a new leader learns from the workers of the last |
//! | `dispatch.rs` | which worker gets which task |
//! | `dismissal.rs` | when a worker ends |
//! | `scaling.rs` | how many there are |
//! | `service.rs` | what the rest of control, and the server, ask of all that |
//!
//! What must hold, so that no two attempts of a task have one number:
//! - A worker gets tasks only while the stored status lists it.
//! - An attempt begins only once the stored status has the one before it.

mod calls;
mod dismissal;
mod dispatch;
mod pods;
mod recovery;
mod scaling;
mod service;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use fixedbitset::FixedBitSet;
use pods::FailedStarts;
use recovery::Recovery;
pub use service::{Caller, WaitingTask, WorkerReply, WorkerTraffic};
use worker::Worker;

use super::run::Run;
use crate::api::{DagJobStatus, WorkerStatus};
use crate::dag::TaskId;
use crate::engine::{Engine, Name, PodId, Time};
use crate::translate::plan::Plan;
use crate::translate::records::Records;
use crate::translate::workers::protocol::Reply;

/// The workers whose pod has not ended.
type Live = BTreeMap<PodId, Worker>;

#[derive(Default)]
pub struct Workers {
    live: Live,
    /// The workers whose pod has been asked for and not seen yet, each with the task that it is made for.
    requested: BTreeMap<usize, TaskId>,
    next_number: usize,
    /// The numbers that the stored status lists.
    listed: BTreeSet<usize>,
    recovery: Recovery,
    /// The pods that are kept for their logs, by whether they succeeded and by their number.
    ended: BTreeMap<(bool, usize), PodId>,
    /// The pods to delete, until they are gone.
    discarded: BTreeSet<PodId>,
    /// The pools in which a worker has failed before its first call, and none has called since.
    failed_starts: BTreeMap<usize, FailedStarts>,
    /// For each stage and node, the tasks that have failed there.
    failed_on: BTreeMap<(usize, Name), FixedBitSet>,
    /// The code and the sentence of what keeps workers from running tasks.
    obstacle: Option<(&'static str, String)>,
    /// When the job will next be woken for its workers.
    wake_at: Time,
    outgoing: Outgoing,
}

/// What the steps since the last dispatch have left to do.
#[derive(Default)]
struct Outgoing {
    /// Each with the serial of the call that it answers.
    replies: Vec<(PodId, u64, Reply)>,
    deletions: Vec<PodId>,
    awaits_status: bool,
    /// The earliest time at which time alone changes something.
    wake: Option<Time>,
}

/// What a job's workers are tended with. They are taken out of the run meanwhile.
struct Step<'a> {
    run: &'a mut Run,
    records: &'a mut Records,
    engine: &'a mut Engine,
    now: Time,
}

impl Workers {
    pub fn new(stored: &DagJobStatus) -> Self {
        let last = stored.workers.iter().map(number_of).max();
        Self {
            recovery: Recovery::new(&stored.workers),
            next_number: last.map_or(0, |number| number + 1),
            ..Self::default()
        }
    }

    pub fn follow(&mut self, stored: &DagJobStatus) {
        self.listed = stored.workers.iter().map(number_of).collect();
    }

    /// Every worker that may have attempts which the status does not record.
    pub fn status(&self, plan: &Plan) -> Vec<WorkerStatus> {
        let known = self.live.values().filter_map(|worker| worker.status(plan));
        let mut all: Vec<_> = known.chain(self.recovery.unaccounted().cloned()).collect();
        all.sort_by_key(|own| own.number);
        all
    }

    /// Whether a process of one of these stages may still be running.
    pub fn runs_any_of(&self, is_meant: impl Fn(usize) -> bool) -> bool {
        let mut tasks = self.live.values().filter_map(Worker::task);
        self.recovery.awaits_calls() || tasks.any(|own| is_meant(own.id.stage))
    }

    pub fn is_requested(&self, number: usize) -> bool {
        self.requested.contains_key(&number)
    }

    pub fn is_discarded(&self, pod: PodId) -> bool {
        self.discarded.contains(&pod)
    }

    pub fn obstacle(&self) -> Option<(&'static str, String)> {
        self.obstacle.clone()
    }

    /// The pods that wait for a node, each with the stage that it was made for.
    pub fn unbound(&self) -> impl Iterator<Item = (PodId, usize)> {
        let unbound = self.live.values().filter(|own| own.node().is_none() && own.is_serving());
        unbound.map(|own| (own.id(), own.stage()))
    }
}

impl Run {
    fn with_workers<T>(
        &mut self,
        records: &mut Records,
        engine: &mut Engine,
        now: Time,
        tend: impl FnOnce(&mut Step, &mut Live) -> T,
    ) -> T {
        let mut live = take(&mut self.workers.live);
        let result = tend(&mut Step { run: self, records, engine, now }, &mut live);
        self.workers.live = live;
        result
    }
}

impl Step<'_> {
    /// Whether a time has come. If not, the job is woken then.
    fn has_reached(&mut self, time: Time) -> bool {
        let wake = &mut self.run.workers.outgoing.wake;
        if self.now < time && wake.is_none_or(|earliest| time < earliest) {
            *wake = Some(time);
        }
        time <= self.now
    }

    /// Has the status written at once, and the job woken when it is stored.
    fn await_status(&mut self) {
        self.run.workers.outgoing.awaits_status = true;
    }
}

fn number_of(status: &WorkerStatus) -> usize {
    status.number.unsigned_abs() as usize
}
