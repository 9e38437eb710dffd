//! The call trace.

use crate::terminal::printable;
use cuwhy_diagnose::words::{
    bytes, counted, duration, kernel_name, place, shape_in_words, stream_name,
};
use cuwhy_diagnose::{blame, result_name};
use cuwhy_recording::{Call, Kind, Process, Recording};
use std::collections::HashMap;
use std::io::{self, Write};

pub fn write(out: &mut dyn Write, recording: &Recording) -> io::Result<()> {
    for process in &recording.processes {
        let total = counted(process.counts.calls, "call");
        writeln!(
            out,
            "process {} ({}), {total}",
            process.pid,
            printable(&process.executable)
        )?;
        writeln!(out, "{:>12} {:>8} {:>8}  call", "seconds", "thread", "took")?;
        let mut names = HashMap::new();
        let waits = process.pending.waits.iter().map(|wait| (&wait.call, false));
        for (call, returned) in process.history.iter().map(|call| (call, true)).chain(waits) {
            let (kernel, line) = names.entry((call.site, call.kernel())).or_insert_with(|| {
                let line = blame::location_of(process, call)
                    .map(|location| format!("  {}", place(&location)));
                (kernel_name(process, call), line.unwrap_or_default())
            });
            let at = call.start_ns.saturating_sub(recording.run.started_ns) as f64 / 1e9;
            let took = if returned {
                duration(call.duration_ns())
            } else {
                "ongoing".into()
            };
            let text = describe(process, call, kernel.as_deref()) + line;
            writeln!(
                out,
                "{at:>12.6} {:>8} {took:>8}  {}",
                call.thread,
                printable(&text)
            )?;
        }
    }
    Ok(())
}

fn describe(process: &Process, call: &Call, kernel: Option<&str>) -> String {
    let has_address = matches!(
        call.kind,
        Kind::Alloc | Kind::HostAlloc | Kind::Free | Kind::AsyncFree
    );
    let parts = [
        Some(process.symbols.api(call.api).to_string()),
        kernel.map(String::from),
        (call.kind == Kind::Launch).then(|| shape_in_words(&call.shape)),
        (call.size != 0).then(|| bytes(call.size)),
        (has_address && call.object != 0).then(|| format!("at {:#x}", call.object)),
        (call.stream != 0).then(|| format!("on {}", stream_name(process, call.stream))),
        call.device
            .filter(|_| process.devices.len() > 1)
            .map(|device| format!("(GPU {device})")),
        call.captured.then(|| "(captured)".into()),
        (call.polls > 1).then(|| format!("({})", counted(call.polls.into(), "time"))),
        (call.result != 0).then(|| format!("= {}", result_name(call.result))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
