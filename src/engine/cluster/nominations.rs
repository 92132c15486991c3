//! Nominations: capacity that is held for a preemptor while its victims leave.
//!
//! A group has at most one nomination, and a pod class at most one for each pod. Another scheduler's
//! nominated pods hold capacity too, and Berth keeps off it unless its own workload has a higher priority.

use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Cluster;
use super::book::Book;
use super::events::ClusterEvent;
use super::ledger::{Hold, Holder, Ledger};
use super::pod_classes::PodClass;
use crate::engine::model::{
    Arrival, Decision, ForeignPod, Name, NodeId, NominationId, PodId, Workload, check_index,
};

#[derive(Clone, Default)]
pub struct Nominations {
    by_workload: FxHashMap<Workload, Nominee>,
    by_id: FxHashMap<NominationId, Nomination>,
    made: u64,
}

#[derive(Clone, Default)]
struct Nominee {
    ids: BTreeSet<NominationId>,
    /// The sum of the holds of all these nominations.
    book: Book,
}

#[derive(Clone)]
pub struct Nomination {
    pub workload: Workload,
    /// The queue for whose guarantee the capacity is reclaimed, if it is.
    pub guarantor: Option<Name>,
    holds: usize,
}

impl Nominations {
    pub fn has_any(&self, workload: Workload) -> bool {
        self.by_workload.contains_key(&workload)
    }

    /// The workloads that have a nomination, in no particular order.
    pub fn nominees(&self) -> impl Iterator<Item = Workload> {
        self.by_workload.keys().copied()
    }

    pub fn count(&self, workload: Workload) -> usize {
        self.by_workload.get(&workload).map_or(0, |nominee| nominee.ids.len())
    }

    /// What a workload's nominations hold together.
    pub fn book_of(&self, workload: Workload) -> Option<&Book> {
        self.by_workload.get(&workload).map(|nominee| &nominee.book)
    }

    pub fn get(&self, id: NominationId) -> Option<&Nomination> {
        self.by_id.get(&id)
    }

    /// A workload's nominations, the earliest first.
    pub fn of(&self, workload: Workload) -> impl DoubleEndedIterator<Item = NominationId> {
        self.by_workload.get(&workload).into_iter().flat_map(|nominee| nominee.ids.iter().copied())
    }

    pub fn holders_of(&self, id: NominationId) -> impl Iterator<Item = Holder> + use<> {
        (0..self.get(id).map_or(0, |own| own.holds)).map(move |index| Holder::Nomination(id, index))
    }

    pub(super) fn holders(&self) -> impl Iterator<Item = Holder> {
        self.by_id.keys().flat_map(|&id| self.holders_of(id))
    }

    pub(super) fn audit(&self, ledger: &Ledger) -> Result<(), String> {
        let listed: usize = self.by_workload.values().map(|nominee| nominee.ids.len()).sum();
        check_index("nominations", &listed, &self.by_id.len())?;
        self.by_workload.values().try_for_each(|Nominee { ids, book }| {
            let holders = ids.iter().flat_map(|&id| self.holders_of(id));
            let recount = ledger.book_of(holders.filter_map(|holder| ledger.hold(holder)));
            check_index("a workload's nominations", book, &recount)
        })
    }
}

/// The priorities of the foreign pods that their scheduler has nominated for a node.
#[derive(Clone, Default)]
pub struct ForeignNominations {
    priorities: FxHashMap<PodId, i32>,
    lowest_first: BTreeSet<(i32, PodId)>,
}

impl ForeignNominations {
    pub fn is_empty(&self) -> bool {
        self.priorities.is_empty()
    }

    pub fn priority_of(&self, id: PodId) -> Option<i32> {
        self.priorities.get(&id).copied()
    }

    pub fn has_any_below(&self, priority: i32) -> bool {
        self.lowest_first.first().is_some_and(|lowest| lowest.0 < priority)
    }

    fn set(&mut self, id: PodId, priority: Option<i32>) {
        if let Some(old) = self.priorities.remove(&id) {
            self.lowest_first.remove(&(old, id));
        }
        self.priorities.extend(priority.map(|priority| (id, priority)));
        self.lowest_first.extend(priority.map(|priority| (priority, id)));
    }
}

