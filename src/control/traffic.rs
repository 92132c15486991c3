//! Which of the waiting writes may be sent now. The places for writes in flight are few, and no
//! namespace can fill those that the others need.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Errand;
use super::jobs::JobErrand;
use super::rota::Rota;
use crate::engine::{Name, Time};
use crate::translate::placeholder::Site;

/// Enough to keep a small API server busy. With twice as many, its watches lag by up to a second.
const PLACES: usize = 32;
/// A write that takes longer waits for something, such as a webhook, and is no load on the API server.
/// From then on it counts only against its own namespace.
const SLOW_AFTER: Duration = Duration::from_millis(500);
/// Slow ones included. Each has a connection of its own.
const MOST_IN_FLIGHT: usize = 512;

/// An earlier one goes first, while it has room.
#[derive(Clone, Copy, PartialEq)]
enum Road {
    Launches,
    Main,
    Reports,
}

impl Road {
    const ALL: [Self; 3] = [Self::Launches, Self::Main, Self::Reports];

    /// Few beside the main road, so that a new binding never finds the API server busy with them.
    fn width(self) -> usize {
        match self {
            Self::Launches => 8,
            Self::Main => PLACES,
            Self::Reports => 4,
        }
    }
}

/// On one road and within a namespace, an earlier lane goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Records,
    Bindings,
    Mirrors,
    Launches,
    Conditions,
    Events,
}

impl Errand {
    fn road(&self) -> Road {
        match self.lane() {
            Lane::Records | Lane::Bindings | Lane::Mirrors => Road::Main,
            Lane::Launches => Road::Launches,
            Lane::Conditions | Lane::Events => Road::Reports,
        }
    }

    fn lane(&self) -> Lane {
        match self {
            Self::GroupStatus(_) | Self::QueueStatus(_) | Self::JobStatus(_) | Self::Gather(_) => {
                Lane::Records
            }
            Self::Supply(_) | Self::Bind(_) | Self::Resume(_) | Self::Remove(_) => Lane::Bindings,
            Self::Wake(_) | Self::Placeholder(Site::Node(_), _) => Lane::Bindings,
            Self::Taint(_) => Lane::Records,
            Self::Placeholder(Site::Line(_), _) => Lane::Conditions,
            Self::PodGroupStatus(_) | Self::KeepNode(_) => Lane::Mirrors,
            Self::Job(_, JobErrand::CheckTemplate(_) | JobErrand::Launch(..)) => Lane::Launches,
            Self::Job(..) => Lane::Records,
            Self::PodCondition(_) => Lane::Conditions,
            Self::Event(_) => Lane::Events,
        }
    }
}

#[derive(Default)]
pub struct Traffic {
    waiting: [Rota<(Lane, u64), Errand>; Road::ALL.len()],
    arrivals: u64,
    in_flight: FxHashMap<Errand, Flight>,
}

struct Flight {
    namespace: Name,
    road: Road,
    /// None once it is slow.
    slow_at: Option<Time>,
}

impl Traffic {
    pub fn push(&mut self, namespace: Name, errand: Errand) {
        self.arrivals += 1;
        let place = (errand.lane(), self.arrivals);
        self.waiting[errand.road() as usize].push(namespace, place, errand);
    }

    pub fn pop(&mut self) -> Option<(Name, Errand)> {
        let is_full = self.in_flight.len() >= MOST_IN_FLIGHT;
        Road::ALL.into_iter().filter(|_| !is_full).find_map(|road| self.pop_from(road))
    }

