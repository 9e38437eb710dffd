//! Notices threads that have stopped outside CUDA, and surveys them.
//!
//! A standstill begins with a thread's last work for the GPU. The first survey comes half-way to
//! `--hang-after` and the second at it, so that a report can tell who has stayed in place. Later
//! ones come ever more seldom.

use super::Supervisor;
use crate::{Learner, Session};
use cuwhy_diagnose::has_cycle;
use cuwhy_recording::{MILLISECOND, SECOND};
use cuwhy_watch::{Followed, now_ns};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// After an interruption, the program's unwinding must not replace the evidence of its wait.
pub const UNWINDING_NS: u64 = 5 * SECOND;
/// The bounds of the time between two readings of the mutexes' owners, which take a millisecond.
const CYCLE_CHECK_NS: (u64, u64) = (100 * MILLISECOND, 5 * SECOND);
/// An idle server is surveyed this often in the end, which costs it next to nothing.
const MAX_INTERVAL_NS: u64 = 60 * SECOND;
/// A wait that has not shown by this survey shows only when a thread moves.
const SURVEYS_TO_SETTLE: u32 = 4;
/// A survey disturbs the threads that still work, so such a process is surveyed less often.
const MAX_PARTIAL_INTERVAL_NS: u64 = 10 * MAX_INTERVAL_NS;
/// A new cycle of mutexes is thus seen well before it is overdue.
const CYCLE_CHECKS_PER_HANG: u64 = 4;
/// The first two surveys are at least this part of `--hang-after` apart, so that a thread has time
/// to move.
const MIN_GAP_DIVISOR: u64 = 4;
/// A reported wait is surveyed again after this part of its length, so that its end is told soon.
const REPORTED_BACKOFF: u64 = 8;
/// Any other standstill is likely an idle program, and is surveyed again after this larger part.
const UNREPORTED_BACKOFF: u64 = 4;
/// Surveys take at most one part in this many of the supervisor's time.
const TIME_SHARE: u64 = 5;
/// Keeps the shift from overflowing. The interval has reached its limit by then.
const MAX_DOUBLINGS: u32 = 16;
/// A survey also serves the processes whose own is due within this part of `--hang-after`.
const SHARED_SURVEY_DIVISOR: u64 = 8;

#[derive(Clone, Copy, PartialEq)]
struct Standstill {
    since_ns: u64,
    /// Other threads of the process go on feeding the GPU.
    is_partial: bool,
}

/// What has been done about the standstill of one process, or of a job that has yet to call CUDA.
#[derive(Default)]
pub struct HostNotes {
    standstill: Option<Standstill>,
    surveys: u32,
    next_survey_ns: u64,
    /// How long the latest surveys took.
    took_ns: [u64; 3],
    /// Of where the threads were at the last report.
    places: u64,
    cycle_check_ns: u64,
    cycle_since_ns: Option<u64>,
    /// A thread that rests in every epoch is surveyed less and less often.
    partial_standstills: u32,
    next_partial_ns: u64,
}

impl HostNotes {
    fn find(&mut self, followed: &Followed<Learner>, hang_after_ns: u64) -> Option<Standstill> {
        let (now, activity) = (now_ns(), &followed.observer.activity);
        if now >= self.cycle_check_ns {
            self.cycle_check_ns = now
                + (hang_after_ns / CYCLE_CHECKS_PER_HANG).clamp(CYCLE_CHECK_NS.0, CYCLE_CHECK_NS.1);
            let since_ns = self
                .cycle_since_ns
                .unwrap_or(now.saturating_sub(hang_after_ns / super::EARLY_LOOK_DIVISOR));
            self.cycle_since_ns = has_cycle(&followed.blockers()).then_some(since_ns);
        }
        // Records that are still in the ring are no silence.
        let read_ns = followed.read_until_ns();
        let is_overdue =
            |since_ns: &u64| since_ns + hang_after_ns / super::EARLY_LOOK_DIVISOR <= read_ns;
        let fed_ns = activity.each_feeder().map(|feeder| feeder.last_ns).max();
        let whole = Some(fed_ns.unwrap_or(followed.last_call_ns())).filter(is_overdue);
        // Autograd's thread rests whenever the program does something else.
        let threads = (activity.each_feeder())
            .filter(|feeder| feeder.ended_ns.is_none() && is_overdue(&feeder.last_ns))
            .filter(|feeder| !followed.is_borrowed(feeder.site));
        let partial = threads.map(|feeder| feeder.last_ns).max();
        let standstill = |since_ns, is_partial| Standstill {
            since_ns,
            is_partial,
        };
        (whole.map(|since_ns| standstill(since_ns, false)))
            .or(self
                .cycle_since_ns
                .map(|since_ns| standstill(since_ns, false)))
            .or(partial.map(|since_ns| standstill(since_ns, true)))
    }

