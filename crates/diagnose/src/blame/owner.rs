//! Whose code one frame is.

use super::{base_name, short_name};
use cuwhy_recording::Frame;

/// From the least to the most likely to be edited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// CUDA's driver and runtime, launch stubs, and the system's libraries.
    Platform,
    /// A GPU framework or library.
    Framework,
    Installed,
    User,
}

const PLATFORM_MODULES: &[&str] = &[
    "libcuda.so",
    "libcudart",
    "libnvidia-",
    "libcupti",
    "libcuwhy_probe",
    "libc.so",
    "libc-2",
    "libpthread",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libgomp",
    "libomp.",
    "libm.so",
    "libdl.",
    "libffi",
    "libpython",
    "libasan",
    "ld-linux",
    "linux-vdso",
    "_ctypes",
    "python3",
    "python2",
];
const FRAMEWORK_MODULES: &[&str] = &[
    "libcublas",
    "libcudnn",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcutensor",
    "libnccl",
    "libnpp",
    "libnv",
    "libtorch",
    "libc10",
    "libopencv",
    "libonnxruntime",
    "__triton_launcher",
    "cuda_utils",
];
const FRAMEWORK_PACKAGES: &[&str] = &[
    "torch",
    "triton",
    "jax",
    "jaxlib",
    "jax_plugins",
    "cupy",
    "cupyx",
    "cupy_backends",
    "numba",
    "numba_cuda",
    "cuda",
    "nvidia",
    "tensorflow",
    "pycuda",
    "warp",
    "taichi",
];
const PLATFORM_FUNCTIONS: &[&str] = &[
    "libcudart_static_",
    "__cuda",
    "cudart::",
    "__device_stub_",
    "__wrapper__device_stub",
    "std::",
    "__gnu_cxx::",
    "core::",
    "alloc::",
    "_Py",
    "__libc_",
    "__nv_",
    "__sti____cuda",
];
const FRAMEWORK_FUNCTIONS: &[&str] = &[
    "thrust::",
    "cub::",
    "cuda::",
    "cutlass::",
    "at::",
    "c10::",
    "torch::",
    "cudarc::",
    "cuwhy_runtime::",
];
const PLATFORM_FILES: &[&str] = &[
    "/usr/include/",
    "/include/c++/",
    "/usr/lib/gcc/",
    "/rustc/",
    "/rustlib/",
    "cudafe1.stub.c",
    "/include/crt/",
    "/cuda_runtime.h",
    "/cuda_runtime_api.h",
];
const FRAMEWORK_FILES: &[&str] = &[
    "/thrust/",
    "/cub/",
    "/cccl/",
    "/torchinductor_",
    "/.triton/",
    "/cudarc-",
];

/// Whether this is one of the runtime's public functions, such as `cudaMemcpy2D`.
pub(super) fn is_runtime_call(name: &str) -> bool {
    const STEMS: &[&str] = &[
        "Launch",
        "Mem",
        "Malloc",
        "Free",
        "Stream",
        "Event",
        "Device",
        "Graph",
        "Host",
        "Func",
        "Get",
        "Set",
        "Occupancy",
        "Thread",
        "Ipc",
        "Create",
        "Destroy",
        "Library",
        "Pointer",
        "Init",
        "Import",
        "Wait",
        "Signal",
        "Peek",
    ];
    name.strip_prefix("cuda")
        .is_some_and(|rest| STEMS.iter().any(|stem| rest.starts_with(stem)))
}

fn package_owner(path: &str) -> Option<Owner> {
    let (_, inside) = path
        .rsplit_once("/site-packages/")
        .or(path.rsplit_once("/dist-packages/"))?;
    let package = inside.split('/').next()?;
    Some(if FRAMEWORK_PACKAGES.contains(&package) {
        Owner::Framework
    } else {
        Owner::Installed
    })
}

/// Python that a library wrote: passed to `exec`, or named by its hash in Inductor's cache.
fn is_generated(file: &str) -> bool {
    const TYPED: &[&str] = &["<stdin>", "<python-input", "<ipython-input", "<console>"];
    let hash = base_name(file)
        .strip_prefix('c')
        .and_then(|name| name.strip_suffix(".py"));
    let is_base32 = |letter: u8| matches!(letter, b'a'..=b'z' | b'2'..=b'7');
    (file.starts_with('<') && !TYPED.iter().any(|start| file.starts_with(start)))
        || hash.is_some_and(|hash| hash.len() == 51 && hash.bytes().all(is_base32))
}

pub fn owner(frame: &Frame) -> Owner {
    let file = frame.file.as_deref().unwrap_or("");
    let starts = |text: &str, list: &[&str]| list.iter().any(|start| text.starts_with(start));
    let holds = |list: &[&str]| list.iter().any(|part| file.contains(part));
    let Some(module) = frame.module.as_deref() else {
        let standard = file.contains("/lib/python3") || file.contains("/lib64/python3");
        // An installed command's entry script is nobody's to edit.
        let is_script = file.contains("/bin/") && !file.ends_with(".py");
        return package_owner(file).unwrap_or(match () {
            () if standard || is_script || file.starts_with("<frozen") => Owner::Platform,
            () if holds(FRAMEWORK_FILES) || is_generated(file) => Owner::Framework,
            () => Owner::User,
        });
    };
    let (name, function) = (base_name(module), frame.function.as_deref().unwrap_or(""));
    let function = short_name(function.trim_start_matches('<'));
    // A function with a line of its own is the user's, whatever it is called.
    let is_reserved = frame.line.is_none() || function.starts_with('_');
    let is_runtime = is_runtime_call(&function) && frame.line.is_none();
    if starts(name, PLATFORM_MODULES)
        || name == "python"
        || module.contains("/lib-dynload/")
        || (is_reserved && starts(&function, PLATFORM_FUNCTIONS))
        || is_runtime
        || function == "_start"
        || holds(PLATFORM_FILES)
    {
        Owner::Platform
    } else if starts(name, FRAMEWORK_MODULES)
        || starts(&function, FRAMEWORK_FUNCTIONS)
        || holds(FRAMEWORK_FILES)
    {
        Owner::Framework
    } else if let Some(owner) = package_owner(module).or_else(|| package_owner(file)) {
        owner
    } else if starts(module, &["/usr/lib", "/lib"]) || file.contains("/.cargo/registry/") {
        Owner::Installed
    } else {
        Owner::User
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_frames_are_owned_by_where_they_are_installed() {
        let owner_of = |file: &str| {
            owner(&Frame {
                file: Some(file.into()),
                ..Frame::default()
            })
        };
        assert_eq!(
            owner_of("/v/lib/python3.12/site-packages/torch/_tensor.py"),
            Owner::Framework
        );
        assert_eq!(
            owner_of("/v/lib/python3.12/site-packages/vllm/worker.py"),
            Owner::Installed
        );
        assert_eq!(
            owner_of("/usr/lib/python3.12/threading.py"),
            Owner::Platform
        );
        assert_eq!(owner_of("/home/me/torch/train.py"), Owner::User);
    }
}
