//! Surveys overdue processes, and those that they may be waiting for.
//!
//! A bystander is one of those that has not called CUDA, such as a loader's worker.

use crate::ledger::Observer;
use crate::ledger::definitions::Definitions;
use crate::peek::{copy_sources, processes};
use crate::superseded::Superseded;
use crate::survey::{self, SURVEYS_TO_COMPARE, Surveyor};
use crate::symbols::name_sites;
use crate::{Session, now_ns};
use cuwhy_recording::{Feeder, HostSurvey, MILLISECOND, Process, SECOND};
use cuwhy_stacks::{Relatives, Symbolizer};
use rustc_hash::{FxHashMap, FxHashSet};

/// Of one round. Each keeps unwind tables and a reader of Python stacks.
const MAX_BYSTANDERS: usize = 96;
const MAX_SILENT_RANKS: usize = 16;
/// They start a rank's program, and wait for it.
const WRAPPERS: [&str; 6] = ["/sh", "/bash", "/dash", "/zsh", "/timeout", "/time"];
/// No new process is taken on this long after the waiters, since the rings are not read meanwhile.
const ROUND_NS: u64 = 2 * SECOND;
/// The same for those that are no waiter's children, and that no main thread waits for.
const ROUND_FOR_OTHERS_NS: u64 = 300 * MILLISECOND;

#[derive(Default)]
pub(crate) struct Bystanders {
    pub evidence: Vec<Process>,
    superseded: Option<Superseded>,
    readers: FxHashMap<u32, (Surveyor, Definitions)>,
}

impl<O> Session<O> {
    /// The evidence on processes that have no ring.
    pub fn unrecorded(&self) -> impl Iterator<Item = &Process> {
        let surveyed = &self.bystanders.evidence;
        let is_apart = |rank: &&Process| surveyed.iter().all(|other| other.pid != rank.pid);
        self.silent_ranks.iter().filter(is_apart).chain(surveyed)
    }
}

impl<O: Observer> Session<O> {
    /// Surveys these processes, their children, and whoever holds what they sleep on.
    /// `with_ranks` adds one process of each rank. The surveys that are kept lie `spacing_ns` apart.
    pub fn survey(
        &mut self,
        overdue: &[u32],
        with_ranks: bool,
        spacing_ns: u64,
        feeders: impl Fn(&O) -> Vec<Feeder>,
    ) {
        let (began_ns, relatives) = (now_ns(), self.relatives());
        let (mut queue, mut silent_ranks) = (overdue.to_vec(), Vec::new());
        if with_ranks {
            let recorded = self.processes.iter().filter(|one| one.has_rank());
            add_new(&mut queue, recorded.map(|one| one.pid()));
            silent_ranks = self.find_silent_ranks(&relatives, &queue);
            queue.extend(&silent_ranks);
        }
        let waiters = queue.len();
        let mut near = Vec::from_iter(overdue.iter().flat_map(|&pid| relatives.children(pid)));
        add_new(&mut queue, near.iter().copied());
        // Ctrl-C reaches the program as soon as it reaches us, so an earlier look is the truer one.
        let is_ending = self
            .run
            .interrupted_ns
            .is_some_and(|at_ns| at_ns + SECOND > began_ns);
        let running = self.processes.iter().filter(|one| one.is_running());
        let running = running.map(|one| (one.serial, &one.ledger.process));
        let mut superseded = Superseded::of(running, &self.bystanders.evidence);
        let (mut earlier, mut next) = (std::mem::take(&mut self.bystanders), 0);
        let mut waiters_done_ns = began_ns;
        while let Some(&pid) = queue.get(next) {
            if next == waiters {
                waiters_done_ns = now_ns();
            }
            next += 1;
            let budget_ns = if near.contains(&pid) {
                ROUND_NS
            } else {
                ROUND_FOR_OTHERS_NS
            };
            let has_room = self.bystanders.evidence.len() < MAX_BYSTANDERS
                && (next <= waiters
                    || earlier.readers.contains_key(&pid)
                    || now_ns() < waiters_done_ns + budget_ns);
            let mut followed = self.processes.iter_mut();
            let survey = match followed.find(|one| one.pid() == pid && one.is_running()) {
                Some(one) => one.survey(&relatives, feeders(&one.observer), spacing_ns, is_ending),
                None if has_room && relatives.pids().contains(&pid) => {
                    let (process, reader) = earlier.take(pid, silent_ranks.contains(&pid));
                    (self.bystanders).add(
                        process,
                        reader,
                        &relatives,
                        spacing_ns,
                        &mut self.symbolizer,
                    )
                }
                None => None,
            };
            for sleep in survey.iter().flat_map(|survey| &survey.sleeps) {
                add_new(&mut queue, sleep.holders.iter().copied());
                if sleep.thread == pid {
                    add_new(&mut near, sleep.holders.iter().copied());
                }
            }
        }
        superseded.at_ns = now_ns();
        self.bystanders.superseded = Some(superseded);
    }

