//! A view of the ledger as it would be: later, without some holds, or behind earmarks' fences.
//! Placing, promising and preempting are all searches in a trial. It changes nothing.

use std::borrow::Cow;

use itertools::Either;

use super::allowance::Allowance;
use super::book::{Account, Book, NOTHING};
use super::ledger::{Holder, Ledger};
use super::nodes::{NodeId, Nodes};
use super::peers::{Domain, Mark};
use super::queues::Queues;
use super::resources::Bulk;
use super::storage::Storage;
use super::{Ending, Engine, Name, Resources, Shape, Time};

/// Which holds count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Horizon {
    Now,
    /// All but those that are leaving.
    Soon,
    /// Only those that never end.
    Eventually,
    /// None.
    Empty,
}

/// Keeps back as much as an earmark needs, beyond what comes free in time for it.
#[derive(Clone, Copy)]
pub struct Fence<'a> {
    pub needs: &'a Book,
    pub until: Time,
    pub binds_quota: bool,
}

#[derive(Clone)]
pub struct Trial<'a> {
    pub ledger: &'a Ledger,
    pub queues: &'a Queues,
    pub storage: &'a Storage,
    pub room: Horizon,
    pub quota: Horizon,
    pub fences: Vec<Fence<'a>>,
    /// Held for the very work that is tried.
    pub own_claims: Option<&'a Book>,
    /// Holds that last for as long as the work that is tried.
    pub kept: Book,
    /// By work that is about to start.
    pub taken: Book,
    lifted: Book,
}

impl Engine {
    pub(super) fn trial(&self, horizon: Horizon) -> Trial<'_> {
        Trial::new(&self.ledger, &self.queues, &self.storage, horizon)
    }
}

impl<'a> Trial<'a> {
    pub fn new(
        ledger: &'a Ledger,
        queues: &'a Queues,
        storage: &'a Storage,
        horizon: Horizon,
    ) -> Self {
        Self {
            ledger,
            queues,
            storage,
            room: horizon,
            quota: horizon,
            fences: Vec::new(),
            own_claims: None,
            kept: Book::default(),
            taken: Book::default(),
            lifted: Book::default(),
        }
    }

