//! CronDagJob objects. Every scheduled time either gets one run, or is counted as missed.
//!
//! A run's name follows from its time, so it cannot be created twice while it exists. Berth deletes it only
//! once the stored status has that time.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use rustc_hash::FxHashMap;

use super::events::Severity;
use super::outbox::Next;
use super::status::StatusSlot;
use super::{Control, Outcome, Target, Write, WriteKey};
use crate::api::names::condition::READY;
use crate::api::{ConcurrencyPolicy, CronDagJobSpec, CronDagJobStatus, DagJobStatus, JobPhase};
use crate::engine::{Text, Time};
use crate::text::counted;
use crate::translate::conditions::timestamp;
use crate::translate::job::ended_at;
use crate::translate::objects::{CronDagJob, Kind, Meta, job_key};
use crate::translate::schedule::{self, Schedule};

const MOST_MISSED_COUNTED: usize = 1000;
/// A run that has been created counts as active for so long, unless the watch shows it sooner.
const SEEN_WITHIN: Duration = Duration::from_secs(30);

/// CronDagJobs by [`job_key`], with their runs, which may be seen first.
#[derive(Default)]
pub struct Schedules {
    entries: FxHashMap<Text, Entry>,
    /// The runs of each, by their own keys.
    runs: FxHashMap<Text, BTreeMap<Text, Run>>,
    owners: FxHashMap<Text, Text>,
}

struct Entry {
    status: StatusSlot<CronDagJobStatus>,
    generation: i64,
    /// An error has the field and the cause.
    spec: Result<(CronDagJobSpec, Schedule), String>,
    created: Time,
    is_deleted: bool,
    record: Record,
    /// The scheduled time of the run whose creation is in flight.
    creating: Option<Time>,
    /// That of a run which the watch has yet to show, and until when it is awaited.
    unseen: Option<(Time, Time)>,
    refusal: Option<String>,
    /// The reason and the message of the Ready condition.
    readiness: (&'static str, String),
}

/// What has become of the scheduled times. It is never behind the stored status.
#[derive(Clone, Copy, Default)]
struct Record {
    last_created: Option<Time>,
    last_success: Option<Time>,
    last_missed: Option<Time>,
    missed: i64,
}

struct Run {
    target: Target,
    scheduled: Option<Time>,
    phase: JobPhase,
    ended: Option<Time>,
}

/// What a CronDagJob needs now.
#[derive(Default)]
struct Review {
    write: Option<Write>,
    wake: Option<Time>,
    /// A sentence about runs that have just been missed.
    missed: Option<String>,
}

impl Run {
    fn is_active(&self) -> bool {
        !matches!(self.phase, JobPhase::Succeeded | JobPhase::Failed)
    }
}

impl Record {
    fn include(&mut self, stored: &CronDagJobStatus) {
        let time = |own: &Option<meta::Time>| own.as_ref().map(|own| Time::from(own.0));
        self.last_created = self.last_created.max(time(&stored.last_schedule_time));
        self.last_success = self.last_success.max(time(&stored.last_successful_time));
        self.last_missed = self.last_missed.max(time(&stored.last_missed_time));
        self.missed = self.missed.max(stored.missed_runs);
    }
}

impl Entry {
    fn has_recorded(&self, run: &Run) -> bool {
        self.status.observed.last_schedule_time.as_ref().map(|own| Time::from(own.0))
            >= run.scheduled
    }

    fn review(&mut self, runs: &[&Run], now: Time) -> Review {
        for run in runs {
            // A copy of a run with a later time must not hold up the schedule.
            let scheduled = run.scheduled.filter(|&time| time <= now + SEEN_WITHIN);
            self.record.last_created = self.record.last_created.max(scheduled);
            self.record.last_success = self
                .record
                .last_success
                .max(run.ended.filter(|_| run.phase == JobPhase::Succeeded));
        }
        self.unseen.take_if(|(time, until)| {
            *until <= now || runs.iter().any(|run| run.scheduled == Some(*time))
        });
        let mut review = Review::default();
        self.readiness = match &self.spec {
            Err(problem) => ("InvalidSpec", format!("Invalid {problem}.")),
            Ok((spec, _)) if spec.suspend => {
                ("Suspended", "No run starts while it is suspended.".into())
            }
            Ok(_) => {
                let due = self.due_run(&mut review, now);
                self.start(due, runs, &mut review, now)
            }
        };
        review.write = review.write.or_else(|| self.oldest_surplus(runs).map(Write::Delete));
        review
    }

