//! Who holds which room, and until when. Nodes' free room and queues' usage change only through the
//! ledger.
//!
//! A pod holds its whole size, member or not, and a bundle holds what its members leave idle. So
//! nothing is counted twice, and a member is still charged when its group is gone.

use std::collections::BTreeSet;
use std::rc::Rc;

use itertools::{Either, Itertools};
use rustc_hash::{FxHashMap, FxHashSet};

use super::book::{Account, Book};
use super::id_map::IdMap;
use super::nodes::{NodeId, Nodes};
use super::peers::{Domain, Mark, Profile};
use super::tree::Tree;
use super::{BundleId, Ending, GroupId, Name, NodeFacts, PodId, Resources};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Holder {
    /// Bound, or with its binding on the way.
    Pod(PodId),
    Bundle(GroupId, BundleId),
    /// A bundle that its group has given up, while the group's stored status still claims it.
    Vacated(GroupId, usize),
    /// A group's place under `maxGroups`.
    Tenure(GroupId),
    /// Kept for the next task of a job.
    Slot(u64),
    /// Room for a preemptor. It overbooks until the victims have left.
    Claim(ClaimId, usize),
    /// Where kube-scheduler is about to bind a pod of its own. It may overbook like a claim.
    Stranger(PodId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClaimId(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub node: Option<NodeId>,
    /// A pod shares it with its shape.
    pub room: Rc<Resources>,
    /// Charged with its ancestors in the node's partition, unless it is leaving a lost node.
    pub queue: Option<Name>,
    pub ending: Ending,
    /// Of the pods that it is for.
    pub profiles: Box<[Profile]>,
}

/// The sums of all holds, and of those of some kinds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Books {
    pub all: Book,
    pub leaving: Book,
    pub timed: Book,
    pub lasting: Book,
    pub claimed: Book,
}

/// Where room and quota came free since this was last taken.
#[derive(Clone, Debug, Default)]
pub struct Freed {
    pub nodes: BTreeSet<NodeId>,
    pub queues: BTreeSet<Name>,
    /// Room that nobody could wait for is among it.
    pub lasting: bool,
    pub stir: Stir,
}

/// What has changed that rules about other pods and volumes depend on.
#[derive(Clone, Debug, Default)]
pub struct Stir {
    pub gone: FxHashSet<Mark>,
    pub come: FxHashSet<Mark>,
    pub nodes: bool,
    pub storage: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    nodes: Nodes,
    tree: Rc<Tree>,
    holds: IdMap<Holder, Box<Hold>>,
    on_node: FxHashMap<NodeId, BTreeSet<Holder>>,
    /// The holds whose end is known.
    timed: BTreeSet<(Ending, Holder)>,
    books: Books,
    /// Rises with every change.
    pub version: u64,
    pub freed: Freed,
    /// Queues whose own usage changed since this was last taken.
    pub charged: BTreeSet<Name>,
    /// The same for the nodes whose bundles changed.
    pub bundles_changed: FxHashSet<Name>,
}

impl Books {
    /// What is held with no known end. Most room is, so that has no book of its own.
    pub fn open_ended(&self, account: Account) -> Resources {
        let others = [&self.leaving, &self.timed, &self.lasting];
        others
            .iter()
            .fold(self.all.get(account).clone(), |rest, book| rest.beyond(book.get(account)))
    }

    fn of(&mut self, holder: Holder, ending: Ending) -> impl Iterator<Item = &mut Book> {
        let by_ending = match ending {
            Ending::Leaving => Some(&mut self.leaving),
            Ending::At(_) => Some(&mut self.timed),
            Ending::Unknown => None,
            Ending::Never => Some(&mut self.lasting),
        };
        let claimed =
            matches!(holder, Holder::Claim(..) | Holder::Stranger(_)).then_some(&mut self.claimed);
        [Some(&mut self.all), by_ending, claimed].into_iter().flatten()
    }
}

impl Freed {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.queues.is_empty() && self.stir.is_empty()
    }
}

impl Stir {
    pub fn is_empty(&self) -> bool {
        self.gone.is_empty() && self.come.is_empty() && !self.nodes && !self.storage
    }
}

