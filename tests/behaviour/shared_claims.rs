//! A ResourceClaim that several pods name.

use berth::control::{Outcome, Write};
use berth::sim::fields::items;
use serde_json::json;

use crate::devices::{DEVICES, claiming, gpus, naming};
use crate::world::{World, in_queue, yaml};

const NOBODY: [&str; 0] = [];

impl World {
    /// With the claim `shared` for one GPU, and a queue `owner` that is guaranteed one.
    fn with_shared_claim(nodes: usize, gpus_each: usize) -> Self {
        let mut world = Self::with_gpus(nodes, gpus_each);
        world
            .queue("owner", "quotas: [{partition: default, guaranteed: {nvidia.com/gpu: 1}}]")
            .create("resourceclaim/shared", json!({"spec": {"devices": yaml(&gpus(""))}}));
        world
    }

    fn sharer(&mut self, name: &str, rest: &str) -> &mut Self {
        self.pod_with(name, "cpu: 1", rest).patch(name, &naming("shared")).settle()
    }

    fn reclaim_a_gpu(&mut self) -> &mut Self {
        self.claimant("p", "one").patch("p", &in_queue("owner")).settle()
    }
}

#[test]
fn it_is_allocated_and_charged_once_and_keeps_its_pods_together() {
    let mut world = World::with_shared_claim(2, 1);
    world.queue("default", &format!("limit: {{{DEVICES}: 1}}"));
    world.pods("p", 3, "cpu: 6", &naming("shared")).settle();
    assert_eq!((world.nodes_running("p"), world.used("default", DEVICES)), (vec!["n0", "n0"], "1"));
    world.assert_says("p2", "1 cannot reach the devices of its claim");
    assert_eq!(world.succeed("p0").settle().used("default", DEVICES), "1");
    assert_eq!(world.succeed_all("p").allocated(), NOBODY);
}

#[test]
fn a_gang_is_charged_for_it_once() {
    let mut world = World::with_shared_claim(2, 1);
    world.queue("default", &format!("limit: {{{DEVICES}: 1}}"));
    world.gang_of_pods("g", 3, "cpu: 1", &naming("shared")).settle();
    assert_eq!((world.nodes_running("g"), world.used("default", DEVICES)), (vec!["n0"; 3], "1"));
}

#[test]
fn a_guarantee_evicts_all_the_borrowers_that_share_it() {
    let mut world = World::with_shared_claim(1, 1);
    world.pods("b", 2, "cpu: 1", &naming("shared")).settle().reclaim_a_gpu().wait(30);
    assert_eq!((world.preempted().len(), world.running("")), (2, vec!["p".into()]));
}

#[test]
fn a_guarantee_takes_it_from_several_gangs_and_queues() {
    let mut world = World::with_shared_claim(1, 1);
    world.queue("other", "").pod("bystander", "cpu: 1").sharer("lone", &in_queue("other"));
    for gang in ["g", "h"] {
        world.gang_of_pods(gang, 2, "cpu: 1", &naming("shared")).settle();
    }
    assert_eq!(world.running("").len(), 6);
    assert_eq!(world.reclaim_a_gpu().wait(30).running(""), ["bystander", "p"]);
}

#[test]
fn a_guarantee_takes_it_from_an_elastic_group() {
    let mut world = World::with_shared_claim(1, 1);
    world.group("g", "bundles: [{name: w, count: 2, minCount: 1, resources: {cpu: 1}}]");
    for member in ["a", "b"] {
        world.member(member, "cpu: 1", "g").patch(member, &naming("shared"));
    }
    assert_eq!(world.settle().running(""), ["a", "b"]);
    assert_eq!(world.reclaim_a_gpu().wait(30).running(""), ["p"]);
}

#[test]
fn a_pod_within_its_own_guarantee_does_not_protect_a_claim_that_another_queue_borrows() {
    let mut world = World::with_shared_claim(1, 1);
    world.queue("safe", "quotas: [{partition: default, guaranteed: {cpu: 4}}]");
    world.sharer("borrower", "").sharer("guest", &in_queue("safe"));
    assert_eq!(world.reclaim_a_gpu().wait(30).running(""), ["p"]);
}

#[test]
fn it_is_safe_within_the_guarantee_of_the_queue_that_pays() {
    let mut world = World::with_shared_claim(1, 1);
    world.queue("safe", "quotas: [{partition: default, guaranteed: {nvidia.com/gpu: 1}}]");
    world.sharer("payer", &in_queue("safe")).sharer("guest", "");
    assert_eq!(world.reclaim_a_gpu().wait(30).running(""), ["guest", "payer"]);
}

#[test]
fn a_priority_takes_it_only_if_it_outranks_all_its_pods() {
    let mut world = World::with_shared_claim(1, 1);
    let high = "spec: {priorityClassName: high}";
    world.class("high", 9).pods("low", 2, "cpu: 1", &naming("shared")).settle();
    world.sharer("equal", high);
    world.pod_with("p", "", high).patch("p", &claiming("one")).wait(30);
    assert_eq!(world.preempted(), NOBODY);
    assert_eq!(world.succeed("equal").wait(30).running(""), ["p"]);
}

