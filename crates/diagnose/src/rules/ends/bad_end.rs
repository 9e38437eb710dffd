//! What is known of one process's end, if nobody asked for it and it was no success.

use crate::Scene;
use crate::blame::{Stack, base_name};
use crate::frameworks::Role;
use crate::model::signals::{ASKED_TO_END, NOTICE_LAG_NS, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use crate::waits::ranks::deaths::ending;
use cuwhy_recording::{Ending, FailedChild, FatalSignal, Moment, SECOND, UncaughtException};

/// Slurm and Kubernetes kill a job 30 s after they have asked it to end.
const GRACE_NS: u64 = 60 * SECOND;
/// A loader notices a dead worker within its timeout of 5 s, and then waits as long for the others.
const CHILD_NS: u64 = 15 * SECOND;

pub struct BadEnd<'a> {
    pub scene: Scene<'a>,
    pub how: Ending,
    /// When the trouble first showed.
    pub at_ns: u64,
}

impl<'a> BadEnd<'a> {
    pub fn of(scene: Scene<'a>) -> Option<BadEnd<'a>> {
        let (run, process, last) = (scene.run, scene.process, &scene.process.end);
        let is_user = process.counts.calls > 0 && !process.forked_after_init;
        let ended_ns = process.ended_ns.filter(|_| is_user)?;
        let told = (last
            .signal
            .as_ref()
            .map(|signal| Ending::Signaled(signal.number)))
        .or(last.exit.as_ref().map(|exit| Ending::Exited(exit.status)));
        let of_run = run.ending.filter(|_| run.pid == process.pid);
        // Some kernels show another parent's child as having succeeded, however it ended.
        let seen = ending(scene).filter(|&how| how != Ending::Exited(0));
        let how = of_run.or(seen).or(told)?;
        let near = ended_ns.saturating_sub(GRACE_NS)..ended_ns.saturating_add(NOTICE_LAG_NS);
        let is_bad = match how {
            Ending::Exited(status) => status != 0,
            Ending::Signaled(signal) => !ASKED_TO_END.contains(&signal),
            Ending::KilledOnHang => false,
        };
        let was_asked = run
            .interrupted_ns
            .is_some_and(|at_ns| near.contains(&at_ns));
        let mut end = BadEnd {
            scene,
            how,
            at_ns: ended_ns,
        };
        end.at_ns = end.moment().map_or(ended_ns, |moment| moment.at_ns);
        (is_bad && !was_asked).then_some(end)
    }

    pub fn is_the_program(&self) -> bool {
        self.scene.run.pid == self.scene.process.pid
    }

    pub fn name(&self) -> String {
        let process = self.scene.process;
        match self.is_the_program() {
            true => "the program".into(),
            false => format!(
                "process {} ({})",
                process.pid,
                base_name(&process.executable)
            ),
        }
    }

    pub fn signal(&self) -> Option<&'a FatalSignal> {
        let signal = self.scene.process.end.signal.as_ref();
        signal.filter(|signal| self.how == Ending::Signaled(signal.number))
    }

    /// Python exits with status 1 after one, unless it is interactive or crashes on its way out.
    pub fn exception(&self) -> Option<&'a UncaughtException> {
        let exception = self.scene.process.end.exception.as_ref();
        exception.filter(|_| matches!(self.how, Ending::Exited(1) | Ending::Signaled(_)))
    }

    /// The first in the chain of exception, exit and signal.
    pub fn moment(&self) -> Option<Moment> {
        let last = &self.scene.process.end;
        let is_stale = last.exception.is_some() && self.exception().is_none();
        last.moments().nth(is_stale.into())
    }

    /// Where it stood then, if that was in code of anybody's.
    pub fn stack(&self) -> Option<Stack<'a>> {
        let stack = Stack::since_fork(self.scene.process, self.moment()?.site);
        (stack.blamed().is_some() && !stack.calls(Role::EndsChild)).then_some(stack)
    }

    /// Unlike an abort, this is no way to report an error.
    pub fn is_at_bad_instruction(&self) -> bool {
        matches!(
            self.how,
            Ending::Signaled(SIGSEGV | SIGBUS | SIGILL | SIGFPE)
        ) && self.signal().is_none_or(|signal| !signal.is_from_outside)
    }

    /// Those that it found to have failed just before, or on its way out, and that nobody had asked to end.
    pub fn failed_children(&self) -> impl Iterator<Item = &'a FailedChild> {
        let children = self.scene.process.end.children.iter();
        children.filter(|child| {
            let was_asked = matches!(child.ending, Some(Ending::Signaled(signal)) if ASKED_TO_END.contains(&signal));
            !was_asked && self.at_ns.saturating_sub(child.at_ns) < CHILD_NS
        })
    }
}
