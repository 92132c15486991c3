//! The four verbs, as questions to the leader's control.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use super::wire::{
    BindRequest, ErrorReply, FilterReply, HostScore, NodeList, NodesRequest, PreemptReply,
    PreemptRequest,
};
use crate::control::{Clearance, Outcome};
use crate::engine::Key;
use crate::kubernetes::Handle;

/// kube-scheduler's watch can be ahead of Berth's. A filter holds up all its pods, and a bind only one.
const FILTER_PATIENCE: Duration = Duration::from_millis(50);
const BIND_PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub enum Verb {
    Filter,
    Prioritize,
    Preempt,
    Bind,
}

pub enum Failure {
    Malformed(String),
    NotLeading,
}

type Reply = Result<Vec<u8>, Failure>;

impl Verb {
    pub const ALL: [Self; 4] = [Self::Filter, Self::Prioritize, Self::Preempt, Self::Bind];

    pub fn path(self) -> &'static str {
        match self {
            Self::Filter => "/filter",
            Self::Prioritize => "/prioritize",
            Self::Preempt => "/preempt",
            Self::Bind => "/bind",
        }
    }

    pub async fn answer(self, operator: &Handle, body: &[u8]) -> Reply {
        match self {
            Self::Filter => filter(operator, parse(body)?).await,
            Self::Prioritize => prioritize(operator, parse(body)?).await,
            Self::Preempt => preempt(operator, parse(body)?).await,
            Self::Bind => bind(operator, parse(body)?).await,
        }
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body).map_err(|error| Failure::Malformed(error.to_string()))
}

fn reply(content: &impl Serialize) -> Reply {
    serde_json::to_vec(content).map_err(|error| Failure::Malformed(error.to_string()))
}

async fn filter(operator: &Handle, mut request: NodesRequest) -> Reply {
    let names = request.take_names().map_err(Failure::Malformed)?;
    let (question, deadline) = (Arc::new((request.pod, names)), Instant::now() + FILTER_PATIENCE);
    let refusals = loop {
        let own = question.clone();
        let verdicts = operator.ask(move |control| control.filter(&own.0, &own.1)).await;
        match verdicts.ok_or(Failure::NotLeading)? {
            verdicts if verdicts.are_early && Instant::now() < deadline => sleep(PAUSE).await,
            verdicts => break verdicts.refusals,
        }
    };
    let verdicts = || question.1.iter().map(String::as_str).zip(&refusals);
    let failed = verdicts().filter_map(|(node, refusal)| Some((node, refusal.as_deref()?)));
    let mut answer =
        FilterReply { failed_and_unresolvable_nodes: failed.collect(), ..Default::default() };
    match request.nodes {
        Some(NodeList { items }) => {
            let passed =
                items.into_iter().flatten().zip(&refusals).filter(|(_, why)| why.is_none());
            answer.nodes = Some(NodeList { items: Some(passed.map(|(node, _)| node).collect()) });
        }
        None => {
            let passed = verdicts().filter(|(_, why)| why.is_none());
            answer.node_names = Some(passed.map(|(node, _)| node).collect());
        }
    }
    reply(&answer)
}

async fn prioritize(operator: &Handle, mut request: NodesRequest) -> Reply {
    let names = request.take_names().map_err(Failure::Malformed)?;
    let scored = operator.ask(move |control| (control.prioritize(&request.pod, &names), names));
    let (scores, names) = scored.await.ok_or(Failure::NotLeading)?;
    reply(
        &names
            .iter()
            .zip(scores)
            .map(|(host, score)| HostScore { host, score })
            .collect::<Vec<_>>(),
    )
}

async fn preempt(operator: &Handle, mut request: PreemptRequest) -> Reply {
    let victims = request.take_victims();
    let options: Vec<_> = (victims.iter())
        .map(|(node, own)| {
            (node.clone(), own.pods.iter().flatten().map(|pod| pod.uid.clone()).collect())
        })
        .collect();
    let allowed = operator.ask(move |control| control.allow_preemptions(&request.pod, &options));
    let allowed = victims.into_iter().zip(allowed.await.ok_or(Failure::NotLeading)?);
    let allowed = allowed.filter_map(|(option, is_allowed)| is_allowed.then_some(option));
    reply(&PreemptReply { node_name_to_meta_victims: allowed.collect() })
}

async fn bind(operator: &Handle, request: BindRequest) -> Reply {
    let (request, deadline) = (Arc::new(request), Instant::now() + BIND_PATIENCE);
    let error = loop {
        let own = request.clone();
        let cleared = operator.ask_and_follow(move |control| {
            let key = Key {
                namespace: own.pod_namespace.as_str().into(),
                name: own.pod_name.as_str().into(),
            };
            match control.clear_binding(key, &own.pod_uid, &own.node) {
                Clearance::Sending(errand) => Ok(errand),
                other => Err(other),
            }
        });
        break match cleared.await.ok_or(Failure::NotLeading)? {
            Ok(Outcome::Done(_)) | Err(Clearance::Bound) => String::new(),
            Ok(Outcome::Invalid(why) | Outcome::Refused(why) | Outcome::Unknown(why))
            | Err(Clearance::Refused(why)) => why,
            Ok(Outcome::Gone) => "the pod is gone".into(),
            // The watch will show where it is bound.
            _ if Instant::now() < deadline => {
                sleep(PAUSE * 10).await;
                continue;
            }
            Ok(Outcome::Conflict) => "the pod is bound or being deleted".into(),
            Err(_) => "Berth has seen no pod with that name and UID".into(),
        };
    };
    reply(&ErrorReply { error })
}
