//! What a worker keeps between its calls.

use std::collections::VecDeque;
use std::time::Duration;

use crate::translate::workers::protocol::{Call, Order, Reply, Report, Running};

/// A task that ends within this time costs a single call. During a longer one, a call waits for a stop.
pub const QUIET_START: Duration = Duration::from_millis(250);

pub struct Session {
    job: String,
    serial: u64,
    /// The reports that the job's status may not have yet.
    kept: VecDeque<Report>,
    /// The number of the first of those.
    first_kept: u64,
    /// The leader has had the reports with a lower number.
    delivered: u64,
    /// What `delivered` becomes when the last call is answered.
    sent: u64,
    is_leaving: bool,
}

impl Session {
    /// Takes the UID of the worker's job.
    pub fn new(job: String) -> Self {
        let kept = VecDeque::new();
        Self { job, serial: 0, kept, first_kept: 0, delivered: 0, sent: 0, is_leaving: false }
    }

    pub fn add(&mut self, report: Report) {
        self.kept.push_back(report);
    }

    /// From now on, its calls say that it takes no more tasks.
    pub fn leave(&mut self) {
        self.is_leaving = true;
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    pub fn keeps_reports(&self) -> bool {
        !self.kept.is_empty()
    }

    /// The next call. An earlier one that has had no reply must be dropped.
    pub fn call(&mut self, running: Option<Running>) -> Call {
        self.serial += 1;
        self.sent = self.first_kept + self.kept.len() as u64;
        let skipped = (self.delivered - self.first_kept) as usize;
        Call {
            job: self.job.clone(),
            serial: self.serial,
            running,
            reports: self.kept.range(skipped..).cloned().collect(),
            first_report: self.delivered,
            has_all_reports: skipped == 0,
            is_leaving: self.is_leaving,
        }
    }

    /// Takes the reply to the last call.
    pub fn hear(&mut self, Reply { recorded, order }: Reply) -> Order {
        while self.first_kept < recorded.min(self.sent) && self.kept.pop_front().is_some() {
            self.first_kept += 1;
        }
        self.delivered = if order == Order::Resend { self.first_kept } else { self.sent };
        order
    }
}
