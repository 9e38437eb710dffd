//! Inlined calls from a cubin's `.debug_info`, which `-G` builds have.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gimli::{
    Abbreviations, AttributeValue, DebugAbbrev, DebugAbbrevOffset, DebugInfo, DebugStr,
    DebuggingInformationEntry, LittleEndian, UnitHeader, constants as dw,
};

use crate::SourceFrame;
use crate::budget::Budget;
use crate::lines::{Lines, Slice};

struct Call {
    code: Range<u64>,
    /// The callee's offset in `.debug_info`.
    callee: Option<usize>,
    line_program_offset: usize,
    file: u64,
    line: u32,
}

pub struct Inlines<'a> {
    strings: &'a [u8],
    /// Outer calls come before the calls inside them.
    calls: Vec<Call>,
    /// Functions by their offset in `.debug_info`.
    names: BTreeMap<usize, AttributeValue<Slice<'a>>>,
}

impl<'a> Inlines<'a> {
    /// Skips the units that are damaged.
    pub fn parse(info: &'a [u8], tables: &'a [u8], strings: &'a [u8], budget: &Budget) -> Self {
        let units = || {
            let mut units = DebugInfo::new(info, LittleEndian).units();
            std::iter::from_fn(move || units.next().ok()?)
        };
        // Each table is parsed once and ends where the next begins, which keeps the work linear.
        let starts: BTreeSet<_> = units().map(|unit| unit.debug_abbrev_offset().0).collect();
        let ends = starts.iter().skip(1).copied().chain([tables.len()]);
        let parsed = starts.iter().zip(ends).filter_map(|(&start, end)| {
            let table = tables.get(start..end)?;
            budget.spend(table.len() * size_of::<gimli::AttributeSpecification>())?;
            let table = DebugAbbrev::new(table, LittleEndian);
            Some((start, table.abbreviations(DebugAbbrevOffset(0)).ok()?))
        });
        let abbreviations: BTreeMap<_, _> = parsed.collect();

        let mut inlines = Self {
            strings,
            calls: Vec::new(),
            names: BTreeMap::new(),
        };
        for unit in units() {
            if let Some(table) = abbreviations.get(&unit.debug_abbrev_offset().0) {
                inlines.add_unit(&unit, table, budget);
            }
        }
        inlines
    }

    fn add_unit(
        &mut self,
        unit: &UnitHeader<Slice<'a>>,
        abbreviations: &Abbreviations,
        budget: &Budget,
    ) -> Option<()> {
        budget.spend(1)?;
        let mut line_program_offset = 0;
        let mut entries = unit.entries(abbreviations);
        while let Some(entry) = entries.next_dfs().ok()? {
            budget.spend(entry.attrs().len())?;
            match entry.tag() {
                dw::DW_TAG_compile_unit => {
                    if let AttributeValue::DebugLineRef(at) =
                        entry.attr_value(dw::DW_AT_stmt_list)?
                    {
                        line_program_offset = at.0;
                    }
                }
                dw::DW_TAG_subprogram => {
                    let name = [
                        dw::DW_AT_MIPS_linkage_name,
                        dw::DW_AT_linkage_name,
                        dw::DW_AT_name,
                    ]
                    .into_iter()
                    .find_map(|attribute| entry.attr_value(attribute));
                    if let Some(name) = name {
                        budget.spend(size_of_val(&name))?;
                        self.names.insert(unit.offset().0 + entry.offset().0, name);
                    }
                }
                dw::DW_TAG_inlined_subroutine => {
                    if let Some(call) = Call::parse(entry, unit.offset().0, line_program_offset) {
                        budget.spend(size_of::<Call>())?;
                        self.calls.push(call);
                    }
                }
                _ => {}
            }
        }
        Some(())
    }

    /// Names the last frame and appends its call site, for each inlined call around `address`.
    pub fn add_callers(
        &self,
        frames: &mut Vec<SourceFrame>,
        address: u64,
        lines: &Lines<'_>,
        budget: &Budget,
    ) -> Option<()> {
        // A comparison costs far less than an allocation, and honest dumps make many.
        budget.spend(self.calls.len() / 16)?;
        for call in self
            .calls
            .iter()
            .rev()
            .filter(|call| call.code.contains(&address))
        {
            frames.last_mut()?.function = self.callee_name(call, budget).unwrap_or_default();
            frames.push(lines.frame(call.line_program_offset, call.file, call.line, budget)?);
        }
        Some(())
    }

    fn callee_name(&self, call: &Call, budget: &Budget) -> Option<String> {
        match self.names.get(&call.callee?)? {
            AttributeValue::DebugStrRef(offset) => budget.string(self.strings, offset.0 as u64),
            name => budget.text(name.string_value(&DebugStr::default())?.slice()),
        }
    }
}

impl Call {
    fn parse(
        entry: &DebuggingInformationEntry<Slice<'_>>,
        unit_offset: usize,
        line_program_offset: usize,
    ) -> Option<Self> {
        let AttributeValue::Addr(start) = entry.attr_value(dw::DW_AT_low_pc)? else {
            return None;
        };
        let end = match entry.attr_value(dw::DW_AT_high_pc)? {
            AttributeValue::Addr(end) => end,
            length => start.checked_add(length.udata_value()?)?,
        };
        let AttributeValue::FileIndex(file) = entry.attr_value(dw::DW_AT_call_file)? else {
            return None;
        };
        let line = entry.attr_value(dw::DW_AT_call_line)?.udata_value()?;
        Some(Self {
            code: start..end,
            callee: match entry.attr_value(dw::DW_AT_abstract_origin) {
                Some(AttributeValue::UnitRef(offset)) => unit_offset.checked_add(offset.0),
                Some(AttributeValue::DebugInfoRef(offset)) => Some(offset.0),
                _ => None,
            },
            line_program_offset,
            file,
            line: line.try_into().ok()?,
        })
    }
}
