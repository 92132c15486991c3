//! A job that can run: its progress, and one step of it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};

use itertools::Itertools;

use super::JobWrite;
use super::cleanup::EndedPods;
use super::rejections::Rejections;
use super::results::Unstored;
use super::stuck::{Refusal, Stuck};
use crate::api::names::{annotation, label};
use crate::api::{DagJobSpec, DagJobStatus, JobPhase};
use crate::control::events::Severity;
use crate::control::{Control, WriteKey};
use crate::dag::{PodState, Progress, StageProgress, TaskId};
use crate::engine::report::{self, Confinement};
use crate::engine::{Engine, JobId, Key, Name, PodId, Text, Time};
use crate::translate::objects::Meta;
use crate::translate::plan::Plan;
use crate::translate::records::Records;
use crate::translate::task::TaskPod;
use crate::translate::{gang_stage, job};

pub struct Run {
    pub plan: Plan,
    pub progress: Progress,
    /// The stages' progress as the stored status has it.
    pub recorded: Vec<StageProgress>,
    /// The last value of the retry annotation that has been acted on.
    pub retry: Text,
    pub lost_nodes: Vec<Name>,
    pub rejections: Rejections,
    /// For each gang stage, when the member ended that its `last_failure` is about.
    pub first_failures: BTreeMap<usize, Time>,
    pub nodes_changed: bool,
    pub next_look_at_outputs: Time,
    /// When the job started or was last resumed. None while it is suspended.
    pub started: Option<Time>,
    pub is_overdue: bool,
    /// Stages whose template awaits its dry run. No task starts before all have had it.
    pub unchecked: BTreeSet<usize>,
    pub alive: BTreeMap<PodId, LivePod>,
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
    /// Gang stages that could not create all their pods, and must release their reservation.
    pub releasing_gangs: BTreeSet<usize>,
    /// The writes to queue at the end of this step.
    pub write_keys: Vec<JobWrite>,
    /// Events about the job that are yet to be made, each with its reason.
    pub warnings: Vec<(&'static str, String)>,
}

pub struct LivePod {
    pub task: TaskId,
    pub number: u32,
    pub is_bound: bool,
    pub confinement: Confinement,
    avoided_nodes: Vec<Name>,
    is_early: bool,
    is_on_lost_node: bool,
    /// The pod's deletion has been asked for.
    pub is_being_deleted: bool,
}

impl Run {
    pub fn new(plan: Plan, stored: &DagJobStatus) -> Self {
        let progress = job::progress(&plan, stored);
        let is_new = !progress.has_begun() && stored.phase != JobPhase::Failed;
        let unchecked: BTreeSet<_> = (0..plan.stages.len()).filter(|_| is_new).collect();
        let gangs = plan.graph.stages.iter().positions(|stage| stage.is_gang);
        let new_gangs = gangs.filter(|&stage| progress.stages[stage].attempts.is_empty());
        Self {
            awaiting_service: new_gangs.collect(),
            progress,
            plan,
            recorded: Vec::new(),
            retry: stored.retry.as_str().into(),
            lost_nodes: Vec::new(),
            rejections: Rejections::default(),
            first_failures: BTreeMap::new(),
            nodes_changed: true,
            next_look_at_outputs: Time::default(),
            warnings: Vec::new(),
            stages_with_cut_results: BTreeSet::new(),
            started: stored.start_time.as_ref().map(|time| Time::from(time.0)),
            is_overdue: false,
            write_keys: unchecked.iter().copied().map(JobWrite::CheckTemplate).collect(),
            unchecked,
            alive: BTreeMap::new(),
            ended: EndedPods::default(),
            unstored: Unstored::default(),
            stuck: BTreeMap::new(),
            refusals: Vec::new(),
            services_requested: BTreeSet::new(),
            releasing_gangs: BTreeSet::new(),
        }
    }

    /// Takes up a new version of the job. Returns whether it must look at all its pods again.
    pub fn follow(&mut self, metadata: &Meta, spec: &DagJobSpec, stored: &DagJobStatus) -> bool {
        (self.plan.spec.suspend, self.plan.spec.max_parallelism) =
            (spec.suspend, spec.max_parallelism);
        let recorded = self.plan.graph.stages.iter().enumerate().map(|(position, node)| {
            let mut stage = StageProgress::new(node.tasks);
            job::restore(&self.plan, position, stored, &mut stage);
            stage
        });
        self.recorded = recorded.collect();
        // A request to a job that has not failed takes effect if it does.
        let asked = metadata.annotation(annotation::RETRY).filter(|&asked| asked != &*self.retry);
        let asked = asked.filter(|_| stored.phase == JobPhase::Failed);
        if let Some(asked) = asked {
            self.retry = asked.into();
            self.progress = job::progress(&self.plan, stored);
            self.progress.retry();
            (self.started, self.is_overdue) = (None, false);
        }
        let must_look = replace(&mut self.lost_nodes, metadata.lost_nodes()) != self.lost_nodes
            || asked.is_some();
        self.nodes_changed |= must_look;
        must_look
    }

