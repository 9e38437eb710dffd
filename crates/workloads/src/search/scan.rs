//! The automaton on a device: its tables, the two kernels and their twins.

use std::ops::Range;
use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};
use cuwhy_runtime::{Bare, Buffer, Device, In, InOut, Job, Kernel, Module, Out, Result, Shape};
use rayon::prelude::*;

use super::automaton::Automaton;

/// The kernels read this many bytes at a time. A piece and its context are multiples of it.
pub const STEP: usize = 32;
const BLOCK: u32 = 1024;
/// More would leave too little cache for the rows that are not hot.
const MAX_SHARED_BYTES: usize = 96 << 10;
const CLASS_BYTES: usize = 256;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Layout {
    classes: u32,
    start: u32,
    context: u32,
    hot_rows: u32,
    hot_counters: u32,
}

type Bytes = In<Buffer<u8>>;
type Table = Bare<In<Buffer<u32>>>;
type CountSignature = (Bytes, Table, Bytes, Layout, Bare<InOut<Buffer<u64>>>);
type Ends = Bare<Out<Buffer<[u32; 2]>>>;
type FindSignature = (Bytes, Table, Bytes, Layout, Ends, Bare<InOut<Buffer<u32>>>);

static MODULE: LazyLock<Module> =
    LazyLock::new(|| Module::ptx(include_str!("../../kernels/search.ptx")));

static COUNT: LazyLock<Kernel<CountSignature>> = LazyLock::new(|| {
    let kernel = MODULE.kernel::<CountSignature>("count_words").block(BLOCK);
    let kernel = kernel.twin(|_, (text, table, hot, layout, visits)| {
        let counted = layout.stretches(text).map(|stretch| {
            let mut counts = vec![0u32; table.len() / layout.classes as usize];
            layout.scan(text, stretch, table, hot, |_, state, flag| {
                counts[state as usize] += flag
            });
            counts
        });
        for counts in counted.collect::<Vec<_>>() {
            visits
                .iter_mut()
                .zip(counts)
                .for_each(|(all, part)| *all += u64::from(part));
        }
        Ok(())
    });
    // SAFETY: the parameters are those of `count_words`. `Tables` holds only states of its automaton,
    // has a counter for each that has a flag, and sizes the shared memory. `Searcher` checks each
    // piece's context.
    unsafe { kernel.declare() }
});

static FIND: LazyLock<Kernel<FindSignature>> = LazyLock::new(|| {
    let kernel = MODULE.kernel::<FindSignature>("find_words").block(BLOCK);
    let kernel = kernel.twin(|_, (text, table, hot, layout, ends, found)| {
        let listed = layout.stretches(text).flat_map_iter(|stretch| {
            let mut ends = Vec::new();
            layout.scan(text, stretch, table, hot, |offset, state, flag| {
                ends.extend((flag == 1).then_some([offset as u32, state]));
            });
            ends
        });
        let listed: Vec<_> = listed.collect();
        ends[..listed.len()].copy_from_slice(&listed);
        found[0] = listed.len() as u32;
        Ok(())
    });
    // SAFETY: as for `COUNT`. `Tables::find` gives it a zeroed cursor and room for an end per byte.
    unsafe { kernel.declare() }
});

impl Layout {
    fn stretches(self, text: &[u8]) -> impl ParallelIterator<Item = Range<usize>> + use<> {
        let (first, end) = (self.context as usize, text.len());
        let share = (end - first)
            .div_ceil(rayon::current_num_threads())
            .max(first);
        let starts = (first..end).into_par_iter().step_by(share);
        starts.map(move |start| start..end.min(start + share))
    }

