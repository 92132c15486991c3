//! Removes all that Berth can leave on nodes and in its namespace, for when no Berth will run again.

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::api::names::{annotation, label};
use crate::translate::kept_node::Marks;
use crate::translate::node::HANDOVER;
use crate::translate::objects::Meta;

/// Returns how many placeholders and taints there were. It also lets autoscalers remove the nodes that
/// were kept for outputs, and removes the evidence against nodes.
pub async fn sweep(client: Client, namespace: &str) -> Result<(usize, usize)> {
    let (nodes, mut taints) = (Api::<Node>::all(client.clone()), 0);
    for node in nodes.list(&ListParams::default()).await? {
        let metadata = Meta { annotations: node.annotations().clone(), ..Meta::default() };
        let mut annotations = Marks::read(&metadata).patch(false).unwrap_or_default();
        annotations.extend(
            metadata
                .annotation(annotation::SUSPICION)
                .map(|_| (annotation::SUSPICION.into(), Value::Null)),
        );
        if !annotations.is_empty() {
            let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
            nodes.patch(&node.name_any(), &PatchParams::default(), &patch).await?;
        }
        let mut all = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let Some(position) = all.position(|taint| taint.key == HANDOVER) else { continue };
        let path = format!("/spec/taints/{position}");
        let is_still_there =
            json!({"op": "test", "path": format!("{path}/key"), "value": HANDOVER});
        let steps =
            serde_json::from_value(json!([is_still_there, {"op": "remove", "path": path}]))?;
        nodes.patch(&node.name_any(), &PatchParams::default(), &Patch::<()>::Json(steps)).await?;
        taints += 1;
    }
    let pods = Api::<Pod>::namespaced(client, namespace);
    let (at_once, labelled) =
        (DeleteParams::default().grace_period(0), ListParams::default().labels(label::PLACEHOLDER));
    let deleted = pods.delete_collection(&at_once, &labelled).await?;
    Ok((deleted.left().map_or(0, |list| list.items.len()), taints))
}
