//! Whose turn it is: a walk down the queue tree.

use std::cmp::Reverse;

use itertools::Itertools;

use super::book::Account;
use super::resources::Amount;
use super::tree::Lineage;
use super::waiting::{Age, Entry, Scope, Ticket, Turn, Urgency, Work};
use super::{Engine, Name, Resources};

/// The first awake work of a queue.
struct Head<'a> {
    /// From the root.
    path: Lineage,
    work: Work,
    entry: &'a Entry,
}

/// What lets work of one queue pass the earmark of a sibling's. Lower wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Precedence {
    borrows: bool,
    priority: Reverse<i32>,
}

/// Among sibling queues, lower goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    urgency: Urgency,
    precedence: Precedence,
    lacks_earmark: bool,
    weighted_share: Amount,
    age: Age,
}

impl Engine {
    pub(super) fn next_work(&mut self) -> Option<Work> {
        self.dismiss_idle_heads();
        let heads = self.waiting.awake_queues().filter_map(|queue| {
            let (work, entry) = self.waiting.awake_in(queue).next()?;
            let path = self.queues.lineage(queue).into_iter().rev().collect();
            Some(Head { path, work, entry })
        });
        let heads = heads.sorted_unstable_by(|a, b| a.path.cmp(&b.path)).collect_vec();
        self.first_of(&heads, 0).map(|head| head.work)
    }

    /// Work whose freed room has been taken falls asleep again, unless it has other business.
    fn dismiss_idle_heads(&mut self) {
        let is_idle = |&(work, entry): &(Work, &Entry)| {
            !(entry.sees_room(self.ledger.nodes())
                || self.sees_open_earmark(entry)
                || self.should_seek_victims(work, entry))
        };
        let queues = self.waiting.awake_queues();
        let idle = queues.flat_map(|queue| self.waiting.awake_in(queue).take_while(is_idle));
        for work in idle.map(|(work, _)| work).collect_vec() {
            self.waiting.sleep(work);
        }
    }

    /// The heads are in order of path, and their paths agree up to this depth.
    fn first_of<'h>(&self, heads: &'h [Head<'h>], depth: usize) -> Option<&'h Head<'h>> {
        if heads.len() == 1 || heads.first()?.path.len() == depth {
            return heads.first();
        }
        let siblings = heads.chunk_by(|a, b| a.path[depth] == b.path[depth]);
        let firsts = siblings.filter_map(|heads| self.first_of(heads, depth + 1));
        firsts.min_by_key(|head| self.position(head.path[depth], head.entry))
    }

    fn position(&self, queue: Name, entry: &Entry) -> Position {
        let rank = entry.ticket.rank;
        let share = self.partition_sought(entry).and_then(|name| {
            let capacity = &self.ledger.nodes().partitions().get(&name)?.capacity;
            Some(self.ledger.used(queue, Some(name)).dominant_share_of(capacity))
        });
        Position {
            urgency: rank.urgency,
            precedence: self.precedence(queue, &entry.ticket),
            lacks_earmark: rank.turn != Turn::Earmarked,
            weighted_share: share.unwrap_or(0) / Amount::from(self.queues.get(queue).weight.max(1)),
            age: rank.age,
        }
    }

    /// Where room has come free for it, or else where it looks first.
    fn partition_sought(&self, entry: &Entry) -> Option<Name> {
        let freed = match &entry.scope {
            Some(Scope::Nodes(freed)) => freed.first(),
            _ => None,
        };
        let freed = freed.and_then(|&node| self.ledger.nodes().get(node)?.partition());
        freed.or_else(|| self.partitions_for(&entry.ticket).next())
    }

    /// Those in which some part of the work could run.
    pub(super) fn partitions_for(&self, ticket: &Ticket) -> impl Iterator<Item = Name> {
        let nodes = self.ledger.nodes();
        let (allowed, _) = self.queues.partitions(ticket.queue, nodes);
        allowed
            .into_iter()
            .filter(|name| ticket.shapes.iter().any(|s| s.partitions(nodes).contains(name)))
    }

    fn precedence(&self, queue: Name, ticket: &Ticket) -> Precedence {
        let priority = Reverse(self.queues.get(queue).priority);
        Precedence { borrows: !self.is_guaranteed_by(queue, ticket), priority }
    }

    /// Whether waiting work is within the guarantee of its queue, or of this ancestor.
    pub(super) fn is_guaranteed_by(&self, queue: Name, ticket: &Ticket) -> bool {
        let facts = self.queues.get(queue);
        facts.quotas.iter().any(|quota| ticket.size.asks_for_any_of(&quota.guaranteed))
            && self.partitions_for(ticket).any(|partition| {
                facts.guarantees([(&partition, &ticket.size)], |p| self.staying(queue, p))
            })
    }

    /// What a queue uses in a partition, less what is leaving.
    pub(super) fn staying(&self, queue: Name, partition: Name) -> Resources {
        let (books, account) = (self.ledger.books(), Account::Queue(queue, Some(partition)));
        books.all.get(account).beyond(books.leaving.get(account))
    }

    /// Whether repair, a guarantee or a higher priority puts the one before the other. Shares and
    /// age do not count.
    pub(super) fn outranks(&self, one: &Ticket, other: &Ticket) -> bool {
        if one.rank.urgency != other.rank.urgency {
            return one.rank.urgency < other.rank.urgency;
        }
        if one.queue == other.queue {
            return one.rank.priority < other.rank.priority;
        }
        let where_they_part = |own: &Ticket, rival: &Ticket| {
            let branch = self.queues.tree().branch(own.queue, rival.queue);
            branch.last().map(|&queue| self.precedence(queue, own))
        };
        where_they_part(one, other).zip(where_they_part(other, one)).is_some_and(|(a, b)| a < b)
    }
}
