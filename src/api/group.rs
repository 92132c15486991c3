//! The PlacementGroup resource.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    DNS_NAME, DURATION, LABEL_KEY, LABEL_VALUE, NodeAffinity, ResourceList, Toleration,
    name_fits_a_label, one, unchanging,
};

/// The bundles to reserve, and how to arrange them.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1alpha1", kind = "PlacementGroup", namespaced)]
#[kube(status = "PlacementGroupStatus", derive = "PartialEq", category = "berth")]
#[kube(validation = name_fits_a_label())]
#[kube(doc = "A PlacementGroup reserves bundles of resources on nodes, all or nothing.")]
#[kube(printcolumn(name = "Queue", type_ = "string", json_path = ".status.queue"))]
#[kube(printcolumn(name = "Strategy", type_ = "string", json_path = ".spec.strategy"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Reserved")].message"#
))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    unchanging("queue"),
    unchanging("topology"),
    {"rule": "self.strategy == oldSelf.strategy", "message": "strategy cannot be changed"},
    {
        "rule": "self.bundles.map(b, b.name) == oldSelf.bundles.map(b, b.name)",
        "message": "bundles cannot be changed, except for count and minCount",
    },
]))]
#[non_exhaustive]
pub struct PlacementGroupSpec {
    /// The queue that is charged. By default, the namespace's label `berth.dev/queue`, else
    /// `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(DNS_NAME))]
    pub queue: Option<String>,
    /// The PriorityClass that orders the group within its queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DNS_NAME))]
    pub priority_class_name: Option<String>,
    /// Pack: as few nodes as it can. Spread: as many as it can, evenly. StrictPack: one node.
    /// StrictSpread: one bundle a node. With topology.spreadBy, the two spreads are over its domains.
    #[serde(default)]
    pub strategy: Strategy,
    /// How close together the bundles lie.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology: Option<Topology>,
    /// The kinds of bundle. Each bundle lies on one node, and those of a kind share a partition.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    #[schemars(length(min = 1, max = 64), extend("x-kubernetes-validations" = [
        {
            "rule": "self.all(a, self.exists_one(b, a.name == b.name))",
            "message": "two bundles have the same name",
        },
        {
            "rule": "self.map(b, b.count).sum() <= 20000",
            "message": "the limit on bundles in a group is 20000",
        },
        {
            "rule": "self.all(b, !has(b.minCount) || b.minCount <= b.count)",
            "message": "minCount is more than count",
        },
    ]))]
    pub bundles: Vec<Bundle>,
    /// What a member does that finds the group full. Queue: it is placed as a lone pod in the
    /// group's queue, near the group. Wait: it waits for room in a bundle.
    #[serde(default)]
    pub overflow: Overflow,
    /// Whether pods that a member owns are members too.
    #[serde(default)]
    pub capture_children: bool,
    /// How long each reservation lasts, such as `2h`. Then the members are evicted and the group is
    /// Finished. It lets the group use room that is earmarked for later.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(DURATION))]
    pub max_runtime: Option<String>,
    /// After this long without a member, such as `10m`, the group is Idle and holds nothing until one
    /// comes. By default, never.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(DURATION))]
    pub idle_timeout: Option<String>,
}

/// One kind of bundle: room on a node, which member pods share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" =
    ["resources", "resourceClaims", "nodeSelector", "nodeAffinity", "tolerations"].map(unchanging)))]
#[non_exhaustive]
pub struct Bundle {
    /// What members put in their label `berth.dev/bundle`.
    #[schemars(length(max = 63), pattern(LABEL_VALUE))]
    pub name: String,
    /// How many bundles of this kind. It may be edited.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 20000))]
    pub count: i32,
    /// How many the group cannot do without. The rest are held only while members want them, and are
    /// preempted first. By default, count.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 20000))]
    pub min_count: Option<i32>,
    /// The size of each. A member takes a resource that is not named here from the node.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub resources: ResourceList,
    /// Devices for each bundle, as on a pod. They are held without pods, and members' claims draw on them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub resource_claims: Vec<BundleClaim>,
    /// Labels that the node must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// Rules about the node's labels, as on a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_affinity: Option<NodeAffinity>,
    /// Taints that the node may have, as on a pod. Members need tolerations of their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
}

