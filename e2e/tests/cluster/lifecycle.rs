//! The process: its health checks and its end.

use anyhow::{Result, ensure};
use berth_e2e::manifest::{cpu, nodes, pod};
use berth_e2e::{Berth, eventually};
use http::StatusCode;

use crate::scene::Scene;

#[tokio::test]
async fn berth_is_healthy_at_once_and_ready_when_it_can_read_the_cluster() -> Result<()> {
    let scene = Scene::with([]).await?;
    scene.kubectl(["delete", "crd", "queues.berth.dev"]).await?;
    let mut berth = Berth::launch(&scene)?;
    eventually(async || {
        ensure!(berth.process.log().contains("kubectl apply -f crds"), "it gives no advice");
        Ok(())
    })
    .await?;
    assert_eq!(berth.probe("/healthz").await?, StatusCode::OK);
    assert_eq!(berth.probe("/readyz").await?, StatusCode::SERVICE_UNAVAILABLE);

    scene.kubectl(["apply", "-f", "crds"]).await?;
    eventually(async || {
        ensure!(berth.probe("/readyz").await? == StatusCode::OK, "it is not ready");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn berth_exits_cleanly_on_sigterm() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(1)).chain([pod("work", cpu(1))])).await?;
    let berth = Berth::start(&scene).await?;
    scene.runs("work").await?;
    assert_eq!(berth.terminate().await?.code(), Some(0));
    Ok(())
}
