//! Bytes go to a device, through a copy kernel and back.

use std::io::{Read, Write};
use std::sync::LazyLock;

use cuwhy_runtime::{Buffer, Device, Error, In, Job, Kernel, Module, Out, Result};
use rayon::prelude::*;

use crate::devices;

/// A good size for the pieces of [`stream`].
pub const PIECE_BYTES: usize = 16 << 20;

const BYTES_PER_THREAD: usize = 16;
const TWIN_CHUNK: usize = 1 << 20;

type Signature = (In<Buffer<u8>>, Out<Buffer<u8>>);

static COPY: LazyLock<Kernel<Signature>> = LazyLock::new(|| {
    let module = Module::ptx(include_str!("../kernels/copy.ptx"));
    let kernel = module.kernel::<Signature>("copy_bytes");
    let kernel = kernel.twin(|_, (from, to)| {
        let chunks = to
            .par_chunks_mut(TWIN_CHUNK)
            .zip(from.par_chunks(TWIN_CHUNK));
        chunks.for_each(|(to, from)| to.copy_from_slice(from));
        Ok(())
    });
    // SAFETY: the parameters are those of `copy_bytes`, which stays under both lengths.
    unsafe { kernel.declare() }
});

/// Queues the copy kernel. The buffers have the same length.
pub fn launch(job: &Job, from: &Buffer<u8>, to: &mut Buffer<u8>) -> Result<()> {
    if from.len() != to.len() {
        let (from, to) = (from.len(), to.len());
        return Err(Error::other(format!("cannot copy {from} bytes into {to}")));
    }
    job.launch(&COPY, from.len().div_ceil(BYTES_PER_THREAD), (from, to))
}

/// Passes all of `input` through the devices in overlapped pieces, and returns its length.
pub fn stream(
    devices: &[Device],
    mut input: impl Read,
    mut output: impl Write + Send,
    piece_bytes: usize,
) -> Result<u64> {
    let (home, piece_bytes) = (devices::home(devices)?, piece_bytes.max(1));
    let (mut ended, mut total) = (false, 0);
    let mut read_piece = || {
        if ended {
            return Ok(None);
        }
        let mut piece = Buffer::zeroed(home, piece_bytes);
        let len = devices::fill(&mut input, piece.overwrite()?)?;
        ended = len < piece_bytes;
        piece.truncate(len)?;
        Ok((len > 0).then_some(piece))
    };
    let start = |turn: usize, piece: Buffer<u8>| {
        piece.prefetch(&devices[turn])?;
        Ok(devices[turn].job("copy a piece").submit(move |job| {
            let mut copy = Buffer::zeroed(job, piece.len());
            launch(job, &piece, &mut copy)?;
            job.download(&copy)?;
            Ok(copy)
        }))
    };
    let pieces = std::iter::from_fn(|| read_piece().transpose());
    devices::stream(devices, pieces, start, |copy: Buffer<u8>| {
        total += copy.len() as u64;
        Ok(output.write_all(copy.read()?)?)
    })?;
    Ok(total)
}
