//! What happens round each intercepted call.

use crate::ablation::Part;
use crate::callbacks::Wrapped;
use crate::frameworks::pytorch;
use crate::guard::Guard;
use crate::intercept::hooks::{Args, forward};
use crate::intercept::proc_address::{self, UNKNOWN_FUNCTIONS};
use crate::launch::LaunchTail;
use crate::process::Process;
use crate::progress::{capture, graphs, teardown};
use crate::side_stack::on_side_stack;
use crate::sys::{MILLISECOND, keeping_errno, now_ns};
use crate::thread::{self, Thread};
use crate::{devices, log_callbacks, operands, polls};
use cuwhy_ring::*;
use std::sync::atomic::Ordering::Relaxed;

/// A set-up call is kept when it takes this long.
const SLOW_NS: u64 = MILLISECOND / 10;

/// One call of the program's, on its way to the driver.
pub struct Call<'a> {
    pub index: usize,
    pub api: &'static Api,
    pub real: usize,
    pub args: &'a mut Args,
}

/// # Safety
/// `real` must be the driver's function for row `index`, and `args` the program's.
#[inline(always)]
pub unsafe fn dispatch(index: usize, real: usize, args: &mut Args) -> u32 {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(api) = APIS.get(index) else {
            return forward(real, args);
        };
        if api.kind == Kind::Lookup {
            return proc_address::look_up(real, args);
        }

        let is_wanted = (api.kind != Kind::Getter || crate::process::forked_after_init())
            && Part::Hooks.is_on();
        let Some(process) = is_wanted.then(|| Process::attach(Some(index))).flatten() else {
            return forward(real, args);
        };
        // Each branch has a `Call` of its own. A launch's then stays out of memory, and its row is a constant.
        let call = |args| Call {
            index,
            api,
            real,
            args,
        };
        let Some(loan) = thread::borrow(process) else {
            return nested(process, &call(args));
        };
        let result = match api.kind {
            Kind::Check | Kind::Getter => check(loan.thread, &mut call(args)),
            Kind::PrepareKernel | Kind::FindKernel if loan.thread.has_loaded(index, args) => {
                check(loan.thread, &mut call(args))
            }
            Kind::GraphEdit if loan.thread.repeats_edit(api, args) => {
                check(loan.thread, &mut call(args))
            }
            Kind::StreamPoll | Kind::EventPoll => polls::poll(loan.thread, &call(args)),
            _ => match &process.guard {
                None => record(loan.thread, &mut call(args), None),
                Some(guard) => record_with_guard(loan.thread, &mut call(args), guard),
            },
        };
        loan.hand_back();
        result
    }
}

/// Rows that frameworks call several times for each launch. None has operands, or over three arguments.
pub const FREQUENT_CHECKS: [ApiId; 4] = [
    pytorch::BEFORE_BACKWARD,
    ApiId::cuCtxSetCurrent,
    ApiId::cuCtxPushCurrent_v2,
    ApiId::cuCtxPopCurrent_v2,
];

/// Does for those what [`dispatch`] would, with less code. `None` leaves the call to that.
#[inline(always)]
pub fn frequent_check(index: usize, forward: impl FnOnce() -> u32) -> Option<u32> {
    #[cold]
    #[inline(never)]
    fn failed(thread: &mut Thread, index: usize, result: u32) {
        if let Some(api) = APIS.get(index) {
            let (real, args) = (0, &mut Args::default());
            keeping_errno(|| {
                thread.record_late_failure(
                    &Call {
                        index,
                        api,
                        real,
                        args,
                    },
                    result,
                )
            });
        }
    }
    if !Part::Hooks.is_on() {
        return Some(forward());
    }
    let loan = thread::borrow_if_started()?;
    if index == pytorch::BEFORE_BACKWARD as usize {
        loan.thread.note_backward();
    }
    let result = forward();
    if result != SUCCESS {
        failed(loan.thread, index, result);
    }
    loan.hand_back();
    Some(result)
}

#[cold]
#[inline(never)]
fn nested(process: &'static Process, call: &Call) -> u32 {
    let mut record = call.describe(process);
    let served = (process.guard.as_ref()).and_then(|guard| guard.serve(process, call, &mut record));
    served.unwrap_or_else(|| call.forward_guarded(process, &mut record))
}

impl Call<'_> {
    #[inline(always)]
    pub fn forward(&self) -> u32 {
        // SAFETY: a `Call` is only made from the program's own.
        unsafe { forward(self.real, self.args) }
    }

    /// Keeps our marks and queries away from calls that they would break, recorded or not.
    #[inline(always)]
    fn forward_guarded(&self, process: &'static Process, record: &mut CallRecord) -> u32 {
        match self.api.kind {
            Kind::Teardown => teardown::guard(process, self, record),
            Kind::CaptureBegin | Kind::CaptureEnd | Kind::EventWait => {
                capture::guard(process, self, record.stream)
            }
            Kind::GraphLaunch | Kind::GraphCopy | Kind::GraphEdit | Kind::GraphDestroy => {
                graphs::guard(process, self, record)
            }
            Kind::Work if graphs::is_upload(self) => graphs::guard(process, self, record),
            Kind::StreamDestroy => {
                keeping_errno(|| process.progress.close_stream(record.stream));
                self.forward()
            }
            _ => self.forward(),
        }
    }

    #[inline(always)]
    pub fn describe(&self, process: &Process) -> CallRecord {
        let (api, args) = (self.api, &*self.args);
        let exiting = process.exiting.load(Relaxed);
        let can_ask = process.initialized.load(Relaxed);
        // SAFETY: the arguments belong to this row.
        unsafe {
            CallRecord {
                api: self.index as u16,
                flags: if exiting { EXITING } else { 0 },
                context: if can_ask { process.driver.context() } else { 0 },
                stream: operands::stream(api, args),
                object: operands::input(api.object, args),
                source: operands::input(api.source, args),
                size: operands::input(api.size, args),
                ..CallRecord::default()
            }
        }
    }
}