    /// Calls `visit` with each byte's offset, the state before it and the transition's flag.
    fn scan(
        self,
        text: &[u8],
        stretch: Range<usize>,
        table: &[u32],
        class_of: &[u8],
        mut visit: impl FnMut(usize, u32, u32),
    ) {
        let class_of = &class_of[..CLASS_BYTES];
        let follow = |state: u32, byte: u8| {
            table[(state * self.classes + u32::from(class_of[usize::from(byte)])) as usize]
        };
        let state_at = |offset: usize| {
            let context = text[offset - self.context as usize..offset].iter();
            context.fold(self.start, |state, &byte| follow(state, byte) >> 1)
        };
        let mut advance = |state: &mut u32, offset: usize| {
            let transition = follow(*state, text[offset]);
            visit(offset, *state, transition & 1);
            *state = transition >> 1;
        };
        // Each lookup waits for the one before, so several runs take turns.
        const RUNS: usize = 8;
        let run_len = stretch.len() / RUNS;
        let start_of = |run: usize| stretch.start + run * run_len;
        let mut states: [u32; RUNS] = std::array::from_fn(|run| state_at(start_of(run)));
        for step in 0..run_len {
            for (run, state) in states.iter_mut().enumerate() {
                advance(state, start_of(run) + step);
            }
        }
        (start_of(RUNS)..stretch.end).for_each(|offset| advance(&mut states[RUNS - 1], offset));
    }
}

pub struct Tables {
    table: Buffer<u32>,
    /// The bytes' classes and the first rows, as shared memory holds them.
    hot: Buffer<u8>,
    layout: Layout,
    counters: usize,
}

impl Tables {
    /// Tables that fit the shared memory of all `devices`.
    pub fn new(devices: &[Device], automaton: &Automaton, context: usize) -> Result<Self> {
        let home = crate::devices::home(devices)?;
        let limits = devices.iter().map(|device| device.info().max_shared_bytes);
        let shared = limits.fold(MAX_SHARED_BYTES, usize::min) - CLASS_BYTES - STEP;
        let counters = automaton.counted_states();
        let hot_counters = (shared / 2 / size_of::<u32>()).min(counters);
        let for_rows = (shared - hot_counters * size_of::<u32>()) / size_of::<u16>();
        let hot_rows = (for_rows / automaton.classes).min(automaton.states());

        let mut hot = automaton.class_of.to_vec();
        for &transition in &automaton.table[..hot_rows * automaton.classes] {
            hot.extend(u16::try_from(transition).unwrap_or(u16::MAX).to_le_bytes());
        }
        hot.resize(hot.len().next_multiple_of(STEP), 0);
        Ok(Self {
            table: Buffer::from_slice(home, &automaton.table)?,
            hot: Buffer::from_slice(home, &hot)?,
            counters,
            layout: Layout {
                classes: automaton.classes as u32,
                start: automaton.start,
                context: context as u32,
                hot_rows: hot_rows as u32,
                hot_counters: hot_counters as u32,
            },
        })
    }

    fn shape(&self) -> Shape {
        let counters = self.layout.hot_counters as usize * size_of::<u32>();
        Shape::resident().shared_bytes(self.hot.len() + counters)
    }

    /// Counters for [`count`](Self::count), one for each state that has words.
    pub fn counters(&self, device: &Device) -> Buffer<u64> {
        Buffer::zeroed(device, self.counters)
    }

    pub fn count(&self, job: &Job, text: &Buffer<u8>, visits: &mut Buffer<u64>) -> Result<()> {
        let arguments = (text, &self.table, &self.hot, self.layout, visits);
        job.launch(&COUNT, self.shape(), arguments)
    }

    /// Where words end, as `[offset, state]` in any order.
    pub fn find(&self, job: &Job, text: &Buffer<u8>) -> Result<Buffer<[u32; 2]>> {
        let (mut ends, mut found) = (Buffer::zeroed(job, text.len()), Buffer::zeroed(job, 1));
        let arguments = (
            text,
            &self.table,
            &self.hot,
            self.layout,
            &mut ends,
            &mut found,
        );
        job.launch(&FIND, self.shape(), arguments)?;
        // A power of two keeps the sizes that the host's pool has to hold few.
        let found = found.read()?[0] as usize;
        ends.truncate(found.next_power_of_two())?;
        job.download(&ends)?;
        ends.truncate(found)?;
        Ok(ends)
    }
}
