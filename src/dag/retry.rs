//! What runs again when a job that has ended is retried.

use super::advance::Agenda;
use super::{Gate, Progress, StageNode, StageProgress};
use crate::api::StagePhase;

impl Progress {
    /// Gives the failed and skipped tasks a new start, with all their retries. The stage `from`, its
    /// descendants and the stages with `finally` start over.
    pub fn retry(&mut self, from: Option<usize>) {
        for (position, (stage, node)) in self.stages.iter_mut().zip(&self.graph.stages).enumerate()
        {
            if node.is_finally || from.is_some_and(|from| from == position || node.ancestors[from])
            {
                stage.start_over(node);
            } else if stage.phase() != StagePhase::Succeeded {
                stage.reopen(node);
            }
        }
        (self.agenda, self.is_overdue) = (Agenda::new(&self.graph, &self.stages), false);
    }
}

impl StageProgress {
    /// Attempts go on counting, so that no pod, result or folder has the name of an earlier one.
    fn start_over(&mut self, node: &StageNode) {
        let first_attempt = self.last_attempt.saturating_add(1);
        let mut fresh = Self::new(node);
        (fresh.first_attempt, fresh.last_attempt) = (first_attempt, first_attempt);
        fresh.expected_runtime = self.mean_runtime().or(self.expected_runtime);
        fresh.checkpoints = self.checkpoints;
        *self = fresh;
    }

    fn reopen(&mut self, node: &StageNode) {
        (self.gate, self.is_skipped_by_condition) = (Gate::at_start(node), false);
        self.failed.clear();
        self.skipped.clear();
        self.last_failure.clear();
        self.reruns.clear();
        self.attempts.values_mut().for_each(|attempt| attempt.failures = 0);
        self.restore_gangs();
    }
}
