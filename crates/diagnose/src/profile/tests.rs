//! A simulated host, GPU and watcher, whose true figures are known.

use super::diff::{Diff, Verdict, diff};
use crate::{Accounts, Cause, Diagnosis, Profile, Rhythms};
use cuwhy_recording::*;
use std::collections::VecDeque;

const MICROSECOND: u64 = 1000;
const LAUNCH_NS: u64 = 8 * MICROSECOND;

/// A site is its line in `train.py`, and a kernel is named after its site.
struct Simulation {
    rhythms: Rhythms,
    accounts: Accounts,
    now_ns: u64,
    chance: u64,
    /// From a launch until an idle GPU begins it, and the rest between two kernels in line.
    delays_ns: (u64, u64),
    /// Each with its true end.
    queue: VecDeque<(Call, u64)>,
    free_ns: u64,
    look_ns: u64,
    seen_ns: u64,
    moved_ns: u64,
    synced_ns: u64,
}

impl Simulation {
    fn run(seed: u64, steps: u64, mut step: impl FnMut(&mut Simulation)) -> Recording {
        let mut this = Simulation {
            rhythms: Rhythms::new(100 * MILLISECOND),
            accounts: Accounts::new(false),
            now_ns: SECOND,
            chance: seed,
            delays_ns: (1500, MICROSECOND),
            queue: VecDeque::new(),
            free_ns: 0,
            look_ns: SECOND,
            seen_ns: 0,
            moved_ns: 0,
            synced_ns: 0,
        };
        // A long start, which is no part of the loop.
        this.launch(99, 1000);
        this.host(3_000_000);
        (0..steps).for_each(|_| step(&mut this));
        this.wait(98);
        this.host(5000);
        let mut process = Process {
            totals: Some(this.accounts.totals(this.rhythms.main_loop())),
            ..Process::default()
        };
        for line in 1..100 {
            let symbols = &mut process.symbols;
            symbols.sites.insert(line.into(), vec![line - 1]);
            symbols.frames.push(Frame {
                file: Some("/home/me/train.py".into()),
                line: Some(line),
                ..Frame::default()
            });
            let text = symbols.sources.entry("/home/me/train.py".into());
            text.or_default()
                .insert(line, format!("statement_{line}()"));
            let name = symbols.kernels.entry(line.into()).or_default();
            name.demangled = format!("kernel_{line}");
        }
        Recording {
            processes: vec![process],
            ..Recording::default()
        }
    }

    /// Within 5% of `ns`.
    fn about(&mut self, ns: u64) -> u64 {
        self.chance = (self.chance.wrapping_mul(6364136223846793005)).wrapping_add(1);
        ns * (950 + (self.chance >> 33) % 100) / 1000
    }

    fn pass(&mut self, ns: u64) {
        self.now_ns += ns;
        while self.look_ns <= self.now_ns {
            let at_ns = self.look_ns;
            let done = self.queue.partition_point(|(_, end_ns)| *end_ns <= at_ns);
            let first = self.queue.drain(..done).next();
            if let Some((mut first, _)) = first {
                let is_synced = self.queue.is_empty() && self.synced_ns > self.free_ns;
                let done_ns = if is_synced { self.synced_ns } else { at_ns };
                (first.gpu.begin_ns, first.gpu.end_ns) =
                    (self.moved_ns.max(first.start_ns), done_ns);
                if self.seen_ns != 0 {
                    (self.accounts).seen_running(&first, self.seen_ns, at_ns, done_ns);
                }
                self.moved_ns = done_ns;
            }
            self.seen_ns = if self.queue.is_empty() { 0 } else { at_ns };
            self.look_ns += self.about(960 * MICROSECOND);
        }
    }

    fn host(&mut self, microseconds: u64) {
        let ns = self.about(microseconds * MICROSECOND);
        self.pass(ns);
    }

    fn call(&mut self, kind: Kind, site: u64, ns: u64) -> Call {
        let start_ns = self.now_ns;
        self.pass(ns);
        let call = Call {
            kind,
            site,
            object: site,
            thread: 1,
            device: Some(0),
            start_ns,
            end_ns: self.now_ns,
            ..Call::default()
        };
        self.rhythms.called(&call);
        self.accounts.called(&call);
        call
    }

