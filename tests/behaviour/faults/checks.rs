//! What must hold when a write is sent, once the faults have stopped, and once all work has ended.

use std::collections::BTreeSet;
use std::time::Duration;

use berth::control::Write;
use berth::engine::Time;
use berth::sim::fields::{
    annotation_of, asks_for_admission, condition, has_ended, items, key_of, label_of, uid_of,
};
use berth::sim::{Change, Store, has_finished};
use berth::translate::objects::Kind;
use itertools::Itertools;
use serde_json::Value;

use super::devices::GPUS_IN_SLICE;
use super::leader::View;
use super::nodes::respects_window;
use super::objects::{
    BINDING, CPU, GPU, GROUP, GUARD_NAMESPACE, Objects, Pod, Seat, Size, indexes, owning_job, text,
};
use super::overbooking::{Account, overbooked};
use super::weather::Weather;
use super::{batch_jobs, sharing};

const POD_GROUP_WAIT: Duration = Duration::from_secs(30);

pub fn when_sent(write: &Write, view: &mut View, now: Time) {
    match write {
        Write::Bind { pod, node, annotations } if !view.sent.contains_key(&pod.uid) => {
            view.sent.insert(pod.uid.clone(), node.to_string());
            let record: Value = serde_json::from_str(&text(&annotations[BINDING])).unwrap();
            let (key, name, pod) = (&pod.key, &pod.key.name, &view.objects.pods[&pod.key]);
            sharing::when_bound(key, pod, &text(&record["queue"]), &view.objects);
            assert!(
                fits_on(pod, node, view),
                "{name} does not fit {node} by what its leader has seen"
            );
            assert!(
                respects_window(pod, &view.objects.nodes[node.as_str()], &view.objects, now),
                "{name} could run into the maintenance of {node}"
            );
            if let Some((_, group)) =
                view.objects.groups.iter().find(|(_, own)| record["group"]["uid"] == *own.uid)
            {
                assert_eq!(
                    owning_job(&group.json),
                    pod.job,
                    "{name} is bound in another Job's group"
                );
            }
            match Seat::in_record(&record, node) {
                Some(seat) => assert!(
                    view.recorded.contains(&seat),
                    "{name} is bound before {seat:?} is recorded"
                ),
                None => assert!(
                    is_within_limits(pod, &text(&record["queue"]), &view.objects),
                    "{name} passes a limit"
                ),
            }
        }
        Write::Create { kind: Kind::Pod, namespace, object, dry_run: false }
            if **namespace != *GUARD_NAMESPACE =>
        {
            let owner = &object["metadata"]["ownerReferences"][0]["uid"];
            let job = view.objects.jobs.values().find(|job| *owner == uid_of(job)).unwrap();
            let is_own =
                |stage: &&Value| stage["name"].as_str() == label_of(object, "berth.dev/stage");
            let may_be_lost = items(&job["spec"]["stages"])
                .filter(is_own)
                .any(|stage| stage["output"].is_object());
            let mut done = items(&job["status"]["stages"])
                .filter(is_own)
                .flat_map(|stage| indexes(&stage["succeededIndexes"]));
            let is_done =
                done.any(|index| label_of(object, "berth.dev/task") == Some(&index.to_string()));
            assert!(!is_done || may_be_lost, "{} runs a recorded task again", key_of(object).name);
        }
        _ => {}
    }
}

fn fits_on(pod: &Pod, name: &str, view: &View) -> bool {
    let is_there = |other: &&Pod| {
        other.node.as_ref().or(view.sent.get(&*other.uid)).is_some_and(|own| own == name)
    };
    let there = view.objects.pods.values().filter(is_there);
    let used: Size = there.clone().map(|other| other.size).sum();
    let excluded =
        there.filter(|other| other.exclusion.is_some() && other.exclusion == pod.exclusion).count();
    view.objects.nodes.get(name).is_some_and(|node| {
        // Claims say who has a slice's GPUs, and a watch may show one freed before its pod has ended.
        let mut asked = pod.size;
        if annotation_of(&node.json, GPUS_IN_SLICE).is_some_and(|own| own != "0") {
            asked.0[GPU] = 0;
        }
        node.takes(&pod.json["spec"]) && excluded <= 1 && asked.fits_in(node.size - used + pod.size)
    })
}

