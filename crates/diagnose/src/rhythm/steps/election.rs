//! Picks the site that marks the steps.
//!
//! The main loop is that of the site with the most [`weight`]. An optimizer's step marks it, and
//! failing that a range that is named as a step. Otherwise the sites that fill much of it are grouped by
//! their number of visits, which gives one level for each nested loop. The step is the outermost
//! level that is more than an occasional extra, such as a log line, and less than an epoch.

use super::{Key, Site, Sort};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

const MIN_VISITS: u64 = 5;
/// Fewer rounds than this may be a model's layers in their first, slow pass.
const CONVINCING_VISITS: u64 = 20;
/// Few models have more layers than this, and few epochs fewer steps.
const MAX_INNER_ROUNDS: u64 = 100;
/// A round that is quicker than this and waits for nothing is a part of a step, however many come.
const BRIEFEST_STEP_NS: u64 = 100_000;

type Entry<'a> = (&'a Key, &'a Site);

/// The `incumbent` stays if it is as good as any other.
pub fn marker(sites: &FxHashMap<Key, Site>, incumbent: Option<Key>) -> Option<Key> {
    let looping = sites.iter().filter(|(_, site)| site.visits >= MIN_VISITS);
    let (&(device, _), main) = (looping.clone()).max_by_key(|&(key, site)| (weight(site), *key))?;
    let on_device =
        looping.filter(|(key, site)| key.0 == device && (main.is_native || !site.is_native));
    if main.sort == Sort::Optimizer {
        let optimizers = on_device.filter(|(_, site)| site.sort == Sort::Optimizer);
        return best_of(&Vec::from_iter(optimizers), incumbent);
    }
    let overlaps =
        |(_, site): &Entry| site.first_ns <= main.last_ns && main.first_ns <= site.last_ns;
    let mut all = Vec::from_iter(on_device.filter(overlaps));
    all.sort_unstable_by_key(|&(key, site)| (Reverse(site.visits), *key));
    let is_wide = |(_, site): &Entry| site.covered_ns >= main.covered_ns / 2;
    let wide = Vec::from_iter(all.iter().copied().filter(is_wide));
    // Of nested ranges, the outermost comes last.
    if let Some((key, _)) = wide.iter().rfind(|(_, site)| site.sort == Sort::Range) {
        return Some(**key);
    }
    let mut levels = wide.chunk_by(|(_, more), (_, fewer)| are_alike(more.visits, fewer.visits));
    let mut step = levels.next()?;
    for outer in levels {
        let visits = step[step.len() - 1].1.visits;
        let inside = all.partition_point(|(_, site)| site.visits >= visits);
        if is_step(outer, step, inside) {
            step = outer;
        }
    }
    // A site with more visits than its peers has also run outside the loop.
    let usual = step[step.len() / 2].1.visits;
    let regular = step.partition_point(|(_, site)| site.visits > usual + 1);
    best_of(&step[regular..], incumbent)
}

/// The time that a site's loop fills, scaled by how likely such a loop is to be the main one.
fn weight(site: &Site) -> u128 {
    let rounds = site.visits.min(CONVINCING_VISITS);
    let favour = match site.sort {
        // Evaluation or setting up may well take longer than training.
        Sort::Optimizer => 100 * CONVINCING_VISITS,
        // A Python program's steps pass through its lines, unlike those of XLA's autotuner.
        _ if !site.is_native => 10 * rounds,
        _ => rounds,
    };
    u128::from(site.covered_ns) * u128::from(favour)
}

/// Of the sites that fill the most time, the one that spans the least: the others' first or last
/// round holds a pause from outside the loop.
fn best_of(level: &[Entry], incumbent: Option<Key>) -> Option<Key> {
    let (_, widest) = level
        .iter()
        .max_by_key(|(key, site)| (site.covered_ns, **key))?;
    let good = level.iter().filter(|(_, site)| {
        site.visits.abs_diff(widest.visits) <= 1 && site.covered_ns >= widest.covered_ns / 10 * 9
    });
    let span_ns = |site: &Site| site.last_ns.saturating_sub(site.first_ns);
    let least_ns = good.clone().map(|(_, site)| span_ns(site)).min()?;
    let best = good.filter(|(_, site)| span_ns(site) <= least_ns + least_ns / 4);
    let (key, _) =
        best.max_by_key(|(key, site)| (Some(**key) == incumbent, site.covered_ns, **key))?;
    Some(**key)
}

/// A run may end in mid-step, and its first step may take another path.
fn are_alike(more: u64, fewer: u64) -> bool {
    more - fewer <= 2 + more / 10
}

/// Whether `outer` is a better step than `inner`, whose round goes through `inside` sites.
fn is_step(outer: &[Entry], inner: &[Entry], inside: usize) -> bool {
    let waits = |level: &[Entry]| level.iter().any(|(_, site)| site.sort == Sort::Wait);
    let (round, outer_round) = (inner[0].1, outer[0].1);
    let is_brief = !waits(inner) && round.covered_ns / round.visits < BRIEFEST_STEP_NS;
    let is_epoch = round.visits / outer_round.visits > MAX_INNER_ROUNDS && !is_brief;
    // A step tends to end in a wait, so the level that has one needs fewer sites.
    let is_extra = match (waits(inner), waits(outer)) {
        (true, _) => outer.len() <= inside,
        (false, false) => 4 * outer.len() < inside,
        (false, true) => 8 * outer.len() < inside,
    };
    !is_epoch && !is_extra
}
