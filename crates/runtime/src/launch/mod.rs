//! Launching a kernel, or its twin: check, gather the data, order, issue.

pub(crate) mod constants;
pub(crate) mod kernel;
pub(crate) mod loaded;
pub(crate) mod module;
pub(crate) mod parameters;
mod ptx;
pub(crate) mod shape;

use std::ffi::c_void;

use self::loaded::Function;
use self::parameters::{Access, Argument, Bound};
use crate::backend::{Executor, Gpu};
use crate::memory::Layout;
use crate::memory::storage::{Place, Storage};
use crate::schedule::lane::LaneKind;
use crate::{Error, ErrorKind, Geometry, Job, Kernel, Result, Shape, Signature};

impl Job {
    /// Queues a launch. Its buffers are first brought to the device, as far as it reads them.
    ///
    /// `shape` is a number of items, a `(width, height)` or a [`Shape`]. If it is empty, nothing is
    /// launched. A launch that breaks a limit changes nothing, and its error names the limit.
    pub fn launch<S: Signature>(
        &self,
        kernel: &Kernel<S>,
        shape: impl Into<Shape>,
        arguments: S::Arguments<'_>,
    ) -> Result<()> {
        let launched = || self.try_launch(kernel, &shape.into(), arguments);
        self.noting(|| launched().map_err(|error| kernel.blame(error)))
    }

    /// The grid and block that [`launch`](Self::launch) would use for this shape.
    pub fn geometry<S: Signature>(
        &self,
        kernel: &Kernel<S>,
        shape: impl Into<Shape>,
    ) -> Result<Geometry> {
        let engine = self.engine();
        let resolve = || {
            shape.into().resolve(
                engine,
                &*engine.function(kernel.declared())?,
                kernel.declared(),
            )
        };
        self.noting(|| resolve().map_err(|error| kernel.blame(error)))
    }

    fn try_launch<S: Signature>(
        &self,
        kernel: &Kernel<S>,
        shape: &Shape,
        mut arguments: S::Arguments<'_>,
    ) -> Result<()> {
        let (engine, declared) = (self.engine(), kernel.declared());
        let function = engine.function(declared)?;
        let geometry = shape.resolve(engine, &function, declared)?;
        if geometry.threads() == 0 {
            return Ok(());
        }
        match engine.core.backend.executor() {
            Executor::Kernels(gpu) => {
                let mut bound = self.bind(S::describe(&mut arguments))?;
                self.launch_on_gpu(gpu, &function, &geometry, &mut bound)?;
            }
            Executor::Twins(threads) => {
                let missing = "it has no CPU twin, so it needs a GPU";
                let twin = kernel
                    .twin()
                    .ok_or_else(|| Error::new(ErrorKind::Unavailable, missing))?;
                let mut bound = self.bind(S::describe(&mut arguments))?;
                for argument in &mut bound {
                    argument.settle()?;
                }
                let all_constants = self.constants.borrow();
                let constants = &*all_constants.of(&declared.module);
                engine.call(&function.label, |_| {
                    // Marked first, because a twin that fails may have written.
                    bound
                        .iter_mut()
                        .for_each(|it| it.note_written(self.device()));
                    // SAFETY: `bound` is this signature's, and is settled in a CPU device's memory.
                    let arguments = unsafe { S::for_twin(&bound) };
                    Ok(threads.install(|| twin(constants, arguments)))
                })??;
                engine.worker.note_progress();
            }
        }
        engine.core.tally.launches.add(1);
        Ok(())
    }

    /// Finds every argument its block on this device.
    fn bind<'a>(
        &self,
        arguments: impl IntoIterator<Item = Argument<'a>>,
    ) -> Result<Vec<Bound<'a>>> {
        let here = Place::Device(self.device());
        let arguments = arguments.into_iter();
        let mut bound = Vec::with_capacity(arguments.size_hint().0);
        for argument in arguments {
            argument.check(self.device().info())?;
            let (value, block, bytes, written) = match argument.access {
                Access::Value(value) => (value, None, 0, None),
                Access::Read(storage) => (
                    &[][..],
                    Some(storage.valid_at(here)?),
                    storage.bytes(),
                    None,
                ),
                Access::Write {
                    storage,
                    overwrites,
                } => {
                    let storage = Storage::exclusive(storage, overwrites)?;
                    let block = storage.writable_on(self.device(), overwrites)?;
                    (&[][..], Some(block), storage.bytes(), Some(storage))
                }
            };
            let form = argument.form;
            bound.push(Bound {
                value,
                block,
                bytes,
                written,
                form,
                words: [0; 4],
            });
        }
        Ok(bound)
    }

    fn launch_on_gpu(
        &self,
        gpu: &dyn Gpu,
        function: &Function,
        geometry: &Geometry,
        bound: &mut [Bound<'_>],
    ) -> Result<()> {
        let (engine, kind) = (self.engine(), LaneKind::Compute);
        for argument in bound.iter() {
            let Some(block) = &argument.block else {
                continue;
            };
            if argument.form.texture.is_some() {
                block.limit_textures(engine, gpu)?;
            }
            engine.order_use(kind, block, argument.written.is_some())?;
        }
        let mut pointers: Vec<*mut c_void> = Vec::with_capacity(4 * bound.len());
        for argument in bound.iter_mut() {
            let Some(block) = &argument.block else {
                pointers.push(argument.value.as_ptr().cast_mut().cast());
                continue;
            };
            let address = block.address() as u64;
            // Every CUDA host is little-endian, so an `int` is the start of its word.
            let (words, count) = match (argument.form.texture, argument.form.layout) {
                (Some(texture), _) => ([block.texture(engine, gpu, texture)?, 0, 0, 0], 1),
                _ if argument.form.bare => ([address, 0, 0, 0], 1),
                (_, Layout::Flat { len }) => ([address, len as u64, 0, 0], 2),
                (_, Layout::Pitched(it)) => (
                    [
                        address,
                        it.pitch_bytes as u64,
                        it.width as u64,
                        it.height as u64,
                    ],
                    4,
                ),
            };
            argument.words = words;
            let words = argument.words[..count].iter();
            pointers.extend(words.map(|word| std::ptr::from_ref(word).cast_mut().cast()));
        }
        let number = engine.issue(kind, &function.label, |_, stream| {
            // SAFETY: the declaration vouches for the parameters and for what the kernel touches. The
            // lane follows every conflicting use, and the uses noted below keep the memory.
            unsafe { gpu.launch(stream, function.handle, geometry, &mut pointers) }
        })?;
        for argument in bound {
            if let Some(block) = &argument.block {
                block.note_use(engine.lane(kind), number, argument.written.is_some());
            }
            argument.note_written(self.device());
        }
        Ok(())
    }
}
