//! At each limit it works, and one past it the refusal names the limit. Berth's memory is capped.

use anyhow::Result;
use berth::api::names::label;
use berth_e2e::manifest::{Manifest, cpu, dag_job, group, node, stage};
use berth_e2e::{Berth, eventually};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::scene::{Scene, assert_says, is_true};

const MEMORY_CAP: u64 = 512 << 20;

async fn start(pod_slots: usize) -> Result<(Scene, Berth)> {
    let room = json!({"pods": pod_slots.to_string()});
    let node =
        node("n1", cpu(100)).with(json!({"status": {"capacity": room, "allocatable": room}}));
    let scene = Scene::with([node]).await?;
    let berth = Berth::start(&scene).await?;
    berth.process.cap_memory(MEMORY_CAP)?;
    Ok((scene, berth))
}

async fn assert_refused(scene: &Scene, object: Manifest, parts: &[&str]) {
    assert_says(&format!("{:#}", scene.create([object]).await.unwrap_err()), parts);
}

#[tokio::test]
async fn group_has_at_most_64_kinds_and_20000_bundles() -> Result<()> {
    let (scene, berth) = start(30_000).await?;
    let with = |counts: &[usize]| {
        let kinds = counts.iter().enumerate();
        let kinds = kinds.map(|(kind, count)| json!({"name": format!("k{kind}"), "count": count}));
        group("g", json!({"bundles": kinds.collect_vec()}))
    };
    assert_refused(&scene, with(&[1; 65]), &["spec.bundles", "at most 64"]).await;
    assert_refused(&scene, with(&[20_000, 1]), &["limit on bundles in a group is 20000"]).await;
    scene.create([with(&[&[1; 63][..], &[20_000 - 63]].concat())]).await?;
    scene.group_says("g", is_true).await?;
    berth.kill().await
}

#[tokio::test]
async fn job_has_at_most_1000_stages_200000_tasks_and_768_kib() -> Result<()> {
    let (scene, berth) = start(1).await?;
    let chain = |name: &str, tasks: &[usize]| {
        let stages = tasks.iter().enumerate().map(|(position, &tasks)| {
            let needs = position.checked_sub(1).map(|last| json!({"stage": format!("s{last}")}));
            stage(&format!("s{position}"), tasks, "1h", json!(needs.as_slice()))
        });
        dag_job(name, json!({"stages": stages.collect::<Value>()}))
    };
    let widest = [&[1][..], &[20_000; 9], &[19_999]].concat();
    for (tasks, limit) in [
        (vec![1; 1001], "at most 1000"),
        (vec![20_001], "less than or equal to 20000"),
        ([&widest[..], &[1]].concat(), "limit on tasks in a job is 200000"),
    ] {
        assert_refused(&scene, chain("past", &tasks), &[limit]).await;
    }
    let padded = |name, kib: usize| {
        let env = json!([{"name": "PAD", "value": "x".repeat(kib << 10)}]);
        chain(name, &[1]).with(json!({"spec": {"env": env}}))
    };
    scene.create([padded("past", 768)]).await?;
    assert_says(&scene.job_ends("past", "Failed").await?, &["limit on a job's spec is 768 KiB"]);

    scene.create([chain("long", &[1; 1000]), chain("wide", &widest), padded("heavy", 767)]).await?;
    for name in ["long", "wide", "heavy"] {
        eventually(async || {
            let pods = scene.pods(&format!("{}={name}", label::JOB)).await?;
            anyhow::ensure!(pods.len() == 1, "job {name} has {} pods", pods.len());
            Ok(())
        })
        .await?;
    }
    berth.kill().await
}
