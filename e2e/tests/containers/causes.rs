//! Pods that a kubelet cannot start.

use anyhow::{Result, ensure};
use berth::api::DagJob;
use berth_e2e::containers::isolated;
use berth_e2e::eventually;
use berth_e2e::manifest::dag_job;
use serde_json::{Value, json};

use crate::site::{Site, stage};

#[test]
fn job_shows_why_its_task_cannot_start() -> Result<()> {
    isolated(async {
        let site = Site::with(1, &[]).await?;
        let job = |name: &str, container: Value, volumes: Value| {
            let mut stage = stage("only", 1, json!([]), "true");
            json_patch::merge(&mut stage["template"]["spec"]["containers"][0], &container);
            stage["template"]["spec"]["volumes"] = volumes;
            dag_job(name, json!({"stages": [stage]}))
        };
        let variable = json!({"envFrom": [{"secretRef": {"name": "password"}}]});
        let mount = json!({"volumeMounts": [{"name": "v", "mountPath": "/v"}]});
        let volume = json!([{"name": "v", "secret": {"secretName": "certificate"}}]);
        // Nothing listens there.
        let image = json!({"image": "127.0.0.1:1/misspelt", "imagePullPolicy": "Always"});
        site.create([
            job("variable", variable, json!([])),
            job("volume", mount, volume),
            job("image", image, json!([])),
        ])
        .await?;

        shows(&site, "variable", r#"secret "password" not found"#).await?;
        shows(&site, "volume", r#"secret "certificate" not found"#).await?;
        shows(&site, "image", "127.0.0.1:1/misspelt").await?;

        site.kubectl(["create", "secret", "generic", "password"]).await?;
        site.succeeds("variable").await
    })
}

async fn shows(site: &Site, job: &str, cause: &str) -> Result<()> {
    eventually(async || {
        let status = site.api::<DagJob>().get(job).await?.status.unwrap_or_default();
        let mut complete = status.conditions.iter().filter(|each| each.type_ == "Complete");
        ensure!(complete.any(|it| it.message.contains(cause)), "{job} has {status:#?}");
        Ok(())
    })
    .await
}
