//! A queue's `defaultRuntime` and `maxRuntime`.

use berth::control::{Outcome, Write};
use serde_json::Value;

use crate::batch_jobs::in_gang;
use crate::world::World;

fn with_run_times(spec: &str) -> World {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.queue("default", spec);
    world
}

fn deadline<'a>(world: &'a World, pod: &str) -> &'a Value {
    &world.get(pod)["spec"]["activeDeadlineSeconds"]
}

#[test]
fn a_finite_pod_gets_the_default_and_is_stopped_at_it() {
    let mut world = with_run_times("defaultRuntime: 1h, maxRuntime: 4h");
    world.pod("plain", "cpu: 1").pod_with(
        "stated",
        "cpu: 1",
        "spec: {activeDeadlineSeconds: 7200}",
    );
    world.pod_with("service", "cpu: 1", "spec: {restartPolicy: Always}").wait(3599);
    assert_eq!(world.running(""), ["plain", "service", "stated"]);
    assert_eq!(world.wait(2).running(""), ["service", "stated"]);
    assert_eq!(world.status("plain")["reason"], "DeadlineExceeded");
}

#[test]
fn the_start_of_what_waits_is_promised() {
    let mut world = with_run_times("maxRuntime: 1h");
    let start = world.cluster.now;
    world
        .pod("lone", "cpu: 1")
        .gang_of_pods("pods", 2, "cpu: 500m", "")
        .gang("written", 2, "")
        .settle();
    world.gang("next", 4, "").settle();
    let promised = world.status("group/next")["promisedStart"].as_str().unwrap();
    assert_eq!(
        berth::translate::objects::parse_time(promised).unwrap().since(start).as_secs(),
        3600
    );
    assert_eq!(world.wait(3600).running("").len(), 4);
    assert_eq!((world.phase("group/written"), world.running("next").len()), ("Finished", 4));
}

#[test]
fn work_that_asks_for_more_waits_until_the_queue_allows_it() {
    let mut world = with_run_times("parent: top");
    world.queue("top", "maxRuntime: 1h").pod_with(
        "pod",
        "cpu: 1",
        "spec: {activeDeadlineSeconds: 7200}",
    );
    world.gang("written", 1, "maxRuntime: 2h").batch_job("job", "activeDeadlineSeconds: 7200", "");
    world.gang_of_pods("pods", 2, "cpu: 500m", "spec: {activeDeadlineSeconds: 7200}").settle();
    assert!(world.running("").is_empty());
    for name in ["pod", "group/written", "job-0", "pods0"] {
        world.assert_says(
            name,
            "RuntimeTooLong: It asks to run for 2h, and queue top has a maxRuntime of 1h",
        );
    }
    assert_eq!(world.patch("queue/top", "spec: {maxRuntime: 2h}").settle().running("").len(), 5);
}

#[test]
fn a_job_that_states_a_deadline_is_not_cut_short_by_the_default() {
    let mut world = with_run_times("defaultRuntime: 1h");
    world.batch_job("lone", "activeDeadlineSeconds: 7200", "");
    world.batch_job(
        "gang",
        "activeDeadlineSeconds: 7200, parallelism: 2, completions: 2",
        &in_gang("g", 2),
    );
    assert_eq!(world.wait(7000).running("").len(), 3);
}

#[test]
fn a_task_gets_the_default_unless_its_stage_has_a_max_runtime() {
    let mut world = with_run_times("defaultRuntime: 1h");
    world
        .job("j", "stages: [{name: a}, {name: b, maxRuntime: 2h}, {name: c, tasks: 2, gang: {}}]")
        .settle();
    let deadlines: Vec<_> =
        world.running("").iter().map(|pod| deadline(&world, pod).as_u64()).collect();
    assert_eq!(deadlines, [3600, 7200, 3600, 3600].map(Some));
}

#[test]
fn a_reservation_keeps_the_run_time_that_it_began_with() {
    let mut world = with_run_times("");
    world.gang("before", 1, "").settle().patch("queue/default", "spec: {maxRuntime: 1h}");
    world
        .gang("after", 1, "maxRuntime: 30m")
        .settle()
        .patch("group/after", "spec: {maxRuntime: 9h}");
    world.patch("queue/default", "spec: {maxRuntime: 1m}").restart().wait(3500);
    assert_eq!(world.running(""), ["after-0", "before-0"]);
    assert_eq!(world.wait(200).running(""), ["before-0"]);
}

#[test]
fn a_group_of_services_has_no_run_time_whenever_they_come_but_its_finite_members_do() {
    for seconds in [0, 10] {
        let mut world = with_run_times("maxRuntime: 1h");
        world.group("g", "bundles: [{name: w, count: 2, resources: {cpu: 1}}]");
        if seconds > 0 {
            world.wait(seconds);
        }
        world.pod_with(
            "server",
            "cpu: 1",
            "metadata: {labels: {berth.dev/group: g}}, spec: {restartPolicy: Always}",
        );
        world.settle().member("finite", "cpu: 1", "g").settle().restart();
        assert_eq!(world.wait(7200).running(""), ["server"]);
    }
}

#[test]
fn an_admitted_job_that_asks_for_more_reserves_nothing() {
    let mut world = with_run_times("maxRuntime: 1h");
    world.admitted_job("j", 2, "").patch("batch/j", "spec: {activeDeadlineSeconds: 7200}").settle();
    world.assert_says("group/j", "RuntimeTooLong");
    assert_eq!(world.phase("group/j"), "Pending");
}

#[test]
fn a_task_that_starts_early_has_an_end_and_may_not_ask_for_more() {
    let mut world = with_run_times("defaultRuntime: 1h, maxRuntime: 2h");
    let early = |name: &str, rest: &str| {
        format!("{{name: {name}, needs: [{{stage: a, startAfterPercent: 50}}], {rest}}}")
    };
    let stages =
        [early("b", ""), early("c", "maxRuntime: 90m"), early("d", "maxRuntime: 3h")].join(", ");
    world.job("j", &format!("stages: [{{name: a, tasks: 2}}, {stages}]")).settle();
    world.succeed(&world.running("")[0]).settle();
    let deadlines: Vec<_> =
        world.running("").iter().map(|pod| deadline(&world, pod).as_u64()).collect();
    assert_eq!(deadlines, [3600, 3600, 7200].map(Some));
}

#[test]
fn a_pod_is_not_bound_without_its_deadline() {
    let mut world = with_run_times("maxRuntime: 1h");
    world.refuse(
        |write| matches!(write, Write::Patch(..)),
        Outcome::Refused("a webhook objects".into()),
    );
    world
        .pod("p", "cpu: 1")
        .settle()
        .assert_says("p", "refused its queue's deadline: a webhook objects");
    assert_eq!(world.allow_writes().wait(15).running(""), ["p"]);
    assert_eq!(deadline(&world, "p"), 3600);
}

#[test]
fn a_default_beyond_the_maximum_is_invalid() {
    with_run_times("defaultRuntime: 2h, maxRuntime: 1h")
        .settle()
        .assert_says("queue/default", "spec.defaultRuntime");
}
