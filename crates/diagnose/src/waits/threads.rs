//! What the surveys show of each thread: where it stands, and whether it has moved.

use crate::blame::{Owner, Stack};
use crate::frameworks::{Role, has_role};
use crate::model::Scene;
use cuwhy_recording::{
    Blocker, Feeder, HostSurvey, Process, Resource, SECOND, STRANGER, Sleep, ThreadStack,
};
use rustc_hash::FxHashMap;

/// Taking a sleeping thread's registers makes it sleep twice more, and a retry once again.
const WAKES_PER_INTERRUPTION: u64 = 3;

/// A thread at the latest survey.
pub struct HostThread<'a> {
    pub id: u32,
    pub seen: &'a ThreadStack,
    /// Without the frames that a forked child has inherited.
    pub stack: Stack<'a>,
    pub sleep: Option<&'a Sleep>,
    pub feeder: Option<&'a Feeder>,
    /// The earliest survey since which it has stayed in one wait, or at one line.
    /// `None` if it has moved since the survey before.
    pub still_from_ns: Option<u64>,
    /// Whether it has woken since the survey before. A thread that polls does, and stays.
    pub has_woken: bool,
    /// Whether it has queued work since the survey before.
    pub is_feeding: bool,
    /// Whether it runs the program's code, and so could end another thread's wait.
    pub is_programs: bool,
}

/// The threads of a process that has been surveyed at least twice.
pub struct HostThreads<'a> {
    pub survey: &'a HostSurvey,
    pub all: Vec<HostThread<'a>>,
    indices: FxHashMap<u32, usize>,
}

type Sightings<'a> = FxHashMap<u32, (&'a ThreadStack, Option<&'a Sleep>)>;

fn sightings(survey: &HostSurvey) -> Sightings<'_> {
    let sleeps: FxHashMap<_, _> = survey.sleeps.iter().map(|one| (one.thread, one)).collect();
    let threads = survey.look.threads.iter();
    threads
        .map(|seen| (seen.thread, (seen, sleeps.get(&seen.thread).copied())))
        .collect()
}

/// Whether a thread was caught between two sleeps: awake, or about to take the GIL.
fn is_between_sleeps(seen: &ThreadStack, sleep: Option<&Sleep>) -> bool {
    sleep.is_none() || matches!(seen.blocker, Some(Blocker::Gil(_)))
}

/// The wait for outside input that a thread was last seen in, if it has slept on nothing else since.
/// A listener wakes now and then, and on a busy machine a survey often finds it waiting for a core.
fn last_input_wait(process: &Process, thread: u32) -> Option<(&ThreadStack, &Sleep)> {
    let sightings = process.host.surveys.iter().rev().map_while(|survey| {
        let sleep = survey.sleeps.iter().find(|sleep| sleep.thread == thread);
        Some((survey.look.thread(thread)?, sleep))
    });
    let mut asleep = sightings.filter(|&(seen, sleep)| !is_between_sleeps(seen, sleep));
    let (seen, sleep) = asleep.next()?;
    Some((seen, sleep.filter(|sleep| is_open(sleep))?))
}

