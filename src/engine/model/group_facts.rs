//! What the engine is told about a placement group.

use std::hash::Hash;
use std::time::Duration;

use super::facts::BundleRef;
use super::failures::CrashLoop;
use super::ids::{BundleId, JobId, Key, PodId, StageId};
use super::name::{Name, Text};
use super::reason::{Parts, Reason};
use super::resources::Resources;
use super::shape::Shape;
use super::time::{Lifetime, Time};
use super::work_settings::WorkSettings;
use crate::api::{GroupPhase, Overflow, Strategy};

#[derive(Clone, Debug, PartialEq)]
pub struct GroupFacts {
    pub key: Key,
    pub uid: Text,
    pub created: Time,
    pub queue: Option<Name>,
    pub priority_class: Option<Name>,
    pub settings: WorkSettings,
    /// The Job or DagJob that owns the group, and whose settings fill in the group's.
    pub job: Option<JobId>,
    pub strategy: Strategy,
    pub topology: Topology,
    /// The DagJob stage that the group was made for.
    pub stage: Option<StageId>,
    /// The index in that stage of its first member.
    pub first_task: usize,
    pub kinds: Vec<BundleKind>,
    pub overflow: Overflow,
    pub capture_children: bool,
    /// Berth has made the group for pods, a PodGroup or a Job. Its bundles were sized by the first pods,
    /// so a later member that fits none overflows.
    pub is_implicit: bool,
    pub max_runtime: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    /// How many bytes of JSON the group's status has left for its placements.
    pub room_for_placements: usize,
    /// What is wrong with the group's spec.
    pub problem: Option<String>,
}

impl GroupFacts {
    /// How many members the group needs to start, at one for each bundle.
    pub fn fewest_members(&self) -> usize {
        self.kinds.iter().filter(|kind| !kind.is_spare).map(|kind| kind.min_count as usize).sum()
    }

    /// Whether even a member that overflows needs a node of its own, since its pods have asked for that.
    pub fn keeps_members_apart(&self) -> bool {
        self.is_implicit && self.strategy == Strategy::StrictSpread
    }

    /// So many of the group's parts, which are pods if Berth has made the group.
    pub fn parts(&self, count: usize) -> Parts {
        if self.ends_with_members() { Parts::Pods(count) } else { Parts::Bundles(count) }
    }

    /// Whether Berth has made the group, and deletes it once its members have ended.
    pub fn ends_with_members(&self) -> bool {
        self.is_implicit || self.stage.is_some()
    }
}

/// What the owner of an implicit group, such as a Job or a PodGroup, says about its pods.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnerFacts {
    /// How many members the gang still has at once, those that are yet to be created included.
    pub members: usize,
    /// The bundles of the members that have ended and will not be replaced.
    pub finished: Vec<BundleRef>,
    /// What a PodGroup's minResources leaves after its pods. It is negative where they ask for more.
    pub unclaimed: Resources,
    /// How long the owner lets its pods run in all.
    pub lifetime: Lifetime,
    /// The owner creates further pods as the present ones end.
    pub has_later_rounds: bool,
    /// A pod that does not exist, and whose rules are those of every member to come.
    pub stand_in: Option<PodId>,
    /// Why the group must not be reserved yet.
    pub obstacle: Option<Reason>,
}

/// The keys of the node labels by which a group's bundles are kept together or apart.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology {
    pub required: Option<Name>,
    /// The preferred levels, the widest first.
    pub preferred: Vec<Name>,
    /// None spreads over nodes.
    pub spread_by: Option<Name>,
    pub segment: Option<Segment>,
}

/// Within each kind of bundle, every run of `size` consecutive indexes lies in one domain of a label.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    /// At least 1.
    pub size: u32,
    pub key: Name,
}

/// One entry of a group's `bundles`.
#[derive(Clone, Debug, PartialEq)]
pub struct BundleKind {
    pub name: Text,
    pub count: u32,
    pub min_count: u32,
    /// The resources that the entry names, which limit the members of one bundle together.
    pub resources: Resources,
    pub shape: Shape,
    /// A spare bundle takes no members. It holds capacity for pods that a PodGroup has announced.
    pub is_spare: bool,
}

impl BundleKind {
    /// Whether an empty bundle holds a member of this size. A resource that the bundle omits comes
    /// from the node, and is not checked here.
    pub fn could_hold(&self, size: &Resources) -> bool {
        !self.is_spare && size.within(&self.resources)
    }
}

/// What a group holds, as its status records it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reservation {
    pub phase: GroupPhase,
    pub queue: Option<Name>,
    pub since: Option<Time>,
    /// The longest that the queue lets the reservation last.
    pub allowed: Option<Duration>,
    /// Each bundle with its node.
    pub bundles: Vec<(BundleRef, Name)>,
    /// The group lacks bundles because it was asked for more, and has lost none.
    pub is_growing: bool,
    /// The message for the group's members, if it lost its last reservation to preemption.
    pub preemption: Option<Text>,
    /// The queue for whose guarantee the group's capacity was reclaimed.
    pub guarantor: Option<Name>,
    /// How many reservations the group has given up because its members could not start.
    pub failed_starts: u32,
    /// Set if it gave up its last reservation for that.
    pub stuck: Option<FailedStart>,
    pub crash_loop: Option<CrashLoop>,
}

/// Why a gang could not start, and when it may try again.
#[derive(Clone, Debug, PartialEq)]
pub struct FailedStart {
    /// A clause that names the member and what it was stuck on.
    pub cause: Text,
    pub retry_at: Time,
}

/// The bundles that a member may use. None allows any kind, or any index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BundleSelector {
    pub kind: Option<usize>,
    pub index: Option<u32>,
    /// The member's own, which a maintenance window may rule out.
    pub lifetime: Lifetime,
}

impl BundleSelector {
    pub fn includes(self, id: BundleId) -> bool {
        self.kind.is_none_or(|kind| kind == id.kind) && self.index.is_none_or(|i| i == id.index)
    }
}
