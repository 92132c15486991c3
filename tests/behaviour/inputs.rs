//! A task gets its inputs whole, or does not start.

use berth::translate::objects::Kind;
use serde_json::Value;

use crate::jobs::job;
use crate::world::World;

const CONSUMER: &str = "{name: b, needs: [{stage: a}]}";

fn results(world: &World) -> Vec<Value> {
    world.cluster.store.list(Kind::ConfigMap).cloned().collect()
}

/// Whether a kubelet that has these ConfigMaps in its cache would mount the task's volumes.
fn mounts_from(world: &World, task: &str, cache: &[Value]) -> bool {
    let volumes = world.get(&world.task(task))["spec"]["volumes"].as_array().unwrap();
    let sources = volumes.iter().flat_map(|volume| volume["projected"]["sources"].as_array());
    sources.flatten().map(|source| &source["configMap"]).all(|source| {
        let map = cache.iter().find(|map| map["metadata"]["name"] == source["name"]);
        let mut keys = source["items"].as_array().into_iter().flatten().map(|item| &item["key"]);
        source["optional"] == true
            || map.is_some_and(|map| keys.all(|key| !map["data"][key.as_str().unwrap()].is_null()))
    })
}

/// Stage a has so many tasks, and all but task 3 have succeeded.
fn all_but_one_done(tasks: usize, consumer: &str) -> World {
    let mut world = World::with_nodes(tasks / 100 + 1, "cpu: 100, memory: 1Gi");
    world.job("j", &format!("stages: [{{name: a, tasks: {tasks}}}, {consumer}]")).settle();
    for index in (0..tasks).filter(|&index| index != 3) {
        world.finish_with(&format!("a-{index}-0"), "result");
    }
    world.settle();
    world
}

#[test]
fn a_result_that_may_have_been_cut_fails_its_task_at_once_if_a_stage_needs_it() {
    let four = "template: {spec: {initContainers: [{name: p}, {name: q}, {name: r}]}}";
    for (rest, limit) in [("", 4096), ("gang: {}", 4096), (four, 3072)] {
        let mut world = job(&format!("{{name: a, tasks: 2, {rest}}}, {CONSUMER}"));
        world.finish_with("a-0-0", &"x".repeat(limit - 1)).settle();
        assert_eq!(world.phase("job/j"), "Running");
        world.finish_with("a-1-0", &"x".repeat(limit)).settle().assert_says("job/j", "TasksFailed");
        world.assert_says("job/j", &format!("task 1 failed: its result reached {limit} bytes"));
        assert!(world.get(&world.task("b-0-0")).is_null());
    }
}

#[test]
fn a_result_that_may_have_been_cut_gets_a_warning_if_no_stage_needs_it() {
    let mut world = job("{name: a}");
    world.finish_with("a-0-0", &"x".repeat(4096)).settle();
    assert_eq!(world.phase("job/j"), "Succeeded");
    assert!(world.told("ResultTruncated")[0].1.contains("4096 bytes"));
}

#[test]
fn a_consumer_does_not_start_from_a_cache_that_lacks_one_result() {
    for tasks in [8, 1200] {
        let mut world = all_but_one_done(tasks, CONSUMER);
        let stale = results(&world);
        assert!(!mounts_from(world.finish("a-3-0"), "b-0-0", &stale));
        world.restart().crash("b-0-0");
        assert!(!mounts_from(&world, "b-0-1", &stale));
        assert!(mounts_from(&world, "b-0-1", &results(&world)));
        assert_eq!(world.inputs_of("b-0-1").len(), 2 * tasks);
    }
}

#[test]
fn a_consumer_does_not_start_from_a_cache_that_has_the_result_of_a_lost_output() {
    for edge in ["All", "OneToOne"] {
        let consumer = format!("{{name: b, needs: [{{stage: a, edge: {edge}}}]}}");
        let mut world = job(&format!("{{name: a, output: {{nodeLocal: true}}}}, {consumer}"));
        let stale = results(world.finish("a-0-0"));
        world.delete("node/n0").settle().finish("a-0-1");
        assert!(!mounts_from(&world, "b-0-1", &stale));
        world.restart().crash("b-0-1");
        assert!(!mounts_from(&world, "b-0-2", &stale));
        assert!(mounts_from(&world, "b-0-2", &results(&world)));
    }
}

#[test]
fn a_pod_whose_memory_limit_could_not_hold_its_inputs_gets_their_size_on_top() {
    for (limit, wanted) in [("2Mi", "6Mi"), ("64Mi", "64Mi")] {
        let container = format!("{{name: main, resources: {{limits: {{memory: {limit}}}}}}}");
        let template = format!("template: {{spec: {{containers: [{container}]}}}}");
        let mut world =
            all_but_one_done(500, &format!("{{name: b, needs: [{{stage: a}}], {template}}}"));
        let pod = world.finish("a-3-0").task("b-0-0");
        assert_eq!(
            world.get(&pod)["spec"]["containers"][0]["resources"]["limits"]["memory"],
            wanted
        );
    }
}

#[test]
fn a_task_without_inputs_has_no_volume_that_a_drain_would_stop_for() {
    let world = job("{name: a}");
    let volumes = &world.get(&world.task("a-0-0"))["spec"]["volumes"];
    assert!(volumes[0]["name"] == "berth-inputs" && volumes[0]["emptyDir"].is_null());
}
