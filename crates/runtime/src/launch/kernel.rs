//! Declaring a kernel: the one unsafe step.

use std::fmt;
use std::sync::Arc;

use crate::schedule::label::Label;
use crate::{Constants, Dimensions, Error, ErrorKind, Module, Result, Signature};

type Twin<S> = dyn for<'a> Fn(&Constants, <S as Signature>::Twin<'a>) -> Result<()> + Send + Sync;

/// What is known of a kernel, apart from its types.
#[derive(Clone)]
pub(crate) struct Declared {
    pub module: Module,
    pub name: &'static str,
    pub parameter_sizes: &'static [&'static [usize]],
    pub block: Option<[u32; 3]>,
    pub shared_bytes: usize,
}

/// A kernel with the [`Signature`] `S`, and perhaps a CPU twin. It belongs to no device. Clones are
/// cheap, and a `static` [`LazyLock`](std::sync::LazyLock) spares jobs even those.
pub struct Kernel<S: Signature> {
    declared: Declared,
    twin: Option<Arc<Twin<S>>>,
}

/// A kernel that is not yet vouched for, from [`Module::kernel`].
#[must_use = "`declare` makes the kernel"]
pub struct Declaration<S: Signature>(Kernel<S>);

impl Module {
    /// Begins to declare the kernel `name`, which is `extern "C"` or mangled.
    pub fn kernel<S: Signature>(&self, name: &str) -> Declaration<S> {
        let declared = Declared {
            module: self.clone(),
            name: Label::of_kernel(name).text(),
            parameter_sizes: S::SIZES,
            block: None,
            shared_bytes: 0,
        };
        Declaration(Kernel {
            declared,
            twin: None,
        })
    }
}

impl<S: Signature> Declaration<S> {
    /// The only block that the kernel works with. Launches get it by default, and any other is refused.
    pub fn block(mut self, block: impl Dimensions) -> Self {
        self.0.declared.block = Some(block.axes());
        self
    }

    /// The dynamic shared memory that the kernel needs. Launches get it by default, and less is refused.
    pub fn shared_bytes(mut self, bytes: usize) -> Self {
        self.0.declared.shared_bytes = bytes;
        self
    }

    /// What the CPU device runs in the kernel's place. It is called once per launch, with no shape,
    /// and rayon's iterators inside it use the device's threads.
    pub fn twin(
        mut self,
        twin: impl for<'a> Fn(&Constants, S::Twin<'a>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.0.twin = Some(Arc::new(twin));
        self
    }

    /// Vouches for the kernel.
    ///
    /// # Safety
    /// - The kernel's parameters are those that [`Parameter`](crate::Parameter) lists for `S`. Their
    ///   number and sizes are checked, except for a binary or source on a driver before CUDA 12.4.
    /// - In every launch that your program can make, whatever its shape, values and constants, the
    ///   kernel touches only its arguments and its module's variables. It does not write an
    ///   [`In`](crate::In), and keeps no pointer for later. A kernel that checks its indices against
    ///   the lengths that it is given meets this for all launches.
    pub unsafe fn declare(self) -> Kernel<S> {
        self.0
    }
}

impl<S: Signature> Kernel<S> {
    /// The kernel's name in its module.
    pub fn name(&self) -> &str {
        self.declared.name
    }

    /// The module, for its constants.
    pub fn module(&self) -> &Module {
        &self.declared.module
    }

    pub(crate) fn declared(&self) -> &Declared {
        &self.declared
    }

    pub(crate) fn twin(&self) -> Option<&Twin<S>> {
        self.twin.as_deref()
    }

    /// Names this kernel in an error, unless that is about earlier work.
    pub(crate) fn blame(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::Fault | ErrorKind::Busy | ErrorKind::Deadline => error,
            _ => error.in_kernel(self.name()),
        }
    }
}

impl<S: Signature> Clone for Kernel<S> {
    fn clone(&self) -> Self {
        let (declared, twin) = (self.declared.clone(), self.twin.clone());
        Self { declared, twin }
    }
}

impl<S: Signature> fmt::Debug for Kernel<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({})", self.name())
    }
}
