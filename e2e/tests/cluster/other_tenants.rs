//! What one namespace can learn of another, or cost it.

use anyhow::{Result, ensure};
use berth_e2e::inspect::node_of;
use berth_e2e::manifest::{cpu, group, namespace, nodes, pod, pods, queue};
use berth_e2e::{Berth, Verdict, Webhook, eventually};
use kube::ResourceExt;
use serde_json::json;

use crate::scene::Scene;

#[tokio::test]
async fn queue_status_names_earmarked_work_only_by_uid() -> Result<()> {
    let shared = queue("default", json!({}));
    let scene =
        Scene::with(nodes(1, cpu(2)).chain([shared.clone(), namespace("secret-team")])).await?;
    let _berth = Berth::start(&scene).await?;
    scene.create([pod("running", cpu(1))]).await?;
    scene.runs("running").await?;

    let bundles = json!({"bundles": [{"name": "a", "resources": cpu(2)}]});
    for work in [pod("secret-pod", cpu(2)), group("secret-group", bundles)] {
        let work = work.in_namespace("secret-team");
        scene.create([work.clone()]).await?;
        let api = work.api(scene.client())?;
        let uid = json!(api.get(work.name()).await?.uid());
        let status = eventually(async || {
            let status = shared.api(scene.client())?.get("default").await?.data["status"].take();
            ensure!(
                status["earmarks"][0]["uid"] == uid || status.to_string().contains("secret"),
                "{status}"
            );
            Ok(status.to_string())
        });
        let status = status.await?;
        assert!(!status.contains("secret"), "{status}");
        api.delete(work.name(), &Default::default()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn webhook_that_hangs_on_one_namespaces_bindings_holds_up_no_other() -> Result<()> {
    let scene = Scene::with(nodes(4, cpu(100)).chain([namespace("slow")])).await?;
    scene.create(pods("slow", 300, cpu(1)).map(|pod| pod.in_namespace("slow"))).await?;
    let only_slow = "request.namespace == 'slow'";
    let webhook = Webhook::start(&scene, "pods/binding", only_slow, Verdict::Hang).await?;
    let _berth = Berth::start(&scene).await?;
    eventually(async || {
        ensure!(webhook.calls() > 0, "no binding has reached the webhook");
        Ok(())
    })
    .await?;

    scene.create(pods("quick", 50, cpu(1))).await?;
    let bound = eventually(async || {
        let bound = scene.pods("").await?.iter().filter_map(node_of).count();
        ensure!(bound == 50 || webhook.ended_calls() > 0, "{bound} pods are bound");
        Ok(bound)
    });
    let bound = bound.await?;
    assert_eq!(webhook.ended_calls(), 0, "{bound} pods were bound when a hanging call timed out");
    Ok(())
}
