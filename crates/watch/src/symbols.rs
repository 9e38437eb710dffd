//! Puts names into a process's evidence.

use crate::ledger::definitions::{Definitions, NativeFrame, Site};
use cuwhy_recording::{Blocker, Frame, KernelName, Process, Symbols, ThreadStack};
use cuwhy_ring::APIS;
use cuwhy_stacks::{CodeAddress, SourceFrame, Symbolizer, Thread, ThreadState, Through, demangle};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::path::Path;

const INTERPRETER: &str = "_PyEval_EvalFrameDefault";

pub fn name_everything(
    process: &mut Process,
    definitions: &Definitions,
    symbolizer: &mut Symbolizer,
) {
    let sites: FxHashSet<u64> = process.sites().collect();
    let mut symbols = name_sites(sites, &process.directory, definitions, symbolizer);
    for call in process.calls() {
        if let Some(api) = APIS.get(usize::from(call.api)) {
            symbols
                .apis
                .entry(call.api)
                .or_insert_with(|| api.name().into());
        }
        if let Some((&id, symbol)) = call
            .kernel()
            .and_then(|id| definitions.kernels.get_key_value(&id))
        {
            let name = || KernelName {
                symbol: symbol.clone(),
                demangled: demangle(cuwhy_coredump::without_file_prefix(symbol)),
            };
            symbols.kernels.entry(id).or_insert_with(name);
        }
    }
    process.symbols = symbols;
}

/// The frames of these sites. Relative paths begin at `directory`.
pub fn name_sites(
    ids: impl IntoIterator<Item = u64>,
    directory: &str,
    definitions: &Definitions,
    symbolizer: &mut Symbolizer,
) -> Symbols {
    let mut symbols = Symbols::default();
    let ids: BTreeSet<u64> = ids.into_iter().collect();
    let sites: Vec<(u64, &Site)> = ids
        .iter()
        .filter_map(|id| Some((*id, definitions.sites.get(id)?)))
        .collect();
    let mut table = FrameTable {
        directory: Path::new(directory),
        frames: Vec::new(),
        indices: FxHashMap::default(),
    };
    let native = table.name_native(&sites, definitions, symbolizer);
    let mut python = FxHashMap::default();
    for (id, site) in sites {
        let mut frames: Vec<u32> = site
            .native
            .iter()
            .flat_map(|frame| &native[frame])
            .copied()
            .collect();
        let is_interpreter =
            |&index: &u32| table.frames[index as usize].function.as_deref() == Some(INTERPRETER);
        if let Some(end) = frames
            .iter()
            .position(is_interpreter)
            .filter(|_| !site.python.is_empty())
        {
            frames.truncate(end);
        }
        for (position, id) in site.python.iter().enumerate() {
            let borrowed = position + site.borrowed >= site.python.len();
            if let Some(frame) = definitions.python_frames.get(id) {
                frames.push(
                    *python
                        .entry((*id, borrowed))
                        .or_insert_with(|| table.add(frame, None, borrowed)),
                );
            }
        }
        symbols.sites.insert(id, frames);
    }
    symbols.frames = table.frames;
    symbols
}

/// A thread as evidence. Its stack becomes a site.
pub fn thread_stack(thread: &Thread, definitions: &mut Definitions) -> ThreadStack {
    ThreadStack {
        thread: thread.tid,
        site: definitions.add_stack(&thread.native, &thread.python),
        on_cpu: thread.state == ThreadState::Running,
        is_stopped: thread.state == ThreadState::Stopped,
        name: thread.name.clone(),
        syscall: thread.syscall.clone(),
        holds_gil: thread.holds_gil,
        collecting_garbage: thread.collecting_garbage,
        blocker: thread.waits_for.map(to_blocker),
    }
}

pub fn to_blocker(blocker: cuwhy_stacks::Blocker) -> Blocker {
    match blocker.through {
        Through::Mutex => Blocker::Mutex(blocker.thread),
        Through::Join => Blocker::Join(blocker.thread),
        Through::Gil => Blocker::Gil(blocker.thread),
    }
}

struct FrameTable<'a> {
    directory: &'a Path,
    frames: Vec<Frame>,
    indices: FxHashMap<Frame, u32>,
}

impl FrameTable<'_> {
    fn add(&mut self, place: &SourceFrame, module: Option<&Path>, borrowed: bool) -> u32 {
        let frame = Frame {
            function: place.function.clone(),
            file: place.file.clone(),
            line: place.line,
            module: module.map(|path| path.to_string_lossy().into_owned()),
            borrowed,
        };
        *self.indices.entry(frame).or_insert_with_key(|frame| {
            self.frames.push(frame.clone());
            self.frames.len() as u32 - 1
        })
    }

    fn name_native(
        &mut self,
        sites: &[(u64, &Site)],
        definitions: &Definitions,
        symbolizer: &mut Symbolizer,
    ) -> FxHashMap<NativeFrame, Vec<u32>> {
        let wanted: BTreeSet<NativeFrame> = sites
            .iter()
            .flat_map(|(_, site)| &site.native)
            .copied()
            .collect();
        let code = |&(module, address): &NativeFrame| CodeAddress {
            module: self.directory.join(&definitions.modules[module as usize]),
            address,
        };
        let addresses: Vec<CodeAddress> = wanted.iter().map(code).collect();
        let named = symbolizer.symbolize(&addresses).into_iter().zip(&addresses);
        let indices = named.map(|(mut places, code)| {
            places.resize_with(places.len().max(1), SourceFrame::default);
            places
                .iter()
                .map(|place| self.add(place, Some(&code.module), false))
                .collect()
        });
        wanted.into_iter().zip(indices).collect()
    }
}
