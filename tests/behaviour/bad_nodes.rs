//! Nodes that stay Ready while they fail their pods.

use std::time::Duration;

use berth::engine::{Key, Time};
use berth::translate::conditions::timestamp;
use berth::translate::objects::Kind;
use itertools::Itertools;
use serde_json::json;

use crate::batch_jobs::in_gang;
use crate::why::{lines, replica};
use crate::world::World;

const DAY: u64 = 24 * 3600;

impl World {
    /// Has a node fail each of its pods after 30 s.
    pub fn break_node(&mut self, node: &str) -> &mut Self {
        let (cluster, after) = (&mut self.cluster, Some(Duration::from_secs(30)));
        cluster.kubelets.set_failing(&node.into(), after, &mut cluster.store, cluster.now);
        self
    }

    /// Ends a pod now, with this exit code and reason.
    pub fn exit(&mut self, pod: &str, code: i32, reason: &str) -> &mut Self {
        self.exit_at(pod, code, reason, self.cluster.now)
    }

    fn exit_at(&mut self, pod: &str, code: i32, reason: &str, time: Time) -> &mut Self {
        let end = json!({"exitCode": code, "reason": reason, "finishedAt": timestamp(time)});
        let containers = json!([{"name": "main", "state": {"terminated": end}}]);
        self.patch(pod, &format!("status: {{phase: Failed, containerStatuses: {containers}}}"))
    }

    fn reject(&mut self, pod: &str) -> &mut Self {
        let why = "reason: UnexpectedAdmissionError, message: no healthy devices";
        self.patch(pod, &format!("status: {{phase: Failed, {why}}}"))
    }

    /// Has a node reject a pod of a namespace that asks for it by name.
    fn reject_on(&mut self, node: &str, namespace: &str) -> &mut Self {
        let name = format!("for-{node}");
        let selector = format!("nodeSelector: {{kubernetes.io/hostname: {node}}}");
        let pod = format!("metadata: {{namespace: {namespace}}}, spec: {{{selector}}}");
        self.create(&format!("namespace/{namespace}"), json!({}))
            .pod_with(&name, "", &pod)
            .settle();
        let key = Key { namespace: namespace.into(), name: name.into() };
        self.cluster.store.edit(Kind::Pod, &key, |pod| {
            pod["status"] = json!({"phase": "Failed", "reason": "UnexpectedAdmissionError"})
        });
        self.settle()
    }

    fn suspects(&self) -> Vec<String> {
        let nodes = replica(self).nodes().into_iter();
        nodes.filter(|node| node.is_suspect).map(|node| node.name.to_string()).collect()
    }

    fn places(&self, attempt: u32) -> Vec<String> {
        (0..4).map(|index| self.place_of(&format!("w-{index}-{attempt}")).into()).collect()
    }
}

const GANG_OF_FOUR: &str = "stages: [{name: w, tasks: 4, gang: {}}]";

#[test]
fn a_gang_moves_the_bundle_whose_member_failed_and_keeps_the_rest() {
    let mut world = World::with_nodes(6, "cpu: 1");
    world.break_node("n1").job("j", GANG_OF_FOUR).settle();
    assert_eq!(world.places(0), ["n0", "n1", "n2", "n3"]);
    assert_eq!(world.wait(300).places(1), ["n0", "n4", "n2", "n3"]);
    assert_eq!(world.tasks().len(), 4);
    assert_eq!(
        world.status("job/j")["stages"][0]["lastFailure"],
        "on node n1, task 1 failed: container main exited with code 1"
    );
    assert!(world.events("job/j").contains(&"BundlesMoved"));
}

#[test]
fn members_that_crash_after_the_first_keep_their_nodes_in_whatever_order_they_are_seen() {
    let mut world = World::with_nodes(8, "cpu: 1");
    world.job("j", GANG_OF_FOUR).settle();
    world.exit(&world.task("w-2-0"), 1, "Error");
    world.cluster.now = world.cluster.now + Duration::from_secs(2);
    for task in ["w-0-0", "w-1-0", "w-3-0"] {
        world.exit(&world.task(task), 1, "Error");
    }
    assert_eq!(world.restart().wait(10).places(1), ["n0", "n1", "n4", "n3"]);
}

#[test]
fn of_members_that_end_in_one_second_the_one_that_was_killed_came_first() {
    let mut world = World::with_nodes(8, "cpu: 1");
    world.job("j", GANG_OF_FOUR).wait(5);
    for (task, code) in [("w-0-0", 1), ("w-1-0", 134), ("w-2-0", 137), ("w-3-0", 1)] {
        world.exit(&world.task(task), code, "Error");
    }
    assert_eq!(world.wait(10).places(1), ["n0", "n1", "n4", "n3"]);
}

