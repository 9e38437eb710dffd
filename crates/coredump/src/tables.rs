//! Where each field lies in the dump's tables. The layouts are those of `cudacoredump.h`.

use crate::budget::Budget;
use crate::sections::{Entry, Kind};

#[derive(Clone, Copy)]
pub struct Device<'a>(pub Entry<'a>);

impl<'a> Device<'a> {
    pub fn name(self, budget: &Budget) -> Option<String> {
        budget.string(self.0.string_table(), self.0.u64(0))
    }

    pub fn id(self) -> u32 {
        self.0.u32(24)
    }

    pub fn architecture(self) -> String {
        format!("sm_{}{}", self.0.u32(56), self.0.u32(60))
    }

    pub fn instruction_size(self) -> u32 {
        self.0.u32(64)
    }

    /// The cubins of every context, with the addresses that they were loaded at.
    pub fn cubins(self) -> impl Iterator<Item = &'a [u8]> {
        let contexts = self.0.table(Kind::Contexts);
        let modules = contexts.flat_map(|context| context.table(Kind::Modules));
        modules.map(|module| module.raw(Kind::Cubin))
    }

    pub fn grids(self) -> impl Iterator<Item = Grid<'a>> {
        self.0.table(Kind::Grids).map(Grid)
    }

    pub fn sms(self) -> impl Iterator<Item = Sm<'a>> {
        self.0.table(Kind::Sms).map(Sm)
    }
}

#[derive(Clone, Copy)]
pub struct Grid<'a>(Entry<'a>);

impl<'a> Grid<'a> {
    pub fn id(self) -> u64 {
        self.0.u64(0)
    }

    pub fn entry_address(self) -> u64 {
        self.0.u64(24)
    }

    pub fn shape(self) -> [u32; 3] {
        self.0.xyz(72)
    }

    pub fn block_shape(self) -> [u32; 3] {
        self.0.xyz(84)
    }

    pub fn host_thread(self) -> Option<u32> {
        Some(self.0.u32(100)).filter(|&thread| thread != 0)
    }

    pub fn parameters(self) -> &'a [u8] {
        self.0.raw(Kind::Parameters)
    }
}

#[derive(Clone, Copy)]
pub struct Sm<'a>(Entry<'a>);

impl<'a> Sm<'a> {
    /// Since driver 555, like the error PC.
    pub fn exception(self) -> Option<u32> {
        Some(self.0.u32(8)).filter(|&code| code != 0)
    }

    pub fn error_pc(self) -> Option<u64> {
        (self.0.u32(12) != 0).then(|| self.0.u64(16))
    }

    pub fn blocks(self) -> impl Iterator<Item = Block<'a>> {
        self.0.table(Kind::Blocks).map(Block)
    }
}

#[derive(Clone, Copy)]
pub struct Block<'a>(Entry<'a>);

impl<'a> Block<'a> {
    pub fn grid_id(self) -> u64 {
        self.0.u64(0)
    }

    pub fn index(self) -> [u32; 3] {
        self.0.xyz(8)
    }

    pub fn warps(self) -> impl Iterator<Item = Warp<'a>> {
        self.0.table(Kind::Warps).map(Warp)
    }
}

#[derive(Clone, Copy)]
pub struct Warp<'a>(Entry<'a>);

impl<'a> Warp<'a> {
    pub fn error_pc(self) -> Option<u64> {
        (self.0.u32(24) != 0).then(|| self.0.u64(0))
    }

    /// Whether `lane` is on the path that the warp was executing.
    pub fn is_active(self, lane: Lane<'_>) -> bool {
        let from_lane = self.0.u32(16).checked_shr(lane.number());
        from_lane.is_some_and(|mask| mask & 1 != 0)
    }

    pub fn hit_breakpoint(self) -> bool {
        self.0.u32(20) != 0
    }

    pub fn lanes(self) -> impl Iterator<Item = Lane<'a>> {
        self.0.table(Kind::Lanes).map(Lane)
    }
}

#[derive(Clone, Copy)]
pub struct Lane<'a>(Entry<'a>);

impl Lane<'_> {
    pub fn pc(self) -> u64 {
        self.0.u64(0)
    }

    fn number(self) -> u32 {
        self.0.u32(16)
    }

    pub fn thread(self) -> [u32; 3] {
        self.0.xyz(20)
    }

    pub fn exception(self) -> Option<u32> {
        Some(self.0.u32(32)).filter(|&code| code != 0)
    }

    /// Whether the thread waits for others of its warp. Known since driver 575.
    pub fn is_blocked(self) -> Option<bool> {
        let state = self.0.optional_u32(48).filter(|&state| state != u32::MAX)?;
        Some((6..=24).contains(&state))
    }

    /// Return addresses, innermost first.
    pub fn return_addresses(self) -> Vec<u64> {
        let mut frames: Vec<_> = self.0.table(Kind::Backtrace).collect();
        frames.sort_by_key(|frame| frame.u32(16));
        frames.iter().map(|frame| frame.u64(8)).collect()
    }
}
