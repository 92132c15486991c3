//! How close together a group's bundles lie.

use itertools::Itertools;
use proptest::prelude::*;

use crate::properties::seeded;
use crate::world::World;

/// Nodes of 1 CPU, each in the rack that its letter names.
pub fn racks(values: &str) -> World {
    let mut world = World::with_nodes(values.len(), "cpu: 1");
    world.label_nodes("rack", values);
    world
}

impl World {
    /// The values of a label on the nodes of a group's placements.
    fn domains(&self, group: &str, key: &str) -> String {
        let label =
            |node| self.get(&format!("node/{node}"))["metadata"]["labels"][key].as_str().unwrap();
        self.nodes_of(group).into_iter().map(label).sorted().collect()
    }
}

#[test]
fn a_group_takes_the_tightest_domain_that_fits() {
    for topology in ["required: rack", "preferred: [rack]"] {
        let mut world = racks("aaaabbbc");
        world.gang("g", 3, &format!("topology: {{{topology}}}")).settle();
        assert_eq!(world.domains("g", "rack"), "bbb");
    }
}

#[test]
fn a_required_domain_is_waited_for_and_a_preferred_one_is_not() {
    let mut world = racks("aabbc");
    world.gang("strict", 3, "topology: {required: rack}").settle();
    world.assert_says(
        "group/strict",
        "3 bundles on nodes with the same rack, and in the best rack only 2 would fit even if the nodes were empty",
    );
    world.gang("loose", 3, "topology: {preferred: [rack]}").settle();
    assert_eq!(world.domains("loose", "rack"), "aac");
}

#[test]
fn a_node_without_the_required_label_is_not_used() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.gang("g", 2, "topology: {required: rack}").settle();
    world.assert_says("group/g", "1 has no label rack");
    assert_eq!(world.label_nodes("rack", "a").settle().running("").len(), 2);
}

#[test]
fn the_wider_level_comes_first() {
    let mut world = racks("aabbcdef");
    world.label_nodes("block", "xxzzwwww").gang("g", 4, "topology: {preferred: [block, rack]}");
    assert_eq!(world.settle().domains("g", "block"), "wwww");
}

#[test]
fn the_spreads_are_over_the_domains_of_spread_by() {
    let mut world = racks("aaaabbc");
    world.gang("strict", 4, "strategy: StrictSpread, topology: {spreadBy: rack}").settle();
    world.assert_says("group/strict", "needs 4 domains of rack, and the cluster has 3");
    world.gang("even", 5, "strategy: Spread, topology: {spreadBy: rack}").settle();
    assert_eq!(world.domains("even", "rack"), "aabbc");
}

#[test]
fn repair_stays_in_the_required_domain_or_says_why_it_cannot() {
    let mut world = racks("aabbb");
    world.gang("g", 2, "topology: {required: rack}").settle().delete("node/n0").restart().settle();
    world.assert_says("group/g", "3 are outside its required domain rack=a");
    world.node("n0", "cpu: 1").label_nodes("rack", "a").settle();
    assert_eq!(world.domains("g", "rack"), "aa");
}

#[test]
fn a_guarantee_is_reclaimed_within_one_domain() {
    let mut world = racks("abcabc");
    world
        .queue("default", "quotas: [{guaranteed: {cpu: 4}}]")
        .queue("owner", "quotas: [{guaranteed: {cpu: 2}}]");
    world.pods("borrower", 6, "cpu: 1", "").settle();
    world.gang("g", 2, "queue: owner, topology: {required: rack}").settle();
    assert_eq!((world.domains("g", "rack").as_str(), world.preempted().len()), ("cc", 2));
}

#[test]
fn a_group_without_gpus_takes_a_looser_rack_to_keep_off_gpu_nodes() {
    let mut world = racks("aab");
    world.patch("node/n2", "status: {allocatable: {nvidia.com/gpu: 8}}");
    assert_eq!(world.gang("g", 1, "topology: {required: rack}").settle().domains("g", "rack"), "a");
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_racks_used_are_as_few_as_brute_force_finds(
        nodes in prop::collection::vec((1..7u32, 0..4u32), 2..7),
        kinds in prop::collection::vec((1..5u32, 1..3usize), 1..4),
    ) {
        let mut world = World::new();
        for (index, (cpu, rack)) in nodes.iter().enumerate() {
            world.node(&format!("n{index}"), &format!("cpu: {cpu}")).label(&format!("node/n{index}"), &format!("rack: '{rack}'"));
        }
        let mut bundles = kinds.iter().enumerate().map(|(kind, (cpu, count))| format!("{{name: k{kind}, count: {count}, resources: {{cpu: {cpu}}}}}"));
        world.group("g", &format!("topology: {{preferred: [rack]}}, bundles: [{}]", bundles.join(", "))).settle();

        let choices = kinds.iter().map(|&(cpu, count)| (0..nodes.len()).map(move |node| (node, cpu)).combinations_with_replacement(count));
        let placements = choices.multi_cartesian_product().map(|kinds| kinds.concat().into_iter().into_grouping_map().sum());
        let fitting = placements.filter(|used| used.iter().all(|(&node, &cpu)| cpu <= nodes[node].0));
        let fewest = fitting.map(|used| used.keys().map(|&node| nodes[node].1).unique().count()).min();
        prop_assert_eq!(world.domains("g", "rack").chars().unique().count(), fewest.unwrap_or(0));
    }
}
