//! Which of the queued writes may be sent now. Only a few can be in flight at once, and no
//! namespace can use up the share that the others need.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::WriteKey;
use super::fair_queue::FairQueue;
use super::jobs::JobWrite;
use crate::engine::{Name, Time};
use crate::translate::placeholder::Site;

/// Enough writes to keep a small API server busy. With twice as many, its watches lag by up to a
/// second.
const CONCURRENT_WRITES: usize = 32;
/// A write that takes longer waits for something, such as a webhook, and is no load on the API server.
/// From then on it counts only against its own namespace.
const SLOW_AFTER: Duration = Duration::from_millis(500);
/// The limit on all writes in flight, slow ones included. Each has a connection of its own.
const MOST_IN_FLIGHT: usize = 512;

/// Each pool has its own limit on writes in flight. Earlier pools are served first.
#[derive(Clone, Copy, PartialEq)]
enum Pool {
    Launches,
    Main,
    Reports,
}

impl Pool {
    const ALL: [Self; 3] = [Self::Launches, Self::Main, Self::Reports];

    /// The other pools are small, so that a new binding never finds the API server busy with their
    /// writes.
    fn size(self) -> usize {
        match self {
            Self::Launches => 8,
            Self::Main => CONCURRENT_WRITES,
            Self::Reports => 4,
        }
    }
}

/// Within a pool and a namespace, writes of an earlier class go first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum WriteClass {
    Records,
    Bindings,
    OtherStatuses,
    Launches,
    Conditions,
    Events,
}

impl WriteKey {
    fn pool(&self) -> Pool {
        match self.class() {
            WriteClass::Records | WriteClass::Bindings | WriteClass::OtherStatuses => Pool::Main,
            WriteClass::Launches => Pool::Launches,
            WriteClass::Conditions | WriteClass::Events => Pool::Reports,
        }
    }

    fn class(&self) -> WriteClass {
        match self {
            Self::GroupStatus(_)
            | Self::QueueStatus(_)
            | Self::JobStatus(_)
            | Self::Schedule(_)
            | Self::ScheduleStatus(_)
            | Self::Suspend(_)
            | Self::Track(_)
            | Self::ImplicitGroup(_) => WriteClass::Records,
            Self::BindVolume(_)
            | Self::Bind(_)
            | Self::Deadline(_)
            | Self::Resume(_)
            | Self::Remove(_) => WriteClass::Bindings,
            Self::Wake(_)
            | Self::UpdateClaim(_)
            | Self::DeleteClaim(..)
            | Self::PlaceholderClaims(_) => WriteClass::Bindings,
            Self::Placeholder(Site::Node(_), _) => WriteClass::Launches,
            Self::Taint(_) => WriteClass::Records,
            Self::Placeholder(Site::PendingGroup(_), _) => WriteClass::Conditions,
            Self::PodGroupStatus(..) | Self::KeepNode(_) | Self::Suspicion(_) => {
                WriteClass::OtherStatuses
            }
            Self::Job(_, JobWrite::Check(_) | JobWrite::Launch(..) | JobWrite::StartWorker(_)) => {
                WriteClass::Launches
            }
            Self::DryRun(_) => WriteClass::Launches,
            Self::Job(..) => WriteClass::Records,
            Self::PodCondition(_) | Self::Warn(_) | Self::Usage(_) => WriteClass::Conditions,
            Self::Event(_) => WriteClass::Events,
        }
    }
}

#[derive(Default)]
pub struct WritePools {
    waiting: [FairQueue<(WriteClass, u64), WriteKey>; Pool::ALL.len()],
    arrivals: u64,
    in_flight: FxHashMap<WriteKey, InFlight>,
}

struct InFlight {
    namespace: Name,
    pool: Pool,
    /// When the write will count as slow. None once it does.
    slow_at: Option<Time>,
}

impl WritePools {
    pub fn push(&mut self, namespace: Name, write_key: WriteKey) {
        self.arrivals += 1;
        let place = (write_key.class(), self.arrivals);
        self.waiting[write_key.pool() as usize].push(namespace, place, write_key);
    }

    pub fn pop(&mut self) -> Option<(Name, WriteKey)> {
        let is_full = self.in_flight.len() >= MOST_IN_FLIGHT;
        Pool::ALL.into_iter().filter(|_| !is_full).find_map(|pool| self.pop_from(pool))
    }

    /// The namespace with the fewest writes in flight goes first. A namespace with none may exceed
    /// a full pool, up to twice the pool's size.
    fn pop_from(&mut self, pool: Pool) -> Option<(Name, WriteKey)> {
        let waiting =
            Some(&mut self.waiting[pool as usize]).filter(|fair_queue| !fair_queue.is_empty())?;
        let count = |counts: &dyn Fn(&InFlight) -> bool| {
            let flights = self.in_flight.values().filter(|flight| counts(flight));
            flights.fold((0, 0), |(all, here), own| (all + 1, here + usize::from(own.pool == pool)))
        };
        // Slow writes count only against their own namespace.
        let (total, in_pool) = count(&|flight| flight.slow_at.is_some());
        if total >= 2 * CONCURRENT_WRITES || in_pool >= 2 * pool.size() {
            return None;
        }
        waiting.pop(|namespace| {
            let (own_total, own_in_pool) = count(&|flight| flight.namespace == *namespace);
            let may_go = own_in_pool < pool.size()
                && (total < CONCURRENT_WRITES || own_total == 0)
                && (in_pool < pool.size() || own_in_pool == 0);
            may_go.then_some(own_in_pool)
        })
    }

