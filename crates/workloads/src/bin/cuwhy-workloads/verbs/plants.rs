//! The bugs of `realtime --plant`.

use std::time::Duration;

use cuwhy_runtime::{Bare, Buffer, Device, In, Kernel, Module, Out, Result, Shape};

const SERIAL_BYTES: usize = 8 << 20;
/// Long enough for `cuwhy run` to speak first, and then the runtime. The kernel gives up last.
const HANG_DEADLINE: Duration = Duration::from_secs(15);
const HANG: Duration = Duration::from_secs(20);
const STALL: Duration = Duration::from_secs(1);
const PINNED_BYTES: usize = 2 << 30;
const WILD_OFFSET: u64 = 1 << 50;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Plant {
    /// Halfway, a kernel waits for a flag that nothing sets. It gives up after 20 s
    Hang,
    /// Halfway, a kernel that is quick in every other frame takes a second
    Stall,
    /// Halfway, a kernel writes far outside its image
    Fault,
    /// Halfway, one GPU thread copies 8 MiB by itself
    Serial,
    /// Halfway, the loop allocates 2 GiB of pinned memory
    Alloc,
}

type Bytes = Buffer<u8>;

pub struct Planted {
    plant: Plant,
    halfway: u64,
    wait_for_flag: Kernel<(Bare<In<Bytes>>, u64)>,
    clear_row: Kernel<(Bare<Out<Bytes>>, u64)>,
    copy_alone: Kernel<(In<Bytes>, Out<Bytes>)>,
}

impl Planted {
    pub fn new(plant: Plant, frames: u64, device: &Device) -> Result<Self> {
        let module = Module::ptx(include_str!("../../../../kernels/plants.ptx"));
        device.load(&module)?;
        // SAFETY: the parameters are those of the source, and two of the kernels keep to their
        // buffers. `clear_row` is meant not to: no memory has its address, so it only faults.
        unsafe {
            Ok(Self {
                plant,
                halfway: frames / 2,
                wait_for_flag: module.kernel("wait_for_flag").declare(),
                clear_row: module.kernel("clear_row").declare(),
                copy_alone: module.kernel("copy_alone").declare(),
            })
        }
    }

    pub fn strike(&self, device: &Device, frame: u64) -> Result<()> {
        let job = device.job("the planted bug").deadline(HANG_DEADLINE);
        let bytes = || Bytes::zeroed(device, SERIAL_BYTES);
        let (from, mut to) = (bytes(), bytes());
        match self.plant {
            Plant::Hang | Plant::Stall => {
                let patience = match self.plant {
                    _ if frame != self.halfway => Duration::ZERO,
                    Plant::Hang => HANG,
                    _ => STALL,
                };
                job.run(&self.wait_for_flag, move |job, kernel| {
                    let flag = Bytes::zeroed(job, 1);
                    job.launch(kernel, 1024, (&flag, patience.as_nanos() as u64))
                })
            }
            _ if frame != self.halfway => Ok(()),
            Plant::Alloc => job.run((), |job, ()| {
                Bytes::zeroed(job, PINNED_BYTES).overwrite().map(drop)
            }),
            Plant::Fault => job.run(&self.clear_row, move |job, kernel| {
                job.launch(kernel, 256, (&mut to, WILD_OFFSET))
            }),
            Plant::Serial => job.run(&self.copy_alone, move |job, kernel| {
                job.launch(kernel, Shape::grid(1).block(1), (&from, &mut to))
            }),
        }
    }
}
