//! Which of a run's processes hold a pipe, a lock or a piece of shared memory.

use super::descriptors::Direction;
use cuwhy_recording::{DeadChild, Ending};
use procfs::net::{TcpState, UnixNetEntry, UnixState};
use procfs::process::{FDInfo, FDPermissions, FDTarget, MMPermissions, MemoryMap, Process, Stat};
use std::cell::OnceCell;
use std::collections::HashSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// Of one resource, or one parent. A recording holds no more.
const MAX_HOLDERS: usize = 256;

/// A run's processes at one moment. Each part of `/proc` is read when first needed, and once.
pub struct Relatives {
    pids: Vec<u32>,
    everybody: OnceCell<Vec<Stat>>,
    descriptors: OnceCell<Vec<(u32, FDInfo)>>,
    shared_maps: OnceCell<Vec<(u32, MemoryMap)>>,
    local_sockets: OnceCell<Vec<UnixNetEntry>>,
    listening: OnceCell<HashSet<u64>>,
}

impl Relatives {
    pub fn new(pids: Vec<u32>) -> Relatives {
        Relatives {
            pids,
            everybody: OnceCell::new(),
            descriptors: OnceCell::new(),
            shared_maps: OnceCell::new(),
            local_sockets: OnceCell::new(),
            listening: OnceCell::new(),
        }
    }

    /// For a caller that has just read the status of every process on the machine.
    pub fn among(everybody: Vec<Stat>, pids: Vec<u32>) -> Relatives {
        Relatives {
            everybody: everybody.into(),
            ..Relatives::new(pids)
        }
    }

    pub fn pids(&self) -> &[u32] {
        &self.pids
    }

    fn each<T>(&self, read: impl Fn(Process) -> Option<Vec<T>>) -> Vec<(u32, T)> {
        let of = |&pid: &u32| {
            let all = Process::new(pid as i32).ok().and_then(&read);
            all.into_iter().flatten().map(move |one| (pid, one))
        };
        self.pids.iter().flat_map(of).collect()
    }

    fn everybody(&self) -> &[Stat] {
        self.everybody.get_or_init(|| {
            let all = procfs::process::all_processes().into_iter().flatten();
            all.filter_map(|process| process.ok()?.stat().ok())
                .collect()
        })
    }

    pub fn parent(&self, pid: u32) -> u32 {
        let own = self.everybody().iter().find(|one| one.pid as u32 == pid);
        own.map_or(0, |own| own.ppid as u32)
    }

    /// A process whose main thread has ended shows as a zombie while its other threads run.
    fn offspring(&self, pid: u32, dead: bool) -> impl Iterator<Item = &Stat> {
        let is_wanted = move |one: &&Stat| {
            one.ppid as u32 == pid && (one.state == 'Z' && one.num_threads <= 1) == dead
        };
        self.everybody().iter().filter(is_wanted).take(MAX_HOLDERS)
    }

    /// The living ones.
    pub fn children(&self, pid: u32) -> Vec<u32> {
        self.offspring(pid, false)
            .map(|one| one.pid as u32)
            .collect()
    }

    pub fn dead_children(&self, pid: u32) -> Vec<DeadChild> {
        let describe = |stat: &Stat| {
            let (mut child, status) = (
                DeadChild::default(),
                stat.exit_code.map(ExitStatus::from_raw),
            );
            child.pid = stat.pid as u32;
            child.ending = status.and_then(|status| {
                (status.code().map(Ending::Exited)).or(status.signal().map(Ending::Signaled))
            });
            child
        };
        self.offspring(pid, true).map(describe).collect()
    }

    fn holders(&self, target: &FDTarget, is_wanted: impl Fn(u32, &FDInfo) -> bool) -> Vec<u32> {
        let read = || self.each(|process| Some(process.fd().ok()?.flatten().collect()));
        let all = self.descriptors.get_or_init(read).iter();
        let holders = all.filter(|(pid, info)| info.target == *target && is_wanted(*pid, info));
        distinct(holders.map(|&(pid, _)| pid))
    }

    /// Those who could end a wait in this direction. A socket's peer is open both ways.
    pub(super) fn other_ends(&self, target: &FDTarget, direction: Direction) -> Vec<u32> {
        let needed = match direction {
            Direction::In => FDPermissions::WRITE,
            Direction::Out => FDPermissions::READ,
        };
        self.holders(target, |_, info| info.mode().contains(needed))
    }

    /// A `flock` belongs to an open file, and so also to every child that has inherited that.
    pub(super) fn lockers(&self, file: &FDTarget) -> Vec<u32> {
        self.holders(file, |pid, info| {
            let details = std::fs::read_to_string(format!("/proc/{pid}/fdinfo/{}", info.fd));
            details.is_ok_and(|text| text.lines().any(|line| line.starts_with("lock:")))
        })
    }

    /// Those that map the memory at an address of `pid`'s. `None` if it is not shared.
    pub(super) fn sharers(&self, pid: u32, address: u64) -> Option<Vec<u32>> {
        let is_shared = |map: &MemoryMap| map.perms.contains(MMPermissions::SHARED);
        let read =
            || self.each(|one| Some(one.maps().ok()?.into_iter().filter(is_shared).collect()));
        let all = self.shared_maps.get_or_init(read);
        let (_, own) = (all.iter()).find(|(owner, map)| {
            *owner == pid && (map.address.0..map.address.1).contains(&address)
        })?;
        let same = all
            .iter()
            .filter(|(_, map)| (map.dev, map.inode) == (own.dev, own.inode));
        Some(distinct(same.map(|&(pid, _)| pid)))
    }

    pub(super) fn local_sockets(&self) -> &[UnixNetEntry] {
        self.local_sockets
            .get_or_init(|| procfs::net::unix().unwrap_or_default())
    }

    /// Whether a socket takes whoever comes: it listens, or takes datagrams.
    pub(super) fn is_listening(&self, inode: u64) -> bool {
        let read = || {
            let tcp = [procfs::net::tcp(), procfs::net::tcp6()]
                .into_iter()
                .flatten()
                .flatten();
            let udp = [procfs::net::udp(), procfs::net::udp6()]
                .into_iter()
                .flatten()
                .flatten();
            let unix = self.local_sockets().iter();
            (tcp.filter(|one| one.state == TcpState::Listen)
                .map(|one| one.inode))
            .chain(udp.map(|one| one.inode))
            .chain(
                unix.filter(|one| one.state == UnixState::UNCONNECTED)
                    .map(|one| one.inode),
            )
            .collect()
        };
        self.listening.get_or_init(read).contains(&inode)
    }
}

fn distinct(pids: impl Iterator<Item = u32>) -> Vec<u32> {
    let mut pids = Vec::from_iter(pids);
    pids.dedup();
    pids.truncate(MAX_HOLDERS);
    pids
}
