//! Finds the user's own line in a stack.
//!
//! Most frames above a driver call belong to CUDA or to a framework, and the user can't edit those.
//! [`owner`] gives each frame an [`Owner`] by the tables in `frameworks`. [`Stack`] then corrects
//! the frames whose owner shows only from their neighbours, such as nvcc's launch stubs and
//! functions that `torch.compile` has rewritten.
//!
//! The blamed frame is the innermost of the user's that has a line. Failing that it is an installed
//! package's, and then one that has only a name. A line that only forwards for its callers is
//! passed over, as `wrappers` tells.

mod assertion;
mod below;
mod owner;
mod python;
mod wrappers;

pub use crate::names::{base_name, short_name};
pub(crate) use assertion::printed_assert;
pub use owner::{Owner, owner};
pub(crate) use wrappers::AllocationWrappers;

use crate::Location;
use crate::frameworks::{Role, has_role, is_runtime_call};
use cuwhy_recording::{Call, Frame, ModelLine, Process, Symbols};

/// A recording holds this many lines on either side of a frame's.
pub(crate) const NEAR_LINES: u32 = 2;
/// A launch passes through one stub, and perhaps its wrapper.
const MAX_STUBS: usize = 8;

/// A stack, with each frame's owner.
pub struct Stack<'a> {
    frames: Vec<(&'a Frame, Owner)>,
    symbols: &'a Symbols,
    /// The frame that is blamed in place of the wrappers that it has called.
    provider: Option<usize>,
    /// The lines that `torch.compile` fused into the launched kernel.
    model_lines: &'a [ModelLine],
    /// The user's function that `torch.compile` replaced with what made the call.
    pub compiled: Option<&'a Frame>,
}

