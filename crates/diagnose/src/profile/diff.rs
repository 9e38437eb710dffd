//! What changed between two runs of one program.

use crate::memory::change;
use crate::words::{self, place};
use crate::{Cause, GpuTime, Idle, Location, MemoryChange, Profile};
use cuwhy_recording::Recording;
use rustc_hash::FxHashMap;
use serde::Serialize;

/// Equal runs differ by this share even where each is long and steady.
const MIN_NOISE: f64 = 0.02;
/// A GPU's clock takes seconds to settle under load. Equal loops of a second differ by this share,
/// and longer ones by less.
const CLOCK_NOISE: f64 = 0.05;
/// The host's speed differs between equal processes, by their cores and memory layout.
const HOST_NOISE: f64 = 0.12;
/// With this share of a step idle between launches, the host also sets the pace of the busy part.
const PACED_BY_LAUNCHES: f64 = 0.25;
/// A part of a change is listed if it is this share of the step or more.
const SMALLEST_PART: f64 = 0.01;

/// The fields are those of `cuwhy diff --json`. Times are for one step.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Diff {
    pub verdict: Verdict,
    /// How much longer a step takes, as a share of the earlier time.
    pub change: Option<f64>,
    /// The largest change that equal runs could show.
    pub noise: Option<f64>,
    /// Why the runs can't be compared, or how else they differ.
    pub remarks: Vec<String>,
    /// Idle causes and kernels, which together make up the change. The largest comes first.
    pub parts: Vec<Part>,
    /// The kernels' time again, by the line that launched them.
    pub lines: Vec<Part>,
    /// What the lines held at the peaks of memory, where that differs.
    pub memory: Vec<MemoryChange>,
    pub before: Option<Profile>,
    pub after: Option<Profile>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    Slower,
    Faster,
    WithinNoise,
    NotComparable,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Part {
    /// For idle time.
    pub cause: Option<Cause>,
    /// The kernel, or what the host did.
    pub name: String,
    /// In the later run, if it is there.
    pub location: Option<Location>,
    pub source: Option<String>,
    pub worker_location: Option<Location>,
    pub before_seconds: f64,
    pub after_seconds: f64,
}

impl Part {
    pub fn change_seconds(&self) -> f64 {
        self.after_seconds - self.before_seconds
    }
}

/// Each side is the recordings of one run or job. Its busiest process and GPU stand for it.
pub fn diff(before: &[Recording], after: &[Recording]) -> Diff {
    let (earlier, later) = (all_profiles(before), all_profiles(after));
    let counts = (earlier.len(), later.len());
    let first = main_one(&earlier, None);
    let second = main_one(&later, first.as_ref());
    let mut diff = compare(first, second);
    if counts.0 != counts.1 && diff.verdict != Verdict::NotComparable {
        let (before, after) = counts;
        diff.remarks.push(format!(
            "the number of processes and GPUs at work went from {before} to {after}"
        ));
    }
    let timed = |side: &[Recording]| side.iter().any(|one| one.run.settings.timing);
    if timed(before) != timed(after) {
        diff.refuse("only one run had --timing, which makes launches slower".into());
    }
    diff
}

fn all_profiles(recordings: &[Recording]) -> Vec<Profile> {
    recordings.iter().flat_map(super::profiles).collect()
}

/// The same rank as `like` if there is one, and else the one that kept its GPU busy longest.
fn main_one(all: &[Profile], like: Option<&Profile>) -> Option<Profile> {
    let weight = |one: &Profile| {
        let is_like = like.is_some_and(|like| (like.rank, like.device) == (one.rank, one.device));
        let loop_seconds = one.step_seconds.unwrap_or(0.0) * one.steps.unwrap_or(0) as f64;
        let busy_ns = loop_seconds * one.busy_share.unwrap_or(0.0) * 1e9;
        (one.step_seconds.is_some(), is_like, busy_ns as u64)
    };
    all.iter().max_by_key(|one| weight(one)).cloned()
}

pub(super) fn compare(before: Option<Profile>, after: Option<Profile>) -> Diff {
    let mut diff = Diff {
        verdict: Verdict::NotComparable,
        change: None,
        noise: None,
        remarks: Vec::new(),
        parts: Vec::new(),
        lines: Vec::new(),
        memory: (before.as_ref().zip(after.as_ref()))
            .map(|(old, new)| change::by_line(&old.memory, &new.memory))
            .unwrap_or_default(),
        before: None,
        after: None,
    };
    let step = |side: &Option<Profile>| side.as_ref()?.step_seconds.filter(|&time| time > 0.0);
    for (name, side) in [("earlier", &before), ("later", &after)] {
        match side {
            None => diff.refuse(format!("the {name} run gave no GPU any work")),
            Some(side) if side.step_seconds.is_none() && side.caveats.is_empty() => {
                diff.refuse(format!("the {name} run has no loop, and so no steps"))
            }
            Some(side) => (diff.remarks)
                .extend((side.caveats.iter()).map(|caveat| format!("the {name} run: {caveat}"))),
        }
    }
    if let (Some(old), Some(new), Some(old_step), Some(new_step)) =
        (&before, &after, step(&before), step(&after))
    {
        diff.explain(old, new, (old_step, new_step));
        if let Some(reason) = mismatch(old, new) {
            diff.refuse(reason);
        }
    }
    Diff {
        before,
        after,
        ..diff
    }
}

