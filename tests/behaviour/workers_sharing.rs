//! Workers beside other work: they never hoard, and lose nothing when they give way.

use std::time::Duration;

use crate::why::lines;
use crate::workers::{job_of, sized_stage, stage};
use crate::world::{World, in_queue};

/// Four workers fill the only node with tasks of 5 s, and want more.
fn full_of_workers(queue_spec: &str) -> World {
    let mut world = World::with_nodes(1, "cpu: 4");
    let stages = job_of(&[stage("5s", 8, "name: a, tasks: 20000, retries: 0")]);
    world.queue("stream", queue_spec).job("j", &format!("queue: stream, {stages}")).wait(12);
    assert_eq!(world.running("j").len(), 4);
    world
}

impl World {
    #[track_caller]
    fn assert_no_task_was_stopped(&mut self) {
        assert!(self.started().iter().all(|task| task.ends_with("#0")));
    }
}

#[test]
fn idle_worker_ends_after_its_idle_timeout() {
    let mut world = World::with_nodes(1, "cpu: 4");
    let stages = [
        stage("1s", 1, "name: a"),
        "{name: b}".into(),
        stage("1s", 1, "name: c, needs: [{stage: b}]"),
    ];
    world.job("j", &job_of(&stages)).wait(10);
    assert_eq!(world.running(&world.worker(0)).len(), 1);
    world.wait(2);
    assert_eq!(world.phase(&world.worker(0)), "Succeeded");
}

#[test]
fn idle_worker_ends_at_once_for_an_earmark() {
    let mut world = World::with_nodes(1, "cpu: 3");
    let stages = [
        stage("1s", 2, "name: a, tasks: 2"),
        "{name: b}".into(),
        stage("1s", 1, "name: c, needs: [{stage: b}]"),
    ];
    world.job("j", &job_of(&stages)).settle().pod("other", "cpu: 1").wait(1);
    assert_eq!(world.node_of("other"), Some("n0"));
    assert_eq!(world.running(&world.task("worker")).len(), 1, "only as many end as must");
}

#[test]
fn idle_worker_ends_at_once_for_an_ancestor_although_other_work_has_the_earmark() {
    let mut world = World::with_nodes(2, "cpu: 2");
    world.pod_with("long", "cpu: 2", "spec: {activeDeadlineSeconds: 600}").settle();
    let stages = [
        stage("2s", 1, "name: a"),
        "{name: b, needs: [{stage: a}], resources: {requests: {cpu: 2}}}".into(),
        stage("1s", 1, "name: c, needs: [{stage: b}]"),
    ];
    world.job("j", &job_of(&stages)).wait(1).pod("older", "cpu: 2").wait(3);
    assert_eq!(world.phase(&world.worker(0)), "Succeeded");
}

#[test]
fn workers_are_not_replaced_by_their_own_waiting_fellows() {
    let mut world = full_of_workers("");
    assert_eq!(world.wait(300).workers_made(), 8);
}

#[test]
fn stream_of_tasks_does_not_starve_a_gang() {
    let mut world = full_of_workers("");
    world.gang("g", 4, "queue: stream").wait(30);
    assert_eq!(world.running("g-").len(), 4);
    world.assert_no_task_was_stopped();
}

#[test]
fn guaranteed_gang_starts_when_the_present_tasks_end() {
    let mut world = full_of_workers("");
    world.queue("owner", "quotas: [{partition: default, guaranteed: {cpu: 4}}]");
    assert!(world.gang("g", 4, "queue: owner").wait(2).running("g-").is_empty());
    assert_eq!(world.wait(2).running("g-").len(), 4);
    assert_eq!(world.preempted().len(), 4);
    world.assert_no_task_was_stopped();
}

#[test]
fn long_task_delays_a_guarantee_by_the_longest_grace_at_most() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world.queue("owner", "quotas: [{partition: default, guaranteed: {cpu: 1}}]");
    world.job("j", &job_of(&[stage("10h", 1, "name: a, retries: 0")])).settle();
    assert_eq!(world.pod_in("owed", "cpu: 1", "owner").wait(590).node_of("owed"), None);
    assert_eq!(world.wait(20).node_of("owed"), Some("n0"));
    assert_eq!(world.succeed("owed").settle().started(), ["a/0#0", "a/0#1"]);
}

