//! The user's program, run as if we were not there.

mod family;
pub mod guard;
mod inherited;
mod probe;
mod role;
mod signals;
mod witness;

pub use family::{is_descendant, lineage, start_time, stat};
pub use inherited::Inherited;
pub use probe::unpack_probe;
pub use signals::{exit_as, is_asked_to_end};

use crate::now_ns;
use cuwhy_recording::Ending;
use cuwhy_stacks::Relatives;
use procfs::process::Stat;
use role::{Role, group_of};
use signals::{Signal, Signals};
use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, io};
use witness::Witness;

#[derive(Debug)]
pub enum StartError {
    Ours(io::Error),
    /// The program could not be executed.
    Program(io::Error),
}

pub struct Program {
    /// It is the program's own until `ending` is set.
    pub pid: u32,
    pub ending: Option<Ending>,
    /// The signal that has stopped it, until we have stopped too.
    stop: Option<i32>,
    signals: Signals,
    /// When we last had no signal left to read.
    read_ns: u64,
    interrupts_end: bool,
    /// Whether it leads a group of its own, which the witness joins to ours.
    is_apart: bool,
    witness: Option<Witness>,
    family: family::Family,
    /// Whether we start other children, which end when they are told that the run has.
    pub has_helpers: bool,
}

pub fn command(words: &[OsString], probe: &Path) -> Command {
    let mut command = Command::new(words.first().cloned().unwrap_or_default());
    command.args(words.iter().skip(1));
    // Last, so that the user's own interposers still come first.
    let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
    preload.push(if preload.is_empty() { "" } else { ":" });
    preload.push(probe);
    command.env("LD_PRELOAD", preload);
    // AddressSanitizer refuses to start behind any preloaded library.
    let mut sanitizer = OsString::from("verify_asan_link_order=0");
    if let Some(own) = env::var_os("ASAN_OPTIONS") {
        sanitizer.push(":");
        sanitizer.push(own);
    }
    command.env("ASAN_OPTIONS", sanitizer);
    if env::var_os("NVTX_INJECTION64_PATH").is_none() {
        command.env("NVTX_INJECTION64_PATH", probe);
    }
    command
}

impl Program {
    pub fn start(
        mut command: Command,
        inherited: Inherited,
        socket: &str,
    ) -> Result<Program, StartError> {
        let signals = Signals::catch().map_err(StartError::Ours)?;
        let role = match inherited.shares_group {
            true => Role::Member,
            false => Role::for_program(),
        };
        let witness = Witness::start(role != Role::Member).map_err(StartError::Ours)?;
        let introduce = witness.introduction().map_err(StartError::Ours)?;
        let prepare = move || {
            role.assume();
            introduce(std::process::id());
            inherited.restore();
            Ok(())
        };
        // SAFETY: the closure makes only async-signal-safe calls.
        let child = unsafe { command.pre_exec(prepare) }.spawn();
        let child = child.map_err(|error| match error.raw_os_error() {
            // Without us, the program would have needed no further process or descriptor.
            Some(libc::EAGAIN | libc::EMFILE | libc::ENOMEM) => StartError::Ours(error),
            _ => StartError::Program(error),
        })?;
        Ok(Program {
            pid: child.id(),
            ending: None,
            stop: None,
            signals,
            read_ns: 0,
            interrupts_end: inherited.interrupts_end,
            is_apart: role != Role::Member,
            witness: Some(witness),
            has_helpers: false,
            family: family::Family::new(child.id(), socket.into()),
        })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.signals.descriptor()
    }

    pub fn next_signal(&mut self) -> Option<Signal> {
        let now = now_ns();
        let signal = self.signals.next();
        if signal.is_none() {
            self.read_ns = now;
        }
        signal
    }

    pub fn is_meant_to_end(&self, signal: Signal) -> bool {
        matches!(signal.number, libc::SIGTERM | libc::SIGQUIT)
            || (signal.number == libc::SIGINT && self.interrupts_end)
    }

    /// Gives the program a signal that it would have got in our place, and has not got itself.
    pub fn pass_on(&mut self, signal: Signal) {
        self.reap();
        let is_witnessed = |witness: &Witness| witness.also_got(signal, self.read_ns);
        let has_arrived = self.witness.as_ref().is_some_and(is_witnessed)
            && (self.is_apart || group_of(self.pid) == group_of(0));
        if has_arrived || signal.is_overtaken() || self.ending.is_some() {
            return;
        }
        match std::os::unix::process::parent_id() {
            // It was meant for whoever started the program.
            parent if signal.sender == self.pid => signals::send(signal.number, parent),
            _ => signals::send(signal.number, self.pid),
        }
    }

