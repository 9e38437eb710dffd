//! Finds the user's own line in a stack.

use crate::Location;
use cuwhy_recording::{Call, Frame, Process};

/// From the least to the most likely to be edited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// CUDA's driver and runtime, launch stubs, and the system's libraries.
    Platform,
    /// A GPU framework or library.
    Framework,
    Installed,
    User,
}

/// A launch passes through one stub, and perhaps its wrapper.
const MOST_STUBS: usize = 8;
const PLATFORM_MODULES: &[&str] = &[
    "libcuda.so",
    "libcudart",
    "libnvidia-",
    "libcupti",
    "libcuwhy_probe",
    "libc.so",
    "libc-2",
    "libpthread",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libgomp",
    "libomp.",
    "libm.so",
    "libdl.",
    "libffi",
    "libpython",
    "libasan",
    "ld-linux",
    "linux-vdso",
    "_ctypes",
    "python3",
    "python2",
];
const FRAMEWORK_MODULES: &[&str] = &[
    "libcublas",
    "libcudnn",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcutensor",
    "libnccl",
    "libnpp",
    "libnv",
    "libtorch",
    "libc10",
    "libopencv",
    "libonnxruntime",
    "__triton_launcher",
    "cuda_utils",
];
const FRAMEWORK_PACKAGES: &[&str] = &[
    "torch",
    "triton",
    "jax",
    "jaxlib",
    "jax_plugins",
    "cupy",
    "cupyx",
    "cupy_backends",
    "numba",
    "numba_cuda",
    "cuda",
    "nvidia",
    "tensorflow",
    "pycuda",
    "warp",
    "taichi",
];
const PLATFORM_FUNCTIONS: &[&str] = &[
    "libcudart_static_",
    "__cuda",
    "cudart::",
    "__device_stub_",
    "__wrapper__device_stub",
    "std::",
    "__gnu_cxx::",
    "core::",
    "alloc::",
    "_Py",
    "__libc_",
    "__nv_",
    "__sti____cuda",
];
const FRAMEWORK_FUNCTIONS: &[&str] = &[
    "thrust::",
    "cub::",
    "cuda::",
    "cutlass::",
    "at::",
    "c10::",
    "torch::",
    "cudarc::",
    "cuwhy_runtime::",
];
const PLATFORM_FILES: &[&str] = &[
    "/usr/include/",
    "/include/c++/",
    "/usr/lib/gcc/",
    "/rustc/",
    "/rustlib/",
    "cudafe1.stub.c",
    "/include/crt/",
    "/cuda_runtime.h",
    "/cuda_runtime_api.h",
];
const FRAMEWORK_FILES: &[&str] = &[
    "/thrust/",
    "/cub/",
    "/cccl/",
    "/torchinductor_",
    "/.triton/",
    "/cudarc-",
];

