//! Pointers that a C caller lends for one call.
//!
//! They are only ever made by being passed in, so each is null or as valid as the C API demands.

use std::ffi::{CStr, c_char};

/// Where a result goes. Null means that the caller does not want it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn set(self, value: T) {
        self.set_all(&[value]);
    }

    pub fn set_all(self, values: &[T]) {
        if !self.is_null() {
            // SAFETY: callers write no more elements than the C caller said it has room for.
            unsafe { self.0.copy_from(values.as_ptr(), values.len()) }
        }
    }

    pub fn get(self) -> Option<T> {
        In(self.0).get()
    }
}

impl Out<u8> {
    /// Writes as much of `text` as fits in `room` bytes, with a terminator.
    pub fn set_text(self, text: &str, room: usize) {
        if let Some(room) = room.checked_sub(1) {
            self.set_all(&[&text.as_bytes()[..text.len().min(room)], &[0]].concat());
        }
    }
}

/// An argument passed by address.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    pub fn null() -> Self {
        Self(std::ptr::null())
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn get(self) -> Option<T> {
        self.at_byte(0)
    }

    pub fn at(self, index: usize) -> Option<T> {
        self.at_byte(index * size_of::<T>())
    }

    pub fn at_byte<U>(self, offset: usize) -> Option<U> {
        // SAFETY: callers read only what the C API says is there.
        (!self.is_null()).then(|| unsafe { self.0.byte_add(offset).cast::<U>().read_unaligned() })
    }

    pub fn skip_bytes(self, offset: usize) -> Self {
        Self(self.0.wrapping_byte_add(offset))
    }
}

impl In<u8> {
    pub fn text(self) -> Option<String> {
        // SAFETY: the C API asks for a terminated string here.
        let text = (!self.is_null()).then(|| unsafe { CStr::from_ptr(self.0.cast::<c_char>()) })?;
        Some(text.to_string_lossy().into_owned())
    }
}
