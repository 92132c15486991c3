//! Why something waits: a typed value, which `explain/wording/` turns into sentences.

use std::collections::BTreeMap;
use std::time::Duration;

use super::group_facts::FailedStart;
use super::job_facts::LocalityScope;
use super::name::{Name, Text};
use super::node_rules::Mismatch;
use super::resources::{Amount, Measure, Resources};
use super::shortage::Shortage;
use super::storage_facts::ClaimProblem;
use super::time::Time;
use super::topology_terms::Conflict;
use super::{CrashLoop, DeviceDiagnosis, DeviceProblem, Segment, User};
use crate::api::Strategy;

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    /// The field and what is wrong with it.
    Invalid(String),
    /// The name of a ResourceClaim or of its template, and what is wrong with it.
    DeviceClaim(Text, DeviceProblem),
    /// A hard rule of another scheduler's format, and where it is written.
    Unsupported(String),
    /// The name of a volume claim, and what is wrong with it.
    Claim(Text, ClaimProblem),
    BindingRefused(String),
    NamespaceUnseen,
    NoSuchPriorityClass(Name),
    Held,

    NoSuchQueue(Name),
    QueueNotReady(Name, QueueProblem),
    QueueIsParent {
        queue: Name,
        child: Name,
    },
    QueueStopped(Name),
    NamespaceRefused {
        queue: Name,
        namespace: Name,
    },
    OverLimit {
        queue: Name,
        partition: Option<Name>,
        resource: Name,
        limit: Amount,
        used: Amount,
        asked: Amount,
    },
    OverUserLimit {
        queue: Name,
        user: User,
        limit: Measure,
        used: Amount,
        /// For the user's first workload, if that is what stands in the way.
        kept: Amount,
        asked: Amount,
    },
    /// The workload asks for a longer run time than this queue's maxRuntime.
    RunsTooLong {
        queue: Name,
        asked: Duration,
        most: Duration,
    },
    /// The workload lacks nodes, but this limit would keep it waiting even if they were added.
    BeyondLimit {
        shortage: Box<Reason>,
        queue: Name,
        limit: Measure,
    },
    /// A ResourceQuota of the namespace could not hold all of a gang's pods.
    NamespaceQuota {
        quota: Text,
        limit: Measure,
        asked: Measure,
    },

    /// A reason for not fitting, with the resource that is scarce.
    Short(Box<Shortage>, Box<Reason>),
    /// A reason for not fitting, with what rules out the devices of one request.
    LacksDevices(Box<Reason>, Box<DeviceDiagnosis>),
    NoRoom {
        size: Resources,
        diagnosis: Diagnosis,
    },
    NeverFits {
        size: Resources,
        diagnosis: Diagnosis,
    },

    /// The workload fits, but would delay an earmarked one, whose promised start is given if known.
    Earmarked(Resources, Option<Time>),
    /// This stage, which the task depends on, has ready tasks waiting.
    AncestorWaits(Name),
    /// The pod's job is about to delete it.
    Withdrawn,
    /// The pod's job has yet to make the other pods of its gang.
    GangIncomplete,
    Locality(LocalityScope),
    /// The workload has a nomination, and its victims are leaving. The last one's grace period ends at
    /// this time.
    Preempting(Option<Time>),
    /// The workload is guaranteed capacity whose holders cannot be evicted. They have been warned, and
    /// are deleted at this time.
    VictimsWarned(Time),
    InLine(Box<Reason>, Place),

    /// Too few bundles of one kind fit: now or, if `ever` is set, even on empty nodes.
    TooFewFit {
        /// None for a gang, whose author wrote pods and no bundles.
        kind: Option<Text>,
        size: Resources,
        wanted: u32,
        fit: u32,
        ever: bool,
        /// Each bundle needs a node of its own.
        is_apart: bool,
        diagnosis: Diagnosis,
    },
    NoArrangement {
        parts: Parts,
        total: Resources,
        strategy: Strategy,
        spread_by: Option<Name>,
        required: Option<Name>,
        has_member_rules: bool,
    },
    NoDomain {
        key: Name,
        wanted: Parts,
        most: u32,
        ever: bool,
    },
    /// The domains of the segments' label hold too few whole segments: now or, for `ever`, on empty nodes.
    TooFewSegments {
        segment: Segment,
        wanted: u32,
        fit: u32,
        ever: bool,
    },
    TooFewDomains {
        key: Name,
        wanted: usize,
        present: usize,
    },
    /// The rest of a StrictPack group cannot join its other bundles on this node.
    Pinned {
        node: Name,
        size: Resources,
        mismatch: Option<Mismatch>,
    },
    SearchLimit(Parts),
    AwaitsSearch,
    PlacementsTooLarge,
    MemberWaits(Text, Box<Reason>),
    MembersLeaving(usize),
    /// The gang has given up its reservation because it could not start.
    BacksOff(FailedStart),
    /// The gang is not reserved again yet.
    CrashBackOff(CrashLoop),
    /// The gang waits for this reason, and evicts nobody for now.
    MayNotPreempt(Box<Reason>, CrashLoop),
    /// This member is on a node, and cannot start for this cause.
    MemberStuck(Text, Text),

    /// The pod's Job, which says what gang the pod is in, has not been seen.
    JobUnseen,
    /// The Job has no pods, and no dry run has shown what they would ask for. With the API server's
    /// answer, if that was a refusal.
    Unsized(Option<String>),
    /// See [`PodWork::is_stand_in`](super::PodWork::is_stand_in).
    StandIn,

    NoSuchGroup(Text),
    /// With the API version in which it was looked for.
    NoSuchPodGroup(Text, &'static str),
    /// The group that the pods ask for, and the API server's answer to its creation.
    GroupRefused(Text, String),
    /// Too few of the pods that make up an implicit group exist.
    TooFewMembers {
        group: Text,
        present: usize,
        size: usize,
        /// That of the gang's one Job, if it is too low.
        parallelism: Option<usize>,
    },
    /// The same, with the ResourceQuota that has no room for another pod.
    QuotaRefusesMembers(Box<Reason>, Text),
    GroupWaits(Text, Box<Reason>),
    /// The same for a group that Berth has made.
    GangWaits(Text, Box<Reason>),
    GroupGrows(Text, Box<Reason>),
    GroupFinished(Text),
    NoSuchBundle {
        group: Text,
        name: Option<Text>,
        index: Option<u32>,
    },
    LargerThanBundles {
        group: Text,
        size: Resources,
        largest: Resources,
    },
    KeptOffBundles(Text),
    NodeShort {
        node: Name,
        asked: Measure,
        free: Measure,
    },
    BundleNodeClosed(Name, Mismatch),
    BundleNodeConflict(Name, Conflict),
    GroupFull(Box<FullGroup>),
}

