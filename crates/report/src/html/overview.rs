//! The head of the page: what ran, how it ended, and what is missing from the evidence.

use cuwhy_diagnose::blame::base_name;
use cuwhy_diagnose::{Finding, Severity, words};
use cuwhy_recording::{Ending, Recording};
use std::collections::{BTreeMap, BTreeSet};

pub struct Overview {
    pub title: String,
    /// A severity's name, and words such as "2 warnings".
    pub tallies: Vec<(&'static str, String)>,
    pub runs: Vec<RunLine>,
    pub missing: BTreeSet<String>,
}

pub struct RunLine {
    pub command: String,
    pub facts: Vec<String>,
}

impl Overview {
    pub fn of(recordings: &[Recording], findings: &[Finding]) -> Overview {
        let tally = |severity: Severity| {
            let count = findings.iter().filter(|f| f.severity == severity).count();
            (count > 0).then(|| {
                (
                    severity.name(),
                    words::counted(count as u64, severity.name()),
                )
            })
        };
        let severities = [Severity::Error, Severity::Warning, Severity::Note];
        let program = recordings.iter().find_map(|one| one.run.command.first());
        Overview {
            title: program.map_or("cuwhy".into(), |path| {
                format!("{} · cuwhy", base_name(path))
            }),
            tallies: severities.into_iter().filter_map(tally).collect(),
            runs: recordings.iter().map(run_line).collect(),
            missing: recordings.iter().flat_map(missing).collect(),
        }
    }
}

fn run_line(Recording { run, processes }: &Recording) -> RunLine {
    let mut facts = Vec::new();
    if run.until_ns > run.started_ns {
        facts.push(words::duration(run.until_ns - run.started_ns));
    }
    if !run.command.is_empty() {
        facts.push(match run.ending {
            Some(Ending::Exited(status)) => format!("exit status {status}"),
            Some(Ending::Signaled(signal)) => format!("ended by signal {signal}"),
            Some(Ending::KilledOnHang) => "killed in a hang".into(),
            None => "not seen to end".into(),
        });
        let count = (processes.len() as u64).saturating_add(run.forgotten.processes);
        let launches = processes.iter().map(|process| process.counts.launches);
        let launches = launches.fold(run.forgotten.launches, u64::saturating_add);
        facts.push(words::counted(count, "CUDA process"));
        facts.push(words::counted(launches, "launch"));
    }
    let mut cards = BTreeMap::<&str, BTreeSet<&str>>::new();
    for device in processes.iter().flat_map(|one| one.devices.values()) {
        cards.entry(&device.name).or_default().insert(&device.uuid);
    }
    cards.remove("");
    facts.extend(cards.iter().map(|(name, uuids)| match uuids.len() {
        1 => name.to_string(),
        count => format!("{count} × {name}"),
    }));
    RunLine {
        command: run.command.join(" "),
        facts,
    }
}

fn missing(recording: &Recording) -> Vec<String> {
    let counts = recording.processes.iter().map(|process| process.counts);
    let dropped = counts.fold(0, |sum, counts| counts.dropped_records.saturating_add(sum));
    let mut missing = recording.run.missing.clone();
    if dropped > 0 {
        let records = words::counted(dropped, "record");
        missing.push(format!(
            "{records} found the ring full, so some calls are missing"
        ));
    }
    missing
}
