//! Tasks that their kubelet evicts, rejects or is slow to start.

use berth::translate::conditions::timestamp;
use serde_json::json;

use crate::jobs::job;
use crate::world::World;

const LOW_ON_DISK: &str = "The node was low on resource: ephemeral-storage. ";
const REJECTED: &str = "Pod was rejected: The node had condition: [DiskPressure]. ";

impl World {
    fn evict(&mut self, task: &str, message: &str) -> &mut Self {
        let target =
            json!({"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"});
        let status = json!({"phase": "Failed", "reason": "Evicted", "message": message, "conditions": [target]});
        self.patch(&self.task(task), &format!("status: {status}"))
    }

    /// For so many seconds, evicts every task that comes to run on the node. Returns how many did.
    fn keep_evicting(&mut self, node: &str, message: &str, seconds: u32) -> usize {
        let evicted = (0..seconds).map(|_| {
            let mut tasks = self.wait(1).tasks();
            tasks.retain(|task| self.place_of(task) == node);
            tasks.iter().for_each(|task| _ = self.evict(task, message));
            tasks.len()
        });
        evicted.sum()
    }

    /// A kubelet's warning about a task, as of now. The kubelet starts no pod meanwhile.
    fn warn(&mut self, task: &str) -> &mut Self {
        let (pod, node) = (self.task(task), self.place_of(task).to_owned());
        self.set_ready(&node, false).patch(&pod, "status: {phase: Pending}");
        let about = self.get(&pod)["metadata"].clone();
        let event = json!({
            "involvedObject": about, "reason": "FailedMount", "message": "no such Secret",
            "lastTimestamp": timestamp(self.cluster.now),
        });
        self.create(&format!("event/at-{}", self.cluster.now.0), event)
    }
}

/// The node is 500Mi short of disk space.
fn low_on_disk(usage: &str, request: &str) -> String {
    format!(
        "{LOW_ON_DISK}Threshold quantity: 1Gi, available: 524Mi. Container main was using {usage}, \
         request is {request}, has larger consumption of ephemeral-storage. "
    )
}

#[test]
fn an_eviction_for_the_tasks_own_use_is_a_failure() {
    for message in [
        &low_on_disk("20Gi", "0"),
        &low_on_disk("2Gi", "1Gi"),
        "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. ",
        r#"Container main exceeded its local ephemeral storage limit "1Gi". "#,
        r#"Usage of EmptyDir volume "scratch" exceeds the limit "1Gi". "#,
    ] {
        let mut world = job("{name: a, retries: 1}");
        assert_eq!(["n0", "n1"].map(|node| world.keep_evicting(node, message, 30)), [1, 1]);
        world.assert_says("job/j", "TasksFailed");
        world.assert_says("job/j", &format!("it was evicted: {}", &message[..50]));
    }
}

#[test]
fn a_task_whose_excess_is_too_small_to_have_caused_the_shortage_is_evicted_for_free() {
    for message in [low_on_disk("28Ki", "0"), low_on_disk("20580Mi", "20Gi")] {
        let mut world = job("{name: a, retries: 0}");
        assert_eq!(world.keep_evicting("n0", &message, 100), 8);
    }
}

#[test]
fn an_eviction_for_a_use_that_the_kubelet_does_not_report_is_free_only_in_the_first_attempt() {
    let scratch = "template: {spec: {volumes: [{name: scratch, emptyDir: {}}]}}";
    for (template, message) in [
        (scratch, &*low_on_disk("28Ki", "0")),
        ("", "The node was low on resource: inodes. "),
        ("", "The node was low on resource: pids. "),
    ] {
        let mut world = job(&format!("{{name: a, retries: 1, {template}}}"));
        assert_eq!(world.keep_evicting("n0", message, 100), 3);
        world.assert_says("job/j", "TasksFailed");
    }
}

#[test]
fn other_evictions_are_free_and_back_off_until_the_task_has_had_peace() {
    let mut world = job("{name: a, retries: 0}");
    assert_eq!(world.keep_evicting("n0", LOW_ON_DISK, 100), 8);
    assert_eq!(world.wait(3600).evict("a-0-8", LOW_ON_DISK).wait(0).tasks(), ["a-0-9"]);
}

#[test]
fn a_gang_that_is_evicted_again_and_again_backs_off_too() {
    let mut world = job("{name: a, tasks: 2, retries: 0, gang: {}}");
    assert_eq!(world.keep_evicting("n0", LOW_ON_DISK, 100), 2 * 8);
    assert_eq!(world.wait(300).tasks().len(), 2);
}

#[test]
fn a_task_or_a_gang_that_a_node_rejects_goes_to_another() {
    for gang in ["", "gang: {}"] {
        let mut world = job(&format!("{{name: a, tasks: 2, retries: 0, {gang}}}"));
        assert_eq!(world.keep_evicting("n0", REJECTED, 100), 2);
        assert_eq!(world.nodes_running("j-"), ["n1", "n1"]);
    }
}

#[test]
fn waiting_tasks_keep_their_pods_while_they_keep_off_a_rejecting_node() {
    let mut world = World::with_nodes(2, "cpu: 1");
    world.job("j", "stages: [{name: a, tasks: 5, retries: 0}]").settle();
    let waiting = ["a-2-0", "a-3-0", "a-4-0"].map(|task| world.task(task));
    world.evict("a-0-0", REJECTED).wait(5);
    assert_eq!(world.nodes_running("j-"), ["n1"]);
    assert_eq!(world.wait(10).nodes_running("j-"), ["n0", "n1"]);
    assert!(waiting.iter().all(|pod| !world.get(pod).is_null()));
}

#[test]
fn a_task_that_the_only_node_keeps_rejecting_comes_back_ever_more_rarely() {
    for gang in ["", "gang: {}"] {
        let mut world = World::with_nodes(1, "cpu: 1");
        world.job("j", &format!("stages: [{{name: a, retries: 0, {gang}}}]"));
        assert_eq!(world.keep_evicting("n0", REJECTED, 100), 4);
        world.assert_says("job/j", "n0 rejected");
        assert_eq!(world.wait(100).tasks().len(), 1);
    }
}

/// Its node is not lost, however long its kubelet takes.
fn patient_job() -> World {
    let mut world = job("{name: a, retries: 0}");
    world.cluster.settings.node_lost_after = std::time::Duration::from_secs(86_400);
    world.restart().settle();
    world
}

#[test]
fn mount_warnings_that_have_ended_do_not_fail_a_task_that_is_slow_to_pull_its_image() {
    let mut world = patient_job();
    world.warn("a-0-0").wait(120).warn("a-0-0").wait(120).warn("a-0-0").wait(1);
    world.assert_says("job/j", "PodStuck");
    world.wait(600).restart().wait(1).assert_says("job/j", "InProgress");
}

#[test]
fn mount_warnings_that_go_on_fail_the_attempt_even_if_the_kubelet_spaces_them_out() {
    for pause in [120, 301] {
        let mut world = patient_job();
        (0..4).for_each(|_| _ = world.warn("a-0-0").wait(pause));
        world.assert_says("job/j", "task 0 failed: no such Secret");
    }
}

#[test]
fn a_mount_warning_ends_when_the_pod_has_its_sandbox() {
    let mut world = patient_job();
    world.warn("a-0-0").settle().assert_says("job/j", "PodStuck");
    let ready = "status: {conditions: [{type: PodReadyToStartContainers, status: 'True'}]}";
    world.patch(&world.task("a-0-0"), ready).settle().assert_says("job/j", "InProgress");
}
