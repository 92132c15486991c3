//! What the engine is told about storage.

use std::hash::Hash;

use kube::core::Selector;

use super::facts::{Labels, NodeFacts};
use super::ids::Key;
use super::name::{Name, Text};
use super::node_rules::selects_node;
use super::resources::Amount;
use super::topology_terms::{TermId, TopologyScope, TopologyTerm};
use crate::api::NodeSelector;

/// The state of one object. None if it is gone, or does not bear on scheduling.
#[derive(Clone, Debug)]
pub enum StorageFact {
    Claim(Option<ClaimFacts>),
    Volume(Option<VolumeFacts>),
    Class(Option<ClassFacts>),
    /// Whether a CSI driver publishes its capacity.
    Driver(bool),
    Capacity(Option<CapacityFacts>),
    /// How many volumes of each driver a node can have attached.
    AttachLimits(Option<Vec<(Name, usize)>>),
    /// A node, and a volume that is attached to it.
    Attached(Option<(Name, Text)>),
}

/// One of a pod's PersistentVolumeClaims.
#[derive(Clone, Debug, PartialEq)]
pub struct ClaimRef {
    pub key: Key,
    pub is_ephemeral: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClaimFacts {
    pub uid: Text,
    /// The UID of the claim's controller.
    pub owner: Option<Text>,
    pub terms: VolumeTerms,
    pub selector: Option<Selector>,
    pub state: ClaimState,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ClaimState {
    Unbound,
    /// A node or a volume has been chosen for the claim.
    Binding,
    /// The claim is bound to the volume of this name.
    Bound(Text),
    Lost,
    Deleted,
}

/// Why a pod cannot use a claim yet. The gravest problem compares as least.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ClaimProblem {
    Missing,
    Deleted,
    OwnedByAnother,
    VolumeMissing,
    ClassMissing(Name),
    Unbound,
    /// A node or a volume has been chosen for the claim, and the binding is not complete.
    Binding,
}

/// What a claim asks for, or a volume offers.
#[derive(Clone, Debug, PartialEq)]
pub struct VolumeTerms {
    pub class: Name,
    pub size: Amount,
    pub access_modes: Vec<String>,
    pub is_block: bool,
    pub attributes_class: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VolumeFacts {
    pub terms: VolumeTerms,
    pub labels: Labels,
    pub is_available: bool,
    /// The claim that the volume is reserved for, and that claim's UID, which may be empty.
    pub claim: Option<(Key, Text)>,
    pub topology: VolumeTopology,
    pub attachment: Option<Attachment>,
}

/// The nodes from which a volume can be reached.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct VolumeTopology {
    pub affinity: Option<NodeSelector>,
    /// Made from the volume's zone and region labels, which bind only nodes that have such labels.
    pub zones: Option<NodeSelector>,
}

/// A volume that counts towards its driver's limit on a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attachment {
    pub driver: Name,
    pub id: TermId,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClassFacts {
    /// None if the StorageClass has only static volumes.
    pub provisioner: Option<Name>,
    pub waits_for_consumer: bool,
    pub topologies: VolumeTopology,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CapacityFacts {
    pub class: Name,
    pub nodes: VolumeTopology,
    pub largest_volume: Amount,
}

/// What the engine chooses for a claim that waits for its first consumer.
#[derive(Clone, Debug, PartialEq)]
pub enum VolumeChoice {
    /// The static volume of this name.
    Volume(Text),
    /// A new volume, to be provisioned for this node.
    Provision(Name),
}

impl VolumeChoice {
    pub fn volume(&self) -> Option<&Text> {
        if let Self::Volume(name) = self { Some(name) } else { None }
    }
}

impl VolumeTerms {
    pub fn allows(&self, mode: &str) -> bool {
        self.access_modes.iter().any(|own| own == mode)
    }

    pub fn is_met_by(&self, offer: &Self) -> bool {
        (&self.class, self.is_block, &self.attributes_class)
            == (&offer.class, offer.is_block, &offer.attributes_class)
            && self.size <= offer.size
            && self.access_modes.iter().all(|mode| offer.allows(mode))
    }
}

impl VolumeTopology {
    pub fn includes(&self, name: &Name, node: &NodeFacts) -> bool {
        self.affinity.iter().chain(&self.zones).all(|selector| selects_node(selector, name, node))
    }
}

impl Attachment {
    pub fn new(driver: Name, handle: impl Hash) -> Self {
        Self { id: TermId::of((&driver, handle)), driver }
    }

    /// The term by which the ledger counts the pods that use this volume on each node.
    pub fn term(&self) -> TopologyTerm {
        TopologyTerm { id: self.id, scope: TopologyScope::Node, counted: None }
    }
}
