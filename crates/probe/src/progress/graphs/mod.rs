//! Marks inside graphs, which tell between which kernels a replay faulted or hangs.
//!
//! The program's graph and executable graph are never touched, so all that it asks of them or does
//! to them goes as without us. Beside them we make a *twin* with marks, and launch that instead.
//! Once the program edits its executable graph, the twin is out of date, and the original runs.

pub mod edits;
mod line;
mod marker;
mod replays;
mod twin;

use crate::ablation::Part;
use crate::call::Call;
use crate::driver::{ask, privately};
use crate::log_callbacks::muted;
use crate::process::Process;
use crate::sys::{self, MILLISECOND, keeping_errno, lock, now_ns};
use cuwhy_ring::{
    ApiId, CallRecord, GapRecord, Kind, PER_THREAD_STREAM, REPLAY_SLOTS, SUCCESS, Writer, is_fault,
};
use line::Line;
use marker::Marker;
use replays::{MOST_MARKS, Replays, Runner};
use rustc_hash::FxHashMap;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};
use std::sync::{Arc, Mutex};
use twin::{Graph, Template, USE_NODE_PRIORITY};

/// Older drivers can't tell all that makes a graph unfit. Newer ones may edit a graph by a call that we don't see.
const DRIVERS: std::ops::Range<u32> = 12040..13060;
/// With any flag but these, for freeing, uploading and priorities, a graph gets no twin.
const HARMLESS_FLAGS: u64 = 1 | 2 | USE_NODE_PRIORITY;
/// Twins take the GPU's memory, so there are none past this many nodes, or with less memory free.
const MAX_NODES: usize = 32_768;
const MIN_FREE_BYTES: u64 = 1 << 30;
/// Making twins may take this long, and then 1% of the process's time.
const ALLOWANCE_NS: u64 = 500 * MILLISECOND;
/// The watcher sees within this time that finished work has finished.
const IDLE_WITHIN_NS: u64 = 20 * MILLISECOND;
const NOTICEABLE_NS: u64 = 10 * MILLISECOND;
/// The errors about a capture.
const CAPTURE_ERRORS: std::ops::RangeInclusive<u32> = 900..=908;

/// An executable graph of the program's that has, or had, a twin.
struct Marked {
    context: u64,
    nodes: usize,
    /// Held across our own calls, which may block. So each graph has its own lock.
    replays: Mutex<Replays>,
}

pub struct Graphs {
    by_executable: Mutex<FxHashMap<u64, Arc<Marked>>>,
    /// By context. `None` where it could not be loaded.
    markers: Mutex<FxHashMap<u64, Option<Marker>>>,
    made: AtomicUsize,
    /// Counts the calls that instantiate, update or clone a graph.
    copies: AtomicU64,
    has_awaited_idleness: AtomicBool,
    began_ns: u64,
    spent_ns: AtomicU64,
}

#[inline]
pub fn is_upload(call: &Call) -> bool {
    [ApiId::cuGraphUpload, ApiId::cuGraphUpload_ptsz]
        .map(|api| api as usize)
        .contains(&call.index)
}

/// Makes a call that instantiates, edits, uploads, launches or destroys a graph.
#[inline(never)]
pub fn guard(process: &'static Process, call: &Call, record: &CallRecord) -> u32 {
    let graphs = &process.graphs;
    if call.api.kind == Kind::GraphLaunch {
        return graphs.launch(process, call, record);
    }
    if call.api.kind == Kind::GraphDestroy {
        let gone = ManuallyDrop::new(lock(&graphs.by_executable).remove(&record.object));
        let result = call.forward();
        if gone.is_some() && (result == SUCCESS || is_fault(result)) {
            privately(&process.driver, || drop(ManuallyDrop::into_inner(gone)));
        }
        return result;
    }
    if call.api.kind == Kind::GraphCopy {
        graphs.copies.fetch_add(1, Relaxed);
    }
    if call.api.kind == Kind::Work {
        keeping_errno(|| graphs.upload(process, call.args[0] as u64, record.stream));
    } else {
        graphs.unmark(process, record.object);
    }
    let result = call.forward();
    if result == SUCCESS && call.api.symbol.starts_with("cuGraphInstantiate") {
        privately(&process.driver, || {
            graphs.instantiated(process, call, record)
        });
    }
    result
}

/// # Safety
/// The call must be an instantiation that has succeeded.
unsafe fn flags_of(call: &Call) -> u64 {
    match call.api.name() {
        "cuGraphInstantiateWithFlags" => call.args[2] as u64,
        // SAFETY: they come first in `CUDA_GRAPH_INSTANTIATE_PARAMS`.
        "cuGraphInstantiateWithParams" if call.args[2] != 0 => unsafe { sys::read(call.args[2]) },
        _ => 0,
    }
}

impl Graphs {
    pub fn new() -> Graphs {
        Graphs {
            by_executable: Mutex::default(),
            markers: Mutex::default(),
            made: AtomicUsize::new(0),
            copies: AtomicU64::new(0),
            has_awaited_idleness: AtomicBool::new(false),
            began_ns: now_ns(),
            spent_ns: AtomicU64::new(0),
        }
    }

    /// What we had in the context has ended with it, and must not be destroyed again.
    pub fn context_ended(&self, context: u64) {
        lock(&self.markers).remove(&context);
        let mut all = lock(&self.by_executable);
        let ended = all.extract_if(|_, marked| marked.context == context);
        ended.for_each(std::mem::forget);
    }

    fn get(&self, executable: u64) -> Option<Arc<Marked>> {
        lock(&self.by_executable).get(&executable).cloned()
    }

    fn unmark(&self, process: &Process, executable: u64) {
        if let Some(marked) = self.get(executable) {
            lock(&marked.replays).unmark(process);
        }
    }