#[test]
fn long_task_runs_on_if_its_preemptor_has_gone() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world.queue("owner", "quotas: [{partition: default, guaranteed: {cpu: 1}}]");
    world.job("j", &job_of(&[stage("1h", 1, "name: a")])).settle();
    world.pod_in("owed", "cpu: 1", "owner").wait(60).delete("owed");
    assert_eq!(world.wait(3600).started(), ["a/0#0"]);
    assert_eq!(world.phase("job/j"), "Succeeded");
}

#[test]
fn two_jobs_that_want_one_slot_both_finish() {
    let mut world = World::with_nodes(1, "cpu: 1");
    for name in ["j", "k"] {
        world.job(name, &job_of(&[stage("1s", 2, "name: a, tasks: 10")]));
    }
    world.wait(15);
    assert!(["job/j", "job/k"].iter().all(|job| world.status(job)["stages"][0]["succeeded"] != 0));
    assert_eq!(
        [world.wait(30).phase("job/j").to_owned(), world.phase("job/k").into()],
        ["Succeeded"; 2]
    );
}

#[test]
fn worker_takes_no_task_where_a_new_pod_could_not_start() {
    let changes: [fn(&mut World) -> &mut World; 4] = [
        |world| world.annotate("job/j", "berth.dev/hold: 'true'"),
        |world| world.patch("queue/stream", "spec: {state: Stopped}"),
        |world| world.patch("queue/stream", "spec: {limit: {cpu: 0}}"),
        |world| world.patch("node/n0", "spec: {unschedulable: true}"),
    ];
    for change in changes {
        let mut world = full_of_workers("");
        world.started();
        assert_eq!(change(&mut world).wait(10).started(), [""; 0]);
        assert!(world.running("j").is_empty());
    }
}

#[test]
fn workers_make_way_for_their_users_other_work() {
    let mut world = World::with_nodes(1, "cpu: 16");
    world.queue("q", "perUser: {limit: {cpu: 4}}");
    world
        .job("j", &format!("queue: q, {}", job_of(&[stage("5s", 8, "name: a, tasks: 20000")])))
        .wait(12);
    assert_eq!(
        world.pod_with("other", "cpu: 2", &in_queue("q")).wait(60).node_of("other"),
        Some("n0")
    );
}

#[test]
fn short_tasks_run_up_to_a_maintenance_window() {
    let mut world = World::with_nodes(1, "cpu: 4");
    let start = world.cluster.now + Duration::from_secs(100);
    world.annotate("node/n0", &format!("berth.dev/maintenance: '{start}/'"));
    world.job("j", &job_of(&[stage("10s", 1, "name: a, tasks: 99, maxRuntime: 15s")]));
    // The last starts by 55 s, since it may take 15 s and a grace period of 30 s.
    assert_eq!(world.wait(100).started().len(), 6);
    assert!(world.running("j").is_empty());
}

#[test]
fn queues_run_times_hold_for_each_task_and_not_for_its_worker() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.queue("q", "defaultRuntime: 10s, maxRuntime: 20s");
    let stages = [
        stage("8s", 1, "name: fits, tasks: 5"),
        stage("11s", 1, "name: overruns, retries: 0"),
        stage("1s", 1, "name: asks, maxRuntime: 1m"),
    ];
    world.job("j", &format!("queue: q, {}", job_of(&stages))).wait(70);
    world.assert_says("job/j", "5 of 7 tasks succeeded, 0 running. Tasks of stage asks wait.");
    assert_eq!(
        (world.workers_made(), &world.status("job/j")["stages"][1]["failed"]),
        (1, &1.into())
    );
}

#[test]
fn gang_is_promised_the_end_of_the_present_tasks() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world
        .job("j", &job_of(&[sized_stage("50s", 1, 4, "name: a, tasks: 99, maxRuntime: 60s")]))
        .wait(520);
    let promised = world.cluster.now + Duration::from_secs(71);
    world.gang("g", 4, "").wait(5).assert_says("group/g", &promised.to_string());
    assert_eq!(world.wait(30).running("g-").len(), 4);
}

