//! The runtime beside plain cudarc, on GPU 0. Arguments pick sections by name.

mod frames;

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg,
};
use cuwhy_runtime::{
    Buffer, Device, Devices, Graph, In, InOut, Kernel, Module, Out, Runtime, Shape, Slicer,
};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const PTX: &str = include_str!("../../kernels/samples.ptx");

type Triple = (In<Buffer<u32>>, Out<Buffer<u32>>);

struct Kernels {
    add: Kernel<(InOut<Buffer<u32>>, u32)>,
    stall: Kernel<(InOut<Buffer<u32>>, u32)>,
    triples: [Kernel<Triple>; 2],
    count_hits: Kernel<(InOut<Buffer<u64>>, u64, u64, u32)>,
}

static KERNELS: LazyLock<Kernels> = LazyLock::new(|| {
    let module = Module::ptx(PTX);
    // SAFETY: the parameters are those of samples.cu, whose kernels check their indices.
    unsafe {
        Kernels {
            add: module.kernel("add").declare(),
            stall: module.kernel("stall").declare(),
            triples: ["triple", "triple_too"].map(|name| module.kernel(name).declare()),
            count_hits: module.kernel("count_hits").declare(),
        }
    }
});

/// cudarc at its fastest: a stream of its own, and no tracking of buffers with events.
struct Plain {
    stream: Arc<CudaStream>,
    /// The same kernel under two names.
    triples: [CudaFunction; 2],
    from: CudaSlice<u32>,
    to: CudaSlice<u32>,
}

impl Plain {
    fn new() -> Outcome<Self> {
        let context = CudaContext::new(0)?;
        // SAFETY: everything here runs on one stream.
        unsafe { context.disable_event_tracking() };
        let (stream, module) = (context.new_stream()?, context.load_module(PTX.into())?);
        let (from, to) = (stream.alloc_zeros(256)?, stream.alloc_zeros(256)?);
        let triples = [
            module.load_function("triple")?,
            module.load_function("triple_too")?,
        ];
        Ok(Self {
            stream,
            triples,
            from,
            to,
        })
    }

    fn launch(&mut self, kernel: usize) -> Outcome {
        let shape = LaunchConfig {
            grid_dim: (1, 1, 1),
            block_dim: (256, 1, 1),
            shared_mem_bytes: 0,
        };
        let mut launch = self.stream.launch_builder(&self.triples[kernel]);
        launch
            .arg(&self.from)
            .arg(&256usize)
            .arg(&mut self.to)
            .arg(&256usize);
        // SAFETY: the arguments are those of `triple`, with the buffers' true lengths.
        unsafe { launch.launch(shape) }?;
        Ok(())
    }

    fn launch_and_wait(&mut self, launches: usize, kernels: usize) -> Outcome {
        (0..launches).try_for_each(|index| self.launch(index % kernels))?;
        Ok(self.stream.synchronize()?)
    }
}

fn seconds(work: impl FnOnce() -> Outcome) -> Outcome<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

/// The median seconds of each contender, over rounds in which they take turns.
fn race<const N: usize>(
    rounds: usize,
    mut contenders: [&mut dyn FnMut() -> Outcome<f64>; N],
) -> Outcome<[f64; N]> {
    let mut times = [(); N].map(|()| Vec::new());
    for _ in 0..rounds {
        for (contender, times) in contenders.iter_mut().zip(&mut times) {
            times.push(contender()?);
        }
    }
    Ok(times.map(|mut times| *times.select_nth_unstable_by(rounds / 2, f64::total_cmp).1))
}

/// Microseconds for each of `jobs` jobs of `launches` launches: cudarc's, and the runtime's.
fn race_launches(
    device: &Device,
    jobs: usize,
    launches: usize,
    kernels: usize,
    pause: Duration,
) -> Outcome<[f64; 2]> {
    let mut plain = Plain::new()?;
    let (from, mut to) = (Buffer::zeroed(device, 256), Buffer::zeroed(device, 256));
    let mut ours = || {
        Ok(device.run((&from, &mut to), move |job, (from, to)| {
            (0..launches).try_for_each(|index| {
                job.launch(&KERNELS.triples[index % kernels], 256, (from, to))
            })
        })?)
    };
    let repeat = |job: &mut dyn FnMut() -> Outcome| {
        std::thread::sleep(pause);
        seconds(|| (0..jobs).try_for_each(|_| job()))
    };
    let times = race(
        41,
        [
            &mut || repeat(&mut || plain.launch_and_wait(launches, kernels)),
            &mut || repeat(&mut ours),
        ],
    )?;
    Ok(times.map(|time| time * 1e6 / jobs as f64))
}

