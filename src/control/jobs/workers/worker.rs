//! The state of one worker.

use std::collections::VecDeque;
use std::time::Duration;

use crate::api::WorkerStatus;
use crate::control::trouble::Trouble;
use crate::dag::{Attempt, TaskId};
use crate::engine::{Name, PodId, Time};
use crate::translate::conditions::{count, timestamp};
use crate::translate::plan::Plan;
use crate::translate::task::TaskPod;
use crate::translate::workers::assignment::{HeldInputs, name_of};
use crate::translate::workers::protocol::Running;

pub struct Worker {
    id: PodId,
    pub(super) pod: TaskPod,
    /// None if its pod is not what any stage asks for now.
    pub(super) pool: Option<usize>,
    /// The stage of its last task, or else the one that it was made for.
    pub(super) stage: usize,
    pub(super) phase: Phase,
    pub(super) trouble: Option<Trouble>,
    /// From when it counts as silent. None until its container runs.
    pub(super) silent_from: Option<Time>,
    /// None until it has called this leader.
    pub(super) link: Option<Link>,
    pub(super) task: Option<Assigned>,
    pub(super) has_worked: bool,
    pub(super) idle_since: Time,
    /// When it is evicted although its task has not ended.
    pub(super) evicted_at: Option<Time>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Serving,
    /// Since this time it gets no new task, and ends once its reports are recorded.
    Leaving(Time),
    /// It was told to exit at this time.
    Dismissed(Time),
    /// Its pod is being deleted, and its task counts as stopped.
    GivenUp,
}

/// What the leader knows of a worker's calls.
#[derive(Default)]
pub struct Link {
    pub serial: u64,
    /// Until when the call with that serial waits for its reply.
    pub open_until: Option<Time>,
    /// What that call said.
    pub running: Option<Running>,
    pub next_report: u64,
    pub unrecorded: VecDeque<Unrecorded>,
    pub unrecorded_bytes: usize,
    pub inputs: HeldInputs,
}

/// A report that the worker must keep, since the stored status does not have it yet.
pub struct Unrecorded {
    pub number: u64,
    pub task: TaskId,
    pub attempt: u32,
    pub bytes: usize,
}

/// An attempt that a worker has been given.
#[derive(Clone, Copy)]
pub struct Assigned {
    pub id: TaskId,
    pub attempt: Attempt,
    pub started: Time,
    pub limit: Option<Duration>,
    /// When the worker should have killed the task, for its limit or because it was told to stop it.
    pub killed_by: Option<Time>,
    /// The worker has said that it runs the task.
    pub is_confirmed: bool,
}

impl Worker {
    pub fn new(id: PodId, pod: TaskPod, stage: usize, pool: Option<usize>, now: Time) -> Self {
        Self {
            id,
            pod,
            pool,
            stage,
            phase: Phase::Serving,
            trouble: None,
            silent_from: None,
            link: None,
            task: None,
            has_worked: false,
            idle_since: now,
            evicted_at: None,
        }
    }

    pub fn id(&self) -> PodId {
        self.id
    }

    pub fn number(&self) -> usize {
        self.pod.index
    }

    pub fn node(&self) -> Option<&Name> {
        self.pod.node.as_ref()
    }

    pub fn stage(&self) -> usize {
        self.stage
    }

    pub fn task(&self) -> Option<&Assigned> {
        self.task.as_ref()
    }

    pub fn is_serving(&self) -> bool {
        self.phase == Phase::Serving
    }

    /// Whether it may still have a task, or reports that matter.
    pub fn is_on_duty(&self) -> bool {
        matches!(self.phase, Phase::Serving | Phase::Leaving(_))
    }

    pub fn has_open_call(&self, now: Time) -> bool {
        self.link.as_ref().and_then(|link| link.open_until).is_some_and(|until| now <= until)
    }

    /// Whether it waits for an order, and runs nothing.
    pub fn is_idle(&self, now: Time) -> bool {
        self.task.is_none()
            && self.has_open_call(now)
            && self.link.as_ref().is_some_and(|link| link.running.is_none())
    }

    pub fn leave(&mut self, now: Time) {
        if self.is_serving() {
            self.phase = Phase::Leaving(now);
        }
    }

    /// None unless it has called, and is on duty.
    pub fn status(&self, plan: &Plan) -> Option<WorkerStatus> {
        (self.link.is_some() && self.is_on_duty()).then(|| WorkerStatus {
            number: count(self.number()),
            task: self.task.map(|own| name_of(plan, own.id, own.attempt).name()),
            since: self.task.map(|own| timestamp(own.started)),
        })
    }
}
