//! How the engine names the things in a cluster.

use std::hash::Hash;

use super::name::{Fingerprint, Name, Text};

/// An object's namespace and name. The namespace of a cluster-scoped object is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Name,
    pub name: Text,
}

/// Pod ids rise in order of arrival, which breaks ties between pods made in the same second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodId(pub u64);

/// Group ids come from the same sequence as pod ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(pub u64);

/// A pod or a group, as the subject of a question such as "why does it wait?".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Group(GroupId),
    Pod(PodId),
}

/// One bundle of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BundleId {
    /// A position in [`GroupFacts::kinds`](super::GroupFacts::kinds).
    pub kind: usize,
    pub index: u32,
}

/// A node's position in the table of nodes. It is used again once the node is gone and holds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub usize);

/// Nomination ids rise in the order in which the nominations are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NominationId(pub u64);

/// Slot ids rise in the order in which the tasks ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SlotId(pub u64);

/// A ResourceClaim, by the fingerprint of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClaimId(Fingerprint);

impl ClaimId {
    pub fn of(key: &Key) -> Self {
        Self(Fingerprint::of(key))
    }
}

/// A DagJob, by the fingerprint of its UID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(Fingerprint);

impl JobId {
    pub fn of(uid: &str) -> Self {
        Self(Fingerprint::of(uid))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StageId {
    pub job: JobId,
    pub name: Name,
}
