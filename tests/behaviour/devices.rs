//! Devices through Dynamic Resource Allocation, for single pods.

use berth::control::{Outcome, Write};
use berth::sim::fields::items;
use berth::sim::resource_claims::claims_of;
use berth::translate::kind::Kind;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::world::{World, in_queue, yaml};

pub const DEVICES: &str = "gpu.deviceclass.resource.k8s.io/devices";
const SHARED: &str = "allowMultipleAllocations: true, capacity: {memory: {value: 80Gi}}";

/// The rest of a pod that has one claim from this template.
pub fn claiming(template: &str) -> String {
    format!("spec: {{resourceClaims: [{{name: c, resourceClaimTemplateName: {template}}}]}}")
}

pub fn naming(claim: &str) -> String {
    format!("spec: {{resourceClaims: [{{name: c, resourceClaimName: {claim}}}]}}")
}

/// A request for devices of the class `gpu`.
pub fn gpus(fields: &str) -> String {
    format!("requests: [{{name: r, exactly: {{deviceClassName: gpu, {fields}}}}}]")
}

pub fn selecting(expression: &str) -> String {
    gpus(&format!("selectors: [{{cel: {{expression: {}}}}}]", json!(expression)))
}

pub fn is_allocation(write: &Write) -> bool {
    matches!(write, Write::PatchStatus(Kind::DEVICE_CLAIM, _, patch) if patch["status"]["allocation"].is_object())
}

impl World {
    /// Nodes with so many GPUs each, the class `gpu` that serves `nvidia.com/gpu`, and the templates `one` and `two`.
    pub fn with_gpus(nodes: usize, each: usize) -> Self {
        let mut world = Self::with_nodes(nodes, "cpu: 16");
        let class = "spec: {selectors: [{cel: {expression: \"device.driver == 'gpu.io'\"}}], extendedResourceName: nvidia.com/gpu}";
        world
            .create("deviceclass/gpu", yaml(class))
            .template("one", &gpus(""))
            .template("two", &gpus("count: 2"));
        (0..nodes)
            .filter(|_| each > 0)
            .for_each(|node| _ = world.slice(&format!("n{node}"), &vec![""; each]));
        world
    }

    /// A node's pool, with devices named from `d0`.
    pub fn slice(&mut self, node: &str, devices: &[&str]) -> &mut Self {
        let devices =
            devices.iter().enumerate().map(|(index, own)| yaml(&format!("name: d{index}, {own}")));
        let pool = json!({"name": node, "resourceSliceCount": 1});
        let spec = json!({"driver": "gpu.io", "nodeName": node, "pool": pool, "devices": devices.collect_vec()});
        self.delete(&format!("slice/{node}"))
            .create(&format!("slice/{node}"), json!({"spec": spec}))
    }

    pub fn template(&mut self, name: &str, devices: &str) -> &mut Self {
        self.create(
            &format!("template/{name}"),
            json!({"spec": {"spec": {"devices": yaml(devices)}}}),
        )
    }

    pub fn claimant(&mut self, name: &str, template: &str) -> &mut Self {
        self.pod_with(name, "cpu: 1", &claiming(template))
    }

    /// A pod with a template of its own.
    fn asking(&mut self, name: &str, devices: &str) -> &mut Self {
        self.template(name, devices).claimant(name, name).settle()
    }

    /// A claim that another scheduler has allocated for a pod of its own.
    pub fn take_device(&mut self, node: &str, device: &str) -> &mut Self {
        self.pod_with("theirs", "", &naming("theirs"))
            .patch("theirs", &format!("spec: {{schedulerName: other, nodeName: {node}}}"));
        let result = json!({"request": "r", "driver": "gpu.io", "pool": node, "device": device});
        let status = json!({
            "allocation": {"devices": {"results": [result]}},
            "reservedFor": [{"resource": "pods", "name": "theirs", "uid": self.uid("theirs")}],
        });
        let metadata = json!({"finalizers": ["resource.kubernetes.io/delete-protection"]});
        self.create(
            "resourceclaim/theirs",
            json!({"metadata": metadata, "spec": {"devices": yaml(&gpus(""))}, "status": status}),
        )
    }

    fn claim_of(&self, pod: &str) -> String {
        format!("resourceclaim/{}", claims_of(self.get(pod)).next().unwrap().name)
    }