impl Cluster {
    /// Holds capacity for a preemptor, and keeps static volumes for the pods that the holds are for.
    pub fn nominate(&mut self, workload: Workload, holds: Vec<Hold>, guarantor: Option<Name>) {
        self.nominations.made += 1;
        let id = NominationId(self.nominations.made);
        self.nominations.by_id.insert(id, Nomination { workload, guarantor, holds: holds.len() });
        self.storage.reserve_volumes(id, &holds, self.ledger.nodes());
        let nominee = self.nominations.by_workload.entry(workload).or_default();
        nominee.ids.insert(id);
        for (index, hold) in holds.into_iter().enumerate() {
            self.ledger.post(&hold, &mut nominee.book);
            self.ledger.take(Holder::Nomination(id, index), hold);
        }
        if let Workload::Group(group) = workload {
            self.decide(Decision::GroupChanged(group));
        }
    }

    /// Whether a group, or every pod of a class, has a nomination.
    pub fn is_fully_nominated(&self, workload: Workload) -> bool {
        let wanted = match workload {
            Workload::Pods(class) => self.class(class).map_or(0, PodClass::size),
            Workload::Group(_) => 1,
        };
        self.nominations.count(workload) >= wanted
    }

    /// Releases one nomination of a workload that starts: that on `node`, or else its latest. Returns
    /// the nomination's guarantor.
    pub fn use_nomination(&mut self, workload: Workload, node: Option<NodeId>) -> Option<Name> {
        let is_there = |&id: &NominationId| {
            let mut holds = self.nominations.holders_of(id).filter_map(|own| self.ledger.hold(own));
            holds.any(|hold| hold.node == node)
        };
        let own = || self.nominations.of(workload);
        let id = own().find(is_there).or(own().next_back())?;
        self.release_nomination(id)?.guarantor
    }

    /// Keeps only the earliest `most` of a workload's nominations.
    pub fn trim_nominations(&mut self, workload: Workload, most: usize) {
        for id in self.nominations.of(workload).skip(most).collect_vec() {
            self.release_nomination(id);
        }
    }

    /// Releases a nomination, and has its workload tried afresh.
    pub fn revoke_nomination(&mut self, id: NominationId) {
        if let Some(nomination) = self.release_nomination(id) {
            self.events.push(ClusterEvent::Changed(nomination.workload));
        }
    }

    /// For before a node changes, since nominations are booked by the node's domains and partition. A
    /// workload that is still entitled to the capacity is nominated again at its next attempt.
    pub(super) fn revoke_nominations_on(&mut self, node: NodeId) {
        for holder in self.ledger.holders_on(node).collect_vec() {
            if let Holder::Nomination(id, _) = holder {
                self.revoke_nomination(id);
            }
        }
    }

    /// For before the tree of queues changes, since nominations are booked by their queues' lineages.
    pub(super) fn revoke_all_nominations(&mut self) {
        for id in self.nominations.by_id.keys().copied().sorted() {
            self.revoke_nomination(id);
        }
    }

    fn release_nomination(&mut self, id: NominationId) -> Option<Nomination> {
        let holders = self.nominations.holders_of(id);
        let nomination = self.nominations.by_id.remove(&id)?;
        if self.storage.release_volumes(id) {
            self.ledger.note_storage_change();
        }
        let nominee = self.nominations.by_workload.entry(nomination.workload).or_default();
        for holder in holders {
            if let Some(hold) = self.ledger.release(holder) {
                self.ledger.unpost(&hold, &mut nominee.book);
            }
        }
        nominee.ids.remove(&id);
        if nominee.ids.is_empty() {
            debug_assert!(nominee.book.is_empty(), "the nominations left {:?}", nominee.book);
            self.nominations.by_workload.remove(&nomination.workload);
        }
        Some(nomination)
    }

    /// Holds capacity on a node for a foreign pod that is about to come there. None releases it.
    pub fn hold_for_foreign_pod(
        &mut self,
        id: PodId,
        place: Option<(&Name, &ForeignPod, Arrival)>,
    ) {
        let priority = match place {
            Some((.., Arrival::Nominated { priority })) => Some(priority),
            Some((.., Arrival::Binding)) | None => None,
        };
        self.foreign_nominations.set(id, priority);
        let Some((node, pod, _)) = place else {
            return self.release_and_recheck(Holder::Foreign(id));
        };
        let (node, ending) = (self.ledger.node_id(node), pod.lifetime.ending(self.now));
        self.ledger.take(
            Holder::Foreign(id),
            Hold::new(Some(node), pod.shape.shared_size(), None, ending),
        );
    }
}
