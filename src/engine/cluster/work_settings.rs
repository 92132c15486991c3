//! Works out whose a pod or a group is, whether it is held or bumped, and how long its queue lets it run.
//! Each of these may come from the object itself, from its job or from its queue, in any order.

use std::time::Duration;

use itertools::Itertools;

use super::Cluster;
use super::group::Group;
use crate::engine::model::{
    GroupId, JobId, JobSettings, Lifetime, Name, PodFacts, PodId, PodWork, Reason,
    ResolvedSettings, WorkSettings, set_entry,
};

impl Cluster {
    /// Takes the settings of a Job or a DagJob, or None if it is gone.
    pub fn set_job_settings(&mut self, job: JobId, settings: Option<JobSettings>) {
        let for_groups =
            |own: Option<&JobSettings>| own.map(|own| own.work.clone()).unwrap_or_default();
        if for_groups(self.job_settings.get(&job)) != for_groups(settings.as_ref()) {
            let owned = self.groups.iter().filter(|(_, group)| group.facts().job == Some(job));
            self.dirty.groups.extend(owned.map(|(&id, _)| id));
        }
        if set_entry(&mut self.job_settings, job, settings) {
            for pod in self.pod_index.of_job(job).collect_vec() {
                self.refresh_settings(pod);
            }
        }
    }

    /// For after a PriorityClass has changed.
    pub(super) fn refresh_pods_bumped_to(&mut self, class: &Name) {
        let bumped = self.pods.iter().filter(|(_, pod)| {
            let settings = pod.facts().work.as_ref().map(|work| self.settings_of_pod(work));
            settings.is_some_and(|own| own.bumped_to.as_ref() == Some(class))
        });
        for pod in bumped.map(|(&id, _)| id).sorted() {
            self.refresh_settings(pod);
        }
    }

    /// Works a pod's settings out again, after a change to its job, its group or its queue.
    pub(super) fn refresh_settings(&mut self, id: PodId) {
        let Some(facts) = self.pod(id).map(|pod| pod.facts()) else { return };
        if facts.work.as_ref().is_some_and(|work| work.resolved != self.resolve(facts, work)) {
            self.set_pod(id, Some(facts.clone()));
        }
    }

    pub(super) fn with_settings(&self, mut pod: PodFacts) -> PodFacts {
        let resolved = pod.work.as_ref().map(|work| self.resolve(&pod, work));
        if let Some((work, resolved)) = pod.work.as_mut().zip(resolved) {
            work.resolved = resolved;
        }
        pod
    }

    fn settings_of_pod(&self, work: &PodWork) -> WorkSettings {
        let own = self.with_those_of_job(&work.settings, work.job);
        WorkSettings { user: own.user.or_else(|| work.record.as_ref()?.user.clone()), ..own }
    }

    /// Whether a pod or its job is held.
    pub fn is_held(&self, pod: &PodFacts) -> bool {
        pod.work.as_ref().is_some_and(|work| self.settings_of_pod(work).is_held)
    }

    fn with_those_of_job(&self, own: &WorkSettings, job: Option<JobId>) -> WorkSettings {
        let of_job = job.and_then(|job| self.job_settings.get(&job));
        of_job.into_iter().fold(own.clone(), |own, job| own.or(&job.work))
    }

    fn resolve(&self, pod: &PodFacts, work: &PodWork) -> ResolvedSettings {
        let WorkSettings { user, is_held, bumped_to } = self.settings_of_pod(work);
        let priority = bumped_to.as_ref().and_then(|name| self.priority_classes.get(name)).copied();
        let deadline = match bumped_to.filter(|_| priority.is_none()) {
            _ if pod.node.is_some() => Ok(None),
            _ if is_held => Err(Reason::Held.into()),
            Some(name) => Err(Reason::NoSuchPriorityClass(name).into()),
            None => self.deadline_for(pod, work),
        };
        let (deadline, obstacle) = deadline.map_or_else(|why| (None, Some(why)), |own| (own, None));
        ResolvedSettings { user, priority, deadline, obstacle }
    }

    /// A queue with its default run time, if it has run times.
    fn with_default_runtime(&self, queue: Option<Name>) -> Option<(Name, Duration)> {
        let default = self.queues.default_runtime(queue.as_ref()?);
        queue.zip(default)
    }

