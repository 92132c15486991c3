//! Containers that a webhook adds to a task's pod, and that never exit by themselves.

use anyhow::{Result, ensure};
use berth_e2e::containers::isolated;
use berth_e2e::inspect::holds_room;
use berth_e2e::manifest::dag_job;
use berth_e2e::{Verdict, Webhook, eventually};
use kube::ResourceExt;
use serde_json::json;

use crate::site::{IDLE, Site, all_pass, shell, stage};

#[test]
fn task_ends_with_its_own_containers_and_its_injected_sidecar_is_stopped() -> Result<()> {
    isolated(async {
        let site = Site::with(1, &[]).await?;
        let mut proxy =
            shell(&format!("echo from the proxy >/dev/termination-log; {IDLE}"))["containers"][0]
                .take();
        proxy["name"] = json!("proxy");
        let first =
            Verdict::Patch(json!([{"op": "add", "path": "/spec/containers/0", "value": proxy}]));
        let _injector =
            Webhook::start(&site, "pods", "request.namespace == 'default'", first).await?;
        all_pass(tokio::join!(succeeds_with_its_own_result(&site), fails_with_its_own_code(&site)))
    })
}

async fn succeeds_with_its_own_result(site: &Site) -> Result<()> {
    let say = stage("say", 1, json!([]), "echo working; echo from the task >$BERTH_RESULT");
    let hear =
        stage("hear", 1, json!([{"stage": "say"}]), "cat $BERTH_INPUTS/say/0 >$BERTH_RESULT");
    site.create([dag_job("good", json!({"stages": [say, hear]}))]).await?;
    site.succeeds("good").await?;
    for stage in ["say", "hear"] {
        stops(site, "good", stage).await?;
        let result = site.result("good", stage, "0").await?;
        ensure!(result == "from the task\n", "the result of {stage} is {result:?}");
    }
    let log =
        site.kubectl(["logs", &site.pod("good", "say").await?.name_any(), "-c", "main"]).await?;
    ensure!(log == "working\n", "the log is {log:?}");
    Ok(())
}

async fn fails_with_its_own_code(site: &Site) -> Result<()> {
    site.create([dag_job("bad", json!({"stages": [stage("crash", 1, json!([]), "exit 3")]}))])
        .await?;
    site.fails("bad", "container main exited with code 3").await?;
    stops(site, "bad", "crash").await
}

/// Waits until the stage's pod has ended, and is still there.
async fn stops(site: &Site, job: &str, stage: &str) -> Result<()> {
    eventually(async || {
        let pods = site.pods(job, stage).await?;
        ensure!(matches!(&pods[..], [pod] if !holds_room(pod)), "{stage} has {pods:#?}");
        Ok(())
    })
    .await
}
