//! Follows each piece of work through the store's changes. A piece of work is a pod with all its
//! attempts, a group that no pod joins, or a Job that waits without pods, for which its group stands.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;
use serde_json::Value;

use super::fields::{
    annotation_of, asks_for_admission, condition, group_of, has_ended, is_for_berth, is_task,
    is_terminating, job_of, key_of, label_of, node_of, phase_of, uid_of,
};
use super::job_controller::REPLACES;
use super::store::{Change, Store};
use crate::api::names::{DEFAULT_QUEUE, annotation, label};
use crate::engine::{BindingRecord, Key, Name, Text, Time};
use crate::translate::objects::{Kind, Pod};
use crate::translate::{pod_group, stand_in};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Waiting {
        since: Time,
    },
    Running,
    Finished,
    /// Ended by its deadline, or by its group's.
    TimedOut,
    /// Ended by a fault of its node.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transition {
    Submitted,
    Started,
    Preempted,
    Ended,
}

pub struct Work {
    pub kind: Kind,
    /// Of its latest attempt, as the UID is.
    pub key: Key,
    uid: Text,
    /// The group stands for an admitted Job.
    is_job: bool,
    pub queue: Name,
    pub state: State,
    /// Those that ended in a start. None for work that came already running.
    pub waits: Vec<Range<Time>>,
    pub preemptions: usize,
}

#[derive(Default)]
pub struct Journal {
    work: Vec<Work>,
    positions: FxHashMap<(Kind, Key), usize>,
    joined_groups: FxHashSet<Key>,
    pub last_change: Time,
}

impl Journal {
    /// What the change means for a piece of work, and that work's queue.
    pub fn observe(
        &mut self,
        change: &Change,
        store: &Store,
        now: Time,
    ) -> Option<(Transition, Name)> {
        let Change { kind, ref object, .. } = *change;
        let state = match kind {
            Kind::Pod
                if is_for_berth(object) && !owning_job(object, store).is_some_and(is_admitted) =>
            {
                pod_state(change, store, now)
            }
            Kind::PlacementGroup => group_state(change, store, now)?,
            _ => return None,
        };
        let is_leaving = change.is_removal || is_terminating(object);
        let is_alive = !is_leaving && matches!(state, State::Waiting { .. } | State::Running);
        let identity = (kind, identity(object));
        let Some(&position) = self.positions.get(&identity) else {
            return is_alive.then(|| self.admit(identity, object, state, store, now));
        };
        let work = &mut self.work[position];
        if *work.uid != *uid_of(object) {
            if !is_alive {
                return None;
            }
            (work.key, work.uid) = (key_of(object), uid_of(object).into());
        }
        let transition = match (work.state, state) {
            (State::Waiting { since }, State::Running) => {
                work.waits.push(since..now);
                work.queue = queue_of(object, store);
                Transition::Started
            }
            (State::Running, State::Waiting { .. }) => {
                work.preemptions += usize::from(kind != Kind::Pod || is_preempted(object, store));
                Transition::Preempted
            }
            (State::Running, State::Finished | State::TimedOut | State::Failed) => {
                Transition::Ended
            }
            (State::Waiting { .. }, State::TimedOut) if job_of(object).is_some() => {
                Transition::Ended
            }
            (State::Finished | State::TimedOut | State::Failed, State::Waiting { .. })
                if is_alive =>
            {
                Transition::Submitted
            }
            _ => return None,
        };
        (work.state, self.last_change) = (state, now);
        Some((transition, work.queue.clone()))
    }

    fn admit(
        &mut self,
        identity: (Kind, Key),
        object: &Value,
        state: State,
        store: &Store,
        now: Time,
    ) -> (Transition, Name) {
        let queue = queue_of(object, store);
        if identity.0 == Kind::Pod {
            self.joined_groups.extend(group_joined_by(object));
        } else if label_of(object, label::MADE_FROM_PODS).is_some() {
            self.joined_groups.insert(key_of(object));
        }
        self.work.push(Work {
            kind: identity.0,
            key: key_of(object),
            uid: uid_of(object).into(),
            is_job: admitted_job_of(object).is_some(),
            queue: queue.clone(),
            state,
            waits: Vec::new(),
            preemptions: 0,
        });
        self.positions.insert(identity, self.work.len() - 1);
        self.last_change = now;
        (if state == State::Running { Transition::Started } else { Transition::Submitted }, queue)
    }

    /// In order of submission.
    pub fn into_work(mut self) -> Vec<Work> {
        self.work.retain(|work| {
            work.kind == Kind::Pod || work.is_job || !self.joined_groups.contains(&work.key)
        });
        self.work
    }
}

