//! PyTorch: its libraries, and whose `backward` an autograd worker is running.
//!
//! A backward pass runs on one worker thread for each GPU, which has no Python stack. The thread that
//! called `backward` waits meanwhile, and lends its stack to the workers. Several threads may do so
//! at once. A worker then goes by context and stream, since autograd keeps to those of the forward
//! pass. Where that leaves a doubt, it borrows no stack.

use crate::sites::python::{Frame, Python};
use crate::sys::{keeping_errno, lock};
use crate::table::Table;
use cuwhy_ring::ApiId;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex};

/// PyTorch calls this on the thread that calls `backward`, just before its workers start.
pub const BEFORE_BACKWARD: ApiId = ApiId::cuDevicePrimaryCtxGetState;

const MAX_ORDINARY_CODE: usize = 4096;

pub fn is_core_library(path: &[u8]) -> bool {
    path.ends_with(b"/libtorch_cuda.so") || path.ends_with(b"/libtorch_cpu.so")
}

pub fn is_bindings_library(path: &[u8]) -> bool {
    path.ends_with(b"/libtorch_python.so")
}

/// Whether this is one of the ways into the autograd engine.
fn starts_backward(python: &Python, frame: &Frame) -> bool {
    matches!(
        python.ascii_function(frame),
        Some(b"_engine_run_backward" | b"backward" | b"grad")
    ) && python.ascii_file(frame).is_some_and(|file| {
        file.ends_with(b"torch/autograd/graph.py") || file.ends_with(b"torch/autograd/__init__.py")
    })
}

/// A context and a stream.
pub type Place = (u64, u64);

pub struct LentStack {
    pub hash: u64,
    /// The ids of its Python frames.
    pub frames: Vec<u64>,
}

struct Caller {
    thread: u32,
    place: Place,
    stack: Arc<LentStack>,
}

/// The threads that are in `backward`.
#[derive(Default)]
pub struct Callers {
    all: Mutex<Vec<Caller>>,
    /// Changes with `all`.
    version: AtomicU64,
}

impl Callers {
    #[cold]
    fn replace(&self, thread: u32, caller: Option<Caller>) {
        let mut all = lock(&self.all);
        all.retain(|other| other.thread != thread);
        all.extend(caller);
        self.version.fetch_add(1, Release);
    }

    /// Also says whether the answer holds for every place.
    #[cold]
    fn stack_for(&self, place: Place) -> (Option<Arc<LentStack>>, bool) {
        let all = lock(&self.all);
        let likeness = |caller: &Caller| (caller.place.0 == place.0, caller.place == place);
        let best = all.iter().map(likeness).max();
        let mut likeliest = all.iter().filter(|caller| Some(likeness(caller)) == best);
        let first = likeliest.next().map(|caller| &caller.stack);
        let agreed = first.filter(|first| likeliest.all(|other| other.stack.hash == first.hash));
        (agreed.cloned(), all.len() <= 1)
    }
}

/// One thread's part in backward passes.
#[derive(Default)]
pub struct Autograd {
    thread: u32,
    is_worker: bool,
    /// Code objects that were seen on top, and start no backward pass. Those that do are made when
    /// PyTorch is imported, so none of them takes the address of one of these.
    ordinary_code: Table<()>,
    /// The stack that it lends now, or lent last.
    own: Option<Arc<LentStack>>,
    is_lending: bool,
    borrowed: Option<Arc<LentStack>>,
    /// The version of the callers that `borrowed` is from, and its place if that matters.
    borrowed_for: (u64, Option<Place>),
}

impl Autograd {
    pub fn new(thread: u32, name: &[u8]) -> Autograd {
        Autograd {
            thread,
            is_worker: name.starts_with(b"pt_autograd"),
            ..Autograd::default()
        }
    }

    /// The supervisor has forgotten the frames of the stack that was lent last.
    pub fn forget_described(&mut self) {
        self.own = None;
    }

    /// At [`BEFORE_BACKWARD`], which comes several times for each launch: whether there is nothing to do.
    #[inline(always)]
    pub fn is_elsewhere(&self, python: &Python) -> bool {
        self.is_worker
            || match python.top_code() {
                0 => true,
                code => !self.is_lending && self.ordinary_code.get(code as u64).is_some(),
            }
    }

    /// Otherwise. `describe` puts this thread's Python frames in the ring.
    pub fn lend_if_in_backward(
        &mut self,
        callers: &Callers,
        python: &Python,
        place: Place,
        describe: impl FnOnce() -> Option<Vec<u64>>,
    ) {
        let top = python.frames().next();
        if top.is_some_and(|frame| starts_backward(python, &frame)) {
            return self.lend(callers, python.stack_hash(), place, describe);
        }
        if self.ordinary_code.len() >= MAX_ORDINARY_CODE {
            self.ordinary_code = Table::default();
        }
        self.ordinary_code.insert(python.top_code() as u64, ());
        if self.is_lending {
            self.stop_if_returned(callers, python);
        }
    }

    #[inline(never)]
    fn lend(
        &mut self,
        callers: &Callers,
        hash: u64,
        place: Place,
        describe: impl FnOnce() -> Option<Vec<u64>>,
    ) {
        if self.own.as_ref().is_none_or(|own| own.hash != hash) {
            self.own = describe().map(|frames| Arc::new(LentStack { hash, frames }));
        } else if self.is_lending {
            return;
        }
        let thread = self.thread;
        let caller = self.own.clone().map(|stack| Caller {
            thread,
            place,
            stack,
        });
        self.is_lending = caller.is_some();
        callers.replace(thread, caller);
    }

    /// A caller runs the pass's CPU part itself, hooks and all, so any frame may be the entry.
    #[inline(never)]
    fn stop_if_returned(&mut self, callers: &Callers, python: &Python) {
        if !python.frames().any(|frame| starts_backward(python, &frame)) {
            keeping_errno(|| self.stop_lending(callers));
        }
    }

    pub fn stop_lending(&mut self, callers: &Callers) {
        if std::mem::take(&mut self.is_lending) {
            callers.replace(self.thread, None);
        }
    }

    /// At each recorded call. `is_in_bindings_alone` says that the call came through PyTorch's
    /// bindings without a Python frame, which is how older versions' unnamed workers are known.
    #[inline(always)]
    pub fn borrow(
        &mut self,
        callers: &Callers,
        python: &Python,
        place: Place,
        is_in_bindings_alone: bool,
    ) -> Option<&LentStack> {
        if self.is_lending {
            self.stop_if_returned(callers, python);
        }
        self.is_worker |= is_in_bindings_alone && python.is_running();
        self.is_worker.then_some(())?;
        let version = callers.version.load(Acquire);
        let (known_version, known_place) = self.borrowed_for;
        if version != known_version || known_place.is_some_and(|known| known != place) {
            let holds_everywhere;
            (self.borrowed, holds_everywhere) = callers.stack_for(place);
            self.borrowed_for = (version, (!holds_everywhere).then_some(place));
        }
        self.borrowed.as_deref()
    }
}