    /// The namespace with the fewest writes in flight goes first. One with none may pass a full set of
    /// places, up to twice their number.
    fn pop_from(&mut self, road: Road) -> Option<(Name, Errand)> {
        let waiting = Some(&mut self.waiting[road as usize]).filter(|rota| !rota.is_empty())?;
        let count = |counts: &dyn Fn(&Flight) -> bool| {
            let flights = self.in_flight.values().filter(|flight| counts(flight));
            flights.fold((0, 0), |(all, here), own| (all + 1, here + usize::from(own.road == road)))
        };
        // Slow writes count only against their own namespace.
        let (total, on_road) = count(&|flight| flight.slow_at.is_some());
        if total >= 2 * PLACES || on_road >= 2 * road.width() {
            return None;
        }
        waiting.pop(|namespace| {
            let (own_total, own_on_road) = count(&|flight| flight.namespace == *namespace);
            let may_go = own_on_road < road.width()
                && (total < PLACES || own_total == 0)
                && (on_road < road.width() || own_on_road == 0);
            may_go.then_some(own_on_road)
        })
    }

    pub fn start(&mut self, namespace: Name, errand: Errand, now: Time) {
        let flight = Flight { namespace, road: errand.road(), slow_at: Some(now + SLOW_AFTER) };
        self.in_flight.insert(errand, flight);
    }

    pub fn finish(&mut self, errand: &Errand) {
        self.in_flight.remove(errand);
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
    use crate::engine::PodId;

    fn launch(index: usize) -> Errand {
        Errand::Job("j".into(), JobErrand::Launch(TaskId { stage: 0, index }, 0))
    }

    fn bind(pod: u64) -> Errand {
        Errand::Bind(PodId(pod))
    }

    /// Adds errands, and returns all that may be sent.
    fn send(
        traffic: &mut Traffic,
        namespace: &str,
        errands: impl IntoIterator<Item = Errand>,
    ) -> Vec<Errand> {
        errands.into_iter().for_each(|errand| traffic.push(namespace.into(), errand));
        let next = || {
            let (namespace, errand) = traffic.pop()?;
            traffic.start(namespace, errand.clone(), Time(0));
            Some(errand)
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn a_flood_of_new_pods_leaves_room_for_bindings_and_reasons() {
        let mut traffic = Traffic::default();
        let sent = send(&mut traffic, "one", (0..500).map(launch));
        assert_eq!(sent, Vec::from_iter((0..8).map(launch)));

        let others = [bind(1), Errand::PodCondition(PodId(2))];
        assert_eq!(send(&mut traffic, "one", others.clone()), others);

        traffic.finish(&launch(3));
        assert_eq!(send(&mut traffic, "one", []), [launch(8)]);
    }

    #[test]
    fn new_pods_that_hang_in_one_namespace_hold_up_no_other() {
        let mut traffic = Traffic::default();
        send(&mut traffic, "hanging", (0..500).map(launch));
        assert_eq!(send(&mut traffic, "other", [500, 501].map(launch)), [launch(500)]);

        traffic.finish(&launch(500));
        assert_eq!(send(&mut traffic, "other", []), [launch(501)]);
    }

    #[test]
    fn bindings_that_hang_leave_another_namespace_one_place_at_once_and_soon_all() {
        let mut traffic = Traffic::default();
        assert_eq!(send(&mut traffic, "hanging", (0..300).map(bind)).len(), PLACES);
        assert_eq!(send(&mut traffic, "other", (300..600).map(bind)), [bind(300)]);

        traffic.finish(&bind(300));
        traffic.note_slow_writes(traffic.next_wake().unwrap());
        assert_eq!(send(&mut traffic, "other", []), Vec::from_iter((301..333).map(bind)));
    }

    #[test]
    fn a_place_that_comes_free_goes_to_the_namespace_that_has_the_fewest() {
        let mut traffic = Traffic::default();
        send(&mut traffic, "sluggish", (0..300).map(bind));
        send(&mut traffic, "other", (300..600).map(bind));
        (0..5).for_each(|pod| traffic.finish(&bind(pod)));
        assert_eq!(send(&mut traffic, "other", []), Vec::from_iter((301..305).map(bind)));
    }

    #[test]
    fn many_namespaces_at_most_double_a_road() {
        let mut traffic = Traffic::default();
        let sent =
            (0..100).flat_map(|index| send(&mut traffic, &format!("n{index}"), [launch(index)]));
        assert_eq!(sent.count(), 16);
    }
}
