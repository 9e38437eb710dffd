//! The two controls by which the real library and the probe learn a fault's address, and an assert's text.
//!
//! This `ioctl` answers them in the kernel module's place, if the program is linked to us.

use std::ffi::{c_char, c_int, c_ulong};
use std::sync::{Mutex, Once};

/// No file has this descriptor.
const MODULE: c_int = -195;
const CONTROL: c_ulong = 0xc020_462a;
const READ_ERROR_STATES: u32 = 0x83de_030c;
const READ_MMU_FAULTS: u32 = 0x83de_0328;
const HANDLES: [u32; 2] = [0xc1d0_0001, 0x5c00_0002];
const INVALID_ARGUMENT: u32 = 0x1f;
const WRITE: u64 = 1;
const RTLD_LAZY: c_int = 1;
const RTLD_NEXT: isize = -1;

type Ioctl = unsafe extern "C" fn(c_int, c_ulong, usize) -> c_int;

unsafe extern "C" {
    static mut stderr: usize;
    fn fputs(text: *const c_char, stream: usize) -> c_int;
    fn dlopen(path: *const c_char, flags: c_int) -> isize;
    fn dlsym(handle: isize, name: *const c_char) -> Ioctl;
}

#[repr(C)]
struct Control {
    handles: [u32; 2],
    command: u32,
    flags: u32,
    words: *mut u64,
    bytes: u32,
    status: u32,
}

static PAGE: Mutex<u64> = Mutex::new(0);

/// Asks for the multiprocessors' errors, as the real library does when a kernel has faulted.
pub fn faulted_at(address: u64) {
    *PAGE.lock().expect("a panic aborts") = address & !0xfff;
    let mut states = vec![0; 603];
    let mut control = Control {
        handles: HANDLES,
        command: READ_ERROR_STATES,
        flags: 0,
        words: states.as_mut_ptr(),
        bytes: size_of_val(&states[..]) as u32,
        status: 0,
    };
    // SAFETY: the C library has an `ioctl`, and the control outlives the call.
    unsafe {
        // Our own scope would find our own function first.
        let program = dlopen(std::ptr::null(), RTLD_LAZY);
        dlsym(program, c"ioctl".as_ptr())(MODULE, CONTROL, &raw mut control as usize);
    }
}

/// The real library prints each thread's line in pieces, before any call returns the error.
pub fn print_asserts() {
    static PRINTED: Once = Once::new();
    PRINTED.call_once(|| {
        for thread in [c"2", c"3"] {
            let place = c"/src/kernels.cu:7: void gather(int *): block: [0,0,0], thread: [";
            for piece in [
                place,
                thread,
                c",0,0] Assertion `row < rows",
                c"` failed.\n",
            ] {
                // SAFETY: a C string, and the C library's stream.
                unsafe { fputs(piece.as_ptr(), stderr) };
            }
        }
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(descriptor: c_int, request: c_ulong, argument: usize) -> c_int {
    // SAFETY: the caller's own call, or a control with parameters of the size that it states.
    unsafe {
        if (descriptor, request) != (MODULE, CONTROL) {
            return dlsym(RTLD_NEXT, c"ioctl".as_ptr())(descriptor, request, argument);
        }
        let control = &mut *(argument as *mut Control);
        let words = std::slice::from_raw_parts_mut(control.words, control.bytes as usize / 8);
        let page = *PAGE.lock().expect("a panic aborts");
        match (control.handles, control.command, control.bytes) {
            // The flag of a valid MMU fault is byte 4812.
            (HANDLES, READ_ERROR_STATES, 4824) => words[601] = 1 << 32,
            (HANDLES, READ_MMU_FAULTS, 72) => {
                (words[0], words[1], words[8]) = (page, WRITE << 32, 1)
            }
            _ => control.status = INVALID_ARGUMENT,
        }
    }
    0
}
