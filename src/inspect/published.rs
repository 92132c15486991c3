//! What the leader has published about work. A reader of one namespace can see that much.

use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::JobView;
use super::answer::{Answer, Detail, State, Target, TargetKind};
use crate::api::names::label;
use crate::api::{Advice, GroupPhase, JobPhase};
use crate::engine::sentence;
use crate::text::counted;
use crate::translate::batch_job::{self, BatchJob};
use crate::translate::member::gang_named_by;
use crate::translate::objects::{CronDagJob, DagJob, Kind, Object, PlacementGroup, Pod};
use crate::translate::place::PublishedPlace;
use crate::translate::pod::{node_of, record};
use crate::translate::{advice, task, trouble};

pub struct Published<'a>(pub &'a [Object]);

impl<'a> Published<'a> {
    pub fn answer(&self, target: &Target) -> Answer {
        let own = self.0.iter().find(|object| {
            let (kind, metadata) = object.identity();
            Some(kind) == target.kind.watched()
                && metadata.name == target.key.name
                && metadata.namespace == *target.key.namespace
        });
        let answer = match (own, own.and_then(Self::of)) {
            (Some(Object::Pod(pod)), _) => return self.of_pod_or_its_group(pod),
            (_, Some(answer)) => answer,
            (_, None) if target.kind.watched().is_some() => return gone(target),
            (_, None) if let Some(schedule) = self.schedule(target) => {
                return self.of_schedule(target, schedule);
            }
            (_, None) => Answer::new(target, State::Running, ""),
        };
        if answer.state == State::Ended || !target.kind.owns_pods() {
            return self.with_last_failure(target, answer);
        }
        let notes = answer.notes.clone();
        let mut answer = match self.of_pods_in_trouble(target) {
            Some(of_pods) if target.kind != TargetKind::DagJob || of_pods.reason.is_some() => {
                of_pods
            }
            _ if target.kind == TargetKind::DagJob => return answer,
            _ => self.of_untroubled_owner(target, answer),
        };
        answer.notes.extend(notes);
        answer
    }

    /// What an object's own status says. None unless it is a pod, a group, a DagJob or a Job.
    pub fn of(object: &Object) -> Option<Answer> {
        let target = &Target::of(object)?;
        match object {
            Object::Pod(pod) => Some(of_pod(pod)),
            Object::PlacementGroup(group) => Some(of_group(target, group)),
            Object::DagJob(job) => Some(of_dag_job(target, job)),
            Object::Job(job) => Some(of_batch_job(target, job)),
            _ => None,
        }
    }

    pub fn pods(&self) -> impl Iterator<Item = &'a Pod> + Clone + use<'a> {
        self.0
            .iter()
            .filter_map(|object| if let Object::Pod(pod) = object { Some(&**pod) } else { None })
    }

    /// The oldest first.
    pub fn pods_of(&self, owner: &Target) -> impl Iterator<Item = &'a Pod> + Clone + use<'a> {
        let own = self.pods().filter(|pod| owner.owns(&pod.metadata));
        own.sorted_by_cached_key(|pod| (pod.metadata.created(), &pod.metadata.name))
    }

