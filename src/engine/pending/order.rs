//! Who goes next: a walk down the tree of the queues that have pending workloads.
//!
//! At each level the child with the lowest [`Position`] wins. Each subtree caches its first workload
//! until something under it changes, and reads the [`FreedLog`] only if that could make it the winner.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::hash::BuildHasher;
use std::mem::replace;
use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use super::freed_log::{FreedLog, Offset};
use super::summary::SubtreeSummary;
use super::workloads::{Entry, Listed, SearchScope, Workloads};
use crate::engine::cluster::{Cluster, Node};
use crate::engine::fairness::Position;
use crate::engine::model::{Fingerprint, Name, Workload};
use crate::engine::placement::{BackfillLimit, Snapshot};

/// What the order must know of earmarks and preemption, which lie above it.
pub trait Prospects {
    /// Whether nobody has the earmark for this set of nodes in a partition.
    fn is_earmark_open(&self, partition: &Name, node_set: Fingerprint) -> bool;

    /// Whether a workload that sees no capacity could get an earmark or victims from an attempt.
    fn may_earmark_or_preempt(
        &self,
        workloads: &Workloads,
        workload: Workload,
        entry: &Entry,
    ) -> bool;

    /// Whether all the capacity that a workload sees is kept for earmarks that it cannot pass or move.
    fn sees_only_earmarked(&self, workloads: &Workloads, workload: Workload, entry: &Entry)
    -> bool;

    /// The backfill limits that bind every workload of a leaf queue. None if one might be moved.
    fn firm_limits<'a>(
        &'a self,
        workloads: &'a Workloads,
        queue: &Name,
        summary: &SubtreeSummary,
    ) -> Option<Vec<BackfillLimit<'a>>>;
}

/// With so many workloads behind earmarks, it pays to spare others the attempt that would find the same.
pub fn is_crowded_behind_earmarks(workloads: &Workloads) -> bool {
    workloads.listed(Listed::BehindEarmark).len() >= 16
}

/// A subtree's first active workload, with the subtree's position.
type First = Option<(Position, Workload)>;

const BATCHES: u64 = 32;

/// A step down the tree. Sibling queues lie in batches, so that most of a thousand are passed over
/// unseen. A batch has no bearing on the order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Edge {
    Batch(u64),
    Queue(Name),
}

impl Edge {
    fn queue(&self) -> Option<&Name> {
        if let Self::Queue(queue) = self { Some(queue) } else { None }
    }
}

/// A queue with its descendants, or a batch, or the root.
#[derive(Clone, Default)]
pub struct Subtree {
    children: BTreeMap<Edge, Subtree>,
    has_own_workloads: bool,
    /// How far the queue's own workloads have read the log.
    read: Offset,
    /// How far all workloads in the subtree have read the log.
    all_read: Offset,
    /// None until it is worked out.
    first: Option<First>,
    /// The log's latest offset when `first` was worked out.
    first_as_of: Offset,
    /// The first workload is active only for some nodes, whose capacity others may take at any time.
    is_volatile: bool,
    /// The first workload borrows, and the next may be guaranteed, and so have a better position.
    may_rise: bool,
    /// None until it is worked out.
    summary: Option<Rc<SubtreeSummary>>,
}

impl Subtree {
    /// Drops everything that is cached.
    pub fn forget(&mut self) {
        (self.first, self.summary) = (None, None);
        self.children.values_mut().for_each(Self::forget);
    }

    /// Drops what is cached along a queue's lineage, and adds or removes the queue.
    pub fn update(&mut self, lineage: &[Name], has_workloads: bool, latest: Offset) {
        let batch = |queue: &Name| Edge::Batch(FxBuildHasher.hash_one(queue.as_str()) % BATCHES);
        let mut path =
            lineage.iter().rev().flat_map(|queue| [batch(queue), Edge::Queue(queue.clone())]);
        self.update_along(&mut path, has_workloads, latest);
    }

    fn update_along(
        &mut self,
        path: &mut impl Iterator<Item = Edge>,
        has_workloads: bool,
        latest: Offset,
    ) {
        (self.first, self.summary) = (None, None);
        let Some(edge) = path.next() else { return self.has_own_workloads = has_workloads };
        // A new workload is active everywhere, so it needs nothing from the log so far.
        let new = || Self { read: latest, all_read: latest, ..Self::default() };
        let child = self.children.entry(edge.clone()).or_insert_with(new);
        child.update_along(path, has_workloads, latest);
        if !child.has_own_workloads && child.children.is_empty() {
            self.children.remove(&edge);
        }
    }

    /// The queues under the root whose workloads may be entitled to capacity that others hold.
    pub fn queues_with_rights(&mut self, cluster: &Cluster, workloads: &Workloads) -> Vec<Name> {
        let mut found = Vec::new();
        self.find_rights(cluster, workloads, false, &mut found);
        found
    }