    fn launch(&mut self, site: u64, microseconds: u64) {
        let call = self.call(Kind::Launch, site, LAUNCH_NS);
        let begin_ns = (self.now_ns + self.delays_ns.0).max(self.free_ns + self.delays_ns.1);
        self.free_ns = begin_ns + self.about(microseconds * MICROSECOND);
        self.queue.push_back((call, self.free_ns));
    }

    fn wait(&mut self, site: u64) {
        let ns = self.free_ns.saturating_sub(self.now_ns) + 5 * MICROSECOND;
        self.synced_ns = self.call(Kind::StreamSync, site, ns).end_ns;
    }
}

/// Checks the busy share against the truth, and gives the note's cause and line.
#[track_caller]
fn verdict(busy: f64, steps: u64, step: impl Fn(&mut Simulation)) -> Option<(Cause, u32)> {
    let diagnosis = Diagnosis::default().with_profile(&[Simulation::run(1, steps, step)]);
    let profile: &Profile = &diagnosis.profile.as_ref().unwrap()[0];
    assert_eq!(profile.steps, Some(steps));
    let off = (profile.busy_share.unwrap() - busy).abs();
    assert!(off < 0.03, "{profile:#?}");
    assert!(
        off < 0.01 + profile.busy_share_error.unwrap(),
        "{profile:#?}"
    );
    let idle: f64 = profile.idle.iter().map(|idle| idle.share).sum();
    let worked: f64 = profile.kernels.iter().map(|kernel| kernel.share).sum();
    assert!((idle + worked - 1.0).abs() < 0.03, "{profile:#?}");
    let (note, details) = diagnosis.with_details().next()?;
    Some((details.cause?, note.host_location.as_ref()?.line?))
}

fn top(recording: &Recording) -> (Cause, Option<u32>) {
    let idle = &super::profiles(recording)[0].idle[0];
    (idle.cause, idle.location.as_ref().unwrap().line)
}

#[test]
fn a_gpu_bound_loop_gets_no_note() {
    for (kernels, each) in [(200, 50), (2, 5000), (1, 30_000)] {
        let step = |program: &mut Simulation| {
            (0..kernels).for_each(|_| program.launch(1, each));
            program.wait(2);
        };
        assert_eq!(verdict(0.99, 200, step), None);
    }
}

#[test]
fn tiny_kernels_are_launch_bound() {
    let step = |program: &mut Simulation| {
        for _ in 0..200 {
            program.host(17);
            program.launch(1, 2);
        }
        program.wait(2);
    };
    assert_eq!(verdict(0.08, 400, step), Some((Cause::LaunchBound, 1)));
}

#[test]
fn the_rests_between_tiny_kernels_in_line_are_idle_time() {
    let step = |program: &mut Simulation| {
        program.launch(1, 2000);
        (0..2000).for_each(|_| program.launch(2, 9));
        program.wait(3);
    };
    assert_eq!(verdict(0.908, 100, step), None);
}

#[test]
fn the_stated_error_covers_other_delays() {
    for latency in 0..=3 {
        let recording = Simulation::run(latency, 1000, |program| {
            program.delays_ns.0 = latency * MICROSECOND;
            for _ in 0..200 {
                program.host(7);
                program.launch(1, 3);
            }
            program.wait(2);
        });
        let profile = &super::profiles(&recording)[0];
        let error = profile.busy_share_error.unwrap();
        let off = (profile.busy_share.unwrap() - 0.2).abs();
        assert!(off < 0.02 + error && error < 0.25, "{profile:#?}");
    }
}

#[test]
fn a_pause_outside_the_loop_is_in_no_share() {
    let recording = Simulation::run(1, 1, |program| {
        // Site 1 is also used in setting up, and site 3 once more after a long rest.
        (0..8).for_each(|_| program.launch(1, 5));
        program.host(20_000_000);
        for step in 0..300 {
            program.launch(1, 5);
            program.launch(2, 3000);
            program.wait(4);
            program.host(if step == 299 { 50_000_000 } else { 1000 });
            program.launch(3, 5);
        }
    });
    let profile = &super::profiles(&recording)[0];
    assert_eq!(profile.steps, Some(300));
    assert!(
        (profile.busy_share.unwrap() - 0.75).abs() < 0.03,
        "{profile:#?}"
    );
}

