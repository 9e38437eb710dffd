use super::driver_call::Hung;
use super::driver_hang::gpu_went_idle;
use crate::blame::{location_of, short_name};
use crate::model::WaitKind;
use crate::replays::Stretch;
use crate::waits::calls::Stuck;
use crate::waits::streams::Head;
use crate::words::{duration, gpu_name, some_of, stream_name, work_at, work_name};
use crate::{About, Code, Finding, dumped};
use cuwhy_recording::{Call, Kind, Process, Work};

pub const ABOUT: About = About {
    code: Code::KernelHang.name(),
    meaning: "A thread waits, and the oldest unfinished work that it waits for is a kernel. \
        With --on-hang kill, a dump shows which warps loop and which wait at a barrier.",
    line: "the kernel's launch, or its capture into a graph",
    fix: "check the kernel's loop conditions, who should write what it polls, and that all its \
        threads reach each barrier",
};

/// They are named on one line of the report.
const MAX_OTHER_KERNELS: usize = 4;

/// Under `CUDA_LAUNCH_BLOCKING=1` the launch itself is the wait.
pub fn explain_blocking(hung: &Hung) -> Option<Finding> {
    let (process, stuck, launch) = (hung.scene.process, hung.stuck, &hung.stuck.wait.call);
    (stuck.why == WaitKind::BlockingLaunch && !gpu_went_idle(hung.scene, stuck)).then_some(())?;
    let summary = format!(
        "{} has run for {}, and its launch does not return",
        work_name(process, launch),
        duration(stuck.duration_ns())
    );
    let mut finding = Finding::new(&ABOUT, process, summary);
    finding.blame(
        process,
        launch,
        format!("launched here, on {}", gpu_name(launch.device)),
    );
    finding.name_kernel(process, launch);
    finding.say("CUDA_LAUNCH_BLOCKING=1 makes each launch wait for its kernel");
    finding.help = "if the kernel waits for something that the host does after the launch, unset \
        CUDA_LAUNCH_BLOCKING; otherwise check its loop conditions and barriers"
        .into();
    finding.wants_dump = true;
    let name = launch
        .kernel()
        .and_then(|id| process.symbols.kernels.get(&id));
    let is_launched = |kernel: &&cuwhy_coredump::Kernel| {
        name.is_none_or(|name| short_name(&name.demangled) == short_name(&kernel.name))
    };
    let on_gpu = dumped::kernels(process).find(is_launched);
    on_gpu.inspect(|kernel| dumped::describe_hang(&mut finding, kernel));
    finding.sure_if(on_gpu.is_some());
    Some(finding)
}

pub fn explain(hung: &Hung) -> Option<Finding> {
    let (process, stuck, root) = (hung.scene.process, hung.stuck, &hung.kernel()?);
    let mut finding = Finding::new(&ABOUT, process, String::new());
    let (culprit, is_sure) = identify(&mut finding, process, stuck, root);
    let ran_for = duration(stuck.until_ns.saturating_sub(root.began_ns()));
    let name = work_name(process, &culprit.call);
    finding.summary = format!(
        "{name} has run for {ran_for}, and {} waits for it",
        stuck.waiter(process)
    );
    let how = match culprit.call.kind {
        Kind::GraphLaunch => "replayed",
        _ if std::ptr::eq(culprit, root.work) || root.work.call.kind == Kind::Launch => "launched",
        _ => "captured",
    };
    finding.blame(
        process,
        &culprit.call,
        format!("{how} here, on {}", gpu_name(root.work.call.device)),
    );
    if how == "captured" {
        finding.label_call(process, &root.work.call, "its graph is replayed here");
    }
    finding.label_call(
        process,
        &stuck.wait.call,
        format!("{} waits here", stuck.waiter(process)),
    );
    finding.sure_if(is_sure);
    Some(finding)
}

/// Points at a call that a running kernel holds up, and says whether that kernel is certain.
pub fn blame_held_call(
    about: &About,
    process: &Process,
    stuck: &Stuck,
    root: &Head,
    call: &Call,
    (subject, remark): (&str, &str),
) -> (Finding, bool) {
    let mut finding = Finding::new(about, process, String::new());
    let (kernel, is_sure) = identify(&mut finding, process, stuck, root);
    let name = work_name(process, &kernel.call);
    finding.summary = format!(
        "{subject} has waited {} for {name}, which is still running",
        duration(stuck.duration_ns())
    );
    let device_labels = std::mem::take(&mut finding.labels);
    finding.blame(process, call, remark);
    finding.label_call(process, &kernel.call, format!("{name} was launched here"));
    finding.labels.extend(device_labels);
    (finding, is_sure)
}

