//! Implicit groups: the PlacementGroups that Berth creates for gangs. One is created once its gang has
//! enough pods, made again if it no longer suits them before it starts, and deleted when they have ended.

use serde_json::json;

use super::gang::{Gang, GangId};
use super::owner::{Owner, OwnerKind, Proposal, invalid};
use crate::api::names::{annotation, label};
use crate::api::{GroupPhase, PlacementGroup, PlacementGroupSpec};
use crate::control::outbox::Next;
use crate::control::{Control, Outcome, Write, WriteKey};
use crate::engine::{
    GroupId, Key, OwnerFacts, PodId, Reason, Text, Time, holds_spare_bundles, report,
};
use crate::translate::group::facts_of_proposal;
use crate::translate::member::Member;
use crate::translate::objects::{Kind, Meta};
use crate::translate::pod_group::Guess;
use crate::translate::stand_in::reference_to;

/// What the object of an implicit group records.
pub struct ImplicitGroup {
    spec: PlacementGroupSpec,
    /// The Job that is the whole gang.
    pub job: Option<Text>,
    /// The pod of an admitted Job, as it is stored.
    pub(super) stand_in: Option<Text>,
}

impl ImplicitGroup {
    /// None for a group that Berth has not made from pods.
    pub fn read(metadata: &Meta, spec: Option<&PlacementGroupSpec>) -> Option<Self> {
        metadata.label(label::MADE_FROM_PODS).map(|_| Self {
            spec: spec.cloned().unwrap_or_default(),
            job: metadata.batch_job(),
            stand_in: metadata.annotation(annotation::STAND_IN).map(Text::from),
        })
    }
}

impl Control {
    /// Takes None for a pod that is gone, or is nothing to any gang.
    pub(in crate::control) fn set_member(&mut self, id: PodId, member: Option<Member>, now: Time) {
        let cluster = self.engine.cluster();
        self.gangs.set_pod(id, member, |group| holds_spare_bundles(cluster, group), now);
    }

    /// Call this when a group's object comes, changes or goes, with the Job that owned it before.
    pub(in crate::control) fn note_group_object(
        &mut self,
        id: GroupId,
        key: &Key,
        before: Option<Text>,
        now: Time,
    ) {
        let after = self.groups.get(&id).and_then(|entry| entry.implicit.as_ref()?.job.clone());
        let owners = [(before.filter(|job| Some(job) != after.as_ref()), false), (after, true)];
        for (job, owns) in owners.into_iter().filter_map(|(job, owns)| Some((job?, owns))) {
            let pods = self.gangs.set_group_of_job(&job, id, owns, now);
            pods.into_iter().for_each(|pod| self.redirect(pod, None));
        }
        self.gangs.note_group_changed(key);
        self.outbox.push(WriteKey::ImplicitGroup(key.clone()));
    }

    /// The gang's group, if Berth has made it and is not deleting it.
    pub(super) fn implicit_group_of(&self, gang: &Gang) -> Option<GroupId> {
        let id = self.engine.cluster().group_id(gang.group()?)?;
        self.groups.get(&id)?.implicit.as_ref().map(|_| id)
    }

    pub(super) fn tell_engine_of_owner(
        &mut self,
        id: &GangId,
        gang: &Gang,
        owner: Owner,
        group: GroupId,
        now: Time,
    ) {
        // Nothing says that a controller has been scaled down, except that its pods do not come.
        let has_shrunk =
            matches!(owner.kind, OwnerKind::Unknown) && gang.start.has_long_lacked_pods(now);
        let is_admitted = matches!(owner.kind, OwnerKind::AdmittedJob);
        let facts = OwnerFacts {
            members: if has_shrunk { 0 } else { owner.members },
            unclaimed: owner.resources().left_after(gang.alive()),
            finished: owner.finished,
            lifetime: owner.lifetime,
            has_later_rounds: owner.has_later_rounds,
            stand_in: gang.stand_in.as_ref().map(|(pod, _)| *pod),
            obstacle: self.gangs.quota_obstacle(id).filter(|_| is_admitted),
        };
        self.engine.set_owner(group, facts);
    }

    /// Whether a group holds nothing, and is not the one that its gang would get now. A group that backs
    /// off is kept, since it records until when.
    pub(super) fn is_outdated(
        &mut self,
        id: &GangId,
        gang: &Gang,
        owner: &Owner,
        group: GroupId,
        now: Time,
    ) -> bool {
        let (cluster, key) =
            (self.engine.cluster(), self.engine.cluster()[group].facts().key.clone());
        let held = &cluster[group];
        if !held.bundles().is_empty()
            || held.back_off(now).is_some()
            || cluster.has_member_on_a_node(&key)
        {
            return false;
        }
        let has_given_all_back = held.phase() == GroupPhase::Reserved;
        let Some(proposal) = self.proposal(id, gang, owner, &key, true) else { return false };
        let Some((new, old)) = proposal.ok().zip(self.groups[&group].implicit.as_ref()) else {
            return true;
        };
        let stand_in = gang.stand_in.as_ref().map(|(_, stored)| stored);
        has_given_all_back || new.spec != old.spec || old.stand_in.as_ref() != stand_in
    }

    /// Forgets a group, which the next write deletes.
    pub(super) fn dismiss_group(&mut self, id: GroupId) {
        self.groups.entry(id).and_modify(|entry| entry.is_ending = true);
        self.end_group(id);
    }

