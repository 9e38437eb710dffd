//! The parent's end of the canary.

use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use super::wire;
use crate::CanaryReading;

/// The canary ends when this is dropped, or when this process dies.
///
/// It is never signalled or waited for, since another thread may have reaped it and its id may
/// have passed on. The caller's `wait` gets it, or it stays a zombie until the caller exits.
#[derive(Debug)]
pub struct Canary {
    child: Child,
    unfinished_line: Vec<u8>,
}

impl Canary {
    /// `command` must lead to [`canary_main`](crate::canary_main). Its streams are replaced.
    pub fn start(mut command: Command) -> io::Result<Self> {
        // Its own process group keeps the terminal's Ctrl-C and Ctrl-Z from it.
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0);
        let child = command.spawn()?;
        let output = child.stdout.as_ref().ok_or(ErrorKind::BrokenPipe)?;
        // SAFETY: the descriptor is open, and the call takes no pointer.
        if unsafe { libc::fcntl(output.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) } == -1 {
            return Err(io::Error::last_os_error());
        }
        Ok(Self {
            child,
            unfinished_line: Vec::new(),
        })
    }

    /// To tell the canary from others among children, and among a GPU's processes.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The readings since the last call. It never blocks.
    pub fn drain(&mut self) -> Vec<CanaryReading> {
        let Some(output) = &mut self.child.stdout else {
            return Vec::new();
        };
        let outcome = output.read_to_end(&mut self.unfinished_line);
        let whole = self
            .unfinished_line
            .iter()
            .rposition(|&byte| byte == b'\n')
            .map_or(0, |end| end + 1);
        let text = String::from_utf8_lossy(&self.unfinished_line[..whole]);
        let mut readings: Vec<_> = text.lines().filter_map(wire::decode).collect();
        self.unfinished_line.drain(..whole);
        if !outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.child.stdout = None;
            readings.push(CanaryReading::Failed("the canary ended early".into()));
        }
        readings
    }
}
