//! Who holds which capacity, and until when. Nodes' free capacity and queues' usage change only through
//! the ledger.
//!
//! A pod holds its whole size, member or not, and a bundle holds what its members leave idle. So
//! nothing is counted twice, and a member is still charged when its group is gone.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::hash::Hash;
use std::mem::take;
use std::rc::Rc;

use itertools::{Either, Itertools};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::book::{Account, Book};
use super::id_map::IdMap;
use super::nodes::Nodes;
use super::priority_totals::PriorityTotals;
use super::queue_tree::QueueTree;
use super::tenant_totals::TenantTotals;
use crate::engine::model::{
    BundleId, ClaimId, Domain, Ending, Fingerprint, GroupId, Name, NodeFacts, NodeId, NominationId,
    PodId, Profile, Resources, SlotId, Tenant, TermChanges, TermId, check_index, remove_from,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Holder {
    /// A pod that is bound, or whose binding is planned.
    Pod(PodId),
    Bundle(GroupId, BundleId),
    /// A bundle that its group has given up, while the group's stored status still lists it.
    Vacated(GroupId, usize),
    /// A group's place under `maxGroups`.
    Admission(GroupId),
    /// An ended task's capacity, kept for the next task of its job.
    Slot(SlotId),
    /// One node's part of a preemptor's nomination. It overbooks the node until the victims have left.
    Nomination(NominationId, usize),
    /// A pod that another scheduler is about to bind. It may overbook its node like a nomination.
    Foreign(PodId),
    /// The devices of a ResourceClaim, with what they are charged beyond the size of its pod.
    Claim(ClaimId),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub node: Option<NodeId>,
    pub resources: Rc<Resources>,
    /// This queue and its ancestors are charged, overall and in the node's partition.
    pub queue: Option<Name>,
    /// Whose work the hold is for. It counts only together with a queue.
    pub tenant: Option<Tenant>,
    pub ending: Ending,
    /// The priority of the workload that the hold is for.
    pub priority: Option<i32>,
    /// The profiles of the pods that the hold is for.
    pub profiles: Box<[Profile]>,
    pub devices: Box<[(Account, Resources)]>,
}

impl Hold {
    /// A hold for which no pod is counted under any topology term.
    pub fn new(
        node: Option<NodeId>,
        resources: impl Into<Rc<Resources>>,
        queue: Option<Name>,
        ending: Ending,
    ) -> Self {
        Self {
            node,
            resources: resources.into(),
            queue,
            tenant: None,
            ending,
            priority: None,
            profiles: Box::default(),
            devices: Box::default(),
        }
    }

    /// What the hold takes of one of its accounts.
    pub fn amounts_in(&self, account: &Account) -> Cow<'_, Resources> {
        let Account::Device { .. } = account else { return Cow::Borrowed(&self.resources) };
        let parts = self.devices.iter().filter(|part| part.0 == *account);
        Cow::Owned(parts.flat_map(|part| part.1.iter()).collect())
    }
}

/// The accounts that one hold is charged to.
pub type Accounts = SmallVec<[Account; 5]>;

/// The sums of all holds, and of the holds of some kinds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Books {
    pub all: Book,
    /// The holds with [`Ending::Leaving`].
    pub leaving: Book,
    /// The holds with [`Ending::At`].
    pub timed: Book,
    /// The holds with [`Ending::Never`].
    pub lasting: Book,
    /// The holds of preemptors and of foreign pods, which may overbook a node.
    pub nominated: Book,
    /// The empty bundles that are counted under topology terms, for members that do not exist yet.
    pub expecting: Book,
    /// The holds of ResourceClaims.
    pub claimed: Book,
}

/// Where capacity and quota have come free.
#[derive(Clone, Debug, Default)]
pub struct Freed {
    pub nodes: BTreeSet<NodeId>,
    pub queues: BTreeSet<Name>,
    /// Some of it was not expected ever to come free, so a workload that had no hope may have some now.
    pub lasting: bool,
    pub terms: TermChanges,
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    nodes: Nodes,
    tree: Rc<QueueTree>,
    holds: IdMap<Holder, Box<Hold>>,
    on_node: FxHashMap<NodeId, BTreeSet<Holder>>,
    /// The holds that are leaving or have a deadline, the first to end first.
    timed: BTreeSet<(Ending, Holder)>,
    by_priority: PriorityTotals,
    by_tenant: TenantTotals,
    books: Books,
    version: u64,
    freed: Freed,
    charged_queues: BTreeSet<Name>,
    nodes_with_changed_bundles: FxHashSet<Name>,
    /// The nodes with a nomination on which some hold has changed.
    changed_nominated_nodes: BTreeSet<NodeId>,
}

