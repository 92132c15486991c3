//! Pods outside any group.

use anyhow::{Result, ensure};
use berth_e2e::manifest::{cpu, node, nodes, pod};
use berth_e2e::{Berth, eventually};
use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;

use crate::scene::{Scene, assert_says};

#[tokio::test]
async fn pod_is_bound_to_the_node_that_has_room() -> Result<()> {
    let scene = Scene::with([node("small", cpu(1)), node("large", cpu(4))]).await?;
    let _berth = Berth::start(&scene).await?;
    scene.create([pod("first", cpu(2))]).await?;
    assert_eq!(scene.runs("first").await?, "large");
    Ok(())
}

#[tokio::test]
async fn waiting_pod_says_why_in_its_condition_and_in_one_event() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(4))).await?;
    let berth = Berth::start_with(&scene, &["--leader-elect=false"]).await?;
    scene.create([pod("holder", cpu(3))]).await?;
    scene.runs("holder").await?;
    scene.create([pod("waiter", cpu(2))]).await?;
    let sentence = scene.waits("waiter", "Unschedulable").await?;
    assert_says(&sentence, &["No node has room for 2 CPU"]);
    complaints(&scene, "waiter").await?;

    // A restart is no news. The later pod's event shows that Berth has looked at all that waits.
    berth.kill().await?;
    let berth = Berth::start(&scene).await?;
    scene.create([pod("later", cpu(5))]).await?;
    complaints(&scene, "later").await?;
    scene.kubelet.end("holder", "Succeeded").await?;
    scene.runs("waiter").await?;
    berth.terminate().await?;
    assert_eq!(complaints(&scene, "waiter").await?, [sentence]);
    Ok(())
}

/// Waits until the pod has FailedScheduling events, and returns their messages.
async fn complaints(scene: &Scene, pod: &str) -> Result<Vec<String>> {
    let fields = format!("involvedObject.name={pod},reason=FailedScheduling");
    eventually(async || {
        let events = scene.api::<Event>().list(&ListParams::default().fields(&fields)).await?;
        ensure!(!events.items.is_empty(), "{pod} has no event");
        Ok(events.into_iter().map(|event| event.message.unwrap_or_default()).collect())
    })
    .await
}
