//! Workers and their own job: which tasks they run, and what becomes of those when something breaks.

use std::time::Duration;

use berth::control::{Caller, Outcome, Write};
use berth::sim::fields::{is_worker, key_of, uid_of};
use berth::translate::objects::Kind;
use berth::translate::workers::protocol::{Call, End, Report, TaskAttempt};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::world::{World, is_new_pod, locate};

/// A stage whose tasks each take so long in a worker. `rest` has at least its name.
pub fn stage(run_time: &str, max: usize, rest: &str) -> String {
    sized_stage(run_time, max, 1, rest)
}

pub fn sized_stage(run_time: &str, max: usize, cpu: usize, rest: &str) -> String {
    let container =
        format!("{{name: main, command: [run], resources: {{requests: {{cpu: {cpu}}}}}}}");
    let metadata =
        format!("{{annotations: {{berth.dev/run-time: {run_time}, berth.dev/result: done}}}}");
    format!(
        "{{workers: {{max: {max}}}, template: {{metadata: {metadata}, spec: {{containers: [{container}]}}}}, {rest}}}"
    )
}

pub fn job_of(stages: &[String]) -> String {
    format!("stages: [{}]", stages.join(", "))
}

impl World {
    /// The pod of one of job j's workers.
    pub fn worker(&self, number: usize) -> String {
        self.task(&format!("worker-{number}"))
    }

    /// How many workers' pods there are, also those that have ended.
    pub fn workers_made(&self) -> usize {
        self.cluster.store.list(Kind::Pod).filter(|pod| is_worker(pod)).count()
    }

    /// The attempts that have started in workers since the last call.
    pub fn started(&mut self) -> Vec<String> {
        self.started_on().into_iter().map(|(task, _)| task).collect()
    }

    /// The same, each with its node.
    fn started_on(&mut self) -> Vec<(String, String)> {
        let starts = self.cluster.workers.take_events().into_iter().filter(|own| own.end.is_none());
        starts
            .map(|own| {
                (
                    own.assignment.task.name(),
                    own.worker["spec"]["nodeName"].as_str().unwrap().into(),
                )
            })
            .collect()
    }

    fn end_task_in(&mut self, worker: usize, end: End) -> &mut Self {
        let uid = self.uid(&self.worker(worker)).to_owned();
        self.cluster.workers.end_task(&uid, end, self.cluster.now);
        self.settle()
    }

    fn remove_worker(&mut self, number: usize) -> &mut Self {
        let (kind, key) = locate(&self.worker(number));
        self.cluster.store.remove(kind, &key);
        self
    }

    fn end_worker(&mut self, number: usize, terminated: &str) -> &mut Self {
        let containers =
            format!("containerStatuses: [{{name: main, state: {{terminated: {{{terminated}}}}}}}]");
        self.patch(&self.worker(number), &format!("status: {{phase: Failed, {containers}}}"))
    }

    fn first_stage(&self) -> &Value {
        &self.status("job/j")["stages"][0]
    }

    /// Has a pod report a success in the name of a job. Returns whether the call is taken.
    fn claim_success(
        &mut self,
        pod: &str,
        job: &str,
        (stage, index, attempt): (&str, usize, u32),
    ) -> bool {
        let caller = Caller { pod: key_of(self.get(pod)), uid: uid_of(self.get(pod)).into() };
        let task = TaskAttempt { stage: stage.into(), index, attempt, failures: 0 };
        let reports =
            vec![Report { task, ran: Duration::ZERO, end: End::Succeeded("forged".into()) }];
        let call = Call {
            job: self.uid(job).into(),
            serial: 99,
            reports,
            has_all_reports: true,
            ..Call::default()
        };
        self.cluster.call_as(&caller, call)
    }
}

#[test]
fn many_tasks_run_in_a_few_pods_with_few_writes() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.job("j", &job_of(&[stage("5ms", 4, "name: a, tasks: 5000")])).wait(10);
    assert_eq!((world.phase("job/j"), world.workers_made()), ("Succeeded", 4));
    assert_eq!(world.started().into_iter().unique().count(), 5000);
    assert!(world.cluster.writes < 500, "{} writes", world.cluster.writes);
    assert!(world.running("j").is_empty());
}