impl Books {
    /// What is held with [`Ending::Unknown`]. Most capacity is, so that has no book of its own.
    pub fn open_ended(&self, account: &Account) -> Resources {
        let others = [&self.leaving, &self.timed, &self.lasting];
        others
            .iter()
            .fold(self.all.get(account).clone(), |rest, book| rest.beyond(book.get(account)))
    }

    /// The books that a hold belongs in.
    fn of(&mut self, holder: Holder, hold: &Hold) -> impl Iterator<Item = &mut Book> {
        let by_ending = match hold.ending {
            Ending::Leaving => Some(&mut self.leaving),
            Ending::At(_) => Some(&mut self.timed),
            Ending::Unknown => None,
            Ending::Never => Some(&mut self.lasting),
        };
        let by_holder = match holder {
            Holder::Nomination(..) | Holder::Foreign(_) => Some(&mut self.nominated),
            Holder::Bundle(..) if !hold.profiles.is_empty() => Some(&mut self.expecting),
            Holder::Claim(_) => Some(&mut self.claimed),
            _ => None,
        };
        [Some(&mut self.all), by_ending, by_holder].into_iter().flatten()
    }
}

impl Freed {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.queues.is_empty() && self.terms.is_empty()
    }

    pub fn add(&mut self, account: Account) {
        match account {
            Account::Node(node) => self.nodes.insert(node),
            Account::Queue(queue, _) => self.queues.insert(queue),
            // The node of its earmark is offered again too.
            Account::Device { .. } => false,
        };
    }
}

impl Ledger {
    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    pub fn tree(&self) -> &Rc<QueueTree> {
        &self.tree
    }

    pub fn books(&self) -> &Books {
        &self.books
    }

    /// Rises with every change, so a search that failed at this version would fail again.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn freed(&self) -> &Freed {
        &self.freed
    }

    /// What a queue and its descendants hold in one partition or, for None, in all.
    pub fn used(&self, queue: &Name, partition: Option<&Name>) -> &Resources {
        self.books.all.get(&Account::queue(queue, partition))
    }

    /// See [`PriorityTotals::below`].
    pub fn held_below(&self, queue: &Name, partition: &Name, priority: i32) -> Resources {
        self.by_priority.below(queue, partition, priority)
    }

    pub fn by_tenant(&self) -> &TenantTotals {
        &self.by_tenant
    }

    /// What is free on a node now, whoever has been nominated for it.
    pub fn unoccupied(&self, node: NodeId) -> Resources {
        let mut free = self.nodes[node].free().clone();
        free += self.books.nominated.on(node);
        free
    }

    pub fn hold(&self, holder: Holder) -> Option<&Hold> {
        self.holds.get(&holder).map(Box::as_ref)
    }

    /// The holds come in no particular order.
    pub fn holds(&self) -> impl Iterator<Item = (Holder, &Hold)> {
        self.holds.iter().map(|(&holder, hold)| (holder, &**hold))
    }

    pub fn holders_on(&self, node: NodeId) -> impl Iterator<Item = Holder> {
        self.on_node.get(&node).into_iter().flatten().copied()
    }

    pub fn pods_on(&self, node: NodeId) -> impl Iterator<Item = PodId> {
        self.holders_on(node)
            .filter_map(|holder| if let Holder::Pod(pod) = holder { Some(pod) } else { None })
    }

    /// The holders that are leaving or have a deadline, the first to end first.
    pub fn timed_holders(&self) -> impl Iterator<Item = Holder> {
        self.timed.iter().map(|entry| entry.1)
    }

    /// An account's holds that are known to end no later than `by`, the first to end first.
    pub fn ending_in(&self, account: &Account, by: Ending) -> impl Iterator<Item = &Hold> {
        let is_due = move |hold: &&Hold| hold.ending <= by && hold.ending < Ending::Unknown;
        match account {
            Account::Node(node) => {
                let holds = self.holders_on(*node).map(|holder| &*self.holds[&holder]);
                Either::Left(holds.filter(is_due).sorted_by_key(|hold| hold.ending))
            }
            Account::Queue(..) | Account::Device { .. } => {
                let is_in = move |hold: &&Hold| {
                    hold.devices.iter().any(|part| part.0 == *account)
                        || self.accounts_of(hold).contains(account)
                };
                let holds = self.timed_holders().map(|holder| &*self.holds[&holder]);
                Either::Right(holds.take_while(is_due).filter(is_in))
            }
        }
    }

    /// The accounts that a hold's `resources` are charged to.
    pub fn accounts_of(&self, hold: &Hold) -> Accounts {
        let mut accounts: Accounts = hold.node.map(Account::Node).into_iter().collect();
        if let Some(own) = hold.queue.as_ref().filter(|_| self.is_charged(hold)) {
            let partition = hold.node.and_then(|node| self.nodes.last_partition(node));
            for queue in self.tree.lineage(own) {
                accounts.push(Account::queue(queue, None));
                accounts.extend(partition.map(|_| Account::queue(queue, partition)));
            }
        }
        accounts
    }

    /// Whether a hold counts against its queue. A pod that is leaving a lost node may never be seen to
    /// go, so no limit waits for it. Every other pod there runs on if the node returns.
    pub fn is_charged(&self, hold: &Hold) -> bool {
        hold.ending != Ending::Leaving
            || hold.node.is_none_or(|node| self.nodes[node].facts().is_some())
    }

    pub fn book_of<'h>(&self, holds: impl IntoIterator<Item = &'h Hold>) -> Book {
        let mut book = Book::default();
        holds.into_iter().for_each(|hold| self.post(hold, &mut book));
        book
    }

    /// Adds a hold to a book outside the ledger.
    pub fn post(&self, hold: &Hold, book: &mut Book) {
        book.add(&self.accounts_of(hold), &hold.resources);
        book.add_devices(&hold.devices);
        book.shift_counts(&self.terms_of(hold), 1);
    }

    /// Takes a hold out of a book outside the ledger.
    pub fn unpost(&self, hold: &Hold, book: &mut Book) {
        book.subtract(&self.accounts_of(hold), &hold.resources);
        book.subtract_devices(&hold.devices);
        book.shift_counts(&self.terms_of(hold), -1);
    }

    fn terms_of(&self, hold: &Hold) -> Vec<(TermId, Domain)> {
        let Some(node) = hold.node else { return Vec::new() };
        let terms = hold.profiles.iter().flat_map(|profile| &profile.matches);
        terms.flat_map(|term| term.counts(node, &self.nodes)).collect()
    }
}

