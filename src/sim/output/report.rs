//! The figures of a run. Serialized, this is the output of `-o json`.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use crate::engine::Name;
use crate::sim::History;
use crate::sim::fields::{annotation_of, condition, is_terminating, items, key_of, phase_of, time};
use crate::sim::journal::{State, Work};
use crate::sim::meter::Amounts;
use crate::sim::progress::{GIVEN_UP, MOST_FRUITLESS_ATTEMPTS, PodTime};
use crate::translate::objects::Kind;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub duration_seconds: f64,
    pub total: Figures,
    pub queues: BTreeMap<Name, Figures>,
    pub unfinished: Vec<Unfinished>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub submitted: usize,
    pub finished: usize,
    /// Of those that finished.
    pub timed_out: usize,
    /// Of those that finished, the ones that a fault of their node ended.
    pub failed: usize,
    pub running: usize,
    pub waiting: usize,
    pub mean_wait_seconds: f64,
    pub p95_wait_seconds: f64,
    pub max_wait_seconds: f64,
    pub preemptions: usize,
    /// The time on nodes that counted towards a finished run or a checkpoint, summed over pods.
    pub useful_seconds: f64,
    /// The rest of the time on nodes of the pods that have stopped.
    pub lost_seconds: f64,
    /// For each resource in use, the mean share of all nodes' that was held.
    pub utilisation: BTreeMap<Name, f64>,
}

/// Work that can never start, or a DagJob or a Job that did not succeed.
#[derive(Serialize)]
pub struct Unfinished {
    pub kind: String,
    pub namespace: Name,
    pub name: String,
    pub reason: String,
    pub message: String,
}

impl Report {
    pub fn new(history: &History) -> Self {
        let History { work, meter, .. } = history;
        let by_queue = work.iter().into_group_map_by(|work| work.queue.clone());
        let queues = meter.usage.iter().filter_map(|(queue, usage)| {
            let work = by_queue.get(queue).map_or(&[][..], Vec::as_slice);
            let is_shown = !work.is_empty() || !meter.has_children(queue);
            is_shown.then(|| {
                (queue.clone(), Figures::new(work, &[usage], history.pod_time.get(queue), history))
            })
        });
        Self {
            duration_seconds: history.end.since(history.start).as_secs_f64(),
            total: Figures::new(
                &work.iter().collect_vec(),
                &meter.usage.values().collect_vec(),
                history.pod_time.values(),
                history,
            ),
            queues: queues.collect(),
            unfinished: unfinished(history),
        }
    }
}

impl Figures {
    fn new<'a>(
        work: &[&Work],
        usage: &[&Amounts],
        pod_time: impl IntoIterator<Item = &'a PodTime>,
        history: &History,
    ) -> Self {
        let (useful_seconds, lost_seconds) = pod_time
            .into_iter()
            .fold((0.0, 0.0), |sums, own| (sums.0 + own.useful, sums.1 + own.lost));
        let count = |test: fn(State) -> bool| work.iter().filter(|work| test(work.state)).count();
        let started = work.iter().filter(|work| !work.waits.is_empty());
        let waits = started.map(|work| total_wait(work)).sorted().map(|wait| wait.as_secs_f64());
        let waits = waits.collect_vec();
        let percentile = |percent: usize| {
            let rank = (waits.len() * percent).div_ceil(100);
            waits[..rank].last().copied().unwrap_or(0.0)
        };
        Self {
            submitted: work.len(),
            finished: count(|state| {
                matches!(state, State::Finished | State::TimedOut | State::Failed)
            }),
            failed: count(|state| state == State::Failed),
            useful_seconds,
            lost_seconds,
            timed_out: count(|state| state == State::TimedOut),
            running: count(|state| state == State::Running),
            waiting: count(|state| matches!(state, State::Waiting { .. })),
            mean_wait_seconds: ratio(waits.iter().sum(), waits.len() as f64),
            p95_wait_seconds: percentile(95),
            max_wait_seconds: percentile(100),
            preemptions: work.iter().map(|work| work.preemptions).sum(),
            utilisation: utilisation(usage, history),
        }
    }
}

fn total_wait(work: &Work) -> Duration {
    work.waits.iter().map(|wait| wait.end.since(wait.start)).sum()
}

fn utilisation(
    usage: &[&Amounts],
    History { start, end, meter, .. }: &History,
) -> BTreeMap<Name, f64> {
    let shares = meter.resources_in_use().into_iter().map(|resource| {
        let mean = |amounts: &Amounts| amounts.get(&resource).map_or(0.0, |s| s.mean(*start, *end));
        let share = ratio(usage.iter().copied().map(mean).sum(), mean(&meter.capacity));
        (resource, share)
    });
    shares.collect()
}

pub(super) fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

fn unfinished(History { work, store, start, .. }: &History) -> Vec<Unfinished> {
    let waiting = work.iter().filter(|work| matches!(work.state, State::Waiting { .. }));
    let waiting = waiting.filter_map(|work| Some((work.kind, store.get(work.kind, &work.key)?)));
    let jobs = store.list(Kind::DagJob).filter(|job| phase_of(job) != "Succeeded");
    // A listing may have Jobs that failed long ago.
    let failed_at = |job| time(&condition(job, "Failed")?["lastTransitionTime"]);
    let failed = store.list(Kind::Job).filter(|job| failed_at(job) > Some(*start));
    waiting
        .chain(jobs.map(|job| (Kind::DagJob, job)))
        .chain(failed.map(|job| (Kind::Job, job)))
        .map(|(kind, object)| explain(kind, object))
        .collect()
}

fn explain(kind: Kind, object: &Value) -> Unfinished {
    let conditions = ["PodScheduled", "Reserved", "Complete", "Failed"];
    let published = conditions.into_iter().find_map(|kind| condition(object, kind));
    let published = published.and_then(|it| it["reason"].as_str().zip(it["message"].as_str()));
    let no_progress = format!(
        "It failed {MOST_FRUITLESS_ATTEMPTS} times in a row and saved nothing, so the simulation stopped it."
    );
    let (reason, message) = match published {
        _ if annotation_of(object, GIVEN_UP).is_some() => ("NoProgress", &*no_progress),
        Some(published) => published,
        None if items(&object["spec"]["schedulingGates"]).next().is_some() => {
            ("SchedulingGated", "It has scheduling gates, which nothing in a simulation lifts.")
        }
        None if is_terminating(object) => {
            ("NodeLost", "It was evicted, but stays on a node that is not Ready or does not exist.")
        }
        None => ("Unknown", "Berth gave no reason."),
    };
    let key = key_of(object);
    Unfinished {
        kind: kind.name(),
        namespace: key.namespace,
        name: key.name.to_string(),
        reason: reason.into(),
        message: message.into(),
    }
}
