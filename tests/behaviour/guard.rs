//! Placeholders, their hand-over, and what autoscalers are shown.

use std::time::Duration;

use berth::control::{Outcome, Write};
use berth::translate::kind::Kind;
use berth::translate::placeholder::Template;
use serde_json::{Value, json};

use crate::world::{World, in_queue, yaml};

const TWO_BUNDLES: &str = "bundles: [{name: w, count: 2, resources: {cpu: 2}}]";

pub fn guarded(nodes: usize, allocatable: &str) -> World {
    let mut world = World::with_nodes(nodes, allocatable);
    world.cluster.settings.scope.namespace = "berth".into();
    world.cluster.settings.guard = Some(Template { image: "berth".into(), priority_class: None });
    world.restart();
    world
}

pub fn placeholders(world: &World) -> Vec<&Value> {
    world
        .cluster
        .store
        .list(Kind::Pod)
        .filter(|pod| pod["metadata"]["namespace"] == "berth")
        .collect()
}

fn cpus(pod: &Value) -> u32 {
    let cpu = &pod["spec"]["containers"][0]["resources"]["requests"]["cpu"];
    cpu.to_string().trim_matches('"').parse().unwrap()
}

fn held(world: &World) -> Vec<u32> {
    let on_nodes =
        placeholders(world).into_iter().filter(|pod| pod["spec"]["nodeName"].is_string());
    itertools::sorted(on_nodes.map(cpus)).collect()
}

fn is_tainted(world: &World) -> bool {
    world.get("node/n0")["spec"]["taints"].to_string().contains("berth.dev/handover")
}

/// As another scheduler counts.
fn cpus_taken(world: &World) -> u32 {
    world
        .cluster
        .store
        .list(Kind::Pod)
        .filter(|pod| pod["spec"]["nodeName"].is_string())
        .map(cpus)
        .sum()
}

/// One write at a time, for a second. Stops early when `watch` says so.
fn crawl(world: &mut World, mut watch: impl FnMut(&World) -> bool) {
    let end = world.cluster.now + Duration::from_secs(1);
    while world.cluster.now < end && watch(world) {
        if world.cluster.step(1) {
            world.cluster.now = world.cluster.next_wake().unwrap_or(end);
        }
    }
}

#[test]
fn placeholders_follow_the_idle_room_and_cost_the_queue_nothing() {
    let mut world = guarded(1, "cpu: 4");
    world.queue("q", "").group("g", &format!("queue: q, {TWO_BUNDLES}")).settle();
    assert_eq!((held(&world), world.cpu_used("q")), (vec![2, 2], "4"));
    world.member("small", "cpu: 1", "g").settle();
    assert_eq!(held(&world), [1, 2]);
    world.succeed("small").settle();
    assert_eq!(held(&world), [2, 2]);
    let writes = world.cluster.writes;
    assert_eq!(world.restart().wait(60).cluster.writes, writes);
    world.delete("group/g").settle();
    assert_eq!((held(&world), is_tainted(&world)), (vec![], false));
}

#[test]
fn room_is_never_both_free_and_untainted_nor_ever_overbooked_during_a_handover() {
    let mut world = guarded(1, "cpu: 4");
    world.patch("node/n0", "spec: {taints: [{key: own, effect: PreferNoSchedule}]}");
    world.group("g", TWO_BUNDLES).settle().member("m", "cpu: 1", "g");
    let mut was_tainted = false;
    crawl(&mut world, |world| {
        was_tainted |= is_tainted(world);
        assert!(cpus_taken(world) == 4 || (cpus_taken(world) < 4 && is_tainted(world)));
        true
    });
    assert!(was_tainted && world.running("m") == ["m"]);
    let taints = &world.get("node/n0")["spec"]["taints"];
    assert_eq!(*taints, json!([{"key": "own", "value": "", "effect": "PreferNoSchedule"}]));
}