/// How many parts a group has, in the word that its author used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parts {
    Pods(usize),
    Bundles(usize),
}

/// Who holds the bundles that a member waits for, and what would end its wait.
#[derive(Clone, Debug, PartialEq)]
pub struct FullGroup {
    pub group: Text,
    /// The capacity of those bundles, in the resources that the member asks for.
    pub room: Resources,
    /// The names of the first few members in those bundles.
    pub holders: Vec<Text>,
    pub holder_count: usize,
    pub size: Resources,
    pub way_out: WayOut,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WayOut {
    MemberLeaving,
    /// The member names this bundle index, so no other bundle will do.
    ThatBundle(u32),
    AllowOverflow {
        free_outside: Resources,
    },
    OverflowBlocked(Reason),
    /// The gang was made from pods, and its members do not overflow.
    MemberEnding,
    /// Under StrictSpread, the only nodes with room have a member already.
    OwnNode,
}

/// Where a pod or group stands in its queue's line.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub queue: Name,
    /// The first in line has the number 1.
    pub number: usize,
    pub has_earmark: bool,
    pub promised_start: Option<Time>,
}

/// Why a node cannot take a pod or bundle. Where there is a name, it is that of a resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FilterFailure {
    Busy(Name),
    Conflict(Conflict),
    /// The queue is at its limit in this partition, which is the node's.
    AtLimit(Name),
    TooSmall(Name),
    KeptOff(Mismatch),
    /// The node is outside the domain that this label and value give.
    OtherDomain(Name, Name),
    OtherPartition,
}

