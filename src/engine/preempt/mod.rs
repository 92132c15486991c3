//! Takes room for waiting work from running work. The whole placement is planned first, and nobody
//! is evicted unless it succeeds.

mod budgets;
mod claims;
mod plan;
mod toll;
mod victims;

use std::fmt;
use std::time::Duration;

use itertools::{Either, Itertools};

pub use budgets::Budgets;
pub use claims::Claims;
use plan::Preemption;
use victims::{Unit, Victim};

use super::demand::Demand;
use super::waiting::{Entry, Ticket, Work};
use super::{Decision, Engine, Key, Name, PodId, Text, Time};

/// How long a pod is left alone after the API server would not evict it.
const SPARED_FOR: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    /// This queue, the preemptor's or an ancestor of it, takes back what it is guaranteed.
    Guarantee(Name),
    Priority,
    /// The victim depends on the preemptor's stage.
    Descent,
    /// The victim started early and lacks inputs, and the preemptor is a task that does not.
    Readiness,
}

/// What a victim is told.
struct Notice<'a> {
    cause: Cause,
    queue: Name,
    /// Only within the victim's namespace.
    preemptor: Option<(Work, &'a Key)>,
}

impl fmt::Display for Notice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.preemptor {
            Some((Work::Line(_), key)) => write!(f, "Preempted by pod {}", key.name)?,
            Some((Work::Group(_), key)) => write!(f, "Preempted by group {}", key.name)?,
            None => write!(f, "Preempted by work")?,
        }
        write!(f, " in queue {}", self.queue)?;
        match self.cause {
            Cause::Priority => write!(f, " that has a higher priority."),
            Cause::Descent => write!(f, ", of a stage that this task depends on."),
            Cause::Readiness => write!(f, ", whose inputs are complete while this task's are not."),
            Cause::Guarantee(queue) => {
                write!(f, ", to take back borrowed room that queue {queue} is guaranteed.")
            }
        }
    }
}

impl Engine {
    /// Gives a turn to the sleepers for whom a change may have made preemption possible, or spoilt it.
    pub(super) fn call_preemptors(&mut self) {
        let queues = self.queues_with_rights();
        self.call_preemptors_in(&queues);
    }

    pub(super) fn call_preemptors_in(&mut self, queues: &[Name]) {
        // Work of any queue may outrank a nominated stranger.
        let queues = match self.nominees.is_empty() {
            true => Either::Left(queues.iter().copied()),
            false => Either::Right(self.waiting.queues()),
        };
        let with_rights = queues.flat_map(|queue| self.waiting.entries_in(queue));
        let with_claims = self.claims.claimants().filter_map(|w| Some((w, self.waiting.get(w)?)));
        let sleepers = with_rights.chain(with_claims).filter(|(_, entry)| entry.scope.is_none());
        let called = sleepers.filter(|(work, entry)| self.should_seek_victims(*work, entry));
        for work in called.map(|(work, _)| work).collect_vec() {
            self.waiting.call(work);
        }
    }

    /// A quick test. Work that has claims must see whether they still hold.
    pub(super) fn should_seek_victims(&self, work: Work, entry: &Entry) -> bool {
        self.claims.has_any(work) || self.may_find_victims(entry)
    }

    fn may_find_victims(&self, Entry { ticket, memo, .. }: &Entry) -> bool {
        let is_due = |(version, time)| version != self.ledger.version && time <= self.now;
        let by_queues = || {
            self.tallies.runs_work_below(ticket.queue, ticket.rank.priority.0)
                || self.nominees.has_any_below(ticket.rank.priority.0)
                || self
                    .queues
                    .lineage(ticket.queue)
                    .iter()
                    .any(|&q| self.is_guaranteed_by(q, ticket))
        };
        memo.found_no_victims.is_none_or(is_due)
            && (self.outranks_tasks(ticket) || (ticket.may_preempt && by_queues()))
    }

    /// Whatever its preemption policy, or jobs could wait for each other for ever. A task first waits
    /// out its locality.
    fn outranks_tasks(&self, ticket: &Ticket) -> bool {
        let will_widen =
            ticket.shapes().any(|shape| shape.vicinity().is_some_and(|near| near.will_widen));
        ticket.stage.is_some_and(|stage| self.jobs.may_outrank_tasks(stage)) && !will_widen
    }

