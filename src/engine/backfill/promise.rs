//! Works out an earmark's promise: the capacity that would let its workload start soonest, and when
//! that will be free.

use std::cell::Cell;
use std::cmp::Reverse;
use std::iter::{once, once_with};
use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::engine::cluster::{Account, Book, Cluster, Holder, Ledger, Nodes, Partition};
use crate::engine::model::{
    Amount, Ending, LONGEST_WAIT_FOR_A_WINDOW, Name, NodeId, Resources, Time,
};
use crate::engine::placement::{
    AssumedPods, Clearance, DevicePlan, Horizon, Placement, PlacementRequest, PodSet, Snapshot,
};

/// How many nodes beyond its needs a pod set rates before it looks at all of them.
const SHORTLIST: usize = 8;
const STEPS_PER_NODE_RATED: u64 = 5;
/// Of the times at which maintenance windows end, a search tries the first few and the last.
const MOST_WINDOW_ENDS_TRIED: usize = 4;

#[derive(Clone)]
pub struct Promise {
    needs: Book,
    clearance: Rc<Clearance>,
    forecast: Forecast,
    /// The ledger's version when the forecast was made.
    version: u64,
}

/// What an earmark is to keep.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub request: &'a PlacementRequest,
    pub has_nodes: bool,
    /// The queues whose quota it keeps.
    pub queues: &'a [Name],
}

/// When some capacity will be free. Lower is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Forecast {
    /// The capacity is held by pods whose end is not known.
    is_open_ended: bool,
    until: Time,
    /// For an open-ended forecast, how much is still missing, as a sum of dominant shares.
    shortfall: Amount,
}

impl Forecast {
    /// The start or, if that is not known, the earliest that it could be. Zero for any moment now.
    pub fn until(self) -> Time {
        self.until
    }

    /// The start, if it is known and lies ahead.
    pub fn start(self) -> Option<Time> {
        (!self.is_open_ended && self.until > Time::default()).then_some(self.until)
    }
}

/// A snapshot in which a group does not wait for its own bundles and members to end.
pub fn snapshot_for_promise<'a>(
    cluster: &'a Cluster,
    request: &PlacementRequest,
    horizon: Horizon,
) -> Snapshot<'a> {
    let own = request.group.into_iter().flat_map(|group| cluster.holders_of(group));
    let own = own.filter_map(|holder| cluster.ledger().hold(holder));
    Snapshot::new(cluster, horizon)
        .keeping(cluster.ledger().book_of(own.filter(|hold| hold.ending == Ending::Unknown)))
}

impl Promise {
    /// What the workload will take of each node, device and queue.
    pub fn needs(&self) -> &Book {
        &self.needs
    }

    pub fn clearance(&self) -> &Clearance {
        &self.clearance
    }

    pub fn forecast(&self) -> Forecast {
        self.forecast
    }

    pub fn is_current(&self, cluster: &Cluster) -> bool {
        self.version == cluster.ledger().version()
    }

    /// The same capacity with a new forecast. None if the request can no longer count on it.
    pub fn renewed(&self, request: &PlacementRequest, snapshot: &Snapshot) -> Option<Self> {
        let (eventually, nobody) =
            (Snapshot::new(snapshot.cluster(), Horizon::Eventually), AssumedPods::default());
        let filters = eventually.filters_of(request, &nobody);
        let is_usable = |node| eventually.pod_sets_for(node, request, &filters).next().is_some();
        self.needs.nodes().all(is_usable).then(|| {
            Self::of(self.needs.clone(), self.clearance.clone(), snapshot)?
                .after_windows(request, snapshot)
        })?
    }

