//! Answers "why?" from the engine, as far as the engine is what decides.

use itertools::Itertools;
use k8s_openapi::api::core::v1::Event;

use super::Replica;
use super::answer::{Answer, Detail, Holder, Name, State, Target, TargetKind};
use super::history::{failure_to_create, happenings, notes_on_pods};
use super::published::Published;
use super::shares::notes_on_shares;
use super::workers::notes_on_workers;
use crate::control::Settings;
use crate::engine::report::{self, Holding, NodeChoice};
use crate::engine::{
    Explainer, GroupId, Obstruction, PodId, Preference, Reason, Subject, Time, quantity_text, unit,
};
use crate::text::counted;
use crate::translate::objects::{Kind, Object, job_key};

const MOST_HOLDERS_NAMED: usize = 5;
/// Work with these reasons waits although the replica finds room for it: its writes are never refused, and
/// it has no kubelets.
const BEYOND_THE_ENGINE: [&str; 6] = [
    "BindingRefused",
    "GroupRefused",
    "PodRefused",
    "PodStuck",
    "WorkerUnreachable",
    "WorkersUnavailable",
];
const ONE_POD: &str = "The suggestions are for that one pod, with the other pods as they are.";
const NO_REMEDY: &str =
    "No single change to its size, priority, topology or queue would start it now.";
const NO_ADVICE: &str = "Berth publishes suggestions for the first three in each line, some seconds after they get there. \
    For the rest, and to name who is in the way, it takes read access to the whole cluster.";

/// `settings` are the leader's, and None if the objects are only those of the target's namespace.
pub fn why(
    target: &Target,
    objects: Vec<Object>,
    settings: Option<Settings>,
    warnings: &[Event],
    now: Time,
) -> Answer {
    let is_confined = settings.is_none();
    let notes =
        [notes_on_pods(target, &Published(&objects), now), notes_on_workers(target, &objects)]
            .concat();
    let mut answer = match settings {
        Some(settings) => Replica::new(objects, settings, now).why(target),
        None => Published(&objects).answer(target),
    };
    if answer.state == State::Starting {
        answer
            .notes
            .push("If it does not start within seconds, check that Berth is running.".into());
    } else if answer.state == State::Waiting && is_confined && answer.found_at.is_none() {
        let lacks_capacity = ["NoRoom", "Unschedulable", "QueueLimit", "Earmarked", "NeverFits"];
        let could_be_advised =
            answer.reason.as_deref().is_some_and(|own| lacks_capacity.contains(&own));
        answer.notes.extend(could_be_advised.then(|| NO_ADVICE.into()));
    }
    answer.notes.extend(notes);
    if answer.detail == Some(Detail::NoPods)
        && let Some(failure) = failure_to_create(target, warnings)
    {
        answer.message = format!("Its controller's last attempt to make one failed. {failure}");
    }
    let history = happenings(target, warnings);
    if !history.is_empty() {
        answer.history = history;
    }
    answer
}

impl Replica {
    pub fn why(&mut self, target: &Target) -> Answer {
        let mut answer = Published(&self.objects).answer(target);
        if answer.state == State::Ended {
            return answer;
        }
        let subjects = self.subjects_of(target);
        let mut explainer = Explainer::new(self.control.engine());
        let waiting = subjects.iter().find_map(|&subject| self.wait_of(subject, &mut explainer));
        if let Some(Err(reason)) = self.admission_of(target) {
            (answer.reason, answer.message) = (Some(reason.code().into()), reason.message());
        } else if let Some((subject, reason)) = waiting {
            self.describe_wait(&mut answer, subject, &reason);
            let is_one_of_many = subjects.len() > 1 && matches!(subject, Subject::Pod(_));
            answer
                .notes
                .extend((is_one_of_many && !answer.suggestions.is_empty()).then(|| ONE_POD.into()));
        } else if answer.detail != Some(Detail::Crashing)
            && !answer.reason.as_deref().is_some_and(|reason| BEYOND_THE_ENGINE.contains(&reason))
            && let Some(message) = self.describe_room(target, &subjects)
        {
            answer.state =
                if answer.state == State::Running { State::Running } else { State::Starting };
            answer.detail.take_if(|detail| *detail == Detail::NoPods);
            (answer.message, answer.reason, answer.through) = (message, None, None);
            (answer.place_in_line, answer.promised_start, answer.has_earmark) = (None, None, false);
            (answer.suggestions, answer.found_at) = Default::default();
            let queue = subjects
                .first()
                .and_then(|&first| report::queue_of_subject(self.control.engine(), first));
            answer.queue = queue.map(|queue| queue.to_string());
        }
        answer
    }

