//! One supervised run: the program, its processes' rings, and the machine.

use crate::bystanders::Bystanders;
use crate::feed::Feed;
use crate::followed::Followed;
use crate::ledger::{Ledger, Observer};
use crate::listener::Listener;
use crate::program::{self, Inherited, Program, StartError};
use crate::{Dumps, Gpus, now_ns};
use cuwhy_recording::{Ending, MILLISECOND, Process, Run, Settings};
use cuwhy_stacks::{Relatives, Symbolizer};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

/// Calls of history, over all processes.
const HISTORY: usize = 240_000;
const MIN_HISTORY: usize = 500;
const MAX_ENDED: usize = 64;
const MAX_TROUBLED: usize = 256;
/// A sleep that overruns by this much means that we were stopped, or the whole machine was.
const STOPPED_NS: u64 = 250 * MILLISECOND;

pub struct Options<'a> {
    pub command: &'a [OsString],
    pub probe: PathBuf,
    pub settings: Settings,
    pub inherited: Inherited,
    /// Whether a dump of a hang may be asked for.
    pub may_dump: bool,
    /// Makes the command that runs the canary on the GPU with this UUID.
    pub canary: Option<fn(&str) -> Command>,
}

pub struct Session<O> {
    pub processes: Vec<Followed<O>>,
    /// Ranks that had not called CUDA when others waited.
    pub silent_ranks: Vec<Process>,
    pub(crate) bystanders: Bystanders,
    pub gpus: Gpus,
    pub dumps: Option<Dumps>,
    pub symbolizer: Symbolizer,
    /// Its `machine` and `missing` are filled in by [`Session::run`].
    pub(crate) run: Run,
    program: Program,
    listener: Listener,
    new_observer: fn(&Settings) -> O,
    serials: u64,
    may_dump: bool,
    /// Not yet told to the user.
    gaps: Vec<String>,
    /// The CPU time after which we must stop recording, or the kernel would kill us.
    cpu_budget: Option<Duration>,
    is_spent: bool,
}

impl<O: Observer> Session<O> {
    /// Must be called before any thread is started.
    pub fn start(
        options: Options,
        new_observer: fn(&Settings) -> O,
    ) -> Result<Session<O>, StartError> {
        Session::start_with(options, false, new_observer)
    }

    /// The same, with the program's allocations guarded.
    pub fn start_guarded(
        options: Options,
        new_observer: fn(&Settings) -> O,
    ) -> Result<Session<O>, StartError> {
        Session::start_with(options, true, new_observer)
    }

    fn start_with(
        options: Options,
        is_guarded: bool,
        new_observer: fn(&Settings) -> O,
    ) -> Result<Session<O>, StartError> {
        let Options { settings, .. } = &options;
        let listener = Listener::bind().map_err(StartError::Ours)?;
        let mut command = program::command(options.command, &options.probe);
        command.env(cuwhy_ring::SOCKET_VARIABLE, &listener.name);
        if settings.timing {
            command.env(cuwhy_ring::TIMING_VARIABLE, "1");
        }
        let (mut dumps, mut missing) = (None, Vec::new());
        if is_guarded
            && let Err(error) = program::guard::ask_for_guard(&mut command, &options.probe)
        {
            missing.push(format!("a guard for each of CuPy's arrays: {error}"));
        }
        if options.may_dump || settings.dump_on_fault {
            match Dumps::new(settings.dump_on_fault) {
                Ok(new) => dumps = Some(new),
                Err(error) => missing.push(format!("dumps: {error}")),
            }
        }
        dumps
            .iter()
            .filter(|_| settings.dump_on_fault)
            .for_each(|dumps| dumps.arm_for_faults(&mut command));
        let started_ns = now_ns();
        let mut program = Program::start(command, options.inherited, &listener.name)?;
        program.has_helpers = options.canary.is_some();
        let run = Run {
            command: options
                .command
                .iter()
                .map(|word| word.to_string_lossy().into_owned())
                .collect(),
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            environment: cuwhy_ring::SETTINGS
                .iter()
                .filter_map(|&name| Some((name.into(), std::env::var(name).ok()?)))
                .collect(),
            started_ns,
            pid: program.pid,
            settings: options.settings,
            missing,
            ..Run::default()
        };
        Ok(Session {
            processes: Vec::new(),
            silent_ranks: Vec::new(),
            bystanders: Bystanders::default(),
            gpus: Gpus::new(options.canary),
            dumps,
            symbolizer: Symbolizer::default(),
            run,
            program,
            listener,
            new_observer,
            serials: 0,
            may_dump: options.may_dump,
            gaps: Vec::new(),
            // The other half is for waiting, and for the report.
            cpu_budget: (getrlimit(Resource::Cpu).current)
                .map(|most| Duration::from_secs(most) / 2),
            is_spent: false,
        })
    }

