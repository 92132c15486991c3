//! Warns with an event when the API server refuses a write that a pod, group or job depends on, and
//! no reason or condition can say so.

use super::events::Severity;
use super::jobs::JobWrite;
use super::outbox::Barrier;
use super::{Control, Outcome, Target, WriteKey};
use crate::engine::{GroupId, PodId, Time};
use crate::translate::placeholder::Site;

/// A write that merely fails is worth an event only after so many tries.
const FAILURES_BEFORE_TELLING: u32 = 3;

impl Control {
    /// Records one event for each run of failures.
    pub(super) fn show_refusal(&mut self, write_key: &WriteKey, outcome: &Outcome, now: Time) {
        let Some(why) = outcome.problem() else { return };
        let may_be_a_blip = matches!(outcome, Outcome::Unknown(_))
            && self.outbox.failures_of(write_key) < FAILURES_BEFORE_TELLING;
        let Some((what, work)) = self.work_behind(write_key) else { return };
        if may_be_a_blip || work.is_empty() || !self.outbox.note_warning_event(write_key) {
            return;
        }
        let message = format!("The API server did not take {what}: {}.", why.trim_end_matches('.'));
        for target in work {
            self.record_event(target, Severity::Warning, "WriteRefused", message.clone(), now);
        }
    }

    /// What the write is, in words, and the objects that are held up without it.
    fn work_behind(&self, write_key: &WriteKey) -> Option<(&'static str, Vec<Target>)> {
        let pod = |id: &PodId| self.pods.get(id).map(|pod| &pod.target);
        let group = |id: &GroupId| self.groups.get(id).map(|group| &group.status.target);
        let job = |key| self.jobs.target_of(key);
        let held_back = |site: &Site| {
            let keys = self.outbox.keys_behind(&Barrier::StalePlaceholders(site.clone()));
            keys.map(|key| if let WriteKey::Bind(id) = key { pod(id) } else { None }).collect()
        };
        let (what, work) = match write_key {
            WriteKey::GroupStatus(id) => {
                let cluster = self.engine.cluster();
                let unbound = cluster.members_of(*id).filter(|&id| cluster.node_of(id).is_none());
                let members = unbound.map(|id| pod(&id));
                ("the status of the group", members.chain([group(id)]).collect())
            }
            WriteKey::Placeholder(site, name) => match self.group_of_placeholder(site, name) {
                Some(id) => ("a placeholder for the group's room", vec![group(&id)]),
                None => ("the deletion of the placeholder in this pod's room", held_back(site)),
            },
            WriteKey::PlaceholderClaims(site) => (
                "a placeholder claim for the group's devices",
                vec![self.group_at(site).and_then(|id| group(&id))],
            ),
            WriteKey::Taint(node) => (
                "the taint that keeps other schedulers from this pod's room",
                held_back(&Site::Node(node.clone())),
            ),
            WriteKey::Remove(id) => ("the removal of this pod", vec![pod(id)]),
            WriteKey::Track(id) => ("the return of its Job's finalizer to this pod", vec![pod(id)]),
            WriteKey::Suspend(key) => {
                ("a change to the Job's suspension", vec![self.job_target(key)])
            }
            WriteKey::ImplicitGroup(key) => {
                ("the group for this Job", vec![self.admitted_job_for(key)])
            }
            WriteKey::Schedule(key) => {
                ("the creation or the deletion of a run", vec![self.schedules.target_of(key)])
            }
            WriteKey::ScheduleStatus(key) => {
                ("the status of the CronDagJob", vec![self.schedules.target_of(key)])
            }
            WriteKey::JobStatus(key) => ("the status of the job", vec![job(key)]),
            WriteKey::Job(
                key,
                JobWrite::Release(_) | JobWrite::StopSidecars(_) | JobWrite::AvoidNodes(_),
            ) => ("a change to a task's pod", vec![job(key)]),
            WriteKey::Job(key, JobWrite::Expire) => ("the deletion of the job", vec![job(key)]),
            WriteKey::Suspicion(node) => {
                ("the evidence against this node", vec![self.kept_nodes.target_of(node)])
            }
            WriteKey::KeepNode(node) => (
                "the annotations that keep autoscalers from a node with the job's outputs",
                self.kept_nodes.jobs_on(node).map(job).collect(),
            ),
            _ => return None,
        };
        Some((what, work.into_iter().flatten().cloned().collect()))
    }
}