#[test]
fn a_wait_after_each_small_kernel_is_the_cause() {
    let step = |program: &mut Simulation| {
        program.host(77);
        program.launch(1, 10);
        program.wait(2);
    };
    assert_eq!(verdict(0.097, 20_000, step), Some((Cause::Sync, 2)));
}

#[test]
fn a_wait_is_charged_with_the_host_work_that_could_have_overlapped_it() {
    let with_host_work = |microseconds| {
        move |program: &mut Simulation| {
            program.host(microseconds);
            program.launch(1, 5000);
            program.wait(2);
        }
    };
    assert_eq!(
        verdict(0.555, 300, with_host_work(4000)),
        Some((Cause::Sync, 2))
    );
    assert_eq!(
        verdict(0.2, 300, with_host_work(20_000)),
        Some((Cause::HostWork, 1))
    );
}

#[test]
fn a_copy_that_blocks_is_the_wait_of_its_line() {
    let mut recording = Simulation::run(1, 300, |program| {
        program.host(4000);
        program.launch(1, 5000);
        program.call(Kind::Copy, 2, program.free_ns - program.now_ns);
        program.wait(3);
    });
    let symbols = &mut recording.processes[0].symbols;
    symbols.apis.insert(0, "cuMemcpyDtoHAsync".into());
    symbols.sites.insert(3, vec![1]);
    assert_eq!(top(&recording), (Cause::Sync, Some(2)));
}

#[test]
fn a_wait_that_only_stacks_show_is_charged_too() {
    let mut recording = Simulation::run(1, 300, |program| {
        program.launch(1, 5000);
        for (site, microseconds, was_busy) in [(2, 5000, true), (3, 4000, false)] {
            let stack = ThreadStack {
                site,
                ..ThreadStack::default()
            };
            let span = (program.now_ns, program.now_ns);
            program.accounts.add_sample(0, span, &stack, was_busy);
            program.host(microseconds);
        }
    });
    assert_eq!(top(&recording), (Cause::HostWork, Some(3)));
    let symbols = &mut recording.processes[0].symbols;
    symbols
        .sites
        .insert(2, vec![symbols.frames.len() as u32, 1]);
    let file = "/v/site-packages/jax/_src/array.py";
    (symbols.frames).push(crate::testing::python(file, "_value", 1));
    assert_eq!(top(&recording), (Cause::Sync, Some(2)));
}

#[test]
fn a_gap_borrows_samples_only_from_gaps_of_like_length() {
    // 4.8 ms is an edge between two sums. Only the longer gaps are sampled.
    for (longer, is_borrowed) in [(4900, true), (15_000, false)] {
        let mut step = 0;
        let recording = Simulation::run(1, 300, |program| {
            step += 1;
            program.launch(1, 10);
            if step % 5 == 0 {
                let stack = ThreadStack {
                    site: 3,
                    ..ThreadStack::default()
                };
                let span = (program.now_ns, program.now_ns);
                program.accounts.add_sample(0, span, &stack, false);
            }
            program.host(if step % 5 == 0 { longer } else { 4700 });
        });
        let line = if is_borrowed { 3 } else { 1 };
        assert_eq!(top(&recording), (Cause::HostWork, Some(line)));
    }
}

#[test]
fn a_wait_inside_an_allocator_is_the_allocators() {
    let mut recording = Simulation::run(1, 300, |program| {
        program.host(4000);
        program.launch(1, 5000);
        program.wait(2);
    });
    assert_eq!(top(&recording), (Cause::Sync, Some(2)));
    let symbols = &mut recording.processes[0].symbols;
    (symbols.sites).insert(2, vec![symbols.frames.len() as u32, 1]);
    let free = "stream_executor::MemoryAllocator::AllocationTracker::Free";
    let module = "/v/site-packages/jax_plugins/xla_cuda_plugin.so";
    symbols.frames.push(crate::testing::native(module, free));
    assert_eq!(top(&recording), (Cause::Allocator, Some(2)));
}

