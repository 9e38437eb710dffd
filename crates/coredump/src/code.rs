//! All the code that is loaded on one device, by address.

use crate::SourceFrame;
use crate::budget::Budget;
use crate::cubin::{Cubin, Function};
use crate::sass::{self, Instruction};
use crate::tables;

pub struct Code<'a> {
    cubins: Vec<Cubin<'a>>,
    /// By address, each with the index of its cubin.
    functions: Vec<(Function<'a>, usize)>,
    instruction_size: u32,
    pub budget: &'a Budget,
}

impl<'a> Code<'a> {
    pub fn load(device: tables::Device<'a>, budget: &'a Budget) -> Self {
        let cubins: Vec<_> = device.cubins().filter_map(Cubin::parse).collect();
        let mut functions = Vec::new();
        for (index, cubin) in cubins.iter().enumerate() {
            functions.extend(
                cubin
                    .functions()
                    .into_iter()
                    .map(|function| (function, index)),
            );
        }
        functions.sort_by_key(|(function, _)| (function.address, function.is_kernel));
        Self {
            cubins,
            functions,
            instruction_size: device.instruction_size(),
            budget,
        }
    }

    fn find(&self, address: u64) -> Option<(&Function<'a>, &Cubin<'a>)> {
        let reached = self
            .functions
            .partition_point(|(function, _)| function.address <= address);
        let (function, cubin) = self.functions[..reached].last()?;
        let inside = address - function.address < function.code.len() as u64;
        inside.then(|| (function, &self.cubins[*cubin]))
    }

    /// The entry address of the function that holds `address`.
    pub fn function_at(&self, address: u64) -> Option<u64> {
        self.find(address).map(|(function, _)| function.address)
    }

    /// The entry address of the one kernel that can run `address`, if the code alone tells.
    pub fn kernel_at(&self, address: u64) -> Option<u64> {
        let (function, _) = self.find(address)?;
        let (owner, _) = self.find(function.section_address)?;
        owner.is_kernel.then_some(owner.address)
    }

    pub fn symbol(&self, address: u64) -> Option<String> {
        let (function, cubin) = self.find(address)?;
        cubin.symbol(function, self.budget)
    }

    /// Innermost first, and empty without line information.
    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        let frames =
            |(function, cubin): (_, &Cubin<'_>)| cubin.frames(function, address, self.budget);
        self.find(address).and_then(frames).unwrap_or_default()
    }

    pub fn instruction(&self, address: u64) -> Instruction {
        let decode = |(function, _): (&Function<'_>, _)| {
            let rest = function.code.get((address - function.address) as usize..)?;
            Some(sass::decode(*rest.first_chunk()?))
        };
        let found = self.find(address).filter(|_| self.instruction_size == 16);
        found.and_then(decode).unwrap_or(Instruction::Other)
    }

    /// The compiler often leaves a small loop's first instructions on the line before the loop.
    /// For those, this gives the loop's closing branch.
    pub fn within_loop_line(&self, address: u64) -> u64 {
        const LONGEST_LOOP: usize = 64;
        let ahead = std::iter::successors(Some(address), |&at| Some(self.after(at)));
        let closing = ahead
            .take(LONGEST_LOOP)
            .find_map(|at| match self.instruction(at) {
                Instruction::BranchBack(bytes) => Some((self.after(at).saturating_sub(bytes), at)),
                _ => None,
            });
        let line = |at: u64| self.frames(at).pop();
        let is_inherited = |&(start, end): &(u64, u64)| {
            start <= address
                && self.function_at(end) == self.function_at(address)
                && line(self.before(start)) == line(address)
                && line(end) != line(address)
        };
        closing.filter(is_inherited).map_or(address, |(_, end)| end)
    }

    /// The address of the instruction before the one at `address`.
    pub fn before(&self, address: u64) -> u64 {
        // Before Volta, every fourth word schedules the next three and is no instruction.
        let follows_schedule = self.instruction_size == 8 && address % 32 == 8;
        let step = if follows_schedule {
            16
        } else {
            self.instruction_size
        };
        address.saturating_sub(step.into())
    }

    pub fn after(&self, address: u64) -> u64 {
        address.saturating_add(self.instruction_size.into())
    }
}
