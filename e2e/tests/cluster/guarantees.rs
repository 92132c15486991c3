//! A guarantee comes back, whatever the borrowers do.

use anyhow::{Result, ensure};
use berth_e2e::inspect::node_of;
use berth_e2e::manifest::{Manifest, cpu, nodes, pod, pods, queue};
use berth_e2e::{Berth, NodeState, eventually};
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::scene::{Scene, assert_says, is_terminating};

fn gpus(count: usize) -> Value {
    json!({"nvidia.com/gpu": count.to_string()})
}

fn container(count: usize) -> Value {
    json!({"spec": {"containers": [{"name": "main", "image": "none", "resources": {"limits": gpus(count)}}]}})
}

fn gpu_pods(prefix: &str, count: usize, each: usize) -> impl Iterator<Item = Manifest> {
    pods(prefix, count, cpu(0)).map(move |pod| pod.with(container(each)))
}

/// Nodes of 8 GPUs, and the queue `a` with a guarantee.
async fn cluster(count: usize, guaranteed: usize) -> Result<Scene> {
    let owner = queue("a", json!({"quotas": [{"guaranteed": gpus(guaranteed)}]}));
    Scene::with(nodes(count, json!({"cpu": "32", "nvidia.com/gpu": "8"})).chain([owner])).await
}

fn asker() -> Manifest {
    pod("asker", cpu(0)).with(container(8)).in_queue("a")
}

async fn first_terminating(scene: &Scene) -> Result<Pod> {
    eventually(async || {
        let found = scene.pods("").await?.into_iter().find(is_terminating);
        found.ok_or_else(|| anyhow::anyhow!("no pod is terminating"))
    })
    .await
}

#[tokio::test]
async fn a_queues_own_low_priority_does_not_void_its_guarantee() -> Result<()> {
    let scene = cluster(1, 8).await?;
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "low"}, "value": -5});
    scene.create([Manifest(class)]).await?;
    let _berth = Berth::start(&scene).await?;
    let low = gpu_pods("low", 1, 1)
        .map(|pod| pod.in_queue("a").with(json!({"spec": {"priorityClassName": "low"}})));
    scene.create(gpu_pods("borrower", 7, 1).chain(low)).await?;
    scene.settles("", 8, 0).await?;
    scene.create([asker()]).await?;
    scene.runs("asker").await.map(drop)
}

#[tokio::test]
async fn a_long_grace_period_is_cut_and_a_stuck_victim_is_planned_around() -> Result<()> {
    let scene = cluster(2, 8).await?;
    let _berth = Berth::start_with(&scene, &["--max-preemption-grace=1s"]).await?;
    let slow = json!({"spec": {"terminationGracePeriodSeconds": 86_400}});
    scene.create(gpu_pods("borrower", 2, 8).map(|pod| pod.with(slow.clone()))).await?;
    scene.settles("", 2, 0).await?;
    ["n1", "n2"].into_iter().for_each(|node| scene.kubelet.set(node, NodeState::Stalled));

    scene.create([asker()]).await?;
    let stuck = first_terminating(&scene).await?;
    assert_eq!(stuck.metadata.deletion_grace_period_seconds, Some(1));
    let other = if node_of(&stuck) == Some("n1") { "n2" } else { "n1" };
    scene.kubelet.set(other, NodeState::Healthy);
    assert_eq!(scene.runs("asker").await?, other);
    Ok(())
}

#[tokio::test]
async fn a_borrower_under_a_disruption_budget_is_warned_and_then_deleted() -> Result<()> {
    let scene = cluster(1, 8).await?;
    let _berth = Berth::start_with(&scene, &["--max-preemption-grace=4s"]).await?;
    let budget = json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "all", "namespace": "default"},
        "spec": {"minAvailable": 1, "selector": {}},
    });
    scene.create(gpu_pods("borrower", 1, 8).chain([Manifest(budget)])).await?;
    scene.settles("", 1, 0).await?;
    scene.kubelet.set("n1", NodeState::Stalled);

    scene.create([asker()]).await?;
    let victim = serde_json::to_value(first_terminating(&scene).await?)?;
    assert_says(
        &victim["status"]["conditions"].to_string(),
        &["berth.dev/PreemptionWarning", "DisruptionTarget"],
    );
    assert_eq!(victim["metadata"]["deletionGracePeriodSeconds"], 4);
    scene.kubelet.set("n1", NodeState::Healthy);
    scene.runs("asker").await.map(drop)
}

#[tokio::test]
async fn replicas_with_gpus_leave_other_nodes_whole() -> Result<()> {
    let scene = cluster(6, 0).await?;
    let _controllers = scene.start_controller_manager()?;
    let _berth = Berth::start(&scene).await?;
    let mut template =
        Manifest(container(1)).with(json!({"metadata": {"labels": {"app": "serve"}}})).0;
    template["spec"]["schedulerName"] = "berth".into();
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "serve", "namespace": "default"},
        "spec": {"replicas": 16, "selector": {"matchLabels": {"app": "serve"}}, "template": template},
    });
    scene.create([Manifest(deployment)]).await?;
    scene.settles("app=serve", 16, 0).await?;
    assert_eq!(scene.pods("app=serve").await?.iter().filter_map(node_of).unique().count(), 2);
    Ok(())
}

#[tokio::test]
async fn a_large_reclaim_takes_just_the_guarantee_and_holds_up_no_other_tenant() -> Result<()> {
    let scene = cluster(20, 80).await?;
    scene.create(gpu_pods("borrower", 160, 1)).await?;
    let _berth = Berth::start(&scene).await?;
    scene.settles("", 160, 0).await?;
    let set_all = |state| (1..=20).for_each(|index| scene.kubelet.set(&format!("n{index}"), state));
    set_all(NodeState::Stalled);

    scene
        .create(
            gpu_pods("entitled", 90, 1).map(|pod| pod.in_queue("a")).chain([pod("other", cpu(1))]),
        )
        .await?;
    scene.is_bound("other").await?;
    eventually(async || {
        let leaving = scene.pods("").await?.into_iter().filter(is_terminating).count();
        ensure!(leaving == 80, "{leaving} pods are leaving");
        Ok(())
    })
    .await?;
    set_all(NodeState::Healthy);
    scene.settles("berth.dev/queue=a", 80, 10).await?;
    scene.settles("!berth.dev/queue", 81, 0).await.map(drop)
}
