//! The room that groups hold or want and that no pod shows, which other schedulers and autoscalers
//! therefore cannot see.

use std::mem::take;

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::ledger::Holder;
use super::{Confinement, Engine, GroupFacts, GroupId, Key, Name, Resources};

/// The part of a bundle that no member is about to use.
pub struct IdleBundle<'a> {
    pub group: &'a GroupFacts,
    pub kind: usize,
    pub index: u32,
    pub room: Resources,
}

/// What a group lacks, while it has no waiting pods to show for it.
pub struct Shortfall<'a> {
    pub id: GroupId,
    pub group: &'a GroupFacts,
    /// How many bundles of each kind.
    pub lacking: Vec<u32>,
    pub confinement: Confinement,
}

impl Engine {
    /// The nodes whose bundles have changed since this was last called.
    pub fn take_nodes_with_changed_bundles(&mut self) -> FxHashSet<Name> {
        take(&mut self.ledger.bundles_changed)
    }

    /// A member that waits for its volumes is not about to use its seat.
    pub fn idle_bundles_on(&self, node: Name) -> Vec<IdleBundle<'_>> {
        let bundles = self.holders_on(node).filter_map(|holder| {
            let Holder::Bundle(group, id) = holder else { return None };
            let group = &self.groups[&group];
            let members = group.bundles[&id].members.iter();
            let coming = members.filter(|&&pod| self.volume_wait(pod).is_none());
            let used: Resources =
                coming.flat_map(|pod| self.pods[pod].facts.shape.size().iter()).collect();
            let room = group.facts.kinds[id.kind].resources.beyond(&used).positive();
            let (kind, index) = (id.kind, id.index);
            (!room.is_empty()).then_some(IdleBundle { group: &group.facts, kind, index, room })
        });
        bundles.collect()
    }

    /// Whether a pod is about to be bound there, or may be once a group's status has let go of room.
    pub fn expects_binding_on(&self, node: Name) -> bool {
        self.holders_on(node).any(|holder| match holder {
            Holder::Pod(id) => {
                self.pods[&id].facts.node.is_none() && self.volume_wait(id).is_none()
            }
            other => matches!(other, Holder::Vacated(..)),
        })
    }

    pub fn shortfall(&self, key: &Key) -> Option<Shortfall<'_>> {
        let id = *self.group_ids.get(key)?;
        let group = Some(&self.groups[&id]).filter(|group| group.lines.is_empty())?;
        let confinement = self.confinement(group.facts.queue, key.namespace, Some(key));
        Some(Shortfall {
            id,
            group: &group.facts,
            lacking: group.lacking().collect_vec(),
            confinement,
        })
    }

    fn holders_on(&self, node: Name) -> impl Iterator<Item = Holder> {
        self.ledger.nodes().find(&node).into_iter().flat_map(|node| self.ledger.holders_on(node))
    }
}
