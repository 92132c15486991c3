//! The work that waits, in its order within each queue. Work that could not start sleeps until
//! something comes free that it could use, and then looks only there.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::ledger::Stir;
use super::lines::LineId;
use super::nodes::{NodeId, Nodes};
use super::peers::Profile;
use super::trial::Trial;
use super::want::Want;
use super::{Ending, GroupId, Lifetime, Name, Resources, Shape, StageId, Time, remove_from};

/// With more freed nodes than this, they are not listed.
pub const MOST_NODES_IN_SCOPE: usize = 32;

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
    /// Room has come free on too many nodes to list.
    ManyNodes,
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
    pub wants: SmallVec<[Want; 1]>,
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
    /// No room helps until quota comes free.
    pub is_at_limit: bool,
    /// Of its pods that depend on other pods or on volumes.
    pub constraints: Vec<Profile>,
    /// It would fit but for an earmark.
    pub is_fenced: bool,
    /// It would not fit even if all room came free that ever will.
    pub is_hopeless: bool,
    /// The ledger's version when it last found no victims, and when it may look again.
    pub found_no_victims: Option<(u64, Time)>,
}

/// What some change concerns all work with, in whichever queue.
#[derive(Clone, Copy)]
pub enum Trait {
    Fenced,
    Hopeless,
    Constrained,
    Deferred,
}

/// Where an entry is listed.
#[derive(Default, PartialEq)]
struct Listing {
    awake: Option<Rank>,
    /// By [`Trait`].
    traits: [bool; 4],
}

#[derive(Clone, Default)]
pub struct Waiting {
    entries: FxHashMap<Work, Entry>,
    by_queue: FxHashMap<Name, BTreeSet<Work>>,
    awake: FxHashMap<Name, BTreeSet<(Rank, Work)>>,
    /// By [`Trait`].
    having: [FxHashSet<Work>; 4],
    /// Queues whose work has changed since this was last taken.
    changed: BTreeSet<Name>,
    alarms: BTreeSet<(Time, Work)>,
    alarm_times: FxHashMap<Work, Time>,
}

impl Scope {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Nodes(freed) if freed.is_empty())
    }

    pub fn helps_any(&self, wants: &[Want], trial: &Trial) -> bool {
        match self {
            Self::Everywhere => true,
            Self::ManyNodes => wants.iter().any(|want| want.may_be_met(trial)),
            Self::Nodes(freed) => wants.iter().any(|want| want.is_helped_by(freed, trial)),
        }
    }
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

impl Ticket {
    pub fn shapes(&self) -> impl Iterator<Item = &Shape> {
        self.wants.iter().map(|want| &want.shape)
    }

    pub fn could_run_in(&self, partition: Name, nodes: &Nodes) -> bool {
        self.shapes().any(|shape| shape.partitions(nodes).contains(&partition))
    }
}

impl Entry {
    /// Whether there is a point in looking for room.
    pub fn sees_room(&self, trial: &Trial) -> bool {
        self.scope.as_ref().is_some_and(|scope| scope.helps_any(&self.ticket.wants, trial))
    }

    /// The part of a scope that it has a use for.
    pub fn usable(&self, scope: &Scope, trial: &Trial) -> Option<Scope> {
        let fits = |node: &NodeId| self.ticket.shapes().any(|shape| trial.fits(shape, *node));
        scope.helps_any(&self.ticket.wants, trial).then(|| match scope {
            Scope::Nodes(freed) => Scope::Nodes(freed.iter().copied().filter(fits).collect()),
            wider => wider.clone(),
        })
    }

    /// Where room has come free for it.
    pub fn partition_offered(&self, nodes: &Nodes) -> Option<Name> {
        let Some(Scope::Nodes(freed)) = &self.scope else { return None };
        nodes.get(*freed.first()?)?.partition()
    }

    fn listing(&self) -> Listing {
        let Self { ticket: Ticket { rank, .. }, scope, memo } = self;
        let is_constrained = !memo.constraints.is_empty();
        Listing {
            awake: scope.as_ref().map(|_| *rank),
            traits: [memo.is_fenced, memo.is_hopeless, is_constrained, rank.turn > Turn::ByAge],
        }
    }
}

impl Waiting {
    /// Enters work, or enters it afresh, awake.
    pub fn enter(&mut self, work: Work, ticket: Ticket) {
        self.leave(work);
        self.by_queue.entry(ticket.queue).or_default().insert(work);
        let entry = Entry { ticket, scope: Some(Scope::Everywhere), memo: Memo::default() };
        self.relist(work, entry.ticket.queue, Listing::default(), entry.listing());
        self.entries.insert(work, entry);
    }

    pub fn leave(&mut self, work: Work) {
        if let Some(entry) = self.entries.remove(&work) {
            remove_from(&mut self.by_queue, &entry.ticket.queue, &work);
            self.relist(work, entry.ticket.queue, entry.listing(), Listing::default());
            self.clear_alarm(work);
        }
    }

    pub fn get(&self, work: Work) -> Option<&Entry> {
        self.entries.get(&work)
    }

    /// Those that have any.
    pub fn queues(&self) -> impl Iterator<Item = Name> {
        self.by_queue.keys().copied()
    }

    pub fn has_any_in(&self, queue: Name) -> bool {
        self.by_queue.contains_key(&queue)
    }

    pub fn entries_in(&self, queue: Name) -> impl Iterator<Item = (Work, &Entry)> {
        self.by_queue.get(&queue).into_iter().flatten().map(|&work| (work, &self.entries[&work]))
    }

