//! `berth simulate --from-cluster`.

use std::fs;

use anyhow::Result;
use berth_e2e::manifest::{Manifest, cpu, dag_job, group, nodes, pod, pods, queue, stage};
use berth_e2e::{Berth, berth_binary};
use serde_json::{Value, json};

use crate::scene::{Scene, assert_says, is_true};

#[tokio::test]
async fn change_of_a_queue_is_tried_on_todays_work_and_nothing_is_written() -> Result<()> {
    let team = |cpus| queue("team", json!({"limit": cpu(cpus)}));
    let scene = Scene::with(nodes(2, cpu(4)).chain([team(2)])).await?;
    let berth = Berth::start(&scene).await?;
    scene
        .create([group("spare", json!({"bundles": [{"name": "w", "resources": cpu(2)}]}))])
        .await?;
    scene.group_says("spare", is_true).await?;
    scene.create(pods("work", 4, cpu(1)).map(|pod| pod.in_queue("team"))).await?;
    scene.settles("berth.dev/queue=team", 2, 2).await?;
    berth.terminate().await?;
    let everything = ["get", "pods,queues,placementgroups,events", "-o", "yaml"];
    let before = scene.kubectl(everything).await?;

    let simulate = async |more: &[&str]| -> Result<Value> {
        let arguments = [&["simulate", "--from-cluster", "-o", "json"], more].concat();
        Ok(serde_json::from_str(&Berth::command(&scene, &arguments).await?)?)
    };
    let today = simulate(&[]).await?;
    assert_eq!(today["queues"]["team"]["running"], 2);
    assert_eq!(today["total"]["utilisation"]["cpu"], 0.5);
    assert_says(today["unfinished"][1]["message"].as_str().unwrap_or_default(), &["team", "limit"]);

    let to_the_end = simulate(&["--default-run-time", "1h"]).await?;
    assert_eq!(to_the_end["queues"]["team"]["finished"], 4);

    let change = scene.kubeconfig().with_file_name("change.json");
    fs::write(&change, team(4).0.to_string())?;
    let changed = simulate(&[&change.to_string_lossy()]).await?;
    assert_eq!(changed["queues"]["team"]["running"], 4);
    assert_eq!(changed["total"]["utilisation"]["cpu"], 0.75);

    assert_eq!(scene.kubectl(everything).await?, before);
    Ok(())
}

#[tokio::test]
async fn jobs_that_cannot_be_read_or_run_hold_up_nothing_else() -> Result<()> {
    // The API server stores a template whatever is in it.
    let misshapen = [
        json!({"metadata": "text"}),
        json!({"metadata": {"annotations": []}}),
        json!({"spec": {"containers": [{"resources": {"limits": cpu(1), "requests": "text"}}]}}),
    ];
    let jobs = misshapen.into_iter().enumerate().map(|(index, template)| {
        let stage = Manifest(stage("a", 1, "1h", json!([]))).with(json!({"template": template}));
        dag_job(&format!("misshapen-{index}"), json!({"stages": [stage.0]}))
    });
    let scene = Scene::with(nodes(1, cpu(4)).chain(jobs).chain([pod("fine", cpu(1))])).await?;
    scene.create_deeply_nested_job("deep").await?;

    let arguments = ["simulate", "--from-cluster", "--default-run-time=1h", "-o", "json"];
    let output = scene.command(&berth_binary()?).args(arguments).output()?;
    let notes = String::from_utf8(output.stderr)?;
    assert!(output.status.success(), "{notes}");
    assert_says(&notes, &["note: left out DagJob default/deep", "recursion limit"]);
    for index in 0..3 {
        assert_says(&notes, &[&format!("left out DagJob default/misshapen-{index}")]);
    }
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout)?["total"]["finished"], 1);
    Ok(())
}