impl Ledger {
    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    pub fn node_id(&mut self, name: Name) -> NodeId {
        self.nodes.id(name)
    }

    pub fn tree(&self) -> &Rc<Tree> {
        &self.tree
    }

    pub fn books(&self) -> &Books {
        &self.books
    }

    /// What a queue and its descendants hold in one partition, or in all.
    pub fn used(&self, queue: Name, partition: Option<Name>) -> &Resources {
        self.books.all.get(Account::Queue(queue, partition))
    }

    /// What is free on a node now, whoever it is claimed for.
    pub fn unoccupied(&self, node: NodeId) -> Resources {
        let mut free = self.nodes[node].free.clone();
        free += self.books.claimed.get(Account::Node(node));
        free
    }

    pub fn hold(&self, holder: Holder) -> Option<&Hold> {
        self.holds.get(&holder).map(Box::as_ref)
    }

    pub fn holds(&self) -> impl Iterator<Item = (Holder, &Hold)> {
        self.holds.iter().map(|(&holder, hold)| (holder, &**hold))
    }

    pub fn holders_on(&self, node: NodeId) -> impl Iterator<Item = Holder> + '_ {
        self.on_node.get(&node).into_iter().flatten().copied()
    }

    /// Those whose end is known, the first to end first.
    pub fn timed_holders(&self) -> impl Iterator<Item = Holder> + '_ {
        self.timed.iter().map(|entry| entry.1)
    }

    /// An account's holds that end by a known time no later than this, the first to end first.
    pub fn ending_in(&self, account: Account, by: Ending) -> impl Iterator<Item = &Hold> {
        let is_due = move |hold: &&Hold| hold.ending <= by && hold.ending < Ending::Unknown;
        match account {
            Account::Node(node) => {
                let holds = self.holders_on(node).map(|holder| &*self.holds[&holder]);
                Either::Left(holds.filter(is_due).sorted_by_key(|hold| hold.ending))
            }
            Account::Queue(..) => {
                let holds = self.timed_holders().map(|holder| &*self.holds[&holder]);
                let due = holds.take_while(is_due);
                Either::Right(due.filter(move |hold| self.accounts_of(hold).contains(&account)))
            }
        }
    }

    pub fn accounts_of(&self, hold: &Hold) -> impl Iterator<Item = Account> + Clone + use<> {
        let partition = hold.node.and_then(|node| self.nodes.last_partition(node));
        let charged = hold.queue.filter(|_| self.is_charged(hold));
        let lineage = charged.map(|queue| self.tree.lineage(queue)).unwrap_or_default();
        let quotas = lineage.into_iter().flat_map(move |queue| {
            let here = partition.map(|_| Account::Queue(queue, partition));
            [Account::Queue(queue, None)].into_iter().chain(here)
        });
        hold.node.map(Account::Node).into_iter().chain(quotas)
    }

    /// What is leaving a lost node may never be seen to go, so no limit waits for it. All else there
    /// runs on if the node returns.
    pub fn is_charged(&self, hold: &Hold) -> bool {
        hold.ending != Ending::Leaving
            || hold.node.is_none_or(|node| self.nodes[node].facts.is_some())
    }

    pub fn book_of<'h>(&self, holds: impl IntoIterator<Item = &'h Hold>) -> Book {
        let mut book = Book::default();
        holds.into_iter().for_each(|hold| self.post(hold, &mut book));
        book
    }

    pub fn post(&self, hold: &Hold, book: &mut Book) {
        book.add(self.accounts_of(hold), &hold.room);
        book.shift_marks(&self.marks_of(hold), 1);
    }

    pub fn unpost(&self, hold: &Hold, book: &mut Book) {
        book.subtract(self.accounts_of(hold), &hold.room);
        book.shift_marks(&self.marks_of(hold), -1);
    }

    fn marks_of(&self, hold: &Hold) -> Vec<(Mark, Domain)> {
        let Some(node) = hold.node else { return Vec::new() };
        let badges = hold.profiles.iter().flat_map(|profile| &profile.wears);
        badges.flat_map(|badge| badge.counts(node, &self.nodes)).collect()
    }

    /// Changes a node. Its charges follow it to its new partition.
    pub fn set_node(&mut self, node: NodeId, facts: Option<NodeFacts>) {
        self.rebook(self.holders_on(node).collect(), |ledger| ledger.nodes.set_facts(node, facts));
        self.freed.nodes.insert(node);
        self.freed.stir.nodes = true;
    }

    /// Charges follow their queues to their new ancestors.
    pub fn set_tree(&mut self, tree: Rc<Tree>) {
        let has_moved = |queue| tree.lineage(queue) != self.tree.lineage(queue);
        let moved = self.holds().filter(|(_, hold)| hold.queue.is_some_and(has_moved));
        self.rebook(moved.map(|(holder, _)| holder).collect(), |ledger| ledger.tree = tree);
    }

    /// Drops a node that is gone and holds nothing, so that its id can be used again.
    pub fn forget_if_unused(&mut self, node: NodeId) {
        let is_gone = self.nodes.get(node).is_some_and(|node| node.facts.is_none());
        if is_gone && !self.on_node.contains_key(&node) {
            self.nodes.forget(node);
        }
    }

    pub fn take(&mut self, holder: Holder, hold: Hold) {
        if let Some(old) = self.remove(holder) {
            let only_grows = (old.node, old.queue) == (hold.node, hold.queue)
                && old.room.fits_in(&hold.room)
                && old.ending <= hold.ending;
            if !only_grows {
                self.note_freed(&old);
            }
        }
        self.charged.extend(hold.queue);
        self.insert(holder, hold);
    }

    pub fn release(&mut self, holder: Holder) -> Option<Hold> {
        self.remove(holder).inspect(|old| self.note_freed(old))
    }

    /// Makes a change that bears on the accounts of these holders.
    fn rebook(&mut self, holders: Vec<Holder>, change: impl FnOnce(&mut Self)) {
        let holds = holders.into_iter().filter_map(|holder| Some((holder, self.release(holder)?)));
        let holds = holds.collect_vec();
        change(self);
        holds.into_iter().for_each(|(holder, hold)| self.insert(holder, hold));
        self.freed.lasting = true;
        self.version += 1;
    }

    fn note_freed(&mut self, hold: &Hold) {
        self.freed.nodes.extend(hold.node);
        self.freed.queues.extend(hold.queue.into_iter().flat_map(|queue| self.tree.lineage(queue)));
        self.freed.lasting |= hold.ending == Ending::Never;
        self.charged.extend(hold.queue);
    }

    fn insert(&mut self, holder: Holder, hold: Hold) {
        let (accounts, marks) = (self.accounts_of(&hold), self.marks_of(&hold));
        for book in self.books.of(holder, hold.ending) {
            book.add(accounts.clone(), &hold.room);
            book.shift_marks(&marks, 1);
        }
        self.freed.stir.come.extend(marks.iter().map(|place| place.0));
        if let Some(node) = hold.node {
            self.nodes.change_free(node, |free| *free -= &*hold.room);
            self.on_node.entry(node).or_default().insert(holder);
        }
        if hold.ending < Ending::Unknown {
            self.timed.insert((hold.ending, holder));
        }
        self.note_bundle(holder, &hold);
        self.holds.insert(holder, Box::new(hold));
        self.version += 1;
    }

    fn remove(&mut self, holder: Holder) -> Option<Hold> {
        let hold = *self.holds.remove(&holder)?;
        let (accounts, marks) = (self.accounts_of(&hold), self.marks_of(&hold));
        for book in self.books.of(holder, hold.ending) {
            book.subtract(accounts.clone(), &hold.room);
            book.shift_marks(&marks, -1);
        }
        self.freed.stir.gone.extend(marks.iter().map(|place| place.0));
        if let Some(node) = hold.node {
            self.nodes.change_free(node, |free| *free += &*hold.room);
            super::remove_from(&mut self.on_node, &node, &holder);
        }
        self.timed.remove(&(hold.ending, holder));
        self.note_bundle(holder, &hold);
        self.version += 1;
        Some(hold)
    }

    fn note_bundle(&mut self, holder: Holder, hold: &Hold) {
        if let (Holder::Bundle(..), Some(node)) = (holder, hold.node) {
            self.bundles_changed.insert(self.nodes[node].name);
        }
    }
}
