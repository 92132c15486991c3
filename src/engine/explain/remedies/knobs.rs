//! The numbers that could be changed for a pod or group, each in steps.

use std::cmp::Reverse;

use itertools::Itertools;

use super::Advisor;
use super::change::Change;
use crate::engine::explain::report::{asked_by, queue_of_subject, waiting_groups, waiting_pods};
use crate::engine::model::{Amount, CPU, GROUPS, Name, Resources, Subject, is_bytes, one_of};
use crate::engine::placement::StartOptions;

/// A number that can be turned by a whole number of steps.
#[derive(Clone)]
pub struct Knob {
    /// The change that the knob makes, with `to` at the present value.
    change: Change,
    /// Negative if the number is turned down.
    step: Amount,
    /// The turns that are likely to be enough.
    likely: u64,
    /// The most turns that could help.
    full: u64,
}

impl Knob {
    /// `likely` and `full` are distances from the present value.
    fn new(change: Change, step: Amount, likely: Amount, full: Amount) -> Self {
        let turns = |distance: Amount| {
            let steps = distance.max(0).unsigned_abs().div_ceil(step.unsigned_abs());
            steps.try_into().unwrap_or(u64::MAX)
        };
        Self { change, step, likely: turns(likely), full: turns(full) }
    }

    /// The change after so many turns. None for no turn.
    pub fn at(&self, turns: u64) -> Option<Change> {
        let mut change = self.change.clone();
        if let Change::Limit { to, .. }
        | Change::Count { to, .. }
        | Change::Request { to, .. }
        | Change::Nodes { to, .. } = &mut change
        {
            *to += self.step * Amount::from(turns);
        }
        (turns > 0).then_some(change)
    }

    pub fn likely_turn(&self) -> u64 {
        self.likely
    }

    pub fn full_turn(&self) -> u64 {
        self.full
    }
}

/// The round unit of a resource, and the finest that is worth naming.
fn units(resource: &Name) -> [Amount; 2] {
    if *resource == *CPU {
        [1000, 1]
    } else if is_bytes(resource) {
        [1 << 30, 1 << 20]
    } else {
        [one_of(resource); 2]
    }
}

/// The roundest step that reaches all of these amounts.
fn common_step(resource: &Name, amounts: impl IntoIterator<Item = Amount>) -> Amount {
    fn gcd(a: Amount, b: Amount) -> Amount {
        if b == 0 { a.abs() } else { gcd(b, a % b) }
    }
    amounts.into_iter().fold(units(resource)[0], gcd)
}

