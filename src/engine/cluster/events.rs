//! How the cluster tells the layers above it what has changed.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use crate::engine::model::{
    BundleId, ClaimId, GroupId, Name, NodeId, PodClassId, PodId, QueuedInfo, Rank, Workload,
};

/// A change that the scheduling queue, the earmarks or the search budget must follow.
#[derive(Clone, Debug)]
pub enum ClusterEvent {
    /// A workload has begun to wait, or now waits for something else.
    Queued(Workload, Box<QueuedInfo>),
    /// A workload waits. If it is already queued at this priority, nothing has changed for it.
    StillQueued(Workload, Box<QueuedInfo>),
    /// A workload no longer waits.
    Dequeued(Workload),
    /// Something about a workload itself has changed, so its last attempt says nothing any more.
    Changed(Workload),
    /// A workload has lost its place, and with it its earmark.
    LostPlace(Workload),
    /// Another pod, with this rank, has moved to the front of its class.
    FirstPodChanged(PodClassId, Rank),
    /// The first pod of a class has left, and the next has this rank.
    FirstPodLeft(PodClassId, Rank),
    /// A pod has joined a class that is preempting, and may need victims of its own.
    PreemptorGrew(PodClassId),
    /// A group has been deleted, or is about to be entered again with an edited spec.
    GroupRemoved(GroupId),
    NodeChanged,
    NamespaceChanged(Name),
    NamespaceDeleted(Name),
    /// Which stages of a job are awaited, or have active descendants, has changed.
    JobGraphChanged,
}

/// What the next scheduling pass must look at again. An entry that turns out to be needless does no harm.
#[derive(Clone, Default)]
pub struct DirtySet {
    /// The queue, priority or admission of any pending workload may have changed.
    pub routing: bool,
    /// Affinity and spread terms may select other pods than before.
    pub profiles: bool,
    /// The queues whose spec has changed.
    pub queues: FxHashSet<Name>,
    /// The nodes that may be overbooked, or no longer suit their bundles.
    pub nodes: BTreeSet<NodeId>,
    /// The groups whose members or timers may have changed.
    pub groups: BTreeSet<GroupId>,
    /// The members that run on a live node where they have no bundle.
    pub unassigned_members: BTreeSet<PodId>,
    /// The pods whose claims, for volumes or for devices, or whose planned bindings have changed.
    pub pods_with_claims: BTreeSet<PodId>,
    /// The ResourceClaims that have changed, or whose pods have.
    pub device_claims: BTreeSet<ClaimId>,
    /// The bundles whose devices are yet to be chosen, or may no longer be theirs to hold.
    pub bundle_devices: BTreeSet<(GroupId, BundleId)>,
    /// Devices, their classes or claim templates have changed.
    pub inventory: bool,
    /// Groups' bundles may need other devices than before.
    pub bundle_profiles: bool,
    /// The pods that have begun to terminate, or have ceased to.
    pub terminating_pods: BTreeSet<PodId>,
}

impl DirtySet {
    pub fn is_empty(&self) -> bool {
        !(self.routing || self.profiles || self.inventory || self.bundle_profiles)
            && self.queues.is_empty()
            && self.nodes.is_empty()
            && self.groups.is_empty()
            && self.unassigned_members.is_empty()
            && !self.has_claims()
            && self.terminating_pods.is_empty()
    }

    pub fn has_claims(&self) -> bool {
        !(self.pods_with_claims.is_empty()
            && self.device_claims.is_empty()
            && self.bundle_devices.is_empty())
    }
}
