//! Where work stands among that of sibling queues.

use std::cmp::Reverse;

use super::book::Account;
use super::resources::Amount;
use super::waiting::{Age, Entry, Ticket, Turn, Urgency};
use super::{Engine, Name, Resources};

/// What lets work of one queue pass the earmark of a sibling's. Lower wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Precedence {
    pub borrows: bool,
    pub priority: Reverse<i32>,
}

/// Lower goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub urgency: Urgency,
    pub precedence: Precedence,
    pub lacks_earmark: bool,
    pub weighted_share: Amount,
    pub age: Age,
}

impl Engine {
    /// Of its queue, or of this ancestor. The share counts where room has come free for the work, or
    /// else where it looks first.
    pub(super) fn position(&self, queue: Name, entry: &Entry) -> Position {
        let (ticket, offered) = (&entry.ticket, entry.partition_offered(self.ledger.nodes()));
        let partition = offered.or_else(|| self.partitions_for(ticket).next());
        Position {
            urgency: ticket.rank.urgency,
            precedence: self.precedence(queue, ticket),
            lacks_earmark: ticket.rank.turn != Turn::Earmarked,
            weighted_share: self.weighted_share(queue, partition),
            age: ticket.rank.age,
        }
    }

    pub(super) fn weighted_share(&self, queue: Name, partition: Option<Name>) -> Amount {
        let share = partition.map_or(0, |name| {
            self.ledger.used(queue, partition).dominant_share_of(self.capacity_of(name))
        });
        share / Amount::from(self.queues.get(queue).weight.max(1))
    }

    /// Those in which some part of the work could run.
    pub(super) fn partitions_for(&self, ticket: &Ticket) -> impl Iterator<Item = Name> {
        let nodes = self.ledger.nodes();
        let (allowed, _) = self.queues.partitions(ticket.queue, nodes);
        allowed.into_iter().filter(|&name| ticket.could_run_in(name, nodes))
    }

    pub(super) fn precedence(&self, queue: Name, ticket: &Ticket) -> Precedence {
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
