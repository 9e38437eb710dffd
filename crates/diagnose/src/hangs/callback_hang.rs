use super::chain::{Root, Stuck};
use super::threads::{describe, look_since};
use crate::blame::Stack;
use crate::words::{duration, thread_name};
use crate::{About, Finding};
use cuwhy_recording::Process;

pub const ABOUT: About = About {
    code: "callback-hang",
    meaning: "A host function on a stream has begun and not returned, so nothing behind it can \
        run. It is a deadlock when it needs a lock, or Python's GIL, that a waiting thread holds.",
    line: "where the host function waits",
    fix: "release the lock or the GIL before waiting for the stream, and keep host functions short \
        and free of CUDA calls",
};

/// Also says whether the waits form a cycle.
pub fn explain(process: &Process, stuck: &Stuck, root: &Root) -> (Finding, bool) {
    // The driver runs one host function at a time, so another's may be in the way.
    let callbacks = &process.pending.callbacks;
    let own = callbacks
        .iter()
        .find(|callback| callback.id == root.work.call.object);
    let running = own.or(callbacks.first()).cloned().unwrap_or_default();
    let queued = process
        .pending
        .all_work()
        .find(|work| work.call.kind == root.work.call.kind && work.call.object == running.id);
    let queued = &queued.unwrap_or(root.work).call;
    let look = look_since(process, running.began_ns);
    let thread_of = |thread| look?.thread(thread);
    let chain = std::iter::successors(thread_of(running.thread), |thread| {
        thread_of(thread.blocker?.thread())
    });
    let chain: Vec<_> = chain.take(8).collect();
    let is_deadlock = chain
        .iter()
        .skip(1)
        .any(|thread| thread.thread == stuck.wait.call.thread);

    let (waiter, lasted) = (
        stuck.waiter(process),
        duration(stuck.until_ns.saturating_sub(running.began_ns)),
    );
    let summary = match is_deadlock {
        true => format!("deadlock: {waiter} waits for a host function, which waits for {waiter}"),
        false => {
            format!("a host function has not returned for {lasted}, and {waiter} waits for it")
        }
    };
    let mut finding = Finding::new(&ABOUT, process, summary);
    match chain
        .first()
        .map(|thread| Stack::at(process, thread.site))
        .filter(|stack| stack.location().is_some())
    {
        Some(stack) => {
            finding.blame_stack(&stack, "the host function is stuck here");
            finding.label_call(process, queued, "it was queued here");
        }
        None => finding.blame(process, queued, "the host function was queued here"),
    }
    finding.device = queued.device.map(u32::from);
    finding.label_call(process, &stuck.wait.call, format!("{waiter} waits here"));
    for (index, thread) in chain
        .iter()
        .enumerate()
        .filter(|(index, thread)| *index == 0 || thread.blocker.is_some())
    {
        finding.say(format!(
            "{}{}",
            if index == 0 {
                "the host function's "
            } else {
                ""
            },
            describe(process, thread)
        ));
    }
    if let Some(holder) = look.and_then(|look| look.threads.iter().find(|thread| thread.holds_gil))
    {
        finding.say(format!(
            "{} holds the GIL",
            thread_name(process, holder.thread)
        ));
    }
    finding.sure_if(is_deadlock || own.is_some());
    (finding, is_deadlock)
}
