//! Turns a process's totals into a [`Profile`], and compares two profiles.

pub mod diff;
mod idle;
mod latency;
mod samples;
#[cfg(test)]
mod tests;
mod work;

use crate::blame::Stack;
use crate::totals::join_intervals;
use crate::words::{counted, work_at};
use crate::{Location, Phase, Profile};
use cuwhy_recording::{
    GpuTotals, IntervalTotal, MainLoop, Process, Recording, Run, Tally, Totals, WorkTotal,
};
use latency::{GAP_ERROR, Gaps, LATENCY_NS, OTHER_LATENCIES_NS, running_ns, waiting_ns};

const NO_TOTALS: &str = "an older cuwhy made this recording, so it lacks the totals of steps, \
    busy time, idle time, kernels and memory; record the program again";

/// One for each process and GPU that ran work.
pub fn profiles(recording: &Recording) -> Vec<Profile> {
    let of_each = |process| of_process(&recording.run, process);
    recording.processes.iter().flat_map(of_each).collect()
}

pub(crate) fn of_process(run: &Run, process: &Process) -> Vec<Profile> {
    let blank = Profile {
        pid: process.pid,
        rank: process.rank(),
        ..Profile::default()
    };
    let Some(totals) = &process.totals else {
        let has_worked = process.counts.launches > 0 || process.counts.replays > 0;
        let caveats = vec![NO_TOTALS.into()];
        return Vec::from_iter(has_worked.then_some(Profile { caveats, ..blank }));
    };
    let of_gpu = |(&device, gpu): (&u16, &GpuTotals)| {
        let mut profile = Profile {
            device: Some(device.into()),
            device_name: (process.devices.get(&device)).map(|card| card.name.clone()),
            ..blank.clone()
        };
        let books = Books::new(run, process, totals, gpu);
        books.add_steps(run, &mut profile);
        books.add_shares(run, &mut profile);
        if let Some(memory) = process.memory.get(&device) {
            profile.memory = crate::memory::profile::of_gpu(run, process, memory);
        }
        profile.caveats = books.caveats(device);
        profile
    };
    totals.gpus.iter().map(of_gpu).collect()
}

/// The totals of one GPU, cut down to the steady loop.
struct Books<'a> {
    process: &'a Process,
    totals: &'a Totals,
    gpu: &'a GpuTotals,
    /// The process's loop, if this GPU took part in it.
    main: Option<&'a MainLoop>,
    intervals: Vec<IntervalTotal>,
    work: Vec<&'a WorkTotal>,
    gaps: Gaps,
    /// The time that shares are of.
    whole_ns: f64,
}

impl<'a> Books<'a> {
    fn new(run: &Run, process: &'a Process, totals: &'a Totals, gpu: &'a GpuTotals) -> Books<'a> {
        let during = |main: &'a MainLoop| {
            (gpu.intervals.iter()).filter(|one| overlaps(main, one.first_ns, one.last_ns))
        };
        let main = (totals.main_loop.as_ref()).filter(|main| during(main).next().is_some());
        let intervals = join_intervals(main.into_iter().flat_map(during));
        let whole_ns: f64 = match main {
            Some(_) => intervals.iter().map(|one| one.time.total_ns as f64).sum(),
            None => gpu.last_ns.saturating_sub(gpu.first_ns) as f64,
        };
        // A line's first run may follow the mark of the last step, but its last can't precede the loop.
        let takes_part =
            |work: &&WorkTotal| main.is_none_or(|main| overlaps(main, work.first_ns, work.last_ns));
        let work = Vec::from_iter(gpu.work.iter().filter(takes_part));
        let ran_ns: f64 = gpu.work.iter().map(|one| one.runs.total_ns as f64).sum();
        let gaps = match run.settings.timing {
            true => Gaps::default(),
            false => Gaps::of(work.iter().copied(), ran_ns / gpu.busy_ns.max(1) as f64),
        };
        Books {
            process,
            totals,
            gpu,
            main,
            intervals,
            work,
            gaps,
            whole_ns: whole_ns.max(1.0),
        }
    }

    /// The share of the time in which work ran or rested in line, if it begins at that age.
    fn occupied_share(&self, latency_ns: u64) -> f64 {
        let occupied_ns = match self.main {
            Some(_) => {
                let each = self.intervals.iter();
                let each = each.map(|one| running_ns(one.busy_ns, &one.by_age_ns, latency_ns));
                each.sum::<f64>() + self.gpu.unplaced_ns as f64
            }
            None => {
                let early = (self.work.iter()).map(|one| waiting_ns(&one.by_age_ns, latency_ns));
                self.gpu.busy_ns as f64 - early.sum::<f64>()
            }
        };
        (occupied_ns / self.whole_ns).clamp(0.0, 1.0)
    }

    /// The steady loop's time for each step, with its share of the work between steps.
    fn round_seconds(&self) -> Option<f64> {
        let mut all = steady(self.main?);
        all.add(self.main?.detours);
        (all.count > 0).then(|| all.mean_ns() as f64 / 1e9)
    }

