//! Native and Python stacks of another process, and their symbols.
#![cfg(target_os = "linux")]

mod model;

pub use model::*;

#[derive(Default)]
pub struct Symbolizer;

impl Symbolizer {
    pub fn symbolize(&mut self, _places: &[CodeAddress]) -> Vec<Vec<SourceFrame>> {
        todo!()
    }
}

pub struct Inspector;

impl Inspector {
    pub fn new(_pid: u32) -> Self {
        todo!()
    }
    pub fn threads(&mut self, _how: Disturbance) -> Snapshot {
        todo!()
    }
    pub fn some_threads(&mut self, _tids: &[u32], _how: Disturbance) -> Snapshot {
        todo!()
    }
}

pub fn blockers(_pid: u32) -> Vec<(u32, Blocker)> {
    todo!()
}

pub fn is_stopped(_pid: u32) -> bool {
    todo!()
}
