//! Retries that last, gangs that keep crashing, and where a gang's time goes.

use serde_json::json;

use crate::batch_jobs::{URGENT, in_gang};
use crate::why::why;
use crate::world::World;

const KINDS_OF_STAGE: [&str; 2] = ["tasks: 1", "tasks: 2, gang: {}"];

fn running_stage(fields: &str) -> World {
    let mut world = World::with_nodes(2, "cpu: 1");
    world.job("j", &format!("stages: [{{name: w, {fields}}}]")).settle();
    world
}

#[test]
fn an_attempt_that_lasts_clears_the_count_of_failures() {
    for kind in KINDS_OF_STAGE {
        let mut world = running_stage(&format!("{kind}, retries: 1, retriesResetAfter: 1h"));
        for attempt in 0..5 {
            world.wait(1900).restart().wait(1900).crash(&format!("w-0-{attempt}"));
        }
        assert_eq!(world.wait(3000).phase("job/j"), "Running", "{kind}");
        assert_eq!(world.crash("w-0-5").phase("job/j"), "Failed", "{kind}");
    }
}

#[test]
fn an_attempt_that_runs_out_of_time_clears_nothing() {
    for kind in KINDS_OF_STAGE {
        let mut world =
            running_stage(&format!("{kind}, retries: 1, retriesResetAfter: 1h, maxRuntime: 2h"));
        assert_eq!(world.wait(5000).restart().wait(10_000).phase("job/j"), "Failed", "{kind}");
    }
}

#[test]
fn only_an_exit_code_that_is_listed_fails_a_task_at_once() {
    for kind in KINDS_OF_STAGE {
        let mut world = running_stage(&format!("{kind}, noRetryExitCodes: [2, 42]"));
        assert_eq!(world.exit_task("w-0-0", 1).settle().phase("job/j"), "Running");
        assert_eq!(world.exit_task("w-0-1", 42).settle().phase("job/j"), "Failed");
        world.assert_says("job/j", "code 42, which is one of its noRetryExitCodes");
    }
}

#[test]
fn a_listed_exit_code_is_forgiven_in_a_gang_that_has_lost_a_node() {
    let mut world = running_stage("tasks: 2, gang: {}, noRetryExitCodes: [42]");
    world.node("n2", "cpu: 1").set_ready("n1", false).exit_task("w-0-0", 42).wait(90);
    assert_eq!(["w-0-1", "w-1-1"].map(|task| world.place_of(task)), ["n0", "n2"]);
}

#[test]
fn a_gang_that_keeps_crashing_backs_off_and_does_not_preempt_anew() {
    let mut world = World::with_nodes(1, "cpu: 2");
    let template = format!("{}, {URGENT}", in_gang("g", 2));
    world.class("high", 9).pods("low", 2, "cpu: 1", "").settle();
    world.batch_job("j", "parallelism: 2, completions: 2, backoffLimit: 99", &template);
    for round in 0..40 {
        for pod in world.wait(20).running("j") {
            world.exit(&pod, 1, "Error");
        }
        // Other work takes whatever the gang leaves.
        if world.wait(10).running("").is_empty() {
            world.pods(&format!("low{round}-"), 2, "cpu: 1", "");
        }
    }
    assert!(world.preempted().len() <= 6, "{:?}", world.preempted());
}

#[test]
fn a_gang_that_its_operator_makes_anew_after_each_crash_waits_ever_longer() {
    let mut world = World::with_nodes(1, "cpu: 2");
    let run = |world: &mut World, name: &str| {
        let pod = format!(
            "{}, {URGENT}",
            in_gang("g", 2).replace("labels: {", "labels: {jobset.sigs.k8s.io/jobset-name: s, ")
        );
        world.pods(name, 2, "cpu: 1", &pod).settle().running(name).len()
    };
    let crash = |world: &mut World, name: &str| {
        world.exit(&format!("{name}0"), 1, "Error").wait(1).delete(&format!("{name}1")).wait(1);
    };
    world.class("high", 9);
    for name in ["a", "b"] {
        assert_eq!(run(&mut world, name), 2);
        crash(&mut world, name);
    }
    assert_eq!(run(&mut world, "c"), 0);
    world.delete("a0").delete("b0").restart().wait(1).assert_says("c0", "CrashBackOff");
    assert_eq!(why(&world, "c0").reason.as_deref(), Some("CrashBackOff"));
    world.pod("low", "cpu: 2").wait(60).assert_says("c0", "so it evicts nobody before");
    assert_eq!(world.running(""), ["low"]);
    assert_eq!(world.wait(600).running(""), ["c0", "c1"]);
}

#[test]
fn a_gang_stage_accounts_for_its_time_across_restarts() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world
        .create("volume/v", json!({}))
        .create("claim/saves", json!({"spec": {"volumeName": "v"}, "status": {"phase": "Bound"}}));
    let checkpoint = "checkpoint: {claimName: saves, interval: 10m}";
    world.job("j", &format!("stages: [{{name: w, tasks: 2, gang: {{}}, {checkpoint}}}]")).wait(100);
    world.node("n1", "cpu: 1").wait(700).restart().wait(800).exit_task("w-0-0", 1).wait(201);
    world.succeed_all("j");
    assert_eq!(
        world.status("job/j")["stages"][0]["time"],
        json!({"waitingSeconds": 101, "runningSeconds": 1700, "lostSeconds": 300})
    );
}

impl World {
    fn exit_task(&mut self, task: &str, code: i32) -> &mut Self {
        self.exit(&self.task(task), code, "Error")
    }
}