    /// Each as `pool/name`.
    pub fn devices_of(&self, pod: &str) -> Vec<String> {
        let claims = claims_of(self.get(pod))
            .filter_map(|key| self.cluster.store.get(Kind::DEVICE_CLAIM, &key));
        claims.flat_map(allocated_in).sorted().collect()
    }

    /// The devices of all claims.
    pub fn allocated(&self) -> Vec<String> {
        self.cluster.store.list(Kind::DEVICE_CLAIM).flat_map(allocated_in).sorted().collect()
    }

    pub fn used(&self, queue: &str, resource: &str) -> &str {
        self.status(&format!("queue/{queue}"))["usage"][0]["resources"][resource]
            .as_str()
            .unwrap_or("0")
    }
}

fn allocated_in(claim: &Value) -> impl Iterator<Item = String> {
    let results = items(&claim["status"]["allocation"]["devices"]["results"]);
    results
        .map(|own| format!("{}/{}", own["pool"].as_str().unwrap(), own["device"].as_str().unwrap()))
}

#[test]
fn a_pod_gets_free_devices_and_the_next_waits_for_them() {
    let mut world = World::with_gpus(1, 3);
    world.claimant("a", "two").claimant("b", "two").settle();
    assert_eq!(
        (world.running(""), world.devices_of("a")),
        (vec!["a".into()], vec!["n0/d0".into(), "n0/d1".into()])
    );
    let allocation = &world.status(&world.claim_of("a"))["allocation"];
    assert_eq!(
        allocation["nodeSelector"]["nodeSelectorTerms"][0]["matchFields"][0]["values"],
        json!(["n0"])
    );
    world.assert_says("b", "Only 1 GPU is free");
    assert_eq!(world.restart().succeed("a").settle().running(""), ["b"]);
    assert_eq!(world.succeed("b").settle().allocated(), [""; 0]);
}

#[test]
fn selectors_read_attributes_quantities_and_versions() {
    let small = "attributes: {model: {string: T4}, cuda: {version: 7.5.0}}, capacity: {memory: {value: 16Gi}}";
    let large = "attributes: {model: {string: H100}, cuda: {version: 9.0.0}, other.io/fast: {bool: true}}, capacity: {memory: {value: 80Gi}}";
    for expression in [
        "device.attributes['gpu.io'].model == 'H100'",
        "device.capacity['gpu.io'].memory.compareTo(quantity('40Gi')) >= 0",
        "device.capacity['gpu.io'].memory.sub(quantity('16Gi')).isGreaterThan(quantity('0'))",
        "device.capacity['gpu.io'].memory == quantity('81920Mi') && isQuantity('1.5G') && sign(quantity('-1')) == -1",
        "device.attributes['gpu.io'].cuda.isGreaterThan(semver('v8', true)) && !isSemver('8')",
        "device.attributes['gpu.io'].cuda.major() == 9",
        "has(device.attributes['other.io'].fast) && !('none.io' in device.attributes)",
        "device.attributes['other.io'].?fast.orValue(false)",
        "cel.bind(a, device.attributes['gpu.io'], a.model.lowerAscii().matches('^h[0-9]+$'))",
        "device.attributes.exists(domain, domain == 'other.io') && !device.allowMultipleAllocations",
    ] {
        let mut world = World::with_gpus(2, 0);
        world
            .slice("n0", &[small])
            .slice("n1", &[small, large])
            .asking("p", &selecting(expression));
        assert_eq!(world.devices_of("p"), ["n1/d1"], "{expression}: {}", world.why("p"));
    }
}

#[test]
fn a_selector_that_fails_or_is_too_costly_holds_up_only_its_own_pod() {
    let ten = "[0,1,2,3,4,5,6,7,8,9]";
    let costly = format!("{}true{}", format!("{ten}.all(x, ").repeat(9), ")".repeat(9));
    let deep = format!("{}true{}", "(".repeat(4000), ")".repeat(4000));
    for (expression, cause) in [
        (
            "device.attributes['gpu.io'].nope == 1",
            "`device.attributes['gpu.io'].nope == 1` fails: on device n0/d0, there is no key nope",
        ),
        ("device.driver", "not true or false"),
        (&costly, "too costly"),
        (&deep, "fails"),
    ] {
        let mut world = World::with_gpus(1, 2);
        world.asking("bad", &selecting(expression)).claimant("good", "one").settle();
        assert_eq!(world.running(""), ["good"]);
        world.assert_says("bad", "SelectorFailed");
        world.assert_says("bad", cause);
    }
}

