//! Runs many cases, in phases: processes that share a GPU are time-sliced and slow each other.

use std::sync::Mutex;
use std::time::Instant;

use crate::Options;
use crate::build::{Programs, prepare};
use crate::case::Case;
use crate::judge::Kind;
use crate::score::{Outcome, Score};
use crate::trial::Bench;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Standin,
    Hangs,
    Ranks,
    Healthy,
    /// A fault freezes the GPU for a moment, which the healthy programs would report.
    Faults,
    Alone,
    Repeats,
}

impl Phase {
    const ALL: [(Self, &str); 7] = [
        (Self::Standin, "the stand-in driver"),
        (Self::Hangs, "hangs"),
        (Self::Ranks, "jobs with several ranks"),
        (Self::Healthy, "healthy programs"),
        (Self::Faults, "faults"),
        (Self::Alone, "cases that run alone"),
        (Self::Repeats, "repeats"),
    ];

    fn of(case: &Case) -> Self {
        if case.alone {
            Self::Alone
        } else if case.on_standin() {
            Self::Standin
        } else if case.repeat.is_some() {
            Self::Repeats
        } else if case.name.starts_with("hangs/") {
            Self::Hangs
        } else if case.name.starts_with("ranks/") {
            Self::Ranks
        } else if case.name.starts_with("faults/") || case.name.starts_with("memory/") {
            Self::Faults
        } else {
            Self::Healthy
        }
    }

    fn width(self, jobs: usize) -> usize {
        match self {
            // Each spinning kernel lengthens every other process's wait for a time slice.
            Self::Hangs => jobs.min(12),
            // Each job has two ranks or more, and each rank takes a core.
            Self::Ranks => jobs.div_ceil(2),
            // Each fault stops the whole GPU, and many at once can make the driver time out.
            Self::Faults => jobs.min(8),
            Self::Repeats => jobs.min(4),
            _ => jobs,
        }
    }
}

/// Runs the cases whose names contain any filter, or all, and prints a line as each ends.
///
/// A filter that starts with `!` leaves cases out.
pub fn run_all(options: &Options, filters: &[String]) -> Result<Score, String> {
    let options = options.anchored()?;
    let (unwanted, wanted): (Vec<_>, Vec<_>) = filters.iter().partition(|f| f.starts_with('!'));
    let mut cases = options.all_cases()?;
    cases.retain(|case| {
        (wanted.is_empty() || wanted.iter().any(|filter| case.name.contains(*filter)))
            && !unwanted
                .iter()
                .any(|filter| case.name.contains(&filter[1..]))
    });
    if cases.is_empty() {
        return Err(format!("no case in {} matches", options.cases.display()));
    }

    let bench = Bench::new(&options);
    let score = Mutex::new(Score::default());
    let record = |case: &Case, outcome: Outcome, start: Instant| {
        let word = match outcome {
            Outcome::Passed(_) => "pass",
            Outcome::Failed(_) => "FAIL",
            Outcome::Skipped(_) => "skip",
        };
        let seconds = start.elapsed().as_secs_f64();
        println!(
            "{}",
            format!("{word} {seconds:4.1}s {}  {outcome}", case.name).trim_end()
        );
        score.lock().unwrap().add(case, &outcome);
    };

    // Variants mostly share a build, so each file's first variant goes ahead of the others.
    let mut order: Vec<_> = cases.iter().collect();
    order.sort_by_key(|case| {
        let siblings = cases.iter().filter(|other| other.source == case.source);
        siblings.take_while(|other| other.name != case.name).count()
    });
    let (start, built) = (Instant::now(), Mutex::new(Vec::new()));
    in_parallel(&order, options.jobs, |&case| {
        match prepare(&options, case) {
            Ok(programs) => built.lock().unwrap().push((case, programs)),
            Err(outcome) => record(case, outcome, Instant::now()),
        }
    });
    let mut built: Vec<(&Case, Programs)> = built.into_inner().unwrap();
    println!("-- built {} cases: {:.1?}", built.len(), start.elapsed());
    if options.build_only {
        built.clear();
    }
    // The slowest go first: those with a time-out of their own, then Python with its imports.
    built.sort_by_key(|(case, _)| (case.timeout.is_none(), !case.is_python(), &case.name));

    let disturbed = Mutex::new(Vec::new());
    for (phase, title) in Phase::ALL {
        let members: Vec<_> = built
            .iter()
            .filter(|(case, _)| Phase::of(case) == phase)
            .collect();
        let (start, width) = (Instant::now(), phase.width(options.jobs));
        let crowded = phase != Phase::Alone && width.min(members.len()) > 1;
        in_parallel(&members, width, |&(case, programs)| {
            let start = Instant::now();
            match bench.run(case, programs) {
                Outcome::Failed(problems)
                    if crowded && problems.iter().all(|p| may_be_the_crowd(case, p.kind)) =>
                {
                    disturbed
                        .lock()
                        .unwrap()
                        .push((*case, programs, Outcome::Failed(problems)));
                }
                outcome => record(case, outcome, start),
            }
        });
        if !members.is_empty() {
            println!("-- {title}: {:.1?}", start.elapsed());
        }
    }

    // A stall, or a late or vague report, beside other cases proves nothing, so the run alone decides.
    for (case, programs, first) in disturbed.into_inner().unwrap() {
        let (start, mut again) = (Instant::now(), case.clone());
        again.name += ".alone";
        let outcome = match bench.run(&again, programs) {
            Outcome::Passed(_) => Outcome::Passed(format!("alone; beside other cases: {first}")),
            Outcome::Skipped(_) => first,
            failed => failed,
        };
        record(case, outcome, start);
    }
    Ok(score.into_inner().unwrap())
}

/// With too little CPU, cuwhy says less. A repeat has its own allowance for that.
fn may_be_the_crowd(case: &Case, kind: Kind) -> bool {
    kind == Kind::Disturbed || (kind == Kind::Vague && case.repeat.is_none())
}

fn in_parallel<T: Sync>(items: &[T], width: usize, work: impl Fn(&T) + Sync) {
    let queue = Mutex::new(items.iter());
    let next = || queue.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..width.max(1).min(items.len()) {
            scope.spawn(|| std::iter::from_fn(next).for_each(&work));
        }
    });
}
