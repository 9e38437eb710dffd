//! One process in its run, and how long its waits may last.

use super::signals::{NOTICE_LAG_NS, SIGINT, SIGQUIT, SIGTERM};
use cuwhy_recording::{Ending, MILLISECOND, Process, Recording, Run, SECOND};

/// When the user ends the run, a wait this long is worth explaining. Few people are quicker.
const INTERRUPTED_NS: u64 = 400 * MILLISECOND;

/// The driver's work on a dump shows many times a second.
const DUMPER_PAUSE_NS: u64 = 5 * SECOND;
/// A dump of a full H100 takes 7 s. One that takes this long is a hang after all.
const LONGEST_DUMP_NS: u64 = 120 * SECOND;

/// A process's place among all those of a job. Pids can repeat between nodes.
pub type ProcessId = usize;

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub id: ProcessId,
    /// Which of the job's recordings holds it.
    pub recording: usize,
    pub run: &'a Run,
    pub process: &'a Process,
}

impl<'a> Scene<'a> {
    pub fn alone(run: &'a Run, process: &'a Process) -> Scene<'a> {
        Scene {
            id: 0,
            recording: 0,
            run,
            process,
        }
    }

    /// In the order of their ids.
    pub fn all(recordings: &'a [Recording]) -> Vec<Scene<'a>> {
        let mut scenes = Vec::new();
        for (recording, Recording { run, processes }) in recordings.iter().enumerate() {
            for process in processes {
                scenes.push(Scene {
                    id: scenes.len(),
                    recording,
                    run,
                    process,
                });
            }
        }
        scenes
    }

    pub fn run_failed(&self) -> bool {
        self.run
            .ending
            .is_some_and(|ending| ending != Ending::Exited(0))
    }

    /// Whether the user asked it to end during its present waits.
    pub fn was_interrupted(&self) -> bool {
        let by_signal = matches!(
            self.run.ending,
            Some(Ending::Signaled(SIGINT | SIGQUIT | SIGTERM))
        );
        let pending = &self.process.pending;
        let oldest_ns = pending.waits.iter().map(|wait| wait.call.start_ns).min();
        let since_ns = oldest_ns.unwrap_or(pending.last_call_ns);
        by_signal || (self.run.interrupted_ns).is_some_and(|at_ns| since_ns < at_ns)
    }

    /// Whether a fault's dump explains a wait that began then. The driver gathers a dump for seconds
    /// before it opens the file, and meanwhile the kernel seems to run.
    pub fn is_held_by_dump(&self, since_ns: u64) -> bool {
        let (process, now_ns) = (self.process, self.process.pending.at_ns);
        let is_armed = (process.settings.get("CUDA_ENABLE_COREDUMP_ON_EXCEPTION"))
            .is_some_and(|value| value != "0");
        let is_gathering = process.fault_address.is_some()
            || (process.dumper_busy_ns)
                .is_some_and(|at_ns| now_ns.saturating_sub(at_ns) < DUMPER_PAUSE_NS);
        let mut dumped = process.dump.iter().flat_map(|dump| &dump.devices);
        dumped.any(|device| device.fault.is_some())
            || (is_armed && is_gathering && now_ns.saturating_sub(since_ns) < LONGEST_DUMP_NS)
    }

    /// After this long, a wait is overdue.
    pub fn patience_ns(&self) -> u64 {
        let asked_ns = self.run.settings.hang_after_ns;
        if self.was_interrupted() {
            asked_ns.min(INTERRUPTED_NS)
        } else {
            asked_ns
        }
    }

    /// How much of a wait is known to have come before the user asked the run to end. The rest
    /// proves little, since ranks obey at different moments.
    pub fn before_interruption_ns(&self, since_ns: u64, lasted_ns: u64) -> u64 {
        let Some(asked_ns) = self.run.interrupted_ns.filter(|_| self.was_interrupted()) else {
            return lasted_ns;
        };
        let known_ns = asked_ns.min(self.last_alive_ns());
        known_ns.saturating_sub(since_ns).min(lasted_ns)
    }

    /// A process that is killed in a call seems to stay in it until its end is noticed.
    fn last_alive_ns(&self) -> u64 {
        let process = self.process;
        let look_ns = process.look.as_ref().map_or(0, |look| look.at_ns);
        process.ended_ns.map_or(u64::MAX, |ended_ns| {
            let seen_ns = process.pending.view_ns.max(look_ns);
            seen_ns.max(ended_ns.saturating_sub(NOTICE_LAG_NS))
        })
    }

    pub fn is_overdue(&self, since_ns: u64, lasted_ns: u64) -> bool {
        lasted_ns >= self.run.settings.hang_after_ns
            || self.before_interruption_ns(since_ns, lasted_ns) >= self.patience_ns()
    }

    /// When the latest stop of the program or the supervisor ended, or 0. No wait counts from earlier.
    pub fn resumed_ns(&self) -> u64 {
        let resumptions = self.run.machine.stops.iter().map(|&(_, to_ns)| to_ns);
        let past = resumptions.filter(|&ns| ns <= self.process.pending.at_ns);
        past.max().unwrap_or(0)
    }
}