    /// Returns whether it is another one than before.
    fn follow(&mut self, standstill: Option<Standstill>) -> bool {
        if std::mem::replace(&mut self.standstill, standstill) == standstill {
            return false;
        }
        (self.surveys, self.next_survey_ns) = (0, 0);
        if standstill.is_some_and(|one| one.is_partial) {
            self.next_survey_ns = self.next_partial_ns;
        }
        true
    }

    fn is_due(&self) -> bool {
        self.standstill.is_some() && now_ns() >= self.next_survey_ns
    }

    /// Plans the next survey after one that began at `began_ns`.
    fn plan(&mut self, began_ns: u64, hang_after_ns: u64, is_reported: bool) {
        let Some(Standstill {
            since_ns,
            is_partial,
        }) = self.standstill
        else {
            return;
        };
        self.surveys += 1;
        let (lasted_ns, half_ns) = (
            began_ns.saturating_sub(since_ns),
            hang_after_ns / super::EARLY_LOOK_DIVISOR,
        );
        let min_gap_ns = match self.surveys {
            1 => hang_after_ns / MIN_GAP_DIVISOR,
            _ => 0,
        };
        // One survey is due at `--hang-after`, even if one shared with another process came just before.
        let countdown_ns = hang_after_ns.saturating_sub(lasted_ns).max(min_gap_ns);
        let interval_ns = match () {
            () if countdown_ns > 0 => countdown_ns,
            () if is_reported => {
                (lasted_ns / REPORTED_BACKOFF).clamp(half_ns.min(SECOND), MAX_INTERVAL_NS)
            }
            () if self.surveys < SURVEYS_TO_SETTLE || self.cycle_since_ns.is_some() => half_ns,
            () if is_partial => lasted_ns.min(MAX_PARTIAL_INTERVAL_NS),
            () => (lasted_ns / UNREPORTED_BACKOFF)
                .min(MAX_INTERVAL_NS)
                .max(half_ns),
        };
        // A survey that meets a new library is slow once, so go by the quickest of the latest.
        self.took_ns.rotate_left(1);
        self.took_ns[0] = now_ns() - began_ns;
        let usual_ns = self.took_ns.into_iter().min().unwrap_or(0);
        self.next_survey_ns = began_ns + interval_ns.max(TIME_SHARE * usual_ns);
        if is_partial && self.surveys == 2 {
            self.partial_standstills += 1;
            let rest_ns = half_ns.saturating_mul(1 << self.partial_standstills.min(MAX_DOUBLINGS));
            self.next_partial_ns = began_ns + rest_ns.min(MAX_PARTIAL_INTERVAL_NS);
        }
    }

    /// Whether the latest survey may change the report.
    fn is_news(&mut self, places: u64) -> bool {
        let has_moved = std::mem::replace(&mut self.places, places) != places;
        self.surveys > 1
            && (has_moved || self.surveys <= SURVEYS_TO_SETTLE || self.surveys.is_power_of_two())
    }
}

/// A hash of where the surveyed threads sleep.
fn places(session: &Session) -> u64 {
    let followed = session.processes.iter().filter_map(Followed::latest_survey);
    let surveys = followed.chain(
        session
            .unrecorded()
            .filter_map(|one| one.host.surveys.last()),
    );
    let places = surveys.map(|survey| {
        let threads = survey.look.threads.iter();
        let fed = threads.filter(|one| {
            survey
                .feeders
                .iter()
                .any(|feeder| feeder.thread == one.thread)
        });
        let told = survey.look.threads.first().into_iter().chain(fed);
        let sites = told.map(|one| (one.thread, (!one.on_cpu).then_some(one.site)));
        (
            Vec::from_iter(sites),
            survey.dead_children.len(),
            survey.look.threads.len(),
        )
    });
    BuildHasherDefault::<DefaultHasher>::default().hash_one(Vec::from_iter(places))
}

pub fn survey(session: &mut Session, pids: &[u32], with_ranks: bool) {
    let spacing_ns = session.with_run(|run| run.settings.hang_after_ns) / super::EARLY_LOOK_DIVISOR;
    session.survey(pids, with_ranks, spacing_ns, |learner| {
        learner.activity.feeders()
    });
}

/// The processes that stand still at one tick.
#[derive(Default)]
struct Overdue {
    /// Serial numbers and pids.
    processes: Vec<(u64, u32)>,
    /// One of them is a rank, or the job has yet to call CUDA.
    with_ranks: bool,
    /// The survey of one of them is due.
    is_due: bool,
}

impl Supervisor {
    pub(super) fn watch_for_host_waits(&mut self, session: &mut Session) {
        let now = now_ns();
        if now < self.unwinding_until_ns {
            return;
        }
        let overdue = self.follow_standstills(session, now);
        if overdue.processes.is_empty() && !overdue.with_ranks {
            session.forget_surveys();
        } else if overdue.is_due {
            self.survey_overdue(session, &overdue, now);
        }
    }

