//! Two replicas, and a leader that ends or hangs in the middle of placing gangs.

use anyhow::{Context, Result, ensure};
use berth_e2e::inspect::{node_of, phase};
use berth_e2e::manifest::{cpu, gang, nodes, pod, queue};
use berth_e2e::{BERTH_NAMESPACE, Berth, RUN_FOR, eventually};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use rustix::process::Signal;
use serde_json::json;

use crate::crashes::{
    GANG_SIZE, NODE_CPUS, NODES, QUEUE_CPUS, members_are_in_recorded_bundles, nothing_is_overbooked,
};
use crate::history::History;
use crate::scene::Scene;

pub const SHORT_LEASE: &[&str] = &["--lease-duration=4s"];
/// So long that a test would give up before it ran out.
pub const LONG_LEASE: &[&str] = &["--lease-duration=30m"];
const GANGS: usize = 10;

/// Returns when the first gang is bound in part.
async fn start_placing_gangs(scene: &Scene) -> Result<History> {
    let mut history = History::record(scene).await?;
    scene
        .create([queue("gangs", json!({"limit": {"cpu": QUEUE_CPUS}, "state": "Stopped"}))])
        .await?;
    let members = (0..GANGS).flat_map(|number| gang(&format!("gang{number}"), GANG_SIZE, cpu(1)));
    scene.create(members.map(|pod| pod.in_queue("gangs").annotation(RUN_FOR, "500ms"))).await?;
    while history.latest.groups.len() < GANGS {
        history.advance().await?;
    }
    scene
        .kubectl(["patch", "queue/gangs", "--type=merge", r#"-p={"spec":{"state":"Open"}}"#])
        .await?;
    until_bound(&mut history, 1).await?;
    Ok(history)
}

async fn until_bound(history: &mut History, count: usize) -> Result<()> {
    while history.latest.pods.values().filter_map(node_of).count() < count {
        history.advance().await?;
    }
    Ok(())
}

async fn every_gang_ends_and_nothing_was_overbooked(mut history: History) -> Result<()> {
    let ended = |history: &History| {
        history.latest.pods.values().filter(|pod| phase(pod) == "Succeeded").count()
    };
    while ended(&history) < GANGS * GANG_SIZE || !history.latest.groups.is_empty() {
        history.advance().await?;
    }
    history.replay(|_, _, after| {
        nothing_is_overbooked(after)?;
        members_are_in_recorded_bundles(after)
    })
}

async fn leader_and_standby(scene: &Scene, flags: &[&str]) -> Result<(Berth, Berth)> {
    Ok((Berth::start_with(scene, flags).await?, Berth::start_with(scene, flags).await?))
}

pub async fn leads(berth: &mut Berth) -> Result<bool> {
    Ok(berth.probe("/metrics").await?.1.contains("\nberth_leader 1"))
}

pub async fn holder(scene: &Scene) -> Result<String> {
    let lease = Api::<Lease>::namespaced(scene.client(), BERTH_NAMESPACE).get("berth").await?;
    lease.spec.and_then(|spec| spec.holder_identity).context("nobody has the Lease")
}

#[tokio::test]
async fn standby_finishes_the_gangs_of_a_leader_that_is_killed() -> Result<()> {
    let scene = Scene::with(nodes(NODES, cpu(NODE_CPUS as u32))).await?;
    let (leader, standby) = leader_and_standby(&scene, SHORT_LEASE).await?;
    let history = start_placing_gangs(&scene).await?;
    leader.kill().await?;
    every_gang_ends_and_nothing_was_overbooked(history).await?;
    assert!(standby.process.log().contains("took the Lease"));
    Ok(())
}

#[tokio::test]
async fn leader_frozen_past_its_lease_stands_by_when_it_resumes_and_can_lead_again() -> Result<()> {
    let scene = Scene::with(nodes(NODES, cpu(NODE_CPUS as u32))).await?;
    let (mut first, mut second) = leader_and_standby(&scene, SHORT_LEASE).await?;
    let mut history = start_placing_gangs(&scene).await?;
    first.process.signal(Signal::STOP)?;
    second.process.wait_for_line("scheduling").await?;
    until_bound(&mut history, 3 * GANG_SIZE + 1).await?;
    first.process.signal(Signal::CONT)?;
    every_gang_ends_and_nothing_was_overbooked(history).await?;

    first.process.wait_for_line("lost the Lease").await?;
    second.terminate().await?;
    scene.create([pod("later", cpu(1))]).await?;
    scene.runs("later").await.map(drop)
}

#[tokio::test]
async fn sigterm_hands_over_without_a_wait_for_the_lease_or_a_new_list() -> Result<()> {
    let scene = Scene::with(nodes(NODES, cpu(NODE_CPUS as u32))).await?;
    let (mut leader, mut standby) = leader_and_standby(&scene, LONG_LEASE).await?;
    assert_eq!((leads(&mut leader).await?, leads(&mut standby).await?), (true, false));
    let history = start_placing_gangs(&scene).await?;
    assert!(leader.terminate().await?.success());
    every_gang_ends_and_nothing_was_overbooked(history).await?;
    assert!(leads(&mut standby).await?);
    assert!(!standby.process.log().contains("listing anew"));
    Ok(())
}

#[tokio::test]
async fn leader_makes_its_deleted_lease_again_and_the_standby_waits() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(1))).await?;
    let (_leader, standby) = leader_and_standby(&scene, &[]).await?;
    let before = holder(&scene).await?;
    scene.kubectl(["delete", "lease/berth", "-n", BERTH_NAMESPACE]).await?;
    assert_eq!(eventually(async || holder(&scene).await).await?, before);
    scene.create([pod("later", cpu(1))]).await?;
    scene.runs("later").await?;
    ensure!(!standby.process.log().contains("took the Lease"), "both led");
    Ok(())
}
