//! Publishes what would start the work near the front of each line. People who may read only their own
//! namespace cannot work that out themselves.
//!
//! One search runs at a time, a step at a time, with pauses that keep it to about a twentieth of a core.

use std::time::Duration;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{Control, WriteKey};
use crate::api::Advice;
use crate::engine::{PacedSearch, Subject, Time, report};
use crate::translate::advice::suggestion;
use crate::translate::conditions::timestamp;

/// How many of each line get advice. So do as many of each namespace's work that has no place in line.
const MOST_ADVISED: usize = 3;
/// A search holds two copies of the engine, and each step holds up scheduling.
const MOST_NODES_AND_PODS: usize = 30_000;
/// A longer suggestion would take status space that a group may need for its placements.
const MOST_EDITS: usize = 8;
const PAUSE_PER_UNIT_OF_COST: Duration = Duration::from_micros(4);
/// Work that starts sooner needs no advice.
const LOOK_AFTER: Duration = Duration::from_secs(3);
const RENEWED_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Advising {
    front: FxHashMap<Subject, Advised>,
    search: Option<Search>,
    next_step: Option<Time>,
    /// When the cluster was last seen to change.
    changed_at: Time,
}

#[derive(Default)]
struct Advised {
    advice: Option<Advice>,
    checked_at: Time,
    /// When it is to be checked, if the cluster has changed by then.
    due: Time,
}

struct Search {
    subject: Subject,
    began: Time,
    progress: PacedSearch,
}

impl Advising {
    pub fn get(&self, subject: Subject) -> Option<&Advice> {
        self.front.get(&subject)?.advice.as_ref()
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.next_step
    }

    pub fn note_change(&mut self, now: Time) {
        let soon = now + LOOK_AFTER;
        self.changed_at = now;
        self.next_step = Some(self.next_step.map_or(soon, |time| time.min(soon)));
    }
}

impl Control {
    /// Keeps what an earlier leader published until it is checked, so that a restart costs no writes.
    pub(super) fn inherit_advice(&mut self, subject: Subject, advice: Option<&Advice>) {
        if advice.is_some() && self.settings.advises && !self.is_caught_up() {
            self.advising
                .front
                .insert(subject, Advised { advice: advice.cloned(), ..Advised::default() });
        }
    }

    pub(super) fn advise(&mut self, now: Time) {
        if self.engine.is_busy() || self.advising.next_step.take_if(|time| *time <= now).is_none() {
            return;
        }
        match self.advising.search.take().filter(|own| self.reasons.get(own.subject).is_some()) {
            Some(search) => self.continue_search(search),
            None => self.begin_search(now),
        }
        if let Some(search) = &self.advising.search {
            let cost = u32::try_from(search.progress.last_cost()).unwrap_or(u32::MAX);
            let pause = Duration::from_millis(1) + PAUSE_PER_UNIT_OF_COST * cost;
            self.advising.next_step = Some(now + pause);
        }
    }

    fn continue_search(&mut self, mut search: Search) {
        let Some(remedies) = search.progress.step(&mut self.shapes) else {
            return self.advising.search = Some(search);
        };
        let Search { subject, began, .. } = search;
        if let Some(key) = self.key_of(subject) {
            let audience = self.audience(subject, Some(key.namespace.clone()));
            let brief = remedies.iter().filter(|remedy| remedy.changes.len() <= MOST_EDITS);
            let suggestions = brief.map(|remedy| suggestion(remedy, &audience)).collect();
            // Advice that still holds keeps its time, and so needs no write.
            let same = self.advising.get(subject).filter(|old| old.suggestions == suggestions);
            let advice =
                same.cloned().unwrap_or(Advice { found_at: timestamp(began), suggestions });
            let advised =
                Advised { advice: Some(advice), checked_at: began, due: began + RENEWED_AFTER };
            self.advising.front.insert(subject, advised);
            self.write_advice(subject);
        }
        self.advising.next_step = Some(Time::default());
    }

    /// Withdraws the advice of work that has left the front, and searches for the work that was due first.
    fn begin_search(&mut self, now: Time) {
        let size = self.engine.cluster().nodes().count() + self.engine.cluster().pod_count();
        let advised = if size <= MOST_NODES_AND_PODS { self.work_to_advise() } else { Vec::new() };
        let left =
            self.advising.front.extract_if(|subject, _| advised.binary_search(subject).is_err());
        for subject in left.filter_map(|(subject, own)| own.advice.and(Some(subject))).sorted() {
            self.write_advice(subject);
        }
        let Advising { front, changed_at, .. } = &mut self.advising;
        let due = advised.into_iter().filter_map(|subject| {
            let own = front
                .entry(subject)
                .or_insert(Advised { due: now + LOOK_AFTER, ..Advised::default() });
            (own.checked_at <= *changed_at).then_some((own.due, subject))
        });
        match due.min() {
            Some((time, _)) if time > now => self.advising.next_step = Some(time),
            Some((_, subject)) => {
                let progress =
                    PacedSearch::new(&self.engine, subject, self.has_editable_group(subject));
                self.advising.search = Some(Search { subject, began: now, progress });
            }
            None => {}
        }
    }

    /// In order. A member's advice is on its group.
    fn work_to_advise(&self) -> Vec<Subject> {
        let waiting = self.reasons.all().filter(|&(subject, _)| match subject {
            Subject::Pod(pod) => report::waiter(&self.engine, pod) == subject,
            Subject::Group(id) => report::lacks_bundles(&self.engine, id),
        });
        let (mut advised, mut placeless) = (Vec::new(), Vec::new());
        for (subject, reason) in waiting {
            match &reason.place {
                Some(place) => advised.extend((place.number <= MOST_ADVISED).then_some(subject)),
                None if ["NeverFits", "NoRoom", "QueueLimit", "QueueStopped", "GroupFull"]
                    .contains(&reason.code) =>
                {
                    placeless.extend(self.key_of(subject).map(|key| (&key.namespace, subject)));
                }
                None => {}
            }
        }
        let by_namespace = placeless.into_iter().into_group_map().into_values();
        advised.extend(
            by_namespace.flat_map(|subjects| subjects.into_iter().k_smallest(MOST_ADVISED)),
        );
        advised.into_iter().sorted().collect()
    }

    fn write_advice(&mut self, subject: Subject) {
        self.outbox.push(match subject {
            Subject::Pod(pod) => WriteKey::PodCondition(pod),
            Subject::Group(group) => WriteKey::GroupStatus(group),
        });
    }
}
