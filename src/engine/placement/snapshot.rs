//! A view of the ledger as it would be: later, without some holds, or within backfill limits.

use std::borrow::Cow;
use std::collections::BTreeSet;

use itertools::Either;

use super::constraints::Clearance;
use super::remaining_quota::RemainingQuota;
use super::request::{PlacementRequest, PodSet};
use crate::engine::cluster::{
    Account, AllowedPartitions, Book, Cluster, Group, Hold, Holder, Ledger, Node, Nodes, Partition,
    Storage,
};
use crate::engine::model::{
    Bulk, Domain, Ending, LONGEST_WAIT_FOR_A_WINDOW, Lifetime, MaintenanceWindow, NOTHING, Name,
    NodeId, Resources, Shape, TermId, Time, Workload,
};

/// Which holds count in a snapshot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Horizon {
    /// All holds.
    Now,
    /// All but the holds that are leaving.
    Soon,
    /// Only the holds that never end.
    Eventually,
    /// No holds.
    Empty,
}

/// Keeps back as much as an earmark needs, beyond what comes free in time for it.
#[derive(Clone, Copy)]
pub struct BackfillLimit<'a> {
    pub needs: &'a Book,
    pub clearance: &'a Clearance,
    pub until: Time,
    /// Whether the earmark's quota is kept back too, and not only its nodes.
    pub binds_quota: bool,
}

#[derive(Clone)]
pub struct Snapshot<'a> {
    cluster: &'a Cluster,
    /// The horizon for nodes' capacity and for the pods on them.
    horizon: Horizon,
    quota_horizon: Horizon,
    /// When what is being placed would start. That decides which maintenance windows it could run into.
    start: Time,
    /// The windows that end by this time are treated as over.
    reopened_by: Time,
    limits: Vec<BackfillLimit<'a>>,
    own_nominations: Option<&'a Book>,
    cleared_nodes: Option<&'a BTreeSet<NodeId>>,
    /// The empty bundles whose own members are being placed.
    own_bundles: Book,
    kept: Book,
    taken: Book,
    /// The holds that are treated as gone.
    lifted: Book,
}

impl<'a> Snapshot<'a> {
    pub fn new(cluster: &'a Cluster, horizon: Horizon) -> Self {
        Self {
            cluster,
            horizon,
            quota_horizon: horizon,
            start: cluster.now(),
            reopened_by: cluster.now(),
            limits: Vec::new(),
            own_nominations: None,
            cleared_nodes: None,
            own_bundles: Book::default(),
            kept: Book::default(),
            taken: Book::default(),
            lifted: Book::default(),
        }
    }

    pub fn now(cluster: &'a Cluster) -> Self {
        Self::new(cluster, Horizon::Now)
    }

    pub fn with_quota_at(self, quota_horizon: Horizon) -> Self {
        Self { quota_horizon, ..self }
    }

    /// For a start as late as this. No window is treated as over on that account.
    pub fn starting_by(self, start: Time) -> Self {
        Self { start: start.max(self.start), ..self }
    }

    /// For a start that waits for the windows that end by this time.
    pub fn after_windows_until(self, time: Time) -> Self {
        Self { reopened_by: time, ..self.starting_by(time) }
    }

    pub fn with_limits(self, limits: Vec<BackfillLimit<'a>>) -> Self {
        Self { limits, ..self }
    }

    /// Treats what is nominated for this workload as free, since the workload is what is being placed.
    pub fn for_workload(self, workload: Workload) -> Self {
        let nominations = self.cluster.nominations();
        Self {
            own_nominations: nominations.book_of(workload),
            cleared_nodes: nominations.cleared_for(workload),
            ..self
        }
    }

    /// For matching a group's members to its bundles, whose expected profiles are meant for those members.
    pub fn for_members_of(self, group: &Group) -> Self {
        let (mut own_bundles, nodes) = (Book::default(), self.nodes());
        for bundle in group.bundles().values().take_while(|_| group.expects_a_profile()) {
            let terms = group.profile_expected_in(bundle).into_iter().flat_map(|own| &own.matches);
            let places: Vec<_> = terms.flat_map(|term| term.counts(bundle.node(), nodes)).collect();
            own_bundles.shift_counts(&places, 1);
        }
        Self { own_bundles, ..self }
    }

    /// Treats these holds as never ending, since they last for as long as what is being placed.
    pub fn keeping(self, kept: Book) -> Self {
        Self { kept, ..self }
    }

    /// Treats this much as taken by a workload that is about to start.
    pub fn taking(self, taken: Book) -> Self {
        Self { taken, ..self }
    }

    /// Treats a hold as gone, unless the horizon does already.
    pub fn lift(&mut self, holder: Holder) {
        if let Some(hold) = self.counted_hold(holder) {
            self.ledger().post(hold, &mut self.lifted);
        }
    }

