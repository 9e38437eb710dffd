//! Arms the driver's dump trigger, late and only when the supervisor asks.

use crate::process::Process;
use cuwhy_ring::{DUMP_ARMED, DUMP_REFUSED, SUCCESS};
use std::sync::atomic::Ordering::*;

// From `CUcoredumpSettings`.
const USER_TRIGGER: u32 = 4;
const FILE: u32 = 5;
const PIPE: u32 = 6;
const GENERATION_FLAGS: u32 = 7;
/// Skip unrelocated images, and global, shared, local and constant memory.
const SKIP_ALL_MEMORY: u32 = 0b10_1111;

pub fn arm_if_asked(process: &Process) {
    let shared = process.ring.shared();
    if shared.requests.arm_dump.load(Acquire) == 0 || shared.watcher.dump_answer.load(Relaxed) != 0
    {
        return;
    }
    let stem = shared
        .requests
        .dump_stem
        .iter()
        .map(|byte| byte.load(Relaxed));
    let stem: Vec<u8> = stem.take_while(|&byte| byte != 0).collect();
    let set = |attribute, value: &[u8]| {
        let mut bytes = value.len();
        // SAFETY: the value has the size that is stated.
        unsafe {
            process
                .driver
                .set_dump_attribute(attribute, value.as_ptr(), &mut bytes)
                == SUCCESS
        }
    };
    // Older drivers lack the flags, and would then write all of the GPU's memory.
    let armed = set(GENERATION_FLAGS, &SKIP_ALL_MEMORY.to_ne_bytes())
        && set(FILE, &[&stem, &b".core\0"[..]].concat())
        && set(PIPE, &[&stem, &b".pipe\0"[..]].concat())
        && set(USER_TRIGGER, &[1]);
    shared
        .watcher
        .dump_answer
        .store(if armed { DUMP_ARMED } else { DUMP_REFUSED }, Release);
}
