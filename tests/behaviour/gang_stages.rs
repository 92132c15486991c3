//! Stages whose tasks start, fail and restart together.

use berth::engine::Key;
use berth::translate::objects::Kind;
use serde_json::json;

use crate::world::{World, yaml};

/// Members take 20 s to stop.
fn training(nodes: usize, rest: &str) -> World {
    let mut world = World::with_nodes(nodes, "cpu: 1");
    let template = "template: {spec: {terminationGracePeriodSeconds: 20}}";
    world.queue("default", "").job(
        "j",
        &format!(
            "stages: [{{name: w, tasks: 4, gang: {{strategy: StrictSpread}}, {template}, {rest}}}]"
        ),
    );
    world.settle();
    world
}

fn attempt(number: u32) -> Vec<String> {
    (0..4).map(|index| format!("w-{index}-{number}")).collect()
}

impl World {
    fn group_name(&self) -> Option<String> {
        self.cluster
            .store
            .list(Kind::PlacementGroup)
            .next()
            .map(|group| group["metadata"]["name"].as_str().unwrap().into())
    }
}

#[test]
fn a_gang_starts_whole_and_its_members_can_find_rank_zero() {
    let mut world = training(3, "");
    world.assert_says("job/j", "3 would fit even if the nodes were empty");
    assert_eq!(world.node("n3", "cpu: 1").settle().tasks(), attempt(0));
    let service = world.cluster.store.list(Kind::Service).next().unwrap();
    let (name, first) =
        (service["metadata"]["name"].as_str().unwrap(), world.get(&world.task("w-0-0")));
    assert_eq!(
        service["spec"]["selector"]["berth.dev/group"],
        first["metadata"]["labels"]["berth.dev/group"]
    );
    assert_eq!([&first["spec"]["hostname"], &first["spec"]["subdomain"]], ["w-0", name]);
    let variables = ["RANK", "WORLD_SIZE", "PET_MASTER_ADDR"]
        .map(|name| world.variable("w-2-0", name).unwrap());
    assert_eq!(variables, ["2", "4", &format!("w-0.{name}.default.svc")]);
    attempt(0).iter().for_each(|task| _ = world.finish(task));
    assert_eq!(
        (world.phase("job/j"), world.group_name(), world.cpu_used("default")),
        ("Succeeded", None, "0")
    );
}

#[test]
fn one_failure_stops_all_keeps_the_room_and_costs_one_retry() {
    let mut world = training(4, "retries: 1");
    world.pod("other", "cpu: 1").finish("w-3-0").crash("w-0-0").crash("w-1-0").restart().wait(10);
    assert_eq!(world.tasks(), ["w-2-0"]);
    assert_eq!((world.wait(10).tasks(), world.node_of("other")), (attempt(1), None));
    assert_eq!(world.crash("w-0-1").wait(30).phase("job/j"), "Failed");
    assert_eq!(world.running(""), ["other"]);
}

#[test]
fn a_lost_node_moves_one_bundle_and_all_resume_from_the_same_checkpoint() {
    let mut world = World::with_nodes(5, "cpu: 1");
    world
        .create("volume/v", json!({}))
        .create("claim/ckpt", yaml("spec: {volumeName: v}, status: {phase: Bound}"));
    world.job("j", "stages: [{name: w, tasks: 4, retries: 0, gang: {strategy: StrictSpread}, checkpoint: {claimName: ckpt}}]");
    // The others notice first.
    world.settle().pod_with(
        "other",
        "cpu: 1",
        "spec: {nodeSelector: {kubernetes.io/hostname: n0}}",
    );
    world.set_ready("n1", false).crash("w-0-0").wait(50);
    assert_eq!((world.tasks(), world.node_of("other")), (vec!["w-1-0".into()], None));
    world.wait(10);
    assert_eq!(
        attempt(1).iter().map(|task| world.place_of(task)).collect::<Vec<_>>(),
        ["n0", "n4", "n2", "n3"]
    );
    let mounts = |task| &world.get(&world.task(task))["spec"]["containers"][0]["volumeMounts"][0];
    assert_eq!(mounts("w-0-0"), mounts("w-0-1"));
    assert_eq!(
        mounts("w-0-1")["mountPath"].as_str(),
        world.variable("w-0-1", "BERTH_CHECKPOINT_DIR")
    );
}

#[test]
fn a_node_that_the_job_treats_as_lost_is_left_to_others() {
    let mut world = training(5, "retries: 0");
    world.patch("job/j", "metadata: {annotations: {berth.dev/lost-nodes: n1}}").wait(15);
    assert_eq!(world.tasks(), attempt(0));
    world.wait(10).pod("other", "cpu: 1").settle();
    assert_eq!(
        (world.tasks(), world.place_of("w-1-1"), world.node_of("other")),
        (attempt(1), "n4", Some("n1"))
    );
}

#[test]
fn a_gang_starts_again_if_its_group_goes_when_one_member_is_done_and_one_is_unbound() {
    let mut world = World::with_nodes(4, "cpu: 1");
    world.job("j", "stages: [{name: w, tasks: 4, gang: {}}]");
    for _ in 0..100 {
        if world.tasks().is_empty() {
            world.cluster.now = world.cluster.now + std::time::Duration::from_millis(10);
            world.cluster.step(1);
        }
    }
    let [first] = &world.running("")[..] else { panic!("not exactly one is bound") };
    let group = format!("group/{}", world.group_name().unwrap());
    assert_eq!(world.succeed(first).delete(&group).restart().settle().tasks(), attempt(1));
}

