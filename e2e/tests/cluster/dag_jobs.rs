//! DagJobs and their pods.

use anyhow::{Context, Result, ensure};
use berth_e2e::manifest::{cpu, dag_job, nodes, pod, stage};
use berth_e2e::{Berth, eventually};
use kube::ResourceExt;
use serde_json::json;

use crate::scene::{Scene, assert_says};

#[tokio::test]
async fn deleting_a_job_removes_its_pods_and_frees_their_room() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(2))).await?;
    let _collector = scene.start_controller_manager()?;
    let _berth = Berth::start(&scene).await?;
    scene.create([dag_job("j", json!({"stages": [stage("slow", 3, "1h", json!([]))]}))]).await?;
    scene.settles("berth.dev/job=j", 2, 1).await?;

    scene.kubectl(["delete", "dagjob", "j"]).await?;
    eventually(async || {
        let left = scene.pods("berth.dev/job=j").await?.len();
        ensure!(left == 0, "{left} pods are left");
        Ok(())
    })
    .await?;
    scene.create([pod("whole-node", cpu(2))]).await?;
    scene.runs("whole-node").await?;
    Ok(())
}

#[tokio::test]
async fn task_that_fails_for_good_skips_its_descendants_and_no_other_branch() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(2))).await?;
    let _berth = Berth::start(&scene).await?;
    let mut parent = stage("parent", 1, "1h", json!([]));
    parent["retries"] = json!(1);
    let child = stage("child", 2, "0s", json!([{"stage": "parent"}]));
    let other = stage("other", 3, "0s", json!([]));
    scene.create([dag_job("j", json!({"stages": [parent, child, other]}))]).await?;

    for attempt in ["-0", "-1"] {
        let name = eventually(async || {
            let pods = scene.pods("berth.dev/stage=parent").await?;
            let name = pods.iter().map(ResourceExt::name_any).find(|name| name.ends_with(attempt));
            name.context("the attempt has no pod")
        });
        scene.kubelet.end(&name.await?, "Failed").await?;
    }
    let message = scene.job_ends("j", "Failed").await?;
    assert_says(&message, &["3 of 6 tasks succeeded", "1 failed (in parent)", "2 skipped"]);
    assert_eq!(scene.pods("berth.dev/stage=child").await?, []);
    Ok(())
}
