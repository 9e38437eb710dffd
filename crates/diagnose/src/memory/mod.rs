//! Who holds a GPU's memory, and why it ran short. Rules and the profile share this.

pub mod census;
pub mod change;
pub mod growth;
pub mod lines;
pub mod messages;
pub mod profile;
pub mod shortage;
#[cfg(test)]
mod tests;

use crate::blame::Stack;
use crate::frameworks::Role;
use cuwhy_recording::{Holdings, Process};

/// Whether a line's bytes are too small a part of all to be worth a mention.
fn is_negligible(bytes: u64, all_bytes: u64) -> bool {
    bytes < all_bytes / 100
}

/// Says what is missing, if most of the memory went to a pool that reports no blocks.
pub fn hidden_pool(process: &Process, holdings: &Holdings) -> Option<String> {
    let in_pool =
        (holdings.sites.iter()).filter(|one| Stack::at(process, one.site).has(Role::Pool));
    let pooled = in_pool.fold(0, |sum: u64, one| sum.saturating_add(one.bytes));
    // PyTorch's reported tensors have its pool's frames too.
    let hidden = pooled.saturating_sub(holdings.pool.map_or(0, |pool| pool.allocated));
    (hidden > holdings.bytes / 2).then(|| {
        "this framework's pool does not report its blocks, so memory counts for the line that made the \
        pool grow or, under CuPy, for the one that last wrote to it".into()
    })
}
