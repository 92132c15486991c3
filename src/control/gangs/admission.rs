//! Jobs that wait without pods. Berth sizes one by a dry run, resumes it once its group is reserved, and
//! suspends it when the group loses its reservation.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::gang::{Gang, GangId};
use super::owner::{Owner, OwnerKind, Proposal, invalid};
use super::quota_gate::{Claim, Order, Usage};
use crate::api::GroupPhase;
use crate::control::events::Severity;
use crate::control::outbox::Next;
use crate::control::{Control, Outcome, Target, Write, WriteKey};
use crate::engine::{
    GroupId, Key, Membership, Name, PodId, Reason, Subject, Text, Time, doubled, remove_from,
    report,
};
use crate::translate::batch_job::{self, BatchJob, Job};
use crate::translate::objects::Kind;
use crate::translate::stand_in::{self, StandIn};

/// Thousands of Jobs may wait for one full ResourceQuota, so their dry runs back off further than other writes.
const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);

pub struct JobEntry {
    pub job: Job,
    target: Target,
    sizing: Sizing,
    /// How many members of the Job's gang were of Jobs that have succeeded and been deleted.
    pub finished_beside: usize,
}

/// What dry runs have shown of an admitted Job's present template.
#[derive(Clone, Default)]
enum Sizing {
    #[default]
    Unknown,
    Known(Box<StandIn>),
    /// Its pods would not be Berth's to place.
    Invalid(String),
    Refused {
        answer: String,
        failures: u32,
        retry_at: Time,
    },
}

/// The Jobs whose dry run was refused, by namespace, the oldest first.
pub type RefusedDryRuns = FxHashMap<Name, BTreeSet<(Time, Text)>>;

impl JobEntry {
    /// The group for so many of the Job's pods. None for no pods.
    pub fn proposal(&self, key: &Key, count: usize) -> Option<Proposal> {
        (count > 0).then(|| match self.stand_in() {
            Ok(stand_in) => {
                stand_in.group(key, count).map_err(|problem| invalid(key, &problem).into())
            }
            Err(reason) => Err(reason),
        })
    }

    fn stand_in(&self) -> Result<&StandIn, Box<Reason>> {
        let reason = match (&self.job.admission, &self.sizing) {
            (Some(Err(problem)), _) | (_, Sizing::Invalid(problem)) => {
                Reason::Invalid(problem.clone())
            }
            (_, Sizing::Known(stand_in)) => return Ok(stand_in),
            (_, Sizing::Refused { answer, .. }) => Reason::Unsized(Some(answer.clone())),
            (_, Sizing::Unknown) => Reason::Unsized(None),
        };
        Err(reason.into())
    }

    fn is_dry_run_due(&self, now: Time) -> bool {
        match self.sizing {
            Sizing::Unknown => true,
            Sizing::Refused { retry_at, .. } => retry_at <= now,
            Sizing::Known(_) | Sizing::Invalid(_) => false,
        }
    }
}

impl Control {
    pub(in crate::control) fn apply_batch_job(&mut self, object: &BatchJob, now: Time) {
        let (job, target) = (Job::read(object), Target::new(Kind::Job, &object.metadata));
        let key = job.id();
        let finished_beside = self.gangs.jobs().get(&key).map_or(0, |own| own.finished_beside);
        let before =
            self.gangs.jobs().get(&key).filter(|before| before.job.admission == job.admission);
        let (is_new, sizing) =
            (before.is_none(), before.map(|before| before.sizing.clone()).unwrap_or_default());
        let is_invalid = matches!(job.admission, Some(Err(_))) && job.ended.is_none();
        let pods =
            self.gangs.set_job(&key, Some(JobEntry { job, target, sizing, finished_beside }), now);
        pods.into_iter().for_each(|pod| self.redirect(pod, None));
        if is_new && is_invalid {
            self.tell_job_why_it_waits(&key, now);
        }
    }

    pub(in crate::control) fn forget_batch_job(&mut self, key: &Text, now: Time) {
        self.set_sizing(key, Sizing::Unknown);
        self.gangs.remember_if_finished(key);
        let pods = self.gangs.set_job(key, None, now);
        pods.into_iter().for_each(|pod| self.redirect(pod, None));
    }

