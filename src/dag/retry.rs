//! What runs again when a job that has ended is retried.

use super::advance::Agenda;
use super::{Gate, Progress, StageNode, StageProgress};
use crate::api::{After, StagePhase};

impl Progress {
    /// Gives the failed and skipped tasks a new start, with all their retries. Some stages start over with
    /// their descendants: `from`, those with `finally`, and those that ran on a failure which is now retried.
    pub fn retry(&mut self, from: Option<usize>) {
        let mut starts_over = vec![false; self.stages.len()];
        // The stages that have failed, or were skipped for a failure.
        let mut is_set_back = starts_over.clone();
        for &position in &self.graph.order {
            let (stage, node) = (&mut self.stages[position], &self.graph.stages[position]);
            let (phase, needs) = (stage.phase(), || node.needs.iter());
            let follows_failure =
                needs().any(|need| need.after != After::Success && is_set_back[need.parent]);
            is_set_back[position] = phase == StagePhase::Failed
                || (phase == StagePhase::Skipped && needs().any(|need| is_set_back[need.parent]));
            starts_over[position] = node.is_finally
                || from == Some(position)
                || needs().any(|need| starts_over[need.parent])
                || (follows_failure && (stage.has_begun() || phase == StagePhase::Succeeded));
            if starts_over[position] {
                stage.start_over(node);
            } else if phase != StagePhase::Succeeded {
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
