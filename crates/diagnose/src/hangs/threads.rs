//! What the host's threads wait for.

use crate::Finding;
use crate::blame::Stack;
use crate::words::{aside, thread_name};
use cuwhy_recording::{Blocker, Look, Process, ThreadStack};

const MOST_BYSTANDERS: usize = 4;

/// The threads of a cycle of waits, if there is one.
pub fn cycle(blockers: &[(u32, Blocker)]) -> Option<Vec<u32>> {
    blockers.iter().find_map(|&(start, _)| {
        let next = |thread: &u32| {
            blockers
                .iter()
                .find(|(waiter, _)| waiter == thread)
                .map(|(_, on)| on.thread())
        };
        let length = std::iter::successors(next(&start), next)
            .take(blockers.len())
            .position(|thread| thread == start)?;
        Some(
            std::iter::successors(Some(start), next)
                .take(length + 1)
                .collect(),
        )
    })
}

pub fn has_cycle(blockers: &[(u32, Blocker)]) -> bool {
    cycle(blockers).is_some()
}

pub fn look_since(process: &Process, since_ns: u64) -> Option<&Look> {
    process.look.as_ref().filter(|look| look.at_ns >= since_ns)
}

/// `thread 12 (pool.cc:40) waits for a mutex that the main thread holds`.
pub fn describe(process: &Process, thread: &ThreadStack) -> String {
    let doing = match (thread.blocker, &thread.syscall) {
        (Some(Blocker::Mutex(owner)), _) => format!(
            "waits for a mutex that {} holds",
            thread_name(process, owner)
        ),
        (Some(Blocker::Gil(owner)), _) => format!(
            "waits for the GIL, which {} holds",
            thread_name(process, owner)
        ),
        (Some(Blocker::Join(other)), _) => {
            format!("waits for {} to end", thread_name(process, other))
        }
        _ if thread.on_cpu => "is running".into(),
        (None, Some(syscall)) if syscall == "futex" => "waits for a lock or a condition".into(),
        (None, Some(syscall)) => format!("sleeps in {syscall}"),
        (None, None) => "sleeps".into(),
    };
    format!(
        "{}{} {doing}",
        thread_name(process, thread.thread),
        aside(Stack::at(process, thread.site).location())
    )
}

/// The user's other threads: one of them may be the one that should end the wait.
pub fn say_bystanders(finding: &mut Finding, process: &Process, since_ns: u64) {
    let pending = &process.pending;
    let is_told = |thread: u32| {
        pending
            .waits
            .iter()
            .any(|wait| wait.call.thread == thread && wait.call.polls != 1)
            || pending
                .callbacks
                .iter()
                .any(|callback| callback.thread == thread)
    };
    let threads = look_since(process, since_ns)
        .into_iter()
        .flat_map(|look| &look.threads);
    let users = threads.filter(|thread| {
        !is_told(thread.thread) && Stack::at(process, thread.site).has_user_code()
    });
    users
        .take(MOST_BYSTANDERS)
        .for_each(|thread| finding.say(describe(process, thread)));
}