    /// Keeps the engine's stand-in in step with an admitted Job, and queues the Job's writes.
    pub(super) fn review_admission(&mut self, id: &GangId, gang: &mut Gang) {
        let is_admitted = |key: &&Text| {
            self.gangs
                .jobs()
                .get(*key)
                .is_some_and(|own| own.job.admitted().is_some() && own.job.ended.is_none())
        };
        let admitted = id.job.as_ref().filter(is_admitted).zip(gang.group());
        let mut wanted = None;
        if let Some((job, group)) = admitted {
            let entry = self.group_named(group).and_then(|group| self.groups.get(&group));
            let stored = entry.and_then(|entry| entry.implicit.as_ref()?.stand_in.clone());
            if let Some(stored) = stored.filter(|_| self.gangs.jobs()[job].stand_in().is_err()) {
                self.read_stand_in(job, &stored);
            }
            self.outbox.push(WriteKey::DryRun(job.clone()));
            self.outbox.push(WriteKey::Suspend(job.clone()));
            // The Job's status lags behind its pods, and its room must not wait for that.
            let has_work =
                Owner::of(id, gang, self.gangs.jobs(), None).is_ok_and(|owner| owner.members > 0);
            wanted = self.gangs.jobs()[job].stand_in().ok().filter(|_| has_work).map(|own| {
                let mut facts = own.facts.clone();
                let membership = Membership::in_any_bundle_of(group.name.clone());
                facts
                    .work
                    .iter_mut()
                    .for_each(|work| work.membership = Some(membership.clone().into()));
                (facts, own.stored.clone())
            });
        }
        let Some(pod) = gang
            .stand_in
            .as_ref()
            .map(|own| own.0)
            .or_else(|| wanted.as_ref().map(|_| self.new_pod_id()))
        else {
            return;
        };
        let (facts, stored) = wanted.unzip();
        self.engine.set_pod(pod, facts);
        gang.stand_in = stored.map(|stored| (pod, stored));
    }

    fn new_pod_id(&mut self) -> PodId {
        self.arrivals += 1;
        PodId(self.arrivals)
    }

    /// Returns false if the text is not of the Job's present template.
    fn read_stand_in(&mut self, key: &Text, stored: &Text) -> bool {
        let job = self.gangs.jobs().get(key).map(|entry| &entry.job);
        let read =
            job.and_then(|job| StandIn::read(stored, job, &self.settings.scope, &mut self.shapes));
        let sizing =
            read.map(|read| read.map_or_else(Sizing::Invalid, |own| Sizing::Known(own.into())));
        sizing.map(|sizing| self.set_sizing(key, sizing)).is_some()
    }

    fn set_sizing(&mut self, key: &Text, sizing: Sizing) {
        let is_refused = matches!(sizing, Sizing::Refused { .. });
        let Some(entry) = self.gangs.job_mut(key) else { return };
        entry.sizing = sizing;
        let (namespace, place) =
            (entry.job.key.namespace.clone(), (entry.job.created, key.clone()));
        match is_refused {
            true => _ = self.gangs.refused_dry_runs.entry(namespace).or_default().insert(place),
            false => remove_from(&mut self.gangs.refused_dry_runs, &namespace, &place),
        }
    }

    /// Tries the oldest refused dry run of a namespace again, since its quota may have room now.
    pub(super) fn retry_a_dry_run(&mut self, namespace: &Name) {
        let oldest = self.gangs.refused_dry_runs.get_mut(namespace).and_then(BTreeSet::pop_first);
        self.gangs.refused_dry_runs.retain(|_, jobs| !jobs.is_empty());
        if let Some((_, key)) = oldest
            && let Some(JobEntry { sizing: Sizing::Refused { retry_at, .. }, .. }) =
                self.gangs.job_mut(&key)
        {
            *retry_at = Time::default();
            self.outbox.push(WriteKey::DryRun(key));
        }
    }

    pub(in crate::control) fn dry_run(&mut self, key: &Text, now: Time) -> Option<Write> {
        let entry = self
            .gangs
            .job_mut(key)
            .filter(|own| own.is_dry_run_due(now) && own.job.ended.is_none())?;
        let admission = entry.job.admitted()?.clone();
        let write = Write::DryRun(
            entry.job.key.namespace.clone(),
            stand_in::manifest(&entry.job, &admission),
        );
        self.dry_runs.insert(key.clone(), admission);
        Some(write)
    }

    pub(in crate::control) fn conclude_dry_run(
        &mut self,
        key: &Text,
        outcome: Outcome,
        now: Time,
    ) -> Next {
        let (Some(admission), Some(entry)) =
            (self.dry_runs.remove(key), self.gangs.jobs().get(key))
        else {
            return Next::Done;
        };
        let (namespace, said) =
            (entry.job.key.namespace.clone(), entry.stand_in().err().map(|reason| reason.code()));
        let failures =
            if let Sizing::Refused { failures, .. } = entry.sizing { failures } else { 0 };
        match outcome {
            Outcome::Done(pod)
                if self.read_stand_in(key, &stand_in::to_store(&pod, &admission)) =>
            {
                self.retry_a_dry_run(&namespace)
            }
            Outcome::Invalid(answer) | Outcome::Refused(answer) => {
                let retry_at = now + doubled(FIRST_BACK_OFF, failures, LONGEST_BACK_OFF);
                self.set_sizing(
                    key,
                    Sizing::Refused { answer, failures: failures.saturating_add(1), retry_at },
                );
                self.outbox.push_at(retry_at, WriteKey::DryRun(key.clone()));
            }
            _ => return Next::Retry,
        }
        if failures == 0
            || said != self.gangs.jobs()[key].stand_in().err().map(|reason| reason.code())
        {
            self.tell_job_why_it_waits(key, now);
        }
        if let Some(id) = self.gangs.of_job(key).map(|(id, _)| id.clone()) {
            self.gangs.edit(&id);
        }
        Next::Done
    }