#[test]
fn spare_bundle_is_handed_over_behind_the_taint_too() {
    let mut world = guarded(1, "cpu: 4");
    world.pod_group("g", "minMember: 1, minResources: {cpu: 4}").joiner("driver", "cpu: 2", "g");
    world.settle().joiner("executor", "cpu: 2", "g");
    crawl(&mut world, |world| {
        assert!(cpus_taken(world) == 4 || (cpus_taken(world) < 4 && is_tainted(world)));
        true
    });
    assert_eq!((world.running("executor").len(), is_tainted(&world)), (1, false));
}

#[test]
fn crash_after_any_write_of_a_handover_leaves_nothing_behind() {
    for (writes, keeps_guard) in (0..8).flat_map(|writes| [(writes, true), (writes, false)]) {
        let mut world = guarded(1, "cpu: 4");
        world.group("g", TWO_BUNDLES).settle().member("m", "cpu: 2", "g");
        let crash_at = world.cluster.writes + writes;
        crawl(&mut world, |world| world.cluster.writes < crash_at);
        world.cluster.settings.guard.take_if(|_| !keeps_guard);
        crawl(world.restart(), |world| {
            assert!(cpus_taken(world) <= 4);
            true
        });
        assert_eq!(world.running("m"), ["m"]);
        assert_eq!((held(&world).len(), is_tainted(&world)), (keeps_guard.into(), false));
    }
}

#[test]
fn lone_pod_is_bound_to_given_up_room_only_when_its_placeholders_are_gone() {
    let mut world = guarded(1, "cpu: 4");
    world.group("g", TWO_BUNDLES).settle().pod("next", "cpu: 4").settle().delete("group/g");
    crawl(&mut world, |world| {
        assert!(cpus_taken(world) <= 4);
        true
    });
    assert_eq!(world.running("next"), ["next"]);
}

#[test]
fn group_whose_members_wait_needs_no_placeholder() {
    let mut world = guarded(1, "cpu: 4");
    world.gang("fits", 4, "").gang("waits", 4, "");
    for _ in 0..3 {
        crawl(&mut world, |world| {
            assert!(placeholders(world).is_empty() && !is_tainted(world));
            true
        });
    }
    assert_eq!(world.running("fits").len(), 4);
}

#[test]
fn tenant_cannot_hide_a_pod_as_a_placeholder() {
    let mut world = guarded(1, "cpu: 1");
    world.pod_with("sly", "cpu: 1", "metadata: {labels: {berth.dev/placeholder: x}}").settle();
    assert_eq!(world.pod("next", "cpu: 1").settle().running(""), ["sly"]);
}

