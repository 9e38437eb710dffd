//! Frames as separate jobs, beside each stage alone and beside three cudarc streams ordered by hand.

use std::collections::VecDeque;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::Arc;

use cudarc::driver::{
    CudaContext, CudaEvent, CudaFunction, CudaSlice, CudaStream, DevicePtr, LaunchConfig,
    PushKernelArg, result,
};
use cuwhy_runtime::{Buffer, Device, Handle};

use super::{KERNELS, Outcome, PTX, race, seconds};

const FRAMES: usize = 100;
const IN_FLIGHT: usize = 4;
const UPLOAD: usize = 0;
const KERNEL: usize = 1;
const DOWNLOAD: usize = 2;

/// A frame's 32-bit words each way, and how long a second kernel takes after the one that copies.
#[derive(Clone, Copy)]
struct Frame {
    up: usize,
    down: usize,
    stall_ms: u32,
}

/// Ordinary pinned memory, as the runtime has. cudarc's own is write-combined.
struct Pinned(*mut u32);

impl Pinned {
    fn new(len: usize) -> Outcome<Self> {
        // SAFETY: the contents do not matter.
        Ok(Self(unsafe { result::malloc_host(4 * len, 0) }?.cast()))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: it came from `malloc_host`, and `run` has waited for its copies.
        let _ = unsafe { result::free_host(self.0.cast()) };
    }
}

struct Slot {
    host: [Pinned; 2],
    device: [CudaSlice<u32>; 2],
    ended: [CudaEvent; 3],
}

struct ByHand {
    frame: Frame,
    streams: [Arc<CudaStream>; 3],
    kernels: [CudaFunction; 2],
    slots: Vec<Slot>,
}

impl ByHand {
    fn new(frame: Frame) -> Outcome<Self> {
        let context = CudaContext::new(0)?;
        // SAFETY: `run` orders the streams itself.
        unsafe { context.disable_event_tracking() };
        let module = context.load_module(PTX.into())?;
        let streams = [
            context.new_stream()?,
            context.new_stream()?,
            context.new_stream()?,
        ];
        let slot = |_| -> Outcome<Slot> {
            let (stream, event) = (&streams[KERNEL], || context.new_event(None));
            Ok(Slot {
                host: [Pinned::new(frame.up)?, Pinned::new(frame.down)?],
                device: [
                    stream.alloc_zeros(frame.up)?,
                    stream.alloc_zeros(frame.down)?,
                ],
                ended: [event()?, event()?, event()?],
            })
        };
        let slots = (0..IN_FLIGHT).map(slot).collect::<Outcome<_>>()?;
        context.synchronize()?;
        let kernels = [
            module.load_function("triple")?,
            module.load_function("stall")?,
        ];
        Ok(Self {
            frame,
            streams,
            kernels,
            slots,
        })
    }

    /// Sends all frames through these stages.
    fn run(&mut self, stages: &[usize]) -> Outcome {
        for index in 0..FRAMES {
            let index = index % IN_FLIGHT;
            self.slots[index].ended[stages[stages.len() - 1]].synchronize()?;
            for (position, &stage) in stages.iter().enumerate() {
                if position > 0 {
                    self.streams[stage].wait(&self.slots[index].ended[stages[position - 1]])?;
                }
                self.queue(stage, index)?;
                self.slots[index].ended[stage].record(&self.streams[stage])?;
            }
        }
        Ok(self.streams.iter().try_for_each(|it| it.synchronize())?)
    }

    /// Copies all frames up and down at once, with nothing to order the two directions.
    fn both_ways(&mut self) -> Outcome {
        for index in 0..FRAMES {
            // The two directions use different buffers of a slot.
            self.queue(UPLOAD, index % IN_FLIGHT)?;
            self.queue(DOWNLOAD, index % IN_FLIGHT)?;
        }
        Ok(self.streams.iter().try_for_each(|it| it.synchronize())?)
    }

