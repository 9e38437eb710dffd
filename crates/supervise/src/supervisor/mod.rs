//! Decides when to look, sample and report while the program runs.

mod hangs;
pub(crate) mod host_waits;
mod idle;
mod kill;
mod peers;
mod runaways;
mod stalls;

use crate::{Learner, Reporter, Session};
use cuwhy_diagnose::{Diagnosis, Finding, is_hang};
use cuwhy_recording::{MILLISECOND, SECOND, Settings};
use cuwhy_watch::now_ns;
use host_waits::HostNotes;
use peers::PeerNotes;
use std::collections::HashMap;

/// The rings are read this often while calls come, so that they do not fill.
const BUSY_TICK_NS: u64 = 20 * MILLISECOND;
/// An idle program is polled less often, to save CPU time.
const IDLE_TICK_NS: u64 = 100 * MILLISECOND;
/// Lets an error surface, be retried or end the program before it is judged.
const SETTLE_NS: u64 = 300 * MILLISECOND;
/// A wait is first looked at half-way to `--hang-after`, so that a second look can confirm it.
const EARLY_LOOK_DIVISOR: u64 = 2;
/// The fast tick goes on for this long after the last record, since calls come in bursts.
const STAYS_BUSY_NS: u64 = 2 * SECOND;
/// Listing a GPU's processes locks the whole driver, so it is done no more often than this.
const CENSUS_EVERY_NS: u64 = 5 * SECOND;
/// Each report judges all failures anew, so it waits one more [`SETTLE_NS`] for every so many.
const TROUBLES_PER_DELAY: u64 = 8;
/// A new failure is still reported within half a minute.
const MAX_DELAYS: u64 = 100;
/// At the end, NVML's thread gets this long to deliver a reading or an Xid that is under way.
const LAST_READING_MS: u64 = 50;
/// It gets longer for a census that has only just been asked for.
const LAST_CENSUS_MS: u64 = 150;

/// What has been done about one process.
#[derive(Default)]
struct Notes {
    examine_ns: u64,
    is_prepared: bool,
    is_suspect: bool,
    /// The start of the hang that has been reported.
    hang: Option<u64>,
    troubles: usize,
    host: HostNotes,
    idle: idle::IdleNotes,
    narrowing_check_ns: u64,
    has_watched_returns: bool,
    peers: PeerNotes,
}

struct Supervisor {
    settings: Settings,
    /// Other runs follow other ranks, and may write their recordings beside ours.
    shares_folder: bool,
    silence: PeerNotes,
    unstarted: HostNotes,
    /// The latest report has a hang.
    has_hang: bool,
    unwinding_until_ns: u64,
    notes: HashMap<u64, Notes>,
    report_ns: Option<u64>,
    census_ns: u64,
    is_urgent: bool,
}

/// What to do about a hang, once it has been reported.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnHang {
    Report,
    Kill,
}

/// Follows the program to its end. `on_tick` gets the findings of the latest report.
pub fn supervise(
    session: &mut Session,
    reporter: &mut Reporter,
    on_hang: OnHang,
    mut on_tick: impl FnMut(&mut Session, &[Finding]),
) {
    let mut supervisor = Supervisor {
        settings: session.with_run(|run| run.settings.clone()),
        shares_folder: false,
        silence: PeerNotes::default(),
        unstarted: HostNotes::default(),
        has_hang: false,
        unwinding_until_ns: 0,
        notes: HashMap::new(),
        report_ns: None,
        census_ns: 0,
        is_urgent: false,
    };
    let (mut active_ns, mut tick_ns) = (0, BUSY_TICK_NS);
    let mut findings = Diagnosis::default();
    reporter.begin(session);
    loop {
        if session.advance(tick_ns, |session| supervisor.before_interruption(session)) {
            active_ns = now_ns();
        }
        if session.ending().is_some() {
            return supervisor.wind_up(session);
        }
        supervisor.is_urgent = false;
        supervisor.shares_folder = session.has_peers_elsewhere();
        supervisor.watch_for_host_waits(session);
        for index in 0..session.processes.len() {
            if reporter.keeps_always() {
                supervisor.watch_for_idling(session, index);
            }
            supervisor.watch_for_stalls(session, index);
            supervisor.watch_for_hangs(session, index);
            supervisor.watch_for_runaways(session, index);
            supervisor.watch_for_errors(session, index);
            supervisor.watch_for_peers(session, index);
            session.processes[index]
                .tidy(&mut session.symbolizer, Learner::add_evidence_and_totals);
        }
        supervisor.watch_for_silence(session);
        if session.gpus.take_crowded() {
            supervisor.request_census(session);
        }
        supervisor.notes.retain(|serial, _| {
            session
                .processes
                .iter()
                .any(|followed| followed.serial == *serial)
        });
        if supervisor
            .report_ns
            .take_if(|due_ns| *due_ns <= now_ns())
            .is_some()
        {
            findings = reporter.report(session, supervisor.shares_folder);
            supervisor.has_hang = findings.iter().any(|finding| is_hang(&finding.code));
            let is_stuck = (findings.with_details()).any(|(_, details)| details.warrants_kill);
            if on_hang == OnHang::Kill && is_stuck {
                return kill::dump_and_kill(session, reporter, &findings);
            }
            supervisor.report_ns = reporter.next_due_ns();
        }
        on_tick(session, &findings);
        reporter.save_progress(session, &findings);
        let is_busy = now_ns() < active_ns + STAYS_BUSY_NS;
        let has_work = session
            .processes
            .iter()
            .any(|followed| followed.is_running() && followed.has_unfinished_work());
        session
            .gpus
            .set_pace(is_busy || has_work, supervisor.is_urgent);
        tick_ns = if is_busy || supervisor.is_urgent {
            // A steady tick would sample a loop of the same period at one point only.
            fastrand::u64(BUSY_TICK_NS / 3 * 2..=BUSY_TICK_NS)
        } else {
            IDLE_TICK_NS
        };
    }
}

impl Supervisor {
    fn report_within(&mut self, delay_ns: u64) {
        self.report_ns = Some(self.report_ns.unwrap_or(u64::MAX).min(now_ns() + delay_ns));
    }

    fn request_census(&mut self, session: &Session) {
        if now_ns() > self.census_ns + CENSUS_EVERY_NS {
            self.census_ns = now_ns();
            session.gpus.request_census();
        }
    }

    fn watch_for_errors(&mut self, session: &Session, index: usize) {
        let followed = &session.processes[index];
        let troubles = &mut self.notes.entry(followed.serial).or_default().troubles;
        if std::mem::replace(troubles, followed.troubles()) != followed.troubles() {
            // A program that fails in ever new places is looked at less and less often.
            self.report_within(
                SETTLE_NS * (followed.troubles() as u64 / TROUBLES_PER_DELAY).clamp(1, MAX_DELAYS),
            );
            if followed.ran_out_of_memory() {
                self.request_census(session);
            }
        }
    }

    /// Waits briefly for the last readings of NVML and the canary, where a finding may need them.
    fn wind_up(&mut self, session: &mut Session) {
        session.finish();
        let lacks_census = self.census_ns == 0
            && session
                .processes
                .iter()
                .any(|followed| followed.ran_out_of_memory());
        if lacks_census {
            self.request_census(session);
        }
        if self.census_ns + SETTLE_NS > now_ns()
            || session
                .processes
                .iter()
                .any(|followed| followed.has_faulted())
        {
            std::thread::sleep(std::time::Duration::from_millis(if lacks_census {
                LAST_CENSUS_MS
            } else {
                LAST_READING_MS
            }));
            session.finish();
        }
    }
}
