//! A thread's way into the ring.
//!
//! A thread holds its block until that is full, so thousands of quiet threads could hold them all.
//! Only so many threads therefore get blocks of their own, and later ones share one writer.

use crate::arch::prefetch_for_writing;
use crate::sys::lock;
use cuwhy_ring::{Record, Ring};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Writers {
    ring: Ring,
    /// How many more threads may have blocks of their own.
    vacancies: AtomicUsize,
    common: Mutex<cuwhy_ring::Writer>,
}

impl Writers {
    pub fn new(ring: Ring) -> Writers {
        Writers {
            ring,
            vacancies: AtomicUsize::new(ring.blocks() / 4),
            common: Mutex::new(cuwhy_ring::Writer::new(ring, 0)),
        }
    }

    pub fn open(&'static self, tid: u32) -> Writer {
        let vacancy = (self.vacancies).fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        Writer {
            own: cuwhy_ring::Writer::new(self.ring, tid),
            shares: vacancy.is_err(),
            all: self,
            tid,
        }
    }

    /// Lends a writer that takes no lock, for code that may have interrupted the thread's own.
    pub fn briefly<T>(&'static self, write: impl FnOnce(&mut Writer) -> T) -> T {
        let tid = crate::sys::tid();
        let mut writer = Writer {
            own: cuwhy_ring::Writer::new(self.ring, tid),
            shares: false,
            all: self,
            tid,
        };
        let result = write(&mut writer);
        writer.own.seal();
        result
    }
}

pub struct Writer {
    own: cuwhy_ring::Writer,
    shares: bool,
    all: &'static Writers,
    tid: u32,
}

impl Writer {
    /// Appends a record, or counts it as dropped and returns false.
    #[inline(always)]
    pub fn write<R: Record>(&mut self, at_ns: u64, record: &R, tail: &[&[u8]]) -> bool {
        if self.shares {
            self.write_in_turn(at_ns, record, tail)
        } else {
            self.own.write(at_ns, record, tail)
        }
    }

    #[cold]
    #[inline(never)]
    fn write_in_turn<R: Record>(&self, at_ns: u64, record: &R, tail: &[&[u8]]) -> bool {
        lock(&self.all.common).write_for(self.tid, at_ns, record, tail)
    }

    /// Fetches the place of the next record. The driver's and the allocator's locks would wait for it.
    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch_for_writing(self.own.next_bytes());
    }

    /// Fetches what lies behind that, for a launch's arguments.
    #[inline(always)]
    pub fn prefetch_long_record(&self) {
        prefetch_for_writing(self.own.next_bytes().wrapping_add(3 * 64));
    }

    /// For a thread that ends.
    pub fn close(&mut self) {
        self.own.seal();
        self.all.vacancies.fetch_add((!self.shares).into(), Relaxed);
    }
}
