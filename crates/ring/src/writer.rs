use crate::{BLOCK_BYTES, BLOCKS, EntryHeader, Record, Ring, SEALED};
use core::sync::atomic::Ordering::*;
use zerocopy::IntoBytes;

/// One thread's way into a ring.
pub struct Writer {
    ring: Ring,
    tid: u32,
    block: Option<usize>,
    filled: usize,
}

impl Writer {
    pub fn new(ring: Ring, tid: u32) -> Writer {
        Writer {
            ring,
            tid,
            block: None,
            filled: 0,
        }
    }

    /// Appends a record, or counts it as dropped and returns false.
    #[inline(always)]
    pub fn write<R: Record>(&mut self, at_ns: u64, record: &R, tail: &[&[u8]]) -> bool {
        let bytes = size_of::<R>() + tail.iter().map(|part| part.len()).sum::<usize>();
        let stride = size_of::<EntryHeader>() + bytes.next_multiple_of(8);
        let block = match self.block {
            Some(block) if self.filled + stride <= BLOCK_BYTES => block,
            _ => match self.next_block(stride) {
                Some(block) => block,
                None => {
                    self.ring.shared().dropped_records.fetch_add(1, Relaxed);
                    return false;
                }
            },
        };
        let mut cursor = self.ring.block(block).wrapping_add(self.filled);
        let mut put = |part: &[u8]| {
            // SAFETY: the block is ours, and has room for `stride` bytes.
            unsafe { cursor.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            cursor = cursor.wrapping_add(part.len());
        };
        put(EntryHeader {
            at_ns,
            tag: R::TAG,
            bytes: bytes as u32,
        }
        .as_bytes());
        put(record.as_bytes());
        tail.iter()
            .filter(|part| !part.is_empty())
            .for_each(|part| put(part));
        self.filled += stride;
        self.ring.shared().blocks[block % BLOCKS]
            .filled
            .store(self.filled as u32, Release);
        true
    }

    /// Where the next record is likely to go.
    #[inline]
    pub fn next_bytes(&self) -> *const u8 {
        self.ring
            .block(self.block.unwrap_or(0))
            .wrapping_add(self.filled)
    }

    /// Gives the present block up.
    pub fn seal(&mut self) {
        if let Some(block) = self.block.take() {
            let state = &self.ring.shared().blocks[block % BLOCKS];
            state.filled.store(self.filled as u32 | SEALED, Release);
        }
    }

    /// Takes the lowest free block, so that a ring that is read in time touches little memory.
    #[cold]
    fn next_block(&mut self, stride: usize) -> Option<usize> {
        if stride > BLOCK_BYTES {
            return None;
        }
        self.seal();
        let shared = self.ring.shared();
        for (index, word) in shared.taken.iter().enumerate() {
            let mut taken = word.load(Relaxed);
            while taken != u64::MAX {
                let bit = taken.trailing_ones();
                taken = word.fetch_or(1 << bit, Acquire);
                if taken & (1 << bit) == 0 {
                    let block = index * 64 + bit as usize;
                    shared.blocks[block % BLOCKS].tid.store(self.tid, Relaxed);
                    (self.block, self.filled) = (Some(block), 0);
                    return self.block;
                }
            }
        }
        None
    }
}
