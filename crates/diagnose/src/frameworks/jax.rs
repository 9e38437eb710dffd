//! JAX, XLA and the libraries round them.

use super::Pattern::*;
use super::Role::*;
use super::Table;

pub const TABLE: Table = &[
    (Compiler, &[Python("jax/_src/compiler.py", &[])]),
    (
        LoadsCompiledCode,
        &[Python("jax/_src/pjit.py", &["_pjit_call_impl_python"])],
    ),
    (Autotuner, &[Native("xla::Autotuner")]),
    (
        TimesCandidates,
        &[
            Native("xla::Autotuner"),
            Native("xla::gpu::GpuProfiler"),
            Python("jax/_src/compiler.py", &[]),
        ],
    ),
    (Pool, &[Package("jax_plugins"), Package("jaxlib")]),
    (ManagesMemory, &[Native("stream_executor::MemoryAllocator")]),
    (
        AwaitsJaxResult,
        &[
            Python("jax/_src/array.py", &["_value"]),
            Python("jax/_src/api.py", &["block_until_ready"]),
            Native("jax::BlockUntilReady"),
            Native("jax::BlockUntilReadyWithCancel"),
            Native("tsl::BlockUntilReady"),
            Native("jax::AwaitBuffersReady"),
            Native("jax::PyArray::BlockUntilReady"),
        ],
    ),
    (
        HostCallback,
        &[
            Python(
                "jax/_src/callback.py",
                &[
                    "_wrapped_callback",
                    "pure_callback_impl",
                    "io_callback_impl",
                ],
            ),
            Python("jax/_src/debugging.py", &["debug_callback_impl"]),
        ],
    ),
    (
        Saves,
        &[
            Python("orbax/checkpoint", &[]),
            Python("flax/training/checkpoints.py", &[]),
            Python("flax/serialization.py", &[]),
        ],
    ),
    (
        FrameworkPackage,
        &[
            Package("jax"),
            Package("jaxlib"),
            Package("jax_plugins"),
            Package("tensorflow"),
        ],
    ),
];
