//! Four threads share one kernel, each with its own image, texture and constants.

use std::sync::LazyLock;

use cuwhy_runtime::rayon::prelude::*;
use cuwhy_runtime::{Image, Kernel, Module, Out, Result, Runtime, Sampling, Texture};

type Convert = (Texture<u8>, Out<Image<f32>>);

static CONVERT: LazyLock<Kernel<Convert>> = LazyLock::new(|| {
    let module = Module::ptx(include_str!("../kernels/samples.ptx"));
    let convert = module
        .kernel::<Convert>("convert")
        .twin(|constants, (from, mut to)| {
            let [scale, offset]: [f32; 2] = constants.get("levels")?;
            to.par_rows_mut()
                .zip(from.pixels().par_rows())
                .for_each(|(to, from)| {
                    for (to, &from) in to.iter_mut().zip(from) {
                        *to = f32::from(from).mul_add(scale, offset);
                    }
                });
            Ok(())
        });
    // SAFETY: `convert` takes a texture and an image, and stays within the image's sides.
    unsafe { convert.declare() }
});

fn convert(runtime: &Runtime, scale: f32) -> Result<()> {
    let size = (321, 240);
    let mut grey = Image::<u8>::zeroed(runtime, size.0, size.1);
    let mut float = Image::<f32>::zeroed(runtime, size.0, size.1);
    grey.write()?[(320, 239)] = 100;

    runtime
        .device()
        .run((&grey, &mut float), move |job, (grey, float)| {
            job.set_constant(CONVERT.module(), "levels", &[scale, 0.5])?;
            job.launch(&CONVERT, size, ((grey, Sampling::NEAREST), float))
        })?;

    let corner = float.read()?[(320, 239)];
    assert_eq!(corner, 100.0 * scale + 0.5);
    println!("scale {scale}: the corner is {corner}");
    Ok(())
}

fn main() -> Result<()> {
    let runtime = &Runtime::builder().module(CONVERT.module()).build()?;
    std::thread::scope(|scope| {
        let threads =
            [1.0, 2.0, 3.0, 4.0].map(|scale| scope.spawn(move || convert(runtime, scale)));
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().expect("the thread panicked"))
    })
}
