//! The parts of a pod.

use std::hash::Hash;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::{Condition, Parsed, PreemptionPolicy};
use crate::api::{NodeAffinity, ResourceList, Toleration};
use crate::engine::{Fingerprint, Labels};
use crate::translate::disks::Volume;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub scheduler_name: String,
    pub node_name: Option<String>,
    pub scheduling_gates: Vec<IgnoredAny>,
    pub priority: i32,
    pub priority_class_name: Option<String>,
    pub preemption_policy: PreemptionPolicy,
    pub restart_policy: Option<String>,
    pub active_deadline_seconds: Option<i64>,
    pub termination_grace_period_seconds: Option<i64>,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub ephemeral_containers: Vec<IgnoredAny>,
    pub resources: Requirements,
    pub overhead: ResourceList,
    pub node_selector: Labels,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub topology_spread_constraints: Vec<SpreadConstraint>,
    pub volumes: Vec<Volume>,
    pub resource_claims: Vec<PodClaim>,
    pub scheduling_group: Option<Box<SchedulingGroup>>,
    /// How Kubernetes 1.35 names a pod's gang.
    pub workload_ref: Option<IgnoredAny>,
}

/// An entry of a pod's `resourceClaims`, or of their statuses.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodClaim {
    pub name: String,
    pub resource_claim_name: Option<String>,
    pub resource_claim_template_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulingGroup {
    pub pod_group_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub resources: Requirements,
    pub restart_policy: Option<String>,
    pub ports: Vec<Port>,
    #[serde(deserialize_with = "fingerprint::<String, _>")]
    image: Fingerprint,
    #[serde(deserialize_with = "fingerprint::<Vec<String>, _>")]
    command: Fingerprint,
    #[serde(deserialize_with = "fingerprint::<Vec<String>, _>")]
    args: Fingerprint,
    /// The value of its variable RANK.
    #[serde(rename = "env", deserialize_with = "rank")]
    pub rank: Option<u32>,
}

/// For a field that may be long, and is only ever compared.
fn fingerprint<'de, T: Deserialize<'de> + Hash, D: Deserializer<'de>>(
    from: D,
) -> Result<Fingerprint, D::Error> {
    Option::<T>::deserialize(from).map(Fingerprint::of)
}

fn rank<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u32>, D::Error> {
    #[derive(Deserialize)]
    struct Variable {
        name: Option<String>,
        value: Option<String>,
    }

    let mut variables = Option::<Vec<Variable>>::deserialize(from)?.into_iter().flatten();
    Ok(variables
        .rfind(|own| own.name.as_deref() == Some("RANK"))
        .and_then(|own| own.value?.parse().ok()))
}

impl Container {
    /// Stands for what the container runs.
    pub fn program(&self) -> [Fingerprint; 3] {
        [self.image, self.command, self.args]
    }

    /// Whether this init container runs beside the other containers.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Requirements {
    pub requests: ResourceList,
    pub limits: ResourceList,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub host_port: i32,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
    pub protocol: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    pub node_affinity: Parsed<NodeAffinity>,
    pub pod_affinity: PodAffinity,
    pub pod_anti_affinity: PodAffinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Vec<PodAffinityTerm>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<WeightedTerm>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WeightedTerm {
    pub weight: i32,
    pub pod_affinity_term: PodAffinityTerm,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodAffinityTerm {
    pub label_selector: Option<LabelSelector>,
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<LabelSelector>,
    pub topology_key: String,
    pub match_label_keys: Vec<String>,
    pub mismatch_label_keys: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpreadConstraint {
    pub when_unsatisfiable: String,
    pub topology_key: String,
    pub max_skew: i32,
    pub min_domains: Option<usize>,
    pub label_selector: Option<LabelSelector>,
    pub match_label_keys: Vec<String>,
    pub node_affinity_policy: String,
    pub node_taints_policy: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub start_time: Option<String>,
    pub nominated_node_name: String,
    pub reason: String,
    pub message: String,
    pub conditions: Vec<Condition>,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub resource_claim_statuses: Vec<PodClaim>,
    pub extended_resource_claim_status: Option<Box<PodClaim>>,
}

impl PodStatus {
    pub fn has_ended(&self) -> bool {
        matches!(self.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// The condition by which a scheduler says that it has not placed the pod.
    pub fn unscheduled(&self) -> Option<&Condition> {
        self.condition("PodScheduled").filter(|own| own.status == "False")
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub resources: Option<Requirements>,
    pub allocated_resources: ResourceList,
    pub state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub waiting: Option<Box<StateDetail>>,
    pub terminated: Option<Box<StateDetail>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StateDetail {
    pub reason: String,
    pub message: String,
    pub exit_code: i32,
    pub finished_at: Option<String>,
}
