//! Spare bundles hold capacity for pods that a PodGroup announces and that do not exist yet. No member is
//! assigned to one: the group gives them up as the pods come, and the pods overflow into that capacity.

use super::lifecycle::set_group;
use crate::api::GroupPhase;
use crate::engine::cluster::{Cluster, Group};
use crate::engine::model::{GroupFacts, GroupId, Key, Reservation, Resources};

pub fn holds_spare_bundles(cluster: &Cluster, key: &Key) -> bool {
    let group = cluster.group_id(key).map(|id| &cluster[id]);
    group.is_some_and(|group| group.admission().is_some() && spare_count(group.facts()) > 0)
}

/// Gives up a group's spare bundles beyond those that `unclaimed` fills.
pub fn keep_spare_bundles_for(cluster: &mut Cluster, id: GroupId, unclaimed: &Resources) {
    let Some(group) = cluster.group(id).filter(|group| group.admission().is_some()) else { return };
    let Some(spare) = group.facts().kinds.iter().find(|kind| kind.is_spare) else { return };
    let mut facts = group.facts().clone();
    cut_spare_to(&mut facts, spare.resources.copies_in(unclaimed));
    set_group(cluster, id, facts, Reservation::default());
}

/// The spare bundles that a group has given up are not asked for again, whatever its spec says.
pub fn drop_spent_spare_bundles(
    facts: &mut GroupFacts,
    before: Option<&Group>,
    recorded: &Reservation,
) {
    let Some(spare) = facts.kinds.iter().find(|kind| kind.is_spare) else { return };
    let held = recorded.bundles.iter().filter(|(bundle, _)| bundle.name == spare.name).count();
    let held = (recorded.phase == GroupPhase::Reserved).then_some(held as u32);
    let left = before.map(|group| spare_count(group.facts())).or(held);
    cut_spare_to(facts, left.unwrap_or(u32::MAX));
}

fn spare_count(facts: &GroupFacts) -> u32 {
    facts.kinds.iter().filter(|kind| kind.is_spare).map(|kind| kind.count).sum()
}

fn cut_spare_to(facts: &mut GroupFacts, most: u32) {
    for kind in facts.kinds.iter_mut().filter(|kind| kind.is_spare) {
        (kind.count, kind.min_count) = (kind.count.min(most), kind.min_count.min(most));
    }
}
