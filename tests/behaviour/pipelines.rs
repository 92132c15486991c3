//! Shared templates, fan-out, conditions, and paths for failure.

use std::time::Duration;

use berth::control::{Outcome, Write};
use berth::sim::fields::key_of;
use berth::translate::objects::Kind;
use itertools::Itertools;
use serde_json::json;

use crate::jobs::job;
use crate::why::lines;
use crate::world::{World, yaml};

impl World {
    /// The phases of job j's stages, in the order of its spec.
    pub fn stage_phases(&self) -> Vec<&str> {
        let stages = self.status("job/j")["stages"].as_array().into_iter().flatten();
        stages.filter_map(|stage| stage["phase"].as_str()).collect()
    }

    pub fn finish_all(&mut self) -> &mut Self {
        self.tasks().iter().for_each(|task| _ = self.succeed(&self.task(task)));
        self.settle()
    }

    /// BERTH_ITEM of each running task, as the kubelet would expand it.
    pub fn items(&self) -> Vec<String> {
        let tasks = self.tasks().into_iter();
        tasks
            .filter_map(|task| Some(self.variable(&task, "BERTH_ITEM")?.replace("$$", "$")))
            .collect()
    }
}

pub fn job_with(spec: &str) -> World {
    let mut world = World::with_nodes(2, "cpu: 4");
    world.job("j", spec).settle();
    world
}

const FAN_OUT: &str = "{name: list, tasks: 2}, {name: work, tasksFrom: {stage: list}}, {name: sum, needs: [{stage: work}]}";
const GATED: &str =
    "{name: test}, {name: ship, needs: [{stage: test}], when: 'double(results.test[0]) > 0.9'},
    {name: tell, needs: [{stage: ship}]}, {name: join, needs: [{stage: ship, after: End}]}";

#[test]
fn stages_share_the_jobs_template_and_replace_parts_of_its_first_container() {
    let mut world = World::with_nodes(1, "cpu: 4");
    let spec = "template: {spec: {containers: [{name: main, image: a, command: [sh], args: [x], resources: {requests: {cpu: 1}}}, {name: b, image: a}]}},
        stages: [{name: plain}, {name: own, image: b, command: [run], resources: {requests: {cpu: 2}}}]";
    world.create("job/j", json!({"spec": yaml(spec)})).settle();
    let parts = |task, index: usize| {
        let container = &world.get(&world.task(task))["spec"]["containers"][index];
        json!([
            container["image"],
            container["command"],
            container["args"],
            container["resources"]["requests"]["cpu"]
        ])
    };
    assert_eq!(parts("plain-0-0", 0), json!(["a", ["sh"], ["x"], 1]));
    assert_eq!(parts("own-0-0", 0), json!(["b", ["run"], null, "2"]));
    assert_eq!(parts("own-0-0", 1), json!(["a", null, null, null]));
    world.create("job/k", json!({"spec": yaml("stages: [{name: a}]")})).settle();
    world.assert_says(
        "job/k",
        "spec.stages[0].template: it is required, since the job has no template",
    );
}

