use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use cuwhy_runtime::Runtime;
use cuwhy_workloads::triples::{Finder, pairs_within};

use super::whole_number;
use crate::files::{Output, table};
use crate::progress::Progress;
use crate::{sample, say};

const SAMPLE_EDGE: f32 = 0.05;

/// For pairs of points, find the point that is nearest to their midpoint
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("edges").multiple(true).required(true).args(["pairs", "max_edge", "sample"])))]
pub struct Arguments {
    /// A table of x, y and perhaps z. Its rows are numbered from 0
    #[arg(required_unless_present = "sample")]
    points: Option<PathBuf>,
    /// A table of the pairs' row numbers, i and j
    #[arg(long, value_name = "FILE")]
    pairs: Option<PathBuf>,
    /// Take every pair that is at most this long
    #[arg(long, value_name = "LENGTH", conflicts_with = "pairs")]
    max_edge: Option<f32>,
    /// Keep a triple if the squared distance over the pair's squared length is under this.
    /// At 0.25, the point lies in the ball that has the pair as its diameter
    #[arg(long, default_value = "0.25")]
    threshold: f32,
    /// Write at most this many triples, and count the rest
    #[arg(long, default_value = "1e7", value_parser = whole_number)]
    limit: u64,
    /// Where the CSV goes
    #[arg(long, short, value_name = "FILE", default_value = "-")]
    out: PathBuf,
    /// Read 1,234 in the points as a little over 1
    #[arg(long)]
    decimal_comma: bool,
    /// Use built-in points in the unit cube
    #[arg(long, conflicts_with = "points")]
    sample: bool,
}

impl Arguments {
    pub fn run(self, runtime: &Runtime) -> Result<()> {
        let mut output = Output::create(&self.out, self.points.iter().chain(&self.pairs))?;
        let points = match &self.points {
            Some(path) => table::points(path, &["x", "y", "z"], self.decimal_comma)?,
            None => sample::points(),
        };
        let pairs: Box<dyn Iterator<Item = [u32; 2]>> = match &self.pairs {
            Some(path) => Box::new(table::pairs(path, points.len())?.into_iter()),
            None => Box::new(pairs_within(&points, self.max_edge.unwrap_or(SAMPLE_EDGE))?),
        };
        let progress = Progress::new("pairs", pairs.size_hint().1.map(|total| total as u64));
        let pairs = pairs.zip(0u64..).map(move |(pair, done)| {
            if done % 4096 == 0 {
                progress.show(done);
            }
            pair
        });
        let limit = self.limit.try_into().unwrap_or(usize::MAX);
        let found = Finder::new(runtime.devices())?.find(&points, pairs, self.threshold, limit)?;

        writeln!(output, "i,j,k")?;
        for [i, j, k] in &found.triples {
            writeln!(output, "{i},{j},{k}")?;
        }
        output.finish()?;
        let total = found.triples.len() as u64 + found.left_out;
        say(format_args!(
            "{total} triples from {} pairs of {} points",
            found.pairs,
            points.len()
        ));
        if found.left_out > 0 {
            say(format_args!(
                "warning: {} of them are left out; raise --limit",
                found.left_out
            ));
        }
        Ok(())
    }
}
