//! Devices for gangs, and for bundles without pods.

use berth::control::{Outcome, Write};
use berth::translate::kind::Kind;
use berth::translate::placeholder::Template;
use serde_json::json;

use crate::devices::{DEVICES, claiming, gpus, is_allocation, selecting};
use crate::world::World;

const TWO: &str = "bundles: [{name: w, resources: {cpu: 2}, resourceClaims: [{name: c, resourceClaimTemplateName: two}]}]";

impl World {
    fn join(&mut self, pod: &str, template: &str) -> &mut Self {
        self.member(pod, "cpu: 1", "g").patch(pod, &claiming(template)).settle()
    }
}

#[test]
fn a_gang_gets_all_its_devices_or_none() {
    let mut world = World::with_gpus(2, 2);
    world
        .claimant("early", "one")
        .settle()
        .gang_of_pods("g", 2, "cpu: 1", &claiming("two"))
        .settle();
    assert_eq!((world.running("g").len(), world.allocated().len()), (0, 1));
    assert_eq!(world.succeed("early").settle().nodes_running("g"), ["n0", "n1"]);
    assert_eq!(world.allocated(), ["n0/d0", "n0/d1", "n1/d0", "n1/d1"]);
}

#[test]
fn no_member_is_bound_until_every_members_devices_are_stored() {
    let mut world = World::with_gpus(2, 1);
    let is_for_second =
        |write: &Write| is_allocation(write) && format!("{write:?}").contains("g1-");
    world.refuse(is_for_second, Outcome::Unknown("timed out".into()));
    assert_eq!(
        world.gang_of_pods("g", 2, "cpu: 1", &claiming("one")).settle().running(""),
        [""; 0]
    );
    assert_eq!(world.allow_writes().wait(20).running("").len(), 2);
}

#[test]
fn a_gang_goes_where_enough_devices_suit_it() {
    let mut world = World::with_gpus(3, 4);
    let big = "attributes: {big: {bool: true}}";
    world.slice("n0", &[big, "", "", ""]).slice("n2", &["", big, big, ""]);
    world.template("big", &selecting("has(device.attributes['gpu.io'].big)"));
    world.gang_of_pods("many", 4, "cpu: 1", &claiming("big")).settle();
    world.assert_says("many0", "only 3 would fit even if the nodes were empty");
    assert_eq!(
        world.gang_of_pods("g", 3, "cpu: 1", &claiming("big")).settle().nodes_running("g"),
        ["n0", "n2", "n2"]
    );
}

#[test]
fn a_bundle_holds_its_devices_without_pods_and_hands_them_to_its_members() {
    let mut world = World::with_gpus(1, 3);
    world.queue("default", "").group("g", TWO).settle();
    let held = world.allocated();
    assert_eq!((held.len(), world.used("default", DEVICES)), (2, "2"));
    assert_eq!(world.claimant("outsider", "two").restart().settle().running(""), [""; 0]);
    for member in ["a", "b"] {
        assert_eq!(world.join(member, "one").restart().settle().allocated(), held, "with {member}");
        assert_eq!(
            (world.bundle_of(member).as_deref(), world.used("default", DEVICES)),
            (Some("w/0"), "2")
        );
    }
    assert_eq!(world.succeed("a").settle().allocated(), held);
    assert_eq!(world.join("c", "one").running(""), ["b", "c"]);
    assert_eq!(world.succeed_all("").delete("group/g").settle().running(""), ["outsider"]);
    assert_eq!(world.succeed_all("").allocated(), [""; 0]);
}

#[test]
fn a_bundle_of_an_extended_resource_holds_devices_with_a_claim_and_not_with_a_pod() {
    let mut world = World::with_gpus(1, 2);
    world.cluster.settings.guard = Some(Template { image: "berth".into(), priority_class: None });
    world
        .restart()
        .group("g", "bundles: [{name: w, resources: {cpu: 1, nvidia.com/gpu: 2}}]")
        .settle();
    let placeholder = world.cluster.store.list(Kind::Pod).next().unwrap();
    assert_eq!(placeholder["spec"]["containers"][0]["resources"]["requests"], json!({"cpu": "1"}));
    assert_eq!(world.allocated().len(), 2);
    world.member("m", "nvidia.com/gpu: 1", "g").wait(10);
    assert_eq!((world.devices_of("m").len(), world.allocated().len()), (1, 2));
}

#[test]
fn a_bundle_whose_device_is_taken_or_tainted_takes_another_or_moves() {
    let mut world = World::with_gpus(2, 3);
    world.group("g", TWO).settle().take_device("n0", "d0").settle();
    assert_eq!(world.allocated(), ["n0/d0", "n0/d1", "n0/d2"]);
    world.slice("n0", &["", "", "taints: [{key: hot, effect: NoSchedule}]"]).settle();
    assert_eq!(
        (world.nodes_of("g"), world.allocated()),
        (vec!["n1"], ["n0/d0", "n1/d0", "n1/d1"].map(String::from).into())
    );
}

#[test]
fn a_group_waits_for_its_template_and_keeps_its_devices_when_that_is_deleted() {
    let mut world = World::with_gpus(1, 2);
    world
        .delete("template/two")
        .group("g", TWO)
        .settle()
        .assert_says("group/g", "ResourceClaimTemplate two does not exist");
    assert_eq!(world.template("two", &gpus("count: 2")).settle().allocated().len(), 2);
    assert_eq!(world.delete("template/two").settle().allocated().len(), 2);
}

#[test]
fn an_admitted_job_and_a_gang_stage_get_their_devices() {
    let mut world = World::with_gpus(2, 1);
    world.claimant("early", "one").settle().admitted_job("j", 2, &claiming("one")).settle();
    assert!(world.job_is("j", "Suspended"));
    assert_eq!(world.succeed("early").settle().running("j").len(), 2);
    world
        .job(
            "d",
            &format!(
                "stages: [{{name: s, tasks: 2, gang: {{}}, template: {{{}}}}}]",
                claiming("one")
            ),
        )
        .settle();
    assert_eq!(world.succeed_all("j").running("d").len(), 2);
}

#[test]
fn a_gang_reclaims_devices_from_a_group_without_pods() {
    let mut world = World::with_gpus(1, 2);
    world
        .group("g", TWO)
        .settle()
        .queue("owner", &format!("quotas: [{{partition: default, guaranteed: {{{DEVICES}: 2}}}}]"));
    let rest = format!("{}, metadata: {{labels: {{berth.dev/queue: owner}}}}", claiming("one"));
    assert_eq!(world.gang_of_pods("mine", 2, "cpu: 1", &rest).wait(10).running("").len(), 2);
    assert_eq!((world.phase("group/g"), world.allocated().len()), ("Pending", 2));
}

#[test]
fn a_reserved_bundle_does_not_grow_past_a_limit() {
    for (before, after) in
        [("allocationMode: All", "allocationMode: All"), ("count: 1", "count: 4")]
    {
        let mut world = World::with_gpus(1, 1);
        world.queue("default", &format!("limit: {{{DEVICES}: 2}}"));
        world.delete("template/two").template("two", &gpus(before)).group("g", TWO).settle();
        assert_eq!(world.allocated().len(), 1);
        world.slice("n0", &[""; 4]).delete("template/two").template("two", &gpus(after)).settle();
        assert_eq!(world.allocated(), [""; 0]);
        world.assert_says("group/g", "limit of 2 gpu devices");
    }
}
