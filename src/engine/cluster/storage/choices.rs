//! Finds a volume for a claim that waits for its first consumer: a static one, or else a new one.

use std::collections::BTreeMap;
use std::hash::Hash;

use itertools::Itertools;
use kube::core::SelectorExt;

use super::Storage;
use crate::api::NodeOperator;
use crate::engine::cluster::ledger::Hold;
use crate::engine::cluster::nodes::{Node, Nodes};
use crate::engine::model::{
    ClaimFacts, ClaimProblem, Key, Name, NominationId, PodFacts, PodId, Text, VolumeChoice,
    VolumeFacts,
};

/// A StorageClass, and a label that a node must have to reach a volume. Available volumes are indexed
/// by it, so that a search need not look at all of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VolumePool(Name, Option<(Name, Name)>);

impl VolumePool {
    pub fn of(volume: &VolumeFacts) -> Self {
        let label = volume.topology.affinity.as_ref().and_then(|affinity| {
            let [term] = &affinity.node_selector_terms[..] else { return None };
            term.match_expressions.iter().find_map(|test| match (test.operator, &test.values[..]) {
                (NodeOperator::In, [value]) => Some((Name::from(&test.key), Name::from(value))),
                _ => None,
            })
        });
        Self(volume.terms.class.clone(), label)
    }
}

impl Storage {
    /// What the claims get if their pod goes to this node, beyond the choices that are `promised` to
    /// other pods already. None if some claim gets nothing.
    pub fn choose(
        &self,
        claims: &[Key],
        node: &Node,
        promised: &[(Key, VolumeChoice)],
    ) -> Option<Vec<(Key, VolumeChoice)>> {
        let mut chosen: Vec<(Key, VolumeChoice)> = Vec::new();
        for key in claims {
            let earlier = || promised.iter().chain(&chosen);
            let own = earlier().find(|(claim, _)| claim == key).map(|(_, choice)| choice);
            if let Some(choice) = own.or(self.assumed.get(key).map(|(choice, _)| choice)) {
                self.reaches(key, choice, node).then_some(())?;
                continue;
            }
            let choice = self
                .static_volumes(key, node)
                .map(|name| VolumeChoice::Volume(name.clone()))
                .find(|choice| earlier().all(|(_, taken)| taken != choice))
                .or_else(|| {
                    self.can_provision(key, node)
                        .then(|| VolumeChoice::Provision(node.name().clone()))
                })?;
            chosen.push((key.clone(), choice));
        }
        Some(chosen)
    }

    /// The available volumes that suit a claim on a node, the smallest first.
    pub fn static_volumes<'a>(
        &'a self,
        key: &Key,
        node: &'a Node,
    ) -> impl Iterator<Item = &'a Text> + use<'a> {
        let both = self.claims.get_key_value(key).zip(node.facts());
        both.into_iter().flat_map(move |((own, ClaimFacts { terms, selector, .. }), facts)| {
            let labels = facts.labels.iter().cloned().map(Some).chain([None]);
            let pools = labels
                .filter_map(|label| self.available.get(&VolumePool(terms.class.clone(), label)));
            let names = itertools::kmerge(pools).map(|(_, name)| name);
            names.filter(move |&name| {
                let volume = &self.volumes[name];
                terms.is_met_by(&volume.terms)
                    && selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
                    && volume.topology.includes(node.name(), facts)
                    && !self.assumed_volumes.contains_key(name)
                    && self.nominated_volumes.get(name).is_none_or(|(_, claim)| claim == own)
            })
        })
    }

    pub fn can_provision(&self, key: &Key, node: &Node) -> bool {
        let Some((claim, facts)) = self.claims.get(key).zip(node.facts()) else { return false };
        let has_capacity = |driver| {
            !self.drivers_with_capacity.contains(driver)
                || self.capacities.values().any(|capacity| {
                    capacity.class == claim.terms.class
                        && capacity.largest_volume >= claim.terms.size
                        && capacity.nodes.includes(node.name(), facts)
                })
        };
        self.classes.get(&claim.terms.class).is_some_and(|class| {
            class.topologies.includes(node.name(), facts)
                && class.provisioner.as_ref().is_some_and(has_capacity)
        })
    }

    /// Whether a pod on this node can use what was chosen for another pod with the same claim.
    fn reaches(&self, key: &Key, choice: &VolumeChoice, node: &Node) -> bool {
        match choice {
            VolumeChoice::Volume(name) => (self.volumes.get(name).zip(node.facts()))
                .is_some_and(|(volume, facts)| volume.topology.includes(node.name(), facts)),
            VolumeChoice::Provision(first) => {
                let is_for_many = |claim: &ClaimFacts| {
                    claim.terms.allows("ReadWriteMany") || claim.terms.allows("ReadOnlyMany")
                };
                first == node.name()
                    || (self.claims.get(key).is_some_and(is_for_many)
                        && self.can_provision(key, node))
            }
        }
    }

    /// What has been chosen for each claim and is not yet shown by the watch, with the pod it is for.
    pub fn assumed(&self) -> &BTreeMap<Key, (VolumeChoice, PodId)> {
        &self.assumed
    }

    /// Whether something has been chosen for every claim of a planned pod.
    pub fn has_volumes_chosen(&self, pod: &PodFacts) -> bool {
        pod.shape.profile().is_none_or(|profile| {
            matches!(profile.claim_problem, None | Some((ClaimProblem::Binding, _)))
                && profile.open_claims.iter().all(|claim| self.assumed.contains_key(claim))
        })
    }

    pub fn assume(&mut self, claim: Key, choice: VolumeChoice, pod: PodId) {
        self.assumed_volumes.extend(choice.volume().map(|name| (name.clone(), claim.clone())));
        self.assumed.insert(claim, (choice, pod));
    }

    /// False once the watch shows the choice for this claim, or shows that it cannot be made.
    pub fn is_still_assumed(&self, claim: &Key) -> bool {
        let is_possible = self.assumed.get(claim).is_some_and(|(choice, _)| match choice {
            VolumeChoice::Volume(name) => {
                self.volumes.get(name).is_some_and(|own| own.is_available && own.claim.is_none())
            }
            VolumeChoice::Provision(_) => true,
        });
        is_possible && self.claims.contains_key(claim) && !self.is_under_way(claim)
    }

    pub fn drop_assumption(&mut self, claim: &Key) {
        if let Some((VolumeChoice::Volume(name), _)) = self.assumed.remove(claim) {
            self.assumed_volumes.remove(&name);
        }
    }

    /// Keeps static volumes for the pods that a nomination's holds are for.
    pub fn reserve_volumes(&mut self, id: NominationId, holds: &[Hold], nodes: &Nodes) {
        let mut choices = Vec::new();
        for (pod, node) in
            holds.iter().flat_map(|hold| hold.profiles.iter().cartesian_product(hold.node))
        {
            choices
                .extend(self.choose(&pod.open_claims, &nodes[node], &choices).unwrap_or_default());
        }
        let volumes = choices
            .into_iter()
            .filter_map(|(claim, choice)| Some((choice.volume()?.clone(), (id, claim))));
        self.nominated_volumes.extend(volumes);
    }

    /// Returns whether any volume was kept for the nomination.
    pub fn release_volumes(&mut self, id: NominationId) -> bool {
        self.nominated_volumes.extract_if(|_, (own, _)| *own == id).count() > 0
    }
}
