//! The monitor's main thread.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::jetson::Jetson;
use super::nvml::NvmlGpus;
use super::shared::Shared;
use crate::{GpuUuid, Reading};

/// Errors are in words for the user.
pub trait Source {
    fn load(&mut self, gpu: GpuUuid) -> Result<Reading, String>;
    fn processes(&mut self, gpu: GpuUuid) -> Result<Reading, String>;
}

pub fn run(shared: &Arc<Shared>) {
    let mut last_sample = Instant::now();
    let mut source = None;
    let report = |outcome| match outcome {
        Ok(reading) => shared.push(reading),
        Err(words) => shared.missing(words),
    };
    while let Some(orders) = shared.next_orders(last_sample) {
        let source = source.get_or_insert_with(|| open(shared));
        if orders.sample_now {
            orders.gpus.iter().for_each(|&gpu| report(source.load(gpu)));
            last_sample = Instant::now();
        }
        if orders.list_processes {
            orders
                .gpus
                .iter()
                .for_each(|&gpu| report(source.processes(gpu)));
        }
    }
}

fn open(shared: &Arc<Shared>) -> Box<dyn Source> {
    // Newer Jetsons have an NVML too, but it does not know their load.
    match Jetson::find(Path::new("/sys")) {
        Some(jetson) => Box::new(jetson),
        None => Box::new(NvmlGpus::new(shared)),
    }
}
