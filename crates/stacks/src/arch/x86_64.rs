//! x86-64.

use framehop::UnwindRegsNative;

use super::{Registers, Target, UNKNOWN};
use crate::memory::{Memory, u32_at};
use crate::syscalls::{Named, named};

pub const RESTARTING_SYSCALLS: &[Named] = named!(SYS_poll SYS_select SYS_pause);
pub const OTHER_SYSCALLS: &[Named] =
    named!(SYS_epoll_wait SYS_open SYS_stat SYS_sendfile SYS_fork SYS_vfork SYS_rename SYS_unlink);

/// Where glibc keeps the kernel's thread id, from a `pthread_t`.
pub const PTHREAD_TID_OFFSET: u64 = 0x2d0;

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

pub fn registers(raw: &libc::user_regs_struct) -> Registers {
    Registers {
        pc: raw.rip,
        sp: raw.rsp,
        fp: raw.rbp,
        link: UNKNOWN,
    }
}

/// Makes a system call that our interrupt failed start again, unless a signal handler runs first.
/// Returns whether the registers changed.
pub fn undo_eintr(raw: &mut libc::user_regs_struct) -> bool {
    const ERESTARTNOHAND: i64 = 514;
    let number = raw.orig_rax as i64;
    // A `close` has closed its file even when it fails.
    let failed =
        number >= 0 && number != libc::SYS_close && raw.rax as i64 == -i64::from(libc::EINTR);
    if failed {
        raw.rax = -ERESTARTNOHAND as u64;
    }
    failed
}

pub fn to_framehop(registers: Registers) -> UnwindRegsNative {
    UnwindRegsNative::new(registers.pc, registers.sp, registers.fp)
}

pub fn from_framehop(pc: u64, unwound: &UnwindRegsNative) -> Registers {
    Registers {
        pc,
        sp: unwound.sp(),
        fp: unwound.bp(),
        link: UNKNOWN,
    }
}

/// The caller's registers, given the place and contents of a frame record.
pub fn above_record(record: u64, saved_fp: u64, return_address: u64) -> Registers {
    Registers {
        pc: return_address,
        sp: record + 16,
        fp: saved_fp,
        link: UNKNOWN,
    }
}

/// If `pc` is where signal handlers return to, the registers that the signal interrupted.
pub fn before_signal(memory: Memory, at: Registers) -> Option<Registers> {
    const SIGRETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
    let saved = |register: libc::c_int| {
        let context = std::mem::offset_of!(libc::ucontext_t, uc_mcontext) as u64;
        memory.u64(at.sp.wrapping_add(context + 8 * register as u64))
    };
    (memory.array(at.pc)? == SIGRETURN).then_some(())?;
    Some(Registers {
        pc: saved(libc::REG_RIP)?,
        sp: saved(libc::REG_RSP)?,
        fp: saved(libc::REG_RBP)?,
        link: UNKNOWN,
    })
}

fn displaced(end: u64, code: &[u8], offset: usize) -> Option<u64> {
    Some(end.wrapping_add_signed((u32_at(code, offset)? as i32).into()))
}

/// The target of the call that ends at `return_address`, if one does.
pub fn call_before(memory: Memory, return_address: u64) -> Option<Target> {
    let code = memory.array::<7>(return_address.checked_sub(7)?)?;
    match code {
        [_, _, 0xe8, ..] => displaced(return_address, &code, 3).map(Target::Address),
        [_, 0xff, 0x15, ..] => memory
            .u64(displaced(return_address, &code, 3)?)
            .map(Target::Address),
        _ => (0..6)
            .any(|start| is_computed_call(&code[start..]))
            .then_some(Target::Computed),
    }
}

