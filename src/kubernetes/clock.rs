//! The wall clock at the start plus a monotonic one, so that time never jumps.

use std::future::pending;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::engine::Time;

pub fn wall_time() -> Time {
    Time::from(k8s_openapi::jiff::Timestamp::now())
}

pub struct Clock {
    started_at: Time,
    started: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { started_at: wall_time(), started: Instant::now() }
    }

    pub fn now(&self) -> Time {
        self.started_at + self.started.elapsed()
    }

    pub async fn reach(&self, time: Option<Time>) {
        match time.map(|time| time.since(self.now())) {
            Some(Duration::ZERO) => tokio::task::yield_now().await,
            Some(duration) => sleep(duration).await,
            None => pending().await,
        }
    }
}