#[test]
fn a_selector_may_fail_on_nodes_that_its_pod_does_not_use() {
    let mut world = World::with_gpus(2, 1);
    world.slice("n1", &["attributes: {fast: {bool: true}}"]).label_nodes("pool", "ab");
    world.template("t", &selecting("device.attributes['gpu.io'].fast")).claimant("p", "t");
    assert_eq!(
        world.patch("p", "spec: {nodeSelector: {pool: b}}").settle().devices_of("p"),
        ["n1/d0"]
    );
}

#[test]
fn a_pod_says_which_selector_or_constraint_rules_out_how_many_devices() {
    let mut world = World::with_gpus(1, 0);
    let on = |root| format!("attributes: {{root: {{int: {root}}}}}");
    world.slice(
        "n0",
        &[
            &on(0),
            &on(1),
            &on(2),
            &format!("{}, taints: [{{key: hot, effect: NoSchedule}}]", on(2)),
        ],
    );
    world.asking("picky", &selecting("device.attributes['gpu.io'].root > 7"));
    world.assert_says("picky", "No node could ever fit it: it needs 1 GPU + 1 CPU, and");
    world.assert_says("picky", "of 4 devices of class gpu, 4 are ruled out by the selector `device.attributes['gpu.io'].root > 7`");
    world.asking(
        "pair",
        &format!("{}, constraints: [{{matchAttribute: gpu.io/root}}]", gpus("count: 2")),
    );
    world.assert_says("pair", "1 is ruled out by the taint hot, and 3 are free, but the constraint matchAttribute: gpu.io/root");
    world.asking(
        "apart",
        &format!("{}, constraints: [{{distinctAttribute: gpu.io/root}}]", gpus("count: 3")),
    );
    assert_eq!(world.running(""), ["apart"]);
}

#[test]
fn what_is_missing_or_of_a_later_version_is_named_and_waited_for() {
    let mut world = World::with_gpus(1, 4);
    world
        .claimant("early", "later")
        .pod_with("named", "", &naming("shared"))
        .asking("new", &gpus("derivedAttributes: [{}]"));
    world.asking("classless", "requests: [{name: r, exactly: {deviceClassName: nic}}]");
    world.assert_says("early", "ResourceClaimTemplate later does not exist");
    world.assert_says("named", "ResourceClaim shared does not exist");
    world.assert_says("new", "the field derivedAttributes, which Berth cannot honour");
    world.assert_says("classless", "DeviceClass nic, which does not exist");
    world.template("later", &gpus("")).create("deviceclass/nic", json!({}));
    world.create("resourceclaim/shared", json!({"spec": {"devices": yaml(&gpus(""))}}));
    assert_eq!(world.settle().running(""), ["classless", "early", "named"]);
}

#[test]
fn all_takes_every_device_of_a_node_and_admin_access_leaves_them_to_others() {
    let mut world = World::with_gpus(2, 2);
    world.claimant("a", "one").settle().asking("all", &gpus("allocationMode: All"));
    assert_eq!((world.devices_of("all").len(), world.node_of("all")), (2, Some("n1")));
    world
        .asking("admin", &gpus("allocationMode: All, adminAccess: true"))
        .claimant("b", "one")
        .settle();
    assert_eq!(world.running(""), ["a", "admin", "all", "b"]);
}

#[test]
fn the_first_available_alternative_is_sought_on_every_node() {
    let mut world = World::with_gpus(2, 2);
    world.slice("n1", &["", "", "attributes: {big: {bool: true}}"]);
    let big = "selectors: [{cel: {expression: \"has(device.attributes['gpu.io'].big)\"}}]";
    let either = format!(
        "requests: [{{name: r, firstAvailable: [{{name: big, deviceClassName: gpu, {big}}}, {{name: small, deviceClassName: gpu, count: 2}}]}}]"
    );
    world.queue("default", "").asking("first", &either).asking("second", &either);
    assert_eq!(
        (world.devices_of("first"), world.devices_of("second").len()),
        (vec!["n1/d2".into()], 2)
    );
    assert_eq!(world.used("default", DEVICES), "3");
}

