use berth::engine::report;

use crate::world::World;

const MEMBER: &str = "metadata: {labels: {berth.dev/group: g}}";

fn bundles(least: u32, count: u32) -> String {
    format!("bundles: [{{name: w, minCount: {least}, count: {count}, resources: {{cpu: 1}}}}]")
}

#[test]
fn an_elastic_group_loses_only_as_many_members_as_are_needed() {
    let mut world = World::with_nodes(1, "cpu: 11");
    world.group("g", &bundles(1, 11)).pods("m", 11, "cpu: 1", MEMBER).settle();
    world.pod_with("high", "cpu: 1", "spec: {priority: 9}").settle();
    assert_eq!((world.running("m").len(), world.running("high").len()), (10, 1));
    assert_eq!(world.phase("group/g"), "Reserved");
}

#[test]
fn bundles_beyond_min_count_go_before_a_lower_priority() {
    let mut world = World::with_nodes(1, "cpu: 3");
    world.class("middle", 5).group("g", &format!("priorityClassName: middle, {}", bundles(1, 2)));
    world.pods("m", 2, "cpu: 1", MEMBER).pod("low", "cpu: 1").settle();
    assert_eq!(
        world.pod_with("high", "cpu: 1", "spec: {priority: 9}").settle().preempted(),
        ["m1"]
    );
}

#[test]
fn bundles_beyond_min_count_are_held_only_while_members_want_them() {
    let mut world = World::with_nodes(1, "cpu: 3");
    assert_eq!(
        world.queue("default", "").group("g", &bundles(2, 4)).settle().cpu_used("default"),
        "2"
    );
    assert_eq!(world.pods("m", 4, "cpu: 1", MEMBER).settle().running("m").len(), 3);
    assert_eq!(world.node("n1", "cpu: 1").settle().bundle_of("m3").as_deref(), Some("w/3"));
    (0..4).for_each(|index| _ = world.succeed(&format!("m{index}")));
    assert_eq!(world.settle().cpu_used("default"), "2");
}

#[test]
fn count_may_be_raised_and_lowered_while_members_run() {
    let mut world = World::with_nodes(1, "cpu: 3");
    world.queue("default", "").group("g", &bundles(2, 2)).pods("m", 2, "cpu: 1", MEMBER).settle();
    let edit = |count| format!("spec: {{{}}}", bundles(count, count));
    world.patch("group/g", &edit(4)).settle().restart().settle();
    world.assert_says("group/g", "It holds 2 bundles on 1 node, and waits for more");
    assert_eq!(world.node("n1", "cpu: 1").settle().cpu_used("default"), "4");
    world.patch("group/g", &edit(1)).settle();
    assert_eq!((world.running("m").len(), world.cpu_used("default")), (2, "2"));
    assert_eq!(world.succeed("m0").succeed("m1").settle().cpu_used("default"), "1");
}

/// Member m runs in half of the second of two bundles. That is cut, another pod comes, and the count is
/// raised again.
fn cut_and_raised(node: &str, limit: &str) -> World {
    let bundles = |count| format!("bundles: [{{name: w, count: {count}, resources: {{cpu: 2}}}}]");
    let edit = |count| format!("spec: {{{}}}", bundles(count));
    let second = "metadata: {labels: {berth.dev/group: g, berth.dev/bundle-index: '1'}}";
    let mut world = World::with_nodes(1, node);
    world.queue("default", &format!("limit: {{{limit}}}")).group("g", &bundles(2));
    world.pod_with("m", "cpu: 1", second).settle();
    world.patch("group/g", &edit(1)).settle().pod("other", "cpu: 1").settle();
    world.patch("group/g", &edit(2)).settle();
    assert_eq!(world.running(""), ["m", "other"]);
    world
}

#[test]
fn member_that_ran_on_after_a_cut_brings_its_bundle_back_if_all_of_it_fits() {
    let world = cut_and_raised("cpu: 5", "cpu: 5");
    assert_eq!((world.phase("group/g"), world.cpu_used("default")), ("Reserved", "5"));
}

