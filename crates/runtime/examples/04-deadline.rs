//! A kernel that hangs costs one deadline, and the error says where to look.

use std::thread::sleep;
use std::time::Duration;

use cuwhy_runtime::{Buffer, ErrorKind, InOut, Module, Result, Runtime};

fn main() -> Result<()> {
    let module = Module::ptx(include_str!("../kernels/samples.ptx"));
    let stall = module
        .kernel::<(InOut<Buffer<u32>>, u32)>("stall")
        .twin(|_, (_, milliseconds)| {
            sleep(Duration::from_millis(milliseconds.into()));
            Ok(())
        });
    // SAFETY: the parameters are those of `stall`, which touches `data[0]` only if it exists.
    let stall = unsafe { stall.declare() };
    let runtime = Runtime::builder().module(&module).build()?;
    let device = runtime.device();

    let job = device.job("one frame").deadline(Duration::from_millis(100));
    let handle = job.submit(move |job| job.launch(&stall, 1, (&mut Buffer::zeroed(job, 1), 1000)));
    let miss = handle
        .wait()
        .expect_err("the kernel takes ten times the deadline");
    assert_eq!(miss.kind(), ErrorKind::Deadline);
    println!("{miss}");

    while device
        .status()
        .is_err_and(|refusal| refusal.kind() == ErrorKind::Busy)
    {
        sleep(Duration::from_millis(50));
    }
    println!("the late job has ended, and {device} takes work again");
    runtime.finish()
}
