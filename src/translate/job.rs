//! A DagJob's status, written and read back.

use std::time::Duration;

use itertools::Itertools;

use super::conditions::{Conditions, count, timestamp};
use super::objects::Meta;
use super::plan::Plan;
use super::ranges;
use crate::api::names::annotation;
use crate::api::names::condition::{COMPLETE, FAILED};
use crate::api::{Attempts, DagJobStatus, GangTime, JobPhase, StagePhase, StageStatus};
use crate::dag::{Activity, Attempt, MOST_TASKS_IN_A_STAGE, Progress, StageProgress, TimeSpent};
use crate::engine::{Name, Time};
use crate::text::counted;

/// Failure messages are cut to this length, so that the status of 1,000 stages stays small.
const MOST_FAILURE_CHARS: usize = 200;

/// What a job's status says besides its progress.
pub struct Circumstances {
    pub is_suspended: bool,

    /// The code and the sentence of what holds tasks up.
    pub blocker: Option<(&'static str, String)>,
}

/// What the value of the retry annotation ends in, before the name of a stage to start over from.
pub const RETRY_FROM: &str = ",from=";

/// The value of the retry annotation, if it asks for something now. A request to a job that has not ended
/// takes effect if it fails.
pub fn retry_request<'a>(metadata: &'a Meta, acted_on: &str, phase: JobPhase) -> Option<&'a str> {
    let request = metadata.annotation(annotation::RETRY).filter(|&own| own != acted_on)?;
    match phase {
        JobPhase::Failed => Some(request),
        JobPhase::Succeeded => retry_from(request).map(|_| request),
        _ => None,
    }
}

/// The stage that a value of the retry annotation names.
pub fn retry_from(request: &str) -> Option<Name> {
    request.rsplit_once(RETRY_FROM).map(|(_, stage)| stage.trim().into())
}

pub fn progress(plan: &Plan, recorded: &DagJobStatus) -> Progress {
    let mut progress =
        Progress::new(plan.graph.clone(), stages(plan, recorded), recorded.deadline_exceeded);
    progress.remembers_good_attempts = plan.spec.workspace.is_some();
    progress
}

/// Each stage's progress as a status has it.
pub fn stages(plan: &Plan, recorded: &DagJobStatus) -> Vec<StageProgress> {
    let stages =
        plan.graph.stages.iter().zip(&plan.stages).enumerate().map(|(position, (node, own))| {
            let mut stage = StageProgress::new(node);
            (stage.expected_runtime, stage.checkpoints) = (own.expected_runtime, own.checkpoints);
            if let Some(status) =
                recorded.stages.get(position).filter(|status| status.name == node.name)
            {
                let tasks = status
                    .tasks
                    .map(|tasks| MOST_TASKS_IN_A_STAGE.min(tasks.unsigned_abs() as usize));
                let tasks = tasks.filter(|tasks| tasks.is_multiple_of(node.gang_size.unwrap_or(1)));
                tasks.into_iter().for_each(|tasks| stage.set_size(node, tasks));
                restore(status, &mut stage);
            }
            stage
        });
    stages.collect()
}

