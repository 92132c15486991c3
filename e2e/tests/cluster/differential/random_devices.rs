//! Random slices and claims. They have no incomplete or invalid pools, which later versions of Kubernetes judge
//! otherwise, and keep clear of what kube-scheduler 1.34.3 does against the API's description:
//!
//! | kube-scheduler | so |
//! |---|---|
//! | to check a device's capacity, looks it up in its slice by its position in the *request*, and may panic | a request for several devices finds them in one slice; capacity is asked only of shareable devices, each alone in its slice |
//! | keeps the counters of a partition that a taint or a constraint rules out | partitions meet neither |
//! | takes equal values in two devices as distinct | there is no `distinctAttribute` |
//! | loses its place in an alternative with `All`, and gives up the pod if `All` breaks a constraint on any node | `All` meets neither |
//! | counts admin access as use within the pod, and against a shareable device's capacity | such a request is its pod's only one, and not for those devices |
//! | allocates no claim for a pod whose extended resource comes from the node's device plugin | a pod with both keeps off such nodes |
//! | ignores `deviceclass.resource.kubernetes.io/CLASS` | pods do not ask so |

use anyhow::{Context, Result, ensure};
use berth_e2e::inspect::{node_of, why_unscheduled};
use berth_e2e::manifest::{
    self, DEVICE_API, Manifest, claim_template, cpu, device_class, nodes_with, selectors, slice,
};
use berth_e2e::{Cluster, NAMESPACE, Process, eventually};
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams};
use serde_json::{Value, json};

use super::cluster::Generator;

const GPU: &str = "gpu.example.com";
const NIC: &str = "nic.example.com";
const EXTENDED: &str = "example.com/gpu";
/// As often as requests name them, partitions first.
const CLASSES: [&str; 8] = ["part", "part", "whole", "whole", "whole", "shared", "shared", "nic"];
const RACKS: [&str; 3] = ["0", "1", "2"];
const SHARED_CLAIMS: usize = 4;
const EXPRESSIONS: [&str; 9] = [
    "device.attributes['gpu.example.com'].model == 'a100'",
    "device.attributes['gpu.example.com'].model in ['t4', 'h100']",
    "device.capacity['gpu.example.com'].memory.compareTo(quantity('40Gi')) >= 0",
    "device.capacity['gpu.example.com'].memory.add(quantity('1Gi')).isLessThan(quantity('0.05Ti'))",
    "device.attributes['gpu.example.com'].cuda.isGreaterThan(semver('8.0.0'))",
    "has(device.attributes['other.io'].fast) && device.attributes['other.io'].fast",
    "device.attributes['gpu.example.com'].?root.orValue(1) % 2 == 1",
    "device.attributes['gpu.example.com'].root == 0 || true",
    "cel.bind(own, device.attributes['gpu.example.com'], own.model.upperAscii().startsWith('H') || device.allowMultipleAllocations)",
];

impl Generator {
    /// kube-scheduler itself allocates the devices that are in use.
    pub async fn fill_with_devices(mut self, cluster: &Cluster, probes: usize) -> Result<()> {
        self.nodes.truncate(12);
        cluster
            .kubectl(["label", "namespace", NAMESPACE, "resource.kubernetes.io/admin-access=true"])
            .await?;
        let mut objects =
            self.nodes.clone().iter().flat_map(|name| self.node_with_gpus(name)).collect_vec();
        objects.extend(self.cluster_wide());
        objects.extend(
            (0..2 * self.nodes.len()).flat_map(|index| self.claimant(&format!("resident-{index}"))),
        );
        let controllers = create_with_claims(cluster, objects).await?;

        let (pods, unbound) =
            (cluster.api::<Pod>(), ListParams::default().fields("spec.nodeName="));
        let scheduler = cluster.start_kube_scheduler(&json!({}))?;
        all_pods(cluster, |pod| node_of(pod).is_some() || why_unscheduled(pod).is_some()).await?;
        pods.delete_collection(&DeleteParams::default(), &unbound).await?;
        drop(scheduler);
        // A pod that was being bound when it was deleted leaves its reservation for the controller to drop.
        eventually(async || {
            let users = cluster
                .kubectl(["get", "resourceclaims", "-o=jsonpath={..reservedFor[*].name}"])
                .await?;
            for name in users.split_whitespace() {
                pods.get(name).await?;
            }
            Ok(())
        })
        .await?;
        drop(controllers);

        let probes =
            (0..probes).flat_map(|index| self.claimant(&format!("probe-{index}"))).collect_vec();
        create_with_claims(cluster, probes).await.map(drop)
    }