/// The nodes, counted by what keeps a pod or bundle off them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Diagnosis {
    pub nodes: usize,
    /// For each failure, how many nodes have it, and the most that any of them has of the resource.
    pub failures: BTreeMap<FilterFailure, (usize, Amount)>,
    /// For each feasible node, how many copies it takes now.
    pub copies_now: Vec<u32>,
    /// For each node that time could make feasible, how many copies it would take if it were empty.
    pub copies_ever: Vec<u32>,
}

pub const MOST_QUEUE_DEPTH: usize = 16;

/// What can be wrong with a queue or its place in the tree.
#[derive(Clone, Debug, PartialEq)]
pub enum QueueProblem {
    /// The field and what is wrong with it.
    Invalid(String),
    InvalidAncestor(Name),
    NoSuchParent {
        child: Name,
        parent: Name,
    },
    Cycle(Vec<Name>),
    TooDeep,
    /// The children's guarantees exceed their parent's. A queue with this problem still admits work.
    Overpromised {
        parent: Name,
        partition: Name,
        promised: Measure,
        held: Measure,
    },
}

impl QueueProblem {
    /// The problem as the `reason` of a condition.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "InvalidSpec",
            Self::InvalidAncestor(_) => "ParentInvalid",
            Self::NoSuchParent { .. } => "ParentNotFound",
            Self::Cycle(_) => "ParentCycle",
            Self::TooDeep => "TreeTooDeep",
            Self::Overpromised { .. } => "GuaranteesExceedParent",
        }
    }
}

