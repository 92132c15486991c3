//! A virtual cluster with short ways to fill it and to look at it. Objects are written as YAML, and
//! named `kind/name`.

use std::time::Duration;

use berth::control::{Outcome, Settings, Write};
use berth::engine::{HOSTNAME, Key, Time, audit};
use berth::sim::Cluster;
use berth::translate::kind::{DeviceKind, Kind, PodGroupKind, StorageKind, TaintRuleVersion};
use serde_json::{Value, json};

pub struct World {
    pub cluster: Cluster,
}

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(&format!("{{{text}}}")).unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn merge(into: &mut Value, patch: Value) {
    json_patch::merge(into, &patch);
}

pub fn locate(name: &str) -> (Kind, Key) {
    let (kind, name) = name.split_once('/').unwrap_or(("pod", name));
    let (kind, namespace) = match kind {
        "pod" => (Kind::Pod, "default"),
        "group" => (Kind::PlacementGroup, "default"),
        "volcano" => (Kind::PodGroup(PodGroupKind::Volcano), "default"),
        "plugins" => (Kind::PodGroup(PodGroupKind::Plugins), "default"),
        "native" => (Kind::PodGroup(PodGroupKind::Native), "default"),
        "batch" => (Kind::Job, "default"),
        "quota" => (Kind::ResourceQuota, "default"),
        "job" => (Kind::DagJob, "default"),
        "cron" => (Kind::CronDagJob, "default"),
        "budget" => (Kind::PodDisruptionBudget, "default"),
        "event" => (Kind::Event, "default"),
        "claim" => (Kind::CLAIM, "default"),
        "deviceclass" => (Kind::Device(DeviceKind::Class), ""),
        "slice" => (Kind::Device(DeviceKind::Slice), ""),
        "taintrule" => (Kind::Device(DeviceKind::TaintRule(TaintRuleVersion::Stable)), ""),
        "template" => (Kind::Device(DeviceKind::Template), "default"),
        "resourceclaim" => (Kind::DEVICE_CLAIM, "default"),
        "volume" => (Kind::VOLUME, ""),
        "storageclass" => (Kind::STORAGE_CLASS, ""),
        "csinode" => (Kind::Storage(StorageKind::Node), ""),
        "node" => (Kind::Node, ""),
        "queue" => (Kind::Queue, ""),
        "namespace" => (Kind::Namespace, ""),
        "class" => (Kind::PriorityClass, ""),
        other => panic!("no kind is called {other}"),
    };
    (kind, Key { namespace: namespace.into(), name: name.into() })
}

/// The rest of a pod that is in this queue.
pub fn in_queue(queue: &str) -> String {
    format!("metadata: {{labels: {{berth.dev/queue: {queue}}}}}")
}

pub fn is_alive(pod: &Value) -> bool {
    !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}

pub fn is_new_pod(write: &Write) -> bool {
    matches!(write, Write::Create { kind: Kind::Pod, dry_run: false, .. })
}

impl World {
    pub fn new() -> Self {
        let mut world =
            Self { cluster: Cluster::new(Settings::default(), Time(1_800_000_000_000)) };
        world.create("namespace/default", json!({}));
        world
    }

    /// With nodes n0, n1 and so on.
    pub fn with_nodes(count: usize, allocatable: &str) -> Self {
        let mut world = Self::new();
        for index in 0..count {
            world.node(&format!("n{index}"), allocatable);
        }
        world
    }

    pub fn create(&mut self, name: &str, object: Value) -> &mut Self {
        let (kind, key) = locate(name);
        let mut named = json!({"metadata": {"name": key.name, "namespace": key.namespace}});
        merge(&mut named, object);
        self.cluster.store.create(kind, named, self.cluster.now);
        self
    }

    pub fn patch(&mut self, name: &str, patch: &str) -> &mut Self {
        let (kind, key) = locate(name);
        self.cluster.store.edit(kind, &key, |object| merge(object, yaml(patch)));
        self
    }

    pub fn delete(&mut self, name: &str) -> &mut Self {
        let (kind, key) = locate(name);
        self.cluster.store.delete(kind, &key, self.cluster.now);
        self
    }

    pub fn node(&mut self, name: &str, allocatable: &str) -> &mut Self {
        let mut node = json!({"metadata": {"labels": {HOSTNAME: name}}, "status": {"allocatable": {"pods": 110}}});
        merge(&mut node["status"]["allocatable"], yaml(allocatable));
        self.create(&format!("node/{name}"), node)
    }

    pub fn label(&mut self, name: &str, labels: &str) -> &mut Self {
        self.patch(name, &format!("metadata: {{labels: {{{labels}}}}}"))
    }

