//! Takes pods off nodes, and tells them why.

use std::ops::Range;

use serde_json::json;

use super::events::Severity;
use super::outbox::Next;
use super::{Control, Outcome, Target, Write, WriteKey};
use crate::api::names::condition::PREEMPTION_WARNING;
use crate::engine::{Name, PodId, Refusal, Removal, Subject, Time, report};
use crate::translate::conditions::timestamp;

impl Control {
    pub(super) fn warn(&mut self, id: PodId, now: Time) {
        if let Some((entry, message)) = self.pods.get(&id).zip(self.warning_message(id)) {
            self.record_event(
                entry.target.clone(),
                Severity::Warning,
                "PreemptionWarning",
                message,
                now,
            );
            self.outbox.push(WriteKey::Warn(id));
        }
    }

    /// The condition from which the next leader knows of the warning.
    pub(super) fn warning(&self, id: PodId) -> Option<Write> {
        let condition = json!({
            "type": PREEMPTION_WARNING, "status": "True", "reason": "CannotBeEvicted",
            "message": self.warning_message(id)?,
            "lastTransitionTime": timestamp(self.engine.cluster().pod(id)?.warned_at()?),
        });
        Some(Write::PodConditions(self.pods.get(&id)?.target.clone(), vec![condition]))
    }

    fn warning_message(&self, id: PodId) -> Option<String> {
        let Range { start, end } = self.engine.cluster().deletion_window(id)?;
        Some(format!(
            "Other work is entitled to this pod's capacity, but a disruption budget or a webhook forbids its \
             eviction. Unless that work finds other capacity, the pod is deleted between {start} and {end}."
        ))
    }

    pub(super) fn removal(&mut self, id: PodId, now: Time) -> Option<Write> {
        if let Some(deletion) = self.jobs.deletion(id, &mut self.outbox) {
            return Some(deletion);
        }
        let Some((removal, group)) = self.engine.cluster().removal(id) else {
            self.outbox.push(WriteKey::Track(id));
            return None;
        };
        if group.is_some_and(|group| self.await_record(group, WriteKey::Remove(id)))
            || (self.is_stopped_by_its_job(id, group)
                && self.awaits_job_controller(id, &removal, now))
        {
            return None;
        }
        if self.awaits_end_of_task(id, &removal, now) {
            return None;
        }
        let entry = self.pods.get_mut(&id)?;
        let pod = entry.target.clone();
        // Only a pod that has used up its own time counts against its Job's backoffLimit.
        if let Some(tracking) = entry.tracking.as_ref().filter(|_| removal != Removal::OutOfTime)
            && entry.evictions.begin_untracking()
        {
            return Some(Write::Patch(pod.kind, pod.key, tracking.lift(&pod.version, now)));
        }
        if entry.evictions.is_check_due() {
            // This patch changes nothing, and conflicts unless the pod is still at this version.
            let patch = json!({"metadata": {"resourceVersion": pod.version}});
            return Some(Write::Patch(pod.kind, pod.key, patch));
        }
        let cluster = self.engine.cluster();
        let (facts, grace) = (cluster[id].facts(), cluster.grace_as_victim(cluster[id].facts()));
        let write = match &removal {
            Removal::Replaced => Write::Delete(pod.clone()),
            Removal::Preempted(_) | Removal::GaveWay | Removal::Stuck(_)
                if cluster.is_warning_over(id) =>
            {
                if entry.evictions.begin_marking() {
                    let condition = json!({
                        "type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler",
                        "message": event_for(&removal).1, "lastTransitionTime": timestamp(now),
                    });
                    return Some(Write::PodConditions(pod, vec![condition]));
                }
                Write::DeleteVictim(pod.clone(), grace)
            }
            Removal::Preempted(_) => {
                Write::Evict(pod.clone(), Some(grace).filter(|&cut| cut < facts.grace))
            }
            Removal::GaveWay | Removal::Stuck(_) | Removal::OutOfTime => {
                Write::Evict(pod.clone(), None)
            }
        };
        let queue = report::queue_of_subject(&self.engine, Subject::Pod(id));
        self.removals.insert(id, (pod, removal, queue));
        Some(write)
    }

    /// Whether the Job controller still has time to delete a pod, which it does without counting a failure.
    fn awaits_job_controller(&mut self, id: PodId, removal: &Removal, now: Time) -> bool {
        let is_terminating = self.engine.cluster()[id].facts().is_terminating();
        let Some(entry) = self.pods.get_mut(&id) else { return false };
        let (until, is_first) = entry.evictions.leave_to_job(now);
        if is_first {
            self.announce_removal(id, removal, now);
        }
        let waits = now < until && !is_terminating;
        if waits {
            self.outbox.push_at(until, WriteKey::Remove(id));
        }
        waits
    }

