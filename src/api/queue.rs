//! The Queue resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DNS_NAME, DURATION, LABEL_VALUE, ResourceList, name_fits_a_label, names, one};

/// Who may use how much of which nodes, and who goes first.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1alpha1", kind = "Queue", category = "berth")]
#[kube(status = "QueueStatus", derive = "PartialEq")]
#[kube(validation = name_fits_a_label())]
#[kube(doc = "A Queue says who may use how much of which nodes, and who goes first.")]
#[kube(printcolumn(name = "Parent", type_ = "string", json_path = ".spec.parent"))]
#[kube(printcolumn(name = "Weight", type_ = "integer", json_path = ".spec.weight"))]
#[kube(printcolumn(name = "Priority", type_ = "integer", json_path = ".spec.priority"))]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".spec.state"))]
#[kube(printcolumn(name = "Running", type_ = "integer", json_path = ".status.running"))]
#[kube(printcolumn(name = "Waiting", type_ = "integer", json_path = ".status.waiting"))]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].status"#
))]
#[kube(printcolumn(
    name = "Problem",
    type_ = "string",
    json_path = r#".status.conditions[?(@.status=="False")].reason"#
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("default" = {}))]
#[non_exhaustive]
pub struct QueueSpec {
    /// The queue above this one. Its limits, namespaces, partitions and state bind this queue too.
    /// Only queues without children take work.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(DNS_NAME))]
    pub parent: Option<String>,
    /// Among siblings, the work of the queue with the higher priority is placed first.
    #[serde(default)]
    pub priority: i32,
    /// The queue's share of each partition, among siblings of equal priority.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 1_000_000))]
    pub weight: i32,
    /// The namespaces whose work may use this queue. By default, all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// The most that the queue may use over all partitions together. A resource that is not named
    /// is unlimited.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub limit: ResourceList,
    /// The most groups that may be reserved at once. Lone pods do not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub max_groups: Option<i32>,
    /// How long its work runs before it may be preempted, such as `10m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(DURATION))]
    pub min_runtime: Option<String>,
    /// How long its finite work may run if it states no deadline, such as `4h`. By default, maxRuntime.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(DURATION))]
    pub default_runtime: Option<String>,
    /// The longest run time that its work may ask for. Work that asks for more waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(DURATION))]
    pub max_runtime: Option<String>,
    /// Work that has waited so long, such as `30m`, may evict the borrowers of sibling queues whose
    /// share is larger. By default, weights evict nobody.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(DURATION))]
    pub rebalance_after: Option<String>,
    /// Has the queue's users take turns, and may limit each of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_user: Option<PerUser>,
    /// Which work of one priority starts first. By default, as in the parent, or else OldestFirst.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<QueueOrder>,
    /// Under SmallestFirst, work that has waited so long goes first, by age. By default, as in the
    /// parent, or else `12h`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(DURATION))]
    pub patience: Option<String>,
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

impl Default for QueueSpec {
    fn default() -> Self {
        Self {
            parent: None,
            priority: 0,
            weight: one(),
            namespace_selector: None,
            limit: ResourceList::default(),
            max_groups: None,
            min_runtime: None,
            default_runtime: None,
            max_runtime: None,
            rebalance_after: None,
            per_user: None,
            order: None,
            patience: None,
            quotas: Vec::new(),
            state: QueueState::default(),
        }
    }
}

/// What a queue may use of one partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Quota {
    /// The value of the nodes' label `berth.dev/partition`. Nodes without it are in `default`.
    #[serde(default = "default_partition")]
    #[schemars(length(max = 63), pattern(LABEL_VALUE))]
    pub partition: String,
    /// What the queue takes back from borrowers when it needs it. It covers the queue's work in order
    /// of priority, then age, and implies the same fraction of the partition's other resources. A parent
    /// that names none has the sum of its children's.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub guaranteed: ResourceList,
    /// The most that the queue may use here. A resource that is not named is unlimited.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub limit: ResourceList,
}

fn default_partition() -> String {
    names::DEFAULT_PARTITION.into()
}

/// What holds for each user of a queue. The user is the annotation `berth.dev/user`, and a
/// namespace's work without it counts as one user.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PerUser {
    /// The most that one user may use over all partitions. A resource that is not named is unlimited.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub limit: ResourceList,
}

/// OldestFirst goes by age. SmallestFirst starts the least size × run time first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum QueueOrder {
    OldestFirst,
    SmallestFirst,
}

/// Whether a queue admits new work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum QueueState {
    #[default]
    Open,
    Stopped,
}

/// What the queue and its descendants use now.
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
    /// The queues under it. A deleted one is listed, and charged here, for as long as its work runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<String>,
    /// The earmarks that the queue's own waiting work has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earmarks: Vec<Earmark>,
    /// What it has lately borrowed while a sibling waited. That counts against its share.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub borrowed: Vec<Borrowed>,
    /// Ready and PartitionsHaveNodes. GuaranteesFit and AdmitsItsWork appear only while they are False.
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

/// What a queue has borrowed of one partition while a sibling waited. The figures halve every
/// `--usage-half-life` from asOf, and are written only when the share changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Borrowed {
    /// The partition's name.
    pub partition: String,
    /// When the share last changed.
    pub as_of: Time,
    /// The fraction of the partition that it has borrowed since asOf. It is 0 if no sibling waits.
    pub share: f64,
    /// The share, summed over every second before asOf.
    pub share_seconds: f64,
    /// In how many of those seconds the share was more than 0.
    pub seconds: f64,
}

/// Room or quota that is kept for waiting work as it comes free.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Earmark {
    /// Pod or PlacementGroup.
    pub kind: String,
    /// The work's UID. Everybody may read Queues, so its name and its namespace are left out.
    #[serde(default)]
    pub uid: String,
    /// The partition whose room it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    /// The queue whose limit it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit_of: Option<String>,
    /// When it will start at the latest, if the work that it waits for has known ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub promised_start: Option<Time>,
}
