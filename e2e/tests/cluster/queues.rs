//! Queues, their limits and their status.

use anyhow::Result;
use berth::api::names::label::PARTITION;
use berth_e2e::Berth;
use berth_e2e::inspect::node_of;
use berth_e2e::manifest::{cpu, node, nodes, pod, pods, queue};
use kube::ResourceExt;
use serde_json::json;

use crate::scene::{Scene, assert_says};

#[tokio::test]
async fn full_queue_does_not_block_its_sibling() -> Result<()> {
    let size = json!({"cpu": "8", "memory": "5Gi"});
    let shared = nodes(2, size.clone()).map(|node| node.label(PARTITION, "shared"));
    let scene = Scene::with(shared.chain([node("outside", size.clone())])).await?;
    let limited = |name, priority| {
        queue(
            name,
            json!({"priority": priority, "quotas": [{"partition": "shared", "limit": size}]}),
        )
    };
    scene.create([limited("high", 40), limited("low", 20)]).await?;
    let _berth = Berth::start(&scene).await?;

    let asks = |cpus: &str| json!({"cpu": cpus, "memory": "512Mi"});
    scene.create([pod("first", asks("1")).in_queue("high")]).await?;
    scene.runs("first").await?;
    scene.create(pods("large", 3, asks("4")).map(|pod| pod.in_queue("high"))).await?;
    let waiting = scene.settles("berth.dev/queue=high", 2, 2).await?;
    let sentence = scene.waits(&waiting[0].name_any(), "QueueLimit").await?;
    assert_says(&sentence, &["limit of 8 CPU in partition shared", "uses 5 CPU", "needs 4 CPU"]);

    scene.create(pods("small", 3, asks("2")).map(|pod| pod.in_queue("low"))).await?;
    scene.settles("berth.dev/queue=low", 3, 0).await?;
    scene.queue_uses("low", "6").await?;
    scene.queue_uses("high", "5").await?;
    assert!(scene.pods("").await?.iter().all(|pod| node_of(pod) != Some("outside")));
    Ok(())
}

#[tokio::test]
async fn pods_that_ended_are_not_charged_after_a_restart() -> Result<()> {
    let scene = Scene::with([node("n1", cpu(8)), queue("q", json!({"limit": cpu(2)}))]).await?;
    let berth = Berth::start_with(&scene, &["--leader-elect=false"]).await?;
    scene.create(pods("old", 2, cpu(1)).map(|pod| pod.in_queue("q"))).await?;
    scene.queue_uses("q", "2").await?;

    // One ends before the crash and one during it, so the new Berth must correct the status.
    scene.kubelet.end("old-0", "Succeeded").await?;
    scene.runs("old-1").await?;
    scene.queue_uses("q", "1").await?;
    berth.kill().await?;
    scene.kubelet.end("old-1", "Failed").await?;
    let _berth = Berth::start(&scene).await?;
    assert_eq!(scene.queue_uses("q", "0").await?.running, 0);
    assert_eq!(scene.pods("").await?.len(), 2);

    scene.create([pod("whole-limit", cpu(2)).in_queue("q")]).await?;
    scene.runs("whole-limit").await?;
    Ok(())
}
