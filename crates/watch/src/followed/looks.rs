//! Takes the stacks of a followed process, and the positions of its replays.

use super::Followed;
use super::children::Children;
use crate::ledger::Observer;
use crate::survey::{self, Surveyor};
use crate::{now_ns, symbols};
use cuwhy_recording::{Blocker, Feeder, HostSurvey, InputWait, Look, Resource};
use cuwhy_stacks::{Disturbance, Relatives, ReturnDetector, Snapshot, Thread};
use std::thread::JoinHandle;

/// A server has a thread or two that listen, and one for each idle connection.
const MAX_INPUT_WAITS: usize = 32;

/// What is kept from one look at a process to the next.
#[derive(Default)]
pub(super) struct Looker {
    surveyor: Option<Surveyor>,
    pub(super) children: Children,
    /// The evidence's look has interrupted sleepers, and so has their whole stacks.
    is_thorough: bool,
    /// A thread's stack, and the watch for its calls to return.
    return_watch: Option<(Thread, JoinHandle<Option<usize>>)>,
}

impl<O: Observer> Followed<O> {
    pub(crate) fn look_at_replays(&mut self) {
        if let Some(feed) = &self.feed {
            feed.read_replays(&mut self.ledger.process.replay_positions, now_ns());
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.is_running() && cuwhy_stacks::is_stopped(self.pid())
    }

    /// Which threads wait for which, as far as that is proven. It stops none.
    pub fn blockers(&self) -> Vec<(u32, Blocker)> {
        let found = cuwhy_stacks::blockers(self.pid());
        found
            .into_iter()
            .map(|(thread, blocker)| (thread, symbols::to_blocker(blocker)))
            .collect()
    }

    pub fn last_look_ns(&self) -> u64 {
        let look = self.ledger.process.look.as_ref();
        look.map_or(0, |look| look.at_ns)
    }

    /// Takes all threads' stacks into the evidence. Only a hang is worth interrupting sleepers.
    pub fn look(&mut self, hanging: bool) {
        let how = if hanging {
            Disturbance::Brief
        } else {
            Disturbance::None
        };
        let look = self.stacks(|surveyor| surveyor.threads(how));
        if !look.threads.is_empty() {
            (self.ledger.process.look, self.looker.is_thorough) = (Some(look), hanging);
        }
    }

    pub fn sample(&mut self, threads: &[u32]) -> Look {
        self.stacks(|surveyor| surveyor.inspector.some_threads(threads, Disturbance::None))
    }

    /// Makes sure that there is a surveyor, unless the process can't be looked at.
    fn prepare(&mut self) -> Option<()> {
        let pid = self.pid();
        self.is_running().then_some(())?;
        if self.ledger.own_pid != pid {
            self.missing = vec!["threads' stacks: the process is in another PID namespace".into()];
            return None;
        }
        self.looker
            .surveyor
            .get_or_insert_with(|| Surveyor::new(pid));
        Some(())
    }

    fn stacks(&mut self, take: impl FnOnce(&mut Surveyor) -> Snapshot) -> Look {
        let at_ns = now_ns();
        let Some(snapshot) = self.prepare().and(self.looker.surveyor.as_mut()).map(take) else {
            return Look::default();
        };
        if !self.has_exited() {
            self.missing = snapshot.missing;
        }
        let stack = |thread| symbols::thread_stack(thread, &mut self.ledger.definitions);
        Look {
            at_ns,
            threads: snapshot.threads.iter().map(stack).collect(),
        }
    }

    /// `keeps_look` leaves the evidence's look alone, if that is from after the last call.
    pub(crate) fn survey(
        &mut self,
        relatives: &Relatives,
        feeders: Vec<Feeder>,
        spacing_ns: u64,
        keeps_look: bool,
    ) -> Option<&HostSurvey> {
        let surveyor = self.prepare().and(self.looker.surveyor.as_mut())?;
        let (mut survey, missing) = surveyor.take(&mut self.ledger.definitions, relatives);
        (!survey.look.threads.is_empty() && !self.has_exited()).then_some(())?;
        survey.feeders = feeders;
        let is_fresh = self.last_look_ns() > self.last_call_ns();
        let process = &mut self.ledger.process;
        let places = |look: &Look| {
            let threads = look.threads.iter();
            Vec::from_iter(threads.map(|one| (one.thread, one.blocker)))
        };
        let is_same = process.look.as_ref().map(places) == Some(places(&survey.look));
        if !(is_fresh && (keeps_look || (self.looker.is_thorough && is_same))) {
            (process.look, self.looker.is_thorough) = (Some(survey.look.clone()), false);
            self.missing = missing;
        }
        survey::keep(process, survey, relatives, spacing_ns);
        process.host.surveys.last()
    }

    /// How many it has.
    pub fn surveys(&self) -> usize {
        self.ledger.process.host.surveys.len()
    }

    pub fn latest_survey(&self) -> Option<&HostSurvey> {
        self.ledger.process.host.surveys.last()
    }

    pub fn forget_surveys(&mut self) {
        if self.is_running() {
            self.ledger.process.host.surveys.clear();
        }
    }

    /// Notes the threads that wait for a client or a user, while a loop stands still.
    pub fn note_input_waits(&mut self) {
        let relatives = Relatives::new(vec![self.pid()]);
        let surveyor = self.prepare().and(self.looker.surveyor.as_mut());
        let sleeps = surveyor.map_or(Vec::new(), |one| one.sleeps.read(&relatives));
        let serving = sleeps.iter().filter(|sleep| match sleep.on {
            // Only standard input is known to come from outside without a look at the relatives.
            Resource::PipeData => sleep.is_standard_input,
            resource => matches!(resource, Resource::Input | Resource::Events),
        });
        let threads = Vec::from_iter(serving.map(|sleep| sleep.thread).take(MAX_INPUT_WAITS));
        let look = self.sample(&threads);
        let all = &mut self.ledger.process.host.input_waits;
        for thread in look.threads {
            let is_same =
                |old: &mut InputWait| (old.thread, old.site) == (thread.thread, thread.site);
            let old = all.extract_if(.., is_same).next();
            let mut wait = old.unwrap_or_default();
            (wait.thread, wait.site, wait.to_ns) = (thread.thread, thread.site, look.at_ns);
            wait.from_ns = old.map_or(look.at_ns, |old| old.from_ns);
            all.push(wait);
        }
        all.drain(..all.len().saturating_sub(MAX_INPUT_WAITS));
    }

    /// Whether a call from this site was made for a thread that is in `backward`.
    pub fn is_borrowed(&self, site: u64) -> bool {
        let site = self.ledger.definitions.sites.get(&site);
        site.is_some_and(|site| site.borrowed > 0)
    }

    /// Begins to watch, on a thread of ours, whether the thread that made a call returns to Python.
    /// For a thread that runs no Python, the main thread is watched.
    pub fn watch_returns(&mut self, thread: u32, span_ns: u64) {
        let threads = [thread, self.pid()];
        let surveyor = self.prepare().and(self.looker.surveyor.as_mut());
        let seen = surveyor.map(|one| one.inspector.some_threads(&threads, Disturbance::None));
        let seen = seen.into_iter().flat_map(|snapshot| snapshot.threads);
        let Some(thread) = seen
            .filter(|one| !one.python.is_empty())
            .min_by_key(|one| one.tid != thread)
        else {
            return;
        };
        let (mut detector, until_ns) = (ReturnDetector::new(&thread), now_ns() + span_ns);
        let watch = std::thread::Builder::new().spawn(move || {
            while now_ns() < until_ns && detector.unreturned().is_some() {
                detector.read();
            }
            detector.unreturned()
        });
        self.looker.return_watch = watch.ok().map(|watch| (thread, watch));
    }

    pub fn is_watching_returns(&self) -> bool {
        let watch = self.looker.return_watch.as_ref();
        watch.is_some_and(|(_, watch)| !watch.is_finished())
    }

    /// The site of the calls that the watched thread never left.
    pub fn take_unreturned(&mut self) -> Option<u64> {
        let (thread, watch) = self.looker.return_watch.take()?;
        let innermost = watch.join().ok()??;
        Some((self.ledger.definitions).add_stack(&thread.native[innermost..], &thread.python))
    }
}
