//! Why the GPU idled: each interval's idle time goes to a cause and a line.
//!
//! Inside a call, the call is the cause. Between calls, the sampled stacks tell, and without them
//! the interval's length does. Last, each wait takes over the host work that follows it, as far as
//! the host could have done that work while it waited.

use super::Books;
use super::latency::{LATENCY_NS, running_ns};
use super::samples::{MIN_SAMPLES, Samples};
use crate::blame::{Stack, location_of};
use crate::frameworks::Role;
use crate::rhythm::{is_wait, manages_memory};
use crate::words::call_name;
use crate::{Cause, Idle, Location};
use cuwhy_recording::{Call, IntervalTotal, Kind, Process, Sampled};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A framework needs 5 to 200 µs for an operator. A longer gap holds other work.
const LONGEST_DISPATCH_NS: u64 = 300_000;
/// Less than this is the samples' noise.
const SMALLEST_SHARE: f64 = 0.001;
const AWAITING_RESULT: &str = "in and after a wait for a result";
const READS: &[&str] = &[
    "read", "pread64", "readv", "preadv", "preadv2", "recvfrom", "recvmsg", "openat",
];

/// Some of an interval's idle time.
#[derive(Clone)]
struct Part {
    cause: Cause,
    /// The stack to blame is this call's. A sampled stack has only a site.
    call: Call,
    activity: String,
    /// The site of the wait before it.
    wait: u64,
    /// Negative where more busy samples fell in the interval than it has time. Sums even that out.
    ns: f64,
}

pub fn by_cause(books: &Books) -> Vec<Idle> {
    let process = books.process;
    let waits = (books.intervals.iter()).filter(|one| one.is_inside && is_wait(one.call.kind));
    let waits: BTreeMap<u64, &IntervalTotal> = waits.map(|one| (one.call.site, one)).collect();
    let samples = Samples::new(&books.intervals);
    let split = |interval| split(process, interval, &waits, &samples);
    let mut parts = Vec::from_iter(books.intervals.iter().flat_map(split));
    charge_waits(books, &waits, &samples, &mut parts);
    // The parts share out the idle time, of which the samples' noise may give them more or less.
    let occupied = books.occupied_share(LATENCY_NS);
    let sums = sum_by_line(process, parts).into_iter();
    let mut parts = Vec::from_iter(sums.map(|(_, sum)| sum));
    let found_ns: f64 = parts.iter().map(|part| part.ns).sum();
    let scale = (1.0 - occupied) * books.whole_ns / found_ns.max(1.0);
    parts.iter_mut().for_each(|part| part.ns *= scale);
    let busiest = books.work.iter().max_by_key(|work| work.runs.count);
    parts.extend(busiest.map(|work| Part {
        cause: Cause::LaunchBound,
        call: work.call,
        activity: "between small pieces of work".into(),
        wait: 0,
        ns: books.gaps.share * occupied * books.whole_ns,
    }));
    let worker = worker_line(process, &books.totals.workers);
    let describe = |(location, sum): (Option<Location>, Part)| {
        let share = sum.ns / books.whole_ns;
        let stack = Stack::at(process, sum.call.site);
        let awaits_worker = stack.has(Role::AwaitsBatch) || stack.has(Role::AwaitsItem);
        Idle {
            cause: sum.cause,
            source: books.source(&location),
            location,
            activity: sum.activity,
            worker_location: worker.clone().filter(|_| awaits_worker),
            share,
            seconds_per_step: books.round_seconds().map(|round| share * round),
            site: sum.call.site,
        }
    };
    let all = sum_by_line(process, parts).into_iter().map(describe);
    all.filter(|idle| idle.share >= SMALLEST_SHARE).collect()
}

/// By cause and line, the largest first. Each sum is named after its largest part.
fn sum_by_line(process: &Process, mut parts: Vec<Part>) -> Vec<(Option<Location>, Part)> {
    parts.sort_by(|a, b| b.ns.total_cmp(&a.ns));
    let (mut sums, mut places) = (Vec::<(Option<Location>, Part)>::new(), FxHashMap::default());
    for part in parts {
        let location = Stack::of(process, &part.call).location();
        let place = *(places.entry((part.cause, location.clone()))).or_insert(sums.len());
        match sums.get_mut(place) {
            Some((_, sum)) => sum.ns += part.ns,
            None => sums.push((location, part)),
        }
    }
    sums.retain(|(_, sum)| sum.ns > 0.0);
    sums.sort_by(|a, b| b.1.ns.total_cmp(&a.1.ns));
    sums
}

