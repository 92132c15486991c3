//! The smallest changes that would start waiting work now. Each is tried on a copy of the engine, with
//! all the other waiting work, so one that merely lets somebody else start is not offered.

mod change;
mod holders;
mod knobs;

use std::time::Duration;

use itertools::Itertools;

pub use change::Change;
pub use holders::{Holding, Occupant};
use knobs::Knob;

use super::lines::LineId;
use super::standing::At;
use super::waiting::Work;
use super::{Decision, Engine, GroupId, Name, PodId, Resources, Shapes, Time};
use crate::api::Overflow;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Group(GroupId),
    Pod(PodId),
}

/// Changes that start the work together.
#[derive(Clone, Debug, PartialEq)]
pub struct Remedy {
    pub changes: Vec<Change>,
    /// It would start once others have been evicted for it.
    pub preempts: bool,
}

pub struct Advisor<'a> {
    engine: &'a Engine,
    shapes: &'a mut Shapes,
    subject: Subject,
    /// Its spec can be edited in place. Otherwise it is submitted anew, and goes to the back of the line.
    is_editable: bool,
}

impl Engine {
    /// Decides all that there is to decide, as if every write were answered at once.
    pub fn settle(&mut self, now: Time) {
        loop {
            self.decide(now);
            for decision in self.take_decisions() {
                if let Decision::GroupChanged(group) = decision {
                    self.status_recorded(group);
                }
            }
            self.renew_promises();
            if !self.forgive_failures() && !self.is_busy() {
                return;
            }
        }
    }

    /// What really waits: a member's group, until that is reserved.
    pub fn waiter(&self, pod: PodId) -> Subject {
        match self.pods.get(&pod).map(|pod| &pod.standing.at) {
            Some(&At::Line(LineId::Members { group, .. })) if !self.groups[&group].is_open() => {
                Subject::Group(group)
            }
            _ => Subject::Pod(pod),
        }
    }

    /// A whole group's first waiting member.
    pub fn first_waiting_member(&self, id: GroupId) -> Option<PodId> {
        let group = self.groups.get(&id).filter(|group| group.is_whole())?;
        self.member_lines(group)
            .filter_map(|(.., line)| line.ranks.first())
            .min()
            .map(|rank| PodId(rank.id))
    }

    /// Its place among the waiting work, with the id that it has there.
    pub(super) fn work_of(&self, subject: Subject) -> Option<(Work, u64)> {
        match subject {
            Subject::Group(id) => Some((Work::Group(id), id.0)),
            Subject::Pod(id) => match self.pods.get(&id)?.standing.at {
                At::Line(line) => Some((Work::Line(line), id.0)),
                _ => None,
            },
        }
    }

    pub fn queue_of_subject(&self, subject: Subject) -> Option<Name> {
        match subject {
            Subject::Group(id) => self.queue_of_group(id),
            Subject::Pod(id) => self.queue_and_birth(id).map(|(queue, _)| queue),
        }
    }

    /// The least that it would start with.
    pub fn asked_by(&self, subject: Subject) -> Resources {
        match subject {
            Subject::Pod(id) => {
                self.shape_of(id).map(|shape| shape.size().clone()).unwrap_or_default()
            }
            Subject::Group(id) => {
                self.waiting.ticket(Work::Group(id)).map(|own| own.size.clone()).unwrap_or_default()
            }
        }
    }

    /// Whether it has its room, and if so whether others must leave that first.
    fn imminent_start(&self, subject: Subject) -> Option<bool> {
        let (has_room, claimed) = match subject {
            Subject::Group(id) => {
                (self.groups.get(&id)?.is_whole(), self.claims.has_any(Work::Group(id)))
            }
            Subject::Pod(id) => match self.pods.get(&id)?.standing.at {
                At::Line(line) => {
                    let claims = self.claims.count(Work::Line(line));
                    (false, self.lines[&line].pods().take(claims).contains(&id))
                }
                At::Aside(_) => (false, false),
                At::Node { .. } => (true, false),
            },
        };
        (has_room || claimed).then_some(!has_room)
    }
}

impl<'a> Advisor<'a> {
    /// The engine must have [settled](Engine::settle).
    pub fn new(
        engine: &'a Engine,
        shapes: &'a mut Shapes,
        subject: Subject,
        is_editable: bool,
    ) -> Self {
        Self { engine, shapes, subject, is_editable }
    }

    pub fn remedies(&mut self) -> Vec<Remedy> {
        if self.engine.imminent_start(self.subject).is_some() {
            return Vec::new();
        }
        let fewer = self.least_turn(&self.counts());
        let smaller = fewer.is_none().then(|| self.smaller_requests()).flatten();
        let remedies = [
            self.switch(self.stopped_queues()),
            self.least_turn(&self.limits()),
            self.switch(self.overflow()),
            self.one_more_kind(),
            fewer,
            smaller,
            self.backfill(),
            self.lowest_sufficient_priority(),
        ];
        remedies.into_iter().flatten().collect()
    }

