//! Finds the bundles that are lost, and ends standoffs among groups under repair.

use std::cmp::Reverse;
use std::fmt;

use itertools::Itertools;

use super::ledger::Holder;
use super::nodes::NodeId;
use super::rules::Mismatch;
use super::trial::Horizon;
use super::waiting::Work;
use super::{BundleId, Decision, Engine, GroupId, Name, Surrender};
use crate::api::GroupPhase;

/// How a bundle was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    NodeLost,
    KeptOff(Mismatch),
    Overbooked,
    /// By a pod that Berth did not place.
    Taken,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeLost | Self::KeptOff(Mismatch::Lost) => write!(f, "the node is lost"),
            Self::KeptOff(Mismatch::Cordon) => write!(f, "the node is cordoned"),
            Self::KeptOff(Mismatch::Labels | Mismatch::Volume | Mismatch::Far) => {
                write!(f, "the node's labels no longer match")
            }
            Self::KeptOff(Mismatch::Taint(key)) => write!(f, "the node has the taint {key}"),
            Self::Overbooked => write!(f, "the node no longer has the room"),
            Self::Taken => write!(f, "another scheduler's pod has taken the room"),
        }
    }
}

impl Engine {
    pub(super) fn drop_lost_bundles(&mut self) {
        let mut losses = Vec::new();
        while let Some(node) = self.chores.nodes_to_check.pop_first() {
            if self.ledger.nodes().get(node).is_some() {
                self.check_node(node, &mut losses);
                self.ledger.forget_if_unused(node);
            }
        }
        losses.sort();
        for (count, &(group, node, loss)) in losses.iter().dedup_with_count() {
            self.decisions.push(Decision::BundlesLost { group, node, count, loss });
        }
        for group in losses.iter().map(|loss| loss.0).dedup() {
            self.unsettle(group);
        }
    }

    fn check_node(&mut self, node: NodeId, losses: &mut Vec<(GroupId, Name, Loss)>) {
        let is_overbooked = |engine: &Self| engine.ledger.unoccupied(node).iter().any(|e| e.1 < 0);
        let mut bundles = Vec::new();
        for holder in self.ledger.holders_on(node).collect_vec() {
            match holder {
                Holder::Pod(pod) if is_overbooked(self) => drop(self.withdraw_if_unsent(pod)),
                Holder::Bundle(group, bundle) => bundles.push((group, bundle)),
                _ => {}
            }
        }
        // Where records overbook, the later one yields.
        bundles.sort_by_key(|&(group, bundle)| Reverse((self.seniority(group), bundle)));
        for (group, bundle) in bundles {
            if let Some(loss) = self.loss_of(group, bundle, node) {
                losses.push((group, self.ledger.nodes()[node].name, loss));
                self.drop_bundle(group, bundle);
            }
        }
    }

    fn loss_of(&self, group: GroupId, id: BundleId, node_id: NodeId) -> Option<Loss> {
        let (group, node) = (&self.groups[&group], &self.ledger.nodes()[node_id]);
        let Some(facts) = &node.facts else { return Some(Loss::NodeLost) };
        if !group.bundles[&id].members.is_empty() {
            return None;
        }
        let shape = &group.facts.kinds[id.kind].shape;
        let mut free = self.ledger.unoccupied(node_id);
        for holder in self.ledger.holders_on(node_id).filter(|h| matches!(h, Holder::Vacated(..))) {
            if let Some(vacated) = self.ledger.hold(holder) {
                free += &*vacated.room;
            }
        }
        let is_overbooked = shape.size().iter().any(|(name, _)| free.get(name) < 0);
        let kept_off = shape.rules().lasting_mismatch(node.name, facts).map(Loss::KeptOff);
        let is_foreign =
            |holder| matches!(holder, Holder::Pod(pod) if self.pods[&pod].facts.work.is_none());
        kept_off.or(is_overbooked.then(|| {
            if self.ledger.holders_on(node_id).any(is_foreign) {
                Loss::Taken
            } else {
                Loss::Overbooked
            }
        }))
    }

    /// After a group has lost bundles, no more of its members are bound until it is whole again.
    pub(super) fn unsettle(&mut self, id: GroupId) {
        self.groups.entry(id).and_modify(|group| group.is_growing = false);
        for member in self.members_of(&self.groups[&id]).collect_vec() {
            self.withdraw_if_unsent(member);
        }
        self.refresh_members(id);
        self.review_group(id);
    }

    /// Where groups under repair each hold what another needs, later ones give way to the earliest.
    pub(super) fn break_standoff(&mut self) {
        let repairing = self.groups.iter().filter(|(_, group)| group.is_under_repair());
        let mut stuck =
            repairing.map(|(&id, _)| id).sorted_by_key(|&id| self.seniority(id)).collect_vec();
        if stuck.len() < 2 {
            return;
        }
        let mut spent = 0;

        stuck.retain(|&group| !self.could_mend(group, &[], &mut spent));
        // One that the others' room would not mend waits for something else, and is no part of it.
        loop {
            let before = stuck.clone();
            stuck.retain(|&group| self.could_mend(group, &before, &mut spent));
            if stuck.len() == before.len() {
                break;
            }
        }
        let mut victims = stuck.get(1..).unwrap_or_default().to_vec();
        for spared in victims.clone() {
            let others = victims.iter().copied().filter(|&group| group != spared).collect_vec();
            if self.could_mend(stuck[0], &others, &mut spent) {
                victims = others;
            }
        }
        self.spent += spent;
        for victim in victims {
            self.decisions.push(Decision::GaveUp(victim, Surrender::Standoff));
            self.give_up(victim, GroupPhase::Pending);
        }
    }

    /// Whether a group could be made whole if these others held nothing.
    fn could_mend(&self, id: GroupId, without: &[GroupId], spent: &mut u64) -> bool {
        let mut trial = self.trial(Horizon::Soon);
        trial.own_claims = self.claims.book_of(Work::Group(id));
        let others = without.iter().filter(|&&other| other != id);
        others.flat_map(|&other| self.holders_of(other)).for_each(|holder| trial.lift(holder));
        let options = self.groups[&id].tenure.map(|tenure| self.options_in(tenure.queue, id));
        let mut demands = options.into_iter().flat_map(|options| options.demands);
        demands.any(|demand| trial.try_placing(&demand, spent).is_some())
    }

    /// Lower for a group that was reserved earlier.
    fn seniority(&self, id: GroupId) -> impl Ord + use<> {
        let group = &self.groups[&id];
        (group.tenure.map(|tenure| tenure.since), group.facts.created, id)
    }
}
