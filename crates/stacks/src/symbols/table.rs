//! Symbol tables, scanned once: sorting half a million symbols costs more than a report may.

use object::{Object, ObjectSymbol, SymbolKind};

use crate::elf::Elf;

/// The function that covers each of the sorted addresses.
pub fn names<'file, 'data: 'file>(
    files: impl Iterator<Item = &'file Elf<'data>>,
    sorted: &[u64],
) -> Vec<Option<&'data str>> {
    let mut best = vec![None; sorted.len()];
    for symbol in files.flat_map(|file| file.dynamic_symbols().chain(file.symbols())) {
        let (start, size) = (symbol.address(), symbol.size());
        let first = sorted.partition_point(|&address| address < start);
        let covered = sorted[first..]
            .iter()
            .take_while(|&&address| address - start < size.max(1))
            .count();
        if covered == 0 || symbol.kind() != SymbolKind::Text || symbol.is_undefined() {
            continue;
        }
        let Ok(name) = symbol.name() else { continue };
        // Among aliases, the name that people write has the fewest underscores in front.
        let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
        let candidate = (size, underscores, name.len(), name);
        for slot in &mut best[first..first + covered] {
            if !name.is_empty() && slot.is_none_or(|other| candidate < other) {
                *slot = Some(candidate);
            }
        }
    }
    best.into_iter()
        .map(|found| found.map(|(.., name)| name))
        .collect()
}
