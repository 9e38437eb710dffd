//! The calling thread's Python frames, read without the GIL.
//!
//! A thread's own frames hold still while it is in a C call. Offsets are those of CPython's
//! headers for 64-bit default builds; any other interpreter gets native stacks only.

use crate::intercept::dlsym::global_symbol;
use crate::sys::{mix, mix_two, read};
use crate::writer::Writer;
use core::ffi::{CStr, c_char, c_void};
use cuwhy_ring::PythonFrameRecord;
use std::hint::select_unpredictable;

pub const DEEPEST: usize = 256;
const LONGEST_TEXT: usize = 1000;
/// Frames with an owner from here up are the interpreter's own shims.
const FIRST_SHIM_OWNER: u8 = 3;

#[derive(Clone, Copy)]
struct Layout {
    /// In the thread state, and then in `_PyCFrame` where there is one.
    top_frame: (usize, Option<usize>),
    /// In a frame object, from 3.11 on. Before, the object is the frame.
    inner_frame: Option<usize>,
    previous: usize,
    code: usize,
    position: Position,
    owner: Option<usize>,
    file: usize,
    name: usize,
    first_line: usize,
    /// From 3.12 on, a number that no earlier code object has had.
    version: Option<usize>,
    /// The sizes of the headers of ASCII and of other compact strings.
    string_headers: (usize, usize),
}

#[derive(Clone, Copy)]
enum Position {
    Index { at: usize, bytes_each: i32 },
    Pointer { at: usize, first_instruction: usize },
}

const fn layout(minor: u32) -> Option<Layout> {
    const fn pointer(first_instruction: usize) -> Position {
        Position::Pointer {
            at: 56,
            first_instruction,
        }
    }
    let v8 = Layout {
        top_frame: (24, None),
        inner_frame: None,
        previous: 24,
        code: 32,
        position: Position::Index {
            at: 104,
            bytes_each: 1,
        },
        owner: None,
        file: 104,
        name: 112,
        first_line: 40,
        version: None,
        string_headers: (48, 72),
    };
    let v11 = Layout {
        top_frame: (56, Some(8)),
        inner_frame: Some(24),
        previous: 48,
        position: pointer(184),
        file: 112,
        name: 120,
        first_line: 72,
        ..v8
    };
    let v12 = Layout {
        top_frame: (56, Some(0)),
        previous: 8,
        code: 0,
        position: pointer(192),
        owner: Some(70),
        first_line: 68,
        version: Some(92),
        string_headers: (40, 56),
        ..v11
    };
    match minor {
        8 | 9 => Some(v8),
        10 => Some(Layout {
            position: Position::Index {
                at: 96,
                bytes_each: 2,
            },
            ..v8
        }),
        11 => Some(v11),
        12 => Some(v12),
        13 => Some(Layout {
            top_frame: (72, None),
            position: pointer(200),
            ..v12
        }),
        14 | 15 => Some(Layout {
            top_frame: (72, None),
            position: pointer(208),
            owner: Some(74),
            ..v12
        }),
        _ => None,
    }
}

/// Functions of a thread state, each compiled for one version, whose offsets are then constants.
struct Readers {
    stack_hash: unsafe fn(usize) -> u64,
    top_code: unsafe fn(usize) -> usize,
}

fn readers(minor: u32) -> Readers {
    fn of<const MINOR: u32>() -> Readers {
        Readers {
            stack_hash: stack_hash::<MINOR>,
            top_code: top_code::<MINOR>,
        }
    }
    match minor {
        ..=9 => of::<9>(),
        10 => of::<10>(),
        11 => of::<11>(),
        12 => of::<12>(),
        13 => of::<13>(),
        14 => of::<14>(),
        15.. => of::<15>(),
    }
}

/// Each of these needs a live object of the kind that its parameter names.
impl Layout {
    /// 0 without frames.
    #[inline(always)]
    unsafe fn top_frame(&self, state: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe {
            match (read(state + self.top_frame.0), self.top_frame.1) {
                (first @ 1.., Some(field)) => read(first + field),
                (first, _) => first,
            }
        }
    }

    #[inline(always)]
    unsafe fn is_shim(&self, frame: usize) -> bool {
        // SAFETY: the caller's promise.
        (self.owner).is_some_and(|owner| unsafe { read::<u8>(frame + owner) } >= FIRST_SHIM_OWNER)
    }

    /// What the frame runs, which is mostly a code object.
    #[inline(always)]
    unsafe fn executable(&self, frame: usize) -> usize {
        // SAFETY: the caller's promise. From 3.14 the low bits are a tag.
        unsafe { read::<usize>(frame + self.code) & !3 }
    }

    /// With its address, tells a code object from an earlier one in the same place.
    #[inline(always)]
    unsafe fn identity(&self, code: usize) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            match self.version {
                Some(version) => read::<u32>(code + version).into(),
                None => {
                    read::<u64>(code + self.file).rotate_left(17)
                        ^ u64::from(read::<u32>(code + self.first_line)) << 48
                }
            }
        }
    }
}