impl Diff {
    fn refuse(&mut self, reason: String) {
        self.remarks.push(reason);
        (self.verdict, self.change, self.noise) = (Verdict::NotComparable, None, None);
        (self.parts, self.lines) = Default::default();
    }

    fn explain(&mut self, old: &Profile, new: &Profile, (old_step, new_step): (f64, f64)) {
        let noise = noise(old, new, old_step);
        let change = new_step / old_step - 1.0;
        (self.change, self.noise) = (Some(change), Some(noise));
        self.verdict = match change {
            _ if change > noise => Verdict::Slower,
            _ if change < -noise => Verdict::Faster,
            _ => return self.verdict = Verdict::WithinNoise,
        };
        let idle = |side: &Profile| Vec::from_iter(side.idle.iter().map(idle_part));
        let work = |all: &[GpuTime]| Vec::from_iter(all.iter().map(work_part));
        self.parts = pair(idle(old), idle(new), |part| (part.cause, line_key(part)));
        let by_name = |part: &Part| part.name.clone();
        (self.parts).extend(pair(work(&old.kernels), work(&new.kernels), by_name));
        self.lines = pair(work(&old.lines), work(&new.lines), line_key);
        for list in [&mut self.parts, &mut self.lines] {
            list.retain(|part| part.change_seconds().abs() >= SMALLEST_PART * old_step);
            // What goes the way of the whole change comes first.
            let along = |part: &Part| part.change_seconds() * change.signum();
            list.sort_by(|a, b| along(b).total_cmp(&along(a)));
        }
    }
}

/// The largest change that equal runs could show, as a share of `old_step`.
fn noise(old: &Profile, new: &Profile, old_step: f64) -> f64 {
    // Two runs differ at least as much as two parts of one run do.
    let spread = |side: &Profile| side.step_spread_seconds.unwrap_or(0.0) / old_step;
    let seconds = (old.steps.unwrap_or(0) as f64 * old_step).max(0.25);
    let busy = old.busy_share.unwrap_or(0.0);
    let clock = CLOCK_NOISE / seconds.sqrt() * busy;
    let idle = |is_wanted: fn(Cause) -> bool| {
        let wanted = old.idle.iter().filter(|idle| is_wanted(idle.cause));
        wanted.map(|idle| idle.share).sum::<f64>()
    };
    let paced = (idle(|cause| cause == Cause::LaunchBound) / PACED_BY_LAUNCHES).min(1.0);
    let host = HOST_NOISE * (idle(|cause| cause != Cause::Input) + paced * busy);
    let parts = [spread(old), spread(new), clock, host];
    parts.into_iter().fold(0.0, f64::hypot).max(MIN_NOISE)
}

/// Why two profiles are not of one program on one kind of GPU.
fn mismatch(old: &Profile, new: &Profile) -> Option<String> {
    if let (Some(old), Some(new)) = (&old.device_name, &new.device_name)
        && old != new
    {
        return Some(format!("the GPUs differ: {old}, and then {new}"));
    }
    let lines = |side: &Profile| {
        let located = side.lines.iter().filter(|line| line.location.is_some());
        let keys = located.map(|line| line_key(&work_part(line)));
        keys.collect::<rustc_hash::FxHashSet<_>>()
    };
    let names = rustc_hash::FxHashSet::from_iter(old.kernels.iter().map(|one| &one.name));
    let shares_work = new.kernels.iter().any(|one| names.contains(&one.name))
        || !lines(old).is_disjoint(&lines(new));
    let at = |side: &Profile| side.step_location.as_ref().map_or("?".into(), place);
    (!shares_work).then(|| {
        format!(
            "the loops have no kernel or line in common: {} ({}), and then {} ({})",
            words::counted(old.steps.unwrap_or(0), "step"),
            at(old),
            words::counted(new.steps.unwrap_or(0), "step"),
            at(new)
        )
    })
}

fn idle_part(idle: &Idle) -> Part {
    Part {
        cause: Some(idle.cause),
        name: idle.activity.clone(),
        location: idle.location.clone(),
        source: idle.source.clone(),
        worker_location: idle.worker_location.clone(),
        after_seconds: idle.seconds_per_step.unwrap_or(0.0),
        ..Part::default()
    }
}

fn work_part(work: &GpuTime) -> Part {
    Part {
        name: work.name.clone(),
        location: work.location.clone(),
        source: work.source.clone(),
        after_seconds: work.seconds_per_step.unwrap_or(0.0),
        ..Part::default()
    }
}

/// A line is known by its function and its text, so it is found again after the source has moved.
fn line_key(part: &Part) -> (Option<String>, Option<String>) {
    let location = part.location.as_ref();
    (
        location.and_then(|location| location.function.clone()),
        part.source.clone().or(location.map(place)),
    )
}

/// Both lists hold their times in `after_seconds`.
fn pair<K: std::hash::Hash + Eq>(
    before: Vec<Part>,
    after: Vec<Part>,
    key: impl Fn(&Part) -> K,
) -> Vec<Part> {
    let (mut pairs, mut places) = (Vec::<Part>::new(), FxHashMap::default());
    let before = before.into_iter().map(|mut part| {
        std::mem::swap(&mut part.before_seconds, &mut part.after_seconds);
        part
    });
    for part in after.into_iter().chain(before) {
        let place = *places.entry(key(&part)).or_insert(pairs.len());
        match pairs.get_mut(place) {
            None => pairs.push(part),
            Some(pair) => {
                pair.before_seconds += part.before_seconds;
                pair.after_seconds += part.after_seconds;
            }
        }
    }
    pairs
}
