//! Decides about closed stages: evaluates their conditions, stores their items, and holds back those with
//! `finally` until the others have really stopped.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use itertools::Itertools;

use super::live_pods::LivePod;
use super::run::Run;
use super::workers::Workers;
use super::{JobWrite, Jobs};
use crate::api::names::variable;
use crate::control::Write;
use crate::dag::{
    Condition, Decision, MOST_TASKS_IN_A_STAGE, Progress, Size, StageProgress, TaskId,
};
use crate::engine::{PodId, Text, Time};
use crate::translate::items;
use crate::translate::objects::Kind;
use crate::translate::plan::Plan;
use crate::translate::records::Records;

/// Other jobs get their turn after so many conditions.
const MOST_EVALUATIONS_IN_A_STEP: usize = 2;
/// After a restart, the watch of the results may lag behind that of the job.
const LONGEST_WAIT_FOR_RESULTS: Duration = Duration::from_secs(60);
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// A pod that cannot be stopped must not keep a stage with `finally` from running.
const LONGEST_WAIT_FOR_PODS: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Gates {
    /// The stages whose condition has been found true.
    passed: BTreeSet<usize>,
    items_requested: BTreeSet<usize>,
    /// Since when each stage has waited for results, or for pods to stop.
    waits: BTreeMap<usize, Time>,
    // The rest is about the last step.
    evaluations: usize,
    next_wake: Option<Time>,
    awaits_status: bool,
}

/// What one step decides from.
struct Step<'a> {
    gates: &'a mut Gates,
    plan: &'a Plan,
    records: &'a Records,
    recorded: &'a [StageProgress],
    alive: &'a BTreeMap<PodId, LivePod>,
    workers: &'a Workers,
    write_keys: &'a mut Vec<JobWrite>,
    now: Time,
}

/// The results of a stage's tasks that succeeded, each with its index. None while one is missing.
fn results_of<'a>(
    progress: &Progress,
    records: &'a Records,
    stage: usize,
) -> Option<Vec<(usize, &'a str)>> {
    let records = records.get(&progress.graph.stages[stage].name);
    let succeeded = progress.stages()[stage].succeeded.ones();
    succeeded.map(|index| Some((index, records?.result_of(index)?))).collect()
}

impl Gates {
    pub fn next_wake(&self) -> Option<Time> {
        self.next_wake
    }

    /// Whether conditions are left for the next step.
    pub fn is_busy(&self) -> bool {
        self.evaluations > MOST_EVALUATIONS_IN_A_STEP
    }

    pub fn awaits_status(&self) -> bool {
        self.awaits_status
    }
}

impl Run {
    /// Returns the tasks that need a pod now, and the stages whose size has just become known.
    pub fn advance_through_gates(
        &mut self,
        records: &Records,
        now: Time,
    ) -> (Vec<TaskId>, Vec<usize>) {
        let Self { gates, plan, recorded, alive, workers, write_keys, progress, .. } = self;
        (gates.evaluations, gates.next_wake, gates.awaits_status) = (0, None, false);
        let mut step = Step { gates, plan, records, recorded, alive, workers, write_keys, now };
        let mut sized = Vec::new();
        let launches = progress.advance(plan.controls(), now, |progress, stage| {
            let decision = step.decide(progress, stage).unwrap_or_else(|other| other);
            if matches!(decision, Decision::Open(_)) && progress.stages()[stage].size().is_none() {
                sized.push(stage);
            }
            decision
        });
        (launches, sized)
    }
}

impl<'a> Step<'a> {
    /// An error is any decision but to open the stage.
    fn decide(&mut self, progress: &Progress, stage: usize) -> Result<Decision, Decision> {
        let node = &self.plan.graph.stages[stage];
        if !progress.stages()[stage].has_begun() && !self.gates.passed.contains(&stage) {
            if node.is_finally {
                self.await_end_of_the_rest(stage)?;
            }
            node.condition
                .iter()
                .try_for_each(|condition| self.evaluate(condition, progress, stage))?;
            self.gates.passed.insert(stage);
        }
        let Size::From(source) = node.size else { return Ok(Decision::Open(None)) };
        if let Some(items) = self.records.get(&node.name).and_then(|own| own.items.as_ref()) {
            return Ok(Decision::Open(Some(items.len())));
        }
        if !self.gates.items_requested.contains(&stage) && progress.stages()[source].is_over() {
            let results = self.results(progress, stage, source)?;
            let name = &self.plan.graph.stages[source].name;
            let (_, count) = items::join(name, results.into_iter()).map_err(Decision::Fail)?;
            if count == 0 || count > MOST_TASKS_IN_A_STAGE {
                return Ok(Decision::Open(Some(count)));
            }
            self.gates.items_requested.insert(stage);
            self.write_keys.push(JobWrite::StoreItems(stage));
        }
        Err(Decision::Wait)
    }

