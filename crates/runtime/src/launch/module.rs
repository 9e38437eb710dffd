//! Device code, before any device has loaded it.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use crate::sync::unique_id;
use crate::{Error, ErrorKind, Result};

/// Kernels and constants, as PTX, a binary or CUDA source. Clones are cheap and are the same module.
///
/// Each worker loads a copy of its own, with constants of its own, and keeps it until it closes.
#[derive(Clone)]
pub struct Module {
    id: u64,
    code: Arc<Code>,
}

pub(crate) enum Code {
    Ptx(Cow<'static, str>),
    Binary(Cow<'static, [u8]>),
    Source {
        text: Cow<'static, str>,
        options: Vec<String>,
    },
}

impl Module {
    /// PTX, which the driver compiles for any GPU from its target on. Even the CPU device checks
    /// signatures and constants against it.
    pub fn ptx(text: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Code::Ptx(text.into()))
    }

    /// A cubin or a fatbin. Fails if it is neither, or is cut short.
    pub fn binary(image: impl Into<Cow<'static, [u8]>>) -> Result<Self> {
        let image = image.into();
        let problem = match stated_length(&image) {
            Some(length) if length <= image.len() as u64 => {
                return Ok(Self::new(Code::Binary(image)));
            }
            Some(length) => format!(
                "the binary is cut short, at {} of {length} bytes",
                image.len()
            ),
            None => "this is neither a cubin nor a fatbin".into(),
        };
        Err(Error::new(ErrorKind::Module, problem))
    }

    /// CUDA source, which NVRTC compiles for each GPU, with line numbers.
    pub fn source(text: impl Into<Cow<'static, str>>) -> Self {
        Self::source_with_options(text, [""; 0])
    }

    /// As [`source`](Self::source), with options for NVRTC such as `-DTILE=16` or `--fmad=false`.
    pub fn source_with_options(
        text: impl Into<Cow<'static, str>>,
        options: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let (text, options) = (text.into(), options.into_iter().map(Into::into).collect());
        Self::new(Code::Source { text, options })
    }

    fn new(code: Code) -> Self {
        let (id, code) = (unique_id(), Arc::new(code));
        Self { id, code }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn code(&self) -> &Code {
        &self.code
    }
}

/// How long a binary's header says that it is. The driver takes no length, and would read on.
fn stated_length(image: &[u8]) -> Option<u64> {
    let field = |at: usize, size: usize| {
        let bytes = image.get(at..at + size)?.iter().rev();
        Some(bytes.fold(0, |value, &byte| value << 8 | u64::from(byte)))
    };
    let table_end = |offset, entry_size, entries| {
        let size = field(entry_size, 2)? * field(entries, 2)?;
        Some(field(offset, 8)?.saturating_add(size))
    };
    match image {
        [0x7f, b'E', b'L', b'F', 2, ..] => Some(table_end(32, 54, 56)?.max(table_end(40, 58, 60)?)),
        [0x50, 0xed, 0x55, 0xba, ..] => Some(field(8, 8)?.saturating_add(field(6, 2)?)),
        _ => None,
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code() {
            Code::Ptx(text) => write!(f, "Module({} bytes of PTX)", text.len()),
            Code::Binary(image) => write!(f, "Module({} bytes of binary)", image.len()),
            Code::Source { text, .. } => write!(f, "Module({} bytes of source)", text.len()),
        }
    }
}
