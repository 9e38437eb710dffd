//! Names and parameter layouts of kernel handles, which are `CUfunction`s or `CUkernel`s.

use crate::call::Call;
use crate::driver::{Driver, ask};
use crate::intercept::hooks::Args;
use crate::log_callbacks::muted;
use crate::process::Process;
use crate::side_stack::on_side_stack;
use crate::sys::{self, lock};
use crate::table::Table;
use crate::thread::Thread;
use core::ffi::CStr;
use cuwhy_ring::{APIS, Api, ApiId, CallRecord, FailureRecord, KernelRecord, Kind, SUCCESS};
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};
use std::sync::{Arc, Mutex};

const MAX_KERNELS: usize = 1 << 15;
const LONGEST_NAME: usize = 4000;
const MAX_PARAMETERS: usize = 64;

#[derive(Clone, Copy)]
pub struct Parameter {
    pub offset: u32,
    pub bytes: u32,
}

#[derive(Clone)]
pub struct Kernel {
    pub id: u64,
    name: Arc<[u8]>,
    from_library: bool,
    /// Where a module's function was found, or 0.
    context: u64,
    /// With the number of unloads before it: after one, a handle may mean another kernel.
    layout: Option<(u32, Arc<[Parameter]>)>,
}

impl Kernel {
    fn new(name: &[u8], from_library: bool) -> Kernel {
        let name = sys::at_most(name, LONGEST_NAME);
        Kernel {
            id: sys::hash_bytes(1, name),
            name: name.into(),
            from_library,
            context: 0,
            layout: None,
        }
    }

    /// Asks the driver, which checks what sort of handle it is given.
    fn named_by(driver: &Driver, handle: u64, likely_library: bool) -> Option<Kernel> {
        let named_as = |library| {
            // SAFETY: the program launches this handle.
            let name = unsafe { driver.name_of(handle, library) }?;
            Some(Kernel::new(name.to_bytes(), library))
        };
        named_as(likely_library).or_else(|| named_as(!likely_library))
    }

    fn is_fresh(&self, unloads: u32) -> bool {
        self.layout
            .as_ref()
            .is_some_and(|layout| layout.0 == unloads)
    }

    fn parameters(&self) -> &[Parameter] {
        self.layout
            .as_ref()
            .map_or(&[], |(_, parameters)| parameters)
    }
}

pub struct Kernels {
    by_handle: Mutex<FxHashMap<u64, Kernel>>,
    unloads: AtomicU32,
    /// Counts the changes that make the threads' copies stale.
    epoch: AtomicU32,
    /// Before CUDA 13.2 the end of a parameter list is found by a failing call. That is left
    /// undone where the user reads the driver's log, which would show it.
    may_probe: AtomicBool,
    /// A launch returns only when its kernel has ended, which may be never.
    launches_block: bool,
}

/// All that a launch needs of a kernel.
#[derive(Clone, Copy, Default)]
struct Summary {
    id: u64,
    index: u32,
    first_parameter: u32,
    parameters: u16,
    has_layout: bool,
    /// Those before the layout was read.
    unloads: u32,
}

/// A thread's copy of the kernels that it uses, all of which it has described.
#[derive(Default)]
pub struct KnownKernels {
    by_handle: Table<Summary>,
    all: Vec<Kernel>,
    /// Those of all, one kernel after another.
    parameters: Vec<Parameter>,
    /// The [`load_key`]s of calls that have succeeded, with their context and the unloads before.
    loaded: Table<(u64, u32)>,
    epoch: u32,
}

impl KnownKernels {
    fn find(&self, handle: u64) -> Option<&Kernel> {
        self.all.get(self.by_handle.get(handle)?.index as usize)
    }

    #[inline(always)]
    pub fn prefetch(&self, handle: u64) {
        self.by_handle.prefetch(handle);
    }

    /// The id and the parameters, unless something was unloaded since they were read.
    #[inline(always)]
    fn layout(&self, handle: u64, unloads: u32) -> Option<(u64, &[Parameter])> {
        let known = self.by_handle.get(handle)?;
        (known.has_layout && known.unloads == unloads).then_some(())?;
        let start = known.first_parameter as usize;
        let range = start..start + usize::from(known.parameters);
        Some((known.id, self.parameters.get(range)?))
    }

