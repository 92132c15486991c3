//! The failures of all work. They are not stored: after a restart, the failed pods that still exist tell
//! them again.

use std::collections::BTreeSet;
use std::mem::{replace, take};
use std::rc::Rc;
use std::time::Duration;

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::work::{Verdict, Work};
use crate::engine::{FailureHistory, Fingerprint, PodId, Time};
use crate::translate::pod_run::{Lineage, PodRun, RunState};

/// With twice as many, the work that has not been heard of for longest is forgotten.
const MOST_WORK: usize = 10_000;
const FORGOTTEN_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Default)]
pub struct FailureLog {
    /// Each with when one of its pods last failed or ran.
    work: FxHashMap<Fingerprint, (Work, Time)>,
    /// What has been seen since the last review. A list brings it in any order.
    inbox: IndexMap<PodId, (PodRun, RunState), FxBuildHasher>,
    new_waiting: Vec<(PodId, Lineage)>,
    /// The pods whose end has been noted, each with whether it was only a disruption.
    ended: FxHashMap<PodId, bool>,
    /// The running pods that will prove something if they last until this time.
    on_trial: FxHashMap<PodId, (PodRun, Time)>,
    timers: BTreeSet<(Time, PodId)>,
    has_been_reviewed: bool,
}

impl FailureLog {
    pub fn next_wake(&self) -> Option<Time> {
        let at_once = (!self.inbox.is_empty()).then(Time::default);
        at_once.or(self.timers.first().map(|timer| timer.0))
    }

    /// Most pods are of work that has never failed, and are not worth reading.
    pub fn cares_for(&self, id: PodId, lineage: Lineage, state: &RunState) -> bool {
        let has_ended = matches!(state, RunState::Failed(..) | RunState::Disrupted(_));
        self.is_news(id, state) && (has_ended || self.may_know(lineage))
    }

    /// A pod that was stopped may turn out to have failed before that.
    fn is_news(&self, id: PodId, state: &RunState) -> bool {
        let has_failed = matches!(state, RunState::Failed(..));
        self.ended.get(&id).is_none_or(|&was_disrupted| was_disrupted && has_failed)
    }

    fn may_know(&self, lineage: Lineage) -> bool {
        !self.inbox.is_empty() || self.work.contains_key(&lineage.work)
    }

    pub fn note(&mut self, id: PodId, run: PodRun, state: RunState) {
        self.end_trial(id);
        if !self.is_news(id, &state) {
            return;
        }
        if !matches!(state, RunState::Unsettled | RunState::Running) {
            self.ended.insert(id, matches!(state, RunState::Disrupted(_)));
        }
        self.inbox.insert(id, (run, state));
    }

    pub fn note_waiting(&mut self, id: PodId, lineage: Lineage, is_listing: bool) {
        if is_listing || self.may_know(lineage) {
            self.new_waiting.push((id, lineage));
        }
    }

    pub fn note_silence(&mut self, member: PodRun, now: Time) {
        self.work_of(member.lineage, now).note_silence(&member, now.rounded_down());
    }

    pub fn forget_pod(&mut self, id: PodId) {
        self.ended.remove(&id);
        self.end_trial(id);
        // Its run is over, though the review has yet to hear that it began.
        if let Some((_, state @ RunState::Running)) = self.inbox.get_mut(&id) {
            *state = RunState::Unsettled;
        }
    }

    /// The first review gives no verdicts. The last leader has acted on what it reads, and an
    /// administrator may have cleared those nodes since.
    pub fn review(&mut self, now: Time) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        let in_order =
            take(&mut self.inbox).into_iter().sorted_by_key(|(_, (_, state))| match *state {
                RunState::Failed(time, ..) => (time, false),
                RunState::Disrupted(time) => (time, true),
                _ => (Time(i64::MAX), true),
            });
        for (id, (run, state)) in in_order {
            verdicts.extend(match state {
                RunState::Failed(time, kind, cause) => {
                    self.work_of(run.lineage, time).note_failure(run, time, kind, &cause)
                }
                RunState::Disrupted(time) if run.is_in_bundle => {
                    self.work_of(run.lineage, time).note_disruption(&run, time);
                    continue;
                }
                RunState::Succeeded => self.judge(&run, Duration::MAX, now),
                RunState::Running => self.begin_trial(id, run, now),
                RunState::Disrupted(_) | RunState::Unsettled => continue,
            });
        }
        while let Some(&(_, id)) = self.timers.first().filter(|timer| timer.0 <= now)
            && let Some(run) = self.end_trial(id)
        {
            verdicts.extend(self.begin_trial(id, run, now));
        }
        self.forget_oldest();
        if replace(&mut self.has_been_reviewed, true) { verdicts } else { Vec::new() }
    }

    /// For the pods that have begun to wait since the last call, what has become of those before them.
    pub fn take_histories(&mut self, now: Time) -> Vec<(PodId, Rc<FailureHistory>)> {
        let mut shared = FxHashMap::default();
        let histories = take(&mut self.new_waiting).into_iter().filter_map(
            |(id, Lineage { work, owner, .. })| {
                let (known, _) =
                    self.work.get(&work).filter(|(_, heard)| now < *heard + FORGOTTEN_AFTER)?;
                let history = shared
                    .entry((work, owner))
                    .or_insert_with(|| known.history(owner).map(Rc::new));
                Some((id, history.clone()?))
            },
        );
        histories.collect()
    }

    fn work_of(&mut self, lineage: Lineage, time: Time) -> &mut Work {
        let (work, heard) = self.work.entry(lineage.work).or_default();
        *heard = time.max(*heard);
        work
    }

    fn judge(&mut self, run: &PodRun, ran: Duration, now: Time) -> Vec<Verdict> {
        let Some((work, heard)) = self.work.get_mut(&run.lineage.work) else { return Vec::new() };
        *heard = now;
        work.note_good_run(run, ran)
    }

    fn begin_trial(&mut self, id: PodId, run: PodRun, now: Time) -> Vec<Verdict> {
        let verdicts = self.judge(&run, now.since(run.started), now);
        if let Some(time) =
            self.work.get(&run.lineage.work).and_then(|(work, _)| work.next_proof(&run))
        {
            self.timers.insert((time, id));
            self.on_trial.insert(id, (run, time));
        }
        verdicts
    }

    fn end_trial(&mut self, id: PodId) -> Option<PodRun> {
        let (run, time) = self.on_trial.remove(&id)?;
        self.timers.remove(&(time, id));
        Some(run)
    }

    fn forget_oldest(&mut self) {
        if self.work.len() > 2 * MOST_WORK {
            let mut ages: Vec<_> =
                self.work.iter().map(|(&key, (_, heard))| (*heard, key)).collect();
            let (_, &mut first_kept, _) = ages.select_nth_unstable(self.work.len() - MOST_WORK);
            self.work.retain(|&key, (_, heard)| (*heard, key) >= first_kept);
        }
    }
}