#[test]
fn member_that_ran_on_after_a_cut_waits_for_the_room_that_other_work_took_from_its_bundle() {
    for (node, limit) in [("cpu: 4", "cpu: 9"), ("cpu: 9", "cpu: 4")] {
        let mut world = cut_and_raised(node, limit);
        assert_eq!((world.phase("group/g"), world.cpu_used("default")), ("Repairing", "4"));
        assert_eq!(world.succeed("other").settle().running(""), ["m"]);
        assert_eq!((world.phase("group/g"), world.cpu_used("default")), ("Reserved", "4"));
    }
}

#[test]
fn member_that_ran_on_after_a_cut_brings_its_bundle_back_when_the_limit_is_raised() {
    let mut world = cut_and_raised("cpu: 9", "cpu: 4");
    world.patch("queue/default", "spec: {limit: {cpu: 5}}").settle();
    assert_eq!((world.phase("group/g"), world.cpu_used("default")), ("Reserved", "5"));
}

#[test]
fn group_grows_around_the_bundle_that_a_running_member_waits_for() {
    for least in [1, 2] {
        let bundles = |least, count| {
            let kind = format!("name: w, minCount: {least}, count: {count}, resources: {{cpu: 2}}");
            format!("bundles: [{{{kind}}}]")
        };
        let edit = |least, count| format!("spec: {{{}}}", bundles(least, count));
        let second = "metadata: {labels: {berth.dev/group: g, berth.dev/bundle-index: '1'}}";
        let mut world = World::with_nodes(1, "cpu: 4");
        world.group("g", &bundles(1, 2)).member("first", "cpu: 2", "g").settle();
        world.pod_with("m", "cpu: 1", second).settle();
        world.patch("group/g", &edit(1, 1)).settle().pod("other", "cpu: 1").settle();
        world.node("spare", "cpu: 2").settle().patch("group/g", &edit(least, 3)).settle();
        world.member("new", "cpu: 2", "g").settle();
        assert_eq!(world.running(""), ["first", "m", "new", "other"]);
    }
}

#[test]
fn half_filled_bundles_all_come_back_under_a_limit_that_just_holds_them() {
    let bundles = |count| format!("bundles: [{{name: w, count: {count}, resources: {{cpu: 3}}}}]");
    let edit = |count| format!("spec: {{{}}}", bundles(count));
    let mut world = World::with_nodes(1, "cpu: 12");
    world.queue("default", "limit: {cpu: 12}").group("g", &bundles(4));
    world.pods("m", 4, "cpu: 2", "metadata: {labels: {berth.dev/group: g}}").settle();
    assert_eq!(world.patch("group/g", &edit(1)).settle().cpu_used("default"), "9");
    assert_eq!(world.patch("group/g", &edit(4)).settle().running("m").len(), 4);
    assert_eq!((world.phase("group/g"), world.cpu_used("default")), ("Reserved", "12"));
}

#[test]
fn count_lowered_during_a_restart_frees_no_room_until_the_status_says_so() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world.group("g", &bundles(2, 2)).settle().pod("next", "cpu: 1").settle();
    world.patch("group/g", &format!("spec: {{{}}}", bundles(1, 1))).restart();
    world.cluster.step(0);
    assert_eq!(report::waiting_pods(world.cluster.control().engine()).len(), 1);
    assert_eq!(world.settle().node_of("next"), Some("n0"));
}

#[test]
fn a_member_whose_bundle_is_edited_away_is_never_counted_twice() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world.queue("default", "").group("g", &bundles(2, 2)).pods("m", 2, "cpu: 1", MEMBER).settle();
    world.patch("group/g", &format!("spec: {{{}}}", bundles(1, 1))).cluster.step(0);
    let usage = report::queue_usage(world.cluster.control().engine(), &"default".into());
    assert_eq!(usage.values().map(ToString::to_string).collect::<Vec<_>>(), ["2 CPU"]);
}

#[test]
fn a_group_grows_again_after_another_schedulers_pod_has_spoilt_its_new_bundles() {
    let mut world = World::with_nodes(2, "cpu: 4");
    world.settle().group("g", "bundles: [{name: w, count: 3, minCount: 1, resources: {cpu: 2}}]");
    for member in ["m0", "m1", "m2"] {
        world.member(member, "cpu: 2", "g");
    }
    world.cluster.step(0);
    let foreign = "spec: {schedulerName: other, nodeName: n0}";
    world.pod_with("foreign", "cpu: 1, nvidia.com/gpu: 2", foreign).settle();
    assert_eq!(world.nodes_running("m"), ["n0", "n1", "n1"]);
}
