//! When a task ends, its job keeps the slot for a moment, for a next task of the same size.

use std::collections::BTreeMap;
use std::mem::take;
use std::rc::Rc;
use std::time::Duration;

use itertools::Itertools;

use super::StageId;
use crate::engine::ledger::{Hold, Holder};
use crate::engine::lines::LineId;
use crate::engine::nodes::NodeId;
use crate::engine::pods::Pod;
use crate::engine::standing::At;
use crate::engine::trial::Horizon;
use crate::engine::waiting::{Ticket, Work};
use crate::engine::{Ending, Engine, Name, Resources, Time};

const KEPT_FOR: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Slots {
    /// Since the last pass.
    left: Vec<Slot>,
    /// By serial, each with the time until which it is kept.
    kept: BTreeMap<u64, (Slot, Time)>,
    made: u64,
}

#[derive(Clone)]
struct Slot {
    stage: StageId,
    queue: Name,
    priority: i32,
    node: Name,
    size: Rc<Resources>,
}

impl Slots {
    /// For a pod that has ended or is gone.
    pub fn note_end(&mut self, pod: &Pod) {
        let At::Node { node, seat: None, ending, .. } = pod.standing.at else { return };
        if let (Some((stage, _)), Some(queue), Some(work)) =
            (pod.facts.task(), pod.standing.queue, &pod.facts.work)
            && ending != Ending::Leaving
            && pod.facts.node.is_some()
            && pod.standing.group.is_none()
        {
            self.left.push(Slot {
                stage,
                queue,
                priority: work.priority,
                node,
                size: pod.facts.shape.shared_size(),
            });
        }
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.kept.values().next().map(|(_, until)| *until)
    }

    pub fn holders(&self) -> impl Iterator<Item = Holder> {
        self.kept.keys().map(|&serial| Holder::Slot(serial))
    }
}

impl Slot {
    fn is_for(&self, ticket: &Ticket) -> bool {
        ticket.stage.is_some_and(|stage| stage.job == self.stage.job)
            && (ticket.queue, &ticket.size) == (self.queue, &*self.size)
    }
}

impl Engine {
    /// For before anything else is given room.
    pub(in crate::engine) fn pass_on_slots(&mut self) {
        for slot in take(&mut self.slots.left) {
            let (rivals, nodes) = (self.queues_with_rights(), self.ledger.nodes());
            let node = nodes.find(&slot.node).filter(|&node| slot.size.fits_in(&nodes[node].free));
            if let Some(node) = node.filter(|&node| !self.is_spoken_for(&slot, node, rivals)) {
                let hold = Hold {
                    node: Some(node),
                    room: slot.size.clone(),
                    queue: Some(slot.queue),
                    ending: Ending::Unknown,
                    profiles: Box::default(),
                };
                self.slots.made += 1;
                self.ledger.take(Holder::Slot(self.slots.made), hold);
                self.slots.kept.insert(self.slots.made, (slot, self.now + KEPT_FOR));
            }
        }
        for (serial, (slot, until)) in self.slots.kept.clone() {
            self.order_tasks();
            let upcoming = self
                .jobs
                .stage(slot.stage)
                .and_then(|stage| stage.upcoming)
                .filter(|_| self.now < until);
            let heirs = self.heirs_of(&slot, upcoming);
            if heirs.is_empty() && upcoming.is_some() {
                continue;
            }
            self.release_slot(serial);
            heirs.into_iter().find(|&line| self.start_in_slot(line, slot.node));
        }
    }

    /// A slot yields to an earmark that could use it, and to work that has a right to room.
    fn is_spoken_for(&self, slot: &Slot, node: NodeId, queues: Vec<Name>) -> bool {
        let (nodes, lineage) = (self.ledger.nodes(), self.queues.lineage(slot.queue));
        let is_rival =
            |work: Work| self.waiting.ticket(work).is_some_and(|ticket| !slot.is_for(ticket));
        let mut earmarks = self.earmarks.by_work.iter().filter(|(work, _)| is_rival(**work));
        let queues = queues.into_iter().filter(|&queue| queue != slot.queue).chain([slot.queue]);
        let mut rivals = queues.flat_map(|queue| self.waiting.entries_in(queue));
        earmarks.any(|(_, earmark)| {
            earmark.queues.iter().any(|queue| lineage.contains(queue))
                || (earmark.has_nodes()
                    && earmark.demand.lots.iter().any(|lot| lot.allows(node, nodes)))
        }) || rivals
            .any(|(_, entry)| !entry.memo.is_hopeless && self.goes_before(&entry.ticket, slot))
    }

    fn goes_before(&self, ticket: &Ticket, slot: &Slot) -> bool {
        if ticket.queue == slot.queue {
            return ticket.rank.priority.0 > slot.priority;
        }
        let branch = self.queues.tree().branch(ticket.queue, slot.queue);
        branch.iter().any(|&queue| self.is_guaranteed_by(queue, ticket))
    }

    /// For work that could not start. Returns whether that freed any room.
    pub(in crate::engine) fn take_slots_for(&mut self, work: Work) -> bool {
        let Some(entry) = self.waiting.get(work).filter(|_| !self.slots.kept.is_empty()) else {
            return false;
        };
        // Nobody is evicted while a slot stands empty.
        let would_preempt = self.should_seek_victims(work, entry);
        let yielding = self.slots.kept.iter().filter(|(_, (slot, _))| {
            self.goes_before(&entry.ticket, slot) || (would_preempt && !slot.is_for(&entry.ticket))
        });
        let serials = yielding.map(|(&serial, _)| serial).collect_vec();
        serials.iter().for_each(|&serial| self.release_slot(serial));
        !serials.is_empty()
    }

    /// In order. A task is passed over for one with a longer path that is about to come.
    fn heirs_of(&self, slot: &Slot, upcoming: Option<Duration>) -> Vec<LineId> {
        let lines = self.jobs.lines.get(&slot.stage.job).into_iter().flatten();
        let heirs = lines.filter_map(|&line| {
            let ticket =
                self.waiting.ticket(Work::Line(line)).filter(|ticket| slot.is_for(ticket))?;
            (Some(self.jobs.stage(ticket.stage?)?.path) >= upcoming).then_some((ticket.rank, line))
        });
        heirs.sorted_unstable().map(|(_, line)| line).collect()
    }

    /// Only if no other node suits the task better.
    fn start_in_slot(&mut self, line: LineId, node: Name) -> bool {
        let Some(demand) =
            self.options_of_line(line).and_then(|options| options.demands.into_iter().next())
        else {
            return false;
        };
        let trial = self.trial(Horizon::Now);
        let spot = self
            .ledger
            .nodes()
            .find(&node)
            .and_then(|node| self.spot_if_unrivalled(line, &demand, &trial, node));
        let Some(spot) = spot.filter(|_| !self.claims.has_any(Work::Line(line))) else {
            return false;
        };
        self.start_first_of(line, &demand, &vec![spot], None);
        true
    }

    fn release_slot(&mut self, serial: u64) {
        self.slots.kept.remove(&serial);
        self.chores
            .nodes_to_check
            .extend(self.ledger.release(Holder::Slot(serial)).and_then(|hold| hold.node));
    }
}
