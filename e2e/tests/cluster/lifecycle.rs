//! The process: its health checks and its end.

use std::fs;

use anyhow::{Result, ensure};
use berth_e2e::manifest::{cpu, nodes, pod};
use berth_e2e::{Berth, eventually};
use http::StatusCode;
use serde_json::Value;
use tokio::net::TcpSocket;

use crate::scene::{Scene, assert_says};

#[tokio::test]
async fn berth_is_healthy_at_once_and_ready_when_it_can_read_the_cluster() -> Result<()> {
    let scene = Scene::with([]).await?;
    scene.kubectl(["delete", "crd", "queues.berth.dev"]).await?;
    let mut berth = Berth::launch(&scene)?;
    let advice = berth.process.wait_for_line("the cluster has no queues; ").await?;
    assert_says(&advice, &["berth crds | kubectl apply -f -"]);
    assert_eq!(berth.probe("/healthz").await?.0, StatusCode::OK);
    assert_eq!(berth.probe("/readyz").await?.0, StatusCode::SERVICE_UNAVAILABLE);

    scene.kubectl(["apply", "-f", "crds"]).await?;
    eventually(async || {
        ensure!(berth.probe("/readyz").await?.0 == StatusCode::OK, "it is not ready");
        Ok(())
    })
    .await?;
    assert_eq!(berth.process.log().matches("has no queues").count(), 1);
    Ok(())
}

#[tokio::test]
async fn server_that_is_gone_or_refuses_the_credentials_is_named_once_in_a_json_log() -> Result<()>
{
    let scene = Scene::with([]).await?;
    let admin: Value = serde_json::from_slice(&fs::read(scene.kubeconfig())?)?;
    // Bound, so that nobody else takes the port, and refusing connections.
    let closed = TcpSocket::new_v4()?;
    closed.bind("127.0.0.1:0".parse()?)?;
    for (field, value, advice) in [
        ("/clusters/0/cluster/server", format!("https://{}", closed.local_addr()?), "cannot reach"),
        ("/users/0/user/token", "wrong".into(), "does not accept Berth's credentials"),
    ] {
        let mut config = admin.clone();
        *config.pointer_mut(field).unwrap() = value.into();
        let path = scene.kubeconfig_of("broken");
        fs::write(&path, config.to_string())?;
        let mut berth = Berth::launch_as(&scene, &path, "berth=info", &["--log-format=json"])?;
        berth.process.wait_for_line(advice).await?;
        assert_says(&berth.probe("/readyz").await?.1, &[advice]);
        let log = berth.process.log();
        let lines: Vec<Value> = log.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        assert_eq!(lines.iter().filter(|line| line["level"] != "INFO").count(), 1, "{log}");
    }
    Ok(())
}

#[tokio::test]
async fn berth_exits_cleanly_on_sigterm() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(1)).chain([pod("work", cpu(1))])).await?;
    let berth = Berth::start(&scene).await?;
    scene.runs("work").await?;
    assert_eq!(berth.terminate().await?.code(), Some(0));
    Ok(())
}
