//! An amount that changes in steps over time.

use crate::engine::Time;

/// Zero before its first step.
#[derive(Clone, Debug, Default)]
pub struct Series {
    steps: Vec<(Time, f64)>,
}

impl Series {
    /// Times must not fall.
    pub fn set(&mut self, time: Time, value: f64) {
        if value != self.last() {
            self.steps.push((time, value));
        }
    }

    pub fn last(&self) -> f64 {
        self.steps.last().map_or(0.0, |step| step.1)
    }

    /// The mean over a span of time. For an empty span, the value at that time.
    pub fn mean(&self, from: Time, to: Time) -> f64 {
        let (before, after) = self.steps.split_at(self.steps.partition_point(|s| s.0 <= from));
        let (mut since, mut value) = (from, before.last().map_or(0.0, |step| step.1));
        if to <= from {
            return value;
        }
        let mut area = 0.0;
        for &(time, next) in after.iter().take_while(|step| step.0 < to).chain([&(to, 0.0)]) {
            area += value * time.since(since).as_secs_f64();
            (since, value) = (time, next);
        }
        area / to.since(from).as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mean_weighs_each_step_by_its_part_of_the_span() {
        let mut series = Series::default();
        series.set(Time(1000), 4.0);
        series.set(Time(3000), 1.0);
        assert_eq!(series.mean(Time(0), Time(4000)), 2.25);
        assert_eq!(series.mean(Time(2000), Time(3000)), 4.0);
        assert_eq!(series.mean(Time(3000), Time(3000)), 1.0);
    }
}
