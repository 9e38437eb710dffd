//! The dump's ELF sections as a tree: a section's `link` names its parent table, and its `info`
//! the entry in that table.

use std::collections::HashMap;

use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHT_STRTAB, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader};

use crate::Error;

/// The sections that the summary needs. Registers and memory are never touched.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Devices,
    Contexts,
    Modules,
    Cubin,
    Grids,
    Parameters,
    Sms,
    Blocks,
    Warps,
    Lanes,
    Backtrace,
}

impl Kind {
    fn of(section: &SectionHeader64<LE>) -> Option<Self> {
        const SHT_LOUSER: u32 = 0x8000_0000;
        Some(match section.sh_type(LE).0.checked_sub(SHT_LOUSER)? {
            7 => Self::Cubin,
            8 => Self::Backtrace,
            9 => Self::Devices,
            10 => Self::Contexts,
            11 => Self::Sms,
            12 => Self::Grids,
            13 => Self::Blocks,
            14 => Self::Warps,
            15 => Self::Lanes,
            16 => Self::Modules,
            18 => Self::Parameters,
            _ => return None,
        })
    }

    /// What even the oldest driver writes for each entry, or `None` for raw bytes.
    fn least_entry_size(self) -> Option<u64> {
        match self {
            Self::Cubin | Self::Parameters => None,
            Self::Sms => Some(4),
            Self::Modules => Some(8),
            Self::Blocks | Self::Warps | Self::Backtrace => Some(20),
            Self::Contexts => Some(32),
            Self::Lanes => Some(36),
            Self::Devices => Some(68),
            Self::Grids => Some(96),
        }
    }
}

/// A table's section index, and an entry's index in it.
type Position = (u32, u32);
const ROOT: Position = (0, 0);

#[derive(Clone, Copy)]
struct Section<'a> {
    index: u32,
    bytes: &'a [u8],
    entry_size: usize,
}

pub struct Sections<'a> {
    children: HashMap<(Position, Kind), Section<'a>>,
    strings: &'a [u8],
}

impl<'a> Sections<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let truncated = || Error::Truncated {
            size: bytes.len() as u64,
        };
        if bytes.len() < size_of::<FileHeader64<LE>>() {
            return Err(truncated());
        }
        let header = FileHeader64::<LE>::parse(bytes)
            .ok()
            .filter(|header| [0, 64].contains(&header.e_shentsize(LE)))
            .ok_or(Error::Damaged("its ELF header is invalid"))?;
        // The driver writes the section headers last.
        let headers = header.section_headers(LE, bytes).map_err(|_| truncated())?;
        if headers.iter().all(|section| section.sh_size(LE) == 0) {
            return Err(truncated());
        }

        let mut children = HashMap::new();
        let mut unclaimed = bytes.len();
        for (index, section) in (0..=u32::MAX).zip(headers) {
            let Some(kind) = Kind::of(section).filter(|_| section.sh_size(LE) > 0) else {
                continue;
            };
            let data = section.data(LE, bytes).map_err(|_| truncated())?;
            // Sections that share bytes would let a small file describe a huge GPU.
            unclaimed = unclaimed
                .checked_sub(data.len())
                .ok_or(Error::Damaged("its sections overlap"))?;
            let entry_size = section.sh_entsize(LE);
            if let Some(least) = kind.least_entry_size()
                && !(least..=section.sh_size(LE)).contains(&entry_size)
            {
                return Err(Error::Damaged("a table has an impossible entry size"));
            }
            let parent = (section.sh_link(LE), section.sh_info(LE));
            let section = Section {
                index,
                bytes: data,
                entry_size: entry_size as usize,
            };
            children.insert((parent, kind), section);
        }
        if !children.contains_key(&(ROOT, Kind::Devices)) {
            return Err(Error::Damaged("it has no table of devices"));
        }

        let section_names = header.shstrndx(LE, bytes).ok();
        let strings = (0..=u32::MAX)
            .zip(headers)
            .filter(|(_, section)| section.sh_type(LE) == SHT_STRTAB)
            .min_by_key(|(index, _)| Some(*index) == section_names)
            .and_then(|(_, section)| section.data(LE, bytes).ok())
            .unwrap_or_default();
        Ok(Self { children, strings })
    }

    pub fn devices(&self) -> impl Iterator<Item = Entry<'_>> {
        self.table(ROOT, Kind::Devices)
    }

    fn table(&self, parent: Position, kind: Kind) -> impl Iterator<Item = Entry<'_>> {
        let table = self.children.get(&(parent, kind));
        table.into_iter().flat_map(move |table| {
            let entries = table.bytes.chunks_exact(table.entry_size);
            (0..=u32::MAX).zip(entries).map(move |(row, bytes)| Entry {
                sections: self,
                position: (table.index, row),
                bytes,
            })
        })
    }
}

/// One entry of a table. A field that the dump's driver did not have yet reads as 0.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    sections: &'a Sections<'a>,
    position: Position,
    bytes: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn table(self, kind: Kind) -> impl Iterator<Item = Entry<'a>> {
        self.sections.table(self.position, kind)
    }

    pub fn raw(self, kind: Kind) -> &'a [u8] {
        let section = self.sections.children.get(&(self.position, kind));
        section.map_or(&[], |section| section.bytes)
    }

    pub fn string_table(self) -> &'a [u8] {
        self.sections.strings
    }

    pub fn optional_u32(self, offset: usize) -> Option<u32> {
        self.field(offset).map(u32::from_le_bytes)
    }

    pub fn u32(self, offset: usize) -> u32 {
        self.optional_u32(offset).unwrap_or(0)
    }

    pub fn u64(self, offset: usize) -> u64 {
        self.field(offset).map_or(0, u64::from_le_bytes)
    }

    pub fn xyz(self, offset: usize) -> [u32; 3] {
        [0, 4, 8].map(|axis| self.u32(offset + axis))
    }

    fn field<const N: usize>(self, offset: usize) -> Option<[u8; N]> {
        self.bytes.get(offset..)?.first_chunk().copied()
    }
}
