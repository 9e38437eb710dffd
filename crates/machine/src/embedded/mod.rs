//! The GPU code that a binary carries, and the GPUs that can run it.

mod elf;
mod fatbin;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::{fmt, io};

/// A compute capability as a compiler's target. Displays as `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Architecture {
    pub major: u32,
    pub minor: u32,
    /// `a` for exactly this GPU, `f` for its family.
    pub suffix: Option<char>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ptx {
    pub target: Architecture,
    /// The version of the PTX language, as major and minor.
    pub version: (u32, u32),
}

/// What occurs anywhere in a binary, sorted. A single kernel may have been built for less.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EmbeddedCode {
    pub cubins: Vec<Architecture>,
    pub ptx: Vec<Ptx>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Native,
    /// The driver must compile it first, and must know its PTX version.
    ThroughPtx,
    No,
}

/// Reads the headers of a program, a library, a fat binary or a cubin.
/// A program without GPU code gives an empty result.
pub fn embedded_code(path: impl AsRef<Path>) -> io::Result<EmbeddedCode> {
    let path = path.as_ref();
    read(path).map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

fn read(path: &Path) -> io::Result<EmbeddedCode> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(invalid("not a regular file"));
    }
    let file = File::open(path)?;
    let mut code = EmbeddedCode::default();
    let mut magic = [0; 4];
    file.read_at(&mut magic, 0)?;
    match magic {
        fatbin::MAGIC => fatbin::read_all(&file, 0..metadata.len(), &mut code)?,
        object::elf::ELFMAG => elf::read(&file, &mut code)?,
        _ => return Err(invalid("not an ELF binary, a cubin or a fat binary")),
    }
    Ok(code)
}

fn invalid(reason: impl fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.to_string())
}

fn insert_sorted<T: Ord>(list: &mut Vec<T>, item: T) {
    if let Err(place) = list.binary_search(&item) {
        list.insert(place, item);
    }
}

impl Architecture {
    /// From the two or three digits after `sm_`.
    fn numbered(number: u32, suffix: Option<char>) -> Self {
        Self {
            major: number / 10,
            minor: number % 10,
            suffix,
        }
    }

    fn runs_as_cubin_on(self, major: u32, minor: u32) -> bool {
        self.major == major
            && (self.minor == minor || (self.minor < minor && self.suffix != Some('a')))
    }

    fn runs_as_ptx_on(self, major: u32, minor: u32) -> bool {
        self.runs_as_cubin_on(major, minor) || (self.suffix.is_none() && self.major < major)
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "sm_{}{}", self.major, self.minor)?;
        self.suffix
            .map_or(Ok(()), |suffix| write!(formatter, "{suffix}"))
    }
}

impl EmbeddedCode {
    pub fn is_empty(&self) -> bool {
        self.cubins.is_empty() && self.ptx.is_empty()
    }

    /// How it fits a GPU of this compute capability.
    pub fn runs_on(&self, major: u32, minor: u32) -> Fit {
        if self
            .cubins
            .iter()
            .any(|cubin| cubin.runs_as_cubin_on(major, minor))
        {
            Fit::Native
        } else if self
            .ptx
            .iter()
            .any(|ptx| ptx.target.runs_as_ptx_on(major, minor))
        {
            Fit::ThroughPtx
        } else {
            Fit::No
        }
    }
}
