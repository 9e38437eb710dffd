//! The thread that keeps a worker's deadlines. It never enters the driver, so it cannot stick there.

use std::sync::PoisonError;
use std::time::{Duration, Instant};

use super::ticket::Ticket;
use super::worker::{State, Worker};
use crate::sync::lock;
use crate::{DeviceInfo, Error, ErrorKind};

const TICK: Duration = Duration::from_millis(4);
/// A longer tick means that the whole process was stopped, which is not the job's doing.
const LONGEST_TICK: Duration = Duration::from_millis(250);
/// Waking the watchdog costs a job some microseconds, so it stays up between a loop's rounds.
const SLEEP_AFTER: Duration = Duration::from_secs(1);

pub(crate) fn watch(worker: &Worker, device: &DeviceInfo) {
    let mut seen = worker.progress();
    let mut still_for = Duration::ZERO;
    let mut last_tick = Instant::now();
    loop {
        std::thread::sleep(TICK);
        let now = Instant::now();
        still_for += (now - std::mem::replace(&mut last_tick, now)).min(LONGEST_TICK);

        let mut state = lock(&worker.state);
        if std::mem::replace(&mut seen, worker.progress()) != seen || state.waits_for_job {
            still_for = Duration::ZERO;
        }
        match state.running.last().cloned() {
            Some(job) if still_for >= job.deadline && !worker.is_late() => {
                let miss = describe_miss(worker, &job).on_device(device);
                let refusal = miss
                    .clone()
                    .with_kind(ErrorKind::Busy)
                    .reworded(|why| format!("{why}; the device takes no work until that job ends"));
                job.note_miss(miss);
                worker.set_refusal(&mut state, Some(refusal.clone()));
                let victims = state.tickets();
                drop(state);
                for victim in victims {
                    victim.finish(Err(refusal.clone()));
                }
            }
            Some(_) if !still_for.is_zero() => worker.nudge(),
            None if state.closing && state.queue.is_empty() => return,
            None if still_for >= SLEEP_AFTER => {
                state.watchdog_sleeps = true;
                let idle = |state: &mut State| state.watchdog_sleeps && !state.closing;
                let woken = worker.wake_watchdog.wait_while(state, idle);
                drop(woken.unwrap_or_else(PoisonError::into_inner));
            }
            _ => {}
        }
    }
}

fn describe_miss(worker: &Worker, job: &Ticket) -> Error {
    let (unfinished, inside) = (worker.unfinished(), worker.inside());
    let doing = match (unfinished.first(), &inside) {
        (Some(oldest), Some(call)) => {
            format!("{oldest} has not been seen to end, and {call} has not returned")
        }
        (Some(oldest), None) => format!("{oldest} has not been seen to end"),
        (None, Some(call)) => format!("{call} has not returned"),
        (None, None) => "nothing is queued on the device, and the job has not returned".into(),
    };
    let message = format!("no progress for {:?}: {doing}", job.deadline);
    let error = job.describe(Error::new(ErrorKind::Deadline, message));
    let labels = unfinished.iter().chain(&inside);
    labels.fold(error, |error, label| label.blame(error))
}