    fn node_with_gpus(&mut self, name: &str) -> Vec<Manifest> {
        let node = manifest::node(name, cpu(64)).label("rack", self.pick(&RACKS));
        if self.chance(10) {
            return vec![node.with(
                json!({"status": {"allocatable": {EXTENDED: "2"}, "capacity": {EXTENDED: "2"}}}),
            )];
        }
        let whole = (0..self.rng.usize(1..=3))
            .map(|index| self.gpu(&format!("gpu-{index}"), "whole").0)
            .collect_vec();
        let sets = ["gpu-0", "gpu-1"];
        let counters = sets.map(|name| json!({"name": name, "counters": {"left": {"value": "1"}, "right": {"value": "1"}}}));
        let partitions =
            sets[..self.rng.usize(1..=2)].iter().flat_map(|set| self.partitions(set)).collect_vec();
        let local = |pool: &str, spec| {
            slice(GPU, &format!("{name}{pool}"), spec).with(json!({"spec": {"nodeName": name}}))
        };
        let outdated = json!({"pool": {"generation": 0}, "devices": [self.gpu("old", "whole").0]});
        let optional = [
            (20, local("", outdated).with(json!({"metadata": {"name": format!("{name}-old")}}))),
            (60, local("-shared", json!({"devices": [self.shared_gpu("gpu-0")]}))),
            (60, local("-parts", json!({"sharedCounters": counters, "devices": partitions}))),
        ];
        let drawn = optional.into_iter().filter(|own| self.chance(own.0)).map(|own| own.1);
        [node.label("gpus", "dra"), local("", json!({"devices": whole}))]
            .into_iter()
            .chain(drawn)
            .collect()
    }

    fn gpu(&mut self, name: &str, class: &str) -> Manifest {
        let attributes = json!({
            "kind": {"string": class},
            "model": {"string": self.pick(&["t4", "a100", "h100"])},
            "cuda": {"version": self.pick(&["7.5.0", "8.0.0", "9.0.0-rc.1"])},
            "root": self.maybe(85, |own| json!({"int": own.rng.u8(..2)})),
            "other.io/fast": self.maybe(50, |own| json!({"bool": own.chance(70)})),
        });
        let taint = json!({"key": "hot", "value": self.pick(&["x", "y"]), "effect": self.pick(&["NoSchedule", "NoExecute"])});
        let taints = self.maybe(if class == "part" { 0 } else { 15 }, |_| json!([taint]));
        let capacity = json!({"memory": {"value": self.pick(&["16Gi", "40Gi", "80Gi"])}});
        // The merge drops the nulls.
        Manifest(json!({"name": name}))
            .with(json!({"attributes": attributes, "capacity": capacity, "taints": taints}))
    }

    fn shared_gpu(&mut self, name: &str) -> Value {
        let policy = self.pick(&[
            Value::Null,
            json!({"default": "8Gi", "validValues": ["8Gi", "16Gi"]}),
            json!({"default": "12Gi", "validRange": {"min": "4Gi", "step": "8Gi", "max": "28Gi"}}),
        ]);
        let capacity = json!({"memory": {"value": "40Gi", "requestPolicy": policy}});
        self.gpu(name, "shared")
            .with(json!({"allowMultipleAllocations": true, "capacity": capacity}))
            .0
    }

    fn partitions(&mut self, set: &str) -> [Value; 3] {
        [&["left", "right"][..], &["left"], &["right"]].map(|halves| {
            let counters: Value =
                halves.iter().map(|&half| (half, json!({"value": "1"}))).collect();
            let consumes = json!({"consumesCounters": [{"counterSet": set, "counters": counters}]});
            self.gpu(&format!("{set}-{}", halves.join("-")), "part").with(consumes).0
        })
    }

    fn cluster_wide(&mut self) -> Vec<Manifest> {
        let nic =
            |name: &str| json!({"name": name, "attributes": {"gpu.example.com/root": {"int": 0}}});
        let in_rack = |rack| nodes_with("rack", &[rack]);
        let each = json!([{"name": "a", "nodeName": self.any_node()}, {"name": "b", "nodeSelector": in_rack(RACKS[2])}]);
        let class = |name| {
            device_class(
                name,
                &format!("device.driver == '{GPU}' && device.attributes['{GPU}'].kind == '{name}'"),
            )
        };
        let mut objects = vec![
            class("whole").with(json!({"spec": {"extendedResourceName": EXTENDED}})),
            class("shared"),
            class("part"),
            device_class("nic", &format!("device.driver == '{NIC}'")),
            slice(
                NIC,
                "rack",
                json!({"nodeSelector": in_rack(RACKS[0]), "devices": [nic("a"), nic("b"), nic("c")]}),
            ),
            slice(NIC, "all", json!({"allNodes": true, "devices": [nic("a")]})),
            slice(NIC, "each", json!({"perDeviceNodeSelection": true, "devices": each})),
        ];
        for index in 0..2 {
            let chosen = json!({"driver": GPU, "pool": self.any_node(), "device": self.maybe(50, |_| json!("gpu-0"))});
            let spec = json!({"deviceSelector": chosen, "taint": {"key": "hot", "value": "x", "effect": "NoSchedule"}});
            objects.push(Manifest::of(
                "resource.k8s.io/v1alpha3",
                "DeviceTaintRule",
                &format!("rule-{index}"),
                json!({"spec": spec}),
            ));
        }
        objects
            .extend((0..SHARED_CLAIMS).map(|index| self.named_claim(&format!("shared-{index}"))));
        objects
    }

    fn named_claim(&mut self, name: &str) -> Manifest {
        Manifest::of(DEVICE_API, "ResourceClaim", name, json!({"spec": {"devices": self.claim()}}))
            .namespaced()
    }