    pub fn forget_loaded(&mut self) {
        self.loaded = Table::default();
    }

    pub fn note_loaded(&mut self, call: &Call, context: u64, process: &Process) {
        if self.loaded.len() >= MAX_KERNELS {
            self.forget_loaded();
        }
        let load = (context, process.kernels.unloads.load(Acquire));
        self.loaded
            .insert(load_key(call.index, call.args).unwrap_or(0), load);
        if call.api.kind == Kind::PrepareKernel {
            self.loaded.insert(asked_about(call.api, call.args), load);
        }
    }

    #[cold]
    #[inline(never)]
    fn reset(&mut self, epoch: u32) {
        *self = KnownKernels {
            epoch,
            ..KnownKernels::default()
        };
    }
}

impl Kernels {
    pub fn new() -> Kernels {
        Kernels {
            by_handle: Mutex::default(),
            unloads: AtomicU32::new(0),
            epoch: AtomicU32::new(0),
            may_probe: std::env::var_os("CUDA_LOG_FILE").is_none().into(),
            launches_block: std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|on| on != "0"),
        }
    }

    pub fn log_is_read(&self) {
        self.may_probe.store(false, Relaxed);
    }

    pub fn doubt_all(&self) {
        self.unloads.fetch_add(1, Release);
    }

    fn insert(&self, handle: u64, kernel: Kernel) {
        let mut by_handle = lock(&self.by_handle);
        if by_handle.len() >= MAX_KERNELS {
            by_handle.clear();
        }
        let identity = (kernel.id, kernel.context);
        if by_handle
            .insert(handle, kernel)
            .is_some_and(|old| (old.id, old.context) != identity)
        {
            self.epoch.fetch_add(1, Release);
        }
    }

    /// Asks the driver about a handle that was just launched.
    #[cold]
    #[inline(never)]
    fn inspect(&self, driver: &Driver, handle: u64, believed: Option<Kernel>) -> Kernel {
        let unloads = self.unloads.load(Acquire);
        let likely_library = believed.as_ref().is_some_and(|kernel| kernel.from_library);
        let named = Kernel::named_by(driver, handle, likely_library);
        let count = named.as_ref().and_then(|kernel| {
            // SAFETY: the driver has just named the handle as this sort.
            let count = ask(|count| unsafe {
                match kernel.from_library {
                    true => driver.kernel_parameters(handle, count),
                    false => driver.function_parameters(handle, count),
                }
            });
            count.or(self.may_probe.load(Relaxed).then_some(MAX_PARAMETERS))
        });
        let context = believed.as_ref().map_or(0, |kernel| kernel.context);
        let mut kernel = Kernel {
            context,
            ..named
                .or(believed)
                .unwrap_or_else(|| Kernel::new(b"", false))
        };
        let parameter = |index| {
            let (mut offset, mut bytes) = (0, 0);
            // SAFETY: as above.
            let result = unsafe {
                match kernel.from_library {
                    true => driver.kernel_parameter(handle, index, &mut offset, &mut bytes),
                    false => driver.function_parameter(handle, index, &mut offset, &mut bytes),
                }
            };
            (result == SUCCESS).then_some(Parameter {
                offset: offset as u32,
                bytes: bytes as u32,
            })
        };
        let most = count.unwrap_or(0).min(MAX_PARAMETERS);
        kernel.layout = Some((unloads, (0..most).map_while(parameter).collect()));
        self.insert(handle, kernel.clone());
        kernel
    }
}

impl Thread {
    /// Asks the driver nothing, since the handle may be a bad one.
    #[inline(always)]
    fn summary(&mut self, handle: u64) -> Option<Summary> {
        let epoch = self.process.kernels.epoch.load(Acquire);
        if epoch != self.kernels.epoch {
            self.kernels.reset(epoch);
        }
        let known = self.kernels.by_handle.get(handle).copied();
        known.or_else(|| self.adopt_shared(handle))
    }

