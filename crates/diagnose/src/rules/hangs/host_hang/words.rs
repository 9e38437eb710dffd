//! Puts a chain of host waits into words.

use super::chain::Chain;
use crate::Finding;
use crate::activity::sleep_in_words;
use crate::blame::{Stack, base_name};
use crate::frameworks::Role;
use crate::model::WaitKind;
use crate::rules::hangs::{callback_hang, host_deadlock};
use crate::waits::graph::Node;
use crate::waits::threads::{HostThread, HostThreads};
use crate::words::{aside, duration, how_it_ended, thread_name};
use cuwhy_recording::Resource;

/// The threads beside the chain that a finding names.
const MAX_OTHERS: usize = 4;

pub fn describe(chain: &Chain, lasted_ns: u64, is_hopeless: bool, in_callback: bool) -> Finding {
    let (start, last) = (
        Node::Thread(chain.scene.id, chain.waiter.id),
        chain.last_thread(),
    );
    let threads = chain.path.iter().map(|edge| edge.from).chain([chain.last]);
    let threads =
        Vec::from_iter(threads.filter_map(|node| Some((node, chain.waits.hosts.thread(node)?))));
    // A child that is not the user's program, such as `ffmpeg`, has no line to show.
    let lined =
        |wanted: fn(&Stack) -> bool| threads.iter().rev().find(|(_, one)| wanted(&one.stack));
    let blamed = lined(|stack| {
        stack.has_user_code() && stack.location().is_some_and(|at| at.line.is_some())
    })
    .or_else(|| lined(|stack| stack.location().is_some_and(|at| at.line.is_some())));
    let &(node, thread) = blamed.unwrap_or(&(start, chain.waiter));

    let about = if in_callback {
        &callback_hang::ABOUT
    } else {
        &host_deadlock::ABOUT
    };
    let summary = summary(chain, start, duration(lasted_ns), is_hopeless, in_callback);
    let mut finding = Finding::new(about, chain.scene_of(node).process, summary);
    (finding.rank, finding.thread) = (chain.scene.process.rank(), Some(thread.id));
    let remark = |node, thread: &HostThread| match chain.waits.graph.edges(node) {
        [] if thread.still_from_ns.is_none() => {
            format!("{} was here at the last look", name(chain, node))
        }
        [] => format!("{} stays here", name(chain, node)),
        _ => format!("{} waits here", name(chain, node)),
    };
    finding.blame_stack(&thread.stack, remark(node, thread));
    if threads.len() > 1 {
        let names = threads
            .iter()
            .map(|&(node, _)| name(chain, node).replace("the main", "main"));
        finding.say(format!("waits: {}", Vec::from_iter(names).join(" → ")));
    }
    let others = chain
        .ends
        .iter()
        .filter(|end| threads.iter().all(|(node, _)| node != *end));
    let others = others.filter_map(|&node| Some((node, chain.waits.hosts.thread(node)?)));
    let others = others
        .filter(|(_, thread)| thread.stack.has_user_code())
        .take(MAX_OTHERS);
    for (other, thread) in threads.iter().copied().chain(others) {
        let location = thread.stack.location();
        if other != node
            && thread.stack.has_user_code()
            && finding
                .labels
                .iter()
                .all(|label| Some(&label.location) != location.as_ref())
        {
            finding.label_elsewhere(
                chain.scene_of(other).process,
                location.clone(),
                remark(other, thread),
            );
        }
        finding.say(format!(
            "{}{} {}",
            name(chain, other),
            aside(location),
            doing(chain, other, thread)
        ));
    }
    let own = &chain.scene_of(node).process.symbols.sources;
    for (file, lines) in &mut finding.sources {
        lines.extend(own.get(file).cloned().unwrap_or_default());
    }
    say_deaths(&mut finding, chain);
    finding.help = advice(chain, last, is_hopeless, in_callback).into();
    finding
}

fn summary(
    chain: &Chain,
    start: Node,
    lasted: String,
    is_hopeless: bool,
    in_callback: bool,
) -> String {
    let (waiter, last) = (name(chain, start), name(chain, chain.last));
    let (waits, does) = (
        doing(chain, start, chain.waiter),
        doing(chain, chain.last, chain.last_thread()),
    );
    let waited = match waits.strip_prefix("waits ") {
        Some(for_what) => format!("{waiter} has waited {lasted} {for_what}"),
        None => format!("nothing has fed the GPU for {lasted}: {waiter} {waits}"),
    };
    let is_own = chain.last == start;
    match chain
        .dead_children()
        .max_by_key(|child| child.ending != Some(cuwhy_recording::Ending::Exited(0)))
    {
        _ if in_callback => format!("a host callback has not returned for {lasted}: {last} {does}"),
        Some(child) if is_own => format!(
            "{waited}, and its child, process {}, {}",
            child.pid,
            how_it_ended(child.ending, 1)
        ),
        _ if is_hopeless && is_own => {
            format!("{waited}, and nobody is left who could end the wait")
        }
        _ if is_hopeless => {
            format!("{waited}, and {last} {does}, with nobody left who could end that wait")
        }
        _ if is_own => waited,
        _ if chain.path.len() == 1 && chain.waiter.seen.blocker.is_some() => {
            format!("{waited}, and that thread {does}")
        }
        _ => format!("{waited}, and {last} {does}"),
    }
}

