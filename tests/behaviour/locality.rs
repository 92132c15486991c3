//! Data against balance, and the slots that tasks pass on.

use berth::engine::ZONE;

use crate::graphs::sized;
use crate::world::World;

fn reading(inputs: &str) -> String {
    format!("metadata: {{annotations: {{berth.dev/inputs: '{inputs}'}}}}")
}

#[test]
fn a_pod_takes_the_node_with_most_of_its_input_unless_it_spreads() {
    let mut world = World::with_nodes(3, "cpu: 4");
    world
        .pod("filler", "cpu: 1")
        .settle()
        .pods("p", 2, "cpu: 1", &reading("n2=1Gi, n1=10Gi"))
        .settle();
    assert_eq!(world.nodes_running("p"), ["n1", "n1"]);
    let spread =
        "metadata: {annotations: {berth.dev/inputs: n1=10Gi, berth.dev/placement: Spread}}";
    assert_eq!(
        world.pods("wide", 3, "cpu: 1", spread).settle().nodes_running("wide"),
        ["n0", "n1", "n2"]
    );
}

#[test]
fn a_pod_waits_for_its_node_then_for_its_rack_and_then_goes_anywhere() {
    let mut world = World::with_nodes(3, "cpu: 1");
    world.label_nodes(ZONE, "baa").pods("p", 3, "cpu: 1", &reading("n1=1Gi"));
    assert_eq!(world.wait(2).nodes_running("p"), ["n1"]);
    world.assert_says("p1", "WaitingForLocality: It waits for room on node n1");
    assert_eq!(world.wait(3).nodes_running("p"), ["n1", "n2"]);
    assert_eq!(world.wait(1).nodes_running("p"), ["n0", "n1", "n2"]);
}

#[test]
fn forever_waits_for_a_busy_node_but_not_for_one_that_is_gone() {
    let mut world = World::with_nodes(2, "cpu: 1");
    let forever =
        "metadata: {annotations: {berth.dev/inputs: n1=1Gi, berth.dev/locality-wait: Forever}}";
    assert_eq!(world.pods("p", 2, "cpu: 1", forever).wait(600).running("p"), ["p0"]);
    assert_eq!(world.delete("node/n1").wait(0).node_of("p1"), Some("n0"));
}

#[test]
fn garbled_inputs_are_named() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world.pod_with("a", "", &reading("n0:1Gi")).pod_with("b", "", &reading("n0=1GB")).settle();
    world.assert_says("a", r#"berth.dev/inputs: "n0:1Gi" is not like n1=10Gi"#);
    world.assert_says("b", r#""n0=1GB" has a size that is not a quantity"#);
}

#[test]
fn a_task_follows_the_sizes_that_its_parents_report_and_a_spread_stage_does_not() {
    let mut world = World::with_nodes(2, "cpu: 4");
    world.job("j", "stages: [{name: a, tasks: 2, placement: Spread, output: {size: 1Gi}}, {name: near, tasks: 2, needs: [{stage: a}]},
        {name: wide, tasks: 2, placement: Spread, needs: [{stage: a}]}]");
    world.settle().finish_with("a-1-0", r#"{"bytes": 10000000000}"#).finish("a-0-0");
    assert_eq!(
        [world.place_of("near-0-0"), world.place_of("near-1-0")],
        [world.place_of("a-1-0"); 2]
    );
    assert_eq!(world.nodes_running(&world.task("wide")), ["n0", "n1"]);
}

#[test]
fn of_ten_whole_node_tasks_one_runs_at_the_data_and_nine_elsewhere_after_the_wait() {
    let mut world = World::with_nodes(10, "cpu: 1");
    world.job(
        "j",
        "stages: [{name: a, output: {size: 100Gi}}, {name: b, tasks: 10, needs: [{stage: a}]}]",
    );
    world.settle().finish_with("a-0-0", "").wait(2);
    assert_eq!(world.nodes_running(&world.task("b")), [world.place_of("a-0-0")]);
    assert_eq!(world.wait(2).tasks().len(), 10);
}

/// Task a runs on the roomier node, which packing would not choose now.
fn chain(second: &str) -> World {
    let mut world = World::with_nodes(1, "cpu: 8");
    world
        .job("j", &format!("stages: [{{name: a}}, {{name: b, needs: [{{stage: a}}], {second}}}]"))
        .settle();
    world.node("tight", "cpu: 2").settle();
    world
}

#[test]
fn a_slot_goes_to_the_next_task_of_the_same_shape_and_not_to_one_that_needs_more() {
    assert_eq!(chain("").finish("a-0-0").place_of("b-0-0"), "n0");
    assert_eq!(chain(&sized(2)).finish("a-0-0").place_of("b-0-0"), "tight");
}

#[test]
fn a_slot_is_not_used_by_a_task_whose_data_lies_elsewhere() {
    let mut world = chain("template: {metadata: {annotations: {berth.dev/inputs: tight=1Gi}}}");
    assert_eq!(world.finish("a-0-0").place_of("b-0-0"), "tight");
}

#[test]
fn a_slot_is_kept_from_a_newcomer_for_a_second_at_most_and_not_from_a_guarantee() {
    for (queue, at_once) in [("default", 0), ("owner", 1)] {
        let mut world = World::with_nodes(1, "cpu: 1");
        world.queue("owner", "quotas: [{guaranteed: {cpu: 1}}]");
        world.job("j", "stages: [{name: a}, {name: b, needs: [{stage: a}]}]").settle();
        world.refuse_pods();
        world.finish_with("a-0-0", "").wait(0).pod_in("other", "cpu: 1", queue);
        assert_eq!(world.wait(0).running("").len(), at_once);
        assert_eq!(world.wait(1).running(""), ["other"]);
    }
}
