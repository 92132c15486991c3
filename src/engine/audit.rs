//! Recounts the ledger from the pods and groups. Tests run it after every event.

use std::collections::BTreeMap;

use super::standing::At;
use super::{Engine, Name, Resources};

impl Engine {
    /// The first way in which the running totals differ from a recount.
    pub fn audit(&self) -> Result<(), String> {
        let nodes = self.ledger.nodes();
        let mut holds: Vec<(Name, Option<Name>, Resources)> = Vec::new();
        let mut seated: BTreeMap<_, Resources> = BTreeMap::new();
        for pod in self.pods.values() {
            if let At::Node { node, seat, .. } = pod.standing.at {
                holds.push((node, pod.standing.queue, pod.facts.shape.size().clone()));
                seat.into_iter()
                    .for_each(|seat| *seated.entry(seat).or_default() += pod.facts.shape.size());
            }
        }
        for (&id, group) in &self.groups {
            for (&bundle_id, bundle) in &group.bundles {
                let used = seated.remove(&(id, bundle_id)).unwrap_or_default();
                let idle = group.facts.kinds[bundle_id.kind].shape.size().beyond(&used);
                holds.push((
                    nodes[bundle.node].name,
                    group.tenure.map(|tenure| tenure.queue),
                    idle,
                ));
            }
        }
        for hold in self.vacated_holders().filter_map(|holder| self.ledger.hold(holder)) {
            holds.push((nodes[hold.node].name, hold.queue, hold.room.clone()));
        }
        if let Some(seat) = seated.keys().next() {
            return Err(format!("a pod sits in {seat:?}, which is not placed"));
        }

        let mut free: BTreeMap<Name, Resources> = BTreeMap::new();
        let mut used: BTreeMap<(Name, Option<Name>), Resources> = BTreeMap::new();
        for (_, node, facts) in nodes.live() {
            *free.entry(node.name).or_default() += &facts.allocatable;
        }
        for (node, queue, room) in holds {
            *free.entry(node).or_default() -= &room;
            let partition = nodes.find(node).and_then(|id| nodes[id].partition());
            if let Some((queue, partition)) = queue.zip(partition) {
                *used.entry((queue, None)).or_default() += &room;
                *used.entry((queue, Some(partition))).or_default() += &room;
            }
        }
        for (_, node) in nodes.all() {
            let recount = free.remove(&node.name).unwrap_or_default();
            if node.free != recount {
                return Err(format!(
                    "node {} has {:?} free, not {recount:?}",
                    node.name, node.free
                ));
            }
        }
        used.retain(|_, used| !used.is_empty());
        let booked = self.ledger.all_usage().flat_map(|(queue, usage)| {
            let by_partition =
                usage.by_partition.iter().map(move |(&p, used)| ((queue, Some(p)), used.clone()));
            by_partition.chain([((queue, None), usage.total.clone())])
        });
        let booked: BTreeMap<_, _> = booked.collect();
        if booked == used { Ok(()) } else { Err(format!("queues use {booked:?}, not {used:?}")) }
    }
}
