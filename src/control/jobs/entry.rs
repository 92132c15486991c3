//! One DagJob object, and when its run is made anew.

use std::mem::replace;
use std::time::Duration;

use super::run::{Retry, Run};
use crate::api::{DagJobSpec, DagJobStatus, JobPhase};
use crate::control::status::StatusSlot;
use crate::engine::{Text, Time};
use crate::translate::job::{retry_from, retry_request};
use crate::translate::objects::Meta;
use crate::translate::plan::Plan;

pub struct JobEntry {
    pub status: StatusSlot<DagJobStatus>,
    /// An error has the field and the cause of why the job cannot run.
    pub run: Result<Run, String>,
    /// The generation of the spec that `run` was made from.
    pub generation: i64,
    /// The last value of the retry annotation that has been acted on.
    pub retry: Text,
    /// Until then, its status is written only if something waits for that.
    pub next_status: Time,
    pub time_to_live: Option<Duration>,
    pub is_deleted: bool,
    /// The reason of the Complete condition that the last event told of.
    pub last_event_reason: String,
}

impl JobEntry {
    pub fn new(status: StatusSlot<DagJobStatus>, spec: Option<&DagJobSpec>) -> Self {
        Self {
            // No spec has this generation, so `follow_spec` makes the run.
            generation: -1,
            run: Err(String::new()),
            retry: status.observed.retry.as_str().into(),
            next_status: Time::default(),
            time_to_live: spec.and_then(Plan::time_to_live),
            is_deleted: false,
            last_event_reason: status
                .observed
                .conditions
                .first()
                .map(|own| own.reason.clone())
                .unwrap_or_default(),
            status,
        }
    }

    /// Whether the stored status says that the job has ended, and no retry has been asked for.
    pub fn has_ended(&self) -> bool {
        let stored = &self.status.observed;
        matches!(stored.phase, JobPhase::Succeeded | JobPhase::Failed)
            && *self.retry == stored.retry
    }

    /// Takes up the job's spec. After a retry or an edit of its templates, the job resumes from its stored
    /// status, as it would after a restart. Returns whether it does.
    pub fn follow_spec(&mut self, metadata: &Meta, spec: Result<DagJobSpec, String>) -> bool {
        let stored = &self.status.observed;
        let request = retry_request(metadata, &stored.retry, stored.phase);
        let is_new = |request: Option<&str>| request.is_some_and(|own| own != &*self.retry);
        if replace(&mut self.generation, metadata.generation) == metadata.generation
            && !is_new(request)
        {
            return false;
        }
        let plan = spec.and_then(|spec| Plan::new(metadata, spec));
        let from = request
            .and_then(retry_from)
            .and_then(|name| Some(plan.as_ref().ok()?.graph.position(&name).ok_or(name)));
        if let (Some(Err(name)), Ok(run)) = (&from, &mut self.run) {
            run.warnings.push((
                "InvalidAnnotation",
                format!("The job is not retried, since no stage is named {:?}.", name.as_str()),
            ));
        }
        let request = request.filter(|_| !matches!(from, Some(Err(_))));
        if let (Ok(run), Ok(plan)) = (&mut self.run, &plan)
            && !is_new(request)
            && run.plan.has_templates_of(plan)
        {
            (run.plan.spec.suspend, run.plan.spec.max_parallelism) =
                (plan.spec.suspend, plan.spec.max_parallelism);
            return false;
        }
        self.retry = request.unwrap_or(&stored.retry).into();
        let is_at_rest = !matches!(stored.phase, JobPhase::Pending | JobPhase::Running);
        let is_edited = is_at_rest && stored.observed_generation != metadata.generation;
        let retry = request.map(|_| Retry { from: from.and_then(Result::ok) });
        self.run = plan.map(|plan| Run::new(plan, stored, self.retry.clone(), retry, is_edited));
        true
    }
}
