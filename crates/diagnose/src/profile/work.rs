//! The GPU's time by kernel and by line.

use super::Books;
use super::latency::{LATENCY_NS, running_ns};
use crate::GpuTime;
use crate::blame::location_of;
use crate::words::{kernel_name, work_name};
use cuwhy_recording::WorkTotal;
use rustc_hash::FxHashMap;
use std::hash::Hash;

pub fn by_kernel_and_line(books: &Books) -> (Vec<GpuTime>, Vec<GpuTime>) {
    let entry = |work: &WorkTotal| {
        let (process, call) = (books.process, &work.call);
        let location = location_of(process, call);
        let ran_ns = running_ns(work.runs.total_ns, &work.by_age_ns, LATENCY_NS);
        let seconds = (ran_ns - books.gaps.mean_ns * work.runs.count as f64).max(0.0) / 1e9;
        let seconds_per_step = books.main.map(|main| seconds / main.steps.max(1) as f64);
        GpuTime {
            name: match call.site {
                0 => "other work".into(),
                _ => kernel_name(process, call).unwrap_or_else(|| work_name(process, call)),
            },
            source: books.source(&location),
            location,
            launches: work.runs.count,
            share: match seconds_per_step.zip(books.round_seconds()) {
                Some((own, round)) if round > 0.0 => own / round,
                _ => seconds * 1e9 / books.whole_ns,
            },
            seconds_per_step,
        }
    };
    let mut all = Vec::from_iter(books.work.iter().copied().map(entry));
    sort(&mut all);
    (
        sum_by(&all, |one| one.name.clone()),
        sum_by(&all, |one| one.location.clone()),
    )
}

/// Each sum is named after its first entry.
fn sum_by<K: Hash + Eq>(all: &[GpuTime], key: impl Fn(&GpuTime) -> K) -> Vec<GpuTime> {
    let (mut sums, mut places) = (Vec::<GpuTime>::new(), FxHashMap::default());
    for one in all {
        let place = *places.entry(key(one)).or_insert(sums.len());
        match sums.get_mut(place) {
            None => sums.push(one.clone()),
            Some(sum) => {
                sum.launches = sum.launches.saturating_add(one.launches);
                sum.share += one.share;
                let both = sum.seconds_per_step.zip(one.seconds_per_step);
                sum.seconds_per_step = both.map(|(sum, one)| sum + one);
            }
        }
    }
    sort(&mut sums);
    // Streams overlap, and samples err, but nothing takes more than all the time.
    sums.iter_mut()
        .for_each(|sum| sum.share = sum.share.min(1.0));
    sums
}

fn sort(all: &mut [GpuTime]) {
    all.sort_by(|a, b| b.share.total_cmp(&a.share));
}
