//! Chooses what runs for each replay of one executable graph, so that marks cost it at most 1%.

use super::line::Line;
use super::twin::{Template, Twin};
use crate::driver::privately;
use crate::process::Process;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// What the side branch adds to a replay, and what each of its marks does.
const BRANCH_NS: u64 = 1500;
const MARK_NS: u64 = 200;
/// One block of a kernel that fills the GPU may have to wait for the whole of a mark.
const CROWDED_MARK_NS: u64 = 3000;
/// A replay ends only when its last mark has. In a short one, that mark starts this long before the end.
const TAIL_NS: u64 = 8000;
/// A graph's first twin has this many marks, or one for each kernel.
pub const MOST_MARKS: usize = 128;
/// Fewer would not divide the graph.
const FEWEST_MARKS: usize = 3;
/// Faults come most often in the first replays, so these keep all their marks.
const FIRST_REPLAYS: u64 = 3;
/// If this many are queued before one has ended, the next go unmarked until its duration is known.
const UNMEASURED_REPLAYS: u64 = 8;

fn cost_ns(line: &Line, starts: &[usize]) -> u64 {
    let kernels = starts.iter().filter_map(|&start| line.kernels.get(start));
    let marks = kernels.map(|kernel| match kernel.may_fill_gpu {
        true => CROWDED_MARK_NS,
        false => MARK_NS,
    });
    BRANCH_NS + marks.sum::<u64>()
}

/// The most marks that fit into 1% of a replay, with a margin for the next one being a little shorter.
fn affordable(line: &Line, duration_ns: u64) -> Option<Vec<usize>> {
    let tail = (TAIL_NS * line.kernels.len() as u64).div_ceil(duration_ns) as usize;
    let counts = std::iter::successors(Some(MOST_MARKS), |count| Some(count * 7 / 8));
    let counts = counts.take_while(|&count| count >= FEWEST_MARKS);
    let mut choices = counts.map(|count| line.starts(count, tail));
    choices.find(|starts| cost_ns(line, starts) <= duration_ns / 110)
}

#[derive(Clone)]
pub enum Runner {
    Original,
    Twin(Arc<Twin>),
}

pub struct Replays {
    context: u64,
    original: u64,
    slot: usize,
    /// `None` once the graph goes without marks for good.
    marked: Option<(Template, Arc<Twin>)>,
    latest: Option<Runner>,
    count: u64,
}

impl Replays {
    pub fn new(context: u64, original: u64, template: Template, twin: Twin) -> Replays {
        Replays {
            context,
            original,
            slot: template.slot,
            marked: Some((template, Arc::new(twin))),
            latest: None,
            count: 0,
        }
    }

    /// Does for the twin what the program is about to do for its own graph.
    pub fn upload(&self, process: &Process, stream: u64) {
        let twin = match (&self.latest, &self.marked) {
            (Some(Runner::Twin(twin)), _) | (_, Some((_, twin))) => twin.handle,
            _ => return,
        };
        let driver = &process.driver;
        // SAFETY: the twin is live, and the stream is the program's own argument.
        privately(driver, || unsafe { driver.upload_graph(twin, stream) });
    }

    /// Whether the program's graph can be left to itself from now on.
    pub fn is_over(&self) -> bool {
        self.marked.is_none() && !matches!(self.latest, Some(Runner::Twin(_)))
    }

    pub fn unmark(&mut self, process: &Process) {
        if let Some(marked) = self.marked.take() {
            privately(&process.driver, || drop(marked));
        }
    }

    /// What is to run next on a stream that is not being captured.
    pub fn next(&mut self, process: &Process, stream: u64) -> Runner {
        let next = self.choose(process).map_or(Runner::Original, Runner::Twin);
        if let (Runner::Original, Some(slot)) = (&next, process.ring.replay_slots().get(self.slot))
        {
            slot.unmarked.store(1, Relaxed);
        }
        let handle = |runner: &Runner| match runner {
            Runner::Original => self.original,
            Runner::Twin(twin) => twin.handle,
        };
        let latest = self.latest.replace(next.clone());
        if let Some(latest) = latest.filter(|latest| handle(latest) != handle(&next)) {
            // Replays of one graph never overlap, even on different streams. An upload waits as they do.
            privately(&process.driver, || {
                // SAFETY: the graph is live, and the stream is the program's own argument.
                unsafe { process.driver.upload_graph(handle(&latest), stream) };
                drop(latest);
            });
        }
        next
    }

    fn choose(&mut self, process: &Process) -> Option<Arc<Twin>> {
        self.count += 1;
        let (template, twin) = self.marked.as_mut()?;
        let slot = process.ring.replay_slots().get(self.slot)?;
        let duration_ns = slot.duration_ns.load(Relaxed);
        if self.count <= FIRST_REPLAYS || duration_ns == 0 {
            return (self.count <= UNMEASURED_REPLAYS).then(|| twin.clone());
        }
        if cost_ns(&template.line, &twin.starts) <= duration_ns / 100 {
            return Some(twin.clone());
        }
        let (driver, context) = (&process.driver, self.context);
        let thinned = privately(driver, || {
            let starts = affordable(&template.line, duration_ns)?;
            let make = || driver.within(context, || template.twin(starts));
            *twin = Arc::new(process.graphs.if_time_allows(make)?);
            Some(twin.clone())
        });
        if thinned.is_none() {
            self.unmark(process);
        }
        thinned
    }
}