    /// The abstract socket to which the probes send their rings.
    pub fn socket_name(&self) -> &str {
        &self.listener.name
    }

    pub fn ending(&self) -> Option<Ending> {
        self.run.ending
    }

    pub fn run(&self) -> Run {
        let lacking = self.processes.iter().flat_map(|followed| &followed.missing);
        let mut missing: Vec<String> = lacking
            .chain(&self.gpus.missing)
            .chain(&self.run.missing)
            .cloned()
            .collect();
        missing.sort();
        missing.dedup();
        Run {
            until_ns: now_ns(),
            machine: self.gpus.machine.clone(),
            missing,
            ..self.run.clone()
        }
    }

    /// Lends the run as it stands, without what is missing, and copies no readings.
    pub fn with_run<T>(&mut self, look: impl FnOnce(&Run) -> T) -> T {
        self.run.until_ns = now_ns();
        self.run.machine = std::mem::take(&mut self.gpus.machine);
        let seen = look(&self.run);
        self.gpus.machine = std::mem::take(&mut self.run.machine);
        seen
    }

    pub fn lacks(&mut self, what: String) {
        if !self.run.missing.contains(&what) && self.run.missing.len() < 32 {
            self.run.missing.push(what);
        }
    }

    fn cannot_record(&mut self, what: String) {
        let known = self.run.missing.len();
        self.lacks(what);
        self.gaps.extend_from_slice(&self.run.missing[known..]);
    }

    /// What has gone unrecorded since the last call, and why. It matters even without a finding.
    pub fn take_gaps(&mut self) -> Vec<String> {
        std::mem::take(&mut self.gaps)
    }

    pub fn note_stopped(&mut self, from_ns: u64, to_ns: u64) {
        self.gpus.stopped(from_ns, to_ns);
    }

    /// Sleeps until something happens or the time is up, and then catches up.
    /// `before_ending` runs before a signal that asks the program to end is passed on.
    /// Returns whether any process has recorded anything.
    pub fn advance(&mut self, sleep_ns: u64, mut before_ending: impl FnMut(&mut Self)) -> bool {
        let asleep_ns = now_ns();
        let descriptors = self
            .listener
            .descriptors()
            .chain([self.program.descriptor()])
            .chain(self.processes.iter().filter_map(Followed::descriptor));
        let mut descriptors: Vec<_> = descriptors
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        let woken = poll(
            &mut descriptors,
            Some(&Timespec {
                tv_sec: 0,
                tv_nsec: sleep_ns as _,
            }),
        ) != Ok(0);
        if now_ns() > asleep_ns + sleep_ns + STOPPED_NS {
            self.gpus.stopped(asleep_ns, now_ns());
        }
        if woken {
            self.welcome();
            self.reap();
        }
        self.pass_signals_on(&mut before_ending);
        self.program.mirror_role();
        let awake_ns = now_ns();
        if self.program.mirror_stop() {
            self.gpus.stopped(awake_ns, now_ns());
            self.pass_signals_on(&mut before_ending);
        }
        self.run.ending = self.run.ending.or(self.program.ending);
        if self.run.ending.is_some() {
            self.pass_signals_on(&mut before_ending);
        }
        let has_recorded = self.catch_up();
        self.mind_cpu_limit();
        has_recorded
    }

    fn reap(&mut self) {
        self.program.reap();
        self.run.ending = self.run.ending.or(self.program.ending);
    }

    fn pass_signals_on(&mut self, before_ending: &mut impl FnMut(&mut Self)) {
        while let Some(signal) = self.program.next_signal() {
            if self.program.is_meant_to_end(signal) {
                self.run.interrupted_ns = Some(now_ns());
                self.catch_up();
                before_ending(self);
            }
            self.program.pass_on(signal);
        }
        // Reading signals has also used up any `SIGCHLD`.
        self.reap();
    }

    fn mind_cpu_limit(&mut self) {
        if self
            .cpu_budget
            .take_if(|budget| has_used(*budget))
            .is_some()
        {
            self.is_spent = true;
            // Reading a ring to its end would cost more time, so only trouble is worth it.
            let is_dropped = |one: &mut Followed<O>| one.is_running() && !one.ledger.has_trouble();
            for dropped in self.processes.extract_if(.., is_dropped) {
                self.run.forgotten.processes += 1;
                self.run.forgotten.launches += dropped.ledger.process.counts.launches;
            }
            self.processes.iter_mut().for_each(|one| one.end(false));
            self.cannot_record(
                "the rest of the run: cuwhy has used half of the CPU time that `ulimit -t` allows"
                    .into(),
            );
        }
    }

