//! Replays rings that the probe wrote on a real GPU. `tests/rings/README.md` says how they are made.

use super::*;
use crate::feed::Feed;
use cuwhy_recording::{Queue, StreamRole};
use std::io::Read;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
struct Seen {
    called: Vec<Call>,
    finished: Vec<Call>,
}

impl Observer for Seen {
    fn called(&mut self, call: &Call) {
        self.called.push(*call);
    }

    fn finished(&mut self, work: &Call) {
        self.finished.push(*work);
    }

    fn thread_ended(&mut self, _: u32) {}
}

/// Rows have moved in the table since the ring was written.
fn renumber_calls(mut block: &mut [u8], symbols: &[&str]) {
    const API_AT: usize = size_of::<EntryHeader>() + std::mem::offset_of!(CallRecord, api);
    while let Some((entry, stride)) = read_entry(block) {
        if entry.tag == CallRecord::TAG {
            let symbol = symbols[usize::from(entry.parse::<CallRecord>().unwrap().0.api)];
            let row = APIS.iter().position(|api| api.symbol == symbol).unwrap();
            block[API_AT..][..2].copy_from_slice(&(row as u16).to_le_bytes());
        }
        block = &mut block[stride..];
    }
}

fn load(name: &str) -> Feed {
    let path = format!("{}/tests/rings/{name}.ring", env!("CARGO_MANIFEST_DIR"));
    let bytes = zstd::decode_all(std::fs::File::open(path).unwrap()).unwrap();
    let (line, blocks) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n').unwrap());
    let symbols: Vec<&str> = str::from_utf8(line).unwrap().split(' ').collect();
    let file = tempfile::tempfile().unwrap();
    file.set_len(RING_BYTES as u64).unwrap();
    let memory = memmap2::MmapRaw::map_raw(&file).unwrap();
    // SAFETY: the mapping has the right size, and outlives the ring.
    let ring = unsafe { Ring::new(memory.as_mut_ptr()) };
    let shared = ring.shared();
    shared.version.store(VERSION, Relaxed);
    let (mut rest, mut index) = (&blocks[1..], 0);
    while !rest.is_empty() {
        let [thread, length] = [(); 2].map(|()| {
            let mut word = [0; 4];
            rest.read_exact(&mut word).unwrap();
            u32::from_le_bytes(word)
        });
        let mut block = vec![0; length as usize];
        rest.read_exact(&mut block).unwrap();
        renumber_calls(&mut block, &symbols);
        let offset = (HEADER_BYTES + index * BLOCK_BYTES) as u64;
        std::os::unix::fs::FileExt::write_all_at(&file, &block, offset).unwrap();
        shared.blocks[index].tid.store(thread, Relaxed);
        shared.blocks[index].filled.store(length | SEALED, Relaxed);
        shared.taken[index / 64].fetch_or(1 << (index % 64), Relaxed);
        index += 1;
    }
    Feed::map(file.into()).unwrap()
}

struct Replay {
    ledger: Ledger,
    seen: Seen,
}

impl Replay {
    fn of(name: &str) -> Replay {
        Replay::in_steps(name, [u64::MAX])
    }

    /// Reads the ring up to each of these times.
    fn in_steps(name: &str, times: impl IntoIterator<Item = u64>) -> Replay {
        let (mut ledger, mut seen) = (Ledger::new(1, 0, &Settings::default()), Seen::default());
        ledger.history.set_room(10_000);
        let mut feed = load(name);
        for until_ns in times {
            feed.drain(until_ns, |thread, entry| {
                assert!(ledger.apply(thread, entry, &mut seen).is_some());
            });
        }
        Replay { ledger, seen }
    }

    fn evidence(&self) -> Process {
        let pending = self.ledger.pending(Vec::new(), Vec::new(), 32);
        let mut process = self.ledger.evidence(pending);
        self.ledger.add_history(&mut process, usize::MAX);
        process
    }

    /// A launch's kernel, or else the call's function.
    fn name(&self, call: &Call) -> &str {
        match call.kernel() {
            Some(kernel) => &self.ledger.definitions.kernels[&kernel],
            None => APIS[usize::from(call.api)].name(),
        }
    }

    fn names(&self, queue: &Queue) -> Vec<&str> {
        queue
            .work
            .iter()
            .map(|work| self.name(&work.call))
            .collect()
    }
}