/// Devices that a bundle holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BundleClaim {
    /// Tells the bundle's claims apart. Members need not use the same name.
    #[schemars(length(max = 63), pattern(DNS_NAME))]
    pub name: String,
    /// The ResourceClaimTemplate, in the group's namespace, that says which devices.
    #[schemars(length(max = 253), pattern(DNS_NAME))]
    pub resource_claim_template_name: String,
}

/// How bundles are arranged over nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Strategy {
    #[default]
    Pack,
    Spread,
    StrictPack,
    StrictSpread,
}

/// Keys of node labels. The nodes that share a label's value are a domain, such as a rack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Topology {
    /// All bundles lie in one domain of this label.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317), pattern(LABEL_KEY))]
    pub required: Option<String>,
    /// They lie in as few domains as possible of each of these, the widest level first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(max = 317), pattern(LABEL_KEY)))]
    pub preferred: Vec<String>,
    /// The domains of Spread and StrictSpread. By default, each node is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317), pattern(LABEL_KEY))]
    pub spread_by: Option<String>,
    /// Keeps each run of consecutive indexes together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub segment: Option<Segment>,
}

/// Within each kind, the bundles with the indexes 0 to size - 1 are a segment, and so on. The last may be
/// shorter.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Segment {
    /// How many bundles a segment has.
    #[schemars(range(min = 1, max = 20000))]
    pub size: i32,
    /// Each segment lies in one domain of this label.
    #[schemars(length(max = 317), pattern(LABEL_KEY))]
    pub required: String,
}

/// What a member does that finds its group full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Overflow {
    #[default]
    Queue,
    Wait,
}

/// What the group holds. This is the record from which Berth restarts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PlacementGroupStatus {
    /// The generation of the spec that this status describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// Pending: it waits, and holds nothing. Reserved: it holds minCount of every kind. Repairing: it
    /// lacks some. Idle: past its idleTimeout. Finished: past its maxRuntime.
    #[serde(default)]
    pub phase: GroupPhase,
    /// The queue that is charged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// When the present reservation began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved_at: Option<Time>,
    /// The longest that its queue lets the present reservation last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_seconds: Option<i64>,
    /// Where the bundles lie.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub placements: Vec<BundlePlacement>,
    /// Whether it is Repairing because a count was raised, and has lost no bundle.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub growing: bool,
    /// Why it lost its last reservation, if that was preempted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preemption: Option<String>,
    /// How many reservations it has given up because its members could not start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_starts: Option<i32>,
    /// Which member could not start and why, if it gave up its last reservation for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stuck: Option<String>,
    /// It is not reserved again before this time. Set together with stuck.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Time>,
    /// For a waiting gang that keeps crashing, how often in a row it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crashes: Option<i32>,
    /// When it last crashed. Set together with crashes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_crash: Option<Time>,
    /// The queue for whose guarantee its room was taken back from borrowers. A higher priority may
    /// take that room only within the same guarantee.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reclaimed_for: Option<String>,
    /// Its place in its queue's line, from 1, if it is among the first ten.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place_in_line: Option<i32>,
    /// Whether it holds an earmark. Set together with placeInLine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub has_earmark: Option<bool>,
    /// When it will be reserved at the latest, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub promised_start: Option<Time>,
    /// What would start it, if it is among the first three in line or could never start as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<super::Advice>,
    /// Reserved. Its message says why the group or its members wait.
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

/// How much of its room a group holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum GroupPhase {
    #[default]
    Pending,
    Reserved,
    Repairing,
    Idle,
    Finished,
}

/// The bundles of one kind on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct BundlePlacement {
    /// The kind's name.
    pub bundle: String,
    /// The node's name.
    pub node: String,
    /// Which bundles of the kind, as ranges such as `0-3,7`.
    pub indexes: String,
}
