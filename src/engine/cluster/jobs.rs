//! The DagJobs' graphs, as far as they decide which tasks may be placed and who gives way to whom.

use std::collections::BTreeSet;
use std::mem::{replace, take};
use std::time::Duration;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Cluster;
use super::events::ClusterEvent;
use super::pod_classes::PodClass;
use crate::engine::model::{
    JobFacts, JobId, Name, PodClassId, PodFacts, PodId, QueuedInfo, Reason, StageFacts, StageId,
    check_index, remove_from,
};

#[derive(Clone, Default)]
pub struct Jobs {
    facts: FxHashMap<JobId, JobFacts>,
    /// The classes of each job's pending tasks.
    classes: FxHashMap<JobId, BTreeSet<PodClassId>>,
    /// The jobs with running tasks that lack inputs.
    with_early_tasks: BTreeSet<JobId>,
    /// The jobs whose pending tasks may be out of order.
    unordered: BTreeSet<JobId>,
}

impl Jobs {
    pub fn stage(&self, id: &StageId) -> Option<&StageFacts> {
        Some(self.job_and_stage(id)?.1)
    }

    fn job_and_stage(&self, id: &StageId) -> Option<(&JobFacts, &StageFacts)> {
        let job = self.facts.get(&id.job)?;
        Some((job, job.stages.get(&id.name)?))
    }

    /// The longest critical path among the pods that the job is about to make in this stage's shape.
    pub fn upcoming(&self, id: &StageId) -> Option<Duration> {
        let (job, stage) = self.job_and_stage(id)?;
        job.upcoming.get(&stage.shape).copied()
    }

    pub fn has_any(&self) -> bool {
        !self.facts.is_empty()
    }

    pub fn classes_of(&self, job: JobId) -> impl Iterator<Item = PodClassId> {
        self.classes.get(&job).into_iter().flatten().copied()
    }

    /// Whether a running task cannot end without this workload.
    pub fn is_awaited(&self, info: &QueuedInfo) -> bool {
        let facts = info.stage.as_ref().and_then(|id| self.job_and_stage(id));
        facts.is_some_and(|(job, stage)| job.awaited[stage.position])
    }

    /// Whether `other` depends on `one`, directly or not.
    pub fn is_ancestor(&self, one: &StageId, other: &StageId) -> bool {
        let both = self.stage(one).zip(self.stage(other)).filter(|_| one.job == other.job);
        both.is_some_and(|(one, other)| other.ancestors.contains(one.position))
    }

    pub fn lacks_inputs(&self, stage: &StageId, index: usize) -> bool {
        self.stage(stage).is_some_and(|stage| stage.lacking.contains(index))
    }

    /// Whether a pod is a task that has started, or would start, before its inputs are complete.
    pub fn is_early(&self, pod: &PodFacts) -> bool {
        pod.task().is_some_and(|(stage, index)| self.lacks_inputs(stage, index))
    }

    /// Whether any job has running tasks that lack inputs.
    pub fn has_early_tasks(&self) -> bool {
        !self.with_early_tasks.is_empty()
    }

    /// Whether some running task may have to give way to a ready task of this stage.
    pub fn may_outrank_tasks(&self, id: &StageId) -> bool {
        self.has_early_tasks()
            || self.job_and_stage(id).is_some_and(|(job, stage)| job.above_active[stage.position])
    }

    /// Why a stage gets no new capacity.
    pub fn why_held(&self, id: &StageId) -> Option<Reason> {
        self.stage(id)?.held_by.clone().map(Reason::AncestorWaits)
    }

    /// Why a task's pod may not be placed. A gang stage is held for an ancestor only as a whole. A worker
    /// is never held, since it may be the one to run the ancestor.
    pub fn obstacle(&self, pod: &PodFacts, is_of_gang_stage: bool) -> Option<Reason> {
        let (id, index) = pod.task()?;
        let stage = self.stage(id)?;
        let stopping = stage.stopping.contains(index).then_some(Reason::Withdrawn);
        let incomplete =
            stage.in_incomplete_gangs.contains(index).then_some(Reason::GangIncomplete);
        stopping.or(incomplete).or_else(|| self.why_held(id).filter(|_| !is_of_gang_stage))
    }

    pub(super) fn note_pod_joined(&mut self, job: JobId, class: PodClassId) {
        self.classes.entry(job).or_default().insert(class);
        self.unordered.insert(job);
    }

    pub(super) fn note_pod_left(&mut self, job: JobId, class: PodClassId, was_last: bool) {
        if was_last {
            remove_from(&mut self.classes, &job, &class);
        }
        self.unordered.insert(job);
    }

    pub(super) fn audit(&self, classes: &FxHashMap<PodClassId, PodClass>) -> Result<(), String> {
        let mut recount = Self::default();
        for (&id, class) in classes {
            class.stage().into_iter().for_each(|stage| recount.note_pod_joined(stage.job, id));
        }
        check_index("classes by job", &self.classes, &recount.classes)
    }
}

impl Cluster {
    /// None for a job that is gone.
    pub fn set_job(&mut self, job: JobId, facts: Option<JobFacts>) {
        let mut known = self.jobs.facts.remove(&job).unwrap_or_default();
        let (is_gone, new) = (facts.is_none(), facts.unwrap_or_default());
        if new.awaited.is_clear() {
            self.jobs.with_early_tasks.remove(&job);
        } else {
            self.jobs.with_early_tasks.insert(job);
        }
        let mut with_new_obstacles = BTreeSet::new();
        if is_gone {
            with_new_obstacles.extend(take(&mut known.stages).into_keys());
        }
        for (name, stage) in new.stages {
            let has_same_obstacles = known.stages.get(&name).is_some_and(|old| {
                (&old.held_by, &old.in_incomplete_gangs)
                    == (&stage.held_by, &stage.in_incomplete_gangs)
                    && (&old.stopping, &old.lacking) == (&stage.stopping, &stage.lacking)
            });
            with_new_obstacles.extend((!has_same_obstacles).then(|| name.clone()));
            known.stages.insert(name, stage);
        }
        let stages = take(&mut known.stages);
        let JobFacts { above_active, awaited, upcoming, .. } = new;
        let old = replace(&mut known, JobFacts { stages, above_active, awaited, upcoming });
        if (&old.awaited, &old.above_active) != (&known.awaited, &known.above_active) {
            self.events.push(ClusterEvent::JobGraphChanged);
            self.ledger.bump_version();
        }
        self.jobs.unordered.insert(job);
        self.jobs.facts.extend((!is_gone).then_some((job, known)));
        if !with_new_obstacles.is_empty() {
            self.refresh_stages(job, &with_new_obstacles);
        }
    }

    /// The jobs whose pending tasks or graph have changed since the last call.
    pub fn take_unordered_jobs(&mut self) -> BTreeSet<JobId> {
        take(&mut self.jobs.unordered)
    }

    fn refresh_stages(&mut self, job: JobId, stages: &BTreeSet<Name>) {
        let is_affected = |&id: &PodId| {
            self[id].facts().stage().is_some_and(|stage| stages.contains(&stage.name))
        };
        let pods = self.pod_index.unbound_tasks(job).filter(is_affected).collect_vec();
        let groups = pods.iter().filter_map(|&pod| self.group_id(self.group_of(pod)?));
        let groups = groups.unique().collect_vec();
        pods.into_iter().for_each(|pod| self.refresh(pod));
        groups.into_iter().for_each(|group| self.review_group(group));
    }
}
