//! A launch's shape and arguments.

use crate::arch::upper_halves_within;
use crate::call::Call;
use crate::driver::KernelNode;
use crate::kernels::Parameter;
use crate::sys::read;
use cuwhy_ring::{ApiId, Argument, Kind, Operand, Shape};
use std::mem::{MaybeUninit, offset_of};
use zerocopy::IntoBytes;

const MAX_ARGUMENTS: usize = 48;
/// How far into a structure pointers are looked for.
const SCANNED_BYTES: u32 = 1024;
/// Where Linux and the driver put memory. Numbers and packed pairs mostly lie outside.
const POINTERS: std::ops::Range<u64> = 1 << 33..1 << 48;

pub struct LaunchTail {
    shape: Option<Shape>,
    count: usize,
    arguments: [MaybeUninit<Argument>; MAX_ARGUMENTS],
}

/// Where a launch keeps its seven dimensions, its array of parameters, and its `extra` list.
#[inline(always)]
unsafe fn unpack(call: &Call) -> Option<([u32; 7], usize, usize)> {
    let args = &*call.args;
    let pointer = |address: usize| Some(address).filter(|&address| address != 0);
    // SAFETY: the layouts of `CUDA_KERNEL_NODE_PARAMS`, `CUlaunchConfig` and `CUDA_LAUNCH_PARAMS`.
    unsafe {
        match (call.api.kind, call.api.stream) {
            // Field by field, since a node of the first version is shorter than a `KernelNode`.
            (Kind::GraphNode, _) => pointer(args[4]).map(|node| {
                (
                    read(node + offset_of!(KernelNode, grid)),
                    read(node + offset_of!(KernelNode, arguments)),
                    read(node + offset_of!(KernelNode, extra)),
                )
            }),
            (_, Operand::Field(0, 32)) => pointer(args[0]).map(|c| (read(c), args[2], args[3])),
            (_, Operand::Field(..)) => pointer(args[0]).map(|p| (read(p + 8), read(p + 48), 0)),
            (_, Operand::Arg(8)) => {
                // A cooperative launch has no `extra`, but then the array is never null.
                let [_, a, b, c, d, e, f, g, _, array, extra, ..] = *args;
                Some(([a, b, c, d, e, f, g].map(|word| word as u32), array, extra))
            }
            _ => None,
        }
    }
}

/// A node gives its kernel as a function or, where that is null, as a library's kernel.
pub fn node_kernel(call: &Call, function: u64) -> u64 {
    let has_kernel = call.index == ApiId::cuGraphAddKernelNode_v2 as usize && call.args[4] != 0;
    if function == 0 && has_kernel {
        // SAFETY: the layout of `CUDA_KERNEL_NODE_PARAMS_v2`.
        unsafe { read(call.args[4] + offset_of!(KernelNode, kernel)) }
    } else {
        function
    }
}

/// The packed parameters in an `extra` list, and their size.
unsafe fn packed_buffer(extra: usize) -> Option<(usize, usize)> {
    let (mut buffer, mut bytes) = (None, None);
    // SAFETY: the driver has accepted the list, which is pairs that end in a null key.
    unsafe {
        for entry in (extra..).step_by(16).take(if extra == 0 { 0 } else { 2 }) {
            match read::<usize>(entry) {
                1 => buffer = Some(read(entry + 8)),
                2 => bytes = Some(read(read(entry + 8))),
                _ => break,
            }
        }
    }
    buffer.zip(bytes)
}

/// A bit for each of up to 64 words, set where it may be a pointer.
#[inline(always)]
unsafe fn pointers_among(address: usize, words: u32) -> u64 {
    let uppers = (POINTERS.start >> 32) as u32..(POINTERS.end >> 32) as u32;
    let (mut found, mut left) = (0, words as usize);
    // SAFETY: the caller gives that many readable words.
    unsafe {
        while !left.is_multiple_of(4) {
            left -= 1;
            found = found << 1 | u64::from(POINTERS.contains(&read(address + 8 * left)));
        }
        while left != 0 {
            left -= 4;
            found = found << 4 | upper_halves_within(read(address + 8 * left), uppers.clone());
        }
    }
    found
}

impl LaunchTail {
    #[inline(always)]
    pub fn empty() -> LaunchTail {
        LaunchTail {
            shape: None,
            count: 0,
            arguments: [MaybeUninit::uninit(); MAX_ARGUMENTS],
        }
    }

    /// `parameters` must be empty unless the launch succeeded.
    #[inline(always)]
    pub fn fill(&mut self, call: &Call, parameters: &[Parameter]) {
        // SAFETY: the driver has just read the same memory, by the same layout.
        unsafe {
            let Some(([a, b, c, d, e, f, shared_bytes], array, extra)) = unpack(call) else {
                return;
            };
            let (grid, block) = ([a, b, c], [d, e, f]);
            self.shape = Some(Shape {
                grid,
                block,
                shared_bytes,
                parameters: parameters.len() as _,
            });
            let packed = (array == 0 && !parameters.is_empty()).then(|| packed_buffer(extra));
            for (index, parameter) in parameters.iter().enumerate() {
                let end = (parameter.offset + parameter.bytes) as usize;
                let address = match packed {
                    None => read(array + 8 * index),
                    Some(Some((buffer, bytes))) if end <= bytes => {
                        buffer + parameter.offset as usize
                    }
                    Some(_) => return,
                };
                self.keep(index as u16, address, parameter);
            }
        }
    }

    #[inline(always)]
    unsafe fn keep(&mut self, parameter: u16, address: usize, layout: &Parameter) {
        let parameter_bytes = layout.bytes;
        let mut push = |offset: u32, value: u64| {
            if let Some(free) = self.arguments.get_mut(self.count) {
                let offset = (layout.offset + offset) as u16;
                free.write(Argument {
                    value,
                    parameter,
                    offset,
                    parameter_bytes,
                });
                self.count += 1;
            }
        };
        // SAFETY: every read lies within the parameter.
        unsafe {
            match parameter_bytes {
                _ if address == 0 => {}
                4 => push(0, read::<u32>(address).into()),
                8 => push(0, read(address)),
                _ => {
                    let words = parameter_bytes.min(SCANNED_BYTES) / 8;
                    let mut first = 0;
                    while first < words {
                        let start = address + 8 * first as usize;
                        let mut found = pointers_among(start, (words - first).min(64));
                        while found != 0 {
                            let word = first + found.trailing_zeros();
                            push(8 * word, read(address + 8 * word as usize));
                            found &= found - 1;
                        }
                        first += 64;
                    }
                }
            }
        }
    }

    #[inline(always)]
    pub fn parts(&self) -> [&[u8]; 2] {
        // SAFETY: the first `count` have been written.
        let arguments: &[Argument] =
            unsafe { std::slice::from_raw_parts(self.arguments.as_ptr().cast(), self.count) };
        [
            self.shape.as_ref().map_or(&[], IntoBytes::as_bytes),
            arguments.as_bytes(),
        ]
    }
}