/// `the main thread`, `the DataLoader's worker, process 12,` or `thread 14 of process 12`.
fn name(chain: &Chain, node: Node) -> String {
    let (Node::Thread(id, thread), process) = (node, chain.scene_of(node).process) else {
        return String::new();
    };
    if id == chain.scene.id {
        return thread_name(process, thread);
    }
    let has = |role| (chain.waits.hosts.main_thread(id)).is_some_and(|main| main.stack.has(role));
    let is_manager = (chain.waits.hosts.threads(id)).is_some_and(HostThreads::is_manager);
    let owner = match () {
        () if is_manager => format!("manager process {}", process.pid),
        () if has(Role::LoaderWorker) => format!("DataLoader worker {}", process.pid),
        () if has(Role::ChildWorker) => format!("worker process {}", process.pid),
        () if has(Role::ForkServer) => format!("fork server {}", process.pid),
        () => format!(
            "process {} `{}`",
            process.pid,
            base_name(&process.executable)
        ),
    };
    match thread == process.pid {
        true => owner,
        false => format!("thread {thread} of {owner}"),
    }
}

fn doing(chain: &Chain, node: Node, thread: &HostThread) -> String {
    let kind = chain.waits.graph.edges(node).first().map(|edge| edge.kind);
    match kind {
        _ if thread.stack.calls(Role::AwaitsBatch) => {
            "waits for the DataLoader's next batch".into()
        }
        _ if thread.stack.has(Role::AcceptsProxies) => "waits for a client".into(),
        Some(WaitKind::Queue) => "waits for a queue or a result".into(),
        Some(WaitKind::Child) => "waits for a child process to end".into(),
        Some(WaitKind::Join) if thread.seen.blocker.is_none() => "waits for a thread to end".into(),
        _ => sleep_in_words(chain.scene_of(node).process, thread.seen, thread.sleep),
    }
}

fn say_deaths(finding: &mut Finding, chain: &Chain) {
    let process = chain.scene.process;
    if let Some(feeder) = chain.dead_feeder() {
        let line = Stack::at(process, feeder.site).location();
        finding.say(format!(
            "thread {}, which was the last to feed the GPU{}, has ended",
            feeder.thread,
            aside(line)
        ));
    }
    for child in chain.dead_children().take(MAX_OTHERS) {
        let how = how_it_ended(child.ending, 1);
        finding.say(format!("the child process {} {how}", child.pid));
    }
}

fn advice(chain: &Chain, last: &HostThread, is_hopeless: bool, in_callback: bool) -> &'static str {
    let has_failed = |child: &cuwhy_recording::DeadChild| {
        child.ending == Some(cuwhy_recording::Ending::Signaled(9))
    };
    let is_forked =
        chain.scene_of(chain.last).id != chain.scene.id && last.stack.has(Role::ChildWorker);
    let is_idle_pool = chain
        .ends
        .iter()
        .filter_map(|&end| chain.waits.hosts.thread(end))
        .any(|end| end.stack.has(Role::RunsTasks));
    match last.sleep.map(|sleep| sleep.on) {
        _ if in_callback => {
            "the computation goes on only when the callback returns: keep it short, and wait in it for nothing that needs the GPU"
        }
        _ if chain.dead_children().any(has_failed) => {
            "look in the kernel log (dmesg) for the out-of-memory killer, and give the wait a time-out that checks on the workers"
        }
        Some(Resource::Lock | Resource::OrphanedMutex) if is_hopeless && is_forked => {
            "a lock that another thread held at the fork stays locked in the child: use the \"spawn\" start method, or make the lock in the worker"
        }
        _ if is_hopeless && is_idle_pool => {
            "all the pool's workers are idle, as when one has died with its task: ProcessPoolExecutor reports that, and Pool does not"
        }
        _ if chain.has_death() && chain.path.is_empty() => {
            "see the program's output for why it ended; make it signal the waiter also when it fails, or give the wait a time-out"
        }
        Some(Resource::PipeRoom) => {
            "read the pipe or the queue before waiting for its writer to end, as communicate() does"
        }
        _ if is_hopeless => {
            "check who should have ended this wait, and that threads take their locks in one order"
        }
        _ if chain.is_about_worker() => {
            "give what the worker waits for a time-out; if it is only slow, raise --hang-after"
        }
        _ => "if the loop should have gone on, the cause is on the host, at these lines",
    }
}
