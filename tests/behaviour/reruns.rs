//! Edits of a job that is at rest, and retries from a stage.

use berth::control::{Outcome, Write};
use berth::translate::objects::Kind;
use itertools::Itertools;
use serde_json::json;

use crate::jobs::job;
use crate::pipelines::job_with;
use crate::world::{World, locate};

impl World {
    fn retry(&mut self, request: &str) -> &mut Self {
        self.patch("job/j", &format!("metadata: {{annotations: {{berth.dev/retry: '{request}'}}}}"))
            .settle()
    }

    fn edit_second_template(&mut self, field: &str, value: &str) -> &mut Self {
        let (kind, key) = locate("job/j");
        self.cluster.store.edit(kind, &key, |job| {
            job["spec"]["stages"][1]["template"]["spec"][field] = json!(value)
        });
        self.settle()
    }
}

const CHAIN: &str =
    "{name: a}, {name: b, retries: 0, needs: [{stage: a}]}, {name: c, needs: [{stage: b}]}";

#[test]
fn a_retry_from_a_stage_runs_it_and_its_descendants_again_even_after_success() {
    let mut world = job(&format!("{CHAIN}, {{name: other}}, {{name: tell, finally: true}}"));
    world.finish_all().finish_with("b-0-0", "old").settle().finish_all().finish_all();
    assert_eq!(world.retry("1").retry("2,from=x").phase("job/j"), "Succeeded");
    assert!(world.events("job/j").contains(&"InvalidAnnotation"));
    assert_eq!(world.retry("3,from=b").restart().settle().tasks(), ["b-0-1"]);
    assert_eq!(world.finish_with("b-0-1", "new").settle().inputs_of("c-0-1")["b/0"], "new");
    assert!(world.cluster.store.list(Kind::ConfigMap).all(|map| map["data"]["0"] != "old"));
    assert_eq!(world.finish_all().tasks(), ["tell-0-1"]);
    assert_eq!(world.finish_all().restart().settle().phase("job/j"), "Succeeded");
}

#[test]
fn a_fan_out_that_starts_over_has_only_its_new_items_and_results() {
    let mut world = job(
        "{name: list}, {name: work, tasksFrom: {stage: list}}, {name: sum, needs: [{stage: work}]}",
    );
    world.finish_with("list-0-0", "[1, 2, 3]").settle().finish_all().finish_all();
    world.retry("1,from=list").finish_with("list-0-1", "[9]").settle();
    assert_eq!(world.restart().settle().items(), ["9"]);
    assert_eq!(
        world.finish_all().inputs_of("sum-0-1").into_keys().collect_vec(),
        ["work/0", "work/0.node"]
    );
}

#[test]
fn a_stage_that_starts_over_gets_a_new_checkpoint_folder_and_a_plain_retry_does_not() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world
        .bound_claim("c")
        .job("j", "stages: [{name: t, retries: 0, checkpoint: {claimName: c}}]")
        .settle();
    world.crash("t-0-0").retry("1").finish_all().retry("2,from=t");
    let [first, resumed, fresh] =
        ["t-0-0", "t-0-1", "t-0-2"].map(|task| world.mounts(task)["/berth/checkpoint"]);
    assert!(first == resumed && resumed != fresh);
}

#[test]
fn a_plain_retry_keeps_tolerated_failures_and_runs_finally_again() {
    let mut world = job(
        "{name: a, tasks: 2, retries: 0, toleratedFailures: 1}, {name: b, retries: 0, needs: [{stage: a}]}, {name: tell, finally: true}",
    );
    world.crash("a-0-0").finish_all().crash("b-0-0").finish_all();
    assert_eq!(world.retry("1").tasks(), ["b-0-1"]);
    assert_eq!(world.finish_all().variable("tell-0-1", "BERTH_OUTCOME"), Some("Succeeded"));
}

#[test]
fn new_pods_follow_an_edit_of_a_failed_or_suspended_job() {
    let mut world = job(CHAIN);
    world
        .finish_all()
        .crash("b-0-0")
        .patch("job/j", "spec: {env: [{name: X, value: mended}]}")
        .settle();
    assert_eq!(world.phase("job/j"), "Failed");
    assert_eq!(world.retry("1").variable("b-0-1", "X"), Some("mended"));
    world
        .patch("job/j", "spec: {suspend: true}")
        .settle()
        .edit_second_template("serviceAccountName", "other");
    world.patch("job/j", "spec: {suspend: false}").settle();
    assert_eq!(world.get(&world.task("b-0-2"))["spec"]["serviceAccountName"], "other");
}

