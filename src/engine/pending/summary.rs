//! The best that can be said of all the workloads under a queue, so that the whole subtree can be passed
//! over without a look at each. A summary errs only in the workloads' favour.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::workloads::{Entry, SearchScope, Workloads};
use crate::engine::cluster::{Cluster, Node};
use crate::engine::fairness::{Position, Precedence, weighted_share};
use crate::engine::model::{
    Amount, Fingerprint, Lifetime, Name, Need, Resources, Tier, Urgency, Workload,
};
use crate::engine::placement::Snapshot;

const MOST_NODE_SETS: usize = 8;

#[derive(Clone)]
pub struct SubtreeSummary {
    /// The best of each field of the workloads' positions, with the share where they look first.
    position: Position,
    /// For a batch of queues, the best position that one of them could have. It is a closer bound than
    /// `position`, which mixes the fields of several.
    floor: Option<Position>,
    /// The least that any workload asks of each resource.
    least: Resources,
    /// Where the workloads could run if there were capacity, each with the queue's share there.
    partitions: SmallVec<[(Name, Amount); 2]>,
    /// The node sets of the parked workloads that could hold an earmark. None if they are too many to list.
    node_sets: Option<SmallVec<[Fingerprint; 2]>>,
    /// A workload here may be guaranteed even in a queue that uses all of its guarantee: it has a higher
    /// priority than running ones, or is within a guarantee further down.
    may_displace: bool,
    /// The partitions in which the workloads look first.
    sought: SmallVec<[Option<Name>; 2]>,
    /// The needs of the workloads that are not at a limit. None for a parent, whose children have them.
    needs: Option<Vec<Need>>,
    /// The highest priority of a workload that may preempt.
    priority: Option<i32>,
    may_have_rights: bool,
    may_pass_earmarks: bool,
}

