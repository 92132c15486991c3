//! The programs in workers' pods. They keep their reports as real ones do, and each task takes its stage's run time.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};

use super::fields::{
    RESULT, has_ended, is_terminating, is_worker, items, key_of, node_of, phase_of, run_time,
    uid_of,
};
use super::kubelets::has_kubelet;
use super::store::{Change, Store};
use crate::control::{Caller, WorkerReply};
use crate::engine::{Key, Text, Time};
use crate::translate::objects::Kind;
use crate::translate::workers::protocol::{Assignment, Call, End, Order, Report, Running};
use crate::worker::{QUIET_START, Session};

#[derive(Default)]
pub struct Workers {
    /// By their pod's UID.
    running: BTreeMap<Text, Worker>,
    /// When each may have something to do.
    timers: BTreeSet<(Time, Text)>,
    events: Vec<TaskEvent>,
    is_cut_off: bool,
}

/// A task has started or ended in a worker.
pub struct TaskEvent {
    pub worker: Rc<Value>,
    pub assignment: Rc<Assignment>,
    pub time: Time,
    /// None at its start.
    pub end: Option<End>,
}

struct Worker {
    pod: Rc<Value>,
    session: Session,
    task: Option<Task>,
    /// When it makes its next call. None while one is open.
    calls_at: Option<Time>,
    serial: u64,
}

struct Task {
    assignment: Rc<Assignment>,
    started: Time,
    /// None if it runs for ever.
    end: Option<(Time, End)>,
    is_stopping: bool,
}

impl Workers {
    pub fn next_wake(&self) -> Option<Time> {
        self.timers.first().map(|timer| timer.0)
    }

    pub fn take_events(&mut self) -> Vec<TaskEvent> {
        take(&mut self.events)
    }

    /// From now on no call arrives, as under a network policy.
    pub fn cut_off(&mut self) {
        self.is_cut_off = true;
    }

    pub fn observe(&mut self, Change { kind, object, is_removal }: &Change, now: Time) {
        if *kind == Kind::Node {
            let name = key_of(object).name;
            let there = self.running.iter().filter(|(_, own)| node_of(&own.pod) == Some(&name));
            self.timers.extend(there.map(|(uid, _)| (now, uid.clone())));
        }
        if *kind != Kind::Pod || !is_worker(object) {
            return;
        }
        let uid = Text::from(uid_of(object));
        if *is_removal || has_ended(object) {
            let worker = self.running.remove(&uid);
            let stopped =
                worker.and_then(|own| Some(own.task?.event(&own.pod, now, Some(End::Stopped))));
            return self.events.extend(stopped);
        }
        if phase_of(object) == "Running" {
            let worker =
                self.running.entry(uid.clone()).or_insert_with(|| Worker::new(object, now));
            if is_terminating(object) && !worker.session.is_leaving() {
                worker.session.leave();
                worker.calls_at = Some(now);
                worker.task.iter_mut().for_each(|task| task.stop(task.assignment.grace, now));
            }
            self.timers.insert((now, uid));
        }
    }

    /// Has the task that a worker runs end now, in this way.
    pub fn end_task(&mut self, uid: &str, end: End, now: Time) {
        let task = self.running.get_mut(uid).and_then(|own| own.task.as_mut());
        if let Some(task) = task.filter(|own| !own.is_stopping) {
            task.end = Some((now, end));
            self.timers.insert((now, uid.into()));
        }
    }

    /// The open call with this serial gets no reply, and the worker calls again at this time.
    pub fn hang_up(&mut self, uid: &Text, serial: u64, time: Time) {
        if let Some(worker) = self.running.get_mut(uid).filter(|own| own.serial == serial) {
            self.timers.insert((*worker.calls_at.get_or_insert(time), uid.clone()));
        }
    }

    /// The same for every open call, as when the leader is gone.
    pub fn hang_up_all(&mut self, time: Time) {
        for (uid, worker) in &mut self.running {
            self.timers.insert((*worker.calls_at.get_or_insert(time), uid.clone()));
        }
    }

