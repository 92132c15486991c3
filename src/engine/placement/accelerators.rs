//! Packing that keeps GPUs usable.

use crate::engine::cluster::Node;
use crate::engine::model::{Amount, CPU, MEMORY, Name, Resources, WHOLE};

/// Whether a node has accelerators, and a pod of this size asks for none of them.
pub fn wastes_accelerators(node: &Node, size: &Resources) -> bool {
    !node.accelerators().is_empty() && node.accelerators().iter().all(|name| size.get(name) == 0)
}

/// How many more of a node's accelerators would be stranded if a pod took `size` out of `free`.
pub fn strands_accelerators(node: &Node, size: &Resources, free: &Resources) -> Amount {
    let before = stranded(node, |name| free.get(name));
    (stranded(node, |name| free.get(name) - size.get(name)) - before).max(0)
}

/// The free accelerators that are left with less than half of their share of the node's CPU or memory.
fn stranded(node: &Node, free: impl Fn(&Name) -> Amount) -> Amount {
    let Some(facts) = node.facts() else { return 0 };
    let of_kind = node.accelerators().iter().map(|kind| {
        let served = [&*CPU, &*MEMORY].into_iter().filter_map(|name| {
            let halves = free(name).max(0).saturating_mul(2 * facts.allocatable.get(kind));
            halves.checked_div(facts.allocatable.get(name))
        });
        served.min().map_or(0, |served| (free(kind) / WHOLE - served / WHOLE).max(0))
    });
    of_kind.sum()
}
