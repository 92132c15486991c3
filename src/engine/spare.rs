//! Spare bundles hold room for pods that a PodGroup announces and that do not exist yet. No member
//! sits in one: the group gives them up as the pods come, and the pods overflow into that room.

use super::{Engine, GroupFacts, GroupId, Key, Reservation, Resources};
use crate::api::GroupPhase;

impl GroupFacts {
    fn spare_count(&self) -> u32 {
        self.kinds.iter().filter(|kind| kind.is_spare).map(|kind| kind.count).sum()
    }

    fn cut_spare_to(&mut self, most: u32) {
        for kind in self.kinds.iter_mut().filter(|kind| kind.is_spare) {
            (kind.count, kind.min_count) = (kind.count.min(most), kind.min_count.min(most));
        }
    }
}

impl Engine {
    pub fn holds_spare_room(&self, key: &Key) -> bool {
        let group = self.group_ids.get(key).map(|id| &self.groups[id]);
        group.is_some_and(|group| group.tenure.is_some() && group.facts.spare_count() > 0)
    }

    /// Gives up the spare bundles beyond those that this much fills.
    pub fn keep_spare_room_for(&mut self, id: GroupId, unclaimed: &Resources) {
        let Some(group) = self.groups.get(&id).filter(|group| group.tenure.is_some()) else {
            return;
        };
        let Some(spare) = group.facts.kinds.iter().find(|kind| kind.is_spare) else { return };
        let mut facts = group.facts.clone();
        facts.cut_spare_to(spare.resources.copies_in(unclaimed));
        self.set_group(id, facts, Reservation::default());
    }

    /// What has been given up is not asked for again, whatever the spec says.
    pub(super) fn without_spent_spare(
        &self,
        id: GroupId,
        mut facts: GroupFacts,
        recorded: &Reservation,
    ) -> GroupFacts {
        let Some(spare) = facts.kinds.iter().find(|kind| kind.is_spare) else { return facts };
        let held = recorded.bundles.iter().filter(|(bundle, _)| bundle.name == spare.name).count();
        let held = (recorded.phase == GroupPhase::Reserved).then_some(held as u32);
        let left = self.groups.get(&id).map(|group| group.facts.spare_count()).or(held);
        facts.cut_spare_to(left.unwrap_or(u32::MAX));
        facts
    }
}