    /// Leaves out the pods that would get the same answer as an earlier member of their group.
    pub fn one_for_each_gang(&self, targets: Vec<Target>) -> Vec<Target> {
        let waiter = |target: &Target| match self.subjects_of(target)[..] {
            [Subject::Pod(pod)] => Ok(report::waiter(self.control.engine(), pod)),
            [group @ Subject::Group(_)] => Ok(group),
            _ => Err(target.clone()),
        };
        targets.into_iter().unique_by(waiter).collect()
    }

    fn admission_of(&self, target: &Target) -> Option<Result<Subject, Box<Reason>>> {
        self.control.admission_of(&job_key(&target.key.namespace, &target.uid))
    }

    /// Itself, an owner's pods that the cluster has not bound, or the groups of Jobs that wait without pods.
    fn subjects_of(&self, target: &Target) -> Vec<Subject> {
        let published = Published(&self.objects);
        if let Some(kind) = target.kind.watched().filter(|_| !target.kind.owns_pods()) {
            return self.control.subject(kind, &target.key).into_iter().collect();
        }
        if published.pods_of(target).all(|pod| pod.status.has_ended()) {
            let jobs = published.owned_by(target, Kind::Job).filter_map(Target::of);
            return jobs
                .chain([target.clone()])
                .filter_map(|job| self.admission_of(&job)?.ok())
                .collect();
        }
        let waiting = published.waiting_pods_of(target).into_iter();
        waiting.filter_map(|pod| self.control.subject(Kind::Pod, &pod.metadata.key())).collect()
    }

    /// What really waits for its sake, and why.
    fn wait_of(&self, subject: Subject, explainer: &mut Explainer) -> Option<(Subject, Reason)> {
        let engine = self.control.engine();
        let subject = match subject {
            Subject::Pod(pod) => report::waiter(engine, pod),
            Subject::Group(group) => {
                report::first_waiting_member(engine, group).map_or(subject, Subject::Pod)
            }
        };
        Some((subject, self.control.reason(subject, explainer)?))
    }

    pub fn name_of(&self, subject: Subject) -> Option<Name> {
        let key = self.control.key_of(subject)?;
        Some(match subject {
            Subject::Pod(_) => Name::new(TargetKind::Pod, key),
            Subject::Group(id) => {
                Name { is_gang: self.is_gang(id), ..Name::new(TargetKind::PlacementGroup, key) }
            }
        })
    }

    fn is_gang(&self, id: GroupId) -> bool {
        self.control.engine().cluster().group(id).is_some_and(|own| own.facts().ends_with_members())
    }

    fn describe_wait(&mut self, answer: &mut Answer, subject: Subject, reason: &Reason) {
        let suggestions = self.control.suggestions(subject);
        let engine = self.control.engine();
        let place = report::place_of(engine, subject).filter(|_| reason.ends_with_its_turn());
        let holdings = report::holdings_against(engine, subject, reason);
        if reason.ends_with_its_turn() && reason.code() != "QueueLimit" {
            answer.notes.extend(notes_on_shares(engine, subject));
        }
        if suggestions.is_empty() && reason.ends_with_its_turn() {
            answer.notes.push(NO_REMEDY.into());
        }
        let is_another =
            |own: &Name| (&own.kind, &own.name) != (&answer.about.kind, &answer.about.name);
        *answer = Answer {
            state: State::Waiting,
            detail: (reason.code() == "PodStuck").then_some(Detail::Stuck),
            through: self.name_of(subject).filter(is_another),
            reason: Some(reason.code().into()),
            message: reason.without_place().message(),
            is_published: false,
            queue: report::queue_of_subject(engine, subject).map(|queue| queue.to_string()),
            place_in_line: place.as_ref().map(|place| place.number),
            has_earmark: place.as_ref().is_some_and(|place| place.has_earmark),
            promised_start: place
                .and_then(|place| place.promised_start)
                .map(|time| time.to_string()),
            more_holders: holdings.len().saturating_sub(MOST_HOLDERS_NAMED),
            holders: holdings.into_iter().take(MOST_HOLDERS_NAMED).map(holder).collect(),
            suggestions,
            found_at: None,
            ..answer.clone()
        };
    }

