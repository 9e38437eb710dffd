use std::io::{self, Write};

use anyhow::{Result, ensure};
use cuwhy_runtime::Runtime;
use cuwhy_workloads::montecarlo::{Experiment, Test};

use super::whole_number;
use crate::progress::Progress;

/// Draw uniform doubles, and estimate the share that passes a test
#[derive(clap::Args)]
pub struct Arguments {
    /// A built-in test
    #[arg(long, value_enum, default_value = "circle")]
    test: Name,
    /// Your own test, as a CUDA expression of x, y, z, w and u(k), such as 'x*y < 0.5'.
    /// It needs a GPU and NVRTC
    #[arg(
        long,
        value_name = "CUDA",
        conflicts_with = "test",
        allow_hyphen_values = true
    )]
    expr: Option<String>,
    /// How many samples to draw
    #[arg(long, default_value = "1e8", value_parser = whole_number)]
    samples: u64,
    /// The same seed gives the same count on every device
    #[arg(long, default_value = "0", value_parser = whole_number)]
    seed: u64,
    /// Draw only a million samples
    #[arg(long, conflicts_with = "samples")]
    sample: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Name {
    /// x*x + y*y < 1
    Circle,
    /// x*x + y*y + z*z < 1
    Sphere,
    /// A stick that is broken at x and y makes a triangle
    Triangle,
    /// y*y >= 4*x*z
    Quadratic,
}

impl Arguments {
    pub fn run(self, runtime: &Runtime) -> Result<()> {
        let test = match self.test {
            Name::Circle => Test::Circle,
            Name::Sphere => Test::Sphere,
            Name::Triangle => Test::Triangle,
            Name::Quadratic => Test::Quadratic,
        };
        let all_gpus = runtime
            .devices()
            .iter()
            .all(|device| device.info().is_gpu());
        ensure!(
            all_gpus || self.expr.is_none(),
            "--expr runs only on GPUs; the CPU has --test"
        );
        // SAFETY: it is the user's own code, run in the user's own process.
        let own = self
            .expr
            .as_ref()
            .map(|text| unsafe { Experiment::expression(text) });
        let (experiment, samples) = (
            own.unwrap_or(test.into()),
            if self.sample { 1_000_000 } else { self.samples },
        );
        let progress = Progress::new("samples", Some(samples));
        let estimate = experiment.estimate(runtime, self.seed, 0..samples, move |done| {
            progress.show(done)
        })?;

        let mut out = io::stdout();
        writeln!(out, "samples\t{samples}\naccepted\t{}", estimate.accepted)?;
        writeln!(out, "share\t{}", estimate.share())?;
        writeln!(out, "standard error\t{:.3e}", estimate.standard_error())?;
        if self.expr.is_none() {
            writeln!(out, "exact share\t{}", test.exact_share())?;
        }
        Ok(())
    }
}
