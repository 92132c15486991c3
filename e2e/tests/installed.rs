//! A `berth` from `cargo install`, with nothing from the checkout: see `scripts/check-install.sh`.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use berth_e2e::manifest::{cpu, gang, nodes};
use berth_e2e::{Cluster, tool};

#[tokio::test]
async fn installed_binary_places_a_gang_on_a_bare_cluster() -> Result<()> {
    let berth: PathBuf = env::var_os("INSTALLED_BERTH").context("set INSTALLED_BERTH")?.into();
    let cluster = Cluster::bare().await?;
    assert_eq!(cluster.kubectl(["get", "crds", "--output=name"]).await?, "");

    let mut shell = cluster.command(Path::new("bash"));
    shell.args(["-o", "pipefail", "-c", r#""$0" crds | "$1" apply -f -"#]);
    let applied = shell.arg(&berth).arg(tool("kubectl")?).output()?;
    assert!(applied.status.success(), "{}", String::from_utf8_lossy(&applied.stderr));

    let running = cluster.spawn(&berth, &["run", "--listen=127.0.0.1:0"])?;
    cluster.create(nodes(2, cpu(1)).chain(gang("train", 2, cpu(1)))).await?;
    let bound = cluster.kubectl_wait(["--for=condition=PodScheduled", "pods", "--all"]).await;
    bound.with_context(|| running.log())?;
    cluster.kubectl_wait(["--for=condition=Reserved", "placementgroup/train"]).await?;
    Ok(())
}
