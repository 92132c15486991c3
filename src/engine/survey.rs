//! What the room on each node is doing, and why a pod is where it is.

use itertools::Itertools;

use super::book::Account;
use super::ledger::Holder;
use super::resources::{Amount, MEMORY, Measure};
use super::standing::At;
use super::{Ending, Engine, Name, NodeFacts, PodId, Preference, Resources};

pub struct NodeSurvey<'a> {
    pub name: Name,
    pub facts: &'a NodeFacts,
    /// By pods.
    pub used: Resources,
    /// Held for pods that have not come.
    pub reserved: Resources,
    /// Free, and kept for waiting work.
    pub earmarked: Resources,
}

/// Of a pod that has its node.
pub struct Siting {
    pub node: Name,
    pub partition: Name,
    pub is_seated: bool,
    /// How many nodes its rules, its size and its queue allow, and how many there are.
    pub suitable: (usize, usize),
    pub preference: Preference,
    pub local_input: Option<Measure>,
}

impl Engine {
    pub fn survey(&self) -> impl Iterator<Item = NodeSurvey<'_>> {
        let fences = self.fences_of_all(Ending::Never);
        self.ledger.nodes().live().map(move |(id, node, facts)| {
            let [mut used, mut reserved, mut promised] = Default::default();
            for holder in self.ledger.holders_on(id) {
                let sum: &mut Resources =
                    if matches!(holder, Holder::Pod(_)) { &mut used } else { &mut reserved };
                if let Some(hold) = self.ledger.hold(holder) {
                    *sum += &*hold.room;
                }
            }
            fences.iter().for_each(|fence| promised += fence.needs.get(Account::Node(id)));
            let at_most = |amounts: &Resources, most: &Resources| {
                amounts.beyond(&amounts.beyond(&most.positive()))
            };
            // A preemptor's claim overlaps its victims.
            let reserved = at_most(&reserved, &facts.allocatable.beyond(&used));
            NodeSurvey {
                name: node.name,
                facts,
                earmarked: at_most(&promised, &node.free),
                used,
                reserved,
            }
        })
    }

    pub fn siting(&self, id: PodId) -> Option<Siting> {
        let (pod, nodes) = (self.pods.get(&id)?, self.ledger.nodes());
        let (At::Node { node, seat, .. }, work) = (&pod.standing.at, pod.facts.work.as_ref()?)
        else {
            return None;
        };
        let (shape, partitions) =
            (&pod.facts.shape, self.queues.partitions(pod.standing.queue?, nodes).0);
        let suitable = nodes.live().filter(|&(id, _, facts)| {
            partitions.contains(&facts.partition)
                && shape.size().fits_in(&facts.allocatable)
                && shape.allows(id, nodes)
        });
        let inputs = work.locality.iter().flat_map(|locality| &locality.inputs);
        let local: Option<Amount> =
            inputs.filter(|input| input.0 == *node).map(|input| input.1).sum1();
        Some(Siting {
            node: *node,
            partition: nodes[nodes.find(node)?].partition()?,
            is_seated: seat.is_some(),
            suitable: (suitable.count(), nodes.live().count()),
            preference: work.preference.clone(),
            local_input: local.map(|bytes| Measure(*MEMORY, bytes)),
        })
    }
}