impl<'a> HostThreads<'a> {
    pub fn of(scene: Scene<'a>) -> Option<HostThreads<'a>> {
        let (process, host) = (scene.process, &scene.process.host);
        let (survey, earlier) = host.surveys.split_last()?;
        let previous_ns = earlier.last()?.look.at_ns;
        let earlier: Vec<_> = earlier.iter().map(|one| (one, sightings(one))).collect();
        let latest = sightings(survey);
        let describe = |seen: &'a ThreadStack| {
            let (id, stack) = (seen.thread, Stack::since_fork(process, seen.site));
            let (sleep, location) = (latest[&id].1, stack.location());
            let usual = is_between_sleeps(seen, sleep).then(|| last_input_wait(process, id));
            let sleep = usual.flatten().map(|(_, sleep)| sleep).or(sleep);
            let woke_since = |then: &HostSurvey, before: Option<&Sleep>| {
                let ours = survey.interruptions.saturating_sub(then.interruptions);
                sleep.zip(before).is_none_or(|(now, before)| {
                    now.wakes.saturating_sub(before.wakes)
                        > ours.saturating_mul(WAKES_PER_INTERRUPTION)
                })
            };
            let is_still_since = |(then, threads): &&(&HostSurvey, Sightings)| {
                threads.get(&id).is_some_and(|&(was, before)| {
                    let is_in_place = was.site == seen.site
                        || Stack::since_fork(process, was.site).location() == location;
                    is_in_place && !got_on(seen, (before, sleep), woke_since(then, before))
                })
            };
            let feeder = survey.feeders.iter().find(|feeder| feeder.thread == id);
            let still = earlier.iter().rev().take_while(is_still_since);
            let still = still.map(|(then, _)| then.look.at_ns);
            let (then, threads) = &earlier[earlier.len() - 1];
            HostThread {
                id,
                seen,
                sleep,
                feeder,
                still_from_ns: (still.filter(|&ns| feeder.is_none_or(|one| one.last_ns < ns)))
                    .last(),
                has_woken: woke_since(then, threads.get(&id).and_then(|&(_, before)| before)),
                is_feeding: feeder.is_some_and(|feeder| feeder.last_ns > previous_ns),
                is_programs: id == process.pid || is_programs(&stack, sleep),
                stack,
            }
        };
        let all: Vec<_> = survey.look.threads.iter().map(describe).collect();
        Some(HostThreads {
            survey,
            indices: (all.iter().enumerate().map(|(at, one)| (one.id, at))).collect(),
            all,
        })
    }

    /// Whether any thread has queued work since the survey before.
    pub fn is_feeding(&self) -> bool {
        self.all.iter().any(|thread| thread.is_feeding)
    }

    /// Whether the process is a `multiprocessing` manager.
    pub fn is_manager(&self) -> bool {
        (self.all.iter()).any(|thread| thread.stack.has(Role::AcceptsProxies))
    }

    pub fn get(&self, thread: u32) -> Option<&HostThread<'a>> {
        Some(&self.all[*self.indices.get(&thread)?])
    }
}

/// Whether a thread at one line got what it waited for in between, and is back for more.
fn got_on(seen: &ThreadStack, sleeps: (Option<&Sleep>, Option<&Sleep>), has_woken: bool) -> bool {
    match sleeps {
        // A thread that wants the GIL wakes every few milliseconds to ask again.
        _ if matches!(seen.blocker, Some(Blocker::Gil(_))) => false,
        (Some(_), Some(now)) if now.on == Resource::Clock => false,
        (Some(before), Some(now)) => {
            (has_woken && !now.is_timed) || now.bytes_read != before.bytes_read
        }
        (None, Some(now)) => !now.is_timed,
        (_, None) => false,
    }
}

/// Native pools, and the threads of the driver, NCCL and loggers, end no wait of the program's.
fn is_programs(stack: &Stack, sleep: Option<&Sleep>) -> bool {
    let is_from = |wanted| {
        stack.owned().any(|(frame, owner)| {
            let is_kernels = (frame.module.as_deref()).is_some_and(|name| name.starts_with('['));
            owner == wanted && !is_kernels
        })
    };
    let serves = sleep.is_some_and(|sleep| is_outside(sleep.on)) && is_from(Owner::Installed);
    let is_unread = stack.frames().next().is_none();
    let is_at_work = (stack.runs_python() || serves) && !stack.has(Role::Housekeeping);
    is_unread || (!listens_for_ranks(stack) && (is_from(Owner::User) || is_at_work))
}

/// Whether MPI started this thread. Importing `mpi4py` does that even in a job of one process.
fn listens_for_ranks(stack: &Stack) -> bool {
    let outermost = (stack.owned().filter(|(_, owner)| *owner != Owner::Platform)).last();
    outermost.is_some_and(|(frame, _)| has_role(frame, Role::ListensForRanks))
}

/// Whether it is for the outside world to end a sleep on this.
pub fn is_outside(resource: Resource) -> bool {
    matches!(
        resource,
        Resource::Input | Resource::Events | Resource::Connection
    )
}

/// The same, or a pipe that a process outside the run may write to.
fn is_open(sleep: &Sleep) -> bool {
    is_outside(sleep.on) || (sleep.on == Resource::PipeData && sleep.holders.contains(&STRANGER))
}

