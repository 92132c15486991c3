//! Which pods, Jobs and PodGroups make up each gang, and which gangs are due for a review.

use std::collections::BTreeSet;
use std::mem::take;
use std::rc::Rc;

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::admission::{JobEntry, RefusedDryRuns};
use super::gang::{Gang, GangId};
use super::quota_gate::QuotaGate;
use super::route::Route;
use crate::engine::{
    GroupId, Key, Membership, Name, PodId, PodWork, Reason, Text, Time, remove_from,
};
use crate::translate::member::{GangName, Member, SizedBy};

/// Jobs, by namespace and UID.
pub type BatchJobs = FxHashMap<Text, JobEntry>;

#[derive(Default)]
pub struct Gangs {
    gangs: FxHashMap<GangId, Gang>,
    pods: FxHashMap<PodId, Filed>,
    jobs: BatchJobs,
    gangs_of_jobs: FxHashMap<Text, GangId>,
    pods_of_jobs: FxHashMap<Text, BTreeSet<PodId>>,
    groups_of_jobs: FxHashMap<Text, BTreeSet<GroupId>>,
    /// The gangs whose pods join each group. Only a group that a user wrote has several.
    by_group: FxHashMap<Key, BTreeSet<GangId>>,
    quota_gate: QuotaGate,
    pub(super) refused_dry_runs: RefusedDryRuns,
    /// In order of arrival, which is the order in which groups are created.
    changed: IndexSet<GangId, FxBuildHasher>,
    /// The gangs for which no guess at the pods to come would fit, until a node or a queue changes.
    without_a_guess: IndexSet<GangId, FxBuildHasher>,
    timers: BTreeSet<(Time, GangId)>,
    timer_of: FxHashMap<GangId, Time>,
}

struct Filed {
    member: Rc<Member>,
    gang: Option<GangId>,
    /// The pod was created while its group held spare bundles for it.
    is_expected: bool,
}

/// Events.
impl Gangs {
    /// `holds_spare_bundles` is asked about the group of a pod that is new.
    pub fn set_pod(
        &mut self,
        id: PodId,
        member: Option<Member>,
        holds_spare_bundles: impl Fn(&Key) -> bool,
        now: Time,
    ) {
        if self.pods.get(&id).map(|filed| &*filed.member) == member.as_ref() {
            return;
        }
        let before = self.unfile(id);
        before
            .iter()
            .flat_map(|own| &own.member.job)
            .for_each(|job| remove_from(&mut self.pods_of_jobs, job, &id));
        let Some(member) = member.map(Rc::new) else { return };
        if let Some(job) = &member.job {
            self.pods_of_jobs.entry(job.clone()).or_default().insert(id);
        }
        let gang = self.gang_for(member.gang.as_ref(), member.job.as_ref());
        let is_expected = before.as_ref().map(|own| own.is_expected).unwrap_or_else(|| {
            let gang = gang.as_ref().and_then(|id| self.gangs.get(id));
            gang.is_some_and(|gang| {
                gang.has_announced(&member) && gang.group().is_some_and(holds_spare_bundles)
            })
        });
        self.file(id, Filed { member, gang, is_expected }, before.is_none(), now);
    }

    /// Returns the pods that may now be in another gang.
    pub(super) fn set_job(&mut self, key: &Text, entry: Option<JobEntry>, now: Time) -> Vec<PodId> {
        let bearing = |entry: &JobEntry| (entry.job.parallelism, entry.job.admitted().is_some());
        let is_alike = self.jobs.remove(key).as_ref().map(bearing) == entry.as_ref().map(bearing);
        self.jobs.extend(entry.map(|entry| (key.clone(), entry)));
        self.refile_job(key);
        if is_alike {
            // A webhook may have named the gang on the pods, and not on the Job's template.
            let first = self.pods_of_jobs.get(key).and_then(BTreeSet::first);
            self.changed.extend(first.and_then(|pod| self.pods[pod].gang.clone()));
            return Vec::new();
        }
        self.refile_pods_of(key, now)
    }

    /// Notes that a Job owns a group, or no longer. Returns the pods that may now be in another gang.
    pub(super) fn set_group_of_job(
        &mut self,
        job: &Text,
        group: GroupId,
        exists: bool,
        now: Time,
    ) -> Vec<PodId> {
        let had_one = self.groups_of_jobs.contains_key(job);
        match exists {
            true => _ = self.groups_of_jobs.entry(job.clone()).or_default().insert(group),
            false => remove_from(&mut self.groups_of_jobs, job, &group),
        }
        if had_one == self.groups_of_jobs.contains_key(job) {
            return Vec::new();
        }
        self.refile_job(job);
        self.refile_pods_of(job, now)
    }

