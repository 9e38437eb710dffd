//! The witness in the program's group.

use super::link::{self, Link, Message, Subject};
use super::outer::{Outer, State};
use super::terminal::{Side, Terminal};
use crate::now_ns;
use crate::program::family;
use crate::program::role::Role;
use crate::program::signals::{self, Signal, Signals};
use cuwhy_recording::MILLISECOND;
use rustix::process::{Pid, setpgid, setsid};
use std::time::Duration;

/// Job managers signal a job's processes one after another.
const PATIENCE: Duration = Duration::from_millis(15);
/// How long after us the supervisor may get the same signal.
const SAME_SIGNAL_NS: u64 = 100 * MILLISECOND;
const MAX_SIGHTINGS: usize = 1024;
/// For what sends no signal: a shell's `fg`, the program's resuming, and its group's end.
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// One signal, and the groups that it has reached.
struct Sighting {
    signal: Signal,
    at_ns: u64,
    /// `None` once both groups have it.
    lacking: Option<Side>,
}

impl Sighting {
    /// Whether its sender may be going through all processes. Those reach us before our child,
    /// except for some that end a job from its leaves up.
    fn may_yet_spread(&self) -> bool {
        match self.lacking.filter(|_| !self.signal.is_from_kernel()) {
            Some(Side::Outer) => true,
            Some(Side::Inner) => self.signal.number == libc::SIGTERM,
            None => false,
        }
    }

    fn is(&self, signal: Signal) -> bool {
        (self.signal.number, self.signal.sender) == (signal.number, signal.sender)
    }
}

struct Inner {
    /// The supervisor's and the program's ids, which are also their groups' if those are apart.
    supervisor: u32,
    program: u32,
    /// `None` once the supervisor has gone.
    link: Option<Link>,
    signals: Signals,
    outer: Option<Outer>,
    terminal: Option<Terminal>,
    sightings: Vec<Sighting>,
    /// Whether the outer group's `SIGSTOP` has been repeated.
    is_held: bool,
    supervisor_is_stopped: bool,
}

pub fn serve(link: Link, supervisor: u32, is_apart: bool) {
    let outer = is_apart.then(Outer::start).and_then(Result::ok);
    let Ok(signals) = Signals::catch() else {
        return;
    };
    let introduction = loop {
        match link.receive(Duration::from_secs(60)) {
            Ok(Some(message)) => break message,
            Ok(None) => {}
            Err(_) => return,
        }
    };
    if introduction.subject != Subject::Program {
        return;
    }
    // A witness that was stopped with the program's group must still see the job killed.
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::CONT)).ok();
    let mut inner = Inner {
        supervisor,
        program: introduction.value as u32,
        link: Some(link),
        signals,
        outer,
        terminal: None,
        sightings: Vec::new(),
        is_held: false,
        supervisor_is_stopped: false,
    };
    if is_apart {
        if !inner.join_program() {
            // The program has a session of its own.
            setsid().ok();
        }
        inner.terminal = Terminal::open([inner.program, supervisor]);
        inner.terminal.iter_mut().for_each(Terminal::follow_shell);
    }
    // These came before there was a program to get them.
    while inner.signals.next().is_some() {}
    inner.answer(introduction, true);
    inner.serve();
    inner.linger();
}

impl Inner {
    fn serve(&mut self) {
        while let Some(link) = &self.link {
            let message = link.receive(Duration::ZERO);
            self.attend();
            match message {
                Ok(Some(message)) => self.obey(message),
                Ok(None) => self.sleep(self.terminal.is_some() || self.supervisor_is_stopped),
                Err(_) => self.link = None,
            }
        }
    }

    /// What the program leaves behind in its group still belongs to the job.
    fn linger(&mut self) {
        self.terminal = None;
        leave_group();
        let mut member = None;
        while self.outer.is_some() {
            member = self.find_member(member);
            if member.is_none() {
                return;
            }
            self.sleep(true);
            self.attend();
        }
    }

    fn sleep(&self, is_short: bool) {
        let outer = self.outer.iter().map(|outer| &outer.link);
        let links = self.link.iter().chain(outer).map(Link::descriptor);
        let sources = links.chain([self.signals.descriptor()]);
        link::wait_for(sources, is_short.then_some(LOOK_EVERY));
    }

    fn answer(&self, question: Message, yes: bool) {
        self.link.iter().for_each(|link| link.answer(question, yes));
    }

    fn obey(&mut self, message: Message) {
        match message.subject {
            Subject::Signal => {
                let is_seen = self.claim(message.signal, message.value);
                self.answer(message, is_seen);
            }
            Subject::Stopping => self.supervisor_is_stopped = true,
            Subject::Continued => self.supervisor_is_stopped = false,
            Subject::Leaving => {
                // The end of a session hangs up on the foreground, which must be the program's group.
                let ends_session = Role::of(self.supervisor) == Role::SessionLeader;
                if let Some(mut terminal) = self.terminal.take().filter(|_| !ends_session) {
                    terminal.give_to(Side::Outer);
                }
                leave_group();
                if self.outer.is_some() && self.find_member(None).is_none() {
                    self.outer = None;
                }
                self.answer(message, self.outer.is_some());
                self.link = None;
            }
            Subject::CatchUp | Subject::Program | Subject::Answer => self.answer(message, true),
        }
    }

