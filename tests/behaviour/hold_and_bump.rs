//! The annotations that `berth hold` and `berth bump` set.

use crate::batch_jobs::in_gang;
use crate::world::World;

/// Each submits work of two CPUs, whose pods' names begin with `w`, and names the object to annotate.
const WORK: [fn(&mut World) -> &'static str; 7] = [
    |world| (world.pod("w", "cpu: 2"), "w").1,
    |world| (world.gang("w", 2, ""), "group/w").1,
    |world| (world.gang_of_pods("w", 2, "cpu: 1", ""), "w1").1,
    |world| (world.batch_job("w", "parallelism: 2, completions: 2", ""), "batch/w").1,
    |world| (world.batch_job("w", "parallelism: 2, completions: 2", &in_gang("w", 2)), "batch/w").1,
    |world| (world.admitted_job("w", 2, ""), "batch/w").1,
    |world| (world.job("w", "stages: [{name: s, tasks: 2, gang: {}}]"), "job/w").1,
];

fn full() -> World {
    let mut world = World::with_nodes(1, "cpu: 2");
    world.class("high", 9).pod("blocker", "cpu: 2").settle();
    world
}

#[test]
fn held_work_lets_later_work_pass_and_keeps_its_place() {
    for submit in WORK {
        let mut world = full();
        let name = submit(&mut world);
        world
            .settle()
            .pod("second", "cpu: 2")
            .settle()
            .annotate(name, "berth.dev/hold: 'true'")
            .settle();
        assert_eq!(crate::why::why(&world, name).reason.as_deref(), Some("Held"), "{name}");
        assert_eq!(world.restart().succeed_all("").running(""), ["second"], "{name}");
        world.annotate(name, "berth.dev/hold: null").pod("third", "cpu: 2").settle();
        assert!(!world.succeed_all("").running("w").is_empty(), "{name} has lost its place");
    }
}

#[test]
fn bumped_work_preempts_and_is_not_preempted_by_its_equals() {
    for submit in WORK {
        let mut world = full();
        let name = submit(&mut world);
        world.settle().annotate(name, "berth.dev/priority-class: high").wait(10);
        assert!(!world.running("w").is_empty(), "{name} waits");
        world.restart().pod_with("equal", "cpu: 2", crate::batch_jobs::URGENT).wait(10);
        assert_eq!(world.preempted(), ["blocker"], "{name}");
    }
}

#[test]
fn a_bump_to_a_class_that_does_not_exist_says_so() {
    let mut world = full();
    world.pod("w", "cpu: 2").annotate("w", "berth.dev/priority-class: later").settle();
    world.assert_says("w", "PriorityClassNotFound");
    assert_eq!(world.class("later", 5).settle().running(""), ["w"]);
}

#[test]
fn a_gang_with_a_held_member_is_not_told_to_ask_for_less() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.gang_of_pods("gang", 2, "cpu: 2", "");
    world.patch("gang1", "metadata: {annotations: {berth.dev/hold: 'true'}}").settle();
    assert!(world.running("").is_empty());
    assert_eq!(crate::why::suggestions(&world, "gang0"), [""; 0]);
}
