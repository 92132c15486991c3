//! A job that can run: its progress, and one step of it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::time::Duration;

use itertools::Itertools;

use super::cleanup::EndedPods;
use super::gates::Gates;
use super::live_pods::LivePod;
use super::rejections::Rejections;
use super::results::Unstored;
use super::stuck::{Refusal, Stuck};
use super::workers::Workers;
use super::{JobWrite, Template};
use crate::api::names::label;
use crate::api::{DagJobStatus, JobPhase};
use crate::control::events::Severity;
use crate::control::{Control, WriteKey};
use crate::dag::{Progress, StageProgress, TaskId};
use crate::engine::report::{self, Confinement};
use crate::engine::{Engine, JobId, Key, Name, PodId, Text, Time};
use crate::translate::objects::Meta;
use crate::translate::plan::Plan;
use crate::translate::records::Records;
use crate::translate::task::TaskPod;
use crate::translate::{gang_stage, job, workspace};

const LEAST_TIME_FOR_FINALLY: Duration = Duration::from_secs(3600);

pub struct Run {
    pub plan: Plan,
    pub progress: Progress,
    /// The stages' progress as the stored status has it.
    pub recorded: Vec<StageProgress>,
    /// The value of the retry annotation that its pods get.
    pub retry: Text,
    /// Whether the stored status has that value too.
    pub is_retry_recorded: bool,
    pub gates: Gates,
    pub lost_nodes: Vec<Name>,
    pub rejections: Rejections,
    /// For each gang, when the member ended that failed first.
    pub first_failures: BTreeMap<TaskId, Time>,
    pub nodes_changed: bool,
    has_new_version: bool,
    /// The last step has left something for the next.
    is_busy: bool,
    pub next_look_at_outputs: Time,
    /// When the job started or was last resumed. None while it is suspended.
    pub started: Option<Time>,
    /// Since when this process has seen only stages with `finally` left to run.
    finally_since: Option<Time>,
    /// The templates may have been edited since a task last started.
    pub is_edited: bool,
    /// The templates that await their dry run. No task starts before all have had it.
    pub unchecked: BTreeSet<Template>,
    pub alive: BTreeMap<PodId, LivePod>,
    pub workers: Workers,
    pub ended: EndedPods,
    pub unstored: Unstored,
    /// The stages that have had their warning about a truncated result.
    pub stages_with_cut_results: BTreeSet<usize>,
    pub stuck: BTreeMap<PodId, Stuck>,
    /// For each stage, the first of each kind of write that the API server does not take.
    pub refusals: Vec<Refusal>,
    /// Gang stages whose Service this process has asked for.
    pub services_requested: BTreeSet<usize>,
    /// Gang stages that have never had a Service. Their launches wait for it, or the members could
    /// not find each other, and would spend their retries.
    pub awaiting_service: BTreeSet<usize>,
    /// The gangs that could not create all their pods, and must release their reservation.
    pub releasing_gangs: BTreeSet<TaskId>,
    /// For each stage, its gangs that needed a reservation at the last step, and the nodes that they kept off.
    pub open_gangs: BTreeMap<usize, (Vec<usize>, Vec<Name>)>,
    /// The gangs whose pods or group have changed since then.
    pub touched_gangs: BTreeSet<TaskId>,
    /// The writes to queue at the end of this step.
    pub write_keys: Vec<JobWrite>,
    /// Events about the job that are yet to be made, each with its reason.
    pub warnings: Vec<(&'static str, String)>,
}

/// A request to run a job again that has ended.
pub struct Retry {
    /// The stage to start over from.
    pub from: Option<usize>,
}

impl Run {
    pub fn new(
        plan: Plan,
        stored: &DagJobStatus,
        request: Text,
        retry: Option<Retry>,
        is_edited: bool,
    ) -> Self {
        let mut progress = job::progress(&plan, stored);
        let has_ended = matches!(stored.phase, JobPhase::Succeeded | JobPhase::Failed);
        match &retry {
            Some(Retry { from }) => progress.retry(*from),
            None if has_ended => progress.end(),
            None => {}
        }
        let is_new = !progress.has_begun() && (retry.is_some() || !has_ended);
        let templates = (0..plan.stages.len())
            .map(Template::Stage)
            .chain(workspace::claim(&plan).map(|_| Template::Claim));
        let unchecked: BTreeSet<_> = templates.filter(|_| is_new || is_edited).collect();
        let gangs = plan.graph.stages.iter().positions(|stage| stage.is_gang);
        let new_gangs = gangs.filter(|&stage| progress.stages()[stage].attempts.is_empty());
        Self {
            awaiting_service: new_gangs.collect(),
            progress,
            plan,
            recorded: Vec::new(),
            retry: request,
            is_retry_recorded: false,
            gates: Gates::default(),
            lost_nodes: Vec::new(),
            rejections: Rejections::default(),
            first_failures: BTreeMap::new(),
            nodes_changed: true,
            has_new_version: true,
            finally_since: None,
            open_gangs: BTreeMap::new(),
            touched_gangs: BTreeSet::new(),
            is_busy: false,
            next_look_at_outputs: Time::default(),
            warnings: Vec::new(),
            stages_with_cut_results: BTreeSet::new(),
            started: stored
                .start_time
                .as_ref()
                .filter(|_| retry.is_none())
                .map(|time| Time::from(time.0)),
            is_edited,
            write_keys: unchecked.iter().copied().map(JobWrite::Check).collect(),
            unchecked,
            alive: BTreeMap::new(),
            workers: Workers::new(stored),
            ended: EndedPods::default(),
            unstored: Unstored::default(),
            stuck: BTreeMap::new(),
            refusals: Vec::new(),
            services_requested: BTreeSet::new(),
            releasing_gangs: BTreeSet::new(),
        }
    }

