//! The four verbs, as questions to the leader's control.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use super::wire::{
    BindRequest, ErrorReply, FilterReply, HostScore, NodeList, NodesRequest, PreemptReply,
    PreemptRequest,
};
use crate::control::{BindResult, FilterResult, Outcome};
use crate::engine::{Key, Text};
use crate::kubernetes::Handle;

/// kube-scheduler's watch can be ahead of Berth's. A filter holds up all its pods, and a bind only one.
const FILTER_PATIENCE: Duration = Duration::from_millis(50);
const BIND_PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(2);
/// To decode more nodes than this slows kube-scheduler, so those that it has no use for are left out.
const LONG_LIST: usize = 500;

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

async fn filter(operator: &Handle, request: NodesRequest) -> Reply {
    let (request, deadline) = (Arc::new(request), Instant::now() + FILTER_PATIENCE);
    loop {
        let own = request.clone();
        let answer = operator.ask(move |control| {
            let names = own.names().map_err(Failure::Malformed)?;
            let FilterResult { refusals, are_early } = control.filter(&own.pod, &names);
            let is_final = !are_early || Instant::now() >= deadline;
            is_final.then(|| reply(&filtered(&own, &names, &refusals))).transpose()
        });
        match answer.await.ok_or(Failure::NotLeading)?? {
            Some(reply) => return Ok(reply),
            None => sleep(PAUSE).await,
        }
    }
}

fn filtered<'a>(
    request: &'a NodesRequest,
    names: &[&'a str],
    refusals: &'a [Option<Text>],
) -> FilterReply<'a> {
    let passed = refusals.iter().positions(Option::is_none);
    let failed =
        names.iter().zip(refusals).filter_map(|(&node, why)| Some((node, why.as_deref()?)));
    // kube-scheduler reads the refusals only if no node has passed.
    let most_failed = if refusals.contains(&None) { LONG_LIST } else { usize::MAX };
    let mut answer = FilterReply {
        failed_and_unresolvable_nodes: failed.take(most_failed).collect(),
        ..FilterReply::default()
    };
    match request.whole_nodes() {
        Some(nodes) => {
            answer.nodes = Some(NodeList { items: Some(passed.map(|at| &*nodes[at]).collect()) })
        }
        None => answer.node_names = Some(passed.map(|at| names[at]).collect()),
    }
    answer
}

async fn prioritize(operator: &Handle, request: NodesRequest) -> Reply {
    let answer = operator.ask(move |control| {
        let names = request.names().map_err(Failure::Malformed)?;
        let scores = control.prioritize(&request.pod, &names);
        // A node that is left out scores 0, so the order stays the same.
        let lowest = scores.iter().copied().min().filter(|_| scores.len() > LONG_LIST);
        let scored = names.into_iter().zip(scores).filter(|&(_, score)| Some(score) != lowest);
        reply(&scored.map(|(host, score)| HostScore { host, score }).collect_vec())
    });
    answer.await.ok_or(Failure::NotLeading)?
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
            match control.approve_binding(key, &own.pod_uid, &own.node) {
                BindResult::Sending(write_key) => Ok(write_key),
                other => Err(other),
            }
        });
        break match cleared.await.ok_or(Failure::NotLeading)? {
            Ok(Outcome::Done(_)) | Err(BindResult::Bound) => String::new(),
            Ok(
                Outcome::Invalid(why)
                | Outcome::Refused(why)
                | Outcome::Protected(why)
                | Outcome::Unknown(why),
            )
            | Err(BindResult::Refused(why)) => why,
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
