//! Strangers: pods that kube-scheduler places without a queue. Through the extender they keep off
//! the room that Berth holds or has earmarked.

use super::ledger::{Hold, Holder};
use super::nodes::NodeId;
use super::standing::At;
use super::trial::{Horizon, Trial};
use super::{Engine, Lifetime, Name, PodId, Shape};

#[derive(Clone, Debug, PartialEq)]
pub struct Stranger {
    pub shape: Shape,
    pub lifetime: Lifetime,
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
    /// For a stranger whose binding is on its way, or for whom kube-scheduler is clearing a node.
    pub fn hold_for_stranger(&mut self, id: PodId, place: Option<(Name, &Stranger)>) {
        let hold = place.and_then(|(node, stranger)| {
            Some(Hold {
                node: Some(self.ledger.nodes().find(&node)?),
                room: stranger.shape.shared_size(),
                queue: None,
                ending: stranger.lifetime.ending(self.now),
                profiles: Box::default(),
            })
        });
        match hold {
            Some(hold) => self.ledger.take(Holder::Stranger(id), hold),
            None => {
                let released = self.ledger.release(Holder::Stranger(id));
                self.chores.nodes_to_check.extend(released.and_then(|hold| hold.node));
            }
        }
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