fn launch(device: &Device) -> Outcome {
    for (kernels, what) in [(1, "one kernel"), (2, "two kernels in turn")] {
        let times = race_launches(device, 1, 5000, kernels, Duration::ZERO)?;
        let [plain, ours] = times.map(|time| time / 5000.0);
        let ratio = ours / plain;
        println!("a launch in a job, {what}: {ours:.2} µs, cudarc {plain:.2} µs: {ratio:.3} times");
    }
    Ok(())
}

/// What bounds the ratios above: the driver's cost of an event, and of being on another thread.
fn floors(device: &Device) -> Outcome {
    let (mut bare, mut marked, mut lent) = (Plain::new()?, Plain::new()?, Some(Plain::new()?));
    let events = (0..512).map(|_| marked.stream.context().new_event(None));
    let events: Vec<_> = events.collect::<Result<_, _>>()?;
    let mut with_events = || {
        for event in events.iter().cycle().take(5000) {
            marked.launch(0)?;
            event.record(&marked.stream)?;
        }
        marked.launch_and_wait(0, 1)
    };
    let mut in_a_job = || {
        Ok(device.run(&mut lent, |_, plain| {
            let launched = plain
                .iter_mut()
                .try_for_each(|plain| plain.launch_and_wait(5000, 1));
            launched.map_err(|error| cuwhy_runtime::Error::other(error.to_string()))
        })?)
    };
    let [bare, marked, in_a_job] = race(
        31,
        [
            &mut || seconds(|| bare.launch_and_wait(5000, 1)),
            &mut || seconds(&mut with_events),
            &mut || seconds(&mut in_a_job),
        ],
    )?;
    let (marked, in_a_job) = (marked / bare, in_a_job / bare);
    println!(
        "cudarc with an event after each launch: {marked:.3} times; on the worker's thread: {in_a_job:.3} times"
    );
    Ok(())
}

fn round_trip(device: &Device) -> Outcome {
    let [plain, ours] = race_launches(device, 1000, 1, 1, Duration::ZERO)?;
    println!(
        "submit, launch and wait: {ours:.2} µs, cudarc {plain:.2} µs: {:+.2} µs",
        ours - plain
    );
    let [plain, ours] = race_launches(device, 1, 1, 1, Duration::from_millis(5))?;
    println!(
        "the same after 5 ms of rest: {ours:.2} µs, cudarc {plain:.2} µs: {:+.2} µs",
        ours - plain
    );
    Ok(())
}

fn upload(device: &Device) -> Outcome {
    const BYTES: usize = 512 << 20;
    let stream = Plain::new()?.stream;
    // SAFETY: it is filled before it is read.
    let mut pinned = unsafe { stream.context().alloc_pinned::<u8>(BYTES) }?;
    pinned.as_mut_slice()?.fill(1);
    let mut target = stream.alloc_zeros::<u8>(BYTES)?;
    let mut lazy = Buffer::<u8>::zeroed(device, BYTES);
    lazy.overwrite()?.fill(1);
    let mut plain = || {
        seconds(|| {
            stream.memcpy_htod(&pinned, &mut target)?;
            Ok(stream.synchronize()?)
        })
    };
    let mut ours = || {
        lazy.write()?[0] += 1;
        seconds(|| Ok(device.run(&lazy, |job, lazy| job.upload(lazy))?))
    };
    let [plain, ours] = race(15, [&mut plain, &mut ours])?.map(|time| BYTES as f64 / time / 1e9);
    println!(
        "512 MiB lazy upload: {ours:.1} GB/s, pinned {plain:.1} GB/s: {:.1}%",
        100.0 * ours / plain
    );
    Ok(())
}

fn overlap(device: &Device) -> Outcome {
    let mut pieces = Some(Vec::from_iter(
        (0..16).map(|_| Buffer::<u32>::zeroed(device, 8 << 20)),
    ));
    let mut pass = |one_by_one: bool| {
        seconds(|| {
            Ok(device.run(&mut pieces, move |job, pieces| {
                pieces.iter_mut().flatten().try_for_each(|piece| {
                    piece.write()?[0] += 1;
                    job.launch(&KERNELS.stall, 1, (piece, 1))?;
                    job.download(piece)?;
                    if one_by_one {
                        job.synchronize()
                    } else {
                        Ok(())
                    }
                })
            })?)
        })
    };
    pass(false)?;
    let (serial, overlapped) = (pass(true)? * 1e3, pass(false)? * 1e3);
    println!(
        "16 pieces of 32 MiB up, through a 1 ms kernel and down: {overlapped:.1} ms, one by one {serial:.1} ms"
    );
    Ok(())
}

