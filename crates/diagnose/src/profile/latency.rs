//! Turns the time in which work was unfinished into the time in which it ran.
//!
//! Work on an idle stream starts a moment after its launch, and its end reaches the host a moment
//! late. So a look that finds work younger than these two delays together has found an idle GPU.
//! Work that stands in line has no such delay, but the GPU rests briefly between two pieces.
//!
//! Both matter only for kernels of a few microseconds. Neither can be seen in the run itself, so
//! each has a range, which goes into the stated error.

use crate::totals::AGE_OF_BEGUN_WORK;
use cuwhy_recording::{AGE_STEP_NS, WorkTotal};

/// A lone kernel stays unfinished for about this much longer than CUPTI says that it ran.
/// It was measured on H100s and an H200, and is the shorter the slower the host is.
pub const LATENCY_NS: u64 = 1500;
/// The range that the stated error allows for. Machines differ, as docs/driver.md says.
pub const OTHER_LATENCIES_NS: [u64; 2] = [0, 4000];
/// Between two kernels in line, on those GPUs.
const GAP_NS: f64 = 1000.0;
/// As a share of the gaps.
pub const GAP_ERROR: f64 = 0.5;
/// No kernel is shorter than the gap behind it.
const MOST_IN_GAPS: f64 = 0.5;

/// `unfinished_ns` without the looks at work that was younger than `latency_ns`.
pub fn running_ns(unfinished_ns: u64, by_age_ns: &[u64], latency_ns: u64) -> f64 {
    (unfinished_ns as f64 - waiting_ns(by_age_ns, latency_ns)).max(0.0)
}

/// The time that those looks stand for.
pub fn waiting_ns(by_age_ns: &[u64], latency_ns: u64) -> f64 {
    let steps = latency_ns as f64 / AGE_STEP_NS as f64;
    let early = |(age, &ns): (usize, &u64)| ns as f64 * (steps - age as f64).clamp(0.0, 1.0);
    by_age_ns.iter().enumerate().map(early).sum()
}

/// The rests between pieces of work that stood in line.
#[derive(Clone, Copy, Default)]
pub struct Gaps {
    /// For each piece of work, whether it stood in line or not.
    pub mean_ns: f64,
    /// Of the time in which the GPU seemed busy.
    pub share: f64,
}

impl Gaps {
    /// `overlap` is the mean number of streams that were busy at once.
    pub fn of<'a>(work: impl Iterator<Item = &'a WorkTotal>, overlap: f64) -> Gaps {
        let (mut count, mut ran_ns, mut young_ns) = (0.0, 0.0, [0.0; AGE_OF_BEGUN_WORK]);
        for one in work {
            count += one.runs.count as f64;
            ran_ns += running_ns(one.runs.total_ns, &one.by_age_ns, LATENCY_NS);
            (young_ns.iter_mut().zip(&one.by_age_ns)).for_each(|(sum, &ns)| *sum += ns as f64);
        }
        // Work that had nothing to wait for spends each early step of its age at the head. The
        // watcher misses some of the first steps, and brief work never reaches the last.
        let unhindered = young_ns.into_iter().fold(0.0, f64::max) / AGE_STEP_NS as f64;
        let gaps_ns = (GAP_NS * (count - unhindered)).clamp(0.0, MOST_IN_GAPS * ran_ns);
        Gaps {
            mean_ns: gaps_ns / f64::max(count, 1.0),
            // One stream's work fills another's gaps.
            share: gaps_ns / ran_ns.max(1.0) * (2.0 - overlap).clamp(0.0, 1.0),
        }
    }
}
