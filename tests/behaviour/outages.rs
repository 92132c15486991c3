//! Nodes that fall silent, one by one or most at once.

use berth::engine::Time;
use berth::translate::conditions::timestamp;
use serde_json::json;

use crate::world::World;

impl World {
    /// As the node controller and the kubelets do it, with the time of the change.
    fn turn(&mut self, nodes: impl IntoIterator<Item = usize>, ready: &str) -> &mut Self {
        let since = timestamp(Time(self.cluster.now.0));
        let conditions = json!([{"type": "Ready", "status": ready, "lastTransitionTime": since}]);
        for node in nodes {
            self.patch(&format!("node/n{node}"), &format!("status: {{conditions: {conditions}}}"));
        }
        self
    }
}

/// Task `b-i` runs on node `ni`, beside the output of `a-i`.
fn six_busy_nodes() -> World {
    let mut world = World::with_nodes(6, "cpu: 1");
    world.job(
        "j",
        "stages: [{name: a, tasks: 6, output: {size: 1Gi, nodeLocal: true}},
                  {name: b, tasks: 6, needs: [{stage: a, edge: OneToOne}]}]",
    );
    world.settle();
    (0..6).for_each(|index| _ = world.finish(&format!("a-{index}-0")));
    world
}

fn first_attempts() -> Vec<String> {
    (0..6).map(|index| format!("b-{index}-0")).collect()
}

fn deleted(world: &World) -> usize {
    let pods = first_attempts().into_iter().map(|task| world.get(&world.task(&task)));
    pods.filter(|pod| pod.is_null() || !pod["metadata"]["deletionTimestamp"].is_null()).count()
}

#[test]
fn an_outage_deletes_nothing_and_runs_nothing_again() {
    let mut world = six_busy_nodes();
    world.turn(0..6, "Unknown").wait(600).restart().wait(600).turn(0..6, "True").wait(600);
    assert_eq!(world.tasks(), first_attempts());
    assert_eq!(world.status("job/j")["stages"][0]["succeeded"], 6);
}

#[test]
fn a_task_that_could_not_pull_its_image_as_an_outage_began_gets_its_full_time_afterwards() {
    let mut world = World::with_nodes(2, "cpu: 1");
    world.job("j", "stages: [{name: a, retries: 0}]").settle();
    let state = "{waiting: {reason: ImagePullBackOff, message: no route to host}}";
    let status = format!("status: {{containerStatuses: [{{name: main, state: {state}}}]}}");
    world.patch(&world.task("a-0-0"), &status).settle().turn(0..2, "Unknown").wait(600);
    assert_eq!(world.turn(0..2, "True").wait(290).tasks(), ["a-0-0"]);
    world.wait(30).assert_says("job/j", "task 0 failed: ImagePullBackOff");
}

#[test]
fn half_of_the_nodes_or_the_only_one_are_no_outage() {
    for (nodes, silent) in [(6, 3), (1, 1)] {
        let mut world = World::with_nodes(nodes, "cpu: 1");
        world.gang("g", nodes, "").settle().turn(0..silent, "Unknown").wait(61);
        assert_eq!(world.nodes_of("g").len(), nodes - silent);
    }
}

#[test]
fn a_node_that_stays_silent_after_an_outage_gets_its_full_time_again_even_across_a_restart() {
    for restarts in [false, true] {
        let mut world = six_busy_nodes();
        world.turn(0..6, "Unknown").wait(600).turn(0..4, "True").wait(30);
        if restarts {
            world.restart();
        }
        assert_eq!(deleted(world.wait(29).turn([4], "True")), 0);
        assert!(deleted(world.wait(2)) > 0);
    }
}

#[test]
fn a_node_that_was_lost_before_an_outage_stays_lost_and_a_deleted_one_is_lost_at_once() {
    let mut world = World::with_nodes(4, "cpu: 1");
    world.gang("g", 4, "").settle().turn([0], "Unknown").wait(61);
    assert_eq!(world.turn(1..4, "Unknown").wait(600).nodes_of("g"), ["n1", "n2", "n3"]);
    assert_eq!(world.delete("node/n1").settle().nodes_of("g"), ["n2", "n3"]);
}

#[test]
fn idle_bundles_sit_out_an_outage_and_the_taints_that_linger_after_it() {
    let mut world = World::with_nodes(3, "cpu: 1");
    world.group("g", "bundles: [{name: w, count: 2, resources: {cpu: 1}}]").settle();
    let taint = "spec: {taints: [{key: node.kubernetes.io/unreachable, effect: NoSchedule}]}";
    world.turn(0..2, "Unknown").patch("node/n0", taint).patch("node/n1", taint).wait(600);
    assert_eq!(world.turn(0..2, "True").wait(10).nodes_of("g"), ["n0", "n1"]);
}

#[test]
fn a_lone_pod_on_a_lost_node_is_charged_until_it_has_been_told_to_go() {
    for limit in ["limit: {cpu: 8}", "quotas: [{limit: {cpu: 8}}]"] {
        let mut world = World::with_nodes(2, "cpu: 8");
        world.queue("q", limit).pod_in("first", "cpu: 8", "q").settle();
        world.pod_in("second", "cpu: 8", "q").turn([0], "Unknown").wait(120).restart().settle();
        world.assert_says("second", "QueueLimit");
        assert_eq!(world.turn([0], "True").settle().running(""), ["first"]);

        world.turn([0], "Unknown").wait(120).delete("first").settle();
        assert_eq!((world.node_of("second"), world.cpu_used("q")), (Some("n1"), "8"));
    }
}

#[test]
fn a_member_that_its_group_can_do_without_is_charged_on_a_lost_node_too() {
    let mut world = World::with_nodes(3, "cpu: 1");
    world.queue("default", "limit: {cpu: 2}");
    world.group("g", "bundles: [{name: w, count: 2, minCount: 1, resources: {cpu: 1}}]");
    world.member("g-0", "cpu: 1", "g").member("g-1", "cpu: 1", "g").settle();
    world.pod("other", "cpu: 1").turn([1], "Unknown").wait(120).turn([1], "True").settle();
    assert_eq!(world.running(""), ["g-0", "g-1"]);
}
