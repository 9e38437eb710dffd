//! Reads one ring, and puts the records of all its threads in order.
//!
//! One thread's records are nearly in order already. So each block is cut into runs that are, and
//! the runs are merged where they lie. A backlog thus takes next to no memory of our own.

use cuwhy_recording::ReplayPosition;
use cuwhy_ring::*;
use memmap2::{MmapRaw, UncheckedAdvice};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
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
}

/// How much of a block has been read, and whose records come next if not its first thread's.
#[derive(Clone, Copy, Default)]
struct Cursor {
    offset: u32,
    author: Option<u32>,
    /// Its runs that have yet to be handed over.
    runs: u32,
    /// Nothing will come after those.
    is_complete: bool,
}

/// Records of one thread that lie side by side and in order. Runs compare by their first records.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Run {
    order: u64,
    block: usize,
    offset: usize,
    end: usize,
    thread: u32,
}

/// At one time, sites follow their modules and calls follow their failures.
#[inline]
fn order_of(entry: &Entry) -> u64 {
    entry.at_ns << 1 | u64::from(matches!(entry.tag, CallRecord::TAG | SiteRecord::TAG))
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
        let (blocks, mut runs) = (Vec::from_iter(self.ring.taken_blocks()), Vec::new());
        for &block in &blocks {
            self.cut_into_runs(block, until_ns, &mut runs);
            self.free_if_read(block);
        }
        let has_backlog = (blocks.iter().rev())
            .take_while(|&&block| block >= RESIDENT_BLOCKS)
            .any(|&block| self.cursors[block].is_complete);
        let (mut runs, mut count) = (BinaryHeap::from_iter(runs.into_iter().map(Reverse)), 0);
        while let Some(Reverse(mut run)) = runs.pop() {
            let bytes = self.ring.filled(run.block).0.get(..run.end);
            let mut is_overtaken = false;
            while let Some((entry, stride)) =
                (bytes.and_then(|bytes| bytes.get(run.offset..))).and_then(read_entry)
            {
                run.order = order_of(&entry);
                is_overtaken = runs.peek().is_some_and(|Reverse(next)| *next < run);
                if is_overtaken {
                    break;
                }
                take(run.thread, entry);
                (run.offset, count) = (run.offset + stride, count + 1);
            }
            if is_overtaken {
                runs.push(Reverse(run));
            } else {
                self.cursors[run.block].runs -= 1;
                self.free_if_read(run.block);
            }
        }
        if has_backlog {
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

    /// Moves a block's cursor past its new records from before `until_ns`, and adds them to `runs`.
    fn cut_into_runs(&mut self, block: usize, until_ns: u64, runs: &mut Vec<Run>) {
        let (bytes, is_sealed) = self.ring.filled(block);
        let first_thread = self.ring.shared().blocks[block].tid.load(Relaxed);
        let cursor = &mut self.cursors[block];
        let (mut offset, mut previous) = (cursor.offset as usize, None);
        cursor.is_complete = is_sealed;
        while let Some((entry, stride)) = bytes.get(offset..).and_then(read_entry) {
            // A time far ahead is a scribble or another clock, and must not block the ring.
            if (entry.at_ns.checked_sub(until_ns)).is_some_and(|ahead| ahead < 1 << 32) {
                cursor.is_complete = false;
                break;
            }
            if entry.tag == AuthorRecord::TAG {
                cursor.author = entry.parse().map(|(AuthorRecord { tid }, _)| tid as u32);
                previous = None;
            }
            let (order, end) = (order_of(&entry), offset + stride);
            let is_in_order = previous.replace(order).is_some_and(|last| last <= order);
            match runs.last_mut() {
                Some(run) if is_in_order => run.end = end,
                _ => {
                    cursor.runs += 1;
                    runs.push(Run {
                        order,
                        block,
                        offset,
                        end,
                        thread: cursor.author.unwrap_or(first_thread),
                    });
                }
            }
            offset = end;
        }
        cursor.offset = offset as u32;
    }

    /// Writers get a block back at once, so that a long drain does not leave the ring full.
    fn free_if_read(&mut self, block: usize) {
        let cursor = &mut self.cursors[block];
        if cursor.is_complete && cursor.runs == 0 {
            *cursor = Cursor::default();
            self.ring.free(block);
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn empty_feed() -> Feed {
        let file = tempfile::tempfile().unwrap();
        file.set_len(MIN_RING_BYTES as u64).unwrap();
        std::os::unix::fs::FileExt::write_all_at(&file, &VERSION.to_ne_bytes(), 0).unwrap();
        Feed::map(file.into()).unwrap()
    }

    /// The times and threads of the records from before `until_ns`.
    fn drained(feed: &mut Feed, until_ns: u64) -> Vec<(u64, u32)> {
        let mut all = Vec::new();
        feed.drain(until_ns, |thread, entry| {
            all.extend((entry.tag == RangeRecord::TAG).then_some((entry.at_ns, thread)));
        });
        all
    }

    #[test]
    fn records_come_once_and_in_order_however_they_were_written() {
        let mut feed = empty_feed();
        let mut writers = [1, 2, 3].map(|thread| Writer::new(feed.ring, thread));
        let mut written = Vec::new();
        for index in 0..5000 {
            // Some records are written late, and the third writer is shared by two threads.
            let at_ns = 100 + index * 2 - u64::from(index % 7 == 0) * 21;
            let thread = (index * index / 5 % 4) as u32 + 1;
            let writer = &mut writers[(thread as usize - 1).min(2)];
            assert!(writer.write_for(thread, at_ns, &RangeRecord::default(), &[]));
            written.push((at_ns, thread));
        }
        written.sort_unstable();
        let early = drained(&mut feed, 4000);
        assert!(early.len() > 1900 && early.iter().all(|&(at_ns, _)| at_ns < 4000));
        writers.iter_mut().for_each(Writer::seal);
        assert_eq!([early, drained(&mut feed, u64::MAX)].concat(), written);
        assert_eq!(feed.ring.taken_blocks().count(), 0);
    }

    #[test]
    fn a_full_ring_has_room_again_before_it_has_been_read_to_its_end() {
        let mut feed = empty_feed();
        let (mut writer, mut at_ns) = (Writer::new(feed.ring, 1), 1);
        while writer.write(at_ns, &RangeRecord::default(), &[]) {
            at_ns += 1;
        }
        feed.drain(at_ns, |_, entry| {
            if entry.at_ns == at_ns / 2 {
                assert!(writer.write(at_ns, &RangeRecord::default(), &[]));
            }
        });
        assert_eq!(drained(&mut feed, u64::MAX), [(at_ns, 1)]);
    }
}
