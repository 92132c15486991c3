//! Finds a volume for a claim that waits for its first consumer: a static one, or else a new one.

use kube::core::SelectorExt;

use super::{ClaimFacts, Storage, VolumeFacts};
use crate::api::NodeOperator;
use crate::engine::nodes::Node;
use crate::engine::{Key, Name, PodId, Text};

#[derive(Clone, Debug, PartialEq)]
pub enum Supply {
    Volume(Text),
    /// To be provisioned for this node.
    Provision(Name),
}

impl Supply {
    pub fn volume(&self) -> Option<&Text> {
        if let Self::Volume(name) = self { Some(name) } else { None }
    }
}

/// A class, and a label that a node must have to reach a volume. It spares a look at all volumes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Stock(Name, Option<(Name, Name)>);

impl Stock {
    pub fn of(volume: &VolumeFacts) -> Self {
        let label = volume.site.affinity.as_ref().and_then(|affinity| {
            let [term] = &affinity.node_selector_terms[..] else { return None };
            term.match_expressions.iter().find_map(|test| match (test.operator, &test.values[..]) {
                (NodeOperator::In, [value]) => Some((Name::from(&test.key), Name::from(value))),
                _ => None,
            })
        });
        Self(volume.terms.class, label)
    }
}

impl Storage {
    /// What the claims get if their pod goes to this node, beyond what is `promised` already. None
    /// if one gets nothing.
    pub fn supplies(
        &self,
        claims: &[Key],
        node: &Node,
        promised: &[(Key, Supply)],
    ) -> Option<Vec<(Key, Supply)>> {
        let mut chosen: Vec<(Key, Supply)> = Vec::new();
        for key in claims {
            let earlier = || promised.iter().chain(&chosen);
            let own = earlier().find(|(claim, _)| claim == key).map(|(_, supply)| supply);
            if let Some(supply) = own.or(self.assumed.get(key).map(|(supply, _)| supply)) {
                self.reaches(key, supply, node).then_some(())?;
                continue;
            }
            let free = self.static_volumes(key, node).map(|name| Supply::Volume(name.clone()));
            let mut free = free.filter(|supply| earlier().all(|(_, taken)| taken != supply));
            let provision =
                || self.can_provision(key, node).then_some(Supply::Provision(node.name));
            let supply = free.next().or_else(provision)?;
            drop(free);
            chosen.push((key.clone(), supply));
        }
        Some(chosen)
    }

    /// The available ones that suit a claim on a node, the smallest first.
    pub fn static_volumes<'a>(
        &'a self,
        key: &Key,
        node: &'a Node,
    ) -> impl Iterator<Item = &'a Text> + use<'a> {
        let both = self.claims.get_key_value(key).zip(node.facts.as_ref());
        both.into_iter().flat_map(move |((own, ClaimFacts { terms, selector, .. }), facts)| {
            let labels = facts.labels.iter().copied().map(Some).chain([None]);
            let stocks = labels.filter_map(|label| self.available.get(&Stock(terms.class, label)));
            let names = itertools::kmerge(stocks).map(|(_, name)| name);
            names.filter(move |&name| {
                let volume = &self.volumes[name];
                terms.is_met_by(&volume.terms)
                    && selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
                    && volume.site.includes(node.name, facts)
                    && !self.assumed_volumes.contains_key(name)
                    && self.counted_on.get(name).is_none_or(|(_, claim)| claim == own)
            })
        })
    }

    pub fn can_provision(&self, key: &Key, node: &Node) -> bool {
        let Some((claim, facts)) = self.claims.get(key).zip(node.facts.as_ref()) else {
            return false;
        };
        let has_capacity = |driver| {
            !self.drivers_with_capacity.contains(&driver)
                || self.capacities.values().any(|capacity| {
                    capacity.class == claim.terms.class
                        && capacity.largest_volume >= claim.terms.size
                        && capacity.nodes.includes(node.name, facts)
                })
        };
        self.classes.get(&claim.terms.class).is_some_and(|class| {
            class.topologies.includes(node.name, facts)
                && class.provisioner.is_some_and(has_capacity)
        })
    }

    /// Whether a pod on this node can use what was chosen for another that shares its claim.
    fn reaches(&self, key: &Key, supply: &Supply, node: &Node) -> bool {
        match supply {
            Supply::Volume(name) => (self.volumes.get(name).zip(node.facts.as_ref()))
                .is_some_and(|(volume, facts)| volume.site.includes(node.name, facts)),
            Supply::Provision(first) => {
                let is_for_many = |claim: &ClaimFacts| {
                    claim.terms.allows("ReadWriteMany") || claim.terms.allows("ReadOnlyMany")
                };
                *first == node.name
                    || (self.claims.get(key).is_some_and(is_for_many)
                        && self.can_provision(key, node))
            }
        }
    }

    pub(super) fn assume(&mut self, claim: Key, supply: Supply, pod: PodId) {
        if let Supply::Volume(name) = &supply {
            self.assumed_volumes.insert(name.clone(), claim.clone());
        }
        self.assumed.insert(claim, (supply, pod));
    }

    /// False once the cluster shows it, or shows that it cannot be.
    pub(super) fn is_still_assumed(&self, claim: &Key) -> bool {
        let is_possible = self.assumed.get(claim).is_some_and(|(supply, _)| match supply {
            Supply::Volume(name) => {
                self.volumes.get(name).is_some_and(|v| v.is_available && v.claim.is_none())
            }
            Supply::Provision(_) => true,
        });
        is_possible && self.claims.contains_key(claim) && !self.is_under_way(claim)
    }

    pub(super) fn drop_assumption(&mut self, claim: &Key) {
        if let Some((Supply::Volume(name), _)) = self.assumed.remove(claim) {
            self.assumed_volumes.remove(&name);
        }
    }
}