#[test]
fn workers_are_made_only_as_tasks_wait() {
    let mut world = World::with_nodes(1, "cpu: 8");
    let stages = [
        stage("1m", 8, "name: a, tasks: 2"),
        stage("1m", 8, "name: b, tasks: 5, needs: [{stage: a}]"),
    ];
    world.job("j", &job_of(&stages)).settle();
    assert_eq!(world.workers_made(), 2);
    assert_eq!(world.wait(60).workers_made(), 5);
}

#[test]
fn worker_goes_on_to_a_stage_with_another_command_but_not_to_a_larger_one() {
    let mut world = World::with_nodes(1, "cpu: 8");
    let stages = [
        stage("1s", 1, "name: a"),
        stage("1s", 1, "name: b, command: [other], maxRuntime: 1m, needs: [{stage: a}]"),
        sized_stage("1s", 1, 2, "name: c, needs: [{stage: b}]"),
    ];
    world.job("j", &job_of(&stages)).wait(5);
    let events = world.cluster.workers.take_events().into_iter().filter(|own| own.end.is_none());
    let ran =
        events.map(|own| (own.assignment.command.join(" "), key_of(&own.worker).name.to_string()));
    let expected = [("run", 0), ("other", 0), ("run", 1)]
        .map(|(command, own)| (command.into(), world.worker(own)));
    assert_eq!(ran.collect_vec(), expected);
}

#[test]
fn longest_path_goes_first() {
    let mut world = World::with_nodes(1, "cpu: 8");
    let stages = [
        stage("1s", 1, "name: short, expectedRuntime: 5s"),
        stage("1s", 1, "name: first, expectedRuntime: 1s"),
        stage("1s", 1, "name: long, expectedRuntime: 9s, needs: [{stage: first}]"),
    ];
    assert_eq!(world.job("j", &job_of(&stages)).wait(5).started()[0], "first/0#0");
}

#[test]
fn worker_takes_the_tasks_whose_inputs_lie_on_its_node() {
    let mut world = World::with_nodes(2, "cpu: 1");
    let stages = [
        "{name: a, tasks: 2, output: {size: 1Gi}}".into(),
        stage("1s", 2, "name: warm, tasks: 2, needs: [{stage: a}]"),
        stage("1s", 2, "name: b, needs: [{stage: a, edge: OneToOne}, {stage: warm}]"),
    ];
    world.job("j", &job_of(&stages)).settle();
    let parents = ["a-0-0", "a-1-0"].map(|task| world.place_of(task).to_owned());
    // The first worker gets the second task's node.
    world.succeed(&world.task("a-0-0"));
    world.succeed(&world.task("a-1-0"));
    world.pod_with("block", "cpu: 1", &format!("spec: {{nodeName: {}}}", parents[0])).wait(0);
    world.succeed("block").wait(10);
    let ran = world.started_on().into_iter().filter(|(task, _)| task.starts_with('b')).sorted();
    assert_eq!(ran.map(|(_, node)| node).collect_vec(), parents);
    assert_eq!(world.node_of(&world.worker(0)), Some(&*parents[1]));
}

#[test]
fn spread_tasks_run_on_different_nodes_however_short() {
    let mut world = World::with_nodes(3, "cpu: 8");
    world.job("j", &job_of(&[stage("0s", 3, "name: a, tasks: 3, placement: Spread")])).settle();
    assert_eq!(
        world.started_on().into_iter().map(|(_, node)| node).sorted().collect_vec(),
        ["n0", "n1", "n2"]
    );
}

#[test]
fn max_parallelism_counts_tasks_in_workers() {
    let mut world = World::with_nodes(1, "cpu: 8");
    let stages = job_of(&[
        stage("1m", 4, "name: a, tasks: 9"),
        "{name: b, expectedRuntime: 1ms, tasks: 9}".into(),
    ]);
    world.job("j", &format!("maxParallelism: 3, {stages}")).settle();
    assert_eq!(world.running("j").len(), 3);
}

