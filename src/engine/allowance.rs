//! What the limits of a queue and its ancestors leave. A resource that is not named is unlimited.

use super::{Name, Resources};

#[derive(Clone, Debug)]
pub struct Allowance {
    pub overall: Resources,
    /// The partitions that the queue may use.
    pub partitions: Vec<(Name, Resources)>,
    /// Whether an earlier partition is preferred.
    pub is_ranked: bool,
}

impl Allowance {
    /// The partitions in which this much more stays within every limit.
    pub fn partitions_for<'a>(&'a self, size: &'a Resources) -> impl Iterator<Item = Name> + 'a {
        let is_within = size.within(&self.overall);
        self.partitions.iter().filter(move |p| is_within && size.within(&p.1)).map(|p| p.0)
    }

    pub fn left_in(&self, partition: Name) -> Option<&Resources> {
        self.partitions.iter().find(|p| p.0 == partition).map(|p| &p.1)
    }

    pub fn covers(&self, size: &Resources, partition: Name) -> bool {
        size.within(&self.overall) && self.left_in(partition).is_none_or(|left| size.within(left))
    }

    pub fn spend(&mut self, size: &Resources, partition: Name) {
        self.overall = self.overall.left_after(size);
        for (_, left) in self.partitions.iter_mut().filter(|p| p.0 == partition) {
            *left = left.left_after(size);
        }
    }
}
