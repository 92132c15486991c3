//! What the engine decides.

use super::ids::{BundleId, GroupId, Key, PodId};
use super::name::{Name, Text};
use super::node_rules::Mismatch;

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// The pod holds capacity. Its planned binding says where, unless that has been withdrawn since.
    Bind(PodId),
    /// The pod must be deleted or evicted, for as long as it has a [`Removal`].
    Remove(PodId),
    /// The pod must be told that it may be deleted although it cannot be evicted.
    Warn(PodId),
    /// A volume or a node has been chosen for this claim.
    BindVolume(Key),
    /// What this ResourceClaim stores differs from what its pods need.
    UpdateClaim(Key),
    /// The devices that this bundle holds without members may have changed. With its group's key and UID.
    HoldDevices(Key, Text, BundleId),
    /// The group has released its whole reservation.
    GaveUp(GroupId, ReleaseReason),
    /// The group's reservation, or its reason for waiting, may have changed.
    GroupChanged(GroupId),
    BundlesLost {
        group: GroupId,
        node: Name,
        count: usize,
        loss: Loss,
    },
    /// The group has given up these nodes, for others that it has or is nominated for.
    BundlesMoved {
        group: GroupId,
        from: Vec<Name>,
        cause: MoveCause,
    },
}

/// Why a running pod must go.
#[derive(Clone, Debug, PartialEq)]
pub enum Removal {
    /// The pod's bundle has been placed on another node.
    Replaced,
    /// The pod's group released its reservation to an earlier group that lacks bundles.
    GaveWay,
    /// The pod is preempted, and gets this message.
    Preempted(Text),
    /// The pod's gang could not start, for the cause in this clause.
    Stuck(Text),
    /// The pod's group has reached its maxRuntime.
    OutOfTime,
}

/// Why a group released its reservation without being preempted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReleaseReason {
    /// The group and an earlier one both lack bundles, and each holds what the other needs.
    Deadlock,
    /// Its members' claims were not bound in time.
    VolumesOverdue,
    /// A member's volume was bound where the member's bundle is not.
    VolumesElsewhere,
    /// A member did not get the devices that were planned for it.
    DevicesLost,
    /// None of its members runs, and nothing that will come free could replace the bundles that it lost.
    BeyondRepair,
}

/// How a bundle was lost.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    NodeLost,
    KeptOff(Mismatch),
    Overbooked,
    /// A pod that Berth did not place has taken the bundle's capacity.
    Taken,
    /// The node no longer has free devices for the bundle's claims.
    Devices,
}

/// Why a group moves bundles that it has not lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MoveCause {
    /// A member has failed on one of the nodes, or one of them is suspect.
    RiskyNode,
    /// The bundles that the group has lost do not fit beside these.
    Repair,
}
