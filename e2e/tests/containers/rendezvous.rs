//! How the members of a gang stage find rank 0.

use anyhow::{Context, Result, ensure};
use berth_e2e::containers::isolated;
use berth_e2e::eventually;
use berth_e2e::inspect::{node_of, phase};
use berth_e2e::manifest::dag_job;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;

use crate::site::{IDLE, Site, stage};

#[test]
fn master_addr_leads_only_to_the_new_rank_0_after_its_node_is_lost() -> Result<()> {
    isolated(async {
        let mut site = Site::with(2, &[]).await?;
        let mut train = stage("train", 2, json!([]), IDLE);
        train["gang"] = json!({});
        site.create([dag_job("j", json!({"stages": [train]}))]).await?;
        let old = running(&site, "train-0-0").await?;
        assert_finds_only(&site, &old, &old).await?;

        site.stop_node(node_of(&old).context("it runs on no node")?)?;
        let new = running(&site, "train-0-1").await?;
        assert_finds_only(&site, &new, &new).await?;
        assert_finds_only(&site, &running(&site, "train-1-1").await?, &new).await?;
        // The old rank 0 is still there to be found by mistake.
        assert_eq!(running(&site, "train-0-0").await?.uid(), old.uid());
        Ok(())
    })
}

/// Waits until the pod for `stage-index-attempt` is Running.
async fn running(site: &Site, attempt: &str) -> Result<Pod> {
    eventually(async || {
        let mut pods = site.pods("j", "train").await?.into_iter();
        let pod = pods.find(|pod| pod.name_any().ends_with(attempt) && phase(pod) == "Running");
        pod.with_context(|| format!("{attempt} does not run"))
    })
    .await
}

/// Waits until MASTER_ADDR resolves to `master` inside `member`, and asserts that it has no other address.
async fn assert_finds_only(site: &Site, member: &Pod, master: &Pod) -> Result<()> {
    let wanted = master.status.as_ref().and_then(|status| status.pod_ip.as_deref());
    let wanted = wanted.context("rank 0 has no address")?;
    // BusyBox's nslookup ignores the search domains. The line that names the server has a tab.
    let lookup = "nslookup -type=a $MASTER_ADDR.cluster.local | sed -n 's/^Address: //p'";
    let found = eventually(async || {
        let found = site.kubectl(["exec", &member.name_any(), "--", "sh", "-c", lookup]).await?;
        ensure!(found.lines().any(|address| address == wanted), "it resolves to {found:?}");
        Ok(found)
    });
    assert_eq!(found.await?.trim(), wanted, "in {}", member.name_any());
    Ok(())
}
