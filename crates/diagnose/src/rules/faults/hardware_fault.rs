use super::exceptions::has_asserted;
use crate::results::{meaning, result_name};
use crate::words::{call_at, gpu_name};
use crate::{About, Code, Finding, Scene};
use cuwhy_recording::{Fault, SECOND};

pub const ABOUT: About = About {
    code: Code::HardwareFault.name(),
    meaning: "The GPU reported an ECC or NVLink error, or the driver logged an Xid that points at \
        the hardware. The kernel that was running is not to blame.",
    line: "none",
    fix: "take the GPU out of service, and see nvidia-smi -q and the kernel log",
};

/// An uncorrectable error in memory, and one in NVLink.
const HARDWARE_RESULTS: [u32; 2] = [214, 220];
/// The driver may try to recover a failed GPU for seconds before any call returns an error.
const XID_BEFORE_NS: u64 = 5 * SECOND;
/// An Xid is stamped when cuwhy reads it, which may be after the failed call.
const XID_AFTER_NS: u64 = 2 * SECOND;

pub(super) fn find(scene: Scene, fault: &Fault, device: Option<u16>) -> Option<Finding> {
    let process = scene.process;
    let is_named = HARDWARE_RESULTS.contains(&fault.result);
    // A failed assert is the kernel's own doing, whatever the driver logs while it stops that kernel.
    if !is_named && has_asserted(process, fault.result) {
        return None;
    }
    let mut finding = Finding::new(&ABOUT, process, String::new());
    let near = (
        fault.seen_ns.saturating_sub(XID_BEFORE_NS),
        fault.seen_ns.saturating_add(XID_AFTER_NS),
    );
    let xid = finding
        .say_xids(scene, device, near.0, near.1)
        .into_iter()
        .find(|xid| xid.hardware);
    let cause = if is_named {
        meaning(fault.result)
    } else {
        xid?.text
    };
    finding.summary = format!("{} failed: {cause}", gpu_name(device));
    finding.device = device.map(u32::from);
    finding.span_ns = Some((fault.seen_ns, fault.seen_ns));
    finding.sure_if(is_named);
    if let Some(call) = &fault.surfaced {
        finding.say(format!(
            "{} first returned {}",
            call_at(process, call),
            result_name(call.result)
        ));
    }
    Some(finding)
}