#[test]
fn healthy_work_all_finishes_in_order() {
    let replay = Replay::of("healthy");
    let process = replay.evidence();
    assert_eq!(
        (process.counts.launches, replay.seen.finished.len()),
        (41, 41)
    );
    assert!(process.pending.queues.is_empty() && process.fault.is_none());
    assert!(
        replay
            .seen
            .finished
            .is_sorted_by(|a, b| a.stream != b.stream || a.start_ns < b.start_ns)
    );
    for work in &replay.seen.finished {
        assert_eq!((replay.name(work), work.shape.grid), ("scale", [2, 1, 1]));
        assert_eq!(process.streams[&work.stream].role, StreamRole::NonBlocking);
        assert!(work.start_ns <= work.gpu.begin_ns && work.gpu.begin_ns <= work.gpu.end_ns);
        assert!(
            !replay.ledger.definitions.sites[&work.site]
                .native
                .is_empty()
        );
    }
    assert_eq!(process.devices[&0].capability, [9, 0]);
}

#[test]
fn the_evidence_does_not_depend_on_when_the_ring_is_read() {
    for name in ["healthy", "use-after-free", "event-chain", "graphs"] {
        let at_once = Replay::of(name);
        let times = at_once.seen.called.iter().map(|call| call.end_ns);
        let in_steps = Replay::in_steps(name, times.chain([u64::MAX]));
        assert_eq!(in_steps.evidence(), at_once.evidence(), "{name}");
    }
}

#[test]
fn a_fault_keeps_the_guilty_launch_and_the_memory_that_it_was_given() {
    let fault = Replay::of("use-after-free").evidence().fault.unwrap();
    assert_eq!(fault.result, 700);
    assert_eq!(fault.surfaced.unwrap().kind, Kind::ContextSync);
    let freed = fault
        .memory
        .iter()
        .find(|memory| memory.freed.is_some())
        .unwrap();
    let guilty = &fault.pending.queues[0].work[0];
    let arguments: Vec<u64> = guilty.arguments.iter().map(|one| one.value).collect();
    assert_eq!(
        (freed.made.size, arguments),
        (64 << 20, vec![freed.made.object, 64])
    );
}

#[test]
fn a_stream_or_a_context_that_waits_for_an_event_points_at_the_stuck_stream() {
    for (name, wait) in [
        ("event-chain", "cuStreamWaitEvent"),
        ("context-event", "cuCtxWaitEvent"),
    ] {
        let replay = Replay::of(name);
        let [stuck, waiting] = replay.evidence().pending.queues.try_into().unwrap();
        assert_eq!(replay.names(&stuck), ["stuck"]);
        assert_eq!(replay.names(&waiting), [wait, "scale"]);
        assert_eq!(waiting.work[0].awaits.unwrap().stream, stuck.stream);
    }
}

#[test]
fn an_edit_of_a_node_spoils_only_later_copies_of_its_graph() {
    let replay = Replay::of("graphs");
    let pending = replay.evidence().pending;
    let replays = pending.queues[0].work.iter();
    let graphs: Vec<_> = replays
        .map(|work| pending.graph_of(work).unwrap())
        .collect();
    assert_eq!(
        Vec::from_iter(graphs.iter().map(|graph| graph.incomplete)),
        [false, true]
    );
    let nodes = graphs[0].nodes.iter().map(|node| replay.name(&node.call));
    assert_eq!(Vec::from_iter(nodes), ["scale", "stuck"]);
}

#[test]
fn each_backward_kernel_has_the_stack_of_its_own_caller() {
    let replay = Replay::of("two-backwards");
    let definitions = &replay.ledger.definitions;
    for (kernel, caller) in [
        ("tanh_backward", "train_left"),
        ("sigmoid_backward", "train_right"),
    ] {
        let launches = replay
            .seen
            .finished
            .iter()
            .filter(|work| replay.name(work).contains(kernel));
        let has_caller = |work: &Call| {
            let mut frames = definitions.sites[&work.site].python.iter();
            frames.any(|id| definitions.python_frames[id].function.as_deref() == Some(caller))
        };
        assert_eq!(
            Vec::from_iter(launches.map(has_caller)),
            [true; 3],
            "{kernel}"
        );
    }
}

#[test]
fn healthy_streams_leave_no_evidence_of_a_race() {
    for name in [
        "healthy",
        "event-chain",
        "context-event",
        "graphs",
        "two-backwards",
    ] {
        assert_eq!(Replay::of(name).evidence().races, [], "{name}");
    }
}

#[test]
fn an_ended_process_keeps_its_evidence() {
    for name in ["healthy", "use-after-free", "graphs"] {
        let mut replay = Replay::of(name);
        let before = replay.evidence();
        replay.ledger.release();
        let after = replay.evidence();
        assert_eq!(
            Process {
                pending: before.pending.clone(),
                ..after
            },
            before,
            "{name}"
        );
    }
}
