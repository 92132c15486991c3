use berth::engine::report;

use crate::world::World;

#[test]
fn a_gang_gets_its_drained_node_back_before_waiting_pods_do() {
    let mut world = World::with_nodes(2, "nvidia.com/gpu: 1");
    world.group("g", "bundles: [{name: w, count: 2, resources: {nvidia.com/gpu: 1}}]");
    world.member("a", "nvidia.com/gpu: 1", "g").member("b", "nvidia.com/gpu: 1", "g").settle();
    let node = format!("node/{}", world.node_of("b").unwrap());
    world
        .pod("rival", "nvidia.com/gpu: 1")
        .patch(&node, "spec: {unschedulable: true}")
        .delete("b")
        .settle();
    assert_eq!(world.member("b2", "nvidia.com/gpu: 1", "g").settle().phase("group/g"), "Repairing");
    assert_eq!(
        world.patch(&node, "spec: {unschedulable: false}").settle().running(""),
        ["a", "b2"]
    );
}

#[test]
fn of_two_groups_that_each_hold_what_the_other_needs_the_earlier_becomes_whole() {
    let mut world = World::with_nodes(4, "cpu: 1");
    for (node, label) in [(0, "L1"), (1, "L1"), (2, "L2"), (3, "L2")] {
        world.label(&format!("node/n{node}"), &format!("kind: {label}"));
    }
    for group in ["first", "second"] {
        let bundle = |label| {
            format!("{{name: {label}, resources: {{cpu: 1}}, nodeSelector: {{kind: {label}}}}}")
        };
        world.group(group, &format!("bundles: [{}, {}]", bundle("L1"), bundle("L2")));
        world
            .member(&format!("{group}-0"), "cpu: 1", group)
            .member(&format!("{group}-1"), "cpu: 1", group)
            .settle();
    }
    let lost = [world.nodes_of("first")[0], world.nodes_of("second")[1]]
        .map(|node| format!("node/{node}"));
    world.delete(&lost[0]).delete(&lost[1]).settle();
    assert_eq!((world.phase("group/first"), world.phase("group/second")), ("Reserved", "Pending"));
    assert!(world.get("second-0").is_null());
    assert!(world.events("group/second").contains(&"GaveWay"));
}

#[test]
fn only_the_lost_bundle_moves_and_its_old_member_is_deleted_when_the_node_returns() {
    let mut world = World::with_nodes(3, "cpu: 4");
    world.queue("default", "limit: {cpu: 2}").gang("g", 2, "strategy: StrictSpread").settle();
    let [kept, lost] = ["g-0", "g-1"].map(|pod| world.node_of(pod).unwrap().to_owned());
    world.set_ready(&lost, false).wait(59);
    assert_eq!(world.nodes_of("g"), [&kept, &lost]);
    let nodes = world.wait(2).nodes_of("g");
    assert!(nodes.len() == 2 && nodes[0] == kept && nodes[1] != lost, "{nodes:?}");
    assert_eq!(world.set_ready(&lost, true).settle().running(""), ["g-0"]);
}

#[test]
fn a_node_that_returns_before_the_repair_brings_its_bundle_back() {
    let mut world = World::with_nodes(2, "cpu: 1");
    world.gang("g", 2, "").settle().set_ready("n1", false).wait(61);
    assert_eq!(world.phase("group/g"), "Repairing");
    world.set_ready("n1", true).settle();
    assert_eq!((world.phase("group/g"), world.running("").len()), ("Reserved", 2));
}

#[test]
fn an_empty_bundle_sits_out_a_passing_taint_and_leaves_for_a_lasting_one() {
    for (key, seconds_kept) in [("node.kubernetes.io/memory-pressure", 59), ("maintenance", 0)] {
        let mut world = World::with_nodes(2, "cpu: 1");
        world.group("g", "bundles: [{name: b, resources: {cpu: 1}}]").settle();
        world.patch("node/n0", &format!("spec: {{taints: [{{key: {key}, effect: NoSchedule}}]}}"));
        if seconds_kept > 0 {
            assert_eq!(world.wait(seconds_kept).nodes_of("g"), ["n0"]);
        }
        assert_eq!(world.settle().nodes_of("g"), ["n1"]);
    }
}