#[test]
fn consumer_starts_only_once_its_input_is_stored() {
    let mut world = World::with_nodes(1, "cpu: 8");
    let is_a_record = |write: &Write| matches!(write, Write::Create { kind: Kind::ConfigMap, .. });
    world.refuse(is_a_record, Outcome::Refused("exceeded quota".into()));
    world.job(
        "j",
        &job_of(&[stage("1s", 1, "name: a"), stage("1s", 1, "name: b, needs: [{stage: a}]")]),
    );
    assert_eq!(world.wait(5).started(), ["a/0#0"]);
    let events = world.allow_writes().wait(20).cluster.workers.take_events();
    let input = &events[0].assignment.inputs[0].tasks.as_ref().unwrap()[0];
    assert_eq!((&*input.result, &*input.node), ("done", "n0"));
}

#[test]
fn inputs_that_all_tasks_read_are_sent_to_a_worker_once() {
    let mut world = World::with_nodes(1, "cpu: 8");
    let stages = [
        stage("0s", 1, "name: a, tasks: 50"),
        stage("0s", 1, "name: b, tasks: 3, needs: [{stage: a}]"),
    ];
    let events = world.job("j", &job_of(&stages)).settle().cluster.workers.take_events();
    let inputs =
        events.iter().filter(|own| own.end.is_none()).flat_map(|own| &own.assignment.inputs);
    assert_eq!(
        inputs.map(|own| own.tasks.as_ref().map(Vec::len)).collect_vec(),
        [Some(50), None, None]
    );
}

#[test]
fn failed_task_leaves_the_inputs_in_its_worker() {
    let mut world = World::with_nodes(1, "cpu: 8");
    let stages =
        [stage("0s", 1, "name: a"), stage("1h", 1, "name: b, tasks: 2, needs: [{stage: a}]")];
    world.job("j", &job_of(&stages)).settle().started();
    let events = world.end_task_in(0, End::Exited(1)).cluster.workers.take_events();
    assert_eq!(events.last().unwrap().assignment.inputs[0].tasks, None);
}

#[test]
fn failed_tasks_are_retried_before_the_rest_of_a_large_stage() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.job("j", &job_of(&[stage("1h", 1, "name: a, tasks: 1000")])).settle();
    (0..30).for_each(|_| _ = world.end_task_in(0, End::Exited(1)));
    let started = world.wait(60).end_task_in(0, End::Exited(1)).wait(5).started();
    assert_eq!(started.last().unwrap(), "a/0#1");
}

#[test]
fn workers_that_cannot_start_beside_one_that_runs_cost_one_task_each() {
    let mut world = World::with_nodes(1, "cpu: 64");
    world.job("j", &job_of(&[stage("1s", 1, "name: a, tasks: 5000, retries: 0")])).wait(2);
    let wider = job_of(&[stage("1s", 13, "name: a, tasks: 5000, retries: 0")]);
    world.cluster.kubelets.set_startup(Duration::from_secs(3600));
    world.patch("job/j", &format!("spec: {{{wider}}}")).settle();
    (1..13).for_each(|number| _ = world.end_worker(number, "exitCode: 1"));
    (13..16).for_each(|number| _ = world.wait(2).end_worker(number, "exitCode: 1"));
    assert_eq!(world.wait(2).first_stage()["failed"], 15);
}

#[test]
fn worker_that_is_lost_with_the_leader_leaves_a_large_stages_files_easy_to_mount() {
    let mut world = World::with_nodes(1, "cpu: 8");
    let stages =
        [stage("10ms", 2, "name: a, tasks: 4000"), "{name: b, needs: [{stage: a}]}".into()];
    world
        .bound_claim("w")
        .job("j", &format!("workspace: {{claimName: w}}, {}", job_of(&stages)))
        .wait(10);
    let started = world.remove_worker(0).restart().wait(60).started();
    assert!(started.len() >= 4000 && started.iter().all_unique());
    assert_eq!(world.running(&world.task("b")).len(), 1);
}