#[inline(never)]
fn check(thread: &mut Thread, call: &mut Call) -> u32 {
    if call.index == pytorch::BEFORE_BACKWARD as usize {
        thread.note_backward();
    } else if call.index == ApiId::cuLogsRegisterCallback as usize {
        keeping_errno(|| log_callbacks::filter(call));
    } else if call.index == ApiId::cuLogsCurrent as usize {
        thread.process.kernels.log_is_read();
    }
    let result = call.forward();
    if result != SUCCESS && result != NOT_READY {
        keeping_errno(|| thread.record_late_failure(call, result));
    } else if call.index == ApiId::cuMemPoolSetAccess as usize
        && let Some(guard) = &thread.process.guard
    {
        guard.note_pool(&thread.process.driver, call);
    }
    result
}

/// A copy of its own, so that the usual one has none of the guard's code.
#[cold]
#[inline(never)]
fn record_with_guard(thread: &mut Thread, call: &mut Call, guard: &Guard) -> u32 {
    record(thread, call, Some(guard))
}

#[inline(always)]
fn record(thread: &mut Thread, call: &mut Call, guard: Option<&Guard>) -> u32 {
    let (process, kind, errno) = (thread.process, call.api.kind, thread.errno);
    let errno_before = errno.get();
    thread.end_poll_loop(NOT_READY);
    thread.writer.prefetch_long_record();
    let mut record = call.describe(process);
    if kind == Kind::Launch {
        thread.kernels.prefetch(record.object);
    }
    if !matches!(kind, Kind::EventCreate | Kind::EventDestroy) {
        record.site = thread.site(record.context, record.stream);
    }
    let kernel = thread.name_kernel_before(call, &mut record);
    let wrapped = if kind == Kind::HostFunction {
        Wrapped::around(process, call)
    } else {
        None
    };
    let wrapped = wrapped.inspect(|wrapped| record.object = wrapped.id());
    record.start_ns = now_ns();
    thread.publish(&record);
    if process.progress.timing && kind.queues_work() {
        thread.mark_start(&mut record);
    }
    errno.set(errno_before);

    let result = match guard.and_then(|guard| guard.serve(process, call, &mut record)) {
        Some(result) => result,
        None => call.forward_guarded(process, &mut record),
    };

    let errno_after = errno.get();
    record.result = result;
    finish(thread, call, &mut record, kernel, guard);
    if let Some(wrapped) = wrapped {
        wrapped.settle(&record);
    }
    errno.set(errno_after);
    result
}

#[inline(always)]
fn finish(
    thread: &mut Thread,
    call: &Call,
    record: &mut CallRecord,
    kernel: u64,
    guard: Option<&Guard>,
) {
    let (api, process) = (call.api, thread.process);
    let succeeded = record.result == SUCCESS;
    let mut tail = LaunchTail::empty();
    if succeeded {
        if !process.initialized.load(Relaxed) {
            process.initialized.store(true, Relaxed);
            on_side_stack(|| process.log.start(&process.driver));
            let unknown = UNKNOWN_FUNCTIONS.load(Relaxed);
            process
                .ring
                .shared()
                .unknown_functions
                .store(unknown, Relaxed);
        }
        // SAFETY: the call succeeded.
        unsafe {
            record.object = operands::output(api.object, call.args).unwrap_or(record.object);
            record.size = operands::output(api.size, call.args).unwrap_or(record.size);
        }
        match api.kind {
            Kind::FindKernel => {
                thread.learn_kernel(call, record);
                thread.kernels.note_loaded(call, record.context, process);
            }
            Kind::PrepareKernel => thread.kernels.note_loaded(call, record.context, process),
            Kind::Unload => process.kernels.doubt_all(),
            Kind::Teardown if record.flags & CONTEXT_ENDED != 0 => process.kernels.doubt_all(),
            Kind::ContextCreate => process.devices.context_made(thread, call, record),
            Kind::StreamDestroy | Kind::StreamSync => {}
            Kind::Setup if call.index == ApiId::cuMemGetInfo_v2 as usize => {
                devices::note_free_memory(thread, call, record.context);
            }
            _ if record.stream != 0 => thread.follow(api.kind, record),
            Kind::EventRecord | Kind::EventWait if api.name().starts_with("cuGreenCtx") => {
                // SAFETY: the driver has just accepted the handle.
                record.source = unsafe { process.driver.as_context(record.source) };
            }
            _ => {}
        }
    }
    if matches!(api.kind, Kind::Launch | Kind::GraphNode) {
        let known = succeeded.then(|| thread.launched_kernel(kernel)).flatten();
        let (id, parameters) = known.unwrap_or((record.object, &[]));
        record.object = id;
        tail.fill(
            call,
            if Part::Arguments.is_on() {
                parameters
            } else {
                &[]
            },
        );
    }
    if let Some(guard) = guard {
        guard.after(thread, call, record, tail.parts());
    }
    record.end_ns = now_ns().max(record.start_ns);
    if !succeeded {
        thread.describe_failure(api.kind, record, kernel);
    }
    if api.kind != Kind::Setup || !succeeded || record.end_ns - record.start_ns > SLOW_NS {
        if Part::Records.is_on() {
            let is_written = thread.writer.write(record.end_ns, record, &tail.parts());
            thread.writer.prefetch();
            if api.kind == Kind::GraphEdit && succeeded && is_written {
                thread.last_edit = thread.edit(api, call.args);
            }
        }
        if record.sequence != 0 && succeeded {
            thread.announce_mark();
        }
    }
    thread.publish_nothing();
}