    fn upload(&self, process: &Process, executable: u64, stream: u64) {
        let captures = &process.progress.captures;
        if let Some(marked) = self.get(executable)
            && captures.graph_of(&process.driver, stream).is_none()
        {
            lock(&marked.replays).upload(process, stream);
        }
    }

    fn if_time_allows<T>(&self, work: impl FnOnce() -> Option<T>) -> Option<T> {
        let began = now_ns();
        (self.spent_ns.load(Relaxed) < ALLOWANCE_NS + (began - self.began_ns) / 100)
            .then_some(())?;
        let result = work();
        self.spent_ns.fetch_add(now_ns() - began, Relaxed);
        result
    }

    fn instantiated(&self, process: &'static Process, call: &Call, record: &CallRecord) {
        // SAFETY: the driver has just written the handle, and read the flags.
        let (original, flags) = unsafe { (sys::read(call.args[0]), flags_of(call)) };
        // The handle may have meant another graph, which ended with its context.
        std::mem::forget(lock(&self.by_executable).remove(&original));
        for slot in process.ring.used_replay_slots() {
            _ = (slot.executable).compare_exchange(original, 0, Relaxed, Relaxed);
        }
        let make = || {
            let template = self.template(process, record, original, flags)?;
            let twin = template.twin(template.line.starts(MOST_MARKS, 1))?;
            Some(Arc::new(Marked {
                context: record.context,
                nodes: template.line.nodes,
                replays: Mutex::new(Replays::new(record.context, original, template, twin)),
            }))
        };
        if let Some(marked) = self.if_time_allows(make) {
            lock(&self.by_executable).insert(original, marked);
        }
    }

    fn template(
        &self,
        process: &'static Process,
        &CallRecord {
            source, context, ..
        }: &CallRecord,
        original: u64,
        flags: u64,
    ) -> Option<Template> {
        let driver = &process.driver;
        (flags & !HARMLESS_FLAGS == 0 && context != 0 && Part::Marks.is_on()).then_some(())?;
        // SAFETY: the program has just instantiated the graph, in the current context.
        let (line, marker, graph) = unsafe {
            ask(|version| driver.version(version)).filter(|version| DRIVERS.contains(version))?;
            let line = Line::of(driver, source, context)?;
            let nodes: usize = (lock(&self.by_executable).values())
                .map(|marked| marked.nodes)
                .sum();
            let free_bytes = ask(|free| driver.free_memory(free, &mut 0))?;
            (nodes + line.nodes <= MAX_NODES && free_bytes >= MIN_FREE_BYTES).then_some(())?;
            let marker = self.marker(process, context)?;
            (line, marker, Graph::clone_of(driver, source)?)
        };
        let made = self.made.fetch_add(1, Relaxed);
        let slot = made % REPLAY_SLOTS;
        let owner = (made / REPLAY_SLOTS % usize::from(u16::MAX) + 1) as u16;
        process
            .ring
            .replay_slots()
            .get(slot)?
            .assign(original, line.kernels.len() as u16, owner);
        Some(Template {
            graph,
            line,
            marker,
            uses_priorities: flags & USE_NODE_PRIORITY != 0,
            slot,
            owner,
        })
    }

    /// It is loaded only while nothing runs, since a running kernel may be waiting for this thread.
    fn marker(&self, process: &Process, context: u64) -> Option<Marker> {
        if let Some(&known) = lock(&self.markers).get(&context) {
            return known;
        }
        let (progress, from_ns) = (&process.progress, now_ns());
        let has_waited = self.has_awaited_idleness.swap(true, Relaxed);
        let limit_ns = if has_waited { 0 } else { IDLE_WITHIN_NS };
        let is_idle = sys::wait_until(limit_ns, || progress.is_idle());
        (is_idle && !progress.captures.any_open()).then_some(())?;
        let marker = Marker::load(process);
        lock(&self.markers).insert(context, marker);
        // Compiling it is our pause, for which the program must not be blamed.
        if now_ns() - from_ns > NOTICEABLE_NS {
            let mut writer = Writer::new(process.ring, sys::tid());
            writer.write(now_ns(), &GapRecord { from_ns }, &[]);
            writer.seal();
        }
        marker
    }

    fn launch(&self, process: &Process, call: &Call, record: &CallRecord) -> u32 {
        let Some(Runner::Twin(twin)) = keeping_errno(|| self.runner(process, record)) else {
            return call.forward();
        };
        // A cancelled thread must be able to unwind through this frame.
        let twin = ManuallyDrop::new(twin);
        // SAFETY: the twin is live, and the stream is the program's own argument.
        let result = unsafe { process.driver.launch_graph(twin.handle, record.stream) };
        drop(ManuallyDrop::into_inner(twin));
        if result == SUCCESS || is_fault(result) || CAPTURE_ERRORS.contains(&result) {
            return result;
        }
        // The failure may be the twin's alone.
        self.unmark(process, record.object);
        keeping_errno(|| self.runner(process, record));
        call.forward()
    }

    fn runner(&self, process: &Process, record: &CallRecord) -> Option<Runner> {
        let (driver, stream) = (&process.driver, record.stream);
        let marked = self.get(record.object)?;
        let captures = &process.progress.captures;
        captures.graph_of(driver, stream).is_none().then_some(())?;
        let context = match stream {
            ..=PER_THREAD_STREAM => record.context,
            // SAFETY: the handle that the program is about to pass itself.
            _ => muted(|| ask(|context| unsafe { driver.stream_context(stream, context) }))?,
        };
        let mut replays = lock(&marked.replays);
        if context != marked.context {
            replays.unmark(process);
        }
        let runner = replays.next(process, stream);
        if replays.is_over() {
            lock(&self.by_executable).remove(&record.object);
        }
        Some(runner)
    }
}
