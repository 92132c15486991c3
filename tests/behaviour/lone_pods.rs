use crate::world::{World, yaml};

#[test]
fn a_pod_takes_the_tightest_node_that_fits() {
    let mut world = World::new();
    world.node("large", "cpu: 8").node("snug", "cpu: 2").node("small", "cpu: 1");
    world.pod("p", "cpu: 1500m").settle();
    assert_eq!(world.node_of("p"), Some("snug"));
    assert_eq!(world.events("p"), ["Scheduled"]);
}

#[test]
fn other_schedulers_pods_and_the_pod_count_take_room() {
    let mut world = World::new();
    world.node("n0", "cpu: 2").node("n1", "cpu: 8, pods: 1");
    world.pod_with("theirs", "cpu: 2", "spec: {schedulerName: default-scheduler, nodeName: n0}");
    world.pod("a", "cpu: 1").pod("b", "cpu: 1").settle();
    assert_eq!((world.node_of("a"), world.node_of("b")), (Some("n1"), None));
    world.succeed("theirs").wait(0);
    assert_eq!(world.node_of("b"), Some("n0"));
}

#[test]
fn a_pod_that_could_never_fit_holds_nothing_and_says_so() {
    let mut world = World::new();
    world.node("four", "nvidia.com/gpu: 4").node("one", "nvidia.com/gpu: 1");
    world.pod("five", "nvidia.com/gpu: 5").pod("single", "nvidia.com/gpu: 1").settle();
    assert_eq!(world.running(""), ["single"]);
    assert_eq!(
        world.why("five"),
        "Unschedulable: No node has more than 4 GPUs, and it needs 5 on one node. \
         No node could ever fit it: it needs 5 GPUs, and of 2 nodes, 2 have at most 4 GPUs in all."
    );
}

#[test]
fn selectors_affinity_taints_and_cordons_are_honoured() {
    let mut world = World::with_nodes(4, "cpu: 4");
    world.label("node/n0", "size: '1'").label("node/n1", "size: '5'").label("node/n2", "size: '5'");
    world.patch("node/n1", "spec: {taints: [{key: gpu, effect: NoSchedule}]}");
    world.patch("node/n2", "spec: {unschedulable: true}");
    let large = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
        {nodeSelectorTerms: [{matchExpressions: [{key: size, operator: Gt, values: ['2']}]}]}}}";
    world.pod_with("selects", "cpu: 1", "spec: {nodeSelector: {size: '1'}}");
    world.pod_with(
        "tolerates",
        "cpu: 1",
        &format!("spec: {{{large}, tolerations: [{{key: gpu, operator: Exists}}]}}"),
    );
    world.pod_with("waits", "cpu: 1", &format!("spec: {{{large}}}")).settle();
    assert_eq!((world.node_of("selects"), world.node_of("tolerates")), (Some("n0"), Some("n1")));
    world.assert_says("waits", "1 is cordoned and 1 has the untolerated taint gpu");
    world.patch("node/n2", "spec: {unschedulable: false}").wait(0);
    assert_eq!(world.node_of("waits"), Some("n2"));
}

#[test]
fn a_gated_pod_waits_for_its_gate() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world.pod_with("p", "cpu: 1", "spec: {schedulingGates: [{name: g}]}").settle();
    assert_eq!(world.node_of("p"), None);
    world.patch("p", "spec: {schedulingGates: []}").wait(0);
    assert_eq!(world.node_of("p"), Some("n0"));
}

#[test]
fn higher_priority_goes_first_and_then_the_older() {
    let mut world = World::new();
    world.pod("old", "cpu: 1").settle().pod("new", "cpu: 999m");
    world.pod_with("high", "cpu: 1", "spec: {priority: 5}").node("n0", "cpu: 2").settle();
    assert_eq!(world.running(""), ["high", "old"]);
}

#[test]
fn replicas_of_a_service_spread_and_batch_pods_pack() {
    let mut world = World::with_nodes(3, "cpu: 8");
    let owned = |owner: &str, rest: &str| {
        format!("metadata: {{ownerReferences: [{{uid: {owner}, controller: true}}], {rest}}}")
    };
    for index in 0..3 {
        world.pod_with(
            &format!("web{index}"),
            "cpu: 1",
            &(owned("web", "") + ", spec: {restartPolicy: Always}"),
        );
        world.pod_with(&format!("batch{index}"), "cpu: 1", &owned("batch", ""));
        world.pod_with(
            &format!("wide{index}"),
            "cpu: 1",
            &owned("wide", "annotations: {berth.dev/placement: Spread}"),
        );
    }
    world.settle();
    let nodes = |prefix| {
        world
            .running(prefix)
            .iter()
            .map(|pod| world.node_of(pod))
            .collect::<std::collections::BTreeSet<_>>()
            .len()
    };
    assert_eq!([nodes("web"), nodes("batch"), nodes("wide")], [3, 1, 3]);
}

#[test]
fn a_garbled_annotation_is_named_and_holds_up_nobody_else() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.pod_with("bad", "cpu: 1", "metadata: {annotations: {berth.dev/placement: sprad}}");
    world.create("queue/default", yaml(""));
    world.pod_with(
        "bound",
        "cpu: 1",
        "metadata: {annotations: {berth.dev/binding: '{'}}, spec: {nodeName: n0}",
    );
    world.pod("good", "cpu: 1").settle();
    world.assert_says(
        "bad",
        r#"annotation berth.dev/placement: "sprad" is neither Pack nor Spread"#,
    );
    assert_eq!(world.events("bound"), ["InvalidAnnotation"]);
    assert_eq!(world.cpu_used("default"), "2");
}

#[test]
fn a_wait_has_one_event_and_costs_no_more_writes_even_after_a_restart() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world.queue("default", "").pod("a", "cpu: 1").pod("b", "cpu: 1").gang("g", 2, "").settle();
    let writes = world.cluster.writes;
    world.wait(100).restart().wait(100);
    assert_eq!(world.cluster.writes, writes);
    assert_eq!(world.events("b"), ["FailedScheduling"]);
    assert_eq!(world.cluster.next_wake(), None);
}
