//! What a failed attempt means for its task's retries, and what the status says of it.

use super::run::Run;
use crate::dag::{PodState, TaskId};
use crate::engine::{Name, Time};
use crate::translate::task::TaskPod;

impl Run {
    /// Applies `retriesResetAfter`. A task that is too slow for its `maxRuntime` must not be retried for ever.
    pub fn review_run_time(&mut self, task: TaskId, pod: &TaskPod, now: Time) {
        let has_run = pod.is_running || pod.state == PodState::Failed;
        let ran = pod
            .started
            .zip(pod.finished.or(has_run.then_some(now)))
            .map(|(start, end)| end.since(start));
        if pod.has_run_out_of_time {
            self.progress.forget_long_attempt(task, pod.attempt.number);
        } else if self.plan.stages[task.stage]
            .retries_reset_after
            .is_some_and(|least| ran >= Some(least))
        {
            self.progress.note_long_attempt(task, pod.attempt.number);
        }
    }

    /// Of a gang's members, the status names the one that failed first. The others often only follow it.
    pub fn note_failed_pod(&mut self, task: TaskId, pod: &TaskPod, follows_a_failure: bool) {
        let codes = &self.plan.spec.stages[task.stage].no_retry_exit_codes;
        let is_fatal = pod.exit_code.is_some_and(|code| codes.contains(&code));
        if is_fatal {
            self.progress.forbid_retry(task);
        }
        let gang = self.progress.gang_of(task);
        let is_earlier = pod
            .finished
            .zip(self.first_failures.get(&gang))
            .is_some_and(|(own, &first)| own < first);
        if is_fatal || is_earlier || !follows_a_failure {
            let is_gang = self.plan.graph.stages[task.stage].is_gang;
            self.first_failures.extend(pod.finished.filter(|_| is_gang).map(|time| (gang, time)));
            let suffix = if is_fatal { ", which is one of its noRetryExitCodes" } else { "" };
            self.note_failure(task, pod.node.as_ref(), &format!("{}{suffix}", pod.message));
        }
    }

    pub fn note_failure(&mut self, task: TaskId, node: Option<&Name>, cause: &str) {
        let place = node.map(|node| format!("on node {node}, ")).unwrap_or_default();
        self.progress.edit(task.stage).last_failure =
            format!("{place}task {} failed: {cause}", task.index);
    }
}