/// Whether `code` is exactly one `call` through a register or memory.
fn is_computed_call(code: &[u8]) -> bool {
    let [0xff, modrm, rest @ ..] = code else {
        return false;
    };
    let (mode, operation, base) = (modrm >> 6, modrm >> 3 & 7, modrm & 7);
    let has_index = mode != 3 && base == 4;
    let displacement = match mode {
        0 if has_index && rest.first().is_some_and(|index| index & 7 == 5) => 4,
        1 => 1,
        2 => 4,
        _ => 0,
    };
    operation == 2 && rest.len() == usize::from(has_index) + displacement
}

/// Where the linker's stub at `address` leads, if there is one.
pub fn stub_target(memory: Memory, address: u64) -> Option<u64> {
    let bytes = memory.array::<12>(address)?;
    let code = bytes.strip_prefix(ENDBR64).unwrap_or(&bytes);
    let code = code
        .strip_prefix(&[0xf2])
        .unwrap_or(code)
        .strip_prefix(&[0xff, 0x25])?;
    memory.u64(displaced(
        address + (bytes.len() - code.len() + 4) as u64,
        code,
        0,
    )?)
}

/// What looks like a jump in a function's code. Operands may add false ones.
pub fn jumps(code: &[u8], start: u64) -> impl Iterator<Item = Target> {
    (0..code.len()).filter_map(move |offset| {
        let (rest, address) = (&code[offset..], start + offset as u64);
        match *rest {
            [0xe9, ..] => displaced(address + 5, rest, 1).map(Target::Address),
            [0x0f, 0x80..=0x8f, ..] => displaced(address + 6, rest, 2).map(Target::Address),
            [0xeb, near, ..] => Some(Target::Address(
                (address + 2).wrapping_add_signed((near as i8).into()),
            )),
            [0xff, modrm, ..] if modrm >> 3 & 7 == 4 => Some(Target::Computed),
            _ => None,
        }
    })
}

/// How far the frame record lies above the stack pointer, by a function's first instructions.
/// `alloca` and pushed arguments add to it. `saved_bytes` are the registers pushed below the record.
pub fn record_offset(prologue: &[u8], saved_bytes: u64) -> u64 {
    const PAGE_PROBE: &[u8] = &[0x48, 0x83, 0x0c, 0x24, 0x00];
    let mut locals = 0;
    let mut code = prologue;
    while !code.is_empty() {
        let (bytes, rest) = match *code {
            // sub rsp, imm8; sub rsp, imm32; add rsp, -128
            [0x48, 0x83, 0xec, bytes @ 0..0x80, ref rest @ ..] => (bytes.into(), rest),
            [0x48, 0x81, 0xec, a, b, c, 0, ref rest @ ..] => {
                (u32::from_le_bytes([a, b, c, 0]), rest)
            }
            [0x48, 0x83, 0xc4, 0x80, ref rest @ ..] => (128, rest),
            // lea r11, [rsp - imm32] opens a loop of 17 bytes that probes a large frame.
            [0x4c, 0x8d, 0x9c, 0x24, a, b, c, 0xff, ref rest @ ..] => {
                locals += u64::from(i32::from_le_bytes([a, b, c, 0xff]).unsigned_abs());
                code = rest.get(17..).unwrap_or_default();
                continue;
            }
            _ if locals > 0 => break,
            _ => {
                code = &code[1..];
                continue;
            }
        };
        locals += u64::from(bytes);
        let Some(rest) = rest.strip_prefix(PAGE_PROBE) else {
            break;
        };
        code = rest;
    }
    saved_bytes + locals
}

/// Whether the code may move the stack pointer by an amount that its prologue does not state.
pub fn grows_frame(code: &[u8]) -> bool {
    code.windows(3).any(|bytes| match *bytes {
        // sub rsp, register
        [0x48 | 0x4c, 0x29, modrm] => modrm & 0xc7 == 0xc4,
        // and rsp, alignment; mov rsp, rax
        [0x48, 0x81 | 0x83, 0xe4] | [0x48, 0x89, 0xc4] => true,
        _ => false,
    })
}
