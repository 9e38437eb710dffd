//! `host-hang` for a thread that has stopped outside CUDA, graded by where its wait ends.
//!
//! | The wait ends | While it lasts | If the run ends in it | `--on-hang kill` |
//! |---|---|---|---|
//! | among threads that only wait for each other, or at nobody | error | error | acts |
//! | at a loader's worker | note | warning | acts |
//! | at any other thread, and a loop has stopped | note | warning | no |
//! | at outside input, or at a thread that gets on | nothing | nothing | no |

mod chain;
mod words;

use super::host_deadlock::Cycle;
use crate::frameworks::Role;
use crate::model::Verdict;
use crate::waits::Waits;
use crate::waits::calls::Stuck;
use crate::waits::graph::Node;
use crate::waits::ranks::deaths;
use crate::waits::threads::{HostThread, HostThreads};
use crate::{Scene, Severity};
use chain::Chain;
use cuwhy_recording::{Ending, Resource, SECOND};

/// Of one process. Each takes a walk, and the first few are the ones that fed the GPU.
const MAX_WAITERS: usize = 32;
/// A thread that has paused this often and gone on works in bursts, and is now between two.
const PAUSES_OF_A_HABIT: u64 = 2;
/// Surveys of a reported wait are a second apart at first, and Python takes two to exit.
const EXIT_NS: u64 = 3 * SECOND;
/// Later the supervisor surveys at this fraction of the wait's length.
const SURVEYS_PER_WAIT: u64 = 8;

pub fn find<'a>(
    waits: Waits<'_, 'a>,
    scene: Scene<'a>,
    cycles: &[Cycle],
    in_driver: &[&Stuck],
) -> Vec<Verdict> {
    let threads = waits.hosts.threads(scene.id);
    let is_judged = !scene.process.host.is_bystander && scene.process.fault.is_none();
    let Some(threads) = threads.filter(|_| is_judged) else {
        return Vec::new();
    };
    let waiters = threads.all.iter();
    let mut waiters =
        Vec::from_iter(waiters.filter(|one| one.stack.location().is_some() && one.is_programs));
    waiters.sort_by_key(|one| {
        (
            !has_stopped_loop(scene, threads, one),
            one.id != scene.process.pid,
        )
    });
    let (mut found, mut told) = (Vec::new(), Vec::new());
    for waiter in waiters.into_iter().take(MAX_WAITERS) {
        let Some(since_ns) = waiter.waiting_since_ns(scene) else {
            continue;
        };
        let is_overdue = threads.survey.look.at_ns.saturating_sub(since_ns) >= scene.patience_ns();
        let chain = is_overdue
            .then(|| Chain::of(waits, scene, waiter))
            .flatten();
        // A chain that meets one that has been told has the same root.
        let is_new = |chain: &Chain| {
            let is_told = |node: &Node| {
                told.contains(node) || cycles.iter().any(|cycle| cycle.holds_up(*node))
            };
            !chain.ends.iter().chain([&chain.last]).any(is_told)
        };
        if let Some(chain) = chain.filter(is_new) {
            let verdict = grade(&chain, threads, since_ns, !in_driver.is_empty());
            told.extend(
                verdict
                    .iter()
                    .flat_map(|_| chain.ends.iter().chain([&chain.last])),
            );
            found.extend(verdict);
        }
    }
    found
}

/// The main thread stands in for a loop on other threads, once all of those have stopped.
fn has_stopped_loop(scene: Scene, threads: &HostThreads, thread: &HostThread) -> bool {
    let stands_in = thread.id == scene.process.pid && !threads.is_feeding();
    let mut feeders = threads.survey.feeders.iter();
    feeders.any(|feeder| feeder.has_loop && (stands_in || feeder.thread == thread.id))
}