    /// A pod, and its templates.
    fn claimant(&mut self, name: &str) -> Vec<Manifest> {
        if self.chance(8) {
            let class = self.pick(&["whole", "part", "nic"]);
            let exactly = self.terms(class, true).with(json!({"adminAccess": true})).0;
            let pod = manifest::pod(name, cpu(1)).scheduler("default-scheduler").claiming(&[name]);
            return vec![
                claim_template(name, json!({"requests": [{"name": "r0", "exactly": exactly}]})),
                pod,
            ];
        }
        let is_extended = self.chance(12);
        let requests = if is_extended { json!({EXTENDED: self.pick(&["1", "2"])}) } else { cpu(1) };
        let count = if is_extended { self.pick(&[0, 0, 1]) } else { self.pick(&[1, 1, 1, 2]) };
        let selector = (is_extended && count > 0).then(|| json!({"gpus": "dra"}));
        let (mut objects, mut claims) = (Vec::new(), Vec::new());
        for index in 0..count {
            let own = format!("{name}-{index}");
            if index == 0 && self.chance(10) {
                let shared = format!("shared-{}", self.rng.usize(..SHARED_CLAIMS));
                claims.push(json!({"name": own, "resourceClaimName": shared}));
            } else if index > 0 {
                // The controller of 1.34 may list the claims from two templates by turns, for ever.
                objects.push(self.named_claim(&own));
                claims.push(json!({"name": own, "resourceClaimName": own}));
            } else {
                objects.push(claim_template(&own, self.claim()));
                claims.push(json!({"name": own, "resourceClaimTemplateName": own}));
            }
        }
        let pod = manifest::pod(name, requests).scheduler("default-scheduler");
        objects
            .push(pod.with(json!({"spec": {"resourceClaims": claims, "nodeSelector": selector}})));
        objects
    }

    fn claim(&mut self) -> Value {
        let has_constraint = self.chance(30);
        let requests = (0..self.pick(&[1, 1, 2]))
            .map(|index| self.request(&format!("r{index}"), has_constraint))
            .collect_vec();
        let attribute = format!("{GPU}/{}", self.pick(&["root", "model", "cuda"]));
        json!({"requests": requests, "constraints": has_constraint.then(|| json!([{"matchAttribute": attribute}]))})
    }

    fn request(&mut self, name: &str, has_constraint: bool) -> Value {
        let classes = &CLASSES[usize::from(has_constraint) * 2..];
        let [first, second] = [self.pick(classes), self.pick(classes)];
        if self.chance(20) {
            let alternatives = [("first", first), ("second", second)]
                .map(|(name, class)| self.terms(class, false).with(json!({"name": name})).0);
            return json!({"name": name, "firstAvailable": alternatives});
        }
        json!({"name": name, "exactly": self.terms(first, !has_constraint).0})
    }

    fn terms(&mut self, class: &str, may_take_all: bool) -> Manifest {
        let amount = match self.rng.u8(..10) {
            _ if ["shared", "nic"].contains(&class) => json!({}),
            0 | 1 if may_take_all => json!({"allocationMode": "All"}),
            2 | 3 => json!({"count": self.pick(&[2, 2, 3])}),
            _ => json!({}),
        };
        if class == "nic" {
            return Manifest(amount).with(json!({"deviceClassName": class}));
        }
        let toleration = self.pick(&[
            json!({"operator": "Exists"}),
            json!({"key": "hot", "value": "x"}),
            json!({"key": "hot", "operator": "Exists", "effect": "NoExecute"}),
        ]);
        Manifest(amount).with(json!({
            "deviceClassName": class,
            "selectors": self.maybe(40, |own| selectors(own.pick(&EXPRESSIONS))),
            "tolerations": self.maybe(30, |_| json!([toleration])),
            "capacity": self.maybe(if class == "shared" { 80 } else { 0 }, |own| json!({"requests": {"memory": own.pick(&["5Gi", "14Gi", "30Gi"])}})),
        }))
    }
}

/// Returns the controllers once every pod has its claims.
async fn create_with_claims(cluster: &Cluster, objects: Vec<Manifest>) -> Result<Process> {
    cluster.create(objects).await?;
    let controllers = cluster.start_controller_manager()?;
    let has_its_claims = |pod: &Pod| {
        let claims = pod.spec.iter().flat_map(|own| &own.resource_claims).flatten();
        let made = pod.status.iter().flat_map(|own| &own.resource_claim_statuses).flatten();
        claims.filter(|own| own.resource_claim_template_name.is_some()).count() == made.count()
    };
    all_pods(cluster, has_its_claims).await.map(|()| controllers)
}

async fn all_pods(cluster: &Cluster, test: impl Fn(&Pod) -> bool) -> Result<()> {
    eventually(async || {
        let pods = cluster.api::<Pod>().list(&ListParams::default()).await?;
        let behind = pods.iter().find(|pod| !test(pod));
        ensure!(behind.is_none(), "this pod is behind: {}", json!(behind));
        Ok(())
    })
    .await
    .with_context(|| cluster.logs())
}
