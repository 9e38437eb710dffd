//! Writes dumps around real cubins, for what the recorded dumps do not show.

use std::collections::HashMap;

use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHT_SYMTAB, STT_FUNC};
use object::read::elf::{FileHeader, SectionHeader, Sym};

/// A cubin, relocated the way the driver does it.
pub struct Module {
    pub bytes: Vec<u8>,
    functions: HashMap<String, u64>,
}

impl Module {
    pub fn load(name: &str) -> Self {
        let original = crate::fixture(name);
        let (file, mut bytes) = (&original[..], original.clone());
        let sections = FileHeader64::<LE>::parse(file)
            .unwrap()
            .sections(LE, file)
            .unwrap();
        let symbols = sections.symbols(LE, file, SHT_SYMTAB).unwrap();
        let start = |index| sections.section(index).unwrap().sh_offset(LE) as usize;
        let mut put =
            |at: usize, value: u64| bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());

        let (mut functions, mut addresses) = (HashMap::new(), HashMap::new());
        for (index, symbol) in symbols
            .enumerate()
            .filter(|(_, symbol)| symbol.st_type() == STT_FUNC)
        {
            let section = symbols.symbol_section(LE, symbol, index).unwrap().unwrap();
            let address = 0x7f00_0000_0000 + start(section) as u64 + symbol.st_value(LE);
            put(start(symbols.section()) + 24 * index.0 + 8, address);
            let name = symbols.symbol_name(LE, symbol).unwrap();
            functions.insert(String::from_utf8(name.to_vec()).unwrap(), address);
            addresses.insert(index.0 as u32, address);
        }
        for section in sections.iter() {
            let name = sections.section_name(LE, section).unwrap();
            if !name.starts_with(b".rel") || !name.windows(7).any(|part| part == b".debug_") {
                continue;
            }
            let plain = section
                .rel(LE, file)
                .unwrap()
                .map_or(&[][..], |found| found.0);
            let added = section
                .rela(LE, file)
                .unwrap()
                .map_or(&[][..], |found| found.0);
            for entry in plain
                .iter()
                .map(|&entry| entry.into())
                .chain(added.iter().copied())
            {
                if let Some(address) = addresses.get(&entry.r_sym(LE, false)) {
                    let at = start(section.info_link(LE)) + entry.r_offset.get(LE) as usize;
                    put(at, address + entry.r_addend.get(LE) as u64);
                }
            }
        }
        Self { bytes, functions }
    }

    pub fn at(&self, symbol: &str, offset: u64) -> u64 {
        self.functions[symbol] + offset
    }
}

#[derive(Clone, Default)]
pub struct Thread {
    /// The PC, then return addresses.
    pub stack: Vec<u64>,
    pub exception: u32,
    pub blocked: bool,
}

#[derive(Clone, Default)]
pub struct Warp {
    pub threads: Vec<Thread>,
    pub error_pc: Option<u64>,
    pub broken: bool,
}

impl Warp {
    pub fn at(stack: &[u64]) -> Self {
        let thread = Thread {
            stack: stack.to_vec(),
            ..Thread::default()
        };
        Self {
            threads: vec![thread; 2],
            ..Self::default()
        }
    }
}

/// A device with one SM. Each grid has one block and is numbered from 1.
#[derive(Clone, Default)]
pub struct Gpu {
    pub cubin: Vec<u8>,
    /// Entry addresses and warps.
    pub grids: Vec<(u64, Vec<Warp>)>,
    /// The SM's exception and error PC.
    pub error: Option<(u32, u64)>,
}

/// Entry sizes for devices, grids, SMs, blocks, warps and lanes.
#[derive(Clone, Copy)]
pub struct Driver([usize; 6]);

pub const OLD: Driver = Driver([80, 104, 8, 24, 32, 48]);
pub const CURRENT: Driver = Driver([88, 136, 48, 56, 64, 56]);
pub const FUTURE: Driver = Driver([104, 160, 64, 72, 96, 80]);

/// Offsets and values. Values are written as 8 bytes, so fields go in rising order.
type Fields = Vec<(usize, u64)>;

#[derive(Default)]
struct Writer {
    bytes: Vec<u8>,
    headers: Vec<u8>,
}

