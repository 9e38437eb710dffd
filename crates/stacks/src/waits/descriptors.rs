//! What a wait on file descriptors is for.

use super::relatives::Relatives;
use super::sleeps::on;
use super::sockets;
use crate::tasks::Task;
use cuwhy_recording::{Resource, STRANGER, Sleep};
use procfs::process::{FDInfo, FDTarget};
use rustix::fs::{AtFlags, CWD, FileType, Statx, StatxFlags, statx};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
}

/// A wait for several ends when any is ready, so the one that is most open to the world speaks.
pub fn sleep_on(task: Task, all: &[(i32, Direction)], relatives: &Relatives) -> Sleep {
    use Resource::*;
    const MOST_OPEN_FIRST: [Resource; 6] = [Input, Events, Connection, PipeRoom, PipeData, File];
    let each = all
        .iter()
        .map(|&(fd, direction)| one(task, fd, direction, relatives));
    let each = Vec::from_iter(each.map(|sleep| sleep.unwrap_or(on(Events))));
    let mut holders = Vec::from_iter(each.iter().flat_map(|sleep| &sleep.holders).copied());
    holders.sort_unstable();
    holders.dedup();
    let openness = |sleep: &Sleep| MOST_OPEN_FIRST.iter().position(|&kind| kind == sleep.on);
    // With no descriptors, `poll` and `select` are ways to sleep.
    let mut sleep = each.into_iter().min_by_key(openness).unwrap_or(on(Clock));
    sleep.holders = holders;
    sleep.is_standard_input = all.contains(&(libc::STDIN_FILENO, Direction::In));
    sleep
}

fn one(task: Task, fd: i32, direction: Direction, relatives: &Relatives) -> Option<Sleep> {
    let target = FDInfo::from_raw_fd(task.pid as i32, fd).ok()?.target;
    let piped = |other_end: &FDTarget| {
        let mut sleep = on(match direction {
            Direction::In => Resource::PipeData,
            Direction::Out => Resource::PipeRoom,
        });
        sleep.holders = relatives.other_ends(other_end, direction);
        // A wait with nobody at the other end returns at once.
        sleep
            .holders
            .extend(sleep.holders.is_empty().then_some(STRANGER));
        sleep
    };
    Some(match &target {
        FDTarget::Pipe(_) => piped(&target),
        FDTarget::Socket(inode) => match sockets::local_peer(*inode) {
            Some(peer) => piped(&FDTarget::Socket(peer)),
            None if relatives.is_listening(*inode) => on(Resource::Input),
            None => on(Resource::Connection),
        },
        FDTarget::Path(path) => {
            let mut sleep = match FileType::from_raw_mode(status(task, fd)?.stx_mode.into()) {
                FileType::Fifo => piped(&target),
                // A terminal, a camera or a serial line.
                FileType::CharacterDevice if direction == Direction::In => on(Resource::Input),
                _ => on(Resource::File),
            };
            sleep.path = Some(path.to_string_lossy().into());
            sleep
        }
        _ => on(Resource::Events),
    })
}

/// From the kernel's cache, since the file's server may be what hangs.
fn status(task: Task, fd: i32) -> Option<Statx> {
    let link = format!("/proc/{}/fd/{fd}", task.pid);
    let wanted = StatxFlags::TYPE | StatxFlags::INO;
    statx(CWD, link, AtFlags::STATX_DONT_SYNC, wanted).ok()
}

/// A wait for a client. A local socket's path may tell who can be one.
pub fn accept_on(task: Task, fd: i32, relatives: &Relatives) -> Sleep {
    let mut sleep = on(Resource::Input);
    let target = FDInfo::from_raw_fd(task.pid as i32, fd).map(|info| info.target);
    if let Ok(FDTarget::Socket(inode)) = target {
        let mut local = relatives.local_sockets().iter();
        let path = local
            .find(|one| one.inode == inode)
            .and_then(|one| one.path.as_ref());
        sleep.path = path.map(|path| path.to_string_lossy().into());
    }
    sleep
}

pub fn lock_on(task: Task, fd: i32, relatives: &Relatives) -> Sleep {
    let mut sleep = on(Resource::FileLock);
    let target = FDInfo::from_raw_fd(task.pid as i32, fd).map(|info| info.target);
    if let Ok(target @ FDTarget::Path(path)) = &target {
        sleep.path = Some(path.to_string_lossy().into());
        sleep.holders = relatives.lockers(target);
    }
    if sleep.holders.is_empty() {
        let inode = status(task, fd).map(|status| status.stx_ino);
        let mut locks = procfs::locks().unwrap_or_default().into_iter();
        // A lock's holder is listed before those who wait for it.
        let first = locks.find_map(|lock| lock.pid.filter(|_| Some(lock.inode) == inode));
        sleep
            .holders
            .extend(first.map(|pid| pid as u32).filter(|&pid| pid != task.pid));
    }
    sleep
}
