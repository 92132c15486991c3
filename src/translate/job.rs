//! A DagJob's status, written and read back.

use itertools::Itertools;

use super::conditions::{Conditions, count};
use super::group::counted;
use super::ranges;
use crate::api::names::condition::{COMPLETE, FAILED};
use crate::api::{Attempts, DagJobStatus, JobPhase, StageStatus};
use crate::dag::{Attempt, Graph, Progress, StageProgress};

pub fn progress(graph: Graph, recorded: &DagJobStatus) -> Progress {
    let mut progress = Progress::new(graph);
    for status in &recorded.stages {
        let Some(position) = progress.graph.position(&status.name) else { continue };
        let (tasks, stage) =
            (progress.graph.stages[position].tasks, &mut progress.stages[position]);
        stage.succeeded.extend(ranges::parse(&status.succeeded_indexes, tasks));
        stage.failed.extend(ranges::parse(&status.failed_indexes, tasks));
        for Attempts { attempt, failures, indexes } in &status.attempts {
            let attempt =
                Attempt { number: attempt.unsigned_abs(), failures: failures.unsigned_abs() };
            stage.attempts.extend(ranges::parse(indexes, tasks).map(|index| (index, attempt)));
        }
    }
    progress
}

/// `hindrance` is the code and the sentence of what holds tasks up, or made them fail.
pub fn status(
    progress: &Progress,
    hindrance: Option<(&str, &str)>,
    conditions: &Conditions,
) -> DagJobStatus {
    let named = progress.graph.stages.iter().zip(&progress.stages);
    let stages = named.map(|(node, stage)| stage_status(&node.name, stage)).collect_vec();
    let sum = |part: fn(&StageStatus) -> i32| stages.iter().map(part).sum::<i32>() as usize;
    let tasks = counted(progress.graph.stages.iter().map(|stage| stage.tasks).sum(), "task");
    let tally = format!("{} of {tasks} succeeded", sum(|stage| stage.succeeded));
    let why = hindrance.map(|(_, why)| format!(" {why}")).unwrap_or_default();
    let phase = progress.phase();
    let (reason, message) = match phase {
        JobPhase::Succeeded => ("Succeeded", format!("{tally}.")),
        JobPhase::Failed => {
            let failed =
                stages.iter().filter(|stage| stage.failed > 0).map(|stage| &stage.name).join(", ");
            let (count, skipped) = (sum(|stage| stage.failed), sum(|stage| stage.skipped));
            (
                "TasksFailed",
                format!("{tally}, {count} failed (in {failed}) and {skipped} skipped.{why}"),
            )
        }
        JobPhase::Pending | JobPhase::Running => {
            let reason = hindrance.map_or("InProgress", |(code, _)| code);
            (reason, format!("{tally}, {} running.{why}", sum(|stage| stage.running)))
        }
    };
    with_outcome(phase, stages, reason, &message, conditions)
}

/// For a job that cannot run at all.
pub fn invalid_status(problem: &str, conditions: &Conditions) -> DagJobStatus {
    with_outcome(
        JobPhase::Failed,
        Vec::new(),
        "InvalidSpec",
        &format!("Invalid {problem}."),
        conditions,
    )
}

fn with_outcome(
    phase: JobPhase,
    stages: Vec<StageStatus>,
    reason: &str,
    message: &str,
    conditions: &Conditions,
) -> DagJobStatus {
    let complete = conditions.make(COMPLETE, phase == JobPhase::Succeeded, reason, message);
    let failed = match phase {
        JobPhase::Failed => conditions.make(FAILED, true, reason, message),
        _ => conditions.make(FAILED, false, "NotFailed", ""),
    };
    DagJobStatus {
        observed_generation: conditions.generation,
        phase,
        stages,
        conditions: vec![complete, failed],
    }
}

fn stage_status(name: &str, stage: &StageProgress) -> StageStatus {
    let by_attempt =
        stage.attempts.iter().map(|(&index, &attempt)| (attempt, index)).into_group_map();
    let attempts = by_attempt.into_iter().sorted().map(|(attempt, indexes)| Attempts {
        attempt: count(attempt.number as usize),
        failures: count(attempt.failures as usize),
        indexes: ranges::format(indexes),
    });
    StageStatus {
        name: name.into(),
        phase: stage.phase(),
        succeeded: count(stage.succeeded.count_ones(..)),
        running: count(stage.running.count_ones(..)),
        failed: count(stage.failed.count_ones(..)),
        skipped: count(stage.skipped.count_ones(..)),
        succeeded_indexes: ranges::format(stage.succeeded.ones()),
        failed_indexes: ranges::format(stage.failed.ones()),
        attempts: attempts.collect(),
    }
}