    /// The oldest first, except that a Deployment's newest ReplicaSet leads: its old ones are on their way out.
    pub fn waiting_pods_of(&self, owner: &Target) -> Vec<&'a Pod> {
        let pods = self.pods_of(owner);
        let mut waiting = pods.clone().filter(|pod| is_waiting(pod)).collect_vec();
        if owner.kind.rolls_out() {
            let controller = |pod: &'a Pod| pod.metadata.controller().map(|own| &own.uid);
            let newest = pods.last().and_then(controller);
            waiting.sort_by_key(|pod| controller(pod) != newest);
        }
        waiting
    }

    /// The oldest first.
    pub fn owned_by(
        &self,
        owner: &Target,
        kind: Kind,
    ) -> impl Iterator<Item = &'a Object> + use<'a> {
        let own =
            self.0.iter().filter(|own| own.identity().0 == kind && owner.owns(own.identity().1));
        own.sorted_by_cached_key(|own| own.identity().1.created())
    }

    fn schedule(&self, target: &Target) -> Option<&'a CronDagJob> {
        self.0.iter().find_map(|object| match object {
            Object::CronDagJob(own) if own.metadata.uid == target.uid => Some(&**own),
            _ => None,
        })
    }

    /// The answer of a CronDagJob's run that has not ended, or else when the next one starts.
    fn of_schedule(&self, target: &Target, schedule: &CronDagJob) -> Answer {
        let status = schedule.status.clone().ok().unwrap_or_default();
        let own = by_condition(target, State::Waiting, &status.conditions);
        let runs = self.owned_by(target, Kind::DagJob).filter_map(Target::of);
        let (ended, active): (Vec<_>, Vec<_>) =
            runs.map(|run| self.answer(&run)).partition(|run| run.state == State::Ended);
        let mut answer = match active.into_iter().next() {
            Some(run) => {
                let notes = [run.notes.clone(), vec![own.message]].concat();
                Answer { notes, ..run }.on_behalf_of(target)
            }
            None => own,
        };
        answer.notes.extend(ended.last().map(|run| {
            let outcome = if run.detail == Some(Detail::Failed) { "failed" } else { "succeeded" };
            format!("Its run {} has {outcome}. {}", run.about.name, run.message)
        }));
        answer.notes.extend(status.last_missed_time.map(|time| {
            format!(
                "It has missed {}, the last at {}.",
                counted(status.missed_runs as usize, "run"),
                time.0
            )
        }));
        answer
    }

    /// A gang's pods wait for the same thing, so the group's answer is theirs.
    fn of_pod_or_its_group(&self, pod: &Pod) -> Answer {
        let named = gang_named_by(pod).map(|gang| gang.key.name);
        let named = named.as_deref().or(pod.metadata.label(label::GROUP));
        let job = pod.metadata.batch_job();
        let groups = self.0.iter().filter(|object| {
            let (kind, own) = object.identity();
            kind == Kind::PlacementGroup
                && own.namespace == pod.metadata.namespace
                && own.batch_job().map_or(Some(&*own.name) == named, |own| Some(own) == job)
        });
        let own = of_pod(pod);
        let of_group = groups.filter_map(Self::of).find(|group| group.state == State::Waiting);
        let waits_for_it = own.reason.as_ref().is_some_and(|reason| !reason.ends_with("Refused"));
        match of_group.filter(|group| is_waiting(pod) && waits_for_it && group.reason.is_some()) {
            Some(group) => Answer { through: Some(group.about), about: own.about, ..group },
            None => own,
        }
    }

    /// The answer of the owner's oldest pod that waits or cannot run, or else of a group of its that waits.
    fn of_pods_in_trouble(&self, owner: &Target) -> Option<Answer> {
        let alive = self.pods_of(owner).filter(|pod| !pod.status.has_ended());
        let waiting = self.waiting_pods_of(owner);
        let of_pod =
            waiting.first().copied().or_else(|| alive.clone().find(|pod| is_troubled(pod)));
        let mut answer = of_pod.map(|pod| self.of_pod_or_its_group(pod)).or_else(|| {
            let mut groups = self.owned_by(owner, Kind::PlacementGroup).filter_map(Self::of);
            groups.find(|group| group.state == State::Waiting)
        })?;
        let count = alive.count();
        if (1..count).contains(&waiting.len()) {
            answer.notes.push(format!("Pods without a node: {} of {count}.", waiting.len()));
        }
        Some(answer.on_behalf_of(owner))
    }

    /// `own` is what the owner's status says.
    fn of_untroubled_owner(&self, owner: &Target, own: Answer) -> Answer {
        let (ended, alive): (Vec<_>, Vec<_>) =
            self.pods_of(owner).partition(|pod| pod.status.has_ended());
        let jobs = self.owned_by(owner, Kind::Job).chain(self.owned_by(owner, Kind::DagJob));
        // Jobs own no Jobs, and to follow one that claims to could go round in a circle.
        let jobs =
            jobs.filter(|_| owner.kind.watched().is_none()).filter_map(Target::of).collect_vec();
        let is_service = |pod: &&Pod| pod.spec.restart_policy.as_deref() == Some("Always");
        if !alive.is_empty() {
            let nodes = alive.iter().filter_map(|pod| node_of(pod)).unique().count();
            let (pods, nodes) = (counted(alive.len(), "pod"), counted(nodes, "node"));
            Answer::new(owner, State::Running, format!("It has {pods} on {nodes}, and none waits."))
        } else if let Some(latest) = jobs.last() {
            let mut answers =
                jobs.iter().filter(|_| !owner.kind.runs_repeatedly()).map(|job| self.answer(job));
            let telling = answers.find(|job| job.detail != Some(Detail::Succeeded));
            let answer = telling.unwrap_or_else(|| self.answer(latest));
            Answer { through: None, ..answer }.on_behalf_of(owner)
        } else if own.state == State::Waiting {
            own
        } else if owner.kind == TargetKind::Job {
            let message = "It may be between retries; `kubectl describe job` says more.";
            self.without_pods(owner, message)
        } else if ended.iter().all(is_service) {
            let message = format!(
                "If it should have some, `kubectl describe` of the {} says why not.",
                owner.kind
            );
            self.without_pods(owner, &message)
        } else {
            self.with_last_failure(
                owner,
                Answer::new(owner, State::Ended, "All its pods have ended."),
            )
        }
    }

    fn without_pods(&self, owner: &Target, message: &str) -> Answer {
        let answer = Answer::new(owner, State::Waiting, message).with_detail(Detail::NoPods);
        self.with_last_failure(owner, answer)
    }

    fn with_last_failure(&self, owner: &Target, mut answer: Answer) -> Answer {
        let has_own_account =
            owner.kind == TargetKind::DagJob || answer.detail == Some(Detail::Succeeded);
        let failed = self.pods_of(owner).filter(|pod| pod.status.phase == "Failed").last();
        if let Some(pod) = failed.filter(|_| !has_own_account) {
            answer.notes.push(format!(
                "Its pod {} failed last: {}.{}",
                pod.metadata.name,
                task::failure(pod),
                where_it_ran(pod)
            ));
        }
        answer
    }
}

