//! Finds the bundles that are lost, deals with members whose bundle has moved, and ends standoffs
//! among groups under repair.

use std::cmp::Reverse;
use std::fmt;
use std::mem::take;

use itertools::Itertools;

use super::ledger::Holder;
use super::nodes::NodeId;
use super::rules::Mismatch;
use super::search::Steps;
use super::standing::At;
use super::{BundleId, Decision, Engine, GroupId, Name, PodId};
use crate::api::GroupPhase;

/// For each trial in a standoff.
const TRIAL_STEPS: u64 = 200_000;

/// How a bundle was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    NodeLost,
    KeptOff(Mismatch),
    Overbooked,
}

/// Why a member must go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removal {
    /// Its node is back, but its bundle has been placed elsewhere.
    Replaced,
    /// Its group gave up its room.
    GaveWay,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeLost => write!(f, "the node is lost"),
            Self::KeptOff(Mismatch::Cordon) => write!(f, "the node is cordoned"),
            Self::KeptOff(Mismatch::Labels) => write!(f, "the node's labels no longer match"),
            Self::KeptOff(Mismatch::Taint(key)) => write!(f, "the node has the taint {key}"),
            Self::Overbooked => write!(f, "the node no longer has the room"),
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
        let is_overbooked =
            |engine: &Self| engine.ledger.nodes()[node].free.iter().any(|e| e.1 < 0);
        let mut bundles = Vec::new();
        for holder in self.ledger.holders_on(node).collect_vec() {
            match holder {
                Holder::Pod(pod) if is_overbooked(self) => self.withdraw_if_unsent(pod),
                Holder::Pod(_) | Holder::Vacated(..) => {}
                Holder::Bundle(group, bundle) => bundles.push((group, bundle)),
            }
        }
        // Where records overbook, the later one yields.
        bundles.sort_by_key(|&(group, bundle)| Reverse((self.seniority(group), bundle)));
        for (group, bundle) in bundles {
            let vacated =
                self.ledger.holders_on(node).filter(|holder| matches!(holder, Holder::Vacated(..)));
            let vacated = self.ledger.lift(vacated.collect_vec());
            let loss = self.loss_of(group, bundle, node);
            self.ledger.restore(vacated);
            if let Some(loss) = loss {
                losses.push((group, self.ledger.nodes()[node].name, loss));
                self.drop_bundle(group, bundle);
            }
        }
    }

    fn loss_of(&self, group: GroupId, id: BundleId, node: NodeId) -> Option<Loss> {
        let (group, node) = (&self.groups[&group], &self.ledger.nodes()[node]);
        let Some(facts) = &node.facts else { return Some(Loss::NodeLost) };
        if !group.bundles[&id].members.is_empty() {
            return None;
        }
        let shape = &group.facts.kinds[id.kind].shape;
        let is_overbooked = shape.size().iter().any(|(name, _)| node.free.get(name) < 0);
        let kept_off = shape.rules().lasting_mismatch(node.name, facts).map(Loss::KeptOff);
        kept_off.or(is_overbooked.then_some(Loss::Overbooked))
    }

    /// After a group has lost bundles, no more of its members are bound until it is whole again.
    fn unsettle(&mut self, id: GroupId) {
        for member in self.members_of(&self.groups[&id]).collect_vec() {
            self.withdraw_if_unsent(member);
        }
        self.refresh_members(id);
        self.review_group(id);
    }

    /// Why a pod must go, and the group whose status must say so first.
    pub fn removal(&self, pod: PodId) -> Option<(GroupId, Removal)> {
        let (id, bundle, _) = self.stray(pod)?;
        let group = &self.groups[&id];
        match group.tenure {
            None => Some((id, Removal::GaveWay)),
            Some(_) => group.bundles.contains_key(&bundle).then_some((id, Removal::Replaced)),
        }
    }

    /// The recorded bundle and the node of a member that runs where that bundle is not.
    fn stray(&self, id: PodId) -> Option<(GroupId, BundleId, NodeId)> {
        let pod = self.pods.get(&id).filter(|pod| !pod.facts.terminating)?;
        let At::Node { node, is_live: true, seat: None } = pod.standing.at else { return None };
        let (group, bundle) = self.recorded_bundle(pod.facts.key.namespace, pod.record()?)?;
        Some((group, bundle, self.ledger.nodes().find(node)?))
    }

    /// A member whose node returns before the repair brings its bundle back.
    pub(super) fn settle_strays(&mut self) {
        let mut mended = Vec::new();
        for pod in take(&mut self.chores.strays) {
            self.refresh(pod);
            if self.removal(pod).is_some() {
                self.decisions.push(Decision::Remove(pod));
            } else if let Some((group, bundle, node)) = self.stray(pod) {
                self.place_bundle(group, bundle, node);
                mended.push(group);
            }
        }
        for group in mended.into_iter().unique() {
            self.refresh_members(group);
            self.review_group(group);
        }
    }

    /// Where groups under repair each hold what another needs, later ones give way to the earliest.
    pub(super) fn break_standoff(&mut self) -> u64 {
        let repairing =
            self.groups.iter().filter(|(_, group)| group.phase() == GroupPhase::Repairing);
        let mut stuck =
            repairing.map(|(&id, _)| id).sorted_by_key(|&id| self.seniority(id)).collect_vec();
        if stuck.len() < 2 {
            return 1;
        }
        let mut spent = 0;
        let leaving = self.ledger.lift(self.leaving_holders());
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
        self.ledger.restore(leaving);
        for victim in victims {
            self.give_up(victim);
        }
        spent
    }

    /// Whether a group could be made whole if these others held nothing.
    fn could_mend(&mut self, id: GroupId, without: &[GroupId], spent: &mut u64) -> bool {
        let others = without.iter().filter(|&&other| other != id);
        let lifted =
            self.ledger.lift(others.flat_map(|&other| self.holders_of(other)).collect_vec());
        let group = &self.groups[&id];
        let mut steps = Steps::new(TRIAL_STEPS);
        let could = group.tenure.is_some_and(|tenure| {
            self.find_placement(&self.demand_of(group, tenure.queue), &mut steps).is_ok()
        });
        self.ledger.restore(lifted);
        *spent += steps.spent;
        could
    }

    fn holders_of(&self, id: GroupId) -> impl Iterator<Item = Holder> + '_ {
        self.groups[&id].bundles.iter().flat_map(move |(&bundle_id, bundle)| {
            bundle
                .members
                .iter()
                .map(|&pod| Holder::Pod(pod))
                .chain([Holder::Bundle(id, bundle_id)])
        })
    }

    /// Bundles that were given up, and members that have lost theirs.
    fn leaving_holders(&self) -> Vec<Holder> {
        let is_leaving = |id: &PodId| {
            let pod = &self.pods[id];
            let recorded =
                pod.record().and_then(|r| self.recorded_bundle(pod.facts.key.namespace, r));
            recorded.is_some() && matches!(pod.standing.at, At::Node { seat: None, .. })
        };
        let members = self.groups.values().flat_map(|group| self.members_of(group));
        members.filter(is_leaving).map(Holder::Pod).chain(self.vacated_holders()).collect()
    }

    pub(super) fn vacated_holders(&self) -> impl Iterator<Item = Holder> + '_ {
        self.groups.iter().flat_map(|(&id, group)| {
            (0..group.vacated).map(move |serial| Holder::Vacated(id, serial))
        })
    }

    fn give_up(&mut self, id: GroupId) {
        for bundle in self.groups[&id].bundles.keys().copied().collect_vec() {
            self.drop_bundle(id, bundle);
        }
        self.groups.entry(id).and_modify(|group| group.tenure = None);
        self.unsettle(id);
        self.settle_strays();
    }

    /// Lower for a group that was reserved earlier.
    fn seniority(&self, id: GroupId) -> impl Ord + use<> {
        let group = &self.groups[&id];
        (group.tenure.map(|tenure| tenure.since), group.facts.created, id)
    }
}
