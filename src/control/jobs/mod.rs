//! DagJob objects. A job takes in what its pods have done, and then asks for what follows.

mod cleanup;
mod entry;
mod gangs;
mod gates;
mod launches;
mod live_pods;
mod outputs;
mod rejections;
mod results;
mod retries;
mod run;
mod status;
mod stuck;
mod workers;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::Duration;

use entry::JobEntry;
use run::Run;
use rustc_hash::{FxHashMap, FxHashSet};
use workers::WorkerTraffic;
pub use workers::{Caller, WaitingTask, WorkerReply};

use super::outbox::{Barrier, Next};
use super::status::StatusSlot;
use super::{Control, Outcome, Target, Write, WriteKey};
use crate::dag::{PodState, TaskId};
use crate::engine::{GroupId, JobId, Key, Name, PodId, Text, Time, remove_from};
use crate::translate::objects::{DagJob, Kind, job_key};
use crate::translate::records::Records;
use crate::translate::task::TaskPod;

/// What a job may have to write, besides its status and the deletion of its pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum JobWrite {
    /// Writes nothing, and advances the job because a timer has run out.
    Wake,
    /// A dry run.
    Check(Template),
    /// Create the pod of this attempt.
    Launch(TaskId, u32),
    /// Create the pod of the worker with this number.
    StartWorker(usize),
    /// Tell a pod that started early that its inputs are complete.
    Release(PodId),
    /// Stop a pod whose own containers have ended.
    StopSidecars(PodId),
    /// Tell a waiting pod which nodes its stage keeps off now.
    AvoidNodes(PodId),
    /// Store the results of this stage that belong in this shard.
    Store(usize, usize),
    /// Store the items that this stage takes from another.
    StoreItems(usize),
    /// Empty a ConfigMap from before its stage started over.
    ClearResults,
    /// Create, change or delete the group of the gang that begins with this task.
    Group(TaskId),
    Service(usize),
    /// Create the workspace's claim.
    Claim,
    Expire,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Template {
    /// The pod template of this stage.
    Stage(usize),
    /// That of the workspace's claim.
    Claim,
}

/// Jobs by [`job_key`], with their pods and records, which may be seen first.
#[derive(Default)]
pub struct Jobs {
    entries: FxHashMap<Text, JobEntry>,
    pods: FxHashMap<PodId, (Target, TaskPod)>,
    pods_by_job: FxHashMap<Text, BTreeSet<PodId>>,
    /// Each job's groups, with the stage and the first task of each.
    groups: FxHashMap<Text, BTreeMap<GroupId, (Name, usize)>>,
    /// Those of them that have changed since the job's last step.
    touched_groups: FxHashMap<Text, BTreeSet<(Name, usize)>>,
    records: FxHashMap<Text, Records>,
    /// The job of each ConfigMap.
    record_owners: FxHashMap<Key, Text>,
    /// For each job that must advance, the changes to its pods that it has not taken in.
    updates: BTreeMap<Text, Vec<(PodId, TaskPod)>>,
    /// The nodes that became unready, were lost or came back.
    changed_nodes: FxHashSet<Name>,
    traffic: WorkerTraffic,
}

impl Jobs {
    pub fn is_busy(&self) -> bool {
        !(self.updates.is_empty() && self.changed_nodes.is_empty())
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.traffic.next_wake()
    }

    pub fn note_node(&mut self, node: &Name) {
        self.changed_nodes.insert(node.clone());
    }

    pub fn wake(&mut self, uid: &Text) {
        self.updates.entry(uid.clone()).or_default();
    }

    /// Takes a job's group with its stage and first task, or None for one that is gone.
    pub fn set_group(&mut self, job: &Text, id: GroupId, gang: Option<(Name, usize)>) {
        let groups = self.groups.entry(job.clone()).or_default();
        let before = groups.remove(&id);
        if self.entries.contains_key(job) {
            self.touched_groups
                .entry(job.clone())
                .or_default()
                .extend(before.into_iter().chain(gang.clone()));
        }
        groups.extend(gang.map(|gang| (id, gang)));
        if groups.is_empty() {
            self.groups.remove(job);
        }
        self.wake(job);
    }