    /// The outcome must be recorded first, or a restart could give the stage's tasks another.
    fn await_end_of_the_rest(&mut self, stage: usize) -> Result<(), Decision> {
        let is_earlier = |stage: usize| !self.plan.graph.stages[stage].is_finally;
        if self
            .recorded
            .iter()
            .enumerate()
            .any(|(own, recorded)| is_earlier(own) && !recorded.is_over())
        {
            self.gates.awaits_status = true;
            return Err(Decision::Wait);
        }
        let is_stopping =
            self.alive.values().any(|pod| is_earlier(pod.task.stage) && !pod.is_on_lost_node)
                || self.workers.runs_any_of(is_earlier);
        if is_stopping && self.may_wait(stage, LONGEST_WAIT_FOR_PODS) {
            Err(Decision::Wait)
        } else {
            Ok(())
        }
    }

    fn evaluate(
        &mut self,
        condition: &Condition,
        progress: &Progress,
        stage: usize,
    ) -> Result<(), Decision> {
        self.gates.evaluations += 1;
        if self.gates.is_busy() {
            return Err(Decision::Wait);
        }
        let mut results = HashMap::new();
        for parent in condition.reads() {
            let own = self
                .results(progress, stage, parent)
                .inspect_err(|_| self.gates.evaluations -= 1)?;
            // `echo` adds a newline, and tools such as `wc` pad their numbers.
            let texts = own.into_iter().map(|(_, text)| text.trim().to_owned());
            results.insert(self.plan.spec.stages[parent].name.clone(), texts.collect_vec());
        }
        match condition.evaluate(results, self.variables(progress, stage)) {
            Ok(true) => Ok(()),
            Ok(false) => Err(Decision::Skip),
            Err(cause) => {
                Err(Decision::Fail(format!("its condition could not be evaluated: {cause}")))
            }
        }
    }

    fn variables(&self, progress: &Progress, stage: usize) -> HashMap<String, String> {
        let is_finally = self.plan.graph.stages[stage].is_finally;
        let own = [
            (variable::OUTCOME, is_finally.then(|| format!("{:?}", progress.outcome()))),
            (variable::SCHEDULED_TIME, self.plan.scheduled_time.clone()),
        ];
        let own = own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let given = self.plan.spec.env.iter().filter(|own| own.value_from.is_none());
        let given = given.map(|own| {
            (own.name.clone(), own.value.as_deref().unwrap_or_default().replace("$$", "$"))
        });
        own.chain(given).collect()
    }

    /// The results of `parent`, for deciding about `stage`.
    fn results(
        &mut self,
        progress: &Progress,
        stage: usize,
        parent: usize,
    ) -> Result<Vec<(usize, &'a str)>, Decision> {
        results_of(progress, self.records, parent).ok_or_else(|| {
            match self.may_wait(stage, LONGEST_WAIT_FOR_RESULTS) {
                true => Decision::Wait,
                false => Decision::Fail(format!(
                    "the ConfigMap with the results of {} is gone",
                    self.plan.graph.stages[parent].name
                )),
            }
        })
    }

    fn may_wait(&mut self, stage: usize, longest: Duration) -> bool {
        let may_wait = self.now < *self.gates.waits.entry(stage).or_insert(self.now) + longest;
        if may_wait {
            self.gates.next_wake = Some((self.now + PAUSE_BETWEEN_LOOKS).rounded_down());
        }
        may_wait
    }
}

impl Jobs {
    pub(super) fn store_items(&mut self, uid: &Text, stage: usize) -> Option<Write> {
        let run = self.entries.get_mut(uid).filter(|entry| !entry.is_deleted)?.run.as_mut().ok()?;
        let (records, node) = (self.records.get(uid)?, &run.plan.graph.stages[stage]);
        let (Size::From(source), stages) = (node.size, run.progress.stages()) else { return None };
        let is_stored = records.get(&node.name).is_some_and(|own| own.items.is_some());
        let results =
            results_of(&run.progress, records, source).filter(|_| stages[source].is_over());
        let joined = results.and_then(|own| items::join(&node.name, own.into_iter()).ok());
        let Some((array, _)) = joined.filter(|_| !is_stored && !stages[stage].is_over()) else {
            // The source may be running again for a lost output. The gate then asks anew.
            if run.gates.items_requested.remove(&stage) && !is_stored {
                self.wake(uid);
            }
            return None;
        };
        let object = items::config_map(&run.plan, stage, stages[stage].first_attempt, &array);
        Some(Write::create(Kind::ConfigMap, run.plan.key.namespace.clone(), object))
    }
}
