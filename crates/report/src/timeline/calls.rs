//! Gathers each call once, from the history and from the rest of the evidence.

use cuwhy_recording::{Call, Pending, Process};
use std::collections::HashMap;

/// Tells calls apart: a thread begins one at a time.
type Key = (u64, u32, u16);

fn key(call: &Call) -> Key {
    (call.start_ns, call.thread, call.api)
}

pub struct Seen<'a> {
    /// By start.
    pub calls: Vec<&'a Call>,
    /// The last moment at which the process was seen.
    pub until_ns: u64,
    waits: Vec<Key>,
    heads: HashMap<Key, (u64, u64)>,
}

impl<'a> Seen<'a> {
    pub fn in_process(process: &'a Process) -> Seen<'a> {
        let pending = &process.pending;
        let mut waits: Vec<Key> = pending.waits.iter().map(|wait| key(&wait.call)).collect();
        waits.sort_unstable();

        let mut calls: Vec<&Call> = process.calls().filter(|call| call.start_ns != 0).collect();
        // Evidence holds copies of a call from several moments, and the latest knows most.
        calls.sort_by_key(|call| (key(call), !call.end_ns, !call.gpu.end_ns));
        calls.dedup_by_key(|call| key(call));
        calls.retain(|call| call.end_ns != 0 || waits.binary_search(&key(call)).is_ok());

        let until_ns = pending.at_ns.max(process.ended_ns.unwrap_or(0));
        let mut heads: HashMap<_, _> = heads(pending, until_ns).collect();
        if let Some(fault) = &process.fault {
            heads.extend(self::heads(&fault.pending, fault.seen_ns));
        }
        Seen {
            calls,
            until_ns,
            waits,
            heads,
        }
    }

    /// For a call that never returned, or a polling loop that never ended.
    pub fn waiting_until(&self, call: &Call) -> Option<u64> {
        let waits = self.waits.binary_search(&key(call)).is_ok();
        waits.then_some(self.until_ns.max(call.end_ns))
    }

    /// When unfinished work was seen at the head of its stream.
    pub fn at_head(&self, call: &Call) -> Option<(u64, u64)> {
        self.heads.get(&key(call)).copied()
    }
}

fn heads(pending: &Pending, until_ns: u64) -> impl Iterator<Item = (Key, (u64, u64))> {
    pending.queues.iter().filter_map(move |queue| {
        let call = &queue.work.first()?.call;
        Some((key(call), (queue.moved_ns.max(call.end_ns), until_ns)))
    })
}