    /// Searches for the capacity that comes free soonest. None if none ever will.
    pub fn best(wanted: Wanted, snapshot: Snapshot, spent: &mut u64) -> Option<Self> {
        let (request, now) = (wanted.request, snapshot.cluster().now());
        let first = Self::by_holds(wanted, &snapshot, spent);
        let windows = snapshot.nodes().windows_after(now);
        if !wanted.has_nodes || windows.clone().next().is_none() {
            return first;
        }

        let unhindered = first.as_ref().map(Self::forecast);
        let mut best = first.and_then(|own| own.after_windows(request, &snapshot));
        // By the time that those nodes are free, it may be too late for their windows.
        let too_late = unhindered.filter(|&own| best.as_ref().map(Self::forecast) != Some(own));
        let without_those = too_late.map(|own| (now, snapshot.clone().starting_by(own.until)));
        let ends = windows
            .filter_map(|window| window.end)
            .filter(|&end| end <= now + LONGEST_WAIT_FOR_A_WINDOW);
        let ends = ends.sorted().dedup().collect_vec();
        let tried = ends.iter().take(MOST_WINDOW_ENDS_TRIED - 1).chain(ends.last()).dedup();
        let reopened = tried.map(|&end| (end, snapshot.clone().after_windows_until(end)));
        for (earliest, later) in without_those.into_iter().chain(reopened) {
            if best
                .as_ref()
                .is_none_or(|own| own.forecast.is_open_ended || earliest < own.forecast.until)
            {
                let other = Self::by_holds(wanted, &later, spent)
                    .and_then(|own| own.after_windows(request, &snapshot));
                best = best.into_iter().chain(other).min_by_key(Self::forecast);
            }
        }
        best
    }

    /// Puts the forecast off until no maintenance window on the promised nodes is in the way. None if one
    /// does not end soon enough.
    fn after_windows(mut self, request: &PlacementRequest, snapshot: &Snapshot) -> Option<Self> {
        let now = snapshot.cluster().now();
        for window in
            self.needs.nodes().filter_map(|node| snapshot.nodes().window_on(node)).sorted()
        {
            let start = self.forecast.until.max(now);
            if window.keeps_off(start, request.lifetime.ending(start)) {
                self.forecast.until =
                    window.end.filter(|&end| end <= now + LONGEST_WAIT_FOR_A_WINDOW)?;
            }
        }
        Some(self)
    }

    /// The nodes that are open in this snapshot and come free soonest, with a forecast that goes by their holds.
    fn by_holds(wanted: Wanted, snapshot: &Snapshot, spent: &mut u64) -> Option<Self> {
        let (request, mut needs) = (wanted.request, Book::default());
        let mut clearance = Clearance::default();
        if wanted.has_nodes {
            let timed = snapshot.ledger().timed_holders().map(|holder| vec![holder]);
            let (placement, devices) = cleared(snapshot.clone(), request, timed, spent)
                .or_else(|| nearest_to_free(request, snapshot, spent))?;
            devices.add_to(&mut needs);
            clearance = Clearance::of(request.members_in(&placement), snapshot.nodes());
            for at in placement {
                needs.add(
                    &[Account::Node(at.node)],
                    &request.pod_sets[at.pod_set].size.times(at.count),
                );
            }
        }
        for quota in wanted.queues.iter().map(|queue| request.quota_in(queue)) {
            quota
                .iter()
                .for_each(|(account, amounts)| needs.add(std::slice::from_ref(account), amounts));
        }
        Self::of(needs, clearance.into(), snapshot)
    }

    /// None if that capacity will never be free.
    fn of(needs: Book, clearance: Rc<Clearance>, snapshot: &Snapshot) -> Option<Self> {
        let ledger = snapshot.ledger();
        let lacking =
            needs.iter().map(|(account, asked)| (account, snapshot.lacks(account, asked)));
        let lacking = lacking.filter(|(_, lacking)| !lacking.is_empty()).collect_vec();
        let latest = |time_of: &dyn Fn(&Account, &Resources) -> Option<Time>| {
            let mut times = lacking.iter().map(|(account, lacking)| time_of(account, lacking));
            times.try_fold(Time::default(), |latest, time| Some(latest.max(time?)))
        };
        let forecast =
            match latest(&|account, lacking| time_to_free(ledger, account, lacking.clone())) {
                Some(until) => Forecast { is_open_ended: false, until, shortfall: 0 },
                None => {
                    // At the earliest, every pod whose end is not known ends now.
                    let until = latest(&|account, lacking| {
                        let may_end =
                            ledger.books().open_ended(account).beyond(snapshot.kept().get(account));
                        time_to_free(ledger, account, lacking.beyond(&may_end))
                    })?;
                    let shares = lacking
                        .iter()
                        .map(|(account, own)| own.dominant_share_of(snapshot.capacity(account)));
                    Forecast { is_open_ended: true, until, shortfall: shares.sum() }
                }
            };
        Some(Self { needs, clearance, forecast, version: ledger.version() })
    }
}

