//! What must hold, judged from objects alone and never from Berth's own books.

use std::collections::{BTreeMap, BTreeSet};

use berth::control::Write;
use berth::engine::Text;
use berth::sim::Store;
use berth::sim::fields::{
    annotation_of, condition, group_of, has_ended, is_for_berth, is_terminating, items, key_of,
    label_of, node_of, phase_of, uid_of,
};
use berth::translate::objects::Kind;
use berth::translate::ranges;
use serde_json::Value;

use super::leader::View;
use super::weather::Weather;

pub const GROUP: &str = "berth.dev/group";
const BINDING: &str = "berth.dev/binding";

/// A group's UID, a bundle's kind and index, and its node.
pub type Seat = (String, String, usize, String);

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn cores(quantity: &Value) -> u64 {
    quantity.as_u64().or_else(|| quantity.as_str()?.parse().ok()).unwrap_or_default()
}

fn cpu_of(pod: &Value) -> u64 {
    cores(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])
}

fn record_of(pod: &Value) -> Value {
    annotation_of(pod, BINDING).map_or(Value::Null, |record| serde_json::from_str(record).unwrap())
}

fn seat_in(record: &Value, node: &str) -> Option<Seat> {
    let index = record["bundle"]["index"].as_u64()? as usize;
    Some((text(&record["group"]["uid"]), text(&record["bundle"]["name"]), index, node.into()))
}

fn seats_of(group: &Value) -> impl Iterator<Item = Seat> {
    items(&group["status"]["placements"]).flat_map(move |own| {
        let indexes = ranges::parse(own["indexes"].as_str().unwrap_or_default(), 100);
        indexes.map(move |index| {
            (uid_of(group).into(), text(&own["bundle"]), index, text(&own["node"]))
        })
    })
}

/// None unless the reservation is whole, or has been.
pub fn recorded_seats(group: &Value) -> impl Iterator<Item = Seat> {
    seats_of(group).filter(|_| ["Reserved", "Repairing"].contains(&phase_of(group)))
}

pub fn when_sent(write: &Write, view: &mut View) {
    match write {
        Write::Bind { pod, node, annotations } if !view.sent.contains_key(&pod.uid) => {
            view.sent.insert(pod.uid.clone(), node.to_string());
            let record: Value = serde_json::from_str(&text(&annotations[BINDING])).unwrap();
            let name = &pod.key.name;
            assert!(fits_on(node, view), "{name} overbooks {node} by what its leader has seen");
            match seat_in(&record, node) {
                Some(seat) => assert!(
                    view.recorded.contains(&seat),
                    "{name} is bound before {seat:?} is recorded"
                ),
                None => assert!(
                    is_within_limit(view.with_uid(Kind::Pod, &pod.uid).unwrap(), &record, view),
                    "{name} passes a limit"
                ),
            }
        }
        Write::Create { kind: Kind::Pod, object, dry_run: false, .. } => {
            let job = view
                .with_uid(Kind::DagJob, &text(&object["metadata"]["ownerReferences"][0]["uid"]))
                .unwrap();
            let stage = items(&job["status"]["stages"])
                .find(|own| own["name"].as_str() == label_of(object, "berth.dev/stage"));
            let done = stage.map(|stage| text(&stage["succeededIndexes"])).unwrap_or_default();
            let is_done = ranges::parse(&done, 100)
                .any(|index| label_of(object, "berth.dev/task") == Some(&index.to_string()));
            assert!(!is_done, "{} runs a recorded task again", key_of(object).name);
        }
        _ => {}
    }
}

fn fits_on(node: &str, view: &View) -> bool {
    let is_there = |pod: &&Value| {
        node_of(pod).or(view.sent.get(uid_of(pod)).map(String::as_str)) == Some(node)
    };
    let used: u64 =
        view.list(Kind::Pod).filter(|pod| !has_ended(pod)).filter(is_there).map(cpu_of).sum();
    view.named(Kind::Node, node)
        .is_some_and(|node| used <= cores(&node["status"]["allocatable"]["cpu"]))
}

/// On a node that may be lost, only lone pods that have not been told to go are counted.
fn is_within_limit(pod: &Value, record: &Value, view: &View) -> bool {
    let limit = &view.named(Kind::Queue, &text(&record["queue"])).unwrap()["spec"]["limit"]["cpu"];
    let is_charged = |other: &&Value| {
        let node = node_of(other).and_then(|name| view.named(Kind::Node, name));
        let is_live = node.is_some_and(|node| condition(node, "Ready").is_none());
        let may_return = node_of(other).is_some()
            && record_of(other)["group"].is_null()
            && !is_terminating(other);
        !has_ended(other) && record_of(other)["queue"] == record["queue"] && (is_live || may_return)
    };
    limit.is_null()
        || view.list(Kind::Pod).filter(is_charged).map(cpu_of).sum::<u64>() + cpu_of(pod)
            <= cores(limit)
}

