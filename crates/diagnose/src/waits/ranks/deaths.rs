//! Which rank ended first, without a common clock.

use super::job::Job;
use super::nccl_waits::Waiting;
use crate::Scene;
use crate::model::signals::ASKED_TO_END;
use cuwhy_recording::{Communicator, Ending, MILLISECOND, Operation, Route, Stage};

/// Ranks leave a collective together, to within about this.
const SLACK_NS: u64 = 20 * MILLISECOND;

/// A rank, with its side of a communicator.
pub type Side<'a> = (usize, &'a Communicator);

pub fn ending(Scene { run, process, .. }: Scene) -> Option<Ending> {
    process.ended_ns?;
    process
        .ending
        .or(run.ending.filter(|_| run.pid == process.pid))
}

fn ended_unasked(scene: Scene) -> bool {
    let asked = |at_ns| {
        scene
            .run
            .interrupted_ns
            .is_some_and(|asked_ns| asked_ns <= at_ns)
    };
    scene.process.ended_ns.is_some_and(|at_ns| !asked(at_ns))
        && match ending(scene) {
            Some(Ending::Signaled(signal)) => !ASKED_TO_END.contains(&signal),
            Some(Ending::Exited(_)) | None => true,
            Some(Ending::KilledOnHang) => false,
        }
}

/// Whether it crashed or reported failure, when nobody had asked it to end.
pub fn failed_unasked(scene: Scene) -> bool {
    ended_unasked(scene) && has_failed(scene)
}

fn has_failed(scene: Scene) -> bool {
    ending(scene).map_or(scene.run_failed(), |how| how != Ending::Exited(0))
}

/// Of those that wait, one that still runs, or else the last to end in its own wait.
pub fn survivor<'a>(job: &Job, inside: &[(usize, &Waiting<'a>)]) -> Side<'a> {
    let lasted = |(rank, waiting): &&(usize, &Waiting)| {
        let process = job.process(*rank);
        (
            process.ended_ns.is_none(),
            process.pending.at_ns.saturating_sub(waiting.since_ns),
        )
    };
    let (rank, waiting) = inside.iter().max_by_key(lasted).unwrap_or(&inside[0]);
    (*rank, waiting.communicator)
}

/// A rank that gave up its own long wait is a victim, however early it ended.
pub fn died_before(job: &Job, (rank, side): Side, (witness, witness_side): Side) -> bool {
    let (own, other) = (&job.ranks[rank], &job.ranks[witness]);
    let Some(ended_ns) = own
        .scene
        .process
        .ended_ns
        .filter(|_| ended_unasked(own.scene))
    else {
        return false;
    };
    if (own.nccl_waits.waiting.iter()).any(|waiting| waiting.is_hang(own.scene)) {
        return false;
    }
    let seen_ns = other.scene.process.pending.at_ns;
    if own.recording == other.recording {
        return ended_ns < seen_ns;
    }
    match last_in_common(side, witness_side) {
        Some((own, other)) => {
            ended_ns.saturating_sub(own.end_ns).saturating_add(SLACK_NS)
                < seen_ns.saturating_sub(other.end_ns)
        }
        None => other.scene.process.ended_ns.is_none(),
    }
}

/// The latest operation that both ranks left at the same moment.
fn last_in_common<'a>(
    a: &'a Communicator,
    b: &'a Communicator,
) -> Option<(&'a Operation, &'a Operation)> {
    [Route::Collective, Route::Setup]
        .into_iter()
        .find_map(|route| {
            let done = |side: &'a Communicator| {
                let all = side
                    .channel(route)
                    .into_iter()
                    .flat_map(|channel| &channel.operations);
                all.filter(|one| {
                    one.stage == Stage::Done
                        && (route == Route::Setup || one.sort.function.needs_all())
                })
            };
            done(a)
                .rev()
                .find_map(|own| Some((own, done(b).find(|other| other.sequence == own.sequence)?)))
        })
}

/// A rank that a signal killed while its peers ran on, though none had yet come to wait for it.
pub fn first_crash(job: &Job) -> Option<usize> {
    let crashed = |rank: usize| {
        let scene = job.ranks[rank].scene;
        ended_unasked(scene) && matches!(ending(scene), Some(Ending::Signaled(_)))
    };
    let groups = job.groups.values();
    groups.filter(|group| group.is_whole_job).find_map(|group| {
        let sides = || group.members.values().copied();
        let is_open = |(_, side): &Side| side.channel(Route::Teardown).is_none();
        let victim = sides().filter(is_open).find(|(rank, _)| crashed(*rank))?;
        let witness = sides().find(|(rank, _)| !crashed(*rank))?;
        let was_cut_short = has_failed(job.ranks[witness.0].scene);
        (was_cut_short && died_before(job, victim, witness)).then_some(victim.0)
    })
}
