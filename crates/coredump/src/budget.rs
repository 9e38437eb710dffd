//! A cap on work that a few bytes of input can ask for many times over, such as a long name that
//! every frame repeats.

use std::cell::Cell;

/// Bytes that may still be scanned or allocated.
pub struct Budget(Cell<usize>);

impl Budget {
    pub fn for_input(size: usize) -> Self {
        Self(Cell::new(size.saturating_mul(4).saturating_add(16 << 20)))
    }

    /// `None` once the budget is gone, which fails the whole read.
    pub fn spend(&self, bytes: usize) -> Option<()> {
        self.0.set(self.0.get().saturating_sub(bytes));
        (!self.is_spent()).then_some(())
    }

    pub fn is_spent(&self) -> bool {
        self.0.get() == 0
    }

    /// The NUL-terminated string at `offset` in a string table.
    pub fn string(&self, table: &[u8], offset: u64) -> Option<String> {
        self.spend(1)?;
        let rest = table.get(usize::try_from(offset).ok()?..)?;
        self.text(rest.split(|&byte| byte == 0).next()?)
    }

    pub fn text(&self, bytes: &[u8]) -> Option<String> {
        self.spend(bytes.len())?;
        Some(String::from_utf8_lossy(bytes).into_owned())
    }
}