#[test]
fn taints_from_slices_and_rules_need_tolerations_which_the_result_repeats() {
    let mut world = World::with_gpus(1, 1);
    world.create(
        "taintrule/hot",
        yaml("spec: {deviceSelector: {pool: n0}, taint: {key: hot, effect: NoExecute}}"),
    );
    world.claimant("plain", "one").asking(
        "brave",
        &gpus("tolerations: [{key: hot, operator: Exists, tolerationSeconds: 9}]"),
    );
    let result = &world.status(&world.claim_of("brave"))["allocation"]["devices"]["results"][0];
    assert_eq!(result["tolerations"][0]["tolerationSeconds"], 9);
    assert_eq!(world.succeed("brave").settle().running(""), [""; 0]);
    assert_eq!(world.delete("taintrule/hot").settle().running(""), ["plain"]);
}

#[test]
fn an_incomplete_pool_and_an_old_generation_give_no_devices() {
    let mut world = World::with_gpus(1, 1);
    world.patch("slice/n0", "spec: {pool: {resourceSliceCount: 2}}").claimant("p", "one").settle();
    world.assert_says("p", "1 is in a pool that is incomplete or invalid");
    let newer = "spec: {driver: gpu.io, nodeName: n0, pool: {name: n0, generation: 1, resourceSliceCount: 1}, devices: [{name: new}]}";
    assert_eq!(world.create("slice/newer", yaml(newer)).settle().devices_of("p"), ["n0/new"]);
}

#[test]
fn shares_fill_a_used_device_first_and_are_charged_by_their_fraction() {
    let mut world = World::with_gpus(2, 0);
    let stepped = "allowMultipleAllocations: true, capacity: {memory: {value: 80Gi, requestPolicy: {default: 80Gi, validRange: {min: 10Gi, step: 10Gi}}}}";
    world
        .slice("n0", &[stepped, stepped, stepped])
        .queue("default", "")
        .template("part", &gpus("capacity: {requests: {memory: 15Gi}}"));
    world.claimant("p0", "part").settle().slice("n1", &[stepped]);
    (1..3).for_each(|index| _ = world.claimant(&format!("p{index}"), "part").settle());
    assert_eq!(world.allocated(), ["n0/d0"; 3]);
    assert_eq!([DEVICES, "nvidia.com/gpu"].map(|name| world.used("default", name)), ["0.75"; 2]);
    world.restart().claimant("p3", "part").claimant("p4", "part").settle();
    assert_eq!(world.allocated().iter().filter(|own| *own == "n0/d0").count(), 4);
}

#[test]
fn partitions_draw_on_the_counters_of_their_gpu() {
    let mut world = World::with_gpus(1, 0);
    let part = |gpu: u8, slices: &str, profile: &str| {
        let counters = slices.chars().map(|own| format!("s{own}: {{value: 1}}")).join(", ");
        format!(
            "attributes: {{profile: {{string: {profile}}}}}, consumesCounters: [{{counterSet: g{gpu}, counters: {{{counters}}}}}]"
        )
    };
    let devices = [0, 1]
        .map(|gpu| [part(gpu, "01", "whole"), part(gpu, "0", "half"), part(gpu, "1", "half")])
        .concat();
    let set = |name| format!("{{name: {name}, counters: {{s0: {{value: 1}}, s1: {{value: 1}}}}}}");
    world.slice("n0", &devices.iter().map(String::as_str).collect_vec()).queue("default", "");
    world.patch("slice/n0", &format!("spec: {{sharedCounters: [{}, {}]}}", set("g0"), set("g1")));
    let profile = |name| selecting(&format!("device.attributes['gpu.io'].profile == '{name}'"));
    world
        .asking("a", &profile("whole"))
        .asking("b", &profile("half"))
        .succeed("a")
        .asking("c", &profile("half"));
    assert_eq!(
        (world.allocated(), world.used("default", DEVICES)),
        (vec!["n0/d4".into(), "n0/d5".into()], "1")
    );
    world.asking("d", &profile("half")).asking("e", &profile("whole"));
    assert_eq!(world.running(""), ["b", "c", "d"]);
    assert_eq!(world.succeed("d").settle().running(""), ["b", "c", "e"]);
}

