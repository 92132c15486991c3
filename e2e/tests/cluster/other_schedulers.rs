//! Berth beside a kube-scheduler that knows nothing of it.

use anyhow::{Result, ensure};
use berth::api::names::label;
use berth_e2e::inspect::{holds_room, node_of};
use berth_e2e::manifest::{Manifest, cpu, gpus, group, nodes, pod, pods};
use berth_e2e::{BERTH_NAMESPACE, Berth, NodeState, Process, eventually};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ListParams;
use serde_json::json;

use crate::scene::{Scene, is_true};

const KUBE_SCHEDULER: &str = "default-scheduler";

fn priority_class(name: &str, value: i32) -> Manifest {
    Manifest::of("scheduling.k8s.io/v1", "PriorityClass", name, json!({"value": value}))
}

fn of_class(pod: Manifest, class: &str) -> Manifest {
    pod.with(json!({"spec": {"priorityClassName": class}}))
}

/// Ends a pod's grace period.
async fn let_go(scene: &Scene, name: &str) -> Result<()> {
    scene.kubectl(["delete", "pod", name, "--force"]).await.map(drop)
}

/// Asserts that these pods are still unbound once Berth has bound a later one.
async fn assert_passed_over(scene: &Scene, names: &[&str]) -> Result<()> {
    scene.create([pod("barrier", cpu(0))]).await?;
    scene.is_bound("barrier").await?;
    for name in names {
        assert_eq!(node_of(&scene.api().get(name).await?), None, "{name} was bound");
    }
    Ok(())
}

/// kube-scheduler has evicted both of Berth's pods from a 4-CPU node, for its 4-CPU pod `nominee`.
/// The first victim has gone, the second is Terminating, and Berth's 2-CPU pod `third` waits.
async fn halfway_through_a_preemption() -> Result<(Scene, Berth, Process)> {
    let classes = [priority_class("high", 100), priority_class("higher", 200)];
    let scene = Scene::with(nodes(1, cpu(4)).chain(classes)).await?;
    let (scheduler, berth) = (scene.start_kube_scheduler(&json!({}))?, Berth::start(&scene).await?);
    scene.create(pods("victim", 2, cpu(2))).await?;
    scene.settles("", 2, 0).await?;
    scene.create([pod("third", cpu(2))]).await?;
    scene.settles("", 2, 1).await?;

    scene.kubelet.set("n1", NodeState::Stalled);
    scene.create([of_class(pod("nominee", cpu(4)), "high").scheduler(KUBE_SCHEDULER)]).await?;
    scene.kubectl_wait(["--for=jsonpath={.status.nominatedNodeName}=n1", "pod/nominee"]).await?;
    scene.terminates("victim-0").await?;
    scene.terminates("victim-1").await?;
    let_go(&scene, "victim-0").await?;
    Ok((scene, berth, scheduler))
}

#[tokio::test]
async fn capacity_that_kube_scheduler_frees_is_left_for_its_nominated_pod() -> Result<()> {
    let (scene, _berth, _scheduler) = halfway_through_a_preemption().await?;
    assert_passed_over(&scene, &["third"]).await?;

    let_go(&scene, "victim-1").await?;
    scene.is_bound("nominee").await?;
    assert_eq!(node_of(&scene.api().get("third").await?), None);

    scene.kubelet.set("n1", NodeState::Healthy);
    scene.kubelet.end("nominee", "Succeeded").await?;
    scene.runs("third").await.map(drop)
}

#[tokio::test]
async fn only_a_pod_of_higher_priority_takes_a_nominated_pods_capacity() -> Result<()> {
    let (scene, _berth, _scheduler) = halfway_through_a_preemption().await?;
    scene.create([of_class(pod("equal", cpu(1)), "high")]).await?;
    assert_passed_over(&scene, &["equal", "third"]).await?;
    scene.create([of_class(pod("urgent", cpu(2)), "higher")]).await?;
    scene.is_bound("urgent").await.map(drop)
}

#[tokio::test]
async fn kube_scheduler_cannot_take_what_a_group_has_reserved() -> Result<()> {
    let scene = Scene::with(nodes(2, gpus(8))).await?;
    let (_scheduler, _berth) =
        (scene.start_kube_scheduler(&json!({}))?, Berth::start(&scene).await?);
    let bundles = json!([{"name": "worker", "count": 2, "resources": gpus(8)}]);
    scene.create([group("g", json!({"bundles": bundles}))]).await?;
    scene.group_says("g", is_true).await?;
    // kube-scheduler learns of a reservation only from its placeholders.
    eventually(async || {
        let all = Api::<Pod>::namespaced(scene.client(), BERTH_NAMESPACE);
        let found = all.list(&ListParams::default().labels(label::PLACEHOLDER)).await?;
        let count = found.iter().filter(|pod| holds_room(pod)).count();
        ensure!(count == 2, "{count} placeholders hold the group's GPUs");
        Ok(())
    })
    .await?;

    scene.create([pod("rival", gpus(1)).scheduler(KUBE_SCHEDULER)]).await?;
    scene.kubectl_wait(["--for=jsonpath={.status.conditions[0].type}", "pod/rival"]).await?;
    assert_eq!(node_of(&scene.api().get("rival").await?), None);

    scene.create(pods("member", 2, gpus(8)).map(|pod| pod.in_group("g"))).await?;
    scene.settles("berth.dev/group=g", 2, 0).await?;
    assert_eq!(node_of(&scene.api().get("rival").await?), None);
    Ok(())
}
