//! Guarantees, preemption and earmarks.

use anyhow::{Result, ensure};
use berth::api::{PlacementGroup, Queue};
use berth_e2e::inspect::{holds_room, phase};
use berth_e2e::manifest::{Manifest, cpu, gang, node, pod, pods, queue};
use berth_e2e::{Berth, eventually};
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::scene::{Scene, assert_says};

fn guaranteed(name: &str, cpus: u32) -> Manifest {
    queue(name, json!({"quotas": [{"guaranteed": cpu(cpus)}]}))
}

#[tokio::test]
async fn guarantee_is_taken_back_with_one_eviction() -> Result<()> {
    let scene = Scene::with([node("n1", cpu(8)), guaranteed("q1", 3), guaranteed("q2", 5)]).await?;
    let _berth = Berth::start(&scene).await?;
    // The finalizer keeps a victim there to be looked at.
    let borrowers = pods("borrower", 4, cpu(1)).map(|mut pod| {
        pod.0["metadata"]["finalizers"] = json!(["example.com/keep"]);
        pod.in_queue("q1")
    });
    scene.create(borrowers.chain([pod("own", cpu(1)).in_queue("q2")])).await?;
    scene.settles("", 5, 0).await?;

    scene.create([pod("asker", cpu(4)).in_queue("q2")]).await?;
    let events = eventually(async || {
        let preempted = ListParams::default().fields("reason=Preempted");
        let events = scene.api::<Event>().list(&preempted).await?.items;
        ensure!(!events.is_empty(), "nothing was preempted");
        Ok(events)
    });
    let event = events.await?.remove(0);
    assert_says(&event.message.unwrap_or_default(), &["pod asker", "queue q2 is guaranteed"]);
    let victim = scene.api::<Pod>().get(&event.involved_object.name.unwrap_or_default()).await?;
    let conditions = victim.status.iter().flat_map(|status| status.conditions.iter().flatten());
    assert!(conditions.clone().any(|condition| condition.type_ == "DisruptionTarget"));

    scene.create([pod("recreated", cpu(1)).in_queue("q1")]).await?;
    scene.waits("asker", "Preempting").await?;
    let release = r#"--patch={"metadata":{"finalizers":null}}"#;
    scene.kubectl(["patch", "pod", &victim.name_any(), "--type=merge", release]).await?;
    scene.runs("asker").await?;
    scene.settles("berth.dev/queue=q1", 3, 1).await?;
    let all = scene.pods("").await?;
    assert!(all.iter().all(|pod| pod.metadata.deletion_timestamp.is_none()));
    Ok(())
}

#[tokio::test]
async fn stream_of_pods_does_not_starve_a_gang() -> Result<()> {
    let scene = Scene::with([node("n1", cpu(8)), queue("default", json!({}))]).await?;
    let _berth = Berth::start(&scene).await?;
    scene.create(pods("early", 9, cpu(1))).await?;
    scene.settles("", 8, 1).await?;
    scene.create(gang("gang", 8, cpu(1))).await?;
    scene.settles("berth.dev/group", 0, 8).await?;

    // Each pod that ends is replaced. Only the one that waited before the gang may start.
    for round in 0..9 {
        scene.create([pod(&format!("late-{round}"), cpu(1))]).await?;
        let running = eventually(async || {
            let mut pods = scene.pods("").await?;
            pods.retain(holds_room);
            let expected = (9 - round).min(8);
            ensure!(pods.len() == expected, "{} pods hold room, not {expected}", pods.len());
            pods.retain(|pod| phase(pod) == "Running");
            ensure!(!pods.is_empty(), "none runs yet");
            Ok(pods)
        });
        let running = running.await?;
        assert!(running.iter().all(|pod| pod.name_any().starts_with("early")));
        if round == 1 {
            eventually(async || {
                let status = Api::<Queue>::all(scene.client()).get("default").await?.status;
                let earmarks = status.unwrap_or_default().earmarks;
                let gang = scene.api::<PlacementGroup>().get("gang").await?.uid();
                let is_the_gangs = earmarks.iter().any(|own| Some(&own.uid) == gang.as_ref());
                ensure!(is_the_gangs, "{earmarks:?}");
                Ok(())
            })
            .await?;
        }
        scene.kubelet.end(&running[0].name_any(), "Succeeded").await?;
    }
    scene.settles("berth.dev/group", 8, 0).await?;
    Ok(())
}
