//! `wrong-device` for a kernel that faulted and was given another context's memory.

use super::{Suspects, point_at};
use crate::Finding;
use crate::rules::errors::wrong_device::{ABOUT, owner};
use crate::words::{allocation_at, bytes, gpu_name, thread_name, work_name};
use cuwhy_recording::{Fault, Process};

pub fn find(process: &Process, fault: &Fault, suspects: &Suspects) -> Option<Finding> {
    let (suspect, argument, memory) = suspects.pointers(fault).find(|(suspect, _, memory)| {
        let (made, launch) = (&memory.made, &suspect.queued.call);
        // Pools and mapped memory belong to a device that the call does not show.
        let is_plain = matches!(
            process.symbols.api(made.api),
            "cuMemAlloc" | "cuMemAllocPitch"
        );
        let is_shared = process.peers.contains(&(launch.context, made.context));
        is_plain
            && memory.freed.is_none()
            && made.context != launch.context
            && made.context != 0
            && !is_shared
    })?;
    let device = suspect.queued.call.device;
    let (name, home) = (
        work_name(process, &suspect.work.call),
        owner(memory.made.device, device),
    );
    let summary = format!(
        "{name} faulted on {}, and was given memory of {home}",
        gpu_name(device)
    );
    let mut finding = Finding::new(&ABOUT, process, summary);
    point_at(&mut finding, process, &suspect, suspects);
    finding.label_allocation(
        process,
        &memory.made,
        format!("the memory was allocated here, on {home}"),
    );
    finding.say(format!(
        "argument {} holds {:#x}, within the {} that {} got from {}",
        argument.ordinal(),
        argument.value,
        bytes(memory.made.size),
        thread_name(process, memory.made.thread),
        allocation_at(process, &memory.made),
    ));
    Some(finding)
}