    fn known_kernel(&mut self, handle: u64) -> Option<&Kernel> {
        let index = self.summary(handle)?.index;
        self.kernels.all.get(index as usize)
    }

    #[cold]
    #[inline(never)]
    fn adopt_shared(&mut self, handle: u64) -> Option<Summary> {
        let kernel = lock(&self.process.kernels.by_handle)
            .get(&handle)
            .cloned()?;
        self.adopt(handle, kernel);
        self.kernels.by_handle.get(handle).copied()
    }

    fn adopt(&mut self, handle: u64, kernel: Kernel) {
        let known = &mut self.kernels;
        if known.all.len() >= MAX_KERNELS {
            known.reset(known.epoch);
        }
        if self
            .writer
            .write(0, &KernelRecord { id: kernel.id }, &[&kernel.name])
        {
            let summary = Summary {
                id: kernel.id,
                index: known.all.len() as u32,
                first_parameter: known.parameters.len() as u32,
                parameters: kernel.parameters().len() as u16,
                has_layout: kernel.layout.is_some(),
                unloads: kernel.layout.as_ref().map_or(0, |layout| layout.0),
            };
            known.by_handle.insert(handle, summary);
            known.parameters.extend(kernel.parameters());
            known.all.push(kernel);
        }
    }

    /// cuBLAS and cuDNN ask about their kernels and set them up before each launch. Only the first
    /// such call can load the kernel, and so block.
    #[inline]
    pub fn has_loaded(&self, index: usize, args: &Args) -> bool {
        let process = self.process;
        let load = load_key(index, args).and_then(|key| self.kernels.loaded.get(key));
        load.is_some_and(|&(context, unloads)| {
            unloads == process.kernels.unloads.load(Acquire) && context == process.driver.context()
        })
    }

    /// Puts the kernel's id in place of its handle, and returns the handle.
    #[inline(always)]
    pub fn name_kernel_before(&mut self, call: &Call, record: &mut CallRecord) -> u64 {
        let handle = match call.api.kind {
            Kind::FindKernel if finds_by_kernel(call) => record.source,
            Kind::GraphNode => crate::launch::node_kernel(call, record.object),
            Kind::Launch | Kind::PrepareKernel => record.object,
            _ => return 0,
        };
        record.object = match self.summary(handle) {
            Some(kernel) => {
                let parameters = self.kernels.parameters.as_ptr();
                crate::arch::prefetch(
                    parameters
                        .wrapping_add(kernel.first_parameter as usize)
                        .cast(),
                );
                kernel.id
            }
            None => self.name_unknown_kernel(call.api.kind, handle).unwrap_or(0),
        };
        handle
    }

    /// A handle is otherwise asked about only after the driver has accepted its launch.
    #[cold]
    #[inline(never)]
    fn name_unknown_kernel(&mut self, kind: Kind, handle: u64) -> Option<u64> {
        let is_urgent = self.process.kernels.launches_block && kind == Kind::Launch;
        (is_urgent && handle != 0 && self.process.initialized.load(Relaxed)).then_some(())?;
        let Process { driver, log, .. } = self.process;
        let kernel = on_side_stack(|| {
            let kernel = muted(|| Kernel::named_by(driver, handle, false));
            log.start(driver);
            kernel
        })?;
        self.process.kernels.insert(handle, kernel);
        Some(self.known_kernel(handle)?.id)
    }

    /// Its id and its parameters.
    #[inline(always)]
    pub fn launched_kernel(&mut self, handle: u64) -> Option<(u64, &[Parameter])> {
        let unloads = self.process.kernels.unloads.load(Acquire);
        if self.kernels.layout(handle, unloads).is_none() {
            on_side_stack(|| muted(|| self.refresh(handle, unloads)));
        }
        self.kernels.layout(handle, unloads)
    }

    #[cold]
    #[inline(never)]
    fn refresh(&mut self, handle: u64, unloads: u32) {
        let Process {
            kernels,
            driver,
            log,
            ..
        } = self.process;
        let believed = lock(&kernels.by_handle).get(&handle).cloned();
        let kernel = match believed {
            Some(kernel) if kernel.is_fresh(unloads) => kernel,
            _ => kernels.inspect(driver, handle, believed),
        };
        // Skip the lines of the driver's log that our questions caused.
        log.start(driver);
        self.adopt(handle, kernel);
    }

