//! `cuwhy demo`.

#[cfg(target_os = "linux")]
mod live;

use crate::{explain, output};
use clap::ValueEnum;
use cuwhy_recording::{Recording, decode_process, decode_run};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, default_value_t = Case::Hang)]
    case: Case,
}

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    /// A kernel polls a flag that nobody sets
    Hang,
    /// One launch among hundreds reads far out of bounds
    Fault,
    /// A block of 50,000 threads, and no error check
    BadLaunch,
    /// One frame in two thousand comes late
    Stall,
    /// A PyTorch loop that keeps its predictions until memory runs out (always a recording)
    Memory,
    /// A PyTorch loop that waits for its DataLoader (always a recording)
    Profile,
}

macro_rules! recorded {
    ($name:literal) => {
        (
            &include_bytes!(concat!("../../recordings/", $name, "/run.json"))[..],
            &include_bytes!(concat!("../../recordings/", $name, "/process.cuwhy"))[..],
        )
    };
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let is_planted = !matches!(args.case, Case::Memory | Case::Profile);
    let reason = match () {
        () if !is_planted => "this demo is never live",
        #[cfg(target_os = "linux")]
        () => match live::Planted::unpack() {
            Ok(planted) => return planted.run(args.case),
            Err(reason) => reason,
        },
        #[cfg(not(target_os = "linux"))]
        () => "a live demo needs Linux",
    };
    let (run, process) = match args.case {
        Case::Hang => recorded!("hang"),
        Case::Fault => recorded!("fault"),
        Case::BadLaunch => recorded!("bad-launch"),
        Case::Stall => recorded!("stall"),
        Case::Memory => recorded!("memory"),
        Case::Profile => recorded!("loader-profile"),
    };
    let recording = Recording {
        run: decode_run(run)?,
        processes: vec![decode_process(process)?.0],
    };
    let gpu = recording.processes[0]
        .devices
        .values()
        .next()
        .map_or("a real GPU", |device| &device.name);
    output::say(&format!(
        "{reason}, so this is a recording of the demo on {gpu}"
    ));
    let recordings = [recording];
    let mut findings = cuwhy_diagnose::diagnose_in_detail(&recordings);
    if matches!(args.case, Case::Profile) {
        findings = findings.with_profile(&recordings);
    }
    output::print(|out| explain::print_report(out, &recordings, &findings, &[]))
}