/// Stands for a frame that has no code. It is as long as the fields that are read.
static NO_CODE: [usize; 16] = [0; 16];

/// Stacks with equal hashes have equal [`Python::frames`]. Shims count too, since a branch that
/// skips them would often be mispredicted.
unsafe fn stack_hash<const MINOR: u32>(state: usize) -> u64 {
    const ODD: u64 = 0xd6e8_feb8_6659_fd93;
    let Some(layout) = (const { layout(MINOR) }) else {
        return 0;
    };
    // SAFETY: fields of the thread's live frames, and of their code objects.
    unsafe {
        let (mut frame, mut hash) = (layout.top_frame(state), 0u64);
        for _ in 0..DEEPEST {
            if frame == 0 {
                break;
            }
            let mut code = layout.executable(frame);
            // Before 3.13, each frame has a code object.
            if MINOR >= 13 {
                code = select_unpredictable(
                    layout.is_shim(frame) | (code == 0),
                    NO_CODE.as_ptr() as usize,
                    code,
                );
            }
            let place = match layout.position {
                Position::Index { at, .. } => mix(code as u64, read::<u32>(frame + at).into()),
                // It points into the code object.
                Position::Pointer { at, .. } => read(frame + at),
            };
            hash = (hash.wrapping_mul(ODD)).wrapping_add(mix_two(place, layout.identity(code)));
            frame = read(frame + layout.previous);
        }
        hash
    }
}

unsafe fn top_code<const MINOR: u32>(state: usize) -> usize {
    // SAFETY: the thread's live state, and its frame.
    const { layout(MINOR) }.map_or(0, |layout| unsafe {
        match layout.top_frame(state) {
            0 => 0,
            frame => layout.executable(frame),
        }
    })
}

pub struct Python {
    layout: Layout,
    readers: Readers,
    /// The address of `_PyEval_EvalFrameDefault`.
    pub interpreter: usize,
    code_type: usize,
    is_initialized: extern "C" fn() -> i32,
    thread_state: extern "C" fn() -> usize,
    line_at: unsafe extern "C" fn(usize, i32) -> i32,
}

/// Valid while the call that found it lasts.
pub struct Frame {
    code: usize,
    byte_offset: i32,
}

impl Python {
    pub fn find() -> Option<Python> {
        // SAFETY: each symbol has this signature in every CPython.
        unsafe {
            let address = |name: &CStr| global_symbol::<*mut c_void>(name).map(|at| at as usize);
            let version: extern "C" fn() -> *const c_char = global_symbol(c"Py_GetVersion")?;
            let version = CStr::from_ptr(version()).to_str().ok()?;
            let mut numbers = version.split(' ').next()?.strip_prefix("3.")?.split('.');
            let minor = numbers.next()?.parse().ok()?;
            // Pre-releases, free-threaded builds and builds that trace references differ.
            numbers.next()?.trim_end_matches('+').parse::<u32>().ok()?;
            let traces_references = minor < 13 && address(c"_Py_ForgetReference").is_some();
            if version.contains("free-threading") || traces_references {
                return None;
            }
            Some(Python {
                layout: layout(minor)?,
                readers: readers(minor),
                interpreter: address(c"_PyEval_EvalFrameDefault")?,
                code_type: address(c"PyCode_Type")?,
                is_initialized: global_symbol(c"Py_IsInitialized")?,
                thread_state: global_symbol(c"PyGILState_GetThisThreadState")?,
                line_at: global_symbol(c"PyCode_Addr2Line")?,
            })
        }
    }

    pub fn is_running(&self) -> bool {
        (self.is_initialized)() != 0
    }

    /// This thread's.
    #[inline(always)]
    fn state(&self) -> Option<usize> {
        // Finalization frees the frames of daemon threads, and clears this flag first.
        let state = self.is_running().then(|| (self.thread_state)());
        state.filter(|&state| state != 0)
    }

    /// Innermost first.
    #[inline(always)]
    pub fn frames(&self) -> impl Iterator<Item = Frame> {
        let layout = &self.layout;
        let some = |frame: usize| (frame != 0).then_some(frame);
        // SAFETY: the thread's live state.
        let top = (self.state()).and_then(|state| some(unsafe { layout.top_frame(state) }));
        // SAFETY: a field of a live frame.
        let previous = move |&frame: &usize| some(unsafe { read(frame + layout.previous) });
        let all = std::iter::successors(top, previous);
        // SAFETY: fields of a live frame.
        all.take(DEEPEST).filter_map(move |frame| unsafe {
            if layout.is_shim(frame) {
                return None;
            }
            let code = self.code_of(frame)?;
            let byte_offset = match layout.position {
                Position::Index { at, bytes_each } => {
                    read::<i32>(frame + at).wrapping_mul(bytes_each)
                }
                Position::Pointer {
                    at,
                    first_instruction,
                } => read::<usize>(frame + at).wrapping_sub(code + first_instruction) as i32,
            };
            Some(Frame { code, byte_offset })
        })
    }

