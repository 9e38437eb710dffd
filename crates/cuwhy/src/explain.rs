//! `cuwhy explain`.

use crate::output::{self, is_stdout, wants_colour};
use anyhow::{Context, bail, ensure};
use cuwhy_diagnose::{Finding, about, diagnose};
use cuwhy_recording::{FINDINGS_FILE, Recording, add_sources, find_recordings, open, open_dump};
use cuwhy_report::{calls, html, json, manual, perfetto, terminal};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// A recording, a folder of recordings or a GPU core dump; or a finding's code
    #[arg(required = true, value_name = "PATH|CODE")]
    paths: Vec<PathBuf>,
    /// Write the findings as JSON ("-" is standard output)
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the findings and a timeline as one page that works offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write a trace for Perfetto
    #[arg(long, value_name = "FILE")]
    perfetto: Option<PathBuf>,
    /// List the driver calls that the recording holds
    #[arg(long)]
    calls: bool,
    /// Look here for source files that the recording or dump lacks
    #[arg(long, value_name = "DIR")]
    source_dir: Option<PathBuf>,
}

struct Explained {
    path: PathBuf,
    recording: Recording,
    findings: Vec<Finding>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if let [word] = &args.paths[..]
        && !word.exists()
    {
        let about = word.to_str().and_then(about);
        let about = about.with_context(|| {
            format!("{} is neither a file nor a finding's code", word.display())
        })?;
        return output::print(|out| out.write_all(manual::one(about).as_bytes()));
    }
    let outputs = || {
        [&args.json, &args.html, &args.perfetto]
            .into_iter()
            .flatten()
    };
    let to_stdout = outputs().filter(|path| is_stdout(path)).count();
    ensure!(
        to_stdout + usize::from(args.calls) <= 1,
        "only one report can go to standard output"
    );
    if let Some(input) =
        outputs().find(|output| args.paths.iter().any(|path| is_same_file(path, output)))
    {
        bail!(
            "{} is an input, and a report would overwrite it",
            input.display()
        );
    }
    if let Some(folder) = args.source_dir.as_ref().filter(|folder| !folder.is_dir()) {
        bail!("--source-dir {} is not a folder", folder.display());
    }
    let mut all = Vec::new();
    for path in &args.paths {
        for path in if path.is_dir() {
            find_recordings(path)?
        } else {
            vec![path.clone()]
        } {
            all.push(read(path, args.source_dir.as_deref())?);
        }
    }
    if to_stdout == 0 {
        output::print(|out| {
            all.iter()
                .try_for_each(|one| print(out, one, all.len() > 1, args.calls))
        })?;
    }
    let (recordings, findings): (Vec<_>, Vec<_>) = all
        .into_iter()
        .map(|one| (one.recording, one.findings))
        .unzip();
    let mut findings = findings.concat();
    findings.sort_by_key(|finding| finding.severity);
    args.json
        .iter()
        .try_for_each(|path| output::write_to(path, |out| json::write(out, &findings)))?;
    args.html.iter().try_for_each(|path| {
        output::write_to(path, |out| html::write(out, &recordings, &findings))
    })?;
    args.perfetto.iter().try_for_each(|path| {
        output::write_to(path, |out| perfetto::write(out, &recordings, &findings))
    })
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    a.canonicalize()
        .is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

fn read(path: PathBuf, source_dir: Option<&Path>) -> anyhow::Result<Explained> {
    let (mut recording, mut saved) = (Recording::default(), None);
    if path.is_dir() {
        let opened = open(&path)?;
        opened.cut.iter().for_each(|file| {
            output::say(&format!(
                "{} is cut short; this is what it has",
                file.display()
            ))
        });
        if opened.evidence_lost {
            let bytes = std::fs::read(path.join(FINDINGS_FILE)).ok();
            saved = bytes.and_then(|bytes| json::read(&bytes).ok());
        }
        recording = opened.recording;
    } else {
        recording.processes = open_dump(&path)?.processes;
    }
    for process in recording
        .processes
        .iter_mut()
        .filter(|_| source_dir.is_some() || !path.is_dir())
    {
        add_sources(process, |file| find_source(file, source_dir, &path));
    }
    let findings = saved.unwrap_or_else(|| diagnose(&recording));
    Ok(Explained {
        path,
        recording,
        findings,
    })
}

/// In `source_dir` by the longest end of its path that exists there. For a dump, also where it
/// was built, and beside the dump.
fn find_source(file: &str, source_dir: Option<&Path>, input: &Path) -> Option<PathBuf> {
    let parts: Vec<&str> = file
        .split(['/', '\\'])
        .filter(|part| !matches!(*part, "" | "." | ".."))
        .collect();
    let within = |folder: &Path| {
        (0..parts.len())
            .map(|skipped| folder.join(parts[skipped..].join("/")))
            .find(|path| path.is_file())
    };
    match source_dir {
        Some(folder) => within(folder),
        None => Some(PathBuf::from(file))
            .filter(|path| path.is_file())
            .or_else(|| within(input.parent()?)),
    }
}

fn print(
    out: &mut dyn Write,
    explained: &Explained,
    with_name: bool,
    with_calls: bool,
) -> io::Result<()> {
    let Explained {
        path,
        recording,
        findings,
    } = explained;
    if with_name {
        writeln!(out, "{}:", terminal::printable(&path.to_string_lossy()))?;
    }
    if with_calls {
        calls::write(out, recording)?;
    }
    print_findings(out, recording, findings)
}

pub fn print_findings(
    out: &mut dyn Write,
    recording: &Recording,
    findings: &[Finding],
) -> io::Result<()> {
    for finding in findings {
        writeln!(
            out,
            "{}",
            terminal::finding(finding, recording, wants_colour(&io::stdout()))
        )?;
    }
    if findings.is_empty() {
        writeln!(out, "cuwhy: no findings")?;
    } else {
        write!(out, "{}", terminal::missing(recording))?;
    }
    match recording.run.command.is_empty() {
        true => Ok(()),
        false => writeln!(out, "{}", terminal::tally(recording)),
    }
}
