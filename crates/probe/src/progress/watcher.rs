//! The thread that queries marks, and sleeps while there are none.

use super::lane::Lane;
use crate::ablation::Part;
use crate::driver::RELAXED_CAPTURE_MODE;
use crate::process::Process;
use crate::sys::{self, MILLISECOND, lock, now_ns};
use core::ffi::c_void;
use cuwhy_ring::*;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::time::Duration;
use std::{mem, ptr};

/// Queries begin to fail about 2 ms after the GPU stops, and we must look in between.
const BEAT_NS: u64 = 900_000;
/// With many busy streams, or one old piece of work, a quick beat would settle nothing.
const SLOWEST_BEAT_NS: u64 = 10 * MILLISECOND;
const BEAT_PER_LANE_NS: u64 = 100_000;
/// Waking the watcher costs a launch a system call, so it stays up through short pauses.
const LINGER_NS: u64 = 50 * MILLISECOND;
/// Fixed, since the default follows `ulimit -s`, which may be tiny or take gigabytes.
const STACK_BYTES: usize = 2 << 20;

pub fn start(process: &'static Process) {
    extern "C" fn run(process: *mut c_void) -> *mut c_void {
        // SAFETY: the process state is never freed.
        let process = unsafe { &*process.cast::<Process>() };
        // SAFETY: neither takes a handle. Without this mode a query breaks others' captures.
        let relaxed = unsafe {
            libc::prctl(libc::PR_SET_NAME, c"cuwhy-watcher".as_ptr());
            process
                .driver
                .exchange_capture_mode(&mut { RELAXED_CAPTURE_MODE })
                == SUCCESS
        };
        if relaxed {
            let writer = Writer::new(process.ring, sys::tid());
            let mut watcher = Watcher {
                process,
                writer,
                lanes: Vec::new(),
                lanes_version: 0,
            };
            crate::log_callbacks::muted(|| watcher.watch());
        }
        ptr::null_mut()
    }
    extern "C" fn register(process: *mut c_void) -> *mut c_void {
        // SAFETY: as above.
        unsafe { &*process.cast::<Process>() }
            .progress
            .fences
            .register();
        ptr::null_mut()
    }
    if !spawn(run, process) {
        process.ring.shared().lacks_watcher.store(1, Relaxed);
    }
    spawn(register, process);
}

