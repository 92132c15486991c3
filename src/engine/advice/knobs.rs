//! The numbers that could be changed for a piece of work, each in steps.

use itertools::Itertools;

use super::{Advisor, Change, Subject};
use crate::engine::resources::{Amount, CPU, GROUPS, PODS};
use crate::engine::{Name, Resources};

#[derive(Clone)]
pub struct Knob {
    /// With `to` where it stands now.
    change: Change,
    /// Negative if it is turned down.
    step: Amount,
    likely: u64,
    full: u64,
}

impl Knob {
    /// `likely` and `full` are distances from where it stands.
    fn new(change: Change, step: Amount, likely: Amount, full: Amount) -> Self {
        let turns = |distance: Amount| {
            let steps = distance.max(0).unsigned_abs().div_ceil(step.unsigned_abs());
            steps.try_into().unwrap_or(u64::MAX)
        };
        Self { change, step, likely: turns(likely), full: turns(full) }
    }

    /// None for no turn.
    pub fn at(&self, turns: u64) -> Option<Change> {
        let mut change = self.change.clone();
        if let Change::Limit { to, .. } | Change::Count { to, .. } | Change::Request { to, .. } =
            &mut change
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
fn units(resource: Name) -> [Amount; 2] {
    match resource.as_str() {
        _ if resource == *CPU => [1000, 1],
        _ if resource == *PODS || resource == *GROUPS || resource.contains('/') => [1, 1],
        _ => [1 << 30, 1 << 20],
    }
}

/// The roundest step that reaches all of these amounts.
fn common_step(resource: Name, amounts: impl IntoIterator<Item = Amount>) -> Amount {
    fn gcd(a: Amount, b: Amount) -> Amount {
        if b == 0 { a.abs() } else { gcd(b, a % b) }
    }
    amounts.into_iter().fold(units(resource)[0], gcd)
}

impl Advisor<'_> {
    /// Every limit on something that it asks for. In full, there is quota for all that waits under it.
    pub(super) fn limits(&self) -> Vec<Knob> {
        let (engine, mut asked) = (self.engine, self.engine.asked_by(self.subject));
        *asked.entry(*GROUPS) = matches!(self.subject, Subject::Group(_)).into();
        let limiting = engine
            .queue_of_subject(self.subject)
            .into_iter()
            .flat_map(|own| engine.queues.limiting(own));
        let knobs = limiting.flat_map(|queue| {
            let (facts, demand) = (engine.queues.get(queue), self.demand_under(queue));
            let places = facts.quotas.iter().map(|quota| Some(quota.partition)).chain([None]);
            let limits = places
                .flat_map(|place| facts.limit_in(place).iter().map(move |limit| (place, limit)));
            let binding = limits.filter(|(_, (resource, _))| asked.get(*resource) > 0);
            let knobs = binding.map(|(partition, (resource, from))| {
                let [used, own, all] = [engine.ledger.used(queue, partition), &asked, &demand]
                    .map(|r| r.get(resource));
                let change = Change::Limit { queue, partition, resource, from, to: from };
                Knob::new(
                    change,
                    common_step(resource, [from, used, own]),
                    used + own - from,
                    used + own + all - from,
                )
            });
            knobs.collect_vec()
        });
        knobs.filter(|knob| knob.full > 0).collect()
    }

    fn demand_under(&self, queue: Name) -> Resources {
        let engine = self.engine;
        let pods = engine.waiting_pods().into_iter().map(Subject::Pod);
        let all = pods.chain(engine.waiting_groups().map(Subject::Group)).filter(|&other| {
            engine
                .queue_of_subject(other)
                .is_some_and(|own| engine.queues.lineage(own).contains(&queue))
        });
        let mut demand = Resources::default();
        for other in all {
            demand += &engine.asked_by(other);
            *demand.entry(*GROUPS) += Amount::from(matches!(other, Subject::Group(_)));
        }
        demand
    }

    /// Fewer bundles. The largest kinds come last, and so are the ones that stay turned down.
    pub(super) fn counts(&self) -> Vec<Knob> {
        let Subject::Group(group) = self.subject else { return Vec::new() };
        let kinds = self.engine.groups[&group].facts.kinds.iter().filter(|kind| kind.min_count > 1);
        let knobs = kinds.sorted_by_key(|kind| kind.min_count).map(|kind| {
            let from = kind.min_count.into();
            Knob::new(
                Change::Count { group, kind: kind.name.clone(), from, to: from },
                -1,
                from - 1,
                from - 1,
            )
        });
        knobs.collect()
    }

    /// More bundles for a member that finds its group full, the smallest kind first.
    pub(super) fn additions(&self) -> Vec<Knob> {
        let Some(id) = self.full_group() else { return Vec::new() };
        let (group, size) = (&self.engine.groups[&id], self.engine.asked_by(self.subject));
        let waiting =
            self.engine.member_lines(group).map(|(.., line)| line.ranks.len() as Amount).sum();
        let kinds = group.facts.kinds.iter().filter(|kind| kind.could_hold(&size));
        let knobs = kinds.sorted_by_key(|kind| kind.resources.bulk()).flat_map(|kind| {
            let from = kind.count.into();
            let change = Change::Count { group: id, kind: kind.name.clone(), from, to: from };
            // A group grows by all or nothing, so too many can fail where fewer do not.
            (1..=Amount::min(waiting, 4)).map(move |more| Knob::new(change.clone(), 1, more, more))
        });
        knobs.take(8).collect()
    }

    pub(super) fn requests(&self, is_round: bool) -> Vec<Knob> {
        let sizes = match self.subject {
            Subject::Pod(_) => vec![(None, self.engine.asked_by(self.subject).without_pod_slots())],
            Subject::Group(id) => {
                let group = Some(&self.engine.groups[&id]).filter(|group| group.tenure.is_none());
                let kinds = group.into_iter().flat_map(|group| &group.facts.kinds);
                kinds.map(|kind| (Some(kind.name.clone()), kind.resources.positive())).collect()
            }
        };
        let knobs = sizes.iter().flat_map(|(kind, size)| {
            size.iter().map(move |(resource, from)| {
                let step =
                    if is_round { common_step(resource, [from]) } else { units(resource)[1] };
                let most = (from - 1) / step * step;
                Knob::new(
                    Change::Request { kind: kind.clone(), resource, from, to: from },
                    -step,
                    most,
                    most,
                )
            })
        });
        knobs.filter(|knob| knob.full > 0).collect()
    }
}