#[test]
fn a_former_leaders_pod_of_a_later_attempt_restarts_the_gang() {
    let mut world = training(4, "");
    let mut late = world.get(&world.task("w-0-0")).clone();
    let patch = json!({"metadata": {"name": null, "uid": null}, "spec": {"nodeName": null}, "status": null});
    json_patch::merge(&mut late, &patch);
    assert_eq!(world.create(&world.task("w-0-1"), late).wait(60).tasks(), attempt(2));
}

#[test]
fn a_former_leaders_pod_restarts_the_gang_also_when_its_member_has_succeeded() {
    let mut world = training(4, "");
    let first = world.task("w-0-0");
    let mut late = world.get(&first).clone();
    let patch = json!({"metadata": {"name": null, "uid": null}, "spec": {"nodeName": null}, "status": null});
    json_patch::merge(&mut late, &patch);
    world.succeed(&first).settle();
    assert_eq!(world.create(&world.task("w-0-1"), late).wait(60).tasks(), attempt(2));
}

#[test]
fn a_preempted_gang_starts_again_whole_and_uses_no_retry() {
    let mut world = training(4, "retries: 0");
    assert_eq!(
        world.pod_with("high", "cpu: 1", "spec: {priority: 9}").wait(30).running(""),
        ["high"]
    );
    assert_eq!(world.succeed("high").settle().tasks(), attempt(1));
}

#[test]
fn a_descendant_gang_gives_up_its_reservation_to_an_ancestor() {
    let mut world = World::with_nodes(3, "cpu: 1");
    world.job("j", "stages: [{name: a}, {name: w, tasks: 2, gang: {}, needs: [{stage: a, startAfterPercent: 0}]}]").settle();
    world.patch(&format!("node/{}", world.place_of("a-0-0")), "spec: {unschedulable: true}");
    assert_eq!(world.crash("a-0-0").tasks(), ["a-0-1"]);
    assert_eq!(world.finish("a-0-1").tasks(), ["w-0-1", "w-1-1"]);
}

#[test]
fn a_member_that_cannot_start_shows_why_and_the_gang_does_not_hold_its_room_for_ever() {
    let mut world = training(4, "retries: 0");
    let state = "{waiting: {reason: ImagePullBackOff, message: no such image}}";
    world.patch(
        &world.task("w-1-0"),
        &format!("status: {{containerStatuses: [{{name: main, state: {state}}}]}}"),
    );
    world
        .settle()
        .assert_says("job/j", "Task 1 of w cannot start: ImagePullBackOff: no such image.");
    world.wait(330).assert_says("job/j", "In w, on node n1, task 1 failed: ImagePullBackOff");
    assert_eq!((world.phase("job/j"), world.cpu_used("default")), ("Failed", "0"));
}

#[test]
fn only_an_event_that_keeps_a_pod_from_starting_is_shown_as_the_cause() {
    let mut world = training(4, "");
    let pod = world.task("w-1-0");
    // Or its kubelet would start it.
    let node = world.place_of("w-1-0").to_owned();
    world.set_ready(&node, false);
    let about = world.patch(&pod, "status: {phase: Pending}").get(&pod)["metadata"].clone();
    let warning =
        |reason| serde_json::json!({"involvedObject": about, "reason": reason, "message": reason});
    world.create("event/a", warning("DNSConfigForming")).settle();
    assert!(!world.status("job/j").to_string().contains("cannot start"));
    world.create("event/b", warning("FailedMount")).settle();
    world.assert_says("job/j", "Task 1 of w cannot start: FailedMount");
}

#[test]
fn a_gang_whose_pods_are_refused_gives_up_its_room_until_they_are_not() {
    let mut world = training(4, "");
    world.refuse_pods();
    world.crash("w-0-0").wait(30).assert_says("job/j", "PodRefused");
    assert_eq!(world.wait(70).cpu_used("default"), "0");
    world.allow_writes();
    assert_eq!(world.wait(15).tasks().len(), 4);
}

#[test]
fn a_gang_keeps_its_share_of_max_parallelism_between_attempts() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world.job("j", "maxParallelism: 2, stages: [{name: w, tasks: 2, gang: {}}, {name: b}]");
    assert_eq!(world.settle().crash("w-0-0").tasks(), ["w-0-1", "w-1-1"]);
}

#[test]
fn another_stages_refusal_does_not_hide_a_gangs() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world
        .job("j", "stages: [{name: w, tasks: 2, gang: {}}, {name: a}]")
        .queue("default", "")
        .settle();
    world.refuse_pods();
    assert_eq!(world.crash("a-0-0").crash("w-0-0").wait(70).cpu_used("default"), "0");
}

#[test]
fn a_service_that_is_missing_after_a_restart_is_made() {
    let mut world = training(4, "");
    let key = Key { namespace: "default".into(), name: world.group_name().unwrap().into() };
    world.cluster.store.remove(Kind::Service, &key);
    assert!(world.restart().settle().cluster.store.get(Kind::Service, &key).is_some());
}

#[test]
fn rank_zero_has_a_name_that_no_pod_of_an_earlier_attempt_answers_to() {
    let mut world = training(5, "");
    let node = world.place_of("w-0-0").to_owned();
    world.set_ready(&node, false).wait(90);
    let host = |task| world.get(&world.task(task))["spec"]["hostname"].as_str().unwrap();
    let master = world.variable("w-3-1", "MASTER_ADDR").unwrap().split('.').next().unwrap();
    assert!(master == host("w-0-1") && master != host("w-0-0"), "{master}");
}
