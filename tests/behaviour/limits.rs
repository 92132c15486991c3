//! The limits that Berth itself enforces. At each it works, and one past it says which.

use serde_json::{Value, json};

use crate::world::World;

fn assert_pod_limit(most: usize, what: &str, spec_with: impl Fn(usize) -> Value) {
    let mut world = World::with_nodes(1, "cpu: 2");
    for (name, count) in [("at", most), ("past", most + 1)] {
        world.pod_with(name, "cpu: 1", &format!("spec: {}", spec_with(count)));
    }
    assert_eq!(world.settle().running(""), ["at"]);
    world.assert_says("past", &format!("the limit on {what} is {most}, and it has {}", most + 1));
}

fn many(count: usize, item: impl Fn(usize) -> Value) -> Value {
    (0..count).map(item).collect()
}

#[test]
fn pod_names_at_most_64_resources() {
    assert_pod_limit(64, "resource names", |count| {
        let others = (1..count).map(|index| (format!("example.com/r{index}"), 0));
        json!({"overhead": others.collect::<Value>()})
    });
}

#[test]
fn running_pod_past_that_limit_still_takes_its_room() {
    let mut world = World::with_nodes(1, "cpu: 2, memory: 1Gi");
    let overhead: Value = (0..100).map(|index| (format!("a.io/{index}"), index % 9)).collect();
    let spec = json!({"schedulerName": "other", "nodeName": "n0", "overhead": overhead});
    world.pod_with("wide", "cpu: 2, memory: 1Gi", &format!("spec: {spec}"));
    assert_eq!(world.pod("a", "cpu: 1").pod("b", "memory: 1").settle().running(""), ["wide"]);
}

#[test]
fn pod_has_at_most_64_rules_about_other_pods() {
    assert_pod_limit(64, "pod affinity terms and spread constraints", |count| {
        let term = |index| json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"a": format!("{index}")}}});
        json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": many(count, term)}}})
    });
}

#[test]
fn pod_has_at_most_1000_host_ports() {
    assert_pod_limit(
        1000,
        "host ports",
        |count| json!({"containers": [{"name": "main", "ports": many(count, |port| json!({"hostPort": port + 1}))}]}),
    );
}

#[test]
fn pod_has_at_most_10000_tests_of_a_node() {
    assert_pod_limit(
        10_000,
        "node selectors, node affinity values and tolerations",
        |count| json!({"tolerations": many(count, |index| json!({"key": format!("k{index}"), "operator": "Exists"}))}),
    );
}

#[test]
fn group_that_would_outgrow_etcd_holds_no_room() {
    let mut world = World::with_nodes(1, "cpu: 2");
    for (name, kib) in [("past", 1500), ("at", 1499)] {
        let tolerations = json!([{"key": "k", "value": "v".repeat(kib << 10)}]);
        let bundle =
            json!({"name": "w", "count": 1, "resources": {"cpu": 1}, "tolerations": tolerations});
        world.create(&format!("group/{name}"), json!({"spec": {"bundles": [bundle]}}));
    }
    assert_eq!(world.pod("other", "cpu: 1").settle().running(""), ["other"]);
    assert_eq!((world.phase("group/at"), world.phase("group/past")), ("Reserved", "Pending"));
    world
        .delete("other")
        .settle()
        .assert_says("group/past", "1,500 KiB with its spec and annotations");
}

#[test]
fn placements_take_at_most_a_mebibyte() {
    let mut world = World::new();
    for index in 0..3600 {
        world.node(&format!("{index:0>253}"), "cpu: 1");
    }
    let of = |count| format!("bundles: [{{name: w, count: {count}, resources: {{cpu: 1}}}}]");
    world.group("past", &of(3600)).settle();
    world.assert_says("group/past", "Its placements would pass the limit of 1 MiB");

    world.group("at", &of(3500)).settle();
    assert_eq!(world.phase("group/at"), "Reserved");
    let bytes = world.status("group/at")["placements"].to_string().len();
    assert!((990 << 10..1 << 20).contains(&bytes), "{bytes}");
}

#[test]
fn results_of_a_stage_take_at_most_512_kib() {
    for (last, phase) in [("", "Succeeded"), ("x", "Failed")] {
        let mut world = World::with_nodes(3, "cpu: 100");
        world.job("j", "stages: [{name: a, tasks: 257}, {name: b, needs: [{stage: a}]}]").settle();
        for index in 0..256 {
            world.finish_with(&format!("a-{index}-0"), &"x".repeat(2048));
        }
        world.finish_with("a-256-0", last).settle();
        if phase == "Succeeded" {
            world.finish("b-0-0");
        } else {
            assert!(world.status("job/j").to_string().contains("limit of 512 KiB for a stage"));
        }
        assert_eq!(world.phase("job/j"), phase);
    }
}

#[test]
fn job_whose_variables_would_swell_its_pods_fails() {
    let mut world = World::with_nodes(1, "cpu: 1");
    let env = json!([{"name": "PAD", "value": "x".repeat(600 << 10)}]);
    let containers = many(3, |index| json!({"name": format!("c{index}")}));
    let stage = json!({"name": "a", "template": {"spec": {"containers": containers}}});
    world.create("job/j", json!({"spec": {"env": env, "stages": [stage]}})).settle();
    assert_eq!(world.phase("job/j"), "Failed");
    assert!(world.status("job/j").to_string().contains("adds to a pod is 1536 KiB"));
}
