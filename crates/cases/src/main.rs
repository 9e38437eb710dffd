//! The command that runs `cases/` and prints the score.

use std::error::Error;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use cuwhy_cases::Options;
use lexopt::prelude::*;

const USAGE: &str = "\
Usage: cuwhy-cases [OPTIONS] [FILTER...]

Runs the cases whose names contain a FILTER, or all. !FILTER leaves cases out.

  --cuwhy PATH      the binary to test [default: the one beside this program]
  --gpu             run the cases that need a real GPU
  --standin DIR     run cases/standin on DIR/libcuda.so.1
  --out DIR         recordings, reports and streams [default: target/cases]
  --jobs N          builds or cases at once [default: the cores]
  --flag FLAG       add this to each case's flags for cuwhy run; may be repeated
  --repeat N        runs of each case that has a repeat header
  --budget SECONDS  skip what has not ended by then
  --cases DIR       where the cases are [default: cases]
  --bin DIR         where built programs are kept [default: OUT/bin]
  --arch ARCH       nvcc's -arch [default: native]
  --build-only      build, which needs no GPU with --arch, and run nothing
  --list            print the names";

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("cuwhy-cases: {error}");
        ExitCode::from(2)
    })
}

fn run() -> Result<ExitCode, Box<dyn Error>> {
    let cuwhy = std::env::current_exe()?.with_file_name("cuwhy");
    let mut options = Options::new(cuwhy, "target/cases");
    let (mut filters, mut list) = (Vec::new(), false);
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("cuwhy") => options.cuwhy = parser.value()?.into(),
            Long("gpu") => options.gpu = true,
            Long("standin") => options.standin = Some(parser.value()?.into()),
            Long("out") => options.out = parser.value()?.into(),
            Long("jobs") => options.jobs = parser.value()?.parse::<NonZeroUsize>()?.get(),
            Long("flag") => options.flags.push(parser.value()?.string()?),
            Long("repeat") => options.repeat = Some(parser.value()?.parse::<NonZeroUsize>()?.get()),
            Long("budget") => {
                options.budget = Some(Duration::try_from_secs_f64(parser.value()?.parse()?)?)
            }
            Long("cases") => options.cases = parser.value()?.into(),
            Long("bin") => options.bin = Some(parser.value()?.into()),
            Long("arch") => options.arch = parser.value()?.string()?,
            Long("build-only") => options.build_only = true,
            Long("list") => list = true,
            Long("help") | Short('h') => {
                println!("{USAGE}");
                return Ok(ExitCode::SUCCESS);
            }
            Value(filter) => filters.push(filter.string()?),
            other => return Err(other.unexpected().into()),
        }
    }
    if list {
        println!("{}", cuwhy_cases::names(&options)?.join("\n"));
        return Ok(ExitCode::SUCCESS);
    }
    let score = cuwhy_cases::run_all(&options, &filters)?;
    print!("\n{score}");
    Ok(ExitCode::from(u8::from(score.has_failures())))
}