    /// For work that could not start. Returns whether room is now claimed for it, or for one more pod
    /// of its line. The first of the demands that can be met is.
    pub(super) fn preempt(&mut self, work: Work, demands: &[Demand]) -> bool {
        if let Some(least) = demands.last() {
            self.drop_spoilt_claims(work, least);
        }
        let may_find = self.waiting.get(work).is_some_and(|entry| self.may_find_victims(entry));
        if !may_find || self.is_fully_claimed(work) {
            return false;
        }
        let mut earmarks = self.earmarks_in_the_way(work);
        earmarks
            .retain(|&holder| !self.may_pass(work, holder) && !self.reclaims_past(work, holder));
        let (mut spent, mut ripens) = (0, None);
        let plan = demands.iter().find_map(|demand| {
            self.plan_preemption(work, demand, &earmarks, &mut spent, &mut ripens)
        });
        if let Some(plan) = plan {
            self.spent += spent;
            self.carry_out(work, plan);
            return true;
        }
        let (version, due) = (self.ledger.version, self.spend_on_search(spent));
        self.waiting.remember(work, |memo| memo.found_no_victims = Some((version, due)));
        if due > self.now {
            self.chores.preemptors_due.insert(due);
        }
        if let Some(time) = ripens {
            self.waiting.set_alarm(work, time);
        }
        false
    }

    /// A queue does not lose its guarantee because its own earmark waits for borrowed room.
    fn reclaims_past(&self, work: Work, holder: Work) -> bool {
        self.waiting.ticket(work).zip(self.waiting.ticket(holder)).is_some_and(|(own, other)| {
            let is_guaranteed = |ticket| self.is_guaranteed_by(own.queue, ticket);
            own.queue == other.queue && is_guaranteed(own) && !is_guaranteed(other)
        })
    }

    fn carry_out(&mut self, work: Work, Preemption { demand, placement, victims }: Preemption) {
        let guarantor = victims.iter().find_map(|victim| match victim.cause {
            Cause::Guarantee(queue) => Some(queue),
            Cause::Priority | Cause::Descent | Cause::Readiness => victim.guarantor,
        });
        let preemptor = self.key_of(work, self.claims.count(work)).cloned();
        for Victim { unit, cause, namespace, pods, .. } in victims {
            let preemptor = preemptor.as_ref().filter(|key| key.namespace == namespace);
            let notice =
                Notice { cause, queue: demand.queue, preemptor: preemptor.map(|key| (work, key)) };
            let notice = Text::from(notice.to_string());
            match unit {
                Unit::Claim(claim) => self.revoke_claim(claim),
                Unit::Nomination(pod) => self.hold_for_stranger(pod, None),
                Unit::Pod(pod) => self.doom(pod, notice),
                Unit::Surplus(group, bundle) => {
                    pods.into_iter().for_each(|pod| self.doom(pod, notice.clone()));
                    self.shed(group, &[bundle]);
                }
                Unit::Gang(group) => self.preempt_gang(group, notice),
            }
        }
        self.give_up_earmark(work);
        self.claim(work, &demand, &placement, guarantor);
    }

    /// A pod whose binding has not been sent just goes back in line.
    pub(super) fn doom(&mut self, id: PodId, notice: Text) {
        if !self.withdraw_if_unsent(id) {
            self.set_fate(id, Fate::Doomed(notice));
            self.decisions.push(Decision::Remove(id));
        }
    }

    /// The API server would not evict the pod. Returns whether its preemptor will look for other
    /// victims; a gang that has begun to go must go whole.
    pub fn spare(&mut self, id: PodId) -> bool {
        let is_doomed = self.pods.get(&id).is_some_and(|pod| pod.doom().is_some());
        if is_doomed {
            self.set_fate(id, Fate::SparedUntil(self.now + SPARED_FOR));
        }
        is_doomed && self.removal(id).is_none()
    }
}

/// What preemption has in store for a running pod.
#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    /// With what it is told.
    Doomed(Text),
    /// The same, for a late binding.
    Late(Text),
    SparedUntil(Time),
}