impl Advisor<'_> {
    /// Every limit on something that the subject asks for. Turned fully, a limit leaves quota for all that
    /// waits under it.
    pub(super) fn limits(&self) -> Vec<Knob> {
        let (cluster, mut asked) = (self.engine.cluster(), asked_by(self.engine, self.subject));
        *asked.entry(&GROUPS) = matches!(self.subject, Subject::Group(_)).into();
        let own = queue_of_subject(self.engine, self.subject);
        let knobs = own.iter().flat_map(|own| cluster.queues().limiting(own)).flat_map(|queue| {
            let (facts, demand) = (cluster.queues().get(queue), self.demand_under(queue));
            let places = facts.quotas.iter().map(|quota| Some(&quota.partition)).chain([None]);
            let limits = places
                .flat_map(|place| facts.limit_in(place).iter().map(move |limit| (place, limit)));
            let binding = limits.filter(|(_, (resource, _))| asked.get(resource) > 0);
            let knobs = binding.map(|(partition, (resource, from))| {
                let [used, own, all] = [cluster.ledger().used(queue, partition), &asked, &demand]
                    .map(|own| own.get(resource));
                let step = common_step(resource, [from, used, own]);
                let (queue, partition, resource) =
                    (queue.clone(), partition.cloned(), resource.clone());
                let change = Change::Limit { queue, partition, resource, from, to: from };
                Knob::new(change, step, used + own - from, used + own + all - from)
            });
            knobs.collect_vec()
        });
        knobs.filter(|knob| knob.full > 0).collect()
    }

    /// More nodes, like the one that would take the most of the subject's largest pods. Turned fully, they
    /// leave a node for everything that waits.
    pub(super) fn nodes(&self) -> Option<Knob> {
        const MOST_NODES: Amount = 5000;
        let (cluster, nodes, workload) =
            (self.engine.cluster(), self.engine.cluster().nodes(), self.workload()?);
        let info = self.engine.workloads().info(workload)?;
        let options = StartOptions::of(cluster, workload, info)?;
        let largest = options.least().pod_sets.iter().max_by_key(|own| own.size.bulk())?;
        let partitions = cluster.queues().partitions(&info.queue, nodes).names;
        let suitable = nodes.live().filter(|&(id, _, facts)| {
            partitions.contains(&facts.partition) && largest.allows(id, nodes)
        });
        let (copies, Reverse(like)) = suitable
            .map(|(_, node, facts)| {
                (largest.size.copies_in(&facts.allocatable), Reverse(node.name()))
            })
            .filter(|(copies, _)| *copies > 0)
            .max()?;
        let count = options.least().count();
        let full = Amount::from(count) + waiting_pods(self.engine).len() as Amount;
        let change = Change::Nodes { like: like.clone(), to: 0 };
        let likely =
            Amount::from(self.without_room(&largest.size).unwrap_or(count).div_ceil(copies));
        Some(Knob::new(change, 1, likely.min(MOST_NODES), full.min(MOST_NODES)))
    }

    /// How many of the subject's pods of this size the free capacity does not hold. None if it holds them all.
    /// A search that starts from this number usually needs two trials, where a bisection needs a dozen.
    fn without_room(&self, size: &Resources) -> Option<u32> {
        self.unplaced
            .iter()
            .find(|(own, _)| own == size)
            .map(|&(_, count)| count)
            .filter(|&count| count > 0)
    }

    /// What all the pods and groups that wait under a queue ask for.
    fn demand_under(&self, queue: &Name) -> Resources {
        let (engine, queues) = (self.engine, self.engine.cluster().queues());
        let pods = waiting_pods(engine).into_iter().map(Subject::Pod);
        let all = pods.chain(waiting_groups(engine).map(Subject::Group));
        let is_under = |&other: &Subject| {
            queue_of_subject(engine, other).is_some_and(|own| queues.lineage(&own).contains(queue))
        };
        let mut demand = Resources::default();
        for other in all.filter(is_under) {
            demand += &asked_by(engine, other);
            *demand.entry(&GROUPS) += Amount::from(matches!(other, Subject::Group(_)));
        }
        demand
    }

    /// Fewer bundles. The largest kinds come last, and so are the ones that stay turned down.
    pub(super) fn counts(&self) -> Vec<Knob> {
        let Subject::Group(group) = self.subject else { return Vec::new() };
        let kinds =
            self.engine.cluster()[group].facts().kinds.iter().filter(|kind| kind.min_count > 1);
        let knobs = kinds.sorted_by_key(|kind| kind.min_count).map(|kind| {
            let from = kind.min_count.into();
            let change = Change::Count { group, kind: kind.name.clone(), from, to: from };
            let likely = self.without_room(kind.shape.size()).map_or(from, Amount::from);
            Knob::new(change, -1, likely.min(from - 1), from - 1)
        });
        knobs.collect()
    }

    /// More bundles for a member that finds its group full, the smallest kind first.
    pub(super) fn additions(&self) -> Vec<Knob> {
        let Some(id) = self.full_group() else { return Vec::new() };
        let (group, size) = (&self.engine.cluster()[id], asked_by(self.engine, self.subject));
        let waiting = self
            .engine
            .cluster()
            .member_classes(group)
            .map(|(.., class)| class.size() as Amount)
            .sum();
        let kinds = group.facts().kinds.iter().filter(|kind| kind.could_hold(&size));
        let knobs = kinds.sorted_by_key(|kind| kind.resources.bulk()).flat_map(|kind| {
            let from = kind.count.into();
            let change = Change::Count { group: id, kind: kind.name.clone(), from, to: from };
            // A group grows by all or nothing, so too many can fail where fewer do not.
            (1..=Amount::min(waiting, 4)).map(move |more| Knob::new(change.clone(), 1, more, more))
        });
        knobs.take(8).collect()
    }

    /// Smaller requests, for a pod or for each kind of a group that holds nothing.
    pub(super) fn requests(&self, is_round: bool) -> Vec<Knob> {
        let sizes: Vec<_> = match self.subject {
            Subject::Pod(id) => {
                let shape = self.engine.cluster().shape_of(id);
                shape.map(|own| (None, own.requested().without_pod_slots())).into_iter().collect()
            }
            Subject::Group(id) => {
                let group =
                    self.engine.cluster().group(id).filter(|group| group.admission().is_none());
                let kinds = group.into_iter().flat_map(|group| &group.facts().kinds);
                kinds.map(|kind| (Some(kind.name.clone()), kind.resources.positive())).collect()
            }
        };
        let knobs = sizes.iter().flat_map(|(kind, size)| {
            size.iter().map(move |(resource, from)| {
                let step =
                    if is_round { common_step(resource, [from]) } else { units(resource)[1] };
                let most = (from - 1) / step * step;
                let change = Change::Request {
                    kind: kind.clone(),
                    resource: resource.clone(),
                    from,
                    to: from,
                };
                Knob::new(change, -step, most, most)
            })
        });
        knobs.filter(|knob| knob.full > 0).collect()
    }
}