#[test]
fn a_bundle_whose_room_another_scheduler_took_is_placed_again() {
    let mut world = World::with_nodes(2, "cpu: 1");
    world.group("g", "bundles: [{name: b, resources: {cpu: 1}}]").settle();
    world.pod_with("theirs", "cpu: 1", "spec: {schedulerName: other, nodeName: n0}").settle();
    assert_eq!(world.nodes_of("g"), ["n1"]);
    assert!(world.events("group/g").contains(&"BundleLost"));
}

#[test]
fn room_that_a_group_gave_up_is_not_used_until_its_status_says_so() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world.group("g", "bundles: [{name: b, resources: {cpu: 1}}]").settle();
    world.patch("node/n0", "spec: {taints: [{key: k, effect: NoSchedule}]}");
    world.pod_with("p", "cpu: 1", "spec: {tolerations: [{key: k}]}");
    world.cluster.step(0);
    assert_eq!(report::waiting_pods(world.cluster.control().engine()).len(), 1);
    assert_eq!(world.wait(0).node_of("p"), Some("n0"));
}

#[test]
fn a_strictly_packed_group_names_the_cordon_that_keeps_it_from_mending() {
    let mut world = World::with_nodes(2, "cpu: 2");
    world.gang("g", 2, "strategy: StrictPack").settle().succeed("g-1");
    world.patch("node/n0", "spec: {unschedulable: true}").settle();
    world.assert_says("group/g", "it needs 1 CPU more on node n0, which is cordoned");
}

#[test]
fn a_deadlock_that_an_uncordon_of_full_nodes_brings_about_is_broken() {
    let mut world = World::with_nodes(5, "cpu: 4");
    world.pod("filler", "cpu: 4").settle();
    for group in ["a", "b"] {
        world.group(group, "bundles: [{name: w, count: 2, resources: {cpu: 4}}]");
        for index in 0..2 {
            world.member(&format!("{group}{index}"), "cpu: 4", group);
        }
        world.settle().wait(1);
    }
    let nodes = |pods: [&str; 2]| pods.map(|pod| format!("node/{}", world.node_of(pod).unwrap()));
    let (kept, lost) = (nodes(["a0", "b0"]), nodes(["a1", "b1"]));
    for node in &kept {
        world.patch(node, "spec: {unschedulable: true}");
    }
    world.settle().delete(&lost[0]).delete(&lost[1]).settle().wait(60);
    assert_eq!([world.phase("group/a"), world.phase("group/b")], ["Repairing"; 2]);
    for node in &kept {
        world.patch(node, "spec: {unschedulable: false}");
    }
    assert_eq!(world.settle().wait(60).phase("group/a"), "Reserved");
}

#[test]
fn a_repair_evicts_nobody_until_it_knows_how_many_bundles_a_drain_takes() {
    for (other_node, evicted) in [("cpu: 1", 0), ("cpu: 2", 1)] {
        let mut world = World::with_nodes(1, "cpu: 2");
        world
            .queue("team", "quotas: [{guaranteed: {cpu: 2}}]")
            .gang("g", 2, "queue: team")
            .settle();
        world.node("other", other_node).pod("borrower", other_node).settle();
        world.patch("g-1", "spec: {terminationGracePeriodSeconds: 30}");
        world.patch("node/n0", "spec: {taints: [{key: maintenance, effect: NoSchedule}]}");
        world.delete("g-1").succeed("g-0").wait(20);
        assert!(world.preempted().is_empty());
        assert_eq!(world.wait(60).preempted().len(), evicted);
    }
}