impl<'a> Stack<'a> {
    pub fn at(process: &'a Process, site: u64) -> Stack<'a> {
        let mut frames: Vec<_> = process
            .symbols
            .stack(site)
            .into_iter()
            .map(|f| (f, owner(f)))
            .collect();
        // What the runtime itself calls is the runtime's, named or not.
        let is_entry = |frame: &Frame| frame.function.as_deref().is_some_and(is_runtime_call);
        let entry = frames
            .iter()
            .position(|&(frame, owner)| owner == Owner::Platform && is_entry(frame));
        for (frame, owner) in &mut frames[..entry.unwrap_or(0)] {
            if frame.line.is_none() {
                *owner = Owner::Platform;
            }
        }
        python::adopt_command_line(&mut frames);
        let compiled = python::pass_over_compiled(&mut frames);
        Stack {
            frames,
            symbols: &process.symbols,
            provider: None,
            model_lines: process.model_lines.get(&site).map_or(&[], Vec::as_slice),
            compiled,
        }
    }

    /// Without the frames that a forked Python child has inherited from its parent.
    pub(crate) fn since_fork(process: &'a Process, site: u64) -> Stack<'a> {
        let mut stack = Stack::at(process, site);
        let start = stack
            .frames()
            .position(|frame| has_role(frame, Role::ChildWorker));
        stack
            .frames
            .truncate(start.map_or(usize::MAX, |start| start + 1));
        stack
    }

    pub fn of(process: &'a Process, call: &Call) -> Stack<'a> {
        let mut stack = Stack::at(process, call.site);
        // nvcc gives each kernel a host function of the same name, which launches it.
        let signature = (call.kernel())
            .and_then(|kernel| Some(process.symbols.kernels.get(&kernel)?.demangled.as_str()));
        let kernel = signature.map(short_name);
        let last = |name: &str| name.rsplit("::").next().map(str::to_string);
        let functions = stack.frames().filter_map(|frame| frame.function.as_deref());
        let stubs = functions.filter(|function| function.contains("_device_stub_"));
        let stubs: Vec<&str> = stubs.take(MAX_STUBS).collect();
        let mut after_stub = false;
        for (frame, owner) in stack
            .frames
            .iter_mut()
            .filter(|(frame, _)| frame.module.is_some())
        {
            let function = short_name(frame.function.as_deref().unwrap_or(""));
            let is_named_so = match &kernel {
                Some(kernel) => {
                    *kernel == function || (after_stub && last(kernel) == last(&function))
                }
                // A kernel that is still being loaded has no name yet, but its stub has it.
                None => after_stub && stub_names(&stubs, &function),
            };
            after_stub |= function.contains("_device_stub_");
            if is_named_so {
                *owner = Owner::Platform;
            }
            if *owner != Owner::Platform || is_named_so {
                break;
            }
        }
        if let Some(signature) = signature {
            stack.pass_over_launchers(signature);
        }
        stack
    }

    /// The frame that the user would edit.
    pub fn blamed(&self) -> Option<&'a Frame> {
        self.blamed_index().map(|index| self.frames[index].0)
    }

    fn blamed_index(&self) -> Option<usize> {
        let find = |wanted: Owner, lined: bool| {
            self.frames.iter().position(|&(frame, owner)| {
                let known = if lined {
                    frame.line.is_some()
                } else {
                    frame.function.is_some()
                };
                owner == wanted && known
            })
        };
        (self.provider)
            .or_else(|| find(Owner::User, true))
            .or_else(|| find(Owner::Installed, true))
            .or_else(|| find(Owner::User, false))
            .or_else(|| find(Owner::Installed, false))
    }

    pub fn location(&self) -> Option<Location> {
        self.blamed().map(locate)
    }

    /// The user's frames whose source is known, innermost first, each with its line's text.
    pub(crate) fn own_lines(&self) -> impl Iterator<Item = (&'a Frame, &'a str)> {
        let own = self.owned().filter(|&(_, owner)| owner == Owner::User);
        own.filter_map(|(frame, _)| {
            Some((
                frame,
                self.symbols
                    .source_line(frame.file.as_ref()?, frame.line?)?,
            ))
        })
    }

    pub fn has_user_code(&self) -> bool {
        self.blamed_index()
            .is_some_and(|index| self.frames[index].1 == Owner::User)
    }

    /// Whether a library made the call on its own account, and so may have expected it to fail.
    pub fn is_through_library(&self) -> bool {
        let inner = &self.frames[..self.blamed_index().unwrap_or(self.frames.len())];
        !self.has_user_code()
            || inner
                .iter()
                .any(|&(_, owner)| matches!(owner, Owner::Framework | Owner::Installed))
    }

    /// The runtime's function that made the driver call, such as `cudaDeviceSynchronize`.
    pub fn runtime_call(&self) -> Option<String> {
        let platform = self
            .frames
            .iter()
            .take_while(|(_, owner)| *owner == Owner::Platform);
        let names = platform
            .filter_map(|(frame, _)| frame.function.as_deref())
            .map(short_name);
        let name = names.filter(|name| is_runtime_call(name)).last()?;
        name.split('_').next().map(str::to_string)
    }

    /// Everything outside the platform, innermost first.
    pub fn locations(&self) -> Vec<Location> {
        let has_python = self.frames.iter().any(|(frame, _)| frame.module.is_none());
        let shown = self.frames.iter().filter(|&&(frame, owner)| {
            let known = frame.line.is_some() || (frame.function.is_some() && !has_python);
            let is_made_up = owner != Owner::User && frame.file.as_deref() == Some("<string>");
            owner != Owner::Platform && known && !is_made_up
        });
        shown.map(|(frame, _)| locate(frame)).collect()
    }

    pub fn frames(&self) -> impl Iterator<Item = &'a Frame> {
        self.frames.iter().map(|(frame, _)| *frame)
    }

    /// Whether any frame is a framework's code in this role.
    pub(crate) fn has(&self, role: Role) -> bool {
        self.frames().any(|frame| has_role(frame, role))
    }

    /// The frames that the user's line has called, or all of them if there is no such line.
    pub(crate) fn inner(&self) -> impl Iterator<Item = (&'a Frame, Owner)> {
        let end = self.blamed_index().filter(|_| self.has_user_code());
        self.owned().take(end.unwrap_or(usize::MAX))
    }

    /// Whether the user's line has called a framework's code in this role.
    pub(crate) fn calls(&self, role: Role) -> bool {
        self.inner().any(|(frame, _)| has_role(frame, role))
    }

    pub(crate) fn owned(&self) -> impl Iterator<Item = (&'a Frame, Owner)> {
        self.frames.iter().copied()
    }

    pub(crate) fn runs_python(&self) -> bool {
        self.frames().any(|frame| frame.module.is_none())
    }

    /// Whether any frame's function, file or module has one of these in its name.
    pub fn mentions(&self, parts: &[&str]) -> bool {
        let names = self
            .frames()
            .flat_map(|frame| [&frame.function, &frame.file, &frame.module]);
        names
            .flatten()
            .any(|name| parts.iter().any(|part| name.contains(part)))
    }
}

/// Whether a launch stub in the stack is the one for `function`.
fn stub_names(stubs: &[&str], function: &str) -> bool {
    let name = function.rsplit("::").next().unwrap_or(function);
    let (mangled, plain) = (
        format!("{}{name}", name.len()),
        format!("_device_stub_{name}"),
    );
    stubs
        .iter()
        .any(|stub| stub.contains(&mangled) || stub.contains(&plain))
}

pub(crate) fn locate(frame: &Frame) -> Location {
    let function = match frame.module {
        Some(_) => frame.function.as_deref().map(short_name),
        None => frame.function.clone(),
    };
    Location {
        file: frame.file.clone(),
        line: frame.line,
        function,
    }
}

/// The user's line that made a call.
pub fn location_of(process: &Process, call: &Call) -> Option<Location> {
    Stack::of(process, call).location()
}

/// The user's line that asked for the memory from this site.
pub(crate) fn allocated_at(process: &Process, site: u64) -> Option<Location> {
    let sites = process.memory.values().flat_map(|gpu| &gpu.latest.sites);
    let wrappers = AllocationWrappers::new(process, sites);
    wrappers.stack(process, site).location()
}
