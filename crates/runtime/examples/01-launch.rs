//! Declare a kernel, launch it, and see which copies were made.

use cuwhy_runtime::rayon::prelude::*;
use cuwhy_runtime::{Buffer, InOut, Module, Result, Runtime};

fn main() -> Result<()> {
    let module = Module::ptx(include_str!("../kernels/samples.ptx"));
    let add = module
        .kernel::<(InOut<Buffer<u32>>, u32)>("add")
        .twin(|_, (data, amount)| {
            data.par_iter_mut().for_each(|value| *value += amount);
            Ok(())
        });
    // SAFETY: `add(unsigned* data, size_t len, unsigned amount)` stays under `len`.
    let add = unsafe { add.declare() };

    let runtime = Runtime::builder().module(&module).build()?;
    let mut data = Buffer::from_slice(&runtime, &[1, 2, 3])?;
    for _ in 0..10 {
        runtime
            .device()
            .run((&add, &mut data), |job, (add, data)| {
                job.launch(add, data.len(), (data, 10))
            })?;
    }
    assert_eq!(data.read()?, [101, 102, 103]);

    let made = runtime.counters();
    let (launches, up, down) = (made.launches, made.uploads, made.downloads);
    println!(
        "{}: {launches} launches, {up} upload, {down} download",
        runtime.device()
    );
    Ok(())
}
