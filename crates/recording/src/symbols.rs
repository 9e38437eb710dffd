//! Names and source lines, so that a recording reads the same on any machine.

use crate::limits::{DEEPEST_STACK, MAX_STACK_BYTES};
use crate::sources::NEIGHBOURS;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

evidence! {
    pub struct Symbols {
        /// Driver functions, without ABI suffixes.
        pub apis: BTreeMap<u16, String>,
        pub kernels: BTreeMap<u64, KernelName>,
        /// Indices into `frames`, innermost first: native frames, then Python's.
        pub sites: BTreeMap<u64, Vec<u32>>,
        pub frames: Vec<Frame>,
        /// The lines that frames point at, with their neighbours.
        pub sources: BTreeMap<String, BTreeMap<u32, String>>,
    }

    pub struct KernelName {
        pub symbol: String,
        pub demangled: String,
    }

    #[derive(Eq, Hash)]
    pub struct Frame {
        pub function: Option<String>,
        pub file: Option<String>,
        pub line: Option<u32>,
        /// The executable or library. Python frames have none.
        pub module: Option<String>,
        /// It belongs to the thread that called `backward`, for which this one works.
        pub borrowed: bool,
    }

    /// A line of the model from which `torch.compile` made a kernel.
    #[non_exhaustive]
    pub struct ModelLine {
        pub file: String,
        pub line: u32,
        /// Those of the kernel's operators that come from this line, such as `embedding`.
        pub operators: Vec<String>,
        /// The kernel has several uses, and this is a line of the first.
        pub is_shared: bool,
    }

    /// The stacks of a process's threads at one moment.
    pub struct Look {
        pub at_ns: u64,
        pub threads: Vec<ThreadStack>,
    }

    pub struct ThreadStack {
        pub thread: u32,
        pub name: String,
        pub on_cpu: bool,
        /// By a signal or a debugger.
        pub is_stopped: bool,
        /// The system call that it sleeps in.
        pub syscall: Option<String>,
        /// A key of [`Symbols::sites`].
        pub site: u64,
        pub holds_gil: bool,
        pub collecting_garbage: bool,
        /// Only where it is proven.
        pub blocker: Option<Blocker>,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Blocker {
    Mutex(u32),
    Join(u32),
    Gil(u32),
}

impl Blocker {
    /// The thread that is waited for.
    pub fn thread(self) -> u32 {
        let (Blocker::Mutex(thread) | Blocker::Join(thread) | Blocker::Gil(thread)) = self;
        thread
    }
}

impl Symbols {
    pub fn api(&self, api: u16) -> &str {
        self.apis
            .get(&api)
            .map_or("a call that was not recorded", String::as_str)
    }

    /// Innermost first. A huge stack loses its outer frames.
    pub fn stack(&self, site: u64) -> Vec<&Frame> {
        let indices = self.sites.get(&site).into_iter().flatten();
        let mut bytes = 0;
        let fits = |frame: &&Frame| {
            bytes += frame.text_bytes();
            bytes <= MAX_STACK_BYTES
        };
        indices
            .take(DEEPEST_STACK)
            .filter_map(|&index| self.frames.get(index as usize))
            .take_while(fits)
            .collect()
    }

    /// A dump's lines are among the sources too, so with one they all stay.
    pub(crate) fn keep_only(
        &mut self,
        sites: &HashSet<u64>,
        kernels: &HashSet<u64>,
        has_dump: bool,
    ) {
        self.sites.retain(|site, _| sites.contains(site));
        self.kernels.retain(|kernel, _| kernels.contains(kernel));
        let (mut all, mut moved) = (std::mem::take(&mut self.frames), HashMap::new());
        for index in self.sites.values_mut().flatten() {
            *index = *moved.entry(*index).or_insert_with(|| {
                let frame = all.get_mut(*index as usize).map(std::mem::take);
                self.frames.push(frame.unwrap_or_default());
                self.frames.len() as u32 - 1
            });
        }
        let places = self.frames.iter();
        let places: BTreeSet<(&str, u32)> = places
            .filter_map(|frame| frame.file.as_deref().zip(frame.line))
            .collect();
        self.sources.retain(|file, lines| {
            lines.retain(|line, _| {
                let near = (&**file, line.saturating_sub(NEIGHBOURS))
                    ..=(&**file, line.saturating_add(NEIGHBOURS));
                has_dump || places.range(near).next().is_some()
            });
            !lines.is_empty()
        });
    }

    pub fn source_line(&self, file: &str, line: u32) -> Option<&str> {
        self.sources.get(file)?.get(&line).map(String::as_str)
    }
}

impl Frame {
    pub(crate) fn text_bytes(&self) -> usize {
        let names = [&self.function, &self.file, &self.module];
        names.into_iter().flatten().map(String::len).sum()
    }
}

impl Look {
    pub fn thread(&self, thread: u32) -> Option<&ThreadStack> {
        self.threads.iter().find(|stack| stack.thread == thread)
    }
}
