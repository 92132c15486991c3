//! Runs control against a [`Store`], plays the kubelets, and jumps from one wake-up to the next.

use std::collections::BTreeSet;
use std::mem::take;
use std::time::Duration;

use serde_json::{Value, json};

use super::store::{Store, has_ended, key_of};
use crate::control::{Control, Event, Settings};
use crate::engine::{Key, Time};
use crate::translate::objects::{Kind, Object};

/// On a pod: how long it runs before it succeeds. Without it, a pod runs for ever.
pub const RUN_TIME: &str = "berth.dev/run-time";

pub struct Cluster {
    pub store: Store,
    pub now: Time,
    /// How many writes control has sent.
    pub writes: usize,
    settings: Settings,
    control: Control,
    /// What the kubelets will do, each to the pod with this UID.
    timers: BTreeSet<(Time, Key, String, KubeletAction)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum KubeletAction {
    Succeed,
    Remove,
}

impl Cluster {
    pub fn new(settings: Settings, now: Time) -> Self {
        let mut cluster = Self {
            store: Store::default(),
            now,
            writes: 0,
            settings,
            control: Control::default(),
            timers: BTreeSet::new(),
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
            self.run_kubelets();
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
        self.control.next_wake().into_iter().chain(self.timers.first().map(|timer| timer.0)).min()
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
                Kind::Pod => self.tend(&object),
                Kind::Node => {
                    let name = &object["metadata"]["name"];
                    let pods =
                        self.store.list(Kind::Pod).filter(|pod| pod["spec"]["nodeName"] == *name);
                    pods.cloned().collect::<Vec<_>>().iter().for_each(|pod| self.tend(pod));
                }
                _ => {}
            }
        }
    }

    /// What a kubelet does on seeing one of its pods.
    fn tend(&mut self, pod: &Value) {
        if has_ended(pod) || !self.has_kubelet(pod) {
            return;
        }
        let (key, uid) = (key_of(pod), pod["metadata"]["uid"].to_string());
        if pod["metadata"]["deletionTimestamp"].is_string() {
            let grace = Duration::from_secs(
                pod["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(0),
            );
            self.timers.insert((self.now + grace, key, uid, KubeletAction::Remove));
        } else if pod["status"]["phase"] != "Running" {
            self.store.edit(Kind::Pod, &key, |pod| {
                if !has_ended(pod) {
                    pod["status"]["phase"] = json!("Running");
                }
            });
            let run_time = pod["metadata"]["annotations"][RUN_TIME].as_str();
            if let Some(run_time) = run_time.and_then(|text| humantime::parse_duration(text).ok()) {
                self.timers.insert((self.now + run_time, key, uid, KubeletAction::Succeed));
            }
        }
    }

    fn has_kubelet(&self, pod: &Value) -> bool {
        let key = pod["spec"]["nodeName"]
            .as_str()
            .map(|name| Key { namespace: "".into(), name: name.into() });
        key.and_then(|key| self.store.get(Kind::Node, &key)).is_some_and(|node| {
            let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
            !conditions
                .any(|condition| condition["type"] == "Ready" && condition["status"] != "True")
        })
    }

    fn run_kubelets(&mut self) {
        while self.timers.first().is_some_and(|timer| timer.0 <= self.now)
            && let Some((_, key, uid, action)) = self.timers.pop_first()
        {
            let pod = self.store.get(Kind::Pod, &key);
            let is_same = |pod: &&Value| pod["metadata"]["uid"].to_string().eq(&uid);
            let Some(pod) = pod.filter(is_same).filter(|pod| self.has_kubelet(pod)) else {
                continue;
            };
            match action {
                KubeletAction::Succeed if has_ended(pod) => {}
                KubeletAction::Succeed => self
                    .store
                    .edit(Kind::Pod, &key, |pod| pod["status"]["phase"] = json!("Succeeded")),
                KubeletAction::Remove => self.store.remove(Kind::Pod, &key),
            }
        }
    }
}

fn parse(kind: Kind, object: &Value) -> Option<Object> {
    Object::parse(kind, &object.to_string()).ok()
}