impl SubtreeSummary {
    /// Sums up a queue's own workloads and its children's summaries. `queue` is None for a batch or the
    /// root. Returns None if there are no workloads.
    pub fn of<'s>(
        cluster: &Cluster,
        workloads: &Workloads,
        queue: Option<&Name>,
        mut children: impl Iterator<Item = &'s Self> + Clone,
    ) -> Option<Self> {
        let batch = children.clone().take_while(|_| queue.is_none());
        let floor = batch.map(|child| child.best_position(child.partitions())).min();
        let own = queue.and_then(|queue| Self::of_own(cluster, workloads, queue));
        let mut summary = match (own, children.next()) {
            (own, None) => own?,
            (own, Some(first)) => {
                let mut all = Self { needs: None, ..first.clone() };
                own.iter().for_each(|own| all.include(own));
                children.for_each(|child| all.include(child));
                all
            }
        };
        if let Some(queue) = queue {
            for (partition, share) in &mut summary.partitions {
                *share = weighted_share(cluster, queue, Some(partition));
            }
            let shares =
                summary.sought.iter().map(|name| weighted_share(cluster, queue, name.as_ref()));
            summary.position.weighted_share = shares.min().unwrap_or(0);
            summary.position.precedence = summary.best_precedence(cluster, queue);
            summary.may_displace |= summary.may_be_guaranteed();
            let outranks_own = |priority| cluster.counts().runs_any_below(queue, priority);
            let rebalances = cluster.queues().nearest(queue, |own| own.rebalance_after).is_some();
            summary.may_have_rights |= summary.may_be_guaranteed()
                || rebalances
                || summary.priority.is_some_and(outranks_own);
        }
        summary.floor = floor;
        Some(summary)
    }

    fn of_own(cluster: &Cluster, workloads: &Workloads, queue: &Name) -> Option<Self> {
        let allowed = cluster.queues().partitions(queue, cluster.nodes()).names;
        let (mut needs, mut highest_priority) = (Vec::new(), i32::MIN);
        let mut summaries = workloads.entries_in(queue).map(|(workload, entry)| {
            if !entry.last_attempt().is_at_limit {
                needs.extend_from_slice(&entry.info().needs);
            }
            highest_priority = highest_priority.max(entry.info().priority());
            Self::of_one(cluster, workload, entry, &allowed)
        });
        let mut summary = summaries.next()?;
        summaries.for_each(|one| summary.include(&one));
        summary.needs = Some(needs);
        summary.may_displace =
            cluster.queues().lineage(queue).iter().any(|own| cluster.queues().has_guarantee(own))
                && allowed.iter().any(|partition| {
                    !cluster.ledger().held_below(queue, partition, highest_priority).is_empty()
                });
        Some(summary)
    }

    fn of_one(cluster: &Cluster, workload: Workload, entry: &Entry, allowed: &[Name]) -> Self {
        let (info, nodes, jobs) = (entry.info(), cluster.nodes(), cluster.jobs());
        let usable = allowed.iter().filter(|name| info.could_run_in(name, nodes));
        let mut partitions: SmallVec<[_; 2]> = usable.map(|name| (name.clone(), 0)).collect();
        let first = partitions.first().map(|partition| partition.0.clone());
        if entry.last_attempt().is_at_limit {
            partitions.clear();
        }
        let mut least = info.size.clone();
        info.shapes().for_each(|shape| least.lower_to(shape.size()));
        let offered = entry.partition_offered(nodes).or(first.as_ref()).cloned();
        Self {
            position: Position {
                urgency: info.rank.urgency,
                precedence: Precedence { borrows: true, priority: Reverse(0) },
                lacks_earmark: info.rank.tier != Tier::Earmarked,
                weighted_share: 0,
                age: info.rank.age,
            },
            floor: None,
            least,
            partitions,
            node_sets: Some(SmallVec::from_iter(
                (entry.is_parked() && !entry.last_attempt().is_hopeless)
                    .then(|| cluster.node_set_of(workload, info)),
            )),
            may_displace: false,
            sought: SmallVec::from_buf([first, offered]),
            needs: None,
            priority: info.may_preempt.then_some(info.priority()),
            may_have_rights: info.stage.as_ref().is_some_and(|stage| jobs.may_outrank_tasks(stage)),
            may_pass_earmarks: workload.is_overflow()
                || info.rank.tier == Tier::Earmarked
                || matches!(info.lifetime, Lifetime::AtMost(_) | Lifetime::Until(_))
                || info.rank.urgency == Urgency::Repair
                || jobs.is_awaited(info),
        }
    }

    fn include(&mut self, other: &Self) {
        let (own, theirs) = (&mut self.position, &other.position);
        own.urgency = own.urgency.min(theirs.urgency);
        own.precedence = own.precedence.min(theirs.precedence);
        own.lacks_earmark &= theirs.lacks_earmark;
        own.weighted_share = own.weighted_share.min(theirs.weighted_share);
        own.age = own.age.min(theirs.age);
        self.least.lower_to(&other.least);
        for (partition, share) in &other.partitions {
            match self.partitions.iter_mut().find(|own| own.0 == *partition) {
                Some((_, own)) => *own = *share.min(own),
                None => self.partitions.push((partition.clone(), *share)),
            }
        }
        for partition in &other.sought {
            if !self.sought.contains(partition) {
                self.sought.push(partition.clone());
            }
        }
        self.node_sets =
            self.node_sets.take().zip(other.node_sets.as_ref()).and_then(|(mut own, theirs)| {
                for node_set in theirs {
                    if !own.contains(node_set) {
                        own.push(*node_set);
                    }
                }
                (own.len() <= MOST_NODE_SETS).then_some(own)
            });
        self.may_displace |= other.may_displace;
        self.priority = self.priority.max(other.priority);
        self.may_have_rights |= other.may_have_rights;
        self.may_pass_earmarks |= other.may_pass_earmarks;
    }

    /// Whether a node has the least that any workload here asks for. Quicker than [`Self::could_use`].
    pub fn may_fit(&self, node: &Node) -> bool {
        self.least.fits_in(node.free())
            && self.partitions().any(|own| node.partition() == Some(own))
    }

    /// Whether some one workload here has a use for the capacity in a scope.
    pub fn could_use(&self, scope: &SearchScope, snapshot: &Snapshot) -> bool {
        self.needs.as_ref().is_none_or(|needs| scope.may_meet_any(needs, snapshot))
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Name> {
        self.partitions.iter().map(|partition| &partition.0)
    }

    /// Whether a workload here may want the earmark for a partition and a node set that pass a test.
    pub fn wants_any_earmark(&self, is_open: impl Fn(&Name, Fingerprint) -> bool) -> bool {
        self.partitions().any(|partition| {
            self.node_sets
                .as_ref()
                .is_none_or(|sets| sets.iter().any(|&own| is_open(partition, own)))
        })
    }

    pub fn may_be_guaranteed(&self) -> bool {
        !self.position.precedence.borrows
    }

    /// Whether a workload here may be entitled to capacity that others hold.
    pub fn may_have_rights(&self) -> bool {
        self.may_have_rights
    }

    /// Whether a workload here may pass an earmark by what it is, whatever its queue's precedence.
    pub fn may_pass_earmarks(&self) -> bool {
        self.may_pass_earmarks
    }

    /// No workload here has a better position than this, once it is offered capacity in these partitions.
    pub fn best_position<'p>(&self, offered: impl Iterator<Item = &'p Name>) -> Position {
        let share_in =
            |name: &Name| self.partitions.iter().find(|own| own.0 == *name).map(|own| own.1);
        let share = offered.filter_map(share_in).fold(self.position.weighted_share, Amount::min);
        let mixed = Position { weighted_share: share, ..self.position };
        self.floor.map_or(mixed, |floor| floor.max(mixed))
    }

    /// The best precedence that a workload here could have in `queue`, which is its own or an ancestor.
    pub fn best_precedence(&self, cluster: &Cluster, queue: &Name) -> Precedence {
        let facts = cluster.queues().get(queue);
        let may_be_guaranteed =
            cluster.queues().guarantees(queue).any(|(partition, guaranteed)| {
                self.may_displace
                    || self.least.within(&guaranteed.left_after(&cluster.staying(queue, partition)))
            });
        Precedence { borrows: !may_be_guaranteed, priority: Reverse(facts.priority) }
    }
}
