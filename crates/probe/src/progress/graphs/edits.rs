//! Repeated edits of an executable graph, which need no record.
//!
//! XLA sets each node's arguments before every replay. The first edit ends the graph's twin, and
//! tells the supervisor that its arguments are unknown. Later ones add nothing, unless they fail.

use crate::intercept::hooks::Args;
use crate::thread::Thread;
use cuwhy_ring::{Api, Operand};
use std::sync::atomic::Ordering::Relaxed;

/// An executable graph's handle, and the process's count of copies at the time.
/// An instantiation or an update is such a copy, and gives a handle fresh contents.
#[derive(PartialEq)]
pub struct Edit(usize, u64);

impl Thread {
    /// `None` for a call that edits a graph which is not executable.
    #[inline]
    pub fn edit(&self, api: &Api, args: &Args) -> Option<Edit> {
        let copies = self.process.graphs.copies.load(Relaxed);
        (api.object == Operand::Arg(0)).then_some(Edit(args[0], copies))
    }

    #[inline]
    pub fn repeats_edit(&self, api: &Api, args: &Args) -> bool {
        self.last_edit.is_some() && self.last_edit == self.edit(api, args)
    }
}