#[test]
fn a_device_that_every_node_reaches_is_given_once_and_wakes_pods_on_any_node() {
    let mut world = World::with_gpus(2, 0);
    world
        .slice("net", &[""])
        .patch("slice/net", "spec: {nodeName: null, allNodes: true}")
        .label_nodes("pool", "ab");
    for pod in ["a", "b"] {
        world
            .claimant(pod, "one")
            .patch(pod, &format!("spec: {{nodeSelector: {{pool: {pod}}}}}"))
            .settle();
    }
    assert!(world.status(&world.claim_of("a"))["allocation"]["nodeSelector"].is_null());
    assert_eq!(world.running(""), ["a"]);
    assert_eq!(world.succeed("a").settle().running(""), ["b"]);
}

#[test]
fn an_extended_resource_is_served_by_a_class_or_by_a_device_plugin_under_one_limit() {
    let mut world = World::with_gpus(1, 2);
    world
        .node("plugin", "cpu: 16, nvidia.com/gpu: 2")
        .queue("default", "limit: {nvidia.com/gpu: 3}");
    world.pod_with("a", "nvidia.com/gpu: 1", "spec: {nodeSelector: {kubernetes.io/hostname: n0}}");
    world.pod_with(
        "b",
        "nvidia.com/gpu: 1",
        "spec: {nodeSelector: {kubernetes.io/hostname: plugin}}",
    );
    world.claimant("c", "one").settle().pod("d", "nvidia.com/gpu: 1").settle();
    assert_eq!(["a", "b", "c"].map(|pod| world.devices_of(pod).len()), [1, 0, 1]);
    let mapping = yaml(
        "containerName: main, resourceName: nvidia.com/gpu, requestName: container-0-request-0",
    );
    assert_eq!(
        world.status("a")["extendedResourceClaimStatus"]["requestMappings"],
        json!([mapping])
    );
    assert_eq!(world.restart().settle().used("default", DEVICES), "2");
    world.assert_says("d", "has a limit of 3 GPUs");
    world
        .succeed_all("")
        .succeed_all("")
        .pod("e", "deviceclass.resource.kubernetes.io/gpu: 2")
        .settle();
    assert_eq!(world.devices_of("e").len(), 2);
}

#[test]
fn a_limit_counts_the_most_that_a_claim_could_get() {
    let mut world = World::with_gpus(1, 4);
    world
        .queue("default", &format!("limit: {{{DEVICES}: 3}}"))
        .asking("all", &gpus("allocationMode: All"));
    world.assert_says("all", "limit of 3 gpu devices, and this alone needs 4");
}

#[test]
fn the_configuration_of_the_class_comes_before_that_of_the_claim() {
    let mut world = World::with_gpus(1, 1);
    world.patch(
        "deviceclass/gpu",
        "spec: {config: [{opaque: {driver: gpu.io, parameters: {from: class}}}]}",
    );
    world.asking(
        "p",
        &format!(
            "{}, config: [{{opaque: {{driver: gpu.io}}}}, {{requests: [other], opaque: {{}}}}]",
            gpus("")
        ),
    );
    let config = items(&world.status(&world.claim_of("p"))["allocation"]["devices"]["config"]);
    assert_eq!(config.map(|own| &own["source"]).collect_vec(), ["FromClass", "FromClaim"]);
}

#[test]
fn a_pod_is_bound_once_its_binding_conditions_hold_and_tries_again_if_they_fail() {
    let mut world = World::with_gpus(1, 0);
    world
        .slice("n0", &["bindingConditions: [Attached], bindingFailureConditions: [Broken]"])
        .claimant("p", "one")
        .settle();
    world.assert_says("p", "has yet to report the condition Attached");
    let report = |kind| {
        format!(
            "status: {{devices: [{{driver: gpu.io, pool: n0, device: d0, conditions: [{{type: {kind}, status: 'True'}}]}}]}}"
        )
    };
    let claim = world.claim_of("p");
    world.patch(&claim, &report("Broken")).settle();
    assert!(world.running("").is_empty() && world.status(&claim)["devices"].is_null());
    assert_eq!(world.patch(&claim, &report("Attached")).settle().running(""), ["p"]);
}

#[test]
fn a_pod_backs_out_when_another_scheduler_takes_its_device_before_it_is_bound() {
    let mut world = World::with_gpus(1, 2);
    world
        .claimant("rival", "one")
        .patch("rival", "spec: {schedulerName: other}")
        .claimant("p", "one")
        .wait(0);
    assert_eq!((world.devices_of("p"), world.running("")), (vec!["n0/d0".into()], vec![]));
    world.take_device("n0", "d0").settle();
    assert_eq!(
        (world.devices_of("p"), world.running("p")),
        (vec!["n0/d1".into()], vec!["p".into()])
    );
}

