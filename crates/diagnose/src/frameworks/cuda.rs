//! NVIDIA's libraries, and the smaller frameworks that are built directly on them.

use super::Pattern::*;
use super::Role::*;
use super::Table;

pub const TABLE: Table = &[
    (Pool, &[Package("cupy")]),
    (
        Compiler,
        &[
            Library("libnvidia-ptxjitcompiler"),
            Library("libnvidia-nvvm"),
            Library("libnvidia-nvvm70"),
            Library("libnvidia-gpucomp"),
            Library("libnvrtc"),
            Library("libnvrtc.alt"),
            Library("libnvJitLink"),
            Library("libnvvm"),
            Python("cupy/cuda/compiler.py", &[]),
            Python("numba/core/compiler.py", &[]),
            Python("numba/core/compiler_lock.py", &[]),
            Python("numba/cuda/compiler.py", &[]),
        ],
    ),
    (
        LoadsCompiledCode,
        &[Library("libcudnn_engines_runtime_compiled")],
    ),
    (
        ShipsKernels,
        &[
            Family("libcublas"),
            Family("libcudnn"),
            Family("libcufft"),
            Family("libcurand"),
            Family("libcusolver"),
            Family("libcusparse"),
            Family("libnccl"),
        ],
    ),
    (
        BlasWorkspace,
        &[Native("cublasCreate_v2"), Native("cublasLtCreate")],
    ),
    (Nccl, &[Library("libnccl")]),
    (CountsDevices, &[Native("cudaGetDeviceCount")]),
    (
        CleansUp,
        &[
            Native("__cudaUnregisterFatBinary"),
            Native("__cudaUnregisterBinaryUtil"),
            Native("cudaHostUnregister"),
        ],
    ),
    (Driver, &[Library("libcuda")]),
    (
        PlatformCode,
        &[
            Library("libcuda"),
            Family("libcudart"),
            Family("libnvidia"),
            Family("libcupti"),
            Family("libcuwhy_probe"),
            Folder("include/crt"),
            File("cudafe1.stub.c"),
            File("cuda_runtime.h"),
            File("cuda_runtime_api.h"),
        ],
    ),
    (
        PlatformName,
        &[
            Namespace("cudart"),
            Reserved("libcudart_static_"),
            Reserved("__cuda"),
            Reserved("__device_stub_"),
            Reserved("__wrapper__device_stub"),
            Reserved("__nv_"),
            Reserved("__sti____cuda"),
        ],
    ),
    (
        FrameworkCode,
        &[
            Family("libcublas"),
            Family("libcudnn"),
            Family("libcufft"),
            Family("libcufftw"),
            Family("libcurand"),
            Family("libcusolver"),
            Family("libcusparse"),
            Family("libcutensor"),
            Family("libnccl"),
            Family("libnppc"),
            Family("libnpps"),
            Family("libnppial"),
            Family("libnppicc"),
            Family("libnppidei"),
            Family("libnppif"),
            Family("libnppig"),
            Family("libnppim"),
            Family("libnppist"),
            Family("libnppisu"),
            Family("libnppitc"),
            Family("libnvblas"),
            Family("libnvcomp"),
            Family("libnvcuvid"),
            Family("libnvcv"),
            Family("libnvdsgst"),
            Family("libnvds"),
            Family("libnvfatbin"),
            Family("libnvfuser"),
            Family("libnvimgcodec"),
            Family("libnvinfer"),
            Family("libnvJitLink"),
            Family("libnvjpeg"),
            Family("libnvonnxparser"),
            Family("libnvoptix"),
            Family("libnvperf"),
            Family("libnvrtc"),
            Family("libnvshmem"),
            Family("libnvtiff"),
            Family("libnvToolsExt"),
            Family("libnvtx"),
            Family("libnvvm"),
            Family("libopencv"),
            Family("libonnxruntime"),
            Namespace("thrust"),
            Namespace("cub"),
            Namespace("cuda"),
            Namespace("cutlass"),
            Namespace("cudarc"),
            Namespace("cuwhy_runtime"),
            Folder("include/cccl"),
            Folder("include/cub"),
            Folder("include/thrust"),
            Folder("cub/agent"),
            Folder("cub/detail"),
            Folder("cub/device"),
            Folder("thrust/detail"),
            Folder("thrust/system"),
            Folder("libcudacxx/include"),
            Cache("cudarc-"),
        ],
    ),
    (
        FrameworkPackage,
        &[
            Package("cuda"),
            Package("nvidia"),
            Package("cupy"),
            Package("cupyx"),
            Package("cupy_backends"),
            Package("numba"),
            Package("numba_cuda"),
            Package("pycuda"),
            Package("warp"),
            Package("taichi"),
        ],
    ),
];

/// Whether this is one of the runtime's public functions, such as `cudaMemcpy2D`.
pub fn is_runtime_call(name: &str) -> bool {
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

/// The runtime's call whose result a line of C hands to a macro, a function or an `if`.
pub fn checked_runtime_call(line: &str) -> Option<&str> {
    let code = line.split("//").next()?;
    let mut inside_parentheses = code.split('(').skip(1).map(str::trim);
    inside_parentheses.find(|name| {
        let is_one_name = crate::names::identifiers(name).eq([*name]);
        is_one_name && is_runtime_call(name) && !name.starts_with("cudaGetError")
    })
}

/// Whether a line of code reads the error that the runtime keeps for each thread.
pub fn reads_last_error(line: &str) -> bool {
    const READERS: [&str; 4] = [
        "cudaGetLastError",
        "cudaPeekAtLastError",
        "getLastCudaError",
        "C10_CUDA_KERNEL_LAUNCH_CHECK",
    ];
    crate::names::identifiers(line).any(|word| READERS.contains(&word))
}

/// Whether a Python exception passes on an error of CUDA's or of one of its libraries.
pub fn names_cuda_error(name: &str, message: &str) -> bool {
    const SIGNS: [&str; 5] = [
        "CUDA error",
        "cudaError",
        "CUDA_ERROR_",
        "CUBLAS_STATUS_",
        "CUDNN_STATUS_",
    ];
    let first_line = message.lines().next().unwrap_or("");
    name.ends_with("CUDARuntimeError") || SIGNS.iter().any(|sign| first_line.contains(sign))
}
