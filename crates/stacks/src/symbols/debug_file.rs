//! Debug information that was moved into a file of its own.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use object::Object;

use super::dwarf;
use crate::elf::{self, Elf};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// Finds the debug file of this very build: a stale one would give wrong lines.
pub fn find(path: &Path, module: &Elf) -> Option<Mmap> {
    let build_id = module.build_id().ok().flatten();
    let link = module.gnu_debuglink().ok().flatten();
    let linked = link.map(|(name, _)| linked_places(path, OsStr::from_bytes(name)));
    let places = build_id
        .and_then(build_id_place)
        .into_iter()
        .chain(linked.into_iter().flatten());
    places.filter_map(|place| elf::map(&place)).find(|bytes| {
        Elf::parse(&**bytes).is_ok_and(|debug| {
            dwarf::is_in(&debug)
                && match build_id {
                    Some(_) => debug.build_id().ok().flatten() == build_id,
                    None => link.is_some_and(|(_, sum)| crc32fast::hash(bytes) == sum),
                }
        })
    })
}

fn build_id_place(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!("{SYSTEM_FOLDER}/.build-id/{first:02x}/{rest}.debug").into())
}

fn linked_places(module: &Path, name: &OsStr) -> [PathBuf; 3] {
    let folder = module.parent().unwrap_or(Path::new(""));
    let mirrored = Path::new(SYSTEM_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
    [
        folder.join(name),
        folder.join(".debug").join(name),
        mirrored.join(name),
    ]
}