/// Only the cluster changes its ledger.
impl Ledger {
    pub(super) fn node_id(&mut self, name: &Name) -> NodeId {
        self.nodes.id(name)
    }

    pub(super) fn branch_nodes(&mut self, branch: Fingerprint) {
        self.nodes.branch(branch);
    }

    /// Changes a node. Its charges follow it to its new partition.
    pub(super) fn set_node(&mut self, node: NodeId, facts: Option<NodeFacts>) {
        self.rebook(self.holders_on(node).collect(), |ledger| ledger.nodes.set_facts(node, facts));
        self.freed.nodes.insert(node);
        self.freed.terms.nodes = true;
    }

    /// Changes the tree of queues. Charges follow their queues to their new ancestors.
    pub(super) fn set_tree(&mut self, tree: Rc<QueueTree>) {
        let has_moved = |queue: &Name| tree.lineage(queue) != self.tree.lineage(queue);
        let moved = self.holds().filter(|(_, hold)| hold.queue.as_ref().is_some_and(has_moved));
        self.rebook(moved.map(|(holder, _)| holder).collect(), |ledger| ledger.tree = tree);
    }

    /// Forgets a node that is gone and holds nothing, so that its id can be used again.
    pub(super) fn forget_if_unused(&mut self, node: NodeId) {
        let is_gone = self.nodes.get(node).is_some_and(|node| node.facts().is_none());
        if is_gone && !self.on_node.contains_key(&node) {
            self.nodes.forget(node);
        }
    }

    /// Enters a hold, in place of the holder's earlier one.
    pub(super) fn take(&mut self, holder: Holder, hold: Hold) {
        if let Some(old) = self.remove(holder) {
            let only_grows = (old.node, &old.queue) == (hold.node, &hold.queue)
                && old.resources.fits_in(&hold.resources)
                && old.devices == hold.devices
                && old.ending <= hold.ending;
            if !only_grows {
                self.note_freed(&old);
            }
        }
        self.charged_queues.extend(hold.queue.clone());
        self.insert(holder, hold);
    }

    pub(super) fn release(&mut self, holder: Holder) -> Option<Hold> {
        self.remove(holder).inspect(|old| self.note_freed(old))
    }

    /// For a change outside the ledger that can alter the result of a search.
    pub(super) fn bump_version(&mut self) {
        self.version += 1;
    }

    pub(super) fn offer_nodes_with_windows(&mut self) {
        self.freed.nodes.extend(self.nodes.with_windows());
        self.freed.lasting = true;
        self.version += 1;
    }

    pub(super) fn note_storage_change(&mut self) {
        self.freed.terms.storage = true;
    }

    pub(super) fn take_freed(&mut self) -> Freed {
        take(&mut self.freed)
    }

    pub(super) fn by_tenant_mut(&mut self) -> &mut TenantTotals {
        &mut self.by_tenant
    }

    pub(super) fn pop_charged_queue(&mut self) -> Option<Name> {
        self.charged_queues.pop_first()
    }

