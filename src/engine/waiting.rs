//! The work that waits, in its order within each queue. Work that could not start sleeps until
//! something comes free that it could use, and then looks only there.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::ledger::Freed;
use super::lines::LineId;
use super::nodes::{NodeId, Nodes};
use super::peers::Profile;
use super::{Ending, GroupId, Lifetime, Name, Resources, Shape, StageId, Time, remove_from};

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
    pub turn: Turn,
    pub age: Age,
    /// Of the pod or group.
    pub id: u64,
}

/// When it was created, and its id, which breaks ties. Older is less.
pub type Age = (Time, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Repair,
    New,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    Earmarked,
    ByAge,
    /// It would pass an earmark, which the shortest do first.
    Backfill(Ending),
}

/// Where awake work may find room that it has not tried.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    Everywhere,
    /// Empty if it is awake only to seek an earmark or victims.
    Nodes(SmallVec<[NodeId; 2]>),
}

/// A piece of work's place in the order, and what it needs.
#[derive(Clone)]
pub struct Ticket {
    pub queue: Name,
    pub namespace: Name,
    pub rank: Rank,
    /// Room for any of these may help.
    pub shapes: SmallVec<[Shape; 1]>,
    /// The least with which it would start.
    pub size: Resources,
    pub lifetime: Lifetime,
    pub may_preempt: bool,
    /// Of a task or a gang of tasks.
    pub stage: Option<StageId>,
    /// Its inputs are not complete.
    pub is_early: bool,
}

#[derive(Clone)]
pub struct Entry {
    pub ticket: Ticket,
    /// None while it sleeps.
    pub scope: Option<Scope>,
    pub memo: Memo,
}

/// What its turns have found out.
#[derive(Clone, Default)]
pub struct Memo {
    pub wants_quota: bool,
    /// Of its pods that depend on other pods or on volumes.
    pub constraints: Vec<Profile>,
    /// It would fit but for an earmark.
    pub is_fenced: bool,
    /// It would not fit even if all room came free that ever will.
    pub is_hopeless: bool,
    /// The ledger's version when it last found no victims, and when it may look again.
    pub found_no_victims: Option<(u64, Time)>,
}

#[derive(Clone, Default)]
pub struct Waiting {
    entries: FxHashMap<Work, Entry>,
    awake: FxHashMap<Name, BTreeSet<(Rank, Work)>>,
    alarms: BTreeSet<(Time, Work)>,
    alarm_times: FxHashMap<Work, Time>,
}

impl Rank {
    pub fn new(priority: i32, created: Time, id: u64) -> Self {
        Self {
            urgency: Urgency::New,
            priority: Reverse(priority),
            turn: Turn::ByAge,
            age: (created, id),
            id,
        }
    }
}

impl Entry {
    /// Whether there is a point in looking for room.
    pub fn sees_room(&self, nodes: &Nodes) -> bool {
        match &self.scope {
            Some(Scope::Nodes(freed)) => freed.iter().any(|&node| self.could_use(node, nodes)),
            scope => scope.is_some(),
        }
    }

    fn could_use(&self, node: NodeId, nodes: &Nodes) -> bool {
        self.ticket.shapes.iter().any(|shape| shape.fits_on(node, nodes))
    }
}

impl Waiting {
    /// Enters work, or enters it afresh, awake.
    pub fn enter(&mut self, work: Work, ticket: Ticket) {
        self.leave(work);
        self.awake.entry(ticket.queue).or_default().insert((ticket.rank, work));
        let entry = Entry { ticket, scope: Some(Scope::Everywhere), memo: Memo::default() };
        self.entries.insert(work, entry);
    }

    pub fn leave(&mut self, work: Work) {
        if let Some(Entry { ticket, .. }) = self.entries.remove(&work) {
            remove_from(&mut self.awake, &ticket.queue, &(ticket.rank, work));
            self.clear_alarm(work);
        }
    }

    pub fn get(&self, work: Work) -> Option<&Entry> {
        self.entries.get(&work)
    }

    pub fn entries(&self) -> impl Iterator<Item = (Work, &Entry)> {
        self.entries.iter().map(|(&work, entry)| (work, entry))
    }

    pub fn ticket(&self, work: Work) -> Option<&Ticket> {
        self.get(work).map(|entry| &entry.ticket)
    }

    /// None unless it is awake.
    pub fn scope(&self, work: Work) -> Option<&Scope> {
        self.get(work)?.scope.as_ref()
    }

    pub fn remember(&mut self, work: Work, change: impl FnOnce(&mut Memo)) {
        if let Some(entry) = self.entries.get_mut(&work) {
            change(&mut entry.memo);
        }
    }

    pub fn rerank(&mut self, work: Work, change: impl FnOnce(&mut Rank)) {
        let Some(Entry { ticket, scope, .. }) = self.entries.get_mut(&work) else { return };
        let before = ticket.rank;
        change(&mut ticket.rank);
        if scope.is_some() && ticket.rank != before {
            let awake = self.awake.entry(ticket.queue).or_default();
            awake.remove(&(before, work));
            awake.insert((ticket.rank, work));
        }
    }

    /// The queues with work that is awake.
    pub fn awake_queues(&self) -> impl Iterator<Item = Name> {
        self.awake.keys().copied()
    }

