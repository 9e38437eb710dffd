//! How things are named in findings and reports.

use crate::Location;
use crate::blame::{Stack, allocated_at, base_name, short_name};
use cuwhy_recording::{Call, Ending, Kind, Process, Route, Shape, Sort, StreamRole};

pub fn seconds(ns: u64) -> f64 {
    (ns as f64 / 1e6).round() / 1e3
}

pub fn duration(ns: u64) -> String {
    let ns = ns as f64;
    match ns {
        ..9.995e5 => format!("{:.0} µs", ns / 1e3),
        ..1e7 => format!("{:.1} ms", ns / 1e6),
        ..9.995e8 => format!("{:.0} ms", ns / 1e6),
        ..1e10 => format!("{:.1} s", ns / 1e9),
        ..6e11 => format!("{:.0} s", ns / 1e9),
        _ => format!("{:.0} min", ns / 6e10),
    }
}

/// A share of 0.25 as `25%`.
pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

pub fn bytes(count: u64) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match count.checked_ilog(1024) {
        Some(power @ 1..) => {
            format!(
                "{:.1} {}",
                count as f64 / 1024f64.powi(power as i32),
                units[power as usize - 1]
            )
        }
        _ => counted(count, "byte"),
    }
}

/// With commas between thousands.
pub fn number(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", number(value / 1000), value % 1000),
    }
}

pub fn counted(count: u64, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with("ch") || noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", number(count))
}

pub fn dimensions([x, y, z]: [u32; 3]) -> String {
    if (y, z) == (1, 1) {
        x.to_string()
    } else {
        format!("({x}, {y}, {z})")
    }
}

pub fn shape_in_words(shape: &Shape) -> String {
    let shared = (shape.shared_bytes > 0).then(|| format!(", {}", shape.shared_bytes));
    format!(
        "<<<{}, {}{}>>>",
        dimensions(shape.grid),
        dimensions(shape.block),
        shared.unwrap_or_default()
    )
}

/// `train.py:12`, or the function where there is no line.
pub fn place(location: &Location) -> String {
    match (&location.file, location.line, &location.function) {
        (Some(file), Some(line), _) => format!("{}:{line}", base_name(file)),
        (_, _, Some(function)) => format!("in {function}"),
        _ => "at an unknown place".into(),
    }
}

/// ` (train.py:12)`, or nothing.
pub fn aside(location: Option<Location>) -> String {
    location
        .map(|location| format!(" ({})", place(&location)))
        .unwrap_or_default()
}

pub fn thread_name(process: &Process, thread: u32) -> String {
    let looked = process
        .look
        .as_ref()
        .and_then(|look| look.thread(thread))
        .map(|stack| &stack.name);
    let inherited = |name: &&String| {
        base_name(&process.executable).starts_with(name.as_str())
            || process.threads.get(&process.pid) == Some(name)
    };
    match looked
        .or(process.threads.get(&thread))
        .filter(|name| !inherited(name))
    {
        _ if thread == process.pid => "the main thread".into(),
        Some(name) => format!("thread {thread} \"{name}\""),
        None => format!("thread {thread}"),
    }
}

pub fn stream_name(process: &Process, stream: u32) -> String {
    match process.streams.get(&stream).map(|stream| stream.role) {
        Some(StreamRole::Legacy) => "default stream".into(),
        Some(StreamRole::PerThread(thread)) => {
            format!("default stream of {}", thread_name(process, thread))
        }
        _ => format!("stream {stream}"),
    }
}

/// With its parameter types.
pub fn kernel_signature(process: &Process, call: &Call) -> Option<String> {
    let name = &process.symbols.kernels.get(&call.kernel()?)?.demangled;
    (!name.is_empty()).then(|| name.clone())
}

pub fn kernel_name(process: &Process, call: &Call) -> Option<String> {
    kernel_signature(process, call).map(|signature| short_name(&signature))
}

/// The function as the user called it: the runtime's where one is on the stack.
pub fn call_name(process: &Process, call: &Call) -> String {
    Stack::at(process, call.site)
        .runtime_call()
        .unwrap_or_else(|| process.symbols.api(call.api).into())
}

/// `cudaFree (main.cu:12)`.
pub fn call_at(process: &Process, call: &Call) -> String {
    format!(
        "{}{}",
        call_name(process, call),
        aside(Stack::of(process, call).location())
    )
}

/// The same for an allocation, past its wrappers.
pub(crate) fn allocation_at(process: &Process, made: &Call) -> String {
    call_name(process, made) + &aside(allocated_at(process, made.site))
}

/// What a piece of queued work is, for use in a sentence.
pub fn work_name(process: &Process, call: &Call) -> String {
    match (call.kind, kernel_name(process, call)) {
        (_, Some(kernel)) => format!("`{kernel}`"),
        (Kind::Launch | Kind::GraphNode, None) => "a kernel".into(),
        (Kind::GraphLaunch, _) => "a graph".into(),
        (Kind::HostFunction, _) => "a host function".into(),
        _ => call_name(process, call),
    }
}

