//! What `berth nodes --clear` asks of the API server.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::plainly;
use crate::api::names::annotation::SUSPICION;
use crate::translate::objects::is_a_name;
use crate::translate::suspicion;

/// Returns what it did.
pub async fn clear(client: Client, name: &str) -> Result<String> {
    let (nodes, missing) = (Api::<Node>::all(client), || format!("there is no node {name:?}"));
    ensure!(is_a_name(name), missing());
    let node = nodes.get_metadata_opt(name).await.map_err(plainly)?.with_context(missing)?;
    if !node.annotations().contains_key(SUSPICION) {
        return Ok(format!("There is no evidence against node {name}."));
    }
    let patch = Patch::Merge(json!({"metadata": {"annotations": suspicion::annotations(&[])}}));
    nodes.patch_metadata(name, &PatchParams::default(), &patch).await.map_err(plainly)?;
    Ok(format!("Cleared node {name}."))
}
