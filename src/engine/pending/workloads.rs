//! The pending workloads, each active or parked, in order within each queue.

use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::engine::cluster::{Cluster, Nodes};
use crate::engine::model::{
    Name, Need, NodeId, Profile, QueuedInfo, Rank, Tier, Time, User, Workload, check_index,
    remove_from,
};
use crate::engine::placement::Snapshot;

/// Where an active workload may find capacity that it has not tried.
#[derive(Clone, Debug, PartialEq)]
pub enum SearchScope {
    Everywhere,
    /// Capacity has come free on too many nodes to list.
    ManyNodes,
    /// Empty if the workload is active only to seek an earmark or victims.
    Nodes(SmallVec<[NodeId; 2]>),
}

/// With more freed nodes than this, they are not listed.
pub const MOST_NODES_IN_SCOPE: usize = 32;

#[derive(Clone)]
pub struct Entry {
    info: QueuedInfo,
    scope: Option<SearchScope>,
    last_attempt: LastAttempt,
}

/// What a workload's attempts have found it to be blocked on, besides capacity.
#[derive(Clone, Debug, Default)]
pub struct LastAttempt {
    /// The workload could not start however much capacity were free.
    pub is_ineligible: bool,
    /// That is only for its user's limits.
    pub is_at_user_limit: bool,
    /// A queue's limit may be in the way, so freed quota wakes the workload.
    pub needs_quota: bool,
    /// No capacity helps until quota comes free.
    pub is_at_limit: bool,
    /// The profiles of its pods that depend on other pods or on volumes. A change to those wakes it.
    pub constraints: Vec<Profile>,
    /// The workload would fit but for an earmark. A change to any earmark wakes it.
    pub is_behind_earmark: bool,
    /// The workload would not fit even if all capacity came free that ever will. It gets no earmark.
    pub is_hopeless: bool,
    /// The same, but it stays set when the workload is woken with new hope, until a search bears that out.
    pub was_hopeless: bool,
    /// It would never fit in some partition whose earmark it could have had, so new hope wakes it too.
    pub is_hopeless_somewhere: bool,
    /// When it was found hopeless, it would not have fitted even if the cluster were empty.
    pub never_fits: bool,
    /// The ledger's version if the workload has searched for victims in vain, and when it may search next.
    pub found_no_victims: Option<(Option<u64>, Time)>,
    /// That search was made beside earmarks, so it is worth repeating when they change.
    pub was_near_earmarks: bool,
    /// When the victims that the workload needs, and that have been warned, may be deleted.
    pub victims_due: Option<Time>,
}

/// The sets of workloads that some change concerns, in whichever queue they are.
#[derive(Clone, Copy)]
pub enum Listed {
    BehindEarmark,
    Hopeless,
    Constrained,
    /// The workloads in [`Tier::Backfill`].
    Deferred,
    PreemptorNearEarmarks,
}

/// Where an entry is indexed.
#[derive(Default, PartialEq)]
struct Listing {
    active: Option<Rank>,
    /// Indexed by [`Listed`].
    lists: [bool; 5],
}

#[derive(Clone, Default)]
pub struct Workloads {
    entries: FxHashMap<Workload, Entry>,
    by_queue: FxHashMap<Name, BTreeSet<Workload>>,
    by_user: FxHashMap<User, BTreeSet<Workload>>,
    active: FxHashMap<Name, BTreeSet<(Rank, Workload)>>,
    /// Indexed by [`Listed`].
    lists: [FxHashSet<Workload>; 5],
    changed_queues: BTreeSet<Name>,
    /// The workloads that have come or gone, or whose [`Entry::standing`] has changed.
    changed_standings: Vec<(Workload, User)>,
}

impl SearchScope {
    /// The scope of a workload that is woken with no new capacity to look at.
    pub fn nowhere() -> Self {
        Self::Nodes(SmallVec::new())
    }

    /// The nodes, if they are listed.
    pub fn nodes(&self) -> Option<&[NodeId]> {
        if let Self::Nodes(nodes) = self { Some(nodes) } else { None }
    }

    /// A quick test of whether the capacity in this scope could meet any of the needs.
    pub fn may_meet_any(&self, needs: &[Need], snapshot: &Snapshot) -> bool {
        match self {
            Self::Everywhere => true,
            Self::ManyNodes => needs.iter().any(|need| may_be_met(need, snapshot)),
            Self::Nodes(freed) => needs.iter().any(|need| {
                freed.iter().any(|&node| snapshot.fits(&need.shape, node))
                    && (need.count == 1 || may_be_met(need, snapshot))
            }),
        }
    }

    fn union(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nodes(old), Self::Nodes(new)) if old.len() < MOST_NODES_IN_SCOPE => {
                Self::Nodes(old.into_iter().chain(new).collect())
            }
            (Self::Everywhere, _) | (_, Self::Everywhere) => Self::Everywhere,
            _ => Self::ManyNodes,
        }
    }
}