/// `` `scale` (main.cu:12) ``.
pub fn work_at(process: &Process, call: &Call) -> String {
    format!(
        "{}{}",
        work_name(process, call),
        aside(Stack::of(process, call).location())
    )
}

/// `ncclAllReduce of 1,024 float32 (sum)`.
pub fn operation_name(sort: &Sort) -> String {
    const REDUCTIONS: [&str; 5] = ["sum", "product", "max", "min", "average"];
    let (function, peer) = (sort.function, sort.peer);
    if !function.runs_on_gpu() {
        return function.name().into();
    }
    let elements = sort.element().map_or("elements", |(name, _)| name);
    let reduction = REDUCTIONS.get(sort.reduction as usize).unwrap_or(&"custom");
    let details = [
        function.reduces().then(|| format!(" ({reduction})")),
        function.has_root().then(|| format!(" with root {peer}")),
        matches!(sort.route(), Route::To(_)).then(|| format!(" to peer {peer}")),
        matches!(sort.route(), Route::From(_)).then(|| format!(" from peer {peer}")),
    ];
    let details: String = details.into_iter().flatten().collect();
    format!(
        "{} of {} {elements}{details}",
        function.name(),
        number(sort.count)
    )
}

/// `machine code for sm_80, sm_90 and no PTX`.
pub(crate) fn holdings(cubins: &[String], ptx: &[String]) -> String {
    let listed = |what: &str, targets: &[String]| match targets {
        [] => format!("no {what}"),
        _ => format!("{what} for {}", targets.join(", ")),
    };
    format!(
        "{} and {}",
        listed("machine code", cubins),
        listed("PTX", ptx)
    )
}

pub fn gpu_name(device: Option<u16>) -> String {
    device.map_or("the GPU".into(), |device| format!("GPU {device}"))
}

pub fn signal_name(signal: i32) -> String {
    use crate::model::signals::*;
    const NAMES: [(i32, &str); 10] = [
        (SIGHUP, "HUP"),
        (SIGINT, "INT"),
        (SIGILL, "ILL"),
        (SIGABRT, "ABRT"),
        (SIGBUS, "BUS"),
        (SIGFPE, "FPE"),
        (SIGKILL, "KILL"),
        (SIGSEGV, "SEGV"),
        (SIGPIPE, "PIPE"),
        (SIGTERM, "TERM"),
    ];
    let known = NAMES.iter().find(|(number, _)| *number == signal);
    known.map_or(format!("signal {signal}"), |(_, name)| format!("SIG{name}"))
}

/// The verb's form for this many subjects.
pub(crate) fn agree<'a>(count: usize, one: &'a str, many: &'a str) -> &'a str {
    if count == 1 { one } else { many }
}

pub(crate) fn how_it_ended(ending: Option<Ending>, count: usize) -> String {
    match ending {
        Some(Ending::Exited(status)) => format!("exited with status {status}"),
        Some(Ending::Signaled(signal)) => format!(
            "{} killed by {}",
            agree(count, "was", "were"),
            signal_name(signal)
        ),
        _ => "ended".into(),
    }
}

/// The work that could be to blame. Launches of one kernel from one line are named once.
pub(crate) fn suspects<'a>(process: &Process, all: impl Iterator<Item = &'a Call>) -> String {
    /// They are named on one line of the report.
    const MAX_NAMED: usize = 6;
    let mut sorts: Vec<(&Call, u64)> = Vec::new();
    let mut indices = rustc_hash::FxHashMap::default();
    for call in all {
        let index = *indices.entry((call.object, call.site)).or_insert_with(|| {
            sorts.push((call, 0));
            sorts.len() - 1
        });
        sorts[index].1 += 1;
    }
    let total = sorts.iter().map(|(_, count)| count).sum();
    let named = sorts.into_iter().map(|(call, count)| match count {
        1 => work_at(process, call),
        _ => format!("{} × {}", number(count), work_at(process, call)),
    });
    format!(
        "it is one of {}: {}",
        counted(total, "suspect"),
        some_of(named, MAX_NAMED)
    )
}

/// The first few of a list, and how many more there are.
pub fn some_of(items: impl IntoIterator<Item = String>, most: usize) -> String {
    let mut items = items.into_iter().fuse();
    let shown = items.by_ref().take(most).collect::<Vec<_>>().join(", ");
    // Naming an item can take a look at its stack.
    let more = match items.size_hint() {
        (least, Some(most)) if least == most => least,
        _ => items.count(),
    };
    match more {
        0 => shown,
        more => format!("{shown} and {} more", number(more as u64)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_read_as_people_write_them() {
        assert_eq!(counted(1_002_003, "launch"), "1,002,003 launches");
        assert_eq!(counted(1, "process"), "1 process");
        assert_eq!(
            [bytes(0), bytes(1536), bytes(u64::MAX)],
            ["0 bytes", "1.5 KiB", "16.0 EiB"]
        );
        assert_eq!(
            [duration(12_000), duration(1_240_000_000)],
            ["12 µs", "1.2 s"]
        );
    }
}
