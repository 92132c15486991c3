//! Runs control against a [`Store`], its kubelets, its workers and its Job controller, and jumps from one wake-up to the next.

use std::collections::BTreeSet;
use std::mem::take;
use std::time::Duration;

use super::fields::key_of;
use super::job_controller::JobController;
use super::kubelets::Kubelets;
use super::resource_claims;
use super::store::{Change, Store, parse};
use super::workers::Workers;
use crate::control::{Caller, Control, Event, Settings};
use crate::engine::Time;
use crate::translate::objects::Kind;
use crate::translate::workers::protocol::{Call, End};

const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

pub struct Cluster {
    pub store: Store,
    pub now: Time,
    /// How many writes control has sent.
    pub writes: usize,
    /// Control takes them at its next restart.
    pub settings: Settings,
    pub(super) control: Control,
    pub kubelets: Kubelets,
    pub workers: Workers,
    job_controller: JobController,
}

impl Cluster {
    pub fn new(settings: Settings, now: Time) -> Self {
        let mut cluster = Self {
            store: Store::default(),
            now,
            writes: 0,
            settings,
            control: Control::default(),
            kubelets: Kubelets::default(),
            workers: Workers::default(),
            job_controller: JobController::default(),
        };
        cluster.restart();
        cluster
    }

    pub fn control(&self) -> &Control {
        &self.control
    }

    /// Replaces control with one that knows only what the store holds.
    pub fn restart(&mut self) {
        self.deliver_changes(&mut |_, _| {});
        self.control = Control::new(self.settings.clone());
        self.workers.hang_up_all(self.now);
        // Pods first: the order least like that in which objects are made.
        for kind in Kind::WATCHED.into_iter().rev() {
            self.control.handle(Event::ListStarted(kind), self.now);
            for object in self.store.list(kind).filter_map(|object| parse(kind, object)) {
                self.control.handle(Event::Applied(object), self.now);
            }
            self.control.handle(Event::ListEnded(kind), self.now);
        }
    }

    /// Control never hears of the changes that it has not yet been told.
    pub fn lose_changes(&mut self) {
        self.store.changes.clear();
    }

    /// Does all that is due now, but sends at most this many writes. Returns whether it finished.
    pub fn step(&mut self, most_writes: usize) -> bool {
        self.step_watched(most_writes, |_, _| {})
    }

    /// The watcher sees each change, and may answer it before control decides.
    pub(super) fn step_watched(
        &mut self,
        mut most_writes: usize,
        mut watcher: impl FnMut(&Change, &mut Store),
    ) -> bool {
        loop {
            self.kubelets.run_due(&mut self.store, self.now);
            self.deliver_changes(&mut watcher);
            self.pass_on_calls();
            self.control.decide(self.now);
            for reply in self.control.take_worker_replies() {
                self.workers.hear(reply, &mut self.store, self.now);
            }
            let writes_before = self.writes;
            while most_writes > 0
                && let Some((write_key, write)) = self.control.poll_write(self.now)
            {
                let outcome = self.store.write(write, self.now);
                self.control.handle(Event::Wrote(write_key, outcome.into()), self.now);
                (self.writes, most_writes) = (self.writes + 1, most_writes - 1);
            }
            if most_writes == 0 {
                return false;
            }
            let is_due = self.next_wake().is_some_and(|time| time <= self.now);
            if self.writes == writes_before && self.store.changes.is_empty() && !is_due {
                return true;
            }
        }
    }

    /// Here a call waits for as long as it takes, so that a long task costs no steps.
    fn pass_on_calls(&mut self) {
        for uid in self.kubelets.take_failed_tasks() {
            self.workers.end_task(&uid, End::Exited(1), self.now);
        }
        for (caller, call) in self.workers.run_due(&self.store, self.now) {
            let serial = call.serial;
            if !self.control.hear_worker(&caller, call, Duration::MAX) {
                self.workers.hang_up(&caller.uid, serial, self.now + PAUSE_AFTER_REFUSAL);
            }
        }
    }

    /// Passes on a call that no worker of this cluster has made. Returns whether control takes it.
    pub fn call_as(&mut self, caller: &Caller, call: Call) -> bool {
        self.control.hear_worker(caller, call, Duration::ZERO)
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.control.next_wake().into_iter().chain(self.next_outside_wake()).min()
    }

    /// When the kubelets, the workers or the Job controller next act by themselves.
    pub(super) fn next_outside_wake(&self) -> Option<Time> {
        [self.kubelets.next_wake(), self.workers.next_wake(), self.job_controller.next_wake()]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn run_until(&mut self, end: Time) {
        self.step(usize::MAX);
        while self.now < end {
            self.now = self.next_wake().map_or(end, |time| time.min(end));
            self.step(usize::MAX);
        }
    }

    /// Delivers the changes that follow from them too, so that control decides on a whole instant.
    fn deliver_changes(&mut self, watcher: &mut impl FnMut(&Change, &mut Store)) {
        loop {
            if self.store.changes.is_empty() {
                self.job_controller.run_due(&mut self.store, self.now);
            }
            if self.store.changes.is_empty() {
                return;
            }
            let mut changed_nodes = BTreeSet::new();
            for change in take(&mut self.store.changes) {
                change.event().into_iter().for_each(|event| self.control.handle(event, self.now));
                self.job_controller.observe(&change, self.now);
                self.workers.observe(&change, self.now);
                resource_claims::tend(&change, &mut self.store, self.now);
                watcher(&change, &mut self.store);
                let (kind, key, is_removal) =
                    (change.kind, key_of(&change.object), change.is_removal);
                // Or the kubelet would have to copy the pod to edit it.
                drop(change);
                match kind {
                    _ if is_removal => {}
                    Kind::Pod => self.kubelets.tend(&key, &mut self.store, self.now),
                    Kind::Node => drop(changed_nodes.insert(key.name)),
                    _ => {}
                }
            }
            if !changed_nodes.is_empty() {
                self.kubelets.tend_all_on(&changed_nodes, &mut self.store, self.now);
            }
        }
    }
}