    fn find_rights(
        &mut self,
        cluster: &Cluster,
        workloads: &Workloads,
        is_under_guarantee: bool,
        found: &mut Vec<Name>,
    ) {
        for (edge, child) in &mut self.children {
            let Some(summary) = child.summary(cluster, workloads, edge.queue()) else { continue };
            if is_under_guarantee || summary.may_have_rights() {
                let may_be_guaranteed = edge.queue().is_some() && summary.may_be_guaranteed();
                found.extend(edge.queue().cloned());
                child.find_rights(
                    cluster,
                    workloads,
                    is_under_guarantee || may_be_guaranteed,
                    found,
                );
            }
        }
    }

    fn summary(
        &mut self,
        cluster: &Cluster,
        workloads: &Workloads,
        queue: Option<&Name>,
    ) -> Option<Rc<SubtreeSummary>> {
        if self.summary.is_none() {
            for (edge, child) in &mut self.children {
                child.summary(cluster, workloads, edge.queue());
            }
            let children = self.children.values().filter_map(|child| child.summary.as_deref());
            self.summary = SubtreeSummary::of(cluster, workloads, queue, children).map(Rc::new);
        }
        self.summary.clone()
    }

    fn skip_to(&mut self, latest: Offset) {
        (self.read, self.all_read) = (latest, latest);
    }

    /// Takes over the children's progress, once the queue's own workloads have read the whole log.
    fn sum_up(&mut self, latest: Offset, is_own_volatile: bool) {
        let children = self.children.values();
        self.all_read = children.clone().map(|child| child.all_read).fold(latest, Offset::min);
        self.is_volatile = is_own_volatile || children.into_iter().any(|child| child.is_volatile);
    }

    /// Until more is logged, the cached position is a bound on the subtree's, even if the first workload
    /// has lost its capacity.
    fn cached_bound(&self, latest: Offset) -> Option<Position> {
        let is_uncertain = self.is_volatile || self.all_read < latest;
        let (position, _) = self.first??;
        (is_uncertain && !self.may_rise && self.first_as_of == latest).then_some(position)
    }
}

/// One walk down the tree.
pub struct Traversal<'a, P> {
    cluster: &'a Cluster,
    prospects: &'a P,
    workloads: &'a mut Workloads,
    log: &'a mut FreedLog,
}

impl<'a, P: Prospects> Traversal<'a, P> {
    pub fn new(
        cluster: &'a Cluster,
        prospects: &'a P,
        workloads: &'a mut Workloads,
        log: &'a mut FreedLog,
    ) -> Self {
        Self { cluster, prospects, workloads, log }
    }

    pub fn first(mut self, root: &mut Subtree) -> Option<Workload> {
        let nodes = self.cluster.nodes();
        if self.log.nodes_since(0).is_none()
            && let Some(all) = root.summary(self.cluster, self.workloads, None)
        {
            self.log.compact(|node| nodes.get(node).is_some_and(|node| all.may_fit(node)));
        }
        let first = self.first_under(None, root);
        if root.all_read == self.log.latest() {
            self.log.clear();
        }
        first
    }

    fn first_under(&mut self, queue: Option<&Name>, subtree: &mut Subtree) -> Option<Workload> {
        let latest = self.log.latest();
        let own = queue.filter(|_| subtree.has_own_workloads).and_then(|queue| {
            self.read_log(queue, replace(&mut subtree.read, latest));
            self.first_active_in(queue)
        });
        let of_children = match subtree.children.iter_mut().exactly_one().ok() {
            Some((edge, only)) => self.first_under(edge.queue(), only),
            None => self.first_among(&mut subtree.children).map(|(_, workload)| workload),
        };
        let scope = |workload| self.workloads.get(workload)?.scope();
        subtree.sum_up(latest, own.is_some_and(|own| scope(own) != Some(&SearchScope::Everywhere)));
        own.or(of_children)
    }

    /// Siblings with unread entries are looked at in order of the best that those could do for them, and
    /// only while that beats the first workload so far.
    fn first_among(&mut self, siblings: &mut BTreeMap<Edge, Subtree>) -> First {
        let (mut first, mut behind) = (None, Vec::new());
        for (edge, subtree) in siblings {
            match subtree
                .cached_bound(self.log.latest())
                .or_else(|| self.bound_from_log(edge, subtree))
            {
                Some(at_best) => behind.push((at_best, edge, subtree)),
                None => first = earlier(first, self.first_of(edge, subtree)),
            }
        }
        let mut by_bound: BinaryHeap<_> =
            behind.iter().zip(0..).map(|(own, index)| Reverse((own.0, index))).collect();
        while let Some(Reverse((at_best, index))) = by_bound.pop()
            && first.is_none_or(|(position, _)| at_best < position)
        {
            let (_, edge, subtree) = &mut behind[index];
            let summary = subtree.summary(self.cluster, self.workloads, edge.queue())?;
            let leaf = edge.queue().filter(|_| subtree.children.is_empty());
            if self.is_worth_reading(&summary, subtree.all_read)
                && !leaf.is_some_and(|queue| self.skip_earmarked(queue, &summary, subtree.all_read))
            {
                subtree.first = None;
            } else {
                subtree.skip_to(self.log.latest());
            }
            first = earlier(first, self.first_of(edge, subtree));
        }
        first
    }

