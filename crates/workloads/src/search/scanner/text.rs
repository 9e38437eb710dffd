//! Cutting files and streams into batches, which threads can read and search independently.
//!
//! A batch is laid out as the kernels want it: some context, then its parts with a separator
//! after each text, and then separators up to a whole step. A part that continues a text is the
//! first of its batch, and one that is continued is the last.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::Part;
use crate::search::SEPARATOR;
use crate::search::scan::STEP;

/// A batch stays in a core's cache between its reading and its search.
const BATCH_BYTES: u64 = 1 << 20;
/// A device's job has a fixed cost, which outweighs searching a smaller batch.
const DEVICE_BATCH_BYTES: u64 = 4 << 20;
/// Opening a file takes about as long as searching this much.
const OPENING_BYTES: u64 = 8 << 10;
const SAMPLE_WINDOWS: u64 = 64;
const SAMPLE_WINDOW_BYTES: u64 = 4 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A file or a stream to search.
pub struct Text(Source);

enum Source {
    File(Arc<PathBuf>, u64),
    Stream(Box<dyn Read + Send>),
}

impl Text {
    /// A file that was `size` bytes long when it was listed. Several threads read it at once.
    /// With a size of 0, which suits pipes and devices too, it is read as a stream.
    pub fn file(path: impl Into<PathBuf>, size: u64) -> Self {
        Self(Source::File(Arc::new(path.into()), size))
    }

    /// A stream. Each line is searched as soon as it has come.
    pub fn stream(reader: impl Read + Send + 'static) -> Self {
        Self(Source::Stream(Box::new(reader)))
    }
}

/// Short stretches from all over the files. Those that cannot be read are reported by the search.
pub fn sample(texts: &[Text]) -> Vec<u8> {
    let files = texts.iter().filter_map(|text| match &text.0 {
        Source::File(path, size) => Some((path, *size)),
        Source::Stream(_) => None,
    });
    let total = files
        .clone()
        .fold(0, |sum, (_, size)| size.saturating_add(sum));
    let spacing = (total / SAMPLE_WINDOWS).max(16 * SAMPLE_WINDOW_BYTES);
    let (mut sample, mut next) = (Vec::new(), 0);
    for (path, size) in files {
        while next < size {
            let _ = File::open(&**path).and_then(|mut file| {
                file.seek(SeekFrom::Start(next))?;
                file.take(SAMPLE_WINDOW_BYTES).read_to_end(&mut sample)
            });
            next = next.saturating_add(spacing);
        }
        next -= size;
    }
    sample
}

/// Where texts may be cut.
#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    /// After a whole step, so that memory is bounded.
    Anywhere,
    /// Only after a line, however long it is.
    AtLines,
}

/// What a thread is to put into a batch.
pub struct Slice {
    text: usize,
    offset: u64,
    is_last: bool,
    contents: Contents,
}

enum Contents {
    /// So many bytes of this file, or all the rest of it.
    Unread(Arc<PathBuf>, u64),
    /// The context, and then the slice's own bytes.
    Read(io::Result<Vec<u8>>),
}

pub struct Batch {
    pub bytes: Vec<u8>,
    /// Where each part lies in `bytes`, and where it begins in its text.
    pub parts: Vec<Part<(Range<usize>, u64)>>,
}

#[derive(Clone)]
pub struct Cutter {
    pub cut: Cut,
    pub context: usize,
    pub has_devices: Arc<AtomicBool>,
    /// Nobody waits for the texts before this one any more.
    pub first_wanted: Arc<AtomicUsize>,
}

impl Cutter {
    pub fn wants(&self, text: usize) -> bool {
        text >= self.first_wanted.load(Relaxed)
    }

    /// It grows when devices join the search.
    fn batch_bytes(&self) -> u64 {
        match self.has_devices.load(Relaxed) {
            true => DEVICE_BATCH_BYTES,
            false => BATCH_BYTES,
        }
    }

    /// Gives `send` each batch's slices, until it returns `None`.
    pub fn plan(
        &self,
        texts: Vec<Text>,
        mut send: impl FnMut(Vec<Slice>) -> Option<()>,
    ) -> Option<()> {
        let (mut small, mut small_bytes) = (Vec::new(), 0);
        for (text, Text(source)) in texts.into_iter().enumerate() {
            let most = self.batch_bytes();
            let size = match source {
                Source::File(_, size @ 1..) => size.clamp(OPENING_BYTES, most),
                _ => most,
            };
            if small_bytes + size > most {
                send(std::mem::take(&mut small))?;
                small_bytes = 0;
            }
            let slice = |offset, is_last, contents| Slice {
                text,
                offset,
                is_last,
                contents,
            };
            match source {
                Source::Stream(reader) => self.plan_stream(text, reader, &mut send)?,
                Source::File(path, 0) => match File::open(&*path) {
                    Ok(file) => self.plan_stream(text, file, &mut send)?,
                    Err(error) => send(vec![slice(0, true, Contents::Read(Err(error)))])?,
                },
                Source::File(path, whole) if whole <= most => {
                    small.push(slice(0, true, Contents::Unread(path, whole)));
                    small_bytes += size;
                }
                Source::File(path, whole) => {
                    let mut offset = 0;
                    while offset < whole && self.wants(text) {
                        let len = self.batch_bytes();
                        let unread = Contents::Unread(path.clone(), len);
                        send(vec![slice(offset, whole - offset <= len, unread)])?;
                        offset += len;
                    }
                }
            }
        }
        send(small)
    }