/// On a node that may be lost, only lone pods that have not been told to go are counted.
fn is_within_limits(pod: &Pod, queue: &str, objects: &Objects) -> bool {
    let charged = objects.pods.values().filter(|other| {
        other.node.as_ref().is_some_and(|node| {
            objects.nodes.get(node).is_some_and(|node| node.is_ready)
                || (other.group.is_none() && !other.is_terminating)
        })
    });
    objects.lineage(queue).all(|limiting| {
        let under = charged.clone().filter(|other| {
            other.queue.iter().any(|own| objects.lineage(own).any(|own| own == limiting))
        });
        objects
            .cpu_limit(limiting)
            .is_none_or(|limit| under.chain([pod]).map(|own| own.size.0[CPU]).sum::<i64>() <= limit)
    })
}

/// Late writes are undone, and no gang is left bound in part. A leader cannot tell which pod came late
/// to what it `inherited` overbooked.
pub fn when_calm(objects: &Objects, storm: &Weather, inherited: &BTreeSet<Account>) {
    for account in overbooked(objects, |_| true).difference(inherited) {
        let has_shrunk = match account {
            Account::Node(_) => storm.others_schedule,
            Account::Queue(_) => storm.limits_change || storm.nodes_fail,
        };
        assert!(has_shrunk, "{account:?} stays overbooked");
    }
    for (key, group) in &objects.groups {
        let (name, members) = (&key.name, objects.members_of(key));
        let taken: Vec<_> = members
            .clone()
            .filter(|pod| !pod.is_terminating)
            .filter_map(|pod| pod.seat.as_ref())
            .collect();
        let has_empty_seat = group.phase() == "Reserved"
            && group
                .seats
                .iter()
                .any(|(seat, _)| members.clone().all(|pod| pod.seat.as_ref() != Some(seat)));
        // Other pods may rightly keep a later member off its bundle's node.
        let waits = members
            .clone()
            .any(|pod| pod.node.is_none() && pod.exclusion.is_none() && !pod.is_task);
        assert!(!(has_empty_seat && waits), "a member of {name} waits beside its empty bundle");
        assert!(
            group.phase() != "Pending" || taken.iter().all(|seat| seat.group_uid != group.uid),
            "{name} has lost its room, and a member runs on"
        );
    }
    nothing_is_held_for_nobody(objects);
    batch_jobs::when_calm(objects);
}

/// Every group that Berth has made has members, and a plain pod waits beside free capacity only while
/// some work has an earmark or victims on their way out.
pub fn nothing_is_held_for_nobody(objects: &Objects) {
    for (key, group) in objects
        .groups
        .iter()
        .filter(|(_, own)| label_of(&own.json, "berth.dev/made-from-pods").is_some())
    {
        let job = owning_job(&group.json).and_then(|uid| objects.batch_job(&uid));
        let waits_without_pods =
            job.is_some_and(|job| asks_for_admission(job) && !has_finished(job));
        assert!(
            waits_without_pods || objects.members_of(key).next().is_some(),
            "{} outlives its pods",
            key.name
        );
    }
    let earmarks =
        objects.queues.values().flat_map(|queue| items(&queue["status"]["earmarks"])).collect_vec();
    for earmark in &earmarks {
        let waits =
            objects.pods.values().any(|pod| earmark["uid"] == *pod.uid && pod.node.is_none())
                || objects.groups.values().any(|group| earmark["uid"] == *group.uid);
        assert!(waits, "{earmark} is for nobody");
    }
    let is_leaving = |pod: &Pod| {
        pod.is_terminating || condition(&pod.json, "berth.dev/PreemptionWarning").is_some()
    };
    if !earmarks.is_empty() || objects.pods.values().any(is_leaving) {
        return;
    }
    let holdings = objects.holdings();
    for (key, pod) in objects.pods.iter().filter(|(_, pod)| pod.node.is_none() && is_plain(pod)) {
        let is_limited = pod
            .queue
            .iter()
            .flat_map(|queue| objects.lineage(queue))
            .any(|queue| objects.cpu_limit(queue).is_some());
        let free = objects.nodes.iter().find(|(name, node)| {
            let used = holdings.iter().filter(|own| own.node == *name).map(|own| own.size).sum();
            node.takes(&pod.json["spec"]) && pod.size.fits_in(node.size - used)
        });
        assert!(is_limited || free.is_none(), "{} waits beside free capacity", key.name);
    }
}