    /// A Job that cannot be sized has no group to say so.
    fn tell_job_why_it_waits(&mut self, key: &Text, now: Time) {
        let entry = &self.gangs.jobs()[key];
        if let Err(reason) = entry.stand_in() {
            self.record_event(
                entry.target.clone(),
                Severity::Warning,
                reason.code(),
                reason.message(),
                now,
            );
        }
    }

    pub(in crate::control) fn suspension(&mut self, key: &Text) -> Option<Write> {
        let JobEntry { job, target, .. } = self.gangs.jobs().get(key)?;
        let (_, gang) =
            self.gangs.of_job(key).filter(|_| job.admitted().is_some() && job.ended.is_none())?;
        let group = self.implicit_group_of(gang);
        let held = group.map(|group| &self.engine.cluster()[group]);
        // The members of a group that somebody has deleted run on.
        let runs_on = || {
            let mut on_nodes = gang.pods().filter(|pod| pod.is_active_on_a_node());
            on_nodes.any(|pod| held.is_none_or(|group| !pod.was_bound_in(&group.facts().uid)))
        };
        let is_due = match held.map(|group| group.phase()) {
            Some(GroupPhase::Reserved) => job.is_suspended,
            Some(GroupPhase::Repairing) => false,
            _ => !job.is_suspended && !runs_on(),
        };
        let write = Write::Patch(
            Kind::Job,
            job.key.clone(),
            batch_job::suspension(&target.version, !job.is_suspended),
        );
        let is_held_back = is_due
            && group.is_some_and(|group| self.await_record(group, WriteKey::Suspend(key.clone())));
        (is_due && !is_held_back).then_some(write)
    }

    /// Whether the pod's Job is being suspended, so that the Job controller deletes the pod.
    pub(in crate::control) fn is_stopped_by_its_job(
        &self,
        pod: PodId,
        group: Option<GroupId>,
    ) -> bool {
        self.gangs.job_of(pod).is_some_and(|entry| entry.job.admitted().is_some())
            && group.is_some_and(|group| self.engine.cluster()[group].admission().is_none())
    }

    pub(super) fn claim_of_job(
        &self,
        id: &GangId,
        gang: &Gang,
        owner: &Owner,
        group: Option<GroupId>,
    ) -> Option<Claim> {
        let entry = self.gangs.jobs().get(id.job.as_ref()?)?;
        let is_admitted = matches!(owner.kind, OwnerKind::AdmittedJob) && owner.members > 0;
        let StandIn { facts, limits, .. } = entry.stand_in().ok().filter(|_| is_admitted)?;
        let is_firm = group.is_some_and(|group| self.engine.cluster()[group].admission().is_some());
        let cannot_start = !is_firm
            && self.gangs.needs_prospects_of(id)
            && group.is_some_and(|group| !report::could_ever_start(&self.engine, group));
        // Only the engine's copy of the stand-in knows of a bump.
        let known = gang.stand_in.as_ref().and_then(|(pod, _)| self.engine.cluster().pod(*pod));
        let priority =
            Reverse(known.map_or(facts, |pod| pod.facts()).work.as_ref()?.priority().value);
        let pods = entry.job.pods_to_run(0, owner.members).min(entry.job.parallelism);
        let [requests, limits] = [facts.shape.size(), limits].map(|each| each.times(pods as u32));
        let order = Order { cannot_start, priority, created: entry.job.created };
        Some(Claim::new(order, Usage::new(requests, limits, pods), gang, is_firm))
    }

    pub(in crate::control) fn job_target(&self, key: &Text) -> Option<&Target> {
        self.gangs.jobs().get(key).map(|entry| &entry.target)
    }

    /// The admitted Job that asks for this group. It has no pods on which to show a reason.
    pub(in crate::control) fn admitted_job_for(&self, group: &Key) -> Option<&Target> {
        self.job_target(
            self.gangs
                .of_group(group)
                .filter(|(_, gang)| gang.stand_in.is_some())?
                .0
                .job
                .as_ref()?,
        )
    }

    /// The Job that is the whole gang of a group.
    pub(in crate::control) fn job_owning(&self, group: GroupId) -> Option<Target> {
        self.job_target(self.groups.get(&group)?.implicit.as_ref()?.job.as_ref()?).cloned()
    }

    /// For a Job that asks to be admitted and has not ended: its group, or why it has none.
    pub fn admission_of(&self, key: &Text) -> Option<Result<Subject, Box<Reason>>> {
        let entry = self
            .gangs
            .jobs()
            .get(key)
            .filter(|own| own.job.admission.is_some() && own.job.ended.is_none())?;
        let gang = self.gangs.of_job(key).map(|(_, gang)| gang);
        if let Some(group) = gang.and_then(|gang| self.implicit_group_of(gang)) {
            return Some(Ok(Subject::Group(group)));
        }
        // A Job that runs, or is to run no pods, does not wait for Berth.
        if !entry.job.is_suspended || (entry.job.admitted().is_some() && entry.job.width() == 0) {
            return None;
        }
        entry.stand_in().err().or_else(|| gang?.obstacle.clone().map(Box::new)).map(Err)
    }
}
