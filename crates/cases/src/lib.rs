//! Builds the programs in `cases/`, runs them under cuwhy and scores the findings.
//!
//! `cases/README.md` describes the headers that a case may have. A test runs one like this:
//!
//! ```no_run
//! let mut options = cuwhy_cases::Options::new("target/debug/cuwhy", "target/cases");
//! options.standin = Some("target/standin".into());
//! cuwhy_cases::run_case(&options, "standin/driver_hang").unwrap();
//! ```

mod build;
mod case;
mod expect;
mod judge;
mod live;
mod process;
mod schedule;
mod score;
mod trial;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use schedule::run_all;
pub use score::Score;

/// What to run the cases with.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The `cuwhy` binary.
    pub cuwhy: PathBuf,
    /// The `cases` folder.
    pub cases: PathBuf,
    /// Where each case leaves its recording, report and streams.
    pub out: PathBuf,
    /// Where built programs are kept between runs. `OUT/bin` by default.
    pub bin: Option<PathBuf>,
    /// Whether there is a real GPU.
    pub gpu: bool,
    /// The folder that holds the stand-in's `libcuda.so.1`.
    pub standin: Option<PathBuf>,
    /// What to give nvcc as `-arch`.
    pub arch: String,
    /// How many builds or cases may run at once.
    pub jobs: usize,
    /// Added to each case's flags for `cuwhy run`, unless it has them.
    pub flags: Vec<String>,
    /// Replaces the count of each `repeat` header.
    pub repeat: Option<usize>,
    /// Cases that have not ended by then are skipped.
    pub budget: Option<Duration>,
    /// Build the programs and run nothing.
    pub build_only: bool,
}

impl Options {
    /// Options with no GPU and no stand-in, for `./cases` or else this checkout's.
    pub fn new(cuwhy: impl Into<PathBuf>, out: impl Into<PathBuf>) -> Self {
        let cases = match Path::new("cases/common").is_dir() {
            true => PathBuf::from("cases"),
            false => Path::new(env!("CARGO_MANIFEST_DIR")).join("../../cases"),
        };
        Self {
            cuwhy: cuwhy.into(),
            cases,
            out: out.into(),
            bin: None,
            gpu: false,
            standin: None,
            arch: "native".into(),
            jobs: std::thread::available_parallelism().map_or(1, usize::from),
            flags: Vec::new(),
            repeat: None,
            budget: None,
            build_only: false,
        }
    }

    /// Each case runs in a folder of its own, so no path may be relative.
    fn anchored(&self) -> Result<Self, String> {
        let existing = |path: &Path| {
            path.canonicalize()
                .map_err(|error| format!("{}: {error}", path.display()))
        };
        let created = |path: &Path| {
            std::fs::create_dir_all(path)
                .map_err(|error| format!("{}: {error}", path.display()))?;
            existing(path)
        };
        let mut options = self.clone();
        if self.cuwhy.components().count() > 1 && !self.build_only {
            options.cuwhy = existing(&self.cuwhy)?;
        }
        options.cases = existing(&self.cases)?;
        options.out = created(&self.out)?;
        options.bin = Some(created(&self.bin_dir())?);
        options.standin = self.standin.as_deref().map(existing).transpose()?;
        Ok(options)
    }

    fn all_cases(&self) -> Result<Vec<case::Case>, String> {
        let mut cases = case::discover(&self.cases)?;
        for case in &mut cases {
            let new = self.flags.iter().filter(|flag| !case.flags.contains(flag));
            case.flags.extend(Vec::from_iter(new.cloned()));
        }
        Ok(cases)
    }

    fn bin_dir(&self) -> PathBuf {
        self.bin.clone().unwrap_or_else(|| self.out.join("bin"))
    }
}

/// The name of every case: `FOLDER/FILE`, or `FOLDER/FILE.VARIANT`.
pub fn names(options: &Options) -> Result<Vec<String>, String> {
    let cases = case::discover(&options.cases)?;
    Ok(cases.into_iter().map(|case| case.name).collect())
}

/// Builds and runs one case, or every variant of one file. A skipped case is an error too.
pub fn run_case(options: &Options, name: &str) -> Result<(), String> {
    let options = options.anchored()?;
    let mut cases = options.all_cases()?;
    cases.retain(|case| case.name == name || case.name.split('.').next() == Some(name));
    if cases.is_empty() {
        return Err(format!("there is no case named {name}"));
    }
    let bench = trial::Bench::new(&options);
    for case in &cases {
        let outcome = match build::prepare(&options, case) {
            Ok(programs) => bench.run(case, &programs),
            Err(outcome) => outcome,
        };
        if !matches!(outcome, score::Outcome::Passed(_)) {
            let folder = options.out.join(&case.name);
            return Err(format!(
                "{}: {outcome}\nsee {}",
                case.name,
                folder.display()
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_case_gets_an_added_flag_once() {
        let mut options = Options::new("cuwhy", "out");
        options.flags.push("--guard".into());
        for case in options.all_cases().unwrap() {
            let guards = case.flags.iter().filter(|flag| *flag == "--guard");
            assert_eq!(guards.count(), 1, "{}", case.name);
        }
    }
}
