//! Reads the trace as Perfetto would. `.ci/browser` checks it against Perfetto's own schema.

use crate::sample::*;
use cuwhy_diagnose::Finding;
use cuwhy_recording::{MILLISECOND, Range, Recording, SECOND};
use prost::encoding::{WireType, decode_key, decode_varint};
use std::collections::{BTreeSet, HashMap};

/// A message's fields, each with its number or its bytes.
struct Fields<'a>(Vec<(u32, u64, &'a [u8])>);

impl<'a> Fields<'a> {
    fn of(mut bytes: &'a [u8]) -> Fields<'a> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let (tag, wire) = decode_key(&mut bytes).unwrap();
            let number = match wire {
                WireType::SixtyFourBit => prost::bytes::Buf::get_u64_le(&mut bytes),
                _ => decode_varint(&mut bytes).unwrap(),
            };
            let length = if wire == WireType::LengthDelimited {
                number
            } else {
                0
            };
            fields.push((tag, number, bytes.split_off(..length as usize).unwrap()));
        }
        Fields(fields)
    }

    fn number(&self, tag: u32) -> Option<u64> {
        Some(self.0.iter().find(|field| field.0 == tag)?.1)
    }

    fn text(&self, tag: u32) -> Option<String> {
        let bytes = self.0.iter().find(|field| field.0 == tag)?.2;
        Some(String::from_utf8(bytes.into()).unwrap())
    }

    fn all(&self, tag: u32) -> Vec<Fields<'a>> {
        let fields = self.0.iter().filter(|field| field.0 == tag);
        fields.map(|field| Fields::of(field.2)).collect()
    }
}

#[derive(Debug, Default)]
struct Slice {
    track: String,
    name: String,
    start_ns: u64,
    length_ns: u64,
    depth: usize,
    flow_out: Option<u64>,
    flow_in: Option<u64>,
}

#[derive(Default)]
struct Trace {
    slices: Vec<Slice>,
    counters: Vec<(String, f64)>,
    pids: Vec<u64>,
}

fn bytes(recordings: &[Recording], findings: &[Finding]) -> Vec<u8> {
    let mut bytes = Vec::new();
    cuwhy_report::perfetto::write(&mut bytes, recordings, findings).unwrap();
    bytes
}

fn trace(recordings: &[Recording], findings: &[Finding]) -> Trace {
    let mut trace = Trace::default();
    let (mut tracks, mut names) = (HashMap::new(), HashMap::new());
    let mut stacks = HashMap::<u64, (u64, Vec<usize>)>::new();
    for packet in Fields::of(&bytes(recordings, findings)).all(1) {
        for track in packet.all(60) {
            let thread = track.all(4).pop().and_then(|thread| thread.text(5));
            tracks.insert(track.number(1).unwrap(), thread.or(track.text(2)));
            (trace.pids).extend(track.all(3).pop().and_then(|process| process.number(1)));
        }
        for name in packet.all(12).iter().flat_map(|interned| interned.all(2)) {
            names.insert(name.number(1), name.text(2).unwrap());
        }
        for event in packet.all(11) {
            let (uuid, now_ns) = (event.number(11).unwrap(), packet.number(8).unwrap());
            let track = tracks[&uuid].clone().unwrap();
            let (latest_ns, stack) = stacks.entry(uuid).or_default();
            assert!(now_ns >= *latest_ns, "{track} goes back in time");
            *latest_ns = now_ns;
            match event.number(9).unwrap() {
                2 => {
                    let slice = &mut trace.slices[stack.pop().unwrap()];
                    slice.length_ns = now_ns - slice.start_ns;
                }
                4 => (trace.counters).push((track, f64::from_bits(event.number(44).unwrap()))),
                kind => {
                    trace.slices.push(Slice {
                        track,
                        name: names[&event.number(10)].clone(),
                        start_ns: now_ns,
                        length_ns: 0,
                        depth: stack.len(),
                        flow_out: event.number(47),
                        flow_in: event.number(48),
                    });
                    stack.extend((kind == 1).then_some(trace.slices.len() - 1));
                }
            }
        }
    }
    assert!(stacks.values().all(|(_, stack)| stack.is_empty()));
    trace
}

