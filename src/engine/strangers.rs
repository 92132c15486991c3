//! Strangers: pods that kube-scheduler places without a queue. Through the extender they keep off
//! the room that Berth holds or has earmarked. With or without it, work of Berth's keeps off the room
//! that they are nominated for, unless it has a higher priority.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::book::Account;
use super::ledger::{Hold, Holder};
use super::nodes::NodeId;
use super::standing::At;
use super::trial::{Horizon, Trial};
use super::{Engine, GroupId, Lifetime, Name, PodId, Shape};

#[derive(Clone, Debug, PartialEq)]
pub struct Stranger {
    pub shape: Shape,
    pub lifetime: Lifetime,
}

/// Why room is held for a stranger.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrival {
    /// Its binding is on its way.
    Binding,
    /// Its scheduler is evicting pods there for it.
    Nominated { priority: i32 },
}

/// The priorities of the strangers that hold room by a nomination.
#[derive(Clone, Default)]
pub struct Nominees {
    priorities: FxHashMap<PodId, i32>,
    lowest_first: BTreeSet<(i32, PodId)>,
}

impl Nominees {
    pub fn is_empty(&self) -> bool {
        self.priorities.is_empty()
    }

    pub fn priority_of(&self, id: PodId) -> Option<i32> {
        self.priorities.get(&id).copied()
    }

    pub fn has_any_below(&self, priority: i32) -> bool {
        self.lowest_first.first().is_some_and(|lowest| lowest.0 < priority)
    }

    fn set(&mut self, id: PodId, priority: Option<i32>) {
        if let Some(old) = self.priorities.remove(&id) {
            self.lowest_first.remove(&(old, id));
        }
        self.priorities.extend(priority.map(|priority| (id, priority)));
        self.lowest_first.extend(priority.map(|priority| (priority, id)));
    }
}

/// Why a node is closed to a stranger.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Closure {
    Taken,
    Earmarked,
}

/// Judges nodes for one stranger.
pub struct Gate<'a> {
    engine: &'a Engine,
    trial: Trial<'a>,
    stranger: &'a Stranger,
}

impl Engine {
    /// None for a stranger that is not about to come to any node.
    pub fn hold_for_stranger(&mut self, id: PodId, place: Option<(Name, &Stranger, Arrival)>) {
        let priority = match place {
            Some((.., Arrival::Nominated { priority })) => Some(priority),
            Some((.., Arrival::Binding)) | None => None,
        };
        self.nominees.set(id, priority);
        let hold = place.map(|(node, stranger, _)| Hold {
            node: Some(self.ledger.node_id(node)),
            room: stranger.shape.shared_size(),
            queue: None,
            ending: stranger.lifetime.ending(self.now),
            profiles: Box::default(),
        });
        match hold {
            Some(hold) => self.ledger.take(Holder::Stranger(id), hold),
            None => {
                let released = self.ledger.release(Holder::Stranger(id));
                self.chores.nodes_to_check.extend(released.and_then(|hold| hold.node));
            }
        }
    }

    /// Whether a stranger of higher priority than the group's is nominated for more of the node than
    /// is free or coming free.
    pub fn is_outbid_on(&self, node: Name, group: GroupId) -> bool {
        let found = self.ledger.nodes().find(&node).zip(self.groups.get(&group));
        let Some((node, group)) = found else { return false };
        let own = self.priority_of(group).unwrap_or_default().value;
        let is_higher = |holder| match holder {
            Holder::Stranger(id) => self.nominees.priority_of(id).is_some_and(|other| other > own),
            _ => false,
        };
        self.ledger.holders_on(node).any(is_higher)
            && self.trial(Horizon::Soon).spare(Account::Node(node)).iter().any(|left| left.1 < 0)
    }

    /// Call [`Self::renew_promises`] first. A pod that has not been seen yet has no id.
    pub fn gate<'a>(&'a self, id: Option<PodId>, stranger: &'a Stranger) -> Gate<'a> {
        let mut trial = self.trial(Horizon::Now);
        trial.fences = self.fences_of_all(stranger.lifetime.ending(self.now));
        id.into_iter().for_each(|id| trial.lift(Holder::Stranger(id)));
        Gate { engine: self, trial, stranger }
    }
}

impl Gate<'_> {
    /// Berth holds nothing on a node that it does not know.
    pub fn closure(&self, node: &str) -> Option<Closure> {
        self.closure_in(&self.trial, self.trial.nodes().find(node)?)
    }

    /// Whether some node that its own rules allow is open to it.
    pub fn is_open_anywhere(&self) -> bool {
        let (nodes, shape) = (self.trial.nodes(), &self.stranger.shape);
        let partitions = nodes.partitions().keys();
        let mut candidates =
            partitions.flat_map(|&p| self.trial.candidates(p, shape.size().bulk()));
        candidates.any(|node| self.trial.fits(shape, node))
    }

    /// Whether the node has no idle reserved room and no earmark, so that a stranger there is in
    /// nobody's way.
    pub fn is_unwanted(&self, node: &str) -> bool {
        self.trial.nodes().find(node).is_none_or(|node| {
            let ledger = self.trial.ledger;
            let is_idle = |holder| {
                !matches!(holder, Holder::Pod(_) | Holder::Stranger(_))
                    && ledger.hold(holder).is_some_and(|hold| !hold.room.is_empty())
            };
            !self.trial.is_fenced(node) && !ledger.holders_on(node).any(is_idle)
        })
    }

    /// Whether evicting the pods with these UIDs would open the node, and split no gang.
    pub fn allows_evicting(&self, node: &str, victims: &[String]) -> bool {
        let Some(node) = self.trial.nodes().find(node) else { return false };
        let mut trial = self.trial.clone();
        for holder in self.trial.ledger.holders_on(node) {
            let Holder::Pod(id) = holder else { continue };
            let pod = &self.engine.pods[&id];
            if victims.iter().any(|uid| **uid == *pod.facts.uid) {
                if matches!(pod.standing.at, At::Node { seat: Some(_), .. }) {
                    return false;
                }
                trial.lift(holder);
            }
        }
        self.closure_in(&trial, node).is_none()
    }

    /// A resource that the node does not have is the matter of another extender.
    fn closure_in(&self, trial: &Trial, id: NodeId) -> Option<Closure> {
        let (node, room) = (&trial.nodes()[id], trial.room_on(id));
        let allocatable = &node.facts.as_ref()?.allocatable;
        let mut asked = self.stranger.shape.size().iter();
        let (name, amount) = asked
            .find(|&(name, amount)| amount > room.get(name).max(0) && allocatable.get(name) > 0)?;
        Some(if amount <= node.free.get(name) { Closure::Earmarked } else { Closure::Taken })
    }
}
