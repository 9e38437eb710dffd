//! The words on slices. Each is worked out once, since reading a stack is slow.

use crate::text::visible;
use cuwhy_diagnose::blame::{base_name, location_of};
use cuwhy_diagnose::{result_name, words};
use cuwhy_recording::{Call, Kind, NOT_READY, Process, SUCCESS, Shape};
use serde::Serialize;
use std::collections::HashMap;

/// C++ templates make names of many kilobytes.
const LONGEST_NAME: usize = 400;

/// What a colour stands for.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Launch,
    Copy,
    Wait,
    Memory,
    Other,
    Range,
    Error,
    Warning,
}

/// What the calls from one place have in common.
#[derive(Serialize)]
pub struct Name {
    pub call: String,
    /// What it is called on a stream.
    pub work: String,
    pub kernel: Option<String>,
    /// The user's line, and its text.
    pub place: Option<String>,
    pub source: Option<String>,
    pub tone: Tone,
}

/// What varies among them.
#[derive(Serialize)]
pub struct Detail {
    /// An index into [`Names::names`].
    pub name: u32,
    /// A launch's shape, or a size.
    pub operands: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(PartialEq, Eq, Hash)]
struct DetailKey {
    name: u32,
    shape: ([u32; 3], [u32; 3], u32),
    bytes: u64,
    error: Option<u32>,
    captured: bool,
}

pub struct Names<'a> {
    pub names: Vec<Name>,
    pub details: Vec<Detail>,
    process: &'a Process,
    by_place: HashMap<(u16, u64, Option<u64>), u32>,
    by_operands: HashMap<DetailKey, u32>,
    by_range: HashMap<&'a str, u32>,
}

impl<'a> Names<'a> {
    pub(super) fn new(process: &'a Process) -> Names<'a> {
        Names {
            names: Vec::new(),
            details: Vec::new(),
            process,
            by_place: HashMap::new(),
            by_operands: HashMap::new(),
            by_range: HashMap::new(),
        }
    }

    pub(super) fn of_call(&mut self, call: &Call) -> u32 {
        let place = self.by_place.entry((call.api, call.site, call.kernel()));
        let name = *place.or_insert_with(|| append(&mut self.names, name(self.process, call)));
        let sized = call.kind.allocates() || tone(call.kind) == Tone::Copy;
        let key = DetailKey {
            name,
            shape: (call.shape.grid, call.shape.block, call.shape.shared_bytes),
            bytes: if sized { call.size } else { 0 },
            error: (![SUCCESS, NOT_READY].contains(&call.result)).then_some(call.result),
            captured: call.captured,
        };
        *self.by_operands.entry(key).or_insert_with_key(|key| {
            let detail = Detail {
                name,
                operands: operands(&call.shape, key.bytes, call.captured),
                error: key.error.map(result_name),
            };
            append(&mut self.details, detail)
        })
    }

    pub(super) fn of_range(&mut self, text: &'a str) -> u32 {
        *self.by_range.entry(text).or_insert_with(|| {
            let name = Name {
                call: short(text),
                work: String::new(),
                kernel: None,
                place: None,
                source: None,
                tone: Tone::Range,
            };
            let detail = Detail {
                name: append(&mut self.names, name),
                operands: String::new(),
                error: None,
            };
            append(&mut self.details, detail)
        })
    }
}

fn append<T>(list: &mut Vec<T>, item: T) -> u32 {
    list.push(item);
    list.len() as u32 - 1
}

fn name(process: &Process, call: &Call) -> Name {
    let location = location_of(process, call);
    let source = location.as_ref().and_then(|location| {
        (process.symbols).source_line(location.file.as_deref()?, location.line?)
    });
    let work = match words::kernel_name(process, call) {
        Some(kernel) => kernel,
        None if call.kind.queues_work() => words::work_name(process, call),
        None => String::new(),
    };
    Name {
        call: short(&words::call_name(process, call)),
        work: short(&work),
        kernel: words::kernel_signature(process, call).as_deref().map(short),
        place: location.as_ref().map(|at| short(&words::place(at))),
        source: source.map(|line| short(line.trim())),
        tone: tone(call.kind),
    }
}

fn tone(kind: Kind) -> Tone {
    match kind {
        Kind::Launch | Kind::GraphLaunch => Tone::Launch,
        Kind::Copy | Kind::BlockingCopy => Tone::Copy,
        Kind::Free | Kind::AsyncFree => Tone::Memory,
        Kind::MemoryWait | Kind::EventWait => Tone::Wait,
        _ if kind.allocates() => Tone::Memory,
        _ if kind.is_sync() || kind.is_poll() => Tone::Wait,
        _ => Tone::Other,
    }
}

fn operands(shape: &Shape, bytes: u64, captured: bool) -> String {
    let mut parts = Vec::new();
    if *shape != Shape::default() {
        parts.push(format!("grid {}", words::dimensions(shape.grid)));
        parts.push(format!("block {}", words::dimensions(shape.block)));
    }
    if shape.shared_bytes != 0 {
        parts.push(words::bytes(shape.shared_bytes.into()) + " shared");
    }
    if bytes != 0 {
        parts.push(words::bytes(bytes));
    }
    if captured {
        parts.push("captured into a graph".into());
    }
    parts.join(", ")
}

pub fn process_name(process: &Process) -> String {
    let program = match base_name(&process.executable) {
        "" => "process".into(),
        program => visible(program),
    };
    match process.rank() {
        Some(rank) => format!("rank {rank} · {program}"),
        None => program,
    }
}

fn short(text: &str) -> String {
    match text.char_indices().nth(LONGEST_NAME) {
        Some((end, _)) => visible(&text[..end]) + "…",
        None => visible(text),
    }
}
