//! Places one pod that is outside any bundle: a lone pod, or a member that overflows.

use super::book::Book;
use super::choice::{Choice, Chooser};
use super::demand::{Demand, Placement, Spot};
use super::ledger::Holder;
use super::lines::LineId;
use super::nodes::NodeId;
use super::peers::Guests;
use super::search::{Failure, Steps};
use super::trial::{Horizon, Trial};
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

    pub(super) fn start_first_of(
        &mut self,
        line: LineId,
        demand: &Demand,
        placement: &Placement,
        reclaimed_for: Option<Name>,
    ) {
        let queue = demand.queue;
        let record = match demand.group {
            None => BindingRecord { queue, group: None, bundle: None, reclaimed_for },
            Some(group) => {
                BindingRecord { reclaimed_for, ..self.groups[&group].record(queue, None) }
            }
        };
        let first = self.first_pod_of(line).zip(placement.first());
        if !first
            .is_some_and(|(pod, spot)| self.plan(pod, self.ledger.nodes()[spot.node].name, record))
        {
            self.waiting.sleep(Work::Line(line));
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
        let (allowance, nobody) = (trial.allowance(demand.queue), Guests::default());
        let chooser = self.chooser(pod, trial, &nobody);
        let partitions = || allowance.partitions_for(pod.shape.size());
        let claimed = trial.own_claims.into_iter().flat_map(Book::nodes);
        let claimed =
            claimed.filter(|&node| partitions().any(|p| chooser.rate(node, p).is_some())).min();
        let node = claimed.or_else(|| {
            let mut best =
                partitions().filter_map(|partition| self.best_in(partition, line, &chooser, steps));
            if allowance.is_ranked { best.next() } else { best.min() }
                .map(|(_, choice)| choice.node)
        });
        Ok(vec![Spot { lot: 0, node: node.ok_or(Failure::Impossible)?, count: 1 }])
    }

    /// The node, if the line's first pod fits it and finds no less against it than against any other.
    pub(super) fn spot_if_unrivalled(
        &self,
        line: LineId,
        demand: &Demand,
        trial: &Trial,
        node: NodeId,
    ) -> Option<Spot> {
        let (pod, nobody) = (&self.pods[&self.first_pod_of(line)?].facts, Guests::default());
        let (chooser, partition) =
            (self.chooser(pod, trial, &nobody), trial.nodes()[node].partition()?);
        trial
            .allowance(demand.queue)
            .partitions_for(pod.shape.size())
            .find(|&allowed| allowed == partition)?;
        let own = chooser.rate(node, partition)?;
        let best = chooser.best_in(partition, &mut Steps::new(0));
        best.is_none_or(|best| own.drawbacks <= best.drawbacks).then_some(Spot {
            lot: 0,
            node,
            count: 1,
        })
    }

    pub(super) fn other_node_for(&self, id: PodId, candidates: &[&str]) -> Option<Name> {
        let pod = self.pods.get(&id).filter(|pod| pod.is_planned_and_unsent())?;
        let is_free = pod.facts.claims.is_empty() && pod.record()?.bundle.is_none();
        let (nodes, hold) =
            (self.ledger.nodes(), self.ledger.hold(Holder::Pod(id)).filter(|_| is_free)?);
        let (mut trial, nobody) = (self.trial(Horizon::Now), Guests::default());
        trial.fences = self.fences_of_all(hold.ending);
        trial.lift(Holder::Pod(id));
        let (chooser, partition) =
            (self.chooser(&pod.facts, &trial, &nobody), nodes[hold.node?].partition()?);
        let known = candidates.iter().filter_map(|name| nodes.find(name));
        Some(nodes[known.filter_map(|node| chooser.rate(node, partition)).min()?.node].name)
    }

    fn chooser<'a>(
        &'a self,
        pod: &'a PodFacts,
        trial: &'a Trial,
        nobody: &'a Guests,
    ) -> Chooser<'a> {
        let preference = pod.work.as_ref().map_or(&Preference::Pack, |work| &work.preference);
        Chooser {
            trial,
            shape: &pod.shape,
            judge: pod.shape.profile().map(|profile| trial.judge(profile, nobody)),
            siblings: preference.owner().and_then(|owner| self.roster.siblings.get(owner)),
            spreads: matches!(preference, Preference::Spread(_)),
        }
    }

    /// With whether it is far from the group that the pod overflows.
    fn best_in(
        &self,
        partition: Name,
        line: LineId,
        chooser: &Chooser,
        steps: &mut Steps,
    ) -> Option<(bool, Choice)> {
        if let LineId::Members { group, .. } = line {
            let beside_group = self.groups[&group].bundles.values().map(|bundle| bundle.node);
            if let Some(near) = beside_group.filter_map(|node| chooser.rate(node, partition)).min()
            {
                return Some((false, near));
            }
        }
        let far = match self.waiting.scope(Work::Line(line)) {
            Some(Scope::Nodes(freed)) => {
                freed.iter().filter_map(|&node| chooser.rate(node, partition)).min()
            }
            _ => chooser.best_in(partition, steps),
        };
        far.map(|choice| (true, choice))
    }
}
