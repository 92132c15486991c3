//! The share that a guarantee implies of the resources that it does not name.

use rustc_hash::FxHashMap;

use super::Cluster;
use crate::engine::model::{Amount, Name, NodeCache, Resources};

/// A part and its whole, which is positive.
type Fraction = (Amount, Amount);

/// By partition and resource, the fraction of each implied share that named guarantees leave. A resource
/// of which they leave enough is not listed.
#[derive(Clone, Default)]
pub struct ImpliedCuts(NodeCache<FxHashMap<Name, FxHashMap<Name, Fraction>>>);

impl Cluster {
    /// As large a fraction of a partition's other resources as the largest that a queue's guarantee names.
    /// What other queues name comes first, and the implied shares are cut in proportion to fit the rest.
    pub fn implied_share(&self, queue: &Name, partition: &Name) -> Resources {
        let uncut = uncut_share(
            self.queues.guarantee(queue, partition),
            self.nodes().capacity_of(partition),
        );
        let mut by_partition =
            self.implied_cuts.0.get(self.nodes().version(), |cuts, _| cuts.clear());
        let cuts = by_partition.entry(partition.clone()).or_insert_with(|| self.cuts_in(partition));
        uncut
            .iter()
            .map(|(name, amount)| {
                (name, cuts.get(name).map_or(amount, |&cut| fraction_of(amount, cut)))
            })
            .collect()
    }

    fn cuts_in(&self, partition: &Name) -> FxHashMap<Name, Fraction> {
        let (capacity, mut named, mut implied) =
            (self.nodes().capacity_of(partition), Resources::default(), Resources::default());
        for guarantee in self.queues.lowest_guarantees(partition) {
            named += guarantee;
            implied += &uncut_share(guarantee, capacity);
        }
        let cuts = named.iter().map(|(name, amount)| {
            (name.clone(), ((capacity.get(name) - amount).max(0), implied.get(name)))
        });
        cuts.filter(|(_, (left, implied))| left < implied).collect()
    }
}

fn uncut_share(named: &Resources, capacity: &Resources) -> Resources {
    let present = capacity.iter().filter(|&(_, all)| all > 0);
    let fractions = present.clone().map(|(name, all)| (named.get(name).min(all), all));
    let largest = fractions.max_by_key(|(part, all)| part * 1_000_000_000 / all).unwrap_or((0, 1));
    let others = present.filter(|(name, _)| named.named(name).is_none());
    others.map(|(name, all)| (name, fraction_of(all, largest))).collect()
}

/// Rounded up.
fn fraction_of(amount: Amount, (part, whole): Fraction) -> Amount {
    amount.saturating_mul(part).saturating_add(whole - 1) / whole
}
