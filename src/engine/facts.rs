//! What the engine is told about the cluster: small records, free of Kubernetes' wire formats.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::core::Selector;
use serde::{Deserialize, Serialize};

use super::{ClaimRef, Lifetime, Locality, Name, Reason, Resources, Shape, StageId, Time};
use crate::api::{GroupPhase, Overflow, Strategy};

/// Text that is cheap to copy and, unlike a [`Name`], is freed with its object.
pub type Text = Arc<str>;
pub type Labels = BTreeMap<String, String>;

/// An object's namespace and name. The namespace of a cluster-scoped object is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Name,
    pub name: Text,
}

/// Ids rise in order of arrival, which breaks ties in age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(pub u64);

/// One bundle of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BundleId {
    pub kind: usize,
    pub index: u32,
}

/// A node that is neither deleted nor lost.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeFacts {
    pub partition: Name,
    pub labels: Vec<(Name, Name)>,
    /// Those that keep pods off. A cordon is one of them.
    pub taints: Vec<Taint>,
    /// With the effect PreferNoSchedule.
    pub soft_taints: Vec<Taint>,
    pub allocatable: Resources,
}

impl NodeFacts {
    pub fn label(&self, key: Name) -> Option<Name> {
        self.labels.iter().find(|label| label.0 == key).map(|label| label.1)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: Name,
    /// Empty bundles leave for a lasting taint, and sit out a passing one.
    pub lasting: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueFacts {
    pub parent: Option<Name>,
    pub priority: i32,
    pub weight: u32,
    pub namespaces: Selector,
    /// Its maxGroups is a limit on the resource `groups`.
    pub limit: Resources,
    pub min_runtime: Duration,
    /// Empty for every partition.
    pub quotas: Vec<Quota>,
    pub stopped: bool,
    /// What is wrong with its spec.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Quota {
    pub partition: Name,
    pub guaranteed: Resources,
    pub limit: Resources,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PriorityFacts {
    pub value: i32,
    pub is_default: bool,
    pub never_preempts: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BudgetFacts {
    pub pods: Selector,
    /// How many of them may be evicted now.
    pub allowed: u32,
}

/// A pod that has not ended, and is on a node or is Berth's to place.
#[derive(Clone, Debug, PartialEq)]
pub struct PodFacts {
    pub key: Key,
    pub uid: Text,
    pub shape: Shape,
    pub node: Option<Name>,
    pub terminating: bool,
    pub lifetime: Lifetime,
    pub started: Option<Time>,
    pub labels: Labels,
    pub claims: Vec<ClaimRef>,
    /// None for another scheduler's pod, which takes room and is charged to no queue.
    pub work: Option<PodWork>,
}

impl PodFacts {
    pub fn task(&self) -> Option<(StageId, usize)> {
        self.work.as_ref()?.task
    }

    /// While it is unbound.
    pub fn locality(&self) -> Option<&Locality> {
        self.work.as_ref().filter(|_| self.node.is_none())?.locality.as_deref()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodWork {
    pub queue: Option<Name>,
    pub priority: i32,
    pub never_preempts: bool,
    pub created: Time,
    pub preference: Preference,
    pub locality: Option<Box<Locality>>,
    pub checkpoint_interval: Option<Duration>,
    /// With its index.
    pub task: Option<(StageId, usize)>,
    pub membership: Option<Box<Membership>>,
    /// The UIDs of the pods that own it.
    pub parents: Vec<Text>,
    /// Why it cannot be placed, whatever the room.
    pub obstacle: Option<Box<Reason>>,
    pub record: Option<Box<BindingRecord>>,
    /// Its group gives up spare bundles for it, so it is first in line for that room.
    pub is_expected: bool,
}

/// Which of the nodes that fit a lone pod takes.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Preference {
    /// The fullest.
    #[default]
    Pack,
    /// Away from the other pods of this owner, then the fullest.
    PackApart(Text),
    /// Away from the other pods of this owner, then the emptiest.
    Spread(Text),
}

impl Preference {
    pub fn owner(&self) -> Option<&Text> {
        match self {
            Self::Pack => None,
            Self::PackApart(owner) | Self::Spread(owner) => Some(owner),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    pub group: Text,
    /// With the index, the bundles to which the member's labels narrow it.
    pub bundle: Option<Text>,
    pub index: Option<u32>,
}

/// What a binding writes on its pod, so that a restart charges it as before. A stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BindingRecord {
    pub queue: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupRef>,
    /// None for a member that overflowed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<BundleRef>,
    /// For a pod outside any bundle, the queue for whose guarantee its room was taken back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reclaimed_for: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupRef {
    pub name: Text,
    pub uid: Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BundleRef {
    pub name: Text,
    pub index: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GroupFacts {
    pub key: Key,
    pub uid: Text,
    pub created: Time,
    pub queue: Option<Name>,
    pub priority_class: Option<Name>,
    pub strategy: Strategy,
    pub topology: Topology,
    /// The gang stage that it is for.
    pub stage: Option<StageId>,
    pub kinds: Vec<BundleKind>,
    pub overflow: Overflow,
    pub capture_children: bool,
    /// A member that no bundle could ever take overflows, since its PodGroup may have any pods.
    pub lets_misfits_overflow: bool,
    pub max_runtime: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    /// In its status, as bytes of JSON.
    pub room_for_placements: usize,
    /// What is wrong with its spec.
    pub problem: Option<String>,
}

/// Keys of node labels.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology {
    pub required: Option<Name>,
    /// The widest level first.
    pub preferred: Vec<Name>,
    /// None for nodes.
    pub spread_by: Option<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BundleKind {
    pub name: Text,
    pub count: u32,
    pub min_count: u32,
    /// The resources that it names: a limit on its members together.
    pub resources: Resources,
    pub shape: Shape,
    /// It takes no members.
    pub is_spare: bool,
}

/// What a group holds, as its status records it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reservation {
    pub phase: GroupPhase,
    pub queue: Option<Name>,
    pub since: Option<Time>,
    /// Each bundle with its node.
    pub bundles: Vec<(BundleRef, Name)>,
    /// It lacks bundles because it was asked for more, and has lost none.
    pub is_growing: bool,
    /// What its members are told, if it lost its last reservation to preemption.
    pub preemption: Option<Text>,
    /// The queue for whose guarantee its room was taken back.
    pub guarantor: Option<Name>,
}