pub fn is_waiting(pod: &Pod) -> bool {
    node_of(pod).is_none() && !pod.status.has_ended() && pod.metadata.deletion_timestamp.is_none()
}

/// It has a node, and is stuck or crashes there.
pub fn is_troubled(pod: &Pod) -> bool {
    why_stuck(pod).is_some() || trouble::is_crashing(pod)
}

fn why_stuck(pod: &Pod) -> Option<String> {
    trouble::in_status(pod)
        .filter(|_| !pod.status.has_ended() && pod.metadata.deletion_timestamp.is_none())
}

fn where_it_ran(pod: &Pod) -> String {
    node_of(pod).map(|node| format!(" It was on node {node}.")).unwrap_or_default()
}

fn gone(target: &Target) -> Answer {
    Answer::new(target, State::Gone, "It does not exist any more.")
}

impl Answer {
    /// Adds what Berth publishes only for the front of a line.
    fn with_turn(mut self, place: Option<PublishedPlace>, advice: Option<Advice>) -> Self {
        self.place_in_line = place.map(|place| place.number);
        self.has_earmark = place.is_some_and(|place| place.has_earmark);
        if let Some(Advice { found_at, suggestions }) =
            advice.filter(|_| self.state == State::Waiting)
        {
            (self.suggestions, self.found_at) = (suggestions, Some(found_at.0.to_string()));
        }
        self
    }
}

