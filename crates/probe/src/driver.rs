//! The driver functions that the probe calls for itself. They go past the hooks.

use crate::intercept::dlsym::{driver_library, real_dlsym};
use crate::log_callbacks::muted;
use crate::side_stack::on_side_stack;
use crate::sys::keeping_errno;
use core::ffi::CStr;
use cuwhy_ring::SUCCESS;

const NOT_SUPPORTED: u32 = 801;
pub const RELAXED_CAPTURE_MODE: u32 = 2;

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[derive(Default)]
#[repr(C)]
pub struct KernelNode {
    pub function: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub arguments: usize,
    pub extra: usize,
    pub kernel: u64,
    pub context: u64,
}

impl KernelNode {
    pub fn blocks(&self) -> u64 {
        self.grid
            .map(u64::from)
            .into_iter()
            .fold(1, u64::saturating_mul)
    }
}

macro_rules! functions {
    ($($name:ident = $symbol:literal ($($parameter:ident: $type:ty),*);)*) => {
        pub struct Driver {
            $($name: Option<unsafe extern "C" fn($($type),*) -> u32>,)*
        }

        impl Driver {
            pub fn find() -> Option<Driver> {
                let library = driver_library()?;
                // SAFETY: each symbol has the signature that is declared for it.
                unsafe {
                    let driver = Driver {$(
                        $name: std::mem::transmute::<
                            *mut core::ffi::c_void,
                            Option<unsafe extern "C" fn($($type),*) -> u32>,
                        >(real_dlsym()(library, $symbol.as_ptr())),
                    )*};
                    libc::dlerror();
                    Some(driver)
                }
            }

            $(
                /// # Safety
                /// Handles must be live, and pointers right for the driver's function.
                #[inline]
                pub unsafe fn $name(&self, $($parameter: $type),*) -> u32 {
                    // SAFETY: the caller's promise.
                    self.$name.map_or(NOT_SUPPORTED, |function| unsafe { function($($parameter),*) })
                }
            )*
        }
    };
}

functions! {
    version = c"cuDriverGetVersion" (version: *mut u32);
    current_context = c"cuCtxGetCurrent" (context: *mut u64);
    context_id = c"cuCtxGetId" (context: u64, id: *mut u64);
    context_device = c"cuCtxGetDevice" (device: *mut u32);
    push_context = c"cuCtxPushCurrent_v2" (context: u64);
    pop_context = c"cuCtxPopCurrent_v2" (context: *mut u64);
    context_of_green = c"cuCtxFromGreenCtx" (context: *mut u64, green: u64);
    primary_state = c"cuDevicePrimaryCtxGetState" (device: u32, flags: *mut u32, active: *mut u32);
    device_name = c"cuDeviceGetName" (name: *mut u8, bytes: u32, device: u32);
    device_uuid = c"cuDeviceGetUuid" (uuid: *mut [u8; 16], device: u32);
    partition_uuid = c"cuDeviceGetUuid_v2" (uuid: *mut [u8; 16], device: u32);
    device_memory = c"cuDeviceTotalMem_v2" (bytes: *mut u64, device: u32);
    device_attribute = c"cuDeviceGetAttribute" (value: *mut u32, attribute: u32, device: u32);
    stream_context = c"cuStreamGetCtx" (stream: u64, context: *mut u64);
    stream_flags = c"cuStreamGetFlags" (stream: u64, flags: *mut u32);
    capture_info = c"cuStreamGetCaptureInfo_v2"
        (stream: u64, status: *mut u32, id: *mut u64, graph: *mut u64, nodes: usize, count: usize);
    exchange_capture_mode = c"cuThreadExchangeStreamCaptureMode" (mode: *mut u32);
    create_event = c"cuEventCreate" (event: *mut u64, flags: u32);
    record_event = c"cuEventRecord" (event: u64, stream: u64);
    query_event = c"cuEventQuery" (event: u64);
    elapsed_ms = c"cuEventElapsedTime" (elapsed: *mut f32, from: u64, to: u64);
    function_name = c"cuFuncGetName" (name: *mut usize, function: u64);
    kernel_name = c"cuKernelGetName" (name: *mut usize, kernel: u64);
    function_parameters = c"cuFuncGetParamCount" (function: u64, count: *mut usize);
    kernel_parameters = c"cuKernelGetParamCount" (kernel: u64, count: *mut usize);
    function_parameter = c"cuFuncGetParamInfo"
        (function: u64, index: usize, offset: *mut usize, bytes: *mut usize);
    kernel_parameter = c"cuKernelGetParamInfo"
        (kernel: u64, index: usize, offset: *mut usize, bytes: *mut usize);
    function_attribute = c"cuFuncGetAttribute" (value: *mut u32, attribute: u32, function: u64);
    kernel_attribute = c"cuKernelGetAttribute"
        (value: *mut u32, attribute: u32, kernel: u64, device: u32);
    log_position = c"cuLogsCurrent" (position: *mut u32, flags: u32);
    read_log = c"cuLogsDumpToMemory"
        (position: *mut u32, text: *mut u8, bytes: *mut usize, flags: u32);
    synchronize = c"cuCtxSynchronize" ();
    create_stream = c"cuStreamCreate" (stream: *mut u64, flags: u32);
    synchronize_stream = c"cuStreamSynchronize" (stream: u64);
    copy_to_device = c"cuMemcpyHtoDAsync_v2" (to: u64, from: *const u8, bytes: u64, stream: u64);
    copy_to_host = c"cuMemcpyDtoHAsync_v2" (to: *mut u8, from: u64, bytes: u64, stream: u64);
    allocate_pinned = c"cuMemHostAlloc" (address: *mut usize, bytes: usize, flags: u32);
    free = c"cuMemFree_v2" (address: u64);
    free_memory = c"cuMemGetInfo_v2" (free: *mut u64, total: *mut u64);
    default_pool = c"cuDeviceGetDefaultMemPool" (pool: *mut u64, device: u32);
    current_pool = c"cuDeviceGetMemPool" (pool: *mut u64, device: u32);
    page_size = c"cuMemGetAllocationGranularity"
        (bytes: *mut u64, properties: *const [u32; 8], option: u32);
    create_memory = c"cuMemCreate"
        (memory: *mut u64, bytes: u64, properties: *const [u32; 8], flags: u64);
    release_memory = c"cuMemRelease" (memory: u64);
    reserve_addresses = c"cuMemAddressReserve"
        (start: *mut u64, bytes: u64, alignment: u64, wish: u64, flags: u64);
    free_addresses = c"cuMemAddressFree" (start: u64, bytes: u64);
    map = c"cuMemMap" (start: u64, bytes: u64, offset: u64, memory: u64, flags: u64);
    set_access = c"cuMemSetAccess" (start: u64, bytes: u64, access: *const [u32; 3], count: usize);
    unmap = c"cuMemUnmap" (start: u64, bytes: u64);
    register_host_memory = c"cuMemHostRegister_v2" (start: usize, bytes: usize, flags: u32);
    device_address = c"cuMemHostGetDevicePointer_v2" (address: *mut u64, host: usize, flags: u32);
    load_module = c"cuModuleLoadData" (module: *mut u64, image: *const u8);
    find_function = c"cuModuleGetFunction" (function: *mut u64, module: u64, name: *const u8);
    load_function = c"cuFuncLoad" (function: u64);
    graph_nodes = c"cuGraphGetNodes" (graph: u64, nodes: *mut u64, count: *mut usize);
    graph_edges = c"cuGraphGetEdges_v2"
        (graph: u64, from: *mut u64, to: *mut u64, data: *mut u64, count: *mut usize);
    node_type = c"cuGraphNodeGetType" (node: u64, kind: *mut u32);
    kernel_node = c"cuGraphKernelNodeGetParams_v2" (node: u64, parameters: *mut KernelNode);
    node_attribute = c"cuGraphKernelNodeGetAttribute" (node: u64, attribute: u32, value: *mut [u64; 8]);
    set_node_attribute = c"cuGraphKernelNodeSetAttribute"
        (node: u64, attribute: u32, value: *const [u64; 8]);
    clone_graph = c"cuGraphClone" (clone: *mut u64, graph: u64);
    destroy_graph = c"cuGraphDestroy" (graph: u64);
    add_kernel_node = c"cuGraphAddKernelNode_v2"
        (node: *mut u64, graph: u64, after: *const u64, count: usize, parameters: *const KernelNode);
    instantiate = c"cuGraphInstantiateWithFlags" (executable: *mut u64, graph: u64, flags: u64);
    upload_graph = c"cuGraphUpload" (executable: u64, stream: u64);
    launch_graph = c"cuGraphLaunch" (executable: u64, stream: u64);
    destroy_executable = c"cuGraphExecDestroy" (executable: u64);
    set_dump_attribute = c"cuCoredumpSetAttributeGlobal"
        (attribute: u32, value: *const u8, bytes: *mut usize);
}