    /// The latest time that has come and has no run, unless it is too late for one. The others are missed.
    fn due_run(&mut self, review: &mut Review, now: Time) -> Option<Time> {
        let (spec, schedule) = self.spec.as_ref().ok()?;
        let handled = self.record.last_created.max(self.record.last_missed).unwrap_or(self.created);
        let mut times = schedule.between(handled, now).peekable();
        let deadline = spec.starting_deadline_seconds.map_or(u64::MAX, i64::unsigned_abs);
        let due = times.next_if(|&time| now.since(time).as_secs() <= deadline);
        if let Some(&latest) = times.peek() {
            let count = times.take(MOST_MISSED_COUNTED).count();
            self.record.missed = self.record.missed.saturating_add(count as i64);
            self.record.last_missed = Some(latest);
            let cause = if due.is_some() {
                "a later run is due"
            } else {
                "startingDeadlineSeconds have passed"
            };
            let at_least = if count == MOST_MISSED_COUNTED { "at least " } else { "" };
            let runs = counted(count, "run");
            review.missed =
                Some(format!("It has missed {at_least}{runs}, the last at {latest}, and {cause}."));
        }
        let too_late = due
            .zip(spec.starting_deadline_seconds)
            .map(|(time, _)| time + Duration::from_secs(deadline.saturating_add(1)));
        review.wake = [schedule.next_after(now), too_late, self.unseen.map(|(_, until)| until)]
            .into_iter()
            .flatten()
            .min();
        due
    }

    /// Returns the reason and the message of the Ready condition.
    fn start(
        &mut self,
        due: Option<Time>,
        runs: &[&Run],
        review: &mut Review,
        now: Time,
    ) -> (&'static str, String) {
        let Ok((spec, schedule)) = &self.spec else { return Default::default() };
        let next =
            || schedule.next_after(now).map(|time| format!("The next run is due at {time}."));
        let Some(due) = due else {
            self.refusal = None;
            return ("Scheduled", next().unwrap_or_default());
        };
        let (active, own) = (runs.iter().find(|run| run.is_active()), &self.status.target);
        if spec.concurrency_policy != ConcurrencyPolicy::Allow
            && (active.is_some() || self.unseen.is_some())
        {
            let replaced = active.filter(|run| {
                spec.concurrency_policy == ConcurrencyPolicy::Replace && self.has_recorded(run)
            });
            review.write = replaced.map(|run| Write::Delete(run.target.clone()));
            let earlier = active.map_or("the one before", |run| &run.target.key.name);
            return ("RunActive", format!("The run of {due} waits for {earlier} to end."));
        }
        // After a restart, the run would hide the times before it that were missed.
        if self.status.observed.last_missed_time != self.record.last_missed.map(timestamp) {
            return ("Scheduled", format!("The run of {due} is about to start."));
        }
        self.creating = Some(due);
        let job = schedule::run(&own.key, &own.uid, spec, due);
        review.write = Some(Write::create(Kind::DagJob, own.key.namespace.clone(), job));
        match &self.refusal {
            Some(why) => {
                ("RunRefused", format!("The API server did not take the run of {due}: {why}."))
            }
            None => ("Scheduled", next().unwrap_or_default()),
        }
    }

    /// The oldest run that has ended and is beyond its history limit.
    fn oldest_surplus(&self, runs: &[&Run]) -> Option<Target> {
        let (spec, _) = self.spec.as_ref().ok()?;
        let limits = [
            (JobPhase::Succeeded, spec.successful_jobs_history_limit),
            (JobPhase::Failed, spec.failed_jobs_history_limit),
        ];
        limits.into_iter().find_map(|(phase, limit)| {
            let mut ended = runs.iter().filter(|run| run.phase == phase);
            let is_over_limit = ended.clone().count() > limit.unsigned_abs() as usize;
            ended
                .next()
                .filter(|run| is_over_limit && self.has_recorded(run))
                .map(|run| run.target.clone())
        })
    }
}

impl Schedules {
    /// Whether this DagJob is a run that the stored status of its CronDagJob does not have yet.
    pub fn has_yet_to_record(&self, job: &Text) -> bool {
        let Some(owner) = self.owners.get(job) else { return false };
        self.entries
            .get(owner)
            .is_some_and(|entry| !entry.is_deleted && !entry.has_recorded(&self.runs[owner][job]))
    }

    pub fn target_of(&self, key: &Text) -> Option<&Target> {
        self.entries.get(key).map(|entry| &entry.status.target)
    }

    pub fn forget(&mut self, key: &Text) {
        self.entries.remove(key);
    }

    pub fn conclude_status(&mut self, key: &Text, outcome: &Outcome) -> Next {
        self.entries.get_mut(key).map_or(Next::Done, |entry| entry.status.conclude(outcome))
    }

