//! Room that another scheduler is clearing for a pod of its own.

use crate::world::World;

impl World {
    /// Pod `foreign`, of kube-scheduler's, which is nominated for node n0.
    pub fn nominate(&mut self, requests: &str, priority: i32) -> &mut Self {
        let spec = format!("spec: {{schedulerName: default-scheduler, priority: {priority}}}");
        self.pod_with("foreign", requests, &format!("{spec}, status: {{nominatedNodeName: n0}}"))
    }
}

/// The first of two victims has gone, and a pod of Berth's with priority 5 would fit in its place.
fn half_cleared_for(priority: i32) -> World {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.pods("victim", 2, "cpu: 2", "spec: {priority: 5}").settle();
    world.pod_with("third", "cpu: 2", "spec: {priority: 5}").settle();
    world.nominate("cpu: 4", priority).settle().delete("victim0").settle();
    world
}

#[test]
fn room_is_left_for_a_nominated_pod_of_equal_or_higher_priority_until_the_nomination_ends() {
    for priority in [5, 9] {
        let mut world = half_cleared_for(priority);
        assert_eq!(world.restart().delete("victim1").settle().node_of("third"), None);
        world.patch("foreign", "status: {nominatedNodeName: null}").settle();
        assert_eq!(world.node_of("third"), Some("n0"));
    }
}

#[test]
fn a_higher_priority_takes_nominated_room_and_evicts_nobody_for_it() {
    let world = half_cleared_for(4);
    assert_eq!(world.running(""), ["third", "victim1"]);
    assert!(world.preempted().is_empty());
}

#[test]
fn a_group_reserves_nominated_room_only_with_a_higher_priority() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world.class("high", 9).nominate("cpu: 2", 5).gang("low", 2, "").settle();
    assert_eq!(world.phase("group/low"), "Pending");
    world.gang("high", 2, "priorityClassName: high").settle();
    assert_eq!(world.running(""), ["high-0", "high-1"]);
}

#[test]
fn room_that_a_nominated_pod_does_not_need_is_used() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.nominate("cpu: 3", 9).pods("p", 2, "cpu: 1", "").settle();
    assert_eq!(world.running(""), ["p0"]);
}
