//! The views of all nodes, and of one.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, State};
use itertools::Itertools;
use serde_json::json;

use super::site::{NotFound, Reply, Site, reply};
use crate::engine::report::NodeClaim;
use crate::engine::{Name, as_number, report};
use crate::inspect::{ObjectName, Replica};

pub async fn all(State(site): State<Arc<Site>>) -> Reply {
    site.view(|seen| reply(json!(seen.into_replica()?.nodes()))).await
}

pub async fn one(
    State(site): State<Arc<Site>>,
    Path((_secret, name)): Path<(String, String)>,
) -> Reply {
    site.view(move |seen| {
        let replica = seen.into_replica()?; let node = replica.nodes().into_iter().find(|node| node.name == name);
        let node = node.ok_or_else(|| NotFound(format!("There is no node called “{name}”.")))?;
        let claims = report::claims_on(replica.control().engine(), &node.name).into_iter();
        let claims = claims.map(|NodeClaim { kind, occupant, queue, resources }| {
            let (work, noun) = (ObjectName::from(&occupant), occupant.noun());
            json!({"kind": kind, "work": work, "noun": noun, "queue": queue, "amounts": resources.to_string()})
        });
        reply(json!({"claims": claims.collect_vec(), "node": node}))
    })
    .await
}

/// By partition and resource, what the nodes have together.
pub fn capacity(replica: &Replica) -> BTreeMap<&Name, BTreeMap<&Name, f64>> {
    let nodes = replica.control().engine().cluster().nodes();
    let partitions = nodes.partitions().keys().map(|partition| {
        let amounts = nodes.capacity_of(partition).iter();
        (partition, amounts.map(|(name, amount)| (name, as_number(name, amount))).collect())
    });
    partitions.collect()
}
