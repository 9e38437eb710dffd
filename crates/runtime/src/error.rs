//! The one error type, and the context that it carries.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

/// The result of every call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, sorted by what the caller can do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The driver, the device, NVRTC or a CPU twin is missing. Choose another device.
    Unavailable,
    /// The call broke a limit or a signature, and did nothing. Mend the call.
    Invalid,
    /// A module did not compile or load. The message holds the compiler's log.
    Module,
    /// Memory ran out, even with the pools emptied.
    OutOfMemory,
    /// A job made no progress for as long as its deadline.
    Deadline,
    /// A job that missed its deadline still holds the device or the buffer. Try again later.
    Busy,
    /// A kernel or a copy broke the device's context, which is lost to this process.
    Fault,
    /// The wait could never have ended, because the awaited job needs the waiting worker.
    Deadlock,
    /// The job was cancelled.
    Cancelled,
    /// The job panicked. Its worker goes on.
    Panic,
    /// The driver refused a call for another reason. The device still works.
    Driver,
    /// The job's own error, from [`Error::other`].
    Other,
}

/// An error, with the device, job, kernel and submitting line as far as they are known.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    device: Option<String>,
    job: Option<(String, &'static Location<'static>)>,
    kernel: Option<String>,
    driver_code: Option<u32>,
    other: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// Wraps an error or a message of your own, to return it from a job or a twin.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let error = error.into();
        let mut this = Self::new(ErrorKind::Other, error.to_string());
        this.0.other = Some(error.into());
        this
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The device, as it displays itself.
    pub fn device(&self) -> Option<&str> {
        self.0.device.as_deref()
    }

    /// The job's name. For a refusal, this is the job that caused it.
    pub fn job(&self) -> Option<&str> {
        self.0.job.as_ref().map(|(name, _)| name.as_str())
    }

    /// The line that submitted [`job`](Self::job).
    pub fn submitted_at(&self) -> Option<&'static Location<'static>> {
        self.0.job.as_ref().map(|(_, location)| *location)
    }

    /// The kernel. After a miss or a fault, it is the oldest launch that was not seen to finish.
    pub fn kernel(&self) -> Option<&str> {
        self.0.kernel.as_deref()
    }

    /// The `CUresult`, if the driver reported the error.
    pub fn driver_code(&self) -> Option<u32> {
        self.0.driver_code
    }

    /// The error that was given to [`other`](Self::other), if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.0.other.as_ref()?.downcast_ref()
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            device: None,
            job: None,
            kernel: None,
            driver_code: None,
            other: None,
        }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "the job was cancelled")
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn with_driver_code(mut self, code: u32) -> Self {
        self.0.driver_code = Some(code);
        self
    }

    pub(crate) fn reworded(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        self.0.message = reword(&self.0.message);
        self
    }

    // The innermost context is the true one, so these three never replace it.

    pub(crate) fn on_device(mut self, device: impl fmt::Display) -> Self {
        self.0.device.get_or_insert_with(|| device.to_string());
        self
    }

    pub(crate) fn in_job(mut self, name: &str, location: &'static Location<'static>) -> Self {
        self.0.job.get_or_insert_with(|| (name.into(), location));
        self
    }

    pub(crate) fn in_kernel(mut self, kernel: &str) -> Self {
        self.0.kernel.get_or_insert_with(|| kernel.into());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let job = self.0.job.as_ref();
        let context = [
            self.0.device.clone(),
            job.map(|(name, at)| format!("job `{name}` from {}:{}", at.file(), at.line())),
            self.kernel().map(|name| format!("kernel `{name}`")),
        ];
        let context: Vec<_> = context.into_iter().flatten().collect();
        if !context.is_empty() {
            write!(f, "{}: ", context.join(", "))?;
        }
        f.write_str(&self.0.message)
    }
}

/// As readable as `Display`, because `main` and `unwrap` print this one.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.other.as_ref()?.source()
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::other(error)
    }
}

/// Writes a line to standard error, and does not panic if that is closed.
pub(crate) fn warn(message: fmt::Arguments<'_>) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "cuwhy-runtime: {message}");
}
