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
    pub nodes: Option<NodeList>,
    pub node_names: Option<Vec<String>>,
}

#[derive(Default, Deserialize, Serialize)]
pub struct NodeList {
    pub items: Option<Vec<Box<RawValue>>>,
}

#[derive(Deserialize)]
struct Object {
    metadata: Identity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Identity {
    name: String,
    uid: String,
}

impl NodesRequest {
    /// Takes the names out, in the order of the nodes.
    pub fn take_names(&mut self) -> Result<Vec<String>, String> {
        if let Some(names) = self.node_names.take() {
            self.nodes = None;
            return Ok(names);
        }
        let nodes = self.nodes.as_ref().ok_or("it has neither Nodes nor NodeNames")?;
        let name =
            |node: &RawValue| serde_json::from_str(node.get()).map(|own: Object| own.metadata.name);
        let names = nodes.items.iter().flatten().map(|node| name(node));
        names.collect::<Result<_, _>>().map_err(|error| format!("Nodes.items: {error}"))
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct FilterReply<'a> {
    pub nodes: Option<NodeList>,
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
    node_name_to_victims: Option<BTreeMap<String, Victims<Object>>>,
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
