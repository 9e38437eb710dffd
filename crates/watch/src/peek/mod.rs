//! Looks from outside at processes that nobody recorded.

mod debugger;
mod looks;
pub(crate) mod processes;
mod warps;

pub use processes::{is_worker, require_process};

use crate::{Gpus, hex, now_ns};
use cuwhy_machine::{InstalledGpu, installed_gpus, recent_xids};
use cuwhy_recording::peek::{Glance, Gpu};
use cuwhy_recording::{Machine, Process, Run, add_sources};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

const NVML_PATIENCE: Duration = Duration::from_secs(10);

pub struct Options {
    /// From the first look to the last.
    pub span: Duration,
    /// How long cuda-gdb may take over each process, if it is to be asked for the warps.
    pub warps: Option<Duration>,
}

/// Looks at `pid`, or at those of its descendants that use CUDA.
pub fn take(pid: u32, options: &Options) -> Glance {
    // Ctrl-Z at the wrong moment would leave a thread stopped with us.
    // SAFETY: ignoring a signal runs no code of ours.
    unsafe { libc::signal(libc::SIGTSTP, libc::SIG_IGN) };
    let mut run = Run {
        pid,
        started_ns: now_ns(),
        ..Run::default()
    };
    let pids = processes::worth_a_look(pid, &mut run.missing);
    let has_driver = pids.iter().any(|&pid| processes::has_driver(pid));
    let installed = match has_driver {
        true => installed_gpus(NVML_PATIENCE).unwrap_or_else(|reason| {
            run.missing.push(format!("no GPU load: {reason}"));
            Vec::new()
        }),
        false => Vec::new(),
    };
    let mut gpus = Gpus::new(None);
    installed.iter().for_each(|gpu| gpus.add(gpu.uuid));
    gpus.set_pace(true, true);
    gpus.request_census();

    let (workers, family) = (processes::workers(&pids), processes::family(pid));
    let family = &Vec::from_iter(family.into_iter().map(|(pid, _)| pid));
    // A thread that stays in place from the first survey to the last counts as overdue.
    run.settings.hang_after_ns = options.span.as_nanos() as u64 / 2;
    let mut seen: Vec<looks::Seen> = thread::scope(|scope| {
        let start = |&pid: &u32| scope.spawn(move || looks::take(pid, family, options.span));
        let lookers: Vec<_> = pids.iter().chain(&workers).map(start).collect();
        let ends = lookers.into_iter().map(thread::ScopedJoinHandle::join);
        ends.map(|end| end.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    gpus.collect(|| pids.clone());
    run.until_ns = now_ns();
    run.machine = std::mem::take(&mut gpus.machine);
    run.missing.append(&mut gpus.missing);
    drop(gpus);
    if has_driver {
        add_earlier_xids(&mut run);
    }

    let mut of_workers = seen.split_off(pids.len());
    for looks::Seen { process, .. } in &mut of_workers {
        // A rank's children inherit its variables.
        (process.host.is_bystander, process.settings) = (true, Default::default());
    }
    add_gpus(&mut seen, &installed, &run.machine);
    // torchrun starts CUDA only to count the GPUs.
    let is_worker =
        |one: &looks::Seen| one.process.rank().is_some() && !one.sighting.gpus.is_empty();
    if seen.iter().any(is_worker) {
        seen.retain(|one| one.process.rank().is_some() || !one.sighting.gpus.is_empty());
    }

    seen.append(&mut of_workers);
    let mut glance = Glance::default();
    for mut seen in seen {
        let process = &mut seen.process;
        if let Some(patience) = options
            .warps
            .filter(|_| seen.sighting.has_driver && !process.host.is_bystander)
        {
            match warps::take(process.pid, patience, &mut seen.missing) {
                Ok(dump) => process.dump = Some(dump),
                Err(reason) => seen.missing.push(format!("no warps: {reason}")),
            }
        }
        copy_sources(process);
        for what in seen.missing {
            if !run.missing.contains(&what) {
                run.missing.push(what);
            }
        }
        glance.recording.processes.push(seen.process);
        glance.sightings.push(seen.sighting);
    }
    let describe = |gpu: InstalledGpu| Gpu {
        index: gpu.index as u16,
        uuid: hex(&gpu.uuid),
        name: gpu.name,
        memory_bytes: gpu.memory_bytes,
    };
    glance.gpus = installed.into_iter().map(describe).collect();
    glance.recording.run = run;
    glance
}

/// The process may see other files than we do, in a container.
pub(crate) fn copy_sources(process: &mut Process) {
    let pid = process.pid;
    add_sources(process, |file| {
        let base = if file.starts_with('/') { "root" } else { "cwd" };
        let places = [format!("/proc/{pid}/{base}/{file}"), file.into()];
        places
            .into_iter()
            .map(PathBuf::from)
            .find(|path| path.is_file())
    });
}

fn add_earlier_xids(run: &mut Run) {
    match recent_xids() {
        Ok(mut logged) => {
            logged.retain(|xid| xid.at_ns < run.started_ns);
            run.machine.xids.splice(..0, logged);
        }
        Err(error) => run.missing.push(format!(
            "no earlier Xid errors: /dev/kmsg: {error}; see `sudo dmesg | grep Xid`"
        )),
    }
}

/// In a container NVML may give the host's ids. Then the mapped devices tell, though starting
/// CUDA is enough to map one.
fn add_gpus(seen: &mut [looks::Seen], installed: &[InstalledGpu], machine: &Machine) {
    let those = |is_used: &dyn Fn(&InstalledGpu) -> bool| -> Vec<u16> {
        let used = installed.iter().filter(|gpu| is_used(gpu));
        used.map(|gpu| gpu.index as u16).collect()
    };
    for one in seen.iter_mut() {
        one.sighting.gpus = those(&|gpu| {
            let censuses = machine
                .censuses
                .iter()
                .filter(|census| census.gpu == hex(&gpu.uuid));
            censuses
                .flat_map(|census| &census.processes)
                .any(|process| process.pid == one.process.pid)
        });
    }
    if seen.iter().all(|one| one.sighting.gpus.is_empty()) {
        for one in seen {
            let mapped = processes::mapped_devices(one.process.pid);
            one.sighting.gpus = those(&|gpu| {
                gpu.minor_number
                    .is_some_and(|minor| mapped.contains(&minor))
            });
        }
    }
}
