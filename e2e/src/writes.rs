//! Counts the API server's writes, for benchmarks.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use http::Request;
use tokio::time::sleep;

use crate::Cluster;

/// Waits for this long, and returns the writes of that time by resource, from whomever.
pub async fn writes_during(cluster: &Cluster, time: Duration) -> Result<BTreeMap<String, u64>> {
    let before = writes_so_far(cluster).await?;
    sleep(time).await;
    let mut written = writes_so_far(cluster).await?;
    written.iter_mut().for_each(|(kind, count)| *count -= before.get(kind).unwrap_or(&0));
    written.retain(|_, count| *count > 0);
    Ok(written)
}

/// By resource, since the API server started.
pub async fn writes_so_far(cluster: &Cluster) -> Result<BTreeMap<String, u64>> {
    let metrics = cluster.client().request_text(Request::get("/metrics").body(Vec::new())?).await?;
    let mut counts = BTreeMap::<String, u64>::new();
    for line in metrics.lines().filter(|line| line.starts_with("apiserver_request_total{")) {
        let label = |key: &str| Some(line.split_once(&format!(",{key}=\""))?.1.split_once('"')?.0);
        if !matches!(label("verb"), Some("GET" | "LIST" | "WATCH")) {
            let count: u64 = line.rsplit(' ').next().unwrap_or_default().parse()?;
            *counts.entry(label("resource").unwrap_or_default().into()).or_default() += count;
        }
    }
    Ok(counts)
}