    pub(super) fn take_nodes_with_changed_bundles(&mut self) -> FxHashSet<Name> {
        take(&mut self.nodes_with_changed_bundles)
    }

    pub(super) fn has_changed_nominated_nodes(&self) -> bool {
        !self.changed_nominated_nodes.is_empty()
    }

    pub(super) fn pop_changed_nominated_node(&mut self) -> Option<NodeId> {
        self.changed_nominated_nodes.pop_first()
    }

    /// Makes a change that alters which accounts these holders are charged to.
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
        self.freed.terms.storage |= hold
            .devices
            .iter()
            .any(|part| matches!(part.0, Account::Device { is_local: false, .. }));
        self.freed.lasting |= hold.ending == Ending::Never;
        if let Some(queue) = &hold.queue {
            self.freed.queues.extend(self.tree.lineage(queue).iter().cloned());
            self.charged_queues.insert(queue.clone());
        }
    }

    fn insert(&mut self, holder: Holder, hold: Hold) {
        debug_assert!(hold.resources.iter().all(|(_, amount)| amount >= 0), "{hold:?} is negative");
        let (accounts, terms) = (self.accounts_of(&hold), self.terms_of(&hold));
        for book in self.books.of(holder, &hold) {
            book.add(&accounts, &hold.resources);
            book.add_devices(&hold.devices);
            book.shift_counts(&terms, 1);
        }
        self.freed.terms.come.extend(terms.iter().map(|place| place.0));
        if let Some(node) = hold.node {
            self.nodes.change_free(node, |free| *free -= &*hold.resources);
            self.on_node.entry(node).or_default().insert(holder);
        }
        if hold.ending < Ending::Unknown {
            self.timed.insert((hold.ending, holder));
        }
        let partition = hold.node.and_then(|node| self.nodes.last_partition(node));
        self.by_priority.add(&hold, partition);
        if self.is_charged(&hold) {
            self.by_tenant.add(holder, &hold);
        }
        self.note_change_on_node(holder, &hold);
        let earlier = self.holds.insert(holder, Box::new(hold));
        debug_assert!(earlier.is_none(), "{holder:?} is counted twice");
        self.version += 1;
    }

    fn remove(&mut self, holder: Holder) -> Option<Hold> {
        let hold = *self.holds.remove(&holder)?;
        let (accounts, terms) = (self.accounts_of(&hold), self.terms_of(&hold));
        for book in self.books.of(holder, &hold) {
            book.subtract(&accounts, &hold.resources);
            book.subtract_devices(&hold.devices);
            book.shift_counts(&terms, -1);
        }
        self.freed.terms.gone.extend(terms.iter().map(|place| place.0));
        if let Some(node) = hold.node {
            self.nodes.change_free(node, |free| *free += &*hold.resources);
            remove_from(&mut self.on_node, &node, &holder);
        }
        self.timed.remove(&(hold.ending, holder));
        let partition = hold.node.and_then(|node| self.nodes.last_partition(node));
        self.by_priority.subtract(&hold, partition);
        if self.is_charged(&hold) {
            self.by_tenant.subtract(holder, &hold);
        }
        self.note_change_on_node(holder, &hold);
        self.version += 1;
        Some(hold)
    }

    fn note_change_on_node(&mut self, holder: Holder, hold: &Hold) {
        let Some(node) = hold.node else { return };
        if let Holder::Bundle(..) = holder {
            self.nodes_with_changed_bundles.insert(self.nodes[node].name().clone());
        }
        if !self.books.nominated.on(node).is_empty() {
            self.changed_nominated_nodes.insert(node);
        }
    }

    /// Checks the books and the indexes against the holds.
    pub(super) fn audit(&self) -> Result<(), String> {
        let (mut books, mut timed) = (Books::default(), BTreeSet::new());
        let mut on_node: FxHashMap<NodeId, BTreeSet<Holder>> = FxHashMap::default();
        let (mut by_priority, mut by_tenant) = (PriorityTotals::default(), TenantTotals::default());
        for (holder, hold) in self.holds() {
            if self.is_charged(hold) {
                by_tenant.add(holder, hold);
            }
            by_priority.add(hold, hold.node.and_then(|node| self.nodes.last_partition(node)));
            books.of(holder, hold).for_each(|book| self.post(hold, book));
            timed.extend((hold.ending < Ending::Unknown).then_some((hold.ending, holder)));
            if let Some(node) = hold.node {
                on_node.entry(node).or_default().insert(holder);
            }
        }
        check_index("books", &self.books, &books)?;
        check_index("holds by priority", &self.by_priority, &by_priority)?;
        check_index("holds by tenant", &self.by_tenant, &by_tenant)?;
        check_index("timed holds", &self.timed, &timed)?;
        check_index("holds by node", &self.on_node, &on_node)?;
        self.nodes.audit(&books.all)
    }
}
