//! The order of waiting work. Work that could not start sleeps until something comes free that it
//! could use, and then looks only there.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::ledger::Freed;
use super::lines::LineId;
use super::nodes::{NodeId, Nodes};
use super::queues::Queues;
use super::{GroupId, Name, Shape, Time, remove_from};

/// With more freed nodes than this, work looks everywhere.
const MOST_NODES_IN_SCOPE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Work {
    /// Equal pods, which are placed one at a time.
    Line(LineId),
    Group(GroupId),
}

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub urgency: Urgency,
    pub priority: Reverse<i32>,
    pub created: Time,
    pub id: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Repair,
    New,
}

/// Where awake work may find room that it has not tried.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    Everywhere,
    Nodes(SmallVec<[NodeId; 2]>),
}

/// A piece of work's place in the order, and what it needs.
pub struct Ticket {
    pub queue: Name,
    pub namespace: Name,
    pub rank: Rank,
    /// Room for any of these may help.
    pub shapes: SmallVec<[Shape; 1]>,
}

struct Entry {
    ticket: Ticket,
    /// None while it sleeps.
    scope: Option<Scope>,
    wants_quota: bool,
}

#[derive(Default)]
pub struct Waiting {
    entries: FxHashMap<Work, Entry>,
    awake: FxHashMap<Name, BTreeSet<(Rank, Work)>>,
    resting: BTreeSet<(Time, Work)>,
}

impl Waiting {
    /// Enters work, or enters it afresh, awake.
    pub fn enter(&mut self, work: Work, ticket: Ticket) {
        self.leave(work);
        self.awake.entry(ticket.queue).or_default().insert((ticket.rank, work));
        let entry = Entry { ticket, scope: Some(Scope::Everywhere), wants_quota: false };
        self.entries.insert(work, entry);
    }

    pub fn leave(&mut self, work: Work) {
        if let Some(Entry { ticket, .. }) = self.entries.remove(&work) {
            remove_from(&mut self.awake, &ticket.queue, &(ticket.rank, work));
        }
    }

    pub fn ticket(&self, work: Work) -> Option<&Ticket> {
        self.entries.get(&work).map(|entry| &entry.ticket)
    }

    /// None unless it is awake.
    pub fn scope(&self, work: Work) -> Option<&Scope> {
        self.entries.get(&work)?.scope.as_ref()
    }

    pub fn rerank(&mut self, work: Work, rank: Rank) {
        let Some(entry) = self.entries.get_mut(&work) else { return };
        if entry.scope.is_some() && entry.ticket.rank != rank {
            let awake = self.awake.entry(entry.ticket.queue).or_default();
            awake.remove(&(entry.ticket.rank, work));
            awake.insert((rank, work));
        }
        entry.ticket.rank = rank;
    }

    /// The awake work that goes first. Work whose freed room has been taken falls asleep again.
    pub fn next(&mut self, queues: &Queues, nodes: &Nodes) -> Option<Work> {
        loop {
            let heads =
                self.awake.iter().filter_map(|(&queue, works)| Some((queue, *works.first()?)));
            let (_, (_, work)) = heads.min_by_key(|&(queue, (rank, _))| {
                (rank.urgency, Reverse(queues.get(queue).priority), rank.created, rank.id)
            })?;
            let entry = &self.entries[&work];
            match &entry.scope {
                Some(Scope::Nodes(freed)) if !freed.iter().any(|&n| entry.could_use(n, nodes)) => {
                    self.sleep(work, entry.wants_quota);
                }
                _ => return Some(work),
            }
        }
    }

    pub fn has_awake(&self) -> bool {
        !self.awake.is_empty()
    }

    pub fn has_repair_awake(&self) -> bool {
        let mut heads = self.awake.values().filter_map(BTreeSet::first);
        heads.any(|(rank, _)| rank.urgency == Urgency::Repair)
    }

    /// Sleeps until room comes free that it could use or, if it wants that, some of its quota.
    pub fn sleep(&mut self, work: Work, wants_quota: bool) {
        if let Some(entry) = self.entries.get_mut(&work) {
            (entry.scope, entry.wants_quota) = (None, wants_quota);
            remove_from(&mut self.awake, &entry.ticket.queue, &(entry.ticket.rank, work));
        }
    }

    /// Sleeps, and wakes at this time whatever happens.
    pub fn rest(&mut self, work: Work, until: Time) {
        self.sleep(work, false);
        self.resting.insert((until, work));
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.resting.first().map(|rest| rest.0)
    }

    pub fn wake_rested(&mut self, now: Time) {
        while let Some(&(until, work)) = self.resting.first()
            && until <= now
        {
            self.resting.pop_first();
            self.wake(work);
        }
    }

    pub fn wake(&mut self, work: Work) {
        if let Some(entry) = self.entries.get_mut(&work) {
            entry.scope = Some(Scope::Everywhere);
            self.awake.entry(entry.ticket.queue).or_default().insert((entry.ticket.rank, work));
        }
    }

    pub fn wake_queue(&mut self, queue: Name) {
        self.wake_where(|entry| (entry.ticket.queue == queue).then_some(Scope::Everywhere));
    }

    pub fn wake_all_in(&mut self, namespace: Name) {
        self.wake_where(|entry| (entry.ticket.namespace == namespace).then_some(Scope::Everywhere));
    }

    pub fn wake_for(&mut self, freed: &Freed, nodes: &Nodes) {
        self.wake_where(|entry| {
            let has_quota = entry.wants_quota && freed.queues.contains(&entry.ticket.queue);
            if has_quota || freed.nodes.len() > MOST_NODES_IN_SCOPE {
                return Some(Scope::Everywhere);
            }
            let usable = freed.nodes.iter().copied().filter(|&node| entry.could_use(node, nodes));
            let usable: SmallVec<_> = usable.collect();
            (!usable.is_empty()).then_some(Scope::Nodes(usable))
        });
    }

    fn wake_where(&mut self, new_scope: impl Fn(&Entry) -> Option<Scope>) {
        for (&work, entry) in &mut self.entries {
            if entry.scope == Some(Scope::Everywhere) {
                continue;
            }
            let Some(new) = new_scope(entry) else { continue };
            self.awake.entry(entry.ticket.queue).or_default().insert((entry.ticket.rank, work));
            entry.scope = Some(match (entry.scope.take(), new) {
                (None, new) => new,
                (Some(Scope::Nodes(old)), Scope::Nodes(new)) if old.len() < MOST_NODES_IN_SCOPE => {
                    Scope::Nodes(old.into_iter().chain(new).collect())
                }
                _ => Scope::Everywhere,
            });
        }
    }
}

impl Entry {
    fn could_use(&self, node: NodeId, nodes: &Nodes) -> bool {
        self.ticket.shapes.iter().any(|shape| shape.fits_on(node, nodes))
    }
}