/// The answer of a function that gives one through a pointer.
#[inline]
pub fn ask<T: Default>(question: impl FnOnce(*mut T) -> u32) -> Option<T> {
    let mut answer = T::default();
    (question(&mut answer) == SUCCESS).then_some(answer)
}

/// Runs calls of our own: deep ones, which another thread's capture would otherwise forbid.
pub fn privately<T>(driver: &Driver, work: impl FnOnce() -> T) -> T {
    let relaxed = || {
        let mut mode = RELAXED_CAPTURE_MODE;
        // SAFETY: neither takes a handle.
        unsafe {
            let was_set = driver.exchange_capture_mode(&mut mode) == SUCCESS;
            let result = work();
            was_set.then(|| driver.exchange_capture_mode(&mut mode));
            result
        }
    };
    keeping_errno(|| on_side_stack(|| muted(relaxed)))
}

impl Driver {
    /// The name of a library's kernel, or else of a function.
    ///
    /// # Safety
    /// The name lives only as long as the handle.
    pub unsafe fn name_of(&self, handle: u64, is_library: bool) -> Option<&CStr> {
        // SAFETY: the caller's promise, and a name is a C string.
        unsafe {
            let name = ask(|name| match is_library {
                true => self.kernel_name(name, handle),
                false => self.function_name(name, handle),
            });
            Some(CStr::from_ptr(name.filter(|&name| name != 0)? as _))
        }
    }

    #[inline]
    pub fn context(&self) -> u64 {
        // SAFETY: takes no handle.
        ask(|context| unsafe { self.current_context(context) }).unwrap_or(0)
    }

    /// The handle under which a green context's streams report it.
    ///
    /// # Safety
    /// `green` must be a handle that the program passes to the driver itself.
    pub unsafe fn as_context(&self, green: u64) -> u64 {
        // SAFETY: the caller's promise.
        ask(|context| unsafe { self.context_of_green(context, green) }).unwrap_or(green)
    }

    /// Runs `work` with a live context current.
    pub fn within<T>(&self, context: u64, work: impl FnOnce() -> Option<T>) -> Option<T> {
        if self.context() == context {
            return work();
        }
        // SAFETY: the context is live, and what was pushed is popped.
        unsafe {
            (self.push_context(context) == SUCCESS).then_some(())?;
            let result = work();
            self.pop_context(&mut 0);
            result
        }
    }
}