    pub fn status(&mut self, key: &Text, now: Time) -> Option<Write> {
        let entry = self.entries.get_mut(key).filter(|entry| !entry.is_deleted)?;
        let (conditions, (reason, message)) =
            (entry.status.conditions(&entry.status.observed.conditions, now), &entry.readiness);
        let active = oldest_first(&self.runs, key).into_iter().filter(|run| run.is_active());
        let wanted = CronDagJobStatus {
            observed_generation: conditions.generation,
            active: active.map(|run| run.target.key.name.to_string()).collect(),
            last_schedule_time: entry.record.last_created.map(timestamp),
            last_successful_time: entry.record.last_success.map(timestamp),
            missed_runs: entry.record.missed,
            last_missed_time: entry.record.last_missed.map(timestamp),
            conditions: vec![conditions.make(READY, *reason == "Scheduled", reason, message)],
        };
        entry.status.write(wanted)
    }
}

fn oldest_first<'a>(runs: &'a FxHashMap<Text, BTreeMap<Text, Run>>, owner: &Text) -> Vec<&'a Run> {
    runs.get(owner)
        .into_iter()
        .flat_map(BTreeMap::values)
        .sorted_by_key(|run| run.scheduled)
        .collect()
}

impl Control {
    pub(super) fn apply_schedule(&mut self, CronDagJob { metadata, spec, status }: CronDagJob) {
        let key = job_key(&metadata.namespace, &metadata.uid);
        let status = StatusSlot::new(Kind::CronDagJob, &metadata, status.ok());
        let check = || {
            let spec = spec.at("spec")?;
            Schedule::new(&metadata, &spec).map(|schedule| (spec, schedule))
        };
        let mut entry = match self.schedules.entries.remove(&key) {
            Some(mut entry) => {
                entry.status.update(status);
                if entry.generation != metadata.generation {
                    entry.spec = check();
                }
                entry
            }
            None => Entry {
                status,
                generation: metadata.generation,
                spec: check(),
                created: metadata.created(),
                is_deleted: false,
                record: Record::default(),
                creating: None,
                unseen: None,
                refusal: None,
                readiness: Default::default(),
            },
        };
        entry.record.include(&entry.status.observed);
        (entry.generation, entry.is_deleted) =
            (metadata.generation, metadata.deletion_timestamp.is_some());
        self.schedules.entries.insert(key.clone(), entry);
        self.outbox.push(WriteKey::Schedule(key));
    }

    /// Takes any DagJob. One that is being deleted counts as gone.
    pub(super) fn note_scheduled_run(
        &mut self,
        job: &Text,
        metadata: &Meta,
        status: &DagJobStatus,
    ) {
        self.forget_scheduled_run(job);
        let owner = metadata
            .controller_of_kind("CronDagJob")
            .filter(|_| metadata.deletion_timestamp.is_none());
        let Some(owner) = owner else { return };
        let run = Run {
            target: Target::new(Kind::DagJob, metadata),
            scheduled: schedule::scheduled_time(metadata),
            phase: status.phase,
            ended: ended_at(status),
        };
        self.schedules.runs.entry(owner.clone()).or_default().insert(job.clone(), run);
        self.schedules.owners.insert(job.clone(), owner.clone());
        self.outbox.push(WriteKey::Schedule(owner));
    }

    pub(super) fn forget_scheduled_run(&mut self, job: &Text) {
        let Some(owner) = self.schedules.owners.remove(job) else { return };
        let runs = self.schedules.runs.entry(owner.clone()).or_default();
        if runs.remove(job).is_some() && runs.is_empty() {
            self.schedules.runs.remove(&owner);
        }
        self.outbox.push(WriteKey::Schedule(owner));
    }

    /// The creation or the deletion of a run.
    pub(super) fn schedule_write(&mut self, key: &Text, now: Time) -> Option<Write> {
        let entry = self.schedules.entries.get_mut(key).filter(|entry| !entry.is_deleted)?;
        let Review { write, wake, missed } =
            entry.review(&oldest_first(&self.schedules.runs, key), now);
        if let Some(message) = missed {
            let target = entry.status.target.clone();
            self.record_event(target, Severity::Warning, "MissedSchedule", message, now);
        }
        wake.into_iter()
            .for_each(|time| self.outbox.push_at(time, WriteKey::Schedule(key.clone())));
        self.outbox.push(WriteKey::ScheduleStatus(key.clone()));
        write
    }

    pub(super) fn conclude_schedule_write(
        &mut self,
        key: &Text,
        outcome: &Outcome,
        now: Time,
    ) -> Next {
        let Some(entry) = self.schedules.entries.get_mut(key) else { return Next::Done };
        let Some(time) = entry.creating.take() else { return outcome.retry_unless_settled() };
        entry.refusal = outcome.problem().map(|why| why.trim_end_matches('.').into());
        if !matches!(outcome, Outcome::Done(_) | Outcome::Conflict) {
            return Next::Retry;
        }
        entry.record.last_created = entry.record.last_created.max(Some(time));
        entry.unseen = Some((time, now + SEEN_WITHIN));
        self.outbox.push(WriteKey::Schedule(key.clone()));
        Next::Done
    }
}
