//! Which GPUs the program's own binaries were built for.

use cuwhy_machine::{Fit, embedded_code};
use cuwhy_recording::{Binary, Call, Process};
use std::collections::BTreeSet;

/// The executable, and the modules on the stacks of calls that are stuck or have failed.
pub fn survey(process: &Process) -> Vec<Binary> {
    let waits = process.pending.waits.iter().map(|wait| &wait.call);
    let calls: Vec<&Call> = waits
        .chain(process.failures.iter().map(|failure| &failure.first))
        .collect();
    let frames = calls
        .iter()
        .flat_map(|call| process.symbols.stack(call.site));
    let modules = frames.filter_map(|frame| frame.module.as_deref());
    let mut paths: BTreeSet<&str> = modules
        .filter(|path| !path.contains("/libcuda.so"))
        .collect();
    paths.extend((!calls.is_empty()).then_some(process.executable.as_str()));
    let describe = |path: &str| {
        let code = embedded_code(path).ok().filter(|code| !code.is_empty())?;
        let fitting = |wanted: Fit| {
            let devices = process.devices.iter();
            devices
                .filter(|(_, d)| code.runs_on(d.capability[0], d.capability[1]) == wanted)
                .map(|(&id, _)| id)
                .collect()
        };
        Some(Binary {
            path: path.into(),
            cubins: code.cubins.iter().map(ToString::to_string).collect(),
            ptx: code.ptx.iter().map(|ptx| ptx.target.to_string()).collect(),
            native_on: fitting(Fit::Native),
            compiled_on: fitting(Fit::ThroughPtx),
        })
    };
    paths.into_iter().filter_map(describe).collect()
}
