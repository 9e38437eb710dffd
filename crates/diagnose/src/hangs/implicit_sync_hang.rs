use super::chain::{Root, Stuck};
use super::kernel_hang::identify;
use crate::words::{duration, work_name};
use crate::{About, Finding};
use cuwhy_recording::{Kind, Process};

pub const ABOUT: About = About {
    code: "implicit-sync-hang",
    meaning: "A free, an unload or a like call waits for every running kernel, and one of those \
        does not end. Often that kernel waits for something that the thread would do next.",
    line: "the call that waits",
    fix: "move the call to before the kernel's launch or after its end, or use cudaFreeAsync; if \
        the kernel should have ended by itself, it is the one to mend",
};

pub fn explain(process: &Process, stuck: &Stuck, root: &Root) -> Finding {
    let mut finding = Finding::new(&ABOUT, process, String::new());
    let (kernel, is_sure) = identify(&mut finding, process, stuck, root);
    let (call, name) = (stuck.call_name(process), work_name(process, &kernel.call));
    finding.summary = format!(
        "{call} has waited {} for {name}, which is still running",
        duration(stuck.duration_ns())
    );
    let device_labels = std::mem::take(&mut finding.labels);
    finding.blame(
        process,
        &stuck.wait.call,
        "this waits for all running kernels",
    );
    finding.label_call(process, &kernel.call, format!("{name} was launched here"));
    finding.labels.extend(device_labels);
    finding.sure_if(is_sure && matches!(stuck.wait.call.kind, Kind::Free | Kind::Unload));
    finding
}