    #[inline(always)]
    unsafe fn code_of(&self, frame: usize) -> Option<usize> {
        // SAFETY: the caller gives a live frame.
        unsafe {
            let code = self.layout.executable(frame);
            (code != 0 && read::<usize>(code + 8) == self.code_type).then_some(code)
        }
    }

    /// # Safety
    /// `object` must be null or a live frame object.
    pub unsafe fn frame_in(&self, object: usize, byte_offset: i32) -> Option<Frame> {
        (object != 0).then_some(())?;
        // SAFETY: the caller's promise.
        let code = unsafe {
            self.code_of((self.layout.inner_frame).map_or(object, |field| read(object + field)))?
        };
        Some(Frame { code, byte_offset })
    }

    #[inline(always)]
    pub fn frame_hash(&self, frame: &Frame) -> u64 {
        // SAFETY: a live code object.
        let identity = unsafe { self.layout.identity(frame.code) };
        mix(mix(frame.code as u64, identity), frame.byte_offset as u64)
    }

    /// 0 without frames.
    #[inline(always)]
    pub fn stack_hash(&self) -> u64 {
        // SAFETY: the thread's live state, and the reader for its version.
        let hash = |state| unsafe { (self.readers.stack_hash)(state) };
        self.state().map_or(0, hash)
    }

    /// The address of what the innermost frame runs, or 0. It is only for comparing.
    #[inline(always)]
    pub fn top_code(&self) -> usize {
        // SAFETY: as above.
        let code = |state| unsafe { (self.readers.top_code)(state) };
        self.state().map_or(0, code)
    }

    pub fn ascii_function(&self, frame: &Frame) -> Option<&[u8]> {
        self.narrow_text(frame.code + self.layout.name)
    }

    pub fn ascii_file(&self, frame: &Frame) -> Option<&[u8]> {
        self.narrow_text(frame.code + self.layout.file)
    }

    fn narrow_text(&self, field: usize) -> Option<&[u8]> {
        // SAFETY: a field of a live code object.
        let (bytes, width) = self.characters(unsafe { read(field) })?;
        (width == 1).then_some(bytes)
    }

    /// Writes a frame's file, function and line. It allocates nothing, and needs a side stack.
    #[inline(never)]
    pub fn describe(&self, frame: &Frame, writer: &mut Writer) -> bool {
        let (mut text, mut bytes) = ([0; 2 * LONGEST_TEXT * size_of::<char>()], 0);
        let mut append = |field: usize| {
            // SAFETY: a field of a live code object.
            for letter in self.letters(unsafe { read(frame.code + field) }) {
                if let Some(room) = text.get_mut(bytes..bytes + letter.len_utf8()) {
                    bytes += letter.encode_utf8(room).len();
                }
            }
            bytes
        };
        let (file_bytes, bytes) = (append(self.layout.file), append(self.layout.name));
        let record = PythonFrameRecord {
            id: self.frame_hash(frame),
            // SAFETY: only reads the code's line table, as `faulthandler` does without the GIL.
            line: unsafe { (self.line_at)(frame.code, frame.byte_offset) }.max(0) as u32,
            file_bytes: file_bytes as u32,
        };
        writer.write(0, &record, &[crate::sys::at_most(&text, bytes)])
    }

    /// The bytes of a compact string, and the width of a character.
    #[inline]
    fn characters(&self, string: usize) -> Option<(&[u8], usize)> {
        const COMPACT: u8 = 1 << 5;
        const ASCII: u8 = 1 << 6;
        // SAFETY: a live string.
        unsafe {
            let (length, state) = (read::<usize>(string + 16), read::<u8>(string + 32));
            let width = usize::from(state >> 2 & 7);
            (state & COMPACT != 0 && matches!(width, 1 | 2 | 4)).then_some(())?;
            let (ascii_header, other_header) = self.layout.string_headers;
            let start = string
                + if state & ASCII != 0 {
                    ascii_header
                } else {
                    other_header
                };
            let bytes = length.min(LONGEST_TEXT) * width;
            Some((std::slice::from_raw_parts(start as *const u8, bytes), width))
        }
    }

    /// The beginning of a live string.
    pub fn letters(&self, string: usize) -> impl Iterator<Item = char> {
        let (bytes, width) = self.characters(string).unwrap_or((&[], 1));
        let character = |unit: &[u8]| {
            let code = unit
                .iter()
                .rev()
                .fold(0, |code, &byte| code << 8 | u32::from(byte));
            char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        bytes.chunks(width).map(character)
    }
}
