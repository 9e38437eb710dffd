//! 64-bit Arm.

use framehop::UnwindRegsNative;
use framehop::aarch64::PtrAuthMask;

use super::{Registers, Target, UNKNOWN};
use crate::memory::{Memory, u32_at};
use crate::syscalls::Named;

pub const RESTARTING_SYSCALLS: &[Named] = &[];
pub const OTHER_SYSCALLS: &[Named] = &[];

/// Where glibc keeps the kernel's thread id, from a `pthread_t`.
pub const PTHREAD_TID_OFFSET: u64 = 0xd0;

/// Return addresses may be signed in the bits above these.
const ADDRESS_BITS: u64 = (1 << 48) - 1;
const SVC: u32 = 0xd400_0001;

pub fn registers(raw: &libc::user_regs_struct) -> Registers {
    Registers {
        pc: raw.pc,
        sp: raw.sp,
        fp: raw.regs[29],
        link: raw.regs[30],
    }
}

/// The result has overwritten the call's first argument by now, so it cannot start again.
pub fn undo_eintr(_: &mut libc::user_regs_struct) -> bool {
    false
}

pub fn to_framehop(at: Registers) -> UnwindRegsNative {
    UnwindRegsNative::new_with_ptr_auth_mask(PtrAuthMask(ADDRESS_BITS), at.link, at.sp, at.fp)
}

pub fn from_framehop(pc: u64, unwound: &UnwindRegsNative) -> Registers {
    Registers {
        pc,
        sp: unwound.sp(),
        fp: unwound.fp(),
        link: UNKNOWN,
    }
}

/// The caller's registers, given the place and contents of a frame record.
/// GCC puts the record at the bottom of its frame, so the caller's own record marks its `sp`.
pub fn above_record(record: u64, saved_fp: u64, return_address: u64) -> Registers {
    let sp = saved_fp.max(record + 16);
    Registers {
        pc: return_address & ADDRESS_BITS,
        sp,
        fp: saved_fp,
        link: UNKNOWN,
    }
}

/// If `pc` is where signal handlers return to, the registers that the signal interrupted.
pub fn before_signal(memory: Memory, at: Registers) -> Option<Registers> {
    const LOAD_SIGRETURN_NUMBER: u32 = 0xd280_1168;
    let saved = |register: u64| {
        let context =
            size_of::<libc::siginfo_t>() + std::mem::offset_of!(libc::ucontext_t, uc_mcontext.regs);
        memory.u64(at.sp.wrapping_add(context as u64 + 8 * register))
    };
    (memory.u32(at.pc)? == LOAD_SIGRETURN_NUMBER && memory.u32(at.pc + 4)? == SVC).then_some(())?;
    Some(Registers {
        pc: saved(32)?,
        sp: saved(31)?,
        fp: saved(29)?,
        link: saved(30)?,
    })
}

fn branch_target(instruction: u32, address: u64) -> Target {
    Target::Address(address.wrapping_add_signed(((instruction << 6) as i32 >> 4).into()))
}

/// The target of the call that ends at `return_address`, if one does.
pub fn call_before(memory: Memory, return_address: u64) -> Option<Target> {
    let address = return_address.checked_sub(4)?;
    match memory.u32(address)? {
        bl if bl >> 26 == 0b10_0101 => Some(branch_target(bl, address)),
        blr if blr & 0xfeff_f000 == 0xd63f_0000 => Some(Target::Computed),
        _ => None,
    }
}

/// Where the linker's stub at `address` leads, if there is one.
pub fn stub_target(memory: Memory, address: u64) -> Option<u64> {
    const BTI_C: u32 = 0xd503_245f;
    let address = address + if memory.u32(address)? == BTI_C { 4 } else { 0 };
    let (adrp, ldr) = (memory.u32(address)?, memory.u32(address + 4)?);
    // adrp x16, page; ldr x17, [x16, offset]
    (adrp & 0x9f00_001f == 0x9000_0010 && ldr & 0xffc0_03ff == 0xf940_0211).then_some(())?;
    let pages = ((adrp >> 5 << 13 | (adrp >> 29 & 3) << 11) as i32) >> 11;
    let page = (address & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
    memory.u64(page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8))
}

/// The jumps in a function's code that can leave it.
pub fn jumps(code: &[u8], start: u64) -> impl Iterator<Item = Target> {
    (0..code.len())
        .step_by(4)
        .filter_map(move |offset| match u32_at(code, offset)? {
            b if b >> 26 == 0b00_0101 => Some(branch_target(b, start + offset as u64)),
            br if br & 0xfeff_f000 == 0xd61f_0000 => Some(Target::Computed),
            _ => None,
        })
}

/// How far the frame record lies above the stack pointer, by a function's first instructions.
pub fn record_offset(prologue: &[u8], _saved_bytes: u64) -> u64 {
    let mut instructions = (0..prologue.len())
        .step_by(4)
        .filter_map(|at| u32_at(prologue, at));
    // add x29, sp, offset
    instructions
        .find(|add| add & 0xffc0_03ff == 0x9100_03fd)
        .map_or(0, |add| (add >> 10 & 0xfff).into())
}

/// Whether the code may move the stack pointer by an amount that its prologue does not state.
pub fn grows_frame(code: &[u8]) -> bool {
    let mut instructions = (0..code.len()).step_by(4).filter_map(|at| u32_at(code, at));
    // sub sp, sp, register
    instructions.any(|sub| sub & 0xffe0_03ff == 0xcb20_03ff)
}
