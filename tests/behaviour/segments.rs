//! Runs of consecutive indexes that each lie in one domain.

use berth::sim::fields::items;
use itertools::Itertools;
use proptest::prelude::*;

use crate::batch_jobs::URGENT;
use crate::faults::indexes;
use crate::properties::seeded;
use crate::topology::racks;
use crate::world::World;

const IN_PAIRS: &str = "topology: {segment: {size: 2, required: rack}}";

impl World {
    fn rack_of(&self, node: &str) -> &str {
        self.get(&format!("node/{node}"))["metadata"]["labels"]["rack"].as_str().unwrap()
    }

    /// The rack of each bundle of a kind, by index.
    fn racks_by_index(&self, group: &str, kind: &str) -> String {
        let placements = items(&self.status(&format!("group/{group}"))["placements"]);
        let bundles = placements.filter(|own| own["bundle"] == kind).flat_map(|own| {
            let rack = self.rack_of(own["node"].as_str().unwrap());
            indexes(&own["indexes"]).map(move |index| (index, rack))
        });
        bundles.sorted().map(|(_, rack)| rack).collect()
    }

    fn racks_of_pods(&self, pods: impl Iterator<Item = String>) -> String {
        pods.filter_map(|pod| Some(self.rack_of(self.node_of(&pod)?))).collect()
    }
}

#[test]
fn each_segment_lies_in_one_rack_and_the_last_may_be_short() {
    let mut world = racks("abcabcad");
    assert_eq!(world.gang("g", 7, IN_PAIRS).settle().racks_by_index("g", "w"), "aabbccd");
}

#[test]
fn free_nodes_in_odd_numbers_are_no_use_and_the_group_says_so() {
    let mut world = racks("aaabcd");
    world.gang("g", 4, IN_PAIRS).settle();
    world.assert_says("group/g", "2 segments of 2, each on nodes with the same rack");
    assert_eq!(world.label("node/n5", "rack: c").settle().racks_by_index("g", "w"), "aacc");
}

#[test]
fn neighbours_in_rank_are_neighbours_in_the_network() {
    let mut world = racks("abcdabcd");
    let topology = "{preferred: [block], segment: {size: 2, required: rack}}";
    world.label_nodes("block", "xyxyxyxy");
    world
        .job("j", &format!("stages: [{{name: w, tasks: 8, gang: {{topology: {topology}}}}}]"))
        .settle();
    assert_eq!(
        world.racks_of_pods((0..8).map(|rank| world.task(&format!("w-{rank}-0")))),
        "aaccbbdd"
    );
}

#[test]
fn a_lost_bundle_is_replaced_in_its_segments_rack_or_else_the_segment_moves() {
    for (nodes, after) in [("aabbcca", "aabb"), ("aabbcc", "ccbb")] {
        let mut world = racks(&nodes[..4]);
        world.job("j", &format!("stages: [{{name: w, tasks: 4, gang: {{{IN_PAIRS}}}}}]")).settle();
        (4..nodes.len()).for_each(|node| _ = world.node(&format!("n{node}"), "cpu: 1"));
        world.label_nodes("rack", nodes).delete("node/n0").wait(10);
        assert_eq!(
            world.racks_of_pods((0..4).map(|rank| world.task(&format!("w-{rank}-1")))),
            after
        );
    }
}

#[test]
fn an_elastic_group_grows_and_is_preempted_by_whole_segments() {
    let mut world = racks("aabbc");
    let bundles = "bundles: [{name: w, count: 6, minCount: 2, resources: {cpu: 1}}]";
    world.class("high", 9).group("g", &format!("{bundles}, {IN_PAIRS}"));
    (0..6).for_each(|index| _ = world.member(&format!("m{index}"), "cpu: 1", "g"));
    assert_eq!(
        world.patch("group/g", "spec: {overflow: Wait}").settle().racks_by_index("g", "w"),
        "aabb"
    );
    world.pods("urgent", 2, "cpu: 1", URGENT).settle();
    assert_eq!((world.racks_by_index("g", "w").as_str(), world.running("m").len()), ("aa", 2));
}

#[test]
fn a_minimum_that_splits_a_segment_is_refused() {
    let mut world = racks("aabb");
    let bundles = "bundles: [{name: w, count: 4, minCount: 3, resources: {cpu: 1}}]";
    world.group("g", &format!("{bundles}, {IN_PAIRS}")).settle();
    world.assert_says("group/g", "a multiple of the segment size 2");
}

#[test]
fn victims_are_chosen_to_free_whole_segments_and_a_preferred_domain() {
    for topology in [IN_PAIRS, "topology: {preferred: [rack]}"] {
        let mut world = racks("abcabc");
        world.class("high", 9).pods("low", 6, "cpu: 1", "").wait(100);
        world.gang("g", 2, &format!("priorityClassName: high, {topology}")).wait(5);
        let racks = world.racks_by_index("g", "w");
        assert_eq!((racks.len(), racks.chars().all_equal(), world.preempted().len()), (2, true, 2));
    }
}