fn of_pod(pod: &Pod) -> Answer {
    let target = &Target::new(TargetKind::Pod, pod.metadata.key(), pod.metadata.uid.clone());
    let queue = record(pod).ok().flatten().map(|record| record.queue.to_string());
    let condition = pod.status.unscheduled();
    let answer = match (node_of(pod), condition) {
        _ if pod.status.phase == "Failed" => {
            Answer::new(target, State::Ended, sentence(task::failure(pod)) + &where_it_ran(pod))
                .with_detail(Detail::Failed)
        }
        _ if pod.status.has_ended() => {
            Answer::new(target, State::Ended, "It has succeeded.").with_detail(Detail::Succeeded)
        }
        (Some(node), _) if let Some(cause) = why_stuck(pod) => Answer {
            reason: Some("PodStuck".into()),
            detail: Some(Detail::Stuck),
            ..Answer::new(
                target,
                State::Waiting,
                format!("It is on node {node}, and cannot start: {}.", cause.trim_end_matches('.')),
            )
        },
        (Some(node), _) if trouble::is_crashing(pod) => Answer::new(
            target,
            State::Running,
            format!(
                "It is on node {node}, in CrashLoopBackOff. `kubectl logs --previous` may say why."
            ),
        )
        .with_detail(Detail::Crashing),
        (Some(node), _) => Answer {
            detail: (pod.status.phase == "Pending").then_some(Detail::Starting),
            ..Answer::new(target, State::Running, format!("It is on node {node}."))
        },
        _ if !is_waiting(pod) => Answer::new(target, State::Ended, "It is being deleted."),
        _ if !pod.spec.scheduling_gates.is_empty() => Answer::new(
            target,
            State::Waiting,
            "No scheduler may place it until its schedulingGates are removed.",
        ),
        (None, Some(why)) => Answer {
            reason: Some(why.reason.clone()),
            ..Answer::new(target, State::Waiting, &why.message)
        },
        (None, None) => {
            let scheduler = &pod.spec.scheduler_name;
            Answer::new(
                target,
                State::Waiting,
                format!("Its scheduler, {scheduler}, has said nothing about it. Is that running?"),
            )
        }
    };
    Answer { queue, ..answer }.with_turn(PublishedPlace::of_pod(pod), advice::published_on(pod))
}

fn by_condition(target: &Target, state: State, conditions: &[Condition]) -> Answer {
    let Some(first) = conditions.first() else {
        return Answer::new(
            target,
            State::Waiting,
            "Berth has said nothing about it. Is Berth running?",
        );
    };
    Answer { reason: Some(first.reason.clone()), ..Answer::new(target, state, &first.message) }
}

fn of_group(target: &Target, group: &PlacementGroup) -> Answer {
    let status = group.status.clone().ok().unwrap_or_default();
    let state = match status.phase {
        GroupPhase::Pending | GroupPhase::Repairing => State::Waiting,
        GroupPhase::Reserved => State::Running,
        GroupPhase::Idle | GroupPhase::Finished => State::Ended,
    };
    let place = PublishedPlace::of_group(&status);
    let mut answer = Answer {
        queue: status.queue,
        promised_start: status.promised_start.map(|time| time.0.to_string()),
        history: status.preemption.into_iter().collect(),
        ..by_condition(target, state, &status.conditions)
    };
    answer.about.is_gang = group.metadata.is_made_from_pods() || group.metadata.stage().is_some();
    answer.with_turn(place, status.advice)
}

fn of_dag_job(target: &Target, job: &DagJob) -> Answer {
    let status = job.status.clone().ok().unwrap_or_default();
    let reason = status.conditions.first().map(|first| first.reason.as_str());
    let (state, detail) = match (status.phase, reason) {
        (JobPhase::Succeeded, _) => (State::Ended, Some(Detail::Succeeded)),
        (JobPhase::Failed, _) => (State::Ended, Some(Detail::Failed)),
        (_, Some("InProgress")) => (State::Running, None),
        (_, reason) => (State::Waiting, (reason == Some("PodStuck")).then_some(Detail::Stuck)),
    };
    let failed = status
        .stages
        .iter()
        .filter(|stage| stage.failed > stage.tolerated && state != State::Ended);
    let notes = failed.map(|stage| {
        let tasks = counted(stage.failed as usize, "task");
        format!("In stage {}, {tasks} failed for good, so the job will fail.", stage.name)
    });
    let notes = notes.chain(JobView::new(job).remarks);
    Answer { detail, notes: notes.collect(), ..by_condition(target, state, &status.conditions) }
}

fn of_batch_job(target: &Target, job: &BatchJob) -> Answer {
    match batch_job::end_of(job) {
        Some((true, end)) => {
            let time = end.last_transition_time.iter().map(|time| format!(" at {time}")).join("");
            Answer::new(target, State::Ended, format!("It completed{time}."))
                .with_detail(Detail::Succeeded)
        }
        Some((false, end)) => Answer {
            reason: Some(end.reason.clone()),
            ..Answer::new(target, State::Ended, sentence(end.message.trim_end_matches('.')))
                .with_detail(Detail::Failed)
        },
        None if job.spec.is_suspended() => Answer::new(
            target,
            State::Waiting,
            "It is suspended. Berth resumes a Job only if it was created with suspend: true and the annotation berth.dev/admit.",
        ),
        None => Answer::new(target, State::Running, ""),
    }
}