    fn add_steps(&self, run: &Run, profile: &mut Profile) {
        let Some(main) = self.main else { return };
        let steady = steady(main);
        profile.steps = Some(main.steps);
        profile.step_seconds = (steady.count > 0).then(|| steady.mean_ns() as f64 / 1e9);
        profile.step_spread_seconds = spread_ns(&main.batches).map(|ns| ns / 1e9);
        profile.step_location = Stack::at(self.process, main.site).location();
        // A detour holds a step too.
        let usual_ns = steady.mean_ns().saturating_mul(main.detours.count);
        let between_ns = main.detours.total_ns.saturating_sub(usual_ns);
        let loop_ns = main.last_ns.saturating_sub(main.steady_ns);
        let ended_ns = self.process.ended_ns.unwrap_or(run.until_ns);
        let steps = if main.is_training {
            "training"
        } else {
            "steps"
        };
        let phases = [
            (
                "warm-up",
                main.steady_ns.saturating_sub(self.process.started_ns),
            ),
            (steps, loop_ns.saturating_sub(between_ns)),
            ("between-steps", between_ns),
            ("ending", ended_ns.saturating_sub(main.last_ns)),
        ];
        let phase = |(name, ns): (_, u64)| {
            let seconds = ns as f64 / 1e9;
            (ns > 0).then_some(Phase { name, seconds })
        };
        profile.phases = phases.into_iter().filter_map(phase).collect();
    }

    fn add_shares(&self, run: &Run, profile: &mut Profile) {
        // Each burst of work is off by less than one look, and the bursts are independent.
        let sampling_ns = match run.settings.timing {
            true => 0.0,
            false => 2.0 * self.gpu.look_ns as f64 * (self.gpu.bursts.max(1) as f64).sqrt(),
        };
        let occupied = self.occupied_share(LATENCY_NS);
        let [early, late] = OTHER_LATENCIES_NS.map(|ns| self.occupied_share(ns));
        let model_error =
            (early - occupied).max(occupied - late) + GAP_ERROR * self.gaps.share * occupied;
        profile.busy_share = Some(occupied * (1.0 - self.gaps.share));
        profile.sampling_error = sampling_ns / self.whole_ns;
        profile.busy_share_error = Some(profile.sampling_error.hypot(model_error).min(1.0));
        profile.idle = idle::by_cause(self);
        (profile.kernels, profile.lines) = work::by_kernel_and_line(self);
    }

    /// Each is a reason why the GPU may have been busier than the figures say.
    fn caveats(&self, device: u16) -> Vec<String> {
        let (process, mut caveats) = (self.process, Vec::new());
        let blocking = process.settings.get("CUDA_LAUNCH_BLOCKING");
        if blocking.is_some_and(|value| value == "1") {
            caveats
                .push("CUDA_LAUNCH_BLOCKING=1 hides the time of kernels in their launches".into());
        }
        let unmarked = process.counts.unmarked_work;
        if unmarked > process.counts.launches / 100 {
            let work = counted(unmarked, "call");
            caveats.push(format!("the GPU's time for {work} could not be watched"));
        }
        if self.gpu.unplaced_ns as f64 > self.whole_ns / 100.0 {
            caveats.push("some work ran for too long to be set against the host's lines".into());
        }
        let heads = process
            .pending
            .queues
            .iter()
            .filter_map(|queue| queue.work.first());
        let before_the_end = |call: &&cuwhy_recording::Call| {
            call.device == Some(device)
                && call.kind.queues_work()
                && (self.main).is_some_and(|main| {
                    call.start_ns < main.last_ns.saturating_sub(self.whole_ns as u64 / 10)
                })
        };
        if let Some(call) = heads.map(|work| &work.call).find(before_the_end) {
            let work = work_at(process, call);
            caveats.push(format!("{work} has not ended, so its time is not counted"));
        }
        caveats
    }

    fn source(&self, location: &Option<Location>) -> Option<String> {
        let Location { file, line, .. } = location.as_ref()?;
        let text = self.process.symbols.source_line(file.as_ref()?, (*line)?)?;
        Some(text.trim().into())
    }
}

/// Whether something that happened between these times took part in the steady loop.
fn overlaps(main: &MainLoop, first_ns: u64, last_ns: u64) -> bool {
    last_ns > main.steady_ns && first_ns < main.last_ns
}

fn steady(main: &MainLoop) -> Tally {
    let mut all = Tally::default();
    main.batches.iter().for_each(|&batch| all.add(batch));
    all
}

/// The standard deviation of the batches' mean step times.
fn spread_ns(batches: &[Tally]) -> Option<f64> {
    let count = (batches.len() > 1).then_some(batches.len() as f64)?;
    let means = batches.iter().map(|batch| batch.mean_ns() as f64);
    let mean = means.clone().sum::<f64>() / count;
    let squares: f64 = means.map(|one| (one - mean).powi(2)).sum();
    Some((squares / (count - 1.0)).sqrt())
}
