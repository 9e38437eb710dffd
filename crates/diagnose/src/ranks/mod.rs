//! Jobs of many ranks. The rank that holds up the rest is the finding, and they are its evidence.
//!
//! Ranks are matched by communicator and sequence number, so their clocks need not agree.

mod collective_hang;
mod collective_mismatch;
mod compose;
mod crossed;
mod deaths;
mod fold;
mod job;
mod jobs;
mod lateness;
mod meetings;
mod origin;
mod rank_missing;
mod slow_rank;
mod standing;
mod trace;
mod uninvited;
mod unrecorded;
mod whereabouts;
mod words;

pub use jobs::jobs;
pub(crate) use slow_rank::is_about_peers;
pub(crate) use standing::Standing;

use crate::{About, Finding};
use cuwhy_recording::Recording;
use job::Job;
use meetings::Meetings;

pub const HANGS: &[About] = &[
    rank_missing::ABOUT,
    collective_mismatch::ABOUT,
    collective_hang::ABOUT,
];
pub const STALLS: &[About] = &[slow_rank::ABOUT];

/// Adds what the ranks show together to what each shows by itself.
pub(crate) fn join(recordings: &[Recording], findings: &mut Vec<Finding>) {
    let job = Job::of(recordings);
    if !job.groups.is_empty() {
        let meetings = Meetings::of(&job);
        let trace = trace::follow(&job, &meetings);
        let mismatches = collective_mismatch::find(&job, &meetings, &trace);
        let is_explained = !mismatches.is_empty() && !trace.waiters.is_empty();
        // A rank that has made no call while it waited is no news.
        findings.retain(|finding| {
            let rank = job.author_of(finding);
            !(finding.is_idle_note() && rank.is_some() && !trace.waiters.is_empty())
        });
        if !is_explained {
            rank_missing::add(&job, &meetings, &trace, findings);
            findings.extend(collective_hang::find(&job, &meetings, &trace));
        }
        findings.extend(mismatches);
        slow_rank::add(&job, findings);
    }
    let is_told = |finding: &Finding| finding.is_hang() && !finding.is_idle_note();
    if !findings.iter().any(is_told)
        && let Some(finding) = uninvited::find(&job)
    {
        findings.retain(|other| !other.is_idle_note());
        findings.push(finding);
    }
    findings
        .iter_mut()
        .for_each(|finding| origin::add(&job, finding));
    fold::alike(&job, findings);
}