#[test]
fn its_other_pods_stay_if_the_preemptor_needs_only_the_cpu_of_one() {
    let mut world = World::with_shared_claim(1, 2);
    world.pods("b", 2, "cpu: 8", &naming("shared")).settle().reclaim_a_gpu().wait(30);
    assert_eq!((world.preempted().len(), world.running("").len()), (1, 2));
}

#[test]
fn a_new_pod_does_not_keep_it_from_the_preemptor() {
    let mut world = World::with_shared_claim(1, 1);
    world.sharer("old", "spec: {terminationGracePeriodSeconds: 20}").reclaim_a_gpu();
    world.sharer("new", "").assert_says("new", "has yet to release");
    assert_eq!(world.wait(30).running(""), ["p"]);
    assert_eq!(world.preempted(), ["old"]);
    assert_eq!(world.succeed("p").settle().running(""), ["new"]);
}

#[test]
fn a_pod_beyond_the_most_that_may_share_it_waits_for_its_turn() {
    let mut world = World::with_shared_claim(3, 0);
    world.slice("net", &[""]).patch("slice/net", "spec: {nodeName: null, allNodes: true}");
    let is_too_long = |write: &Write| matches!(write, Write::PatchStatus(.., patch) if items(&patch["status"]["reservedFor"]).count() > 256);
    world.refuse(is_too_long, Outcome::Invalid("must have at most 256 items".into()));
    assert_eq!(world.pods("p", 257, "", &naming("shared")).settle().running("").len(), 256);
    let running = world.running("");
    let last =
        (0..257).map(|index| format!("p{index}")).find(|own| !running.contains(own)).unwrap();
    world.assert_says(&last, "at most 256");
    assert!(world.succeed(&running[0]).wait(30).running("").contains(&last));
}

#[test]
fn a_gang_of_more_than_may_share_it_says_so_and_holds_nothing() {
    let mut world = World::with_shared_claim(3, 0);
    world.slice("net", &[""]).patch("slice/net", "spec: {nodeName: null, allNodes: true}");
    world.gang_of_pods("g", 257, "cpu: 100m", &naming("shared")).wait(30);
    world.assert_says("g0", "256");
    assert_eq!((world.running("").len(), world.allocated().len()), (0, 0));
    assert_eq!(world.pods("whole", 3, "cpu: 16", "").settle().running("").len(), 3);
}

#[test]
fn a_group_may_have_more_members_than_may_share_it_if_they_take_turns() {
    let mut world = World::with_shared_claim(1, 1);
    world.group("g", "bundles: [{name: w, count: 4, resources: {cpu: 1}}]");
    for member in (0..257).map(|index| format!("m{index}")) {
        world.member(&member, "cpu: 1", "g").patch(&member, &naming("shared"));
    }
    assert_eq!(world.settle().running("").len(), 16, "four in bundles, and the others overflow");
}

#[test]
fn a_preemptor_that_names_it_does_not_count_on_its_devices_for_another_claim() {
    let both = "spec: {resourceClaims: [{name: a, resourceClaimName: shared}, {name: b, resourceClaimTemplateName: one}]}";
    for sharers in 1..=2 {
        let mut world = World::with_shared_claim(1, 2);
        world.class("high", 9).claimant("other", "one").wait(100);
        world.pods("low", sharers, "cpu: 1", &naming("shared")).settle();
        world.pod_with("p", "", "spec: {priorityClassName: high}").patch("p", both).wait(30);
        assert_eq!((world.preempted(), world.running("p").len()), (vec!["other"], 1));
    }
}

#[test]
fn it_is_no_way_to_the_cpu_of_a_pod_that_is_protected() {
    for (queue, protection) in [
        ("safe", "quotas: [{partition: default, guaranteed: {cpu: 15}}]"),
        ("default", "minRuntime: 30m"),
    ] {
        let mut world = World::with_shared_claim(1, 2);
        world.queue(queue, protection).sharer("borrower", "").wait(3600);
        world.pod_in("guest", "cpu: 15", queue).patch("guest", &naming("shared")).settle();
        world.queue("hungry", "quotas: [{partition: default, guaranteed: {cpu: 8}}]");
        assert_eq!(
            world.pod_in("p", "cpu: 8", "hungry").wait(60).preempted(),
            NOBODY,
            "{protection}"
        );
    }
}

#[test]
fn new_pods_do_not_keep_it_within_min_runtime() {
    let mut world = World::with_shared_claim(1, 1);
    world.queue("default", "minRuntime: 10m").sharer("s0", "").reclaim_a_gpu();
    for next in 1..=2 {
        world.wait(240).sharer(&format!("s{next}"), "").succeed(&format!("s{}", next - 1)).settle();
    }
    assert_eq!(world.wait(30).sharer("s3", "").preempted(), NOBODY);
    assert_eq!(world.wait(100).running(""), ["p"]);
}