    /// The deadline that an unbound pod must be given, or why its queue does not take it.
    fn deadline_for(
        &self,
        pod: &PodFacts,
        work: &PodWork,
    ) -> Result<Option<Duration>, Box<Reason>> {
        let queue = match self.group_sought(pod).and_then(|key| self.group_id(&key)) {
            Some(group) if self[group].bounds_its_members() => None,
            Some(group) => self.queue_of(&self[group]),
            None => self.queues.resolve(work.queue.as_ref(), &pod.key.namespace),
        };
        let Some((queue, default)) = self.with_default_runtime(queue) else { return Ok(None) };
        let of_job = work.job.and_then(|job| self.job_settings.get(&job)?.deadline);
        let check = |asked| self.queues.check_runtime(&queue, asked);
        match (pod.lifetime, work.later_deadline, of_job) {
            (Lifetime::AtMost(asked), ..) => check(asked).map(|()| None),
            (Lifetime::Endless | Lifetime::Until(_), ..) => Ok(None),
            // Its job gives each of its tasks the queue's default.
            _ if work.worker.is_some() => Ok(None),
            // A deadline can only be lowered, so a default could cut the stage's own short.
            (_, Some(asked), _) => {
                check(asked).map(|()| self.queues.max_runtime(&queue).map(|own| own.1))
            }
            (_, _, Some(asked)) => check(asked).map(|()| Some(asked)),
            // The Job may state a longer deadline than the default.
            _ if work.stage.is_none()
                && work.job.is_some_and(|job| !self.job_settings.contains_key(&job)) =>
            {
                Err(Reason::JobUnseen.into())
            }
            _ => Ok(Some(default)),
        }
    }

    /// The longest that its queue would let a group hold its bundles, or why the queue does not take it.
    /// None for a group that ends with its members, or whose members never end.
    pub fn runtime_allowed_for(&self, id: GroupId) -> Result<Option<Duration>, Box<Reason>> {
        let (group, queues) = (&self[id], &self.queues);
        let queue = self.queue_of(group).filter(|_| !group.facts().ends_with_members());
        let Some((queue, default)) = self.with_default_runtime(queue) else { return Ok(None) };
        let lifetimes = self.members_of(id).map(|pod| self[pod].facts().lifetime);
        let asked = match (group.facts().max_runtime, lifetimes.minmax().into_option()) {
            (Some(own), _) | (None, Some((_, Lifetime::AtMost(own)))) => own,
            (None, Some((Lifetime::Endless, _))) => return Ok(None),
            (None, _) => return Ok(Some(default)),
        };
        queues.check_runtime(&queue, asked)?;
        Ok(queues.max_runtime(&queue).map(|own| own.1))
    }

    /// A group that Berth has made for pods also has the settings of those pods. It keeps their user and
    /// their priority while it has none.
    pub(super) fn settings_of_group(&self, group: &Group) -> WorkSettings {
        let facts = group.facts();
        let own = self.with_those_of_job(&facts.settings, facts.job);
        if !facts.is_implicit {
            return own;
        }
        let members = self.pod_index.members_of(&facts.key);
        let of_members =
            members.filter_map(|pod| Some(self.settings_of_pod(self[pod].facts().work.as_ref()?)));
        let of_members = of_members.reduce(|all, next| all.or(&next));
        // A held member holds up its gang by itself, and only until the gang has started.
        own.or(&WorkSettings {
            is_held: false,
            ..of_members.unwrap_or_else(|| group.settings().clone())
        })
    }

    /// For after a change to a group's job or its members.
    pub fn review_settings_of(&mut self, id: GroupId) {
        let Some(group) = self.group(id) else { return };
        let settings = self.settings_of_group(group);
        if *group.settings() == settings {
            return;
        }
        let has_new_user = group.settings().user != settings.user;
        self.groups.entry(id).and_modify(|group| group.set_settings(settings));
        if has_new_user {
            for bundle in self[id].bundles().keys().copied().collect_vec() {
                self.change_bundle(id, bundle, |_| {});
            }
            self.refresh_members(id);
        }
        self.review_group(id);
    }
}