    /// For a Job that is about to be forgotten: the Jobs that ran beside it must not wait for it again.
    pub(super) fn remember_if_finished(&mut self, key: &Text) {
        let Some(job) = self.jobs.get(key).map(|own| &own.job).filter(|job| job.has_succeeded())
        else {
            return;
        };
        let (width, ended) = (job.width(), job.ended);
        let gang = self.gangs_of_jobs.get(key).and_then(|id| self.gangs.get(id));
        for other in gang.into_iter().flat_map(|gang| &gang.jobs) {
            if let Some(other) =
                self.jobs.get_mut(other).filter(|own| Some(own.job.created) < ended)
            {
                other.finished_beside += width;
            }
        }
    }

    pub fn note_warning(&mut self, pod: PodId, cause: Text, time: Time) {
        if let Some(Filed { member, gang: Some(id), .. }) = self.pods.get(&pod)
            && let Some(gang) = self.gangs.get_mut(id)
        {
            gang.start.note_warning(pod, member, cause, time);
            self.changed.insert(id.clone());
        }
    }

    pub fn note_group_changed(&mut self, group: &Key) {
        self.changed.extend(self.by_group.get(group).into_iter().flatten().cloned());
    }

    pub(super) fn note_that_no_guess_fits(&mut self, id: &GangId) {
        self.without_a_guess.insert(id.clone());
    }

    /// Call this when a node or a queue has changed.
    pub fn guess_again(&mut self) {
        self.changed.extend(self.without_a_guess.drain(..));
    }

    /// The gang, which is made if need be, and then reviewed.
    pub(super) fn edit(&mut self, id: &GangId) -> &mut Gang {
        self.changed.insert(id.clone());
        self.gangs.entry(id.clone()).or_default()
    }

    fn refile_job(&mut self, key: &Text) {
        if let Some(id) = self.gangs_of_jobs.remove(key) {
            self.edit(&id).jobs.remove(key);
        }
        if let Some(id) =
            self.jobs.get(key).and_then(|entry| self.gang_for(entry.job.gang.as_ref(), Some(key)))
        {
            self.edit(&id).jobs.insert(key.clone());
            self.gangs_of_jobs.insert(key.clone(), id);
        }
    }

    fn refile_pods_of(&mut self, job: &Text, now: Time) -> Vec<PodId> {
        let pods = self.pods_of_jobs.get(job).into_iter().flatten().copied().collect_vec();
        for &pod in &pods {
            if let Some(filed) = self.unfile(pod) {
                let gang = self.gang_for(filed.member.gang.as_ref(), Some(job));
                self.file(pod, Filed { gang, ..filed }, false, now);
            }
        }
        pods
    }

    fn file(&mut self, pod: PodId, filed: Filed, is_new: bool, now: Time) {
        if let Some(id) = &filed.gang {
            let gang = self.edit(id);
            gang.start.note_status(pod, &filed.member, now);
            gang.insert(pod, filed.member.clone(), is_new, now);
        }
        self.pods.insert(pod, filed);
    }

    fn unfile(&mut self, pod: PodId) -> Option<Filed> {
        self.pods
            .remove(&pod)
            .inspect(|filed| filed.gang.iter().for_each(|id| self.edit(id).remove(pod)))
    }

    /// The gang of a pod, or of a template, that names this one and is of this Job.
    fn gang_for(&self, named: Option<&GangName>, job_key: Option<&Text>) -> Option<GangId> {
        let job = job_key.and_then(|key| self.jobs.get(key)).map(|entry| &entry.job);
        if let Some(job) = job.filter(|job| job.admitted().is_some()) {
            let name = job.gang.as_ref().map_or(&job.key, |gang| &gang.key).clone();
            return Some(GangId { name, job: job_key.cloned() });
        }
        let GangName { key, sized_by } = named?;
        // A Job keeps its gang when its parallelism is lowered. One that has not been seen mixes with nobody.
        let is_whole = |own: &&Text| match *sized_by {
            SizedBy::Annotation(size) => {
                job.is_none_or(|job| job.parallelism >= size)
                    || self.groups_of_jobs.contains_key(*own)
            }
            SizedBy::PodGroup(_) => false,
        };
        Some(GangId { name: key.clone(), job: job_key.filter(is_whole).cloned() })
    }
}

/// Reviews.
impl Gangs {
    pub fn next_wake(&self) -> Option<Time> {
        let is_busy = !self.changed.is_empty() || self.quota_gate.is_busy();
        is_busy.then(Time::default).or(self.timers.first().map(|timer| timer.0))
    }

    /// Quotas are shared out only once every gang has made its claim.
    pub(super) fn take_due(&mut self, now: Time) -> IndexSet<GangId, FxBuildHasher> {
        let due = self.timers.iter().take_while(|timer| timer.0 <= now);
        self.changed.extend(due.map(|timer| timer.1.clone()));
        if self.changed.is_empty() {
            self.changed.extend(self.quota_gate.grant());
        }
        take(&mut self.changed)
    }

