//! Takes in what workers say, and answers them.

use std::time::Duration;

use super::Step;
use super::worker::{Link, Unrecorded, Worker};
use crate::dag::{PodState, StageProgress};
use crate::translate::records::WorkerRun;
use crate::translate::task::TaskPod;
use crate::translate::workers::assignment::name_of;
use crate::translate::workers::protocol::{Call, End, Order, Reply, Report, TaskAttempt};

impl Step<'_> {
    /// The call waits so long for its reply.
    pub(super) fn hear(&mut self, worker: &mut Worker, call: Call, patience: Duration) {
        if worker.link.as_ref().is_some_and(|link| call.serial <= link.serial) {
            return;
        }
        worker.silent_from = Some(self.now + patience);
        let expected = worker.link.as_ref().map(|link| link.next_report);
        if !call.has_all_reports && expected.is_none_or(|next| next < call.first_report) {
            let reply = Reply { recorded: 0, order: Order::Resend };
            return self.run.workers.outgoing.replies.push((worker.id(), call.serial, reply));
        }
        if worker.link.is_none() {
            (worker.link, worker.idle_since) = (Some(Link::default()), self.now);
        }
        worker.pool.iter().for_each(|pool| _ = self.run.workers.failed_starts.remove(pool));
        // Only the last leader could have given it tasks that this one does not know of.
        let is_believed = self.run.workers.recovery.hear_from(worker.number());
        let numbered = (0..).map(|place| call.first_report.saturating_add(place)).zip(call.reports);
        for (number, report) in numbered.filter(|(number, _)| Some(*number) >= expected) {
            if is_believed {
                self.take_over(worker, &report.task, report.ran);
            }
            self.take_report(worker, number, report);
        }
        if let Some(running) = &call.running {
            if is_believed {
                self.take_over(worker, &running.task, running.ran);
            }
            let is_own = self.has_been_given(worker, &running.task);
            worker.task.iter_mut().for_each(|task| task.is_confirmed |= is_own);
        }
        if let Some(link) = &mut worker.link {
            link.next_report = link.next_report.max(call.first_report);
            (link.serial, link.running) = (call.serial, call.running);
            link.open_until = Some(self.now + patience);
        }
        if call.is_leaving {
            worker.leave(self.now);
            self.interrupt(worker);
        }
    }

    pub(super) fn has_been_given(&self, worker: &Worker, task: &TaskAttempt) -> bool {
        worker.task.is_some_and(|own| name_of(&self.run.plan, own.id, own.attempt) == *task)
    }

    /// A report on any attempt but the worker's own is dropped.
    fn take_report(&mut self, worker: &mut Worker, number: u64, report: Report) {
        let given = worker.task.filter(|_| self.has_been_given(worker, &report.task));
        let Some(link) = &mut worker.link else { return };
        link.next_report = number.saturating_add(1);
        let Some(given) = given else { return };
        let bytes =
            if let End::Succeeded(text) | End::Broke(text) = &report.end { text.len() } else { 0 };
        let (task, attempt) = (given.id, given.attempt.number);
        link.unrecorded.push_back(Unrecorded { number, task, attempt, bytes });
        link.unrecorded_bytes += bytes;
        self.end_attempt(worker, Some(report.ran), report.end);
    }

    /// Ends the worker's attempt, if it has one, as its own pod would have. `ran` is by the worker's clock.
    pub(super) fn end_attempt(&mut self, worker: &mut Worker, ran: Option<Duration>, end: End) {
        let Some(given) = worker.task.take() else { return };
        let (task, number, now) = (given.id, given.attempt.number, self.now);
        worker.idle_since = now;
        let ran = ran.unwrap_or(Duration::MAX).min(now.since(given.started));
        let has_run_out_of_time = end == End::TimedOut;
        let may_lack_inputs = matches!(end, End::Broke(_) | End::Stopped);
        let (state, exit_code, message) = match end {
            End::Succeeded(result) => (PodState::Succeeded, None, result),
            End::Exited(code) => {
                (PodState::Failed, Some(code), format!("its command exited with code {code}"))
            }
            End::Broke(cause) => (PodState::Failed, worker.pod.exit_code, cause),
            End::TimedOut => (PodState::Failed, None, "it ran out of time".into()),
            End::Stopped => (PodState::Interrupted, None, String::new()),
        };
        let attempt = TaskPod {
            stage: self.run.plan.graph.stages[task.stage].name.clone(),
            index: task.index,
            attempt: given.attempt,
            state,
            started: Some(given.started),
            finished: Some(given.started + ran),
            has_run_out_of_time,
            exit_code,
            message: message.into(),
            result_limit: usize::MAX,
            ..worker.pod.clone()
        };
        if may_lack_inputs {
            worker.link.iter_mut().for_each(|link| link.inputs.clear());
        }
        if state == PodState::Interrupted {
            self.run.progress.note_disruption(task, number, now);
        }
        self.run.review_run_time(task, &attempt, now);
        if !self.run.progress.observe(task, given.attempt, state, now) {
            return;
        }
        if state == PodState::Succeeded {
            let (started, finished) = (given.started, given.started + ran);
            let run = WorkerRun { attempt: number, worker: worker.number(), started, finished };
            self.run.note_result(task, &attempt, Some(run), self.records, now);
        } else if state == PodState::Failed {
            self.run.note_failed_pod(task, &attempt, false);
            self.note_failed_node(task, worker);
        }
    }

    /// Drops the reports that a new leader would not need.
    pub(super) fn review_reports(&mut self, worker: &mut Worker, has_job_ended: bool) {
        let Some(link) = &mut worker.link else { return };
        let is_recorded = |report: &mut Unrecorded| {
            let stage = report.task.stage;
            has_job_ended
                || records(&self.run.recorded[stage], &self.run.progress.stages()[stage], report)
        };
        while let Some(report) = link.unrecorded.pop_front_if(is_recorded) {
            link.unrecorded_bytes -= report.bytes;
        }
    }

    /// Answers the worker's open call.
    pub(super) fn order(&mut self, worker: &mut Worker, order: Order) {
        let id = worker.id();
        let Some(link) = &mut worker.link else { return };
        let recorded = link.unrecorded.front().map_or(link.next_report, |first| first.number);
        (link.open_until, worker.silent_from) = (None, Some(self.now));
        self.run.workers.outgoing.replies.push((id, link.serial, Reply { recorded, order }));
    }
}

/// Whether a stored status has all that has come of a report.
fn records(stored: &StageProgress, present: &StageProgress, report: &Unrecorded) -> bool {
    let index = report.task.index;
    let state = |stage: &StageProgress| {
        (stage.succeeded[index], stage.failed[index], stage.attempts.get(&index).copied())
    };
    stored.has_ended(index)
        || stored.attempts.get(&index).is_some_and(|own| own.number > report.attempt)
        || (!present.is_finishing(index) && state(stored) == state(present))
}
