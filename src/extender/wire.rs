//! The extender's requests and replies, as kube-scheduler spells them. With `nodeCacheCapable` it
//! sends names and UIDs, and without it whole objects.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::translate::objects::Pod;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct NodesRequest {
    pub pod: Pod,
    nodes: Option<NodeList<Box<RawValue>>>,
    /// Left as text, so that thousands of names can be borrowed from it.
    node_names: Option<Box<RawValue>>,
}

#[derive(Deserialize, Serialize)]
pub struct NodeList<N> {
    pub items: Option<Vec<N>>,
}

#[derive(Deserialize)]
struct Object<M> {
    metadata: M,
}

#[derive(Deserialize)]
struct Named<'a> {
    name: &'a str,
}

#[derive(Deserialize)]
struct Identified {
    uid: String,
}

impl NodesRequest {
    /// In the order of the nodes.
    pub fn names(&self) -> Result<Vec<&str>, String> {
        if let Some(names) = &self.node_names {
            return serde_json::from_str(names.get())
                .map_err(|error| format!("NodeNames: {error}"));
        }
        let nodes = self.whole_nodes().ok_or("it has neither Nodes nor NodeNames")?;
        let names = nodes.iter().map(|node| {
            serde_json::from_str(node.get()).map(|own: Object<Named>| own.metadata.name)
        });
        names.collect::<Result<_, _>>().map_err(|error| format!("Nodes.items: {error}"))
    }

    /// None if it has only their names.
    pub fn whole_nodes(&self) -> Option<&[Box<RawValue>]> {
        let list = self.nodes.as_ref().filter(|_| self.node_names.is_none())?;
        Some(list.items.as_deref().unwrap_or_default())
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct FilterReply<'a> {
    pub nodes: Option<NodeList<&'a RawValue>>,
    pub node_names: Option<Vec<&'a str>>,
    pub failed_nodes: BTreeMap<&'a str, &'a str>,
    /// To evict pods there would not help.
    pub failed_and_unresolvable_nodes: BTreeMap<&'a str, &'a str>,
    pub error: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct HostScore<'a> {
    pub host: &'a str,
    pub score: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct PreemptRequest {
    pub pod: Pod,
    node_name_to_victims: Option<BTreeMap<String, Victims<Object<Identified>>>>,
    node_name_to_meta_victims: Option<BTreeMap<String, Victims<Uid>>>,
}

#[derive(Deserialize, Serialize)]
pub struct Victims<P> {
    #[serde(rename = "Pods")]
    pub pods: Option<Vec<P>>,
    #[serde(rename = "NumPDBViolations", default)]
    budget_violations: i64,
}

#[derive(Deserialize, Serialize)]
pub struct Uid {
    #[serde(rename = "UID")]
    pub uid: String,
}

impl PreemptRequest {
    pub fn take_victims(&mut self) -> BTreeMap<String, Victims<Uid>> {
        let whole = self.node_name_to_victims.take().into_iter().flatten();
        let by_uid = whole.map(|(node, Victims { pods, budget_violations })| {
            let uids = pods.into_iter().flatten().map(|pod| Uid { uid: pod.metadata.uid });
            (node, Victims { pods: Some(uids.collect()), budget_violations })
        });
        by_uid.chain(self.node_name_to_meta_victims.take().into_iter().flatten()).collect()
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct PreemptReply {
    pub node_name_to_meta_victims: BTreeMap<String, Victims<Uid>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct BindRequest {
    pub pod_name: String,
    pub pod_namespace: String,
    #[serde(rename = "PodUID")]
    pub pod_uid: String,
    pub node: String,
}

/// Of bind, and of any request that fails.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ErrorReply {
    pub error: String,
}
