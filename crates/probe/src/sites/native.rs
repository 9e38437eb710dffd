//! Native stacks, unwound once and recognised afterwards.
//!
//! Unwinding is a function of a few words on the stack. A known stack keeps those words with
//! their addresses, so recognising it takes one independent load per frame. Where a word differs,
//! a table of forks leads on to the known stack that has that word there.

use super::rules::{Base, Rules, Slot};
use crate::ablation::Part;
use crate::arch;
use crate::side_stack::on_side_stack;
use crate::sys::{mix, mix_two, read};
use crate::table::Table;
use crate::writer::Writer;
use std::ops::Range;

pub const DEEPEST: usize = 100;
const MAX_STACKS: usize = 4096;

/// The program counter, the stack pointer and the frame pointer.
type Registers = (usize, usize, usize);
/// A word that the unwinding read: its address and its value.
type Word = (usize, usize);

/// All that a launch needs of a known stack. The default one has no frames.
#[derive(Clone, Copy, Default)]
pub struct Stack {
    pub hash: u64,
    first_word: u32,
    first_address: u32,
    words: u16,
    addresses: u16,
    in_torch: bool,
    pub in_torch_bindings: bool,
}

/// The key of the first stack that was seen with this stack pointer.
#[inline(always)]
fn root(sp: usize) -> u64 {
    sp as u64
}

/// The key of the stack that is like the one under `key` up to a word, and has this value there.
#[inline(always)]
fn fork(key: u64, position: usize, value: usize) -> u64 {
    mix_two(key ^ (position as u64) << 48, value as u64) | 1
}

pub struct NativeStacks {
    bounds: Range<usize>,
    rules: Rules,
    stacks: Table<Stack>,
    learned: usize,
    /// Those of all stacks, one after another.
    words: Vec<Word>,
    return_addresses: Vec<u64>,
    /// Gives the frame pointer's register an address, like the other words.
    frame_pointer: Box<usize>,
    /// The first stack through PyTorch is unwound whole, to learn what sort of thread this is.
    has_seen_torch: bool,
}

impl NativeStacks {
    pub fn new() -> NativeStacks {
        NativeStacks {
            bounds: stack_bounds(),
            rules: Rules::default(),
            stacks: Table::default(),
            learned: 0,
            words: Vec::new(),
            return_addresses: Vec::new(),
            frame_pointer: Box::new(0),
            has_seen_torch: false,
        }
    }

    /// Must be inlined into the same function as [`NativeStacks::capture`].
    #[inline(always)]
    pub fn begin_capture(&self) -> Registers {
        let registers = arch::registers();
        self.stacks.prefetch(root(registers.1));
        registers
    }

    /// The stack at `registers`, up to the innermost frame of the function at `interpreter`.
    #[inline(always)]
    pub fn capture(
        &mut self,
        registers: Registers,
        interpreter: usize,
        writer: &mut Writer,
    ) -> Stack {
        let (pc, sp, fp) = registers;
        *self.frame_pointer = fp;
        // A fibre's or a signal handler's stack has no known end, so it is not read.
        if !self.bounds.contains(&sp) || !Part::NativeSites.is_on() {
            return Stack::default();
        }
        match self.recognise(sp) {
            Ok(known) => *known,
            Err(key) => self.learn_aside(key, pc, sp, interpreter, writer),
        }
    }

    /// Of the stack that was captured last.
    pub fn return_addresses(&self, stack: Stack) -> &[u64] {
        let start = stack.first_address as usize;
        let range = start..start + usize::from(stack.addresses);
        self.return_addresses.get(range).unwrap_or(&[])
    }

    /// Fails with the key that the stack would have.
    #[inline(always)]
    fn recognise(&self, sp: usize) -> Result<&Stack, u64> {
        let (mut key, mut checked) = (root(sp), 0);
        loop {
            let stack = self.stacks.get(key).ok_or(key)?;
            let (start, words) = (stack.first_word as usize, usize::from(stack.words));
            let unchecked = start + checked.min(words)..start + words;
            let mut value = 0;
            let differs = |&(address, expected): &Word| {
                // SAFETY: the address lay in this thread's stack, above this same stack pointer.
                value = unsafe { (address as *const usize).read_volatile() };
                value != expected
            };
            let unchecked = self.words.get(unchecked).ok_or(key)?;
            let Some(same) = unchecked.iter().position(differs) else {
                return Ok(stack);
            };
            checked += same + 1;
            key = fork(key, checked, value);
        }
    }

