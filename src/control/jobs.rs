//! DagJob objects: checks their templates, creates their tasks' pods and writes their status.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::Duration;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::events::Severity;
use super::notices::Subject;
use super::outbox::Next;
use super::status::StatusSlot;
use super::{Control, Errand, Outcome, Target, Write};
use crate::api::{DagJobSpec, DagJobStatus, JobPhase};
use crate::dag::{Attempt, Graph, PodState, Progress, TaskId};
use crate::engine::{Name, PodId, Text, Time, remove_from};
use crate::translate::job;
use crate::translate::objects::{DagJob, Kind};
use crate::translate::task::{self, TaskPod};

/// A pod that was created and deleted between two lists never shows in the watch.
const CREATE_AGAIN_AFTER: Duration = Duration::from_secs(30);

/// Jobs by UID, and their pods, which may be seen first.
#[derive(Default)]
pub struct Jobs {
    entries: FxHashMap<Text, JobEntry>,
    pods: FxHashMap<PodId, (Target, TaskPod)>,
    pods_by_job: FxHashMap<Text, BTreeSet<PodId>>,
    /// For each job, what its pods have done that it has not taken in.
    news: BTreeMap<Text, Vec<(PodId, TaskPod)>>,
    /// Those that were lost or came back.
    changed_nodes: FxHashSet<Name>,
}

struct JobEntry {
    status: StatusSlot<DagJobStatus>,
    /// Or the field and the cause of why it cannot run.
    run: Result<Run, String>,
    is_deleted: bool,
    /// The reason of the Complete condition that the last event told of.
    announced: String,
}

struct Run {
    spec: DagJobSpec,
    progress: Progress,
    /// Stages whose template awaits its dry run. No task starts before all have had it.
    unchecked: BTreeSet<usize>,
    unbound: BTreeSet<PodId>,
    /// Why the API server last refused a pod.
    refusal: Option<String>,
}

impl Jobs {
    pub fn is_busy(&self) -> bool {
        !(self.news.is_empty() && self.changed_nodes.is_empty())
    }

    pub fn forget(&mut self, uid: &Text) {
        self.entries.remove(uid);
    }

    pub fn note_node(&mut self, node: Name) {
        self.changed_nodes.insert(node);
    }

    pub fn job_of(&self, pod: PodId) -> Option<&Text> {
        self.pods.get(&pod).map(|(_, task)| &task.job_uid)
    }

    pub fn set_pod(&mut self, id: PodId, pod: Option<(Target, TaskPod)>) {
        let before = self.pods.remove(&id).map(|(_, task)| task);
        let news = match (&before, &pod) {
            (_, Some((_, task))) => (before.as_ref() != Some(task)).then(|| task.clone()),
            (Some(task), None) => {
                remove_from(&mut self.pods_by_job, &task.job_uid, &id);
                Some(TaskPod { state: PodState::Interrupted, ..task.clone() })
            }
            (None, None) => None,
        };
        if let Some(task) = news {
            self.news.entry(task.job_uid.clone()).or_default().push((id, task));
        }
        if let Some(pod) = pod {
            self.pods_by_job.entry(pod.1.job_uid.clone()).or_default().insert(id);
            self.pods.insert(id, pod);
        }
    }

    /// A pod that may still run, though its task has moved on.
    pub fn superseded(&self, id: PodId) -> Option<&Target> {
        let (target, pod) = self.pods.get(&id)?;
        let progress = &self.entries.get(&pod.job_uid)?.run.as_ref().ok()?.progress;
        let is_alive =
            matches!(pod.state, PodState::Unbound | PodState::Running) && !pod.terminating;
        let task = progress.task(&pod.stage, pod.index)?;
        (is_alive && !progress.is_current(task, pod.attempt.number)).then_some(target)
    }

    pub fn conclude_status(&mut self, uid: &Text, outcome: &Outcome) -> Next {
        self.entries.get_mut(uid).map_or(Next::Done, |entry| entry.status.conclude(outcome))
    }

    fn run_mut(&mut self, uid: &Text) -> Option<&mut Run> {
        self.entries.get_mut(uid)?.run.as_mut().ok()
    }

    fn create(&self, uid: &Text, task: TaskId, attempt: Attempt, dry_run: bool) -> Option<Write> {
        let entry = self.entries.get(uid).filter(|entry| !entry.is_deleted)?;
        let key = &entry.status.target.key;
        let object =
            task::manifest(key, uid, &entry.run.as_ref().ok()?.spec, task, attempt).ok()?;
        Some(Write::Create { kind: Kind::Pod, namespace: key.namespace, object, dry_run })
    }
}

