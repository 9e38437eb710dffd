//! What cuwhy knows about other people's code.
//!
//! Each framework has one table, which gives some of its functions a [`Role`]. Rules ask for
//! roles, and never for names. A pattern matches whole names only: a user's folder that happens
//! to be called `autotune` or `checkpoints` means nothing.

mod cuda;
mod jax;
mod mpi;
mod python;
mod pytorch;
mod system;
mod triton;

pub use cuda::{checked_runtime_call, is_runtime_call, names_cuda_error, reads_last_error};
pub use python::is_private_address;
pub use pytorch::{checks_indices, is_asserting_operator};

use crate::names::{base_name, short_name};
use cuwhy_recording::Frame;

/// What a frame's presence on a stack says about its thread, or whose code the frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It is compiling a kernel.
    Compiler,
    /// A module that is loaded under it has just been compiled.
    LoadsCompiledCode,
    /// It launches what it has compiled many times, to choose among candidates.
    TunesAfterCompiling,
    /// It tries launch shapes, and expects some to be refused.
    Autotuner,
    /// It is timing an autotuner's candidates.
    TimesCandidates,
    /// As the innermost Python frame: it updates a model's parameters.
    Optimizer,
    /// It calls a module of a model, whose `forward` lies inside it.
    RunsModule,
    /// It runs a backward pass.
    Backward,
    /// It makes a model's parameters, loads them or moves them to the GPU.
    BuildsModel,
    /// It belongs to a pool, which takes memory from the driver and hands out parts of it.
    Pool,
    /// It is inside a framework's allocator, which may wait for the GPU before it frees.
    ManagesMemory,
    /// It takes memory for cuBLAS's own use, at a thread's first product.
    BlasWorkspace,
    /// It joins an evaluation's results to those of the batches before.
    GathersPredictions,
    /// It starts or stops a loader's workers.
    StartsEpoch,
    /// It writes or reads a checkpoint.
    Saves,
    /// It runs an event loop, as a server or a notebook does.
    EventLoop,
    /// It runs destructors or exit handlers.
    CleansUp,
    /// It is inside `exit`.
    RunsExitHandlers,
    /// It reports a failed `assert`.
    FailsAssert,
    /// It throws a C++ exception.
    Throws,
    /// It ends a `multiprocessing` child, whose own frames are gone by then.
    EndsChild,
    /// It raises the error for a `DataLoader` worker that has died.
    ReportsDeadWorker,
    /// As the caller of a launch: the kernel is a library's own.
    ShipsKernels,
    CountsDevices,
    Nccl,
    AwaitsJaxResult,
    /// It takes the GIL, coming from native code.
    EntersPython,
    /// It runs a host callback for a computation on the GPU.
    HostCallback,
    /// It is a library's own thread, such as a logger's, which ends no wait of the program's.
    Housekeeping,
    /// It asks a loader's workers for the next batch.
    AwaitsBatch,
    /// It is the main thread of a `DataLoader` worker.
    LoaderWorker,
    /// It is making a batch.
    FetchesBatch,
    /// It is the main thread of a `multiprocessing` child.
    ChildWorker,
    /// It is a pool's worker, which does nothing but the tasks that it is given.
    RunsTasks,
    /// It takes the clients of a `multiprocessing` manager.
    AcceptsProxies,
    /// It forks `multiprocessing`'s workers, and tells their owner when one has ended.
    ForkServer,
    /// It is importing a Python module.
    Imports,
    /// It waits at a queue, or for a result.
    AwaitsItem,
    /// It waits for a thread to end.
    JoinsThread,
    /// It waits for a process to end.
    JoinsProcess,
    /// It waits for an event or a condition, which a signal handler may set.
    AwaitsEvent,
    /// It is loading a library, and so holds or wants the dynamic loader's lock.
    LoadsLibrary,
    /// It waits for the id of a new NCCL communicator, which the first rank hands out.
    AwaitsNcclId,
    /// It is in a call of PyTorch's store.
    Store,
    /// It is in a collective of `torch.distributed`.
    TorchCollective,
    /// It is in a call of MPI's.
    Mpi,
    /// A thread that begins in it listens for a job's other ranks and for their launcher.
    ListensForRanks,
    /// It is in a barrier, which carries no data of the program's.
    Barrier,
    /// It is inside the driver's library.
    Driver,
    /// It is a child that `multiprocessing` has started with `python -c`.
    StartsChild,
    /// It is in Inductor, which passes the code that it generates to `exec`.
    Inductor,
    /// It runs a graph that `torch.compile` has made.
    RunsCompiledGraph,
    /// It calls such a graph in place of the user's function.
    EntersCompiledGraph,
    /// The frame is CUDA's, the system's or the language's.
    PlatformCode,
    /// The frame is the platform's by its name alone, unless the name is plain and it has a line.
    PlatformName,
    /// The frame is a GPU framework's or a GPU library's.
    FrameworkCode,
    /// The frame's installed package is a GPU framework.
    FrameworkPackage,
}

