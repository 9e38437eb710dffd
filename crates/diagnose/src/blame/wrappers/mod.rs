//! A line that only forwards for its callers is not the line that the user would edit.
//!
//! A stack's *chain* is its blamed frame and that frame's callers in the same owner's code. The two
//! modules here say how many of a chain's first frames are wrappers, each from its own evidence, and
//! the stack then blames the next one.

mod allocations;
mod launches;

pub use allocations::AllocationWrappers;

use super::{Owner, Stack, locate};
use crate::Location;
use cuwhy_recording::Frame;

/// A class round a checking helper round the call is as deep as wrappers go.
const MAX_WRAPPERS: usize = 3;

impl<'a> Stack<'a> {
    /// Each frame comes with its index in the stack.
    pub(crate) fn chain(&self) -> impl Iterator<Item = (usize, &'a Frame)> {
        let first = self.blamed_index();
        let owner = first.map(|index| self.frames[index].1);
        let outward = self.owned().enumerate().skip(first.unwrap_or(usize::MAX));
        outward.filter_map(move |(index, (frame, own))| {
            let is_caller = Some(own) == owner && frame.line.is_some();
            (is_caller || Some(index) == first).then_some((index, frame))
        })
    }

    fn pass_over(&mut self, wrappers: usize) {
        let caller = self.chain().nth(wrappers).filter(|_| wrappers > 0);
        self.provider = caller.map(|(index, _)| index);
    }

    pub(super) fn pass_over_launchers(&mut self, signature: &str) {
        let chain = self.chain().map(|(_, frame)| frame).take(1 + MAX_WRAPPERS);
        let chain = Vec::from_iter(chain.take_while(|_| self.has_user_code()));
        self.pass_over(launches::wrappers(&chain, signature, self.symbols).unwrap_or(0));
    }

    /// The user's innermost line, where that is a wrapper's.
    pub(crate) fn wrapper(&self) -> Option<Location> {
        let mut inner = self.frames[..self.provider?].iter();
        let (frame, _) =
            inner.find(|(frame, owner)| *owner == Owner::User && frame.line.is_some())?;
        Some(locate(frame))
    }
}
