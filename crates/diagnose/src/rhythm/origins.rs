//! What a site's Python stack says of its calls, while the program runs.
//!
//! A site is a whole stack, so a line that compiles and the same line that launches are different
//! sites. They have a *path* in common: the frames that are neither Python's nor a GPU framework's.

use crate::blame::{Owner, owner};
use crate::frameworks::{Role, has_role};
use cuwhy_recording::Frame;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;

/// Bounds each table. Later sites count as native ones, with no path.
const MAX_ENTRIES: usize = 1 << 16;
/// Python's default limit on recursion.
const MAX_DEPTH: usize = 1000;

/// The part that a site's calls play in a loop.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Part {
    /// No line of a Python program made them.
    #[default]
    Native,
    Scripted,
    /// They belong to the optimizer that this stands for: a hash of its callers.
    Optimizer(u64),
    /// They time an autotuner's candidates.
    Tuning,
}

#[derive(Clone, Copy)]
struct KnownFrame {
    /// The same for a function that has been compiled anew.
    place: u64,
    is_on_path: bool,
    is_optimizer: bool,
    is_tuner: bool,
}

#[derive(Default)]
pub struct Origins {
    frames: FxHashMap<u64, KnownFrame>,
    /// Of the sites that have Python frames.
    parts: FxHashMap<u64, Part>,
    paths: FxHashMap<u64, u64>,
    /// Each path without its innermost frame.
    callers: FxHashMap<u64, u64>,
}

impl Origins {
    pub fn add_frame(&mut self, id: u64, frame: &Frame) {
        if self.frames.len() < MAX_ENTRIES {
            self.frames.entry(id).or_insert_with(|| KnownFrame {
                place: FxBuildHasher.hash_one((&frame.file, &frame.function, frame.line)),
                is_on_path: owner(frame) >= Owner::Installed,
                is_optimizer: has_role(frame, Role::Optimizer),
                is_tuner: has_role(frame, Role::TimesCandidates),
            });
        }
    }

    /// Its frames come innermost first.
    pub fn add_site(&mut self, site: u64, frames: &[u64]) {
        if self.parts.len().max(self.callers.len()) >= MAX_ENTRIES {
            return;
        }
        let frames = Vec::from_iter(frames.iter().filter_map(|id| self.frames.get(id)));
        let extend = |path: u64, frame: &&KnownFrame| FxBuildHasher.hash_one((path, frame.place));
        if frames.iter().any(|frame| frame.is_tuner) {
            self.parts.insert(site, Part::Tuning);
        } else if frames.first().is_some_and(|frame| frame.is_optimizer) {
            // An optimizer's first step goes another way inside it, to set up its state.
            let callers = frames.iter().rev().take_while(|frame| !frame.is_optimizer);
            let optimizer = Part::Optimizer(callers.fold(0, extend));
            self.parts.insert(site, optimizer);
        } else if !frames.is_empty() {
            self.parts.insert(site, Part::Scripted);
        }
        let mut path = 0;
        for frame in frames.iter().rev().filter(|frame| frame.is_on_path) {
            let longer = extend(path, frame);
            self.callers.insert(longer, path);
            path = longer;
        }
        self.paths.extend((path != 0).then_some((site, path)));
    }

    #[inline]
    pub fn part(&self, site: u64) -> Part {
        self.parts.get(&site).copied().unwrap_or_default()
    }

    /// Whether `site` lies on the path of `outer`, or in something that was called from there.
    pub fn is_under(&self, site: u64, outer: u64) -> bool {
        let (own, outer) = (self.paths.get(&site), self.paths.get(&outer));
        std::iter::successors(own, |path| self.callers.get(path))
            .take(MAX_DEPTH)
            .any(|path| Some(path) == outer)
    }
}
