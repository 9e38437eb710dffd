//! Keeps the run's recording on disk.

use crate::checkpoints::Checkpoints;
use crate::{Learner, Session};
use cuwhy_diagnose::{Diagnosis, Finding};
use cuwhy_recording::{FINDINGS_FILE, Folder, Process, Recording, Run, SECOND};
use cuwhy_report::json;
use cuwhy_watch::{Depth, Followed, now_ns};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Where a recording goes unless the user names a folder.
pub const DEFAULT_OUT: &str = "cuwhy-runs";
/// The latest calls that a checkpoint holds, over all running processes.
const CHECKPOINT_CALLS: usize = 16_000;

pub struct Store {
    /// The user named a folder, so the recording is kept whatever it holds.
    is_wanted: bool,
    folder: Option<Folder>,
    checkpoints: Checkpoints,
    /// The serials of the processes whose end a checkpoint has saved.
    complete: Vec<u64>,
}

impl Store {
    /// With `out`, makes the recording's folder at once, so that a bad one stops the run early.
    pub fn new(out: Option<&Path>) -> io::Result<Store> {
        Ok(Store {
            is_wanted: out.is_some(),
            folder: out.map(new_folder).transpose()?,
            checkpoints: Checkpoints::new(now_ns()),
            complete: Vec::new(),
        })
    }

    pub(crate) fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    pub(crate) fn path(&self) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.path().into())
    }

    /// Removes a recording that turned out to hold nothing worth keeping.
    pub fn discard(&mut self) {
        if let Some(folder) = self.folder.take() {
            std::fs::remove_dir_all(folder.path()).ok();
            if !self.is_wanted {
                std::fs::remove_dir(DEFAULT_OUT).ok();
            }
        }
    }

    /// Saves what [`gather`] gave. That has no history, so it is quick.
    pub(crate) fn save_evidence(
        &mut self,
        session: &Session,
        recording: &Recording,
        findings: &Diagnosis,
    ) -> io::Result<()> {
        let folder = self.folder()?;
        for (serial, process) in serials(session).into_iter().zip(&recording.processes) {
            folder.save_process(serial, process)?;
        }
        save_verdict(folder, &recording.run, findings)
    }

    pub(crate) fn save_all(
        &mut self,
        session: &mut Session,
        findings: &Diagnosis,
    ) -> io::Result<()> {
        let folder = self.folder()?;
        // One at a time, so that memory holds one copy of one history.
        for followed in &mut session.processes {
            let process = followed.evidence(
                Depth::WithHistory,
                &mut session.symbolizer,
                Learner::add_evidence_and_totals,
            );
            folder.save_process(followed.serial, &process)?;
        }
        save_rest(folder, session, findings)?;
        let dumps = session.dumps.iter_mut().flat_map(|dumps| &mut dumps.files);
        dumps.filter(|dump| !dump.is_saved).try_for_each(|dump| {
            dump.is_saved = true;
            folder.save_dump(dump.pid, &dump.path)
        })
    }

    /// Now and then brings the recording up to date, if there is one. Call it at each tick.
    pub(crate) fn save_progress(
        &mut self,
        session: &mut Session,
        findings: &Diagnosis,
    ) -> io::Result<()> {
        let (from_ns, last_ns) = (now_ns(), self.checkpoints.last_ns);
        let is_news = |one: &Followed<Learner>| match one.is_running() {
            // A call is read a moment after it was made.
            true => one.last_call_ns() + SECOND > last_ns || one.has_unfinished_work(),
            false => !self.complete.contains(&one.serial),
        };
        let has_news = || session.processes.iter().any(is_news);
        if self.folder.is_none() || !self.checkpoints.is_due(from_ns, has_news) {
            return Ok(());
        }
        let saved = self.save_checkpoint(session, findings);
        self.checkpoints.taken(from_ns, now_ns());
        saved
    }

    fn save_checkpoint(&mut self, session: &mut Session, findings: &Diagnosis) -> io::Result<()> {
        let Some(folder) = &self.folder else {
            return Ok(());
        };
        let running = session.processes.iter().filter(|one| one.is_running());
        let most_calls = CHECKPOINT_CALLS / running.count().max(1);
        for followed in &mut session.processes {
            if self.complete.contains(&followed.serial) {
                continue;
            }
            // The history round a finding is on disk already, and must stay there.
            let is_accused = |finding: &Finding| finding.pid == Some(followed.pid());
            let is_short = followed.is_running() && !findings.iter().any(is_accused);
            let process = followed.short_evidence(
                Depth::WithHistory,
                if is_short { most_calls } else { usize::MAX },
                &mut session.symbolizer,
                Learner::add_evidence_and_totals,
            );
            folder.save_process(followed.serial, &process)?;
            (self.complete).extend((!followed.is_running()).then_some(followed.serial));
        }
        self.complete
            .retain(|serial| session.processes.iter().any(|one| one.serial == *serial));
        save_rest(folder, session, findings)
    }

    fn folder(&mut self) -> io::Result<&Folder> {
        let folder = self.folder.take();
        let folder = folder.map_or_else(|| new_folder(Path::new(DEFAULT_OUT)), Ok)?;
        Ok(self.folder.insert(folder))
    }
}

fn new_folder(parent: &Path) -> io::Result<Folder> {
    let time = humantime::format_rfc3339_seconds(SystemTime::now())
        .to_string()
        .replace([':', '-'], "");
    Folder::create(parent, &format!("{time}-{}", std::process::id()))
}

/// All but the recorded processes and the dumps.
fn save_rest(folder: &Folder, session: &Session, findings: &Diagnosis) -> io::Result<()> {
    let mut files = Vec::from_iter(session.processes.iter().map(|one| (one.serial, one.pid())));
    let serials = serials(session);
    let unrecorded = &serials[session.processes.len()..];
    for (&serial, process) in unrecorded.iter().zip(session.unrecorded()) {
        folder.save_process(serial, process)?;
        files.push((serial, process.pid));
    }
    folder.keep_only(&files)?;
    save_verdict(folder, &session.run(), findings)
}

fn save_verdict(folder: &Folder, run: &Run, findings: &Diagnosis) -> io::Result<()> {
    let mut report = Vec::new();
    json::write_in_detail(&mut report, findings)?;
    folder.save(FINDINGS_FILE, &report)?;
    folder.save_run(run)
}

/// The numbers that name the files of the processes that [`gather`] gives.
fn serials(session: &Session) -> Vec<u64> {
    let followed = session.processes.iter().map(|followed| followed.serial);
    let next = followed.clone().max().unwrap_or(0) + 1;
    followed
        .chain((next..).take(session.unrecorded().count()))
        .collect()
}

/// The present evidence of the whole run, with names and without history.
pub(crate) fn gather(session: &mut Session) -> Recording {
    gather_with(session, Learner::add_evidence)
}

/// The same with the totals that a profile needs.
pub(crate) fn gather_with_totals(session: &mut Session) -> Recording {
    gather_with(session, Learner::add_evidence_and_totals)
}

fn gather_with(session: &mut Session, extend: fn(&Learner, &mut Process)) -> Recording {
    let evidence = session
        .processes
        .iter_mut()
        .map(|followed| followed.evidence(Depth::Named, &mut session.symbolizer, extend));
    let mut processes = Vec::from_iter(evidence);
    processes.extend(session.unrecorded().cloned());
    Recording {
        processes,
        run: session.run(),
    }
}
