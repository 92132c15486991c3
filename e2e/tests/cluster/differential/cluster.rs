//! A random cluster: its nodes, namespaces and storage.

use anyhow::Result;
use berth_e2e::Cluster;
use berth_e2e::manifest::{
    self, HOSTNAME, Manifest, ZONE, claim_spec, local_volume, nodes_with, storage_class,
};
use fastrand::Rng;
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use kube::api::DeleteParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

pub const NAMESPACES: [&str; 3] = ["default", "blue", "green"];
pub const ZONES: [&str; 3] = ["a", "b", "c"];
/// In each namespace.
pub const BOUND_CLAIMS: usize = 12;
pub const OPEN_CLAIMS: usize = 8;
const DRIVER: &str = "disk.example.com";
const METERED_DRIVER: &str = "metered.example.com";
const STORAGE_API: &str = "storage.k8s.io/v1";

pub struct Generator {
    pub rng: Rng,
    pub nodes: Vec<String>,
    /// Of the cluster's Kubernetes.
    minor_version: u32,
}

/// The rules that older clusters lack.
#[derive(Clone, Copy)]
pub enum NewRule {
    LingeringAttachments,
    Resize,
    PodLevelRequests,
    SidecarPorts,
}

impl NewRule {
    /// The first minor version that has it by default.
    fn since(self) -> u32 {
        match self {
            Self::LingeringAttachments => 32,
            Self::Resize => 33,
            Self::PodLevelRequests | Self::SidecarPorts => 34,
        }
    }
}