/// The CPU that pods, and these groups' idle bundles, take of each node and each queue.
fn booked<'a>(store: &Store, groups: impl Iterator<Item = &'a Value>) -> BTreeMap<String, u64> {
    let mut idle = BTreeMap::new();
    for group in groups {
        let size = cores(&group["spec"]["bundles"][0]["resources"]["cpu"]);
        idle.extend(seats_of(group).map(|seat| (seat, (text(&group["status"]["queue"]), size))));
    }
    let mut takers = Vec::new();
    for (pod, node) in store
        .list(Kind::Pod)
        .filter(|pod| !has_ended(pod))
        .filter_map(|pod| Some((pod, node_of(pod)?)))
    {
        let record = record_of(pod);
        if let Some((_, left)) = seat_in(&record, node).and_then(|seat| idle.get_mut(&seat)) {
            *left = left.saturating_sub(cpu_of(pod));
        }
        takers.push(([node.into(), text(&record["queue"])], cpu_of(pod)));
    }
    takers.extend(idle.into_iter().map(|((.., node), (queue, left))| ([node, queue], left)));
    let mut booked = BTreeMap::new();
    for (owners, cpu) in takers {
        owners.into_iter().for_each(|owner| *booked.entry(owner).or_default() += cpu);
    }
    booked
}

/// The nodes and queues that are booked past their room or limit.
fn overbooked<'a>(
    store: &Store,
    groups: impl Iterator<Item = &'a Value>,
) -> BTreeSet<(Kind, Text)> {
    let (booked, mut found) = (booked(store, groups), BTreeSet::new());
    for (kind, most) in [(Kind::Node, "/status/allocatable/cpu"), (Kind::Queue, "/spec/limit/cpu")]
    {
        for object in store.list(kind) {
            let name = key_of(object).name;
            if booked.get(&*name).copied().unwrap_or(0)
                > object.pointer(most).map_or(u64::MAX, cores)
            {
                found.insert((kind, name));
            }
        }
    }
    found
}

pub fn overbooked_by_pods_alone(store: &Store) -> BTreeSet<(Kind, Text)> {
    overbooked(store, std::iter::empty())
}

pub fn nothing_is_overbooked(store: &Store) {
    assert_eq!(
        overbooked(store, store.list(Kind::PlacementGroup)).first(),
        None,
        "it is overbooked"
    );
}

/// Late writes are undone, and no gang is left bound in part. A leader cannot tell which pod came late
/// to what it `inherited` overbooked.
pub fn when_calm(store: &Store, storm: &Weather, inherited: &BTreeSet<(Kind, Text)>) {
    for overbooked in overbooked(store, store.list(Kind::PlacementGroup)).difference(inherited) {
        let has_shrunk = match overbooked.0 {
            Kind::Node => storm.others_schedule,
            _ => storm.limits_change || storm.nodes_fail,
        };
        assert!(has_shrunk, "{overbooked:?} stays overbooked");
    }
    for group in store.list(Kind::PlacementGroup) {
        let name = key_of(group).name;
        let members = || {
            store
                .list(Kind::Pod)
                .filter(|pod| !has_ended(pod) && label_of(pod, GROUP) == Some(&name))
        };
        let taken: Vec<_> = members()
            .filter_map(|pod| seat_in(&record_of(pod), node_of(pod)?))
            .filter(|seat| seat.0 == uid_of(group))
            .collect();
        let has_empty_seat =
            phase_of(group) == "Reserved" && seats_of(group).any(|seat| !taken.contains(&seat));
        assert!(
            !has_empty_seat || members().all(|pod| node_of(pod).is_some()),
            "a member of {name} waits beside its empty bundle"
        );
        assert!(
            phase_of(group) != "Pending" || taken.is_empty(),
            "{name} has lost its room, and a member runs on"
        );
    }
    let leaving = store.list(Kind::Pod).find(|pod| is_terminating(pod));
    assert_eq!(leaving.map(key_of), None, "Berth is still evicting");
}

/// Its group is gone, or too few of its fellows are left to make one.
pub fn lacks_its_gang(pod: &Value, store: &Store) -> bool {
    let fellows =
        store.list(Kind::Pod).filter(|other| !has_ended(other) && group_of(other) == group_of(pod));
    match annotation_of(pod, "berth.dev/group-size") {
        Some(size) => fellows.count() < size.parse().unwrap(),
        None => group_of(pod).is_some_and(|key| store.get(Kind::PlacementGroup, &key).is_none()),
    }
}

/// Everything feasible has finished, and nothing stays held.
pub fn when_drained(store: &Store) {
    let pods = store.list(Kind::Pod).filter(|pod| is_for_berth(pod) && !has_ended(pod));
    let jobs = store.list(Kind::DagJob).filter(|job| !has_ended(job));
    let queues = store.list(Kind::Queue).filter(|queue| {
        let status = &queue["status"];
        status["running"] != 0
            || status["waiting"] != 0
            || items(&status["usage"]).any(|own| cores(&own["resources"]["cpu"]) > 0)
    });
    if let Some(left) =
        jobs.chain(store.list(Kind::PlacementGroup)).chain(pods).chain(queues).next()
    {
        panic!("{} is left: {}", key_of(left).name, left["status"]);
    }
}