impl Run {
    fn new(spec: DagJobSpec, slot: &StatusSlot<DagJobStatus>) -> Result<Self, String> {
        let graph = Graph::new(&spec.stages).map_err(|error| error.to_string())?;
        for stage in 0..spec.stages.len() {
            task::check(&slot.target.key, &slot.target.uid, &spec, stage)?;
        }
        let is_new = slot.observed.phase == JobPhase::Pending;
        Ok(Self {
            progress: job::progress(graph, &slot.observed),
            unchecked: (0..spec.stages.len()).filter(|_| is_new).collect(),
            spec,
            unbound: BTreeSet::new(),
            refusal: None,
        })
    }

    fn refusal_of(&self, stage: usize, message: &str) -> String {
        let stage = &self.spec.stages[stage].name;
        format!("The API server did not take a pod of stage {stage}: {message}.")
    }
}

impl JobEntry {
    fn has_ended(&self) -> bool {
        matches!(self.status.observed.phase, JobPhase::Succeeded | JobPhase::Failed)
    }
}

impl Control {
    pub(super) fn apply_job(&mut self, DagJob { metadata, spec, status }: DagJob) {
        let (uid, is_deleted) = (metadata.uid.clone(), metadata.deletion_timestamp.is_some());
        let status = StatusSlot::new(Kind::DagJob, &metadata, status.ok());
        if let Some(entry) = self.jobs.entries.get_mut(&uid) {
            entry.status.update(status);
            entry.is_deleted = is_deleted;
            return self.outbox.push(Errand::JobStatus(uid));
        }
        let run = spec.at("spec").and_then(|spec| Run::new(spec, &status));
        for &stage in run.iter().flat_map(|run| &run.unchecked) {
            self.outbox.push(Errand::CheckTemplate(uid.clone(), stage));
        }
        let announced =
            status.observed.conditions.first().map(|c| c.reason.clone()).unwrap_or_default();
        self.jobs.entries.insert(uid.clone(), JobEntry { status, run, is_deleted, announced });
        let pods = self.jobs.pods_by_job.get(&uid).into_iter().flatten();
        let news = pods.map(|&id| (id, self.jobs.pods[&id].1.clone()));
        self.jobs.news.entry(uid).or_default().extend(news);
    }

    pub(super) fn advance_jobs(&mut self) {
        let changed_nodes = take(&mut self.jobs.changed_nodes);
        if !changed_nodes.is_empty() {
            for (&id, (_, pod)) in &self.jobs.pods {
                if pod.state == PodState::Running
                    && pod.node.is_some_and(|node| changed_nodes.contains(&node))
                {
                    self.jobs.news.entry(pod.job_uid.clone()).or_default().push((id, pod.clone()));
                }
            }
        }
        for (uid, news) in take(&mut self.jobs.news) {
            self.advance_job(&uid, news);
            self.outbox.push(Errand::JobStatus(uid));
        }
    }

    fn advance_job(&mut self, uid: &Text, news: Vec<(PodId, TaskPod)>) {
        let Some(entry) = self.jobs.entries.get_mut(uid) else { return };
        let may_launch = !entry.is_deleted && !entry.has_ended();
        let Ok(run) = &mut entry.run else { return };
        // The latest attempt first, so that a list in any order gives the same state.
        for (id, pod) in
            news.into_iter().sorted_by_key(|(id, pod)| (Reverse(pod.attempt.number), *id))
        {
            let Some(task) = run.progress.task(&pod.stage, pod.index) else { continue };
            let is_lost = pod.state == PodState::Running
                && pod.node.is_some_and(|node| !self.engine.is_live(node));
            run.progress.observe(
                task,
                pod.attempt,
                if is_lost { PodState::Interrupted } else { pod.state },
            );
            if pod.state == PodState::Unbound {
                run.unbound.insert(id);
            } else {
                run.unbound.remove(&id);
            }
            if is_lost || !run.progress.is_current(task, pod.attempt.number) {
                self.outbox.push(Errand::Remove(id));
            }
        }
        if may_launch && run.unchecked.is_empty() {
            for task in run.progress.advance() {
                let attempt = run.progress.launch(task).unwrap_or_default();
                self.outbox.push(Errand::Launch(uid.clone(), task, attempt.number));
            }
        }
    }

