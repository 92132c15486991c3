//! What a job's graph means for its tasks: their order, who is held back, and the slots that they
//! pass on.

mod order;
mod slots;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;

pub use slots::Slots;

use super::earmarks::Earmark;
use super::lines::LineId;
use super::peers::Mark;
use super::waiting::Ticket;
use super::{Engine, Name, PodFacts, Reason};

/// A fingerprint of the job's UID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(Mark);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StageId {
    pub job: JobId,
    pub name: Name,
}

/// By the name of the stage.
pub type JobFacts = FxHashMap<Name, StageFacts>;

#[derive(Clone, Debug, PartialEq)]
pub struct StageFacts {
    pub position: usize,
    /// By position.
    pub ancestors: Rc<FixedBitSet>,
    /// From a task's start to the job's end.
    pub path: Duration,
    /// An ancestor that has ready tasks waiting.
    pub held_by: Option<Name>,
    /// The tasks whose pod is to be deleted.
    pub stopping: FixedBitSet,
    /// The tasks whose inputs are not complete.
    pub lacking: FixedBitSet,
    /// It is a gang, and some of its pods do not exist yet.
    pub is_gathering: bool,
    pub has_active_descendants: bool,
    /// Tasks that are running wait for its results.
    pub is_awaited: bool,
    /// The longest path among the job's pods of this shape that are about to be made.
    pub upcoming: Option<Duration>,
}

#[derive(Clone, Default)]
pub struct Jobs {
    facts: FxHashMap<JobId, JobFacts>,
    pub lines: FxHashMap<JobId, BTreeSet<LineId>>,
    /// Those with running tasks that lack inputs.
    with_early_tasks: BTreeSet<JobId>,
    /// Those whose lines may be out of order.
    pub unordered: BTreeSet<JobId>,
}

impl JobId {
    pub fn of(uid: &str) -> Self {
        Self(Mark::of(uid))
    }
}

impl Jobs {
    pub fn stage(&self, id: StageId) -> Option<&StageFacts> {
        self.facts.get(&id.job)?.get(&id.name)
    }

    /// Whether a task that runs cannot end without this work.
    pub fn is_awaited(&self, ticket: &Ticket) -> bool {
        ticket.stage.and_then(|id| self.stage(id)).is_some_and(|stage| stage.is_awaited)
    }

    pub fn is_ancestor(&self, one: StageId, other: StageId) -> bool {
        let both = self.stage(one).zip(self.stage(other)).filter(|_| one.job == other.job);
        both.is_some_and(|(one, other)| other.ancestors.contains(one.position))
    }

    pub fn lacks_inputs(&self, (stage, index): (StageId, usize)) -> bool {
        self.stage(stage).is_some_and(|stage| stage.lacking.contains(index))
    }

    /// Whether there may be tasks that must give way to one of this stage whose inputs are complete.
    pub fn may_outrank_tasks(&self, id: StageId) -> bool {
        !self.with_early_tasks.is_empty()
            || self.stage(id).is_some_and(|stage| stage.has_active_descendants)
    }

    /// Why a stage gets no new room.
    pub fn hold(&self, id: StageId) -> Option<Reason> {
        self.stage(id)?.held_by.map(Reason::AncestorWaits)
    }

    /// A member is held back only with its whole group.
    pub fn obstacle(&self, pod: &PodFacts, is_member: bool) -> Option<Reason> {
        let (id, index) = pod.task()?;
        let stage = self.stage(id)?;
        let stopping = stage.stopping.contains(index).then_some(Reason::Withdrawn);
        let gathering = stage.is_gathering.then_some(Reason::GangIncomplete);
        stopping.or(gathering).or_else(|| self.hold(id).filter(|_| !is_member))
    }
}

impl Engine {
    /// None for a job that is gone.
    pub fn set_job(&mut self, job: JobId, facts: Option<JobFacts>) {
        let old = self.jobs.facts.remove(&job).unwrap_or_default();
        let new = facts.unwrap_or_default();
        if new.values().any(|stage| stage.is_awaited) {
            self.jobs.with_early_tasks.insert(job);
        } else {
            self.jobs.with_early_tasks.remove(&job);
        }
        let differs = |name: &Name, same: fn(&StageFacts, &StageFacts) -> bool| {
            !old.get(name).zip(new.get(name)).is_some_and(|(old, new)| same(old, new))
        };
        let names = || new.keys().chain(old.keys().filter(|_| new.is_empty()));
        let moved = names().filter(|name| {
            differs(name, |a, b| {
                (a.held_by, a.is_gathering) == (b.held_by, b.is_gathering)
                    && (&a.stopping, &a.lacking) == (&b.stopping, &b.lacking)
            })
        });
        let moved: BTreeSet<Name> = moved.copied().collect();
        if names().any(|name| {
            differs(name, |a, b| {
                (a.is_awaited, a.has_active_descendants) == (b.is_awaited, b.has_active_descendants)
            })
        }) {
            let earmarks = self.earmarks.by_work.values();
            self.chores.old_fences.extend(earmarks.flat_map(Earmark::fenced_accounts));
            self.order.forget();
            self.ledger.version += 1;
        }
        self.jobs.unordered.insert(job);
        self.jobs.facts.extend(Some((job, new)).filter(|(_, new)| !new.is_empty()));
        if !moved.is_empty() {
            self.review_stages(job, |name| moved.contains(&name));
        }
    }

    fn review_stages(&mut self, job: JobId, has_moved: impl Fn(Name) -> bool) {
        let unbound = self.roster.unbound_tasks.get(&job).into_iter().flatten().copied();
        let pods = unbound.filter(|id| {
            self.pods[id].facts.task().is_some_and(|(stage, _)| has_moved(stage.name))
        });
        let pods = pods.collect_vec();
        let groups = pods
            .iter()
            .filter_map(|&pod| self.group_ids.get(self.group_of(pod)?))
            .copied()
            .unique()
            .collect_vec();
        pods.into_iter().for_each(|pod| self.refresh(pod));
        groups.into_iter().for_each(|group| self.review_group(group));
    }
}
