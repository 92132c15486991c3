//! The page does not make things look better than they are.

use anyhow::Result;
use berth_e2e::manifest::{Manifest, cpu, dag_job, gpus, group, node, nodes, pod, queue, stage};
use berth_e2e::{Berth, Browser, Cluster, Kubelet, NodeState, Page, eventually};
use fantoccini::Locator;
use serde_json::json;

#[tokio::test]
async fn unusable_nodes_are_not_free_and_idle_gpus_are_not_used() -> Result<()> {
    let cluster = Cluster::start().await?;
    let cordoned = node("cordoned", gpus(8)).with(json!({"spec": {"unschedulable": true}}));
    let down = json!([{"type": "Ready", "status": "Unknown", "lastTransitionTime": "2020-01-01T00:00:00Z"}]);
    let down = node("down", gpus(8)).with(json!({"status": {"conditions": down}}));
    let idle = group(
        "idle",
        json!({"queue": "team", "maxRuntime": "1h", "bundles": [{"name": "w", "resources": gpus(6)}]}),
    );
    cluster
        .create(nodes(1, gpus(8)).chain([cordoned, down, queue("team", json!({})), idle]))
        .await?;
    let _berth = Berth::start(&cluster).await?;
    cluster.kubectl_wait(["--for=condition=Reserved", "placementgroup/idle"]).await?;
    cluster.create([pod("wide", gpus(8))]).await?;
    let (page, browser) = (Page::serve(&cluster, &[]).await?, Browser::start(&cluster, &[]).await?);
    browser.open(&page, "/nodes").await?;
    browser
        .shows(&["6 reserved, 2 earmarked, 0 free, 16 unusable", "Cordoned", "NotReady"])
        .await?;
    assert_eq!(browser.count(".tile.closed .unusable").await?, 2);
    browser.open(&page, "/nodes/n1").await?;
    browser.shows(&["idle", "Reserved team 6 GPUs", "wide", "Earmarked default 8 GPUs"]).await?;
    browser.open(&page, "/queues").await?;
    browser.shows(&["6 idle"]).await?;
    assert_eq!(
        (browser.count(".bar .reserved").await?, browser.count(".bar .used").await?),
        (1, 0)
    );
    Ok(())
}

