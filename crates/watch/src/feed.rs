//! Reads one ring, and puts the records of all its threads in order.

use cuwhy_recording::ReplayPosition;
use cuwhy_ring::*;
use memmap2::{MmapRaw, UncheckedAdvice};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::*;

/// Blocks past these are given back to the system after a backlog.
const RESIDENT_BLOCKS: usize = 256;

pub struct Feed {
    memory: MmapRaw,
    ring: Ring,
    cursors: Vec<Cursor>,
    batch: Vec<Place>,
}

/// How much of a block has been read, and whose records come next if not its first thread's.
#[derive(Clone, Copy, Default)]
struct Cursor {
    offset: u32,
    author: Option<u32>,
}

#[derive(Clone, Copy)]
struct Place {
    order: u64,
    thread: u32,
    block: u16,
    offset: u16,
}

impl Feed {
    pub fn map(memory: OwnedFd) -> io::Result<Feed> {
        let file = File::from(memory);
        if file.metadata()?.len() == 0 {
            return Err(io::Error::other(
                "its `ulimit -f` or `ulimit -v` leaves no room to record it",
            ));
        }
        let memory = MmapRaw::map_raw(&file)?;
        let other_version = || io::Error::other("its probe is from another version of cuwhy");
        if !(MIN_RING_BYTES..=RING_BYTES).contains(&memory.len()) {
            return Err(other_version());
        }
        // SAFETY: the mapping is large enough, and lives as long as the ring.
        let ring = unsafe { Ring::with_bytes(memory.as_mut_ptr(), memory.len()) };
        if ring.shared().version.load(Relaxed) != VERSION {
            return Err(other_version());
        }
        Ok(Feed {
            memory,
            ring,
            cursors: vec![Cursor::default(); ring.blocks()],
            batch: Vec::new(),
        })
    }

    pub fn shared(&self) -> &Shared {
        self.ring.shared()
    }

    /// Brings up to date where the replays of marked graphs stand, and since when.
    pub fn read_replays(&self, positions: &mut Vec<ReplayPosition>, at_ns: u64) {
        let earlier = positions
            .drain(..)
            .map(|one| ((one.executable, one.start), one.since_ns));
        let since = rustc_hash::FxHashMap::from_iter(earlier);
        for (executable, stretch) in self.ring.used_replay_slots().filter_map(|slot| slot.read()) {
            let mut position = ReplayPosition::default();
            (position.executable, position.kernels) = (executable, stretch.kernels.into());
            (position.start, position.end) = (stretch.start.into(), stretch.end.into());
            position.since_ns = *since.get(&(executable, position.start)).unwrap_or(&at_ns);
            positions.push(position);
        }
    }

    /// Hands over each record from before `until_ns`, with its thread, and says how many.
    /// Later ones wait for the next time, since what they follow from may not have been read.
    pub fn drain(&mut self, until_ns: u64, mut take: impl FnMut(u32, Entry)) -> usize {
        let (mut emptied, mut highest) = (Vec::new(), 0);
        for block in self.ring.taken_blocks() {
            let (bytes, sealed) = self.ring.filled(block);
            let cursor = &mut self.cursors[block];
            let (mut offset, mut held_back) = (cursor.offset as usize, false);
            let first_thread = self.ring.shared().blocks[block].tid.load(Relaxed);
            while let Some((entry, stride)) = bytes.get(offset..).and_then(read_entry) {
                // A time far ahead is a scribble or another clock, and must not block the ring.
                held_back = entry
                    .at_ns
                    .checked_sub(until_ns)
                    .is_some_and(|ahead| ahead < 1 << 32);
                if held_back {
                    break;
                }
                if entry.tag == AuthorRecord::TAG {
                    cursor.author = entry.parse().map(|(AuthorRecord { tid }, _)| tid as u32);
                }
                // At one time, sites follow their modules and calls follow their failures.
                let second = matches!(entry.tag, CallRecord::TAG | SiteRecord::TAG);
                let order = entry.at_ns << 1 | u64::from(second);
                self.batch.push(Place {
                    order,
                    thread: cursor.author.unwrap_or(first_thread),
                    block: block as u16,
                    offset: offset as u16,
                });
                offset += stride;
            }
            cursor.offset = offset as u32;
            if sealed && !held_back {
                emptied.push(block);
                highest = block;
            }
        }
        self.batch.sort_by_key(|place| place.order);
        let count = self.batch.len();
        for Place {
            thread,
            block,
            offset,
            ..
        } in self.batch.drain(..)
        {
            let bytes = self.ring.filled(block.into()).0;
            if let Some((entry, _)) = bytes.get(offset.into()..).and_then(read_entry) {
                take(thread, entry);
            }
        }
        for block in emptied {
            self.cursors[block] = Cursor::default();
            self.ring.free(block);
        }
        if highest >= RESIDENT_BLOCKS {
            self.batch = Vec::new();
            let start = HEADER_BYTES + RESIDENT_BLOCKS * BLOCK_BYTES;
            // SAFETY: the mapping is shared, so its contents stay.
            unsafe {
                self.memory
                    .unchecked_advise_range(
                        UncheckedAdvice::DontNeed,
                        start,
                        self.memory.len() - start,
                    )
                    .ok();
            }
        }
        count
    }

    pub fn slots(&self) -> impl Iterator<Item = (u32, &ThreadSlot)> {
        let used = self.shared().slots_used.load(Acquire) as usize;
        let slots = self.shared().slots.iter().take(used);
        slots
            .map(|slot| (slot.tid.load(Acquire), slot))
            .filter(|(tid, _)| *tid != 0)
    }

    pub fn wake_watcher(&self) {
        let asleep = &self.shared().watcher.asleep;
        asleep.store(0, SeqCst);
        // SAFETY: the word lies in our mapping.
        unsafe { libc::syscall(libc::SYS_futex, asleep.as_ptr(), libc::FUTEX_WAKE, 1) };
    }
}