impl Reason {
    /// The reason as the `reason` of a condition.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "InvalidSpec",
            Self::DeviceClaim(_, DeviceProblem::UnsupportedField(_)) | Self::Unsupported(_) => {
                "UnsupportedRule"
            }
            Self::DeviceClaim(_, DeviceProblem::TooManyDevices | DeviceProblem::TooManyPods) => {
                "InvalidSpec"
            }
            Self::DeviceClaim(_, DeviceProblem::SelectorFails { .. }) => "SelectorFailed",
            Self::DeviceClaim(..) => "DevicesNotReady",
            Self::BacksOff(_) | Self::MemberStuck(..) => "PodStuck",
            Self::CrashBackOff(_) => "CrashBackOff",
            Self::JobUnseen => "JobNotFound",
            Self::Unsized(_) => "PodRefused",
            Self::NamespaceQuota { .. } => "ResourceQuota",
            Self::Claim(..) => "VolumeNotReady",
            Self::BindingRefused(_) => "BindingRefused",
            Self::GroupRefused(..) => "GroupRefused",
            Self::NamespaceUnseen => "NamespaceNotFound",
            Self::NoSuchPriorityClass(_) => "PriorityClassNotFound",
            Self::Held => "Held",
            Self::OverUserLimit { .. } => "UserLimit",
            Self::RunsTooLong { .. } => "RuntimeTooLong",
            Self::NoSuchQueue(_) => "QueueNotFound",
            Self::QueueNotReady(..) => "QueueInvalid",
            Self::QueueIsParent { .. } => "QueueHasChildren",
            Self::Earmarked(..) => "Earmarked",
            Self::Preempting(_) => "Preempting",
            Self::AncestorWaits(_) => "AncestorWaits",
            Self::Withdrawn => "Withdrawn",
            Self::Locality(_) => "WaitingForLocality",
            Self::MembersLeaving(_) => "MembersLeaving",
            Self::GroupFinished(_) => "GroupFinished",
            Self::QueueStopped(_) => "QueueStopped",
            Self::NamespaceRefused { .. } => "NamespaceNotAllowed",
            Self::OverLimit { .. } | Self::BeyondLimit { .. } => "QueueLimit",
            Self::NeverFits { .. }
            | Self::TooFewFit { ever: true, .. }
            | Self::NoDomain { ever: true, .. }
            | Self::TooFewSegments { ever: true, .. }
            | Self::TooFewDomains { .. } => "NeverFits",
            Self::NoRoom { .. }
            | Self::VictimsWarned(_)
            | Self::TooFewFit { .. }
            | Self::NoArrangement { .. }
            | Self::TooFewSegments { .. }
            | Self::NoDomain { .. } => "NoRoom",
            Self::SearchLimit(_) | Self::AwaitsSearch => "SearchLimit",
            Self::PlacementsTooLarge => "PlacementsTooLarge",
            Self::NoSuchGroup(_) | Self::NoSuchPodGroup(..) => "GroupNotFound",
            Self::TooFewMembers { .. }
            | Self::QuotaRefusesMembers(..)
            | Self::GangIncomplete
            | Self::StandIn => "WaitingForMembers",
            Self::GroupWaits(_, reason)
            | Self::GangWaits(_, reason)
            | Self::GroupGrows(_, reason)
            | Self::Short(_, reason)
            | Self::LacksDevices(reason, _)
            | Self::MayNotPreempt(reason, _)
            | Self::MemberWaits(_, reason)
            | Self::InLine(reason, _) => reason.code(),
            Self::NoSuchBundle { .. }
            | Self::LargerThanBundles { .. }
            | Self::KeptOffBundles(_) => "NoBundleFits",
            Self::NodeShort { .. } => "BundleNodeFull",
            Self::BundleNodeClosed(..) | Self::BundleNodeConflict(..) => "BundleNodeClosed",
            Self::Pinned { .. } => "NodePinned",
            Self::GroupFull(_) => "GroupFull",
        }
    }

    /// Whether another node could end the wait. Autoscalers act on that.
    pub fn wants_nodes(&self) -> bool {
        match self {
            Self::GroupFull(full) => {
                matches!(&full.way_out, WayOut::OverflowBlocked(why) if why.wants_nodes())
            }
            _ => matches!(self.code(), "NoRoom" | "NeverFits"),
        }
    }

    /// Whether the wait ends when the workload's turn comes, so that it has a place in line.
    pub fn ends_with_its_turn(&self) -> bool {
        ["NoRoom", "QueueLimit", "Earmarked"].contains(&self.cause().code())
    }

    /// Whether the wait is only for Berth's own writes, and so is over before it could be published.
    pub fn is_momentary(&self) -> bool {
        match self {
            Self::MemberWaits(_, reason) => reason.is_momentary(),
            _ => matches!(self, Self::DeviceClaim(_, DeviceProblem::BeingAllocated)),
        }
    }

    /// The reason inside one that only wraps another.
    fn inner(&self) -> Option<&Self> {
        match self {
            Self::InLine(inner, _)
            | Self::GroupWaits(_, inner)
            | Self::GangWaits(_, inner)
            | Self::GroupGrows(_, inner)
            | Self::Short(_, inner)
            | Self::LacksDevices(inner, _)
            | Self::MayNotPreempt(inner, _)
            | Self::BeyondLimit { shortage: inner, .. } => Some(inner),
            Self::GroupFull(full) => match &full.way_out {
                WayOut::OverflowBlocked(inner) => Some(inner),
                _ => None,
            },
            _ => None,
        }
    }

    /// The innermost reason.
    pub fn cause(&self) -> &Self {
        self.inner().map_or(self, Self::cause)
    }

    pub fn shortage(&self) -> Option<&Shortage> {
        if let Self::Short(shortage, _) = self { Some(shortage) } else { self.inner()?.shortage() }
    }

    pub fn without_place(&self) -> &Self {
        if let Self::InLine(inner, _) = self { inner } else { self }
    }

    pub fn place(&self) -> Option<&Place> {
        if let Self::InLine(_, place) = self { Some(place) } else { None }
    }
}