impl Trace {
    fn named(&self, name: &str) -> Vec<&Slice> {
        self.slices.iter().filter(|one| one.name == name).collect()
    }
}

#[test]
fn a_flow_joins_each_launch_to_its_kernel() {
    let (mut recording, _) = stalled_loop(5);
    let captured = &mut recording.processes[0].history[0];
    (captured.captured, captured.gpu) = (true, Default::default());
    let trace = trace(&[recording], &[]);
    let launches = trace.named("cuLaunchKernel");
    assert_eq!((launches.len(), launches[0].flow_out), (15, None));
    for (index, launch) in launches.iter().enumerate().skip(1) {
        let ends = trace
            .slices
            .iter()
            .filter(|one| one.flow_in == launch.flow_out);
        let ends: Vec<_> = ends.map(|end| (&*end.track, &*end.name)).collect();
        assert_eq!(ends, [("stream 7", KERNELS[index % 3])]);
    }
}

#[test]
fn ranges_nest_round_calls_and_one_that_straddles_moves_aside() {
    let (mut recording, _) = stalled_loop(4);
    recording.processes[0].ranges.push(Range {
        thread: PID,
        start_ns: ORIGIN_NS + 2 * MILLISECOND,
        end_ns: ORIGIN_NS + 4 * MILLISECOND,
        name: "straddles".into(),
    });
    let trace = trace(&[recording], &[]);
    let places = ["frame", "submit", "cuLaunchKernel", "straddles"].map(|name| {
        let slice = trace.named(name)[0];
        (&*slice.track, slice.depth, slice.length_ns)
    });
    let expected = [
        ("main thread", 0, STEP_NS),
        ("main thread", 1, 50_000),
        ("main thread", 2, 4000),
        ("overlapping", 0, 2 * MILLISECOND),
    ];
    assert_eq!(places, expected);
}

#[test]
fn findings_and_load_have_tracks() {
    let (recording, stall) = stalled_loop(4);
    let timeless = Finding {
        code: "illegal-address".into(),
        ..Finding::default()
    };
    let trace = trace(&[recording], &[stall, timeless]);
    let stall = trace.named("warning[slow-kernel]")[0];
    assert_eq!(
        (stall.start_ns, stall.length_ns),
        (5 * MILLISECOND, SECOND + STEP_NS)
    );
    assert_eq!(trace.named("error[illegal-address]")[0].track, "Findings");
    assert!(trace.counters.contains(&("GPU 01234567 load".into(), 75.0)));
    assert!(
        trace
            .counters
            .contains(&("step time, worst".into(), 1002.0))
    );
}

#[test]
fn a_hung_kernel_and_its_waiter_last_to_the_end() {
    let (mut recording, _) = stalled_loop(3);
    hang_in_last_step(&mut recording);
    let trace = trace(&[recording], &[]);
    let [hung, behind, waiter] =
        ["track", "blend", "cuStreamSynchronize"].map(|name| trace.named(name)[2]);
    let end_ns = hung.start_ns + 10 * SECOND;
    assert_eq!(hung.length_ns, 10 * SECOND);
    assert_eq!((behind.start_ns, behind.length_ns), (end_ns, 0));
    assert_eq!(waiter.start_ns + waiter.length_ns, end_ns);
}

#[test]
fn processes_with_one_id_stay_apart() {
    let trace = trace(&[stalled_loop(2).0, stalled_loop(2).0], &[]);
    assert_eq!(BTreeSet::from_iter(&trace.pids).len(), 2);
    let flows = trace.slices.iter().filter_map(|slice| slice.flow_out);
    assert_eq!(BTreeSet::from_iter(flows).len(), 12);
}

#[test]
fn terminal_escapes_are_spelled_out() {
    let (mut recording, mut finding) = stalled_loop(2);
    name_everything(&mut recording, &mut finding, "\x1b[2J");
    let bytes = bytes(&[recording], &[finding]);
    let text = String::from_utf8_lossy(&bytes);
    assert!(text.contains(r"\u{1b}[2J") && !text.contains("\x1b[2J"));
}
