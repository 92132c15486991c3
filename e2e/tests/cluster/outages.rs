//! Nodes that stop being Ready: all at once, or one for a while.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use berth_e2e::inspect::{holds_room, node_of};
use berth_e2e::manifest::{cpu, dag_job, gpus, nodes, pod, queue};
use berth_e2e::{Berth, NodeState, eventually};
use futures::future::try_join_all;
use itertools::Itertools;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::sleep;

use crate::scene::{Scene, assert_says, endless, is_terminating, only_on};

/// Marks the nodes as the node controller would, and stalls their kubelets while they are not Ready.
async fn set_ready(scene: &Scene, names: &[&str], is_ready: bool) -> Result<()> {
    let (state, status, effects) = match is_ready {
        true => (NodeState::Healthy, "True", &[][..]),
        false => (NodeState::Stalled, "Unknown", &["NoSchedule", "NoExecute"][..]),
    };
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": now});
    let taints = effects
        .iter()
        .map(|effect| json!({"key": "node.kubernetes.io/unreachable", "effect": effect}));
    let status = Patch::Merge(json!({"status": {"conditions": [ready]}}));
    let spec = Patch::Merge(json!({"spec": {"taints": taints.collect_vec()}}));
    let (nodes, parameters) = (Api::<Node>::all(scene.client()), PatchParams::default());
    let changes = names.iter().map(async |name| {
        scene.kubelet.set(name, state);
        nodes.patch_status(name, &parameters, &status).await?;
        nodes.patch(name, &parameters, &spec).await
    });
    Ok(try_join_all(changes).await.map(drop)?)
}

/// The nodes on which a task has been deleted.
async fn nodes_with_deletions(scene: &Scene) -> Result<Vec<String>> {
    let pods = scene.pods("berth.dev/stage=consume").await?;
    let deleted = pods.iter().filter(|pod| is_terminating(pod));
    Ok(deleted.filter_map(node_of).map(String::from).sorted().collect())
}

async fn outage_metric_is(berth: &mut Berth, value: u8) -> Result<()> {
    let wanted = format!("berth_node_outage {value}");
    eventually(async || {
        let metrics = berth.probe("/metrics").await?.1;
        ensure!(metrics.lines().any(|line| line == wanted), "the metrics lack {wanted}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn outage_loses_no_task_and_only_the_node_that_stays_silent_is_lost_afterwards() -> Result<()>
{
    let (all, lost_after) = (["n1", "n2", "n3", "n4", "n5", "n6"], Duration::from_secs(5));
    let scene = Scene::with(nodes(6, cpu(2))).await?;
    let mut berth = Berth::start_with(&scene, &["--node-lost-after=5s"]).await?;
    let produce =
        endless("produce", 6, json!({"placement": "Spread", "output": {"nodeLocal": true}}));
    let consume = endless(
        "consume",
        6,
        json!({"placement": "Spread", "needs": [{"stage": "produce", "edge": "OneToOne"}]}),
    );
    scene.create([dag_job("j", json!({"stages": [produce, consume]}))]).await?;
    scene.settles("berth.dev/stage=produce", 6, 0).await?;
    for producer in scene.pods("berth.dev/stage=produce").await? {
        scene.kubelet.end(&producer.name_any(), "Succeeded").await?;
    }
    scene.settles("berth.dev/stage=consume", 6, 0).await?;
    let before = scene.pods("berth.dev/job").await?;

    set_ready(&scene, &all, false).await?;
    sleep(lost_after + Duration::from_secs(1)).await;
    assert_eq!(nodes_with_deletions(&scene).await?, [""; 0]);
    outage_metric_is(&mut berth, 1).await?;
    assert_says(&berth.process.log(), &["node outage"]);
    assert_eq!(scene.pods("berth.dev/job").await?.len(), 12, "a task ran again");

    let recovery = Instant::now();
    set_ready(&scene, &all[..5], true).await?;
    outage_metric_is(&mut berth, 0).await?;
    let on_n6 = before.iter().filter(|pod| node_of(pod) == Some("n6")).collect_vec();
    let stranded = on_n6.iter().find(|pod| holds_room(pod)).expect("the consumers spread");
    scene.terminates(&stranded.name_any()).await?;
    assert!(recovery.elapsed() >= lost_after, "n6 got no fresh --node-lost-after");

    let index = |pod: &Pod| pod.labels()["berth.dev/task"].clone();
    let untouched_by_n6 = |pods: &[Pod]| {
        let others = pods.iter().filter(|pod| on_n6.iter().all(|lost| index(lost) != index(pod)));
        others.map(|pod| (pod.name_any(), is_terminating(pod))).collect_vec()
    };
    assert_eq!(untouched_by_n6(&scene.pods("berth.dev/job").await?), untouched_by_n6(&before));
    Ok(())
}

#[tokio::test]
async fn lone_pod_on_a_lost_node_counts_against_its_queue_until_it_is_deleted() -> Result<()> {
    let size = json!({"cpu": "8", "nvidia.com/gpu": "8"});
    let scene = Scene::with(nodes(2, size).chain([queue("q", json!({"limit": gpus(8)}))])).await?;
    let _berth = Berth::start_with(&scene, &["--node-lost-after=1s"]).await?;
    scene.create([pod("first", gpus(8)).in_queue("q").only_on("n1")]).await?;
    scene.runs("first").await?;
    scene.create([pod("second", gpus(8)).in_queue("q")]).await?;
    scene.waits("second", "QueueLimit").await?;
    // Berth deletes this task when it takes the node for lost.
    let witness = only_on("n1", endless("witness", 1, json!({})));
    scene.create([dag_job("j", json!({"stages": [witness]}))]).await?;
    let witness = scene.pod_of("witness-0-0").await?;
    scene.runs(&witness).await?;

    set_ready(&scene, &["n1"], false).await?;
    scene.terminates(&witness).await?;
    scene.create([pod("barrier", cpu(1))]).await?;
    scene.runs("barrier").await?;
    assert_eq!(node_of(&scene.api().get("second").await?), None, "while n1 is lost");

    set_ready(&scene, &["n1"], true).await?;
    let witness = scene.pod_of("witness-0-1").await?;
    scene.runs(&witness).await?;
    assert_eq!(node_of(&scene.api().get("second").await?), None, "after n1 is back");

    set_ready(&scene, &["n1"], false).await?;
    scene.terminates(&witness).await?;
    scene.kubectl(["delete", "pod", "first", "--wait=false"]).await?;
    assert_eq!(scene.runs("second").await?, "n2");
    scene.terminates("first").await
}
