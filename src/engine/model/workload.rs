//! Workloads: the things that wait in the scheduling queue, and what their order depends on.

use std::cmp::Reverse;
use std::hash::Hash;

use smallvec::SmallVec;

use super::group_facts::BundleSelector;
use super::ids::{GroupId, StageId};
use super::name::{Fingerprint, Name};
use super::resources::{Bulk, Resources};
use super::shape::{Shape, ShapeId};
use super::time::{Ending, Lifetime, Time};
use super::work_settings::User;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Workload {
    /// A class of equal pods, which are placed one at a time.
    Pods(PodClassId),
    /// A group that lacks bundles.
    Group(GroupId),
}

/// Pending pods of one class fit in the same places, so one attempt answers for all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PodClassId {
    Lone {
        shape: ShapeId,
        /// The fingerprint of the pods' queue, namespace, user, priority, lifetime, stage and earlier failures.
        terms: Fingerprint,
        may_preempt: bool,
        /// The pods are tasks whose inputs are not complete.
        is_early: bool,
    },
    /// Members of one group. They are a workload only while they may overflow.
    Members { group: GroupId, shape: ShapeId, selector: BundleSelector },
}

impl PodClassId {
    /// The class without the parts that may change while a pod's planned binding stays good.
    pub fn in_essence(mut self) -> Self {
        let (Self::Lone { shape, .. } | Self::Members { shape, .. }) = &mut self;
        *shape = shape.without_profile();
        if let Self::Lone { may_preempt, is_early, .. } = &mut self {
            (*may_preempt, *is_early) = (false, false);
        }
        self
    }

    pub fn group(self) -> Option<GroupId> {
        if let Self::Members { group, .. } = self { Some(group) } else { None }
    }
}

impl Workload {
    /// Whether these are members that run outside their group's bundles.
    pub fn is_overflow(self) -> bool {
        matches!(self, Self::Pods(PodClassId::Members { .. }))
    }
}

/// A workload's place in its queue, and what it needs.
#[derive(Clone, Debug)]
pub struct QueuedInfo {
    pub queue: Name,
    pub namespace: Name,
    pub user: User,
    pub rank: Rank,
    /// Capacity for any one of these may let the workload start.
    pub needs: SmallVec<[Need; 1]>,
    /// The least with which the workload would start.
    pub size: Resources,
    pub lifetime: Lifetime,
    pub may_preempt: bool,
    /// The stage, if the workload is a DagJob's tasks or its gang.
    pub stage: Option<StageId>,
    /// The workload is of a stage whose inputs are not complete.
    pub is_early: bool,
}

impl QueuedInfo {
    pub fn shapes(&self) -> impl Iterator<Item = &Shape> {
        self.needs.iter().map(|need| &need.shape)
    }

    pub fn priority(&self) -> i32 {
        self.rank.priority.0
    }
}

/// Capacity for a shape, which helps only if there is enough for `count` pods or bundles of it.
#[derive(Clone, Debug)]
pub struct Need {
    pub shape: Shape,
    pub count: u32,
}

/// The order within one queue. Lower goes first, and the first field weighs most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub urgency: Urgency,
    pub priority: Reverse<i32>,
    pub tier: Tier,
    pub turn: Turn,
    pub age: Age,
    /// The id of the pod or the group.
    pub id: u64,
}

impl Rank {
    pub fn new(priority: i32, created: Time, id: u64) -> Self {
        Self {
            urgency: Urgency::New,
            priority: Reverse(priority),
            tier: Tier::ByAge,
            turn: Turn::default(),
            age: (created, id),
            id,
        }
    }
}

/// What a queue's settings put before age. It is zero in a queue that has none of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    /// With `perUser`, what the workload's user holds in the queue.
    pub held_by_user: Bulk,
    /// With `SmallestFirst`, the workload's size times its run time, until it has waited long enough.
    pub demand: Bulk,
}

/// When a pod or group was created, and its id, which breaks ties. Older is less.
pub type Age = (Time, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// The workload completes a group that already holds capacity.
    Repair,
    New,
}

/// The order among workloads of one priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Earmarked,
    ByAge,
    /// The workload would backfill past an earmark, which those that end soonest do first.
    Backfill(Ending),
}

/// What can be earmarked.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EarmarkScope {
    /// Nodes of this partition. It has one earmark for each set of nodes that workloads could use.
    Partition(Name),
    /// The limits of this queue, which have one earmark.
    Quota(Name),
}

impl EarmarkScope {
    pub fn queue(&self) -> Option<&Name> {
        if let Self::Quota(queue) = self { Some(queue) } else { None }
    }
}