    /// A queue's work that is awake, in order.
    pub fn awake_in(&self, queue: Name) -> impl Iterator<Item = (Work, &Entry)> {
        self.awake.get(&queue).into_iter().flatten().map(|&(_, work)| (work, &self.entries[&work]))
    }

    pub fn has_awake(&self) -> bool {
        !self.awake.is_empty()
    }

    pub fn has_repair_awake(&self) -> bool {
        let mut heads = self.awake.values().filter_map(BTreeSet::first);
        heads.any(|(rank, _)| rank.urgency == Urgency::Repair)
    }

    pub fn sleep(&mut self, work: Work) {
        if let Some(Entry { ticket, scope, .. }) = self.entries.get_mut(&work) {
            remove_from(&mut self.awake, &ticket.queue, &(ticket.rank, work));
            ticket.rank.turn = ticket.rank.turn.min(Turn::ByAge);
            *scope = None;
        }
    }

    /// It wakes by this time, whatever happens.
    pub fn set_alarm(&mut self, work: Work, time: Time) {
        let time = self.clear_alarm(work).map_or(time, |earlier| earlier.min(time));
        self.alarms.insert((time, work));
        self.alarm_times.insert(work, time);
    }

    fn clear_alarm(&mut self, work: Work) -> Option<Time> {
        let time = self.alarm_times.remove(&work)?;
        self.alarms.remove(&(time, work));
        Some(time)
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.alarms.first().map(|alarm| alarm.0)
    }

    pub fn ring_alarms(&mut self, now: Time) {
        while let Some(&(time, work)) = self.alarms.first()
            && time <= now
        {
            self.clear_alarm(work);
            self.wake(work);
        }
    }

    /// Has it think again about everything.
    pub fn wake(&mut self, work: Work) {
        self.remember(work, |memo| (memo.is_hopeless, memo.found_no_victims) = (false, None));
        self.widen(work, Scope::Everywhere);
    }

    pub fn wake_all(&mut self) {
        for work in self.entries.keys().copied().collect::<Vec<_>>() {
            self.wake(work);
        }
    }

    pub fn wake_if(&mut self, wakes: impl Fn(&Entry) -> bool) {
        self.wake_where(|entry| wakes(entry).then_some(Scope::Everywhere));
    }

    /// Gives it a turn, with no new room to look at.
    pub fn call(&mut self, work: Work) {
        self.widen(work, Scope::Nodes(SmallVec::new()));
    }

    /// Gives all that may hope for an earmark a turn, in order of age.
    pub fn call_election(&mut self) {
        let deferred = self.entries().filter(|(_, entry)| entry.ticket.rank.turn > Turn::ByAge);
        for work in deferred.map(|(work, _)| work).collect::<Vec<_>>() {
            self.rerank(work, |rank| rank.turn = Turn::ByAge);
        }
        self.wake_where(|entry| {
            (entry.scope.is_none() && !entry.memo.is_hopeless)
                .then(|| Scope::Nodes(SmallVec::new()))
        });
    }

    /// Returns whether any work had given up hope.
    pub fn renew_hope(&mut self) -> bool {
        let memos = self.entries.values_mut().map(|entry| &mut entry.memo);
        memos.fold(false, |any, memo| std::mem::take(&mut memo.is_hopeless) | any)
    }

    pub fn wake_for(&mut self, freed: &Freed, nodes: &Nodes, has_quota: impl Fn(Name) -> bool) {
        if !freed.stir.is_empty() {
            let stirred = self.entries().filter(|(_, entry)| {
                entry.memo.constraints.iter().any(|own| own.may_be_helped_by(&freed.stir))
            });
            for work in stirred.map(|(work, _)| work).collect::<Vec<_>>() {
                self.remember(work, |memo| memo.is_hopeless = false);
                self.widen(work, Scope::Everywhere);
            }
        }
        self.wake_where(|entry| {
            let has_quota = entry.memo.wants_quota && has_quota(entry.ticket.queue);
            if has_quota || freed.nodes.len() > MOST_NODES_IN_SCOPE {
                return Some(Scope::Everywhere);
            }
            let usable = freed.nodes.iter().copied().filter(|&node| entry.could_use(node, nodes));
            let usable: SmallVec<_> = usable.collect();
            (!usable.is_empty()).then_some(Scope::Nodes(usable))
        });
    }

    fn wake_where(&mut self, new_scope: impl Fn(&Entry) -> Option<Scope>) {
        let entries = self.entries().filter(|(_, entry)| entry.scope != Some(Scope::Everywhere));
        let woken = entries.filter_map(|(work, entry)| Some((work, new_scope(entry)?)));
        for (work, scope) in woken.collect::<Vec<_>>() {
            self.widen(work, scope);
        }
    }

    fn widen(&mut self, work: Work, new: Scope) {
        let Some(Entry { ticket, scope, .. }) = self.entries.get_mut(&work) else { return };
        *scope = Some(match (scope.take(), new) {
            (None, new) => {
                self.awake.entry(ticket.queue).or_default().insert((ticket.rank, work));
                new
            }
            (Some(Scope::Nodes(old)), Scope::Nodes(new)) if old.len() < MOST_NODES_IN_SCOPE => {
                Scope::Nodes(old.into_iter().chain(new).collect())
            }
            _ => Scope::Everywhere,
        });
    }
}
