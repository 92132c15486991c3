//! The smallest changes that would start a pending pod or group now. Each is tried on a copy of the engine,
//! with all the other pending workloads, so one that merely lets somebody else start is not offered.

mod change;
mod knobs;
mod paced;
mod trial;

use std::cmp::Reverse;
use std::time::Duration;

pub use change::Change;
use itertools::Itertools;
use knobs::Knob;
pub use paced::PacedSearch;
pub use trial::Remedy;
use trial::{Trial, has_capacity};

use super::report::{queue_names, queue_of_subject};
use super::shortage::unplaced_by_size;
use crate::api::{Overflow, Strategy};
use crate::engine::model::{
    GroupFacts, GroupId, PodClassId, Resources, Shapes, Subject, Time, Workload,
};
use crate::engine::placement::admitting_queue;
use crate::engine::scheduler::Engine;

/// Of queues, and of priority classes.
const MOST_TRIED: usize = 3;

/// The engine must have [settled](Engine::settle). A subject that is not editable is submitted anew for a
/// change, and so goes to the back of the line.
pub fn remedies(
    engine: &Engine,
    shapes: &mut Shapes,
    subject: Subject,
    is_editable: bool,
) -> Vec<Remedy> {
    let mut attempt = |changes| {
        let mut trial = Trial::new(engine, shapes, subject, is_editable, changes);
        while !trial.advance() {}
        trial.remedy(engine)
    };
    let unplaced = &unplaced_by_size(engine, subject);
    let mut advisor = Advisor { engine, subject, is_editable, unplaced, attempt: &mut attempt };
    advisor.backfill().into_iter().chain(advisor.lasting_remedies()).collect()
}

/// Chooses which changes to try.
struct Advisor<'a> {
    engine: &'a Engine,
    subject: Subject,
    is_editable: bool,
    /// See [`unplaced_by_size`].
    unplaced: &'a [(Resources, u32)],
    /// Gives a remedy if the changes start the subject.
    attempt: &'a mut dyn FnMut(Vec<Change>) -> Option<Remedy>,
}