impl Generator {
    pub fn new(seed: u64, minor_version: u32) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            nodes: (0..rng.usize(8..30)).map(|index| format!("n{index}")).collect(),
            rng,
            minor_version,
        }
    }

    /// How often to use a rule: never, if the cluster lacks it.
    pub fn if_known(&self, rule: NewRule, often: u8) -> u8 {
        if self.minor_version >= rule.since() { often } else { 0 }
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    pub fn any_node(&mut self) -> String {
        self.nodes[self.rng.usize(..self.nodes.len())].clone()
    }

    /// Null, which leaves a field out, unless the chance comes up.
    pub fn maybe(&mut self, percent: u8, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.chance(percent) { make(self) } else { Value::Null }
    }

    pub async fn fill(mut self, cluster: &Cluster, probes: usize) -> Result<()> {
        let namespace =
            |name: &&str| Manifest::of("v1", "Namespace", name, json!({})).label("team", name);
        cluster.create(NAMESPACES[1..].iter().map(namespace)).await?;
        cluster
            .create(self.nodes.clone().iter().flat_map(|name| self.node(name)).collect_vec())
            .await?;
        cluster.create(self.storage()).await?;
        let residents = (0..2 * self.nodes.len())
            .map(|index| self.resident(&format!("resident-{index}")))
            .collect_vec();
        cluster.create(residents).await?;
        cluster
            .create(
                (0..probes).map(|index| self.pod(&format!("probe-{index}"), false)).collect_vec(),
            )
            .await?;

        for pod in Api::<Pod>::all(cluster.client()).list(&Default::default()).await? {
            let (name, namespace) = (pod.name_any(), pod.namespace().unwrap_or_default());
            if name.starts_with("resident") && self.chance(10) {
                // With no kubelet, it stays terminating.
                Api::<Pod>::namespaced(cluster.client(), &namespace)
                    .delete(&name, &DeleteParams::default())
                    .await?;
            } else if json!(pod).to_string().contains("volumeClaimTemplate") {
                let owner = json!([{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod.uid(), "controller": self.chance(90)}]);
                let claim = self.open_claim(&namespace, &format!("{name}-scratch"));
                cluster
                    .create([claim.with(json!({"metadata": {"ownerReferences": owner}}))])
                    .await?;
            }
        }
        Ok(())
    }

    fn node(&mut self, name: &str) -> [Manifest; 2] {
        let cpu = self.pick(&["4", "8", "16"]);
        let resources = json!({"cpu": cpu, "memory": "16Gi", "hugepages-2Mi": self.pick(&["0", "4Mi", "16Mi"]), "nvidia.com/gpu": self.pick(&["0", "2"])});
        let labels = json!({
            ZONE: self.maybe(90, |own| json!(own.pick(&ZONES))),
            "rack": self.maybe(85, |own| json!(own.rng.u8(..6).to_string())),
            "disk": self.maybe(70, |own| json!(own.pick(&["ssd", "hdd"]))),
        });
        let is_cordoned = self.chance(8);
        let effect = self.pick(&["NoSchedule", "NoExecute", "PreferNoSchedule"]);
        let taints = [
            self.chance(20).then(
                || json!({"key": "dedicated", "value": self.pick(&["x", "y"]), "effect": effect}),
            ),
            is_cordoned.then(
                || json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}),
            ),
        ];
        let node = manifest::node(name, resources).with(json!({
            "metadata": {"labels": labels},
            "spec": {"unschedulable": is_cordoned, "taints": taints.into_iter().flatten().collect_vec()},
            "status": {"allocatable": {"pods": self.pick(&["3", "110", "110", "110"])}},
        }));
        let drivers =
            json!([{"name": DRIVER, "nodeID": name, "allocatable": {"count": self.rng.u8(1..4)}}]);
        [node, Manifest::of(STORAGE_API, "CSINode", name, json!({"spec": {"drivers": drivers}}))]
    }

    fn storage(&mut self) -> Vec<Manifest> {
        let some_zones = json!([{"matchLabelExpressions": [{"key": ZONE, "values": ["a", "b"]}]}]);
        let mut objects = vec![
            storage_class("local", "kubernetes.io/no-provisioner"),
            storage_class("cloud", DRIVER).with(json!({"allowedTopologies": some_zones})),
            storage_class("metered", METERED_DRIVER),
            storage_class("eager", DRIVER).with(json!({"volumeBindingMode": "Immediate"})),
            Manifest::of(
                STORAGE_API,
                "CSIDriver",
                METERED_DRIVER,
                json!({"spec": {"storageCapacity": true}}),
            ),
        ];
        for zone in ZONES {
            let fields = json!({
                "storageClassName": "metered", "nodeTopology": {"matchLabels": {ZONE: zone}},
                "capacity": self.size(), "maximumVolumeSize": self.maybe(30, |own| json!(own.size())),
            });
            objects
                .push(Manifest::of(STORAGE_API, "CSIStorageCapacity", zone, fields).namespaced());
        }
        for index in 0..2 * self.nodes.len() {
            let volume = local_volume(&format!("local-{index}"), &self.any_node(), self.size());
            objects.push(volume.label("speed", self.pick(&["fast", "slow"])).with(json!({
                "spec": {"volumeMode": self.maybe(10, |_| json!("Block"))},
                "status": {"phase": if self.chance(90) { "Available" } else { "Released" }},
            })));
        }
        for index in 0..self.if_known(NewRule::LingeringAttachments, 4) {
            let (name, node) = (format!("lingering-{index}"), self.any_node());
            let spec = json!({"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": name}});
            objects.extend([
                disk(&name, "ReadWriteOnce"),
                Manifest::of(STORAGE_API, "VolumeAttachment", &name, json!({"spec": spec})),
            ]);
        }
        for namespace in NAMESPACES {
            objects.extend(
                (0..BOUND_CLAIMS)
                    .flat_map(|index| self.bound_claim(namespace, &format!("bound-{index}"))),
            );
            objects.extend(
                (0..OPEN_CLAIMS).map(|index| self.open_claim(namespace, &format!("open-{index}"))),
            );
        }
        objects
    }

    fn size(&mut self) -> &'static str {
        self.pick(&["1Gi", "2Gi", "4Gi"])
    }

    fn open_claim(&mut self, namespace: &str, name: &str) -> Manifest {
        let class = self.pick(&[
            "local", "local", "local", "local", "cloud", "cloud", "metered", "metered", "eager",
        ]);
        let spec = claim_spec(class, self.size());
        let selector = self.maybe(20, |_| json!({"matchLabels": {"speed": "fast"}}));
        claim(namespace, name, spec).with(json!({"spec": {"selector": selector}}))
    }

    fn bound_claim(&mut self, namespace: &str, name: &str) -> [Manifest; 2] {
        let mode = if self.chance(25) { "ReadWriteOncePod" } else { "ReadWriteOnce" };
        let volume_name = format!("{namespace}-{name}");
        let volume = disk(&volume_name, mode)
            .with(json!({"spec": {"claimRef": {"namespace": namespace, "name": name}}}));
        let in_reach = |selector| json!({"spec": {"nodeAffinity": {"required": selector}}});
        let volume = match self.rng.u8(..8) {
            0 => volume.with(in_reach(nodes_with(ZONE, &[self.pick(&ZONES)]))),
            1 => volume.with(in_reach(nodes_with(HOSTNAME, &[&self.any_node(), "n0"]))),
            2 => volume.label(ZONE, self.pick(&["a", "b__c"])),
            3 => volume.label("failure-domain.beta.kubernetes.io/zone", self.pick(&ZONES)),
            _ => volume,
        };
        let bound = json!({
            "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"volumeName": volume_name, "accessModes": [mode]},
        });
        [volume, claim(namespace, name, claim_spec("eager", "1Gi")).with(bound)]
    }
}

fn disk(name: &str, mode: &str) -> Manifest {
    let source = json!({"driver": DRIVER, "volumeHandle": name});
    let spec = json!({"storageClassName": "eager", "capacity": {"storage": "1Gi"}, "accessModes": [mode], "csi": source});
    Manifest::of("v1", "PersistentVolume", name, json!({"spec": spec}))
}

fn claim(namespace: &str, name: &str, spec: Value) -> Manifest {
    Manifest::of(
        "v1",
        "PersistentVolumeClaim",
        name,
        json!({"metadata": {"namespace": namespace}, "spec": spec}),
    )
}
