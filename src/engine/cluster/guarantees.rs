//! What guarantees come to beside the nodes: the share that one implies of the resources that it does not
//! name, and where they add up to more than there is.

use std::mem::replace;

use rustc_hash::FxHashMap;

use super::Cluster;
use crate::engine::model::{Amount, Charges, NOTHING, Name, NodeCache, NodesVersion, Resources};

/// A part and its whole, which is positive.
type Fraction = (Amount, Amount);

/// By partition and resource, the fraction of each implied share that named guarantees leave. A resource
/// of which they leave enough is not listed.
#[derive(Clone, Default)]
pub struct ImpliedCuts(NodeCache<FxHashMap<Name, FxHashMap<Name, Fraction>>>);

#[derive(Clone, Default)]
pub struct Overcommitment {
    /// The sum of the guarantees of the queues without a parent.
    guaranteed: Charges,
    /// Those of these sums that the nodes fall short of.
    exceeding: Charges,
    /// The version of the nodes that they were compared with.
    compared_with: Option<NodesVersion>,
}

impl Cluster {
    /// The guarantees in a partition, summed over all queues, of the resources that its nodes have less of.
    pub fn overcommitted_in(&self, partition: &Name) -> &Resources {
        self.overcommitment.exceeding.get(partition).unwrap_or(&NOTHING)
    }

    /// Returns whether [`Self::overcommitted_in`] has changed for some partition.
    pub(super) fn review_overcommitment(&mut self, have_queues_changed: bool) -> bool {
        let (queues, nodes) = (&self.queues, self.ledger.nodes());
        let Overcommitment { guaranteed, exceeding, compared_with } = &mut self.overcommitment;
        if have_queues_changed {
            guaranteed.clear();
            let tops = queues.names().filter(|name| queues.get(name).parent.is_none());
            for (partition, own) in tops.flat_map(|name| queues.guarantees(name)) {
                *guaranteed.entry(partition.clone()).or_default() += own;
            }
        }
        let has_new_nodes = compared_with.replace(nodes.version()) != *compared_with;
        if !(have_queues_changed || has_new_nodes) {
            return false;
        }
        let beyond_capacity = guaranteed.iter().map(|(partition, all)| {
            let capacity = nodes.capacity_of(partition);
            (partition.clone(), all.filter(|name, amount| amount > capacity.get(name)))
        });
        replace(exceeding, beyond_capacity.collect()) != *exceeding
    }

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
