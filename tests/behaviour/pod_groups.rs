//! The PodGroups of Volcano and scheduler-plugins.

use serde_json::json;

use crate::world::{World, yaml};

impl World {
    pub fn pod_group(&mut self, name: &str, spec: &str) -> &mut Self {
        self.create(&format!("volcano/{name}"), json!({"spec": yaml(spec)}))
    }

    pub fn joiner(&mut self, name: &str, requests: &str, group: &str) -> &mut Self {
        let task = name.trim_end_matches(char::is_numeric);
        let annotations =
            format!("scheduling.k8s.io/group-name: {group}, volcano.sh/task-spec: {task}");
        self.pod_with(name, requests, &format!("metadata: {{annotations: {{{annotations}}}}}"))
    }
}

#[test]
fn pods_wait_for_their_pod_group_and_for_min_member_which_may_change() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.joiner("w0", "cpu: 1", "g").joiner("w1", "cpu: 1", "g").settle();
    world.assert_says("w0", "PodGroup g does not exist");
    world.pod_group("g", "minMember: 3").settle().assert_says("w0", "2 of its 3 pods");
    assert_eq!(world.phase("volcano/g"), "Inqueue");
    world.patch("volcano/g", "spec: {minMember: 2}").settle();
    assert_eq!(
        *world.status("volcano/g"),
        yaml("phase: Running, running: 2, succeeded: 0, failed: 0")
    );
    world.succeed("w0").succeed("w1").settle();
    assert_eq!((world.phase("volcano/g"), world.get("group/g").is_null()), ("Completed", true));
}

#[test]
fn pods_beyond_min_member_run_as_room_allows_whatever_their_shape() {
    for least in [0, 1] {
        let mut world = World::with_nodes(1, "cpu: 4");
        world.pod_group("g", &format!("minMember: {least}")).joiner("head", "cpu: 1", "g").settle();
        world.joiner("w0", "cpu: 2", "g").joiner("w1", "cpu: 2", "g").settle();
        assert_eq!(world.running(""), ["head", "w0"]);
        world.assert_says("w1", "No node has room");
    }
}

#[test]
fn gang_has_each_task_that_min_task_member_names() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world.pod_group("g", "minMember: 2, minTaskMember: {ps: 1, w: 1}");
    world
        .joiner("w0", "cpu: 1", "g")
        .joiner("w1", "cpu: 1", "g")
        .settle()
        .assert_says("w0", "minTaskMember");
    assert_eq!(world.joiner("ps0", "cpu: 1", "g").settle().running(""), ["ps0", "w0"]);
}

#[test]
fn drivers_start_only_with_room_for_their_executors_and_nobody_takes_that() {
    let mut world = World::with_nodes(2, "cpu: 3");
    for name in ["a", "b"] {
        world.pod_group(name, "minMember: 1, minResources: {cpu: 5}");
        world.joiner(&format!("{name}-driver"), "cpu: 1", name).settle();
    }
    world.pod("small0", "cpu: 1").settle().pod("small1", "cpu: 1").settle();
    assert_eq!(world.running("b"), Vec::<String>::new());

    world.joiner("a-exec0", "cpu: 2", "a").settle().restart().settle();
    world.joiner("a-exec1", "cpu: 2", "a").settle();
    assert_eq!(world.running("a"), ["a-driver", "a-exec0", "a-exec1"]);

    // The room of an executor that has ended is not reserved again.
    world.succeed("a-exec0").settle().restart().settle();
    assert_eq!((world.phase("group/a"), world.nodes_of("a").len()), ("Reserved", 1));
}

#[test]
fn replacement_for_a_gang_that_another_scheduler_started_waits_for_nobody() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world
        .pod_group("g", "minMember: 2")
        .joiner("w0", "cpu: 1", "g")
        .patch("w0", "spec: {nodeName: n0}");
    assert_eq!(world.joiner("w1", "cpu: 1", "g").settle().running(""), ["w0", "w1"]);
}

#[test]
fn pod_group_of_another_scheduler_is_left_alone() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world.pod_group("empty", "minMember: 1").pod_group("theirs", "minMember: 1");
    world.joiner("w0", "cpu: 1", "theirs").patch("w0", "spec: {schedulerName: volcano}");
    assert_eq!(world.settle().cluster.writes, 0);

    world.cluster.settings.scope.scheduler_names.push("volcano".into());
    world.restart().settle();
    assert_eq!(
        (world.phase("volcano/empty"), world.phase("volcano/theirs")),
        ("Inqueue", "Running")
    );
}

#[test]
fn queue_comes_from_the_pod_group_and_a_long_name_or_a_bad_quantity_harms_nothing() {
    let (mut world, long) = (World::with_nodes(1, "cpu: 2"), "x".repeat(200));
    world.queue("q", "").pod_group(&long, "minMember: 1, queue: q").joiner("w0", "cpu: 1", &long);
    world.pod_group("bad", "minResources: {cpu: lots}").joiner("b0", "cpu: 1", "bad").settle();
    assert_eq!(world.cpu_used("q"), "1");
    world.assert_says("b0", "spec.minResources");
}

#[test]
fn pods_that_have_succeeded_count_only_for_their_own_controllers_gang() {
    let mut world = World::with_nodes(1, "cpu: 4");
    let join = |world: &mut World, pod: &str, job: &str| {
        let owner =
            format!("metadata: {{ownerReferences: [{{kind: Job, uid: {job}, controller: true}}]}}");
        world.joiner(pod, "cpu: 1", "g").patch(pod, &owner).settle().running("")
    };
    join(world.pod_group("g", "minMember: 2"), "w0", "first");
    assert_eq!(join(&mut world, "w1", "first"), ["w0", "w1"]);
    assert_eq!(join(world.succeed("w0").succeed("w1").settle(), "w2", "first"), ["w2"]);
    assert_eq!(join(world.succeed("w2").settle(), "w3", "rerun"), [""; 0]);
    assert_eq!(join(&mut world, "w4", "rerun"), ["w3", "w4"]);
}
