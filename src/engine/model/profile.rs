//! A pod's profile: its own rules, other pods' rules about it, its volumes, its devices and its inputs, all resolved.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::rc::Rc;

use super::device_needs::{DeviceNeed, DeviceProblem, NeedSource};
use super::ids::{ClaimId, Key};
use super::job_facts::LocalityScope;
use super::name::{Fingerprint, Name, Text};
use super::node_rules::HOSTNAME;
use super::reason::Reason;
use super::resources::{Amount, Resources};
use super::storage_facts::{Attachment, ClaimProblem, VolumeTopology};
use super::topology_terms::{Conflict, TermChanges, TermId, TopologyScope, TopologyTerm};
use crate::api::NodeSelector;

/// Shared [`Constraints`], compared by fingerprint.
#[derive(Clone, Debug)]
pub struct Profile(Rc<(Fingerprint, Constraints)>);

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Constraints {
    /// The terms under which the pod is counted once it is on a node.
    pub matches: Vec<TopologyTerm>,
    /// The terms that no pod in its domain may match.
    pub avoids: Vec<(TopologyTerm, Conflict)>,
    /// The terms that some pod in its domain must match.
    pub requires: Vec<TopologyTerm>,
    pub spreads: Vec<SpreadConstraint>,
    pub soft_spreads: Vec<TopologyTerm>,
    /// Terms with a weight for every matching pod in the domain. A negative weight repels.
    pub prefers: Vec<(TopologyTerm, i32)>,
    /// Where the pod's bound volumes can be reached.
    pub volume_topologies: Vec<VolumeTopology>,
    pub attachments: Vec<Attachment>,
    /// The claims that get a volume once the pod has a node, the smallest first.
    pub open_claims: Vec<Key>,
    /// The gravest problem with one of the pod's claims, and the name of that claim.
    pub claim_problem: Option<(ClaimProblem, Text)>,
    pub device_needs: Vec<DeviceNeed>,
    /// The claims that the pod names, and that are allocated already.
    pub joined_claims: Vec<ClaimId>,
    /// Where the devices of the pod's allocated claims can be reached.
    pub device_topologies: Vec<NodeSelector>,
    /// The first problem with one of the pod's device claims, and the name of that claim or its template.
    pub device_problem: Option<(Text, DeviceProblem)>,
    /// The pod's size, if its claims add to it: by the least that they are charged on any node.
    pub size_with_devices: Option<Rc<Resources>>,
    /// The bytes that the pod would read from each node.
    pub inputs: Vec<(Name, Amount)>,
    pub locality_scope: Option<LocalityScope>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct SpreadConstraint {
    pub term: TopologyTerm,
    pub max_skew: i32,
    pub min_domains: usize,
    pub selects_itself: bool,
}

impl Profile {
    /// None for no constraints.
    pub fn new(constraints: Constraints) -> Option<Self> {
        (constraints != Constraints::default())
            .then(|| Self(Rc::new((Fingerprint::of(&constraints), constraints))))
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.0.0
    }

    /// A member's profile without the claims that it draws from a bundle with this profile.
    pub fn beside_bundle(&self, bundle: Option<&Self>) -> Option<Self> {
        let Some(bundle) = bundle.filter(|_| self.needs_devices()) else {
            return Some(self.clone());
        };
        let is_held = |class: &Name| {
            bundle.device_needs.iter().flat_map(DeviceNeed::classes).any(|own| own == class)
        };
        let is_left = |need: &&DeviceNeed| {
            matches!(need.source, NeedSource::Shared(_)) || !need.classes().all(is_held)
        };
        let device_needs = self.device_needs.iter().filter(is_left).cloned().collect();
        Self::new(Constraints { device_needs, size_with_devices: None, ..(**self).clone() })
    }
}

impl Deref for Profile {
    type Target = Constraints;

    fn deref(&self) -> &Constraints {
        &self.0.1
    }
}

impl PartialEq for Profile {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint() == other.fingerprint()
    }
}

