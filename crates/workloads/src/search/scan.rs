//! The automaton on a device: its tables, the two kernels and their twins.

use std::ops::Range;
use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};
use cuwhy_runtime::{Bare, Buffer, Device, In, InOut, Job, Kernel, Module, Out, Result, Shape};
use rayon::prelude::*;

use super::automaton::Automaton;
use super::host::Transitions;

/// The kernels read this many bytes at a time. A piece and its context are multiples of it.
pub const STEP: usize = 32;
const BLOCK: u32 = 1024;
/// More would leave too little cache for the rows that are not hot.
const MAX_SHARED_BYTES: usize = 162 << 10;
/// Where words are dense, a counter in shared memory saves more than a row there.
const MAX_HOT_COUNTERS: usize = 12_000;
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
            let mut counts = vec![0; visits.len()];
            layout
                .transitions(table, hot)
                .count(text, stretch, &mut counts);
            counts
        });
        for counts in counted.collect::<Vec<_>>() {
            visits
                .iter_mut()
                .zip(counts)
                .for_each(|(all, part)| *all += part);
        }
        Ok(())
    });
    // SAFETY: the parameters are those of `count_words`. `Tables` holds only states of its automaton,
    // has a counter for each that has a flag, and sizes the shared memory. Each text that it is
    // given begins with the automaton's context.
    unsafe { kernel.declare() }
});

static FIND: LazyLock<Kernel<FindSignature>> = LazyLock::new(|| {
    let kernel = MODULE.kernel::<FindSignature>("find_words").block(BLOCK);
    let kernel = kernel.twin(|_, (text, table, hot, layout, ends, found)| {
        let listed = layout.stretches(text).flat_map_iter(|stretch| {
            let ends = layout.transitions(table, hot).ends(text, stretch);
            ends.into_iter().map(|(end, state)| [end as u32, state])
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

    fn transitions<'a>(self, table: &'a [u32], hot: &'a [u8]) -> Transitions<'a> {
        Transitions {
            table,
            class_of: hot.first_chunk().expect("the classes come first"),
            classes: self.classes,
            start: self.start,
            context: self.context as usize,
        }
    }
}

/// Loads the kernels now, so that the first search need not.
pub fn load(device: &Device) -> Result<()> {
    device.load(&MODULE)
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
    pub fn new(devices: &[Device], automaton: &Automaton) -> Result<Self> {
        let home = crate::devices::home(devices)?;
        let limits = devices.iter().map(|device| device.info().max_shared_bytes);
        let shared = limits.fold(MAX_SHARED_BYTES, usize::min) - CLASS_BYTES - 2 * STEP;
        let counters = automaton.counted_states();
        let hot_counters = (shared * 3 / 4 / size_of::<u32>())
            .min(MAX_HOT_COUNTERS)
            .min(counters);
        let for_rows = (shared - hot_counters * size_of::<u32>()) / size_of::<u16>();
        let hot_rows = (for_rows / automaton.classes).min(automaton.states());

        let mut hot = automaton.class_of.to_vec();
        for &transition in &automaton.table[..hot_rows * automaton.classes] {
            hot.extend(u16::try_from(transition).unwrap_or(u16::MAX).to_le_bytes());
        }
        // The kernels read this in place of any later row.
        hot.extend(u16::MAX.to_le_bytes());
        hot.resize(hot.len().next_multiple_of(STEP), 0);
        Ok(Self {
            table: Buffer::from_slice(home, &automaton.table)?,
            hot: Buffer::from_slice(home, &hot)?,
            counters,
            layout: Layout {
                classes: automaton.classes as u32,
                start: automaton.start,
                context: automaton.context as u32,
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
