//! Sorts a sleeping thread's system call by what it waits for.

use super::blockers::is_orphaned_mutex;
use super::descriptors::{self, Direction};
use super::relatives::Relatives;
use crate::memory::Memory;
use crate::syscalls;
use crate::tasks::{self, Parked, Task, ThreadIds};
use cuwhy_recording::{Resource, Sleep};
use std::collections::HashMap;

/// Of one `poll` or `select`. A thread that watches more is an event loop.
const MAX_DESCRIPTORS: usize = 256;

/// Reads the sleeps of one process's threads. Keep it between readings.
pub struct SleepReader {
    pid: u32,
    /// After a stop, a timed sleep shows only as `restart_syscall`, with the same arguments.
    earlier: HashMap<u32, Parked>,
}

pub(super) fn on(resource: Resource) -> Sleep {
    let mut sleep = Sleep::default();
    sleep.on = resource;
    sleep
}

impl SleepReader {
    pub fn new(pid: u32) -> SleepReader {
        let earlier = HashMap::new();
        SleepReader { pid, earlier }
    }

    /// One for each thread that is asleep.
    pub fn read(&mut self, relatives: &Relatives) -> Vec<Sleep> {
        let (earlier, ids) = (std::mem::take(&mut self.earlier), ThreadIds::of(self.pid));
        let read = |task: Task| {
            let mut parked = task.parked().ok()??;
            let before = earlier.get(&task.tid);
            if parked.syscall == Some(libc::SYS_restart_syscall)
                && let Some(before) = before.filter(|before| before.arguments == parked.arguments)
            {
                parked = *before;
            }
            self.earlier.insert(task.tid, parked);
            let mut sleep = classify(task, &parked, &ids, relatives);
            (sleep.thread, sleep.wakes) = (task.tid, task.sleeps()?);
            sleep.bytes_read = task.bytes_read();
            Some(sleep)
        };
        let tasks = tasks::tasks(self.pid).unwrap_or_default();
        tasks.into_iter().filter_map(read).collect()
    }

    /// Whether it has a handler for a signal by which programs are told to stop or reload.
    pub fn catches_signals(&self) -> bool {
        let status = tasks::first_live_task(self.pid).and_then(|(task, _)| task.status());
        let signals = [
            libc::SIGHUP,
            libc::SIGTERM,
            libc::SIGUSR1,
            libc::SIGUSR2,
            libc::SIGIO,
        ];
        status.is_some_and(|status| {
            signals
                .iter()
                .any(|signal| status.sigcgt >> (signal - 1) & 1 == 1)
        })
    }
}

fn classify(task: Task, parked: &Parked, ids: &ThreadIds, relatives: &Relatives) -> Sleep {
    let (memory, [first, second, third, fourth, fifth, _]) =
        (Memory { tid: task.tid }, parked.arguments);
    let one = |fd, direction| descriptors::sleep_on(task, &[(fd as i32, direction)], relatives);
    let many = |all: Option<Vec<_>>| match all {
        Some(all) => descriptors::sleep_on(task, &all, relatives),
        None => on(Resource::Events),
    };
    let is_lock_wait = [libc::F_SETLKW, libc::F_OFD_SETLKW].contains(&(second as i32));
    let name = parked.syscall.map(syscalls::name).unwrap_or_default();
    let (mut sleep, is_timed) = match name.as_str() {
        "futex" if is_orphaned_mutex(parked, memory, ids) => (on(Resource::OrphanedMutex), false),
        "futex" => (futex(task, parked, relatives), fourth != 0),
        "read" | "readv" | "pread64" | "preadv" | "preadv2" | "recvfrom" | "recvmsg"
        | "recvmmsg" => (one(first, Direction::In), false),
        "write" | "writev" | "pwrite64" | "pwritev" | "pwritev2" | "sendto" | "sendmsg"
        | "sendmmsg" | "fsync" | "fdatasync" => (one(first, Direction::Out), false),
        "poll" => (many(polled(memory, first, second)), third as i32 >= 0),
        "ppoll" => (many(polled(memory, first, second)), third != 0),
        "select" | "pselect6" => (many(selected(memory, first, [second, third])), fifth != 0),
        "flock" => (descriptors::lock_on(task, first as i32, relatives), false),
        "fcntl" if is_lock_wait => (descriptors::lock_on(task, first as i32, relatives), false),
        "wait4" => (children(task, first as i32, relatives), false),
        "waitid" if first as u32 == libc::P_PID => {
            (children(task, second as i32, relatives), false)
        }
        "waitid" => (children(task, -1, relatives), false),
        "open" => (file_named(memory, first), false),
        "openat" | "newfstatat" | "statx" => (file_named(memory, second), false),
        "nanosleep" | "clock_nanosleep" => (on(Resource::Clock), true),
        "connect" => (on(Resource::Connection), true),
        "epoll_wait" | "epoll_pwait" | "epoll_pwait2" | "io_uring_enter" => {
            (on(Resource::Events), true)
        }
        "accept" | "accept4" => (descriptors::accept_on(task, first as i32, relatives), true),
        "pause" | "rt_sigsuspend" | "rt_sigtimedwait" | "msgrcv" | "mq_timedreceive" | "semop"
        | "semtimedop" => (on(Resource::Input), true),
        _ => (on(Resource::Other), true),
    };
    sleep.is_timed = is_timed;
    sleep
}

