//! Cutting long work into launches that each fit a time budget.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::{Job, Result, Work};

/// Display watchdogs allow 2 s or more, and a desktop stutters long before that.
const WATCHDOG_BUDGET: Duration = Duration::from_millis(50);
/// Under a watchdog, a slice this long is never grown on the chance that more items are free.
const WATCHDOG_RISK_SECONDS: f64 = 0.25;
/// Slices aim under the budget, to leave room for noise.
const AIM: f64 = 0.8;
/// A short slice says little about a long one, so growth is bounded.
const MAX_GROWTH: f64 = 4.0;

/// Learns how many items fit a time budget. Keep one per kernel and device, and it need not learn
/// again. It assumes that neighbouring items cost about the same.
#[derive(Clone, Debug)]
pub struct Slicer {
    budget: Duration,
    granule: u64,
    yields: bool,
    size: u64,
    /// The shortest full slice, in seconds. No slice can be made to take less.
    floor: f64,
    /// Whether a larger slice has been seen to take longer than the floor.
    saturated: bool,
}

impl Default for Slicer {
    /// A budget of 20 ms.
    fn default() -> Self {
        Self::new(Duration::from_millis(20))
    }
}

impl Slicer {
    /// A slicer with this budget. On a GPU with a display watchdog, the budget is at most 50 ms.
    pub fn new(budget: Duration) -> Self {
        Self {
            budget,
            granule: 1,
            yields: true,
            size: 1,
            floor: f64::INFINITY,
            saturated: false,
        }
    }

    /// Makes every slice but the last a multiple of `items`. The threads of
    /// [`Shape::resident`](crate::Shape::resident) are a good choice, as they leave no part of the
    /// GPU idle.
    #[must_use]
    pub fn granule(mut self, items: u64) -> Self {
        self.granule = items.max(1);
        self.size = self.granule;
        self
    }

    /// Keeps other jobs from running between the slices. Use it if the job holds a lock that they
    /// may want, or if they must come after it.
    #[must_use]
    pub fn exclusive(mut self) -> Self {
        self.yields = false;
        self
    }

    fn learn(&mut self, items: u64, took: Duration, has_watchdog: bool) {
        let budget = match has_watchdog {
            true => self.budget.min(WATCHDOG_BUDGET),
            false => self.budget,
        };
        let (took, aim) = (took.as_secs_f64().max(1e-9), budget.as_secs_f64() * AIM);
        if items < self.size && took <= aim {
            // A leftover is mostly overhead, and would shrink the next run's slices for no reason.
            return;
        }
        self.floor = self.floor.min(took);
        let near_floor = took <= self.floor * 1.25;
        self.saturated |= !near_floor && took > aim;
        // Where one item alone is over the budget, more of them are free until the GPU is full.
        let mut growth = (aim.max(self.floor * 1.25) / took).min(MAX_GROWTH);
        if near_floor && !self.saturated && took > aim {
            growth = 2.0;
        }
        let mut size = (items as f64 * growth) as u64;
        if size <= items && growth > 1.0 && near_floor && !self.saturated {
            size = items.saturating_mul(2);
        }
        if has_watchdog && took > WATCHDOG_RISK_SECONDS {
            size = size.min((items as f64 * aim / took) as u64);
        }
        self.size = (size / self.granule).max(1) * self.granule;
    }
}

impl Job {
    /// Calls `slice` with consecutive ranges of `work`, each sized so that what it launches fits the
    /// slicer's budget. `work` is a range, or the [`Work`] of a spread.
    ///
    /// Each slice is waited for and reported as progress, which renews the deadline. Between slices
    /// comes a [`checkpoint`](Self::checkpoint), for cancellation and other jobs.
    pub fn sliced(
        &self,
        work: impl Into<Work>,
        slicer: &mut Slicer,
        mut slice: impl FnMut(Range<u64>) -> Result<()>,
    ) -> Result<()> {
        let work = work.into();
        let has_watchdog = self.device().info().has_watchdog;
        self.noting(|| {
            // Earlier launches are not part of the first slice's time.
            self.synchronize()?;
            while let Some(range) = work.take(slicer.size) {
                self.check_cancelled()?;
                let (items, start) = (range.end - range.start, Instant::now());
                slice(range)?;
                self.synchronize()?;
                slicer.learn(items, start.elapsed(), has_watchdog);
                let progress = work.note_done(items);
                self.report_progress(progress.done, progress.total);
                if slicer.yields && progress.done < progress.total {
                    self.checkpoint()?;
                }
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds of each slice, on a device whose time for `n` items is `cost(n)`.
    fn simulate(mut slicer: Slicer, total: u64, watchdog: bool, cost: fn(u64) -> f64) -> Vec<f64> {
        let (work, mut times) = (Work::from(0..total), Vec::new());
        while let Some(range) = work.take(slicer.size) {
            let items = range.end - range.start;
            assert!(items % slicer.granule == 0 || range.end == total);
            slicer.learn(items, Duration::from_secs_f64(cost(items) / 1e3), watchdog);
            times.push(cost(items));
        }
        times
    }

    fn longest(times: &[f64]) -> f64 {
        times.iter().copied().fold(0.0, f64::max)
    }

    #[test]
    fn slices_fit_the_budget_and_waste_little() {
        let cost = |n: u64| 0.01 + n.div_ceil(270_000) as f64 * 0.1;
        for slicer in [Slicer::default(), Slicer::default().granule(270_000)] {
            let times = simulate(slicer, 13_500_000_000, false, cost);
            assert!(longest(&times) <= 20.0);
            assert!(times.iter().sum::<f64>() < 1.01 * cost(13_500_000_000));
        }
    }

    #[test]
    fn a_watchdog_caps_the_budget() {
        let slicer = Slicer::new(Duration::from_secs(10));
        let times = simulate(slicer, 1_000_000, true, |n| n as f64 * 0.01);
        assert!((30.0..=50.0).contains(&longest(&times)));
        let times = simulate(Slicer::default(), 9, true, |n| n as f64 * 1500.0);
        assert_eq!(longest(&times), 1500.0);
    }

    #[test]
    fn slow_parallel_items_still_fill_the_device() {
        let costs: [fn(u64) -> f64; 2] = [
            |n| n.div_ceil(100_000) as f64 * 30.0,
            |n| n.div_ceil(100_000) as f64 * 12.0,
        ];
        for cost in costs {
            let times = simulate(Slicer::default(), 1_000_000, false, cost);
            assert!(times.len() < 70 && longest(&times) <= 60.0, "{times:?}");
        }
    }

    #[test]
    fn slow_serial_items_go_one_at_a_time_after_one_try() {
        let times = simulate(Slicer::default(), 50, false, |n| n as f64 * 30.0);
        assert_eq!(times.iter().filter(|&&time| time > 30.0).count(), 1);
    }
}
