//! Berths whose Leases are in different namespaces.

use anyhow::{Result, ensure};
use berth_e2e::manifest::{Manifest, cpu, nodes, pod};
use berth_e2e::{BERTH_NAMESPACE, Berth, eventually};
use http::StatusCode;
use rustix::process::Signal;
use serde_json::json;

use crate::failover::{LONG_LEASE, SHORT_LEASE, holder, leads};
use crate::scene::{Scene, assert_says};

const YIELDS: &str = "standing by: another Berth";

/// With the administrator's credentials, and so with its Lease in the namespace `default`.
fn on_a_laptop(scene: &Scene, flags: &[&str]) -> Result<Berth> {
    Berth::launch_as(scene, &scene.kubeconfig(), "berth=info", flags)
}

/// A Lease in the namespace `kube-public` that nobody renews.
fn held_lease(seconds: u32) -> Manifest {
    let spec = json!({"holderIdentity": "elsewhere", "leaseDurationSeconds": seconds});
    let fields = json!({"metadata": {"namespace": "kube-public"}, "spec": spec});
    Manifest::of("coordination.k8s.io/v1", "Lease", "berth", fields)
}

fn leaders_lease(seconds: u32) -> Manifest {
    held_lease(seconds).annotation("berth.dev/outlook", "{}")
}

async fn free_that_lease(scene: &Scene) -> Result<()> {
    let patch = r#"-p={"spec":{"holderIdentity":null}}"#;
    scene.kubectl(["patch", "lease/berth", "-n=kube-public", "--type=merge", patch]).await.map(drop)
}

async fn until_leading_is(berth: &mut Berth, expected: bool) -> Result<()> {
    eventually(async || {
        ensure!(leads(berth).await? == expected, "berth_leader is not {}", u8::from(expected));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn newcomer_stands_by_ready_says_why_and_leads_once_the_lease_is_freed() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(1))).await?;
    let mut installed = Berth::start_with(&scene, LONG_LEASE).await?;
    let mut laptop = on_a_laptop(&scene, LONG_LEASE)?;
    let why = [&holder(&scene).await?, "in namespace berth-system"];
    assert_says(&laptop.process.wait_for_line(YIELDS).await?, &why);
    let (readiness, events) = eventually(async || {
        let (status, body) = laptop.probe("/readyz").await?;
        let events = scene.kubectl(["events", "--types=Warning"]).await?;
        ensure!(status == StatusCode::OK && events.contains("AnotherBerthLeads"), "{body}{events}");
        Ok((body, events))
    })
    .await?;
    assert_says(&readiness, &why);
    assert_says(&events, &why);
    assert_eq!((leads(&mut installed).await?, leads(&mut laptop).await?), (true, false));
    assert!(!installed.process.log().contains("lost the Lease"));

    installed.terminate().await?;
    scene.create([pod("later", cpu(1))]).await?;
    scene.runs("later").await?;
    assert_eq!(laptop.probe("/readyz").await?.1, "ok\n");
    Ok(())
}

#[tokio::test]
async fn of_two_that_take_their_leases_at_once_only_one_ever_leads() -> Result<()> {
    let scene = Scene::with([leaders_lease(1800)]).await?;
    let mut both = [Berth::launch_with(&scene, LONG_LEASE)?, on_a_laptop(&scene, LONG_LEASE)?];
    for berth in &mut both {
        berth.process.wait_for_line(YIELDS).await?;
    }
    free_that_lease(&scene).await?;
    eventually(async || {
        for (winner, namespace) in [(0, BERTH_NAMESPACE), (1, "default")] {
            let loser = both[1 - winner].probe("/readyz").await?.1;
            if leads(&mut both[winner]).await? && loser.contains(&format!("namespace {namespace}"))
            {
                assert!(!both[1 - winner].process.log().contains("took the Lease"));
                return Ok(());
            }
        }
        anyhow::bail!("neither leads with the other standing by")
    })
    .await
}

#[tokio::test]
async fn leader_yields_to_one_that_leads_regardless_but_not_to_a_lookalike() -> Result<()> {
    let scene = Scene::with([held_lease(1800)]).await?;
    let mut berth = Berth::start_with(&scene, LONG_LEASE).await?;
    assert!(leads(&mut berth).await?);

    scene.kubectl(["annotate", "lease/berth", "-n=kube-public", "berth.dev/outlook={}"]).await?;
    until_leading_is(&mut berth, false).await?;
    assert_says(&berth.process.wait_for_line(YIELDS).await?, &["elsewhere", "kube-public"]);
    free_that_lease(&scene).await?;
    until_leading_is(&mut berth, true).await
}

#[tokio::test]
async fn dead_lease_is_waited_out_whatever_time_it_claims() -> Result<()> {
    let future = json!({"spec": {"renewTime": "2099-01-01T00:00:00.000000Z"}});
    let scene = Scene::with([leaders_lease(2).with(future)]).await?;
    let mut berth = Berth::launch(&scene)?;
    until_leading_is(&mut berth, true).await?;
    assert_says(&berth.process.log(), &[YIELDS]);
    Ok(())
}

#[tokio::test]
async fn leader_frozen_past_its_lease_yields_to_the_one_that_took_over() -> Result<()> {
    let scene = Scene::with([]).await?;
    let mut installed = Berth::start_with(&scene, SHORT_LEASE).await?;
    let mut laptop = on_a_laptop(&scene, LONG_LEASE)?;
    installed.process.signal(Signal::STOP)?;
    until_leading_is(&mut laptop, true).await?;
    installed.process.signal(Signal::CONT)?;
    assert_says(&installed.process.wait_for_line(YIELDS).await?, &["in namespace default"]);
    assert!(!leads(&mut installed).await?);
    until_leading_is(&mut laptop, true).await
}

#[tokio::test]
async fn berth_without_a_lease_leads_only_while_no_other_holds_one() -> Result<()> {
    let scene = Scene::with([]).await?;
    let mut unelected = Berth::start_with(&scene, &["--leader-elect=false"]).await?;
    assert!(leads(&mut unelected).await?);
    assert!(holder(&scene).await.is_err());

    let elected = Berth::start_with(&scene, LONG_LEASE).await?;
    until_leading_is(&mut unelected, false).await?;
    elected.terminate().await?;
    until_leading_is(&mut unelected, true).await
}
