//! Packing that keeps GPUs usable.

use crate::world::World;

const GPU: &str = "nvidia.com/gpu";

#[test]
fn work_without_gpus_keeps_off_gpu_nodes_while_others_fit() {
    let mut world = World::new();
    world.node("gpu", &format!("cpu: 4, {GPU}: 1")).node("plain", "cpu: 8");
    world.pod("trainer", &format!("cpu: 1, {GPU}: 1")).settle();
    world.gang("g", 3, "strategy: Pack").pods("p", 6, "cpu: 1", "").settle();
    assert_eq!(
        world
            .nodes_running("g-")
            .into_iter()
            .chain(world.nodes_running("p"))
            .filter(|&node| node == "gpu")
            .count(),
        1
    );
}

#[test]
fn a_partly_used_node_fills_first_so_that_whole_nodes_stay_free() {
    let mut world = World::with_nodes(2, &format!("cpu: 64, {GPU}: 8"));
    world.pods("small", 8, &format!("cpu: 4, {GPU}: 1"), "").settle();
    assert_eq!(
        world.pod("whole", &format!("cpu: 32, {GPU}: 8")).settle().node_of("whole"),
        Some("n1")
    );
}

#[test]
fn a_pod_that_is_hungry_for_cpu_goes_where_it_strands_no_gpu() {
    let mut world = World::new();
    world.node("lean", &format!("cpu: 16, {GPU}: 4")).node("rich", &format!("cpu: 96, {GPU}: 8"));
    assert_eq!(world.pod("p", &format!("cpu: 16, {GPU}: 1")).settle().node_of("p"), Some("rich"));
}

#[test]
fn an_accelerator_is_known_by_a_word_of_its_name() {
    let accelerators = [
        GPU,
        "gpu.intel.com/i915",
        "nvidia.com/mig-1g.5gb",
        "volcano.sh/vgpu-number",
        "cloud-tpus.google.com/v3",
        "aws.amazon.com/neuroncore",
    ];
    let others = ["x.io/input", "x.io/output", "x.io/logpuller"];
    for (names, node) in [(&accelerators[..], "plain"), (&others[..], "special")] {
        for name in names {
            let mut world = World::new();
            world.node("special", &format!("cpu: 4, {name}: 1")).node("plain", "cpu: 8");
            world.pod("filler", &format!("cpu: 1, {name}: 1")).settle();
            assert_eq!(world.pod("p", "cpu: 1").settle().node_of("p"), Some(node), "{name}");
        }
    }
}
