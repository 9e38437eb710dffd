//! Tells where history was dropped from where the program made no calls.

use cuwhy_recording::{Call, Kind, Process, Steps};

pub fn in_history(process: &Process) -> Vec<(u64, u64)> {
    let mut gaps = where_the_loop_went_on(process);
    if gaps.is_empty() && lacks_launches(process) {
        // The oldest calls are the first to go.
        let kept_ns = process.history.first().map(|call| call.start_ns);
        gaps.push((process.started_ns, kept_ns.unwrap_or(process.pending.at_ns)));
    }
    gaps
}

fn lacks_launches(process: &Process) -> bool {
    let is_launch = |call: &&Call| matches!(call.kind, Kind::Launch | Kind::GraphLaunch);
    (process.history.iter().filter(is_launch).count() as u64) < process.counts.launches
}

fn where_the_loop_went_on(process: &Process) -> Vec<(u64, u64)> {
    let mut gaps = Vec::new();
    let mut steps = process.steps.as_slice();
    let mut from_ns = process.started_ns;
    let starts = (process.history.iter()).map(|call| call.start_ns);
    // A file that was cut short lacks its latest history.
    let end = steps.last().map(|last| last.to_ns);
    for to_ns in starts.chain(end) {
        while steps.first().is_some_and(|first| first.to_ns <= from_ns) {
            steps = &steps[1..];
        }
        let mut during = steps.iter().take_while(|steps| steps.from_ns < to_ns);
        if during.any(|steps| has_a_step_within(steps, from_ns, to_ns)) {
            gaps.push((from_ns, to_ns));
        }
        from_ns = to_ns;
    }
    gaps
}

fn has_a_step_within(steps: &Steps, from_ns: u64, to_ns: u64) -> bool {
    let shared_ns = (steps.to_ns.min(to_ns)).saturating_sub(steps.from_ns.max(from_ns));
    let inside = from_ns < steps.from_ns && steps.to_ns < to_ns;
    steps.count > 0 && (inside || shared_ns / 2 > steps.worst_ns)
}
