use super::HeldUp;
use super::rank_location::{last_seen, locate_rank, point_at};
use super::unrecorded::{explain_unseen, unrecorded};
use super::words::{position, ranks};
use crate::model::Verdict;
use crate::model::signals::SIGKILL;
use crate::waits::ranks::collectives::{Collective, Collectives, Missing};
use crate::waits::ranks::deaths;
use crate::waits::ranks::job::Job;
use crate::waits::ranks::trace::Trace;
use crate::words::{agree, how_it_ended};
use crate::words::{counted, number};
use crate::{About, Code, Finding, Severity};
use cuwhy_recording::{Communicator, Ending, Route};
use rustc_hash::FxHashMap;

pub const ABOUT: About = About {
    code: Code::RankMissing.name(),
    meaning: "Other ranks wait in NCCL, Gloo, MPI or PyTorch's store, and this rank does not: it is elsewhere, \
        or it has died, or it has no recording. A rank with a fault or a hang of its own gets that \
        finding instead, with the waiting ranks as evidence.",
    line: "where that rank is, or its last call before it died",
    fix: "every rank must reach every collective: look for a branch, an early return or an \
        exception that only this rank took, and for what it waits for at this line",
};

/// Each is a finding of its own. More would share their cause with these.
const MAX_CULPRITS: usize = 4;

pub fn find(
    job: &Job,
    collectives: &Collectives,
    trace: &Trace,
    causes: &[Verdict],
) -> (Vec<Finding>, Vec<HeldUp>) {
    let (mut findings, mut held_up, mut own_causes) =
        (Vec::new(), Vec::new(), FxHashMap::default());
    for (index, cause) in causes.iter().enumerate() {
        if is_own_cause(job, cause) {
            own_causes
                .entry(job.author_of(&cause.finding))
                .or_insert(index);
        }
    }
    // Ranks that are missing for one reason, at one line, are one finding.
    let (mut alike, mut indices) = (Vec::<(usize, Vec<&Missing>)>::new(), FxHashMap::default());
    let mut culprits = trace.culprits.clone();
    culprits.sort_by_key(|(_, missing)| {
        (
            !own_causes.contains_key(&Some(missing.rank)),
            !missing.died_first,
        )
    });
    for (collective, missing) in culprits {
        let reason = match own_causes.get(&Some(missing.rank)) {
            Some(&cause) => (
                Some(causes[cause].finding.known_code()),
                causes[cause].finding.host_location.clone(),
                false,
            ),
            None => (
                None,
                locate_rank(job.process(missing.rank), missing).0.location(),
                missing.died_first,
            ),
        };
        let index = *indices.entry(reason).or_insert(alike.len());
        if index == alike.len() {
            alike.push((collective, Vec::new()));
        }
        alike[index].1.push(missing);
    }
    // When one rank dies, the launcher ends the others wherever they are.
    let has_died = |all: &[&Missing]| all[0].died_first || job.process(all[0].rank).fault.is_some();
    if alike.iter().any(|(_, all)| has_died(all)) {
        alike
            .retain(|(collective, all)| has_died(all) || collectives.all[*collective].is_hang(job));
    }
    let left_out = alike.split_off(alike.len().min(MAX_CULPRITS));
    let told: Vec<usize> = alike.iter().map(|(collective, _)| *collective).collect();
    for (position, (collective, missing)) in alike.iter().enumerate() {
        let collective = &collectives.all[*collective];
        let cause = own_causes.get(&Some(missing[0].rank)).copied();
        let mut finding = match cause {
            Some(_) => Finding::default(),
            None => explain(job, collective, missing),
        };
        finding.say_waiters(job, collective, trace);
        if position == 0 {
            finding.say_other_waiters(job, collectives, trace, &told);
            let others = left_out.iter().flat_map(|(_, all)| all);
            let others: Vec<u32> = others
                .map(|missing| job.ranks[missing.rank].number)
                .collect();
            finding.evidence.extend(
                (!others.is_empty())
                    .then(|| format!("missing too, at other lines: {}", ranks(others))),
            );
            finding.evidence.extend(unrecorded(job, collective));
        }
        match cause {
            Some(cause) => held_up.push(HeldUp {
                cause,
                waiters: finding,
            }),
            None => findings.push(finding),
        }
    }
    if alike.is_empty() {
        findings.extend(
            trace
                .unseen
                .first()
                .map(|&index| explain_unseen(job, collectives, trace, index)),
        );
    }
    if trace.waiters.is_empty() && alike.is_empty() {
        let crashed =
            deaths::first_crash(job).filter(|rank| !own_causes.contains_key(&Some(*rank)));
        findings.extend(crashed.map(|rank| explain_crash(job, rank)));
    }
    (findings, held_up)
}