    pub fn annotate(&mut self, name: &str, annotations: &str) -> &mut Self {
        self.patch(name, &format!("metadata: {{annotations: {{{annotations}}}}}"))
    }

    pub fn set_ready(&mut self, node: &str, is_ready: bool) -> &mut Self {
        let status = if is_ready { "True" } else { "Unknown" };
        self.patch(
            &format!("node/{node}"),
            &format!("status: {{conditions: [{{type: Ready, status: '{status}'}}]}}"),
        )
    }

    pub fn queue(&mut self, name: &str, spec: &str) -> &mut Self {
        self.create(&format!("queue/{name}"), json!({"spec": yaml(spec)}))
    }

    pub fn group(&mut self, name: &str, spec: &str) -> &mut Self {
        self.create(&format!("group/{name}"), json!({"spec": yaml(spec)}))
    }

    /// A group of 1-CPU bundles, and a member for each, named after it.
    pub fn gang(&mut self, name: &str, size: usize, spec: &str) -> &mut Self {
        self.group(
            name,
            &format!("bundles: [{{name: w, count: {size}, resources: {{cpu: 1}}}}], {spec}"),
        );
        for index in 0..size {
            self.member(&format!("{name}-{index}"), "cpu: 1", name);
        }
        self
    }

    /// A gang made from pods. `rest` is added to each.
    pub fn gang_of_pods(
        &mut self,
        name: &str,
        size: usize,
        requests: &str,
        rest: &str,
    ) -> &mut Self {
        let mut pod = yaml(rest);
        pod["metadata"]["labels"]["berth.dev/group"] = name.into();
        pod["metadata"]["annotations"]["berth.dev/group-size"] = size.to_string().into();
        let text = pod.to_string();
        self.pods(name, size, requests, &text[1..text.len() - 1])
    }

    pub fn pod(&mut self, name: &str, requests: &str) -> &mut Self {
        self.pod_with(name, requests, "")
    }

    pub fn pod_with(&mut self, name: &str, requests: &str, rest: &str) -> &mut Self {
        let containers = json!([{"name": "main", "resources": {"requests": yaml(requests)}}]);
        let mut pod = json!({"spec": {"schedulerName": "berth", "restartPolicy": "Never", "containers": containers}});
        merge(&mut pod, yaml(rest));
        self.create(name, pod)
    }

    pub fn pod_in(&mut self, name: &str, requests: &str, queue: &str) -> &mut Self {
        self.pod_with(name, requests, &in_queue(queue))
    }

    /// Equal pods, named from `<prefix>0`.
    pub fn pods(&mut self, prefix: &str, count: usize, requests: &str, rest: &str) -> &mut Self {
        for index in 0..count {
            self.pod_with(&format!("{prefix}{index}"), requests, rest);
        }
        self
    }

    /// Its pods get this priority.
    pub fn class(&mut self, name: &str, value: i32) -> &mut Self {
        self.create(&format!("class/{name}"), json!({"value": value}))
    }

    pub fn member(&mut self, name: &str, requests: &str, group: &str) -> &mut Self {
        self.pod_with(
            name,
            requests,
            &format!("metadata: {{labels: {{berth.dev/group: {group}}}}}"),
        )
    }

    /// Each stage without a template gets one that asks for 1 CPU.
    pub fn job(&mut self, name: &str, spec: &str) -> &mut Self {
        let mut spec = yaml(spec);
        for stage in spec["stages"].as_array_mut().unwrap() {
            let mut full = yaml(
                "template: {spec: {containers: [{name: main, resources: {requests: {cpu: 1}}}]}}",
            );
            merge(&mut full, stage.take());
            *stage = full;
        }
        self.create(&format!("job/{name}"), json!({"spec": spec}))
    }

    pub fn succeed(&mut self, pod: &str) -> &mut Self {
        self.patch(pod, "status: {phase: Succeeded}")
    }

    pub fn fail(&mut self, pod: &str) -> &mut Self {
        self.patch(pod, "status: {phase: Failed}")
    }

    /// Until [`Self::allow_writes`], the writes that pass the test get this outcome and change nothing.
    pub fn refuse(&mut self, test: fn(&Write) -> bool, outcome: Outcome) -> &mut Self {
        self.cluster.store.admission =
            Some(Box::new(move |write| test(write).then(|| outcome.clone())));
        self
    }

    /// As a ResourceQuota that is used up would.
    pub fn refuse_pods(&mut self) -> &mut Self {
        self.refuse(is_new_pod, Outcome::Refused("exceeded quota".into()))
    }

