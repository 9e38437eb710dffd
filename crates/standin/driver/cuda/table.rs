//! Objects by handle. A freed handle is the next one given out, as heap addresses are.

use std::ops::{Index, IndexMut};

pub type Handle = u64;

const SPACING: u64 = 16;

/// `KIND` keeps the handles of different tables apart.
pub struct Table<T, const KIND: u64> {
    slots: Vec<Option<T>>,
    free: Vec<usize>,
}

impl<T, const KIND: u64> Default for Table<T, KIND> {
    fn default() -> Self {
        let (slots, free) = Default::default();
        Self { slots, free }
    }
}

impl<T, const KIND: u64> Table<T, KIND> {
    const FIRST: Handle = 0x5000_0000_0000 + (KIND << 32);

    fn handle(slot: usize) -> Handle {
        Self::FIRST + slot as u64 * SPACING
    }

    fn slot(handle: Handle) -> usize {
        (handle.wrapping_sub(Self::FIRST) / SPACING) as usize
    }

    pub fn insert(&mut self, value: T) -> Handle {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(value);
        Self::handle(slot)
    }

    pub fn get(&self, handle: Handle) -> Option<&T> {
        self.slots.get(Self::slot(handle))?.as_ref()
    }

    pub fn get_mut(&mut self, handle: Handle) -> Option<&mut T> {
        self.slots.get_mut(Self::slot(handle))?.as_mut()
    }

    pub fn remove(&mut self, handle: Handle) -> Option<T> {
        let value = self.slots.get_mut(Self::slot(handle))?.take()?;
        self.free.push(Self::slot(handle));
        Some(value)
    }

    pub fn find_all(&self, wanted: impl Fn(&T) -> bool) -> Vec<Handle> {
        let matches = |slot: &usize| self.slots[*slot].as_ref().is_some_and(&wanted);
        let slots = (0..self.slots.len()).filter(matches);
        slots.map(Self::handle).collect()
    }

    pub fn remove_all(&mut self, unwanted: impl Fn(&T) -> bool) {
        for handle in self.find_all(unwanted) {
            self.remove(handle);
        }
    }
}

impl<T, const KIND: u64> Index<Handle> for Table<T, KIND> {
    type Output = T;

    fn index(&self, handle: Handle) -> &T {
        self.get(handle).expect("stand-in: destroyed while in use")
    }
}

impl<T, const KIND: u64> IndexMut<Handle> for Table<T, KIND> {
    fn index_mut(&mut self, handle: Handle) -> &mut T {
        let value = self.get_mut(handle);
        value.expect("stand-in: destroyed while in use")
    }
}
