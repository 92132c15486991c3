//! What a process has cost so far.

use std::time::Duration;

use anyhow::{Context, Result};

pub struct Usage {
    pub cpu: Duration,
    pub resident_kib: u64,
    pub peak_kib: u64,
}

impl Usage {
    pub fn of(process: u32) -> Result<Self> {
        let process = procfs::process::Process::new(process.try_into()?)?;
        let (stat, status) = (process.stat()?, process.status()?);
        let seconds = (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64;
        let (resident_kib, peak_kib) = status.vmrss.zip(status.vmhwm).context("it has ended")?;
        Ok(Self { cpu: Duration::from_secs_f64(seconds), resident_kib, peak_kib })
    }
}
