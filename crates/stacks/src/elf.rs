//! ELF files, mapped so that only the pages that are read cost memory.

use std::fs::File;
use std::path::Path;

use memmap2::Mmap;

pub type Elf<'data> = object::read::elf::ElfFile64<'data, object::Endianness>;

pub fn map(path: &Path) -> Option<Mmap> {
    // Opening a FIFO would block.
    if !path.is_file() {
        return None;
    }
    let file = File::open(path).ok()?;
    // SAFETY: the mapping is only read, by parsers that check their bounds. Linkers and
    // installers replace a binary rather than rewrite it, so its bytes hold still.
    unsafe { Mmap::map(&file) }.ok()
}
