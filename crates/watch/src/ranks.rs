//! What the supervisor can ask about a process's part in a job.

use crate::ledger::Observer;
use crate::{Followed, Session};
use rustc_hash::FxHashMap;

impl<O: Observer> Followed<O> {
    pub fn has_peers(&self) -> bool {
        !self.ledger.collectives.is_empty()
    }

    pub fn has_rank(&self) -> bool {
        self.has_peers() || self.ledger.process.world_size() > Some(1)
    }

    /// When the oldest of its unfinished NCCL operations began.
    pub fn oldest_operation_ns(&self) -> Option<u64> {
        self.ledger.collectives.oldest_open_ns()
    }

    /// When each of its communicators last began or ended an operation, or else when it began.
    pub fn moves_ns(&self) -> Vec<u64> {
        let members = self.ledger.collectives.members();
        let mut moves: Vec<u64> = members.map(|member| member.moved_ns).collect();
        moves.extend(moves.is_empty().then_some(self.ledger.process.started_ns));
        moves
    }

    /// Notes where the host is, in case its next collective comes late.
    pub fn sample_delay(&mut self) {
        let issuer = self.ledger.collectives.latest_thread;
        let mut threads = Vec::from_iter(issuer.into_iter().chain([self.pid()]));
        threads.dedup();
        // What a sample lacks is no lack of the report's.
        let missing = self.missing.clone();
        let look = self.sample(&threads);
        self.missing = missing;
        (self.ledger.collectives).add_sample(look.threads.iter().map(|thread| thread.site));
    }
}

impl<O: Observer> Session<O> {
    /// For a run that is one rank of several, and has not called CUDA: when it began.
    pub fn silent_since_ns(&self) -> Option<u64> {
        (self.processes.is_empty() && self.run.world_size() > Some(1))
            .then_some(self.run.started_ns)
    }

    /// Whether the job has ranks that another `cuwhy run` follows.
    pub fn has_peers_elsewhere(&self) -> bool {
        let mut seen = FxHashMap::default();
        let (mut world, mut ranks) = (0, 0);
        for Followed { ledger, .. } in &self.processes {
            for member in ledger.collectives.members() {
                let unseen = seen.entry(member.facts.id).or_insert(member.facts.size);
                *unseen = unseen.saturating_sub(1);
            }
            world = world.max(ledger.process.world_size().unwrap_or(0));
            ranks += 1;
        }
        self.silent_since_ns().is_some() || world > ranks || seen.values().any(|&unseen| unseen > 0)
    }
}