/// Whether there is enough free capacity for a need anywhere. With some on many nodes, it leaves that to
/// the search to find out.
fn may_be_met(need: &Need, snapshot: &Snapshot) -> bool {
    let (size, nodes) = (need.shape.size(), snapshot.nodes());
    let (partitions, bulk) = (need.shape.partitions(nodes), size.bulk());
    let mut lacking = need.count;
    for (node, counted) in partitions.iter().flat_map(|name| nodes.with_free(name, bulk)).zip(1..) {
        lacking = lacking.saturating_sub(size.copies_in(&snapshot.free_on(node)));
        if lacking == 0 || counted == MOST_NODES_IN_SCOPE {
            return true;
        }
    }
    false
}

impl Entry {
    pub fn info(&self) -> &QueuedInfo {
        &self.info
    }

    /// None while the workload is parked.
    pub fn scope(&self) -> Option<&SearchScope> {
        self.scope.as_ref()
    }

    pub fn is_parked(&self) -> bool {
        self.scope.is_none()
    }

    pub fn last_attempt(&self) -> &LastAttempt {
        &self.last_attempt
    }

    /// Whether the workload is active, and there is a point in searching its scope.
    pub fn sees_capacity(&self, snapshot: &Snapshot) -> bool {
        self.scope().is_some_and(|scope| scope.may_meet_any(&self.info.needs, snapshot))
    }

    /// The part of a scope that the workload has a use for.
    pub fn usable(&self, scope: &SearchScope, snapshot: &Snapshot) -> Option<SearchScope> {
        let fits = |node: &NodeId| self.info.shapes().any(|shape| snapshot.fits(shape, *node));
        scope.may_meet_any(&self.info.needs, snapshot).then(|| match scope {
            SearchScope::Nodes(freed) => {
                SearchScope::Nodes(freed.iter().copied().filter(fits).collect())
            }
            wider => wider.clone(),
        })
    }

    /// The partition in which capacity has come free for the workload.
    pub fn partition_offered<'n>(&self, nodes: &'n Nodes) -> Option<&'n Name> {
        nodes.get(*self.scope()?.nodes()?.first()?)?.partition()
    }

    /// What decides whether the workload is its user's first.
    fn standing(&self) -> impl PartialEq + use<> {
        let (Rank { priority, turn, age, .. }, last) = (self.info.rank, &self.last_attempt);
        (priority, turn.demand, age, last.was_hopeless, last.is_ineligible, last.is_at_user_limit)
    }

    fn listing(&self) -> Listing {
        let (rank, last) = (self.info.rank, &self.last_attempt);
        Listing {
            active: self.scope().map(|_| rank),
            lists: [
                last.is_behind_earmark,
                last.is_hopeless || last.is_hopeless_somewhere,
                !last.constraints.is_empty(),
                rank.tier > Tier::ByAge,
                last.was_near_earmarks,
            ],
        }
    }
}

impl Workloads {
    pub fn get(&self, workload: Workload) -> Option<&Entry> {
        self.entries.get(&workload)
    }

    pub fn info(&self, workload: Workload) -> Option<&QueuedInfo> {
        self.get(workload).map(Entry::info)
    }

    pub fn is_active(&self, workload: Workload) -> bool {
        self.get(workload).is_some_and(|entry| !entry.is_parked())
    }

    /// The queues that have pending workloads, in no particular order.
    pub fn queues(&self) -> impl Iterator<Item = &Name> {
        self.by_queue.keys()
    }

    pub fn has_any_in(&self, queue: &Name) -> bool {
        self.by_queue.contains_key(queue)
    }

