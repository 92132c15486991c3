//! The files in `manifests/examples/`. Each one's comment has the `kubectl wait` that it meets.

use std::fs;

use anyhow::{Context, Result};
use berth::api::names::annotation;
use berth_e2e::manifest::nodes;
use berth_e2e::{Berth, repository};
use itertools::Itertools;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::scene::Scene;

#[tokio::test]
async fn every_example_reaches_the_conditions_that_it_promises() -> Result<()> {
    let scene = Scene::with(nodes(2, json!({"cpu": "4", "memory": "8Gi"}))).await?;
    let _controllers = scene.start_controller_manager()?;
    let _berth = Berth::start(&scene).await?;
    scene.kubectl(["apply", "-f", "manifests/examples"]).await?;

    for file in fs::read_dir(repository().join("manifests/examples"))? {
        let path = file?.path();
        let text = fs::read_to_string(&path)?;
        let waits = text.lines().filter_map(|line| line.strip_prefix("#   kubectl wait "));
        let waits = waits.collect_vec();
        assert!(!waits.is_empty(), "{} promises nothing", path.display());
        for arguments in waits {
            scene.kubectl_wait(arguments.split(' ')).await?;
        }
    }

    // The Job would also complete if its pods had been placed one by one.
    let members = scene.pods("job-name=allreduce").await?;
    assert_eq!(members.len(), 4);
    for pod in members {
        let record = pod.annotations().get(annotation::BINDING).context("Berth did not bind it")?;
        let record: Value = serde_json::from_str(record)?;
        assert_eq!(record["group"]["name"], "allreduce");
        assert!(record["bundle"].is_object(), "{} has no bundle", pod.name_any());
    }
    Ok(())
}
