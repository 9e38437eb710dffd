//! One page that works offline: the findings, and then a timeline.

use cuwhy_diagnose::Finding;
use cuwhy_recording::Recording;
use std::io;

pub fn write(
    _out: &mut dyn io::Write,
    _recordings: &[Recording],
    _findings: &[Finding],
) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
