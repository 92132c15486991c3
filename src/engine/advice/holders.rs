//! Who has the room or the quota that work waits for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use super::Subject;
use crate::engine::book::Account;
use crate::engine::ledger::{Hold, Holder};
use crate::engine::resources::{Amount, Measure};
use crate::engine::waiting::Work;
use crate::engine::{Ending, Engine, Key, Name, Reason, Time};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occupant {
    Group(Key),
    Pod(Key),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Holding {
    pub occupant: Occupant,
    /// None for another scheduler's pod.
    pub queue: Option<Name>,
    /// None if it has an earmark, and holds nothing yet.
    pub amount: Option<Measure>,
    pub ends_by: Option<Time>,
}

impl Engine {
    /// The largest first.
    pub fn holdings_against(&self, subject: Subject, reason: &Reason) -> Vec<Holding> {
        let holds = self.ledger.holds();
        match reason.cause() {
            Reason::OverLimit { limit, asked, .. } if asked > limit => Vec::new(),
            Reason::Preempting => self.victims_of(subject).unwrap_or_default(),
            &Reason::OverLimit { queue, partition, resource, .. } => {
                let account = Account::Queue(queue, partition);
                self.sum_up(
                    holds.filter(|(_, hold)| self.ledger.accounts_of(hold).contains(&account)),
                    resource,
                )
            }
            Reason::Earmarked(_) => self.earmarks_against(subject),
            cause if cause.code() == "NoRoom" => {
                self.on_suitable_nodes(subject).unwrap_or_default()
            }
            _ => Vec::new(),
        }
    }

    /// What is leaving the nodes that are held for it, or its queue.
    fn victims_of(&self, subject: Subject) -> Option<Vec<Holding>> {
        let (work, _) = self.work_of(subject)?;
        let (ticket, nodes) =
            (self.waiting.ticket(work)?, self.claims.book_of(work)?.nodes().collect_vec());
        let leaving = self.ledger.holds().filter(|(_, hold)| {
            hold.ending == Ending::Leaving
                && (hold.queue == Some(ticket.queue)
                    || hold.node.is_some_and(|node| nodes.contains(&node)))
        });
        Some(self.sum_up(leaving, ticket.size.without_pod_slots().iter().next()?.0))
    }

    fn earmarks_against(&self, subject: Subject) -> Vec<Holding> {
        let Some((work, _)) = self.work_of(subject) else { return Vec::new() };
        let ahead = self.earmarks_near(work).filter(|&holder| !self.may_pass(work, holder));
        let holdings = ahead.filter_map(|holder| {
            let kind =
                if matches!(holder, Work::Group(_)) { Occupant::Group } else { Occupant::Pod };
            let queue = self.waiting.ticket(holder).map(|ticket| ticket.queue);
            Some(Holding {
                occupant: kind(self.key_of(holder, 0)?.clone()),
                queue,
                amount: None,
                ends_by: None,
            })
        });
        holdings.collect()
    }

    /// Of the resource that the most of those nodes are short of.
    fn on_suitable_nodes(&self, subject: Subject) -> Option<Vec<Holding>> {
        let (ticket, nodes) = (self.waiting.ticket(self.work_of(subject)?.0)?, self.ledger.nodes());
        let partitions = self.partitions_for(ticket).collect_vec();
        let suitable = nodes.live().filter(|&(id, _, facts)| {
            partitions.contains(&facts.partition)
                && ticket.shapes().any(|shape| {
                    shape.allows(id, nodes) && shape.size().fits_in(&facts.allocatable)
                })
        });
        let suitable = suitable.collect_vec();
        let shortages = suitable.iter().flat_map(|(_, node, _)| {
            ticket.shapes().filter_map(|shape| shape.size().short_in(&node.free))
        });
        let scarcest = shortages.counts().into_iter().max_by_key(|&(name, count)| (count, name));
        let resource = scarcest
            .map(|entry| entry.0)
            .or_else(|| ticket.size.without_pod_slots().iter().next().map(|e| e.0))?;
        let holders = suitable.iter().flat_map(|node| self.ledger.holders_on(node.0));
        Some(self.sum_up(
            holders.filter_map(|holder| Some((holder, self.ledger.hold(holder)?))),
            resource,
        ))
    }

    fn sum_up<'a>(
        &self,
        holds: impl Iterator<Item = (Holder, &'a Hold)>,
        resource: Name,
    ) -> Vec<Holding> {
        let mut sums: BTreeMap<Occupant, (Option<Name>, Amount, Ending)> = BTreeMap::new();
        for (holder, hold) in holds.filter(|(_, hold)| hold.room.get(resource) > 0) {
            let Some(occupant) = self.occupant(holder) else { continue };
            let (_, amount, ending) = sums.entry(occupant).or_insert((hold.queue, 0, hold.ending));
            (*amount, *ending) = (*amount + hold.room.get(resource), hold.ending.max(*ending));
        }
        let largest_first =
            sums.into_iter().sorted_by_key(|(_, (_, amount, ending))| (Reverse(*amount), *ending));
        let holdings = largest_first.map(|(occupant, (queue, amount, ending))| {
            let ends_by = if let Ending::At(time) = ending { Some(time) } else { None };
            Holding { occupant, queue, amount: Some(Measure(resource, amount)), ends_by }
        });
        holdings.collect()
    }

    fn occupant(&self, holder: Holder) -> Option<Occupant> {
        match holder {
            Holder::Bundle(group, _) | Holder::Tenure(group) => {
                Some(Occupant::Group(self.groups.get(&group)?.facts.key.clone()))
            }
            Holder::Pod(pod) => {
                let pod = self.pods.get(&pod)?;
                let group =
                    pod.standing.group.clone().filter(|key| self.group_ids.contains_key(key));
                Some(group.map_or_else(|| Occupant::Pod(pod.facts.key.clone()), Occupant::Group))
            }
            _ => None,
        }
    }
}
