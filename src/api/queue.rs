//! The Queue resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{LABEL_VALUE, ResourceList, name_fits_a_label, names};

/// Who may use how much of which nodes, and who goes first.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1alpha1", kind = "Queue", category = "berth")]
#[kube(status = "QueueStatus", derive = "PartialEq")]
#[kube(validation = name_fits_a_label())]
#[kube(doc = "A Queue says who may use how much of which nodes, and who goes first.")]
#[kube(printcolumn(name = "Priority", type_ = "integer", json_path = ".spec.priority"))]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".spec.state"))]
#[kube(printcolumn(name = "Running", type_ = "integer", json_path = ".status.running"))]
#[kube(printcolumn(name = "Waiting", type_ = "integer", json_path = ".status.waiting"))]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].status"#
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("default" = {}))]
#[non_exhaustive]
pub struct QueueSpec {
    /// Work of a queue with a higher priority is placed first.
    #[serde(default)]
    pub priority: i32,
    /// The namespaces whose work may use this queue. By default, all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// The most that the queue may use over all partitions together. A resource that is not named
    /// is unlimited.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub limit: ResourceList,
    /// The partitions that the queue uses, in the order in which they are tried. With none listed,
    /// it uses every partition.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), extend("x-kubernetes-validations" = [{
        "rule": "self.all(a, self.exists_one(b, a.partition == b.partition))",
        "message": "a partition is listed twice",
    }]))]
    pub quotas: Vec<Quota>,
    /// Stopped admits no new work. What runs or is reserved goes on.
    #[serde(default)]
    pub state: QueueState,
}

/// What a queue may use of one partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Quota {
    /// The value of the nodes' label `berth.dev/partition`. Nodes without it are in `default`.
    #[serde(default = "default_partition")]
    #[schemars(length(max = 63), pattern(LABEL_VALUE))]
    pub partition: String,
    /// The most that the queue may use here. A resource that is not named is unlimited.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub limit: ResourceList,
}

fn default_partition() -> String {
    names::DEFAULT_PARTITION.into()
}

/// Whether a queue admits new work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum QueueState {
    #[default]
    Open,
    Stopped,
}

/// What the queue uses now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct QueueStatus {
    /// The generation of the spec that this status describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// What its pods and reserved bundles hold in each partition.
    #[serde(default)]
    pub usage: Vec<PartitionUsage>,
    /// Lone pods and groups that wait.
    #[serde(default)]
    pub waiting: i32,
    /// Lone pods and groups that hold room.
    #[serde(default)]
    pub running: i32,
    /// Ready, and PartitionsHaveNodes.
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

/// A queue's usage in one partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PartitionUsage {
    /// The partition's name.
    pub partition: String,
    /// Every resource that is in use or has a limit.
    pub resources: ResourceList,
}