    /// Whether we have seen a signal that the supervisor got. It has read all up to `read_ns`.
    fn claim(&mut self, signal: Signal, read_ns: u64) -> bool {
        (self.sightings).retain(|sighting| sighting.at_ns + SAME_SIGNAL_NS > read_ns);
        if !self.sightings.iter().any(|sighting| sighting.is(signal)) {
            std::thread::sleep(PATIENCE);
            self.attend();
        }
        let found = self.sightings.iter().position(|seen| seen.is(signal));
        found.map(|index| self.sightings.remove(index)).is_some()
    }

    fn attend(&mut self) {
        self.gather();
        if self.sightings.iter().any(Sighting::may_yet_spread) {
            std::thread::sleep(PATIENCE);
            self.gather();
        }
        self.terminal.iter_mut().for_each(Terminal::follow_shell);
        for index in 0..self.sightings.len() {
            if let Some(lacking) = self.sightings[index].lacking.take() {
                self.repeat(self.sightings[index].signal, lacking);
            }
        }
        let excess = self.sightings.len().saturating_sub(MAX_SIGHTINGS);
        self.sightings.drain(..excess);
        self.follow_outer();
        if self.supervisor_is_stopped
            && self.link.is_some()
            && family::is_seen_not_stopped(self.program)
        {
            signals::send(libc::SIGCONT, self.supervisor);
        }
    }

    fn gather(&mut self) {
        let outer = self.outer.iter().flat_map(Outer::signals);
        let outer = outer.map(|signal| (signal, Side::Outer));
        let inner = std::iter::from_fn(|| Some((self.signals.next()?, Side::Inner)));
        for (signal, side) in outer.chain(inner) {
            if side == Side::Outer && signal.number == libc::SIGCONT {
                self.is_held = false;
            }
            if [self.supervisor, std::process::id()].contains(&signal.sender) {
                continue;
            }
            let is_twin = |seen: &&mut Sighting| seen.is(signal) && seen.lacking == Some(side);
            match self.sightings.iter_mut().find(is_twin) {
                Some(twin) => twin.lacking = None,
                None => self.sightings.push(Sighting {
                    signal,
                    at_ns: now_ns(),
                    lacking: self.outer.is_some().then_some(side.other()),
                }),
            }
        }
    }

    fn repeat(&mut self, signal: Signal, lacking: Side) {
        let side = lacking.other();
        let gets_terminal = signal.asks_for_terminal()
            && (self.terminal.as_mut()).is_some_and(|terminal| terminal.give_to(side));
        match gets_terminal {
            true => self.send(libc::SIGCONT, side),
            false => self.send(signal.number, lacking),
        }
    }

    /// Repeats the two signals that the outer witness can't report.
    fn follow_outer(&mut self) {
        match self.outer.as_ref().map(Outer::state) {
            Some(State::Stopped) if !self.is_held => {
                self.is_held = true;
                self.send(libc::SIGSTOP, Side::Inner);
            }
            Some(State::Killed) => {
                // It was the whole group only if the supervisor has died too.
                let is_gone = |link: &Link| loop {
                    match link.receive(Duration::from_secs(1)) {
                        Ok(Some(_)) => {}
                        other => break other.is_err(),
                    }
                };
                if self.link.as_ref().is_none_or(is_gone) {
                    self.send(libc::SIGKILL, Side::Inner);
                }
                self.outer = None;
            }
            Some(State::Ended) => self.outer = None,
            _ => {}
        }
    }

    fn send(&self, signal: i32, side: Side) {
        if side == Side::Outer {
            return signals::send_to_group(signal, self.supervisor);
        }
        let would_end_us = matches!(signal, libc::SIGKILL | libc::SIGSTOP);
        if would_end_us {
            leave_group();
        }
        signals::send_to_group(signal, self.program);
        if would_end_us && self.link.is_some() {
            self.join_program();
        }
    }

    fn join_program(&self) -> bool {
        setpgid(None, Pid::from_raw(self.program as i32)).is_ok()
    }

    /// A living member of the program's group. `known` is tried first.
    fn find_member(&self, known: Option<i32>) -> Option<i32> {
        rustix::process::test_kill_process_group(Pid::from_raw(self.program as i32)?).ok()?;
        let rest = std::iter::once_with(family::everybody).flatten();
        let mut candidates = known.and_then(family::stat).into_iter().chain(rest);
        let member =
            candidates.find(|one| one.pgrp as u32 == self.program && family::is_alive(one));
        Some(member?.pid)
    }
}

fn leave_group() {
    Role::GroupLeader.assume();
}
