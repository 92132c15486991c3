//! The process: its defaults, its health checks, its log and its end.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Result, ensure};
use berth_e2e::manifest::{cpu, group, nodes, pod};
use berth_e2e::{BERTH_NAMESPACE, Berth, berth_binary, eventually};
use http::StatusCode;
use kube::{Client, Config};
use serde_json::{Value, json};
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

#[tokio::test]
async fn port_alone_is_the_default_and_is_served_on_ipv6_and_ipv4() -> Result<()> {
    let scene = Scene::with([]).await?;
    assert_says(&Berth::command(&scene, &["run", "--help"]).await?, &["[default: :8080]"]);
    let mut berth = scene.spawn(&berth_binary()?, &["run", "--listen=:0"])?;
    let port = berth.wait_for_line("health checks on ").await?.parse::<SocketAddr>()?.port();
    for ip in [IpAddr::from(Ipv6Addr::LOCALHOST), Ipv4Addr::LOCALHOST.into()] {
        let url = format!("http://{}", SocketAddr::new(ip, port));
        let request = http::Request::get("/healthz").body(Vec::new())?;
        assert_eq!(
            Client::try_from(Config::new(url.parse()?))?.request_text(request).await?,
            "ok\n"
        );
    }
    Ok(())
}

#[tokio::test]
async fn misspelt_log_filter_gets_a_warning_and_silences_nothing() -> Result<()> {
    let scene = Scene::with([]).await?;
    for (filter, is_misspelt) in [
        ("verbose", true),
        ("berth=verbose", true),
        ("berth=", true),
        ("", false),
        ("breth=debug", false),
        ("info, kube=warn", false),
    ] {
        let mut berth = Berth::launch_as(&scene, &scene.kubeconfig_of("berth"), filter, &[])?;
        berth.process.wait_for_line("health checks on ").await?;
        assert_eq!(berth.process.log().contains("is not a log filter"), is_misspelt, "{filter:?}");
    }
    Ok(())
}

#[tokio::test]
async fn idle_reservation_gets_a_placeholder_by_default() -> Result<()> {
    let idle = group("idle", json!({"bundles": [{"name": "a", "resources": cpu(1)}]}));
    let scene = Scene::with(nodes(1, cpu(1)).chain([idle])).await?;
    let _berth = Berth::start(&scene).await?;
    let get = ["get", "pods", "-n", BERTH_NAMESPACE, "-o=jsonpath={.items[*].spec.nodeName}"];
    eventually(async || {
        ensure!(scene.kubectl(get).await? == "n1", "n1 has no placeholder");
        Ok(())
    })
    .await
}
