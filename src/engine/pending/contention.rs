//! Which queues have work waiting for capacity. A queue's borrowing counts against it only while a sibling's does.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::workloads::{Entry, Workloads};
use crate::api::names::DEFAULT_QUEUE;
use crate::engine::cluster::Cluster;
use crate::engine::fairness::could_ever_fit;
use crate::engine::model::{Amount, Name};

/// The children of one queue, or the queues without a parent, in one partition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Siblings {
    parent: Option<Name>,
    partition: Name,
}

#[derive(Clone, Default)]
pub struct Contention {
    /// For each queue with pending workloads, where they make it or an ancestor wait.
    waits_of: FxHashMap<Name, Vec<(Siblings, Name)>>,
    /// The siblings that wait, each with for how many of the queues under it.
    waiting: FxHashMap<Siblings, BTreeMap<Name, u32>>,
    changed: FxHashSet<Name>,
    have_nodes_changed: bool,
}

impl Contention {
    /// For when a queue's usage or its pending workloads have changed.
    pub fn note_changed(&mut self, queue: &Name) {
        self.changed.insert(queue.clone());
    }

    /// For when the size of a partition may have changed.
    pub fn note_nodes_changed(&mut self) {
        self.have_nodes_changed = true;
    }

    /// Follows up on the changes. Returns the share that counts against each queue that they may concern, in
    /// each partition.
    pub fn review(
        &mut self,
        cluster: &Cluster,
        workloads: &Workloads,
    ) -> Vec<(Name, Name, Amount)> {
        let (queues, mut concerned, mut parents) =
            (cluster.queues(), FxHashSet::default(), FxHashSet::default());
        if take(&mut self.have_nodes_changed) {
            self.changed.extend(workloads.queues().cloned());
            parents.extend(self.waiting.keys().map(|siblings| siblings.parent.clone()));
        }
        for queue in take(&mut self.changed) {
            parents.extend(self.set_waits(&queue, waits_of(cluster, workloads, &queue)));
            concerned.extend(queues.lineage(&queue).iter().cloned());
        }
        if !parents.is_empty() {
            let all = queues.names().cloned().chain([DEFAULT_QUEUE.into()]);
            concerned.extend(all.filter(|own| parents.contains(&queues.get(own).parent)));
        }
        let mut shares = Vec::new();
        for queue in concerned.into_iter().filter(|own| queues.exists(own)) {
            let counted = cluster.borrowings().of(&queue).map(|(partition, _)| partition);
            let partitions: BTreeSet<_> =
                cluster.nodes().partitions().keys().chain(counted).collect();
            for partition in partitions {
                let siblings = Siblings {
                    parent: queues.get(&queue).parent.clone(),
                    partition: partition.clone(),
                };
                let mut waiting = self.waiting.get(&siblings).into_iter().flat_map(BTreeMap::keys);
                let counts = waiting.any(|other| *other != queue);
                let share = if counts { cluster.borrowed_share(&queue, partition) } else { 0 };
                shares.push((queue.clone(), partition.clone(), share));
            }
        }
        shares
    }

    /// Returns the parents among whose children some may have ceased or begun to have a waiting sibling.
    fn set_waits(&mut self, queue: &Name, waits: Vec<(Siblings, Name)>) -> Vec<Option<Name>> {
        let before = self.waits_of.remove(queue).unwrap_or_default();
        let mut parents = Vec::new();
        for (siblings, waiter) in waits.iter().filter(|own| !before.contains(own)) {
            let waiting = self.waiting.entry(siblings.clone()).or_default();
            *waiting.entry(waiter.clone()).or_default() += 1;
            parents.extend((waiting.len() <= 2).then(|| siblings.parent.clone()));
        }
        for (siblings, waiter) in before.iter().filter(|own| !waits.contains(own)) {
            let waiting = self.waiting.entry(siblings.clone()).or_default();
            match waiting.get_mut(waiter) {
                Some(count) if *count > 1 => *count -= 1,
                _ => _ = waiting.remove(waiter),
            }
            parents.extend((waiting.len() < 2).then(|| siblings.parent.clone()));
            if waiting.is_empty() {
                self.waiting.remove(siblings);
            }
        }
        if !waits.is_empty() {
            self.waits_of.insert(queue.clone(), waits);
        }
        parents
    }
}

/// Where a queue's own workloads make it or an ancestor wait.
fn waits_of(cluster: &Cluster, workloads: &Workloads, queue: &Name) -> Vec<(Siblings, Name)> {
    if !workloads.has_any_in(queue) {
        return Vec::new();
    }
    let (queues, lineage) = (cluster.queues(), cluster.queues().lineage(queue));
    let mut waits = Vec::new();
    for partition in queues.partitions(queue, cluster.nodes()).names {
        let levels =
            workloads.entries_in(queue).map(|(_, own)| levels_waiting(cluster, own, &partition));
        let most = levels.take_while_inclusive(|&own| own < lineage.len()).max().unwrap_or(0);
        waits.extend(lineage[..most].iter().map(|own| {
            (
                Siblings { parent: queues.get(own).parent.clone(), partition: partition.clone() },
                own.clone(),
            )
        }));
    }
    waits
}

/// For how many queues of its lineage, from its own upwards, a workload waits for what siblings hold. Behind a
/// queue's own limit, it would not start if they held nothing.
fn levels_waiting(cluster: &Cluster, entry: &Entry, partition: &Name) -> usize {
    let (info, last, queues) = (entry.info(), entry.last_attempt(), cluster.queues());
    if last.is_ineligible
        || (last.is_hopeless && last.never_fits)
        || !(info.could_run_in(partition, cluster.nodes()) && could_ever_fit(cluster, info))
    {
        return 0;
    }
    let is_within_limits = |queue: &&Name| {
        [None, Some(partition)].into_iter().all(|partition| {
            let limit = queues.get(queue).limit_in(partition);
            limit.is_empty()
                || info.size.within(&limit.left_after(cluster.ledger().used(queue, partition)))
        })
    };
    queues.lineage(&info.queue).iter().take_while(is_within_limits).count()
}