fn busy_ns(interval: &IntervalTotal) -> f64 {
    running_ns(interval.busy_ns, &interval.by_age_ns, LATENCY_NS)
}

fn split(
    process: &Process,
    interval: &IntervalTotal,
    waits: &BTreeMap<u64, &IntervalTotal>,
    samples: &Samples,
) -> Vec<Part> {
    let (call, ns) = (
        interval.call,
        interval.time.total_ns as f64 - busy_ns(interval),
    );
    let part = |cause, activity: String| Part {
        cause,
        call,
        activity,
        wait: interval.wait,
        ns,
    };
    let name = || call_name(process, &call);
    let seen = match is_seen_compiling(process, interval) {
        true => Samples::own(interval, false),
        false => samples.enough(interval, false),
    };
    let is_brief = interval.time.mean_ns() <= LONGEST_DISPATCH_NS;
    let near_wait = waits.get(&interval.wait).filter(|_| interval.is_near_wait);
    let whole = match call.kind {
        _ if call.site == 0 => part(Cause::LaunchBound, "many small gaps".into()),
        kind if interval.is_inside && is_wait(kind) => waiting(process, &call, ns),
        kind if interval.is_inside && manages_memory(kind) => {
            part(Cause::Allocator, format!("in {}", name()))
        }
        Kind::Load if interval.is_inside => part(Cause::Compile, format!("in {}", name())),
        // A copy with pageable memory blocks its caller.
        Kind::Copy if is_inside_readback(process, interval) => waiting(process, &call, ns),
        Kind::Copy if interval.is_inside => part(Cause::Input, format!("in {}", name())),
        _ if interval.is_inside => part(Cause::LaunchBound, format!("in {}", name())),
        // Samples come only from a brief interval's rare long rounds.
        _ if is_brief => match near_wait {
            Some(wait) => waiting(process, &wait.call, ns),
            None => part(Cause::LaunchBound, "launching small pieces of work".into()),
        },
        _ if !seen.is_empty() => {
            let sampled = |(sample, share): (&Sampled, f64)| {
                let stack = Stack::at(process, sample.site);
                let (cause, activity) = judge(&stack, sample);
                let mut part = part(cause, activity.into());
                part.ns *= share;
                if stack.blamed().is_some() {
                    part.call = Call {
                        site: sample.site,
                        ..Call::default()
                    };
                }
                part
            };
            return seen.into_iter().map(sampled).collect();
        }
        Kind::Load => part(Cause::Compile, "before loading a module".into()),
        _ => part(Cause::HostWork, "on the host before this line".into()),
    };
    vec![whole]
}

fn is_inside_readback(process: &Process, interval: &IntervalTotal) -> bool {
    let call = &interval.call;
    interval.is_inside && call.kind == Kind::Copy && process.symbols.api(call.api).contains("DtoH")
}

fn is_seen_compiling(process: &Process, interval: &IntervalTotal) -> bool {
    let compiles = |sample: &Sampled| Stack::at(process, sample.site).has(Role::Compiler);
    (interval.samples.iter()).any(|sample| !sample.was_busy && compiles(sample))
}

fn waiting(process: &Process, wait: &Call, ns: f64) -> Part {
    let is_allocators = Stack::of(process, wait).has(Role::ManagesMemory);
    Part {
        cause: match is_allocators {
            true => Cause::Allocator,
            false => Cause::Sync,
        },
        call: *wait,
        activity: format!("in and after {}", call_name(process, wait)),
        wait: 0,
        ns,
    }
}

fn judge(stack: &Stack, sample: &Sampled) -> (Cause, &'static str) {
    const BY_ROLE: &[(Role, Cause, &str)] = &[
        (Role::Compiler, Cause::Compile, "compiling"),
        (Role::Saves, Cause::HostWork, "saving a checkpoint"),
        (Role::AwaitsJaxResult, Cause::Sync, AWAITING_RESULT),
        (
            Role::AwaitsBatch,
            Cause::Input,
            "waiting for the DataLoader",
        ),
        (Role::StartsEpoch, Cause::Input, "starting the DataLoader"),
        (Role::FetchesBatch, Cause::Input, "making a batch itself"),
        (
            Role::TorchCollective,
            Cause::Peer,
            "waiting for other ranks",
        ),
        (Role::Store, Cause::Peer, "waiting for other ranks"),
        (Role::Mpi, Cause::Peer, "waiting for other ranks"),
        (Role::AwaitsItem, Cause::Input, "waiting at a queue"),
    ];
    let known = BY_ROLE.iter().find(|&&(role, ..)| stack.has(role));
    match (known, sample.syscall.as_deref()) {
        (Some(&(_, cause, activity)), _) => (cause, activity),
        (_, Some(syscall)) if READS.contains(&syscall) => (Cause::Input, "reading"),
        (_, Some("futex")) => (Cause::HostWork, "waiting for another thread"),
        (_, Some("nanosleep" | "clock_nanosleep")) => (Cause::HostWork, "sleeping"),
        (_, Some(_)) => (Cause::HostWork, "in a system call"),
        (_, None) => (Cause::HostWork, "computing"),
    }
}