#[test]
fn a_wrong_edit_loses_nothing_that_has_succeeded() {
    let is_wrong = |write: &Write| matches!(write, Write::Create { object, .. } if object["spec"]["dnsPolicy"] == "x");
    for (field, wrong, right) in
        [("restartPolicy", "Always", "Never"), ("dnsPolicy", "x", "Default")]
    {
        let mut world = job(CHAIN);
        world.refuse(is_wrong, Outcome::Invalid("dnsPolicy".into())).finish_all().crash("b-0-0");
        world.delete(&world.task("a-0-0")).edit_second_template(field, wrong).retry("1");
        world.assert_says("job/j", "InvalidSpec");
        assert_eq!(
            world.restart().edit_second_template(field, right).retry("2").tasks(),
            ["b-0-1"]
        );
    }
}

#[test]
fn a_job_that_was_invalid_from_the_start_runs_once_it_is_mended() {
    let mut world =
        job_with("stages: [{name: a}, {name: b, template: {spec: {restartPolicy: Always}}}]");
    assert_eq!(
        world.edit_second_template("restartPolicy", "Never").retry("1").tasks(),
        ["a-0-0", "b-0-0"]
    );
}

#[test]
fn a_plain_retry_does_not_keep_what_was_made_from_the_failure() {
    let mut world = job("{name: a, retries: 0}, {name: report, needs: [{stage: a, after: End}]}, {name: send, needs: [{stage: report}]},
        {name: never, when: 'false'}, {name: join, needs: [{stage: never, after: End}]}");
    world.crash("a-0-0").finish_all().finish_all();
    assert_eq!(world.retry("1").tasks(), ["a-0-1"]);
    assert_eq!(world.finish_all().tasks(), ["report-0-1"]);
    assert_eq!(world.finish_all().tasks(), ["send-0-1"]);
}

#[test]
fn a_wrong_edit_of_a_job_that_has_succeeded_is_found_too() {
    let mut world = job("{name: a}, {name: b}");
    let is_wrong = |write: &Write| matches!(write, Write::Create { object, .. } if object["spec"]["dnsPolicy"] == "x");
    world.refuse(is_wrong, Outcome::Invalid("dnsPolicy".into())).finish_all();
    world
        .edit_second_template("dnsPolicy", "x")
        .retry("1,from=b")
        .assert_says("job/j", "InvalidSpec");
}

#[test]
fn a_wrong_condition_can_be_mended() {
    let mut world =
        job("{name: a}, {name: b, needs: [{stage: a}], when: 'json(results.a[0]).accuracy > 0.9'}");
    assert_eq!(world.finish_with("a-0-0", r#"{"acc": 1}"#).settle().phase("job/j"), "Failed");
    let (kind, key) = locate("job/j");
    world.cluster.store.edit(kind, &key, |job| {
        job["spec"]["stages"][1]["when"] = json!("json(results.a[0]).acc > 0.9")
    });
    assert_eq!(world.retry("1").tasks(), ["b-0-0"]);
}

#[test]
fn a_pod_that_outlives_its_fan_out_is_deleted() {
    let mut world = job_with(
        "failFast: true, stages: [{name: list}, {name: work, retries: 0, tasksFrom: {stage: list}}]",
    );
    world.finish_with("list-0-0", "[1, 2]").settle();
    world.refuse(|write| matches!(write, Write::Delete(_)), Outcome::Unknown("timeout".into()));
    world.crash("work-0-0").retry("1,from=list");
    assert_eq!(world.allow_writes().wait(20).tasks(), ["list-0-1"]);
}

#[test]
fn an_edit_does_not_lose_a_retry_that_has_yet_to_be_recorded() {
    let mut world = job(CHAIN);
    world
        .finish_all()
        .crash("b-0-0")
        .refuse(|write| matches!(write, Write::Status(..)), Outcome::Unknown("timeout".into()));
    world.retry("1").edit_second_template("serviceAccountName", "other");
    assert_eq!(world.allow_writes().wait(20).tasks(), ["b-0-1"]);
}