    fn queue(&mut self, stage: usize, slot: usize) -> Outcome {
        let (stream, Slot { host, device, .. }) = (&self.streams[stage], &mut self.slots[slot]);
        let Frame { up, down, stall_ms } = self.frame;
        let [from, to] = device.each_ref().map(|it| it.device_ptr(stream).0);
        let threads = |count: usize| LaunchConfig {
            grid_dim: (count.div_ceil(256) as u32, 1, 1),
            block_dim: (256, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: the sizes are the buffers' own, and the host never touches their contents.
        unsafe {
            match stage {
                UPLOAD => result::memcpy_htod_async(
                    from,
                    from_raw_parts(host[0].0, up),
                    stream.cu_stream(),
                )?,
                DOWNLOAD => result::memcpy_dtoh_async(
                    from_raw_parts_mut(host[1].0, down),
                    to,
                    stream.cu_stream(),
                )?,
                _ => {
                    let mut triple = stream.launch_builder(&self.kernels[0]);
                    triple
                        .arg(&from)
                        .arg(&up)
                        .arg(&to)
                        .arg(&down)
                        .launch(threads(up))?;
                    let mut stall = stream.launch_builder(&self.kernels[1]);
                    stall
                        .arg(&to)
                        .arg(&down)
                        .arg(&stall_ms)
                        .launch(threads(1))?;
                }
            }
        }
        Ok(())
    }
}

/// Each frame is a job with new buffers, and its result is checked on the host.
fn as_jobs(device: &Device, frame: Frame) -> Outcome {
    let mut in_flight = VecDeque::<(u32, Handle<Buffer<u32>>)>::new();
    for index in 0..FRAMES as u32 {
        let mut input = Buffer::zeroed(device, frame.up);
        input.overwrite()?[0] = index;
        let handle = device.submit(move |job| {
            let mut output = Buffer::zeroed(job, frame.down);
            job.launch(&KERNELS.triples[0], frame.up, (&input, &mut output))?;
            job.launch(&KERNELS.stall, 1, (&mut output, frame.stall_ms))?;
            job.download(&output)?;
            Ok(output)
        });
        in_flight.push_back((index, handle));
        let keep = if index + 1 < FRAMES as u32 {
            IN_FLIGHT - 1
        } else {
            0
        };
        for (index, handle) in in_flight.drain(..in_flight.len().saturating_sub(keep)) {
            assert_eq!(handle.wait()?.read()?[0], 3 * index + 1);
        }
    }
    Ok(())
}

pub fn frames(device: &Device) -> Outcome {
    const FULL_HD: usize = 1920 * 1080;
    for (what, up, down, stall_ms) in [
        ("1080p, 8 bits up and floats down", FULL_HD / 4, FULL_HD, 0),
        ("4K, 32 bits up and 8 down", 4 * FULL_HD, FULL_HD, 0),
        (
            "4K, 32 bits each way, with a 1 ms kernel",
            4 * FULL_HD,
            4 * FULL_HD,
            1,
        ),
        ("1080p, 32 bits each way", FULL_HD, FULL_HD, 0),
    ] {
        let frame = Frame { up, down, stall_ms };
        let by_hand = std::cell::RefCell::new(ByHand::new(frame)?);
        let stages = |stages: &[usize]| seconds(|| by_hand.borrow_mut().run(stages));
        let times = race(
            7,
            [
                &mut || seconds(|| as_jobs(device, frame)),
                &mut || stages(&[UPLOAD, KERNEL, DOWNLOAD]),
                &mut || stages(&[UPLOAD]),
                &mut || stages(&[KERNEL]),
                &mut || stages(&[DOWNLOAD]),
                &mut || seconds(|| by_hand.borrow_mut().both_ways()),
            ],
        )?;
        let [ours, plain, upload, kernel, download, bus] = times.map(|it| it * 1e6 / FRAMES as f64);
        let slowest = upload.max(kernel).max(download);
        println!(
            "frames as separate jobs, {what}: {ours:.0} µs each, cudarc {plain:.0} µs; stages alone \
             {upload:.0}, {kernel:.0} and {download:.0} µs: {:.3} of the slowest one's rate; \
             bare copies both ways at once {bus:.0} µs",
            slowest / ours
        );
    }
    Ok(())
}
