//! Bounds the pending placeholders of each namespace's groups. They are pods in Berth's namespace, so
//! no quota of the tenant's does.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::engine::{Key, Name, Text};

/// An autoscaler adds nodes in rounds anyway.
const MOST_IN_A_NAMESPACE: usize = 1000;

/// The pending placeholders of each namespace's groups.
#[derive(Default)]
pub struct PendingAllowance(FxHashMap<Name, Usage>);

#[derive(Default)]
struct Usage {
    total: usize,
    by_group: BTreeMap<Text, usize>,
    /// The groups that want more placeholders than they have.
    cut_short: BTreeSet<Text>,
}

impl PendingAllowance {
    /// How many pending placeholders the group may have in all.
    pub fn of(&self, group: &Key) -> usize {
        let Some(usage) = self.0.get(&group.namespace) else { return MOST_IN_A_NAMESPACE };
        MOST_IN_A_NAMESPACE - usage.total + usage.by_group.get(&group.name).unwrap_or(&0)
    }

    /// Gives a group as many as it wants, within its allowance. Returns a group that may now have more.
    pub fn grant(&mut self, group: &Key, wanted: usize) -> Option<Key> {
        let granted = wanted.min(self.of(group));
        let usage = self.0.entry(group.namespace.clone()).or_default();
        usage.total = usage.total + granted - usage.by_group.remove(&group.name).unwrap_or(0);
        usage.by_group.extend((granted > 0).then(|| (group.name.clone(), granted)));
        usage.cut_short.remove(&group.name);
        usage.cut_short.extend((granted < wanted).then(|| group.name.clone()));
        let next = usage.cut_short.first().filter(|_| usage.total < MOST_IN_A_NAMESPACE).cloned();
        if usage.total == 0 && next.is_none() {
            self.0.remove(&group.namespace);
        }
        next.map(|name| Key { namespace: group.namespace.clone(), name })
    }
}
