use crate::blame::printed_assert;
use crate::waits::calls::Stuck;
use crate::words::{duration, gpu_name, work_at};
use crate::{About, Code, Finding, Scene};
use cuwhy_recording::{Load, MILLISECOND, SECOND};

pub const ABOUT: About = About {
    code: Code::DriverHang.name(),
    meaning: "A driver call does not return, though nothing is pending, or the GPU has gone idle \
        with work unfinished. The fault is more likely the driver's or the machine's than yours.",
    line: "the call that does not return",
    fix: "look for Xid errors in the kernel log (dmesg), build for this GPU with a current \
        toolkit, and try another driver or GPU",
};

/// NVML's load is an average over up to a second, so earlier readings tell of earlier work.
const LOAD_LAG_NS: u64 = 1100 * MILLISECOND;
/// One reading of 0% can be a glitch.
const IDLE_READINGS: usize = 2;
/// The load is read twice a second, so an older reading means that NVML has stopped answering.
const RECENT_NS: u64 = 2 * SECOND;
/// Readings come faster while a wait is suspect, and the next is due within this time.
const NEXT_READING_NS: u64 = 250 * MILLISECOND;
/// Loads and Xids from this long before the wait are shown, since its cause comes before it.
const LEAD_UP_NS: u64 = 5 * SECOND;

fn device(stuck: &Stuck) -> Option<u16> {
    stuck
        .roots
        .first()
        .map_or(stuck.wait.call.device, |root| root.work.call.device)
}

/// Newest first.
fn loads<'a>(scene: Scene<'a>, stuck: &Stuck) -> impl Iterator<Item = &'a Load> + use<'a> {
    let uuid = device(stuck)
        .and_then(|id| scene.process.devices.get(&id))
        .map(|device| &device.uuid);
    let until_ns = stuck.until_ns;
    let loads = scene.run.machine.loads.iter().rev();
    loads.filter(move |load| {
        Some(&load.gpu) == uuid && load.at_ns <= until_ns && load.busy_percent.is_some()
    })
}

pub fn gpu_went_idle(scene: Scene, stuck: &Stuck) -> bool {
    let idle: Vec<&Load> = loads(scene, stuck)
        .take(IDLE_READINGS)
        .take_while(|load| load.busy_percent == Some(0))
        .collect();
    let is_recent = |load: &Load| load.at_ns.saturating_add(RECENT_NS) > stuck.until_ns;
    let is_telling = |load: &Load| {
        stuck
            .kernel_began_ns()
            .is_some_and(|began_ns| load.at_ns > began_ns.saturating_add(LOAD_LAG_NS))
    };
    let is_running = crate::dumped::kernels(scene.process).any(|kernel| kernel.resident_warps > 0);
    idle.len() == IDLE_READINGS && is_recent(idle[0]) && is_telling(idle[0]) && !is_running
}

/// Whether the load reads 0% so soon after the kernel began that it may tell of the time before.
pub fn load_is_unsettled(scene: Scene, stuck: &Stuck) -> bool {
    let is_early = stuck.kernel_began_ns().is_some_and(|began_ns| {
        stuck.until_ns < began_ns.saturating_add(LOAD_LAG_NS + NEXT_READING_NS)
    });
    is_early
        && loads(scene, stuck)
            .next()
            .is_some_and(|load| load.busy_percent == Some(0))
        && !gpu_went_idle(scene, stuck)
}

pub fn explain(scene: Scene, stuck: &Stuck) -> Finding {
    let process = scene.process;
    let (call, lasted, gpu) = (
        stuck.call_name(process),
        duration(stuck.duration_ns()),
        gpu_name(device(stuck)),
    );
    let went_idle = gpu_went_idle(scene, stuck);
    let summary = match stuck.roots.first() {
        None => format!(
            "{call} has not returned for {lasted}, though {gpu} has no work pending that it waits for"
        ),
        Some(_) if went_idle => format!(
            "{gpu} is idle while {} has waited {lasted} in {call}",
            stuck.waiter(process)
        ),
        Some(_) => format!("{call} has not returned for {lasted}"),
    };
    let mut finding = Finding::new(&ABOUT, process, summary);
    finding.blame(process, &stuck.wait.call, "this call does not return");
    if let Some(root) = stuck.roots.first() {
        let work = work_at(process, &root.work.call);
        match () {
            () if !stuck.is_in_view => finding.say(format!("the probe's watcher has stopped too; the last work that it saw unfinished was {work}")),
            () if root.work.unsure => finding.say("work is pending, but its progress could not be followed"),
            () => {
                finding.name_kernel(process, &root.work.call);
                finding.say(format!("{work} never finished"));
            }
        }
    }
    if let Some(words) = printed_assert(process) {
        finding.say(format!(
            "{words}; the driver printed that, but has returned no error"
        ));
        finding.help = "mend the assert's cause: check the indices, labels or values that the \
            unfinished kernel was given"
            .into();
    }
    if process.counts.dropped_records > 0 || process.counts.unmarked_work > 0 {
        finding.say("some work was not recorded or followed, and the call may be waiting for that");
    }
    finding.say_fit(process, device(stuck));
    finding.sure_if(false);
    finding
}

pub fn say_load(finding: &mut Finding, scene: Scene, stuck: &Stuck) {
    let recent = loads(scene, stuck)
        .take_while(|load| load.at_ns.saturating_add(LEAD_UP_NS) > stuck.since_ns);
    let mut percents: Vec<u32> = recent.filter_map(|load| load.busy_percent).collect();
    percents.dedup();
    let gpu = gpu_name(device(stuck));
    match (percents.first(), percents.iter().max()) {
        (Some(0), Some(&peak @ 1..)) => {
            finding.say(format!("{gpu}'s load fell from {peak}% to 0%"))
        }
        (Some(now), _) => finding.say(format!("{gpu}'s load is {now}%")),
        _ => {}
    }
    finding.say_xids(
        scene,
        device(stuck),
        stuck.since_ns.saturating_sub(LEAD_UP_NS),
        stuck.until_ns,
    );
}
