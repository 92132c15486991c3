//! One leader's control, with its watches and what they have shown it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use berth::control::{Control, Event, Outcome, Settings, Write, WriteKey};
use berth::engine::{Text, Time};
use berth::sim::fields::key_of;
use berth::sim::{Change, Store};
use berth::translate::objects::Kind;
use fastrand::Rng;
use serde_json::Value;

use super::objects::{Objects, Seat};
use super::weather::{Weather, happens};

const PAUSE_AFTER_BREAK: Duration = Duration::from_secs(1);
/// For how long a binding that got no answer may have landed, whatever its retries are told.
const DOUBT: Duration = Duration::from_secs(60);

pub struct Leader {
    pub control: Control,
    pub view: View,
    watches: BTreeMap<Kind, Watch>,
    /// The pod's UID, and until when its binding is in doubt.
    bindings: BTreeMap<WriteKey, (Text, Time)>,
}

/// All that a leader can know.
#[derive(Default)]
pub struct View {
    pub objects: Objects,
    /// Every seat that it has ever seen in a whole reservation.
    pub recorded: BTreeSet<Seat>,
    /// The node of each pod that it has sent a binding for, by the pod's UID, unless that was refused.
    pub sent: BTreeMap<Text, String>,
}

enum Watch {
    ListsAt(Time),
    /// What is on its way, in order.
    Open(VecDeque<(Time, Delivery)>),
}

enum Delivery {
    List(Vec<Change>),
    Change(Change),
}

impl Leader {
    pub fn new(settings: Settings, lists_at: impl FnMut(Kind) -> Time) -> Self {
        let watches = Kind::WATCHED
            .into_iter()
            .zip(Kind::WATCHED.map(lists_at).map(Watch::ListsAt))
            .collect();
        let (view, bindings) = Default::default();
        Self { control: Control::new(settings), view, watches, bindings }
    }

    pub fn poll_write(&mut self, now: Time) -> Option<(WriteKey, Write)> {
        let (write_key, write) = self.control.poll_write(now)?;
        if let Write::Bind { pod, .. } = &write {
            self.bindings.entry(write_key.clone()).or_insert((pod.uid.clone(), now));
        }
        Some((write_key, write))
    }

    pub fn hear(&mut self, write_key: WriteKey, outcome: Outcome, now: Time) {
        match (&outcome, self.bindings.get_mut(&write_key)) {
            (Outcome::Unknown(_), Some((_, until))) => *until = now + DOUBT,
            (Outcome::Refused(_) | Outcome::Invalid(_), Some((uid, until))) if now >= *until => {
                self.view.sent.remove(uid);
            }
            _ => {}
        }
        self.control.handle(Event::Wrote(write_key, outcome.into()), now);
    }

    pub fn next_wake(&self) -> Option<Time> {
        let watches = self.watches.values().filter_map(|watch| match watch {
            Watch::ListsAt(time) => Some(*time),
            Watch::Open(queue) => queue.front().map(|first| first.0),
        });
        watches.chain(self.control.next_wake()).min()
    }

    pub fn watch(&mut self, change: &Change, weather: &Weather, rng: &mut Rng, now: Time) {
        let Some(watch) = self.watches.get_mut(&change.kind) else { return };
        let due = now + weather.delay(rng);
        match watch {
            Watch::ListsAt(_) => {}
            Watch::Open(_) if happens(rng, weather.watch_breaks) => {
                *watch = Watch::ListsAt(due + PAUSE_AFTER_BREAK);
            }
            Watch::Open(queue) => queue.push_back((due, Delivery::Change(change.clone()))),
        }
    }

    pub fn take_in(&mut self, store: &Store, weather: &Weather, rng: &mut Rng, now: Time) {
        let mut arrived = Vec::new();
        for (&kind, watch) in &mut self.watches {
            match watch {
                Watch::ListsAt(time) if *time <= now => {
                    let copy = |object: &Value| Change {
                        kind,
                        object: object.clone().into(),
                        is_removal: false,
                    };
                    let list = Delivery::List(store.list(kind).map(copy).collect());
                    *watch = Watch::Open([(now + weather.delay(rng), list)].into());
                }
                Watch::ListsAt(_) => {}
                Watch::Open(queue) => {
                    while let Some((_, delivery)) = queue.pop_front_if(|first| first.0 <= now) {
                        arrived.push((kind, delivery));
                    }
                }
            }
        }
        for (kind, delivery) in arrived {
            match delivery {
                Delivery::Change(change) => self.see(change, now),
                Delivery::List(changes) => {
                    self.view.objects.clear(kind);
                    self.control.handle(Event::ListStarted(kind), now);
                    changes.into_iter().for_each(|change| self.see(change, now));
                    self.control.handle(Event::ListEnded(kind), now);
                }
            }
        }
    }

    fn see(&mut self, change: Change, now: Time) {
        change.event().into_iter().for_each(|event| self.control.handle(event, now));
        self.view.objects.apply(&change);
        let group = self
            .view
            .objects
            .groups
            .get(&key_of(&change.object))
            .filter(|_| change.kind == Kind::PlacementGroup);
        // A reservation is whole, or has been.
        if let Some(group) =
            group.filter(|group| ["Reserved", "Repairing"].contains(&group.phase()))
        {
            self.view.recorded.extend(group.seats.iter().map(|(seat, _)| seat.clone()));
        }
    }
}
