//! Long work in slices, over all devices, with progress.

use std::time::Duration;

use cuwhy_runtime::rayon::prelude::*;
use cuwhy_runtime::{Buffer, InOut, Module, Result, Runtime, Shape, Slicer};

const ITEMS: u64 = 500_000;
const ROUNDS: u32 = 20;

fn count_hits(first: u64, count: u64, rounds: u32) -> u64 {
    let mix = |hash: u32, _| {
        (hash ^ hash >> 15)
            .wrapping_mul(2_654_435_761)
            .wrapping_add(1)
    };
    let is_hit = |item: &u64| (0..rounds).fold(*item as u32, mix) % 1024 == 0;
    (first..first + count)
        .into_par_iter()
        .filter(is_hit)
        .count() as u64
}

fn main() -> Result<()> {
    let module = Module::ptx(include_str!("../kernels/samples.ptx"));
    let kernel = module.kernel::<(InOut<Buffer<u64>>, u64, u64, u32)>("count_hits");
    let kernel = kernel.twin(|_, (hits, first, count, rounds)| {
        hits[0] += count_hits(first, count, rounds);
        Ok(())
    });
    // SAFETY: the parameters are those of `count_hits`, which touches `hits[0]` only if it exists.
    let kernel = unsafe { kernel.declare() };
    let runtime = Runtime::builder().module(&module).build()?;

    let spread = runtime.spread(0..ITEMS, move |job, work| {
        let mut hits = Buffer::zeroed(job, 1);
        job.sliced(work, &mut Slicer::new(Duration::from_millis(20)), |slice| {
            let count = slice.end - slice.start;
            job.launch(
                &kernel,
                Shape::items(count),
                (&mut hits, slice.start, count, ROUNDS),
            )
        })?;
        Ok(hits.read()?[0])
    });
    while !spread.wait_timeout(Duration::from_millis(100)) {
        eprintln!("{} of {ITEMS}", spread.progress().done);
    }

    let hits: u64 = spread.wait()?.into_iter().sum();
    assert_eq!(hits, count_hits(0, ITEMS, ROUNDS));
    println!("{hits} hits in {ITEMS} items");
    Ok(())
}
