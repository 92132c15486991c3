//! What becomes of members that run where their bundle is not.

use std::collections::BTreeSet;
use std::mem::take;

use itertools::Itertools;

use super::group::Group;
use super::ledger::{Freed, Hold, Holder};
use super::nodes::NodeId;
use super::pods::Pod;
use super::standing::At;
use super::trial::Horizon;
use super::waiting::Work;
use super::{BundleId, Decision, Engine, GroupId, PodId};

impl Engine {
    /// A member whose node returns before the repair, that was spared, or whose count is raised again
    /// brings its bundle back, once there is room for all of it.
    pub(super) fn settle_strays(&mut self) {
        let mut mended = Vec::new();
        for pod in take(&mut self.chores.strays) {
            self.refresh(pod);
            if self.removal(pod).is_some() {
                self.decisions.push(Decision::Remove(pod));
            } else if let Some((group, bundle, node)) = self.stray(pod) {
                if self.has_room_to_return(group, bundle, node) {
                    self.place_bundle(group, bundle, node);
                    // Until it is seated it counts twice, against the next stray.
                    self.refresh(pod);
                    self.chores.nodes_to_check.insert(node);
                    mended.push(group);
                } else {
                    self.chores.strays_short_of_room.insert(pod);
                }
            }
        }
        for group in mended.into_iter().unique() {
            self.dismiss(Work::Group(group));
            self.refresh_members(group);
            self.review_group(group);
        }
    }

    /// They go before any turn, in which their bundle might be placed elsewhere.
    pub(super) fn settle_strays_for(&mut self, freed: &Freed) {
        let is_helped = |hold: &Hold| {
            let mut limiting = hold.queue.into_iter().flat_map(|queue| self.queues.limiting(queue));
            hold.node.is_some_and(|node| freed.nodes.contains(&node))
                || limiting.any(|queue| freed.queues.contains(&queue))
        };
        let waiting = &mut self.chores.strays_short_of_room;
        let helped =
            waiting.extract_if(.., |&pod| self.ledger.hold(Holder::Pod(pod)).is_none_or(is_helped));
        self.chores.strays.extend(helped);
        self.settle_strays();
    }

    /// Those that running members will bring back when there is room.
    pub(super) fn awaited_bundles(&self, group: &Group) -> BTreeSet<BundleId> {
        let waiting = self.chores.strays_short_of_room.iter().filter_map(|pod| self.pods.get(pod));
        let own = waiting.filter(|pod| pod.standing.group.as_ref() == Some(&group.facts.key));
        own.filter_map(|pod| Some(self.bound_into(pod)?.1)).collect()
    }

    /// Other work may have been given the part of a bundle that its members left idle.
    fn has_room_to_return(&self, id: GroupId, bundle: BundleId, node: NodeId) -> bool {
        let (group, mut trial) = (&self.groups[&id], self.trial(Horizon::Now));
        trial.own_claims = self.claims.book_of(Work::Group(id));
        let mut idle = group.facts.kinds[bundle.kind].shape.size().clone();
        for holder in self.ledger.holders_on(node) {
            match holder {
                Holder::Pod(pod) if self.bound_into(&self.pods[&pod]) == Some((id, bundle)) => {
                    idle = idle.beyond(self.pods[&pod].facts.shape.size());
                }
                // The status that records the return gives these up.
                Holder::Vacated(owner, _) if owner == id => trial.lift(holder),
                _ => {}
            }
        }
        let hold = Hold {
            node: Some(node),
            room: idle.into(),
            queue: group.tenure.map(|tenure| tenure.queue),
            ending: group.ending,
            profiles: Box::default(),
        };
        trial.covers(&self.ledger.book_of([&hold]))
    }

    /// The recorded bundle and the node of a member that runs where that bundle is not.
    fn stray(&self, id: PodId) -> Option<(GroupId, BundleId, NodeId)> {
        let pod = self.pods.get(&id).filter(|pod| !pod.facts.terminating)?;
        let At::Node { node, is_live: true, seat: None, .. } = pod.standing.at else { return None };
        let (group, bundle) = self.bound_into(pod)?;
        let node = self.ledger.nodes().find(&node)?;
        self.groups[&group].may_have(bundle).then_some((group, bundle, node))
    }

    fn bound_into(&self, pod: &Pod) -> Option<(GroupId, BundleId)> {
        self.recorded_bundle(pod.facts.key.namespace, pod.record()?)
    }
}
