//! One module's ELF image. The driver has relocated it, debug sections included, so addresses in it
//! are device addresses. Functions that were never loaded stay at address 0.

use std::cell::OnceCell;
use std::collections::HashMap;

use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHT_SYMTAB, STT_FUNC};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym, SymbolTable};

use crate::budget::Budget;
use crate::inlines::Inlines;
use crate::lines::Lines;
use crate::{SourceFrame, names};

type Elf = FileHeader64<LE>;

/// A loaded function.
pub struct Function<'a> {
    pub address: u64,
    /// From its first instruction to the end of its section, which may hold helpers after it.
    pub code: &'a [u8],
    /// The address of the section's first function. For a kernel's private helper, that kernel.
    pub section_address: u64,
    pub is_kernel: bool,
    name_offset: u32,
}

pub struct Cubin<'a> {
    bytes: &'a [u8],
    sections: SectionTable<'a, Elf>,
    section_names: &'a [u8],
    symbols: SymbolTable<'a, Elf>,
    symbol_names: &'a [u8],
    debug: OnceCell<(Lines<'a>, Inlines<'a>)>,
}

impl<'a> Cubin<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header = Elf::parse(bytes).ok()?;
        header.endian().ok()?;
        let sections = header.sections(LE, bytes).ok()?;
        let symbols = sections.symbols(LE, bytes, SHT_SYMTAB).ok()?;
        let data = |index| sections.section(index).ok()?.data(LE, bytes).ok();
        Some(Self {
            bytes,
            sections,
            section_names: data(header.section_strings_index(LE, bytes).ok()?)?,
            symbols,
            symbol_names: data(symbols.string_section())?,
            debug: OnceCell::new(),
        })
    }

    pub fn functions(&self) -> Vec<Function<'a>> {
        const STO_CUDA_ENTRY: u8 = 0x10;
        let defined = || {
            let symbols = self.symbols.enumerate();
            let functions = symbols.filter(|(_, symbol)| symbol.st_type() == STT_FUNC);
            functions.filter_map(|(index, symbol)| {
                Some((
                    symbol,
                    self.symbols.symbol_section(LE, symbol, index).ok()??,
                ))
            })
        };
        let mut section_addresses = HashMap::new();
        for (symbol, section) in defined() {
            let lowest = section_addresses.entry(section).or_insert(u64::MAX);
            *lowest = symbol.st_value(LE).min(*lowest);
        }
        let loaded = defined().filter_map(|(symbol, section)| {
            let section_address = *section_addresses.get(&section).filter(|&&at| at != 0)?;
            let code = self
                .sections
                .section(section)
                .ok()?
                .data(LE, self.bytes)
                .ok()?;
            let address = symbol.st_value(LE);
            Some(Function {
                address,
                code: code.get(usize::try_from(address - section_address).ok()?..)?,
                section_address,
                is_kernel: symbol.st_other().0 & STO_CUDA_ENTRY != 0,
                name_offset: symbol.st_name(LE),
            })
        });
        loaded.collect()
    }

    pub fn symbol(&self, function: &Function<'_>, budget: &Budget) -> Option<String> {
        budget.string(self.symbol_names, function.name_offset.into())
    }

    /// The source of an instruction in `function`: what was inlined first, the function itself last.
    pub fn frames(
        &self,
        function: &Function<'_>,
        address: u64,
        budget: &Budget,
    ) -> Option<Vec<SourceFrame>> {
        let (lines, inlines) = self.debug.get_or_init(|| {
            let strings = self.section(".debug_str");
            let (info, abbreviations) =
                (self.section(".debug_info"), self.section(".debug_abbrev"));
            (
                Lines::parse(self.section(".debug_line"), strings, budget),
                Inlines::parse(info, abbreviations, strings, budget),
            )
        });
        // `-lineinfo` describes inlining in the line table, and `-G` in the debug information.
        let mut frames = lines.frames(function.address, address, budget)?;
        if frames.len() == 1 {
            inlines.add_callers(&mut frames, address, lines, budget)?;
        }
        frames.last_mut()?.function = self.symbol(function, budget)?;
        for frame in &mut frames {
            frame.function = names::function(&frame.function, budget)?;
        }
        Some(frames)
    }

    fn section(&self, name: &str) -> &'a [u8] {
        // Comparing prefixes keeps this linear when the names lack their terminators.
        let found = self.sections.iter().find(|section| {
            let rest = self.section_names.get(section.sh_name(LE) as usize..);
            rest.and_then(|rest| rest.strip_prefix(name.as_bytes())?.first()) == Some(&0)
        });
        let data = found.and_then(|section| section.data(LE, self.bytes).ok());
        data.unwrap_or_default()
    }
}
