//! The system calls in which threads sleep.

use libc::c_long;

use crate::arch;

/// A system call's number, and its name with `SYS_` in front.
pub type Named = (c_long, &'static str);

macro_rules! named {
    ($($name:ident)*) => { &[$((libc::$name, stringify!($name))),*] };
}
#[allow(unused_imports, reason = "not every processor has calls of its own")]
pub(crate) use named;

/// After a ptrace stop the kernel resumes these with their deadline, and the program sees nothing.
const RESTARTING: &[Named] = named! {
    SYS_futex SYS_nanosleep SYS_clock_nanosleep SYS_ppoll SYS_pselect6 SYS_wait4 SYS_waitid
    SYS_restart_syscall
};

const OTHERS: &[Named] = named! {
    SYS_read SYS_readv SYS_pread64 SYS_preadv SYS_preadv2 SYS_write SYS_writev SYS_pwrite64
    SYS_pwritev SYS_pwritev2 SYS_splice SYS_copy_file_range SYS_ioctl SYS_openat SYS_close
    SYS_fsync SYS_fdatasync SYS_sync SYS_syncfs SYS_msync SYS_fallocate SYS_ftruncate SYS_flock
    SYS_fcntl SYS_getdents64 SYS_newfstatat SYS_fstat SYS_statx SYS_unlinkat SYS_renameat2
    SYS_mkdirat SYS_accept SYS_accept4 SYS_connect SYS_recvfrom SYS_recvmsg SYS_recvmmsg
    SYS_sendto SYS_sendmsg SYS_sendmmsg SYS_epoll_pwait SYS_epoll_pwait2 SYS_io_getevents
    SYS_io_submit SYS_io_uring_enter SYS_rt_sigtimedwait SYS_rt_sigsuspend SYS_semop
    SYS_semtimedop SYS_msgrcv SYS_msgsnd SYS_mq_timedreceive SYS_mq_timedsend SYS_futex_waitv
    SYS_mmap SYS_munmap SYS_mremap SYS_mprotect SYS_madvise SYS_mlock SYS_brk SYS_clone
    SYS_clone3 SYS_execve SYS_exit SYS_exit_group SYS_sched_yield SYS_getrandom SYS_kill SYS_tgkill
};

pub fn name(number: c_long) -> String {
    let tables = [
        RESTARTING,
        arch::RESTARTING_SYSCALLS,
        OTHERS,
        arch::OTHER_SYSCALLS,
    ];
    match tables
        .into_iter()
        .flatten()
        .find(|(known, _)| *known == number)
    {
        Some((_, name)) => name.trim_start_matches("SYS_").to_owned(),
        None => format!("system call {number}"),
    }
}

pub fn restarts_unseen(number: c_long) -> bool {
    RESTARTING
        .iter()
        .chain(arch::RESTARTING_SYSCALLS)
        .any(|(known, _)| *known == number)
}
