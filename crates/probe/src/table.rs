//! A hash table for the launch path.
//!
//! A framework's own code empties the caches between two launches. A key and its value lie side by
//! side here, so a look-up waits for one cache line, and that line can be fetched ahead.

use crate::arch;

/// Keys are ids or handles, and never 0.
pub struct Table<V> {
    /// A power of two of them, of which at most half are taken. A free one has key 0.
    slots: Box<[(u64, V)]>,
    len: usize,
}

impl<V: Copy + Default> Default for Table<V> {
    fn default() -> Self {
        Table::with_slots(4)
    }
}

impl<V: Copy + Default> Table<V> {
    fn with_slots(count: usize) -> Self {
        Table {
            slots: vec![Default::default(); count].into(),
            len: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn home(&self, key: u64) -> usize {
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize & (self.slots.len() - 1)
    }

    /// The slot that has the key, or else the free one where it belongs.
    #[inline(always)]
    fn position(&self, key: u64) -> usize {
        let mut at = self.home(key);
        while (self.slots.get(at)).is_some_and(|slot| slot.0 != key && slot.0 != 0) {
            at = (at + 1) & (self.slots.len() - 1);
        }
        at
    }

    #[inline(always)]
    pub fn prefetch(&self, key: u64) {
        arch::prefetch(self.slots.as_ptr().wrapping_add(self.home(key)).cast());
    }

    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<&V> {
        let (found, value) = self.slots.get(self.position(key))?;
        (*found != 0).then_some(value)
    }

    #[inline(never)]
    pub fn insert(&mut self, key: u64, value: V) {
        if 2 * self.len >= self.slots.len() {
            let old = std::mem::replace(self, Table::with_slots(2 * self.slots.len()));
            for &(key, value) in &old.slots {
                self.place(key, value);
            }
        }
        self.place(key, value);
    }

    fn place(&mut self, key: u64, value: V) {
        let at = self.position(key);
        if let Some(slot) = self.slots.get_mut(at).filter(|_| key != 0) {
            self.len += usize::from(slot.0 == 0);
            *slot = (key, value);
        }
    }
}
