//! Moves a test into namespaces of its own, so that its cluster ends with it, however it ends.

use std::{env, thread};

use anyhow::{Context, Result, ensure};
use tokio::runtime;

use crate::{process, repository};

/// Set by `scripts/isolate.sh`.
const MARK: &str = "BERTH_ISOLATED";

pub fn is_isolated() -> bool {
    env::var_os(MARK).is_some()
}

/// Runs the calling test again under `scripts/isolate.sh`, and there runs `test`.
pub fn isolated(test: impl Future<Output = Result<()>>) -> Result<()> {
    if is_isolated() {
        return runtime::Builder::new_current_thread().enable_all().build()?.block_on(test);
    }
    ensure!(rustix::process::geteuid().is_root(), "tests with real containers need root");
    let thread = thread::current();
    let name = thread.name().context("the test runner did not name the test's thread")?;
    let mut command = process::command(&repository().join("scripts/isolate.sh"), repository());
    command.envs(env::var_os("KUBEBUILDER_ASSETS").map(|folder| ("KUBEBUILDER_ASSETS", folder)));
    let output =
        command.arg(env::current_exe()?).args(["--exact", name, "--nocapture"]).output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    print!("{report}{}", String::from_utf8_lossy(&output.stderr));
    // A name that matches no test would succeed too.
    ensure!(output.status.success() && report.contains(" 1 passed"), "it failed in its namespaces");
    Ok(())
}