/// An error that a rank has carried on from does not keep it away.
pub fn is_own_cause(job: &Job, Verdict { finding, details }: &Verdict) -> bool {
    let Some(process) = job.author_of(finding).map(|rank| job.process(rank)) else {
        return false;
    };
    let is_last = finding.span_ns.is_some_and(|(_, to_ns)| {
        (process.last_calls.iter()).all(|call| !call.kind.queues_work() || call.start_ns <= to_ns)
    });
    details.warrants_kill
        || finding.is(Code::RunawayLoop)
        || (finding.severity == Severity::Error && (process.fault.is_some() || is_last))
}

fn help_for_death(ending: Option<Ending>) -> &'static str {
    match ending {
        Some(Ending::Signaled(SIGKILL)) => {
            "look in the kernel log (dmesg) for the out-of-memory killer, and in the scheduler's log for a limit"
        }
        Some(Ending::Exited(0)) => {
            "every rank must make the same collectives: check that all have the same number of steps, and that this one skipped none"
        }
        _ => "the cause should be in that rank's own output",
    }
}

fn explain(job: &Job, collective: &Collective, all: &[&Missing]) -> Finding {
    let (missing, operation) = (all[0], collective.first().1.operation);
    let (scene, count) = (job.ranks[missing.rank].scene, all.len());
    let number_of = |one: &&Missing| {
        job.number_of(collective.group, one.member)
            .filter(|_| collective.group.shares_processes)
            .unwrap_or(job.ranks[one.rank].number)
    };
    let (who, function) = (
        ranks(all.iter().map(number_of)),
        operation.sort.function.name(),
    );
    let inside = collective
        .inside
        .iter()
        .map(|(_, waiting)| waiting.communicator.rank);
    let others = inside.filter(|&member| member != missing.member);
    let others: Vec<u32> = others
        .filter_map(|member| job.number_of(collective.group, member))
        .collect();
    let waiters = match others[..] {
        [only] => format!("rank {only} waits"),
        _ => format!("{} wait", counted(others.len() as u64, "other rank")),
    };
    let (ending, has) = (deaths::ending(scene), agree(count, "has", "have"));
    let summary = match operation.sort.route() {
        _ if missing.died_first => format!(
            "{who} {}, and {waiters} in {function}",
            how_it_ended(ending, count)
        ),
        _ if missing.has_issued => {
            format!("the GPU of {who} has not come to {function}, where {waiters}")
        }
        Route::From(_) => format!("{who} {has} not sent what {waiters} for in {function}"),
        Route::To(_) => format!("{who} {has} not come to receive, and {waiters} in {function}"),
        _ => format!("{who} {has} not come to {function}, where {waiters}"),
    };
    let mut finding = job.finding(&ABOUT, missing.rank, summary);
    finding.rank = Some(number_of(&missing));
    point_at(
        &mut finding,
        scene.process,
        locate_rank(scene.process, missing),
        &who,
        count,
    );
    let side = collective
        .group
        .members
        .get(&missing.member)
        .map(|(_, side)| *side);
    finding.device = side.and_then(|side| side.device).map(u32::from);
    let made = side
        .filter(|_| operation.sort.route() == Route::Collective)
        .map(Communicator::collectives_issued);
    let made = made.filter(|_| !missing.has_issued);
    finding.say(format!(
        "the operation is {}{}",
        position(job, collective.group, operation),
        made.map(|made| format!(
            "; {who} {} made {}",
            agree(count, "has", "have"),
            number(made)
        ))
        .unwrap_or_default()
    ));
    // No rank gets two collectives ahead of another that it needs.
    let is_stale = made.is_some_and(|made| made.saturating_add(1) < operation.sequence)
        && scene.process.ended_ns.is_none()
        && job.recordings.len() > 1;
    if is_stale {
        finding.say(
            "its recording may be older than the others; it is written anew after --hang-after",
        );
    }
    finding.sure_if(missing.is_sure && !is_stale);
    if missing.died_first {
        finding.help = help_for_death(ending).into();
    }
    finding.time_by(job, collective, scene.process, missing.died_first);
    finding
}

fn explain_crash(job: &Job, rank: usize) -> Finding {
    let (scene, who) = (job.ranks[rank].scene, ranks([job.ranks[rank].number]));
    let ending = deaths::ending(scene);
    let summary = format!(
        "{who} {}, and the job ended with it",
        how_it_ended(ending, 1)
    );
    let mut finding = job.finding(&ABOUT, rank, summary);
    point_at(
        &mut finding,
        scene.process,
        last_seen(scene.process),
        &who,
        1,
    );
    finding.help = help_for_death(ending).into();
    finding.sure_if(true);
    finding
}