#[test]
fn the_pods_of_an_indexed_job_ask_by_annotations() {
    let mut world = racks("abab");
    let asks =
        "berth.dev/group-size: '4', berth.dev/segment-size: '2', berth.dev/segment-required: rack";
    let template = format!("metadata: {{labels: {{berth.dev/group: g}}, annotations: {{{asks}}}}}");
    world
        .batch_job("j", "parallelism: 4, completions: 4, completionMode: Indexed", &template)
        .settle();
    assert_eq!(world.racks_of_pods((0..4).map(|index| format!("j-{index}"))), "aabb");
}

#[test]
fn an_annotation_that_is_wrong_or_alone_is_named() {
    for (annotations, problem) in [
        ("berth.dev/segment-size: '2'", "needs the annotation berth.dev/segment-required"),
        ("berth.dev/segment-required: rack", "needs the annotation berth.dev/segment-size"),
        (
            "berth.dev/segment-size: '0', berth.dev/segment-required: rack",
            "\"0\" is not a whole number",
        ),
    ] {
        let mut world = racks("aa");
        world.gang_of_pods(
            "g",
            2,
            "cpu: 1",
            &format!("metadata: {{annotations: {{{annotations}}}}}"),
        );
        world.settle().assert_says("g0", problem);
    }
}

#[test]
fn volcanos_subgroups_are_segments_if_they_follow_the_indexes() {
    for (parts, expected) in [("0011", "aabb"), ("0101", "")] {
        let mut world = racks("abab");
        let policy =
            "subGroupSize: 2, matchLabelKeys: [part], networkTopology: {highestTierName: rack}";
        world.pod_group("g", &format!("minMember: 4, subGroupPolicy: [{{{policy}}}]"));
        for (index, part) in parts.chars().enumerate() {
            let (pod, labels) =
                (format!("w{index}"), format!("part: '{part}', volcano.sh/task-index: '{index}'"));
            world.joiner(&pod, "cpu: 1", "g").label(&pod, &labels);
        }
        assert_eq!(world.wait(6).racks_of_pods((0..4).map(|index| format!("w{index}"))), expected);
        if expected.is_empty() {
            world.assert_says("w0", "is not one run of 2 consecutive indexes");
        }
    }
}

#[test]
fn subgroups_beyond_min_member_start_whole_as_capacity_allows() {
    let mut world = racks("aabbccddeef");
    let policy = "subGroupSize: 2, networkTopology: {highestTierName: rack}";
    world.pod_group("g", &format!("minMember: 3, subGroupPolicy: [{{{policy}}}]"));
    let pods = || (0..12).map(|index| format!("w{index}"));
    for (index, pod) in pods().enumerate() {
        world
            .joiner(&pod, "cpu: 1", "g")
            .label(&pod, &format!("volcano.sh/task-index: '{index}'"))
            .wait(1);
    }
    assert_eq!(world.wait(6).running("w").len(), 10);
    let racks =
        world.node("n11", "cpu: 1").label("node/n11", "rack: f").settle().racks_of_pods(pods());
    assert_eq!(racks.chars().dedup_with_count().map(|(count, _)| count).collect_vec(), [2; 6]);
}

const GANG_IN_PAIRS: &str =
    "metadata: {annotations: {berth.dev/segment-size: '2', berth.dev/segment-required: rack}}";

#[test]
fn a_pytorch_master_is_in_the_segment_of_the_first_worker() {
    let mut world = racks("abab");
    world.gang_of_pods("p", 4, "cpu: 1", GANG_IN_PAIRS);
    for (rank, (role, index)) in
        [("master", 0), ("worker", 0), ("worker", 1), ("worker", 2)].into_iter().enumerate()
    {
        let labels = format!(
            "training.kubeflow.org/replica-type: {role}, training.kubeflow.org/replica-index: '{index}'"
        );
        let container = format!(
            "name: main, resources: {{requests: {{cpu: 1}}}}, env: [{{name: RANK, value: '{rank}'}}]"
        );
        world
            .label(&format!("p{rank}"), &labels)
            .patch(&format!("p{rank}"), &format!("spec: {{containers: [{{{container}}}]}}"));
    }
    assert_eq!(world.settle().racks_of_pods((0..4).map(|rank| format!("p{rank}"))), "aabb");
}

