//! Small tools for threads: locking, spinning, and calls that may never return.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Result};

/// Locks through poison: a job's panic leaves none of the runtime's state half-changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A number that no other call returns, and never zero.
pub(crate) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

const SPIN_WITHOUT_YIELDING: Duration = Duration::from_micros(30);
/// Waking a thread takes up to 80 µs in a virtual machine, which is little beside a longer wait.
const SPIN_BEFORE_SLEEPING: Duration = Duration::from_millis(1);

/// Spins for a moment, because waking a thread costs more than a short job.
pub(crate) fn spin_until(ready: impl Fn() -> bool) -> bool {
    let backoff = Backoff::new();
    while !ready() {
        if backoff.elapsed() > SPIN_BEFORE_SLEEPING {
            return false;
        }
        backoff.pause();
    }
    true
}

/// Paces a polling loop, so that sleeping adds about 1% to a wait.
pub(crate) struct Backoff(Instant);

impl Backoff {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub fn elapsed(&self) -> Duration {
        self.0.elapsed()
    }

    pub fn pause(&self) {
        let elapsed = self.elapsed();
        if elapsed < SPIN_WITHOUT_YIELDING {
            std::hint::spin_loop();
        } else if elapsed < Duration::from_millis(2) {
            thread::yield_now();
        } else {
            // A failed assert is published after 3 ms. Slower polling would blame the wrong launch.
            thread::sleep((elapsed / 128).min(Duration::from_micros(500)));
        }
    }
}

pub(crate) fn spawn(name: String, body: impl FnOnce() + Send + 'static) -> Result<()> {
    // Jobs are ordinary code, so they get the stack that a main thread has.
    let builder = thread::Builder::new().name(name).stack_size(8 << 20);
    builder.spawn(body).map(drop).map_err(|error| {
        let message = format!("could not start a thread: {error}");
        Error::new(ErrorKind::Unavailable, message)
    })
}

/// Runs driver calls that no worker can make, on a thread that is left behind if it sticks.
pub(crate) fn with_deadline<T: Send + 'static>(
    what: &str,
    deadline: Duration,
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    spawn("cuwhy-driver".into(), move || drop(sender.send(call())))?;
    receiver.recv_timeout(deadline).map_err(|why| match why {
        mpsc::RecvTimeoutError::Timeout => Error::new(
            ErrorKind::Deadline,
            format!("{what} did not end within {deadline:?}"),
        ),
        mpsc::RecvTimeoutError::Disconnected => {
            Error::new(ErrorKind::Panic, format!("{what} panicked"))
        }
    })?
}
