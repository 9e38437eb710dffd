//! From addresses to functions, files and lines.

mod debug_file;
mod demangle;
mod dwarf;
mod table;

pub use demangle::demangle;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::elf::{self, Elf};
use crate::{CodeAddress, SourceFrame};

const CACHE_BYTES: usize = 16 << 20;

/// Names addresses, and remembers the answers. No file stays open between batches.
#[derive(Debug, Default)]
pub struct Symbolizer {
    modules: HashMap<PathBuf, Known>,
    cached_bytes: usize,
}

#[derive(Debug, Default)]
struct Known {
    /// Tells a rebuilt file from the one that the answers came from.
    stamp: Option<(u64, SystemTime)>,
    frames: HashMap<u64, Vec<SourceFrame>>,
}

impl Symbolizer {
    /// Gives each place its frames, inlined ones first, or none where nothing is known.
    ///
    /// Each module is read once per call, so large batches are much cheaper than small ones.
    pub fn symbolize(&mut self, places: &[CodeAddress]) -> Vec<Vec<SourceFrame>> {
        let mut by_module = BTreeMap::<&Path, Vec<u64>>::new();
        for place in places {
            by_module
                .entry(&place.module)
                .or_default()
                .push(place.address);
        }
        for (module, addresses) in by_module {
            self.learn(module, addresses);
        }
        let answers = places
            .iter()
            .map(|place| self.modules[&place.module].frames[&place.address].clone())
            .collect();
        if self.cached_bytes > CACHE_BYTES {
            *self = Self::default();
        }
        answers
    }

    fn learn(&mut self, module: &Path, mut addresses: Vec<u64>) {
        let known = self.modules.entry(module.to_owned()).or_default();
        let stamp = module
            .metadata()
            .ok()
            .and_then(|file| Some((file.len(), file.modified().ok()?)));
        if stamp.is_some() && stamp != known.stamp {
            known.frames.clear();
            known.stamp = stamp;
        }
        addresses.retain(|address| !known.frames.contains_key(address));
        if addresses.is_empty() {
            return;
        }
        addresses.sort_unstable();
        addresses.dedup();
        let found = look_up(module, &addresses).unwrap_or_else(|| vec![vec![]; addresses.len()]);
        self.cached_bytes +=
            module.as_os_str().len() + found.iter().map(|frames| bytes_of(frames)).sum::<usize>();
        known.frames.extend(addresses.into_iter().zip(found));
    }
}

fn bytes_of(frames: &[SourceFrame]) -> usize {
    const TABLE_ENTRY: usize = 64;
    let texts = frames
        .iter()
        .flat_map(|frame| [&frame.function, &frame.file])
        .flatten();
    TABLE_ENTRY + size_of_val(frames) + texts.map(String::len).sum::<usize>()
}

fn look_up(path: &Path, sorted: &[u64]) -> Option<Vec<Vec<SourceFrame>>> {
    let bytes = elf::map(path)?;
    let module = Elf::parse(&*bytes).ok()?;
    let wants_lines = !is_system_library(path);
    let debug_bytes = (wants_lines && !dwarf::is_in(&module))
        .then(|| debug_file::find(path, &module))
        .flatten();
    let debug = debug_bytes
        .as_deref()
        .and_then(|bytes| Elf::parse(bytes).ok());

    let symbols = table::names([&module].into_iter().chain(&debug), sorted);
    let mut places = wants_lines
        .then(|| dwarf::frames(debug.as_ref().unwrap_or(&module), sorted))
        .flatten()
        .unwrap_or_else(|| vec![vec![]; sorted.len()]);
    for (frames, symbol) in places.iter_mut().zip(symbols) {
        if let Some(symbol) = symbol {
            name_outermost(frames, symbol);
        }
        for name in frames
            .iter_mut()
            .filter_map(|frame| frame.function.as_mut())
        {
            *name = demangle::demangle(name);
        }
    }
    Some(places)
}

/// DWARF gives local C++ functions a bare name, where the symbol has scope and parameters.
fn name_outermost(frames: &mut Vec<SourceFrame>, symbol: &str) {
    if frames.is_empty() {
        frames.push(SourceFrame::default());
    }
    let Some(outermost) = frames.last_mut() else {
        return;
    };
    let says_more = |name: &str| demangle::is_mangled(symbol) && !demangle::is_mangled(name);
    if outermost.function.as_deref().is_none_or(says_more) {
        outermost.function = Some(symbol.to_owned());
    }
}

fn is_system_library(path: &Path) -> bool {
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64"]
        .iter()
        .any(|folder| path.starts_with(folder))
}