    /// Advances every job, after a change to the partitions that their pods may use.
    pub fn wake_all(&mut self) {
        for uid in self.entries.keys() {
            self.updates.entry(uid.clone()).or_default();
        }
    }

    pub fn job_of(&self, pod: PodId) -> Option<&Text> {
        self.pods.get(&pod).map(|(_, task)| &task.job)
    }

    pub fn target_of(&self, job: &Text) -> Option<&Target> {
        self.entries.get(job).map(|entry| &entry.status.target)
    }

    pub fn set_pod(&mut self, id: PodId, pod: Option<(Target, TaskPod)>) {
        let before = self.pods.remove(&id).map(|(_, task)| task);
        let updates = match (before, &pod) {
            (before, Some((_, task))) => (before.as_ref() != Some(task)).then(|| task.clone()),
            (Some(task), None) => {
                remove_from(&mut self.pods_by_job, &task.job, &id);
                Some(TaskPod { state: PodState::Interrupted, ..task })
            }
            (None, None) => None,
        };
        if let Some(task) = updates {
            self.updates.entry(task.job.clone()).or_default().push((id, task));
        }
        if let Some(pod) = pod {
            self.pods_by_job.entry(pod.1.job.clone()).or_default().insert(id);
            self.pods.insert(id, pod);
        }
    }

    /// Has the job look again at those of its pods that pass the test.
    fn replay(&mut self, uid: &Text, test: impl Fn(&TaskPod) -> bool) {
        let pods =
            self.pods_by_job.get(uid).into_iter().flatten().map(|&id| (id, &self.pods[&id].1));
        let updates = pods.filter(|(_, pod)| test(pod)).map(|(id, pod)| (id, pod.clone()));
        self.updates.entry(uid.clone()).or_default().extend(updates);
    }

    /// None for a job that cannot run, or is being deleted.
    fn run(&self, uid: &Text) -> Option<&Run> {
        self.entries.get(uid).filter(|entry| !entry.is_deleted)?.run.as_ref().ok()
    }

    fn run_mut(&mut self, uid: &Text) -> Option<&mut Run> {
        self.entries.get_mut(uid).filter(|entry| !entry.is_deleted)?.run.as_mut().ok()
    }
}

impl Control {
    pub(super) fn apply_job(&mut self, DagJob { metadata, spec, status }: DagJob) {
        let (uid, spec) = (job_key(&metadata.namespace, &metadata.uid), spec.at("spec"));
        let status = StatusSlot::new(Kind::DagJob, &metadata, status.ok());
        self.note_scheduled_run(&uid, &metadata, &status.observed);
        let mut entry = match self.jobs.entries.remove(&uid) {
            Some(mut entry) => {
                entry.status.update(status);
                entry
            }
            None => JobEntry::new(status, spec.as_ref().ok()),
        };
        entry.is_deleted = metadata.deletion_timestamp.is_some();
        let is_new_run = entry.follow_spec(&metadata, spec);
        let has_new_lost_nodes =
            entry.run.as_mut().is_ok_and(|run| run.follow(&metadata, &entry.status.observed));
        if is_new_run {
            let groups = self.jobs.groups.get(&uid).into_iter().flat_map(BTreeMap::values);
            self.jobs.touched_groups.entry(uid.clone()).or_default().extend(groups.cloned());
        }
        if is_new_run || has_new_lost_nodes {
            self.jobs.replay(&uid, |_| true);
        }
        self.outbox.lift(&Barrier::Job(uid.clone()));
        self.jobs.entries.insert(uid.clone(), entry);
        self.jobs.wake(&uid);
    }

    pub(super) fn forget_job(&mut self, uid: &Text) {
        self.forget_scheduled_run(uid);
        self.jobs.entries.remove(uid);
        self.jobs.records.remove(uid);
        self.jobs.touched_groups.remove(uid);
        self.jobs.traffic.forget(uid);
        self.outbox.lift(&Barrier::Job(uid.clone()));
        self.engine.set_job(JobId::of(uid), None);
        self.keep_nodes_for(uid, BTreeSet::new());
    }

