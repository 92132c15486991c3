//! Many queues or tenants at once.

use berth::translate::kind::Kind;
use serde_json::json;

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