#[test]
fn a_crash_counts_although_it_is_reported_after_berth_has_stopped_the_member() {
    // The second member ends a second before its peer, or is killed when Berth stops it.
    for (seconds, places) in [(5, ["n0", "n1", "n4", "n3"]), (8, ["n4", "n1", "n2", "n3"])] {
        let mut world = World::with_nodes(8, "cpu: 1");
        let start = world.job("j", GANG_OF_FOUR).settle().cluster.now;
        let (peer, late) = (world.task("w-0-0"), world.task("w-2-0"));
        world.patch(&late, "spec: {terminationGracePeriodSeconds: 30}");
        world.wait(6).exit(&peer, 1, "Error");
        world.cluster.now = world.cluster.now + Duration::from_secs(2);
        world.wait(1).exit_at(&late, 137, "Error", start + Duration::from_secs(seconds));
        assert_eq!(world.wait(60).places(1), places);
    }
}

#[test]
fn a_retry_by_hand_keeps_off_the_node_too() {
    let mut world = World::with_nodes(6, "cpu: 1");
    world.break_node("n1").job("j", "stages: [{name: w, tasks: 4, retries: 0, gang: {}}]");
    assert_eq!(world.wait(60).phase("job/j"), "Failed");
    world.patch("job/j", "metadata: {annotations: {berth.dev/retry: again}}").wait(300);
    assert_eq!(world.nodes_running("j"), ["n0", "n2", "n3", "n4"]);
}

#[test]
fn a_jobs_pod_is_replaced_on_another_node_whether_or_not_it_is_in_a_gang() {
    for template in [in_gang("g", 4), String::new()] {
        let mut world = World::with_nodes(6, "cpu: 1");
        let spec = "parallelism: 4, completions: 4, backoffLimit: 1";
        world.break_node("n1").batch_job("j", spec, &template).wait(300);
        assert_eq!(world.nodes_running("j"), ["n0", "n2", "n3", "n4"], "{template}");
    }
}

#[test]
fn with_nowhere_else_to_go_a_retry_uses_the_same_node() {
    for gang in ["", "gang: {}"] {
        let mut world = World::with_nodes(1, "cpu: 1");
        world.job("j", &format!("stages: [{{name: a, {gang}}}]")).settle().crash("a-0-0");
        assert_eq!(world.place_of("a-0-1"), "n0");
    }
}

#[test]
fn a_task_that_has_failed_everywhere_returns_to_where_it_failed_longest_ago() {
    let mut world = World::with_nodes(2, "cpu: 1");
    world.job("j", "stages: [{name: a}]").settle().crash("a-0-0").crash("a-0-1").crash("a-0-2");
    world.wait(10);
    assert_eq!(
        ["a-0-0", "a-0-1", "a-0-2", "a-0-3"].map(|own| world.place_of(own)),
        ["n0", "n1", "n0", "n1"]
    );
}

#[test]
fn a_node_that_rejects_pods_is_named_and_used_last() {
    let mut world = World::with_nodes(16, "cpu: 8");
    world.job("j", "stages: [{name: a, tasks: 6}]").settle();
    assert_eq!(world.nodes_running("j"), ["n0"; 6]);
    for pod in world.running("j") {
        world.reject(&pod);
    }
    assert_eq!(world.wait(20).nodes_running("j"), ["n1"; 6]);
    assert_eq!(world.suspects(), ["n0"]);
    let [("n0", message)] = world.told("NodeSuspect")[..] else { panic!("no one event") };
    assert!(message.contains("no healthy devices"), "{message}");
    assert!(lines(&world, &world.task("a-0-0")).concat().contains("node n0"));

    // The suspicion is on the node, so it outlasts Berth and the pods.
    world.delete("job/j").settle().restart().pods("other", 14, "cpu: 8", "").settle();
    assert!(!world.nodes_running("other").contains(&"n0"));
    assert!(world.pods("last", 2, "cpu: 8", "").settle().nodes_running("last").contains(&"n0"));
}

#[test]
fn a_gang_restarts_in_another_rack_when_its_own_cannot_be_mended() {
    let mut world = World::with_nodes(8, "cpu: 1");
    let stage = "stages: [{name: w, tasks: 4, retries: 0, gang: {topology: {required: rack}}}]";
    world.label_nodes("rack", "aaaabbbb").job("j", stage).settle().delete("node/n1").wait(10);
    assert_eq!(world.places(1), ["n4", "n5", "n6", "n7"]);
    assert_eq!(world.pods("other", 3, "cpu: 1", "").settle().running("other").len(), 3);
}

#[test]
fn a_gang_leaves_its_rack_when_a_node_there_fails_it_and_none_is_spare() {
    let mut world = World::with_nodes(8, "cpu: 1");
    let stage = "stages: [{name: w, tasks: 4, gang: {topology: {required: rack}}}]";
    world.label_nodes("rack", "aaaabbbb").break_node("n1").job("j", stage).wait(300);
    assert_eq!(world.places(1), ["n4", "n5", "n6", "n7"]);
}