    /// The best position that the unread entries could give a subtree. If they have nothing for it, it
    /// skips them, and the result is None.
    fn bound_from_log(&self, edge: &Edge, subtree: &mut Subtree) -> Option<Position> {
        let (read, latest, nodes) = (subtree.all_read, self.log.latest(), self.cluster.nodes());
        let unread = || Some(self.log.nodes_since(read)?.filter_map(|node| nodes.get(node)));
        if read < latest
            && !self.log.is_empty()
            && let Some(summary) = subtree.summary(self.cluster, self.workloads, edge.queue())
            && (unread().is_none_or(|mut nodes| nodes.any(|node| summary.may_fit(node)))
                || self.has_open_earmark_for(&summary, read))
        {
            return Some(
                summary.best_position(unread().into_iter().flatten().filter_map(Node::partition)),
            );
        }
        subtree.skip_to(latest);
        None
    }

    /// Whether some workload in a subtree has a use for the unread entries. It is more exact than
    /// [`Self::bound_from_log`], and slower.
    fn is_worth_reading(&self, summary: &SubtreeSummary, read: Offset) -> bool {
        summary.could_use(&self.log.scope_since(read), &Snapshot::now(self.cluster))
            || self.has_open_earmark_for(summary, read)
    }

    fn has_open_earmark_for(&self, summary: &SubtreeSummary, read: Offset) -> bool {
        self.log.has_open_earmark_since(read)
            && summary.wants_any_earmark(|partition, node_set| {
                self.prospects.is_earmark_open(partition, node_set)
            })
    }

    /// Whether a leaf queue would only find the unread capacity earmarked. It may then skip those
    /// entries, since that capacity is logged again when the earmark moves.
    fn skip_earmarked(&mut self, queue: &Name, summary: &SubtreeSummary, read: Offset) -> bool {
        let skips = is_crowded_behind_earmarks(self.workloads)
            && !summary.may_pass_earmarks()
            && !self.has_open_earmark_for(summary, read)
            && self.prospects.firm_limits(self.workloads, queue, summary).is_some_and(|limits| {
                let snapshot = Snapshot::now(self.cluster).with_limits(limits);
                !summary.could_use(&self.log.scope_since(read), &snapshot)
            });
        if skips {
            self.log.set_skipped(true);
        }
        skips
    }

    /// Activates those of a queue's own workloads that have a use for the entries after `read`.
    fn read_log(&mut self, queue: &Name, read: Offset) {
        let scope = self.log.scope_since(read);
        if scope != SearchScope::nowhere() {
            let snapshot = Snapshot::now(self.cluster);
            self.workloads.activate_in(queue, |own| own.usable(&scope, &snapshot));
        }
        if self.log.has_open_earmark_since(read) {
            self.workloads.activate_earmark_candidates(queue);
        }
    }

    fn first_of(&mut self, edge: &Edge, subtree: &mut Subtree) -> First {
        if let Some(first) = subtree.first.filter(|_| !subtree.is_volatile) {
            return first;
        }
        let first = match edge {
            Edge::Queue(queue) => {
                let first = self.first_under(Some(queue), subtree).and_then(|workload| {
                    let entry = self.workloads.get(workload)?;
                    let offered = entry.partition_offered(self.cluster.nodes());
                    Some((Position::of(self.cluster, queue, entry.info(), offered), workload))
                });
                subtree.may_rise = subtree.is_volatile
                    && first.is_some_and(|(position, _)| position.precedence.borrows)
                    && self.cluster.queues().has_guarantee(queue);
                first
            }
            Edge::Batch(_) => {
                let first = self.first_among(&mut subtree.children);
                subtree.sum_up(self.log.latest(), false);
                subtree.may_rise = subtree.children.values().any(|child| child.may_rise);
                first
            }
        };
        subtree.first_as_of = self.log.latest();
        *subtree.first.insert(first)
    }

    /// A workload whose freed capacity has been taken is parked again, unless it has another use for an
    /// attempt.
    fn first_active_in(&mut self, queue: &Name) -> Option<Workload> {
        loop {
            let (workload, entry) = self.workloads.active_in(queue).next()?;
            let sees_capacity = entry.sees_capacity(&Snapshot::now(self.cluster));
            let is_behind_earmark = sees_capacity
                && is_crowded_behind_earmarks(self.workloads)
                && self.prospects.sees_only_earmarked(self.workloads, workload, entry);
            if (sees_capacity && !is_behind_earmark)
                || self.prospects.may_earmark_or_preempt(self.workloads, workload, entry)
            {
                return Some(workload);
            }
            if is_behind_earmark {
                self.workloads.record(workload, |last| last.is_behind_earmark = true);
            }
            self.workloads.park(workload);
        }
    }
}

fn earlier(one: First, other: First) -> First {
    match (one, other) {
        (Some(one), Some(other)) => Some(if other.0 < one.0 { other } else { one }),
        _ => one.or(other),
    }
}
