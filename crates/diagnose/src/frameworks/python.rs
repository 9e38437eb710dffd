//! CPython, its standard library, and packages that run beside any program.

use super::Pattern::*;
use super::Role::*;
use super::Table;

pub const TABLE: Table = &[
    (EntersPython, &[Native("PyGILState_Ensure")]),
    (
        CleansUp,
        &[Native("_Py_Dealloc"), Native("subtype_dealloc")],
    ),
    (
        EventLoop,
        &[
            Standard("asyncio/base_events.py", &[]),
            Python("ipykernel/kernelbase.py", &[]),
        ],
    ),
    (
        ChildWorker,
        &[Standard("multiprocessing/process.py", &["_bootstrap"])],
    ),
    (
        RunsTasks,
        &[
            Standard("multiprocessing/pool.py", &["worker"]),
            Standard("concurrent/futures/process.py", &["_process_worker"]),
        ],
    ),
    (
        AcceptsProxies,
        &[Standard("multiprocessing/managers.py", &["accepter"])],
    ),
    (
        ForkServer,
        &[Standard("multiprocessing/forkserver.py", &["main"])],
    ),
    (
        EndsChild,
        &[Standard("multiprocessing/popen_fork.py", &["_launch"])],
    ),
    (Imports, &[Frozen("importlib._bootstrap")]),
    (Saves, &[Method("save_checkpoint")]),
    (
        AwaitsItem,
        &[
            Standard("queue.py", &["get", "put", "join"]),
            Standard("multiprocessing/queues.py", &["get", "put", "join"]),
            Standard("multiprocessing/connection.py", &["recv", "recv_bytes"]),
            Standard("multiprocessing/pool.py", &["get", "wait", "next"]),
            Standard(
                "concurrent/futures/_base.py",
                &["result", "wait", "as_completed"],
            ),
        ],
    ),
    (
        JoinsThread,
        &[Standard("threading.py", &["join", "_shutdown"])],
    ),
    (
        JoinsProcess,
        &[
            Standard("multiprocessing/process.py", &["join"]),
            Standard("subprocess.py", &["wait", "communicate"]),
        ],
    ),
    (
        AwaitsEvent,
        &[
            Standard("threading.py", &["wait"]),
            Standard("multiprocessing/synchronize.py", &["wait"]),
        ],
    ),
    (
        Housekeeping,
        &[
            Standard("multiprocessing/resource_sharer.py", &["_serve"]),
            Standard("multiprocessing/resource_tracker.py", &["main"]),
            Python("tqdm/_monitor.py", &[]),
            Python("ipykernel/heartbeat.py", &[]),
            Python("ipykernel/iostream.py", &["_thread_main", "_watch_pipe_fd"]),
            Python("ipykernel/parentpoller.py", &[]),
            Python("IPython/core/history.py", &[]),
            Python("rich/live.py", &["run"]),
            Package("wandb"),
            Package("tensorboard"),
            Package("tensorboardX"),
            Package("sentry_sdk"),
            Package("prometheus_client"),
            Package("debugpy"),
            Package("opentelemetry"),
        ],
    ),
    (
        StartsChild,
        &[Standard("multiprocessing", &["spawn_main", "main"])],
    ),
    (
        PlatformCode,
        &[
            Library("python"),
            Family("python2"),
            Family("python3"),
            Family("libpython"),
            Family("libffi"),
            Family("_ctypes"),
        ],
    ),
    (PlatformName, &[Reserved("_Py")]),
];

/// How the interpreter and IPython name code that the user has typed.
const TYPED: &[&str] = &["<stdin>", "<python-input", "<ipython-input", "<console>"];

/// Whether `multiprocessing` made up this socket's path, which it tells only its own processes.
pub fn is_private_address(path: &str) -> bool {
    let folder = path.rsplit('/').nth(1);
    folder.is_some_and(|folder| folder.starts_with("pymp-"))
}

pub fn is_passed_to_exec(file: &str) -> bool {
    file.starts_with('<') && !TYPED.iter().any(|start| file.starts_with(start))
}
