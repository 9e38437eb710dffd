//! What is learned from each call and each piece of finished work as it comes in.

use crate::activity::Activity;
use cuwhy_diagnose::{Accounts, Rhythms};
use cuwhy_recording::{Call, Frame, Narrowing, Process, Range, Settings, TestSpan};
use cuwhy_watch::Observer;

/// Passes the ledger's events to the rhythm, since neither crate knows the other.
pub struct Learner {
    pub(crate) rhythms: Rhythms,
    pub(crate) activity: Activity,
    pub(crate) accounts: Accounts,
    /// As the supervisor last found it.
    pub(crate) narrowing: Option<Narrowing>,
    pub progress: Progress,
    /// As the pytest plug-in has told them.
    pub tests: Vec<TestSpan>,
}

/// The work that a process has seen finish.
#[derive(Default)]
pub struct Progress {
    pub finished: u64,
    pub latest_ns: u64,
}

impl Learner {
    pub fn new(settings: &Settings) -> Learner {
        Learner {
            rhythms: Rhythms::new(settings.stall_after_ns),
            activity: Activity::new(settings.stall_after_ns),
            accounts: Accounts::new(settings.timing),
            narrowing: None,
            progress: Progress::default(),
            tests: Vec::new(),
        }
    }

    /// All that findings need.
    pub fn add_evidence(&self, process: &mut Process) {
        self.add_learned(process);
        process.abridge_memory();
    }

    fn add_learned(&self, process: &mut Process) {
        self.rhythms.add_evidence(process);
        process.host.feeders = self.activity.feeders();
        process.host.narrowing = self.narrowing.clone();
        process.host.tests = self.tests.clone();
    }

    /// The totals name most of a program's sites, which takes time, so findings go without them.
    pub(crate) fn add_evidence_and_totals(&self, process: &mut Process) {
        self.add_learned(process);
        process.totals = Some(self.accounts.totals(self.rhythms.main_loop()));
    }
}

impl Observer for Learner {
    fn called(&mut self, call: &Call) {
        self.rhythms.called(call);
        self.activity.called(call);
        self.accounts.called(call);
    }

    fn frame_described(&mut self, id: u64, frame: &Frame) {
        self.rhythms.frame_described(id, frame);
    }

    fn site_described(&mut self, site: u64, frames: &[u64]) {
        self.rhythms.site_described(site, frames);
    }

    fn range_ended(&mut self, range: &Range) {
        self.rhythms.range_ended(&range.name, range.end_ns);
    }

    fn seen_running(&mut self, work: &Call, seen_ns: u64, next_ns: u64, done_ns: u64) {
        self.accounts.seen_running(work, seen_ns, next_ns, done_ns);
    }

    fn finished(&mut self, work: &Call) {
        self.rhythms.finished(work);
        self.accounts.finished(work);
        self.progress.finished += 1;
        self.progress.latest_ns = self.progress.latest_ns.max(work.gpu.end_ns);
    }

    fn thread_ended(&mut self, thread: u32) {
        self.rhythms.thread_ended(thread);
        self.activity.thread_ended(thread, cuwhy_watch::now_ns());
    }

    fn unobserved(&mut self, from_ns: u64, to_ns: u64) {
        self.rhythms.unobserved(from_ns, to_ns);
        self.accounts.unobserved(to_ns);
    }

    fn process_ended(&mut self) {
        self.rhythms.process_ended();
        self.accounts.process_ended();
    }
}
