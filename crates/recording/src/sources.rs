use crate::Process;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

pub const NEIGHBOURS: u32 = 2;
const LARGEST_SOURCE: u64 = 16 << 20;
const LONGEST_LINE: usize = 400;

/// Copies in the lines that frames and dumps point at, from wherever `find` says a file is.
pub fn add_sources(process: &mut Process, find: impl Fn(&str) -> Option<PathBuf>) {
    let mut wanted = BTreeMap::<&str, BTreeSet<u32>>::new();
    let host = process
        .symbols
        .frames
        .iter()
        .filter_map(|frame| frame.file.as_deref().zip(frame.line));
    let devices = process.dump.iter().flat_map(|dump| &dump.devices);
    let places = devices.flat_map(|device| {
        let faulted = device.fault.iter().filter_map(|fault| fault.place.as_ref());
        device
            .kernels
            .iter()
            .flat_map(|kernel| &kernel.places)
            .chain(faulted)
    });
    let device = places
        .flat_map(|place| &place.frames)
        .map(|frame| (frame.file.as_str(), frame.line));
    let model = process.model_lines.values().flatten();
    let model = model.map(|one| (one.file.as_str(), one.line));
    for (file, line) in host.chain(device).chain(model) {
        wanted
            .entry(file)
            .or_default()
            .extend(line.saturating_sub(NEIGHBOURS)..=line.saturating_add(NEIGHBOURS));
    }
    for (file, numbers) in wanted {
        let is_source = |path: &PathBuf| {
            path.metadata()
                .is_ok_and(|m| m.is_file() && m.len() <= LARGEST_SOURCE)
        };
        let Some(bytes) = find(file)
            .filter(is_source)
            .and_then(|path| std::fs::read(path).ok())
        else {
            continue;
        };
        let text = String::from_utf8_lossy(&bytes);
        let lines = (1..)
            .zip(text.trim_start_matches('\u{feff}').lines())
            .filter(|(number, _)| numbers.contains(number));
        let lines = lines.map(|(number, line)| (number, line.chars().take(LONGEST_LINE).collect()));
        process
            .symbols
            .sources
            .entry(file.into())
            .or_insert_with(|| lines.collect());
    }
}