fn graph(device: &Device) -> Outcome {
    const LAUNCHES: usize = 20;
    let chain = |job: &cuwhy_runtime::Job, from: &Buffer<u32>, to: &mut Buffer<u32>| {
        (0..LAUNCHES).try_for_each(|index| job.launch(&KERNELS.triples[index % 2], 256, (from, to)))
    };
    let graph = Graph::<Triple>::new("chain", move |job, (from, to)| chain(job, from, to));
    let time = |as_graph: bool| {
        let (from, mut to) = (Buffer::zeroed(device, 256), Buffer::zeroed(device, 256));
        let mut job = || {
            device.run(
                (&graph, &from, &mut to),
                move |job, (graph, from, to)| match as_graph {
                    true => job.replay(graph, (from, to)),
                    false => chain(job, from, to),
                },
            )
        };
        job()?;
        seconds(|| Ok((0..100).try_for_each(|_| job())?))
    };
    let mut plain = Plain::new()?;
    let mut peer = || seconds(|| (0..100).try_for_each(|_| plain.launch_and_wait(LAUNCHES, 2)));
    let times = race(21, [&mut || time(true), &mut || time(false), &mut peer])?;
    let [replayed, launched, plain] = times.map(|time| time * 1e4);
    println!(
        "a job of {LAUNCHES} launches: {replayed:.1} µs as a graph, {launched:.1} µs one by one, cudarc {plain:.1} µs one by one"
    );
    Ok(())
}

fn steady(device: &Device) -> Outcome {
    let frame = |value: u32| {
        let mut data = Buffer::from_slice(device, &[value; 10_000])?;
        device.run(&mut data, |job, data| {
            job.launch(&KERNELS.add, data.len(), (data, 1))
        })?;
        assert_eq!(data.read()?[9_999], value + 1);
        Outcome::Ok(())
    };
    frame(0)?;
    let before = device.counters();
    let each = seconds(|| (1..=10_000).try_for_each(frame))? * 100.0;
    let allocations = (device.counters() - before).driver_allocations;
    println!(
        "10,000 rounds with a new buffer each: {allocations} driver allocations, {each:.1} µs a round"
    );
    Ok(())
}

fn deadline(device: &Device) -> Outcome {
    let (deadline, mut worst) = (Duration::from_millis(100), Duration::ZERO);
    for _ in 0..5 {
        let (start, job) = (Instant::now(), device.job("stuck").deadline(deadline));
        let result = job.run((), |job, ()| {
            job.launch(&KERNELS.stall, 1, (&mut Buffer::zeroed(job, 1), 200))
        });
        worst = worst.max(start.elapsed() - deadline);
        assert_eq!(result.unwrap_err().kernel(), Some("stall"));
        std::thread::sleep(2 * deadline);
    }
    println!("a stuck kernel's error: at worst {worst:.1?} after the deadline");
    Ok(())
}

fn slicing(device: &Device) -> Outcome {
    let report = device.run((), |job, ()| {
        let mut hits = Buffer::zeroed(job, 1);
        let count = |hits: &mut Buffer<u64>, first, items| {
            job.time(|| {
                job.launch(
                    &KERNELS.count_hits,
                    Shape::items(items),
                    (hits, first, items, 4000),
                )
            })
        };
        let items = (5e8 / count(&mut hits, 0, 100_000_000)?.as_secs_f64()) as u64;
        hits.reset(1);
        let whole = count(&mut hits, 0, items)?;
        let expected = hits.read()?[0];

        hits.reset(1);
        let (start, mut longest, mut slices) = (Instant::now(), Duration::ZERO, 0);
        job.sliced(
            0..items,
            &mut Slicer::new(Duration::from_millis(20)),
            |slice| {
                longest = longest.max(count(&mut hits, slice.start, slice.end - slice.start)?);
                slices += 1;
                Ok(())
            },
        )?;
        let slower = 100.0 * (start.elapsed().div_duration_f64(whole) - 1.0);
        assert_eq!(hits.read()?[0], expected);
        Ok(format!(
            "a {whole:.2?} launch in {slices} slices: {slower:+.2}%, the longest {longest:.1?}"
        ))
    })?;
    println!("{report}");
    Ok(())
}

fn main() -> Outcome {
    let (flags, wanted): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|it| it.starts_with('-'));
    // `cargo test --all-targets` starts benchmarks too, without this flag.
    if !flags.iter().any(|flag| flag == "--bench") {
        return Ok(());
    }
    let runtime = Runtime::builder()
        .devices(Devices::Cuda(0))
        .module(KERNELS.add.module())
        .build()?;
    println!("{}", runtime.device());
    let sections = [
        ("launch", launch as fn(&Device) -> Outcome),
        ("floors", floors),
        ("round-trip", round_trip),
        ("upload", upload),
        ("overlap", overlap),
        ("frames", frames::frames),
        ("graph", graph),
        ("steady", steady),
        ("deadline", deadline),
        ("slicing", slicing),
    ];
    for (name, section) in sections {
        if wanted.is_empty() || wanted.iter().any(|it| it == name) {
            section(runtime.device())?;
        }
    }
    Ok(())
}