    pub fn nodes(&self) -> &'a Nodes {
        self.ledger.nodes()
    }

    pub fn lift(&mut self, holder: Holder) {
        if let Some(hold) = self.ledger.hold(holder) {
            self.ledger.post(hold, &mut self.lifted);
        }
    }

    pub fn put_back(&mut self, holder: Holder) {
        if let Some(hold) = self.ledger.hold(holder) {
            self.ledger.unpost(hold, &mut self.lifted);
        }
    }

    /// How many pods wear a mark in a domain, with those for which others have claimed room.
    pub fn wearers(&self, mark: Mark, domain: Domain) -> i32 {
        let (books, count) = (self.ledger.books(), |book: &Book| book.count(mark, domain));
        match self.room {
            Horizon::Empty => 0,
            Horizon::Eventually => count(&books.lasting) + count(&self.kept),
            Horizon::Now | Horizon::Soon => {
                self.staying(mark, domain) + count(&self.taken) - self.own_claims.map_or(0, count)
            }
        }
    }

    /// Those that have their node. At a later horizon, the ones that are there now may still be.
    pub fn certain_wearers(&self, mark: Mark, domain: Domain) -> i32 {
        (self.staying(mark, domain) - self.ledger.books().claimed.count(mark, domain)).max(0)
    }

    fn staying(&self, mark: Mark, domain: Domain) -> i32 {
        let (books, count) = (self.ledger.books(), |book: &Book| book.count(mark, domain));
        let leaving = if self.room == Horizon::Now { 0 } else { count(&books.leaving) };
        count(&books.all) - leaving - count(&self.lifted)
    }

    /// A node's room, or a queue's limit.
    pub fn capacity(&self, account: Account) -> &'a Resources {
        match account {
            Account::Node(node) => {
                let facts = self.nodes().get(node).and_then(|node| node.facts.as_ref());
                facts.map_or(&NOTHING, |facts| &facts.allocatable)
            }
            Account::Queue(queue, partition) => self.queues.get(queue).limit_in(partition),
        }
    }

    /// What is left of an account, for each resource that its capacity names.
    pub fn spare(&self, account: Account) -> Resources {
        let (capacity, books) = (self.capacity(account), self.ledger.books());
        let horizon = if matches!(account, Account::Node(_)) { self.room } else { self.quota };
        let mut spare = match horizon {
            _ if capacity.is_empty() => return Resources::default(),
            Horizon::Empty => return capacity.clone(),
            Horizon::Eventually => {
                capacity.left_after(books.lasting.get(account)).left_after(self.kept.get(account))
            }
            Horizon::Now | Horizon::Soon => {
                let mut spare = capacity.left_after(books.all.get(account));
                if horizon == Horizon::Soon {
                    spare.top_up(books.leaving.get(account));
                }
                for fence in &self.fences {
                    spare.set_aside(&self.fenced(fence, account, horizon));
                }
                spare.top_up(self.lifted.get(account));
                spare.top_up(self.own_claims.map_or(&NOTHING, |claims| claims.get(account)));
                spare
            }
        };
        if !self.taken.is_empty() {
            spare = spare.left_after(self.taken.get(account));
        }
        spare
    }

    fn fenced(&self, fence: &Fence, account: Account, horizon: Horizon) -> Resources {
        let mut needs = fence.needs.get(account).clone();
        if needs.is_empty() || (!fence.binds_quota && matches!(account, Account::Queue(..))) {
            return Resources::default();
        }
        for hold in self.ledger.ending_in(account, Ending::At(fence.until)) {
            if horizon == Horizon::Now || hold.ending != Ending::Leaving {
                needs -= &*hold.room;
            }
        }
        needs.positive()
    }

    /// The part of `asked` that an account cannot give.
    pub fn lacks(&self, account: Account, asked: &Resources) -> Resources {
        let spare = self.spare(account);
        match account {
            Account::Node(_) => asked.beyond(&spare),
            Account::Queue(..) => {
                asked.filter(|name, _| spare.named(name).is_some()).beyond(&spare)
            }
        }
    }

    pub fn covers(&self, needs: &Book) -> bool {
        needs.iter().all(|(account, asked)| self.lacks(account, asked).is_empty())
    }

    /// The node must exist.
    pub fn room_on(&self, node: NodeId) -> Cow<'a, Resources> {
        let is_as_it_is = self.room == Horizon::Now
            && self.own_claims.is_none()
            && self.lifted.is_empty()
            && self.taken.is_empty()
            && !self.is_fenced(node);
        if is_as_it_is {
            Cow::Borrowed(&self.nodes()[node].free)
        } else {
            Cow::Owned(self.spare(Account::Node(node)))
        }
    }

    pub fn is_fenced(&self, node: NodeId) -> bool {
        self.fences.iter().any(|fence| !fence.needs.get(Account::Node(node)).is_empty())
    }

    pub fn fits(&self, shape: &Shape, node: NodeId) -> bool {
        self.nodes().get(node).is_some()
            && shape.size().fits_in(&self.room_on(node))
            && shape.allows(node, self.nodes())
    }

    /// The nodes of a partition that may have room for something of this bulk, each once. Those that
    /// have it now come first, from the fullest.
    pub fn candidates(&self, partition: Name, bulk: Bulk) -> impl Iterator<Item = NodeId> {
        let nodes = self.nodes();
        if matches!(self.room, Horizon::Eventually | Horizon::Empty) {
            let all = nodes.partitions().get(&partition).into_iter().flat_map(|p| &p.nodes);
            return Either::Left(all.copied());
        }
        let leaving = (self.room == Horizon::Soon).then_some(&self.ledger.books().leaving);
        let books = [Some(&self.lifted), self.own_claims, leaving].into_iter().flatten();
        let mut cleared: Vec<_> = books.flat_map(Book::nodes).collect();
        cleared.retain(|&node| {
            nodes[node].partition() == Some(partition) && !nodes[node].is_roomier_than(bulk)
        });
        cleared.sort_unstable();
        cleared.dedup();
        Either::Right(nodes.roomier_than(partition, bulk).chain(cleared))
    }

    pub fn allowance(&self, queue: Name) -> Allowance {
        let (partitions, is_ranked) = self.queues.partitions(queue, self.nodes());
        let partitions = partitions.into_iter().map(|p| (p, self.quota_left(queue, Some(p))));
        Allowance {
            overall: self.quota_left(queue, None),
            partitions: partitions.collect(),
            is_ranked,
        }
    }

    /// What the tightest limits in a queue's lineage leave.
    pub fn quota_left(&self, queue: Name, partition: Option<Name>) -> Resources {
        let mut left = Resources::default();
        for queue in self.queues.limiting(queue) {
            left.tighten(&self.spare(Account::Queue(queue, partition)));
        }
        left
    }
}