#[test]
fn allocations_and_loads_are_causes_of_their_own() {
    for (kind, cause) in [
        (Kind::Alloc, Cause::Allocator),
        (Kind::Load, Cause::Compile),
    ] {
        let step = |program: &mut Simulation| {
            program.call(kind, 3, 600 * MICROSECOND);
            program.launch(1, 200);
            program.wait(2);
        };
        assert_eq!(verdict(0.246, 3000, step), Some((cause, 3)));
    }
}

/// The host prepares each step while the GPU runs the one before.
fn training(seed: u64, kernel: u64, host: u64, has_extra_wait: bool) -> Recording {
    Simulation::run(seed, 300, |program| {
        program.launch(1, kernel);
        program.launch(2, 1000);
        if has_extra_wait {
            program.wait(3);
        }
        program.host(host);
        program.wait(4);
    })
}

fn since_the_usual(after: Recording) -> Diff {
    diff(&[training(1, 4000, 4000, false)], &[after])
}

#[test]
fn diff_puts_the_true_cause_first() {
    for (after, cause, line) in [
        (training(2, 9000, 4000, false), None, 1),
        (training(2, 4000, 9000, false), Some(Cause::HostWork), 4),
        (training(2, 4000, 4000, true), Some(Cause::Sync), 3),
    ] {
        let diff = since_the_usual(after);
        assert_eq!(diff.verdict, Verdict::Slower);
        let first = &diff.parts[0];
        let found = (first.cause, first.location.as_ref().unwrap().line);
        assert_eq!(found, (cause, Some(line)), "{diff:#?}");
    }
}

#[test]
fn equal_runs_are_within_the_noise() {
    for seed in 2..22 {
        let diff = since_the_usual(training(seed, 4000, 4000, false));
        assert_eq!((diff.verdict, diff.parts.len()), (Verdict::WithinNoise, 0));
    }
}

#[test]
fn a_short_or_host_bound_loop_has_more_noise() {
    let verdict = |steps, kernel: u64, host: u64| {
        let run = |percent: u64| {
            Simulation::run(1, steps, |program| {
                program.launch(1, kernel * percent / 100);
                program.host(host * percent / 100);
                program.wait(2);
            })
        };
        diff(&[run(100)], &[run(105)]).verdict
    };
    assert_eq!(verdict(3000, 6000, 10), Verdict::Slower);
    assert_eq!(verdict(100, 6000, 10), Verdict::WithinNoise);
    assert_eq!(verdict(3000, 10, 6000), Verdict::WithinNoise);
}

#[test]
fn a_launch_bound_loop_has_the_hosts_noise_in_its_busy_part_too() {
    let run = |host: u64| {
        Simulation::run(1, 3000, |program| {
            for _ in 0..20 {
                program.launch(1, 25);
                program.host(host);
            }
        })
    };
    assert_eq!(diff(&[run(40)], &[run(44)]).verdict, Verdict::WithinNoise);
    assert_eq!(diff(&[run(40)], &[run(52)]).verdict, Verdict::Slower);
}

#[test]
fn lines_are_matched_after_the_source_has_moved() {
    let mut after = training(2, 9000, 4000, false);
    let symbols = &mut after.processes[0].symbols;
    for frame in &mut symbols.frames {
        frame.line = frame.line.map(|line| line + 1);
    }
    for lines in symbols.sources.values_mut() {
        *lines = (lines.iter().map(|(line, text)| (line + 1, text.clone()))).collect();
    }
    let first = &since_the_usual(after).lines[0];
    assert_eq!(first.location.as_ref().unwrap().line, Some(2));
    assert!((first.before_seconds - 0.004).abs() < 0.0005, "{first:?}");
}

#[test]
fn another_program_or_none_is_not_comparable() {
    let other = Simulation::run(1, 100, |program| program.launch(50, 5));
    let no_loop = Simulation::run(1, 1, |program| program.launch(1, 5));
    for after in [other, no_loop, Recording::default()] {
        let diff = since_the_usual(after);
        assert_eq!(
            (diff.verdict, diff.remarks.len()),
            (Verdict::NotComparable, 1)
        );
    }
}