fn restore(status: &StageStatus, stage: &mut StageProgress) {
    let tasks = stage.tasks();
    stage.succeeded.extend(ranges::parse(&status.succeeded_indexes, tasks));
    stage.failed.extend(ranges::parse(&status.failed_indexes, tasks));
    stage.restore_phase(status.phase);
    stage.is_skipped_by_condition = status.skipped_by_condition;
    (stage.first_attempt, stage.last_attempt) =
        (status.first_attempt.unsigned_abs(), status.last_attempt.unsigned_abs());
    for Attempts { attempt, failures, reruns, indexes } in &status.attempts {
        let attempt = Attempt { number: attempt.unsigned_abs(), failures: failures.unsigned_abs() };
        stage.last_attempt = stage.last_attempt.max(attempt.number);
        stage.attempts.extend(ranges::parse(indexes, tasks).map(|index| (index, attempt)));
        let rerun = ranges::parse(indexes, tasks).filter(|_| *reruns > 0);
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
    plan: &Plan,
    progress: &Progress,
    circumstances: Circumstances,
    conditions: &Conditions,
) -> DagJobStatus {
    let Circumstances { is_suspended, blocker } = circumstances;
    let stages = progress.stages().iter().enumerate();
    let stages = stages.map(|(position, stage)| stage_status(plan, position, stage)).collect_vec();
    let sum = |part: fn(&StageStatus) -> i32| stages.iter().map(part).sum::<i32>() as usize;
    let tasks = counted(progress.stages().iter().map(StageProgress::tasks).sum(), "task");
    let may_grow = progress.stages().iter().any(|stage| stage.size().is_none() && !stage.is_over());
    let so_far = if may_grow { " known so far" } else { "" };
    let tally = format!("{} of {tasks}{so_far} succeeded", sum(|stage| stage.succeeded));
    let (phase, reason, message) = match progress.phase() {
        JobPhase::Succeeded => {
            (JobPhase::Succeeded, "Succeeded", format!("{tally}.{}", what_is_missing(&stages)))
        }
        JobPhase::Failed if progress.is_overdue() => {
            (JobPhase::Failed, "DeadlineExceeded", format!("{tally} by the job's deadline."))
        }
        JobPhase::Failed => {
            (JobPhase::Failed, "TasksFailed", format!("{tally}{}", what_has_failed(&stages)))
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
    DagJobStatus {
        deadline_exceeded: progress.is_overdue(),
        ..with_outcome(phase, stages, reason, &message, conditions)
    }
}

/// Sentences about the tasks that a job has succeeded without.
fn what_is_missing(stages: &[StageStatus]) -> String {
    let failed = stages.iter().filter(|stage| stage.failed > 0);
    let failed =
        failed.map(|own| format!(" In {}, {} failed, which it tolerates.", own.name, own.failed));
    let skipped = stages
        .iter()
        .filter(|own| own.phase == StagePhase::Skipped)
        .map(|own| &own.name)
        .join(", ");
    failed.chain((!skipped.is_empty()).then(|| format!(" Skipped: {skipped}."))).join("")
}

/// The rest of the sentence about a failed job's tasks, and then the causes.
fn what_has_failed(stages: &[StageStatus]) -> String {
    let sum = |part: fn(&StageStatus) -> i32| stages.iter().map(part).sum::<i32>();
    let names = stages.iter().filter(|stage| stage.failed > 0).map(|stage| &stage.name).join(", ");
    let places = if names.is_empty() { names } else { format!(" (in {names})") };
    let failed =
        stages.iter().filter(|own| own.phase == StagePhase::Failed && !own.last_failure.is_empty());
    let causes =
        failed.map(|stage| format!(" In {}, {}.", stage.name, stage.last_failure)).join("");
    format!(
        ", {} failed{places} and {} skipped.{causes}",
        sum(|own| own.failed),
        sum(|own| own.skipped)
    )
}

/// The status of a job that cannot run at all. It keeps the progress from before an edit.
pub fn invalid_status(
    problem: &str,
    stored: &DagJobStatus,
    conditions: &Conditions,
) -> DagJobStatus {
    let message = format!("Invalid {problem}.");
    let stages = stored.stages.iter().map(|stage| StageStatus { running: 0, ..stage.clone() });
    let mut stages = stages.collect_vec();
    if stages.iter().all(|own| {
        own.phase == StagePhase::Pending && own.attempts.is_empty() && own.first_attempt == 0
    }) {
        stages.clear();
    }
    with_outcome(JobPhase::Failed, stages, "InvalidSpec", &message, conditions)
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

fn stage_status(plan: &Plan, position: usize, stage: &StageProgress) -> StageStatus {
    let spec = &plan.spec.stages[position];
    let is_as_written = plan.graph.stages[position].fixed_size().map(count) == Some(spec.tasks);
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
        name: spec.name.clone(),
        phase: stage.phase(),
        tasks: stage.size().filter(|_| !is_as_written).map(count),
        tolerated: if stage.has_failed() { 0 } else { count(stage.failed.count_ones(..)) },
        first_attempt: count(stage.first_attempt as usize),
        last_attempt: count(stage.last_attempt as usize),
        skipped_by_condition: stage.is_skipped_by_condition,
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
