//! Random pods that mix all the hard rules.

use berth_e2e::manifest::{self, HOSTNAME, Manifest, REQUIRED, ZONE, claim_spec};
use itertools::Itertools;
use serde_json::{Value, json};

use super::cluster::{BOUND_CLAIMS, Generator, NAMESPACES, NewRule, OPEN_CLAIMS, ZONES};

const APPS: [&str; 4] = ["web", "db", "cache", "batch"];
const TOPOLOGY_KEYS: [&str; 3] = [HOSTNAME, "rack", ZONE];

impl Generator {
    /// A pod on a node. It may have ended, or be in the middle of a resize.
    pub fn resident(&mut self, name: &str) -> Manifest {
        let resources = json!({"requests": {"cpu": self.pick(&["100m", "3"])}});
        let resized = json!([{"name": "main", "image": "busybox", "imageID": "", "ready": true, "restartCount": 0, "resources": resources}]);
        let status = json!({
            "phase": if self.chance(8) { "Succeeded" } else { "Running" },
            "containerStatuses": self.maybe(self.if_known(NewRule::Resize, 20), |_| resized),
            "conditions": self.maybe(self.if_known(NewRule::Resize, 30), |_| json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}])),
        });
        self.pod(name, true).with(json!({"spec": {"nodeName": self.any_node()}, "status": status}))
    }

    pub fn pod(&mut self, name: &str, is_resident: bool) -> Manifest {
        let mut requests = json!({"cpu": self.pick(&["100m", "500m", "1", "2"])});
        for (resource, amount) in
            [("hugepages-2Mi", "4Mi"), ("nvidia.com/gpu", "1"), ("memory", "6Gi")]
        {
            if self.chance(10) {
                requests[resource] = json!(amount);
            }
        }
        let has_huge_pages = requests.get("hugepages-2Mi").is_some();
        let mut pod = manifest::pod(name, requests).scheduler("default-scheduler");
        pod.0["spec"]["containers"][0]["ports"] = self.maybe(25, Self::ports);
        let spread_keys = TOPOLOGY_KEYS.into_iter().filter(|_| self.chance(15)).collect_vec();
        let spec = json!({
            "resources": self.maybe(if has_huge_pages { 0 } else { self.if_known(NewRule::PodLevelRequests, 10) }, |_| json!({"requests": {"cpu": "3"}})),
            "initContainers": self.maybe(15, Self::init_containers),
            "nodeSelector": self.maybe(10, |_| json!({"disk": "ssd"})),
            "tolerations": self.maybe(30, Self::tolerations),
            "affinity": {
                "nodeAffinity": self.maybe(15, |own| json!({REQUIRED: {"nodeSelectorTerms": own.one_or_two(Self::node_term)}})),
                "podAffinity": self.maybe(25, |own| json!({REQUIRED: own.one_or_two(Self::pod_term)})),
                "podAntiAffinity": self.maybe(if is_resident { 12 } else { 25 }, |own| json!({REQUIRED: own.one_or_two(Self::pod_term)})),
            },
            "topologySpreadConstraints": spread_keys.into_iter().map(|key| self.spread(key)).collect_vec(),
            "volumes": self.volumes(is_resident),
        });
        let labels = json!({"app": self.pick(&APPS), "revision": self.maybe(80, |own| json!(own.pick(&["1", "2"])))});
        let namespace = if self.chance(50) { NAMESPACES[0] } else { self.pick(&NAMESPACES) };
        pod.with(json!({"metadata": {"namespace": namespace, "labels": labels}, "spec": spec}))
    }

    fn one_or_two(&mut self, make: fn(&mut Self) -> Value) -> Vec<Value> {
        (0..self.pick(&[1, 1, 1, 2])).map(|_| make(self)).collect()
    }

    fn ports(&mut self) -> Value {
        let (address, protocol) = (
            self.pick(&["", "0.0.0.0", "10.0.0.1", "10.0.0.2"]),
            self.pick(&["TCP", "TCP", "UDP"]),
        );
        json!([{"containerPort": 80, "hostPort": self.pick(&[80, 81]), "hostIP": address, "protocol": protocol}])
    }

    fn init_containers(&mut self) -> Value {
        json!([{
            "name": "init", "image": "busybox", "resources": {"requests": {"cpu": self.pick(&["100m", "1"])}},
            "restartPolicy": if self.chance(50) { Some("Always") } else { None },
            "ports": self.maybe(self.if_known(NewRule::SidecarPorts, 50), Self::ports),
        }])
    }

    fn tolerations(&mut self) -> Value {
        json!([self.pick(&[
            json!({"operator": "Exists"}),
            json!({"key": "dedicated", "operator": "Exists", "effect": "NoSchedule"}),
            json!({"key": "dedicated", "value": "x"}),
            json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}),
        ])])
    }

    fn node_term(&mut self) -> Value {
        let test = match self.rng.u8(..4) {
            0 => {
                json!({"key": ZONE, "operator": self.pick(&["In", "NotIn"]), "values": [self.pick(&ZONES)]})
            }
            1 => json!({"key": "disk", "operator": self.pick(&["Exists", "DoesNotExist"])}),
            2 => json!({"key": "rack", "operator": self.pick(&["Gt", "Lt"]), "values": ["2"]}),
            _ => {
                let test = json!({"key": "metadata.name", "operator": self.pick(&["In", "NotIn"]), "values": [self.any_node()]});
                return json!({"matchFields": [test]});
            }
        };
        json!({"matchExpressions": [test]})
    }

    /// With its label keys.
    fn selecting(&mut self, key_fields: &[&str]) -> Value {
        let (one, other) = (self.pick(&APPS), self.pick(&APPS));
        let selector = match self.rng.u8(..20) {
            0 => return json!({}),
            1 => json!({}),
            2..6 => {
                json!({"matchExpressions": [{"key": "app", "operator": self.pick(&["In", "NotIn"]), "values": [one, other]}]})
            }
            _ => json!({"matchLabels": {"app": one}}),
        };
        json!({"labelSelector": selector, self.pick(key_fields): self.maybe(25, |_| json!(["revision"]))})
    }

    fn pod_term(&mut self) -> Value {
        let mut term = self.selecting(&["matchLabelKeys", "mismatchLabelKeys"]);
        term["topologyKey"] = json!(self.pick(&TOPOLOGY_KEYS));
        term["namespaces"] = self.maybe(20, |own| json!([own.pick(&NAMESPACES)]));
        term["namespaceSelector"] =
            self.maybe(25, |own| own.pick(&[json!({}), json!({"matchLabels": {"team": "blue"}})]));
        term
    }

    fn spread(&mut self, key: &str) -> Value {
        let is_hard = self.chance(85);
        let constraint = Manifest(self.selecting(&["matchLabelKeys"])).with(json!({
            "topologyKey": key, "maxSkew": self.pick(&[1, 1, 2]),
            "whenUnsatisfiable": if is_hard { "DoNotSchedule" } else { "ScheduleAnyway" },
            "minDomains": self.maybe(if is_hard { 25 } else { 0 }, |own| json!(own.rng.u8(2..8))),
            "nodeAffinityPolicy": self.pick(&[None, Some("Honor"), Some("Ignore")]),
            "nodeTaintsPolicy": self.pick(&[None, Some("Honor"), Some("Ignore")]),
        }));
        constraint.0
    }

    fn volumes(&mut self, is_resident: bool) -> Vec<Value> {
        let mut claims = Vec::new();
        for _ in 0..2 {
            claims.extend(
                self.chance(20).then(|| format!("bound-{}", self.rng.usize(..BOUND_CLAIMS))),
            );
            claims.extend(
                (!is_resident && self.chance(12))
                    .then(|| format!("open-{}", self.rng.usize(..=OPEN_CLAIMS))),
            );
        }
        let mut volumes = claims
            .iter()
            .unique()
            .map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}}))
            .collect_vec();
        if !is_resident && self.chance(8) {
            volumes.push(json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec("local", "1Gi")}}}));
        }
        if self.chance(15) {
            let disk = json!({"targetPortal": "10.0.0.1:3260", "iqn": "iqn.2001-04.com.example:disk", "lun": 0, "readOnly": self.chance(50)});
            volumes.push(json!({"name": "shared", "iscsi": disk}));
        }
        volumes
    }
}
