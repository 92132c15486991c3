//! The volumes of planned pods. Such a pod keeps its capacity while its claims are being bound, for volumes
//! or for devices, and a gang that has not started waits as one.

use itertools::Itertools;

use super::Cluster;
use crate::engine::model::{
    ClaimProblem, Decision, GroupId, Key, NodeId, PodId, Reason, StorageFact, VolumeChoice,
};

#[derive(Clone)]
pub struct VolumeWait {
    pub group: Option<Key>,
    /// False for a member that was found waiting at a restart.
    pub had_plan: bool,
}

impl Cluster {
    pub fn set_storage(&mut self, key: Key, fact: StorageFact) {
        let Some(claims) = self.storage.set(key, fact) else { return };
        self.ledger.note_storage_change();
        for claim in claims {
            if !self.storage.is_still_assumed(&claim) {
                self.storage.drop_assumption(&claim);
            }
            self.dirty.pods_with_claims.extend(self.storage.users_of(&claim));
        }
    }

    /// Chooses the volumes of a pod that gets this node. Returns false if a claim would get none there.
    pub(super) fn choose_volumes(&mut self, id: PodId, node: NodeId) -> bool {
        let Some(profile) = self[id].facts().shape.profile() else { return true };
        let Some(choices) = self.storage.choose(&profile.open_claims, &self.nodes()[node], &[])
        else {
            return false;
        };
        for (claim, choice) in choices {
            self.dirty.pods_with_claims.extend(self.storage.users_of(&claim));
            self.storage.assume(claim.clone(), choice, id);
            self.decide(Decision::BindVolume(claim));
        }
        true
    }

    /// What is yet to be written for a claim, and the group whose status must be written first.
    pub fn volume_choice(&self, claim: &Key) -> Option<(&VolumeChoice, Option<GroupId>)> {
        let (choice, pod) = self.storage.assumed().get(claim)?;
        Some((choice, self.planned_binding(*pod)?.2))
    }

    /// The pod for whose sake a volume was chosen for a claim.
    pub fn first_consumer(&self, claim: &Key) -> Option<PodId> {
        self.storage.assumed().get(claim).map(|(_, pod)| *pod)
    }

    /// Drops the volume choices whose pod no longer has a planned binding.
    pub fn drop_orphaned_volume_choices(&mut self) {
        let assumed = self.storage.assumed().iter();
        let orphans = assumed.filter(|(_, (_, pod))| self.planned_binding(*pod).is_none());
        for claim in orphans.map(|(claim, _)| claim.clone()).collect_vec() {
            self.storage.drop_assumption(&claim);
            self.ledger.note_storage_change();
            self.dirty.pods_with_claims.extend(self.storage.users_of(&claim));
        }
    }

    /// Notes that a pod waits for its volumes. Returns whether that is new.
    pub fn begin_volume_wait(&mut self, id: PodId) -> bool {
        let is_new = !self.volume_waits.contains_key(&id);
        if is_new {
            let had_plan = self.planned_binding(id).is_some();
            self.volume_waits
                .insert(id, VolumeWait { group: self.group_of(id).cloned(), had_plan });
        }
        is_new
    }

    pub fn end_volume_wait(&mut self, id: PodId) -> Option<VolumeWait> {
        self.volume_waits.remove(&id)
    }

    /// Why a planned pod may not be bound yet.
    pub fn volume_wait(&self, id: PodId) -> Option<Reason> {
        if self.volume_waits.is_empty() {
            return None;
        }
        let pod = self.pod(id).filter(|pod| pod.is_planned_and_unsent())?;
        self.claim_being_bound(id).or_else(|| {
            let group = pod.state().group.as_ref()?;
            self.member_awaiting_volumes(group).filter(|_| !self.has_started(group))
        })
    }

    pub fn member_awaiting_volumes(&self, group: &Key) -> Option<Reason> {
        let (&id, _) =
            self.volume_waits.iter().find(|(_, wait)| wait.group.as_ref() == Some(group))?;
        let reason = Box::new(self.claim_being_bound(id)?);
        Some(Reason::MemberWaits(self[id].facts().key.name.clone(), reason))
    }

    /// A pod's reason for waiting, if its gravest claim problem is that a binding is under way.
    pub fn claim_being_bound(&self, id: PodId) -> Option<Reason> {
        match self.shape_of(id)?.profile().and_then(|own| own.claim_problem.clone()) {
            Some((problem, claim)) => {
                (problem == ClaimProblem::Binding).then_some(Reason::Claim(claim, problem))
            }
            None => self.device_wait(id),
        }
    }

    /// Whether the binding of some member of a group has been sent.
    pub fn has_started(&self, group: &Key) -> bool {
        let mut members = self.pod_index.members_of(group).map(|id| &self[id]);
        members.any(|pod| pod.state().node().is_some() && !pod.is_planned_and_unsent())
    }
}
