//! Ranks the nodes that one pod could take.

use std::cmp::Reverse;

use itertools::{Either, Itertools};
use rustc_hash::FxHashMap;

use super::nodes::NodeId;
use super::peers::{Judge, Reluctance};
use super::resources::{Amount, Bulk};
use super::search::Steps;
use super::trial::Trial;
use super::{Name, Shape};

pub struct Chooser<'a> {
    pub trial: &'a Trial<'a>,
    pub shape: &'a Shape,
    pub judge: Option<Judge<'a>>,
    /// How many pods that it keeps away from are on each node.
    pub siblings: Option<&'a FxHashMap<Name, u32>>,
    /// It asked for Spread.
    pub spreads: bool,
}

/// A node that fits. Lower is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Choice {
    pub drawbacks: Drawbacks,
    room: Either<Reverse<Bulk>, Bulk>,
    pub node: NodeId,
}

/// The gravest first.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Drawbacks {
    reluctance: Reluctance,
    siblings_under_spread: u32,
    /// How many fewer bytes of its input the node has than the best one.
    remote_input: Amount,
    wastes_accelerators: bool,
    siblings: u32,
    stranded_accelerators: Amount,
}

impl Chooser<'_> {
    /// Looks in order of room, and so can stop at the first node without a drawback.
    pub fn best_in(&self, partition: Name, steps: &mut Steps) -> Option<Choice> {
        let open = self.trial.nodes().roomier_than(partition, self.shape.size().bulk());
        let by_room = if self.spreads { Either::Left(open.rev()) } else { Either::Right(open) };
        let is_attracted = self.judge.as_ref().is_some_and(Judge::is_attracted);
        let may_be_bettered =
            |choice: &Choice| is_attracted || choice.drawbacks != Drawbacks::default();
        let choices =
            by_room.inspect(|_| steps.spent += 1).filter_map(|node| self.rate(node, partition));
        choices.take_while_inclusive(may_be_bettered).min()
    }

    fn remote_input(&self, node: Name) -> Amount {
        let inputs = self.shape.profile().map_or(&[][..], |profile| &profile.inputs);
        let bytes = |input: Option<&(Name, Amount)>| input.map_or(0, |input| input.1);
        bytes(inputs.first()) - bytes(inputs.iter().find(|input| input.0 == node))
    }

    /// None if the pod cannot go there, or the node is in another partition.
    pub fn rate(&self, id: NodeId, partition: Name) -> Option<Choice> {
        let (node, size) = (self.trial.nodes().get(id)?, self.shape.size());
        let fits = node.partition() == Some(partition)
            && self.trial.fits(self.shape, id)
            && self.judge.as_ref().is_none_or(|judge| judge.clash(id).is_none());
        fits.then(|| {
            let by_pods = self.judge.as_ref().map(|judge| judge.reluctance(id));
            let siblings = self.siblings.and_then(|on| on.get(&node.name)).copied().unwrap_or(0);
            let drawbacks = Drawbacks {
                reluctance: self.shape.reluctance(node) + by_pods.unwrap_or_default(),
                siblings_under_spread: if self.spreads { siblings } else { 0 },
                remote_input: self.remote_input(node.name),
                wastes_accelerators: node.is_wasted_on(size),
                siblings,
                stranded_accelerators: node.strands(size, &node.free),
            };
            let bulk = node.free.bulk();
            let room = if self.spreads { Either::Left(Reverse(bulk)) } else { Either::Right(bulk) };
            Choice { drawbacks, room, node: id }
        })
    }
}
