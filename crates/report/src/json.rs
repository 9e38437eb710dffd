//! The JSON report.

use cuwhy_diagnose::Finding;
use serde::{Deserialize, Serialize};
use std::io::{self, Write};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Report<F> {
    version: u32,
    findings: F,
}

pub fn write(out: &mut dyn Write, findings: &[Finding]) -> io::Result<()> {
    serde_json::to_writer_pretty(
        &mut *out,
        &Report {
            version: VERSION,
            findings,
        },
    )?;
    writeln!(out)
}

pub fn read(bytes: &[u8]) -> serde_json::Result<Vec<Finding>> {
    serde_json::from_slice::<Report<_>>(bytes).map(|report| report.findings)
}
