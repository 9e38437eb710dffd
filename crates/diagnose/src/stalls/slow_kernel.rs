use super::stall::Stall;
use crate::words::{counted, duration, work_name};
use crate::{About, Finding};
use cuwhy_recording::Kind;

pub const ABOUT: About = About {
    code: "slow-kernel",
    meaning: "One run of a kernel took far longer than its other runs with the same shape.",
    line: "its launch",
    fix: "look for input that makes the kernel's loops run long, or for page faults on managed memory",
};

pub fn explain(stall: &Stall) -> Option<Finding> {
    let (process, slow) = stall
        .slow_work()
        .into_iter()
        .find(|(_, slow)| matches!(slow.call.kind, Kind::Launch | Kind::GraphLaunch))?;
    let (launch, usual) = (&slow.call, slow.usual?);
    let usually =
        match usual.p90_ns < 2 * cuwhy_recording::MILLISECOND && !stall.run.settings.timing {
            true => "under 2 ms".into(),
            false => duration(usual.median_ns),
        };
    let summary = format!(
        "{} took {}, and usually takes {usually}",
        work_name(process, launch),
        duration(launch.gpu.duration_ns())
    );
    let mut finding = Finding::new(&ABOUT, process, summary);
    finding.blame(process, launch, "launched here");
    finding.name_kernel(process, launch);
    finding.say(format!(
        "it ran {} with this shape",
        counted(usual.steps, "time")
    ));
    stall.say_victims(&mut finding, None);
    stall.weigh_outside_causes(&mut finding);
    Some(finding)
}
