//! How the process ends, and where it stands then.
//!
//! Most of this can run in a signal handler, or with the heap in ruins. So it takes no lock of the
//! probe's, allocates nothing, and writes to a block of the ring that is its own.

mod assertion;
mod children;
mod exceptions;
mod exits;
mod signals;

use crate::process::Process;
use crate::sites::python::Python;

/// Called once a process has its ring. A forked child inherits all of this.
pub fn begin_watching(python: Option<&'static Python>) {
    exits::watch_status();
    signals::catch_crashes();
    assertion::listen();
    python.into_iter().for_each(exceptions::watch);
}

/// Writes without the program seeing our `errno`. A child of `vfork` writes nothing.
fn tell(write: impl FnOnce(&'static Process, &mut crate::writer::Writer)) {
    if let Some(process) = Process::own() {
        crate::sys::keeping_errno(|| process.writers.briefly(|writer| write(process, writer)));
    }
}
