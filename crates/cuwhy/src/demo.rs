//! `cuwhy demo`.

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
}

macro_rules! recorded {
    ($name:literal) => {
        (
            &include_bytes!(concat!("../recordings/", $name, "/run.json"))[..],
            &include_bytes!(concat!("../recordings/", $name, "/process.cuwhy"))[..],
        )
    };
}

pub fn run(args: Args) -> anyhow::Result<()> {
    #[cfg(target_os = "linux")]
    if live::run(args.case)? {
        return Ok(());
    }
    let (run, process) = match args.case {
        Case::Hang => recorded!("hang"),
        Case::Fault => recorded!("fault"),
        Case::BadLaunch => recorded!("bad-launch"),
        Case::Stall => recorded!("stall"),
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
        "there is no usable GPU here, so this is a recording of the demo on {gpu}"
    ));
    output::print(|out| {
        explain::print_findings(out, &recording, &cuwhy_diagnose::diagnose(&recording))
    })
}

#[cfg(target_os = "linux")]
mod live {
    use super::{Case, ValueEnum, output};
    use std::os::unix::fs::PermissionsExt;
    use std::process::{Command, Stdio};
    use std::{env, fs};

    const FILES: [(&str, &[u8]); 5] = [
        (
            "planted",
            include_bytes!(concat!(env!("OUT_DIR"), "/planted")),
        ),
        ("planted.c", include_bytes!("../demo/planted.c")),
        ("driver.h", include_bytes!("../demo/driver.h")),
        ("kernels.cu", include_bytes!("../demo/kernels.cu")),
        ("kernels.ptx", include_bytes!("../demo/kernels.ptx")),
    ];

    /// Returns false where there is no GPU.
    pub fn run(case: Case) -> anyhow::Result<bool> {
        let Ok(folder) = tempfile::Builder::new().prefix("cuwhy-demo-").tempdir() else {
            return Ok(false);
        };
        FILES
            .iter()
            .try_for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes))?;
        let program = folder.path().join("planted");
        fs::set_permissions(&program, fs::Permissions::from_mode(0o700))?;
        let trial = Command::new(program)
            .current_dir(&folder)
            .stderr(Stdio::null())
            .status();
        if !trial.is_ok_and(|status| status.success()) {
            return Ok(false);
        }
        let name = case
            .to_possible_value()
            .map(|value| value.get_name().to_string())
            .unwrap_or_default();
        let flags = if matches!(case, Case::Hang) {
            "--hang-after 1s --on-hang kill "
        } else {
            ""
        };
        let line = format!("run {flags}-- ./planted {name}");
        output::say(&format!("live on the GPU: cuwhy {line}"));
        let out = env::current_dir()?.join("cuwhy-runs");
        let mut command = Command::new(env::current_exe()?);
        command
            .arg("run")
            .arg("--out")
            .arg(out)
            .args(line.split(' ').skip(1))
            .current_dir(&folder)
            .status()?;
        Ok(true)
    }
}