    fn plan_stream(
        &self,
        text: usize,
        reader: impl Read,
        mut send: impl FnMut(Vec<Slice>) -> Option<()>,
    ) -> Option<()> {
        let mut reader = BufReader::with_capacity(BATCH_BYTES as usize, reader);
        let (mut pending, mut offset) = (vec![SEPARATOR; self.context], 0);
        let mut send = |offset, is_last, read| {
            let contents = Contents::Read(read);
            send(vec![Slice {
                text,
                offset,
                is_last,
                contents,
            }])
        };
        while self.wants(text) {
            let new = match reader.fill_buf() {
                Ok([]) => return send(offset, true, Ok(pending)),
                Ok(new) => new,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return send(offset, true, Err(error)),
            };
            let line_end = memchr::memrchr(SEPARATOR, new).map(|at| pending.len() + at + 1);
            let new_len = new.len();
            pending.extend_from_slice(new);
            reader.consume(new_len);
            let is_full = self.cut == Cut::Anywhere && pending.len() as u64 >= BATCH_BYTES;
            if let Some(end) = line_end.or(is_full.then_some(pending.len() / STEP * STEP)) {
                let rest = pending[end - self.context..].to_vec();
                pending.truncate(end);
                send(offset, false, Ok(std::mem::replace(&mut pending, rest)))?;
                offset += (end - self.context) as u64;
            }
        }
        Some(())
    }

    /// Reads the slices into a batch, in the memory of `bytes`.
    pub fn read(&self, slices: Vec<Slice>, mut bytes: Vec<u8>) -> Batch {
        bytes.clear();
        bytes.resize(self.context, SEPARATOR);
        let mut parts = Vec::new();
        for slice in slices.into_iter().filter(|slice| self.wants(slice.text)) {
            let (text, offset, is_last, mut start) =
                (slice.text, slice.offset, slice.is_last, bytes.len());
            let read = self.append(slice, &mut bytes);
            if read.is_err() {
                bytes.resize(start, SEPARATOR);
            }
            let (len, head) = (bytes.len() - start, &mut bytes[start..]);
            let is_utf16 = offset == 0 && matches!(head, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]);
            let mut skipped = 0;
            // The mark would pass for the beginning of the first word.
            if offset == 0 && head.starts_with(BYTE_ORDER_MARK) {
                skipped = BYTE_ORDER_MARK.len();
                head[..skipped].fill(SEPARATOR);
                start += skipped;
            }
            parts.push(Part {
                text,
                bytes: len as u64,
                is_last: is_last || read.is_err(),
                is_utf16,
                result: read.map(|()| (start..bytes.len(), offset + skipped as u64)),
            });
            // Words are found at the byte after them. Those at a cut are left to the next slice.
            if is_last || self.cut == Cut::AtLines {
                bytes.push(SEPARATOR);
            }
        }
        bytes.resize(bytes.len().next_multiple_of(STEP), SEPARATOR);
        Batch { bytes, parts }
    }

    fn append(&self, slice: Slice, bytes: &mut Vec<u8>) -> io::Result<()> {
        let (path, len) = match slice.contents {
            Contents::Read(read) => return read.map(|read| *bytes = read),
            Contents::Unread(path, len) => (path, len),
        };
        let lead = match self.cut {
            _ if slice.offset == 0 => 0,
            Cut::Anywhere => self.context,
            Cut::AtLines => 1,
        };
        let (mut file, start) = (File::open(&*path)?, bytes.len());
        if lead > 0 {
            file.seek(SeekFrom::Start(slice.offset - lead as u64))?;
        }
        bytes.truncate(start - lead);
        match slice.is_last {
            true => file.read_to_end(bytes),
            false => (&file).take(lead as u64 + len).read_to_end(bytes),
        }?;
        // The file may have shrunk.
        bytes.resize(bytes.len().max(start), SEPARATOR);
        if self.cut == Cut::AtLines {
            // A slice has the lines that start in it, to their ends.
            let line_end = memchr::memchr(SEPARATOR, &bytes[start - 1..]);
            bytes.drain(start..line_end.map_or(bytes.len(), |at| start + at));
            bytes[start - 1] = SEPARATOR;
            if !slice.is_last && bytes.last() != Some(&SEPARATOR) {
                BufReader::new(file).read_until(SEPARATOR, bytes)?;
            }
        }
        Ok(())
    }
}
