//! Binds pods to nodes in turn. It reads nothing and decides nothing, so the API server sets its pace.

use anyhow::Result;
use berth_e2e::NAMESPACE;
use futures::{StreamExt, TryStreamExt, stream};
use http::Request;
use http::header::CONTENT_TYPE;
use kube::Client;
use serde_json::json;

use crate::workload::{Workload, node_name, pod_name};

/// Twice as many as Berth has, so that the API server never waits.
const BINDINGS_IN_FLIGHT: usize = 64;

pub async fn run(workload: Workload) -> Result<()> {
    let client = Client::try_default().await?;
    let bindings = stream::iter(0..workload.pods.get())
        .map(|index| bind(&client, pod_name(index), node_name(index % workload.nodes)));
    bindings.buffer_unordered(BINDINGS_IN_FLIGHT).try_collect::<()>().await?;
    // Its peak memory can be read only while it lives.
    std::future::pending().await
}

async fn bind(client: &Client, pod: String, node: String) -> Result<()> {
    let binding = json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod},
        "target": {"kind": "Node", "name": node},
    });
    let request = Request::post(format!("/api/v1/namespaces/{NAMESPACE}/pods/{pod}/binding"))
        .header(CONTENT_TYPE, "application/json");
    client.request_text(request.body(binding.to_string().into_bytes())?).await?;
    Ok(())
}