    pub fn allow_writes(&mut self) -> &mut Self {
        self.cluster.store.admission = None;
        self
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.cluster.run_until(self.cluster.now + Duration::from_secs(seconds));
        audit(self.cluster.control().engine()).unwrap();
        self
    }

    /// Long enough for every status to catch up.
    pub fn settle(&mut self) -> &mut Self {
        self.wait(3)
    }

    pub fn restart(&mut self) -> &mut Self {
        self.cluster.restart();
        self
    }

    /// Null if it does not exist.
    pub fn get(&self, name: &str) -> &Value {
        let (kind, key) = locate(name);
        self.cluster.store.get(kind, &key).unwrap_or(&Value::Null)
    }

    pub fn status(&self, name: &str) -> &Value {
        &self.get(name)["status"]
    }

    pub fn uid(&self, name: &str) -> &str {
        self.get(name)["metadata"]["uid"].as_str().unwrap()
    }

    pub fn phase(&self, name: &str) -> &str {
        self.status(name)["phase"].as_str().unwrap_or_default()
    }

    pub fn node_of(&self, pod: &str) -> Option<&str> {
        self.get(pod)["spec"]["nodeName"].as_str()
    }

    /// The names of the pods with this prefix that are on a node and have not ended.
    pub fn running(&self, prefix: &str) -> Vec<String> {
        let bound = self
            .cluster
            .store
            .list(Kind::Pod)
            .filter(|pod| is_alive(pod) && pod["spec"]["nodeName"].is_string());
        let names = bound.filter_map(|pod| pod["metadata"]["name"].as_str());
        names.filter(|name| name.starts_with(prefix)).map(String::from).collect()
    }

    /// The nodes of the running pods with this prefix, in order.
    pub fn nodes_running(&self, prefix: &str) -> Vec<&str> {
        let mut nodes: Vec<_> =
            self.running(prefix).iter().filter_map(|pod| self.node_of(pod)).collect();
        nodes.sort_unstable();
        nodes
    }

    /// Gives nodes n0, n1 and so on a label, each with one letter of `values`.
    pub fn label_nodes(&mut self, key: &str, values: &str) -> &mut Self {
        for (index, value) in values.chars().enumerate() {
            self.label(&format!("node/n{index}"), &format!("{key}: '{value}'"));
        }
        self
    }

    /// The node of each entry in a group's placements.
    pub fn nodes_of(&self, group: &str) -> Vec<&str> {
        let placements = self.status(&format!("group/{group}"))["placements"].as_array();
        placements
            .into_iter()
            .flatten()
            .filter_map(|placement| placement["node"].as_str())
            .collect()
    }

    /// The bundle that a pod's binding records, such as `worker/2`.
    pub fn bundle_of(&self, pod: &str) -> Option<String> {
        let record = self.get(pod)["metadata"]["annotations"]["berth.dev/binding"].as_str()?;
        let bundle = &serde_json::from_str::<Value>(record).ok()?["bundle"];
        Some(format!("{}/{}", bundle["name"].as_str()?, bundle["index"]))
    }

    /// The first condition, as `Reason: message`.
    pub fn why(&self, name: &str) -> String {
        let text =
            |field: &str| self.status(name)["conditions"][0][field].as_str().unwrap_or_default();
        format!("{}: {}", text("reason"), text("message"))
    }

    #[track_caller]
    pub fn assert_says(&self, name: &str, part: &str) {
        assert!(
            self.why(name).contains(part),
            "{name} says {:?}, without {part:?}",
            self.why(name)
        );
    }

    /// The reasons of the events about an object.
    pub fn events(&self, name: &str) -> Vec<&str> {
        let uid = &self.get(name)["metadata"]["uid"];
        let events =
            self.cluster.store.events.iter().filter(|event| event["involvedObject"]["uid"] == *uid);
        events.filter_map(|event| event["reason"].as_str()).collect()
    }

    /// The names of the objects that have had an event with this reason, each with its message.
    pub fn told(&self, reason: &str) -> Vec<(&str, &str)> {
        let events = self.cluster.store.events.iter().filter(|event| event["reason"] == reason);
        let told = events.map(|e| e["involvedObject"]["name"].as_str().zip(e["message"].as_str()));
        told.flatten().collect()
    }

    pub fn preempted(&self) -> Vec<&str> {
        self.told("Preempted").into_iter().map(|(name, _)| name).collect()
    }

    /// A queue's CPU in its first partition.
    pub fn cpu_used(&self, queue: &str) -> &str {
        self.status(&format!("queue/{queue}"))["usage"][0]["resources"]["cpu"]
            .as_str()
            .unwrap_or("0")
    }
}