#[tokio::test]
async fn failed_and_stuck_tasks_come_first_among_hundreds() -> Result<()> {
    let cluster = Cluster::start().await?;
    let (kubelet, _berth) = (Kubelet::start(&cluster), Berth::start(&cluster).await?);
    let last = Manifest(stage("last", 2, "1h", json!([]))).with(json!({"retries": 0})).0;
    let mut many = stage("many", 420, "1h", json!([]));
    many["template"]["spec"]["nodeSelector"] = json!({"no": "such"});
    cluster.create([node("n1", cpu(8)), dag_job("big", json!({"stages": [many, last]}))]).await?;
    let names = eventually(async || {
        let arguments = [
            "get",
            "pods",
            "--field-selector=status.phase=Running",
            "-o=jsonpath={..metadata.name}",
        ];
        let names: Vec<_> =
            cluster.kubectl(arguments).await?.split(' ').map(String::from).collect();
        anyhow::ensure!(names.len() == 2);
        Ok(names)
    })
    .await?;
    kubelet.end(&names[0], "Failed").await?;
    let waiting = json!({"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}});
    let container = json!({"name": "main", "image": "x", "imageID": "", "ready": false, "restartCount": 0, "state": waiting});
    let patch = json!({"status": {"containerStatuses": [container]}}).to_string();
    cluster.kubectl(["patch", "pod", &names[1], "--subresource=status", "-p", &patch]).await?;

    let (page, browser) = (Page::serve(&cluster, &[]).await?, Browser::start(&cluster, &[]).await?);
    browser.open(&page, "/jobs").await?;
    browser.shows(&["Running", "1 task failed"]).await?;
    browser.open(&page, "/jobs/default/big").await?;
    browser
        .shows(&[
            "1 task of stage last failed for good",
            "ImagePullBackOff: no such image",
            "Page 1 of 9",
        ])
        .await?;
    let first_rows =
        ".timeline tr:nth-child(1) .badge.Failed, .timeline tr:nth-child(2) .badge.Stuck";
    assert_eq!(
        (browser.count(first_rows).await?, browser.count(".timeline .badge.Running").await?),
        (2, 0)
    );
    browser.find(Locator::LinkText("Next")).await?.click().await?;
    browser.shows(&["Page 2 of 9", "many/48"]).await?;
    browser.find(Locator::Css(".filter")).await?.send_keys("many/419").await?;
    browser.find(Locator::LinkText("many/419")).await?.click().await?;
    browser.shows(&["Task many/419", "Waiting", "node selector"]).await?;

    browser.find(Locator::Id("search")).await?.send_keys("DEFAULT last-0").await?;
    browser.shows(&["Work that matches “DEFAULT last-0”"]).await?;
    eventually(async || {
        Ok(browser.find(Locator::Css(".work tr:only-child td a")).await?.click().await?)
    })
    .await?;
    browser.shows(&["has failed"]).await.map(drop)
}

#[tokio::test]
async fn wrong_address_says_what_is_wrong() -> Result<()> {
    let cluster = Cluster::start().await?;
    cluster
        .create([
            node("n1", cpu(1)),
            dag_job("j", json!({"stages": [stage("a", 1, "1h", json!([]))]})),
        ])
        .await?;
    let (page, browser) = (Page::serve(&cluster, &[]).await?, Browser::start(&cluster, &[]).await?);
    for (view, cause) in [
        ("/waiting?queue=speach", "There is no queue called “speach”"),
        ("/waiting?qeue=default", "no parameter “qeue”"),
        ("/waiting?page=x", "There is no page “x”"),
        ("/nodes?resource=gpu", "No node has “gpu”"),
        ("/nodes?rack=z", "No node is in rack “z”"),
        ("/nodes/n2", "There is no node called “n2”"),
        ("/node", "There is no view “node”"),
        ("/jobs/default", "There is no view “jobs/default”"),
        ("/jobs/default/j/a/1", "has no task “a/1”"),
        ("/work/pod/default/none", "There is no pod called “none”"),
        ("/nodes/..", "There is no view"),
    ] {
        browser.open(&page, view).await?;
        browser.shows(&["Nothing to show at this address", cause]).await?;
    }
    assert!(page.get(&format!("{}queues", page.path()?)).await?.body().contains("no such address"));
    Ok(())
}

#[tokio::test]
async fn suspect_nodes_maintenance_and_a_gangs_time_are_shown() -> Result<()> {
    let cluster = Cluster::start().await?;
    let (kubelet, _berth) = (Kubelet::start(&cluster), Berth::start(&cluster).await?);
    kubelet.set("n1", NodeState::WithBrokenDevices);
    let planned = node("n3", cpu(1)).annotation("berth.dev/maintenance", "2090-01-01T00:00:00Z");
    cluster.create([node("n1", cpu(1)), planned]).await?;
    let gang = Manifest(stage("w", 1, "1h", json!([]))).with(json!({"gang": {}}));
    cluster.create([dag_job("j", json!({"stages": [gang.0]}))]).await?;
    let (page, browser) = (Page::serve(&cluster, &[]).await?, Browser::start(&cluster, &[]).await?);
    browser.open(&page, "/nodes").await?;
    browser.shows(&["Suspect", "Maintenance"]).await?;
    browser.open(&page, "/nodes/n1").await?;
    browser.shows(&["It is suspect", "no healthy devices present"]).await?;
    browser.open(&page, "/jobs/default/j").await?;
    browser.shows(&["lost since checkpoints"]).await.map(drop)
}
