//! The whole `search` command, from its start to its exit, beside ripgrep and on each device.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use crate::search::{spaced_words, vocabulary};
use crate::{Bench, median, random, row};

const FILES: usize = 4000;
const FILE_BYTES: usize = 1_000_000;
const ROUNDS: usize = 3;
/// Runs of a few milliseconds scatter more, so they are repeated for this long.
const LEAST_TIME: Duration = Duration::from_secs(5);

/// The program beside this one, as `gpu.sh` ships it, or else the one that cargo built.
fn program() -> Result<PathBuf> {
    let beside = std::env::current_exe()?.with_file_name("cuwhy-workloads");
    Ok(match beside.exists() {
        true => beside,
        false => env!("CARGO_BIN_EXE_cuwhy-workloads").into(),
    })
}

/// The sorted lines of a command's output, and its time.
fn run_once(command: &mut Command) -> Result<(Vec<String>, f64)> {
    let start = Instant::now();
    let output = command.output();
    let seconds = start.elapsed().as_secs_f64();
    let output = output.with_context(|| format!("starting {:?}", command.get_program()))?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let mut lines = Vec::from_iter(String::from_utf8(output.stdout)?.lines().map(String::from));
    lines.sort_unstable();
    Ok((lines, seconds))
}

/// The median times of commands that must all print the same lines.
///
/// They take turns in a changing order, so that none always follows the same one.
fn time(mut commands: Vec<Command>) -> Result<Vec<f64>> {
    let (expected, _) = run_once(&mut commands[0])?;
    let mut times = vec![Vec::new(); commands.len()];
    let (mut order, start) = (Vec::from_iter(0..commands.len()), Instant::now());
    for round in 0.. {
        if round >= ROUNDS && start.elapsed() >= LEAST_TIME {
            break;
        }
        order.sort_by_key(|&turn| random(round * commands.len() + turn));
        for &turn in &order {
            let (lines, seconds) = run_once(&mut commands[turn])?;
            ensure!(lines == expected, "{:?} counts otherwise", commands[turn]);
            times[turn].push(seconds);
        }
    }
    Ok(times.into_iter().map(median).collect())
}

fn millis(seconds: f64) -> String {
    format!("{:.0} ms", seconds * 1e3)
}

pub fn run(bench: &Bench) -> Result<()> {
    let sources = std::fs::read(bench.folder.join("text"))?;
    let (words, folder) = (bench.folder.join("words"), bench.folder.join("files"));
    std::fs::write(&words, spaced_words(&vocabulary(&sources)).join(&b'\n'))?;
    std::fs::create_dir(&folder)?;
    let files: Vec<_> = (0..FILES).map(|n| folder.join(format!("{n:04}"))).collect();
    let contents: Vec<_> = sources
        .chunks_exact(FILE_BYTES)
        .cycle()
        .take(FILES)
        .collect();
    let each = files.par_iter().zip(contents);
    each.try_for_each(|(path, bytes)| std::fs::write(path, bytes))?;

    let count_matches = |program: &Path, verb: &[&str], texts: &[PathBuf]| {
        let mut command = Command::new(program);
        command
            .args(verb)
            .args(["-F", "--text", "--count-matches", "-f"]);
        command.arg(&words).args(texts);
        command
    };
    let program = program()?;
    let folder = [folder];
    for texts in [&files[..1], &files[..64], &files[..512], &folder] {
        let ours = |device| count_matches(&program, &["search", "--device", device], texts);
        let mut commands = Vec::from(["auto", "cpu", "cuda"].map(ours));
        commands.extend((texts == folder).then(|| count_matches(Path::new("rg"), &[], texts)));
        let times = time(commands)?;
        let (auto, cpu, cuda) = (times[0], times[1], times[2]);
        let megabytes = if texts == folder { FILES } else { texts.len() };
        let job = format!("`search --count-matches`, {megabytes} × 1 MB");
        let devices = format!("`--device cpu`, {}; `cuda`, {}", millis(cpu), millis(cuda));
        row(&job, &millis(auto), &devices, cpu.min(cuda) / auto, "");
        if let Some(&ripgrep) = times.get(3) {
            let peer = format!("ripgrep, {}", millis(ripgrep));
            row(&job, &millis(auto), &peer, ripgrep / auto, "");
        }
    }
    Ok(())
}