#[test]
fn a_gang_holds_nothing_for_a_repair_that_cannot_come() {
    let mut world = World::with_nodes(4, "cpu: 1");
    world.queue("default", "").job("j", GANG_OF_FOUR).settle().delete("node/n1").wait(10);
    assert_eq!(world.cpu_used("default"), "0");
    assert_eq!(world.node("n4", "cpu: 1").settle().places(1), ["n0", "n2", "n3", "n4"]);
}

#[test]
fn a_failure_counts_against_its_node_once_the_work_has_run_well_elsewhere() {
    for succeeds in [true, false] {
        let mut world = World::with_nodes(2, "cpu: 1");
        world.job("j", "stages: [{name: a}]").settle().crash("a-0-0").wait(500);
        assert_eq!(world.suspects(), [""; 0]);
        if succeeds {
            world.finish("a-0-1")
        } else {
            world.wait(110)
        };
        assert_eq!(world.suspects(), ["n0"]);
    }
}

#[test]
fn a_program_that_fails_everywhere_blames_no_node() {
    for rejects in [false, true] {
        let mut world = World::with_nodes(20, "cpu: 1");
        world.job("j", "stages: [{name: a, retries: 5}]").settle();
        while let Some(pod) = world.wait(120).running("j").pop() {
            if rejects {
                world.reject(&pod)
            } else {
                world.fail(&pod)
            };
        }
        assert_eq!((world.phase("job/j"), world.suspects()), ("Failed", vec![]));
    }
}

#[test]
fn running_out_of_its_own_memory_blames_no_node() {
    let mut world = World::with_nodes(2, "cpu: 1");
    world.job("j", "stages: [{name: a}]").settle();
    world.exit(&world.task("a-0-0"), 137, "OOMKilled").settle().finish("a-0-1");
    assert_eq!((world.phase("job/j"), world.suspects()), ("Succeeded", vec![]));
}

#[test]
fn a_suspicion_fades_after_a_day() {
    let mut world = World::with_nodes(2, "cpu: 1");
    assert_eq!(world.reject_on("n0", "default").wait(DAY - 60).suspects(), ["n0"]);
    assert_eq!(world.wait(120).pod("p", "cpu: 1").settle().node_of("p"), Some("n0"));
    assert!(world.get("node/n0")["metadata"]["annotations"]["berth.dev/suspicion"].is_null());
}

#[test]
fn a_node_that_an_administrator_clears_stays_clear_although_the_failed_pod_remains() {
    let mut world = World::with_nodes(2, "cpu: 1");
    world.reject_on("n0", "default");
    world.patch("node/n0", "metadata: {annotations: {berth.dev/suspicion: null}}").settle();
    assert_eq!(world.pod("p", "cpu: 1").settle().node_of("p"), Some("n0"));
    assert_eq!(world.restart().settle().suspects(), [""; 0]);
}

#[test]
fn a_tenth_of_the_nodes_are_suspect_at_most_and_one_tenant_cannot_outweigh_two() {
    let mut world = World::with_nodes(20, "cpu: 1");
    world.reject_on("n7", "a").reject_on("n7", "b");
    for node in (0..20).filter(|&node| node != 7) {
        world.reject_on(&format!("n{node}"), "default");
    }
    assert_eq!(world.suspects(), ["n7", "n19"]);
    let all = world.pods("p", 20, "cpu: 1", "").settle().nodes_running("p");
    assert_eq!(all.into_iter().unique().count(), 20);
}

#[test]
fn a_program_that_is_mended_and_submitted_again_blames_no_node() {
    let mut world = World::with_nodes(2, "cpu: 1");
    world.batch_job("j", "completions: 1", &in_gang("g", 1)).pod("bare", "").settle();
    world.fail("j-0").fail("bare").settle().delete("batch/j").delete("bare").settle();
    world
        .batch_job("j", "completions: 1", &in_gang("g", 1))
        .pod("bare", "")
        .settle()
        .succeed_all("");
    assert_eq!((world.job_is("j", "Complete"), world.suspects()), (true, vec![]));
}

#[test]
fn one_step_of_a_workflow_proves_nothing_about_another() {
    for (next, suspects) in [("train", 1), ("report", 0)] {
        let step = |command| {
            format!(
                "metadata: {{ownerReferences: [{{kind: Workflow, uid: w, controller: true}}]}}, spec: {{containers: [{{name: main, command: [{command}]}}]}}"
            )
        };
        let mut world = World::with_nodes(2, "cpu: 1");
        world.pod_with("a", "", &step("train")).settle().fail("a").settle();
        assert_eq!(
            world.pod_with("b", "", &step(next)).settle().succeed_all("b").suspects().len(),
            suspects
        );
    }
}
