//! Deadlines, suspension, limits, back-off and retries.

use crate::jobs::job;
use crate::world::World;

fn with(controls: &str, stages: &str) -> World {
    let mut world = World::with_nodes(2, "cpu: 4");
    world.queue("default", "").job("j", &format!("{controls}, stages: [{stages}]")).settle();
    world
}

#[test]
fn a_deadline_ends_the_job_and_its_pods_even_across_a_restart() {
    let mut world = with("deadline: 1m", "{name: a}, {name: w, tasks: 2, gang: {}}");
    assert_eq!(world.wait(30).restart().wait(25).tasks().len(), 3);
    world.wait(5).assert_says("job/j", "DeadlineExceeded");
    assert_eq!((world.tasks().len(), world.cpu_used("default")), (0, "0"));
}

#[test]
fn a_suspended_job_holds_nothing_keeps_its_progress_and_stops_its_clock() {
    let mut world =
        with("deadline: 1m", "{name: a, tasks: 2, retries: 0}, {name: w, gang: {}, retries: 0}");
    world.finish("a-0-0").patch("job/j", "spec: {suspend: true}").wait(600);
    assert_eq!((world.phase("job/j"), world.cpu_used("default")), ("Suspended", "0"));
    assert_eq!(
        world.restart().patch("job/j", "spec: {suspend: false}").settle().tasks(),
        ["a-1-1", "w-0-1"]
    );
}

#[test]
fn max_parallelism_may_be_raised_and_a_larger_gang_runs_by_itself() {
    let mut world = with(
        "maxParallelism: 1",
        "{name: a, tasks: 2}, {name: w, tasks: 3, gang: {}, needs: [{stage: a}]}",
    );
    assert_eq!(world.tasks().len(), 1);
    assert_eq!(world.patch("job/j", "spec: {maxParallelism: 2}").settle().tasks().len(), 2);
    assert_eq!(world.finish("a-0-0").finish("a-1-0").tasks().len(), 3);
}

#[test]
fn fail_fast_stops_the_other_branches() {
    let mut world = with("failFast: true", "{name: a, retries: 0}, {name: other}");
    assert_eq!((world.crash("a-0-0").tasks().len(), world.phase("job/j")), (0, "Failed"));
}

#[test]
fn a_finished_job_is_deleted_after_its_time_to_live() {
    let mut world = with("ttlAfterFinished: 1m", "{name: a}");
    assert_eq!(world.wait(600).finish("a-0-0").restart().wait(50).phase("job/j"), "Succeeded");
    assert!(world.wait(10).get("job/j").is_null());
}

#[test]
fn a_template_wins_over_the_jobs_variables_and_those_over_the_gangs() {
    let own = "template: {spec: {containers: [{name: main, env: [{name: DAY, value: own}]}]}}";
    let world = with(
        "env: [{name: DAY, value: job}, {name: MASTER_PORT, value: '1'}]",
        &format!("{{name: a, gang: {{}}}}, {{name: b, {own}}}"),
    );
    let values = [("a-0-0", "DAY"), ("a-0-0", "MASTER_PORT"), ("b-0-0", "DAY")]
        .map(|(task, name)| world.variable(task, name));
    assert_eq!(values, ["job", "1", "own"].map(Some));
}

#[test]
fn each_retry_waits_twice_as_long() {
    let mut world = job("{name: a, retries: 9}");
    for (attempt, pause) in [1, 2, 4, 8].into_iter().enumerate() {
        assert!(
            world.fail(&world.task(&format!("a-0-{attempt}"))).wait(pause - 1).tasks().is_empty()
        );
        assert_eq!(world.wait(1).tasks().len(), 1);
    }
}

#[test]
fn a_retry_runs_what_failed_or_was_skipped_with_all_its_retries_and_keeps_the_rest() {
    let mut world = job("{name: a, tasks: 2, retries: 1}, {name: b, needs: [{stage: a}]}");
    world.finish_with("a-0-0", "kept").crash("a-1-0").crash("a-1-1");
    assert_eq!(world.phase("job/j"), "Failed");
    world.patch("job/j", "metadata: {annotations: {berth.dev/retry: '1'}}").settle().restart();
    assert_eq!(world.crash("a-1-2").finish("a-1-3").inputs_of("b-0-0")["a/0"], "kept");
    assert_eq!(world.finish("b-0-0").phase("job/j"), "Succeeded");
}