pub fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// A demangled function without its return type, template arguments and parameters.
pub fn short_name(function: &str) -> String {
    let function = function.replace("(anonymous namespace)::", "");
    let mut depth = 0usize;
    let outside = |character: &char| {
        let was = depth;
        match character {
            '<' | '(' | '{' | '[' => depth += 1,
            '>' | ')' | '}' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        was == 0 && depth == 0
    };
    let plain: String = function.chars().filter(outside).collect();
    let plain = plain.trim_end_matches(" const").trim();
    plain
        .rsplit(' ')
        .next()
        .filter(|name| !name.is_empty())
        .unwrap_or(&function)
        .replace("::::operator", "::{lambda}")
}

/// Whether this is one of the runtime's public functions, such as `cudaMemcpy2D`.
fn is_runtime_call(name: &str) -> bool {
    const STEMS: &[&str] = &[
        "Launch",
        "Mem",
        "Malloc",
        "Free",
        "Stream",
        "Event",
        "Device",
        "Graph",
        "Host",
        "Func",
        "Get",
        "Set",
        "Occupancy",
        "Thread",
        "Ipc",
        "Create",
        "Destroy",
        "Library",
        "Pointer",
        "Init",
        "Import",
        "Wait",
        "Signal",
        "Peek",
    ];
    name.strip_prefix("cuda")
        .is_some_and(|rest| STEMS.iter().any(|stem| rest.starts_with(stem)))
}

fn package_owner(path: &str) -> Option<Owner> {
    let (_, inside) = path
        .rsplit_once("/site-packages/")
        .or(path.rsplit_once("/dist-packages/"))?;
    let package = inside.split('/').next()?;
    Some(if FRAMEWORK_PACKAGES.contains(&package) {
        Owner::Framework
    } else {
        Owner::Installed
    })
}

/// Python that a library wrote: passed to `exec`, or named by its hash in Inductor's cache.
fn is_generated(file: &str) -> bool {
    const TYPED: &[&str] = &["<stdin>", "<python-input", "<ipython-input", "<console>"];
    let hash = base_name(file)
        .strip_prefix('c')
        .and_then(|name| name.strip_suffix(".py"));
    let is_base32 = |letter: u8| matches!(letter, b'a'..=b'z' | b'2'..=b'7');
    (file.starts_with('<') && !TYPED.iter().any(|start| file.starts_with(start)))
        || hash.is_some_and(|hash| hash.len() == 51 && hash.bytes().all(is_base32))
}

pub fn owner(frame: &Frame) -> Owner {
    let file = frame.file.as_deref().unwrap_or("");
    let starts = |text: &str, list: &[&str]| list.iter().any(|start| text.starts_with(start));
    let holds = |list: &[&str]| list.iter().any(|part| file.contains(part));
    let Some(module) = frame.module.as_deref() else {
        let standard = file.contains("/lib/python3") || file.contains("/lib64/python3");
        return package_owner(file).unwrap_or(match () {
            () if standard || file.starts_with("<frozen") => Owner::Platform,
            () if holds(FRAMEWORK_FILES) || is_generated(file) => Owner::Framework,
            () => Owner::User,
        });
    };
    let (name, function) = (base_name(module), frame.function.as_deref().unwrap_or(""));
    let function = short_name(function.trim_start_matches('<'));
    // A function with a line of its own is the user's, whatever it is called.
    let is_reserved = frame.line.is_none() || function.starts_with('_');
    let is_runtime = is_runtime_call(&function) && frame.line.is_none();
    if starts(name, PLATFORM_MODULES)
        || name == "python"
        || module.contains("/lib-dynload/")
        || (is_reserved && starts(&function, PLATFORM_FUNCTIONS))
        || is_runtime
        || function == "_start"
        || holds(PLATFORM_FILES)
    {
        Owner::Platform
    } else if starts(name, FRAMEWORK_MODULES)
        || starts(&function, FRAMEWORK_FUNCTIONS)
        || holds(FRAMEWORK_FILES)
    {
        Owner::Framework
    } else if let Some(owner) = package_owner(module).or_else(|| package_owner(file)) {
        owner
    } else if starts(module, &["/usr/lib", "/lib"]) || file.contains("/.cargo/registry/") {
        Owner::Installed
    } else {
        Owner::User
    }
}

/// A stack, with each frame's owner.
pub struct Stack<'a> {
    frames: Vec<(&'a Frame, Owner)>,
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
        adopt_command_line(&mut frames);
        Stack { frames }
    }

    pub fn of(process: &'a Process, call: &Call) -> Stack<'a> {
        let mut stack = Stack::at(process, call.site);
        // nvcc gives each kernel a host function of the same name, which launches it.
        let kernel = call
            .kernel()
            .and_then(|kernel| process.symbols.kernels.get(&kernel));
        let kernel = kernel.map(|kernel| short_name(&kernel.demangled));
        let last = |name: &str| name.rsplit("::").next().map(str::to_string);
        let functions = stack.frames().filter_map(|frame| frame.function.as_deref());
        let stubs = functions.filter(|function| function.contains("_device_stub_"));
        let stubs: Vec<&str> = stubs.take(MOST_STUBS).collect();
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
        stack
    }

    /// The frame that the user would edit.
    pub fn blamed(&self) -> Option<&'a Frame> {
        self.blamed_index().map(|index| self.frames[index].0)
    }

    fn blamed_index(&self) -> Option<usize> {
        let find = |wanted: Owner, lined: bool| {
            self.frames.iter().position(|&(frame, owner)| {
                let is_script = frame.file.as_deref().is_some_and(|file| {
                    file.contains("/bin/") && !file.ends_with(".py") && frame.module.is_none()
                });
                let known = if lined {
                    frame.line.is_some()
                } else {
                    frame.function.is_some()
                };
                // An installed command's entry script is nobody's to edit.
                owner == wanted && known && !is_script
            })
        };
        (find(Owner::User, true))
            .or_else(|| find(Owner::Installed, true))
            .or_else(|| find(Owner::User, false))
            .or_else(|| find(Owner::Installed, false))
    }

    pub fn location(&self) -> Option<Location> {
        self.blamed().map(locate)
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
            owner != Owner::Platform && known
        });
        shown.map(|(frame, _)| locate(frame)).collect()
    }

    pub fn frames(&self) -> impl Iterator<Item = &'a Frame> {
        self.frames.iter().map(|(frame, _)| *frame)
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

/// `python -c` names the user's code as `exec` names a library's.
fn adopt_command_line(frames: &mut [(&Frame, Owner)]) {
    let is_string = |frame: &Frame| frame.file.as_deref() == Some("<string>");
    let is_within = |frame: &Frame, folder| {
        frame
            .file
            .as_deref()
            .is_some_and(|file| file.contains(folder))
    };
    match frames {
        // That is also how multiprocessing starts its children.
        [.., (inner, _), (outermost, owner)]
            if is_string(outermost)
                && is_within(inner, "/multiprocessing/")
                && matches!(inner.function.as_deref(), Some("spawn_main" | "main")) =>
        {
            *owner = Owner::Platform
        }
        [.., (outermost, _)] if is_string(outermost) => {
            let mut is_inductors = false;
            for (frame, owner) in frames.iter_mut().rev() {
                if is_string(frame) && !is_inductors {
                    *owner = Owner::User;
                }
                is_inductors = is_within(frame, "/_inductor/");
            }
        }
        _ => {}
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

fn locate(frame: &Frame) -> Location {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_keep_only_the_name() {
        assert_eq!(
            short_name("void ns::scale<float, (int)3>(float*, int)"),
            "ns::scale"
        );
        assert_eq!(
            short_name("(anonymous namespace)::Worker::run() const"),
            "Worker::run"
        );
        assert_eq!(short_name("main"), "main");
        assert_eq!(
            short_name("main::{lambda(int)#1}::operator()(int) const"),
            "main::{lambda}"
        );
    }

    #[test]
    fn python_frames_are_owned_by_where_they_are_installed() {
        let owner_of = |file: &str| {
            owner(&Frame {
                file: Some(file.into()),
                ..Frame::default()
            })
        };
        assert_eq!(
            owner_of("/v/lib/python3.12/site-packages/torch/_tensor.py"),
            Owner::Framework
        );
        assert_eq!(
            owner_of("/v/lib/python3.12/site-packages/vllm/worker.py"),
            Owner::Installed
        );
        assert_eq!(
            owner_of("/usr/lib/python3.12/threading.py"),
            Owner::Platform
        );
        assert_eq!(owner_of("/home/me/torch/train.py"), Owner::User);
    }
}
