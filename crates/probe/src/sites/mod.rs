//! Call sites: the native and Python stack of a call, as one id.
//!
//! An id is a hash of the stack. Each thread describes a stack in the ring the first time that
//! it meets it, and the supervisor finds the symbols.

pub mod last;
mod native;
pub mod python;
mod rules;

use crate::ablation::Part;
use crate::frameworks::pytorch::{Autograd, Callers, Place};
use crate::progress::OwnLanes;
use crate::side_stack::on_side_stack;
use crate::sys::{keeping_errno, mix};
use crate::table::Table;
use crate::writer::Writer;
use cuwhy_ring::SiteRecord;
use native::NativeStacks;
use python::{Frame, Python};
use zerocopy::IntoBytes;

const MAX_DESCRIBED: usize = 1 << 16;

pub struct SharedSites {
    python: Option<Python>,
    backward_callers: Callers,
}

impl SharedSites {
    pub fn new() -> SharedSites {
        SharedSites {
            python: Python::find(),
            backward_callers: Callers::default(),
        }
    }

    pub fn python(&self) -> Option<&Python> {
        self.python.as_ref()
    }
}

pub struct Sites {
    native: NativeStacks,
    described: Described,
    autograd: Autograd,
}

/// The sites and Python frames that are in the ring.
#[derive(Default)]
struct Described(Table<()>);

impl Sites {
    pub fn new(thread: u32, thread_name: &[u8]) -> Sites {
        Sites {
            native: NativeStacks::new(),
            described: Described::default(),
            autograd: Autograd::new(thread, thread_name),
        }
    }

    pub fn forget_described(&mut self) {
        self.described = Described::default();
        self.autograd.forget_described();
    }

    #[inline(always)]
    pub fn here(&mut self, shared: &SharedSites, place: Place, writer: &mut Writer) -> u64 {
        let python = shared.python.as_ref();
        let interpreter = python.map_or(0, |python| python.interpreter);
        // The native stack's first cache line arrives while the Python frames are read.
        let registers = self.native.begin_capture();
        let python = python.filter(|_| Part::PythonSites.is_on());
        let own = python.map_or(0, Python::stack_hash);
        let stack = self.native.capture(registers, interpreter, writer);
        let borrowed = python.and_then(|python| {
            let is_in_bindings_alone = own == 0 && stack.in_torch_bindings;
            (self.autograd).borrow(
                &shared.backward_callers,
                python,
                place,
                is_in_bindings_alone,
            )
        });
        let id = mix(mix(stack.hash, own), borrowed.map_or(0, |lent| lent.hash)) | 1;
        if self.described.0.get(id).is_none() {
            let borrowed = borrowed.map_or(&[][..], |lent| &lent.frames);
            let native = self.native.return_addresses(stack);
            if !(self.described).site(id, native, python, borrowed, writer) {
                return 0;
            }
        }
        id
    }

    /// Lends this thread's stack to the autograd workers, if it is about to wait for them.
    #[inline(always)]
    pub fn note_backward(&mut self, shared: &SharedSites, lanes: &OwnLanes, writer: &mut Writer) {
        if let Some(python) = shared.python.as_ref().filter(|_| Part::PythonSites.is_on())
            && !self.autograd.is_elsewhere(python)
        {
            self.lend_if_in_backward(&shared.backward_callers, python, lanes, writer);
        }
    }

    #[cold]
    #[inline(never)]
    fn lend_if_in_backward(
        &mut self,
        callers: &Callers,
        python: &Python,
        lanes: &OwnLanes,
        writer: &mut Writer,
    ) {
        let describe = || on_side_stack(|| self.described.python_frames(python, writer));
        let place = lanes.latest_place();
        keeping_errno(|| (self.autograd).lend_if_in_backward(callers, python, place, describe));
    }

    /// For a thread that ends.
    pub fn close(&mut self, shared: &SharedSites) {
        self.autograd.stop_lending(&shared.backward_callers);
    }
}

impl Described {
    #[cold]
    #[inline(never)]
    fn site(
        &mut self,
        id: u64,
        native: &[u64],
        python: Option<&Python>,
        borrowed: &[u64],
        writer: &mut Writer,
    ) -> bool {
        on_side_stack(|| {
            if self.0.len() >= MAX_DESCRIBED {
                *self = Described::default();
            }
            let own = python.map_or(Some(Vec::new()), |python| {
                self.python_frames(python, writer)
            });
            let Some(own) = own else { return false };
            let record = SiteRecord {
                id,
                native_frames: native.len() as _,
                borrowed_frames: borrowed.len() as _,
            };
            let frames = [native.as_bytes(), own.as_bytes(), borrowed.as_bytes()];
            let is_written = writer.write(0, &record, &frames);
            if is_written {
                self.0.insert(id, ());
            }
            is_written
        })
    }

    fn python_frames(&mut self, python: &Python, writer: &mut Writer) -> Option<Vec<u64>> {
        let describe = |frame: Frame| {
            let id = python.frame_hash(&frame);
            if self.0.get(id).is_none() {
                python.describe(&frame, writer).then_some(())?;
                self.0.insert(id, ());
            }
            Some(id)
        };
        python.frames().map(describe).collect()
    }
}
