//! GPU load, Xid errors, the canary, and the GPU code in a binary.
#![cfg(target_os = "linux")]

mod reading;

pub use reading::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Idle,
    Busy,
    Urgent,
}

pub struct Monitor;

impl Monitor {
    pub fn start() -> Self {
        todo!()
    }
    pub fn watch(&self, _gpu: GpuUuid) {}
    pub fn set_pace(&self, _pace: Pace) {}
    pub fn request_processes(&self) {}
    pub fn drain(&self) -> Vec<Reading> {
        todo!()
    }
}

/// Displays as `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Architecture {
    pub major: u32,
    pub minor: u32,
    /// `a` or `f`.
    pub suffix: Option<char>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EmbeddedCode {
    pub cubins: Vec<Architecture>,
    pub ptx: Vec<Ptx>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ptx {
    pub target: Architecture,
    /// The version of the PTX language, as major and minor.
    pub version: (u32, u32),
}

impl std::fmt::Display for Architecture {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        todo!()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Native,
    ThroughPtx,
    No,
}

impl EmbeddedCode {
    pub fn is_empty(&self) -> bool {
        todo!()
    }
    pub fn runs_on(&self, _major: u32, _minor: u32) -> Fit {
        todo!()
    }
}

pub fn embedded_code(_path: impl AsRef<std::path::Path>) -> std::io::Result<EmbeddedCode> {
    todo!()
}

pub fn mps_active() -> bool {
    todo!()
}

pub fn canary_main(_gpus: &[GpuUuid]) -> ! {
    todo!()
}

pub struct Canary;

impl Canary {
    pub fn start(_command: std::process::Command) -> std::io::Result<Self> {
        todo!()
    }
    pub fn drain(&mut self) -> Vec<CanaryReading> {
        todo!()
    }
}
