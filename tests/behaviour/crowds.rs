//! Many queues or tenants at once.

use berth::translate::kind::Kind;
use serde_json::{Value, json};

use crate::world::{World, in_queue};

const QUEUES: usize = 80;

fn crowd(world: &mut World, rest: &str) {
    for queue in (0..QUEUES).map(|index| format!("q{index}")) {
        let rest = format!("{}, {rest}", in_queue(&queue));
        world.queue(&queue, "").pods(&format!("{queue}-"), 2, "cpu: 1", &rest);
    }
    world.settle();
}

#[test]
fn freed_room_goes_to_each_queue_in_turn() {
    let mut world = World::with_nodes(1, &format!("cpu: {QUEUES}"));
    world.pods("old", QUEUES, "cpu: 1", "").settle();
    crowd(&mut world, "");
    for index in 0..QUEUES {
        world.succeed(&format!("old{index}")).wait(0);
        assert_eq!(world.running(&format!("q{index}-")), [format!("q{index}-0")]);
    }
}

#[test]
fn room_behind_a_fence_is_offered_again_when_the_fence_goes() {
    let mut world = World::with_nodes(1, "cpu: 100");
    world.pods("old", 100, "cpu: 1", "").settle().pod("large", "cpu: 100").settle();
    crowd(&mut world, "");
    for index in 0..90 {
        world.succeed(&format!("old{index}")).wait(0);
    }
    assert_eq!(world.settle().running("q"), [""; 0]);

    world.delete("large").settle();
    assert_eq!(world.running("q").len(), 90);
    assert!((0..QUEUES).all(|index| !world.running(&format!("q{index}-")).is_empty()));
}

#[test]
fn flood_of_one_namespace_does_not_hold_up_the_binding_of_another() {
    let mut world = World::with_nodes(10, "cpu: 100");
    world.create("namespace/quiet", json!({})).settle();
    world.pods("flood", 300, "cpu: 1", "");
    for index in 0..300 {
        world.group(&format!("g{index}"), "bundles: [{name: w, resources: {cpu: 1}}]");
    }
    world.pod_with("late", "cpu: 1", "metadata: {namespace: quiet}");
    world.cluster.step(5);
    let late = world.cluster.store.list(Kind::Pod).find(|pod| pod["metadata"]["name"] == "late");
    assert!(late.unwrap()["spec"]["nodeName"].is_string());
}

#[test]
fn groups_of_one_namespace_take_turns_at_the_long_search() {
    let mut world = World::with_nodes(100, "cpu: 4");
    let bundles = |sizes: Vec<Value>, pool: &str| {
        let kinds = sizes.into_iter().enumerate().map(|(index, size)| {
            json!({"name": format!("{pool}{index}"), "resources": size, "nodeSelector": {"pool": pool}})
        });
        kinds.collect::<Vec<_>>()
    };
    world.label_nodes("pool", &"h".repeat(100));
    for name in ["e0", "e1"] {
        world.node(name, "cpu: 10").label(&format!("node/{name}"), "pool: e");
    }
    // This one has the earmark, so age decides between the groups.
    world.node("k", "cpu: 1").label("node/k", "pool: k");
    world.pods("k", 2, "cpu: 1", "spec: {nodeSelector: {pool: k}}").settle();

    let endless = bundles((0..64).map(endless_size).collect(), "h");
    world.create("group/endless", json!({"spec": {"bundles": endless}})).wait(1);
    let tight = bundles([5, 4, 4, 3, 2, 2].map(|cpu| json!({"cpu": cpu})).into(), "e");
    let padding = bundles((100..158).map(|cpu| json!({"cpu": format!("{cpu}m")})).collect(), "h");
    let hard = [tight, padding].concat();
    world.create("group/hard", json!({"spec": {"bundles": hard}})).wait(1);
    world.assert_says("group/hard", "SearchLimit");

    let churn = "spec: {schedulerName: other, nodeName: n0}";
    world.pod_with("churn", "cpu: 1", churn).wait(1).succeed("churn").wait(4);
    assert_eq!(world.phase("group/hard"), "Reserved");
}

/// On so many nodes, a group of 64 kinds is heavy.
pub const NODES: usize = 320;

pub fn heavy(size: impl Fn(usize) -> Value) -> Value {
    let kinds = (0..64).map(|kind| json!({"name": format!("k{kind}"), "resources": size(kind)}));
    json!({"spec": {"bundles": kinds.collect::<Vec<_>>()}})
}

/// Its one search uses up its namespace's ration for seconds.
pub fn endless() -> Value {
    heavy(endless_size)
}

fn endless_size(kind: usize) -> Value {
    match kind {
        0 => json!({"cpu": 1}),
        _ => (0..64).map(|index| (format!("a.io/r{kind}-{index}"), 1)).collect(),
    }
}

#[test]
fn costly_failures_delay_only_the_heavy_groups_of_their_namespace() {
    let mut world = World::with_nodes(NODES, "cpu: 4");
    world.create("group/endless", endless()).create("group/heavy", heavy(|_| json!({"cpu": 1})));
    world.group(
        "light",
        "bundles: [{name: a, resources: {cpu: 1}}, {name: b, resources: {cpu: 2}}]",
    );
    world.wait(1);
    assert_eq!([world.phase("group/heavy"), world.phase("group/light")], ["Pending", "Reserved"]);
    world.assert_says("group/heavy", "waits its turn");
    assert_eq!(world.wait(2).phase("group/heavy"), "Reserved");
}

