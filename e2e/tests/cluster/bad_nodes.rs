//! Nodes that fail or reject their pods while they stay Ready, and nodes with maintenance.

use anyhow::{Result, ensure};
use berth_e2e::inspect::{node_of, phase};
use berth_e2e::manifest::{Manifest, cpu, dag_job, job, nodes, pod};
use berth_e2e::{Berth, NodeState, eventually};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::scene::{Scene, assert_says, endless};

/// Waits until a gang stage's attempt runs, and returns the node of each of its four tasks.
async fn places(scene: &Scene, attempt: u32) -> Result<Vec<String>> {
    let mut nodes = Vec::new();
    for index in 0..4 {
        nodes.push(scene.runs(&scene.pod_of(&format!("w-{index}-{attempt}")).await?).await?);
    }
    Ok(nodes)
}

async fn prints(scene: &Scene, command: &[&str], part: &str) -> Result<String> {
    eventually(async || {
        let output = Berth::command(scene, command).await?;
        ensure!(output.contains(part), "{part:?} is missing from {output}");
        Ok(output)
    })
    .await
}

fn training(more: Value) -> Manifest {
    dag_job("train", json!({"stages": [endless("w", 4, more)]}))
}

#[tokio::test]
async fn a_gang_leaves_the_node_that_fails_its_member() -> Result<()> {
    let scene = Scene::with(nodes(6, cpu(1))).await?;
    let _berth = Berth::start(&scene).await?;
    scene.kubelet.set("n2", NodeState::Failing);
    scene.create([training(json!({"gang": {}, "retries": 1}))]).await?;
    assert_eq!(places(&scene, 1).await?, ["n1", "n5", "n3", "n4"]);
    let failure = ["get", "dagjob/train", "-o=jsonpath={.status.stages[0].lastFailure}"];
    assert_says(&scene.kubectl(failure).await?, &["on node n2, task 1 failed"]);
    prints(&scene, &["dag", "train"], "Gang w has waited").await.map(drop)
}

#[tokio::test]
async fn a_jobs_gang_gets_its_replacement_on_another_node() -> Result<()> {
    let scene = Scene::with(nodes(6, cpu(1))).await?;
    let (_controllers, _berth) = (scene.start_controller_manager()?, Berth::start(&scene).await?);
    scene.kubelet.set("n2", NodeState::Failing);
    let once = json!({"spec": {"backoffLimit": 1, "completionMode": "Indexed"}});
    scene.create([job("train", 4, pod("", cpu(1)).in_gang("train", 4)).with(once)]).await?;
    eventually(async || {
        let pods = scene.pods("job-name=train").await?;
        let running = pods.iter().filter(|pod| phase(pod) == "Running").filter_map(node_of);
        let nodes = running.sorted().collect_vec();
        ensure!(nodes == ["n1", "n3", "n4", "n5"], "it runs on {nodes:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_node_that_rejects_pods_is_suspect_until_it_is_cleared() -> Result<()> {
    let scene = Scene::with(nodes(16, cpu(8))).await?;
    let berth = Berth::start(&scene).await?;
    scene.kubelet.set("n1", NodeState::WithBrokenDevices);
    scene
        .create([dag_job("j", json!({"stages": [endless("a", 6, json!({"retries": 1}))]}))])
        .await?;
    scene.settles("berth.dev/job", 6, 0).await?;
    let listing = prints(&scene, &["nodes"], "n1: It is suspect").await?;
    assert_says(&listing, &["Ready,Suspect", "no healthy devices present"]);
    eventually(async || {
        let events = scene.kubectl(["events", "--for=node/n1"]).await?;
        ensure!(events.contains("NodeSuspect"), events);
        Ok(())
    })
    .await?;

    drop(berth);
    scene.kubelet.set("n1", NodeState::Healthy);
    let mut berth = Berth::start(&scene).await?;
    scene.create([pod("wary", cpu(8))]).await?;
    assert_ne!(scene.runs("wary").await?, "n1");
    let mut is_marked = async |expected: bool| {
        ensure!(
            berth.probe("/metrics").await?.1.contains("berth_node_suspect{node=\"n1\"} 1")
                == expected
        );
        Ok(())
    };
    eventually(async || is_marked(true).await).await?;
    assert_eq!(Berth::command(&scene, &["nodes", "--clear", "n1"]).await?, "Cleared node n1.\n");
    eventually(async || is_marked(false).await).await?;
    scene.create([pod("trusting", cpu(8))]).await?;
    assert_eq!(scene.runs("trusting").await?, "n1");
    Ok(())
}

#[tokio::test]
async fn a_gang_that_loses_a_node_of_its_full_rack_restarts_in_the_empty_one() -> Result<()> {
    let racked = nodes(8, cpu(1)).zip("aaaabbbb".chars());
    let scene =
        Scene::with(racked.map(|(node, rack)| node.label("rack", &rack.to_string()))).await?;
    let _berth = Berth::start(&scene).await?;
    scene.create([training(json!({"gang": {"topology": {"required": "rack"}}}))]).await?;
    assert_eq!(places(&scene, 0).await?.iter().sorted().collect_vec(), ["n1", "n2", "n3", "n4"]);
    scene.kubectl(["delete", "node", "n2"]).await?;
    assert_eq!(places(&scene, 1).await?.iter().sorted().collect_vec(), ["n5", "n6", "n7", "n8"]);
    Ok(())
}

#[tokio::test]
async fn a_malformed_window_gets_an_event_and_a_sound_one_closes_its_node() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(1))).await?;
    let _berth = Berth::start(&scene).await?;
    scene.kubectl(["annotate", "node/n1", "berth.dev/maintenance=friday"]).await?;
    eventually(async || {
        let events = scene.kubectl(["events", "--for=node/n1"]).await?;
        ensure!(events.contains("\"friday\" is not a time"), events);
        Ok(())
    })
    .await?;
    scene
        .kubectl([
            "annotate",
            "--overwrite",
            "node/n1",
            "berth.dev/maintenance=2090-01-01T00:00:00Z",
        ])
        .await?;
    prints(&scene, &["nodes"], "Ready,Maintenance").await?;
    scene.create([pod("endless", cpu(1))]).await?;
    assert_says(&scene.waits("endless", "Unschedulable").await?, &["window from 2090-01-01"]);
    scene
        .create([pod("short", cpu(1)).with(json!({"spec": {"activeDeadlineSeconds": 60}}))])
        .await?;
    scene.runs("short").await.map(drop)
}
