//! The queues' settings for sharing over time, the annotations that go with them, and what must hold of both.

use std::time::Duration;

use berth::api::names::annotation::{HOLD, PRIORITY_CLASS, USER};
use berth::engine::{Key, Time, UsageHalfLife};
use berth::inspect::{UsageBy, usage};
use berth::sim::Store;
use berth::sim::fields::{annotation_of, key_of};
use berth::translate::objects::{Kind, Object};
use berth::translate::task::LATER_DEADLINE;
use berth::translate::workers::pod::TASK_LIMIT;
use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use super::layout::LIMITS;
use super::objects::{CPU, GUARD_NAMESPACE, Objects, Pod};

pub const STEERED: [Kind; 4] = [Kind::Pod, Kind::PlacementGroup, Kind::Job, Kind::DagJob];

pub fn half_life(rng: &mut Rng) -> UsageHalfLife {
    UsageHalfLife(Duration::from_secs(rng.choice([0, 60, 86_400, 86_400]).unwrap()))
}

/// No work asks for more than the maxRuntime, or than the limit of a user of the queue `limited`.
pub fn add_settings(queue: &str, spec: &mut Value, rng: &mut Rng) {
    let mut sometimes =
        |options: &[Value]| rng.choice(options).filter(|_| rng.u8(..3) == 0).cloned();
    let of_user =
        if queue == "limited" { json!({"limit": {"cpu": LIMITS.start}}) } else { json!({}) };
    let settings = json!({
        "rebalanceAfter": sometimes(&["0".into(), "20s".into()]),
        "order": sometimes(&["SmallestFirst".into()]),
        "patience": "2m",
        "defaultRuntime": sometimes(&["40m".into(), "2h".into()]),
        "maxRuntime": sometimes(&["3h".into()]),
        "perUser": sometimes(std::slice::from_ref(&of_user)).or((queue == "limited").then_some(of_user)),
    });
    json_patch::merge(spec, &settings);
    if queue == "limited" {
        spec["limit"]["cpu"] = rng.i64(LIMITS).into();
    }
}

pub fn any_user(rng: &mut Rng) -> Value {
    json!({"metadata": {"annotations": {USER: rng.choice([None, Some("ann"), Some("bob")])}}})
}

pub fn any_hold_or_bump(rng: &mut Rng) -> Value {
    let (key, value) = if rng.bool() { (HOLD, "true") } else { (PRIORITY_CLASS, "high") };
    json!({"metadata": {"annotations": {key: (rng.u8(..4) > 0).then_some(value)}}})
}

/// The other checks know nothing of holds and bumps, so those end with the storm.
pub fn end_holds_and_bumps(store: &mut Store) {
    for kind in STEERED {
        let steered = store.list(kind).filter(|own| {
            [HOLD, PRIORITY_CLASS].iter().any(|key| annotation_of(own, key).is_some())
        });
        for key in steered.map(key_of).collect_vec() {
            let patch = json!({"metadata": {"annotations": {HOLD: null, PRIORITY_CLASS: null}}});
            store.edit(kind, &key, |object| json_patch::merge(object, &patch));
        }
    }
}

/// By what its leader has seen, a pod that is bound is not held, has a known end if its queue has run times, and
/// is within its user's limit.
pub fn when_bound(key: &Key, pod: &Pod, queue: &str, objects: &Objects) {
    let job = pod.job.as_ref().and_then(|uid| objects.batch_job(uid));
    let is_held =
        [Some(&*pod.json), job].into_iter().flatten().any(|own| annotation_of(own, HOLD).is_some());
    assert!(!is_held, "{} is bound although it is held", key.name);

    let sets = |field: &str| {
        objects
            .lineage(queue)
            .any(|own| objects.queues.get(own).is_some_and(|own| !own["spec"][field].is_null()))
    };
    let needs_an_end = sets("maxRuntime")
        || (sets("defaultRuntime") && annotation_of(&pod.json, LATER_DEADLINE).is_none());
    let is_in_written_group = pod
        .group
        .as_ref()
        .and_then(|key| objects.groups.get(key))
        .is_some_and(|own| own.is_written());
    assert!(
        !needs_an_end
            || is_in_written_group
            || pod.json["spec"]["activeDeadlineSeconds"].is_number()
            || annotation_of(&pod.json, TASK_LIMIT).is_some(),
        "{} is bound without a deadline",
        key.name
    );

    let user_of = |key: &Key, own: &Pod| {
        annotation_of(&own.json, USER).map_or(key.namespace.to_string(), String::from)
    };
    let is_lone =
        |own: &Pod| own.group.is_none() && own.job.is_none() && !own.is_task && !own.is_terminating;
    if let Some(limit) =
        objects.queues.get(queue).and_then(|own| own["spec"]["perUser"]["limit"]["cpu"].as_i64())
        && is_lone(pod)
    {
        let of_user = objects.pods.iter().filter(|&(other, own)| {
            own.node.is_some()
                && is_lone(own)
                && own.queue.as_deref() == Some(queue)
                && user_of(other, own) == user_of(key, pod)
        });
        let held: i64 = of_user.map(|(_, own)| own.size.0[CPU]).sum();
        assert!(held + pod.size.0[CPU] <= limit, "{} passes its user's limit", key.name);
    }
}

/// Once all work has ended, neither the records of usage nor the queues count anything more.
pub fn when_drained(store: &Store, now: Time) {
    let records = store
        .list(Kind::Usage)
        .map(|own| Object::parse(Kind::Usage, &own.to_string()).unwrap())
        .collect_vec();
    let hours_by = |time| {
        let view =
            usage(&records, GUARD_NAMESPACE, Duration::from_hours(24 * 30), UsageBy::Queue, time);
        view.rows.into_iter().map(|row| row.hours).collect_vec()
    };
    assert_eq!(hours_by(now), hours_by(now + Duration::from_hours(1)), "usage goes on");
    for queue in store.list(Kind::Queue) {
        let mut borrowed = queue["status"]["borrowed"].as_array().into_iter().flatten();
        assert!(borrowed.all(|own| own["share"] == 0.), "{} goes on borrowing", key_of(queue).name);
    }
}
