use serde_json::json;

use crate::world::World;

/// A driver and four workers fill their group, and then four helpers come.
fn crowded_group(overflow: &str) -> World {
    let mut world = World::with_nodes(3, "cpu: 4");
    let bundles =
        "[{name: driver, resources: {cpu: 1}}, {name: worker, count: 4, resources: {cpu: 2}}]";
    world
        .group("g", &format!("overflow: {overflow}, bundles: {bundles}"))
        .member("driver", "cpu: 1", "g");
    for index in 0..4 {
        world.member(&format!("worker{index}"), "cpu: 2", "g");
    }
    world.settle();
    for index in 0..4 {
        world.member(&format!("helper{index}"), "cpu: 1", "g");
    }
    world
}

#[test]
fn a_child_overflows_its_parents_full_group() {
    let mut world = crowded_group("Queue");
    assert_eq!(world.wait(0).running("helper").len(), 3);
    world.settle().assert_says("helper3", "cannot overflow because no node has room for 1 CPU");
    assert_eq!(
        world.succeed("helper0").wait(0).running("helper"),
        ["helper1", "helper2", "helper3"]
    );
}

#[test]
fn with_overflow_wait_the_pod_and_the_group_say_what_would_end_the_wait() {
    let mut world = crowded_group("Wait");
    assert!(world.settle().running("helper").is_empty());
    let sentence = "Group g's 9 CPU are held by its own members (driver, worker0, worker1, …), while 3 CPU \
                    are free outside it; another 1 CPU bundle or overflow: Queue would end the wait.";
    world.assert_says("helper0", sentence);
    world.assert_says("group/g", sentence);
    world.patch("group/g", "spec: {overflow: Queue}");
    assert_eq!(world.settle().running("helper").len(), 3);
}

#[test]
fn the_gpu_bundle_is_kept_for_the_gpu_member_that_comes_last() {
    let mut world = World::new();
    world.node("plain", "cpu: 16").node("gpu", "cpu: 16, nvidia.com/gpu: 1");
    let bundles = "[{name: gpu, resources: {cpu: 1, nvidia.com/gpu: 1}}, {name: cpu, count: 30, resources: {cpu: 1}}]";
    world.group("g", &format!("overflow: Wait, bundles: {bundles}")).settle();
    for index in 0..30 {
        world.member(&format!("m{index}"), "cpu: 1", "g").wait(0);
    }
    world.member("last", "cpu: 1, nvidia.com/gpu: 1", "g").settle();
    assert_eq!(world.running("").len(), 31);
}

#[test]
fn waiting_members_are_matched_jointly() {
    let mut world = World::with_nodes(2, "cpu: 10");
    world
        .group("g", "overflow: Wait, bundles: [{name: b, count: 2, resources: {cpu: 10}}]")
        .settle();
    for (index, cpu) in [5, 4, 4, 3, 2, 2].into_iter().enumerate() {
        world.member(&format!("m{index}"), &format!("cpu: {cpu}"), "g");
    }
    assert_eq!(world.settle().running("").len(), 6);
}

#[test]
fn labels_choose_the_bundle_and_a_named_index_never_overflows() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.group(
        "g",
        "bundles: [{name: a, resources: {cpu: 1}}, {name: b, count: 2, resources: {cpu: 1}}]",
    );
    for name in ["first", "second"] {
        world
            .member(name, "cpu: 1", "g")
            .label(name, "berth.dev/bundle: b, berth.dev/bundle-index: '1'");
    }
    world.member("lost", "cpu: 1", "g").label("lost", "berth.dev/bundle: c").settle();
    assert_eq!(world.bundle_of("first").as_deref(), Some("b/1"));
    world.assert_says("second", "at bundle index 1 are held by its own members (first)");
    world.assert_says("lost", "Group g has no bundle named c");
}

#[test]
fn a_member_that_no_bundle_could_hold_waits_and_says_so() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.gang("g", 2, "").member("large", "cpu: 2", "g").settle();
    assert_eq!(world.running(""), ["g-0", "g-1"]);
    world.assert_says("large", "No bundle of group g could ever hold it: it needs 2 CPU");
}

#[test]
fn a_resource_that_the_bundle_omits_comes_from_the_node_and_is_charged() {
    let mut world = World::new();
    world
        .node("tight", "cpu: 2, memory: 1Gi")
        .node("roomy", "cpu: 4, memory: 3Gi")
        .queue("default", "");
    world
        .member("a", "cpu: 1, memory: 2Gi", "g")
        .group("g", "bundles: [{name: b, resources: {cpu: 2}}]")
        .settle();
    assert_eq!(world.node_of("a"), Some("roomy"));
    assert_eq!(
        world.status("queue/default")["usage"][0]["resources"],
        json!({"cpu": "2", "memory": "2Gi"})
    );
    world.member("b", "cpu: 1, memory: 2Gi", "g").settle();
    world.assert_says("b", "it needs 2Gi memory from node roomy itself, which has 1Gi memory free");
    assert_eq!(world.succeed("a").wait(0).node_of("b"), Some("roomy"));
}

#[test]
fn members_bring_their_own_rules_to_the_placement() {
    let mut world = World::with_nodes(3, "cpu: 4");
    world.gang("g", 2, "").patch("g-1", "spec: {nodeSelector: {zone: b}}").settle();
    assert!(world.running("").is_empty());
    assert_eq!(world.label("node/n2", "zone: b").settle().nodes_of("g"), ["n2"]);
}

#[test]
fn a_member_whose_claim_is_missing_holds_up_its_whole_gang() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world
        .gang("g", 2, "")
        .patch("g-1", "spec: {resourceClaims: [{name: c, resourceClaimName: c}]}")
        .settle();
    assert!(world.running("").is_empty());
    world.assert_says("group/g", "Member g-1 cannot be placed: its ResourceClaim c does not exist");
}

#[test]
fn a_replacement_waits_for_a_terminating_member_and_does_not_overflow() {
    let mut world = World::with_nodes(2, "cpu: 1");
    world.gang("g", 1, "").patch("g-0", "spec: {terminationGracePeriodSeconds: 30}").settle();
    world.delete("g-0").member("new", "cpu: 1", "g").settle();
    world.assert_says("new", "one of them is terminating");
    assert_eq!(world.wait(30).bundle_of("new").as_deref(), Some("w/0"));
}

#[test]
fn a_members_pods_are_members_only_with_capture_children() {
    for (captures, bundle) in [(true, Some("b/0")), (false, None)] {
        let mut world = World::with_nodes(1, "cpu: 4");
        world.group(
            "g",
            &format!("captureChildren: {captures}, bundles: [{{name: b, resources: {{cpu: 2}}}}]"),
        );
        let uid =
            world.member("parent", "cpu: 1", "g").settle().get("parent")["metadata"]["uid"].clone();
        world.pod_with(
            "child",
            "cpu: 1",
            &format!("metadata: {{ownerReferences: [{{kind: Pod, uid: {uid}}}]}}"),
        );
        assert_eq!(world.restart().settle().running(""), ["child", "parent"]);
        assert_eq!(world.bundle_of("child").as_deref(), bundle);
    }
}

#[test]
fn a_member_is_told_of_the_passing_taint_on_its_empty_bundle() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world.group("g", "bundles: [{name: w, resources: {cpu: 1}}]").settle();
    world.patch(
        "node/n0",
        "spec: {taints: [{key: node.kubernetes.io/disk-pressure, effect: NoSchedule}]}",
    );
    world.member("m", "cpu: 1", "g").settle();
    world.assert_says("m", "node n0 has the taint node.kubernetes.io/disk-pressure");
}