    /// Undoes [`Self::lift`].
    pub fn put_back(&mut self, holder: Holder) {
        if let Some(hold) = self.counted_hold(holder) {
            self.ledger().unpost(hold, &mut self.lifted);
        }
    }

    fn counted_hold(&self, holder: Holder) -> Option<&'a Hold> {
        self.ledger()
            .hold(holder)
            .filter(|hold| self.horizon != Horizon::Soon || hold.ending != Ending::Leaving)
    }

    pub fn cluster(&self) -> &'a Cluster {
        self.cluster
    }

    pub fn ledger(&self) -> &'a Ledger {
        self.cluster.ledger()
    }

    pub fn nodes(&self) -> &'a Nodes {
        self.cluster.nodes()
    }

    pub fn storage(&self) -> &'a Storage {
        self.cluster.storage()
    }

    pub fn horizon(&self) -> Horizon {
        self.horizon
    }

    pub fn kept(&self) -> &Book {
        &self.kept
    }

    /// The nodes on which the workload that is being placed has a nomination whose victims have left.
    pub fn cleared_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.cleared_nodes.into_iter().flatten().copied()
    }

    /// What the backfill limits keep besides capacity. That does not bind a nominated workload, whose
    /// victims could otherwise shut it out with an earmark of their own.
    pub fn clearances(&self) -> impl Iterator<Item = &'a Clearance> {
        self.limits
            .iter()
            .map(|limit| limit.clearance)
            .filter(|own| !own.is_empty() && self.own_nominations.is_none())
    }

    /// How many pods may match a term in a domain, counting those that other workloads are nominated for.
    pub fn possible_matches(&self, term: TermId, domain: Domain) -> i32 {
        let (books, count) = (self.ledger().books(), |book: &Book| book.count(term, domain));
        match self.horizon {
            Horizon::Empty => 0,
            Horizon::Eventually => {
                (count(&books.lasting) + count(&self.kept) - count(&self.lifted)).max(0)
            }
            Horizon::Now | Horizon::Soon => {
                self.staying(term, domain) + count(&self.taken)
                    - self.own_nominations.map_or(0, count)
                    - count(&self.own_bundles)
            }
        }
    }

    /// How many pods that have their node match a term in a domain. At a later horizon the pods that
    /// are there now may still be, so they count.
    pub fn certain_matches(&self, term: TermId, domain: Domain) -> i32 {
        let (books, count) = (self.ledger().books(), |book: &Book| book.count(term, domain));
        (self.staying(term, domain) - count(&books.nominated) - count(&books.expecting)).max(0)
    }

    fn staying(&self, term: TermId, domain: Domain) -> i32 {
        let (books, count) = (self.ledger().books(), |book: &Book| book.count(term, domain));
        let leaving = if self.horizon == Horizon::Now { 0 } else { count(&books.leaving) };
        count(&books.all) - leaving - count(&self.lifted)
    }

    /// A node's allocatable resources, a queue's limit, or what a device has.
    pub fn capacity(&self, account: &Account) -> &'a Resources {
        match account {
            Account::Node(node) => {
                let facts = self.nodes().get(*node).and_then(Node::facts);
                facts.map_or(&NOTHING, |facts| &facts.allocatable)
            }
            Account::Queue(queue, partition) => {
                self.cluster.queues().get(queue).limit_in(partition.as_ref())
            }
            Account::Device { .. } => self.cluster.inventory().capacity(account),
        }
    }

    /// What is left of an account, for each resource that its capacity names.
    pub fn spare(&self, account: &Account) -> Resources {
        let (capacity, books) = (self.capacity(account), self.ledger().books());
        let horizon =
            if matches!(account, Account::Queue(..)) { self.quota_horizon } else { self.horizon };
        let mut spare = match horizon {
            _ if capacity.is_empty() => return Resources::default(),
            Horizon::Empty => return capacity.clone(),
            Horizon::Eventually => {
                let lasting = books.lasting.get(account).beyond(self.lifted.get(account));
                capacity.left_after(&lasting).left_after(self.kept.get(account))
            }
            Horizon::Now | Horizon::Soon => {
                let mut spare = capacity.left_after(books.all.get(account));
                if horizon == Horizon::Soon {
                    spare.top_up(books.leaving.get(account));
                }
                for limit in &self.limits {
                    spare.set_aside(&self.kept_back(limit, account, horizon));
                }
                spare.top_up(self.lifted.get(account));
                spare.top_up(self.own_nominations.map_or(&NOTHING, |own| own.get(account)));
                spare
            }
        };
        if !self.taken.is_empty() {
            spare = spare.left_after(self.taken.get(account));
        }
        spare
    }

    fn kept_back(&self, limit: &BackfillLimit, account: &Account, horizon: Horizon) -> Resources {
        let needs = limit.needs.get(account);
        if needs.is_empty() || (!limit.binds_quota && matches!(account, Account::Queue(..))) {
            return Resources::default();
        }
        let mut needs = needs.clone();
        for hold in self.ledger().ending_in(account, Ending::At(limit.until)) {
            if horizon == Horizon::Now || hold.ending != Ending::Leaving {
                needs -= &*hold.amounts_in(account);
            }
        }
        needs.positive()
    }

    /// The part of `asked` that an account cannot give.
    pub fn lacks(&self, account: &Account, asked: &Resources) -> Resources {
        let spare = self.spare(account);
        match account {
            Account::Node(_) | Account::Device { .. } => asked.beyond(&spare),
            Account::Queue(..) => {
                asked.filter(|name, _| spare.named(name).is_some()).beyond(&spare)
            }
        }
    }

    pub fn covers(&self, needs: &Book) -> bool {
        needs.iter().all(|(account, asked)| self.lacks(account, asked).is_empty())
    }

    /// What is free on a node, which must exist.
    pub fn free_on(&self, node: NodeId) -> Cow<'a, Resources> {
        let is_as_in_the_ledger = self.horizon == Horizon::Now
            && self.own_nominations.is_none()
            && self.lifted.is_empty()
            && self.taken.is_empty()
            && !self.is_earmarked(node);
        if is_as_in_the_ledger {
            Cow::Borrowed(self.nodes()[node].free())
        } else {
            Cow::Owned(self.spare(&Account::Node(node)))
        }
    }

    /// Whether one of this snapshot's backfill limits is on the node.
    pub fn is_earmarked(&self, node: NodeId) -> bool {
        self.limits.iter().any(|limit| !limit.needs.on(node).is_empty())
    }

    /// The maintenance window that keeps a workload with this lifetime off a node.
    pub fn window_against(&self, node: NodeId, lifetime: Lifetime) -> Option<MaintenanceWindow> {
        let (window, now) = (self.nodes().window_on(node)?, self.cluster.now());
        let reopened_by = match self.horizon {
            Horizon::Now | Horizon::Soon => self.reopened_by,
            Horizon::Eventually => now + LONGEST_WAIT_FOR_A_WINDOW,
            Horizon::Empty => return None,
        };
        let is_in_the_way = window.keeps_off(now, lifetime.ending(self.start));
        (is_in_the_way && !window.is_over_at(reopened_by)).then_some(window)
    }

    /// Whether a node passes a pod set's static filters, and stays in service for as long as the request runs.
    pub fn allows(&self, request: &PlacementRequest, pod_set: &PodSet, node: NodeId) -> bool {
        pod_set.allows(node, self.nodes()) && self.window_against(node, request.lifetime).is_none()
    }

    /// Whether a node has the capacity for a shape, and passes its static filters.
    pub fn fits(&self, shape: &Shape, node: NodeId) -> bool {
        self.nodes().get(node).is_some()
            && shape.size().fits_in(&self.free_on(node))
            && shape.allows(node, self.nodes())
    }

    /// The nodes of a partition that may have this much free, each once. Those that have it now come
    /// first, from the fullest.
    pub fn candidates(
        &self,
        partition: &Name,
        bulk: Bulk,
    ) -> impl Iterator<Item = NodeId> + use<'a> {
        let nodes = self.nodes();
        if matches!(self.horizon, Horizon::Eventually | Horizon::Empty) {
            let all = nodes.partitions().get(partition).into_iter().flat_map(Partition::nodes);
            return Either::Left(all.copied());
        }
        let leaving = (self.horizon == Horizon::Soon).then_some(&self.ledger().books().leaving);
        let books = [Some(&self.lifted), self.own_nominations, leaving].into_iter().flatten();
        let mut cleared: Vec<_> = books.flat_map(Book::nodes).collect();
        cleared.retain(|&node| {
            nodes[node].partition() == Some(partition) && !nodes[node].has_free(bulk)
        });
        cleared.sort_unstable();
        cleared.dedup();
        Either::Right(nodes.with_free(partition, bulk).chain(cleared))
    }

    pub fn remaining_quota(&self, queue: &Name) -> RemainingQuota {
        let AllowedPartitions { names, are_ranked } =
            self.cluster.queues().partitions(queue, self.nodes());
        let partitions = names.into_iter().map(|partition| {
            let left = self.quota_left(queue, Some(&partition));
            (partition, left)
        });
        RemainingQuota {
            overall: self.quota_left(queue, None),
            partitions: partitions.collect(),
            are_ranked,
        }
    }

    /// What the tightest limits in a queue's lineage leave, in one partition or, for None, overall.
    pub fn quota_left(&self, queue: &Name, partition: Option<&Name>) -> Resources {
        let mut left = Resources::default();
        for queue in self.cluster.queues().limiting(queue) {
            left.tighten(&self.spare(&Account::queue(queue, partition)));
        }
        left
    }
}
