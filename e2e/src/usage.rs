//! What a process has cost so far.

use std::time::Duration;

use anyhow::{Context, Result};

pub struct Usage {
    pub cpu: Duration,
    /// Without the pages of its files, which the kernel takes back when it likes.
    pub private_kib: u64,
    pub peak_kib: u64,
}

impl Usage {
    pub fn of(process: u32) -> Result<Self> {
        let process = procfs::process::Process::new(process.try_into()?)?;
        let (stat, status) = (process.stat()?, process.status()?);
        let seconds = (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64;
        let (private_kib, peak_kib) = status.rssanon.zip(status.vmhwm).context("it has ended")?;
        Ok(Self { cpu: Duration::from_secs_f64(seconds), private_kib, peak_kib })
    }
}
