//! Spare bundles, for what a PodGroup's minResources has beyond the pods that exist. The pods to come
//! are unknown, so their shape is a guess.

use itertools::Itertools;

use super::gang::bundle_holding;
use super::member::WaitingPod;
use super::quantity::resource_list;
use crate::api::{Bundle, Toleration, TolerationOperator};
use crate::engine::{Amount, CPU, MEMORY, Name, Resources, WHOLE, is_extended};

/// The name of their kind.
pub const SPARE: &str = "spare";
const MOST_SPARE_BUNDLES: Amount = 1000;
/// What Spark adds to each JVM's heap: this much, or a tenth if that is more.
const LEAST_JVM_OVERHEAD: Amount = 384 << 20;
/// A driver may have far more memory for each CPU than its executors.
const MOST_GUESSED_MEMORY_PER_CPU: Amount = 4 << 30;

/// How much is taken for granted about the pods to come.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Guess {
    /// They are the missing members, and resemble the first pods in their nodes and their memory.
    #[default]
    LikeTheFirstPods,
    /// Only what minResources says. It is for when the other guess could never be placed.
    Modest,
}

/// What is known of the pods to come.
pub struct PodsToCome {
    pub resources: Resources,
    /// How many members the gang lacks. Further pods may come too.
    pub missing: usize,
    /// Set if minResources has no usable memory: the sum of all pods' JVM heaps, or 0 if that is unknown.
    pub heaps: Option<Amount>,
}

impl PodsToCome {
    pub fn spare_bundles(&self, first: &[&WaitingPod], guess: Guess) -> Option<Bundle> {
        let rest = Some(self.resources.positive()).filter(|rest| !rest.is_empty())?;
        let shapes = first.iter().map(|pod| &pod.shape).collect_vec();
        let mut largest = Resources::default();
        shapes.iter().for_each(|shape| largest.raise_to(shape.size()));
        let devices = rest.filter(|name, _| is_extended(name));
        let missing = Amount::try_from(self.missing).ok().filter(|&missing| {
            guess == Guess::LikeTheFirstPods
                && missing > 0
                && devices.iter().all(|own| own.1 % (missing * WHOLE) == 0)
        });
        let by_size = rest.iter().filter_map(|(name, amount)| {
            (amount + largest.get(name) - 1).checked_div(largest.get(name))
        });
        let by_devices = devices.iter().map(|own| own.1 / WHOLE).min();
        let count =
            missing.or(by_devices).or(by_size.max()).unwrap_or(1).clamp(1, MOST_SPARE_BUNDLES);
        let step = |name: &Name| if is_extended(name) { WHOLE } else { 1 };
        let share = |(name, amount)| (name, amount / count / step(name) * step(name));
        let mut each: Resources = rest.iter().map(share).collect();
        let mut bundle = Bundle {
            count: count as i32,
            resource_claims: Vec::new(),
            ..bundle_holding(SPARE.into(), &shapes)
        };
        if guess == Guess::LikeTheFirstPods
            && let Some(heaps) = self.heaps
        {
            *each.entry(&MEMORY) = memory_for(each.get(&CPU), count, heaps, first);
        }
        // Pods with devices that the first ones lack are meant for other nodes than those.
        if guess == Guess::Modest || devices.names().any(|name| largest.get(name) == 0) {
            (bundle.node_selector, bundle.node_affinity) = Default::default();
        }
        // Nodes with devices are often tainted by the device's name.
        let for_devices = devices.names().map(|name| Toleration {
            key: name.to_string(),
            operator: Some(TolerationOperator::Exists),
            ..Toleration::default()
        });
        let tolerations = bundle.tolerations.iter().cloned().chain(for_devices).unique().collect();
        Some(Bundle { resources: resource_list(&each.positive()), tolerations, ..bundle })
    }
}

/// The memory of each of `count` bundles with these CPUs: its part of what the first pods leave of the
/// heaps and their overhead, and at least what those pods have for as many CPUs.
fn memory_for(cpu: Amount, count: Amount, heaps: Amount, first: &[&WaitingPod]) -> Amount {
    let taken: Resources = first.iter().flat_map(|pod| pod.shape.size().iter()).collect();
    let overhead = (LEAST_JVM_OVERHEAD * (count + first.len() as Amount)).max(heaps / 10);
    let by_heaps = if heaps > 0 { (heaps + overhead - taken.get(&MEMORY)) / count } else { 0 };
    let per_cpu = taken.get(&MEMORY).saturating_mul(1000).checked_div(taken.get(&CPU)).unwrap_or(0);
    by_heaps.max(per_cpu.min(MOST_GUESSED_MEMORY_PER_CPU).saturating_mul(cpu) / 1000)
}
