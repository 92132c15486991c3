//! Places one pod that is outside any bundle: a lone pod, or a member that overflows.

use std::cmp::Reverse;

use itertools::Either;

use super::book::Book;
use super::demand::{Demand, Placement, Spot};
use super::lines::LineId;
use super::nodes::NodeId;
use super::resources::Bulk;
use super::search::{Failure, Steps};
use super::trial::Trial;
use super::turn::Options;
use super::waiting::{Scope, Work};
use super::{BindingRecord, Engine, Name, PodFacts, PodId, Preference};

/// What placing one pod counts as in a pass.
const STEPS_PER_POD: u64 = 100;

impl Engine {
    pub(super) fn options_of_line(&self, id: LineId) -> Option<Options> {
        let (line, ticket) = (self.lines.get(&id)?, self.waiting.ticket(Work::Line(id))?);
        let group = match id {
            LineId::Lone { .. } => None,
            LineId::Members { group, .. } => Some(group),
        };
        let demands = vec![Demand::for_pod(&line.shape, ticket.queue, group)];
        let is_admitted = self.queues.refusal(ticket.queue, ticket.namespace).is_none();
        is_admitted.then_some(Options { demands, seats: Vec::new() })
    }

    pub(super) fn start_first_of(&mut self, line: LineId, demand: &Demand, placement: &Placement) {
        let queue = demand.queue;
        let record = match demand.group {
            None => BindingRecord { queue, group: None, bundle: None },
            Some(group) => self.groups[&group].record(queue, None),
        };
        if let Some((pod, spot)) = self.first_pod_of(line).zip(placement.first()) {
            self.plan(pod, self.ledger.nodes()[spot.node].name, record);
        }
    }

    pub(super) fn first_pod_of(&self, line: LineId) -> Option<PodId> {
        self.lines.get(&line)?.pods().next()
    }

    pub(super) fn place_first_of(
        &self,
        line: LineId,
        demand: &Demand,
        trial: &Trial,
        steps: &mut Steps,
    ) -> Result<Placement, Failure> {
        steps.spent += STEPS_PER_POD;
        let pod = &self.pods[&self.first_pod_of(line).ok_or(Failure::Impossible)?].facts;
        let allowance = trial.allowance(demand.queue);
        let partitions = || allowance.partitions_for(pod.shape.size());
        let claimed = trial.own_claims.into_iter().flat_map(Book::nodes).find(|&node| {
            trial.fits(&pod.shape, node)
                && partitions().any(|p| trial.nodes()[node].partition() == Some(p))
        });
        let node = claimed.or_else(|| {
            let mut best =
                partitions().filter_map(|partition| self.best_in(partition, pod, line, trial));
            if allowance.is_ranked { best.next() } else { best.min() }.map(|choice| choice.node)
        });
        Ok(vec![Spot { lot: 0, node: node.ok_or(Failure::Impossible)?, count: 1 }])
    }

    fn best_in(
        &self,
        partition: Name,
        pod: &PodFacts,
        line: LineId,
        trial: &Trial,
    ) -> Option<Choice> {
        let nodes = self.ledger.nodes();
        let preference = pod.work.as_ref().map_or(&Preference::Pack, |work| &work.preference);
        let siblings = preference.owner().and_then(|owner| self.roster.siblings.get(owner));
        let wants_emptiest = matches!(preference, Preference::Spread(_));
        let rate = |node: NodeId, is_far: bool| {
            let fits = pod.shape.fits_on(node, nodes)
                && nodes[node].partition() == Some(partition)
                && trial.fits(&pod.shape, node);
            fits.then(|| {
                let bulk = nodes[node].free.bulk();
                Choice {
                    is_far,
                    siblings: siblings
                        .and_then(|on| on.get(&nodes[node].name))
                        .copied()
                        .unwrap_or(0),
                    room: if wants_emptiest {
                        Either::Left(Reverse(bulk))
                    } else {
                        Either::Right(bulk)
                    },
                    node,
                }
            })
        };

        if let LineId::Members { group, .. } = line {
            let beside_group = self.groups[&group].bundles.values().map(|bundle| bundle.node);
            if let Some(near) = beside_group.filter_map(|node| rate(node, false)).min() {
                return Some(near);
            }
        }
        if let Some(Scope::Nodes(freed)) = self.waiting.scope(Work::Line(line)) {
            return freed.iter().filter_map(|&node| rate(node, true)).min();
        }
        let open = nodes.roomier_than(partition, pod.shape.size().bulk());
        let by_room = if wants_emptiest { Either::Left(open.rev()) } else { Either::Right(open) };
        let mut best: Option<Choice> = None;
        for choice in by_room.filter_map(|node| rate(node, true)) {
            if choice.siblings == 0 {
                return Some(choice);
            }
            best = best.into_iter().chain([choice]).min();
        }
        best
    }
}

/// A node that fits. Lower is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Choice {
    /// From the group that the pod overflows.
    is_far: bool,
    siblings: u32,
    room: Either<Reverse<Bulk>, Bulk>,
    node: NodeId,
}