#[test]
fn heavy_groups_that_keep_failing_do_not_starve_a_later_one() {
    let mut world = World::with_nodes(NODES, "cpu: 4");
    for index in 0..40 {
        let too_large = heavy(|kind| json!({"cpu": if kind == 0 { 5 } else { 1 }}));
        world.create(&format!("group/never-{index}"), too_large);
    }
    world.create("group/later", heavy(|_| json!({"cpu": 1})));
    for pod in (0..4).map(|second| format!("churn-{second}")) {
        world.pod(&pod, "cpu: 1").wait(0).succeed(&pod).wait(1);
    }
    assert_eq!(world.phase("group/later"), "Reserved");
}

#[test]
fn a_postponed_group_keeps_its_reason_and_takes_the_next_earmark() {
    let mut world = World::with_nodes(NODES, "cpu: 5");
    world.pods("run-", NODES, "cpu: 4", "").settle().pod("first", "cpu: 4").wait(1);
    world.create("group/heavy", heavy(|_| json!({"cpu": 4}))).wait(1);
    world.pod("younger", "cpu: 4").wait(1).create("group/endless", endless()).wait(0);
    world.succeed("run-0").wait(0).succeed("run-1").wait(1);
    assert!(world.node_of("first").is_some());
    assert_eq!(world.node_of("younger"), None);
    world.assert_says("group/heavy", "NoRoom");
}

#[test]
fn a_heavy_group_takes_its_promised_room_without_waiting_its_turn() {
    let mut world = World::with_nodes(NODES, "cpu: 5");
    world.pods("run-", NODES, "cpu: 4", "").settle();
    world.create("group/heavy", heavy(|_| json!({"cpu": 4}))).settle();
    world.create("group/endless", endless()).wait(0);
    for index in 0..NODES {
        world.succeed(&format!("run-{index}"));
    }
    assert_eq!(world.wait(1).phase("group/heavy"), "Reserved");
}

#[test]
fn standing_by_costs_a_namespace_nothing() {
    let mut world = World::with_nodes(NODES, "cpu: 5");
    world.queue("default", "limit: {cpu: 9000}").pods("run-", NODES, "cpu: 4", "").settle();
    for index in 0..20 {
        let wanting = heavy(|kind| json!({"cpu": if kind == 0 { 4 } else { 1 }}));
        world.create(&format!("group/wanting-{index}"), wanting);
    }
    world.wait(5);
    for pod in (0..50).map(|index| format!("churn-{index}")) {
        world.pod(&pod, "cpu: 1").wait(0).succeed(&pod).wait(0);
    }
    world.create("group/later", heavy(|_| json!({"cpu": 1})));
    assert_eq!(world.wait(5).phase("group/later"), "Reserved");
}

#[test]
fn guaranteed_work_goes_first_once_the_borrower_ahead_of_it_no_longer_fits() {
    let mut world = World::new();
    let guaranteed = |cpu| format!("quotas: [{{guaranteed: {{cpu: {cpu}}}}}]");
    world.node("six", "cpu: 6").node("eight", "cpu: 8").queue("old", "minRuntime: 1h");
    world.queue("first", &guaranteed(8)).queue("owner", &guaranteed(2));
    world.queue("eager", "priority: 10");
    world.pod_in("on-eight", "cpu: 8", "old").pod_in("on-six", "cpu: 6", "old").settle();
    world.pod_in("earmarked", "cpu: 8", "first").settle();
    world.pod_in("big", "cpu: 4", "owner").settle().pod_in("small", "cpu: 2", "owner");
    world.pods("eager-", 3, "cpu: 2", &in_queue("eager")).settle().succeed("on-six").wait(0);
    assert_eq!((world.node_of("small"), world.running("eager-").len()), (Some("six"), 2));
    assert!(world.preempted().is_empty());
}

#[test]
fn a_crowd_at_another_fence_does_not_keep_work_from_moving_an_earmark() {
    let lasting =
        |seconds: u32, rest: &str| format!("spec: {{activeDeadlineSeconds: {seconds}, {rest}}}");
    let mut world = World::new();
    for node in ["a", "b", "z"] {
        world.node(node, "cpu: 4").label(&format!("node/{node}"), &format!("host: {node}"));
        let bound = lasting(1000, &format!("nodeName: {node}"));
        world.pod_with(&format!("long-{node}"), "cpu: 2", &bound);
    }
    world.label("node/z", "berth.dev/partition: z");
    world.pod_with("short-a", "cpu: 2", &lasting(100, "nodeName: a"));
    world.pod_with("short-b", "cpu: 2", &lasting(500, "nodeName: b")).settle();
    world
        .queue("plain", "quotas: [{partition: default}]")
        .pod_in("big", "cpu: 4", "plain")
        .settle();
    let on_z = "spec: {nodeSelector: {host: z}}";
    world.pod_with("big-z", "cpu: 4", on_z).settle();
    for index in 0..20 {
        world.pod_with(&format!("fenced-{index}"), &format!("cpu: {}m", 1000 + index), on_z);
    }
    world.pod_with("late", "cpu: 2", &lasting(2000, "nodeSelector: {host: a}")).settle();
    world.assert_says("fenced-0", "earmark");
    assert_eq!(world.succeed("short-a").settle().node_of("late"), Some("a"));
}