fn spawn(run: extern "C" fn(*mut c_void) -> *mut c_void, process: &'static Process) -> bool {
    // SAFETY: plain pthread calls. The thread starts with all signals blocked, so that the
    // program's own threads get them as before.
    unsafe {
        let (mut all, mut before, mut thread) = (mem::zeroed(), mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let mut sized = mem::zeroed();
        libc::pthread_attr_init(&mut sized);
        libc::pthread_attr_setstacksize(&mut sized, STACK_BYTES);
        let argument = ptr::from_ref(process).cast_mut().cast();
        // A program's thread-local variables live on each stack, and may not fit ours.
        let started = [&raw const sized, ptr::null()]
            .into_iter()
            .any(|attributes| libc::pthread_create(&mut thread, attributes, run, argument) == 0);
        if started {
            libc::pthread_detach(thread);
        }
        libc::pthread_attr_destroy(&mut sized);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        started
    }
}

struct Watched {
    lane: Arc<Lane>,
    /// The last mark whose end is in the ring.
    reported: u64,
    /// When the mark after it was last seen unfinished.
    unfinished_ns: u64,
    /// How many marks were unfinished at the last look.
    backlog: u64,
    gone: bool,
}

struct Watcher {
    process: &'static Process,
    writer: Writer,
    lanes: Vec<Watched>,
    lanes_version: u32,
}

impl Watcher {
    fn watch(&mut self) {
        let (progress, shared) = (&self.process.progress, &self.process.ring.shared().watcher);
        let mut moved_ns = now_ns();
        // Once a dump is armed, our queries could only get in its way.
        while !self.process.exiting.load(Acquire) && !crate::dump::arm_if_asked(self.process) {
            self.adopt_new_lanes();
            let began = now_ns();
            let mut lanes = mem::take(&mut self.lanes);
            // One lane's report ends the earlier work of all lanes on its stream. So those go first
            // that can say when theirs was still running.
            lanes.sort_by_key(|watched| watched.unfinished_ns == 0);
            let (mut busy_lanes, mut pending, mut behind) = (0, 0, false);
            for watched in &mut lanes {
                if watched.lane.pending() != 0 && self.look_at(watched) {
                    moved_ns = began;
                    progress.busy_ns.store(began, Release);
                }
                behind |= !self.report(watched);
                busy_lanes += u64::from(watched.lane.pending() != 0);
                pending += watched.lane.pending();
            }
            lanes.retain(|watched| !watched.gone);
            self.lanes = lanes;
            if !behind {
                shared.view_ns.store(began, Release);
            }
            if pending > 1 || began - moved_ns < LINGER_NS {
                let beat = (busy_lanes * BEAT_PER_LANE_NS).clamp(BEAT_NS, SLOWEST_BEAT_NS);
                std::thread::sleep(Duration::from_nanos(beat));
                while !Part::Watcher.is_on() && now_ns() < began + SLOWEST_BEAT_NS {
                    std::thread::sleep(Duration::from_nanos(beat));
                }
                continue;
            }
            shared.asleep.store(1, SeqCst);
            // With work pending, the sleep times out after 10 ms, so the fence is skipped.
            if pending == 0 {
                progress.fences.heavy();
            }
            let requested = self.process.ring.shared().requests.arm_dump.load(SeqCst) != 0;
            let unchanged = progress.lanes_version.load(SeqCst) == self.lanes_version
                && self
                    .lanes
                    .iter()
                    .map(|watched| watched.lane.pending())
                    .sum::<u64>()
                    == pending;
            if unchanged {
                let dozing = pending != 0 || behind || requested;
                sys::sleep_on(&shared.asleep, dozing.then_some(SLOWEST_BEAT_NS));
            }
            if shared.asleep.swap(0, SeqCst) == 0 {
                moved_ns = now_ns();
            }
        }
    }

    fn adopt_new_lanes(&mut self) {
        let progress = &self.process.progress;
        let version = progress.lanes_version.load(SeqCst);
        if mem::replace(&mut self.lanes_version, version) != version {
            // Lanes are only appended by others, and only removed by us.
            let all = lock(&progress.lanes);
            let new = all.iter().skip(self.lanes.len()).cloned();
            self.lanes.extend(new.map(|lane| Watched {
                lane,
                reported: 0,
                unfinished_ns: 0,
                backlog: 0,
                gone: false,
            }));
        }
    }

    /// Finds the lane's last finished mark. Returns whether it has moved.
    fn look_at(&mut self, watched: &mut Watched) -> bool {
        let lane = &*watched.lane;
        let before = lane.completed.load(Relaxed);
        let (mut newest, mut unfinished_ns) = (lane.announced.load(Acquire), 0);
        let looked = lane.using(&lane.querying, &self.process.progress.fences, || {
            // Marks end in order, and the backlog changes slowly: guess from the last one, and
            // stride outwards. Each query takes a lock that launches need.
            let (mut done, mut unfinished) = (before, newest + 1);
            let (mut next, mut stride) = (before + 1, 0);
            while done + 1 < unfinished {
                let asked_ns = now_ns();
                // SAFETY: the event is ours, and the lane is neither parked nor dead.
                match unsafe { self.process.driver.query_event(lane.event(next)) } {
                    SUCCESS => done = next,
                    NOT_READY => (unfinished, unfinished_ns) = (next, asked_ns),
                    result => {
                        self.fail(lane, result, asked_ns);
                        break;
                    }
                }
                // The first query finds cold caches, and outlasts a brief kernel. So it goes to the
                // oldest mark, and the second to the one that is likeliest to be running by then.
                if stride == 0 && done == next {
                    newest = lane.announced.load(Acquire);
                    next = (newest + 1)
                        .saturating_sub(watched.backlog.max(1))
                        .max(done + 1);
                    (unfinished, stride) = (newest + 1, 1);
                    continue;
                }
                let middle = done.midpoint(unfinished);
                next = if done == next {
                    (done + stride).min(middle)
                } else {
                    unfinished.saturating_sub(stride).max(middle)
                };
                stride = (stride * 2).min(super::lane::LANE_MARKS);
            }
            if self.process.progress.timing && !lane.dead.load(Relaxed) {
                (before + 1..=done).for_each(|mark| self.report_timing(lane, mark));
            }
            Some(done)
        });
        let Some(done) = looked else { return false };
        lane.completed.store(done, Release);
        watched.backlog = newest - done;
        // While a full ring holds a report back, the first unreported mark is long finished.
        if self.report(watched) && unfinished_ns != 0 {
            watched.unfinished_ns = unfinished_ns;
        }
        done != before
    }

    fn fail(&mut self, lane: &Lane, result: u32, asked_ns: u64) {
        let view_ns = self.process.ring.shared().watcher.view_ns.load(Relaxed);
        self.writer.write(
            now_ns(),
            &FaultRecord {
                view_ns,
                asked_ns,
                lane: lane.id,
                result,
            },
            &[],
        );
        lane.kill();
    }

    fn report_timing(&mut self, lane: &Lane, mark: u64) {
        let (mut elapsed_ms, driver) = (0.0, &self.process.driver);
        if mark > 1
// SAFETY: both marks have finished, and neither event is recycled yet.
            && unsafe { driver.elapsed_ms(&mut elapsed_ms, lane.event(mark - 1), lane.event(mark)) }
                == SUCCESS
        {
            let elapsed_ns = (f64::from(elapsed_ms) * 1e6) as u64;
            let record = TimingRecord {
                sequence: mark,
                elapsed_ns,
                lane: lane.id.into(),
            };
            self.writer.write(now_ns(), &record, &[]);
        }
    }

    /// Tells the supervisor what is new. Returns false when the ring was full.
    fn report(&mut self, watched: &mut Watched) -> bool {
        let lane = &watched.lane;
        let completed = lane.completed.load(Relaxed);
        let finished = lane.closed.load(Acquire) && lane.pending() == 0;
        if watched.gone || (completed == watched.reported && !finished) {
            return true;
        }
        let (unfinished_ns, closed) = (watched.unfinished_ns, finished.into());
        let record = ProgressRecord {
            completed,
            unfinished_ns,
            lane: lane.id,
            closed,
        };
        if !self.writer.write(now_ns(), &record, &[]) {
            return false;
        }
        (watched.reported, watched.unfinished_ns) = (completed, 0);
        if finished {
            watched.gone = true;
            self.retire(lane);
        }
        true
    }

    fn retire(&self, lane: &Arc<Lane>) {
        let progress = &self.process.progress;
        // A call that raced with the closing of its stream may still be marking.
        let was_free = lane.parked.fetch_add(1, SeqCst) == 0;
        progress.fences.heavy();
        let unused = was_free && !lane.marking.load(SeqCst);
        let mut events = lock(&progress.events);
        if let (true, false, Some((_, spare))) = (
            unused,
            lane.dead.load(Acquire),
            events.get_mut(&lane.context),
        ) {
            let held = lane.recycled.load(Acquire) + 1..=lane.recorded.load(Acquire);
            spare.extend(held.map(|mark| lane.event(mark)));
        }
        drop(events);
        lock(&progress.lanes).retain(|other| !Arc::ptr_eq(other, lane));
    }
}
