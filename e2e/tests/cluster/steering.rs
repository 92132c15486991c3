//! An administrator's daily work: run times, holds, bumps and accounting, with the real Job controller.

use anyhow::{Context, Result, ensure};
use berth::api::Queue;
use berth_e2e::manifest::{Manifest, cpu, gang, gpus, job, nodes, pod, queue};
use berth_e2e::{Berth, eventually};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde_json::{Value, json};

use crate::scene::{Scene, assert_says};

async fn berth(scene: &Scene, line: &str) -> Result<String> {
    Berth::command(scene, &line.split(' ').collect::<Vec<_>>()).await
}

#[tokio::test]
async fn pods_of_a_job_get_their_queues_deadline_before_they_are_bound() -> Result<()> {
    let limited = queue("default", json!({"defaultRuntime": "1h", "maxRuntime": "2h"}));
    let scene = Scene::with(nodes(1, cpu(4)).chain([limited])).await?;
    let (_controllers, _berth) = (scene.start_controller_manager()?, Berth::start(&scene).await?);
    let long = pod("long", cpu(1)).with(json!({"spec": {"activeDeadlineSeconds": 9000}}));
    scene.create([job("j", 2, pod("p", cpu(1))).admitted(), long]).await?;
    for name in scene.running_in("j", 2).await? {
        let spec = scene.api::<Pod>().get(&name).await?.spec.unwrap_or_default();
        assert_eq!(spec.active_deadline_seconds, Some(3600));
    }
    assert_says(&scene.waits("long", "RuntimeTooLong").await?, &["2h 30m", "maxRuntime of 2h"]);
    Ok(())
}

#[tokio::test]
async fn jobs_gangs_and_deployments_are_held_released_and_bumped() -> Result<()> {
    let high = Manifest::of("scheduling.k8s.io/v1", "PriorityClass", "high", json!({"value": 9}));
    let scene = Scene::with(nodes(1, cpu(2)).chain([high, pod("blocker", cpu(2))])).await?;
    let (_controllers, _berth) = (scene.start_controller_manager()?, Berth::start(&scene).await?);
    scene.runs("blocker").await?;
    let served =
        pod("web", cpu(1)).label("app", "web").with(json!({"spec": {"restartPolicy": "Always"}}));
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": served.0["spec"]});
    let spec = json!({"spec": {"selector": {"matchLabels": {"app": "web"}}, "template": template}});
    let deployment = Manifest::of("apps/v1", "Deployment", "web", spec).namespaced();
    scene
        .create(gang("g", 2, cpu(1)).into_iter().chain([job("j", 2, pod("p", cpu(1))), deployment]))
        .await?;
    scene.settles("", 1, 5).await?;
    scene.group_says("g", |_| true).await?;

    assert_eq!(berth(&scene, "hold job/j").await?.trim(), "job/j held");
    assert_eq!(berth(&scene, "hold group g").await?.lines().count(), 2);
    assert_says(&berth(&scene, "hold deploy/web").await?, &["pod/web-", " held"]);
    eventually(async || {
        ensure!(berth(&scene, "why job/j").await?.contains("It is held"));
        Ok(())
    })
    .await?;
    for (line, message) in [
        ("hold pod/blocker", "blocker has nothing that waits"),
        ("release pod/blocker", "blocker is not held"),
        ("hold nothing", "there is no \"nothing\""),
        ("bump job/j --priority-class hihg", "there is no PriorityClass \"hihg\""),
    ] {
        assert_says(&berth(&scene, line).await.expect_err(line).to_string(), &[message]);
    }

    scene.kubelet.end("blocker", "Succeeded").await?;
    scene.create([pod("later", cpu(2))]).await?;
    scene.runs("later").await?;
    berth(&scene, "release job/j").await?;
    assert_eq!(berth(&scene, "bump j --priority-class high").await?.trim(), "job/j bumped to high");
    scene.running_in("j", 2).await?;
    Ok(())
}

#[tokio::test]
async fn usage_and_past_borrowing_outlast_a_restart() -> Result<()> {
    let queues = ["a", "007"].map(|name| queue(name, json!({})));
    let scene = Scene::with(nodes(1, gpus(8)).chain(queues)).await?;
    let first = Berth::start(&scene).await?;
    scene.create([pod("first", gpus(8)).in_queue("007")]).await?;
    scene.runs("first").await?;
    scene.create([pod("second", gpus(8)).in_queue("a")]).await?;
    let borrowed = async |share: f64| {
        let status = Api::<Queue>::all(scene.client()).get("007").await?.status.unwrap_or_default();
        status.borrowed.into_iter().find(|own| own.share == share).context("no such share yet")
    };
    let began = eventually(async || borrowed(1.).await).await?;
    first.kill().await?;
    let _second = Berth::start(&scene).await?;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert_eq!(borrowed(1.).await?, began);
    scene.kubelet.end("first", "Succeeded").await?;
    let ended = eventually(async || borrowed(0.).await).await?;
    let seconds = (ended.as_of.0.as_second() - began.as_of.0.as_second()) as f64;
    assert!((ended.share_seconds / seconds - 1.).abs() < 0.01, "{ended:?} after {began:?}");

    scene.runs("second").await?;
    let usage: Value = serde_json::from_str(&berth(&scene, "usage -o json").await?)?;
    let gpu_seconds = usage["rows"][0]["hours"]["gpu"].as_f64().context("no row")? * 3600.;
    assert!(gpu_seconds >= 8. * (seconds - 1.), "{usage}");
    assert_says(&berth(&scene, "usage -o csv").await?, &["queue,gpu-hours,", "\n'007,0.0"]);
    assert_says(
        &berth(&scene, "usage --since 1d --by namespace").await?,
        &["NAMESPACE", "default"],
    );
    assert_says(
        &berth(&scene, "usage --since 91d").await.expect_err("it is too long").to_string(),
        &["90 days"],
    );
    Ok(())
}

#[tokio::test]
async fn kubectl_shows_guarantees_that_exceed_the_cluster() -> Result<()> {
    let greedy = queue("greedy", json!({"quotas": [{"guaranteed": gpus(9)}]}));
    let scene = Scene::with(nodes(1, gpus(8)).chain([greedy])).await?;
    let _berth = Berth::start(&scene).await?;
    eventually(async || {
        ensure!(
            scene.kubectl(["get", "queues"]).await?.contains("True    GuaranteesExceedCluster")
        );
        Ok(())
    })
    .await
}
