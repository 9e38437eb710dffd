//! Linux's numbers for signals. A recording may be read on a system that has others.

use cuwhy_recording::SECOND;

pub const SIGHUP: i32 = 1;
pub const SIGINT: i32 = 2;
pub const SIGQUIT: i32 = 3;
pub const SIGILL: i32 = 4;
pub const SIGABRT: i32 = 6;
pub const SIGBUS: i32 = 7;
pub const SIGFPE: i32 = 8;
pub const SIGKILL: i32 = 9;
pub const SIGSEGV: i32 = 11;
pub const SIGPIPE: i32 = 13;
pub const SIGTERM: i32 = 15;

/// How launchers and users end a whole job.
pub const ASKED_TO_END: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// On a busy machine, cuwhy may learn of a signal or of a process's end this much later.
pub const NOTICE_LAG_NS: u64 = SECOND;