    /// Keeps the name under which the program found a kernel: old drivers tell it nowhere else.
    #[inline(never)]
    pub fn learn_kernel(&mut self, call: &Call, record: &mut CallRecord) {
        let (handle, source) = (record.object, std::mem::take(&mut record.source));
        let kernel = if finds_by_kernel(call) {
            let origin = self.known_kernel(source).cloned();
            origin.map(|origin| Kernel {
                from_library: false,
                layout: None,
                ..origin
            })
        } else {
            let from_library = call.index == ApiId::cuLibraryGetKernel as usize;
            // SAFETY: the driver has accepted the name.
            Some(Kernel::new(
                unsafe { CStr::from_ptr(source as _) }.to_bytes(),
                from_library,
            ))
        };
        let kernel = kernel.map(|kernel| Kernel {
            context: if kernel.from_library {
                0
            } else {
                record.context
            },
            ..kernel
        });
        record.object = kernel.as_ref().map_or(0, |kernel| kernel.id);
        if let Some(kernel) = kernel
            && self
                .kernels
                .find(handle)
                .is_none_or(|known| (known.id, known.context) != (kernel.id, kernel.context))
        {
            self.process.kernels.insert(handle, kernel);
        }
    }

    pub fn kernel_context(&mut self, handle: u64) -> u64 {
        self.known_kernel(handle).map_or(0, |kernel| kernel.context)
    }

    pub fn kernel_limits(&mut self, handle: u64) -> Option<FailureRecord> {
        let from_library = self.known_kernel(handle)?.from_library;
        let driver = &self.process.driver;
        // SAFETY: the launch was refused for its shape, so the handle is a live one.
        unsafe {
            let device = ask(|device| driver.context_device(device))?;
            // The numbers are those of `CUfunction_attribute`.
            let attribute = |id| {
                ask(|value| match from_library {
                    true => driver.kernel_attribute(value, id, handle, device),
                    false => driver.function_attribute(value, id, handle),
                })
            };
            Some(FailureRecord {
                max_threads: attribute(0)?,
                static_shared_bytes: attribute(1)?,
                registers: attribute(4)?,
                max_dynamic_shared_bytes: attribute(8)?,
                kernel_context: 0,
            })
        }
    }
}

/// Equal for calls that load the same. `None` for a call that is always recorded.
fn load_key(index: usize, args: &Args) -> Option<u64> {
    const QUESTIONS: [ApiId; 4] = [
        ApiId::cuKernelGetAttribute,
        ApiId::cuFuncGetAttribute,
        ApiId::cuOccupancyMaxActiveBlocksPerMultiprocessor,
        ApiId::cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,
    ];
    let is = |api: ApiId| index == api as usize;
    let [first, second, third, fourth, ..] = args.map(|word| word as u64);
    // The upper half of an `int`'s register is undefined.
    let pair = |low: u64, high: u64| high << 32 | u64::from(low as u32);
    let repeated = |handle, rest| sys::mix_two(sys::mix(index as u64, handle), rest) | 1;
    if QUESTIONS.into_iter().any(is) {
        Some(asked_about(APIS.get(index)?, args))
    } else if is(ApiId::cuKernelGetFunction) {
        Some(repeated(second, 0))
    } else if is(ApiId::cuFuncSetAttribute) {
        Some(repeated(first, pair(second, third)))
    } else if is(ApiId::cuKernelSetAttribute) {
        Some(repeated(
            sys::mix(third, pair(fourth, 0)),
            pair(first, second),
        ))
    } else {
        None
    }
}

fn asked_about(api: &Api, args: &Args) -> u64 {
    // SAFETY: the arguments belong to this row.
    unsafe { crate::operands::input(api.object, args) }
}

fn finds_by_kernel(call: &Call) -> bool {
    call.index == ApiId::cuKernelGetFunction as usize
}