    /// Takes up a new version of the job. Returns whether it must look at all its pods again.
    pub fn follow(&mut self, metadata: &Meta, stored: &DagJobStatus) -> bool {
        self.recorded = job::stages(&self.plan, stored);
        self.workers.follow(stored);
        self.is_retry_recorded = *self.retry == stored.retry;
        let must_look = replace(&mut self.lost_nodes, metadata.lost_nodes()) != self.lost_nodes;
        self.nodes_changed |= must_look;
        self.has_new_version = true;
        must_look
    }

    /// Whether a template that fails its dry run still fails the job. No task would be disturbed by that.
    pub fn heeds_checks(&self) -> bool {
        self.is_edited || !self.progress.has_begun()
    }

    /// Whether it stands still until its templates have had their dry run.
    pub fn awaits_checks(&self) -> bool {
        !self.unchecked.is_empty() && self.heeds_checks() && self.alive.is_empty()
    }

    /// The work for a new version of the job, whose cost grows with its stages.
    fn review_version(&mut self, records: &mut Records, has_ended: bool) {
        for (node, stage) in self.plan.graph.stages.iter().zip(self.progress.stages()) {
            records.start_over(&node.name, stage.first_attempt);
        }
        if has_ended {
            self.progress.end();
        } else if self.plan.spec.workspace.is_some() {
            self.write_keys.push(JobWrite::Claim);
        }
        self.write_keys.extend(records.first_outdated().map(|_| JobWrite::ClearResults));
    }

    pub fn is_lost(&self, node: &Name, engine: &Engine) -> bool {
        !engine.cluster().is_live(node) || self.lost_nodes.contains(node)
    }

    /// A member of a group that the job does not own goes where that group's queue lets it.
    pub fn confinement(&self, task: TaskId, engine: &Engine) -> Confinement {
        let (plan, namespace, stage) = (&self.plan, &self.plan.key.namespace, task.stage);
        if plan.template_label(stage, label::GROUP).is_some() {
            return Confinement::default();
        }
        let group = plan.graph.stages[stage].is_gang.then(|| Key {
            namespace: namespace.clone(),
            name: gang_stage::group_name(plan, task).into(),
        });
        let queue = plan.queue_of(stage).map(Name::from);
        // The pods are not held to the gang's domain, since the gang may move to another.
        let partitions =
            report::confining_partitions(engine, queue.as_ref(), namespace, group.as_ref());
        Confinement { partitions, domain: None }
    }

    /// The nodes that a stage's pods keep off: those that the job treats as lost, and those that have
    /// just rejected one.
    pub fn avoided_nodes(&self, stage: usize) -> Vec<Name> {
        let rejecting = self.rejections.of(stage).map(|(node, _)| node);
        self.lost_nodes.iter().chain(rejecting).cloned().collect()
    }

    fn deadline(&self) -> Option<Time> {
        Some(self.started? + self.plan.deadline?)
    }

    /// A stage with `finally` may be unable to start, and the job must still end.
    fn deadline_of_finally(&self) -> Option<Time> {
        let allowed = self.plan.deadline?.max(LEAST_TIME_FOR_FINALLY);
        Some(self.finally_since? + allowed)
    }

    fn keep_time(&mut self, now: Time) {
        self.started = (!self.plan.spec.suspend).then(|| self.started.unwrap_or(now));
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.progress.pass_deadline();
        }
        if self.deadline_of_finally().is_some_and(|deadline| deadline <= now) {
            self.progress
                .give_up_on_finally("it did not end in the time that the deadline gives it");
            self.finally_since = None;
        }
    }