#[test]
fn a_bound_pod_is_evicted_if_it_turns_out_to_have_no_devices_of_its_own() {
    let spoilers: [fn(&mut World); 3] = [
        |world| {
            let elsewhere = "{matchFields: [{key: metadata.name, operator: In, values: [n1]}]}";
            let patch = format!(
                "status: {{allocation: {{nodeSelector: {{nodeSelectorTerms: [{elsewhere}]}}}}}}"
            );
            world.patch(&world.claim_of("p"), &patch);
        },
        |world| _ = world.take_device("n0", "d0"),
        |world| _ = world.patch(&world.claim_of("p"), "status: null"),
    ];
    for spoil in spoilers {
        let mut world = World::with_gpus(1, 1);
        spoil(world.claimant("p", "one").settle());
        assert_eq!(world.settle().running("p"), ["p"]);
        assert_eq!(world.wait(10).running("p"), [""; 0]);
    }
}

#[test]
fn a_crash_after_any_write_leaks_no_device() {
    for writes in 1..20 {
        let mut world = World::with_gpus(1, 2);
        world.claimant("a", "one").pod("b", "nvidia.com/gpu: 1").cluster.step(writes);
        world.patch("node/n0", "spec: {unschedulable: true}").restart().settle();
        assert_eq!(world.allocated().len(), world.running("").len(), "after {writes} writes");
        world.patch("node/n0", "spec: {unschedulable: false}").settle();
        assert_eq!(world.allocated(), ["n0/d0", "n0/d1"], "after {writes} writes");
    }
}

#[test]
fn a_refused_allocation_is_told_and_tried_again() {
    let mut world = World::with_gpus(1, 1);
    world
        .refuse(is_allocation, Outcome::Refused("a policy objects".into()))
        .claimant("p", "one")
        .settle();
    world.assert_says("p", "a policy objects");
    assert_eq!(world.allow_writes().wait(30).running(""), ["p"]);
}

#[test]
fn a_guarantee_evicts_the_borrower_that_has_a_suitable_device() {
    let mut world = World::with_gpus(1, 0);
    world.slice("n0", &["", "attributes: {big: {bool: true}}", "", ""]).queue("other", "");
    world.queue("owner", "quotas: [{partition: default, guaranteed: {nvidia.com/gpu: 1}}]");
    for pod in ["b0", "b1", "b2"] {
        world
            .claimant(pod, "one")
            .patch(pod, &in_queue("other"))
            .patch(pod, "spec: {terminationGracePeriodSeconds: 20}")
            .settle();
    }
    world
        .template("big", &selecting("has(device.attributes['gpu.io'].big)"))
        .claimant("p", "big")
        .patch("p", &in_queue("owner"));
    world.settle().assert_says("p", "Preempting");
    world.claimant("late0", "one").claimant("late1", "one").wait(30);
    assert_eq!((world.preempted(), world.devices_of("p")), (vec!["b1"], vec!["n0/d1".into()]));
}

#[test]
fn a_share_is_reclaimed_from_as_few_pods_as_will_do() {
    let mut world = World::with_gpus(1, 0);
    world
        .slice("n0", &[SHARED])
        .class("high", 9)
        .template("quarter", &gpus("capacity: {requests: {memory: 20Gi}}"));
    world
        .pods("low", 4, "", &claiming("quarter"))
        .settle()
        .template("half", &gpus("capacity: {requests: {memory: 40Gi}}"));
    world
        .pod_with("urgent", "", "spec: {priorityClassName: high}")
        .patch("urgent", &claiming("half"))
        .settle();
    assert_eq!((world.preempted().len(), world.running("urgent").len()), (2, 1));
}

#[test]
fn an_earmark_keeps_its_own_devices_and_promises_a_start() {
    let mut world = World::with_gpus(1, 0);
    let big = "attributes: {big: {bool: true}}";
    world
        .slice("n0", &[big, big, ""])
        .claimant("first", "one")
        .patch("first", "spec: {activeDeadlineSeconds: 100}")
        .settle();
    world.asking(
        "pair",
        &selecting("has(device.attributes['gpu.io'].big)")
            .replace("selectors", "count: 2, selectors"),
    );
    world.assert_says("pair", "is promised a start by");
    world.claimant("small0", "one").claimant("small1", "one").settle();
    assert_eq!(
        (world.devices_of("small0"), world.running("small1")),
        (vec!["n0/d2".into()], vec![])
    );
    assert_eq!(world.wait(100).devices_of("pair"), ["n0/d0", "n0/d1"]);
}