    /// None unless the engine has given it room.
    fn describe_room(&self, target: &Target, subjects: &[Subject]) -> Option<String> {
        let engine = self.control.engine();
        match (&target.kind, *subjects.first()?) {
            (TargetKind::Pod, Subject::Pod(pod)) => {
                Some(self.why_there(pod, &report::node_choice(engine, pod)?))
            }
            (_, Subject::Group(group)) => self.why_those_nodes(group),
            _ => {
                let pods = subjects.iter().filter_map(|own| {
                    if let Subject::Pod(pod) = own {
                        report::node_choice(engine, *pod)
                    } else {
                        None
                    }
                });
                let nodes = pods.map(|choice_of_node| choice_of_node.node).collect_vec();
                let (pods, on) =
                    (counted(nodes.len(), "pod"), counted(nodes.iter().unique().count(), "node"));
                (!nodes.is_empty()).then(|| format!("There is room for its next {pods}, on {on}."))
            }
        }
    }

    fn why_there(&self, id: PodId, choice_of_node: &NodeChoice) -> String {
        let NodeChoice { node, partition, suitable: (suitable, nodes), .. } = choice_of_node;
        let engine = self.control.engine();
        let choice = match (&choice_of_node.preference, &choice_of_node.local_input) {
            (_, Some(bytes)) => {
                format!("that node has {} of its input", quantity_text(&bytes.0, bytes.1))
            }
            (Preference::Pack, _) => {
                "of those with room, Berth takes the fullest that best meets its preferences".into()
            }
            (Preference::PackApart(_), _) => {
                "it is a replica of a service, so Berth keeps it away from the other replicas"
                    .into()
            }
            (Preference::Spread(_), _) => {
                "it asks for Spread, away from its owner's other pods".into()
            }
        };
        let own = format!(
            "Its rules, size and queue allow {suitable} of {}; {choice}.",
            counted(*nodes, "node")
        );
        let why = match (engine.cluster().group_of(id), &choice_of_node.bundle) {
            (Some(group), Some(_))
                if engine.cluster().group_id(group).is_some_and(|id| self.is_gang(id)) =>
            {
                format!("Berth placed it together with the other pods of gang {}.", group.name)
            }
            (Some(group), Some(bundle)) => {
                format!(
                    "That is where group {} has reserved its bundle {} {}.",
                    group.name, bundle.name, bundle.index
                )
            }
            (Some(group), None) => {
                format!("It has no bundle in group {}, and runs beside that. {own}", group.name)
            }
            (None, _) => own,
        };
        format!("Berth chose node {node}, in partition {partition}. {why}")
    }

    fn why_those_nodes(&self, id: GroupId) -> Option<String> {
        let engine = self.control.engine();
        let held = engine.cluster().reservation(id).filter(|held| !held.bundles.is_empty())?;
        let nodes = held.bundles.iter().map(|(_, node)| node).unique().collect_vec();
        let more = if nodes.len() > MOST_HOLDERS_NAMED { ", …" } else { "" };
        let (names, strategy) = (
            nodes.iter().take(MOST_HOLDERS_NAMED).join(", "),
            engine.cluster().group(id)?.facts().strategy,
        );
        let parts = engine.cluster().group(id)?.facts().parts(held.bundles.len());
        Some(format!(
            "Berth has reserved capacity for its {parts} on {} ({names}{more}), with the strategy {strategy:?}.",
            counted(nodes.len(), "node")
        ))
    }
}

fn holder(Holding { occupant, queue, amount, ends_by, obstruction, budget }: Holding) -> Holder {
    let obstruction = match (obstruction, budget) {
        (_, Some(budget)) => Some(format!("the disruption budget {} protects it", budget.name)),
        (Some(Obstruction::MinRuntime), _) => {
            Some("it has yet to run for its queue's minRuntime".into())
        }
        (Some(Obstruction::StuckTerminating), _) => Some("it is stuck Terminating".into()),
        (Some(Obstruction::Idle), _) => Some("some or all of that is idle".into()),
        _ => None,
    };
    Holder {
        name: Name::from(&occupant),
        queue: queue.map(|queue| queue.to_string()),
        holds: amount
            .as_ref()
            .map(|own| format!("{} {}", quantity_text(&own.0, own.1), unit(&own.0, own.1))),
        holds_in_words: amount.map(|amount| amount.to_string()),
        ends_by: ends_by.map(|time| time.to_string()),
        obstruction,
    }
}
