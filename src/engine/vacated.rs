//! A bundle that is given up keeps its room until its group's stored status no longer claims it. A
//! member that leaves in that time leaves its room to the bundle, as it would have before.

use std::mem::take;
use std::rc::Rc;

use super::ledger::{Hold, Holder};
use super::pods::Pod;
use super::standing::At;
use super::{BundleId, Ending, Engine, GroupId, PodId, Resources};

impl Engine {
    pub(super) fn vacate(
        &mut self,
        id: GroupId,
        bundle: BundleId,
        members: impl IntoIterator<Item = PodId>,
    ) {
        if let Some(group) = self.groups.get_mut(&id)
            && let Some(idle) = self.ledger.release(Holder::Bundle(id, bundle))
        {
            let holder = Holder::Vacated(id, group.vacated);
            group.vacated += 1;
            self.ledger.take(holder, Hold { ending: Ending::Leaving, ..idle });
            self.vacating.extend(members.into_iter().map(|member| (member, holder)));
        }
    }

    /// For a pod that is taken out of the ledger, if only to be put back.
    pub(super) fn leave_room_to_vacated(&mut self, id: PodId, pod: &Pod) {
        self.change_vacated(id, |room| *room += pod.facts.shape.size());
    }

    pub(super) fn take_room_from_vacated(&mut self, id: PodId, pod: &Pod) {
        match pod.standing.at {
            At::Node { .. } => {
                self.change_vacated(id, |room| *room = room.beyond(pod.facts.shape.size()))
            }
            _ => _ = self.vacating.remove(&id),
        }
    }

    fn change_vacated(&mut self, member: PodId, change: impl FnOnce(&mut Resources)) {
        if let Some(&holder) = self.vacating.get(&member)
            && let Some(mut hold) = self.ledger.hold(holder).cloned()
        {
            change(Rc::make_mut(&mut hold.room));
            self.ledger.take(holder, hold);
        }
    }

    /// The group's stored status now shows its present reservation.
    pub fn status_recorded(&mut self, id: GroupId) {
        let vacated = self.groups.get_mut(&id).map_or(0, |group| take(&mut group.vacated));
        self.release_vacated(id, vacated);
    }

    pub(super) fn release_vacated(&mut self, id: GroupId, vacated: usize) {
        for holder in (0..vacated).map(|serial| Holder::Vacated(id, serial)) {
            let hold = self.ledger.release(holder);
            self.chores.nodes_to_check.extend(hold.and_then(|hold| hold.node));
        }
        if vacated > 0 {
            self.vacating.retain(|_, holder| self.ledger.hold(*holder).is_some());
        }
    }
}