/// The stages share their workers, and `long` has the longer path.
fn short_and_long() -> String {
    job_of(&[
        stage("10s", 2, "name: short, tasks: 4, maxRuntime: 15s"),
        stage("10h", 2, "name: long, maxRuntime: 11h"),
        "{name: last, needs: [{stage: long}]}".into(),
    ])
}

#[test]
fn backfilled_worker_takes_only_tasks_that_end_before_the_promised_start() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world.pod_with("first", "cpu: 1", "spec: {activeDeadlineSeconds: 600}").settle();
    world.gang("g", 2, "").wait(5).job("j", &short_and_long()).wait(100);
    assert_eq!(world.started(), ["short/0#0", "short/1#0", "short/2#0", "short/3#0"]);
    assert_eq!(world.succeed("first").settle().running("g-").len(), 2);
}

#[test]
fn worker_passes_over_a_task_that_would_run_into_a_maintenance_window() {
    let mut world = World::with_nodes(1, "cpu: 4");
    let start = world.cluster.now + Duration::from_secs(600);
    world.annotate("node/n0", &format!("berth.dev/maintenance: '{start}/'"));
    assert_eq!(world.job("j", &short_and_long()).wait(100).started().len(), 4);
    assert!(world.workers_made() <= 3, "{}", world.workers_made());
}

#[test]
fn worker_in_a_long_task_is_as_costly_a_victim_as_that_tasks_own_pod() {
    for (run_time, victim) in [("10h", "young"), ("30s", "worker-0")] {
        let mut world = World::with_nodes(1, "cpu: 2");
        world.queue("owner", "quotas: [{partition: default, guaranteed: {cpu: 1}}]");
        world.job("j", &job_of(&[stage(run_time, 1, "name: a, tasks: 999")])).wait(3000);
        world.pod("young", "cpu: 1").wait(300).pod_in("owed", "cpu: 1", "owner").wait(60);
        let preempted = world.preempted();
        assert!(matches!(&preempted[..], [only] if only.ends_with(victim)), "{preempted:?}");
    }
}

#[test]
fn missed_order_is_not_repeated_once_the_node_has_a_maintenance_window() {
    let mut world = World::with_nodes(1, "cpu: 4");
    let stages = [
        stage("0s", 1, "name: a"),
        "{name: b}".into(),
        stage("1h", 1, "name: c, needs: [{stage: b}]"),
    ];
    let now = world.job("j", &job_of(&stages)).wait(1).cluster.now;
    world.cluster.workers.hang_up_all(now + Duration::from_secs(3));
    world.succeed(&world.task("b-0-0")).wait(1);
    world.annotate(
        "node/n0",
        &format!("berth.dev/maintenance: '{}/'", now + Duration::from_secs(60)),
    );
    assert_eq!(world.wait(10).started(), ["a/0#0"]);
}

#[test]
fn worker_that_waits_for_a_fellows_port_does_not_keep_its_users_turn() {
    let mut world = World::with_nodes(1, "cpu: 16");
    let container = "{name: a, command: [a], ports: [{containerPort: 80, hostPort: 80}], resources: {requests: {cpu: 1}}}";
    let template = format!(
        "{{metadata: {{annotations: {{berth.dev/run-time: 5s}}}}, spec: {{containers: [{container}]}}}}"
    );
    let stage = format!("{{name: a, tasks: 20000, workers: {{max: 2}}, template: {template}}}");
    world
        .queue("q", "perUser: {limit: {cpu: 2}}")
        .job("j", &format!("queue: q, stages: [{stage}]"))
        .wait(12);
    assert_eq!(
        world.pod_with("other", "cpu: 1", &in_queue("q")).wait(60).node_of("other"),
        Some("n0")
    );
}

#[test]
fn why_names_the_workers_that_run_and_what_the_next_one_waits_for() {
    let said = lines(&full_of_workers(""), "job/j");
    for line in
        ["No CPU is free.", "Pods without a node: 4 of 8.", "It has 4 workers, running 4 tasks."]
    {
        assert!(said.contains(&line.into()), "{said:#?}");
    }
}
