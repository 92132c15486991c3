//! Waiting for a cluster to reach a state, or for the user to give up.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::signal::ctrl_c;
use tokio::time::sleep;

/// Far more than anything needs: it ends a hang, and says nothing about speed.
pub const DEADLINE: Duration = Duration::from_secs(90);
const PAUSE: Duration = Duration::from_millis(50);

/// Repeats `check` until it passes. At the deadline, its last complaint is the error.
pub async fn eventually<T>(mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match check().await {
            Err(_) if started.elapsed() < DEADLINE => sleep(PAUSE).await,
            result => return result.with_context(|| format!("gave up after {DEADLINE:?}")),
        }
    }
}

/// On Ctrl-C it drops `work`, so that a cluster in it removes its folder.
pub async fn until_interrupted(work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::select! {
        // Child processes get the signal too, and their end is then no error.
        biased;
        interrupt = ctrl_c() => Ok(interrupt?),
        result = work => result,
    }
}
