//! Reads the line at which a process gave up, for the CUDA call whose result it checks.

use super::bad_end::BadEnd;
use crate::Location;
use crate::blame::{NEAR_LINES, Stack, locate, location_of};
use crate::frameworks::{checked_runtime_call, reads_last_error};
use cuwhy_recording::{Call, Frame, Process};

/// A check may exit by way of a function of its own, which may have a helper.
const CHECK_FRAMES: usize = 3;

pub struct Check<'a> {
    pub location: Location,
    /// The runtime's function.
    pub call: &'a str,
    /// The program had got past this line. An optimizer gives all of a function's checks one
    /// `exit`, with the line of any of them.
    pub may_be_merged: bool,
}

impl<'a> BadEnd<'a> {
    /// The innermost of the user's lines at the end, each with its text.
    pub fn last_lines(&self) -> Vec<(&'a Frame, &'a str)> {
        let lines = |stack: Stack<'a>| stack.own_lines().take(CHECK_FRAMES).collect();
        self.stack().map_or(Vec::new(), lines)
    }

    pub fn check(&self) -> Option<Check<'a>> {
        let (process, mut lines) = (self.scene.process, self.last_lines().into_iter());
        let (check, call) =
            lines.find_map(|(frame, text)| Some((frame, checked_runtime_call(text)?)))?;
        let mut passed = process.end.passed.iter().enumerate();
        let may_be_merged = passed.any(|(age, passed)| {
            let frames = process.symbols.stack(passed.site).into_iter();
            let mut same = frames
                .filter(|frame| (&frame.file, &frame.function) == (&check.file, &check.function));
            same.any(|frame| frame.line == check.line || (age == 0 && frame.line > check.line))
        });
        Some(Check {
            location: locate(check),
            call,
            may_be_merged,
        })
    }
}

/// The line, at a call or just after it, that reads the runtime's last error and so clears it.
pub fn last_error_read_after(process: &Process, call: &Call) -> Option<Location> {
    let location = location_of(process, call)?;
    let (file, first) = location.file.as_deref().zip(location.line)?;
    let reads =
        |&line: &u32| (process.symbols.source_line(file, line)).is_some_and(reads_last_error);
    let line = (first..=first.saturating_add(NEAR_LINES)).find(reads)?;
    Some(Location {
        line: Some(line),
        ..location
    })
}
