//! Plays the people and controllers who own the work: they submit evicted pods again, and
//! delete what they are done with.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

use super::fields::{
    group_of, has_ended, is_task, is_terminating, items, job_of, key_of, phase_of, remove,
    run_time, time, uid_of,
};
use super::input::Submission;
use super::job_controller::has_finished;
use super::journal::Transition;
use super::store::{Change, Store};
use super::volumes;
use crate::api::names::{annotation, label};
use crate::engine::{Key, Time};
use crate::translate::objects::Kind;

#[derive(Default)]
pub struct Owners {
    /// For each group, the members that have yet to end, submitted or not. A Job counts as one.
    members_left: FxHashMap<Key, u64>,
    /// Pods to submit again once they are gone.
    evicted: FxHashSet<Key>,
    /// When to delete groups that have a run time.
    releases: BTreeSet<(Time, Key)>,
    release_times: FxHashMap<Key, Time>,
    /// When to suspend each CronDagJob.
    suspensions: BTreeSet<(Time, Key)>,
}

impl Owners {
    pub fn new(submissions: &[Submission], start: Time) -> Self {
        let mut owners = Self::default();
        for Submission { kind, object, after } in submissions {
            if let Some(span) = run_time(object).filter(|_| *kind == Kind::CronDagJob) {
                // A run that is due at the very end still starts.
                owners
                    .suspensions
                    .insert((start + *after + span + Duration::from_millis(1), key_of(object)));
            }
            let namespace = key_of(object).namespace;
            let mut expect = |pod: &Value, count: u64| {
                if let Some(group) =
                    group_of(pod).filter(|_| !has_ended(pod) && !is_terminating(pod))
                {
                    let group = Key { namespace: namespace.clone(), ..group };
                    *owners.members_left.entry(group).or_default() += count;
                }
            };
            match kind {
                Kind::Pod if !is_task(object) && job_of(object).is_none() => expect(object, 1),
                Kind::Job if !has_finished(object) => expect(&object["spec"]["template"], 1),
                Kind::DagJob => items(&object["spec"]["stages"]).for_each(|stage| {
                    expect(&stage["template"], stage["tasks"].as_u64().unwrap_or(1))
                }),
                _ => {}
            }
        }
        owners
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.releases.first().into_iter().chain(self.suspensions.first()).map(|own| own.0).min()
    }

    pub fn release_due(&mut self, store: &mut Store, now: Time) {
        while self.suspensions.first().is_some_and(|own| own.0 <= now)
            && let Some((_, key)) = self.suspensions.pop_first()
        {
            store
                .edit(Kind::CronDagJob, &key, |schedule| schedule["spec"]["suspend"] = true.into());
        }
        while self.releases.first().is_some_and(|own| own.0 <= now)
            && let Some((_, group)) = self.releases.pop_first()
        {
            store.remove(Kind::PlacementGroup, &group);
        }
    }

    pub fn answer(
        &mut self,
        change: &Change,
        transition: Option<Transition>,
        store: &mut Store,
        now: Time,
    ) {
        if !change.is_removal {
            volumes::tend(change.kind, &change.object, store, now);
        }
        match change.kind {
            Kind::Pod => self.answer_pod(change, transition, store, now),
            Kind::Job if has_finished(&change.object) && !change.is_removal => {
                self.answer_end_of_job(&change.object, store)
            }
            Kind::DagJob if change.is_removal => delete_dependents(&change.object, store, now),
            Kind::PlacementGroup => self.answer_group(&change.object, transition, now),
            _ => {}
        }
    }

    fn answer_pod(
        &mut self,
        change: &Change,
        transition: Option<Transition>,
        store: &mut Store,
        now: Time,
    ) {
        let (pod, key) = (&*change.object, key_of(&change.object));
        match transition {
            _ if job_of(pod).is_some() => {}
            Some(Transition::Preempted) if !is_task(pod) => drop(self.evicted.insert(key.clone())),
            // A task that failed may be tried again.
            Some(Transition::Ended) if is_task(pod) && phase_of(pod) == "Failed" => {}
            Some(Transition::Ended) if has_ended(pod) => {
                if let Some(group) = group_of(pod) {
                    self.note_member_ended(group, store);
                }
            }
            _ => {}
        }
        if change.is_removal && self.evicted.remove(&key) {
            store.create(Kind::Pod, as_submitted(pod.clone()), now);
        } else if !change.is_removal && has_ended(pod) {
            // So that memory follows the backlog, and not the length of the history.
            store.remove(Kind::Pod, &key);
        }
    }

    fn answer_group(&mut self, group: &Value, transition: Option<Transition>, now: Time) {
        let (Some(transition), Some(run_time)) = (transition, run_time(group)) else { return };
        let key = key_of(group);
        if let Some(time) = self.release_times.remove(&key) {
            self.releases.remove(&(time, key.clone()));
        }
        if transition == Transition::Started {
            // The status has whole seconds, so it matters only for a group that came reserved.
            let recorded = time(&group["status"]["reservedAt"]);
            let reserved = recorded.filter(|&time| now.since(time).as_secs() > 0).unwrap_or(now);
            let time = (reserved + run_time).max(now);
            self.release_times.insert(key.clone(), time);
            self.releases.insert((time, key));
        }
    }

    fn answer_end_of_job(&mut self, job: &Value, store: &mut Store) {
        if let Some(group) = group_of(&job["spec"]["template"]) {
            self.note_member_ended(Key { namespace: key_of(job).namespace, ..group }, store);
        }
    }

    /// A group goes with its last member, unless it has a rule of its own for that.
    fn note_member_ended(&mut self, key: Key, store: &mut Store) {
        let Some(left) = self.members_left.get_mut(&key) else { return };
        *left = left.saturating_sub(1);
        let has_no_rule = |group: &Value| {
            run_time(group).is_none()
                && group["spec"]["idleTimeout"].is_null()
                && group["metadata"]["labels"][label::MADE_FROM_PODS].is_null()
        };
        if *left == 0 && store.get(Kind::PlacementGroup, &key).is_some_and(has_no_rule) {
            store.remove(Kind::PlacementGroup, &key);
        }
    }
}

/// As the garbage collector does for a DagJob.
fn delete_dependents(job: &Value, store: &mut Store, now: Time) {
    for kind in [Kind::Pod, Kind::PlacementGroup, Kind::ConfigMap, Kind::Service, Kind::CLAIM] {
        let is_owned = |own: &&Value| {
            items(&own["metadata"]["ownerReferences"]).any(|owner| owner["uid"] == uid_of(job))
        };
        for key in store.list(kind).filter(is_owned).map(key_of).collect::<Vec<_>>() {
            store.delete(kind, &key, now);
        }
    }
}

fn as_submitted(mut pod: Value) -> Value {
    for field in [
        "uid",
        "creationTimestamp",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
        "generation",
    ] {
        remove(&mut pod, "/metadata", field);
    }
    remove(&mut pod, "/metadata/annotations", annotation::BINDING);
    remove(&mut pod, "/spec", "nodeName");
    remove(&mut pod, "", "status");
    pod
}