    pub(super) fn advance_jobs(&mut self, now: Time) {
        let changed = take(&mut self.jobs.changed_nodes);
        if !changed.is_empty() {
            for uid in self.jobs.entries.keys().cloned().collect::<Vec<_>>() {
                self.jobs.replay(&uid, |pod| {
                    pod.state == PodState::Running
                        && pod.node.as_ref().is_some_and(|node| changed.contains(node))
                });
                self.jobs.run_mut(&uid).into_iter().for_each(|run| run.nodes_changed = true);
            }
        }
        for (uid, updates) in take(&mut self.jobs.updates) {
            self.advance_job(&uid, updates, now);
            self.outbox.push(WriteKey::JobStatus(uid.clone()));
            if let Some(time) = self.jobs.entries.get(&uid).and_then(JobEntry::expiry) {
                self.outbox.push_at(time, WriteKey::Job(uid, JobWrite::Expire));
            }
        }
    }

    pub(super) fn prepare_for_job(
        &mut self,
        uid: &Text,
        write_key: JobWrite,
        now: Time,
    ) -> Option<Write> {
        match write_key {
            JobWrite::Wake => {
                self.jobs.wake(uid);
                None
            }
            JobWrite::Check(template) => self.jobs.template_check(uid, template),
            JobWrite::Launch(task, number) => self.launch(uid, task, number),
            JobWrite::StartWorker(number) => self.start_worker(uid, number),
            JobWrite::Release(pod) => self.jobs.release(uid, pod, now),
            JobWrite::StopSidecars(pod) => self.jobs.stop_sidecars(pod),
            JobWrite::AvoidNodes(pod) => self.jobs.avoid_nodes(uid, pod),
            JobWrite::Store(stage, shard) => self.jobs.store(uid, stage, shard),
            JobWrite::StoreItems(stage) => self.jobs.store_items(uid, stage),
            JobWrite::ClearResults => self.jobs.clear_results(uid),
            JobWrite::Claim => self.workspace_claim(uid),
            JobWrite::Group(first) => self.gang_group(uid, first),
            JobWrite::Service(stage) => self.jobs.service(uid, stage),
            JobWrite::Expire if self.schedules.has_yet_to_record(uid) => {
                self.outbox
                    .push_at(now + Duration::from_secs(1), WriteKey::Job(uid.clone(), write_key));
                None
            }
            JobWrite::Expire => {
                let entry = self.jobs.entries.get(uid).filter(|entry| !entry.is_deleted)?;
                (entry.expiry()? <= now).then(|| Write::Delete(entry.status.target.clone()))
            }
        }
    }

    pub(super) fn conclude_for_job(
        &mut self,
        uid: &Text,
        write_key: JobWrite,
        outcome: Outcome,
        now: Time,
    ) -> Next {
        if let Some(run) = self.jobs.run_mut(uid)
            && run.note_refusal(write_key, &outcome, now)
        {
            self.jobs.wake(uid);
        }
        match write_key {
            JobWrite::Check(template) => self.jobs.conclude_template_check(uid, template, outcome),
            JobWrite::Launch(..)
            | JobWrite::StartWorker(_)
            | JobWrite::StoreItems(_)
            | JobWrite::Claim => self.conclude_creation(uid, write_key, &outcome, now),

            JobWrite::ClearResults => self.conclude_clearing(uid, &outcome),
            JobWrite::Store(stage, shard) => self.conclude_storing(uid, stage, shard, &outcome),
            JobWrite::Service(stage) => self.conclude_service(uid, stage, &outcome),
            // The write is retried until the watch shows that there is nothing left to do.
            JobWrite::Group(_) => Next::Retry,
            JobWrite::Wake
            | JobWrite::Release(_)
            | JobWrite::StopSidecars(_)
            | JobWrite::AvoidNodes(_)
            | JobWrite::Expire => outcome.retry_unless_settled(),
        }
    }
}
