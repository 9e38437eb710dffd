use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use cuwhy_runtime::Runtime;
use cuwhy_workloads::copy::{PIECE_BYTES, stream};

use crate::files::{self, Input, Output};
use crate::progress::Watched;
use crate::sample;

/// Pass a file to the device, through a copy kernel and back
#[derive(clap::Args)]
pub struct Arguments {
    /// The file to read, or - for standard input
    #[arg(value_name = "IN", required_unless_present = "sample")]
    input: Option<PathBuf>,
    /// The file to write, or - for standard output
    #[arg(value_name = "OUT", required_unless_present = "sample")]
    output: Option<PathBuf>,
    /// Copy built-in text in memory, and compare it
    #[arg(long, conflicts_with = "input")]
    sample: bool,
}

impl Arguments {
    pub fn run(self, runtime: &Runtime) -> Result<()> {
        let Some((from, to)) = self.input.zip(self.output) else {
            let (text, mut copy) = (sample::text().repeat(40), Vec::new());
            let bytes = stream(runtime.devices(), &text[..], &mut copy, PIECE_BYTES)?;
            ensure!(copy == text, "the copy differs from the original");
            return Ok(writeln!(io::stdout(), "{bytes} bytes came back unchanged")?);
        };
        let input = Watched::new(Input::open(&from)?, files::size(&from)?);
        let mut output = Output::create(&to, [&from])?;
        stream(runtime.devices(), input, &mut output, PIECE_BYTES)?;
        Ok(output.finish()?)
    }
}
