//! A DagJob's status, written and read back.

use std::time::Duration;

use itertools::Itertools;

use super::conditions::{Conditions, count, timestamp};
use super::plan::Plan;
use super::ranges;
use crate::api::names::condition::{COMPLETE, FAILED};
use crate::api::{Attempts, DagJobStatus, GangTime, JobPhase, StageStatus};
use crate::dag::{Activity, Attempt, Progress, StageProgress, TimeSpent};
use crate::engine::Time;
use crate::text::counted;

/// Failure messages are cut to this length, so that the status of 1,000 stages stays small.
const MOST_FAILURE_CHARS: usize = 200;

/// What a job's status says besides its progress.
pub struct Circumstances {
    pub is_suspended: bool,
    pub is_overdue: bool,
    /// The code and the sentence of what holds tasks up.
    pub blocker: Option<(&'static str, String)>,
}

pub fn progress(plan: &Plan, recorded: &DagJobStatus) -> Progress {
    Progress::new(plan.graph.clone(), |position, stage| {
        stage.expected_runtime = plan.stages[position].expected_runtime;
        stage.checkpoints = plan.stages[position].checkpoints;
        restore(plan, position, recorded, stage);
    })
}

pub fn restore(plan: &Plan, position: usize, recorded: &DagJobStatus, stage: &mut StageProgress) {
    let node = &plan.graph.stages[position];
    let Some(status) = recorded.stages.get(position).filter(|status| status.name == node.name)
    else {
        return;
    };
    stage.succeeded.extend(ranges::parse(&status.succeeded_indexes, node.tasks));
    stage.failed.extend(ranges::parse(&status.failed_indexes, node.tasks));
    for Attempts { attempt, failures, reruns, indexes } in &status.attempts {
        let attempt = Attempt { number: attempt.unsigned_abs(), failures: failures.unsigned_abs() };
        stage.attempts.extend(ranges::parse(indexes, node.tasks).map(|index| (index, attempt)));
        let rerun = ranges::parse(indexes, node.tasks).filter(|_| *reruns > 0);
        stage.reruns.extend(rerun.map(|index| (index, reruns.unsigned_abs())));
    }
    if let Some(mean) =
        status.mean_runtime.as_deref().and_then(|text| humantime::parse_duration(text).ok())
    {
        let tasks = status.succeeded.unsigned_abs().max(1);
        stage.measured = (mean.saturating_mul(tasks), tasks);
    }
    stage.last_failure = status.last_failure.clone();
    stage.time = status.time.as_ref().map(time_spent).unwrap_or_default();
}

pub fn time_spent(status: &GangTime) -> TimeSpent {
    let seconds = |count: i64| Duration::from_secs(count.try_into().unwrap_or(0));
    let under_way =
        [(Activity::Waiting, &status.waiting_since), (Activity::Running, &status.running_since)];
    TimeSpent {
        waiting: seconds(status.waiting_seconds),
        running: seconds(status.running_seconds),
        lost: seconds(status.lost_seconds),
        current: under_way
            .into_iter()
            .find_map(|(activity, since)| Some((activity, since.as_ref()?.0.into()))),
    }
}

fn gang_time(time: &TimeSpent) -> GangTime {
    let seconds = |time: Duration| time.as_secs().try_into().unwrap_or(i64::MAX);
    let since = |wanted| {
        time.current.filter(|(activity, _)| *activity == wanted).map(|(_, since)| timestamp(since))
    };
    GangTime {
        waiting_seconds: seconds(time.waiting),
        running_seconds: seconds(time.running),
        lost_seconds: seconds(time.lost),
        waiting_since: since(Activity::Waiting),
        running_since: since(Activity::Running),
    }
}

/// When the job ended, if it has.
pub fn ended_at(status: &DagJobStatus) -> Option<Time> {
    let outcome = status.conditions.iter().find(|condition| condition.status == "True")?;
    Some(Time::from(outcome.last_transition_time.0))
}

pub fn status(
    progress: &Progress,
    circumstances: Circumstances,
    conditions: &Conditions,
) -> DagJobStatus {
    let Circumstances { is_suspended, is_overdue, blocker } = circumstances;
    let named = progress.graph.stages.iter().zip(&progress.stages);
    let stages = named.map(|(node, stage)| stage_status(&node.name, stage)).collect_vec();
    let sum = |part: fn(&StageStatus) -> i32| stages.iter().map(part).sum::<i32>() as usize;
    let tasks = counted(progress.graph.stages.iter().map(|stage| stage.tasks).sum(), "task");
    let tally = format!("{} of {tasks} succeeded", sum(|stage| stage.succeeded));
    let (phase, reason, message) = match progress.phase() {
        JobPhase::Succeeded => (JobPhase::Succeeded, "Succeeded", format!("{tally}.")),
        JobPhase::Failed if is_overdue => {
            (JobPhase::Failed, "DeadlineExceeded", format!("{tally} by the job's deadline."))
        }
        JobPhase::Failed => {
            let failed = stages.iter().filter(|stage| stage.failed > 0);
            let (names, count, skipped) = (
                failed.clone().map(|stage| &stage.name).join(", "),
                sum(|s| s.failed),
                sum(|s| s.skipped),
            );
            let causes = failed.filter(|stage| !stage.last_failure.is_empty());
            let causes =
                causes.map(|stage| format!(" In {}, {}.", stage.name, stage.last_failure)).join("");
            (
                JobPhase::Failed,
                "TasksFailed",
                format!("{tally}, {count} failed (in {names}) and {skipped} skipped.{causes}"),
            )
        }
        _ if is_suspended => {
            (JobPhase::Suspended, "Suspended", format!("{tally}, and the job is suspended."))
        }
        phase => {
            let (reason, why) = blocker.unwrap_or(("InProgress", String::new()));
            (
                phase,
                reason,
                format!("{tally}, {} running. {why}", sum(|stage| stage.running)).trim_end().into(),
            )
        }
    };
    with_outcome(phase, stages, reason, &message, conditions)
}

/// The status of a job that cannot run at all.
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
        ..DagJobStatus::default()
    }
}

fn stage_status(name: &str, stage: &StageProgress) -> StageStatus {
    let reruns = |index| stage.reruns.get(&index).copied().unwrap_or(0);
    let by_attempt = stage.attempts.iter().map(|(&index, &own)| ((own, reruns(index)), index));
    let by_attempt = by_attempt.into_group_map();
    let attempts = by_attempt.into_iter().sorted().map(|((attempt, reruns), indexes)| Attempts {
        reruns: count(reruns as usize),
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
        mean_runtime: stage.mean_runtime().map(|mean| {
            humantime::format_duration(Duration::from_millis(mean.as_millis() as u64)).to_string()
        }),
        last_failure: stage.last_failure.chars().take(MOST_FAILURE_CHARS).collect(),
        time: (stage.time != TimeSpent::default()).then(|| gang_time(&stage.time)),
    }
}
