//! How much of the pods' time on nodes was useful, and how much was lost when they were interrupted. A pod
//! that saves checkpoints resumes from its last.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::fields::{
    RUN_TIME, annotation_of, group_of, has_ended, is_for_berth, is_task, is_terminating, job_of,
    key_of, label_of, node_of, phase_of, run_time, time, uid_of,
};
use super::journal::{identity, queue_of};
use super::node_faults::NodeFaults;
use super::store::{Change, Store};
use crate::api::names::{annotation, label};
use crate::dag::Checkpoints;
use crate::engine::{Key, Name, Time};
use crate::translate::objects::Kind;

/// A job may have retries without end, and the simulation must end.
pub const MOST_FRUITLESS_ATTEMPTS: u32 = 1000;
/// Marks a job that the simulation has given up.
pub const GIVEN_UP: &str = "berth.dev/given-up";

/// Summed over pods, in seconds.
#[derive(Clone, Copy, Default)]
pub struct PodTime {
    pub useful: f64,
    pub lost: f64,
}

#[derive(Default)]
pub struct Progress {
    /// When each running pod started, by its UID.
    started: FxHashMap<String, Time>,
    attempts: FxHashMap<Key, Attempt>,
    /// The run time that is left of the work which has been interrupted after a checkpoint.
    remaining: FxHashMap<Key, Duration>,
    /// How often in a row each piece of work has failed and saved nothing, since the last fault ended or began.
    fruitless: FxHashMap<Key, u32>,
    pub by_queue: BTreeMap<Name, PodTime>,
}

/// The pods of a gang stage that run together, or any other pod by itself.
#[derive(Default)]
struct Attempt {
    pods: u32,
    running: u32,
    seconds: f64,
    /// How long it had run when it was first interrupted.
    interrupted_after: Option<Duration>,
    has_failed: bool,
}

impl Progress {
    pub fn observe(&mut self, change: &Change, store: &mut Store, faults: &NodeFaults, now: Time) {
        let pod = &*change.object;
        if change.kind != Kind::Pod || !is_for_berth(pod) {
            return;
        }
        if change.is_removal || is_terminating(pod) || has_ended(pod) {
            if let Some(start) = self.started.remove(uid_of(pod)) {
                self.stop(pod, start, store, faults, now);
            }
        } else if phase_of(pod) == "Running" && !self.started.contains_key(uid_of(pod)) {
            // The status has whole seconds, so it matters only for a pod that came running.
            let start =
                time(&pod["status"]["startTime"]).filter(|&time| now.since(time).as_secs() > 0);
            self.started.insert(uid_of(pod).into(), start.unwrap_or(now));
            let attempt = self.attempts.entry(work_of(pod)).or_default();
            (attempt.pods, attempt.running) = (attempt.pods + 1, attempt.running + 1);
        } else if node_of(pod).is_none()
            && !self.remaining.is_empty()
            && let Some(&remaining) =
                self.remaining.get(&work_of(pod)).filter(|&&own| Some(own) != run_time(pod))
        {
            let text = humantime::format_duration(remaining).to_string();
            store.edit(Kind::Pod, &key_of(pod), |pod| {
                pod["metadata"]["annotations"][RUN_TIME] = json!(text)
            });
        }
    }

    fn stop(
        &mut self,
        pod: &Value,
        start: Time,
        store: &mut Store,
        faults: &NodeFaults,
        now: Time,
    ) {
        let (work, planned) = (work_of(pod), run_time(pod));
        let Some(attempt) = self.attempts.get_mut(&work) else { return };
        (attempt.running, attempt.seconds) =
            (attempt.running - 1, attempt.seconds + now.since(start).as_secs_f64());
        // A pod without a run time is meant to run until its deadline.
        let is_done = phase_of(pod) == "Succeeded"
            || (planned.is_none() && pod["status"]["reason"] == "DeadlineExceeded");
        attempt.has_failed |= phase_of(pod) == "Failed";
        if !is_done {
            let stalled =
                node_of(pod).and_then(|node| faults.faulty_since(node, now)).unwrap_or(now);
            attempt.interrupted_after =
                attempt.interrupted_after.into_iter().chain([stalled.since(start)]).min();
        }
        if attempt.running > 0 {
            return;
        }

        let Attempt { pods, seconds, interrupted_after, has_failed, .. } =
            self.attempts.remove(&work).unwrap_or_default();
        let saved = interrupted_after
            .map(|ran| ran.min(planned.unwrap_or(ran)))
            .map(|ran| ran - checkpoints_of(pod).unsaved(ran));
        let before = self.fruitless.remove(&work).unwrap_or(0);
        if has_failed && saved.is_none_or(|own| own.is_zero()) && faults.next_wake().is_none() {
            self.fruitless.insert(work.clone(), before + 1);
            if before + 1 == MOST_FRUITLESS_ATTEMPTS {
                give_up(pod, store);
            }
        }
        match planned.zip(saved) {
            Some((_, Duration::ZERO)) => {}
            Some((planned, saved)) => _ = self.remaining.insert(work, planned - saved),
            None => _ = self.remaining.remove(&work),
        }
        let useful =
            saved.map_or(seconds, |saved| seconds.min(saved.as_secs_f64() * f64::from(pods)));
        let sums = self.by_queue.entry(queue_of(pod, store)).or_default();
        (sums.useful, sums.lost) = (sums.useful + useful, sums.lost + seconds - useful);
    }
}

/// Stops the job that a pod belongs to.
fn give_up(pod: &Value, store: &mut Store) {
    let (kind, name, spec) = match job_of(pod) {
        Some(job) => (Kind::Job, job["name"].as_str(), json!({"backoffLimit": 0})),
        None => (Kind::DagJob, label_of(pod, label::JOB), json!({"suspend": true})),
    };
    let (key, patch) = (
        Key { name: name.unwrap_or_default().into(), ..key_of(pod) },
        json!({"metadata": {"annotations": {GIVEN_UP: "true"}}, "spec": spec}),
    );
    store.edit(kind, &key, |job| json_patch::merge(job, &patch));
}

/// The same for every attempt and, in a gang, for every task.
fn work_of(pod: &Value) -> Key {
    let is_in_gang = is_task(pod) && label_of(pod, label::BUNDLE_INDEX).is_some();
    group_of(pod).filter(|_| is_in_gang).unwrap_or_else(|| identity(pod))
}

fn checkpoints_of(pod: &Value) -> Checkpoints {
    let interval = annotation_of(pod, annotation::CHECKPOINT_INTERVAL);
    interval
        .and_then(|text| humantime::parse_duration(text).ok())
        .map_or(Checkpoints::Never, Checkpoints::Every)
}
