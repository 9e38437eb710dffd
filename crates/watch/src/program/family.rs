//! Who descends from whom, from `/proc`.

use procfs::FromRead;
use procfs::process::{Process, Stat, all_processes};
use rustc_hash::FxHashSet;
use std::ffi::OsStr;

/// A process, told from a later one with its id by when it started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Member {
    pub pid: u32,
    started: u64,
}

impl Member {
    fn of(stat: &Stat) -> Member {
        Member {
            pid: stat.pid as u32,
            started: stat.starttime,
        }
    }

    pub fn kill(&self) {
        if stat(self.pid).is_some_and(|now| Member::of(&now) == *self) {
            // SAFETY: takes no pointer.
            unsafe { libc::kill(self.pid as i32, libc::SIGKILL) };
        }
    }
}

/// `process` is a process id, or `self`.
pub fn stat(process: impl std::fmt::Display) -> Option<Stat> {
    Stat::from_file(format!("/proc/{process}/stat")).ok()
}

/// In clock ticks since boot. `process` is a folder in `/proc`.
pub fn start_time(process: &str) -> Option<u64> {
    Some(stat(process)?.starttime)
}

/// The process, its parent, and so on.
pub fn lineage(pid: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(pid), |&pid| Some(stat(pid)?.ppid as u32)).take(256)
}

/// False where `/proc` shows another PID namespace than ours.
pub fn proc_is_ours() -> bool {
    Process::myself().is_ok_and(|us| us.pid as u32 == std::process::id())
}

/// False also where `/proc` can't tell.
pub fn is_seen_not_stopped(pid: u32) -> bool {
    proc_is_ours() && !cuwhy_stacks::is_stopped(pid)
}

pub fn is_descendant(pid: u32) -> bool {
    proc_is_ours() && lineage(pid).any(|ancestor| ancestor == std::process::id())
}

/// A process whose main thread has ended shows as a zombie while its other threads run.
pub fn is_alive(stat: &Stat) -> bool {
    !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1
}

pub fn everybody() -> Vec<Stat> {
    let listed = proc_is_ours().then(all_processes).and_then(Result::ok);
    let processes = listed.into_iter().flatten();
    processes
        .filter_map(|process| process.ok()?.stat().ok())
        .collect()
}

/// Our children that run our own executable, or have ended and wait to be reaped.
pub fn own_copies() -> impl Iterator<Item = u32> {
    let executable = |pid| Process::new(pid).and_then(|process| process.exe()).ok();
    let us = std::process::id() as i32;
    let children = everybody().into_iter().filter(move |one| one.ppid == us);
    children
        .filter(move |one| executable(one.pid).is_none_or(|path| Some(path) == executable(us)))
        .map(|one| one.pid as u32)
}

/// The program and all that it has started.
///
/// Adopting the orphans would be simpler, but some programs wait for their parent's id to become 1.
/// So an orphan is known by its group, or by a variable that only this run sets.
pub struct Family {
    program: u32,
    /// The run's value of [`cuwhy_ring::SOCKET_VARIABLE`].
    socket: String,
    remembered: Vec<Member>,
}

impl Family {
    pub fn new(program: u32, socket: String) -> Family {
        Family {
            program,
            socket,
            remembered: Vec::new(),
        }
    }

    /// The living members, parents first. `recorded` are known to belong, and `ours` not to.
    pub fn members(&self, everybody: &[Stat], recorded: &[u32], ours: Option<u32>) -> Vec<Member> {
        let us = std::process::id();
        let born = start_time("self").unwrap_or(0);
        let mut all = Vec::from_iter(everybody.iter().filter(|one| one.starttime >= born));
        all.retain(|one| one.pid as u32 != us && Some(one.pid as u32) != ours);
        let adopters: Vec<u32> = lineage(us).collect();
        let is_root = |one: &&Stat| {
            let (pid, parent) = (one.pid as u32, one.ppid as u32);
            (pid == self.program && parent == us)
                || recorded.contains(&pid)
                || self.remembered.contains(&Member::of(one))
                || (adopters.contains(&parent) && self.is_our_orphan(one))
        };
        let mut members: Vec<&Stat> = all.iter().copied().filter(is_root).collect();
        let mut found: FxHashSet<i32> = members.iter().map(|one| one.pid).collect();
        let mut next = 0;
        while let Some(parent) = members.get(next).map(|one| one.pid) {
            members.extend((all.iter()).filter(|one| one.ppid == parent && found.insert(one.pid)));
            next += 1;
        }
        members.sort_by_key(|one| (one.starttime, one.pid));
        members.retain(|one| is_alive(one));
        members.into_iter().map(Member::of).collect()
    }

    fn is_our_orphan(&self, one: &Stat) -> bool {
        let variable = OsStr::new(cuwhy_ring::SOCKET_VARIABLE);
        [one.pgrp, one.session].contains(&(self.program as i32))
            || (Process::new(one.pid).and_then(|process| process.environ()))
                .is_ok_and(|all| all.get(variable).is_some_and(|name| *name == *self.socket))
    }

    /// These stay members even if they lose both their parent and their environment.
    pub fn remember(&mut self, members: Vec<Member>) {
        self.remembered = members;
    }
}
