//! Calls to the extender that kube-scheduler would not make.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use anyhow::Result;
use berth_e2e::manifest::{cpu, group, node, pod, queue};
use berth_e2e::{BERTH_NAMESPACE, Berth, DEADLINE, eventually};
use k8s_openapi::api::core::v1::Pod;
use kube::{Client, Config, ResourceExt};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::extender::{LISTEN, by_default};
use crate::scene::{Scene, assert_says, is_true};

/// Returns the whole reply.
fn post(extender: SocketAddr, verb: &str, length: usize, body: &str) -> Result<String> {
    let mut connection = TcpStream::connect(extender)?;
    connection.set_read_timeout(Some(DEADLINE))?;
    write!(connection, "POST /{verb} HTTP/1.0\r\nContent-Length: {length}\r\n\r\n{body}")?;
    let mut reply = String::new();
    connection.read_to_string(&mut reply)?;
    Ok(reply)
}

#[tokio::test]
async fn bad_requests_get_clear_errors_and_bind_checks_again() -> Result<()> {
    let idle = group("idle", json!({"bundles": [{"name": "a", "resources": cpu(3)}]}));
    let scene =
        Scene::with([node("n1", cpu(4)), queue("closed", json!({"state": "Stopped"})), idle])
            .await?;
    let mut berth = Berth::start_with(&scene, LISTEN).await?;
    let extender = berth.extender().await?;
    for (verb, body, error) in [
        ("filter", "{", "EOF while parsing"),
        ("filter", r#"{"Pod": {}}"#, "neither Nodes nor NodeNames"),
        ("prioritize", r#"{"Pod": null, "NodeNames": []}"#, "invalid type: null"),
        ("preempt", "[]", "malformed request"),
        ("bind", r#"{"PodName": "p"}"#, "missing field"),
    ] {
        assert_says(&post(extender, verb, body.len(), body)?, &["400 Bad Request", error]);
    }
    assert_says(&post(extender, "filter", (64 << 20) + 1, "")?, &["413", "64 MiB"]);

    scene.group_says("idle", is_true).await?;
    let pods = [pod("a", cpu(1)), pod("b", cpu(1)), pod("held", cpu(1)).in_queue("closed")];
    scene.create(pods.map(by_default)).await?;
    scene.waits("held", "QueueStopped").await?;
    let uid = async |name| anyhow::Ok(scene.api::<Pod>().get(name).await?.uid());
    for (name, uid, error) in [
        ("held", uid("held").await?, "turn has not come"),
        ("a", uid("b").await?, "no pod with that name and UID"),
        ("a", uid("a").await?, r#"{"Error":""}"#),
        ("a", uid("a").await?, r#"{"Error":""}"#),
        ("b", uid("b").await?, "node n1 had too little room"),
    ] {
        let body = json!({"PodName": name, "PodNamespace": "default", "PodUID": uid, "Node": "n1"})
            .to_string();
        assert_says(&post(extender, "bind", body.len(), &body)?, &["200 OK", error]);
    }
    assert_eq!(scene.runs("a").await?, "n1");
    Ok(())
}

/// A folder like the chart's Secret, with a CA of its own.
fn certificates() -> Result<TempDir> {
    let mut authority = CertificateParams::new([])?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let own = CertificateParams::new(["berth-extender".into()])?.signed_by(&key, &authority)?;
    let folder = TempDir::new()?;
    for (name, pem) in
        [("ca.crt", authority.pem()), ("tls.crt", own.pem()), ("tls.key", key.serialize_pem())]
    {
        fs::write(folder.path().join(name), pem)?;
    }
    Ok(folder)
}

async fn filter_as(extender: SocketAddr, caller: Option<&Path>) -> Result<Value> {
    let mut config = Config::new(format!("https://{extender}").parse()?);
    config.accept_invalid_certs = true;
    let file = |name| caller.map(|folder| folder.join(name).display().to_string());
    (config.auth_info.client_certificate, config.auth_info.client_key) =
        (file("tls.crt"), file("tls.key"));
    let request =
        http::Request::post("/filter").body(r#"{"Pod": {}, "NodeNames": ["n1"]}"#.into())?;
    Ok(Client::try_from(config)?.request(request).await?)
}

#[tokio::test]
async fn only_a_caller_with_a_certificate_from_the_ca_is_answered_also_through_the_standby()
-> Result<()> {
    let (scene, own, foreign) =
        (Scene::with([node("n1", cpu(1))]).await?, certificates()?, certificates()?);
    let flags = [LISTEN[0], &format!("--extender-tls={}", own.path().display())];
    let mut replicas =
        [Berth::start_with(&scene, &flags).await?, Berth::start_with(&scene, &flags).await?];
    for replica in &mut replicas {
        let extender = replica.extender().await?;
        let reply = eventually(async || filter_as(extender, Some(own.path())).await).await?;
        assert_eq!(reply["NodeNames"], json!(["n1"]));
        assert!(filter_as(extender, None).await.is_err());
        assert!(filter_as(extender, Some(foreign.path())).await.is_err());
    }
    Ok(())
}

#[tokio::test]
async fn extender_refuses_to_start_off_loopback_without_tls() -> Result<()> {
    let scene = Scene::with([]).await?;
    for address in ["0.0.0.0:0", "[::]:0", ":0"] {
        let mut berth = Berth::launch_with(&scene, &[&format!("--extender-listen={address}")])?;
        let advice = berth.process.wait_for_line("could bind any pod; ").await?;
        assert_says(&advice, &["set --extender-tls", "loopback"]);
        assert!(!berth.process.log().contains("health checks on"));
    }
    assert_eq!(scene.kubectl(["get", "leases", "-n", BERTH_NAMESPACE]).await?, "");
    Ok(())
}

#[tokio::test]
async fn standby_passes_calls_to_a_leader_at_an_ipv6_address() -> Result<()> {
    let (scene, own) = (Scene::with([node("n1", cpu(1))]).await?, certificates()?);
    let tls = format!("--extender-tls={}", own.path().display());
    let flags = ["--extender-listen=:0", "--extender-advertise=::1", &tls];
    let _leader = Berth::start_with(&scene, &flags).await?;
    let mut standby = Berth::start_with(&scene, &flags).await?;
    let port = standby.extender().await?.port();
    for host in ["[::1]", "127.0.0.1"] {
        let extender = format!("{host}:{port}").parse()?;
        let reply = eventually(async || filter_as(extender, Some(own.path())).await).await?;
        assert_eq!(reply["NodeNames"], json!(["n1"]));
    }
    Ok(())
}