#[test]
fn group_without_pods_is_shown_to_autoscalers_only_while_a_node_would_help() {
    let mut world = guarded(0, "");
    world.queue("q", "limit: {cpu: 3}, quotas: [{partition: big}]");
    world.group("g", &format!("queue: q, strategy: StrictSpread, {TWO_BUNDLES}")).settle();
    assert!(placeholders(&world).is_empty());

    world.patch("queue/q", "spec: {limit: {cpu: 4}}").settle();
    let pending = placeholders(&world);
    assert_eq!(pending.iter().map(|pod| cpus(pod)).collect::<Vec<_>>(), [2, 2]);
    assert_eq!(pending[0]["status"]["conditions"][0]["reason"], "Unschedulable", "{}", pending[0]);
    let affinity = pending[0]["spec"]["affinity"].to_string();
    assert!(affinity.contains(r#""values":["big"]"#) && affinity.contains("podAntiAffinity"));

    for node in ["a", "b"] {
        world.node(node, "cpu: 2").label(&format!("node/{node}"), "berth.dev/partition: big");
    }
    assert_eq!((held(world.settle()), placeholders(&world).len()), (vec![2, 2], 2));
}

#[test]
fn groups_of_one_namespace_share_a_thousand_pending_placeholders() {
    let mut world = guarded(0, "");
    for name in ["a", "b", "c"] {
        world.group(name, "bundles: [{name: w, count: 600, resources: {cpu: 1}}]");
    }
    let counts = |world: &World| {
        let names = placeholders(world).into_iter().map(|pod| pod["metadata"]["name"].as_str());
        let names: Vec<_> = names.flatten().collect();
        ["a-", "b-", "c-"].map(|own| names.iter().filter(|name| name.starts_with(own)).count())
    };
    assert_eq!(counts(world.settle()), [600, 400, 0]);
    assert_eq!(counts(world.delete("group/a").settle()), [0, 600, 400]);
}

#[test]
fn berth_in_another_namespace_takes_over_the_reservations_and_replaces_the_placeholders() {
    let mut world = guarded(1, "cpu: 4");
    world.group("g", TWO_BUNDLES).group("waits", TWO_BUNDLES).settle();
    assert_eq!(placeholders(&world).len(), 4);
    world.cluster.settings.scope.namespace = "elsewhere".into();
    crawl(world.restart(), |world| {
        assert!(cpus_taken(world) == 4 || (cpus_taken(world) < 4 && is_tainted(world)));
        true
    });
    assert_eq!((placeholders(world.settle()).len(), cpus_taken(&world)), (0, 4));
    assert!(!world.events("group/g").contains(&"BundleLost"));
    assert_eq!(world.member("m", "cpu: 2", "g").settle().running("m"), ["m"]);
}

#[test]
fn placeholders_that_cannot_be_replaced_stay_when_another_namespace_takes_over() {
    let mut world = guarded(1, "cpu: 4");
    world.group("g", TWO_BUNDLES).settle().cluster.settings.scope.namespace = "elsewhere".into();
    let is_pod = |write: &Write| matches!(write, Write::Create { kind: Kind::Pod, .. });
    world.refuse(is_pod, Outcome::Refused("exceeded quota".into())).restart().wait(60);
    assert_eq!((held(&world), is_tainted(&world)), (vec![2, 2], false));
    assert!(world.events("group/g").contains(&"WriteRefused"));
    assert_eq!((held(world.allow_writes().wait(15)).len(), cpus_taken(&world)), (0, 4));
}

#[test]
fn a_member_waits_and_is_told_why_while_its_handover_is_refused() {
    let is_taint = |write: &Write| matches!(write, Write::Patch(Kind::Node, ..));
    let is_deletion = |write: &Write| matches!(write, Write::Purge(_));
    for is_refused in [is_taint, is_deletion] {
        let mut world = guarded(1, "cpu: 4");
        world.group("g", TWO_BUNDLES).settle().refuse(is_refused, Outcome::Refused("no".into()));
        world.member("m", "cpu: 2", "g").wait(8);
        assert_eq!((held(&world), world.node_of("m")), (vec![2, 2], None));
        assert!(world.events("m").contains(&"WriteRefused") && !is_tainted(&world));

        world.allow_writes();
        for _ in 0..30 {
            crawl(&mut world, |world| {
                assert!(cpus_taken(world) == 4 || (cpus_taken(world) < 4 && is_tainted(world)));
                true
            });
        }
        assert_eq!((world.running("m").len(), is_tainted(&world)), (1, false));
    }
}

fn terms<'a>(world: &'a World, prefix: &str) -> Vec<&'a Value> {
    let pods = world.cluster.store.list(Kind::Pod);
    let pods = pods.filter(|pod| pod["metadata"]["name"].as_str().unwrap().starts_with(prefix));
    let required = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution";
    pods.map(|pod| &pod.pointer(required).unwrap_or(&Value::Null)["nodeSelectorTerms"]).collect()
}

fn test_of(key: &str, value: &str) -> Value {
    yaml(&format!("key: {key}, operator: In, values: [{value}]"))
}

#[test]
fn waiting_tasks_carry_their_partition_and_follow_their_queue_to_another() {
    for stage in ["{name: a}", "{name: a, gang: {}}"] {
        let mut world = World::with_nodes(1, "cpu: 1");
        world
            .queue("q", "quotas: [{partition: gpu}]")
            .job("j", &format!("queue: q, stages: [{stage}]"));
        let in_gpu = json!([{"matchExpressions": [test_of("berth.dev/partition", "gpu")]}]);
        assert_eq!(terms(world.settle(), "j-"), [&in_gpu]);

        world.patch("queue/q", "spec: {quotas: [{partition: default}]}").settle();
        assert_eq!(world.nodes_running("j-"), ["n0"]);
        assert_eq!(
            world.get(&world.running("j-")[0])["metadata"]["annotations"]["berth.dev/failures"],
            "0"
        );
    }
}

