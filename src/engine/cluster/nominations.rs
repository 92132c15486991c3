//! Nominations: capacity that is held for a preemptor while its victims leave.
//!
//! A group has at most one nomination, and a pod class at most one for each pod.

use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Cluster;
use super::book::Book;
use super::events::ClusterEvent;
use super::ledger::{Hold, Holder, Ledger};
use super::pod_classes::PodClass;
use crate::engine::model::{Decision, Name, NodeId, NominationId, Workload, check_index};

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
    /// The nodes on which the victims of one of these nominations have left.
    cleared: BTreeSet<NodeId>,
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

    /// The nodes on which the capacity of one of a workload's nominations is free now.
    pub fn cleared_for(&self, workload: Workload) -> Option<&BTreeSet<NodeId>> {
        self.by_workload.get(&workload).map(|nominee| &nominee.cleared)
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
        self.by_workload.values().try_for_each(|Nominee { ids, book, .. }| {
            let holders = ids.iter().flat_map(|&id| self.holders_of(id));
            let recount = ledger.book_of(holders.filter_map(|holder| ledger.hold(holder)));
            check_index("a workload's nominations", book, &recount)
        })
    }
}

impl Cluster {
    /// Holds capacity for a preemptor, and keeps static volumes for the pods that the holds are for.
    pub fn nominate(
        &mut self,
        workload: Workload,
        priority: i32,
        holds: Vec<Hold>,
        guarantor: Option<Name>,
    ) {
        self.nominations.made += 1;
        let id = NominationId(self.nominations.made);
        self.nominations.by_id.insert(id, Nomination { workload, guarantor, holds: holds.len() });
        self.storage.reserve_volumes(id, &holds, self.ledger.nodes());
        let tenant = self.tenant_of(workload);
        let nominee = self.nominations.by_workload.entry(workload).or_default();
        nominee.ids.insert(id);
        for (index, hold) in holds.into_iter().enumerate() {
            self.ledger.post(&hold, &mut nominee.book);
            self.ledger.take(
                Holder::Nomination(id, index),
                Hold { priority: Some(priority), tenant: tenant.clone(), ..hold },
            );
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
        let latest = self.nominations.of(workload).next_back()?;
        let mut there = node.into_iter().flat_map(|node| self.nominations_on(node));
        let id = there.find(|(_, own, _)| *own == workload).map_or(latest, |(id, ..)| id);
        drop(there);
        self.release_nomination(id)?.guarantor
    }

    /// Keeps only the earliest `most` of a workload's nominations.
    pub fn trim_nominations(&mut self, workload: Workload, most: usize) {
        let too_many = self.nominations.count(workload).saturating_sub(most);
        for id in self.nominations.of(workload).rev().take(too_many).collect_vec() {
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
        for id in self.nominations_on(node).map(|(id, ..)| id).collect_vec() {
            self.revoke_nomination(id);
        }
    }

    /// For after queues have changed.
    pub(super) fn revoke_nominations_in_closed_partitions(&mut self) {
        let is_closed = |hold: &Hold| {
            let partition = hold.node.and_then(|node| self.nodes()[node].partition());
            hold.queue.as_ref().zip(partition).is_some_and(|(queue, partition)| {
                !self.queues.partitions(queue, self.nodes()).names.contains(partition)
            })
        };
        let closed = self.nominations.by_id.keys().copied().filter(|&id| {
            self.nominations.holders_of(id).filter_map(|own| self.ledger.hold(own)).any(is_closed)
        });
        for id in closed.sorted() {
            self.revoke_nomination(id);
        }
    }

    /// Follows up on the changes on nominated nodes. It revokes the latest nominations whose capacity
    /// will not come free after all, and notes whose capacity is free now.
    pub fn review_nominations(&mut self) {
        while let Some(node) = self.ledger.pop_changed_nominated_node() {
            while let Some(id) = self.overbooked_nomination_on(node) {
                self.revoke_nomination(id);
            }
            let cleared = self.nominations_on(node).map(|(_, workload, hold)| {
                let mut free = self.nodes()[node].free().clone();
                self.nominations.book_of(workload).into_iter().for_each(|own| free += own.on(node));
                (workload, hold.resources.fits_in(&free))
            });
            for (workload, is_cleared) in cleared.collect_vec() {
                let Some(nominee) = self.nominations.by_workload.get_mut(&workload) else {
                    continue;
                };
                if is_cleared {
                    nominee.cleared.insert(node)
                } else {
                    nominee.cleared.remove(&node)
                };
            }
        }
    }

    fn overbooked_nomination_on(&self, node: NodeId) -> Option<NominationId> {
        let mut soon = self.nodes().get(node)?.free().clone();
        soon += self.ledger.books().leaving.on(node);
        let is_short =
            |hold: &Hold| soon.iter().any(|(name, left)| left < 0 && hold.resources.get(name) > 0);
        self.nominations_on(node).filter(|(.., hold)| is_short(hold)).map(|(id, ..)| id).max()
    }

    /// The nominations on a node, the earliest first, each with its workload and its hold there.
    fn nominations_on(
        &self,
        node: NodeId,
    ) -> impl Iterator<Item = (NominationId, Workload, &Hold)> {
        self.ledger.holders_on(node).filter_map(|holder| {
            let Holder::Nomination(id, _) = holder else { return None };
            Some((id, self.nominations.get(id)?.workload, self.ledger.hold(holder)?))
        })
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
                hold.node.inspect(|node| _ = nominee.cleared.remove(node));
            }
        }
        nominee.ids.remove(&id);
        if nominee.ids.is_empty() {
            debug_assert!(nominee.book.is_empty(), "the nominations left {:?}", nominee.book);
            self.nominations.by_workload.remove(&nomination.workload);
        }
        Some(nomination)
    }
}
