//! Damaged and hostile dumps: no panic, and no more memory than the size warrants.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use cuwhy_coredump::{Dump, Error, read};

use crate::builder::{CURRENT, dump};
use crate::built::hung_gpus;
use crate::fixture;

thread_local! {
    /// This thread's bytes in use, and their peak.
    static HEAP: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

fn count(bytes: isize) {
    let (used, peak) = HEAP.get();
    HEAP.set((used + bytes, peak.max(used + bytes)));
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: `alloc` took this pointer from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn read_within(bytes: &[u8], limit: usize) -> Result<Dump, Error> {
    HEAP.set((0, 0));
    let result = read(bytes);
    let peak = HEAP.get().1 as usize;
    assert!(peak <= limit, "{peak} bytes to read {}", bytes.len());
    result
}

fn mutate(original: &[u8], targets: &[usize], seed: u64, rounds: usize) {
    const EDGES: [u64; 8] = [
        0,
        1,
        64,
        0xffff,
        1 << 31,
        u32::MAX as u64,
        1 << 63,
        u64::MAX,
    ];
    let mut random = fastrand::Rng::with_seed(seed);
    let sound = read(original);
    let mut noticed = 0;
    for _ in 0..rounds {
        let mut bytes = original.to_vec();
        for _ in 0..random.usize(1..40) {
            let at = *random.choice(targets).unwrap();
            let value = match random.u8(..3) {
                0 => random.choice(EDGES).unwrap(),
                1 => u64::from(bytes[at] ^ (1 << random.u8(..8))),
                _ => random.u64(..),
            };
            let width = random.choice([1, 1, 4, 8]).unwrap().min(bytes.len() - at);
            bytes[at..at + width].copy_from_slice(&value.to_le_bytes()[..width]);
        }
        noticed += usize::from(read_within(&bytes, 16 * bytes.len()) != sound);
    }
    assert!(
        noticed > rounds / 20,
        "only {noticed} mutants reached the reader"
    );
}

#[test]
fn mutated_real_dumps() {
    for (seed, name) in (1..).zip(["assert.core", "illegal-load.core", "illegal-store.core"]) {
        let bytes = fixture(name);
        // The driver's own modules fill the middle. The program's module and the tables follow.
        let targets: Vec<_> = (0..0x110).chain(0x36f98..bytes.len()).collect();
        mutate(&bytes, &targets, seed, 300);
    }
}

#[test]
fn mutated_cubins_and_backtraces() {
    for (seed, gpu) in (1..).zip(hung_gpus()) {
        let bytes = dump(&[gpu], CURRENT);
        mutate(&bytes, &Vec::from_iter(0..bytes.len()), seed, 1500);
    }
}

#[test]
fn a_dump_cut_anywhere_is_truncated() {
    let bytes = fixture("assert.core");
    for size in (20..100).chain((100..bytes.len()).step_by(61)) {
        assert_eq!(
            read(&bytes[..size]),
            Err(Error::Truncated { size: size as u64 })
        );
    }
}

#[test]
fn sections_may_not_share_their_bytes() {
    let mut bytes = fixture("assert.core");
    let headers = u64::from_le_bytes(bytes[40..48].try_into().unwrap()) as usize;
    let largest_cubin = headers + 7 * 64;
    for section in 20..30 {
        bytes.copy_within(largest_cubin..largest_cubin + 64, headers + section * 64);
    }
    assert_eq!(read(&bytes), Err(Error::Damaged("its sections overlap")));
}

#[test]
fn a_small_dump_cannot_ask_for_a_huge_summary() {
    let [mut gpu, ..] = hung_gpus();
    let thread = &mut gpu.grids[0].1[0].threads[0];
    thread.stack = vec![thread.stack[0] + 16; 50_000];
    // Point the names of inlined functions at a megabyte of text.
    let headers = u64::from_le_bytes(gpu.cubin[40..48].try_into().unwrap()) as usize;
    let (debug_str, end) = (headers + 6 * 64, gpu.cubin.len() as u64);
    let place = [end.to_le_bytes(), (1u64 << 20).to_le_bytes()].concat();
    gpu.cubin[debug_str + 24..debug_str + 40].copy_from_slice(&place);
    gpu.cubin.extend(vec![b'x'; 1 << 20]);
    let result = read_within(&dump(&[gpu], CURRENT), 64 << 20);
    assert_eq!(
        result,
        Err(Error::Damaged("it describes more than its size can hold"))
    );
}