    fn welcome(&mut self) {
        for (pid, memory) in self.listener.arrivals() {
            if self.is_spent {
                continue;
            }
            self.silent_ranks.retain(|silent| silent.pid != pid);
            self.bystanders.evidence.retain(|other| other.pid != pid);
            // A second ring from one process follows an `exec`.
            for earlier in self
                .processes
                .iter_mut()
                .filter(|followed| followed.pid() == pid)
            {
                earlier.end(earlier.has_exited());
            }
            match memory.and_then(Feed::map) {
                Ok(feed) => {
                    self.serials += 1;
                    let mut ledger = Ledger::new(pid, now_ns(), &self.run.settings);
                    ledger.process.may_be_dumped = self.may_dump;
                    let observer = (self.new_observer)(&self.run.settings);
                    self.processes
                        .push(Followed::new(self.serials, ledger, feed, observer));
                }
                Err(error) => self.cannot_record(format!("a process: {error}")),
            }
            self.make_room();
        }
    }

    fn make_room(&mut self) {
        for (most, spare_trouble) in [(MAX_ENDED, true), (MAX_TROUBLED, false)] {
            let gone = |followed: &Followed<O>| {
                let troubled = followed.ledger.has_trouble()
                    || followed.has_unfinished_work()
                    || followed.has_peers();
                !(followed.is_running() || spare_trouble && troubled)
            };
            if self
                .processes
                .iter()
                .filter(|followed| gone(followed))
                .count()
                > most
            {
                // The earliest trouble is the likeliest cause, so the latest gives way.
                let index = if spare_trouble {
                    self.processes.iter().position(gone)
                } else {
                    self.processes.iter().rposition(gone)
                };
                let counts = self
                    .processes
                    .remove(index.unwrap_or(0))
                    .ledger
                    .process
                    .counts;
                self.run.forgotten.processes += 1;
                self.run.forgotten.launches += counts.launches;
            }
        }
        let weight = |followed: &Followed<O>| if followed.is_running() { 8 } else { 1 };
        let total: usize = self.processes.iter().map(weight).sum();
        for followed in &mut self.processes {
            followed
                .ledger
                .history
                .set_room((HISTORY * weight(followed) / total).max(MIN_HISTORY));
        }
    }

    fn catch_up(&mut self) -> bool {
        let (mut records, mut lost_dumps) = (0, Vec::new());
        for index in 0..self.processes.len() {
            let followed = &mut self.processes[index];
            records += followed.drain(now_ns());
            let has_exited = followed.is_running() && followed.has_exited();
            followed.look_at_replays();
            if has_exited {
                followed.end(true);
            }
            for what in std::mem::take(&mut followed.lacks) {
                self.cannot_record(what.into());
            }
            if self.cpu_budget.is_some_and(has_used) {
                break;
            }
            let followed = &mut self.processes[index];
            followed
                .ledger
                .definitions
                .new_gpus
                .drain(..)
                .for_each(|gpu| self.gpus.add_partition(gpu));
            if let Some(dumps) = self
                .dumps
                .as_mut()
                .filter(|_| self.run.settings.dump_on_fault)
            {
                lost_dumps.extend(dumps.follow_fault(followed).err());
            }
            crate::followed::shrink_if_ended(&mut self.processes, index);
        }
        lost_dumps
            .into_iter()
            .for_each(|why| self.lacks(format!("the dump: {why}")));
        let running = self
            .processes
            .iter()
            .filter(|followed| followed.is_running());
        self.gpus
            .collect(|| running.clone().map(Followed::pid).collect());
        records > 0
    }

    /// Takes the last records, once the program has ended. Its children may run on.
    pub fn finish(&mut self) {
        self.welcome();
        self.catch_up();
    }

    /// Ends the evidence where it stands, and then the program with all its descendants.
    pub fn kill(&mut self) {
        self.remember_descendants();
        self.run.ending = Some(Ending::KilledOnHang);
        self.processes.iter_mut().for_each(Followed::freeze);
        for other in self
            .silent_ranks
            .iter_mut()
            .chain(&mut self.bystanders.evidence)
        {
            if other.ended_ns.is_none() {
                (other.ended_ns, other.ending) = (Some(now_ns()), self.run.ending);
            }
        }
        self.program.kill_all();
    }

    /// A dump ends its process, whose children could then no longer be found to be killed.
    pub fn remember_descendants(&mut self) {
        self.program.remember_descendants(&self.running_pids());
    }

    /// The program and every living process that it has started, orphans too, oldest first.
    /// It reads all of `/proc`, which takes milliseconds.
    pub(crate) fn relatives(&self) -> Relatives {
        self.program.relatives(&self.running_pids())
    }

    fn running_pids(&self) -> Vec<u32> {
        let running = self.processes.iter().filter(|one| one.is_running());
        running.map(Followed::pid).collect()
    }
}

fn has_used(cpu_time: Duration) -> bool {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).is_ok_and(|used| used > cpu_time)
}