    /// Takes a gang out for its review. Hand it back to [`Self::check_in`].
    pub(super) fn check_out(&mut self, id: &GangId) -> Option<Gang> {
        self.timer_of
            .remove(id)
            .into_iter()
            .for_each(|time| _ = self.timers.remove(&(time, id.clone())));
        let mut gang = self.gangs.remove(id)?;
        gang.group().into_iter().for_each(|key| remove_from(&mut self.by_group, key, id));
        let gone = gang.start.stuck_pods().filter(|&pod| gang.pod(pod).is_none()).collect_vec();
        gone.into_iter().for_each(|pod| gang.start.forget(pod));
        Some(gang)
    }

    pub(super) fn check_in(&mut self, id: GangId, gang: Gang, wake_at: Option<Time>) {
        if gang.is_empty() {
            return;
        }
        if let Some(key) = gang.group() {
            self.by_group.entry(key.clone()).or_default().insert(id.clone());
        }
        self.timers.extend(wake_at.map(|time| (time, id.clone())));
        self.timer_of.extend(wake_at.map(|time| (id.clone(), time)));
        self.gangs.insert(id, gang);
    }

    pub(super) fn quota_gate(&mut self) -> &mut QuotaGate {
        &mut self.quota_gate
    }
}

/// Queries.
impl Gangs {
    pub(super) fn jobs(&self) -> &BatchJobs {
        &self.jobs
    }

    pub(super) fn job_mut(&mut self, key: &Text) -> Option<&mut JobEntry> {
        self.jobs.get_mut(key)
    }

    pub(super) fn get(&self, id: &GangId) -> Option<&Gang> {
        self.gangs.get(id)
    }

    pub(super) fn get_mut(&mut self, id: &GangId) -> Option<&mut Gang> {
        self.gangs.get_mut(id)
    }

    pub(super) fn of_group(&self, group: &Key) -> Option<(&GangId, &Gang)> {
        self.gangs.get_key_value(self.by_group.get(group)?.first()?)
    }

    pub(super) fn of_job(&self, job: &Text) -> Option<(&GangId, &Gang)> {
        self.gangs.get_key_value(self.gangs_of_jobs.get(job)?)
    }

    pub(super) fn job_of(&self, pod: PodId) -> Option<&JobEntry> {
        self.jobs.get(self.pods.get(&pod)?.member.job.as_ref()?)
    }

    pub(super) fn quota_obstacle(&self, id: &GangId) -> Option<Reason> {
        self.quota_gate.obstacle(id)
    }

    pub(super) fn needs_prospects_of(&self, id: &GangId) -> bool {
        self.quota_gate.needs_prospects_of(id)
    }

    pub(super) fn quota_refusing(&self, namespace: &Name, pod: &Member) -> Option<Text> {
        self.quota_gate.refusing(namespace, pod)
    }

    /// Tells the engine's facts of an unbound pod which group its gang has.
    pub fn direct(&self, pod: PodId, work: &mut PodWork) {
        let gang = self.pods.get(&pod).and_then(|filed| self.gangs.get(filed.gang.as_ref()?));
        self.direct_along(gang.map(|gang| &gang.route), pod, work);
    }

    /// The same for a gang that is checked out. The route is None for a pod in no gang.
    pub(super) fn direct_along(&self, route: Option<&Route>, pod: PodId, work: &mut PodWork) {
        let Some(Filed { member, gang, is_expected }) = self.pods.get(&pod) else { return };
        let Some(waiting) = &member.waiting else { return };
        let own = waiting.membership.clone();
        let lacks_job = gang.iter().flat_map(|id| &id.job).any(|job| !self.jobs.contains_key(job));
        let (membership, obstacle) =
            match route {
                None => (own, waiting.obstacle_outside_a_gang()),
                Some(Route::Lone) => (None, None),
                Some(Route::Group(key)) if !lacks_job => {
                    let of_job = || Membership {
                        replica: waiting.replica.clone(),
                        ..Membership::in_any_bundle_of(key.name.clone())
                    };
                    (
                        Some(own.map_or_else(of_job, |own| Membership {
                            group: key.name.clone(),
                            ..own
                        })),
                        None,
                    )
                }
                // A review comes before the engine's next pass, so only a missing Job is ever shown.
                Some(Route::Group(_) | Route::Undecided) => (None, Some(Reason::JobUnseen)),
            };
        work.membership = membership.map(Box::new);
        work.obstacle = waiting.obstacle.clone().or(obstacle).map(Box::new);
        work.is_expected = *is_expected;
    }
}
