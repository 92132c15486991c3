//! Mistakes that the API server cannot see. Each is named in a condition, and holds nobody up.

use anyhow::Result;
use berth::api::names::{annotation, label};
use berth_e2e::Berth;
use berth_e2e::manifest::{cpu, dag_job, group, nodes, pod, queue, stage};
use serde_json::{Value, json};

use crate::scene::{Scene, assert_says};

async fn good_pod_is_still_bound(scene: &Scene, berth: Berth) -> Result<()> {
    scene.create([pod("good", cpu(1))]).await?;
    scene.runs("good").await?;
    assert!(berth.terminate().await?.success());
    Ok(())
}

#[tokio::test]
async fn job_that_cannot_run_fails_and_names_the_field() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(1))).await?;
    let berth = Berth::start(&scene).await?;
    let first = |name| stage(name, 1, "1h", json!([]));
    let after = |name, parent: &str| stage(name, 1, "1h", json!([{"stage": parent}]));
    let with_container = |container: Value| json!([first("a"), {"name": "b", "template": {"spec": {"containers": [container]}}}]);
    let template = "spec.stages[1].template";
    for (name, stages, parts) in [
        (
            "cycle",
            json!([after("a", "b"), after("b", "a")]),
            ["spec.stages", r#""a", "b" form a cycle"#],
        ),
        ("unknown", json!([after("a", "ghost")]), ["spec.stages[0].needs[0].stage", "ghost"]),
        ("twins", json!([first("a"), first("a")]), ["spec.stages[1].name", "two stages"]),
        ("no-image", with_container(json!({"name": "c"})), [template, "containers[0].image"]),
        (
            "typo",
            with_container(json!({"name": "c", "image": "i", "comand": []})),
            [template, "comand"],
        ),
        ("wrong-type", with_container(json!({"name": "c", "image": 7})), [template, "image"]),
    ] {
        scene.create([dag_job(name, json!({"stages": stages}))]).await?;
        assert_says(&scene.job_ends(name, "Failed").await?, &parts);
    }
    assert_eq!(scene.pods(label::JOB).await?, []);
    good_pod_is_still_bound(&scene, berth).await
}

#[tokio::test]
async fn work_in_an_unknown_queue_says_so_until_the_queue_exists() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(4))).await?;
    let berth = Berth::start(&scene).await?;
    let (bundles, stages) = (json!([{"name": "a"}]), json!([stage("a", 1, "0s", json!([]))]));
    scene
        .create([
            pod("p", cpu(1)).in_queue("ghost"),
            group("g", json!({"queue": "ghost", "bundles": bundles})),
            dag_job("j", json!({"queue": "ghost", "stages": stages})),
        ])
        .await?;
    let cause = ["Queue ghost does not exist"];
    assert_says(&scene.waits("p", "QueueNotFound").await?, &cause);
    assert_says(
        &scene.group_says("g", |reserved| reserved.reason == "QueueNotFound").await?,
        &cause,
    );
    assert_says(&scene.job_says("j", |complete| complete.reason == "QueueNotFound").await?, &cause);
    good_pod_is_still_bound(&scene, berth).await?;

    let _berth = Berth::start(&scene).await?;
    scene.create([queue("ghost", json!({}))]).await?;
    scene.runs("p").await?;
    scene.kubectl_wait(["--for=condition=Reserved", "placementgroup/g"]).await?;
    scene.job_ends("j", "Complete").await?;
    Ok(())
}

#[tokio::test]
async fn pod_with_a_garbled_annotation_waits_and_names_it() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(1))).await?;
    let berth = Berth::start(&scene).await?;
    let key = annotation::GROUP_SIZE;
    for (name, value) in [("word", "eight"), ("negative", "-1"), ("huge", "99999999999999999999")] {
        scene.create([pod(name, cpu(1)).in_group(name).annotation(key, value)]).await?;
        assert_says(&scene.waits(name, "InvalidSpec").await?, &[key, value]);
    }
    scene.create([pod("sideways", cpu(1)).annotation(annotation::PLACEMENT, "Sideways")]).await?;
    assert_says(
        &scene.waits("sideways", "InvalidSpec").await?,
        &[annotation::PLACEMENT, "Sideways"],
    );
    good_pod_is_still_bound(&scene, berth).await
}
