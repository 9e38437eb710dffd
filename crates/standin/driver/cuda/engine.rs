//! The GPU: runs each stream's operations in order, in real time.
//!
//! Whoever waits or queries drives it, and so does a thread of its own.

use crate::call::{Driver, lock};
use crate::contexts::Fault;
use crate::copies::Transfer;
use crate::errors::{ASSERT, ECC_UNCORRECTABLE, ILLEGAL_ADDRESS, LAUNCH_TIMEOUT};
use crate::machine::{MILLISECOND, gpus, now};
use crate::streams::Position;
use crate::table::Handle;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Condvar, OnceLock};
use std::time::Duration;

/// Every planted hang ends by itself.
const GIVE_UP_NS: u64 = 25_000 * MILLISECOND;
/// From the GPU stopping to the error reaching the host.
const FAULT_DELAY_NS: u64 = 150 * MILLISECOND;
/// Load is promised this far ahead, so that it holds while the host is short of processors.
const LOAD_LEASE_NS: u64 = 400 * MILLISECOND;
const TICK_NS: u64 = MILLISECOND;

pub type HostFunction = Arc<dyn Fn() + Send + Sync>;

#[derive(Clone)]
pub enum Op {
    /// Nanoseconds with the GPU under load.
    Run(u64),
    /// Nanoseconds with no load.
    Idle(u64),
    /// Under load until the word at this address is not 0.
    Spin(u64),
    /// Under load until the function at this address, called with the address, returns true.
    Poll(u64),
    Touch(u64),
    Add(u64),
    /// Writes 0 to the byte at this address.
    Clear(u64),
    Write(u64, u32),
    /// The probe's kernel inside graphs, with its slot and position.
    Mark(u64, u64),
    WaitValue {
        address: u64,
        value: u32,
        comparison: u32,
    },
    Fault(i32),
    Xid(u64),
    Copy(Arc<Transfer>),
    Fill {
        address: u64,
        pattern: Vec<u8>,
        count: u64,
    },
    Free(u64),
    Host(HostFunction),
    /// A host function has been handed to its thread, which removes this when it returns.
    InHost,
    After(Position),
    Stamp(Handle),
    /// Gives a place in the launch queue back.
    LaunchEnd,
}

enum Progress {
    DoneAt(u64),
    LookAgainAt(u64),
}

static WORK_QUEUED: Condvar = Condvar::new();
static HOST_FUNCTIONS: OnceLock<Sender<(HostFunction, Position)>> = OnceLock::new();

pub fn start() {
    let (sender, receiver) = channel();
    HOST_FUNCTIONS.get_or_init(|| sender);
    spawn_without_signals("cuda-callbacks", move || {
        for (function, position) in receiver {
            function();
            lock().host_function_returned(position);
        }
    });
    spawn_without_signals("cuda-engine", || {
        loop {
            let waited = WORK_QUEUED.wait_while(lock(), |driver| driver.busy.is_empty());
            waited.expect("a panic aborts").advance();
            std::thread::sleep(Duration::from_nanos(TICK_NS));
        }
    });
}

pub fn wake() {
    WORK_QUEUED.notify_one();
}

fn spawn_without_signals(name: &str, body: impl FnOnce() + Send + 'static) {
    unsafe extern "C" {
        safe fn pthread_sigmask(how: i32, new: &[u64; 16], old: &mut [u64; 16]) -> i32;
    }
    const SET_MASK: i32 = 2;
    let mut mask = [0; 16];
    pthread_sigmask(SET_MASK, &[u64::MAX; 16], &mut mask);
    let thread = std::thread::Builder::new().name(name.into()).spawn(body);
    pthread_sigmask(SET_MASK, &mask, &mut [0; 16]);
    thread.expect("stand-in: cannot start a thread");
}

fn word(address: u64) -> &'static AtomicU32 {
    // SAFETY: scripts and stream operations name aligned words that outlive the work.
    unsafe { AtomicU32::from_ptr(address as *mut u32) }
}

fn poll(address: u64) -> bool {
    // SAFETY: a script polls only a record that begins with such a function and outlives the work.
    let function = unsafe { *(address as *const extern "C" fn(u64) -> bool) };
    function(address)
}

fn compares(found: u32, value: u32, comparison: u32) -> bool {
    match comparison & 3 {
        0 => found.wrapping_sub(value) as i32 >= 0,
        1 => found == value,
        2 => found & value != 0,
        _ => !(found | value) != 0,
    }
}

