//! Places one pod that is outside any bundle: a lone pod, or a member that overflows.

use std::cmp::Reverse;

use itertools::Either;

use super::lines::LineId;
use super::nodes::NodeId;
use super::queues::Allowance;
use super::resources::Bulk;
use super::waiting::{Scope, Work};
use super::{BindingRecord, Engine, Name, PodFacts, Preference};

/// What placing one pod counts as in a pass.
const STEPS_PER_POD: u64 = 100;

impl Engine {
    pub(super) fn place_first_of(&mut self, line: LineId) -> u64 {
        let work = Work::Line(line);
        let first = self.lines.get(&line).and_then(|line| line.pods().next());
        let (Some(pod), Some(ticket)) = (first, self.waiting.ticket(work)) else {
            self.waiting.leave(work);
            return 1;
        };
        let queue = ticket.queue;
        if self.queues.refusal(queue, ticket.namespace).is_some() {
            self.waiting.sleep(work, false);
            return 1;
        }
        let facts = &self.pods[&pod].facts;
        let allowance = self.queues.allowance(queue, &self.ledger);
        match self.choose_node(facts, line, &allowance) {
            Some(node) => {
                let record = match line {
                    LineId::Lone { .. } => BindingRecord { queue, group: None, bundle: None },
                    LineId::Members { group, .. } => self.groups[&group].record(queue, None),
                };
                self.plan(pod, self.ledger.nodes()[node].name, record);
            }
            None => {
                let size = facts.shape.size();
                let is_held_back = !size.within(&allowance.overall)
                    || allowance.partitions_for(size).count() < allowance.partitions.len();
                self.waiting.sleep(work, is_held_back);
            }
        }
        STEPS_PER_POD
    }

    fn choose_node(&self, pod: &PodFacts, line: LineId, allowance: &Allowance) -> Option<NodeId> {
        let partitions = allowance.partitions_for(pod.shape.size());
        let mut best = partitions.filter_map(|partition| self.best_in(partition, pod, line));
        if allowance.is_ranked { best.next() } else { best.min() }.map(|choice| choice.node)
    }

    fn best_in(&self, partition: Name, pod: &PodFacts, line: LineId) -> Option<Choice> {
        let nodes = self.ledger.nodes();
        let preference = pod.work.as_ref().map_or(&Preference::Pack, |work| &work.preference);
        let siblings = preference.owner().and_then(|owner| self.roster.siblings.get(owner));
        let wants_emptiest = matches!(preference, Preference::Spread(_));
        let rate = |node: NodeId, is_far: bool| {
            let fits = pod.shape.fits_on(node, nodes) && nodes[node].partition() == Some(partition);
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
