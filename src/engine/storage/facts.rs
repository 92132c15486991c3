//! What the engine is told about storage.

use kube::core::Selector;

use crate::api::NodeSelector;
use crate::engine::peers::{Badge, Mark, Reach};
use crate::engine::resources::Amount;
use crate::engine::{Key, Labels, Name, NodeFacts, Text, rules};

/// The state of one object. None if it is gone, or does not bear on scheduling.
#[derive(Clone, Debug)]
pub enum StorageFact {
    Claim(Option<ClaimFacts>),
    Volume(Option<VolumeFacts>),
    Class(Option<ClassFacts>),
    /// Whether a driver publishes its capacity.
    Driver(bool),
    Capacity(Option<CapacityFacts>),
    /// Of a node, for each driver.
    AttachLimits(Option<Vec<(Name, usize)>>),
    /// A node, and a volume that is attached to it.
    Attached(Option<(Name, Text)>),
}

/// One of a pod's claims.
#[derive(Clone, Debug, PartialEq)]
pub struct ClaimRef {
    pub key: Key,
    pub is_ephemeral: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClaimFacts {
    pub uid: Text,
    /// The UID of its controller.
    pub owner: Option<Text>,
    pub terms: VolumeTerms,
    pub selector: Option<Selector>,
    pub state: ClaimState,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ClaimState {
    Unbound,
    /// A node or a volume has been chosen for it.
    Binding,
    Bound(Text),
    Lost,
    Deleted,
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
    /// The claim that it is for, with its UID unless that is left open.
    pub claim: Option<(Key, Text)>,
    pub site: Site,
    pub attachment: Option<Attachment>,
}

/// The nodes from which a volume can be reached.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Site {
    pub affinity: Option<NodeSelector>,
    /// From its zone and region labels, which bind only nodes that have such labels.
    pub zones: Option<NodeSelector>,
}

/// A volume that counts towards its driver's limit on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attachment {
    pub driver: Name,
    pub mark: Mark,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClassFacts {
    /// None if it has only static volumes.
    pub provisioner: Option<Name>,
    pub waits_for_consumer: bool,
    pub topologies: Site,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CapacityFacts {
    pub class: Name,
    pub nodes: Site,
    pub largest_volume: Amount,
}

impl VolumeTerms {
    pub fn allows(&self, mode: &str) -> bool {
        self.access_modes.iter().any(|own| own == mode)
    }

    pub fn is_met_by(&self, offer: &Self) -> bool {
        (self.class, self.is_block, &self.attributes_class)
            == (offer.class, offer.is_block, &offer.attributes_class)
            && self.size <= offer.size
            && self.access_modes.iter().all(|mode| offer.allows(mode))
    }
}

impl Site {
    pub fn includes(&self, name: Name, node: &NodeFacts) -> bool {
        self.affinity.iter().chain(&self.zones).all(|selector| rules::selects(selector, name, node))
    }
}

impl Attachment {
    pub fn new(driver: Name, handle: impl std::hash::Hash) -> Self {
        Self { driver, mark: Mark::of((driver, handle)) }
    }

    pub fn badge(&self) -> Badge {
        Badge { mark: self.mark, reach: Reach::Node, counted: None }
    }
}
