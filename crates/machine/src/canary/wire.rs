//! Readings as lines of text, between the canary and its parent.

use crate::{CanaryReading, GpuUuid, uuid};

pub fn encode(reading: &CanaryReading) -> String {
    let name = |gpu: Option<GpuUuid>| gpu.map_or("CPU".to_owned(), uuid::name);
    match *reading {
        CanaryReading::Ready { gpu, at_ns } => format!("ready {} {at_ns}", name(Some(gpu))),
        CanaryReading::Late {
            gpu,
            from_ns,
            to_ns,
        } => format!("late {} {from_ns} {to_ns}", name(gpu)),
        CanaryReading::Slowed {
            gpu,
            from_ns,
            to_ns,
            typical_beat_ns,
        } => {
            format!(
                "slowed {} {from_ns} {to_ns} {typical_beat_ns}",
                name(Some(gpu))
            )
        }
        CanaryReading::Alive {
            gpu,
            at_ns,
            typical_beat_ns,
        } => format!("alive {} {at_ns} {typical_beat_ns}", name(gpu)),
        CanaryReading::Failed(ref reason) => format!("failed {}", reason.replace('\n', " ")),
    }
}

/// None for anything else that a library may have printed.
pub fn decode(line: &str) -> Option<CanaryReading> {
    let (kind, rest) = line.split_once(' ')?;
    if kind == "failed" {
        return Some(CanaryReading::Failed(rest.to_owned()));
    }
    let mut fields = rest.split(' ');
    let gpu = match fields.next()? {
        "CPU" => None,
        name => Some(uuid::parse(name)?),
    };
    let numbers: Vec<u64> = fields
        .map(|field| field.parse().ok())
        .collect::<Option<_>>()?;
    Some(match (kind, &numbers[..]) {
        ("ready", &[at_ns]) => CanaryReading::Ready { gpu: gpu?, at_ns },
        ("late", &[from_ns, to_ns]) => CanaryReading::Late {
            gpu,
            from_ns,
            to_ns,
        },
        ("slowed", &[from_ns, to_ns, typical_beat_ns]) => CanaryReading::Slowed {
            gpu: gpu?,
            from_ns,
            to_ns,
            typical_beat_ns,
        },
        ("alive", &[at_ns, typical_beat_ns]) => CanaryReading::Alive {
            gpu,
            at_ns,
            typical_beat_ns,
        },
        _ => return None,
    })
}
