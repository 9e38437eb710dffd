//! What an operation is, for messages. Labels are static, so that a launch notes one without a lock.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering::*};

use crate::Error;
use crate::sync::lock;

#[derive(PartialEq)]
pub(crate) enum Label {
    Kernel(&'static str),
    Other(&'static str),
}

impl Label {
    /// Each distinct name is kept for the life of the process.
    pub fn of_kernel(name: &str) -> &'static Self {
        static KNOWN: Mutex<BTreeMap<&str, &Label>> = Mutex::new(BTreeMap::new());
        let mut known = lock(&KNOWN);
        known.get(name).copied().unwrap_or_else(|| {
            let name: &str = String::from(name).leak();
            *known
                .entry(name)
                .or_insert(Box::leak(Box::new(Self::Kernel(name))))
        })
    }

    pub fn text(&self) -> &'static str {
        let (Self::Kernel(text) | Self::Other(text)) = self;
        text
    }

    pub fn blame(&self, error: Error) -> Error {
        match self {
            Self::Kernel(name) => error.in_kernel(name),
            Self::Other(_) => error,
        }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel(name) => write!(f, "the launch of `{name}`"),
            Self::Other(what) => f.write_str(what),
        }
    }
}

#[derive(Default)]
pub(crate) struct LabelCell(AtomicPtr<Label>);

impl LabelCell {
    #[inline]
    pub fn set(&self, label: Option<&'static Label>) {
        let pointer = label.map_or(std::ptr::null(), std::ptr::from_ref);
        self.0.store(pointer.cast_mut(), Release);
    }

    pub fn get(&self) -> Option<&'static Label> {
        // SAFETY: it holds null or a static reference.
        unsafe { self.0.load(Acquire).as_ref() }
    }
}