/// Without a wait, the host would have run ahead by as long as it waited for the busy GPU.
fn charge_waits(
    books: &Books,
    waits: &BTreeMap<u64, &IntervalTotal>,
    samples: &Samples,
    parts: &mut Vec<Part>,
) {
    let could_overlap = |part: &Part| matches!(part.cause, Cause::HostWork | Cause::LaunchBound);
    let mut following = FxHashMap::<u64, f64>::default();
    for part in parts.iter().filter(|part| could_overlap(part)) {
        *following.entry(part.wait).or_default() += part.ns;
    }
    let whole = following.clone();
    let process = books.process;
    let waited = |one: &IntervalTotal| {
        waiting(
            process,
            &one.call,
            busy_ns(one).min(one.time.total_ns as f64),
        )
    };
    let in_calls = waits.iter().map(|(&site, wait)| (site, waited(wait)));
    // A copy to pageable memory does the waiting for the synchronize that follows it on its line.
    let lines = waits
        .iter()
        .map(|(&site, wait)| (location_of(process, &wait.call), site));
    let lines = FxHashMap::from_iter(lines);
    let readbacks = (books.intervals.iter()).filter(|one| is_inside_readback(process, one));
    let in_copies = readbacks.map(|copy| {
        let follower = lines.get(&location_of(process, &copy.call));
        (follower.copied().unwrap_or(copy.wait), waited(copy))
    });
    let unseen = (books.intervals.iter()).flat_map(|one| sampled_waits(process, one, samples));
    for (site, mut wait) in in_calls.chain(in_copies).chain(unseen) {
        if let Some(left_ns) = following.get_mut(&site).filter(|ns| **ns > 0.0) {
            wait.ns = wait.ns.min(*left_ns);
            *left_ns -= wait.ns;
            parts.push(wait);
        }
    }
    for part in parts.iter_mut().filter(|part| could_overlap(part)) {
        if whole[&part.wait] > 0.0 {
            part.ns *= following[&part.wait] / whole[&part.wait];
        }
    }
}

/// The waits that make no call, each with the site of the latest one that did.
fn sampled_waits(
    process: &Process,
    interval: &IntervalTotal,
    samples: &Samples,
) -> Vec<(u64, Part)> {
    let seen = samples.enough(interval, true).into_iter();
    let waits = seen.filter(|(one, _)| Stack::at(process, one.site).has(Role::AwaitsJaxResult));
    let part = |(sample, share): (&Sampled, f64)| Part {
        cause: Cause::Sync,
        call: Call {
            site: sample.site,
            ..Call::default()
        },
        activity: AWAITING_RESULT.into(),
        wait: 0,
        ns: busy_ns(interval) * share,
    };
    waits.map(|one| (interval.wait, part(one))).collect()
}

/// The user's line at which child processes were seen most while they worked.
fn worker_line(process: &Process, workers: &[Sampled]) -> Option<Location> {
    let mut lines: Vec<(Location, u64)> = Vec::new();
    for sample in workers {
        let stack = Stack::since_fork(process, sample.site);
        let works = stack.has(Role::FetchesBatch)
            || (stack.has(Role::ChildWorker)
                && !stack.has(Role::LoaderWorker)
                && !stack.has(Role::AwaitsItem)
                && stack.has_user_code());
        let Some(line) = stack.location().filter(|_| works) else {
            continue;
        };
        match lines.iter_mut().find(|(known, _)| *known == line) {
            Some((_, count)) => *count = count.saturating_add(sample.count),
            None => lines.push((line, sample.count)),
        }
    }
    let (line, count) = lines.into_iter().max_by_key(|(_, count)| *count)?;
    (count >= MIN_SAMPLES).then_some(line)
}