impl Writer {
    fn section(&mut self, kind: u32, parent: (u64, usize), size: usize, data: &[u8]) -> u64 {
        self.headers.extend(record(
            64,
            &[
                (4, kind.into()),
                (24, self.bytes.len() as u64),
                (32, data.len() as u64),
                (40, parent.0),
                (44, parent.1 as u64),
                (56, size as u64),
            ],
        ));
        self.bytes.extend(data);
        self.headers.len() as u64 / 64 - 1
    }

    fn table(
        &mut self,
        kind: u32,
        parent: (u64, usize),
        size: usize,
        rows: impl IntoIterator<Item = Fields>,
    ) -> u64 {
        let data: Vec<_> = rows
            .into_iter()
            .flat_map(|row| record(size, &row))
            .collect();
        self.section(0x8000_0000 + kind, parent, size, &data)
    }

    fn warps(&mut self, block: (u64, usize), warps: &[Warp], Driver(sizes): Driver) {
        let row = |warp: &Warp| {
            let lanes = warp.threads.iter().enumerate();
            let active = lanes
                .map(|(lane, thread)| u64::from(!thread.blocked) << lane)
                .sum();
            let valid = warp.error_pc.is_some().into();
            vec![
                (0, warp.error_pc.unwrap_or(0)),
                (16, active),
                (20, warp.broken.into()),
                (24, valid),
            ]
        };
        let table = self.table(14, block, sizes[4], warps.iter().map(row));
        for (index, warp) in warps.iter().enumerate() {
            let rows = (0..).zip(&warp.threads).map(|(lane, thread)| {
                vec![
                    (0, thread.stack[0]),
                    (16, lane),
                    (20, 32 * index as u64 + lane),
                    (32, thread.exception.into()),
                    (48, if thread.blocked { 9 } else { 1 }),
                ]
            });
            let lanes = self.table(15, (table, index), sizes[5], rows);
            for (lane, thread) in warp.threads.iter().enumerate() {
                let frames = (0..).zip(&thread.stack[1..]);
                self.table(
                    8,
                    (lanes, lane),
                    24,
                    frames.map(|(level, &to)| vec![(8, to), (16, level)]),
                );
            }
        }
    }
}

fn record(size: usize, fields: &[(usize, u64)]) -> Vec<u8> {
    let mut bytes = vec![0; 256];
    for &(offset, value) in fields {
        bytes[offset..offset + 8].copy_from_slice(&value.to_le_bytes());
    }
    bytes.truncate(size);
    bytes
}

pub fn dump(gpus: &[Gpu], driver: Driver) -> Vec<u8> {
    let Driver(sizes) = driver;
    let mut out = Writer {
        bytes: vec![0; 64],
        headers: vec![0; 64],
    };
    let rows = (0..gpus.len() as u64).map(|id| vec![(0, 1), (24, id), (56, 9), (64, 16)]);
    let devices = out.table(9, (0, 0), sizes[0], rows);
    for (index, gpu) in gpus.iter().enumerate() {
        let device = (devices, index);
        let contexts = out.table(10, device, 40, [vec![]]);
        let modules = out.table(16, (contexts, 0), 8, [vec![]]);
        out.section(0x8000_0007, (modules, 0), 0, &gpu.cubin);
        let grids = || (1..).zip(&gpu.grids);
        out.table(
            12,
            device,
            sizes[1],
            grids().map(|(id, grid)| vec![(0, id), (24, grid.0)]),
        );
        let error = gpu
            .error
            .map(|(code, pc)| vec![(8, code.into()), (12, 1), (16, pc)]);
        let sms = out.table(11, device, sizes[2], [error.unwrap_or_default()]);
        let blocks = out.table(13, (sms, 0), sizes[3], grids().map(|(id, _)| vec![(0, id)]));
        for (block, (_, warps)) in gpu.grids.iter().enumerate() {
            out.warps((blocks, block), warps, driver);
        }
    }
    let strings = out.section(3, (0, 0), 0, b"\0Test GPU\0");

    // The count stands in the first section header, as it does in a dump of a full GPU.
    out.headers[32..40].copy_from_slice(&(strings + 1).to_le_bytes());
    let magic = u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\x33");
    let end = out.bytes.len() as u64;
    let header = [
        (0, magic),
        (16, 4),
        (18, 190),
        (40, end),
        (58, 64),
        (62, strings),
    ];
    out.bytes[..64].copy_from_slice(&record(64, &header));
    [out.bytes, out.headers].concat()
}