#[test]
fn list_for_a_fan_out_may_be_as_large_as_the_stage_allows() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.job(
        "j",
        &job_of(&[stage("1h", 1, "name: a"), stage("0s", 2, "name: b, tasksFrom: {stage: a}")]),
    );
    world
        .settle()
        .end_task_in(0, End::Succeeded(json!(vec!["x".repeat(98); 1000]).to_string()))
        .wait(5);
    world.assert_says("job/j", "1001 of 1001 tasks succeeded");

    let mut world = World::with_nodes(1, "cpu: 8");
    world.job("j", &job_of(&[stage("1h", 1, "name: a")])).settle();
    world
        .end_task_in(0, End::Succeeded("x".repeat((512 << 10) + 1)))
        .assert_says("job/j", "limit of 512 KiB");
}

#[test]
fn failed_task_uses_a_retry_and_a_fatal_code_uses_all() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world
        .job("j", &job_of(&[stage("1h", 1, "name: a, retries: 5, noRetryExitCodes: [3]")]))
        .settle();
    world.end_task_in(0, End::Exited(1));
    assert_eq!(
        world.first_stage()["attempts"],
        json!([{"attempt": 1, "failures": 1, "indexes": "0"}])
    );
    world.end_task_in(1, End::Exited(3)).assert_says("job/j", "its command exited with code 3");
    assert_eq!(world.phase("job/j"), "Failed");
}

#[test]
fn retry_goes_to_a_worker_on_another_node_if_there_is_one() {
    for (nodes, expected) in [(2, ["n0", "n1", "n0"]), (1, ["n0", "n0", "n0"])] {
        let mut world = World::with_nodes(nodes, "cpu: 8");
        world.job("j", &job_of(&[stage("1h", 1, "name: a")])).settle();
        world.end_task_in(0, End::Exited(1)).end_task_in(1, End::Exited(1)).settle();
        assert_eq!(world.started_on().into_iter().map(|(_, node)| node).collect_vec(), expected);
        assert_eq!(world.workers_made(), nodes + 1);
    }
}

#[test]
fn max_runtime_counts_for_each_task() {
    let mut world = World::with_nodes(1, "cpu: 8");
    let stages = [
        stage("8s", 1, "name: a, tasks: 3, maxRuntime: 10s"),
        stage("11s", 1, "name: b, maxRuntime: 10s, retries: 0"),
    ];
    world.job("j", &job_of(&stages)).wait(60).assert_says("job/j", "3 of 4 tasks succeeded");
    world.assert_says("job/j", "task 0 failed: it ran out of time");
}

#[test]
fn killed_task_runs_again_in_its_worker_and_uses_no_retry() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.job("j", &job_of(&[stage("10s", 1, "name: a, retries: 0")])).settle();
    assert_eq!(world.status("job/j")["workers"][0]["task"], "a/0#0");
    world.annotate(&world.worker(0), "berth.dev/kill: 'a/0#0'").wait(15);
    assert_eq!((world.started(), world.workers_made()), (vec!["a/0#0".into(), "a/0#1".into()], 1));
    assert_eq!(world.phase("job/j"), "Succeeded");
}

#[test]
fn suspension_stops_the_tasks_and_ends_the_workers() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.job("j", &job_of(&[stage("1m", 2, "name: a, tasks: 2, retries: 0")])).settle();
    assert!(world.patch("job/j", "spec: {suspend: true}").wait(35).running("j").is_empty());
    assert_eq!(world.patch("job/j", "spec: {suspend: false}").wait(65).phase("job/j"), "Succeeded");
}

#[test]
fn worker_from_before_an_edit_gets_no_more_tasks() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.job("j", &job_of(&[stage("10s", 1, "name: a, tasks: 2")])).settle();
    let (kind, key) = locate("job/j");
    world.cluster.store.edit(kind, &key, |job| job["spec"]["stages"][0]["image"] = json!("mended"));
    let events = world.restart().wait(30).cluster.workers.take_events();
    let images = events
        .iter()
        .filter(|own| own.end.is_none())
        .map(|own| own.worker["spec"]["containers"][0]["image"].clone());
    assert_eq!(images.collect_vec(), [Value::Null, json!("mended")]);
}