    /// Takes one look at each rank that has not called CUDA, for ranks elsewhere that may wait for it.
    pub fn look_at_silent_ranks(&mut self) {
        let (relatives, mut ranks) = (self.relatives(), Bystanders::default());
        for pid in self.find_silent_ranks(&relatives, &[]) {
            let (mut process, reader) = ranks.take(pid, true);
            process.host.is_bystander = false;
            ranks.add(process, reader, &relatives, 0, &mut self.symbolizer);
        }
        self.silent_ranks = ranks.evidence;
    }

    /// The oldest process of each rank that has no ring, leaving out those in `except`.
    fn find_silent_ranks(&self, relatives: &Relatives, except: &[u32]) -> Vec<u32> {
        let recorded = self.processes.iter().map(|one| &one.ledger.process);
        let mut known = FxHashSet::from_iter(recorded.filter_map(Process::rank));
        let is_new_rank = |&pid: &u32| {
            let process = processes::describe(pid);
            let is_wrapper = (WRAPPERS.iter()).any(|name| process.executable.ends_with(name));
            !is_wrapper && process.rank().is_some_and(|rank| known.insert(rank))
        };
        let others = relatives.pids().iter().filter(|pid| !except.contains(pid));
        let ranks = others.copied().filter(is_new_rank);
        ranks.take(MAX_SILENT_RANKS).collect()
    }

    /// Goes back to the round of surveys before the latest, if that ended after `since_ns`.
    pub fn undo_survey_since(&mut self, since_ns: u64) {
        let superseded = self.bystanders.superseded.take();
        let Some(mut old) = superseded.filter(|old| old.is_truer(since_ns)) else {
            return;
        };
        for one in &mut self.processes {
            old.restore(one.serial, &mut one.ledger.process);
        }
        (self.bystanders.evidence, self.bystanders.readers) = (old.bystanders, Default::default());
    }

    /// Once nothing is overdue. A process that has ended keeps what was seen of it.
    pub fn forget_surveys(&mut self) {
        let mut ended = self.processes.iter().filter(|one| !one.is_running());
        if !ended.any(|one| one.surveys() >= SURVEYS_TO_COMPARE) {
            self.bystanders.evidence.clear();
        }
        self.bystanders.readers.clear();
        self.bystanders.superseded = None;
        self.processes
            .iter_mut()
            .for_each(|one| one.forget_surveys());
    }
}

fn add_new(pids: &mut Vec<u32>, more: impl Iterator<Item = u32>) {
    for pid in more {
        pids.extend((!pids.contains(&pid)).then_some(pid));
    }
}

impl Bystanders {
    /// What is known of a process, or a fresh start if it is new or has run another program.
    fn take(&mut self, pid: u32, is_rank: bool) -> (Process, (Surveyor, Definitions)) {
        let mut fresh = processes::describe(pid);
        fresh.host.is_bystander = true;
        // A rank's children inherit its variables.
        fresh.settings.retain(|_, _| is_rank);
        let is_same = |old: &mut Process| (old.pid, &old.executable) == (pid, &fresh.executable);
        let old = self.evidence.extract_if(.., is_same).next();
        let known = old.zip(self.readers.remove(&pid));
        known.unwrap_or_else(|| (fresh, (Surveyor::new(pid), Definitions::default())))
    }

    fn add(
        &mut self,
        mut process: Process,
        (mut surveyor, mut definitions): (Surveyor, Definitions),
        relatives: &Relatives,
        spacing_ns: u64,
        symbolizer: &mut Symbolizer,
    ) -> Option<&HostSurvey> {
        let (survey, _) = surveyor.take(&mut definitions, relatives);
        (!survey.look.threads.is_empty()).then_some(())?;
        (process.look, process.pending.at_ns) = (Some(survey.look.clone()), survey.look.at_ns);
        survey::keep(&mut process, survey, relatives, spacing_ns);
        let sites = process.sites().collect();
        definitions.keep_only(&sites);
        process.symbols = name_sites(sites, &process.directory, &definitions, symbolizer);
        copy_sources(&mut process);
        self.readers.insert(process.pid, (surveyor, definitions));
        self.evidence.push(process);
        self.evidence.last()?.host.surveys.last()
    }
}