/// The same for every attempt: a task's pod has the attempt's number at the end of its name.
pub fn identity(object: &Value) -> Key {
    let key = key_of(object);
    if let Some(name) =
        annotation_of(object, REPLACES).or_else(|| admitted_job_of(object)?["uid"].as_str())
    {
        return Key { name: name.into(), ..key };
    }
    match key.name.rsplit_once('-') {
        Some((task, _)) if is_task(object) => Key { name: task.into(), ..key },
        _ => key,
    }
}

/// The owner reference of a group that stands for an admitted Job.
fn admitted_job_of(group: &Value) -> Option<&Value> {
    job_of(group).filter(|_| label_of(group, label::MADE_FROM_PODS) == Some(stand_in::ORIGIN))
}

/// A pod is also stopped when its node is down, or when its gang restarts and keeps its reservation.
fn is_preempted(pod: &Value, store: &Store) -> bool {
    let group = group_of(pod).and_then(|key| store.get(Kind::PlacementGroup, &key));
    condition(pod, "DisruptionTarget").is_some()
        || group.is_some_and(|group| phase_of(group) == "Pending")
}

fn is_admitted(job: &Value) -> bool {
    asks_for_admission(job) && annotation_of(job, annotation::ADMITTED).is_some()
}

fn owning_job<'a>(object: &Value, store: &'a Store) -> Option<&'a Value> {
    let name = job_of(object)?["name"].as_str()?.into();
    store.get(Kind::Job, &Key { name, ..key_of(object) })
}

fn has_failed_job(object: &Value, store: &Store) -> bool {
    owning_job(object, store).is_some_and(|job| condition(job, "Failed").is_some())
}

/// As when a CronDagJob has replaced a run with the next.
fn has_lost_its_dag_job(pod: &Value, store: &Store) -> bool {
    let job = label_of(pod, label::JOB).filter(|_| is_task(pod));
    job.is_some_and(|name| {
        store.get(Kind::DagJob, &Key { name: name.into(), ..key_of(pod) }).is_none()
    })
}

/// The PlacementGroup of a pod, by its label or by its PodGroup.
fn group_joined_by(pod: &Value) -> Option<Key> {
    group_of(pod).or_else(|| {
        let (key, _) = pod_group::joined_by(&Pod::deserialize(pod).ok()?)?;
        Some(key)
    })
}

fn pod_state(Change { object: pod, is_removal, .. }: &Change, store: &Store, now: Time) -> State {
    if is_terminating(pod) || (*is_removal && !has_ended(pod)) {
        let group = group_of(pod).and_then(|key| store.get(Kind::PlacementGroup, &key));
        let is_out_of_time = group.is_some_and(|group| phase_of(group) == "Finished")
            || has_failed_job(pod, store)
            || has_lost_its_dag_job(pod, store);
        return if is_out_of_time { State::TimedOut } else { State::Waiting { since: now } };
    }
    match phase_of(pod) {
        "Succeeded" => State::Finished,
        "Failed" if pod["status"]["reason"] == "DeadlineExceeded" => State::TimedOut,
        "Failed" => State::Failed,
        _ if node_of(pod).is_some() => State::Running,
        _ => State::Waiting { since: now },
    }
}

/// None for a phase that changes nothing for the group's owner.
fn group_state(
    Change { object: group, is_removal, .. }: &Change,
    store: &Store,
    now: Time,
) -> Option<State> {
    match phase_of(group) {
        _ if *is_removal && has_failed_job(group, store) => Some(State::TimedOut),
        _ if *is_removal => Some(State::Finished),
        "" | "Pending" => Some(State::Waiting { since: now }),
        "Reserved" | "Repairing" => Some(State::Running),
        "Idle" => Some(State::Finished),
        "Finished" => Some(State::TimedOut),
        _ => None,
    }
}

/// The queue that Berth charged, or else the one that the work asks for.
pub fn queue_of(object: &Value, store: &Store) -> Name {
    let record = annotation_of(object, annotation::BINDING);
    if let Some(Ok(BindingRecord { queue, .. })) = record.map(serde_json::from_str) {
        return queue;
    }
    let group = group_joined_by(object).and_then(|key| store.get(Kind::PlacementGroup, &key));
    let asker = group.unwrap_or(object);
    let named = [&asker["status"]["queue"], &asker["spec"]["queue"]];
    (named.into_iter().find_map(Value::as_str))
        .or_else(|| label_of(asker, label::QUEUE).filter(|_| asker["kind"] == "Pod"))
        .or_else(|| {
            label_of(store.named(Kind::Namespace, &key_of(object).namespace)?, label::QUEUE)
        })
        .unwrap_or(DEFAULT_QUEUE)
        .into()
}
