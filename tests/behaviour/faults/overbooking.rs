//! No write overbooks a node or a limit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth::engine::Time;

use super::objects::{CPU, Holding, Objects, Size};

/// The longest that a leader's view, and then its write, can lag behind the cluster.
const LAG: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Account {
    Node(String),
    Queue(String),
}

/// What has lately taken capacity away, and so may not have been known to the leader that wrote.
#[derive(Default)]
pub struct Surprises {
    /// When each node was last lost or not Ready.
    unsound: BTreeMap<String, Time>,
    /// Each CPU limit of each queue, and when it last held.
    limits: BTreeMap<(String, i64), Time>,
    deposed_at: Option<Time>,
}

impl Surprises {
    /// Call it before and after anybody but Berth changes the cluster.
    pub fn observe(
        &mut self,
        objects: &Objects,
        all_nodes: impl Iterator<Item = String>,
        now: Time,
    ) {
        let unsound =
            all_nodes.filter(|name| objects.nodes.get(name).is_none_or(|node| !node.is_ready));
        self.unsound.extend(unsound.map(|name| (name, now)));
        self.limits.extend(
            objects
                .queues
                .keys()
                .filter_map(|name| Some(((name.clone(), objects.cpu_limit(name)?), now))),
        );
    }

    pub fn note_deposed_leader(&mut self, now: Time) {
        self.deposed_at = Some(now);
    }

    pub fn may_have_late_writes(&self, now: Time) -> bool {
        self.deposed_at.is_some_and(|time| now < time + LAG)
    }

    /// By how much each account is overbooked, of what the leader must have known.
    pub fn excess(&self, objects: &Objects, now: Time) -> BTreeMap<Account, Size> {
        let is_recent = |time: &Time| now < *time + LAG;
        let is_known =
            |own: &Holding| !own.pod.is_some_and(|pod| pod.is_foreign && is_recent(&pod.created));
        let is_charged = |own: &Holding| {
            objects.nodes.get(own.node).is_some_and(|node| node.is_ready)
                && !self.unsound.get(own.node).is_some_and(is_recent)
        };
        let limit_of = |queue: &str| {
            let recent =
                self.limits.iter().filter(|((name, _), time)| name == queue && is_recent(time));
            recent.map(|((_, limit), _)| *limit).chain(objects.cpu_limit(queue)).max()
        };
        excess(objects, is_known, is_charged, limit_of)
    }
}

/// The accounts that are overbooked by the holdings that pass a test.
pub fn overbooked(objects: &Objects, counts: impl Fn(&Holding) -> bool) -> BTreeSet<Account> {
    excess(objects, counts, |_| true, |queue| objects.cpu_limit(queue)).into_keys().collect()
}

fn excess(
    objects: &Objects,
    counts: impl Fn(&Holding) -> bool,
    is_charged: impl Fn(&Holding) -> bool,
    limit_of: impl Fn(&str) -> Option<i64>,
) -> BTreeMap<Account, Size> {
    let (mut on_nodes, mut in_queues) = (BTreeMap::<_, Size>::new(), BTreeMap::<_, i64>::new());
    for own in objects.holdings().into_iter().filter(counts) {
        let sum = on_nodes.entry(own.node).or_default();
        *sum = *sum + own.size;
        for queue in own
            .queue
            .filter(|_| is_charged(&own))
            .into_iter()
            .flat_map(|queue| objects.lineage(queue))
        {
            *in_queues.entry(queue).or_default() += own.size.0[CPU];
        }
    }
    let is_over = |(_, excess): &(&str, Size)| excess.0.iter().any(|&amount| amount > 0);
    let nodes = on_nodes
        .into_iter()
        .filter_map(|(node, used)| Some((node, used - objects.nodes.get(node)?.size)));
    let queues = in_queues
        .into_iter()
        .filter_map(|(queue, used)| Some((queue, Size([used - limit_of(queue)?, 0, 0]))));
    (nodes.filter(is_over).map(|(node, excess)| (Account::Node(node.into()), excess)))
        .chain(queues.filter(is_over).map(|(queue, excess)| (Account::Queue(queue.into()), excess)))
        .collect()
}

/// Others may overbook an account, but no write of Berth's adds to that.
pub fn assert_none_grew(before: &BTreeMap<Account, Size>, after: &BTreeMap<Account, Size>) {
    for (account, excess) in after {
        let before = before.get(account).copied().unwrap_or_default();
        let has_grown =
            excess.0.into_iter().zip(before.0).any(|(after, before)| after > before.max(0));
        assert!(!has_grown, "a write overbooks {account:?} by {excess:?}");
    }
}
