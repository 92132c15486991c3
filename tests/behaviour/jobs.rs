use std::collections::BTreeMap;

use berth::translate::objects::Kind;
use serde_json::json;

use crate::world::World;

impl World {
    /// The pod of job j for `stage-index-attempt`, or of another for `job/stage-index-attempt`.
    pub fn task(&self, task: &str) -> String {
        let (job, task) = task.split_once('/').unwrap_or(("j", task));
        format!(
            "{job}-{}-{task}",
            &self.get(&format!("job/{job}"))["metadata"]["uid"].as_str().unwrap()[..5]
        )
    }

    /// The running tasks of job j, as `stage-index-attempt`.
    pub fn tasks(&self) -> Vec<String> {
        let prefix = self.task("");
        self.running(&prefix).iter().map(|name| name[prefix.len()..].into()).collect()
    }

    pub fn place_of(&self, task: &str) -> &str {
        self.node_of(&self.task(task)).unwrap_or_default()
    }

    pub fn finish(&mut self, task: &str) -> &mut Self {
        self.succeed(&self.task(task)).settle()
    }

    pub fn finish_with(&mut self, task: &str, result: &str) -> &mut Self {
        let state = json!({"terminated": {"message": result}});
        let status =
            json!({"phase": "Succeeded", "containerStatuses": [{"name": "main", "state": state}]});
        self.patch(&self.task(task), &format!("status: {status}"))
    }

    pub fn crash(&mut self, task: &str) -> &mut Self {
        self.fail(&self.task(task)).settle()
    }

    /// The files under BERTH_INPUTS, as a kubelet would project them now.
    pub fn inputs_of(&self, task: &str) -> BTreeMap<String, String> {
        let (spec, mut files) = (&self.get(&self.task(task))["spec"], BTreeMap::new());
        let mounts = spec["containers"][0]["volumeMounts"].as_array().unwrap();
        for (volume, mount) in spec["volumes"].as_array().unwrap().iter().zip(mounts) {
            let folder = mount["mountPath"].as_str().unwrap().trim_start_matches("/berth/inputs/");
            for source in volume["projected"]["sources"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|source| &source["configMap"])
            {
                let map = self
                    .cluster
                    .store
                    .list(Kind::ConfigMap)
                    .find(|map| map["metadata"]["name"] == source["name"]);
                assert!(map.is_some() || source["optional"] == true);
                let is_shown = |key: &str| {
                    source["items"]
                        .as_array()
                        .is_none_or(|items| items.iter().any(|item| item["key"] == key))
                };
                let data = map
                    .into_iter()
                    .flat_map(|map| map["data"].as_object().unwrap())
                    .filter(|(key, _)| is_shown(key));
                files.extend(
                    data.map(|(key, text)| {
                        (format!("{folder}/{key}"), text.as_str().unwrap().into())
                    }),
                );
            }
        }
        files
    }

    pub fn variable(&self, task: &str, name: &str) -> Option<&str> {
        let variables = self.get(&self.task(task))["spec"]["containers"][0]["env"].as_array()?;
        variables.iter().rfind(|variable| variable["name"] == name)?["value"].as_str()
    }
}

pub fn job(stages: &str) -> World {
    let mut world = World::with_nodes(2, "cpu: 4");
    world.queue("default", "").job("j", &format!("stages: [{stages}]")).settle();
    world
}