    /// Reaps all children, orphans too when we are PID 1.
    pub fn reap(&mut self) {
        let was_running = self.ending.is_none();
        while let Some((pid, code, status)) = next_change() {
            let has_ended = matches!(code, libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED);
            if let Some(witness) = self.witness.as_mut().filter(|witness| witness.pid == pid) {
                witness.is_reaped |= has_ended;
                if code == libc::CLD_STOPPED {
                    signals::send(libc::SIGCONT, pid);
                }
            } else if pid == self.pid && self.ending.is_none() && code != libc::CLD_TRAPPED {
                self.stop = (code == libc::CLD_STOPPED).then_some(status);
                self.ending = has_ended.then_some(match code {
                    libc::CLD_EXITED => Ending::Exited(status),
                    _ => Ending::Signaled(status),
                });
            }
        }
        // We must hear of the Ctrl-C that ended it.
        if was_running && self.ending.is_some() {
            self.witness.as_ref().map(Witness::catch_up);
        }
    }

    /// Leaves our group once the program has left it, so that the group's signals reach neither.
    pub fn mirror_role(&mut self) {
        if self.is_apart || self.ending.is_some() {
            return;
        }
        let role = Role::of(self.pid);
        if role != Role::Member {
            (self.is_apart, self.witness) = (true, None);
            role.assume();
            self.witness = Witness::start(true).ok();
            if let Some(Ok(introduce)) = self.witness.as_ref().map(Witness::introduction) {
                introduce(self.pid);
            }
        }
    }

    /// Stops with the program, so that a shell sees the job stop. Returns whether it did.
    pub fn mirror_stop(&mut self) -> bool {
        if self.stop.is_none() {
            return false;
        }
        if let Some(witness) = &self.witness
            && self.stop == Some(libc::SIGSTOP)
            && !witness.is_reaped
        {
            // It may have been stopped with the program's whole group.
            signals::send(libc::SIGCONT, witness.pid);
        }
        // The witness may be about to continue it, with the terminal that it stopped for.
        let is_witnessed = self.witness.as_ref().is_some_and(Witness::catch_up);
        self.reap();
        // The kernel does not tell that a process was continued, once it has begun to exit.
        if family::is_seen_not_stopped(self.pid) {
            self.stop = None;
        }
        let Some(signal) = self.stop.take_if(|_| !signals::is_pending(libc::SIGCONT)) else {
            return false;
        };
        if signal != libc::SIGSTOP && Role::of(std::process::id()) == Role::SessionLeader {
            // The kernel lets no terminal stop a session leader's group, since no shell would continue it.
            signals::send_to_group(libc::SIGCONT, self.pid);
            return false;
        }
        match self.witness.as_ref() {
            Some(witness) if is_witnessed && family::proc_is_ours() => {
                witness.stop_with_program(signal)
            }
            // Whoever sent this one may continue the program alone, and nobody would tell us.
            _ if signal == libc::SIGSTOP => return false,
            _ => signals::take_default_action(signal),
        }
        true
    }

    /// `recorded` are processes that are known to belong to the run.
    pub fn relatives(&self, recorded: &[u32]) -> Relatives {
        let everybody = family::everybody();
        let members = self.descendants(&everybody, recorded);
        Relatives::among(everybody, members.iter().map(|one| one.pid).collect())
    }

    fn descendants(&self, everybody: &[Stat], recorded: &[u32]) -> Vec<family::Member> {
        let witness = self.witness.as_ref().map(|witness| witness.pid);
        self.family.members(everybody, recorded, witness)
    }

    pub fn remember_descendants(&mut self, recorded: &[u32]) {
        self.family
            .remember(self.descendants(&family::everybody(), recorded));
    }

    /// Kills the program, the remembered descendants, and any that they start meanwhile.
    pub fn kill_all(&mut self) {
        // A process that is stuck inside the driver may never go.
        let deadline = Instant::now() + Duration::from_secs(5);
        while Instant::now() < deadline {
            let left = self.descendants(&family::everybody(), &[]);
            if left.is_empty() && self.ending.is_some() {
                break;
            }
            left.iter().for_each(family::Member::kill);
            self.family.remember(left);
            if self.ending.is_none() {
                signals::send(libc::SIGKILL, self.pid);
            }
            std::thread::sleep(Duration::from_millis(5));
            self.reap();
        }
    }
}

impl Drop for Program {
    /// Waits for our helpers, such as canaries, since PID 1 may never reap them.
    fn drop(&mut self) {
        self.reap();
        let deadline = Instant::now() + Duration::from_secs(3);
        while self.has_helpers && self.ending.is_some() && Instant::now() < deadline {
            let witness = self.witness.as_ref().map(|witness| witness.pid);
            if family::own_copies().all(|pid| Some(pid) == witness) {
                break;
            }
            std::thread::sleep(Duration::from_millis(5));
            self.reap();
        }
        self.reap();
    }
}

/// The id, `CLD_` code and status of a child that has ended, stopped or continued.
fn next_change() -> Option<(u32, i32, i32)> {
    let options = libc::WEXITED | libc::WSTOPPED | libc::WCONTINUED | libc::WNOHANG;
    // SAFETY: the structure is valid for writing, and is read only as `waitid` filled it.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &mut info, options);
        (info.si_pid() != 0).then(|| (info.si_pid() as u32, info.si_code, info.si_status()))
    }
}
