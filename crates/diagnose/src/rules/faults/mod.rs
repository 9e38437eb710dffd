//! Errors that the GPU raises. They surface late, so the guilty launch must be found.

mod address;
mod arguments;
#[cfg(test)]
mod clue_tests;
mod clues;
mod exceptions;
mod foreign_memory;
mod hardware_fault;
mod out_of_bounds;
mod suspects;
#[cfg(test)]
mod tests;
mod use_after_free;

pub use address::nearby;

use crate::model::Verdict;
use crate::results::{meaning, result_name};

use crate::words::{call_at, counted, gpu_name, work_name};
use crate::{About, Code, Finding, Scene, dumped};
use clues::Clues;
use cuwhy_recording::{Fault, Kind, Process, SECOND, Xid};
use suspects::{Suspect, Suspects};

pub const ABOUT: &[About] = &[
    exceptions::ILLEGAL_ADDRESS,
    exceptions::MISALIGNED_ADDRESS,
    exceptions::ILLEGAL_INSTRUCTION,
    exceptions::DEVICE_ASSERT,
    exceptions::STACK_OVERFLOW,
    exceptions::LAUNCH_FAILURE,
    exceptions::WATCHDOG_TIMEOUT,
    use_after_free::ABOUT,
    hardware_fault::ABOUT,
];

/// The error can take 400 ms to reach the host, so a fault's own Xid lies this near to it.
const XID_NEAR_NS: u64 = SECOND;
/// These two come with any bad access, and with any fault.
const XID_MMU_FAULT: u64 = 31;
const XID_CHANNEL_ENDED: u64 = 43;
/// A parameter of another size is a number or a structure.
const POINTER_BYTES: u32 = 8;

pub(crate) fn find(scene: Scene) -> Option<Verdict> {
    let process = scene.process;
    let mut devices = process.dump.iter().flat_map(|dump| &dump.devices);
    let in_dump = devices.find_map(|device| Some((device, device.fault.as_ref()?)));
    let unrecorded = Fault::default();
    let fault = process.fault.as_ref().or(in_dump.map(|_| &unrecorded))?;
    let kernel = in_dump.and_then(|(device, fault)| device.kernels.get(fault.kernel?));
    let about = exceptions::of(
        process,
        fault.result,
        in_dump.map(|(_, fault)| (fault.kind, kernel)),
    );
    let code = Code::named(about.code)?;
    let address = address::known(process, code);
    let mut suspects = Suspects::of(process, fault, kernel);
    Clues {
        process,
        fault,
        code,
        address,
    }
    .narrow(&mut suspects);
    suspects.settle(process);
    let device = suspects
        .first()
        .map_or(fault.surfaced.and_then(|call| call.device), |first| {
            first.queued.call.device
        });
    if let Some(finding) = hardware_fault::find(scene, fault, device) {
        return Some(finding.into());
    }

    let what = match in_dump {
        Some((_, fault)) => fault.description.clone(),
        None if fault.result == 0 => "a fault".into(),
        None => meaning(fault.result),
    };
    let mut finding = Finding::new(about, process, String::new());
    let is_of_memory = finding.is(Code::IllegalAddress) || finding.is(Code::LaunchFailure);
    let by_pointer = is_of_memory.then(|| {
        use_after_free::find(process, fault, &suspects)
            .or_else(|| foreign_memory::find(process, fault, &suspects))
            .or_else(|| use_after_free::by_address(process, address?, &suspects))
    });
    match by_pointer.flatten() {
        Some(better) => finding = better,
        None => {
            accuse(&mut finding, process, &suspects, &what, kernel);
            if is_of_memory {
                use_after_free::mention(&mut finding, process, fault, &suspects);
            }
            if finding.is(Code::IllegalAddress) {
                arguments::say_odd(&mut finding, process, fault, &suspects);
            }
        }
    }
    let address = address.map(|seen| address::say(&mut finding, process, fault, seen, &suspects));
    if let Some(address) = &address {
        out_of_bounds::rename(&mut finding, process, &suspects, address);
    }
    if let Some((device, dumped_fault)) = in_dump {
        finding.device = finding.device.or(Some(device.index));
        finding.kernel = kernel
            .map(|kernel| kernel.name.clone())
            .or(finding.kernel.take());
        dumped::describe_fault(&mut finding, dumped_fault, kernel);
    } else if !finding.is(Code::WatchdogTimeout) && !scene.run.settings.dump_on_fault {
        finding.help +=
            "; --dump-on-fault shows the line inside the kernel, and the node of a graph";
    }
    if process.pid != 0 {
        say_surfaced(&mut finding, process, fault);
        let from_ns = finding
            .span_ns
            .map_or(fault.seen_ns, |(from_ns, _)| from_ns);
        finding.span_ns = Some((from_ns, fault.seen_ns));
        let near =
            fault.seen_ns.saturating_sub(XID_NEAR_NS)..=fault.seen_ns.saturating_add(XID_NEAR_NS);
        // The MMU's Xid is news only where the error's code does not speak of memory.
        let is_news = |xid: &Xid| {
            xid.code != XID_CHANNEL_ENDED
                && (xid.code != XID_MMU_FAULT || code == Code::LaunchFailure)
        };
        finding.say_xids_if(scene, device, near, is_news);
    }
    finding.provisional = scene.run.settings.dump_on_fault && process.ended_ns.is_none();
    let mut verdict = Verdict::from(finding);
    verdict.details.address = address;
    Some(verdict)
}

