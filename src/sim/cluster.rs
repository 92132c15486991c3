//! Runs control against a [`Store`] and its kubelets, and jumps from one wake-up to the next.

use std::mem::take;

use serde_json::Value;

use super::kubelets::Kubelets;
use super::store::{Store, key_of};
use crate::control::{Control, Event, Settings};
use crate::engine::Time;
use crate::translate::objects::{Kind, Object};

pub struct Cluster {
    pub store: Store,
    pub now: Time,
    /// How many writes control has sent.
    pub writes: usize,
    settings: Settings,
    control: Control,
    kubelets: Kubelets,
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
        };
        cluster.restart();
        cluster
    }

    pub fn control(&self) -> &Control {
        &self.control
    }

    /// Replaces control with one that knows only what the store holds.
    pub fn restart(&mut self) {
        self.deliver_changes();
        self.control = Control::new(self.settings.clone());
        // Pods first: the order least like that in which objects are made.
        for kind in Kind::ALL.into_iter().rev() {
            self.control.handle(Event::ListStarted(kind), self.now);
            for object in self.store.list(kind).filter_map(|object| parse(kind, object)) {
                self.control.handle(Event::Applied(object), self.now);
            }
            self.control.handle(Event::ListEnded(kind), self.now);
        }
    }

    /// Does all that is due now, but sends at most this many writes. Returns whether it finished.
    pub fn step(&mut self, mut most_writes: usize) -> bool {
        loop {
            self.kubelets.run_due(&mut self.store, self.now);
            self.deliver_changes();
            self.control.decide(self.now);
            let writes_before = self.writes;
            while most_writes > 0
                && let Some((errand, write)) = self.control.poll_write(self.now)
            {
                let outcome = self.store.write(write, self.now);
                self.control.handle(Event::Wrote(errand, outcome), self.now);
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

    pub fn next_wake(&self) -> Option<Time> {
        self.control.next_wake().into_iter().chain(self.kubelets.next_wake()).min()
    }

    pub fn run_until(&mut self, end: Time) {
        self.step(usize::MAX);
        while self.now < end {
            self.now = self.next_wake().map_or(end, |time| time.min(end));
            self.step(usize::MAX);
        }
    }

    fn deliver_changes(&mut self) {
        for (kind, object, is_deleted) in take(&mut self.store.changes) {
            if let Some(object) = parse(kind, &object) {
                self.control.handle(Event::Applied(object), self.now);
            }
            match kind {
                _ if is_deleted => {
                    self.control.handle(Event::Deleted(kind, key_of(&object)), self.now)
                }
                Kind::Pod => self.kubelets.tend(&object, &mut self.store, self.now),
                Kind::Node => {
                    let name = &object["metadata"]["name"];
                    let pods =
                        self.store.list(Kind::Pod).filter(|pod| pod["spec"]["nodeName"] == *name);
                    for pod in pods.cloned().collect::<Vec<_>>() {
                        self.kubelets.tend(&pod, &mut self.store, self.now);
                    }
                }
                _ => {}
            }
        }
    }
}

fn parse(kind: Kind, object: &Value) -> Option<Object> {
    Object::parse(kind, &object.to_string()).ok()
}