impl Driver {
    /// Does all that is due, and returns how many nanoseconds may pass before the next look.
    pub fn advance(&mut self) -> u64 {
        if self.busy.is_empty() {
            return TICK_NS;
        }
        let now = now();
        let mut next = now + TICK_NS;
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for index in 0..self.busy.len() {
                let stream = self.busy[index];
                while let Some(progress) = self.step(stream, now) {
                    match progress {
                        Progress::DoneAt(time) => self.streams[stream].finish_oldest(time),
                        Progress::LookAgainAt(time) => {
                            next = next.min(time);
                            break;
                        }
                    }
                    moved = true;
                }
            }
        }
        self.retire_idle_streams();
        next.saturating_sub(now)
    }

    fn retire_idle_streams(&mut self) {
        let streams = &mut self.streams;
        self.busy.retain(|&stream| {
            let idle = streams[stream].ops.is_empty();
            if idle && streams[stream].destroyed {
                streams.remove(stream);
            }
            !idle
        });
    }

    /// Tries the stream's oldest operation. Nothing means that it has none, or must wait.
    fn step(&mut self, handle: Handle, now: u64) -> Option<Progress> {
        let stream = &self.streams[handle];
        let (op, context) = (stream.ops.front()?.clone(), stream.context);
        let device = self.contexts[context].device;
        let gpu = &gpus()[device];
        if self.contexts[context].fault.is_some() || gpu.is_frozen() {
            return None;
        }
        let began = stream.oldest_began.max(gpu.frozen_until.get()).min(now);
        let gave_up = now > began + GIVE_UP_NS;
        let after = |nanoseconds: u64| match began + nanoseconds.min(GIVE_UP_NS) {
            end if end <= now => Progress::DoneAt(end),
            end => Progress::LookAgainAt(end),
        };
        let when = |ready: bool| ready.then_some(Progress::DoneAt(now));
        if let Op::Run(_) | Op::Spin(_) | Op::Poll(_) = op {
            let end = match op {
                Op::Run(length) => (began + length).min(now + LOAD_LEASE_NS),
                _ => now + LOAD_LEASE_NS,
            };
            let busy_at = &self.clients[device]?.busy_at;
            busy_at.set(end.max(busy_at.get()));
            let limit = gpu.watchdog_ns.get();
            let too_long = !matches!(op, Op::Run(length) if length <= limit);
            if limit != 0 && too_long && now > began + limit {
                return self.fault(context, LAUNCH_TIMEOUT, now);
            }
        }
        match op {
            Op::Run(length) | Op::Idle(length) => return Some(after(length)),
            Op::Spin(address) => return when(word(address).load(SeqCst) != 0 || gave_up),
            Op::Poll(address) => return when(poll(address) || gave_up),
            Op::WaitValue {
                address,
                value,
                comparison,
            } => return when(compares(word(address).load(SeqCst), value, comparison) || gave_up),
            Op::After(position) => return when(self.reached(position)),
            Op::Touch(address) if !self.can_reach(context, address) => {
                crate::kernel_module::faulted_at(address);
                return self.fault(context, ILLEGAL_ADDRESS, now);
            }
            Op::Fault(code) if code != 0 => return self.fault(context, code, now),
            Op::Host(function) => {
                let stream = &mut self.streams[handle];
                stream.ops[0] = Op::InHost;
                let job = (function, stream.position(handle, stream.finished + 1));
                HOST_FUNCTIONS.get()?.send(job).ok()?;
                return None;
            }
            Op::InHost => return None,
            Op::Add(address) => _ = word(address).fetch_add(1, SeqCst),
            Op::Clear(address) => crate::copies::fill(address, &[0], 1),
            Op::Write(address, value) => word(address).store(value, SeqCst),
            Op::Mark(slot, position) => self.mark(slot, position, began),
            Op::Xid(xid) => gpu.raise_xid(xid),
            Op::Copy(transfer) => transfer.run(),
            Op::Fill {
                address,
                pattern,
                count,
            } => crate::copies::fill(address, &pattern, count),
            Op::Free(address) => self.release(address),
            Op::Stamp(event) => {
                if let Some(event) = self.events.get_mut(event) {
                    event.stamp = began;
                }
            }
            Op::LaunchEnd => self.streams[handle].queued_launches -= 1,
            Op::Touch(_) | Op::Fault(_) => {}
        }
        Some(Progress::DoneAt(began))
    }

    /// Does what `mark.ptx` does.
    fn mark(&mut self, slot: u64, position: u64, now: u64) {
        // SAFETY: the slots are aligned, and stay mapped.
        let [at, duration] = unsafe { &*(slot as *const [AtomicU64; 2]) };
        at.store(position, SeqCst);
        if (position >> 16) as u16 == 1 {
            duration.store((now - self.replays_began[&slot]).max(1), SeqCst);
        } else if position as u16 == 1 {
            self.replays_began.insert(slot, now);
        }
    }

    /// Stops the whole context. The host learns of it later.
    fn fault(&mut self, context: Handle, code: i32, now: u64) -> Option<Progress> {
        let context = &mut self.contexts[context];
        let published_at = now + FAULT_DELAY_NS;
        context.fault = Some(Fault { code, published_at });
        gpus()[context.device].raise_xid(match code {
            ILLEGAL_ADDRESS => 31,
            LAUNCH_TIMEOUT => 8,
            ASSERT => 43,
            ECC_UNCORRECTABLE => 48,
            crate::errors::NVLINK_UNCORRECTABLE => 74,
            _ => 13,
        });
        None
    }

    fn host_function_returned(&mut self, position: Position) {
        if !self.reached(position) {
            self.streams[position.stream].finish_oldest(now());
            self.advance();
        }
    }
}
