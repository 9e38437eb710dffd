//! PyTorch, and the trainers on top of it.

use super::Pattern::*;
use super::Role::*;
use super::{Pattern, Table};

const ALLOCATOR: &[Pattern] = &[Namespace("c10::cuda::CUDACachingAllocator::Native")];

pub const TABLE: Table = &[
    (
        Compiler,
        &[
            Python("torch/_inductor/compile_fx.py", &[]),
            Python("torch/_dynamo/convert_frame.py", &[]),
        ],
    ),
    (TunesAfterCompiling, &[Python("torch/_dynamo", &[])]),
    (
        Autotuner,
        &[
            Python("torch/_inductor/runtime/triton_heuristics.py", &[]),
            Python("torch/_inductor/triton_heuristics.py", &[]),
            Python("torch/_inductor/autotune_process.py", &[]),
        ],
    ),
    (
        TimesCandidates,
        &[Python("torch/_inductor/runtime/benchmarking.py", &[])],
    ),
    (
        Optimizer,
        &[
            Python("torch/optim/_adafactor.py", &[]),
            Python("torch/optim/_muon.py", &[]),
            Python("torch/optim/adadelta.py", &[]),
            Python("torch/optim/adagrad.py", &[]),
            Python("torch/optim/adam.py", &[]),
            Python("torch/optim/adamax.py", &[]),
            Python("torch/optim/adamw.py", &[]),
            Python("torch/optim/asgd.py", &[]),
            Python("torch/optim/nadam.py", &[]),
            Python("torch/optim/radam.py", &[]),
            Python("torch/optim/rmsprop.py", &[]),
            Python("torch/optim/rprop.py", &[]),
            Python("torch/optim/sgd.py", &[]),
            Python("torch/optim/sparse_adam.py", &[]),
            Python("transformers/optimization.py", &["step"]),
            Python("apex/multi_tensor_apply", &[]),
            Python("deepspeed/ops/adam", &[]),
        ],
    ),
    (
        RunsModule,
        &[Python("torch/nn/modules/module.py", &["_call_impl"])],
    ),
    (
        Backward,
        &[Python(
            "torch/autograd",
            &["_engine_run_backward", "backward", "grad"],
        )],
    ),
    (
        BuildsModel,
        &[
            Python("torch/nn/modules", &["__init__", "_apply", "__setstate__"]),
            Python("torch/nn/parameter.py", &["__deepcopy__"]),
            Python("torch/nn/init.py", &[]),
            Python("torch/nn/parallel/distributed.py", &["__init__"]),
            Python("transformers/core_model_loading.py", &[]),
            Method("from_pretrained"),
        ],
    ),
    (Pool, ALLOCATOR),
    (ManagesMemory, ALLOCATOR),
    (
        BlasWorkspace,
        &[
            Native("at::cuda::setWorkspaceForHandle"),
            Native("at::cuda::getCurrentCUDABlasHandle"),
            Native("at::cuda::getCUDABlasLtWorkspace"),
        ],
    ),
    (
        GathersPredictions,
        &[Python(
            "transformers/trainer_pt_utils.py",
            &["nested_concat"],
        )],
    ),
    (
        StartsEpoch,
        &[Python(
            "torch/utils/data/dataloader.py",
            &["_get_iterator", "_shutdown_workers", "_reset"],
        )],
    ),
    (
        Saves,
        &[
            Python("torch/serialization.py", &[]),
            Python("torch/distributed/checkpoint", &[]),
            Python(
                "transformers/trainer.py",
                &["_save_checkpoint", "save_model"],
            ),
            Python("transformers/modeling_utils.py", &["save_pretrained"]),
            Python("lightning/pytorch/trainer/trainer.py", &["save_checkpoint"]),
            Python("pytorch_lightning/trainer/trainer.py", &["save_checkpoint"]),
            Python("accelerate/checkpointing.py", &[]),
            Python("deepspeed/runtime/engine.py", &["save_checkpoint"]),
            Package("safetensors"),
        ],
    ),
    (
        CountsDevices,
        &[
            Python("torch/cuda/__init__.py", &["device_count", "is_available"]),
            Native("c10::cuda::device_count"),
        ],
    ),
    (
        Housekeeping,
        &[Python("torch/_inductor/compile_worker", &[])],
    ),
    (
        AwaitsBatch,
        &[Python("torch/utils/data/dataloader.py", &["_try_get_data"])],
    ),
    (
        ReportsDeadWorker,
        &[Python("torch/utils/data/_utils/signal_handling.py", &[])],
    ),
    (ShipsKernels, &[Family("libtorch")]),
    (
        LoaderWorker,
        &[Python(
            "torch/utils/data/_utils/worker.py",
            &["_worker_loop"],
        )],
    ),
    (
        FetchesBatch,
        &[Python("torch/utils/data/_utils/fetch.py", &[])],
    ),
    (
        JoinsProcess,
        &[Python("torch/multiprocessing/spawn.py", &["join"])],
    ),
    (
        AwaitsNcclId,
        &[
            Method("broadcastUniqueNCCLID"),
            Method("allgatherUniqueNCCLIDs"),
            Method("exchangeUniqueId"),
            Method("exchangeUniqueIds"),
        ],
    ),
    (
        Store,
        &[
            Native("c10d::TCPStore"),
            Native("c10d::FileStore"),
            Native("c10d::PrefixStore"),
            Python("torch/distributed/rendezvous.py", &[]),
        ],
    ),
    (
        TorchCollective,
        &[
            Python("torch/distributed/distributed_c10d.py", &[]),
            Native("c10d::Work::wait"),
        ],
    ),
    (Barrier, &[Method("barrier")]),
    (Inductor, &[Python("torch/_inductor", &[])]),
    (
        RunsCompiledGraph,
        &[
            Python("torch/_inductor", &[]),
            Python("torch/_functorch", &[]),
        ],
    ),
    (
        EntersCompiledGraph,
        &[Python("torch/_dynamo/eval_frame.py", &[])],
    ),
    (
        FrameworkCode,
        &[
            Family("libtorch"),
            Family("libtorchaudio"),
            Family("libtorchcodec"),
            Family("libtorchvision"),
            Family("libc10"),
            Family("libc10d"),
            Namespace("at"),
            Namespace("c10"),
            Namespace("torch"),
            Cache("torchinductor_"),
        ],
    ),
    (FrameworkPackage, &[Package("torch")]),
];