fn grade(
    chain: &Chain,
    threads: &HostThreads,
    since_ns: u64,
    has_gpu_hang: bool,
) -> Option<Verdict> {
    let (waits, scene, waiter) = (chain.waits, chain.scene, chain.waiter);
    let (last, has_loop) = (
        chain.last_thread(),
        has_stopped_loop(scene, threads, waiter),
    );
    let lasted_ns = threads.survey.look.at_ns.saturating_sub(since_ns);
    let is_long = lasted_ns >= scene.run.settings.hang_after_ns;
    let in_callback = last.stack.has(Role::HostCallback);
    // A program may park its main thread for good, and then nothing is amiss.
    let is_hopeless = chain.is_hopeless
        && is_long
        && (has_loop || chain.has_death() || !waiter.is_parked() || chain.ends.len() > 1);
    let is_worth_a_note = match chain.is_about_worker() {
        true => has_loop || chain.has_death() || last.stays_asleep(),
        false if chain.is_alone() => {
            let only_rests = waiter.sleep.is_none_or(|sleep| sleep.on == Resource::Clock);
            has_loop && waiter.sleep.is_some() && !(only_rests && threads.is_feeding())
        }
        false => has_loop,
    };
    // Where other ranks or the GPU wait for this thread, that finding names its line.
    let is_awaited = has_gpu_hang || waits.is_awaited_rank(scene.id);
    let is_own_cause = in_callback || (chain.is_about_worker() && (is_hopeless || is_worth_a_note));
    let is_told = is_own_cause
        || (is_hopeless && !waits.is_awaited_rank(scene.id))
        || (is_worth_a_note && !is_awaited);
    let ended_in_it = ended_in_it(scene, threads, waiter, lasted_ns);
    (is_told && ended_in_it != Some(false)).then_some(())?;

    let mut finding = words::describe(chain, lasted_ns, is_hopeless, in_callback);
    finding.lasted(since_ns, threads.survey.look.at_ns);
    let only_rests = last.sleep.is_some_and(|sleep| sleep.on == Resource::Clock)
        || (last.is_parked() && last.has_woken);
    let mut feeders = threads.survey.feeders.iter();
    let is_between_bursts =
        only_rests && !is_own_cause && feeders.any(|feeder| feeder.pauses >= PAUSES_OF_A_HABIT);
    match ended_in_it {
        _ if is_hopeless => {}
        None => finding.may_yet_end(),
        Some(_) if !is_long || is_between_bursts => finding.severity = Severity::Note,
        Some(_) if in_callback => {}
        Some(_) => finding.severity = Severity::Warning,
    }
    let mut verdict = Verdict::hang(finding, chain.steps());
    // A pool's task may be any long computation, such as an evaluation's score.
    let computes = !last.stays_asleep() && last.stack.has(Role::RunsTasks);
    verdict.details.warrants_kill =
        is_long && (is_hopeless || (is_own_cause && !last.seen.is_stopped && !computes));
    Some(verdict)
}

/// `None` while the process runs. False if the wait was over before the process was.
fn ended_in_it(
    scene: Scene,
    threads: &HostThreads,
    waiter: &HostThread,
    lasted_ns: u64,
) -> Option<bool> {
    let (ended_ns, seen_ns) = (scene.process.ended_ns?, threads.survey.look.at_ns);
    let was_asked =
        (scene.run.interrupted_ns).is_some_and(|at_ns| at_ns.saturating_add(EXIT_NS) > seen_ns);
    // A time-out or a watchdog ends a program with a failure. A sleep or a child just ends.
    let could_time_out =
        (waiter.sleep).is_some_and(|sleep| !matches!(sleep.on, Resource::Clock | Resource::Child));
    let is_recent = ended_ns.saturating_sub(seen_ns) < EXIT_NS + lasted_ns / SURVEYS_PER_WAIT;
    Some(match deaths::ending(scene).or(scene.run.ending) {
        Some(Ending::Signaled(_) | Ending::KilledOnHang) => true,
        Some(Ending::Exited(1..)) => was_asked || (could_time_out && is_recent),
        _ => was_asked,
    })
}