    /// A queue's own workloads, active or not, in order of id.
    pub fn entries_in<'a>(
        &'a self,
        queue: &Name,
    ) -> impl Iterator<Item = (Workload, &'a Entry)> + use<'a> {
        self.by_queue.get(queue).into_iter().flatten().map(|&own| (own, &self.entries[&own]))
    }

    pub fn of_user(&self, user: &User) -> impl Iterator<Item = (Workload, &Entry)> + use<'_> {
        self.by_user.get(user).into_iter().flatten().map(|&own| (own, &self.entries[&own]))
    }

    /// A queue's own active workloads, in order of rank.
    pub fn active_in<'a>(
        &'a self,
        queue: &Name,
    ) -> impl Iterator<Item = (Workload, &'a Entry)> + use<'a> {
        self.active.get(queue).into_iter().flatten().map(|&(_, own)| (own, &self.entries[&own]))
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn has_changed_standings(&self) -> bool {
        !self.changed_standings.is_empty()
    }

    pub(super) fn take_changed_standings(&mut self) -> Vec<(Workload, User)> {
        std::mem::take(&mut self.changed_standings)
    }

    pub fn has_active(&self) -> bool {
        !self.active.is_empty()
    }

    pub fn listed(&self, list: Listed) -> &FxHashSet<Workload> {
        &self.lists[list as usize]
    }

    pub(super) fn insert(&mut self, workload: Workload, info: QueuedInfo) {
        self.remove(workload);
        let (queue, scope) = (info.queue.clone(), Some(SearchScope::Everywhere));
        self.by_queue.entry(queue.clone()).or_default().insert(workload);
        self.by_user.entry(info.user.clone()).or_default().insert(workload);
        self.changed_standings.push((workload, info.user.clone()));
        let entry = Entry { info, scope, last_attempt: LastAttempt::default() };
        self.relist(workload, queue, Listing::default(), entry.listing());
        self.entries.insert(workload, entry);
    }

    pub(super) fn remove(&mut self, workload: Workload) {
        if let Some(entry) = self.entries.remove(&workload) {
            remove_from(&mut self.by_queue, &entry.info.queue, &workload);
            remove_from(&mut self.by_user, &entry.info.user, &workload);
            self.changed_standings.push((workload, entry.info.user.clone()));
            self.relist(workload, entry.info.queue.clone(), entry.listing(), Listing::default());
        }
    }

    pub(super) fn record(&mut self, workload: Workload, change: impl FnOnce(&mut LastAttempt)) {
        self.change(workload, |Entry { last_attempt: last, .. }| {
            change(last);
            last.was_hopeless |= last.is_hopeless;
        });
    }

    pub(super) fn rerank(&mut self, workload: Workload, change: impl FnOnce(&mut Rank)) {
        self.change(workload, |entry| change(&mut entry.info.rank));
    }

    /// A parked workload no longer defers to shorter ones.
    pub(super) fn park(&mut self, workload: Workload) {
        self.change(workload, |Entry { info, scope, .. }| {
            (info.rank.tier, *scope) = (info.rank.tier.min(Tier::ByAge), None);
        });
    }

    /// Makes a workload active for this scope, besides any that it is active for already.
    pub(super) fn activate(&mut self, workload: Workload, new: SearchScope) {
        self.change(workload, |Entry { scope, .. }| {
            *scope = Some(match scope.take() {
                Some(old) => old.union(new),
                None => new,
            });
        });
    }

    /// Activates each of a queue's own workloads for which `scope_for` gives a scope.
    pub(super) fn activate_in(
        &mut self,
        queue: &Name,
        scope_for: impl Fn(&Entry) -> Option<SearchScope>,
    ) {
        let entries =
            self.entries_in(queue).filter(|(_, own)| own.scope != Some(SearchScope::Everywhere));
        let woken = entries.filter_map(|(workload, entry)| Some((workload, scope_for(entry)?)));
        for (workload, scope) in woken.collect_vec() {
            self.activate(workload, scope);
        }
    }

    /// Activates a queue's parked workloads that could hold an earmark.
    pub(super) fn activate_earmark_candidates(&mut self, queue: &Name) {
        self.activate_in(queue, |own| {
            (own.is_parked() && !own.last_attempt.is_hopeless).then(SearchScope::nowhere)
        });
    }

    pub(super) fn note_changed(&mut self, queue: Name) {
        self.changed_queues.insert(queue);
    }

    pub(super) fn pop_changed_queue(&mut self) -> Option<Name> {
        self.changed_queues.pop_first()
    }

    fn change(&mut self, workload: Workload, change: impl FnOnce(&mut Entry)) {
        let Some(entry) = self.entries.get_mut(&workload) else { return };
        let (before, standing) = (entry.listing(), entry.standing());
        change(entry);
        if entry.standing() != standing {
            self.changed_standings.push((workload, entry.info.user.clone()));
        }
        let (queue, after) = (entry.info.queue.clone(), entry.listing());
        self.relist(workload, queue, before, after);
    }

    fn relist(&mut self, workload: Workload, queue: Name, before: Listing, after: Listing) {
        if before.active != after.active {
            if let Some(rank) = after.active {
                self.active.entry(queue.clone()).or_default().insert((rank, workload));
            }
            if let Some(rank) = before.active {
                remove_from(&mut self.active, &queue, &(rank, workload));
            }
        }
        for (list, change) in self.lists.iter_mut().zip(before.lists.into_iter().zip(after.lists)) {
            match change {
                (false, true) => _ = list.insert(workload),
                (true, false) => _ = list.remove(&workload),
                _ => {}
            }
        }
        self.note_changed(queue);
    }

    /// Checks the indexes against the entries, and the entries against the cluster's pod classes.
    pub fn audit(&self, cluster: &Cluster) -> Result<(), String> {
        let mut recount = Self::default();
        for (&workload, entry) in &self.entries {
            let (queue, id) = (&entry.info.queue, entry.info.rank.id);
            recount.by_queue.entry(queue.clone()).or_default().insert(workload);
            recount.by_user.entry(entry.info.user.clone()).or_default().insert(workload);
            recount.relist(workload, queue.clone(), Listing::default(), entry.listing());
            let first = match workload {
                Workload::Pods(class) => cluster.first_pod_of(class).map(|pod| pod.0),
                Workload::Group(group) => cluster.group(group).map(|_| group.0),
            };
            check_index("a workload's first pod", &Some(id), &first)?;
        }
        check_index("workloads by queue", &self.by_queue, &recount.by_queue)?;
        check_index("workloads by user", &self.by_user, &recount.by_user)?;
        check_index("active workloads", &self.active, &recount.active)?;
        check_index("listed workloads", &self.lists, &recount.lists)
    }
}
