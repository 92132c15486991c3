//! Where a preemptor could be placed closer together than the cheapest victims would have it.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::victim::Victim;
use crate::engine::cluster::Cluster;
use crate::engine::model::{Name, Resources};
use crate::engine::placement::{Allocation, PlacementRequest, Snapshot};

/// Each domain that is tried costs a whole plan.
const MOST_DOMAINS_TRIED: usize = 4;

/// The preferred levels of which a new group's placement spans several domains, the narrowest first.
pub fn levels_spanned<'a>(
    request: &'a PlacementRequest,
    placement: &'a [Allocation],
    cluster: &'a Cluster,
) -> impl Iterator<Item = &'a Name> {
    request.topology.preferred.iter().rev().filter(|key| {
        request.is_new_group
            && !placement.iter().map(|at| cluster.nodes()[at.node].label(key)).all_equal()
    })
}

/// The few domains of a label that first have the request's total free, as victims are taken from the
/// cheapest on.
pub fn cheapest_domains<'a>(
    request: &PlacementRequest,
    key: &Name,
    victims: &[Victim],
    snapshot: &Snapshot<'a>,
) -> Vec<&'a Name> {
    let (nodes, total) = (snapshot.nodes(), request.total());
    let is_usable = |node| request.pod_sets.iter().any(|own| snapshot.allows(request, own, node));
    let domain_of = |node| nodes[node].label(key).filter(|_| is_usable(node));

    let mut free: FxHashMap<&Name, Resources> = FxHashMap::default();
    for (node, value) in nodes.live().filter_map(|(node, ..)| Some((node, domain_of(node)?))) {
        *free.entry(value).or_default() += &snapshot.free_on(node).positive();
    }
    let holders =
        victims.iter().filter(|victim| victim.is_eligible).flat_map(|victim| &victim.holders);
    let cleared = holders.filter_map(|&holder| {
        let hold = snapshot.ledger().hold(holder)?;
        let value = domain_of(hold.node?)?;
        let free = free.entry(value).or_default();
        *free += &*hold.resources;
        total.fits_in(free).then_some(value)
    });
    cleared.unique().take(MOST_DOMAINS_TRIED).collect()
}