#[test]
fn each_stateful_set_of_a_gang_has_segments_of_its_own() {
    let mut world = racks("abab");
    world.gang_of_pods("p", 4, "cpu: 1", GANG_IN_PAIRS);
    for (pod, (set, index)) in ["decode", "prefill"].into_iter().cartesian_product(0..2).enumerate()
    {
        let labels = format!(
            "statefulset.kubernetes.io/pod-name: {set}-{index}, apps.kubernetes.io/pod-index: '{index}'"
        );
        world.label(&format!("p{pod}"), &labels);
    }
    assert_eq!(world.settle().racks_of_pods((0..4).map(|pod| format!("p{pod}"))), "aabb");
}

#[test]
fn many_kinds_of_one_size_that_do_not_fit_need_no_search() {
    let mut world = racks(&"abcdefg".repeat(7));
    let kinds =
        (0..8).map(|kind| format!("{{name: k{kind}, count: 4, resources: {{cpu: 1}}}}")).join(", ");
    world.group(
        "g",
        &format!("topology: {{segment: {{size: 4, required: rack}}}}, bundles: [{kinds}]"),
    );
    world.settle().assert_says("group/g", "NoRoom");
}

#[test]
fn volcanos_network_topology_names_a_node_label() {
    for (mode, starts) in [("hard", 0), ("soft", 3)] {
        let mut world = racks("aabb");
        let topology = format!("networkTopology: {{mode: {mode}, highestTierName: rack}}");
        world.pod_group("g", &format!("minMember: 3, {topology}"));
        (0..3).for_each(|index| _ = world.joiner(&format!("w{index}"), "cpu: 1", "g"));
        assert_eq!(world.settle().running("").len(), starts);
        assert_eq!(world.label_nodes("rack", "aaa").settle().running("").len(), 3);
    }
}

/// Tries every node for every bundle. Each bundle has its CPUs, and whether it begins a segment.
fn fits(bundles: &[(u32, bool)], nodes: &mut [(u32, u32)], rack: u32, one_to_a_node: bool) -> bool {
    let Some((&(cpu, is_first), rest)) = bundles.split_first() else { return true };
    (0..nodes.len()).any(|node| {
        let (free, own_rack) = nodes[node];
        if free < cpu || !(is_first || own_rack == rack) {
            return false;
        }
        nodes[node].0 = if one_to_a_node { 0 } else { free - cpu };
        let is_found = fits(rest, nodes, own_rack, one_to_a_node);
        nodes[node].0 = free;
        is_found
    })
}

proptest! {
    #![proptest_config(seeded(400))]
    #[test]
    fn a_group_is_placed_exactly_when_brute_force_finds_its_segments_a_place(
        mut nodes in prop::collection::vec((1..7u32, 0..3u32), 2..8),
        kinds in prop::collection::vec((1..4u32, 1..6usize), 1..3),
        size in 1..5usize,
        strategy in prop::sample::select(&["Pack", "Spread", "StrictSpread"][..]),
    ) {
        let mut world = World::new();
        for (index, (cpu, rack)) in nodes.iter().enumerate() {
            world.node(&format!("n{index}"), &format!("cpu: {cpu}"));
            world.label(&format!("node/n{index}"), &format!("rack: '{rack}'"));
        }
        let mut bundles = kinds.iter().enumerate().map(|(kind, (cpu, count))| {
            format!("{{name: k{kind}, count: {count}, resources: {{cpu: {cpu}}}}}")
        });
        let topology = format!("topology: {{segment: {{size: {size}, required: rack}}}}");
        let spec = format!("strategy: {strategy}, {topology}, bundles: [{}]", bundles.join(", "));
        let is_reserved = world.group("g", &spec).settle().phase("group/g") == "Reserved";

        let each = kinds.iter().flat_map(|&(cpu, count)| (0..count).map(move |index| (cpu, index % size == 0)));
        prop_assert_eq!(is_reserved, fits(&each.collect_vec(), &mut nodes, 0, strategy == "StrictSpread"));
        for kind in 0..kinds.len() {
            let racks = world.racks_by_index("g", &format!("k{kind}"));
            prop_assert!(racks.as_bytes().chunks(size).all(|own| own.iter().all_equal()), "{}", racks);
        }
    }
}

#[test]
fn a_bundle_does_not_return_to_its_node_once_its_segment_is_elsewhere() {
    let member = "metadata: {labels: {berth.dev/group: g}, annotations: {berth.dev/group-size: '3', \
        berth.dev/segment-size: '2', berth.dev/segment-required: rack}}";
    let mut world = World::with_nodes(2, "cpu: 2");
    world.label_nodes("rack", "ab").pods("g", 3, "cpu: 1", member).settle();
    assert_eq!(world.racks_by_index("g", "pod"), "aab");
    world.set_ready("n0", false).wait(61).pod_with("late", "cpu: 1", member).succeed("g0").settle();
    assert_eq!(world.racks_by_index("g", "pod"), "bb");
    assert_eq!(world.set_ready("n0", true).settle().racks_by_index("g", "pod"), "bb");
}