fn accuse(
    finding: &mut Finding,
    process: &Process,
    suspects: &Suspects,
    what: &str,
    dumped: Option<&cuwhy_coredump::Kernel>,
) {
    let dumped_name = dumped.map(|kernel| format!("`{}`", crate::blame::short_name(&kernel.name)));
    let Some(first) = suspects.first() else {
        finding.summary = match dumped_name {
            Some(name) => format!("{name} stopped the GPU: {what}"),
            None => format!("the GPU reported {what}, in work that was not recorded"),
        };
        return finding.sure_if(dumped.is_some());
    };
    let name = dumped_name.unwrap_or_else(|| work_name(process, &first.work.call));
    finding.summary = format!(
        "{name} stopped {}: {what}",
        gpu_name(first.queued.call.device)
    );
    point_at(finding, process, first, suspects);
    finding.sure_if(suspects.is_sure);
    say_others(finding, process, suspects);
}

fn say_others(finding: &mut Finding, process: &Process, suspects: &Suspects) {
    if suspects.all.len() > 1 && !suspects.is_sure {
        let calls = suspects.all.iter().map(|suspect| &suspect.work.call);
        finding.say(crate::words::suspects(process, calls));
    }
    if let Some(doubt) = suspects.doubt {
        finding.say(doubt);
    }
}

/// Points a finding at a launch, at a node's capture, or at a graph's replay.
fn point_at(finding: &mut Finding, process: &Process, suspect: &Suspect, suspects: &Suspects) {
    let (call, queued) = (&suspect.work.call, &suspect.queued.call);
    let gpu = gpu_name(queued.device);
    finding.span_ns = Some((queued.start_ns, queued.end_ns));
    finding.name_kernel(process, call);
    if call.kind == Kind::GraphLaunch {
        finding.blame(
            process,
            call,
            format!("the graph was replayed here, on {gpu}"),
        );
        if let Some(graph) = suspects.pending.graph_of(suspect.queued) {
            graph
                .capture
                .iter()
                .for_each(|capture| finding.label_call(process, capture, "its capture began here"));
            let capture = graph
                .capture
                .map(|capture| format!(", captured by {}", call_at(process, &capture)));
            finding.say(format!(
                "the graph has {}{}",
                counted(graph.nodes.len() as u64, "recorded node"),
                capture.unwrap_or_default()
            ));
            if let Some(stretch) =
                crate::replays::Stretch::of(process, suspects.pending, suspect.queued)
                && let (true, nodes @ [first, .., last]) =
                    (stretch.is_under_way, &stretch.nodes[..])
            {
                finding.say(format!(
                    "it stopped within {}, from {} to {}",
                    counted(nodes.len() as u64, "node"),
                    crate::words::work_at(process, &first.call),
                    crate::words::work_at(process, &last.call)
                ));
            }
        }
    } else if queued.kind == Kind::GraphLaunch {
        finding.blame(process, call, "captured here");
        finding.label_call(
            process,
            queued,
            format!("its graph was replayed here, on {gpu}"),
        );
        finding.say(format!(
            "its graph was replayed by {}",
            call_at(process, queued)
        ));
    } else {
        finding.blame(process, call, format!("launched here, on {gpu}"));
    }
    if call.shape.blocks() > 0 {
        finding.say(format!(
            "it ran as {}",
            crate::words::shape_in_words(&call.shape)
        ));
    }
}

fn say_surfaced(finding: &mut Finding, process: &Process, fault: &Fault) {
    match &fault.surfaced {
        Some(call) => {
            finding.label_call(process, call, "the error surfaced here");
            finding.say(format!(
                "{} first returned {}",
                call_at(process, call),
                result_name(call.result)
            ));
            if fault.failed_calls > 1 {
                finding.say(format!(
                    "{} failed with it afterwards",
                    counted(fault.failed_calls - 1, "call")
                ));
            }
        }
        None if process.ended_ns.is_some() && process.dump.is_none() => {
            finding.say("the program ended without ever seeing the error")
        }
        None => {}
    }
}
