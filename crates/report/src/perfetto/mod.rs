//! A trace for Perfetto, in its protobuf format.

mod process;
mod proto;
mod writer;

use crate::timeline::{gauges, home_of, mark_rows, origin_ns};
use cuwhy_diagnose::{Finding, words};
use cuwhy_recording::{Load, Recording};
use std::collections::HashMap;
use std::io;
use writer::{Span, Writer};

/// Writes the trace. Each recording's time is counted from its own start.
pub fn write(
    out: &mut dyn io::Write,
    recordings: &[Recording],
    findings: &[Finding],
) -> io::Result<()> {
    let mut writer = Writer::new(out);
    write_findings(&mut writer, recordings, findings)?;
    let mut seen_pids = HashMap::<u32, u32>::new();
    for (index, recording) in recordings.iter().enumerate() {
        writer.origin_ns = origin_ns(recording);
        let name = match recordings.len() {
            1 => "Machine".into(),
            _ => format!("Machine of run {}", index + 1),
        };
        write_machine(&mut writer, &name, recording)?;
        for process in &recording.processes {
            let namesakes = seen_pids.entry(process.pid).or_default();
            process::write(&mut writer, process, *namesakes)?;
            *namesakes += 1;
        }
    }
    writer.finish()
}

/// A finding that has no place in time is an instant at the start.
fn write_findings(
    writer: &mut Writer,
    recordings: &[Recording],
    findings: &[Finding],
) -> io::Result<()> {
    let mut placed: Vec<_> = (findings.iter())
        .map(|finding| {
            let home = home_of(recordings, finding);
            let origin_ns = home.map_or(0, |home| origin_ns(&recordings[home.recording]));
            let span = <[u64; 2]>::from(finding.span_ns.unwrap_or_default());
            (span.map(|ns| ns.saturating_sub(origin_ns)), finding)
        })
        .collect();
    placed.sort_by_key(|&([start_ns, end_ns], _)| (start_ns, !end_ns));
    let track = writer.named_track(None, "Findings")?;
    writer.spans(track, placed, |writer, ([start_ns, end_ns], finding)| {
        let line = finding.host_location.as_ref().map(words::place);
        let notes = [
            ("summary", finding.summary.as_str()),
            ("line", line.as_deref().unwrap_or("")),
            ("evidence", &finding.evidence.join("\n")),
            ("help", &finding.help),
        ];
        let name = format!("{}[{}]", finding.severity.name(), finding.code);
        let mut event = writer.event(&name, &notes);
        let pid = finding.pid.map(|pid| writer.number_note("pid", pid.into()));
        event.debug_annotations.extend(pid);
        Span {
            start_ns,
            end_ns,
            event,
        }
    })
}

type Reading = fn(&Load) -> Option<f64>;

const COUNTERS: [(&str, &str, Reading); 4] = [
    ("load", "%", |load| load.busy_percent.map(f64::from)),
    ("clock", "MHz", |load| load.clock_mhz.map(f64::from)),
    ("temperature", "°C", |load| load.temperature.map(f64::from)),
    ("memory", "MiB", |load| {
        Some((load.memory_used? >> 20) as f64)
    }),
];

fn write_machine(writer: &mut Writer, name: &str, recording: &Recording) -> io::Result<()> {
    let (gauges, rows) = (gauges(recording), mark_rows(recording));
    if gauges.is_empty() && rows.is_empty() {
        return Ok(());
    }
    let parent = writer.named_track(None, name)?;
    for gauge in gauges {
        for (what, unit, read) in COUNTERS {
            let values = (gauge.loads.iter()).filter_map(|load| Some((load.at_ns, read(load)?)));
            writer.counter(parent, (&format!("{} {what}", gauge.gpu), unit), values)?;
        }
    }
    for row in rows {
        let track = writer.named_track(Some(parent), &row.name)?;
        writer.spans(track, row.marks, |writer, mark| Span {
            start_ns: mark.from_ns,
            end_ns: mark.to_ns,
            event: writer.event(&mark.title, &[("detail", &mark.text)]),
        })?;
    }
    Ok(())
}