    /// Returns the stages whose size has just become known.
    fn step(&mut self, records: &Records, now: Time) -> Vec<usize> {
        if self.awaits_checks() {
            return Vec::new();
        }
        let (launches, sized) = self.advance_through_gates(records, now);
        for task in launches {
            self.write_keys.extend(
                self.progress.launch(task).map(|attempt| JobWrite::Launch(task, attempt.number)),
            );
        }
        let is_in_finally = self.progress.has_only_finally_left() && !self.plan.spec.suspend;
        self.finally_since = is_in_finally.then(|| self.finally_since.unwrap_or(now));
        self.review_gangs();
        self.is_busy = self.progress.is_busy() || self.gates.is_busy();
        sized
    }
}

impl Control {
    pub(super) fn advance_job(&mut self, uid: &Text, updates: Vec<(PodId, TaskPod)>, now: Time) {
        let jobs = &mut self.jobs;
        let Some(entry) = jobs.entries.get_mut(uid).filter(|entry| !entry.is_deleted) else {
            return;
        };
        let has_ended = entry.has_ended();
        let Ok(run) = &mut entry.run else {
            let alive = updates.into_iter().filter(|(_, pod)| pod.state.is_alive());
            return alive.for_each(|(id, _)| self.outbox.push(WriteKey::Remove(id)));
        };
        let records = jobs.records.entry(uid.clone()).or_default();
        if take(&mut run.has_new_version) {
            run.review_version(records, has_ended);
        }
        run.rejections.end_due_pauses(now);
        let mut of_workers = Vec::new();
        // The latest attempt first, so that a list in any order gives the same state.
        for (id, mut pod) in
            updates.into_iter().sorted_by_key(|(_, pod)| Reverse(pod.attempt.number))
        {
            // Nobody knows whether a pod on a silent node is still in the trouble that it last reported.
            if pod.state.is_alive()
                && pod.node.as_ref().is_some_and(|node| self.nodes.is_unready(node))
            {
                pod.message = Text::default();
            }
            let exists = jobs.pods.contains_key(&id);
            if pod.worker.is_some() {
                of_workers.push((id, pod, exists));
            } else {
                run.note_end(id, &pod, exists);
                run.observe(id, pod, records, &self.engine, now);
            }
        }
        run.follow_workers(uid, of_workers, &mut jobs.traffic, (records, &mut self.engine), now);
        if take(&mut run.nodes_changed) {
            run.review_outputs(records, &self.engine);
        }
        run.update_waiting_pods(&self.engine);
        run.keep_time(now);
        let stuck = run.give_up_on_stuck_pods(now);
        let sized = run.step(records, now);
        let touched =
            jobs.touched_groups.remove(uid).into_iter().flatten().filter_map(|(stage, index)| {
                Some(TaskId { stage: run.plan.graph.position(&stage)?, index })
            });
        let touched = touched.chain(take(&mut run.touched_gangs)).collect_vec();
        run.write_keys.extend(touched.into_iter().map(JobWrite::Group));

        for pod in run.review_live_pods().into_iter().chain(run.discard_old_pods(has_ended)) {
            self.outbox.push(WriteKey::Remove(pod));
        }
        for write_key in take(&mut run.write_keys) {
            // The engine would fill the rejecting node before the watch brings the patched pod.
            if let JobWrite::AvoidNodes(id) = write_key
                && let Some((shape, pod)) =
                    self.engine.cluster().shape_of(id).zip(run.alive.get(&id))
            {
                self.engine.set_shape(id, self.shapes.avoiding(shape, pod.avoided_nodes.clone()));
            }
            self.outbox.push(WriteKey::Job(uid.clone(), write_key));
        }
        let nodes_to_keep = run.nodes_to_keep(records, now);
        let timers = [
            run.deadline().filter(|_| !has_ended),
            run.deadline_of_finally().filter(|_| !has_ended),
            run.progress.next_wake(),
            run.next_give_up(now),
            run.rejections.next_wake(),
            run.gates.next_wake(),
            nodes_to_keep.is_none().then_some(run.next_look_at_outputs),
        ];
        if let Some(time) = timers.into_iter().flatten().filter(|&time| time > now).min() {
            self.outbox.push_at(time, WriteKey::Job(uid.clone(), JobWrite::Wake));
        }
        self.engine.set_job(JobId::of(uid), Some(run.progress.take_job_facts(&run.plan.shapes)));
        let target = entry.status.target.clone();
        let warnings = take(&mut run.warnings);
        let sized: BTreeSet<_> =
            sized.into_iter().map(|stage| run.plan.graph.stages[stage].name.clone()).collect();
        if take(&mut run.is_busy) {
            self.jobs.wake(uid);
        }
        // A former leader may have made pods for tasks that this one did not know of.
        if !sized.is_empty() {
            self.jobs.replay(uid, |pod| sized.contains(&pod.stage));
        }
        stuck.into_iter().for_each(|(pod, cause)| self.note_stuck_pod(pod, &cause, now));
        for (reason, message) in warnings {
            self.record_event(target.clone(), Severity::Warning, reason, message, now);
        }
        if let Some(nodes) = nodes_to_keep {
            self.keep_nodes_for(uid, nodes);
        }
    }
}
