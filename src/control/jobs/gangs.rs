//! Keeps a gang stage's groups and Service in step with it.

use std::mem::take;

use itertools::Itertools;

use super::run::Run;
use super::{JobWrite, Jobs};
use crate::control::outbox::{Barrier, Next};
use crate::control::{Control, Outcome, Write};
use crate::dag::TaskId;
use crate::engine::{GroupId, Key, PodId, Text};
use crate::translate::objects::Kind;
use crate::translate::{gang_stage, task};

impl Run {
    /// Finds the gangs that have come to need a group or ceased to, and those whose avoided nodes have changed.
    pub fn review_gangs(&mut self) {
        let mut before = take(&mut self.open_gangs);
        let live =
            self.progress.live_stages().filter(|&stage| self.plan.graph.stages[stage].is_gang);
        for stage in live.chain(before.keys().copied().collect_vec()).unique() {
            let (open, avoided) = (
                self.progress.stages()[stage].open_gangs().collect_vec(),
                self.avoided_nodes(stage),
            );
            let (was_open, avoided_before) = before.remove(&stage).unwrap_or_default();
            let runs = open.iter().merge(&was_open).dedup_with_count();
            let changed = runs.filter(|&(count, _)| count == 1 || avoided != avoided_before);
            self.touched_gangs.extend(changed.map(|(_, &index)| TaskId { stage, index }));
            if !open.is_empty() {
                self.write_keys.extend(
                    self.services_requested.insert(stage).then_some(JobWrite::Service(stage)),
                );
                self.open_gangs.insert(stage, (open, avoided));
            }
        }
    }
}

impl Jobs {
    pub fn is_gang_member(&self, pod: PodId) -> bool {
        let run = self.job_of(pod).and_then(|job| self.run(job));
        run.is_some_and(|run| {
            run.alive.get(&pod).is_some_and(|pod| run.plan.graph.stages[pod.task.stage].is_gang)
        })
    }

    pub(super) fn service(&self, uid: &Text, stage: usize) -> Option<Write> {
        let plan = &self.run(uid)?.plan;
        let object = gang_stage::service(plan, stage);
        Some(Write::create(Kind::Service, plan.key.namespace.clone(), object))
    }
}

impl Control {
    pub(super) fn conclude_service(&mut self, uid: &Text, stage: usize, outcome: &Outcome) -> Next {
        if !matches!(outcome, Outcome::Done(_) | Outcome::Conflict) {
            return Next::Retry;
        }
        if self.jobs.run_mut(uid).is_some_and(|run| run.awaiting_service.remove(&stage)) {
            self.outbox.lift(&Barrier::Job(uid.clone()));
        }
        Next::Done
    }

    pub(super) fn gang_group(&mut self, uid: &Text, first: TaskId) -> Option<Write> {
        let (run, stage) = (self.jobs.run_mut(uid)?, first.stage);
        let (progress, namespace) = (&run.progress.stages()[stage], run.plan.key.namespace.clone());
        let key = Key {
            namespace: namespace.clone(),
            name: gang_stage::group_name(&run.plan, first).into(),
        };
        let avoided = run.avoided_nodes(stage);
        let known = self.known.get(&(Kind::PlacementGroup, key.clone()));
        if let Some(group) = known.and_then(|known| self.groups.get(&GroupId(known.id))) {
            if !progress.wants_reservation(first.index) || run.releasing_gangs.contains(&first) {
                return (!group.is_ending).then(|| Write::Delete(group.status.target.clone()));
            }
            let is_behind = group.lost_nodes != avoided;
            return is_behind
                .then(|| Write::Patch(Kind::PlacementGroup, key, task::avoid(&avoided)));
        }
        run.releasing_gangs.remove(&first);
        let indexes = progress.members(first.index);
        let index = indexes.clone().find(|&index| progress.unbound[index])?;
        if progress.launching.contains_any_in_range(indexes.clone()) {
            return None;
        }
        if progress.has_a_bound_member(index)
            && !run.progress.must_go(TaskId { stage, index }, u32::MAX)
        {
            // The gang's group was deleted while its members were being bound.
            run.progress.stop(TaskId { stage, index });
            self.jobs.wake(uid);
            return None;
        }
        let members = run.alive.iter().filter(|(_, pod)| {
            pod.task.stage == stage
                && indexes.contains(&pod.task.index)
                && !run.progress.must_go(pod.task, pod.number)
        });
        let are_confined = members.clone().any(|(_, pod)| !pod.confinement.is_none());
        let shapes =
            members.filter_map(|(&id, _)| self.engine.cluster().shape_of(id)).collect_vec();
        (shapes.len() == indexes.len()).then(|| {
            Write::create(
                Kind::PlacementGroup,
                namespace,
                gang_stage::group(&run.plan, first, &shapes, &avoided, are_confined),
            )
        })
    }
}
