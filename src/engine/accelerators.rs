//! Packing that keeps GPUs usable.

use smallvec::SmallVec;

use super::nodes::Node;
use super::resources::{Amount, CPU, MEMORY};
use super::{Name, Resources};

/// Other extended resources, such as network interfaces, are plentiful and on every node.
const WORDS: [&str; 5] = ["gpu", "tpu", "npu", "neuron", "gaudi"];

pub fn among(resources: &Resources) -> SmallVec<[Name; 1]> {
    // As in `vgpu` and `neuroncore`, but not in the middle of a word such as `input`.
    let is_telling = |word: &str| {
        word == "mig" || WORDS.iter().any(|own| word.starts_with(own) || word.ends_with(own))
    };
    let is_one = |name: &Name| {
        name.contains('/') && name.split(|c: char| !c.is_ascii_alphabetic()).any(is_telling)
    };
    resources.iter().map(|(name, _)| name).filter(is_one).collect()
}

impl Node {
    /// Whether it has accelerators, and this asks for none of them.
    pub fn is_wasted_on(&self, size: &Resources) -> bool {
        !self.accelerators.is_empty() && self.accelerators.iter().all(|&name| size.get(name) == 0)
    }

    /// How many more accelerators would be stranded if this took its share of the room.
    pub fn strands(&self, size: &Resources, room: &Resources) -> Amount {
        let before = self.stranded(|name| room.get(name));
        (self.stranded(|name| room.get(name) - size.get(name)) - before).max(0)
    }

    /// The free ones that are left with less than half of their share of the node's CPU or memory.
    fn stranded(&self, free: impl Fn(Name) -> Amount) -> Amount {
        let Some(facts) = &self.facts else { return 0 };
        let of_kind = self.accelerators.iter().map(|&kind| {
            let served = [*CPU, *MEMORY].into_iter().filter_map(|name| {
                let halves = free(name).max(0).saturating_mul(2 * facts.allocatable.get(kind));
                halves.checked_div(facts.allocatable.get(name))
            });
            served.min().map_or(0, |served| (free(kind) - served).max(0))
        });
        of_kind.sum()
    }
}