    pub fn count(&self, with: Trait) -> usize {
        self.having[with as usize].len()
    }

    pub fn take_changed(&mut self) -> SmallVec<[Name; 4]> {
        std::iter::from_fn(|| self.changed.pop_first()).collect()
    }

    pub fn ticket(&self, work: Work) -> Option<&Ticket> {
        self.get(work).map(|entry| &entry.ticket)
    }

    /// None unless it is awake.
    pub fn scope(&self, work: Work) -> Option<&Scope> {
        self.get(work)?.scope.as_ref()
    }

    pub fn remember(&mut self, work: Work, change: impl FnOnce(&mut Memo)) {
        self.change(work, |entry| change(&mut entry.memo));
    }

    pub fn rerank(&mut self, work: Work, change: impl FnOnce(&mut Rank)) {
        self.change(work, |entry| change(&mut entry.ticket.rank));
    }

    /// A queue's work that is awake, in order.
    pub fn awake_in(&self, queue: Name) -> impl Iterator<Item = (Work, &Entry)> {
        self.awake.get(&queue).into_iter().flatten().map(|&(_, work)| (work, &self.entries[&work]))
    }

    pub fn has_awake(&self) -> bool {
        !self.awake.is_empty()
    }

    pub fn sleep(&mut self, work: Work) {
        self.change(work, |Entry { ticket, scope, .. }| {
            (ticket.rank.turn, *scope) = (ticket.rank.turn.min(Turn::ByAge), None);
        });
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

    /// Every queue counts as changed.
    pub fn wake_all(&mut self) {
        for work in self.entries.keys().copied().collect::<Vec<_>>() {
            self.wake(work);
        }
    }

    pub fn wake_namespace(&mut self, name: Name) {
        for queue in self.queues().collect::<Vec<_>>() {
            self.wake_in(queue, |own| (own.ticket.namespace == name).then_some(Scope::Everywhere));
        }
    }

    pub fn wake_fenced(&mut self) {
        self.those(Trait::Fenced).into_iter().for_each(|work| self.widen(work, Scope::Everywhere));
    }

    pub fn wake_stirred(&mut self, stir: &Stir) {
        for work in if stir.is_empty() { Vec::new() } else { self.those(Trait::Constrained) } {
            if self.entries[&work].memo.constraints.iter().any(|own| own.may_be_helped_by(stir)) {
                self.remember(work, |memo| memo.is_hopeless = false);
                self.widen(work, Scope::Everywhere);
            }
        }
    }

    pub fn wake_in(&mut self, queue: Name, new_scope: impl Fn(&Entry) -> Option<Scope>) {
        let entries =
            self.entries_in(queue).filter(|(_, own)| own.scope != Some(Scope::Everywhere));
        let woken = entries.filter_map(|(work, entry)| Some((work, new_scope(entry)?)));
        for (work, scope) in woken.collect::<Vec<_>>() {
            self.widen(work, scope);
        }
    }

    /// Gives it a turn, with no new room to look at.
    pub fn call(&mut self, work: Work) {
        self.widen(work, Scope::Nodes(SmallVec::new()));
    }

    /// The same for all in a queue that may hope for an earmark.
    pub fn call_candidates(&mut self, queue: Name) {
        self.wake_in(queue, |Entry { scope, memo, .. }| {
            (scope.is_none() && !memo.is_hopeless).then(|| Scope::Nodes(SmallVec::new()))
        });
    }

    /// Work that let shorter work go first goes by age again.
    pub fn end_deferrals(&mut self) {
        for work in self.those(Trait::Deferred) {
            self.rerank(work, |rank| rank.turn = Turn::ByAge);
        }
    }

    /// Calls the work that had given up hope. Returns whether there was any.
    pub fn renew_hope(&mut self) -> bool {
        let hopeless = self.those(Trait::Hopeless);
        for &work in &hopeless {
            self.remember(work, |memo| memo.is_hopeless = false);
            self.call(work);
        }
        !hopeless.is_empty()
    }

    fn those(&self, with: Trait) -> Vec<Work> {
        self.having[with as usize].iter().copied().collect()
    }

    fn widen(&mut self, work: Work, new: Scope) {
        self.change(work, |Entry { scope, .. }| {
            *scope = Some(match (scope.take(), new) {
                (None, new) => new,
                (Some(Scope::Nodes(old)), Scope::Nodes(new)) if old.len() < MOST_NODES_IN_SCOPE => {
                    Scope::Nodes(old.into_iter().chain(new).collect())
                }
                (Some(Scope::Everywhere), _) | (_, Scope::Everywhere) => Scope::Everywhere,
                _ => Scope::ManyNodes,
            });
        });
    }

    fn change(&mut self, work: Work, change: impl FnOnce(&mut Entry)) {
        let Some(entry) = self.entries.get_mut(&work) else { return };
        let before = entry.listing();
        change(entry);
        let (queue, after) = (entry.ticket.queue, entry.listing());
        self.relist(work, queue, before, after);
    }

    fn relist(&mut self, work: Work, queue: Name, before: Listing, after: Listing) {
        self.changed.insert(queue);
        if before.awake != after.awake {
            if let Some(rank) = after.awake {
                self.awake.entry(queue).or_default().insert((rank, work));
            }
            if let Some(rank) = before.awake {
                remove_from(&mut self.awake, &queue, &(rank, work));
            }
        }
        for (having, change) in
            self.having.iter_mut().zip(before.traits.into_iter().zip(after.traits))
        {
            match change {
                (false, true) => _ = having.insert(work),
                (true, false) => _ = having.remove(&work),
                _ => {}
            }
        }
    }
}