    /// Returns the calls that they make. A worker whose node is down stands still.
    pub fn run_due(&mut self, store: &Store, now: Time) -> Vec<(Caller, Call)> {
        let mut calls = Vec::new();
        while self.next_wake().is_some_and(|time| time <= now)
            && let Some((_, uid)) = self.timers.pop_first()
        {
            let Some(worker) =
                self.running.get_mut(&uid).filter(|own| has_kubelet(&own.pod, store))
            else {
                continue;
            };
            if let Some(task) =
                worker.task.take_if(|own| own.end.as_ref().is_some_and(|end| end.0 <= now))
            {
                let end = task.end.clone().map_or(End::Stopped, |(_, end)| end);
                self.events.push(task.event(&worker.pod, now, Some(end.clone())));
                worker.session.add(Report {
                    task: task.assignment.task.clone(),
                    ran: now.since(task.started),
                    end,
                });
                worker.calls_at = Some(now);
            }
            if worker.calls_at.take_if(|time| *time <= now).is_some() && !self.is_cut_off {
                calls.push((
                    Caller { pod: key_of(&worker.pod), uid: uid.clone() },
                    worker.call(now),
                ));
            }
            self.timers.extend(worker.next_wake().map(|time| (time, uid)));
        }
        calls
    }

    pub fn hear(
        &mut self,
        WorkerReply { uid, serial, reply }: WorkerReply,
        store: &mut Store,
        now: Time,
    ) {
        let is_open = |own: &&mut Worker| own.serial == serial && own.calls_at.is_none();
        let Some(worker) = self.running.get_mut(&uid).filter(is_open) else { return };
        worker.calls_at = Some(now);
        match (worker.session.hear(reply), &mut worker.task) {
            (Order::Run(assignment), None) => {
                let task = Task::new((*assignment).into(), &worker.pod, store, now);
                self.events.push(task.event(&worker.pod, now, None));
                (worker.task, worker.calls_at) = (Some(task), Some(now + QUIET_START));
            }
            (Order::Stop(grace), Some(task)) => task.stop(grace, now),
            (Order::Exit, _) => {
                worker.calls_at = None;
                store.edit(Kind::Pod, &key_of(&worker.pod), |pod| {
                    pod["status"]["phase"] = json!("Succeeded")
                });
            }
            _ => {}
        }
        self.timers.extend(worker.next_wake().map(|time| (time, uid)));
    }
}

impl Worker {
    fn new(pod: &Rc<Value>, now: Time) -> Self {
        let job = pod["metadata"]["ownerReferences"][0]["uid"].as_str().unwrap_or_default();
        Self {
            pod: pod.clone(),
            session: Session::new(job.into()),
            task: None,
            calls_at: Some(now),
            serial: 0,
        }
    }

    fn call(&mut self, now: Time) -> Call {
        let running = self.task.as_ref().map(|own| Running {
            task: own.assignment.task.clone(),
            ran: now.since(own.started),
            is_stopping: own.is_stopping,
        });
        let call = self.session.call(running);
        self.serial = call.serial;
        call
    }

    fn next_wake(&self) -> Option<Time> {
        self.task.iter().filter_map(|own| Some(own.end.as_ref()?.0)).chain(self.calls_at).min()
    }
}

impl Task {
    /// On a tie with its limit it succeeds.
    fn new(assignment: Rc<Assignment>, pod: &Value, store: &Store, now: Time) -> Self {
        let template = template_of(&assignment.task.stage, pod, store).unwrap_or(&Value::Null);
        let result = template["metadata"]["annotations"][RESULT].as_str().unwrap_or_default();
        let ends = [
            run_time(template).map(|own| (now + own, End::Succeeded(result.into()))),
            assignment.limit.map(|own| (now + own, End::TimedOut)),
        ];
        let end = ends.into_iter().flatten().min_by_key(|(time, _)| *time);
        Self { assignment, started: now, end, is_stopping: false }
    }

    /// It takes all of its grace period, as a pod does.
    fn stop(&mut self, grace: Duration, now: Time) {
        let own_end = self.end.take().map(|(time, _)| time);
        self.end = own_end.into_iter().chain([now + grace]).min().map(|time| (time, End::Stopped));
        self.is_stopping = true;
    }

    fn event(&self, worker: &Rc<Value>, time: Time, end: Option<End>) -> TaskEvent {
        TaskEvent { worker: worker.clone(), assignment: self.assignment.clone(), time, end }
    }
}

/// The DagJob that owns a pod.
pub(super) fn job_of<'a>(pod: &Value, store: &'a Store) -> Option<&'a Value> {
    let name = pod["metadata"]["ownerReferences"][0]["name"].as_str()?.into();
    store.get(Kind::DagJob, &Key { name, ..key_of(pod) })
}

fn template_of<'a>(stage: &str, pod: &Value, store: &'a Store) -> Option<&'a Value> {
    let spec = &job_of(pod, store)?["spec"];
    items(&spec["stages"])
        .find(|own| own["name"] == stage)?
        .get("template")
        .or(spec.get("template"))
}
