//! A stream goes through the device in pieces. Filling, uploads, kernels and downloads overlap,
//! because each buffer waits only for its own last use.

use std::collections::VecDeque;

use cuwhy_runtime::{Buffer, InOut, Module, Result, Runtime};

const PIECES: u32 = 16;
const PIECE_LEN: usize = 1 << 16;
const IN_FLIGHT: usize = 3;

fn main() -> Result<()> {
    let module = Module::ptx(include_str!("../kernels/samples.ptx"));
    let add = module
        .kernel::<(InOut<Buffer<u32>>, u32)>("add")
        .twin(|_, (data, amount)| {
            data.iter_mut().for_each(|value| *value += amount);
            Ok(())
        });
    // SAFETY: `add(unsigned* data, size_t len, unsigned amount)` stays under `len`.
    let add = unsafe { add.declare() };
    let runtime = Runtime::builder().module(&module).build()?;

    let last_values = runtime.device().run(&add, |job, add| {
        let (mut in_flight, mut last_values) = (VecDeque::new(), Vec::new());
        for index in 0..PIECES {
            // The pools hand the same few blocks round.
            let mut piece = Buffer::zeroed(job, PIECE_LEN);
            piece.overwrite()?.fill(index);
            job.launch(add, PIECE_LEN, (&mut piece, 1))?;
            job.download(&piece)?;
            in_flight.push_back(piece);

            let keep = if index + 1 < PIECES { IN_FLIGHT - 1 } else { 0 };
            for oldest in in_flight.drain(..in_flight.len().saturating_sub(keep)) {
                last_values.push(oldest.read()?[PIECE_LEN - 1]);
            }
        }
        Ok(last_values)
    })?;

    assert!(last_values.into_iter().eq(1..=PIECES));
    println!(
        "{PIECES} pieces, {} driver allocations",
        runtime.counters().driver_allocations
    );
    Ok(())
}
