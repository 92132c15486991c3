use serde_json::json;

use crate::world::{World, yaml};

#[test]
fn a_full_queue_does_not_block_its_sibling() {
    for (is_partitioned, memory) in
        [(true, "512Mi"), (false, "512Mi"), (true, "1Gi"), (false, "1Gi")]
    {
        let mut world = World::with_nodes(3, "cpu: 8, memory: 5Gi");
        let limit = if is_partitioned {
            world
                .label("node/n0", "berth.dev/partition: shared")
                .label("node/n1", "berth.dev/partition: shared");
            "quotas: [{partition: shared, limit: {cpu: 8, memory: 5Gi}}]"
        } else {
            "limit: {cpu: 8, memory: 5Gi}"
        };
        world
            .queue("high", &format!("priority: 40, {limit}"))
            .queue("low", &format!("priority: 20, {limit}"));
        world.pod_in("high", &format!("cpu: 1, memory: {memory}"), "high").settle();
        for name in ["high1", "high2", "high3", "low1", "low2"] {
            world.pod_in(name, &format!("cpu: 4, memory: {memory}"), &name[..name.len() - 1]);
        }
        assert_eq!(world.wait(0).running(""), ["high", "high1", "low1", "low2"]);
        world.settle().assert_says("high2", "QueueLimit: Queue high has a limit of 8 CPU");
        world.assert_says("high2", "uses 5 CPU, and this needs 4 CPU");
        let status = world.status("queue/high");
        assert_eq!(
            (world.cpu_used("high"), &status["running"], &status["waiting"]),
            ("5", &json!(2), &json!(2))
        );
    }
}

#[test]
fn ended_pods_use_nothing_after_a_restart() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world
        .queue("q", "limit: {cpu: 2}")
        .pod_in("a", "cpu: 1", "q")
        .pod_in("b", "cpu: 1", "q")
        .settle();
    assert_eq!(world.cpu_used("q"), "2");
    world.succeed("a").fail("b").restart().settle();
    assert_eq!(world.cpu_used("q"), "0");
}

#[test]
fn the_higher_queue_goes_first() {
    let mut world = World::new();
    world.queue("low", "").queue("high", "priority: 1");
    world.pod_in("early", "cpu: 1", "low").settle().pod_in("late", "cpu: 1", "high");
    assert_eq!(world.node("n0", "cpu: 1").settle().running(""), ["late"]);
}

#[test]
fn partitions_are_used_in_their_listed_order_and_no_others() {
    let mut world = World::with_nodes(3, "cpu: 4");
    world
        .label("node/n1", "berth.dev/partition: spot")
        .label("node/n2", "berth.dev/partition: own");
    world.queue(
        "q",
        "quotas: [{partition: own, limit: {cpu: 1}}, {partition: spot, limit: {cpu: 1}}]",
    );
    world.pod_in("a", "cpu: 1", "q").pod_in("b", "cpu: 1", "q").pod_in("c", "cpu: 1", "q").settle();
    assert_eq!(["a", "b", "c"].map(|pod| world.node_of(pod)), [Some("n2"), Some("n1"), None]);
    world.patch("queue/q", "spec: {quotas: []}").wait(0);
    assert!(world.node_of("c").is_some());
}

#[test]
fn a_namespace_names_the_queue_and_a_queue_chooses_its_namespaces() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.label("namespace/default", "berth.dev/queue: q").pod("p", "cpu: 1").settle();
    world.assert_says("p", "QueueNotFound: Queue q does not exist.");
    world.queue("q", "namespaceSelector: {matchLabels: {team: a}}").settle();
    world.assert_says("p", "NamespaceNotAllowed");
    world.label("namespace/default", "team: a").settle();
    assert_eq!(world.cpu_used("q"), "1");
}

#[test]
fn a_stopped_queue_starts_nothing_new() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.queue("default", "state: Stopped").pod("p", "cpu: 1").gang("g", 1, "").settle();
    world.assert_says("p", "QueueStopped");
    world.assert_says("group/g", "QueueStopped");
    assert_eq!(
        world.patch("queue/default", "spec: {state: Open}").wait(0).running(""),
        ["g-0", "p"]
    );
}

#[test]
fn a_quota_without_nodes_is_flagged_until_one_comes() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.queue("q", "quotas: [{partition: gpu}]").settle();
    assert_eq!(world.status("queue/q")["conditions"][1]["message"], "No node is in partition gpu.");
    world.label("node/n0", "berth.dev/partition: gpu").settle();
    assert_eq!(world.status("queue/q")["conditions"][1]["status"], "True");
}

#[test]
fn an_invalid_queue_names_the_field_and_admits_nothing() {
    for (limit, cause) in [
        ("cpu: 1K", r#"spec.limit.cpu: "1K" is not a quantity"#),
        ("cpu: -1", r#"spec.limit.cpu: "-1" is negative"#),
        ("cpu: [1]", r#"spec.limit.cpu: "[1]" is not a quantity"#),
        ("gpu: 1", r#"spec.limit: "gpu" is not a resource"#),
    ] {
        let mut world = World::with_nodes(1, "cpu: 4");
        world
            .queue("q", &format!("limit: {{{limit}}}"))
            .pod_in("p", "cpu: 1", "q")
            .pod("other", "cpu: 1")
            .settle();
        world.assert_says("queue/q", cause);
        world.assert_says("p", cause);
        assert_eq!(world.running(""), ["other"]);
    }
}

#[test]
fn a_bound_pod_stays_charged_to_its_queue_whatever_its_label_becomes() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.queue("q", "").create("queue/other", yaml("")).pod_in("p", "cpu: 1", "q").settle();
    world.label("p", "berth.dev/queue: other").restart().settle();
    assert_eq!((world.cpu_used("q"), world.cpu_used("other")), ("1", "0"));
}

#[test]
fn a_limit_of_half_a_device_admits_none() {
    let mut world = World::with_nodes(1, "nvidia.com/gpu: 1");
    world.queue("default", "limit: {nvidia.com/gpu: 0.5}").pod("p", "nvidia.com/gpu: 1").settle();
    world.assert_says("p", "QueueLimit");
}
