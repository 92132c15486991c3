//! Pods that a kubelet cannot start.

use anyhow::{Result, ensure};
use berth::api::DagJob;
use berth_e2e::containers::isolated;
use berth_e2e::eventually;
use berth_e2e::manifest::dag_job;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::site::{IDLE, Site, shell, stage};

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

#[test]
fn mount_warning_stops_counting_once_the_volume_is_mounted() -> Result<()> {
    isolated(async {
        let site = Site::with(1, &[]).await?;
        let mut only = stage("only", 1, json!([]), "true");
        let spec = &mut only["template"]["spec"];
        spec["volumes"] = json!([{"name": "v", "secret": {"secretName": "certificate"}}]);
        spec["containers"][0]["volumeMounts"] = json!([{"name": "v", "mountPath": "/v"}]);
        // It keeps the pod Pending, as a slow image pull would.
        spec["initContainers"] = shell(IDLE)["containers"].take();
        spec["initContainers"][0]["name"] = json!("slow");
        site.create([dag_job("j", json!({"stages": [only]}))]).await?;
        shows(&site, "j", r#"secret "certificate" not found"#).await?;

        site.kubectl(["create", "secret", "generic", "certificate"]).await?;
        let pod = format!("pod/{}", site.pod("j", "only").await?.name_any());
        site.kubectl_wait(["--for=jsonpath={.status.initContainerStatuses[0].started}=true", &pod])
            .await?;
        eventually(async || {
            let conditions =
                site.api::<DagJob>().get("j").await?.status.unwrap_or_default().conditions;
            ensure!(conditions.iter().all(|each| each.reason != "PodStuck"), "{conditions:#?}");
            Ok(())
        })
        .await?;
        assert_eq!(format!("pod/{}", site.pod("j", "only").await?.name_any()), pod);
        Ok(())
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
