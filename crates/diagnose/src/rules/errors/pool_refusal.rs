//! `out-of-memory` from a framework's pool, which the driver may know nothing of.

use super::out_of_memory::{ABOUT, RESULT, has_failed, settle};
use crate::blame::Stack;
use crate::memory::messages::{self, Told};
use crate::memory::shortage::Shortage;
use crate::memory::{census, hidden_pool};
use crate::model::Verdict;
use crate::words::{bytes, gpu_name};
use crate::{Finding, Scene};
use cuwhy_recording::{Failure, Refusal, UncaughtException};

/// One finding for the process: the refusal that ended it, or else the last one that it handled.
pub(super) fn find(scene: Scene) -> Option<Verdict> {
    let exception = scene.process.end.exception.as_ref();
    let told =
        exception.and_then(|exception| Some((exception, messages::read(&exception.message)?)));
    let latest = refusals(scene)
        .filter(|(_, one)| one.is_by_pool)
        .max_by_key(|(_, one)| one.holdings.at_ns);
    match (latest, told) {
        (Some((device, refusal)), told)
            if told
                .as_ref()
                .is_none_or(|(_, told)| told.framework == "PyTorch") =>
        {
            Some(reported(scene, device, refusal, told.map(|(_, told)| told)))
        }
        (_, told) => told.map(|(exception, told)| raised(scene, exception, &told)),
    }
}

/// Whether the driver refused this call on behalf of a pool, for which [`find`] speaks.
pub(super) fn accounts_for(scene: Scene, failure: &Failure) -> bool {
    let is_behind = |(_, refusal): (_, &Refusal)| {
        let asked = refusal
            .driver_ns
            .map(|from_ns| from_ns..=refusal.holdings.at_ns);
        refusal.is_by_pool && asked.is_some_and(|asked| asked.contains(&failure.last_ns))
    };
    failure.first.result == RESULT
        && (refusals(scene).any(is_behind)
            || Stack::of(scene.process, &failure.first).is_through_library())
}

fn refusals<'a>(scene: Scene<'a>) -> impl Iterator<Item = (u16, &'a Refusal)> {
    let gpus = scene.process.memory.iter();
    gpus.flat_map(|(&device, memory)| memory.refusals.iter().map(move |one| (device, one)))
}

fn refused(scene: Scene, framework: &str, thread: u32, shortage: &Shortage) -> Verdict {
    let (size, gpu) = (bytes(shortage.bytes), gpu_name(shortage.device));
    let summary = format!("{framework} could not get {size} on {gpu}");
    let mut finding = Finding::new(&ABOUT, scene.process, summary);
    (finding.device, finding.thread) = (shortage.device.map(u32::from), Some(thread));
    finding.span_ns = Some((shortage.at_ns, shortage.at_ns));
    let stack = Stack::at(scene.process, shortage.site);
    finding.blame_stack(&stack, format!("{size} was refused here"));
    finding.sure_if(true);
    shortage.explain(scene, finding)
}

/// PyTorch's pool has reported it, with all its blocks.
fn reported(scene: Scene, device: u16, refusal: &Refusal, told: Option<Told>) -> Verdict {
    let shortage = Shortage {
        fragments: Some(&refusal.fragments),
        limit_bytes: told.as_ref().and_then(|told| told.limit_bytes),
        ..Shortage::of(device, refusal)
    };
    let mut verdict = refused(scene, "PyTorch", refusal.thread, &shortage);
    let is_fatal = has_failed(scene) && (told.is_some() || refusal.launches_after == 0);
    let all = refusals(scene).filter(|(_, one)| one.is_by_pool);
    let count = all.fold(0, |sum: u64, (_, one)| sum.saturating_add(one.count));
    if count > 1 {
        verdict
            .finding
            .say(format!("the pool refused {count} requests in all"));
    }
    settle(
        scene,
        &mut verdict.finding,
        is_fatal,
        refusal.launches_after,
    );
    verdict
}

/// Only an exception tells of it.
fn raised(scene: Scene, exception: &UncaughtException, told: &Told) -> Verdict {
    let (process, moment) = (scene.process, exception.moment);
    let by_driver =
        refusals(scene).filter(|(_, one)| one.launches_after == 0 && one.bytes >= told.bytes / 2);
    let by_driver = by_driver.max_by_key(|(_, one)| one.holdings.at_ns);
    let fullest = process.memory.iter().max_by_key(|(_, memory)| {
        (
            memory.census.as_ref().map(|census| census.allocated),
            memory.latest.bytes,
        )
    });
    let device = by_driver
        .map(|(device, _)| device)
        .or(fullest.map(|(&device, _)| device));
    let memory = device
        .and_then(|device| process.memory.get(&device))
        .cloned()
        .unwrap_or_default();
    let is_hidden = told.framework == "JAX";
    let holdings = census::holdings(process, &memory, is_hidden, (moment.site, told.bytes));
    let limit_bytes = memory
        .census
        .as_ref()
        .map(|census| census.limit)
        .filter(|&limit| limit > 0);
    let shortage = Shortage {
        device,
        site: moment.site,
        bytes: told.bytes,
        at_ns: moment.at_ns,
        holdings: &holdings,
        // Without JAX's own word, its pool is one allocation that says nothing of a cause.
        has_history: !is_hidden || memory.census.is_some(),
        fragments: None,
        is_by_driver: by_driver.is_some(),
        free_bytes: by_driver.and_then(|(_, one)| one.free_bytes),
        limit_bytes: told.limit_bytes.or(limit_bytes),
    };
    let mut verdict = refused(scene, told.framework, moment.thread, &shortage);
    let finding = &mut verdict.finding;
    finding.evidence.extend(hidden_pool(process, &holdings));
    if is_hidden {
        let function = messages::jitted_function(&exception.message);
        finding.evidence.extend(function.map(|name| {
            format!("the request was for `{name}`; JAX may raise the error later, where its result is read")
        }));
        finding.sure_if(false);
        finding.help += "; XLA_PYTHON_CLIENT_MEM_FRACTION sets the size of JAX's pool";
    }
    settle(scene, finding, has_failed(scene), 0);
    verdict
}
