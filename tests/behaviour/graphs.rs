//! Order and preemption that see the graph.

use crate::world::World;

const LOCAL: &str = "output: {nodeLocal: true}";

pub fn sized(cpu: u32) -> String {
    format!(
        "template: {{spec: {{containers: [{{name: main, resources: {{requests: {{cpu: {cpu}}}}}}}]}}}}"
    )
}

#[test]
fn the_longest_remaining_path_goes_first_even_if_its_pod_is_the_newest() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world.job(
        "j",
        "stages: [{name: short, tasks: 2, expectedRuntime: 5m}, {name: head, expectedRuntime: 1s},
        {name: tail, expectedRuntime: 1h, needs: [{stage: head}]}]",
    );
    assert_eq!(world.settle().tasks(), ["head-0-0"]);
    assert_eq!(world.finish("head-0-0").tasks(), ["tail-0-0"]);
}

#[test]
fn measured_run_times_replace_the_expected_ones() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world.job(
        "j",
        "stages: [{name: a, tasks: 3, expectedRuntime: 1h}, {name: b, expectedRuntime: 10m}]",
    );
    assert_eq!(world.settle().finish("a-0-0").restart().finish("a-1-0").tasks(), ["b-0-0"]);
}

#[test]
fn a_jobs_newer_tasks_do_not_pass_other_work_that_is_older() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world
        .job("j", "stages: [{name: a}, {name: b, needs: [{stage: a}]}]")
        .settle()
        .pod("other", "cpu: 1")
        .settle();
    assert_eq!(world.finish("a-0-0").running(""), ["other"]);
}

#[test]
fn the_newest_descendant_gives_way_to_its_ancestor_and_no_other_branch_does() {
    let mut world = World::with_nodes(4, "cpu: 1");
    world.job(
        "j",
        "stages: [{name: a, tasks: 2, retries: 0}, {name: c, retries: 0},
        {name: b, tasks: 2, retries: 0, needs: [{stage: a, startAfterPercent: 0}]}]",
    );
    assert_eq!(world.wait(30).finish("a-0-0").tasks(), ["a-1-0", "b-0-0", "b-1-0", "c-0-0"]);
    let node = format!("node/{}", world.place_of("a-1-0"));
    let lost = world.task("a-1-0");
    world.delete(&node).settle().succeed(&lost).settle();
    assert_eq!(world.tasks(), ["a-1-1", "b-0-0", "c-0-0"]);
    assert_eq!(world.preempted(), [world.task("b-1-0")]);
    world.finish("a-1-1").finish("b-0-0").finish("b-1-1").finish("c-0-0");
    assert_eq!(world.phase("job/j"), "Succeeded");
}

#[test]
fn descendants_get_no_room_while_an_ancestor_waits() {
    let mut world = World::with_nodes(1, "cpu: 3");
    world.job("j", &format!("stages: [{{name: a, tasks: 3, {}}}, {{name: b, tasks: 3, needs: [{{stage: a, edge: OneToOne}}]}}]", sized(2)));
    assert_eq!(world.settle().finish("a-0-0").tasks(), ["a-1-0"]);
    assert_eq!(world.finish("a-1-0").tasks(), ["a-2-0", "b-0-0"]);
}

#[test]
fn two_jobs_whose_early_consumers_hold_the_room_both_finish() {
    let mut world = World::with_nodes(2, "cpu: 3");
    world.node("only", "cpu: 4").patch("node/only", "spec: {unschedulable: true}");
    let stages = format!(
        "stages: [{{name: a, {}}}, {{name: b, {}, needs: [{{stage: a, startAfterPercent: 0}}]}}]",
        sized(3),
        sized(2)
    );
    world.queue("q", "").job("j", &stages).job("k", &format!("queue: q, {stages}")).settle();
    world.patch("node/only", "spec: {unschedulable: false}").settle();
    assert_eq!([world.place_of("b-0-0"), world.place_of("k/b-0-0")], ["only"; 2]);
    world.delete("node/n0").delete("node/n1");
    for _ in 0..4 {
        let running = world.settle().running("");
        let next =
            running.iter().find(|pod| world.node_of(pod) == Some("only") && pod.contains("-a-"));
        let with_inputs = |pod: &&String| {
            world.node_of(pod) == Some("only")
                && world.get(pod)["metadata"]["annotations"]["berth.dev/early"].is_null()
        };
        let next = next.or(running.iter().find(with_inputs)).expect("a task that can end").clone();
        world.succeed(&next);
    }
    world.settle();
    assert_eq!([world.phase("job/j"), world.phase("job/k")], ["Succeeded"; 2]);
}