#[test]
fn a_fan_out_makes_a_task_for_each_element_in_order_and_keeps_its_text() {
    let mut world = job(FAN_OUT);
    world.assert_says("job/j", "0 of 3 tasks known so far succeeded");
    assert!(
        lines(&world, "job/j")
            .iter()
            .any(|line| line.contains("gets its tasks from the results of list"))
    );
    world
        .finish_with("list-1-0", "[{\"z\": 1, \"a\": 1.50}, 12345678901234567890123, null]\n")
        .settle();
    assert_eq!(world.tasks(), ["list-0-0"]);
    world.finish_with("list-0-0", r#"["a \"b\"\n<i>", "$(HOME) $$"]"#).settle();
    assert_eq!(
        world.items(),
        ["a \"b\"\n<i>", "$(HOME) $$", r#"{"z": 1, "a": 1.50}"#, "12345678901234567890123", "null"]
    );
    assert_eq!(world.variable("work-1-0", "BERTH_ITEM"), Some("$$(HOME) $$$$"));
    assert_eq!(world.variable("work-1-0", "BERTH_TASK_COUNT"), Some("5"));
    assert_eq!(world.restart().finish_all().tasks(), ["sum-0-0"]);
    assert_eq!(world.finish_all().why("job/j"), "Succeeded: 8 of 8 tasks succeeded.");
}

#[test]
fn a_one_to_one_consumer_takes_its_parents_count_and_items() {
    for source in
        ["{name: a, items: [x, [1]]}", "{name: list}, {name: a, tasksFrom: {stage: list}}"]
    {
        let mut world =
            job(&format!("{source}, {{name: b, needs: [{{stage: a, edge: OneToOne}}]}}"));
        world.finish_with("list-0-0", r#"["x",[1]]"#).settle();
        assert_eq!(world.finish("a-1-0").tasks(), ["a-0-0", "b-1-0"]);
        assert_eq!(world.items(), ["x", "[1]"]);
    }
}

#[test]
fn an_empty_list_succeeds_with_no_tasks_once_its_parents_have() {
    let mut world = job(FAN_OUT);
    world.finish_with("list-0-0", "[]").finish_with("list-1-0", " [ ] ").settle();
    assert_eq!(world.restart().settle().stage_phases(), ["Succeeded", "Succeeded", "Running"]);
    let mut world = job(
        "{name: a}, {name: none, items: [], needs: [{stage: a}]}, {name: c, needs: [{stage: none}]}",
    );
    assert_eq!(world.tasks(), ["a-0-0"]);
    assert_eq!(world.finish_all().tasks(), ["c-0-0"]);
}

#[test]
fn a_result_that_is_no_array_or_passes_a_limit_fails_the_stage_and_says_why() {
    for (result, cause) in [
        ("a b", r#"In work, the result of task 1 of list is not a JSON array: "a b""#),
        ("{}", "is not a JSON array"),
        ("", "is empty"),
        (r#"["\u0000"]"#, "has a NUL character"),
    ] {
        let mut world = job(FAN_OUT);
        world
            .finish_with("list-0-0", "[1]")
            .finish_with("list-1-0", result)
            .settle()
            .assert_says("job/j", cause);
        assert_eq!(world.stage_phases(), ["Succeeded", "Failed", "Skipped"]);
    }
    let mut world =
        job("{name: list}, {name: work, tasksFrom: {stage: list}, gang: {size: 10001}}");
    world.finish_with("list-0-0", "[1, 2]").settle();
    world.assert_says("job/j", "the limit on tasks in a stage is 20000, and it would have 20002");
}

#[test]
fn items_stay_the_same_when_their_source_runs_again() {
    let mut world =
        job("{name: list, output: {nodeLocal: true}}, {name: work, tasksFrom: {stage: list}}");
    let node = world.place_of("list-0-0").to_owned();
    world.finish_with("list-0-0", "[1, 2]").settle().delete(&format!("node/{node}")).settle();
    world.finish_with("list-0-1", "[7, 8, 9]").settle().restart().wait(10);
    assert_eq!(world.items().iter().dedup().collect_vec(), ["1", "2"]);
}

#[test]
fn a_fan_out_waits_for_its_items_to_be_stored_and_says_so() {
    let mut world = job("{name: list}, {name: work, tasksFrom: {stage: list}}");
    let is_items = |write: &Write| matches!(write, Write::Create { object, .. } if object["data"]["items"].is_string());
    world
        .refuse(is_items, Outcome::Refused("exceeded quota".into()))
        .finish_with("list-0-0", "[1]")
        .settle();
    world.assert_says("job/j", "did not take the items of stage work: exceeded quota");
    assert_eq!(world.allow_writes().wait(20).items(), ["1"]);
}

#[test]
fn a_stage_whose_parents_results_were_deleted_fails_and_does_not_hang() {
    let mut world = job(
        "{name: list}, {name: slow}, {name: work, tasksFrom: {stage: list}, needs: [{stage: slow}]}",
    );
    world.finish_with("list-0-0", "[1]").settle();
    let key = key_of(world.cluster.store.list(Kind::ConfigMap).next().unwrap());
    world.cluster.store.remove(Kind::ConfigMap, &key);
    world
        .restart()
        .finish("slow-0-0")
        .wait(65)
        .assert_says("job/j", "the ConfigMap with the results of list is gone");
}

#[test]
fn a_false_condition_skips_the_stage_and_its_consumers_and_the_job_succeeds() {
    let mut world = job(GATED);
    assert_eq!(
        world.finish_with("test-0-0", "0.5\n").settle().restart().settle().tasks(),
        ["join-0-0"]
    );
    assert_eq!(
        world.finish_all().why("job/j"),
        "Succeeded: 2 of 4 tasks succeeded. Skipped: ship, tell."
    );
    assert!(
        lines(&world, "job/j")
            .iter()
            .any(|line| line.contains("ship was skipped, since this was false: double("))
    );
    assert_eq!(job(GATED).finish_with("test-0-0", "0.95\n").settle().tasks(), ["ship-0-0"]);
}

#[test]
fn an_error_in_a_condition_fails_the_stage_whatever_it_tolerates() {
    let mut world = job(&GATED.replace("when:", "toleratedFailures: 100%, when:"));
    world.finish_with("test-0-0", "high").settle().restart().finish_all();
    assert_eq!(world.stage_phases(), ["Succeeded", "Failed", "Skipped", "Succeeded"]);
    world.assert_says("job/j", "In ship, its condition could not be evaluated");
}

#[test]
fn conditions_read_the_jobs_variables_however_many_there_are() {
    let stages =
        (0..8).map(|own| format!("{{name: s{own}, when: \"env.PICK == '{own}'\"}}")).join(", ");
    assert_eq!(
        job_with(&format!("env: [{{name: PICK, value: '7'}}], stages: [{stages}]")).tasks(),
        ["s7-0-0"]
    );
}

#[test]
fn mistakes_in_the_new_fields_are_found_before_anything_runs() {
    for (stage, cause) in [
        ("when: '1 +'", "spec.stages[1].when: Syntax error"),
        ("when: 'results.a[0] == \"\"'", "which is not in needs"),
        ("tasksFrom: {stage: x}", "tasksFrom.stage: no stage is named \"x\""),
        ("tasks: 2, items: [1]", "only one of tasks, items and tasksFrom"),
        ("tasks: 3, gang: {size: 2}", "3, is not a multiple of 2"),
        ("toleratedFailures: half", "toleratedFailures: it must be"),
        ("needs: [{stage: last}]", "last has finally"),
        ("needs: [{stage: a, after: End, startAfterPercent: 5}]", "only for after: Success"),
        ("items: [\"\\0\"]", "items[0]: it has a NUL"),
    ] {
        let world =
            job(&format!("{{name: a}}, {{name: b, {stage}}}, {{name: last, finally: true}}"));
        world.assert_says("job/j", "InvalidSpec");
        world.assert_says("job/j", cause);
        assert_eq!(world.tasks(), [""; 0]);
    }
}

#[test]
fn an_edge_may_wait_for_failure_or_for_any_end() {
    let stages = "{name: a, retries: 0}, {name: ok, needs: [{stage: a}]},
        {name: bad, needs: [{stage: a, after: Failure}]}, {name: any, needs: [{stage: a, after: End}]}";
    let mut world = job(stages);
    assert_eq!(world.crash("a-0-0").tasks(), ["any-0-0", "bad-0-0"]);
    assert_eq!(world.finish_all().phase("job/j"), "Failed");
    let mut world = job(stages);
    assert_eq!(world.finish("a-0-0").tasks(), ["any-0-0", "ok-0-0"]);
    assert_eq!(world.finish_all().phase("job/j"), "Succeeded");
}

#[test]
fn a_stage_succeeds_without_the_tasks_that_it_tolerates_and_so_does_its_one_to_one_consumer() {
    let spec = "failFast: true, stages: [{name: a, tasks: 4, retries: 0, toleratedFailures: 30%},
        {name: b, needs: [{stage: a, edge: OneToOne}]}, {name: mend, needs: [{stage: a, edge: OneToOne, after: Failure}]},
        {name: c, needs: [{stage: b}, {stage: mend}]}]";
    let mut world = job_with(spec);
    assert_eq!(world.crash("a-1-0").tasks(), ["a-0-0", "a-2-0", "a-3-0", "mend-1-0"]);
    assert!(!lines(&world, "job/j").iter().any(|line| line.contains("will fail")));
    assert_eq!(world.finish_all().restart().finish_all().tasks(), ["c-0-0"]);
    assert_eq!(
        world.finish_all().why("job/j"),
        "Succeeded: 8 of 13 tasks succeeded. In a, 1 failed, which it tolerates."
    );
    assert_eq!(job_with(spec).crash("a-1-0").crash("a-2-0").phase("job/j"), "Failed");
}

#[test]
fn finally_runs_last_whatever_happened_and_sees_the_outcome() {
    type Ending = fn(&mut World) -> &mut World;
    let endings: [(Ending, _, _); 3] = [
        (|world| world.finish_all(), "Succeeded", "Succeeded"),
        (|world| world.crash("a-0-0"), "Failed", "TasksFailed"),
        (|world| world.wait(100), "Failed", "DeadlineExceeded"),
    ];
    for (end, outcome, reason) in endings {
        let mut world = job_with(
            "deadline: 100s, failFast: true, stages: [{name: tell, finally: true}, {name: a, tasks: 2, retries: 0}]",
        );
        assert_eq!(world.tasks(), ["a-0-0", "a-1-0"]);
        assert_eq!(end(&mut world).tasks(), ["tell-0-0"]);
        world.wait(200).restart().crash("tell-0-0");
        assert_eq!(world.variable("tell-0-1", "BERTH_OUTCOME"), Some(outcome));
        world.finish("tell-0-1").assert_says("job/j", &format!("{reason}: "));
    }
}

#[test]
fn finally_waits_for_stopping_pods_but_not_for_ever() {
    for (grace, seconds) in [(30, 30), (9999, 120)] {
        let template = format!("template: {{spec: {{terminationGracePeriodSeconds: {grace}}}}}");
        let mut world = job_with(&format!(
            "deadline: 10s, stages: [{{name: a, {template}}}, {{name: tell, finally: true}}]"
        ));
        assert_eq!(world.wait(seconds + 5).tasks(), ["a-0-0"]);
        assert!(world.wait(5).tasks().contains(&"tell-0-0".into()));
    }
}

#[test]
fn a_failed_finally_stage_fails_the_job_and_does_not_stop_another() {
    let mut world = job_with(
        "failFast: true, stages: [{name: a}, {name: f, finally: true, retries: 0}, {name: g, finally: true, needs: [{stage: f}]},
        {name: alarm, finally: true, when: \"env.BERTH_OUTCOME == 'Failed'\"}]",
    );
    assert_eq!(world.finish_all().crash("f-0-0").tasks(), ["g-0-0"]);
    assert_eq!(world.finish_all().stage_phases(), ["Succeeded", "Failed", "Succeeded", "Skipped"]);
    assert_eq!(world.phase("job/j"), "Failed");
}

#[test]
fn a_long_jobs_status_is_written_less_often_and_its_end_at_once() {
    let stages = (1..200).map(|own| format!("{{name: s{own}, needs: [{{stage: s{}}}]}}", own - 1));
    let mut world = job(&format!("{{name: s0}}, {}", stages.format(", ")));
    let mut versions = Vec::new();
    for stage in 0..200 {
        world.succeed(&world.task(&format!("s{stage}-0-0")));
        world.cluster.run_until(world.cluster.now + Duration::from_millis(300));
        versions.push(world.get("job/j")["metadata"]["resourceVersion"].to_string());
    }
    assert_eq!(world.phase("job/j"), "Succeeded");
    assert!((20..40).contains(&versions.iter().unique().count()));
}

#[test]
fn a_finally_stage_that_cannot_start_does_not_keep_a_job_with_a_deadline_open() {
    let mut world = job_with(
        "deadline: 10s, stages: [{name: a}, {name: tell, finally: true, resources: {requests: {cpu: 99}}}]",
    );
    assert_eq!(world.wait(3500).phase("job/j"), "Running");
    assert_eq!(world.wait(200).stage_phases(), ["Skipped", "Failed"]);
}

#[test]
fn a_one_to_one_edge_after_any_end_does_not_skip_when_its_parent_never_got_a_size() {
    let mut world = job("{name: list, retries: 0}, {name: work, tasksFrom: {stage: list}},
        {name: clean, needs: [{stage: work, edge: OneToOne, after: End}]}, {name: next, needs: [{stage: clean}]}");
    assert_eq!(
        world.crash("list-0-0").stage_phases(),
        ["Failed", "Skipped", "Succeeded", "Running"]
    );
}