    /// The remedy, if these changes are one.
    fn attempt(&mut self, changes: Vec<Change>) -> Option<Remedy> {
        let (mut engine, mut subject) = (self.engine.clone(), self.subject);
        for change in &changes {
            subject = change.apply(&mut engine, self.shapes, subject, self.is_editable);
        }
        engine.settle(engine.now);
        engine.imminent_start(subject).map(|preempts| Remedy { changes, preempts })
    }

    fn switch(&mut self, changes: Vec<Change>) -> Option<Remedy> {
        if changes.is_empty() { None } else { self.attempt(changes) }
    }

    fn stopped_queues(&self) -> Vec<Change> {
        let queues = &self.engine.queues;
        let lineage = self
            .engine
            .queue_of_subject(self.subject)
            .into_iter()
            .flat_map(|own| queues.lineage(own));
        lineage.filter(|&queue| queues.get(queue).stopped).map(Change::OpenQueue).collect()
    }

    /// The group of a member that waits although the group is reserved.
    fn full_group(&self) -> Option<GroupId> {
        let Some((Work::Line(LineId::Members { group, .. }), _)) =
            self.engine.work_of(self.subject)
        else {
            return None;
        };
        Some(group).filter(|_| self.is_editable)
    }

    fn overflow(&self) -> Vec<Change> {
        let waits = |group: &GroupId| self.engine.groups[group].facts.overflow == Overflow::Wait;
        self.full_group().filter(waits).map(Change::Overflow).into_iter().collect()
    }

    fn one_more_kind(&mut self) -> Option<Remedy> {
        self.additions().into_iter().find_map(|knob| self.least_turn(&[knob]))
    }

    /// In round amounts if that will do.
    fn smaller_requests(&mut self) -> Option<Remedy> {
        [true, false].into_iter().find_map(|is_round| self.least_turn(&self.requests(is_round)))
    }

    /// A promise to be gone before the earmarks in its way are due. In whole minutes, to leave time to make it.
    fn backfill(&mut self) -> Option<Remedy> {
        let (engine, (work, _)) = (self.engine, self.engine.work_of(self.subject)?);
        let due =
            engine.earmarks_near(work).filter_map(|holder| engine.promised_start(holder)).min()?;
        let minutes = Some(due.since(engine.now).as_secs() / 60).filter(|&minutes| minutes > 0)?;
        self.attempt(vec![Change::MaxRuntime(Duration::from_secs(60 * minutes))])
    }

    fn lowest_sufficient_priority(&mut self) -> Option<Remedy> {
        const MOST_TRIED: usize = 3;
        /// Kubernetes' own classes, and Berth's, start here.
        const RESERVED: i32 = 1_000_000_000;
        let (work, _) = self.engine.work_of(self.subject)?;
        let own = self.engine.waiting.ticket(work)?.rank.priority.0;
        let classes = self.engine.priority_classes.iter().map(|(&name, class)| (class.value, name));
        let higher =
            classes.filter(|&(value, _)| own < value && value < RESERVED).k_smallest(MOST_TRIED);
        higher
            .collect_vec()
            .into_iter()
            .find_map(|(_, name)| self.attempt(vec![Change::Priority(name)]))
    }

    /// Turns knobs until the work starts, and then turns each back as far as it still does.
    fn least_turn(&mut self, knobs: &[Knob]) -> Option<Remedy> {
        let changes = |turns: &[u64]| {
            knobs.iter().zip(turns).filter_map(|(knob, &turn)| knob.at(turn)).collect_vec()
        };
        let starts =
            [Knob::likely_turn, Knob::full_turn].map(|turn| knobs.iter().map(turn).collect_vec());
        let mut starts = starts.into_iter().dedup();
        let (mut best, mut turns) =
            starts.find_map(|turns| Some((self.switch(changes(&turns))?, turns)))?;
        loop {
            let before = turns.clone();
            for position in 0..knobs.len() {
                turns[position] = least_that_does(turns[position], |turn| {
                    let mut tried = turns.clone();
                    tried[position] = turn;
                    self.switch(changes(&tried)).map(|remedy| best = remedy).is_some()
                });
            }
            // With one knob turned back, other work may stay out, and then another can go further.
            if turns == before || knobs.len() == 1 {
                return Some(best);
            }
        }
    }
}

/// Bisects below a number that does.
fn least_that_does(mut enough: u64, mut does: impl FnMut(u64) -> bool) -> u64 {
    // Most knobs are either not needed at all, or needed as far as they are turned.
    let (mut least, mut first_tries) = (0, [0, enough.saturating_sub(1)].into_iter());
    while least < enough {
        let turn = first_tries.next().unwrap_or(least.midpoint(enough - 1));
        if does(turn) { enough = turn } else { least = turn + 1 }
    }
    enough
}
