//! The metrics, the alert rules and the dashboard, judged by promtool, which must be on the PATH.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use berth_e2e::manifest::{Manifest, cpu, group, nodes, pod, queue};
use berth_e2e::{Berth, Cluster, Kubelet, eventually, repository};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

const ALERTS: &str = "charts/berth/files/alerts.yaml";
const DASHBOARD: &str = "charts/berth/files/dashboard.json";
const EXPECTED: [&str; 10] = [
    "berth_leader 1",
    r#"berth_queue_usage{partition="default",queue="team",resource="cpu"} 3.5"#,
    r#"berth_queue_guarantee{partition="default",queue="team",resource="cpu"} 2"#,
    r#"berth_queue_limit{partition="default",queue="team",resource="cpu"} 4"#,
    r#"berth_queue_overall_limit{queue="team",resource="memory"} 1073741824"#,
    r#"berth_idle_reserved{partition="default",queue="team",resource="cpu"} 1.5"#,
    r#"berth_waiting{kind="PlacementGroup",queue="team",reason="QueueLimit"} 1"#,
    r#"berth_waiting{kind="Pod",queue="(none)",reason="QueueNotFound"} 2"#,
    r#"berth_preemptions_total{queue="team"} 1"#,
    r#"berth_pod_wait_seconds_count{queue="team"} 2"#,
];

fn promtool(arguments: &[&str], input: &str) -> Result<()> {
    let file = NamedTempFile::new()?;
    fs::write(&file, input)?;
    let mut command = Command::new("promtool");
    command.args(arguments).current_dir(repository()).stdin(file.reopen()?);
    let output = command.output().context("cannot start promtool")?;
    let said = [output.stdout, output.stderr].concat();
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&said));
    Ok(())
}

async fn metrics_of_a_busy_cluster() -> Result<String> {
    let cluster = Cluster::start().await?;
    let (_kubelet, mut berth) = (Kubelet::start(&cluster), Berth::start(&cluster).await?);
    let quotas = json!([{"guaranteed": cpu(2), "limit": cpu(4)}]);
    let bundle =
        |cpus| json!({"queue": "team", "bundles": [{"name": "a", "resources": {"cpu": cpus}}]});
    let high = Manifest::of("scheduling.k8s.io/v1", "PriorityClass", "high", json!({"value": 9}));
    let team = queue("team", json!({"limit": {"memory": "1Gi"}, "quotas": quotas}));
    cluster.create(nodes(1, cpu(4)).chain([high, team])).await?;
    let idle = group("idle", bundle("1500m")).with(json!({"spec": {"priorityClassName": "high"}}));
    cluster.create([idle, pod("low", cpu(2)).in_queue("team")]).await?;
    cluster.kubectl_wait(["--for=condition=Reserved", "placementgroup/idle"]).await?;
    cluster.kubectl_wait(["--for=condition=Ready", "pod/low"]).await?;
    cluster
        .create([
            pod("high", cpu(2))
                .in_queue("team")
                .with(json!({"spec": {"priorityClassName": "high"}})),
            group("large", bundle("5")),
            pod("lost-1", cpu(1)).in_queue("typo-1"),
            pod("lost-2", cpu(1)).in_queue("typo-2"),
        ])
        .await?;
    eventually(async || {
        let metrics = berth.probe("/metrics").await?.1;
        let missing = EXPECTED.iter().find(|&&wanted| !metrics.lines().any(|line| line == wanted));
        ensure!(missing.is_none(), "no {missing:?} in {metrics}");
        Ok(metrics)
    })
    .await
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("berth_")).collect()
}

#[tokio::test]
async fn metrics_are_right_and_well_formed_and_have_all_that_dashboard_and_alerts_use() -> Result<()>
{
    let metrics = metrics_of_a_busy_cluster().await?;
    promtool(&["check", "metrics"], &metrics)?;
    for file in [ALERTS, DASHBOARD] {
        let text = fs::read_to_string(repository().join(file))?;
        let (used, served) = (metric_names(&text), metric_names(&metrics));
        ensure!(!used.is_empty() && used.is_subset(&served), "{file} uses {used:?}, of {served:?}");
    }
    Ok(())
}

#[test]
fn alerts_and_the_queries_of_the_dashboard_are_valid() -> Result<()> {
    promtool(&["check", "rules", ALERTS], "")?;
    let dashboard: Value = serde_json::from_slice(&fs::read(repository().join(DASHBOARD))?)?;
    let panels = dashboard["panels"].as_array().context("it has no panels")?;
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array()).flatten();
    let rules = targets.enumerate().map(|(number, target)| {
        let query = target["expr"]
            .as_str()
            .map(|query| query.replace("$__rate_interval", "5m").replace("$__range", "1h"));
        json!({"record": format!("query_{number}"), "expr": query})
    });
    let file = json!({"groups": [{"name": "dashboard", "rules": rules.collect::<Vec<_>>()}]});
    promtool(&["check", "rules", "/dev/stdin"], &file.to_string())
}
