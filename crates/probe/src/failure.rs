//! What is kept about a failed call, beyond its result.

use crate::call::Call;
use crate::driver::{Driver, ask};
use crate::log_callbacks::muted;
use crate::side_stack::on_side_stack;
use crate::sys::{self, now_ns};
use crate::thread::Thread;
use cuwhy_ring::{CallRecord, FailureRecord, Kind, SUCCESS, is_fault};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::*};

/// The size that the driver documents for its whole log.
const LOG_BYTES: usize = 25_600;
const KEPT_BYTES: usize = 2000;
/// A program that fails in a loop is not slowed for ever.
const MAX_EXPLAINED: u32 = 10_000;
const DEINITIALIZED: u32 = 4;
const REJECTED_SHAPE: [u32; 4] = [1, 701, 720, 912];

#[derive(Default)]
pub struct DriverLog {
    position: Mutex<Option<u32>>,
    explained: AtomicU32,
}

impl DriverLog {
    pub fn start(&self, driver: &Driver) {
        if let Ok(mut position) = self.position.try_lock() {
            // SAFETY: takes no handle.
            *position = ask(|position| unsafe { driver.log_position(position, 0) });
        }
    }

    /// The end of what the driver has logged since it was last asked.
    fn news(&self, driver: &Driver) -> Option<Vec<u8>> {
        let mut position = self.position.try_lock().ok()?;
        let position = position.as_mut()?;
        let (mut text, mut bytes) = (vec![0; LOG_BYTES], LOG_BYTES);
        // SAFETY: the buffer has the size that is stated.
        let result = unsafe { driver.read_log(position, text.as_mut_ptr(), &mut bytes, 0) };
        let text = sys::before_nul(text.get(..bytes).filter(|_| result == SUCCESS)?);
        Some(text.get(text.len().saturating_sub(KEPT_BYTES)..)?.to_vec())
    }
}

impl Thread {
    /// For the calls that are only looked at once they have failed.
    #[cold]
    #[inline(never)]
    pub fn record_late_failure(&mut self, call: &Call, result: u32) {
        let now = now_ns();
        let described = call.describe(self.process);
        let mut record = CallRecord {
            start_ns: now,
            end_ns: now,
            result,
            ..described
        };
        let kernel = self.name_kernel_before(call, &mut record);
        self.describe_failure(call.api.kind, &mut record, kernel);
        self.writer.write(now, &record, &[]);
    }

    #[cold]
    #[inline(never)]
    pub fn describe_failure(&mut self, kind: Kind, record: &mut CallRecord, kernel: u64) {
        let process = self.process;
        if record.site == 0 {
            record.site = self.site(record.context, record.stream);
        }
        // The call that then succeeds in its place shows that the program has handled the failure.
        self.kernels.forget_loaded();
        self.last_edit = None;
        self.note_if_in_callback(record.api.into(), record.result);
        if is_fault(record.result) {
            record.sequence = process.ring.shared().watcher.view_ns.load(Acquire);
        }
        if record.result == DEINITIALIZED || process.log.explained.load(Relaxed) >= MAX_EXPLAINED {
            return;
        }
        process.log.explained.fetch_add(1, Relaxed);
        on_side_stack(|| muted(|| self.explain_failure(kind, record, kernel)));
    }

    fn explain_failure(&mut self, kind: Kind, record: &CallRecord, kernel: u64) {
        let process = self.process;
        let log = process.log.news(&process.driver).unwrap_or_default();
        let rejected = kind == Kind::Launch && REJECTED_SHAPE.contains(&record.result);
        let limits = rejected.then(|| self.kernel_limits(kernel)).flatten();
        let explanation = FailureRecord {
            kernel_context: self.kernel_context(kernel),
            ..limits.unwrap_or_default()
        };
        self.writer.write(record.end_ns, &explanation, &[&log]);
    }
}
