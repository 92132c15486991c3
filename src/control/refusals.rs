//! Tells work that the API server does not take a write for it, where no reason or condition can.

use itertools::Itertools;

use super::events::Severity;
use super::jobs::JobErrand;
use super::{Control, Errand, Outcome, Target};
use crate::engine::{GroupId, PodId, Time};
use crate::translate::placeholder::Site;

/// A write that merely fails is worth an event only after so many tries.
const FAILURES_BEFORE_TELLING: u32 = 3;

impl Control {
    /// With one event for each run of failures.
    pub(super) fn show_refusal(&mut self, errand: &Errand, outcome: &Outcome, now: Time) {
        let Some(why) = outcome.problem() else { return };
        let may_be_a_blip = matches!(outcome, Outcome::Unknown(_))
            && self.outbox.failures_of(errand) < FAILURES_BEFORE_TELLING;
        let Some((what, work)) = self.work_behind(errand) else { return };
        if may_be_a_blip || work.is_empty() || !self.outbox.note_warning_event(errand) {
            return;
        }
        let message = format!("The API server did not take {what}: {}.", why.trim_end_matches('.'));
        for target in work {
            self.announce(target, Severity::Warning, "WriteRefused", message.clone(), now);
        }
    }

    /// What the errand writes, and the objects that suffer without it.
    fn work_behind(&self, errand: &Errand) -> Option<(&'static str, Vec<Target>)> {
        let pod = |id: &PodId| self.pods.get(id).map(|pod| &pod.target);
        let group = |id: &GroupId| self.groups.get(id).map(|group| &group.status.target);
        let job = |key| self.jobs.target_of(key);
        let held_back = |site: &Site| self.guard.pods_held_back(site).unique().map(pod).collect();
        let (what, work) = match errand {
            Errand::GroupStatus(id) => {
                let cluster = self.engine.cluster();
                let unbound = cluster.members_of(*id).filter(|&id| cluster.node_of(id).is_none());
                let members = unbound.map(|id| pod(&id));
                ("the status of the group", members.chain([group(id)]).collect())
            }
            Errand::Placeholder(site, name) => match self.group_of_placeholder(site, name) {
                Some(id) => ("a placeholder for the group's room", vec![group(&id)]),
                None => ("the deletion of the placeholder in this pod's room", held_back(site)),
            },
            Errand::Taint(node) => (
                "the taint that keeps other schedulers from this pod's room",
                held_back(&Site::Node(node.clone())),
            ),
            Errand::Remove(id) => ("the removal of this pod", vec![pod(id)]),
            Errand::JobStatus(key) => ("the status of the job", vec![job(key)]),
            Errand::Job(
                key,
                JobErrand::Release(_) | JobErrand::StopSidecars(_) | JobErrand::AvoidNodes(_),
            ) => ("a change to a task's pod", vec![job(key)]),
            Errand::Job(key, JobErrand::Expire) => ("the deletion of the job", vec![job(key)]),
            Errand::KeepNode(node) => (
                "the annotations that keep autoscalers from a node with the job's outputs",
                self.kept_nodes.jobs_on(node).map(job).collect(),
            ),
            _ => return None,
        };
        Some((what, work.into_iter().flatten().cloned().collect()))
    }
}