/// Where deadlines do not free enough, a request waits for the nodes that have the least still to come free.
fn nearest_to_free(
    request: &PlacementRequest,
    present: &Snapshot,
    spent: &mut u64,
) -> Option<(Placement, DevicePlan)> {
    let (cluster, ledger, nodes) = (present.cluster(), present.ledger(), present.nodes());
    let distance = |node: NodeId| {
        let (free, capacity) = (present.free_on(node), present.capacity(&Account::Node(node)));
        let pod_sets = request.pod_sets.iter().filter(|own| present.allows(request, own, node));
        let lacking =
            pod_sets.map(|own| own.size.beyond(&free).dominant_share_of(capacity)).min()?;
        Some((lacking, Reverse(free.bulk()), node))
    };
    let rated = Cell::new(0);
    let in_order = |candidates: Vec<NodeId>| {
        rated.set(rated.get() + candidates.len() as u64);
        candidates.into_iter().filter_map(distance).sorted_unstable().map(|(.., node)| node)
    };
    let all = once_with(|| {
        let partitions =
            request.charges().into_keys().filter_map(|name| nodes.partitions().get(&name));
        partitions.flat_map(Partition::nodes).copied().collect()
    });
    let shortlist = request.pod_sets.iter().flat_map(|own| nearly_free_for(own, nodes)).unique();
    let nearest = once(shortlist.collect()).chain(all).flat_map(in_order).unique();

    let own: FxHashSet<_> =
        request.group.into_iter().flat_map(|id| cluster.holders_of(id)).collect();
    let will_end = |holder: &Holder| {
        !own.contains(holder)
            && ledger.hold(*holder).is_some_and(|hold| hold.ending < Ending::Never)
    };
    let drained = nearest.map(|node| ledger.holders_on(node).filter(will_end).collect());
    let found =
        cleared(present.clone().with_quota_at(Horizon::Eventually), request, drained, spent);
    *spent += STEPS_PER_NODE_RATED * rated.get();
    found
}

/// Where a request goes after as few of these departures as will do.
fn cleared(
    mut snapshot: Snapshot,
    request: &PlacementRequest,
    departures: impl Iterator<Item = Vec<Holder>>,
    spent: &mut u64,
) -> Option<(Placement, DevicePlan)> {
    let (_, placement) = snapshot.clear_for(request, departures, spent)?;
    let devices = snapshot.devices_for(request, &placement);
    Some((placement, devices))
}

/// A few more nodes than a pod set needs, of those that lack at most 1/64 of an average node, then 1/32,
/// and so on. It gives none in a small partition, where it is as quick to rate them all.
fn nearly_free_for<'a>(pod_set: &'a PodSet, nodes: &'a Nodes) -> impl Iterator<Item = NodeId> {
    let wanted = SHORTLIST + 2 * pod_set.indexes.len();
    let partition = pod_set
        .partition
        .as_ref()
        .and_then(|name| Some((name, nodes.partitions().get(name)?.nodes().len())));
    let large = partition.filter(|&(_, size)| size > 2 * wanted);
    let near = large.into_iter().cartesian_product([64, 32, 16, 8, 4, 2, 1]).flat_map(
        move |((name, size), parts)| {
            let slack = nodes
                .capacity_of(name)
                .iter()
                .map(|(name, all)| (name, all / (parts * size as Amount)));
            nodes.with_free(name, pod_set.size.beyond(&slack.collect()).bulk()).rev()
        },
    );
    near.filter(move |&node| pod_set.allows(node, nodes)).unique().take(wanted)
}

/// When the holds whose end is known will have given this much of an account back.
fn time_to_free(ledger: &Ledger, account: &Account, mut lacking: Resources) -> Option<Time> {
    let mut holds = ledger.ending_in(account, Ending::Unknown);
    let mut time = Time::default();
    while !lacking.is_empty() {
        let hold = holds.next()?;
        lacking = lacking.beyond(&hold.amounts_in(account));
        if let Ending::At(end) = hold.ending {
            time = end;
        }
    }
    Some(time)
}
