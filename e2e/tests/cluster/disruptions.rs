//! Tasks and what takes their pods or nodes away: kubelets, autoscalers and `kubectl drain`.

use anyhow::{Result, ensure};
use berth::api::{DagJob, JobPhase};
use berth_e2e::manifest::{cpu, dag_job, node, nodes};
use berth_e2e::{Berth, NodeState, eventually};
use itertools::Itertools;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::scene::{Scene, endless, only_on};

const CLUSTER_AUTOSCALER: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const KARPENTER: &str = "karpenter.sh/do-not-disrupt";

#[tokio::test]
async fn eviction_for_the_tasks_own_disk_use_spends_a_retry() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(1))).await?;
    let _berth = Berth::start(&scene).await?;
    scene
        .create([dag_job("j", json!({"stages": [endless("fill", 1, json!({"retries": 1}))]}))])
        .await?;

    let message = "The node was low on resource: ephemeral-storage. Threshold quantity: 1Gi, \
        available: 500Mi. Container main was using 20Gi, request is 0, has larger consumption of \
        ephemeral-storage. ";
    for attempt in ["fill-0-0", "fill-0-1"] {
        let name = scene.pod_of(attempt).await?;
        scene.runs(&name).await?;
        scene.kubelet.evict(&name, message).await?;
    }
    let ran_again = eventually(async || {
        let phase = scene.api::<DagJob>().get("j").await?.status.unwrap_or_default().phase;
        let pods = scene.pods("berth.dev/job").await?;
        let ran_again = pods.iter().any(|pod| pod.name_any().ends_with("fill-0-2"));
        ensure!(ran_again || phase == JobPhase::Failed, "the job is {phase:?}");
        Ok(ran_again)
    });
    assert!(!ran_again.await?, "with one retry, the task ran a third time");
    Ok(())
}

/// Whichever of two nodes Berth tries first rejects every pod. The stage has no retry.
async fn moves_off_a_rejecting_node(tasks: usize, more: Value) -> Result<()> {
    let scene = Scene::with(nodes(2, cpu(2))).await?;
    let _berth = Berth::start(&scene).await?;
    scene.kubelet.set("n1", NodeState::Stalled);
    scene.kubelet.set("n2", NodeState::Stalled);
    scene.create([dag_job("j", json!({"stages": [endless("work", tasks, more)]}))]).await?;
    let sick = scene.is_bound(&scene.pod_of("work-0-0").await?).await?;
    let healthy = if sick == "n1" { "n2" } else { "n1" };

    scene.kubelet.set(healthy, NodeState::Healthy);
    scene.kubelet.set(&sick, NodeState::Rejecting);
    let second = (0..tasks).map(|index| format!("work-{index}-1")).collect_vec();
    for attempt in &second {
        assert_eq!(scene.is_bound(&scene.pod_of(attempt).await?).await?, healthy);
    }
    scene.end_tasks(&second.iter().map(String::as_str).collect_vec(), "Succeeded").await?;
    scene.job_ends("j", "Complete").await.map(drop)
}

#[tokio::test]
async fn task_that_a_node_rejects_moves_to_another_and_spends_no_retry() -> Result<()> {
    moves_off_a_rejecting_node(1, json!({})).await
}

#[tokio::test]
async fn gang_that_a_node_rejects_moves_to_another_and_spends_no_retry() -> Result<()> {
    moves_off_a_rejecting_node(2, json!({"gang": {"strategy": "StrictPack"}})).await
}

/// Waits until the node has just these of the annotations that autoscalers heed.
async fn is_kept_by(scene: &Scene, name: &str, wanted: &[&str]) -> Result<()> {
    eventually(async || {
        let node = Api::<Node>::all(scene.client()).get(name).await?;
        let found = [CLUSTER_AUTOSCALER, KARPENTER]
            .into_iter()
            .filter_map(|key| Some((key, node.annotations().get(key)?.as_str())));
        ensure!(
            found.eq(wanted.iter().map(|&key| (key, "true"))),
            "{name} has {:?}",
            node.annotations()
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn node_is_kept_from_autoscalers_while_its_outputs_are_needed() -> Result<()> {
    let kept_by_hand = node("by-hand", cpu(1)).annotation(CLUSTER_AUTOSCALER, "true");
    let scene = Scene::with(nodes(2, cpu(1)).chain([kept_by_hand])).await?;
    let _berth = Berth::start(&scene).await?;
    let local = json!({"output": {"nodeLocal": true}});
    let stages = [
        only_on("n1", endless("a", 1, local.clone())),
        only_on("by-hand", endless("b", 1, local)),
        only_on("n2", endless("consume", 1, json!({"needs": [{"stage": "a"}, {"stage": "b"}]}))),
        // The job goes on after the outputs have served.
        only_on("n2", endless("last", 1, json!({"needs": [{"stage": "consume"}]}))),
    ];
    scene.create([dag_job("j", json!({"stages": stages}))]).await?;

    scene.end_tasks(&["a-0-0", "b-0-0"], "Succeeded").await?;
    scene.runs(&scene.pod_of("consume-0-0").await?).await?;
    is_kept_by(&scene, "n1", &[CLUSTER_AUTOSCALER, KARPENTER]).await?;
    is_kept_by(&scene, "by-hand", &[CLUSTER_AUTOSCALER, KARPENTER]).await?;
    is_kept_by(&scene, "n2", &[]).await?;

    scene.end_tasks(&["consume-0-0"], "Succeeded").await?;
    is_kept_by(&scene, "n1", &[]).await?;
    is_kept_by(&scene, "by-hand", &[CLUSTER_AUTOSCALER]).await
}

#[tokio::test]
async fn drain_needs_no_flag_for_a_task_without_inputs() -> Result<()> {
    let scene = Scene::with(nodes(2, cpu(1))).await?;
    let _berth = Berth::start(&scene).await?;
    scene.create([dag_job("j", json!({"stages": [endless("work", 1, json!({}))]}))]).await?;
    let drained = scene.runs(&scene.pod_of("work-0-0").await?).await?;

    scene.kubectl(["drain", &drained, "--timeout=90s"]).await?;
    assert_ne!(scene.runs(&scene.pod_of("work-0-1").await?).await?, drained);
    Ok(())
}
