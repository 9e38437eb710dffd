use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};
use cuwhy_runtime::Runtime;
use cuwhy_workloads::search::{Options, PIECE_BYTES, Searcher};

use crate::files::{self, Input, Output};
use crate::progress::Watched;
use crate::{sample, say};

/// The beginning of the text, by which the searcher lays out its table.
const HEAD_BYTES: usize = 8 << 20;
const POSITIONS_PIECE_BYTES: usize = 4 << 20;

/// Count every occurrence of each of many words, overlaps included
#[derive(clap::Args)]
pub struct Arguments {
    /// The words, one a line
    #[arg(long, value_name = "FILE", required_unless_present = "sample")]
    words: Option<PathBuf>,
    /// The files to search as bytes, or - for standard input
    #[arg(value_name = "TEXT", default_value = "-")]
    texts: Vec<PathBuf>,
    /// Print word, file and byte offset for each occurrence, in place of the counts
    #[arg(long)]
    positions: bool,
    /// Match ASCII letters in either case
    #[arg(long, short)]
    ignore_case: bool,
    /// Match only where no letter, digit, _ or byte outside ASCII is on either side
    #[arg(long, short)]
    whole_words: bool,
    /// Where the result goes
    #[arg(long, short, value_name = "FILE", default_value = "-")]
    out: PathBuf,
    /// Search built-in text, for built-in words unless you give some
    #[arg(long, conflicts_with = "texts")]
    sample: bool,
}

/// Files as one text. A line break after each keeps a word from spanning two.
struct Joined<'a> {
    paths: std::slice::Iter<'a, PathBuf>,
    current: Option<(&'a PathBuf, Input<'a>)>,
    offset: u64,
    /// The offset of each file that has been opened.
    starts: &'a Mutex<Vec<u64>>,
}

impl Read for Joined<'_> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let is_new = self.current.is_none() && !room.is_empty();
        if is_new && let Some(path) = self.paths.next() {
            self.current = Some((path, Input::open(path)?));
            self.starts
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push(self.offset);
        }
        let Some((path, input)) = self.current.as_mut().filter(|_| !room.is_empty()) else {
            return Ok(0);
        };
        let mut read = input.read(room)?;
        if is_new && matches!(room[..read], [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) {
            say(format_args!(
                "warning: {} is UTF-16, where words will not match; save it as UTF-8",
                path.display()
            ));
        }
        if read == 0 {
            (room[0], read, self.current) = (b'\n', 1, None);
        }
        self.offset += read as u64;
        Ok(read)
    }
}

impl Arguments {
    fn text<'a>(&'a self, starts: &'a Mutex<Vec<u64>>) -> Result<Box<dyn Read + 'a>> {
        if self.sample {
            return Ok(Box::new(io::Cursor::new(sample::text())));
        }
        let inputs = self.words.iter().chain(&self.texts);
        let from_pipe = inputs.filter(|path| files::is_standard(path)).count();
        ensure!(
            from_pipe <= 1,
            "standard input can be read only once; name the text's file"
        );
        let sizes: io::Result<Vec<_>> = self.texts.iter().map(|path| files::size(path)).collect();
        let joined = Joined {
            paths: self.texts.iter(),
            current: None,
            offset: 0,
            starts,
        };
        Ok(Box::new(Watched::new(joined, sizes?.into_iter().sum())))
    }

    pub fn run(self, runtime: &Runtime) -> Result<()> {
        let mut output = Output::create(&self.out, self.words.iter().chain(&self.texts))?;
        let starts = Mutex::default();
        let mut text = self.text(&starts)?;
        let words = match &self.words {
            Some(path) => files::words::read(path)?,
            None => sample::WORDS.map(Vec::from).into(),
        };
        let mut options = Options::default();
        (options.ignore_case, options.whole_words) = (self.ignore_case, self.whole_words);
        let mut head = Vec::new();
        text.by_ref()
            .take(HEAD_BYTES as u64)
            .read_to_end(&mut head)?;
        let searcher = Searcher::new(runtime.devices(), &words, options, &head)?;
        let piece_bytes = match head.len() {
            len if self.positions => POSITIONS_PIECE_BYTES.min(len + 1),
            HEAD_BYTES => PIECE_BYTES,
            len => len + 1,
        };
        let pieces = searcher.pieces(head.chain(text), piece_bytes);

        if self.positions {
            let names: Vec<_> = self
                .texts
                .iter()
                .map(|path| files::printable(&path.to_string_lossy()))
                .collect();
            searcher.find(pieces, |found| {
                let (file, start) = {
                    let starts = starts.lock().unwrap_or_else(PoisonError::into_inner);
                    let file = starts
                        .partition_point(|&start| start <= found.offset)
                        .saturating_sub(1);
                    (file, starts.get(file).copied().unwrap_or(0))
                };
                output.write_all(&words[found.word])?;
                Ok(writeln!(
                    output,
                    "\t{}\t{}",
                    names[file],
                    found.offset - start
                )?)
            })?;
        } else {
            for (word, count) in words.iter().zip(searcher.count(pieces)?) {
                output.write_all(word)?;
                writeln!(output, "\t{count}")?;
            }
        }
        Ok(output.finish()?)
    }
}