#[test]
fn an_early_consumer_gives_way_under_max_parallelism() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.job("j", "maxParallelism: 2, stages: [{name: a}, {name: b, tasks: 2, needs: [{stage: a, startAfterPercent: 0}]}]");
    assert_eq!(world.settle().tasks(), ["a-0-0", "b-0-0"]);
    assert_eq!(world.crash("a-0-0").tasks(), ["a-0-1", "b-0-0"]);
}

#[test]
fn a_lost_output_is_made_again_back_through_its_inputs_but_only_if_it_is_needed() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.job("j", &format!("stages: [{{name: a, tasks: 2, {LOCAL}}}, {{name: b, tasks: 2, {LOCAL}, needs: [{{stage: a, edge: OneToOne}}]}},
        {{name: c, tasks: 2, needs: [{{stage: b, edge: OneToOne}}]}}]"));
    world.settle().finish("a-0-0").finish("a-1-0").finish("b-0-0").finish("b-1-0").finish("c-0-0");
    world
        .node("n1", "cpu: 4")
        .patch("job/j", "metadata: {annotations: {berth.dev/lost-nodes: n0}}");
    assert_eq!(world.settle().restart().settle().tasks(), ["a-1-1"]);
    assert_eq!(world.finish("a-1-1").finish("b-1-1").inputs_of("c-1-1")["b/1.node"], "n1");
    assert_eq!(world.finish("c-1-1").phase("job/j"), "Succeeded");
}

#[test]
fn a_checkpoint_interval_is_all_the_work_that_is_at_risk() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world
        .pod_with("old", "cpu: 1", "metadata: {annotations: {berth.dev/checkpoint-interval: 1m}}")
        .wait(3000);
    world.pod("young", "cpu: 1").wait(300).pod_with("high", "cpu: 1", "spec: {priority: 9}");
    assert_eq!(world.settle().preempted(), ["old"]);
}

#[test]
fn a_gang_starts_within_a_tasks_run_time_of_its_earmark_in_a_stream_of_tasks() {
    let mut world = World::with_nodes(1, "cpu: 8");
    let timed = "template: {metadata: {annotations: {berth.dev/run-time: 80s}}}";
    world
        .job("j", &format!("maxParallelism: 9, stages: [{{name: a, tasks: 200, {timed}}}]"))
        .wait(100);
    assert_eq!(world.gang("g", 8, "").wait(145).running("g").len(), 8);
}

#[test]
fn a_child_of_higher_priority_does_not_evict_its_parent() {
    let mut world = World::with_nodes(1, "cpu: 2");
    let child =
        "{name: b, tasks: 2, needs: [{stage: a, edge: OneToOne}], template: {spec: {priority: 9}}}";
    world.job("j", &format!("stages: [{{name: a, tasks: 2, {}}}, {child}]", sized(2))).settle();
    assert_eq!(
        (world.finish("a-0-0").wait(60).tasks(), world.preempted().len()),
        (vec!["a-1-0".into()], 0)
    );
}

#[test]
fn a_consumer_that_started_with_all_its_inputs_does_not_give_way_when_one_is_lost() {
    let mut world = World::with_nodes(2, "cpu: 1");
    let on_n1 = "template: {spec: {nodeSelector: {kubernetes.io/hostname: n1}}}";
    world.job(
        "j",
        &format!("stages: [{{name: a, {LOCAL}}}, {{name: b, needs: [{{stage: a}}], {on_n1}}}]"),
    );
    world
        .settle()
        .finish("a-0-0")
        .job("k", &format!("stages: [{{name: a, {on_n1}}}]"))
        .node("n2", "cpu: 1");
    assert_eq!(world.delete("node/n0").settle().restart().settle().tasks(), ["a-0-1", "b-0-0"]);
}