/// The launch or node that does not end, and whether no other could be it.
/// Names it in the finding, with what a dump shows of it.
fn identify<'a>(
    finding: &mut Finding,
    process: &'a Process,
    stuck: &Stuck<'a>,
    root: &Head<'a>,
) -> (&'a Work, bool) {
    finding.wants_dump = true;
    let graph = process.pending.graph_of(root.work);
    // A replay that is merely long is somewhere at every moment, so it must have stood still.
    let stretch = Stretch::of(process, &process.pending, root.work)
        .filter(|stretch| stretch.since_ns <= root.began_ns().midpoint(stuck.until_ns));

    let mut suspects: Vec<&Work> = match (&stretch, graph) {
        (Some(stretch), _) => stretch.suspects().collect(),
        (None, Some(graph)) => graph.nodes.iter().collect(),
        (None, None) => std::iter::once(root.work).chain(root.rivals()).collect(),
    };
    suspects.retain(|work| !matches!(work.call.kind, Kind::Copy | Kind::Work));
    let dumped = dumped::kernels(process).find_map(|kernel| {
        let launches = dumped::launches(process, suspects.iter().copied(), kernel);
        (!launches.is_empty()).then_some((kernel, launches))
    });
    let is_complete = dumped.is_some() || graph.is_none_or(|graph| !graph.incomplete);
    if let Some((kernel, launches)) = dumped {
        suspects = launches;
        dumped::describe_hang(finding, kernel);
    } else if let Some(kernel) = dumped::kernels(process).next().filter(|_| graph.is_some()) {
        finding.kernel = Some(kernel.name.clone());
        dumped::describe_hang(finding, kernel);
    } else if process.dump.is_some() {
        finding.say("the dump does not show this kernel on the GPU");
    } else if !process.may_be_dumped {
        finding.help += "; --on-hang kill shows the line inside the kernel";
    }
    let identity = |work: &Work| (work.call.object, location_of(process, &work.call));
    let first = suspects.first().map(|work| identity(work));
    let mut sites = rustc_hash::FxHashSet::default();
    let agree = suspects
        .iter()
        .filter(|work| sites.insert((work.call.object, work.call.site)))
        .all(|work| Some(identity(work)) == first);
    let stands_out = stretch.is_some_and(|stretch| stretch.nodes.len() == 1);
    let culprit = suspects
        .first()
        .copied()
        .filter(|_| graph.is_none() || stands_out || (agree && is_complete))
        .unwrap_or(root.work);
    if !agree {
        let calls = suspects.iter().map(|work| &work.call);
        finding.say(crate::words::suspects(process, calls));
    }
    if let Some(capture) = graph
        .and_then(|graph| graph.capture.as_ref())
        .filter(|_| std::ptr::eq(culprit, root.work))
    {
        finding.label_call(process, capture, "the graph's capture began here");
    }
    let named = suspects.first().filter(|one| {
        is_complete
            && suspects
                .iter()
                .all(|work| work.call.object == one.call.object)
    });
    finding.kernel = crate::words::kernel_signature(process, &named.unwrap_or(&culprit).call)
        .or(finding.kernel.take());
    if root.queue.length > 1 {
        let stream = stream_name(process, root.queue.stream);
        finding.say(
            format!(
                "behind it on the {stream}: {} more",
                crate::words::number(root.queue.length as u64 - 1)
            )
            .replace("the stream", "stream"),
        );
    }
    let is_alone = say_other_kernels(finding, process, stuck, root);
    (culprit, agree && is_complete && is_alone)
}

/// Another stream's kernel may be what this one waits for, or what keeps it off the GPU.
fn say_other_kernels(finding: &mut Finding, process: &Process, stuck: &Stuck, root: &Head) -> bool {
    let call = &root.work.call;
    let heads = process
        .pending
        .queues
        .iter()
        .filter(|queue| queue.stream != call.stream)
        .filter_map(|queue| queue.work.first());
    let others = heads.filter(|head| {
        let is_awaited = stuck.awaits(head);
        let is_older = head.call.device == call.device && head.call.start_ns < call.start_ns;
        matches!(head.call.kind, Kind::Launch | Kind::GraphLaunch) && (is_awaited || is_older)
    });
    let others: Vec<&Work> = others.collect();
    if !others.is_empty() {
        finding.say(format!(
            "also unfinished, on other streams: {}",
            some_of(
                others.iter().map(|head| work_at(process, &head.call)),
                MAX_OTHER_KERNELS
            )
        ));
    }
    others.is_empty()
}

/// A dump with no fault, and no recording round it.
pub fn in_bare_dump(process: &Process) -> Vec<Finding> {
    let devices = process.dump.iter().flat_map(|dump| &dump.devices);
    if devices.clone().any(|device| device.fault.is_some()) {
        return Vec::new();
    }
    let kernels =
        devices.flat_map(|device| device.kernels.iter().map(|kernel| (device.index, kernel)));
    let explain = |(device, kernel): (u32, &cuwhy_coredump::Kernel)| {
        let summary = format!(
            "`{}` was still running when the dump was taken",
            short_name(&kernel.name)
        );
        let mut finding = Finding::new(&ABOUT, process, summary);
        (finding.device, finding.kernel) = (Some(device), Some(kernel.name.clone()));
        dumped::describe_hang(&mut finding, kernel);
        finding
    };
    kernels.map(explain).collect()
}
