//! A group whose search ran out of steps rests, and its namespace gets only short searches meanwhile.

use std::mem::{discriminant, replace};
use std::time::Duration;

use super::search::Failure;
use super::turn::Miss;
use super::waiting::Work;
use super::{Decision, Engine, GroupId, Time};

const REST_AFTER_LONG_SEARCH: Duration = Duration::from_secs(5);
/// A group rests this much longer for each long search that it has had, so the next goes to another.
const HANDICAP: Duration = Duration::from_millis(50);
const MOST_HANDICAPS: u32 = 20;

/// How a group's last attempt failed, where the cluster's state does not show it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setback {
    OutOfSteps { rests_until: Time, long_searches: u32 },
    PlacementsTooLarge,
}

impl Engine {
    fn long_searches(&self, id: GroupId) -> u32 {
        match self.groups[&id].setback {
            Some(Setback::OutOfSteps { long_searches, .. }) => long_searches,
            _ => 0,
        }
    }

    pub(super) fn rests_until(&self, id: GroupId) -> Option<Time> {
        match self.groups.get(&id)?.setback? {
            Setback::OutOfSteps { rests_until, .. } => {
                (self.now < rests_until).then_some(rests_until)
            }
            Setback::PlacementsTooLarge => None,
        }
    }

    pub(super) fn namespace_rests_until(&self, work: Work) -> Option<Time> {
        let until = self.resting.get(&self.waiting.ticket(work)?.namespace)?;
        (self.now < *until).then_some(*until)
    }

    pub(super) fn note_setback(&mut self, id: GroupId, miss: Miss) {
        // It may have been woken in vain, and must not sleep through the room that woke it.
        if let Some(time) = self.rests_until(id) {
            return self.waiting.set_alarm(Work::Group(id), time);
        }
        let setback = (miss == Miss::Search(Failure::OutOfSteps)).then(|| self.begin_rest(id));
        self.set_setback(id, setback);
        self.chores.a_repair_failed |= self.groups[&id].is_under_repair();
    }

    pub(super) fn set_setback(&mut self, id: GroupId, setback: Option<Setback>) {
        let Some(group) = self.groups.get_mut(&id) else { return };
        let kind = |setback: Option<Setback>| setback.as_ref().map(discriminant);
        let is_news = kind(replace(&mut group.setback, setback)) != kind(setback);
        self.decisions.extend(is_news.then_some(Decision::GroupChanged(id)));
    }

    fn begin_rest(&mut self, id: GroupId) -> Setback {
        let (group, earlier) = (&self.groups[&id], self.namespace_rests_until(Work::Group(id)));
        let long_searches =
            (self.long_searches(id) + u32::from(earlier.is_none())).min(MOST_HANDICAPS);
        let end = earlier.unwrap_or(self.now + REST_AFTER_LONG_SEARCH);
        let rests_until = end + HANDICAP * long_searches;
        if earlier.is_some() {
            // It is still owed a long search.
            self.waiting.set_alarm(Work::Group(id), rests_until);
        } else {
            self.resting.retain(|_, until| *until > self.now);
            self.resting.insert(group.facts.key.namespace, end);
        }
        Setback::OutOfSteps { rests_until, long_searches }
    }
}