    pub fn start(&mut self, namespace: Name, write_key: WriteKey, now: Time) {
        let flight =
            InFlight { namespace, pool: write_key.pool(), slow_at: Some(now + SLOW_AFTER) };
        self.in_flight.insert(write_key, flight);
    }

    pub fn finish(&mut self, write_key: &WriteKey) {
        self.in_flight.remove(write_key);
    }

    /// When the next write in flight becomes slow.
    pub fn next_wake(&self) -> Option<Time> {
        self.in_flight.values().filter_map(|flight| flight.slow_at).min()
    }

    pub fn note_slow_writes(&mut self, now: Time) {
        for flight in self.in_flight.values_mut() {
            flight.slow_at.take_if(|time| *time <= now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dag::TaskId;
    use crate::engine::{Key, PodId};

    fn launch(index: usize) -> WriteKey {
        WriteKey::Job("j".into(), JobWrite::Launch(TaskId { stage: 0, index }, 0))
    }

    fn bind(pod: u64) -> WriteKey {
        WriteKey::Bind(PodId(pod))
    }

    /// Queues these keys, and returns all that may be sent.
    fn send(
        write_pools: &mut WritePools,
        namespace: &str,
        write_keys: impl IntoIterator<Item = WriteKey>,
    ) -> Vec<WriteKey> {
        write_keys.into_iter().for_each(|write_key| write_pools.push(namespace.into(), write_key));
        let next = || {
            let (namespace, write_key) = write_pools.pop()?;
            write_pools.start(namespace, write_key.clone(), Time(0));
            Some(write_key)
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn a_flood_of_new_pods_leaves_room_for_bindings_and_reasons() {
        let mut write_pools = WritePools::default();
        let sent = send(&mut write_pools, "one", (0..500).map(launch));
        assert_eq!(sent, Vec::from_iter((0..8).map(launch)));

        let others = [bind(1), WriteKey::PodCondition(PodId(2))];
        assert_eq!(send(&mut write_pools, "one", others.clone()), others);

        write_pools.finish(&launch(3));
        assert_eq!(send(&mut write_pools, "one", []), [launch(8)]);
    }

    #[test]
    fn a_flood_of_placeholders_keeps_the_api_server_no_busier_than_one_of_tasks() {
        let key = |index: usize| Key { namespace: "berth".into(), name: index.to_string().into() };
        let flood = (0..500).map(|index| WriteKey::Placeholder(Site::Node("n".into()), key(index)));
        assert_eq!(send(&mut WritePools::default(), "berth", flood).len(), 8);
    }

    #[test]
    fn new_pods_that_hang_in_one_namespace_hold_up_no_other() {
        let mut write_pools = WritePools::default();
        send(&mut write_pools, "hanging", (0..500).map(launch));
        assert_eq!(send(&mut write_pools, "other", [500, 501].map(launch)), [launch(500)]);

        write_pools.finish(&launch(500));
        assert_eq!(send(&mut write_pools, "other", []), [launch(501)]);
    }

    #[test]
    fn bindings_that_hang_leave_another_namespace_one_place_at_once_and_soon_all() {
        let mut write_pools = WritePools::default();
        assert_eq!(send(&mut write_pools, "hanging", (0..300).map(bind)).len(), CONCURRENT_WRITES);
        assert_eq!(send(&mut write_pools, "other", (300..600).map(bind)), [bind(300)]);

        write_pools.finish(&bind(300));
        write_pools.note_slow_writes(write_pools.next_wake().unwrap());
        assert_eq!(send(&mut write_pools, "other", []), Vec::from_iter((301..333).map(bind)));
    }

    #[test]
    fn a_place_that_comes_free_goes_to_the_namespace_that_has_the_fewest() {
        let mut write_pools = WritePools::default();
        send(&mut write_pools, "sluggish", (0..300).map(bind));
        send(&mut write_pools, "other", (300..600).map(bind));
        (0..5).for_each(|pod| write_pools.finish(&bind(pod)));
        assert_eq!(send(&mut write_pools, "other", []), Vec::from_iter((301..305).map(bind)));
    }

    #[test]
    fn many_namespaces_at_most_double_a_road() {
        let mut write_pools = WritePools::default();
        let sent = (0..100)
            .flat_map(|index| send(&mut write_pools, &format!("n{index}"), [launch(index)]));
        assert_eq!(sent.count(), 16);
    }
}
