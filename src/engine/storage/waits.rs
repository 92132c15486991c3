//! A planned pod keeps its room while its claims are being bound, and so does its gang, for a while.

use std::mem::take;
use std::time::Duration;

use itertools::Itertools;

use super::{Hitch, Supply};
use crate::api::GroupPhase;
use crate::engine::standing::At;
use crate::engine::{
    Decision, Engine, GroupId, Key, Name, PodFacts, PodId, Reason, Surrender, Time,
};

/// After this the room goes to others, and the work waits for its claims without any.
const ROOM_IS_KEPT_FOR: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct VolumeWait {
    deadline: Time,
    group: Option<Key>,
    /// False for a member that was found waiting at a restart.
    had_plan: bool,
}

impl Engine {
    /// For a pod that gets this node. Returns false if a claim would get no volume there.
    pub(in crate::engine) fn choose_volumes(&mut self, id: PodId, node: Name) -> bool {
        let Some(profile) = self.pods[&id].facts.shape.profile() else { return true };
        let nodes = self.ledger.nodes();
        let supplies = nodes
            .find(&node)
            .and_then(|n| self.storage.supplies(&profile.open_claims, &nodes[n], &[]));
        let Some(supplies) = supplies else { return false };
        for (claim, supply) in supplies {
            self.review_users_of(&claim);
            self.storage.assume(claim.clone(), supply, id);
            self.decisions.push(Decision::Supply(claim));
        }
        true
    }

    /// What is yet to be written for a claim, and the group whose status must be written first.
    pub fn supply(&self, claim: &Key) -> Option<(&Supply, Option<GroupId>)> {
        let (supply, pod) = self.storage.assumed.get(claim)?;
        Some((supply, self.planned_binding(*pod)?.2))
    }

    /// The pod for which something was chosen for a claim.
    pub fn first_consumer(&self, claim: &Key) -> Option<PodId> {
        self.storage.assumed.get(claim).map(|(_, pod)| *pod)
    }

    /// Whether something has been chosen for every claim of a planned pod.
    pub(in crate::engine) fn has_volumes_chosen(&self, pod: &PodFacts) -> bool {
        pod.shape.profile().is_none_or(|profile| {
            matches!(profile.hitch, None | Some((Hitch::Binding, _)))
                && profile.open_claims.iter().all(|claim| self.storage.assumed.contains_key(claim))
        })
    }

    /// Why a planned pod may not be bound yet. A gang that has not started waits as one.
    pub fn volume_wait(&self, id: PodId) -> Option<Reason> {
        if self.awaiting_volumes.is_empty() {
            return None;
        }
        let pod = self.pods.get(&id).filter(|pod| pod.is_planned_and_unsent())?;
        claim_under_way(&pod.facts).or_else(|| {
            let group = pod.standing.group.as_ref()?;
            self.member_awaiting_volumes(group).filter(|_| !self.has_started(group))
        })
    }

    pub(in crate::engine) fn member_awaiting_volumes(&self, group: &Key) -> Option<Reason> {
        let (id, _) =
            self.awaiting_volumes.iter().find(|(_, wait)| wait.group.as_ref() == Some(group))?;
        let member = &self.pods.get(id)?.facts;
        Some(Reason::MemberWaits(member.key.name.clone(), Box::new(claim_under_way(member)?)))
    }

    /// Follows up on pods whose claims or plans have changed.
    pub(in crate::engine) fn review_volumes(&mut self) {
        while !self.chores.pods_with_claims.is_empty() {
            let pods = take(&mut self.chores.pods_with_claims);
            self.drop_orphaned_assumptions();
            for id in pods {
                self.reprofile(id);
                self.track_wait(id);
            }
        }
    }

    pub(in crate::engine) fn next_volume_deadline(&self) -> Option<Time> {
        self.awaiting_volumes.values().map(|wait| wait.deadline).min()
    }

    pub(in crate::engine) fn end_overdue_volume_waits(&mut self) {
        let overdue = self.awaiting_volumes.extract_if(.., |_, wait| wait.deadline <= self.now);
        for (id, _) in overdue.collect_vec() {
            match self.unstarted_group_of(id) {
                Some(group) => {
                    self.decisions.push(Decision::GaveUp(group, Surrender::VolumesOverdue));
                    self.give_up(group, GroupPhase::Pending);
                }
                None => drop(self.withdraw_if_unsent(id)),
            }
        }
    }

    fn drop_orphaned_assumptions(&mut self) {
        let orphans = self
            .storage
            .assumed
            .iter()
            .filter(|(_, (_, pod))| self.planned_binding(*pod).is_none());
        for claim in orphans.map(|(claim, _)| claim.clone()).collect_vec() {
            self.storage.drop_assumption(&claim);
            self.ledger.freed.stir.storage = true;
            self.review_users_of(&claim);
        }
    }

    fn track_wait(&mut self, id: PodId) {
        let waits = self.pods.get(&id).is_some_and(|pod| {
            let is_aside =
                matches!(&pod.standing.at, At::Aside(why) if matches!(**why, Reason::Claim(..)));
            claim_under_way(&pod.facts).is_some()
                && (pod.is_planned_and_unsent()
                    || (is_aside && self.unstarted_group_of(id).is_some()))
        });
        if waits {
            let (deadline, group) = (self.now + ROOM_IS_KEPT_FOR, self.group_of(id).cloned());
            let had_plan = self.planned_binding(id).is_some();
            self.awaiting_volumes.entry(id).or_insert(VolumeWait { deadline, group, had_plan });
        } else if let Some(VolumeWait { group, had_plan, .. }) = self.awaiting_volumes.remove(&id) {
            // Its volume is not where it was planned to be, and the others must not start without it.
            let is_unseated = had_plan && self.planned_binding(id).is_none();
            if let Some(gang) = self.unstarted_group_of(id).filter(|_| is_unseated) {
                self.decisions.push(Decision::GaveUp(gang, Surrender::VolumesElsewhere));
                return self.give_up(gang, GroupPhase::Pending);
            }
            let ready = group.filter(|group| self.member_awaiting_volumes(group).is_none());
            let members = ready.and_then(|group| self.roster.by_group.get(&group));
            let pods = members.into_iter().flatten().copied().chain([id]);
            let due =
                pods.filter(|id| self.pods.get(id).is_some_and(|pod| pod.is_planned_and_unsent()));
            self.decisions.extend(due.map(Decision::Bind));
        }
    }

    /// One that holds room.
    fn unstarted_group_of(&self, id: PodId) -> Option<GroupId> {
        let key = self.group_of(id).filter(|key| !self.has_started(key))?;
        self.group_ids.get(key).copied().filter(|id| self.groups[id].tenure.is_some())
    }

    fn has_started(&self, group: &Key) -> bool {
        let mut members =
            self.roster.by_group.get(group).into_iter().flatten().map(|id| &self.pods[id]);
        members
            .any(|pod| matches!(pod.standing.at, At::Node { .. }) && !pod.is_planned_and_unsent())
    }
}

fn claim_under_way(pod: &PodFacts) -> Option<Reason> {
    let (hitch, claim) = pod.shape.profile()?.hitch.clone()?;
    (hitch == Hitch::Binding).then_some(Reason::Claim(claim, hitch))
}
