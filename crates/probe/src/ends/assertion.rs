//! The text of a kernel's failed assert, which the driver prints to `stderr` and tells nobody else.
//!
//! So the driver's own reference to `stderr` is pointed at a stream of ours.
//! That passes every byte on, and records the first assert's line. The program's `stderr` stays as it is.

use super::tell;
use crate::intercept::dlsym::{driver_library, real_dlsym};
use crate::sys::{at_most, now_ns};
use core::ffi::{c_char, c_void};
use cuwhy_ring::AssertionRecord;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::*};

/// A record must fit in one block of the ring.
const LONGEST_LINE: usize = 15 << 10;
const ENDING: &[u8] = b"` failed.\n";

/// What the driver takes for `stderr`.
static STREAM: AtomicPtr<libc::FILE> = AtomicPtr::new(null_mut());
/// The line so far, or `None` once an assert has been recorded.
static LINE: Mutex<Option<Vec<u8>>> = Mutex::new(Some(Vec::new()));

#[repr(C)]
struct StreamFunctions {
    read: usize,
    write: unsafe extern "C" fn(*mut c_void, *const u8, usize) -> isize,
    seek_and_close: [usize; 2],
}

unsafe extern "C" {
    static mut stderr: *mut libc::FILE;
    fn fopencookie(
        data: *mut c_void,
        mode: *const c_char,
        functions: StreamFunctions,
    ) -> *mut libc::FILE;
}

pub fn listen() -> Option<()> {
    static HAS_TRIED: AtomicBool = AtomicBool::new(false);
    (!HAS_TRIED.swap(true, Relaxed)).then_some(())?;
    let imports = drivers_imports()?;
    let functions = StreamFunctions {
        read: 0,
        write,
        seek_and_close: [0; 2],
    };
    // SAFETY: the one word that changes leads to a stream before and after, and that stream is never closed.
    unsafe {
        let import =
            (imports.iter()).rfind(|word| word.load(Relaxed) == &raw const stderr as usize)?;
        let stream = Some(fopencookie(null_mut(), c"w".as_ptr(), functions))
            .filter(|stream| !stream.is_null())?;
        libc::setvbuf(stream, null_mut(), libc::_IONBF, 0);
        STREAM.store(stream, Relaxed);

        let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let page = import.as_ptr() as usize & !(page_bytes - 1);
        let protect = |rights| libc::mprotect(page as _, page_bytes, rights) == 0;
        protect(libc::PROT_READ | libc::PROT_WRITE).then_some(())?;
        import.store(STREAM.as_ptr() as usize, Release);
        // The loader leaves a last page writable if the segment does not fill it.
        if page + page_bytes <= imports.as_ptr_range().end as usize {
            protect(libc::PROT_READ);
        }
    }
    Some(())
}

/// The part of the driver's library that the loader fills in, and then makes read-only.
fn drivers_imports() -> Option<&'static [AtomicUsize]> {
    // SAFETY: a library's first page holds its headers, and the driver is never unloaded.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        let function = real_dlsym()(driver_library()?, c"cuInit".as_ptr());
        (libc::dladdr(function, &mut found) != 0).then_some(())?;
        let (base, file) = (found.dli_fbase, *found.dli_fbase.cast::<libc::Elf64_Ehdr>());
        let headers = base.add(file.e_phoff as usize).cast::<libc::Elf64_Phdr>();
        let headers = std::slice::from_raw_parts(headers, file.e_phnum.into());
        let mut loaded = headers
            .iter()
            .filter(|header| header.p_type == libc::PT_LOAD);
        (loaded.next()?.p_vaddr == 0).then_some(())?;
        let part = headers
            .iter()
            .find(|header| header.p_type == libc::PT_GNU_RELRO)?;
        let start = Some(base.add(part.p_vaddr as usize).cast::<AtomicUsize>())
            .filter(|start| start.is_aligned())?;
        Some(std::slice::from_raw_parts(
            start,
            part.p_memsz as usize / size_of::<usize>(),
        ))
    }
}

unsafe extern "C" fn write(_: *mut c_void, text: *const u8, bytes: usize) -> isize {
    // SAFETY: the C library gives this many bytes, and `stderr` is the program's.
    unsafe {
        note(std::slice::from_raw_parts(text, bytes));
        let written = libc::fwrite(text.cast(), 1, bytes, stderr);
        // The driver's own `fflush` reaches only our stream.
        libc::fflush(stderr);
        written as isize
    }
}

/// The driver prints a line in many pieces.
fn note(text: &[u8]) -> Option<()> {
    let mut state = LINE.try_lock().ok()?;
    for piece in text.split_inclusive(|&byte| byte == b'\n') {
        let line = state.as_mut()?;
        line.extend(at_most(piece, LONGEST_LINE - line.len()));
        if line.ends_with(ENDING) {
            tell(|_, writer| _ = writer.write(now_ns(), &AssertionRecord {}, &[line]));
            *state = None;
        } else if piece.ends_with(b"\n") {
            line.clear();
        }
    }
    Some(())
}