fn futex(task: Task, parked: &Parked, relatives: &Relatives) -> Sleep {
    let [address, operation, ..] = parked.arguments;
    let may_be_shared = operation as i32 & libc::FUTEX_PRIVATE_FLAG == 0;
    let sharers = may_be_shared.then(|| relatives.sharers(task.pid, address));
    let Some(sharers) = sharers.flatten() else {
        return on(Resource::Lock);
    };
    let mut sleep = on(Resource::SharedLock);
    sleep.holders = sharers;
    sleep
}

/// The one child that is asked for, or else all of them.
fn children(task: Task, wanted: i32, relatives: &Relatives) -> Sleep {
    let mut sleep = on(Resource::Child);
    sleep.holders = relatives.children(task.pid);
    if sleep.holders.contains(&(wanted as u32)) {
        sleep.holders = vec![wanted as u32];
    }
    sleep
}

fn file_named(memory: Memory, address: u64) -> Sleep {
    let bytes = memory.up_to(address, libc::PATH_MAX as usize);
    let path = std::ffi::CStr::from_bytes_until_nul(&bytes).ok();
    let mut sleep = on(Resource::File);
    sleep.path = (path.filter(|path| !path.is_empty())).map(|path| path.to_string_lossy().into());
    sleep
}

/// The descriptors in an array of `struct pollfd`.
fn polled(memory: Memory, address: u64, count: u64) -> Option<Vec<(i32, Direction)>> {
    (count <= MAX_DESCRIPTORS as u64).then_some(())?;
    let bytes = memory.up_to(address, count as usize * size_of::<libc::pollfd>());
    let entries = bytes.as_chunks().0.iter().map(|&[a, b, c, d, e, f, _, _]| {
        let direction = match i16::from_ne_bytes([e, f]) & libc::POLLOUT {
            0 => Direction::In,
            _ => Direction::Out,
        };
        (i32::from_ne_bytes([a, b, c, d]), direction)
    });
    Some(entries.filter(|&(fd, _)| fd >= 0).collect())
}

/// The descriptors in the sets for reading and for writing.
fn selected(memory: Memory, count: u64, sets: [u64; 2]) -> Option<Vec<(i32, Direction)>> {
    let (count, mut all) = ((count as u32 as usize).min(libc::FD_SETSIZE), Vec::new());
    for (set, direction) in sets.into_iter().zip([Direction::In, Direction::Out]) {
        let bits = memory.up_to(set, count.div_ceil(8));
        let is_set = |fd: &usize| {
            bits.get(fd / 8)
                .is_some_and(|byte| byte >> (fd % 8) & 1 == 1)
        };
        all.extend((0..count).filter(is_set).map(|fd| (fd as i32, direction)));
    }
    (all.len() <= MAX_DESCRIPTORS).then_some(all)
}
