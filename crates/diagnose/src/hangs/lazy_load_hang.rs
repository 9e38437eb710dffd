use super::chain::{Root, Stuck};
use super::kernel_hang::identify;
use crate::words::{duration, kernel_name, work_name};
use crate::{About, Finding};
use cuwhy_recording::Process;

pub const ABOUT: About = About {
    code: "lazy-load-hang",
    meaning: "CUDA loads a kernel at its first use, and loading waits for running kernels. If a \
        running one waits for the new one, neither ever moves.",
    line: "the first use",
    fix: "load the kernel before the older one starts (cudaFuncGetAttributes does), or set \
        CUDA_MODULE_LOADING=EAGER",
};

pub fn explain(process: &Process, stuck: &Stuck, root: &Root) -> Finding {
    let mut finding = Finding::new(&ABOUT, process, String::new());
    let (older, is_sure) = identify(&mut finding, process, stuck, root);
    let newer = kernel_name(process, &stuck.wait.call)
        .map_or("a kernel".into(), |name| format!("`{name}`"));
    let name = work_name(process, &older.call);
    finding.summary = format!(
        "loading {newer} has waited {} for {name}, which is still running",
        duration(stuck.duration_ns())
    );
    let device_labels = std::mem::take(&mut finding.labels);
    finding.blame(
        process,
        &stuck.wait.call,
        "the first use loads the kernel, which waits for all running ones",
    );
    finding.label_call(process, &older.call, format!("{name} was launched here"));
    finding.labels.extend(device_labels);
    finding.sure_if(
        is_sure
            && process
                .settings
                .get("CUDA_MODULE_LOADING")
                .is_none_or(|mode| mode != "EAGER"),
    );
    finding
}
