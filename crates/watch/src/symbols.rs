//! Puts names into a process's evidence.

use crate::ledger::definitions::{Definitions, NativeFrame, Site};
use cuwhy_recording::{Frame, KernelName, Process, Symbols};
use cuwhy_ring::APIS;
use cuwhy_stacks::{CodeAddress, SourceFrame, Symbolizer, demangle};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::path::Path;

const INTERPRETER: &str = "_PyEval_EvalFrameDefault";

pub fn name_everything(
    process: &mut Process,
    definitions: &Definitions,
    symbolizer: &mut Symbolizer,
) {
    let mut symbols = Symbols::default();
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
                demangled: demangle(symbol),
            };
            symbols.kernels.entry(id).or_insert_with(name);
        }
    }
    let ids: BTreeSet<u64> = process
        .sites()
        .collect::<FxHashSet<_>>()
        .into_iter()
        .collect();
    let sites: Vec<(u64, &Site)> = ids
        .iter()
        .filter_map(|id| Some((*id, definitions.sites.get(id)?)))
        .collect();
    let mut table = FrameTable {
        directory: Path::new(&process.directory),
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
    process.symbols = symbols;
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