#[test]
fn restart_interrupts_no_task_and_repeats_none() {
    let mut world = World::with_nodes(1, "cpu: 8");
    let stages = [
        stage("130ms", 3, "name: a, tasks: 90"),
        stage("3s", 3, "name: b, tasks: 3, needs: [{stage: a}]"),
    ];
    world.job("j", &job_of(&stages));
    for _ in 0..40 {
        world.cluster.run_until(world.cluster.now + Duration::from_millis(370));
        world.restart();
    }
    let started = world.settle().started();
    assert_eq!((world.phase("job/j"), started.len(), world.workers_made()), ("Succeeded", 93, 3));
    assert!(started.iter().all(|task| task.ends_with("#0")), "{started:?}");
}

#[test]
fn lost_workers_task_runs_again_and_uses_no_retry() {
    let losses: [fn(&mut World) -> &mut World; 4] = [
        |world| world.remove_worker(0),
        |world| world.delete(&world.worker(0)),
        |world| world.end_worker(0, "exitCode: 137"),
        |world| world.set_ready("n0", false),
    ];
    for lose in losses {
        let mut world = World::with_nodes(3, "cpu: 8");
        world.job("j", &job_of(&[stage("100s", 1, "name: a, retries: 0")])).settle();
        assert_eq!(lose(&mut world).wait(300).started(), ["a/0#0", "a/0#1"]);
        assert_eq!(world.phase("job/j"), "Succeeded");
    }
}

#[test]
fn task_that_takes_its_worker_out_of_memory_has_failed() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.job("j", &job_of(&[stage("1h", 1, "name: a, noRetryExitCodes: [137]")])).settle();
    world
        .end_worker(0, "exitCode: 137, reason: OOMKilled")
        .settle()
        .assert_says("job/j", "(OOMKilled)");
    assert_eq!(world.phase("job/j"), "Failed");
}

#[test]
fn worker_that_is_lost_with_the_leader_repeats_no_stored_task_and_no_attempts_number() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.job("j", &job_of(&[stage("2s", 1, "name: a, tasks: 3, retries: 0")])).wait(1);
    world.refuse(|write| matches!(write, Write::Status(..)), Outcome::Unknown("timed out".into()));
    assert_eq!(world.wait(2).started(), ["a/0#0", "a/1#0"]);
    assert_eq!(
        world.remove_worker(0).restart().allow_writes().wait(10).started(),
        ["a/1#1", "a/2#1"]
    );
    assert_eq!(world.phase("job/j"), "Succeeded");
}

#[test]
fn worker_can_finish_only_the_attempt_that_it_was_given() {
    let mut world = World::with_nodes(1, "cpu: 8");
    for name in ["j", "other"] {
        world.job(name, &job_of(&[stage("1h", 2, "name: a, tasks: 3")])).settle();
    }
    world.annotate(&world.worker(0), "berth.dev/kill: 'a/0#0'").pod("plain", "cpu: 1").settle();
    assert!(!world.claim_success(&world.task("other/worker-0"), "job/j", ("a", 0, 1)));
    assert!(!world.claim_success("plain", "job/j", ("a", 0, 1)));
    for task in [("a", 0, 0), ("a", 1, 0), ("a", 2, 0)] {
        let mut world = World::with_nodes(1, "cpu: 8");
        world.job("j", &job_of(&[stage("1h", 2, "name: a, tasks: 3")])).settle();
        world.annotate(&world.worker(0), "berth.dev/kill: 'a/0#0'").settle();
        assert!(world.claim_success(&world.worker(0), "job/j", task));
        assert_eq!(world.settle().first_stage()["succeeded"], 0);
    }
}

#[test]
fn worker_that_never_calls_is_shown_and_then_fails_its_tasks() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.cluster.workers.cut_off();
    world.job("j", &job_of(&[stage("1s", 2, "name: a, tasks: 1000, retries: 1")])).wait(30);
    world.assert_says("job/j", "WorkerUnreachable: 0 of 1000 tasks succeeded, 0 running. Worker 0, on node n0, cannot reach Berth. Most likely a network policy");
    assert_eq!(world.wait(1800).phase("job/j"), "Failed");
    assert!(world.running("j").is_empty());
}

