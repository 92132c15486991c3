//! `berth simulate --from-cluster`.

use std::fs;

use anyhow::Result;
use berth_e2e::Berth;
use berth_e2e::manifest::{cpu, group, nodes, pods, queue};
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
