//! What happens beside a search: progress, warnings, and starting the GPUs once they would pay.

use std::io;
use std::thread::{self, JoinHandle};

use cuwhy_runtime::Runtime;
use cuwhy_workloads::search::{Part, Scanner, Sharing};

use super::inputs::Inputs;
use crate::progress::Progress;
use crate::{files, say};

/// Starting and closing a GPU take up to half a second, and the files must still be read.
const WORTH_A_GPU_SECONDS: f64 = 1.0;
/// Before this much is searched, cold caches make the host seem slow.
const MEASURED_BYTES: u64 = 64 << 20;

pub struct Watch<'a> {
    pub inputs: &'a Inputs,
    progress: Option<Progress>,
    /// The bytes that were read.
    done: u64,
    /// The current file, and the size of all before it.
    text: usize,
    passed: u64,
    has_gaps: bool,
    /// The scanner, while it may yet be given the GPUs.
    without_gpus: Option<&'a Scanner>,
    starting: Option<JoinHandle<()>>,
}

fn start_gpus(scanner: Scanner) {
    let started = Runtime::new().and_then(|runtime| match runtime.fallback_reason() {
        Some(_) => Ok(()),
        None => scanner.use_devices(runtime.devices(), Sharing::WithHost),
    });
    if let Err(error) = started {
        say(format_args!(
            "warning: the search stays on the CPU: {error}"
        ));
    }
}

impl<'a> Watch<'a> {
    pub fn new(inputs: &'a Inputs, without_gpus: Option<&'a Scanner>) -> Self {
        Self {
            inputs,
            progress: Some(Progress::new(crate::progress::BYTES, inputs.total)),
            done: 0,
            text: 0,
            passed: 0,
            has_gaps: inputs.has_gaps,
            without_gpus,
            starting: None,
        }
    }

    pub fn hide_progress(&mut self) {
        self.progress = None;
    }

    /// Whether every file could be read.
    pub fn is_complete(&self) -> bool {
        !self.has_gaps
    }

    /// The part's result, or `None` if its file is unreadable and the search goes on without it.
    pub fn note<R>(&mut self, part: Part<R>) -> io::Result<Option<R>> {
        let file = &self.inputs.files[part.text];
        self.done += part.bytes;
        self.progress.iter().for_each(|it| it.show(self.done));
        self.consider_gpus(part.text);
        if part.is_utf16 {
            say(format_args!(
                "warning: {} is UTF-16, where words will not match; save it as UTF-8",
                file.path.display()
            ));
        }
        match part.result.map_err(files::naming("read", &file.path)) {
            Err(error) if !file.is_needed => {
                say(format_args!("error: {error}"));
                self.has_gaps = true;
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// The host searches faster than a pipe delivers, so only files can be worth a GPU.
    fn consider_gpus(&mut self, text: usize) {
        let passed = self.inputs.files[self.text..text].iter();
        self.passed += passed.filter_map(|file| file.size).sum::<u64>();
        self.text = text;
        // A search that stops at each file's first match reads less than it passes.
        let passed = self.passed.max(self.done).max(1);
        let left = self.inputs.total.unwrap_or(0).saturating_sub(passed);
        let to_read = left as f64 * self.done as f64 / passed as f64;
        let is_worth_it = |scanner: &mut &Scanner| {
            let seconds = to_read * scanner.host_seconds_per_byte();
            self.done >= MEASURED_BYTES
                && seconds / rayon::current_num_threads() as f64 > WORTH_A_GPU_SECONDS
        };
        if let Some(scanner) = self.without_gpus.take_if(is_worth_it).cloned() {
            self.starting = thread::Builder::new().spawn(|| start_gpus(scanner)).ok();
        }
    }
}

impl Drop for Watch<'_> {
    /// The driver must not be starting while the program exits.
    fn drop(&mut self) {
        drop(self.starting.take().map(JoinHandle::join));
    }
}