/// Inductor names each file by this many letters of a hash, after a `c`.
const HASH_LETTERS: usize = 51;

pub fn is_in_inductors_cache(file: &str) -> bool {
    let name = crate::names::base_name(file).strip_suffix(".py");
    let is_base32 = |letter: u8| matches!(letter, b'a'..=b'z' | b'2'..=b'7');
    (name.and_then(|name| name.strip_prefix('c')))
        .is_some_and(|hash| hash.len() == HASH_LETTERS && hash.bytes().all(is_base32))
}

/// How the names begin of PyTorch's kernels that assert on indices, labels or probabilities.
const ASSERTING_KERNELS: &[&str] = &[
    "index_elementwise_kernel",
    "indexSelect",
    "indexFunc",
    "indexing_backward_kernel",
    "vectorized_gather_kernel",
    "_scatter_gather_elementwise_kernel",
    "nll_loss",
    "EmbeddingBag_updateOutputKernel",
    "_assert_async_cuda_kernel",
    "binary_cross_entropy_out_cuda",
    "masked_scatter_size_check",
    "sampleMultinomialOnce",
];
/// Inductor names a kernel after the operators in it, and checks the indices of these.
const ASSERTING_OPERATORS: &[&str] = &[
    "index",
    "embedding",
    "gather",
    "scatter",
    "nll",
    "take",
    "assert",
];

/// Whether an operator's name, or several joined by underscores, has one of those.
pub fn is_asserting_operator(name: &str) -> bool {
    name.split('_')
        .any(|word| ASSERTING_OPERATORS.contains(&word))
}

/// Whether a kernel of this signature is known to assert on its input.
pub fn checks_indices(signature: &str) -> bool {
    match signature.strip_prefix("triton_") {
        Some(fused) => is_asserting_operator(fused),
        None => {
            let mut words = crate::names::identifiers(signature);
            signature.contains("at::native::")
                && words.any(|word| {
                    ASSERTING_KERNELS
                        .iter()
                        .any(|start| word.starts_with(start))
                })
        }
    }
}
