//! Quick tests of whether room could help waiting work. They err only in the work's favour.

use super::Shape;
use super::nodes::NodeId;
use super::trial::Trial;

/// With room on this many nodes, it is left to the search to find out.
const MOST_NODES_COUNTED: usize = 32;

/// Room for a shape, which helps only if there is enough for `count` of them.
#[derive(Clone)]
pub struct Want {
    pub shape: Shape,
    pub count: u32,
}

impl Want {
    /// By room that has come free on these nodes.
    pub fn is_helped_by(&self, freed: &[NodeId], trial: &Trial) -> bool {
        freed.iter().any(|&node| trial.fits(&self.shape, node))
            && (self.count == 1 || self.may_be_met(trial))
    }

    /// By room alone, wherever that is.
    pub fn may_be_met(&self, trial: &Trial) -> bool {
        let (size, nodes) = (self.shape.size(), trial.nodes());
        let (partitions, bulk) = (self.shape.partitions(nodes), size.bulk());
        let roomy = partitions.into_iter().flat_map(|name| nodes.roomier_than(name, bulk));
        let mut lacking = self.count;
        for (node, counted) in roomy.zip(1..) {
            lacking = lacking.saturating_sub(size.copies_in(&trial.room_on(node)));
            if lacking == 0 || counted == MOST_NODES_COUNTED {
                return true;
            }
        }
        false
    }
}
