//! The executable mappings of a process.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub file_offset: u64,
    inode: u64,
    /// As the process sees it. In brackets where there is no file.
    pub path: PathBuf,
}

/// In ascending order.
pub fn executable(tid: u32) -> io::Result<Vec<Mapping>> {
    let maps = fs::read(format!("/proc/{tid}/maps"))?;
    Ok(maps
        .split(|&byte| byte == b'\n')
        .filter_map(parse)
        .collect())
}

fn parse(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    text().filter(|permissions| permissions.contains('x'))?;
    let (file_offset, _device, inode) = (hex(text()?)?, text()?, text()?.parse().ok()?);
    let path = match fields.next().unwrap_or_default().trim_ascii_start() {
        [] => "[anonymous]".into(),
        path => OsStr::from_bytes(path).into(),
    };
    Some(Mapping {
        range: hex(start)?..hex(end)?,
        file_offset,
        inode,
        path,
    })
}

impl Mapping {
    /// A path by which we reach the mapped file, though it be replaced or in a container.
    pub fn reachable_path(&self, tid: u32) -> PathBuf {
        let Ok(relative) = self.path.strip_prefix("/") else {
            return self.path.clone();
        };
        let process = PathBuf::from(format!("/proc/{tid}"));
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let rooted = process.join("root").join(relative);
        match identity(&rooted) {
            Some(theirs) if identity(&self.path) == Some(theirs) => return self.path.clone(),
            Some(_) => return rooted,
            None => {}
        }
        let (program, Range { start, end }) = (process.join("exe"), &self.range);
        if program.read_link().is_ok_and(|path| path == self.path) {
            return program;
        }
        let mapped = process.join(format!("map_files/{start:x}-{end:x}"));
        if mapped.exists() {
            mapped
        } else {
            self.path.clone()
        }
    }
}
