//! Writes that this control did not make: a deposed leader's, and a neighbour's forgeries.

use serde_json::json;

use crate::world::World;

fn bind_late(world: &mut World, pod: &str, node: &str, queue: &str) {
    let record = format!(r#"berth.dev/binding: '{{"queue": "{queue}"}}'"#);
    world.patch(
        pod,
        &format!("metadata: {{annotations: {{{record}}}}}, spec: {{nodeName: {node}}}"),
    );
    world.settle();
}

#[test]
fn late_binding_that_overbooks_a_node_is_undone() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world.pod("first", "cpu: 1").settle().pod("late", "cpu: 1").settle();
    bind_late(&mut world, "late", "n0", "default");
    assert_eq!(world.running(""), ["first"]);
    assert!(world.told("Preempted")[0].1.contains("a former leader"));
}

#[test]
fn late_binding_that_passes_a_limit_is_undone() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.queue("q", "limit: {cpu: 1}").pod_in("first", "cpu: 1", "q").settle();
    world.pod_in("late", "cpu: 1", "q").settle();
    bind_late(&mut world, "late", "n0", "q");
    assert_eq!(world.running(""), ["first"]);
    assert_eq!(world.cpu_used("q"), "1");
}

#[test]
fn late_binding_that_fits_stays() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.queue("q", "state: Stopped").pod_in("late", "cpu: 1", "q").settle();
    bind_late(&mut world, "late", "n0", "q");
    assert_eq!(world.running(""), ["late"]);
    assert_eq!(world.cpu_used("q"), "1");
}

#[test]
fn late_reservation_of_room_that_was_given_away_is_taken_back() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world.gang("first", 1, "").settle().gang("late", 1, "").settle();
    let placements = "placements: [{bundle: w, node: n0, indexes: '0'}]";
    world.patch("group/late", &format!("status: {{phase: Reserved, {placements}}}")).settle();
    assert_eq!((world.phase("group/late"), world.nodes_of("late")), ("Pending", vec![]));
    assert_eq!(world.running(""), ["first-0"]);
}

#[test]
fn pod_in_another_namespace_cannot_pose_as_a_task() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world.job("j", "stages: [{name: a}]").settle();
    let mut forged = world.get(&world.running("j-")[0]).clone();
    forged["metadata"]["namespace"] = json!("other");
    forged["metadata"]["uid"] = json!("forged");
    forged["status"] = json!({"phase": "Succeeded"});
    world.create("forged", forged).settle();
    assert_eq!(world.phase("job/j"), "Running");
}
