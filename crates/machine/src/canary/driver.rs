//! The few driver calls that the canary makes.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use libloading::Library;

use crate::GpuUuid;

const PTX: &CStr = c".version 6.0
.target sm_50
.address_size 64
.visible .entry cuwhy_canary_beat()
{
    ret;
}
";
const KERNEL: &CStr = c"cuwhy_canary_beat";
const ATTRIBUTE_COMPUTE_MODE: c_int = 20;
const COMPUTE_MODE_SHARED: c_int = 0;
const CONTEXT_BLOCKING_SYNC: c_uint = 4;
const LIMIT_STACK_SIZE: c_int = 0;

type Handle = *mut c_void;

/// Calls a driver function, and gives its failure in words.
/// Safe to expand only where the types are those of `cuda.h` and the pointers are valid.
macro_rules! call {
    ($driver:expr, $name:ident($($value:expr => $type:ty),*)) => {
        $driver
            .0
            .get::<unsafe extern "C" fn($($type),*) -> c_int>(concat!(stringify!($name), "\0").as_bytes())
            .map_err(|_| format!("the driver has no {}", stringify!($name)))
            .and_then(|function| $driver.check(stringify!($name), function($($value),*)))
    };
}

pub struct Driver(Library);

impl Driver {
    pub fn get() -> Result<&'static Self, String> {
        static DRIVER: OnceLock<Result<Driver, String>> = OnceLock::new();
        DRIVER
            .get_or_init(Self::load)
            .as_ref()
            .map_err(String::clone)
    }

    fn load() -> Result<Self, String> {
        // SAFETY: the driver's initialisers are sound, and the call matches `cuda.h`.
        unsafe {
            let driver = Self(Library::new("libcuda.so.1").map_err(|error| error.to_string())?);
            call!(driver, cuInit(0 => c_uint))?;
            Ok(driver)
        }
    }

    fn check(&self, call: &str, result: c_int) -> Result<(), String> {
        if result == 0 {
            return Ok(());
        }
        let mut name = std::ptr::null();
        // SAFETY: the call matches `cuda.h`, and leaves null or a static string.
        let name = unsafe {
            if let Ok(get_name) = self
                .0
                .get::<unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int>(
                    b"cuGetErrorName\0",
                )
            {
                get_name(result, &mut name);
            }
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned())
        };
        Err(format!(
            "{call} failed with {}",
            name.unwrap_or_else(|| format!("error {result}"))
        ))
    }

    fn device(&self, gpu: GpuUuid) -> Result<c_int, String> {
        let (mut count, mut device, mut uuid) = (0, 0, GpuUuid::default());
        // SAFETY: the calls match `cuda.h`, and write to locals.
        unsafe {
            call!(self, cuDeviceGetCount(&mut count => *mut c_int))?;
            for ordinal in 0..count {
                call!(self, cuDeviceGet(&mut device => *mut c_int, ordinal => c_int))?;
                // Only the newer call tells the partitions of a GPU apart.
                call!(self, cuDeviceGetUuid_v2(&mut uuid => *mut GpuUuid, device => c_int))
                    .or_else(|_| call!(self, cuDeviceGetUuid(&mut uuid => *mut GpuUuid, device => c_int)))?;
                if uuid == gpu {
                    return Ok(device);
                }
            }
        }
        Err("the driver does not show that GPU".into())
    }
}

/// A context that is current on this thread, with the kernel loaded.
pub struct Beater {
    driver: &'static Driver,
    context: Handle,
    kernel: Handle,
}

impl Beater {
    pub fn new(driver: &'static Driver, gpu: GpuUuid) -> Result<Self, String> {
        let device = driver.device(gpu)?;
        let (mut mode, mut context, mut module) = (0, null_mut(), null_mut());
        // SAFETY: the calls match `cuda.h`, read static strings and write to locals.
        unsafe {
            call!(driver, cuDeviceGetAttribute(&mut mode => *mut c_int, ATTRIBUTE_COMPUTE_MODE => c_int, device => c_int))?;
            if mode != COMPUTE_MODE_SHARED {
                return Err("its compute mode admits only one process".into());
            }
            call!(driver, cuCtxCreate_v2(&mut context => *mut Handle, CONTEXT_BLOCKING_SYNC => c_uint, device => c_int))?;
            let mut beater = Self {
                driver,
                context,
                kernel: null_mut(),
            };
            // Stacks for every thread that the GPU could hold are much of a context's memory.
            let _ = call!(driver, cuCtxSetLimit(LIMIT_STACK_SIZE => c_int, 0 => usize));
            call!(driver, cuModuleLoadData(&mut module => *mut Handle, PTX.as_ptr() => *const c_char))?;
            call!(driver, cuModuleGetFunction(&mut beater.kernel => *mut Handle, module => Handle, KERNEL.as_ptr() => *const c_char))?;
            Ok(beater)
        }
    }

    pub fn beat(&self) -> Result<(), String> {
        // SAFETY: the calls match `cuda.h`, and the kernel takes no parameters.
        unsafe {
            call!(self.driver, cuLaunchKernel(
                self.kernel => Handle,
                1 => c_uint, 1 => c_uint, 1 => c_uint,
                1 => c_uint, 1 => c_uint, 1 => c_uint,
                0 => c_uint, null_mut() => Handle, null_mut() => *mut Handle, null_mut() => *mut Handle
            ))?;
            call!(self.driver, cuCtxSynchronize())
        }
    }

    pub fn free_memory(&self) -> Result<u64, String> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the call matches `cuda.h`, and writes to locals.
        unsafe {
            call!(self.driver, cuMemGetInfo_v2(&mut free => *mut usize, &mut total => *mut usize))
        }?;
        Ok(free as u64)
    }
}

impl Drop for Beater {
    fn drop(&mut self) {
        // SAFETY: the call matches `cuda.h`, and nothing else uses the context.
        let _ = unsafe { call!(self.driver, cuCtxDestroy_v2(self.context => Handle)) };
    }
}