fn is_plain(pod: &Pod) -> bool {
    !(pod.is_task
        || pod.group.is_some()
        || pod.exclusion.is_some()
        || pod.json["spec"]["volumes"].is_array())
}

/// Its group is gone or over, or too few of its fellows are left to make one.
pub fn lacks_its_gang(pod: &Pod, objects: &Objects, now: Time) -> bool {
    let Some(key) = pod.group.as_ref().filter(|_| pod.job.is_none()) else { return false };
    let is_of_gang_stage = pod.is_task && label_of(&pod.json, "in-group").is_none();
    match (objects.groups.get(key), annotation_of(&pod.json, "berth.dev/group-size")) {
        (None, Some(size)) => {
            objects.members_of(key).filter(|own| own.node.is_none()).count() < size.parse().unwrap()
        }
        // A PodGroup's pods wait a few seconds for the rest.
        (None, None) if label_of(&pod.json, GROUP).is_none() => {
            objects.members_of(key).all(|own| own.created + POD_GROUP_WAIT < now)
        }
        (None, None) => !is_of_gang_stage,
        (Some(group), _) => group.phase() == "Finished",
    }
}

/// A fan-out keeps its size until its stage starts over, and no job ends without its stage with `finally`.
pub fn when_a_job_changes(Change { kind, object: job, .. }: &Change, before: &Objects) {
    let Some(old) = before.jobs.get(&key_of(job)).filter(|_| *kind == Kind::DagJob) else { return };
    for (old, new) in items(&old["status"]["stages"]).zip(items(&job["status"]["stages"])) {
        let is_recorded = old["tasks"].is_number() && old["firstAttempt"] == new["firstAttempt"];
        assert!(!is_recorded || old["tasks"] == new["tasks"], "a fan-out changes its size: {new}");
        let has_run = new["succeeded"] == 1 || new["failed"] == 1;
        assert!(!has_ended(job) || new["name"] != "last" || has_run, "finally has not run: {new}");
    }
    assert_ne!(job["status"]["conditions"][0]["reason"], "InvalidSpec", "{}", job["status"]);
}

/// Everything feasible has finished, and nothing stays held.
pub fn when_drained(store: &Store) {
    let pods = store.list(Kind::Pod).filter(|pod| !has_ended(pod));
    let jobs = store.list(Kind::DagJob).filter(|job| !has_ended(job));
    let jobs = jobs.chain(store.list(Kind::Job).filter(|job| !has_finished(job)));
    let queues = store.list(Kind::Queue).filter(|queue| {
        let status = &queue["status"];
        status["running"] != 0
            || status["waiting"] != 0
            || items(&status["usage"]).any(|own| Size::of(&own["resources"]) != Size::default())
    });
    if let Some(left) =
        store.list(Kind::PlacementGroup).chain(pods).chain(jobs).chain(queues).next()
    {
        panic!("{} is left: {}", key_of(left).name, left["status"]);
    }
}
