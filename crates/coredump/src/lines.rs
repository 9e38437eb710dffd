//! A cubin's `.debug_line`, with NVIDIA's extension for inlining.
//!
//! Extended opcode 0x90 says that the rows after it were inlined, and gives the callee's name and
//! the number of the row, counted from 1 in its sequence, that holds the call site.

use std::collections::BTreeMap;

use gimli::{
    AttributeValue, DebugLine, DebugLineOffset, DebugStr, DwLne, EndianSlice,
    IncompleteLineProgram, LineInstruction, LineRow, LittleEndian, Reader,
};

use crate::SourceFrame;
use crate::budget::Budget;

pub type Slice<'a> = EndianSlice<'a, LittleEndian>;

const INLINED_CALL: DwLne = DwLne(0x90);
const SET_FUNCTION_NAME: DwLne = DwLne(0x91);

#[derive(Clone, Copy)]
struct Row {
    address: u64,
    file: u32,
    line: u32,
    /// The number of the call site's row, or 0 when the row is not inlined.
    caller: u32,
    name_offset: u32,
}

/// The rows for one stretch of code, by rising address.
struct Sequence {
    program_offset: usize,
    end: u64,
    rows: Vec<Row>,
}

pub struct Lines<'a> {
    strings: &'a [u8],
    /// By offset in the section. A linked cubin has one for each object file.
    programs: BTreeMap<usize, IncompleteLineProgram<Slice<'a>>>,
    /// By first address.
    sequences: BTreeMap<u64, Sequence>,
}

impl<'a> Lines<'a> {
    /// Keeps what comes before the first damage.
    pub fn parse(section: &'a [u8], strings: &'a [u8], budget: &Budget) -> Self {
        let mut lines = Self {
            strings,
            programs: BTreeMap::new(),
            sequences: BTreeMap::new(),
        };
        let mut offset = 0;
        while let Some(next) = lines.add_program(section, offset, budget) {
            offset = next;
        }
        lines
    }

    /// Returns the offset of the next program.
    fn add_program(&mut self, section: &'a [u8], offset: usize, budget: &Budget) -> Option<usize> {
        // Version 5 headers can declare any number of files that take no bytes. ptxas writes 2.
        if !matches!(section.get(offset..)?, [_, _, _, _, 2..=4, 0, ..]) {
            return None;
        }
        let program = DebugLine::new(section, LittleEndian)
            .program(DebugLineOffset(offset), 8, None, None)
            .ok()?;
        let header = program.header();
        budget.spend(size_of_val(&program) + size_of_val(header.file_names()))?;
        let end =
            offset + usize::from(header.format().initial_length_size()) + header.unit_length();
        // The header's last field is where this program's names begin in `.debug_str`.
        let header_end = end - header.raw_program_buf().len();
        let names_base = u32::from_le_bytes(*section.get(..header_end)?.last_chunk()?);

        let program = self.programs.entry(offset).or_insert(program);
        let mut instructions = program.header().instructions();
        let mut state = LineRow::new(program.header());
        let (mut rows, mut caller, mut name) = (Vec::<Row>::new(), 0, 0);
        while let Some(instruction) = instructions.next_instruction(program.header()).ok()? {
            match instruction {
                LineInstruction::UnknownExtended(INLINED_CALL, mut operands) => {
                    caller = operands.read_uleb128_u32().ok()?;
                    name = operands.read_uleb128_u32().ok()?;
                }
                LineInstruction::UnknownExtended(SET_FUNCTION_NAME, mut operands) => {
                    name = operands.read_uleb128_u32().ok()?;
                }
                // gimli negates the step, which overflows for the least one.
                LineInstruction::AdvanceLine(i64::MIN) => return None,
                _ => {}
            }
            if !state.execute(instruction, program).ok()? {
                continue;
            }
            // A sequence at address 0 is for code that was never loaded.
            if state.end_sequence() {
                if let Some(first) = rows.first().filter(|first| first.address != 0) {
                    budget.spend(size_of::<Sequence>())?;
                    let sequence = Sequence {
                        program_offset: offset,
                        end: state.address(),
                        rows: rows.clone(),
                    };
                    self.sequences.insert(first.address, sequence);
                }
                rows.clear();
                (caller, name) = (0, 0);
            } else if rows.first().is_none_or(|first| first.address != 0) {
                budget.spend(size_of::<Row>())?;
                rows.push(Row {
                    address: state.address(),
                    file: state.file_index().try_into().ok()?,
                    line: state.line().map_or(0, u64::from).try_into().ok()?,
                    caller,
                    name_offset: names_base.wrapping_add(name),
                });
            }
            state.reset(program.header());
        }
        Some(end)
    }

    /// The frames at `address`, innermost first. Inlined ones carry their mangled names.
    pub fn frames(&self, function: u64, address: u64, budget: &Budget) -> Option<Vec<SourceFrame>> {
        let (_, sequence) = self.sequences.range(..=address).next_back()?;
        let rows = &sequence.rows;
        let reached = rows.partition_point(|row| row.address <= address);
        // Line 0 marks code that the compiler made up, which belongs to what came before.
        let found = rows[..reached].iter().rposition(|row| row.line != 0);
        budget.spend(reached - found.unwrap_or(0))?;
        let mut index = found?;
        // The compiler's own helpers follow a kernel in its sequence, and have no rows.
        if address >= sequence.end || rows[index].address < function {
            return None;
        }
        let mut frames = Vec::new();
        loop {
            let row = rows[index];
            let mut frame =
                self.frame(sequence.program_offset, row.file.into(), row.line, budget)?;
            // Only earlier rows count as callers, so that the chain ends.
            let Some(caller) = (row.caller as usize)
                .checked_sub(1)
                .filter(|&at| at < index)
            else {
                frames.push(frame);
                return Some(frames);
            };
            let name = budget.string(self.strings, row.name_offset.into());
            frame.function = name.unwrap_or_default();
            frames.push(frame);
            index = caller;
        }
    }

    /// A frame without its function, from a file number of the program at `program_offset`.
    pub fn frame(
        &self,
        program_offset: usize,
        file: u64,
        line: u32,
        budget: &Budget,
    ) -> Option<SourceFrame> {
        budget.spend(size_of::<SourceFrame>())?;
        let header = self.programs.get(&program_offset)?.header();
        let text = |value: AttributeValue<Slice<'a>>| {
            budget.text(value.string_value(&DebugStr::default())?.slice())
        };
        let file = header.file(file)?;
        let directory = file.directory(header).and_then(text).unwrap_or_default();
        Some(SourceFrame {
            file: join(&directory, text(file.path_name())?),
            line,
            function: String::new(),
        })
    }
}

/// The dump may come from another system, so `Path` would be wrong here.
fn join(directory: &str, file: String) -> String {
    let is_absolute = file.starts_with(['/', '\\']) || file.get(1..2) == Some(":");
    if is_absolute || directory.is_empty() {
        return file;
    }
    format!("{}/{file}", directory.trim_end_matches(['/', '\\']))
}