    /// Whether a worker still has time to finish its task and exit, so that no work is lost.
    fn awaits_end_of_task(&mut self, id: PodId, removal: &Removal, now: Time) -> bool {
        let latest = now + self.settings.max_preemption_grace.0;
        let Some((until, is_first)) = self.jobs.defer_eviction(id, latest, now) else {
            return false;
        };
        if is_first {
            self.announce_removal(id, removal, now);
        }
        if until <= now {
            // By now the preemptor may have gone, or have started elsewhere.
            return self.engine.spare_if_unneeded(id);
        }
        self.outbox.push_at(until, WriteKey::Remove(id));
        true
    }

    /// For a pod that goes without an eviction, if all is well.
    fn announce_removal(&mut self, id: PodId, removal: &Removal, now: Time) {
        if let Some(pod) = self.pods.get(&id).map(|entry| entry.target.clone()) {
            let queue = report::queue_of_subject(&self.engine, Subject::Pod(id));
            self.note_removed(pod, removal, queue, now);
        }
    }

    fn note_removed(&mut self, pod: Target, removal: &Removal, queue: Option<Name>, now: Time) {
        if let (Removal::Preempted(_), Some(queue)) = (removal, queue) {
            self.settings.metrics.count_preemption(queue);
        }
        let (reason, message) = event_for(removal);
        self.record_event(pod, Severity::Warning, reason, message, now);
    }

    /// Gives a pod its Job's finalizer back if it stays, so that its end counts.
    pub(super) fn tracking(&mut self, id: PodId) -> Option<Write> {
        let entry =
            self.pods.get_mut(&id).filter(|_| self.engine.cluster().removal(id).is_none())?;
        let patch =
            entry.tracking.as_ref().filter(|own| own.is_lifted)?.restore(&entry.target.version);
        entry.evictions.note_tracked();
        Some(Write::Patch(entry.target.kind, entry.target.key.clone(), patch))
    }

    pub(super) fn conclude_removal(&mut self, id: PodId, outcome: &Outcome, now: Time) -> Next {
        let mut tries = self.pods.get_mut(&id).map(|pod| &mut pod.evictions);
        if tries.as_mut().is_some_and(|tries| tries.conclude_untracking(outcome, now)) {
            return Next::Retry;
        }
        if let Some(tries) = tries.as_mut().filter(|tries| tries.is_check_due()) {
            tries.conclude_check(outcome);
            return Next::Retry;
        }
        if tries.as_mut().is_some_and(|tries| tries.conclude_marking(outcome)) {
            return Next::Retry;
        }
        let gives_up = tries.is_some_and(|tries| tries.conclude_eviction(outcome, now));
        let was_left_to_job =
            self.pods.get(&id).is_some_and(|entry| entry.evictions.was_left_to_job());
        match (outcome, self.removals.remove(&id)) {
            (Outcome::Done(_), Some(_)) if was_left_to_job => {}
            (Outcome::Done(_), Some((pod, removal, queue))) => {
                self.note_removed(pod, &removal, queue, now)
            }
            _ if gives_up => {
                // A late binding can only be undone by removing this very pod.
                if self.engine.cluster().must_go_as_late(id) {
                    self.resume_later(id, now);
                }
                let by_budget = matches!(outcome, Outcome::Protected(_));
                if self
                    .engine
                    .spare(id, if by_budget { Refusal::DisruptionBudget } else { Refusal::Other })
                {
                    self.outbox.push(WriteKey::Track(id));
                    return Next::Done;
                }
            }
            _ => {}
        }
        outcome.retry_unless_settled()
    }
}

/// The reason and the message that a removed pod is told.
fn event_for(removal: &Removal) -> (&'static str, String) {
    match removal {
        Removal::Preempted(message) => ("Preempted", message.to_string()),
        Removal::Stuck(cause) => ("PodStuck", format!("Its gang gave up its room, since {cause}.")),
        Removal::OutOfTime => ("MaxRuntimeReached", "Its group has reached its maxRuntime.".into()),
        Removal::GaveWay => {
            ("Displaced", "Its group gave way to an earlier one that lacks bundles.".into())
        }
        Removal::Replaced => ("Displaced", "Its bundle was placed on another node.".into()),
    }
}