    /// A function of its own, so that `capture` keeps its values in registers.
    #[cold]
    #[inline(never)]
    fn learn_aside(
        &mut self,
        key: u64,
        pc: usize,
        sp: usize,
        interpreter: usize,
        writer: &mut Writer,
    ) -> Stack {
        on_side_stack(|| self.learn(key, pc, sp, interpreter, writer))
    }

    fn learn(
        &mut self,
        mut key: u64,
        pc: usize,
        sp: usize,
        interpreter: usize,
        writer: &mut Writer,
    ) -> Stack {
        let (mut stack, words, addresses) = self.unwind(pc, sp, interpreter, writer);
        // A library that was replaced by another unwinds differently at the same addresses.
        if self.learned >= MAX_STACKS || self.rules.take_changed() {
            (self.stacks, self.learned, key) = (Table::default(), 0, root(sp));
            self.words.clear();
            self.return_addresses.clear();
        }
        (stack.first_word, stack.words) = (self.words.len() as u32, words.len() as u16);
        (stack.first_address, stack.addresses) =
            (self.return_addresses.len() as u32, addresses.len() as u16);
        self.words.extend(words);
        self.return_addresses.extend(addresses);
        self.learned += 1;
        let is_one_off = stack.in_torch && !std::mem::replace(&mut self.has_seen_torch, true);
        if !is_one_off {
            self.stacks.insert(key, stack);
        }
        stack
    }

    /// Also gives the words that it read, in order, and the return addresses.
    fn unwind(
        &mut self,
        pc: usize,
        sp: usize,
        interpreter: usize,
        writer: &mut Writer,
    ) -> (Stack, Vec<Word>, Vec<u64>) {
        let (mut stack, mut words, mut addresses) = (Stack::default(), Vec::new(), Vec::new());
        let readable = sp..self.bounds.end.saturating_sub(7);
        let (mut pc, mut sp) = (pc, sp);
        let mut fp_address = &raw const *self.frame_pointer as usize;
        let take = |words: &mut Vec<_>, address: usize| {
            // SAFETY: in this thread's stack, or our own copy of the frame pointer.
            let value: usize = unsafe { read(address) };
            words.push((address, value));
            value
        };
        for _ in 0..DEEPEST {
            let found = self.rules.at(pc.wrapping_sub(1), interpreter, writer);
            if !found.in_probe {
                addresses.push(pc as u64);
                stack.hash = mix(stack.hash, pc as u64 ^ found.module_hash);
                stack.in_torch |= found.in_torch;
                stack.in_torch_bindings |= found.in_torch_bindings;
            }
            // Under Python, PyTorch's dozens of frames tell nothing, and checking them is most of a launch's cost.
            if found.in_torch && interpreter != 0 && self.has_seen_torch {
                break;
            }
            let Some(rule) = found.rule else { break };
            let slot = |from: usize, offset| {
                let address = from.wrapping_add_signed(offset);
                (readable.contains(&address) && address % 8 == 0).then_some(address)
            };
            let base = match rule.base {
                Base::StackPointer => sp,
                Base::FramePointer => take(&mut words, fp_address),
                Base::SavedAt(offset) => match slot(take(&mut words, fp_address), offset) {
                    Some(saved) => take(&mut words, saved),
                    None => break,
                },
                Base::SignalContext => break,
            };
            let caller_sp = base.wrapping_add_signed(rule.offset);
            let Some(return_slot) = slot(caller_sp, rule.return_offset).filter(|_| caller_sp > sp)
            else {
                break;
            };
            let saved_fp = rule.frame_pointer.and_then(|saved| match saved {
                Slot::FromCallersStack(offset) => slot(caller_sp, offset),
                Slot::FromFramePointer(offset) => slot(take(&mut words, fp_address), offset),
            });
            fp_address = saved_fp.unwrap_or(fp_address);
            pc = arch::code_address(take(&mut words, return_slot));
            sp = caller_sp;
            if pc == 0 {
                break;
            }
        }
        (stack, words, addresses)
    }
}

fn stack_bounds() -> Range<usize> {
    // SAFETY: the attributes are initialised before use, and destroyed once.
    unsafe {
        let mut attributes = std::mem::zeroed();
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) != 0 {
            return 0..0;
        }
        let (mut low, mut bytes) = (std::ptr::null_mut(), 0);
        libc::pthread_attr_getstack(&attributes, &mut low, &mut bytes);
        libc::pthread_attr_destroy(&mut attributes);
        low as usize..low as usize + bytes
    }
}