impl Eq for Profile {}

impl Hash for Profile {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint().hash(state);
    }
}

impl Constraints {
    /// Whether other pods, volumes or devices can keep the pod off a node that has the capacity.
    pub fn is_constrained(&self) -> bool {
        self.has_rules_beyond_accounts() || self.needs_devices()
    }

    /// The same for other pods and volumes alone, of which the ledger cannot tell when they will make way.
    pub fn has_rules_beyond_accounts(&self) -> bool {
        self.depends_on_order() || !self.avoids.is_empty() || self.has_volumes_to_place()
    }

    /// Whether placing another pod first can make a node feasible for this one.
    pub fn depends_on_order(&self) -> bool {
        !(self.requires.is_empty() && self.spreads.is_empty())
    }

    fn depends_on_storage(&self) -> bool {
        self.has_volumes_to_place() || self.needs_devices()
    }

    fn has_volumes_to_place(&self) -> bool {
        !(self.open_claims.is_empty() && self.attachments.is_empty())
    }

    pub fn needs_devices(&self) -> bool {
        !self.device_needs.is_empty()
    }

    /// The claims that are allocated once for several pods, each with its surcharge.
    pub fn shared_claims(&self) -> impl Iterator<Item = (&Key, &Resources)> {
        self.device_needs.iter().filter_map(|need| match &need.source {
            NeedSource::Shared(key) => Some((key, &need.surcharge)),
            _ => None,
        })
    }

    /// The claim that keeps the pod off every node.
    pub fn obstacle(&self) -> Option<Reason> {
        let of_volumes =
            self.claim_problem.clone().map(|(problem, claim)| Reason::Claim(claim, problem));
        of_volumes.or_else(|| {
            self.device_problem.clone().map(|(claim, problem)| Reason::DeviceClaim(claim, problem))
        })
    }

    pub fn matches(&self, id: TermId) -> bool {
        self.matches.iter().any(|term| term.id == id)
    }

    pub fn avoids(&self, other: &Self) -> bool {
        self.avoids.iter().any(|(term, _)| other.matches(term.id))
    }

    pub fn requires(&self, other: &Self) -> bool {
        self.requires.iter().any(|term| other.matches(term.id))
    }

    /// Whether removing the other pod can make a node feasible for this one.
    pub fn is_hindered_by(&self, other: &Self) -> bool {
        self.avoids(other) || self.spreads.iter().any(|spread| other.matches(spread.term.id))
    }

    /// The terms that the pod's soft rules are about.
    pub fn soft_terms(&self) -> impl Iterator<Item = TermId> {
        let preferred = self.prefers.iter().map(|(term, _)| term);
        preferred.chain(&self.soft_spreads).map(|term| term.id)
    }

    /// The terms that keep two pods with these constraints apart.
    pub fn self_exclusions(&self) -> impl Iterator<Item = &TopologyTerm> {
        self.avoids.iter().map(|(term, _)| term).filter(|term| self.matches(term.id))
    }

    pub fn is_one_to_a_node(&self) -> bool {
        self.self_exclusions().any(|term| match &term.scope {
            TopologyScope::Node => true,
            TopologyScope::Label(key) => *key == HOSTNAME,
            TopologyScope::Cluster => false,
        })
    }

    pub fn may_share_a_node_with(&self, other: &Self) -> bool {
        !(self.avoids(other) || other.avoids(self))
    }

    /// Whether these changes can make a node feasible on which no capacity came free.
    pub fn may_be_helped_by(&self, changes: &TermChanges) -> bool {
        let has_changed = |id| changes.gone.contains(&id) || changes.come.contains(&id);
        self.avoids.iter().any(|(term, _)| changes.gone.contains(&term.id))
            || self.requires.iter().any(|term| has_changed(term.id))
            || self.spreads.iter().any(|spread| changes.nodes || has_changed(spread.term.id))
            || (changes.storage && self.depends_on_storage())
    }
}
