//! What the limits of a queue and its ancestors leave. A resource that is not named is unlimited.

use crate::engine::model::{Name, Resources};

#[derive(Clone, Debug)]
pub struct RemainingQuota {
    pub overall: Resources,
    /// The partitions that the queue may use, each with what is left there.
    pub partitions: Vec<(Name, Resources)>,
    /// Whether an earlier partition is preferred.
    pub are_ranked: bool,
}

impl RemainingQuota {
    /// The partitions in which this much more stays within every limit.
    pub fn partitions_for<'a>(&'a self, size: &'a Resources) -> impl Iterator<Item = &'a Name> {
        let is_within = size.within(&self.overall);
        let open = self.partitions.iter().filter(move |(_, left)| is_within && size.within(left));
        open.map(|(partition, _)| partition)
    }

    /// None for a partition that the queue may not use.
    pub fn left_in(&self, partition: &Name) -> Option<&Resources> {
        self.partitions.iter().find(|(own, _)| own == partition).map(|(_, left)| left)
    }

    pub fn covers(&self, size: &Resources, partition: &Name) -> bool {
        size.within(&self.overall) && self.left_in(partition).is_none_or(|left| size.within(left))
    }

    pub fn spend(&mut self, size: &Resources, partition: &Name) {
        self.overall = self.overall.left_after(size);
        for (_, left) in self.partitions.iter_mut().filter(|(own, _)| own == partition) {
            *left = left.left_after(size);
        }
    }
}