/// Where a list of functions is empty, any function matches.
#[derive(Clone, Copy)]
enum Pattern {
    /// A Python file or folder, as the components of its path from its package on.
    Python(&'static str, &'static [&'static str]),
    /// The same in the standard library.
    Standard(&'static str, &'static [&'static str]),
    /// Any file of this installed package.
    Package(&'static str),
    /// A native function, or anything in a namespace or class of this name.
    Native(&'static str),
    /// A function or method of this name, in any language, class or namespace.
    Method(&'static str),
    /// A module that is built into the interpreter.
    Frozen(&'static str),
    /// A shared library, without `.so` and its version.
    Library(&'static str),
    /// A library of this name, or one whose name adds a word or a version: `libcublasLt`.
    Family(&'static str),
    /// Anything inside this native namespace.
    Namespace(&'static str),
    /// A native function that begins so, where the prefix is one that no program would use.
    Reserved(&'static str),
    /// A source file below these folders, which follow each other in its path.
    Folder(&'static str),
    /// A source file in a subfolder of one that a tool names with this prefix.
    Cache(&'static str),
    /// A source file of this name, or with this extension.
    File(&'static str),
    /// A native function that is named `~Class`.
    Destructor,
}

type Table = &'static [(Role, &'static [Pattern])];

const TABLES: &[Table] = &[
    cuda::TABLE,
    jax::TABLE,
    mpi::TABLE,
    python::TABLE,
    pytorch::TABLE,
    system::TABLE,
    triton::TABLE,
];

fn patterns(role: Role) -> impl Iterator<Item = &'static Pattern> {
    let rows = TABLES.iter().copied().flatten();
    rows.filter(move |(own, _)| *own == role)
        .flat_map(|row| row.1)
}

pub fn has_role(frame: &Frame, role: Role) -> bool {
    patterns(role).any(|pattern| pattern.matches(frame))
}

pub fn is_framework_package(package: &str) -> bool {
    patterns(Role::FrameworkPackage)
        .any(|pattern| matches!(pattern, Pattern::Package(name) if *name == package))
}

/// Whether a Python file was written by a library.
pub fn is_generated(file: &str) -> bool {
    python::is_passed_to_exec(file) || pytorch::is_in_inductors_cache(file)
}

impl Pattern {
    fn matches(self, frame: &Frame) -> bool {
        let function = frame.function.as_deref().unwrap_or("");
        // From Python 3.11 on, a stack that is read from outside has `Class.method`.
        let method = || function.rsplit('.').next().unwrap_or(function);
        let is_listed = |functions: &[&str]| functions.is_empty() || functions.contains(&method());
        let file = frame.file.as_deref().unwrap_or("");
        match (self, frame.module.as_deref()) {
            (Pattern::Python(path, functions), None) => {
                is_listed(functions) && tails(file).any(|tail| is_within(tail, path, "/"))
            }
            (Pattern::Standard(path, functions), None) => {
                is_listed(functions)
                    && in_standard_library(file).is_some_and(|own| is_within(own, path, "/"))
            }
            (Pattern::Package(name), module) => package_of(module.unwrap_or(file)) == Some(name),
            // Shortening a name takes time, so the plain search goes first.
            (Pattern::Native(name), Some(_)) => {
                function.contains(name) && is_within(&short_name(function), name, "::")
            }
            (Pattern::Method(name), None) => method() == name,
            (Pattern::Method(name), Some(_)) => {
                function.contains(name) && short_name(function).rsplit("::").next() == Some(name)
            }
            (Pattern::Frozen(name), None) => {
                file.strip_prefix("<frozen ")
                    .and_then(|rest| rest.strip_suffix('>'))
                    == Some(name)
            }
            (Pattern::Library(name), Some(module)) => is_within(base_name(module), name, ".so"),
            (Pattern::Family(name), Some(module)) => (base_name(module).strip_prefix(name))
                .is_some_and(|rest| !rest.starts_with(char::is_lowercase)),
            (Pattern::Namespace(name), Some(_)) => {
                function.contains(name)
                    && (plain_name(function).strip_prefix(name))
                        .is_some_and(|rest| rest.starts_with("::"))
            }
            (Pattern::Reserved(prefix), Some(_)) => {
                function.contains(prefix) && plain_name(function).starts_with(prefix)
            }
            (Pattern::Folder(path), _) => tails(file).any(|tail| is_within(tail, path, "/")),
            (Pattern::Cache(prefix), _) => {
                tails(file).any(|tail| tail.starts_with(prefix) && tail.matches('/').count() > 1)
            }
            (Pattern::File(name), _) => (base_name(file).strip_suffix(name))
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.')),
            (Pattern::Destructor, Some(_)) => function.contains("::~"),
            _ => false,
        }
    }
}

/// What follows each slash of a path.
fn tails(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(at, _)| &path[at + 1..])
}

/// A native function's short name, also where it is Rust's `<Type as Trait>::method`.
pub fn plain_name(function: &str) -> String {
    short_name(function.trim_start_matches('<'))
}

/// Whether `name` is `outer`, or goes on from it after `separator`.
fn is_within(name: &str, outer: &str, separator: &str) -> bool {
    name.strip_prefix(outer)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(separator))
}

/// The installed package that holds a file.
pub fn package_of(path: &str) -> Option<&str> {
    let (_, inside) = path
        .rsplit_once("/site-packages/")
        .or(path.rsplit_once("/dist-packages/"))?;
    inside.split('/').next()
}

/// A file's path below `lib/python3.N`.
pub fn in_standard_library(path: &str) -> Option<&str> {
    let (_, versioned) = path
        .rsplit_once("/lib/python3")
        .or(path.rsplit_once("/lib64/python3"))?;
    Some(versioned.split_once('/')?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn python(file: &str, function: &str) -> Frame {
        Frame {
            file: Some(file.into()),
            function: Some(function.into()),
            ..Frame::default()
        }
    }

    fn native(module: &str, function: &str) -> Frame {
        Frame {
            module: Some(module.into()),
            function: Some(function.into()),
            ..Frame::default()
        }
    }

    #[test]
    fn a_users_path_gives_no_role() {
        let tuner = python("/v/site-packages/triton/runtime/autotuner.py", "run");
        assert!(has_role(&tuner, Role::Autotuner));
        for (file, role) in [
            ("/home/me/autotune/main.py", Role::Autotuner),
            ("/home/me/my_triton/runtime/autotuner.py", Role::Autotuner),
            ("/home/me/checkpoints/train.py", Role::Saves),
            ("/home/me/queue.py", Role::AwaitsItem),
            ("/home/me/wandb/run.py", Role::Housekeeping),
        ] {
            assert!(!has_role(&python(file, "get"), role), "{file}");
        }
    }

    #[test]
    fn native_names_match_whole() {
        let asks = |function| has_role(&native("/l/libtorch.so", function), Role::Store);
        assert!(asks("c10d::TCPStore::doWait(c10::ArrayRef<std::string>)"));
        assert!(!asks("my::c10d::TCPStore::doWait()"));
        assert!(!asks("c10d::TCPStoreLike::doWait()"));
        assert!(has_role(&native("/l/libmpi.so.40", ""), Role::Mpi));
        assert!(!has_role(&native("/l/libmpich_shim.so", ""), Role::Mpi));
    }

    #[test]
    fn the_standard_library_is_told_from_packages() {
        let awaits = |file| has_role(&python(file, "Queue.get"), Role::AwaitsItem);
        assert!(awaits("/usr/lib/python3.12/queue.py"));
        assert!(!awaits("/usr/lib/python3.12/site-packages/queue.py"));
    }
}
