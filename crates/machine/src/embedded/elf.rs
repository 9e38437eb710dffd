//! ELF files: a host binary with fat binaries in a section, or a cubin.

use std::fs::File;
use std::io;

use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, ReadCache};

use super::{Architecture, EmbeddedCode, fatbin, invalid};

const MACHINE_CUDA: u16 = 190;

pub fn read(file: &File, code: &mut EmbeddedCode) -> io::Result<()> {
    let damaged = |error| invalid(format!("damaged, or not a 64-bit ELF file: {error}"));
    let data = &ReadCache::new(file);
    let header = FileHeader64::<LittleEndian>::parse(data).map_err(damaged)?;
    let sections = header
        .sections(header.endian().map_err(damaged)?, data)
        .map_err(damaged)?;
    let section = |name: &str| Some(sections.section_by_name(LittleEndian, name.as_bytes())?.1);

    if header.e_machine(LittleEndian).0 == MACHINE_CUDA {
        let attributes =
            section(".nv.compat").and_then(|section| section.data(LittleEndian, data).ok());
        let (abi, flags) = (header.e_ident().abi_version, header.e_flags(LittleEndian).0);
        code.cubins.push(cubin_architecture(
            abi,
            flags,
            attributes.unwrap_or_default(),
        ));
        return Ok(());
    }
    // Relocatable code counts only until the device linker has made the final code from it.
    let fat_binaries = section(".nv_fatbin").or_else(|| section("__nv_relfatbin"));
    match fat_binaries.and_then(|section| section.file_range(LittleEndian)) {
        Some((offset, size)) => fatbin::read_all(file, offset..offset.saturating_add(size), code),
        None => Ok(()),
    }
}

/// A bare cubin does not say that it is for a family, and fits the same GPUs as a plain one.
fn cubin_architecture(abi: u8, flags: u32, attributes: &[u8]) -> Architecture {
    const EXACT_GPU_ATTRIBUTE: [u8; 3] = [2, 9, 1];
    let (number, is_exact) = match abi {
        ..8 => (flags & 0xff, flags & 0x800 != 0),
        8.. => (
            flags >> 8 & 0xff,
            flags & 0x8 != 0 || attributes.starts_with(&EXACT_GPU_ATTRIBUTE),
        ),
    };
    Architecture::numbered(number, is_exact.then_some('a'))
}