impl Advisor<'_> {
    /// The remedies that hold for as long as the cluster stays as it is.
    fn lasting_remedies(&mut self) -> Vec<Remedy> {
        if has_capacity(self.engine.cluster(), self.subject) {
            return Vec::new();
        }
        let fewer = self.least_setting(&self.counts());
        // That trial leaves out a group's members, so it would overlook one that holds the group up.
        let is_refused = matches!(self.subject, Subject::Group(id) if admitting_queue(self.engine.cluster(), id).is_err());
        let smaller = (fewer.is_none() && !is_refused).then(|| self.smaller_requests()).flatten();
        let remedies = [
            self.attempt(self.stopped_queues()),
            self.least_setting(&self.limits()),
            self.attempt(self.overflow()),
            self.additions().into_iter().find_map(|knob| self.least_setting(&[knob])),
            fewer,
            smaller,
            self.looser_rules().into_iter().find_map(|changes| self.attempt(changes)),
            self.other_queues().into_iter().find_map(|change| self.attempt(vec![change])),
            self.lowest_sufficient_priority(),
            self.least_setting(self.nodes().as_slice()),
        ];
        remedies.into_iter().flatten().collect()
    }

    fn attempt(&mut self, changes: Vec<Change>) -> Option<Remedy> {
        if changes.is_empty() { None } else { (self.attempt)(changes) }
    }

    /// The subject, if it is a group that holds nothing and so could be submitted anew.
    fn pending_group(&self) -> Option<(GroupId, &GroupFacts)> {
        let Subject::Group(id) = self.subject else { return None };
        let group = self.engine.cluster().group(id).filter(|group| group.admission().is_none())?;
        Some((id, group.facts()))
    }

    /// A required topology and a strict strategy turned into preferences: each by itself, and then both.
    fn looser_rules(&self) -> Vec<Vec<Change>> {
        let Some((id, facts)) = self.pending_group() else { return Vec::new() };
        let strategy = match facts.strategy {
            Strategy::StrictPack => Some(Change::Strategy(id, Strategy::Pack)),
            Strategy::StrictSpread => Some(Change::Strategy(id, Strategy::Spread)),
            Strategy::Pack | Strategy::Spread => None,
        };
        let topology = facts.topology.required.clone().map(|key| Change::PreferTopology(id, key));
        strategy.into_iter().chain(topology).powerset().collect()
    }

    /// The other queues that take the subject's namespace, those with the most unused guarantee first.
    fn other_queues(&self) -> Vec<Change> {
        let cluster = self.engine.cluster();
        let is_lone = matches!(self.workload(), Some(Workload::Pods(PodClassId::Lone { .. })));
        let namespace = match self.subject {
            Subject::Pod(pod) => is_lone.then(|| &cluster[pod].facts().key.namespace),
            Subject::Group(_) => self.pending_group().map(|(_, facts)| &facts.key.namespace),
        };
        let own = queue_of_subject(self.engine, self.subject);
        let open = queue_names(self.engine).into_iter().filter(|queue| {
            Some(queue) != own.as_ref()
                && namespace
                    .is_some_and(|namespace| cluster.queues().refusal(queue, namespace).is_none())
        });
        let best = open.k_smallest_by_key(MOST_TRIED, |queue| {
            let guarantees = cluster.queues().guarantees(queue);
            let unused = guarantees.map(|(partition, all)| {
                all.beyond(cluster.ledger().used(queue, Some(partition))).bulk()
            });
            (Reverse(unused.max().unwrap_or_default()), queue.clone())
        });
        best.map(Change::Queue).collect()
    }

    fn workload(&self) -> Option<Workload> {
        self.engine.cluster().workload_of(self.subject)
    }

    fn stopped_queues(&self) -> Vec<Change> {
        let (queues, own) =
            (self.engine.cluster().queues(), queue_of_subject(self.engine, self.subject));
        let lineage = own.iter().flat_map(|own| queues.lineage(own));
        lineage.filter(|queue| queues.get(queue).stopped).cloned().map(Change::OpenQueue).collect()
    }

    /// The group of a member that waits although the group is reserved, if its user can edit it.
    fn full_group(&self) -> Option<GroupId> {
        let Workload::Pods(class) = self.workload()? else { return None };
        class.group().filter(|_| self.is_editable)
    }

    fn overflow(&self) -> Vec<Change> {
        let waits =
            |&group: &GroupId| self.engine.cluster()[group].facts().overflow == Overflow::Wait;
        self.full_group().filter(waits).map(Change::Overflow).into_iter().collect()
    }

    /// Smaller requests, in round amounts if that will do.
    fn smaller_requests(&mut self) -> Option<Remedy> {
        [true, false].into_iter().find_map(|is_round| self.least_setting(&self.requests(is_round)))
    }

    /// The longest maxRuntime that ends before the earmarks in the way are due, or before a maintenance window
    /// begins. It is in whole minutes, to leave the user time to make the change.
    fn backfill(&mut self) -> Option<Remedy> {
        let workload =
            self.workload().filter(|_| !has_capacity(self.engine.cluster(), self.subject))?;
        let (cluster, holders) =
            (self.engine.cluster(), self.engine.backfill().holders_near(workload));
        let promised =
            holders.filter_map(|holder| self.engine.earmarks().promised_start(holder)).min();
        let starts = cluster
            .nodes()
            .windows_after(cluster.now())
            .map(|window| window.start)
            .filter(|&start| start > cluster.now());
        let starts = starts.dedup().collect_vec();
        let tried =
            starts.iter().rev().take(MOST_TRIED).chain(starts.first()).map(|&start| (start, true));
        let ends = tried.chain(promised.map(|time| (time, false))).sorted().rev();
        ends.dedup().find_map(|(due, is_for_maintenance)| self.ending_by(due, is_for_maintenance))
    }

    fn ending_by(&mut self, due: Time, is_for_maintenance: bool) -> Option<Remedy> {
        let cluster = self.engine.cluster();
        let grace = match self.subject {
            Subject::Pod(pod) => cluster[pod].facts().grace,
            Subject::Group(id) => cluster.longest_grace_in(id),
        };
        let minutes =
            Some(due.since(cluster.now() + grace).as_secs() / 60).filter(|&minutes| minutes > 0)?;
        let is_on_pods = match self.subject {
            Subject::Pod(pod) => cluster[pod].facts().stage().is_none(),
            Subject::Group(id) => cluster[id].facts().is_implicit,
        };
        self.attempt(vec![Change::MaxRuntime {
            most: Duration::from_secs(60 * minutes),
            is_on_pods,
            is_for_maintenance,
        }])
    }

    fn lowest_sufficient_priority(&mut self) -> Option<Remedy> {
        /// Kubernetes' own classes, and Berth's, start here.
        const RESERVED: i32 = 1_000_000_000;
        let own = self.engine.workloads().info(self.workload()?)?.priority();
        let classes = self
            .engine
            .cluster()
            .priority_classes()
            .iter()
            .map(|(name, class)| (class.value, name));
        let mut higher =
            classes.filter(|&(value, _)| own < value && value < RESERVED).k_smallest(MOST_TRIED);
        higher.find_map(|(_, name)| self.attempt(vec![Change::Priority(name.clone())]))
    }

    /// Turns knobs until the subject starts, and then turns each back as far as it still does.
    fn least_setting(&mut self, knobs: &[Knob]) -> Option<Remedy> {
        let changes = |turns: &[u64]| {
            knobs.iter().zip(turns).filter_map(|(knob, &turn)| knob.at(turn)).collect_vec()
        };
        let starts =
            [Knob::likely_turn, Knob::full_turn].map(|turn| knobs.iter().map(turn).collect_vec());
        let (mut best, mut turns) = starts
            .into_iter()
            .dedup()
            .find_map(|turns| Some((self.attempt(changes(&turns))?, turns)))?;
        loop {
            let before = turns.clone();
            for position in 0..knobs.len() {
                turns[position] = least_that_does(turns[position], |turn| {
                    let mut tried = turns.clone();
                    tried[position] = turn;
                    self.attempt(changes(&tried)).map(|remedy| best = remedy).is_some()
                });
            }
            // With one knob turned back, another workload may stay out, and then the next knob can go further.
            if turns == before || knobs.len() == 1 {
                return Some(best);
            }
        }
    }
}

/// The least number that passes a test, found by bisection below `enough`, which is known to.
fn least_that_does(mut enough: u64, mut does: impl FnMut(u64) -> bool) -> u64 {
    // Most knobs are either not needed at all, or needed as far as they are turned.
    let (mut least, mut first_tries) = (0, [0, enough.saturating_sub(1)].into_iter());
    while least < enough {
        let turn = first_tries.next().unwrap_or(least.midpoint(enough - 1));
        if does(turn) { enough = turn } else { least = turn + 1 }
    }
    enough
}