#[test]
fn an_all_edge_waits_for_every_task_and_one_to_one_for_its_own() {
    let mut world = job("{name: sum, needs: [{stage: b}]}, {name: a, tasks: 2},
                         {name: b, tasks: 2, needs: [{stage: a, edge: OneToOne}]}");
    assert_eq!(world.finish("a-1-0").tasks(), ["a-0-0", "b-1-0"]);
    assert_eq!(world.finish("b-1-0").finish("a-0-0").tasks(), ["b-0-0"]);
    assert_eq!(world.finish("b-0-0").tasks(), ["sum-0-0"]);
    assert_eq!(world.finish("sum-0-0").why("job/j"), "Succeeded: 5 of 5 tasks succeeded.");
}

#[test]
fn a_failed_parent_skips_its_descendants_and_other_branches_finish() {
    let mut world = job("{name: a, retries: 1}, {name: b, needs: [{stage: a}]},
                         {name: c, needs: [{stage: b}]}, {name: other}");
    assert_eq!(world.crash("a-0-0").restart().crash("a-0-1").phase("job/j"), "Running");
    world.finish("other-0-0");
    let phases =
        world.status("job/j")["stages"].as_array().unwrap().iter().map(|stage| &stage["phase"]);
    assert_eq!(phases.collect::<Vec<_>>(), ["Failed", "Skipped", "Skipped", "Succeeded"]);
    assert_eq!((world.phase("job/j"), world.cpu_used("default")), ("Failed", "0"));
}

#[test]
fn a_task_knows_who_it_is() {
    let mut world = job("{name: a, tasks: 2}");
    let name = world.crash("a-1-0").task("a-1-1");
    let variables = world.get(&name)["spec"]["containers"][0]["env"].as_array().unwrap().iter();
    let variables = variables
        .map(|v| format!("{}={}", v["name"].as_str().unwrap(), v["value"].as_str().unwrap()));
    let expected = [
        "BERTH_JOB=j",
        "BERTH_STAGE=a",
        "BERTH_TASK_INDEX=1",
        "BERTH_TASK_COUNT=2",
        "BERTH_ATTEMPT=1",
        "BERTH_RESULT=/dev/termination-log",
        "BERTH_INPUTS=/berth/inputs",
    ];
    assert_eq!(variables.collect::<Vec<_>>(), expected);
    let labels = json!({"berth.dev/job": "j", "berth.dev/stage": "a", "berth.dev/task": "1"});
    assert_eq!(world.get(&name)["metadata"]["labels"], labels);
}

#[test]
fn a_deleted_pod_and_a_lost_node_use_no_retry() {
    let mut world = job("{name: a, retries: 0}");
    let first = world.task("a-0-0");
    world.patch("queue/default", "spec: {limit: {cpu: 1}}").delete(&first).settle();
    let node = world.node_of(&world.task("a-0-1")).unwrap().to_owned();
    world.set_ready(&node, false).wait(61);
    assert!(world.tasks().contains(&"a-0-2".into()));
    assert_eq!(world.set_ready(&node, true).settle().tasks(), ["a-0-2"]);
    assert_eq!(world.finish("a-0-2").phase("job/j"), "Succeeded");
}

#[test]
fn a_recorded_task_never_runs_again_even_if_its_pod_is_gone() {
    let mut world = job("{name: a, tasks: 2}");
    let pods = [world.task("a-0-0"), world.task("a-1-0")];
    world.finish("a-0-0").delete(&pods[0]).fail(&pods[1]).delete(&pods[1]).restart().settle();
    assert_eq!(world.tasks(), ["a-1-1"]);
}

#[test]
fn a_large_stage_has_a_bounded_number_of_waiting_pods_and_says_why_they_wait() {
    let world = job("{name: a, tasks: 2000}");
    assert_eq!(world.cluster.store.list(Kind::Pod).count(), 508);
    world.assert_says(
        "job/j",
        "8 running. Tasks of stage a wait. No CPU is free. No node has room for 1 CPU",
    );
}

#[test]
fn an_invalid_job_fails_with_the_field_and_the_cause() {
    for (stages, cause) in [
        (
            "{name: a, needs: [{stage: b}]}, {name: b, needs: [{stage: a}]}",
            r#"the needs of "a", "b" form a cycle"#,
        ),
        ("{name: a, needs: [{stage: a}]}", r#"the needs of "a" form a cycle"#),
        (
            "{name: a, needs: [{stage: z}]}",
            r#"spec.stages[0].needs[0].stage: no stage is named "z""#,
        ),
        ("{name: a}, {name: a}", "spec.stages[1].name: two stages are named a"),
        (
            "{name: a, tasks: 2}, {name: b, tasks: 3, needs: [{stage: a, edge: OneToOne}]}",
            "equal numbers of tasks",
        ),
        (
            "{name: a, template: {spec: {restartPolicy: Always}}}",
            "spec.stages[0].template.spec.restartPolicy",
        ),
        ("{name: a, template: {metadata: {labels: 5}}}", "spec.stages[0].template.metadata.labels"),
        (
            "{name: a, template: {spec: {containers: [{resources: {limits: {cpu: abc}}}]}}}",
            r#"spec.stages[0].template.spec.containers[0].resources.limits.cpu: "abc" is not"#,
        ),
        (
            "{name: a, template: {metadata: {annotations: {berth.dev/placement: pack}}}}",
            "spec.stages[0].template: annotation berth.dev/placement",
        ),
        (
            "{name: a, template: {metadata: {labels: {berth.dev/group: g}, annotations: {berth.dev/group-size: '600'}}}}",
            "at most 500 unbound pods",
        ),
        ("{name: a, maxRuntime: '0'}", "spec.stages[0].maxRuntime: it must be more than 0"),
        ("{name: a, output: {size: 1GB}}", "spec.stages[0].output.size"),
        (
            "{name: a}, {name: b, needs: [{stage: a, edge: OneToOne, startAfterPercent: 5}]}",
            "only for the edge All",
        ),
        (
            "{name: a, gang: {}, template: {metadata: {labels: {berth.dev/group: g}}}}",
            "a group of its own",
        ),
        ("{name: a, tasks: many}", "spec.stages[0].tasks: invalid type"),
    ] {
        let world = job(stages);
        world.assert_says("job/j", cause);
        assert_eq!((world.phase("job/j"), world.running("").len()), ("Failed", 0));
    }
}

#[test]
fn a_job_whose_pods_are_gated_says_so() {
    let world = job("{name: a, template: {spec: {schedulingGates: [{name: example.com/hold}]}}}");
    world.assert_says("job/j", "Tasks of stage a wait for their scheduling gates");
}

#[test]
fn the_kubelet_is_not_left_to_retry_a_task() {
    let world = job("{name: a, template: {spec: {restartPolicy: OnFailure}}}");
    assert_eq!(world.get(&world.task("a-0-0"))["spec"]["restartPolicy"], "Never");
}

#[test]
fn results_reach_their_consumers_as_they_are_and_only_the_ones_that_they_need() {
    let mut world = job(
        "{name: a, tasks: 2}, {name: b, tasks: 2, needs: [{stage: a, edge: OneToOne}]}, {name: c, needs: [{stage: a}]}",
    );
    let garbled = "{\"bytes\": -1, $(HOME)\n";
    world.finish_with("a-0-0", garbled).settle().restart().finish("a-1-0");
    let file = |name: &str, text: &str| (name.to_owned(), text.to_owned());
    assert_eq!(world.inputs_of("b-0-0"), [file("a/0", garbled), file("a/0.node", "n0")].into());
    assert_eq!(
        world.inputs_of("c-0-0").keys().collect::<Vec<_>>(),
        ["a/0", "a/0.node", "a/1", "a/1.node"]
    );
}

#[test]
fn an_early_consumer_gets_later_results_and_its_clock_starts_with_the_last() {
    let mut world = job(
        "{name: a, tasks: 2}, {name: b, maxRuntime: 1m, retries: 0, needs: [{stage: a, startAfterPercent: 50}]}",
    );
    assert_eq!(world.finish("a-0-0").wait(600).tasks(), ["a-1-0", "b-0-0"]);
    assert_eq!(world.finish_with("a-1-0", "late").wait(55).inputs_of("b-0-0")["a/1"], "late");
    assert_eq!(world.tasks(), ["b-0-0"]);
    world.wait(10).assert_says("job/j", "In b, on node n0, task 0 failed: it ran out of time.");
}

#[test]
fn an_early_consumer_is_stopped_when_its_inputs_will_never_come() {
    let mut world =
        job("{name: a, retries: 0}, {name: b, needs: [{stage: a, startAfterPercent: 0}]}");
    assert_eq!(world.tasks(), ["a-0-0", "b-0-0"]);
    assert_eq!(
        (world.crash("a-0-0").tasks().len(), world.phase("job/j"), world.cpu_used("default")),
        (0, "Failed", "0")
    );
}

#[test]
fn a_stage_fails_when_its_results_pass_the_limit() {
    let mut world = job("{name: a, tasks: 140, template: {spec: {containers: [{name: main}]}}}");
    for index in 0..140 {
        world.finish_with(&format!("a-{index}-0"), &"x".repeat(4096));
    }
    world.settle().assert_says("job/j", "the limit of 512 KiB");
    world.patch("job/j", "metadata: {annotations: {berth.dev/retry: '1'}}");
    assert_eq!(world.settle().tasks().len(), 140);
}

#[test]
fn only_the_last_hundred_pods_of_a_stage_stay() {
    let mut world = job("{name: a, tasks: 120, template: {spec: {containers: [{name: main}]}}}");
    for index in (0..120).rev() {
        world.succeed(&world.task(&format!("a-{index}-0"))).wait(0);
    }
    assert_eq!(world.settle().cluster.store.list(Kind::Pod).count(), 100);
    assert!(
        world.get(&world.task("a-100-0")).is_null()
            && world.phase(&world.task("a-0-0")) == "Succeeded"
    );
}

#[test]
fn a_restart_before_the_status_shows_a_parent_done_does_not_cost_the_child_its_pod() {
    let mut world = job("{name: a}, {name: b, needs: [{stage: a}]}");
    world.succeed(&world.task("a-0-0"));
    while world.get(&world.task("b-0-0")).is_null() {
        world.cluster.step(1);
    }
    world.patch(
        "job/j",
        "status: {stages: [{name: a, attempts: [{attempt: 0, failures: 0, indexes: '0'}]}]}",
    );
    assert_eq!(world.restart().settle().tasks(), ["b-0-0"]);
}

#[test]
fn task_that_its_kubelet_turns_away_loses_no_try() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world.job("j", "stages: [{name: a, retries: 0}]").settle();
    let causes = [
        "reason: OutOfcpu",
        "reason: NodeShutdown",
        "reason: Evicted, message: 'Pod was rejected: full'",
    ];
    for cause in causes {
        let pod = world.running("j-").remove(0);
        world.patch(&pod, &format!("status: {{phase: Failed, {cause}}}")).wait(60);
        assert_eq!(world.tasks().len(), 1, "{cause}");
    }
}

#[test]
fn failure_blames_the_task_before_its_sidecar() {
    let mut world = World::with_nodes(1, "cpu: 1");
    let spec = "initContainers: [{name: proxy, restartPolicy: Always}]";
    world
        .job("j", &format!("stages: [{{name: a, retries: 0, template: {{spec: {{{spec}}}}}}}]"))
        .settle();
    let exit = |name, code| json!([{"name": name, "state": {"terminated": {"exitCode": code}}}]);
    let status = json!({"phase": "Failed", "initContainerStatuses": exit("proxy", 137), "containerStatuses": exit("main", 3)});
    world.patch(&world.task("a-0-0"), &format!("status: {status}")).settle();
    world.assert_says("job/j", "container main exited with code 3");
}
