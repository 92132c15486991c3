//! Which faults a run has. Each is off in half the runs, so that the common ones do not hide the rare.

use std::time::Duration;

use fastrand::Rng;

/// Chances in a thousand.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    /// For each write: it is throttled or forbidden.
    pub turned_away: u32,
    pub reply_lost: u32,
    pub repeated: u32,
    /// It times out, and lands afterwards.
    pub overdue: u32,
    pub crash: u32,
    /// The leader loses its Lease, and its writes land while the next one works.
    pub deposed: u32,
    /// For each change that a watch brings.
    pub watch_breaks: u32,
    pub slow: u32,
    /// Whether users, nodes and other schedulers take room away.
    pub nodes_fail: bool,
    pub limits_change: bool,
    pub others_schedule: bool,
    /// Whether nodes stay Ready while they fail or reject their pods.
    pub nodes_go_bad: bool,
    pub has_maintenance: bool,
}

impl Weather {
    pub fn draw(rng: &mut Rng) -> Self {
        // Low chances are drawn more often, since every restart and every broken watch costs a list.
        let mut up_to = |most| {
            let most = rng.u32(1..=most);
            if rng.bool() { rng.u32(1..=most) } else { 0 }
        };
        Self {
            turned_away: up_to(200),
            reply_lost: up_to(200),
            repeated: up_to(100),
            overdue: up_to(50),
            crash: up_to(60),
            deposed: up_to(40),
            watch_breaks: up_to(50),
            slow: up_to(300),
            nodes_fail: rng.bool(),
            limits_change: rng.bool(),
            others_schedule: rng.bool(),
            nodes_go_bad: rng.bool(),
            has_maintenance: rng.bool(),
        }
    }

    /// Of one message.
    pub fn delay(&self, rng: &mut Rng) -> Duration {
        let most = if happens(rng, self.slow) { 4000 } else { 20 };
        Duration::from_millis(rng.u64(1..=most))
    }

    /// Whether a write can land after another leader has read the cluster.
    pub fn has_late_writes(&self) -> bool {
        self.deposed > 0
    }
}

pub fn happens(rng: &mut Rng, in_a_thousand: u32) -> bool {
    rng.u32(..1000) < in_a_thousand
}
