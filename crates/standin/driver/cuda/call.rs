//! What every call goes through: one lock over the whole driver, which is let go of to wait.

use crate::errors::{DEINITIALIZED, INVALID_VALUE, Log, NOT_INITIALIZED, Result};
use crate::machine::{self, Client, DEVICES};
use crate::table::{Handle, Table};
use crate::{captures, contexts, controls, engine, events, graphs, memory, modules, streams};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, MutexGuard, Once};
use std::time::Duration;

/// Exports each row, and lists it in `EXPORTS` for `cuGetProcAddress`.
///
/// A row is `name / per_thread_name @first_version (arguments) => body;`.
macro_rules! exports {
    ($call:ident: $(
        $(#[$cfg:meta])? $name:ident $(/ $per_thread:ident)? @$since:literal $arguments:tt => $body:expr;
    )*) => {
        $(
            $(#[$cfg])? exports!(@one $call $name false $arguments $body);
            exports!(@per_thread $call $($per_thread)? ; $(#[$cfg])? $arguments $body);
        )*
        pub const EXPORTS: &[crate::lookup::Export] = &[$(
            $(#[$cfg])? crate::lookup::Export {
                name: stringify!($name),
                since: $since,
                variants: &[$name as *const () $(, $per_thread as *const ())?],
            },
        )*];
    };
    (@per_thread $call:ident ; $($unused:tt)*) => {};
    (@per_thread $call:ident $name:ident ; $(#[$cfg:meta])? ($($arguments:tt)*) $body:expr) => {
        $(#[$cfg])? exports!(@one $call $name true ($($arguments)*) $body);
    };
    (@one $call:ident $name:ident $per_thread:literal ($($argument:ident: $type:ty),*) $body:expr) => {
        #[unsafe(no_mangle)]
        #[allow(unused_variables, unreachable_code, clippy::diverging_sub_expression)]
        extern "C" fn $name($($argument: $type),*) -> i32 {
            crate::call::enter(stringify!($name), $per_thread, |$call| {
                let () = $body;
                Ok(())
            })
        }
    };
}

#[derive(Default)]
pub struct Driver {
    pub contexts: Table<contexts::Context, 1>,
    pub streams: Table<streams::Stream, 2>,
    pub events: Table<events::Event, 3>,
    pub modules: Table<modules::Module, 4>,
    pub functions: Table<modules::Function, 5>,
    pub graphs: Table<graphs::Graph, 6>,
    pub executables: Table<graphs::Executable, 7>,
    /// By the slot of their marks.
    pub replays_began: std::collections::BTreeMap<u64, u64>,
    pub captures: Vec<captures::Capture>,
    pub primaries: [contexts::Primary; DEVICES],
    pub clients: [Option<&'static Client>; DEVICES],
    /// The streams that have unfinished work.
    pub busy: Vec<Handle>,
    pub memory: memory::Memory,
    pub script: controls::Script,
    pub log: Log,
    last_id: u64,
}

impl Driver {
    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);
/// What calls return before `cuInit`, in a forked child and during exit; otherwise 0.
static REFUSAL: AtomicI32 = AtomicI32::new(NOT_INITIALIZED);
/// For a checkpoint. It blocks all calls but the one that reads the thread's current context.
pub static LOCKED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> i32;
    safe fn pthread_atfork(before: usize, parent: usize, child: extern "C" fn()) -> i32;
    safe fn __errno_location() -> &'static std::cell::Cell<i32>;
}

pub fn lock() -> MutexGuard<'static, Driver> {
    DRIVER.lock().expect("a panic aborts")
}

pub struct Call {
    guard: Option<MutexGuard<'static, Driver>>,
    pub name: &'static str,
    /// Whether stream 0 means the thread's own stream.
    pub per_thread: bool,
}

impl Deref for Call {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        self.guard.as_ref().expect("locked but for waits")
    }
}

impl DerefMut for Call {
    fn deref_mut(&mut self) -> &mut Driver {
        self.guard.as_mut().expect("locked but for waits")
    }
}

impl Call {
    fn new(name: &'static str, per_thread: bool) -> Call {
        Call {
            guard: Some(lock()),
            name,
            per_thread,
        }
    }

    pub fn unlocked(&mut self, action: impl FnOnce()) {
        self.guard = None;
        action();
        self.guard = Some(lock());
    }

    pub fn sleep(&mut self, nanoseconds: u64) {
        self.unlocked(|| std::thread::sleep(Duration::from_nanos(nanoseconds)));
    }

    /// Runs the GPU until `done`, or until the context's fault is published.
    pub fn wait(&mut self, context: Handle, done: impl Fn(&Driver) -> bool) -> Result {
        loop {
            let pause = self.advance();
            self.contexts[context].sticky_error()?;
            if done(self) {
                return Ok(());
            }
            self.sleep(pause);
        }
    }

    /// Ends the process, where the real driver would crash or corrupt itself.
    pub fn misuse(&self, what: &str) -> ! {
        eprintln!("stand-in driver: {} {what}", self.name);
        std::process::abort()
    }
}

#[inline]
pub fn enter(name: &'static str, per_thread: bool, body: impl FnOnce(&mut Call) -> Result) -> i32 {
    let refusal = REFUSAL.load(Relaxed);
    if refusal != 0 {
        return refusal;
    }
    keeping_errno(|| {
        while LOCKED.load(Relaxed) && name != "cuCtxGetCurrent" {
            std::thread::sleep(Duration::from_millis(1));
        }
        let mut call = Call::new(name, per_thread);
        call.stall_if_scripted();
        body(&mut call).err().unwrap_or(0)
    })
}

/// So that a test can blame any change of errno on the probe.
fn keeping_errno(action: impl FnOnce() -> i32) -> i32 {
    let errno = __errno_location().get();
    let result = action();
    __errno_location().set(errno);
    result
}

#[unsafe(no_mangle)]
pub extern "C" fn cuInit(flags: u32) -> i32 {
    extern "C" fn forked() {
        REFUSAL.store(NOT_INITIALIZED, Relaxed);
    }
    extern "C" fn exiting() {
        REFUSAL.store(DEINITIALIZED, Relaxed);
    }
    static ONCE: Once = Once::new();
    if flags != 0 {
        return INVALID_VALUE;
    }
    keeping_errno(|| {
        ONCE.call_once(|| {
            Call::new("cuInit", false).stall_if_scripted();
            machine::gpus();
            engine::start();
            pthread_atfork(0, 0, forked);
            atexit(exiting);
            REFUSAL.store(0, Relaxed);
        });
        REFUSAL.load(Relaxed)
    })
}
