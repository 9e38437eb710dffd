//! Keeps the view from just before the first fault.

use super::Ledger;
use cuwhy_recording::{Allocation, Call, Fault, Pending, SECOND};
use cuwhy_ring::{FaultRecord, is_fault};
use std::collections::{BTreeMap, BTreeSet};

const WORK_PER_STREAM: usize = 2048;

#[derive(Default)]
pub struct Faults {
    pub first: Option<Fault>,
}

impl Ledger {
    pub(super) fn watcher_failed(&mut self, record: &FaultRecord, at_ns: u64) {
        let Some(context) = self.queues.context_of_lane(record.lane) else {
            return;
        };
        if is_fault(record.result) {
            self.faulted(
                record.result,
                context,
                record.view_ns,
                (record.asked_ns, at_ns),
            );
        }
    }

    pub(super) fn fault_surfaced(&mut self, call: &Call, view_ns: u64, log: String) {
        // A call that blocked says only that the error had come by its end.
        let fault = self.faulted(
            call.result,
            call.context,
            view_ns,
            (call.end_ns, call.end_ns),
        );
        fault.failed_calls += 1;
        if fault.surfaced.is_none() {
            (fault.surfaced, fault.log) = (Some(*call), log);
        }
    }

    /// The driver has begun a dump, though it may have returned no error.
    pub fn dump_began(&mut self, at_ns: u64) {
        let (queues, graphs) = self.queues.snapshot_for_dump();
        let pending = Pending {
            at_ns,
            queues,
            graphs,
            ..Pending::default()
        };
        let memory = self.memory_behind(&pending);
        let known = self.faults.first.take().unwrap_or(Fault {
            seen_ns: at_ns,
            ..Fault::default()
        });
        self.faults.first = Some(Fault {
            pending,
            memory,
            ..known
        });
    }

    fn faulted(
        &mut self,
        result: u32,
        context: u32,
        view_ns: u64,
        (asked_ns, seen_ns): (u64, u64),
    ) -> &mut Fault {
        let first = self.faults.first.take().unwrap_or_else(|| {
            let unfinished = self.pending(Vec::new(), Vec::new(), WORK_PER_STREAM);
            let pending = Pending {
                at_ns: seen_ns,
                view_ns,
                ..unfinished
            };
            let finished = self
                .history
                .latest(WORK_PER_STREAM)
                .filter(|call| call.gpu.end_ns != 0);
            let finished: BTreeSet<u64> = finished.map(|call| call.site).collect();
            let sites = pending.all_work().map(|work| work.call.site);
            Fault {
                proven_sites: sites.filter(|site| finished.contains(site)).collect(),
                asked_ns,
                seen_ns,
                memory: self.memory_behind(&pending),
                pending,
                ..Fault::default()
            }
        });
        let fault = self.faults.first.insert(first);
        if fault.result == 0 {
            fault.result = result;
        }
        fault.asked_ns = fault.asked_ns.min(asked_ns);
        if !fault.contexts.contains(&context) && seen_ns < fault.seen_ns + SECOND {
            fault.contexts.push(context);
        }
        if !self
            .process
            .settings
            .contains_key("CUDA_ENABLE_COREDUMP_ON_EXCEPTION")
        {
            self.queues.abandon(context);
        }
        fault
    }

    fn memory_behind(&self, pending: &Pending) -> Vec<Allocation> {
        let addresses = pending.all_work().flat_map(|work| {
            work.arguments
                .iter()
                .map(|argument| argument.value)
                .chain([work.call.object, work.call.source])
        });
        let found = addresses.filter_map(|address| self.memory.at(address));
        found
            .map(|found| (found.made.object, found))
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .collect()
    }
}
