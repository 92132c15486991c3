//! Why something waits: a typed value that reads as one sentence.

use super::census::Census;
use super::locality::Vicinity;
use super::resources::{Amount, Measure};
use super::rules::Mismatch;
use super::storage::Hitch;
use super::{Clash, Flaw, Name, Place, Resources, Text, Time, sentence};
use crate::api::Strategy;

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    /// The field and what is wrong with it.
    Invalid(String),
    ResourceClaims,
    /// With the claim's name.
    Claim(Text, Hitch),
    BindingRefused(String),
    NamespaceUnseen,
    NoSuchPriorityClass(Name),

    NoSuchQueue(Name),
    QueueNotReady(Name, Flaw),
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

    NoRoom {
        size: Resources,
        census: Census,
    },
    NeverFits {
        size: Resources,
        census: Census,
    },

    /// It would fit, but delay the start of other work, which is promised for this time if that is
    /// known.
    Earmarked(Option<Time>),
    /// A stage that it depends on has ready tasks waiting.
    AncestorWaits(Name),
    /// Its job is about to delete it.
    Withdrawn,
    /// Its job has yet to make the other pods of its gang.
    GangIncomplete,
    Locality(Vicinity),
    /// Room is held for it.
    Preempting,
    InLine(Box<Reason>, Place),

    /// Too few bundles of one kind fit: now, or even on empty nodes.
    TooFewFit {
        kind: Text,
        size: Resources,
        wanted: u32,
        fit: u32,
        ever: bool,
        /// Each needs a node of its own.
        is_apart: bool,
        census: Census,
    },
    NoArrangement {
        bundles: usize,
        total: Resources,
        strategy: Strategy,
        spread_by: Option<Name>,
        required: Option<Name>,
        has_member_rules: bool,
    },
    NoDomain {
        key: Name,
        wanted: u32,
        most: u32,
        ever: bool,
    },
    TooFewDomains {
        key: Name,
        wanted: usize,
        present: usize,
    },
    /// The rest of a StrictPack group cannot join its other bundles.
    Pinned {
        node: Name,
        size: Resources,
        mismatch: Option<Mismatch>,
    },
    SearchLimit {
        bundles: usize,
    },
    AwaitsSearch,
    PlacementsTooLarge,
    MemberWaits(Text, Box<Reason>),
    MembersLeaving(usize),

    NoSuchGroup(Text),
    NoSuchPodGroup(Text),
    /// The group that its pods ask for, and the API server's answer.
    GroupRefused(Text, String),
    Gathering {
        group: Text,
        present: usize,
        size: usize,
    },
    GroupWaits(Text, Box<Reason>),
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
    BundleNodeClashes(Name, Clash),
    GroupFull(Box<Fullness>),
}

/// Who holds the room that a member waits for, and what would free it.
#[derive(Clone, Debug, PartialEq)]
pub struct Fullness {
    pub group: Text,
    /// The room of the bundles in question, in the resources that the member asks for.
    pub room: Resources,
    pub holders: Vec<Text>,
    pub holder_count: usize,
    pub size: Resources,
    pub way_out: WayOut,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WayOut {
    MemberLeaving,
    /// It names a bundle index, so nothing else will do.
    ThatBundle(u32),
    AllowOverflow {
        free_outside: Resources,
    },
    OverflowBlocked(Reason),
}

impl Reason {
    /// Its kind, as a condition's reason.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "InvalidSpec",
            Self::ResourceClaims => "UnsupportedRule",
            Self::Claim(..) => "VolumeNotReady",
            Self::BindingRefused(_) => "BindingRefused",
            Self::GroupRefused(..) => "GroupRefused",
            Self::NamespaceUnseen => "NamespaceNotFound",
            Self::NoSuchPriorityClass(_) => "PriorityClassNotFound",
            Self::NoSuchQueue(_) => "QueueNotFound",
            Self::QueueNotReady(..) => "QueueInvalid",
            Self::QueueIsParent { .. } => "QueueHasChildren",
            Self::Earmarked(_) => "Earmarked",
            Self::Preempting => "Preempting",
            Self::AncestorWaits(_) => "AncestorWaits",
            Self::Withdrawn => "Withdrawn",
            Self::Locality(_) => "WaitingForLocality",
            Self::MembersLeaving(_) => "MembersLeaving",
            Self::GroupFinished(_) => "GroupFinished",
            Self::QueueStopped(_) => "QueueStopped",
            Self::NamespaceRefused { .. } => "NamespaceNotAllowed",
            Self::OverLimit { .. } => "QueueLimit",
            Self::NeverFits { .. }
            | Self::TooFewFit { ever: true, .. }
            | Self::NoDomain { ever: true, .. }
            | Self::TooFewDomains { .. } => "NeverFits",
            Self::NoRoom { .. }
            | Self::TooFewFit { .. }
            | Self::NoArrangement { .. }
            | Self::NoDomain { .. } => "NoRoom",
            Self::SearchLimit { .. } | Self::AwaitsSearch => "SearchLimit",
            Self::PlacementsTooLarge => "PlacementsTooLarge",
            Self::NoSuchGroup(_) | Self::NoSuchPodGroup(_) => "GroupNotFound",
            Self::Gathering { .. } | Self::GangIncomplete => "WaitingForMembers",
            Self::GroupWaits(_, reason)
            | Self::GroupGrows(_, reason)
            | Self::MemberWaits(_, reason)
            | Self::InLine(reason, _) => reason.code(),
            Self::NoSuchBundle { .. }
            | Self::LargerThanBundles { .. }
            | Self::KeptOffBundles(_) => "NoBundleFits",
            Self::NodeShort { .. } => "BundleNodeFull",
            Self::BundleNodeClosed(..) | Self::BundleNodeClashes(..) => "BundleNodeClosed",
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

    /// Whether it has a place in line.
    pub fn ends_with_its_turn(&self) -> bool {
        ["NoRoom", "QueueLimit", "Earmarked"].contains(&self.cause().code())
    }

    /// The reason behind those that only pass another on.
    pub fn cause(&self) -> &Self {
        match self {
            Self::InLine(inner, _) | Self::GroupWaits(_, inner) | Self::GroupGrows(_, inner) => {
                inner.cause()
            }
            Self::GroupFull(full) => match &full.way_out {
                WayOut::OverflowBlocked(inner) => inner.cause(),
                _ => self,
            },
            _ => self,
        }
    }

    pub fn without_place(&self) -> &Self {
        if let Self::InLine(inner, _) = self { inner } else { self }
    }

    pub fn place(&self) -> Option<Place> {
        if let Self::InLine(_, place) = self { Some(*place) } else { None }
    }

    /// The sentence, with its capital and its full stop.
    pub fn sentence(&self) -> String {
        sentence(self)
    }
}