#[test]
fn a_pod_waits_for_the_write_of_a_named_claim_that_leaves_it_any_node() {
    let mut world = World::with_gpus(1, 0);
    world.slice("net", &[""]).patch("slice/net", "spec: {nodeName: null, allNodes: true}");
    world.create("resourceclaim/shared", json!({"spec": {"devices": yaml(&gpus(""))}}));
    world.refuse(is_allocation, Outcome::Unknown("timed out".into()));
    let twice = "spec: {resourceClaims: [{name: a, resourceClaimName: shared}, {name: b, resourceClaimName: shared}]}";
    assert_eq!(world.pod_with("p", "cpu: 1", twice).settle().running(""), [""; 0]);
    assert_eq!(world.allow_writes().wait(60).running(""), ["p"]);
}

#[test]
fn a_claim_beyond_the_limits_says_so() {
    let mut world = World::with_gpus(1, 64);
    world.asking("large", &gpus("count: 33")).assert_says("large", "more than the 32 devices");
    world.queue("default", "limit: {deviceclass.resource.kubernetes.io/gpu: 1}");
    world.claimant("p", "two").settle().assert_says("p", "limit of 1 gpu device");
}

#[test]
fn an_init_container_uses_the_devices_of_a_later_container() {
    let mut world = World::with_gpus(1, 4);
    let first =
        "spec: {initContainers: [{name: first, resources: {requests: {nvidia.com/gpu: 1}}}]}";
    assert_eq!(world.pod_with("p", "nvidia.com/gpu: 4", first).settle().devices_of("p").len(), 4);
    assert_eq!(world.succeed("p").settle().allocated(), [""; 0]);
}

#[test]
fn a_counter_set_may_be_in_another_slice_of_its_pool_as_from_kubernetes_1_35() {
    let mut world = World::with_gpus(1, 0);
    let whole = "consumesCounters: [{counterSet: g, counters: {s: {value: 1}}}]";
    world.slice("n0", &[whole, whole]).patch("slice/n0", "spec: {pool: {resourceSliceCount: 2}}");
    let counters = "spec: {driver: gpu.io, nodeName: n0, pool: {name: n0, resourceSliceCount: 2}, sharedCounters: [{name: g, counters: {s: {value: 1}}}]}";
    world.create("slice/counters", yaml(counters)).claimant("a", "one").claimant("b", "one");
    assert_eq!(world.settle().running(""), ["a"]);
}

#[test]
fn a_freed_device_wakes_a_pod_although_its_claim_was_seen_before_its_node() {
    let mut world = World::with_gpus(0, 0);
    let result = json!({"request": "r", "driver": "gpu.io", "pool": "n0", "device": "d0"});
    let status = json!({"allocation": {"devices": {"results": [result]}}, "reservedFor": [{"resource": "others", "uid": "u"}]});
    let metadata = json!({"finalizers": ["resource.kubernetes.io/delete-protection"]});
    let claim =
        json!({"metadata": metadata, "spec": {"devices": yaml(&gpus(""))}, "status": status});
    world.slice("n0", &[""]).create("resourceclaim/theirs", claim).settle();
    assert_eq!(world.node("n0", "cpu: 4").claimant("p", "one").settle().running(""), [""; 0]);
    assert_eq!(world.delete("resourceclaim/theirs").settle().running(""), ["p"]);
}

#[test]
fn a_pod_that_waits_for_its_devices_backs_out_if_another_takes_its_port() {
    let port = "spec: {containers: [{name: main, ports: [{containerPort: 80, hostPort: 80}]}]}";
    let mut world = World::with_gpus(1, 0);
    world
        .slice("n0", &["bindingConditions: [Attached]"])
        .claimant("p", "one")
        .patch("p", port)
        .settle();
    world
        .pod_with("theirs", "", "spec: {schedulerName: other, nodeName: n0}")
        .patch("theirs", port)
        .settle();
    let attached = "status: {devices: [{driver: gpu.io, pool: n0, device: d0, conditions: [{type: Attached, status: 'True'}]}]}";
    world.patch(&world.claim_of("p"), attached).settle();
    assert_eq!((world.node_of("p"), world.allocated().len()), (None, 0));
}