    pub fn is_lost(&self, node: &Name, engine: &Engine) -> bool {
        !engine.cluster().is_live(node) || self.lost_nodes.contains(node)
    }

    /// A member of a group that the job does not own goes where that group's queue lets it.
    pub fn confinement(&self, stage: usize, engine: &Engine) -> Confinement {
        let (plan, namespace) = (&self.plan, &self.plan.key.namespace);
        if plan.template_label(stage, label::GROUP).is_some() {
            return Confinement::default();
        }
        let group = plan.graph.stages[stage].is_gang.then(|| Key {
            namespace: namespace.clone(),
            name: gang_stage::name(plan, stage).into(),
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

    /// A waiting pod whose rules are outdated is made again, since its node affinity cannot be changed.
    /// Rejections come and go too often for that, so outside a gang they only change its annotation.
    fn update_waiting_pods(&mut self, engine: &Engine) {
        let (mut confinements, mut avoided) = (BTreeMap::new(), BTreeMap::new());
        let (mut to_replace, mut to_annotate) = (Vec::new(), Vec::new());
        for (&id, pod) in &self.alive {
            if pod.is_bound || self.progress.must_go(pod.task, pod.number) {
                continue;
            }
            let stage = pod.task.stage;
            let is_too_confined = !pod.confinement.is_none()
                && !pod.confinement.covers(
                    confinements.entry(stage).or_insert_with(|| self.confinement(stage, engine)),
                );
            let is_outdated = pod.avoided_nodes
                != *avoided.entry(stage).or_insert_with(|| self.avoided_nodes(stage));
            let may_annotate = !self.plan.graph.stages[stage].is_gang
                && pod.avoided_nodes.starts_with(&self.lost_nodes);
            if is_too_confined || (is_outdated && !may_annotate) {
                to_replace.push(pod.task);
            } else if is_outdated {
                to_annotate.push((id, stage));
            }
        }
        to_replace.into_iter().for_each(|task| self.progress.stop(task));
        for (id, stage) in to_annotate {
            self.alive.entry(id).and_modify(|pod| pod.avoided_nodes.clone_from(&avoided[&stage]));
            self.write_keys.push(JobWrite::AvoidNodes(id));
        }
    }

    fn observe(
        &mut self,
        id: PodId,
        mut pod: TaskPod,
        records: &mut Records,
        engine: &Engine,
        now: Time,
    ) {
        let Some(task) = self.progress.task(&pod.stage, pod.index) else { return };
        let number = pod.attempt.number;
        if pod.state.is_alive() {
            let is_being_deleted =
                pod.terminating || self.alive.get(&id).is_some_and(|known| known.is_being_deleted);
            self.alive.insert(
                id,
                LivePod {
                    task,
                    number,
                    is_bound: pod.node.is_some(),
                    confinement: pod.confinement.clone(),
                    avoided_nodes: pod.avoided_nodes.clone(),
                    is_early: pod.is_early,
                    is_on_lost_node: pod
                        .node
                        .as_ref()
                        .is_some_and(|node| !engine.cluster().is_live(node)),
                    is_being_deleted,
                },
            );
        } else {
            self.alive.remove(&id);
        }
        if pod.has_lingering_sidecars {
            self.write_keys.push(JobWrite::StopSidecars(id));
        }
        // A pod that ended before a retry does not count after it.
        if pod.retry != self.retry {
            pod.attempt.failures = 0;
            pod.state = if pod.state.is_alive() { pod.state } else { PodState::Interrupted };
        }
        let node = pod.node.as_ref().filter(|_| pod.state == PodState::Running);
        if node.is_some_and(|node| !engine.cluster().is_live(node)) {
            pod.state = PodState::Interrupted;
        }
        self.note_trouble(id, &pod, now);
        if pod.state == PodState::Interrupted || (pod.terminating && pod.state.is_alive()) {
            self.progress.note_disruption(task, number, now);
        }
        let follows_a_failure = self.progress.has_failed_member(task);
        if !follows_a_failure {
            self.review_run_time(task, &pod, now);
        }
        if !self.progress.observe(task, pod.attempt, pod.state, now) {
            return;
        }
        self.progress.stages[task.stage].early.set(task.index, pod.is_early);
        if let Some(node) = pod.node.as_ref().filter(|_| pod.is_rejected) {
            self.rejections.note(task.stage, node, now);
        }
        match pod.state {
            _ if node.is_some_and(|node| self.is_lost(node, engine)) => {
                self.progress.lose_node(task)
            }
            PodState::Succeeded => self.note_result(task, &pod, records, now),
            PodState::Failed => self.note_failed_pod(task, &pod, follows_a_failure),
            _ if pod.terminating => self.progress.stop(task),
            _ => {}
        }
    }

    fn deadline(&self) -> Option<Time> {
        Some(self.started? + self.plan.deadline?)
    }

    fn keep_time(&mut self, has_ended: bool, now: Time) {
        self.started = (!self.plan.spec.suspend).then(|| self.started.unwrap_or(now));
        let is_open = matches!(self.progress.phase(), JobPhase::Pending | JobPhase::Running);
        self.is_overdue |= is_open && self.deadline().is_some_and(|deadline| deadline <= now);
        if has_ended || self.is_overdue {
            self.progress.cut_short();
        }
    }

    fn step(&mut self, now: Time) {
        if !self.unchecked.is_empty() && !self.progress.has_begun() {
            return;
        }
        for task in self.progress.advance(self.plan.controls(), now) {
            self.write_keys.extend(
                self.progress.launch(task).map(|attempt| JobWrite::Launch(task, attempt.number)),
            );
        }
        let gangs = self.plan.graph.stages.iter().positions(|stage| stage.is_gang);
        for stage in gangs {
            self.write_keys.push(JobWrite::Group(stage));
            if !self.progress.stages[stage].with_pod().is_clear()
                && self.services_requested.insert(stage)
            {
                self.write_keys.push(JobWrite::Service(stage));
            }
        }
    }

    /// Returns the pods to delete.
    fn review_live_pods(&mut self) -> Vec<PodId> {
        let mut to_delete = Vec::new();
        for (&id, pod) in self.alive.iter_mut().filter(|(_, pod)| !pod.is_being_deleted) {
            pod.is_being_deleted =
                pod.is_on_lost_node || self.progress.must_go(pod.task, pod.number);
            to_delete.extend(pod.is_being_deleted.then_some(id));
            if pod.is_early && !self.progress.stages[pod.task.stage].lacking[pod.task.index] {
                pod.is_early = false;
                self.write_keys.push(JobWrite::Release(id));
            }
        }
        to_delete
    }
}

impl Control {
    pub(super) fn advance_job(&mut self, uid: &Text, updates: Vec<(PodId, TaskPod)>, now: Time) {
        let jobs = &mut self.jobs;
        let Some(entry) = jobs.entries.get_mut(uid).filter(|entry| !entry.is_deleted) else {
            return;
        };
        let has_ended = entry.has_ended();
        let Ok(run) = &mut entry.run else { return };
        let records = jobs.records.entry(uid.clone()).or_default();
        run.rejections.end_due_pauses(now);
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
            run.note_end(id, &pod, jobs.pods.contains_key(&id));
            run.observe(id, pod, records, &self.engine, now);
        }
        if take(&mut run.nodes_changed) {
            run.review_outputs(records, &self.engine);
        }
        run.update_waiting_pods(&self.engine);
        run.keep_time(has_ended, now);
        let stuck = run.give_up_on_stuck_pods(now);
        run.step(now);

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
            run.progress.next_wake(),
            run.next_give_up(now),
            run.rejections.next_wake(),
            nodes_to_keep.is_none().then_some(run.next_look_at_outputs),
        ];
        if let Some(time) = timers.into_iter().flatten().filter(|&time| time > now).min() {
            self.outbox.push_at(time, WriteKey::Job(uid.clone(), JobWrite::Wake));
        }
        self.engine.set_job(JobId::of(uid), Some(run.progress.job_facts(&run.plan.shapes)));
        let target = entry.status.target.clone();
        let warnings = take(&mut run.warnings);
        stuck.into_iter().for_each(|(pod, cause)| self.note_stuck_pod(pod, &cause, now));
        for (reason, message) in warnings {
            self.record_event(target.clone(), Severity::Warning, reason, message, now);
        }
        if let Some(nodes) = nodes_to_keep {
            self.keep_nodes_for(uid, nodes);
        }
    }
}
