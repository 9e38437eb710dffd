//! Samples the host's stack while a GPU idles in the loop, for the profile.

use super::Supervisor;
use crate::Session;
use cuwhy_recording::{MILLISECOND, SECOND};
use cuwhy_watch::now_ns;

/// A shorter gap between calls would be over before the stack is read.
const SHORTEST_GAP_NS: u64 = 300_000;
/// The time between samples grows by this with each one. So there are about 90 in the first four
/// seconds, and 2,700 in an hour.
const SLOWING_NS: u64 = MILLISECOND;
/// Sampling takes at most one part in this many of the supervisor's time.
const REST_FACTOR: u64 = 10;

#[derive(Default)]
pub(super) struct IdleNotes {
    samples: u64,
    due_ns: u64,
}

impl Supervisor {
    pub(super) fn watch_for_idling(&mut self, session: &mut Session, index: usize) {
        // The processes of a run share the supervisor's time.
        let sharers = session.processes.iter().filter(|one| one.is_running());
        let sharers = sharers.count() as u64;
        let followed = &mut session.processes[index];
        let notes = &mut self.notes.entry(followed.serial).or_default().idle;
        let began_ns = now_ns();
        if began_ns < notes.due_ns || !followed.observer.rhythms.has_loop() {
            return;
        }
        let Some((device, thread, called_ns)) = followed.observer.accounts.last_fed() else {
            return;
        };
        // A longer silence is a hang's business, or a program at rest.
        let gap_ns = followed.read_until_ns().saturating_sub(called_ns);
        if !(SHORTEST_GAP_NS..self.settings.hang_after_ns / 2).contains(&gap_ns)
            || !followed.is_running()
        {
            return;
        }
        // The switch of `bench/parts.py`.
        if cfg!(feature = "ablation") && std::path::Path::new("without-sampling").exists() {
            return;
        }
        let mut waits = followed.waits();
        waits.retain(|wait| wait.goes_on_at(began_ns));
        let is_busy = followed.has_unfinished_work() || !waits.is_empty();
        // JAX waits for a host function, in no call of the driver's, so only a stack shows that.
        let may_wait_unseen = !waits.is_empty() && waits.iter().all(|wait| wait.is_callback());
        if is_busy && !may_wait_unseen {
            return;
        }
        // What a profile's sample lacks is no gap in a finding's evidence.
        let missing = std::mem::take(&mut followed.missing);
        let mut look = followed.sample(&[thread]);
        // A framework's own thread, such as autograd's, has no Python stack and only rests.
        if !followed.runs_python(&look) && thread != followed.pid() {
            let main = followed.sample(&[followed.pid()]);
            if followed.runs_python(&main) {
                look = main;
            }
        }
        if let Some(stack) = look.threads.first().filter(|stack| !stack.is_stopped) {
            (followed.observer.accounts).add_sample(device, (look.at_ns, now_ns()), stack, is_busy);
            if !(stack.on_cpu || is_busy)
                && followed.runs_python(&look)
                && let Some(worker) = followed.sample_child(stack.thread)
            {
                followed.observer.accounts.add_worker_sample(&worker);
            }
        }
        followed.missing = missing;
        notes.samples += 1;
        // The first sample reads the program's symbols, and says nothing of later ones' cost.
        let rest_ns = (REST_FACTOR * (now_ns() - began_ns)).min(SECOND / 4) * sharers;
        notes.due_ns = now_ns() + rest_ns.max(notes.samples * SLOWING_NS);
    }
}
