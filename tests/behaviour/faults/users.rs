//! What everybody but Berth does to the cluster.

use berth::engine::{HOSTNAME, Key, Time};
use berth::sim::Store;
use berth::sim::fields::{has_ended, is_task, is_terminating, key_of, label_of, phase_of};
use berth::translate::objects::Kind;
use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use super::promises::{GROUP, lacks_its_gang};
use super::weather::Weather;

const NODES: usize = 4;
/// No work is larger than the least of these.
const LIMITS: std::ops::Range<u64> = 6..11;

pub struct Users<'a> {
    pub store: &'a mut Store,
    pub rng: &'a mut Rng,
    pub now: Time,
}

impl Users<'_> {
    pub fn found_cluster(&mut self) {
        self.create(Kind::Namespace, "default", json!({}));
        self.create(Kind::PriorityClass, "high", json!({"value": 10}));
        self.create(Kind::Queue, "limited", json!({"spec": {"limit": {"cpu": LIMITS.start}}}));
        self.create(
            Kind::Queue,
            "guaranteed",
            json!({"spec": {"quotas": [{"guaranteed": {"cpu": 6}}]}}),
        );
        self.create(Kind::Queue, "plain", json!({"spec": {}}));
        self.mend_nodes();
    }

    pub fn mend_nodes(&mut self) {
        for name in (0..NODES).map(|index| format!("n{index}")) {
            let size = json!({"cpu": 4, "pods": 110});
            self.create(
                Kind::Node,
                &name,
                json!({"metadata": {"labels": {HOSTNAME: name}}, "status": {"allocatable": size}}),
            );
            let sound = json!({"spec": {"unschedulable": false}, "status": {"conditions": null}});
            self.patch(Kind::Node, &Key { namespace: "".into(), name: name.into() }, &sound);
        }
    }

    pub fn act(&mut self, serial: usize, weather: &Weather) {
        let name = format!("w{serial}");
        match self.rng.u8(..25) {
            0..=2 => self.submit_pod(&name, &json!({})),
            3..=4 => self.submit_group(&name),
            5 => self.submit_gang_of_pods(&name),
            6..=7 => self.submit_job(&name),
            8 => self.join_a_group(&name),
            9..=12 => self.end_a_pod("Succeeded"),
            13 => self.end_a_pod("Failed"),
            14..=15 => self.delete_any(Kind::Pod),
            16 => self.delete_any(Kind::PlacementGroup),
            17 if self.rng.bool() => self.delete_any(Kind::DagJob),
            17 => {
                self.edit_any(Kind::DagJob, &json!({"spec": {"suspend": serial.is_multiple_of(2)}}))
            }
            18 => self.resize_a_group(),
            // Berth's next write to it conflicts.
            19 => {
                let kind = self.pick([Kind::Pod, Kind::PlacementGroup, Kind::DagJob, Kind::Queue]);
                self.edit_any(kind, &json!({"metadata": {"annotations": {"touched": name}}}));
            }
            20 => self.edit_any(
                Kind::Node,
                &json!({"spec": {"unschedulable": serial.is_multiple_of(2)}}),
            ),
            21..=22 if weather.nodes_fail => self.fail_a_node(),
            23 if weather.limits_change => {
                let limit = json!({"spec": {"limit": {"cpu": self.rng.u64(LIMITS)}}});
                self.patch(
                    Kind::Queue,
                    &Key { namespace: "".into(), name: "limited".into() },
                    &limit,
                );
            }
            24 if weather.others_schedule => {
                let node = format!("n{}", self.rng.usize(..NODES));
                self.submit_pod(&name, &json!({"metadata": {"labels": null}, "spec": {"schedulerName": "other", "nodeName": node}}));
            }
            _ => {}
        }
    }

    /// Ends what runs, and clears away what only its owner can. Returns whether there was any.
    pub fn finish_work(&mut self) -> bool {
        for key in self.keys(Kind::DagJob, |_| true) {
            self.patch(Kind::DagJob, &key, &json!({"spec": {"suspend": false}}));
        }
        for key in self.keys(Kind::Pod, is_running) {
            self.patch(Kind::Pod, &key, &json!({"status": {"phase": "Succeeded"}}));
        }
        if self.store.changes.is_empty() {
            let spent = self.keys(Kind::PlacementGroup, |group| {
                is_written(group) && phase_of(group) == "Reserved"
            });
            let stranded = self.keys(Kind::Pod, |pod| {
                !is_task(pod) && !has_ended(pod) && lacks_its_gang(pod, self.store)
            });
            spent.iter().for_each(|key| self.store.delete(Kind::PlacementGroup, key, self.now));
            stranded.iter().for_each(|key| self.store.delete(Kind::Pod, key, self.now));
        }
        if self.store.changes.is_empty() {
            // Groups that their owners have enlarged keep what they have, and may wait for each other.
            let growing =
                self.keys(Kind::PlacementGroup, |group| group["status"]["growing"] == true);
            growing
                .iter()
                .skip(1)
                .for_each(|key| self.store.delete(Kind::PlacementGroup, key, self.now));
        }
        !self.store.changes.is_empty()
    }

    fn queue(&mut self) -> &'static str {
        self.pick(["limited", "guaranteed", "plain"])
    }

    fn priority_class(&mut self) -> Option<&'static str> {
        self.pick([None, None, None, Some("high")])
    }

    fn pod_spec(&mut self, cpu: u8) -> Value {
        let containers = json!([{"name": "main", "resources": {"requests": {"cpu": cpu}}}]);
        json!({"containers": containers, "terminationGracePeriodSeconds": self.pick([0, 2, 20])})
    }

    fn submit_pod(&mut self, name: &str, changes: &Value) {
        let cpu = self.rng.u8(1..=3);
        let mut pod = json!({"metadata": {"labels": {"berth.dev/queue": self.queue()}}, "spec": self.pod_spec(cpu)});
        let own = json!({"schedulerName": "berth", "restartPolicy": "Never", "priorityClassName": self.priority_class()});
        json_patch::merge(&mut pod["spec"], &own);
        json_patch::merge(&mut pod, changes);
        self.create(Kind::Pod, name, pod);
    }

    fn submit_member(&mut self, name: &str, group: &str, cpu: u8) {
        let labels = json!({GROUP: group, "berth.dev/queue": null});
        let spec = self.pod_spec(cpu);
        self.submit_pod(name, &json!({"metadata": {"labels": labels}, "spec": spec}));
    }

    fn submit_group(&mut self, name: &str) {
        let (count, cpu) = (self.rng.usize(1..=3), self.rng.u8(1..=2));
        let spec = json!({
            "queue": self.queue(),
            "priorityClassName": self.priority_class(),
            "strategy": self.pick(["Pack", "Spread", "StrictSpread"]),
            "bundles": [{"name": "w", "count": count, "resources": {"cpu": cpu}}],
        });
        self.create(Kind::PlacementGroup, name, json!({"spec": spec}));
        for index in 0..self.pick([count, count, 0]) {
            self.submit_member(&format!("{name}-{index}"), name, cpu);
        }
    }

    fn submit_gang_of_pods(&mut self, name: &str) {
        let (size, cpu) = (self.rng.usize(2..=3), self.rng.u8(1..=2));
        let labels = json!({GROUP: name, "berth.dev/queue": self.queue()});
        let mut spec = self.pod_spec(cpu);
        spec["priorityClassName"] = Value::Null;
        let changes = json!({"metadata": {"labels": labels, "annotations": {"berth.dev/group-size": size.to_string()}}, "spec": spec});
        (0..size).for_each(|index| self.submit_pod(&format!("{name}-{index}"), &changes));
    }

    fn submit_job(&mut self, name: &str) {
        let stages = (0..self.rng.usize(1..=3)).map(|position| {
            let cpu = self.rng.u8(1..=2);
            let needs = (position > 0)
                .then(|| json!({"stage": format!("s{}", self.rng.usize(..position))}));
            let mut stage = json!({
                "name": format!("s{position}"), "tasks": self.rng.u8(1..=3), "retries": 1,
                "needs": needs.as_slice(), "template": {"spec": self.pod_spec(cpu)},
            });
            json_patch::merge(
                &mut stage,
                &json!({"gang": self.pick([None, None, Some(json!({}))])}),
            );
            stage
        });
        let stages = stages.collect_vec();
        let spec = json!({"queue": self.queue(), "priorityClassName": self.priority_class(), "stages": stages});
        self.create(Kind::DagJob, name, json!({"spec": spec}));
    }

    fn join_a_group(&mut self, name: &str) {
        if let Some(group) = self.any(Kind::PlacementGroup, is_written) {
            self.submit_member(name, &group.name, 1);
        }
    }

    fn resize_a_group(&mut self) {
        if let Some(key) = self.any(Kind::PlacementGroup, is_written) {
            let count = self.rng.u8(1..=3);
            self.store.edit(Kind::PlacementGroup, &key, |group| {
                group["spec"]["bundles"][0]["count"] = count.into()
            });
        }
    }

    fn end_a_pod(&mut self, phase: &str) {
        if let Some(key) = self.any(Kind::Pod, is_running) {
            self.patch(Kind::Pod, &key, &json!({"status": {"phase": phase}}));
        }
    }

    fn fail_a_node(&mut self) {
        match self.rng.u8(..4) {
            0 => self.delete_any(Kind::Node),
            1 => self.mend_nodes(),
            _ => self.edit_any(
                Kind::Node,
                &json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}),
            ),
        }
    }

    fn delete_any(&mut self, kind: Kind) {
        if let Some(key) = self.any(kind, |_| true) {
            self.store.delete(kind, &key, self.now);
        }
    }

    fn edit_any(&mut self, kind: Kind, patch: &Value) {
        if let Some(key) = self.any(kind, |_| true) {
            self.patch(kind, &key, patch);
        }
    }

    fn pick<T, const N: usize>(&mut self, options: [T; N]) -> T {
        self.rng.choice(options).unwrap()
    }

    fn any(&mut self, kind: Kind, test: impl Fn(&Value) -> bool) -> Option<Key> {
        let keys = self.keys(kind, test);
        self.rng.choice(keys)
    }

    fn keys(&self, kind: Kind, test: impl Fn(&Value) -> bool) -> Vec<Key> {
        self.store.list(kind).filter(|object| test(object)).map(key_of).collect()
    }

    fn create(&mut self, kind: Kind, name: &str, mut object: Value) {
        let is_namespaced = matches!(kind, Kind::Pod | Kind::PlacementGroup | Kind::DagJob);
        object["metadata"]["name"] = name.into();
        object["metadata"]["namespace"] = if is_namespaced { "default" } else { "" }.into();
        self.store.create(kind, object, self.now);
    }

    fn patch(&mut self, kind: Kind, key: &Key, patch: &Value) {
        self.store.edit(kind, key, |object| json_patch::merge(object, patch));
    }
}

fn is_running(pod: &Value) -> bool {
    phase_of(pod) == "Running" && !is_terminating(pod)
}

/// By a user, and not by Berth.
fn is_written(group: &Value) -> bool {
    label_of(group, "berth.dev/made-from-pods").or(label_of(group, "berth.dev/job")).is_none()
}