#[test]
fn job_says_why_it_gets_no_workers() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.cluster.settings.workers = Err("it runs without --workers-listen".into());
    world.restart().job("j", &job_of(&[stage("1s", 1, "name: a")])).settle();
    world.assert_says("job/j", "Berth cannot start workers: it runs without --workers-listen.");

    let mut world = World::with_nodes(1, "cpu: 8");
    world.refuse(is_new_pod, Outcome::Refused("exceeded quota".into()));
    world
        .job("j", &job_of(&[stage("1s", 1, "name: a")]))
        .settle()
        .assert_says("job/j", "a worker's pod: exceeded quota");
    assert_eq!(world.allow_writes().wait(15).phase("job/j"), "Succeeded");
}

#[test]
fn what_cannot_work_in_a_worker_is_refused_by_name() {
    let with = |spec: &str| format!("template: {{spec: {{{spec}}}}}");
    for (rest, field) in [
        (String::new(), "template.spec.containers[0].command: it is required"),
        ("command: [a], gang: {}".into(), "stages[1].workers: a gang stage"),
        (
            "command: [a], needs: [{stage: a, startAfterPercent: 50}]".into(),
            "needs[0].startAfterPercent",
        ),
        ("command: [a], localityWait: Forever".into(), "stages[1].localityWait"),
        (
            with("containers: [{name: a, command: [sleep, 1]}]"),
            "command: it must be a list of strings",
        ),
        (
            with("containers: [{name: a, command: [a]}, {name: b}]"),
            "spec.containers: a worker runs one",
        ),
        (
            with(
                "containers: [{name: a, command: [a]}], initContainers: [{args: [$(BERTH_ITEM)]}]",
            ),
            "can use BERTH_ITEM",
        ),
        (with("containers: 7"), "containers[0].command: it is required"),
    ] {
        let mut world = World::new();
        world.job("j", &format!("stages: [{{name: a}}, {{name: b, workers: {{max: 1}}, {rest}}}]"));
        world.settle().assert_says("job/j", "InvalidSpec");
        world.assert_says("job/j", field);
    }
}

#[test]
fn variable_whose_name_only_begins_like_a_tasks_is_no_fault() {
    let sidecar = "{name: s, restartPolicy: Always, env: [{name: BERTH_STAGE_URL, value: x}]}";
    let spec = format!("containers: [{{name: a, command: [a]}}], initContainers: [{sidecar}]");
    let mut world = World::with_nodes(1, "cpu: 8");
    world.job(
        "j",
        &format!("stages: [{{name: a, workers: {{max: 1}}, template: {{spec: {{{spec}}}}}}}]"),
    );
    assert_eq!(world.settle().workers_made(), 1);
}

#[test]
fn stages_that_read_their_label_have_workers_of_their_own() {
    let field = r#"{fieldRef: {fieldPath: "metadata.labels['berth.dev/stage']"}}"#;
    let container = format!("{{name: a, command: [a], env: [{{name: S, valueFrom: {field}}}]}}");
    let rest = format!("workers: {{max: 1}}, template: {{spec: {{containers: [{container}]}}}}");
    let mut world = World::with_nodes(1, "cpu: 8");
    world.job("j", &format!("stages: [{{name: a, {rest}}}, {{name: b, {rest}}}]"));
    assert_eq!(world.settle().workers_made(), 2);
}

#[test]
fn sidecar_that_cannot_start_fails_the_task_with_or_without_a_worker() {
    for (workers, pod) in [("workers: {max: 1},", "worker-0"), ("", "a-0-0")] {
        let mut world = World::with_nodes(1, "cpu: 8");
        world.cluster.kubelets.set_startup(Duration::from_secs(3600));
        world
            .job("j", &format!("stages: [{{{workers} name: a, command: [a], retries: 0}}]"))
            .settle();
        let state = "{waiting: {reason: CrashLoopBackOff}}";
        let status = format!(
            "status: {{phase: Pending, initContainerStatuses: [{{name: s, state: {state}}}]}}"
        );
        world
            .patch(&world.task(pod), &status)
            .wait(5)
            .assert_says("job/j", "container s keeps failing");
        assert_eq!(world.wait(400).phase("job/j"), "Failed");
    }
}