    pub(super) fn template_check(&self, uid: &Text, stage: usize) -> Option<Write> {
        self.jobs.create(uid, TaskId { stage, index: 0 }, Attempt::default(), true)
    }

    pub(super) fn conclude_template_check(
        &mut self,
        uid: &Text,
        stage: usize,
        outcome: Outcome,
    ) -> Next {
        let Some(entry) = self.jobs.entries.get_mut(uid) else { return Next::Done };
        match (outcome, &mut entry.run) {
            (Outcome::Unknown(message), Ok(run)) => {
                run.refusal = Some(run.refusal_of(stage, &message));
                self.outbox.push(Errand::JobStatus(uid.clone()));
                return Next::Retry;
            }
            (Outcome::Invalid(message), run @ Ok(_)) => {
                *run = Err(format!("spec.stages[{stage}].template: {message}"))
            }
            // A refusal, such as a ResourceQuota's, may have passed when the stage's turn comes.
            (_, Ok(run)) => {
                run.unchecked.remove(&stage);
                run.refusal = None;
            }
            (_, Err(_)) => {}
        }
        self.jobs.news.entry(uid.clone()).or_default();
        Next::Done
    }

    pub(super) fn launch(&mut self, uid: &Text, task: TaskId, number: u32) -> Option<Write> {
        let attempt = self
            .jobs
            .run_mut(uid)?
            .progress
            .launch(task)
            .filter(|attempt| attempt.number == number)?;
        self.jobs.create(uid, task, attempt, false)
    }

    pub(super) fn conclude_launch(
        &mut self,
        errand: &Errand,
        uid: &Text,
        task: TaskId,
        outcome: Outcome,
        now: Time,
    ) -> Next {
        let Some(run) = self.jobs.run_mut(uid) else { return Next::Done };

        let (refusal, next) = match outcome {
            Outcome::Done(_) | Outcome::Conflict => (None, Next::Done),
            Outcome::Gone => return Next::Retry,
            Outcome::Refused(message) | Outcome::Unknown(message) => {
                (Some(run.refusal_of(task.stage, &message)), Next::Retry)
            }
            Outcome::Invalid(message) => {
                if run.progress.launch(task).is_some() {
                    run.progress.give_up(task);
                }
                (Some(run.refusal_of(task.stage, &message)), Next::Done)
            }
        };
        if std::mem::replace(&mut run.refusal, refusal).is_some() || run.refusal.is_some() {
            self.jobs.news.entry(uid.clone()).or_default();
        }
        if next == Next::Done {
            self.outbox.push_at(now + CREATE_AGAIN_AFTER, errand.clone());
        }
        next
    }

    pub(super) fn job_status(&mut self, uid: &Text, now: Time) -> Option<Write> {
        let entry = self
            .jobs
            .entries
            .get_mut(uid)
            .filter(|entry| !entry.has_ended() && !entry.is_deleted)?;
        let conditions = entry.status.conditions(&entry.status.observed.conditions, now);
        let wanted = match &entry.run {
            Err(problem) => job::invalid_status(problem, &conditions),
            Ok(run) => {
                let refusal = run.refusal.clone().map(|why| ("PodRefused", why));
                let hindrance = refusal.or_else(|| {
                    run.unbound.iter().find_map(|id| {
                        let TaskPod { stage, is_gated, .. } = self.jobs.pods.get(id)?.1;
if is_gated { return Some(("SchedulingGated", format!("Tasks of {stage} wait for their scheduling gates to be removed."))); }
let notice = self.notices.get(Subject::Pod(*id))?;
                        Some((notice.code, format!("Tasks of {stage} wait. {}", notice.sentence)))
                    })
                });
                job::status(
                    &run.progress,
                    hindrance.as_ref().map(|(code, why)| (*code, why.as_str())),
                    &conditions,
                )
            }
        };
        let complete = wanted.conditions.first()?.clone();
        let event = match wanted.phase {
            JobPhase::Succeeded => Some((Severity::Normal, "Completed")),
            JobPhase::Failed => Some((Severity::Warning, "Failed")),
            _ => (complete.reason != "InProgress").then_some((Severity::Warning, "Waiting")),
        };
        let write = entry.status.write(wanted);
        if let Some((severity, reason)) = event.filter(|_| entry.announced != complete.reason) {
            entry.announced = complete.reason;
            let target = entry.status.target.clone();
            self.announce(target, severity, reason, complete.message, now);
        }
        write
    }
}