    /// None if the gang has nothing to place.
    fn proposal(
        &mut self,
        id: &GangId,
        gang: &Gang,
        owner: &Owner,
        key: &Key,
        are_all_here: bool,
    ) -> Option<Proposal> {
        let entry = id.job.as_ref().and_then(|job| self.gangs.jobs().get(job));
        let mut proposal = match entry.filter(|_| matches!(owner.kind, OwnerKind::AdmittedJob)) {
            Some(entry) => entry.proposal(key, owner.members_to_place(gang))?,
            None => owner.proposal(key, gang, are_all_here, Guess::LikeTheFirstPods)?,
        };
        if let Some((entry, group)) = entry.zip(proposal.as_mut().ok()) {
            group.metadata.owner_references =
                serde_json::from_value(json!([reference_to(&entry.job)])).ok();
        }
        // A guess at the pods to come must not keep the gang waiting for ever.
        if let (OwnerKind::PodGroup(_), Ok(likely)) = (&owner.kind, &proposal)
            && let Some(Ok(modest)) = owner.proposal(key, gang, are_all_here, Guess::Modest)
            && modest.spec != likely.spec
            && !self.could_ever_fit(likely)
        {
            if self.could_ever_fit(&modest) {
                return Some(Ok(modest));
            }
            self.gangs.note_that_no_guess_fits(id);
        }
        Some(proposal)
    }

    fn could_ever_fit(&mut self, group: &PlacementGroup) -> bool {
        facts_of_proposal(group, &mut self.shapes)
            .is_some_and(|facts| report::could_ever_fit(&self.engine, &facts))
    }

    /// Whether pods ask for this group, and if so why it does not exist, as far as that is known yet.
    pub(in crate::control) fn why_not_created(&self, key: &Key) -> Option<Option<Reason>> {
        let (_, gang) = self.gangs.of_group(key)?;
        let full_quota =
            || self.gangs.quota_refusing(&key.namespace, gang.pods().find(|pod| pod.is_active())?);
        Some(gang.obstacle.clone().map(|reason| match (&reason, full_quota()) {
            (Reason::TooFewMembers { .. }, Some(quota)) => {
                Reason::QuotaRefusesMembers(reason.into(), quota)
            }
            _ => reason,
        }))
    }

    pub(in crate::control) fn implicit_group_write(
        &mut self,
        key: &Key,
        now: Time,
    ) -> Option<Write> {
        let Some(id) = self.group_named(key) else { return self.create_group(key, now) };
        let (entry, cluster) = (self.groups.get(&id)?, self.engine.cluster());
        let job = entry.implicit.as_ref()?.job.as_ref();
        if !entry.is_ending && cluster.pod_index().has_members(key) {
            return None;
        }
        // The pods of a gang that could not start come back, and must find its back-off.
        let is_over = job.is_some_and(|job| {
            self.gangs.jobs().get(job).is_none_or(|own| own.job.ended.is_some())
        });
        if let Some(stuck) =
            cluster.group(id).and_then(|group| group.back_off(now)).filter(|_| !is_over)
        {
            self.outbox.push_at(stuck.retry_at, WriteKey::ImplicitGroup(key.clone()));
            return None;
        }
        let target = entry.status.target.clone();
        self.dismiss_group(id);
        Some(Write::Delete(target))
    }

    fn create_group(&mut self, key: &Key, now: Time) -> Option<Write> {
        let id = self.gangs.of_group(key)?.0.clone();
        let mut gang = std::mem::take(self.gangs.get_mut(&id)?);
        // Pods that a ResourceQuota refuses are not being made later.
        let are_all_here = gang.are_all_here(now) && self.gangs.quota_obstacle(&id).is_none();
        let proposal = match Owner::of(&id, &gang, self.gangs.jobs(), None) {
            // A pod that came after the start would have no bundle, and may not overflow.
            Ok(Owner { kind: OwnerKind::PodGroup(request), .. })
                if request.has_sub_groups() && !gang.are_all_here(now) =>
            {
                None
            }
            Ok(owner) => self.proposal(&id, &gang, &owner, key, are_all_here),
            Err(reason) => Some(Err(reason)),
        };
        let write = match proposal {
            Some(Ok(group)) => {
                // The API server's last answer stands until it gives another.
                gang.obstacle.take_if(|reason| {
                    !matches!(reason, Reason::Invalid(_) | Reason::GroupRefused(..))
                });
                Some(Write::create(Kind::PlacementGroup, key.namespace.clone(), json!(group)))
            }
            Some(Err(reason)) => {
                gang.obstacle = Some(*reason);
                self.reasons.note_change(now);
                None
            }
            None => None,
        };
        *self.gangs.get_mut(&id)? = gang;
        write
    }

    /// The write is retried until the watch shows that there is nothing left to do.
    pub(in crate::control) fn conclude_implicit_group(
        &mut self,
        key: &Key,
        outcome: Outcome,
        now: Time,
    ) -> Next {
        let id = self.gangs.of_group(key).map(|(id, _)| id.clone());
        if let Some(gang) = id.and_then(|id| self.gangs.get_mut(&id)) {
            gang.obstacle = match outcome {
                Outcome::Invalid(message) => Some(invalid(key, &message)),
                Outcome::Refused(message) => Some(Reason::GroupRefused(key.name.clone(), message)),
                _ => None,
            };
            self.reasons.note_change(now);
        }
        Next::Retry
    }
}
