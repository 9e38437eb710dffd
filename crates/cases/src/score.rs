//! How each case ended, and the total.

use std::collections::BTreeMap;
use std::fmt;

use crate::case::Case;
use crate::judge::Problem;

#[derive(Debug)]
pub enum Outcome {
    /// With a remark, which may be empty.
    Passed(String),
    Failed(Vec<Problem>),
    Skipped(String),
}

impl Outcome {
    pub fn failed(text: String) -> Self {
        Self::Failed(vec![Problem::wrong(text)])
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Passed(text) | Self::Skipped(text) => f.write_str(text),
            Self::Failed(problems) => {
                let texts: Vec<_> = problems
                    .iter()
                    .map(|problem| problem.text.as_str())
                    .collect();
                f.write_str(&texts.join("; "))
            }
        }
    }
}

/// The results on the real GPU and on the stand-in driver. A skipped case counts in neither.
#[derive(Debug, Default)]
pub struct Score {
    gpu: Tally,
    standin: Tally,
    skipped: BTreeMap<String, usize>,
}

#[derive(Debug, Default)]
struct Tally {
    passed: usize,
    failed: Vec<String>,
}

impl Score {
    /// Whether any case that ran failed.
    pub fn has_failures(&self) -> bool {
        !self.gpu.failed.is_empty() || !self.standin.failed.is_empty()
    }

    pub(crate) fn add(&mut self, case: &Case, outcome: &Outcome) {
        let tally = if case.on_standin() {
            &mut self.standin
        } else {
            &mut self.gpu
        };
        match outcome {
            Outcome::Passed(_) => tally.passed += 1,
            Outcome::Failed(_) => tally.failed.push(case.name.clone()),
            Outcome::Skipped(why) => *self.skipped.entry(why.clone()).or_default() += 1,
        }
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (place, tally) in [
            ("a real GPU", &self.gpu),
            ("the stand-in driver", &self.standin),
        ] {
            match tally.passed + tally.failed.len() {
                0 => writeln!(f, "On {place}: none ran")?,
                ran => writeln!(f, "On {place}: {} of {ran} passed", tally.passed)?,
            }
            if !tally.failed.is_empty() {
                writeln!(f, "  failed: {}", tally.failed.join(" "))?;
            }
        }
        self.skipped
            .iter()
            .try_for_each(|(why, count)| writeln!(f, "Skipped, {why}: {count}"))
    }
}