    fn follow_standstills(&mut self, session: &mut Session, now: u64) -> Overdue {
        let hang_after_ns = self.settings.hang_after_ns;
        let (mut overdue, mut has_changed, mut has_ranks) = (Overdue::default(), false, false);
        for followed in session.processes.iter_mut().filter(|one| one.is_running()) {
            let notes = &mut self.notes.entry(followed.serial).or_default().host;
            let had_cycle = notes.cycle_since_ns.is_some();
            let standstill = notes.find(followed, hang_after_ns);
            if notes.follow(standstill) {
                has_changed = true;
                // A wait that has been reported keeps its history while other threads come and go.
                if !self.has_hang {
                    followed.forget_surveys();
                }
            } else if notes.cycle_since_ns.is_some() && !had_cycle {
                // A deadlock in an idle process may be much younger than its standstill.
                (notes.surveys, notes.next_survey_ns) = (
                    notes.surveys.min(1),
                    notes
                        .next_survey_ns
                        .min(now + hang_after_ns / super::EARLY_LOOK_DIVISOR),
                );
            }
            has_ranks |= followed.has_rank();
            if standstill.is_some() {
                overdue.processes.push((followed.serial, followed.pid()));
                overdue.with_ranks |= followed.has_rank();
                overdue.is_due |= notes.is_due();
            }
        }
        // Ranks may wait for each other before any of them has called CUDA.
        let since_ns = session.with_run(|run| run.started_ns);
        let is_unstarted = !has_ranks
            && session
                .processes
                .iter()
                .all(|one| one.observer.activity.each_feeder().next().is_none())
            && since_ns + hang_after_ns / super::EARLY_LOOK_DIVISOR <= now;
        let unstarted = is_unstarted.then_some(Standstill {
            since_ns,
            is_partial: false,
        });
        has_changed |= self.unstarted.follow(unstarted);
        if has_changed && self.has_hang {
            self.report_within(0);
        }
        overdue.with_ranks |= is_unstarted;
        overdue.is_due |= self.unstarted.is_due();
        overdue
    }

    fn survey_overdue(&mut self, session: &mut Session, overdue: &Overdue, now: u64) {
        let (hang_after_ns, with_ranks) = (self.settings.hang_after_ns, overdue.with_ranks);
        let overdue = &overdue.processes;
        let is_stopped = |one: &Followed<Learner>| {
            overdue.contains(&(one.serial, one.pid()))
                && (one.is_stopped() || one.is_checkpointed())
        };
        if session.processes.iter().any(is_stopped) {
            return session.note_stopped(now - super::IDLE_TICK_NS, now_ns());
        }
        let pids = Vec::from_iter(overdue.iter().map(|&(_, pid)| pid));
        session
            .processes
            .iter_mut()
            .filter(|one| pids.contains(&one.pid()))
            .for_each(Followed::check_for_exec);
        survey(session, &pids, with_ranks);
        let (places, mut is_news) = (places(session), false);
        let has_surveyed = !pids.is_empty() || session.unrecorded().next().is_some();
        let notes = self
            .notes
            .iter_mut()
            .filter(|(serial, _)| overdue.iter().any(|one| one.0 == **serial));
        for notes in notes
            .map(|(_, notes)| &mut notes.host)
            .chain([&mut self.unstarted])
        {
            if notes.standstill.is_some()
                && now
                    >= notes
                        .next_survey_ns
                        .saturating_sub(hang_after_ns / SHARED_SURVEY_DIVISOR)
            {
                notes.plan(now, hang_after_ns, self.has_hang);
                is_news |= notes.is_news(places) && has_surveyed;
            }
        }
        if is_news {
            self.look_at_cycles(session);
            self.report_within(0);
        }
    }

    /// A deadlock is worth the whole stacks of its sleepers.
    fn look_at_cycles(&mut self, session: &mut Session) {
        for followed in &mut session.processes {
            let notes = self.notes.get(&followed.serial).map(|notes| &notes.host);
            if notes.is_some_and(|notes| notes.cycle_since_ns.is_some()) && !self.has_hang {
                followed.look(true);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_survey_that_comes_early_does_not_put_off_the_one_at_hang_after() {
        let (since_ns, hang_after_ns, mut notes) = (1000, 8000, HostNotes::default());
        notes.follow(Some(Standstill {
            since_ns,
            is_partial: false,
        }));
        for lasted_ns in [4000, 7500] {
            notes.plan(since_ns + lasted_ns, hang_after_ns, false);
            assert_eq!(notes.next_survey_ns, since_ns + hang_after_ns);
        }
    }
}