/// Whether the program itself waited for outside input at some time in a span.
/// A library's native threads, such as MPI's, listen all the time, and so do not count.
pub fn awaited_input(process: &Process, (from_ns, to_ns): (u64, u64)) -> bool {
    process.host.input_waits.iter().any(|wait| {
        wait.from_ns <= to_ns
            && from_ns <= wait.to_ns
            && (wait.thread == process.pid || is_programs(&Stack::at(process, wait.site), None))
    })
}

/// Whether the program itself waited for outside input at the latest survey.
pub fn serves(process: &Process) -> bool {
    let Some(survey) = process.host.surveys.last() else {
        return false;
    };
    let stack = |seen: &ThreadStack| Stack::since_fork(process, seen.site);
    let sleeps = process.host.surveys.iter().flat_map(|one| &one.sleeps);
    // A rank may poll for the work that another rank hands it.
    let has_peers = process.world_size().is_some_and(|size| size > 1);
    let listens = (sleeps.filter(|sleep| is_open(sleep)))
        .filter_map(|sleep| last_input_wait(process, sleep.thread))
        .any(|(seen, sleep)| {
            let stack = stack(seen);
            seen.thread == process.pid
                || is_programs(&stack, Some(sleep))
                || (has_peers && listens_for_ranks(&stack))
        });
    let main = survey.look.thread(process.pid);
    let sleep = survey.sleeps.iter().find(|one| one.thread == process.pid);
    listens
        || (survey.catches_signals && main.is_some_and(|seen| is_parked(seen, &stack(seen), sleep)))
}

impl HostThread<'_> {
    /// Whether it sleeps, and has not moved since the survey before.
    pub fn stays_asleep(&self) -> bool {
        self.still_from_ns.is_some() && self.sleep.is_some()
    }

    /// When its present wait began. `None` if it is in none, or has left it since the survey.
    pub fn waiting_since_ns(&self, scene: Scene) -> Option<u64> {
        let (process, from_ns) = (scene.process, self.still_from_ns?);
        let survey = process.host.surveys.last()?;
        let own = self.feeder.map(|feeder| feeder.last_ns);
        let others = survey.feeders.iter().map(|feeder| feeder.last_ns).max();
        let called_ns = Some(process.pending.last_call_ns).filter(|&ns| ns < from_ns);
        // Where all the threads have stopped, the last of them began the standstill.
        let stopped_ns = (others
            .filter(|&ns| ns < from_ns)
            .or(own)
            .or(others)
            .or(called_ns))
        .map_or(process.started_ns, |ns| ns.max(process.started_ns));
        // A thread that fed nothing is taken to go on when the process does.
        let has_gone_on = process.host.feeders.iter().any(|now| {
            let is_concerned = now.thread == self.id || (own.is_none() && stopped_ns < from_ns);
            is_concerned && now.last_ns > survey.look.at_ns
        });
        // What a program does once it is told to end is no sign that the wait had ended.
        let was_interrupted = (scene.run.interrupted_ns)
            .is_some_and(|at_ns| at_ns.saturating_add(SECOND) > survey.look.at_ns);
        // The first survey comes half-way to `--hang-after`, and vouches for the time before it.
        let is_first = from_ns.saturating_sub(stopped_ns) < scene.run.settings.hang_after_ns;
        let since_ns = if is_first {
            stopped_ns.min(from_ns)
        } else {
            from_ns
        };
        (!has_gone_on || was_interrupted).then_some(since_ns.max(scene.resumed_ns()))
    }

    /// Whether it sleeps inside a library's native code, whose own threads may wake it.
    pub fn sleeps_in_library(&self) -> bool {
        let mut frames = self.stack.owned();
        let caller =
            frames.find(|(frame, owner)| *owner != Owner::Platform || frame.module.is_none());
        caller.is_none_or(|(frame, owner)| frame.module.is_some() && owner != Owner::User)
    }

    pub fn is_parked(&self) -> bool {
        is_parked(self.seen, &self.stack, self.sleep)
    }
}

/// Whether a thread waits for an event or a bare condition, as a main thread does for a signal.
fn is_parked(seen: &ThreadStack, stack: &Stack, sleep: Option<&Sleep>) -> bool {
    sleep.is_some_and(|sleep| sleep.on == Resource::Lock)
        && seen.blocker.is_none()
        && (!stack.runs_python() || stack.calls(Role::AwaitsEvent))
        && !stack.calls(Role::AwaitsItem)
}