#[test]
fn restarted_gang_asks_for_a_node_in_its_domain_and_keeps_its_nodes_from_autoscalers() {
    let mut world = guarded(3, "cpu: 1");
    world
        .pod_with(
            "other",
            "cpu: 1",
            "spec: {activeDeadlineSeconds: 600, nodeSelector: {kubernetes.io/hostname: n2}}",
        )
        .settle();
    world
        .label_nodes("zone", "aaa")
        .job("j", "stages: [{name: a, tasks: 2, gang: {topology: {required: zone}}}]");
    let first = world.settle().running("j-");
    assert_eq!(
        world.get(&first[0])["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"],
        "true"
    );
    world.delete("node/n1").settle();
    let in_zone = json!([{"matchExpressions": [test_of("zone", "a")]}]);
    assert_eq!(terms(&world, "").iter().filter(|terms| ***terms == in_zone).count(), 1);
}

#[test]
fn member_keeps_its_node_from_autoscalers_unless_its_author_says_otherwise() {
    let key = "cluster-autoscaler.kubernetes.io/safe-to-evict";
    let mut world = World::with_nodes(1, "cpu: 3");
    world.gang("g", 2, "").patch("g-1", &format!("metadata: {{annotations: {{{key}: 'true'}}}}"));
    world.pod("lone", "cpu: 1").settle();
    let marks =
        ["g-0", "g-1", "lone"].map(|pod| world.get(pod)["metadata"]["annotations"][key].as_str());
    assert_eq!(marks, [Some("false"), Some("true"), None]);
}

#[test]
fn without_a_guard_taken_room_is_repaired_and_the_group_says_so() {
    let mut world = World::with_nodes(2, "cpu: 4");
    world.group("g", TWO_BUNDLES).settle();
    world.pod_with("thief", "cpu: 4", "spec: {schedulerName: other, nodeName: n0}").settle();
    assert_eq!(world.nodes_of("g"), ["n1"]);
    world
        .assert_says("group/g", "Lost 2 bundles on n0: another scheduler's pod has taken the room");
}

#[test]
fn pod_bound_past_berth_is_not_charged_to_a_queue_that_it_may_not_use() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.queue("default", "").queue("theirs", "namespaceSelector: {matchLabels: {team: theirs}}");
    world
        .pod_with("p", "cpu: 1", &format!("{}, spec: {{nodeName: n0}}", in_queue("theirs")))
        .settle();
    assert_eq!((world.cpu_used("theirs"), world.cpu_used("default")), ("0", "1"));
}

#[test]
fn a_placeholder_that_is_preempted_for_a_higher_priority_is_not_made_again_in_its_way() {
    let mut world = guarded(1, "cpu: 4");
    world.class("own", 5).group("g", &format!("priorityClassName: own, {TWO_BUNDLES}")).settle();
    assert_eq!(placeholders(&world)[0]["spec"]["priority"], 5);
    let victim = berth::sim::fields::key_of(placeholders(&world)[0]);
    world.nominate("cpu: 2", 9).cluster.store.remove(Kind::Pod, &victim);
    assert_eq!(held(world.settle()), [2]);
    assert_eq!(held(world.delete("foreign").settle()), [2, 2]);
}

#[test]
fn a_group_is_told_that_its_placeholders_are_refused() {
    let mut world = guarded(1, "cpu: 4");
    world.refuse_pods().group("g", TWO_BUNDLES).wait(60);
    assert!(
        world.told("WriteRefused").iter().all(|(name, why)| *name == "g" && why.contains("quota"))
    );
    assert_eq!(world.told("WriteRefused").len(), 2);
    assert_eq!(held(world.allow_writes().wait(15)), [2, 2]);
}
