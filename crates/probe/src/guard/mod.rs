//! `--guard`: the probe serves the program's device memory itself, so that overruns show.
//!
//! ```text
//! | unused | the allocation | slack | an unmapped page |
//! ```
//!
//! An allocation is placed as near to the end of its pages as its alignment allows. An access past
//! the slack faults. The slack holds a pattern, which `slack` checks after each launch that is given
//! the allocation. A free unmaps the pages and keeps their addresses, so a later access faults too.
//!
//! This is the one part of the probe that does not pass calls on. Whatever it can't serve goes to
//! the driver as usual. It holds no lock across a call that can wait for the GPU.

mod blocks;
mod frees;
mod pages;
mod slack;

use crate::call::Call;
use crate::driver::{Driver, ask, privately};
use crate::process::Process;
use crate::sys::{lock, read};
use crate::thread::{self, Thread};
use cuwhy_ring::*;
use std::sync::Mutex;

const OUT_OF_MEMORY: u32 = 2;
/// From `CUmemLocationType` and `CUmemAllocationType`.
const ON_DEVICE: u32 = 1;
const PINNED: u32 = 1;

#[derive(Default)]
pub struct Guard {
    blocks: Mutex<blocks::Blocks>,
    pages: pages::Pages,
    slack: slack::Slack,
}

fn device_of(driver: &Driver, context: u64) -> Option<u32> {
    // SAFETY: takes no handle.
    driver.within(context, || ask(|out| unsafe { driver.context_device(out) }))
}

impl Guard {
    pub fn if_asked() -> Option<Box<Guard>> {
        std::env::var_os(GUARD_VARIABLE).map(|_| Box::default())
    }

    /// The call's result, unless the call is to be passed on.
    pub fn serve(&self, process: &Process, call: &Call, record: &mut CallRecord) -> Option<u32> {
        let driver = &process.driver;
        match call.api.kind {
            kind if kind.allocates() => {
                let served = privately(driver, || {
                    let request = self.request(process, call, record)?;
                    self.allocate(process, call, &request, record)
                });
                Some(served.unwrap_or_else(|| self.making_room(process, record, || call.forward())))
            }
            Kind::Free if call.index == ApiId::cuMemFree_v2 as usize => {
                privately(driver, || self.free(process, record))
            }
            Kind::AsyncFree => privately(driver, || self.free_in_stream(process, record)),
            _ => None,
        }
    }

    /// The program's own need of memory comes before our spare pages.
    fn making_room(&self, process: &Process, record: &CallRecord, ask: impl Fn() -> u32) -> u32 {
        let result = ask();
        let give_up_spares = || {
            self.finish_frees(&process.driver, record.context, frees::PATIENCE_NS)
                | self.pages.shed(&process.driver)
        };
        if result == OUT_OF_MEMORY && privately(&process.driver, give_up_spares) {
            ask()
        } else {
            result
        }
    }

    /// After each recorded call, and before its record is written.
    pub fn after(&self, thread: &mut Thread, call: &Call, record: &CallRecord, tail: [&[u8]; 2]) {
        let (process, kind) = (thread.process, call.api.kind);
        let driver = &process.driver;
        if record.flags & CONTEXT_ENDED != 0 {
            let is_green = call.index == ApiId::cuGreenCtxDestroy as usize;
            privately(driver, || {
                self.context_ended(driver, record.object, is_green)
            });
        } else if record.result == SUCCESS {
            match kind {
                Kind::Launch | Kind::GraphNode | Kind::Copy | Kind::BlockingCopy | Kind::Work => {
                    self.check_behind(thread, kind, record, tail);
                }
                Kind::CaptureEnd | Kind::GraphCopy => lock(&self.blocks).graph_made(record.object),
                Kind::GraphDestroy => lock(&self.blocks).graph_destroyed(record.object),
                Kind::PeerAccess => privately(driver, || {
                    let owner = device_of(driver, record.object);
                    if let Some((owner, peer)) = owner.zip(device_of(driver, record.context)) {
                        self.allow_peer(driver, owner, peer);
                    }
                }),
                Kind::Setup => self.note_pool(driver, call),
                _ => {}
            }
            if kind.is_sync() || kind == Kind::BlockingCopy {
                privately(driver, || self.finish_frees(driver, record.context, 0));
            }
        }
        self.slack.report(thread);
    }

    /// For a call that succeeded. Only pools of plain device memory are served.
    pub fn note_pool(&self, driver: &Driver, call: &Call) {
        let [first, second, third, ..] = *call.args;
        // SAFETY: the driver has accepted these `CUmemPoolProps`, or this many `CUmemAccessDesc`s.
        unsafe {
            if call.index == ApiId::cuMemPoolCreate as usize {
                if let [PINNED, 0, ON_DEVICE, device] = read::<[u32; 4]>(second) {
                    lock(&self.blocks).pools.insert(read(first), device);
                }
            } else if call.index == ApiId::cuMemPoolDestroy as usize {
                lock(&self.blocks).pools.remove(&(first as u64));
            } else if call.index == ApiId::cuMemPoolSetAccess as usize {
                let owner = lock(&self.blocks).pools.get(&(first as u64)).copied();
                for index in 0..third {
                    if let [ON_DEVICE, peer, 1 | 3] = read::<[u32; 3]>(second + 12 * index) {
                        privately(driver, || {
                            let owner =
                                owner.or_else(|| blocks::owner_of_default(driver, first as u64));
                            owner.inspect(|&owner| self.allow_peer(driver, owner, peer))
                        });
                    }
                }
            }
        }
    }

    /// Checks all of a context's slack, before the context or the process ends.
    pub fn sweep(&self, process: &'static Process, context: u64) {
        let driver = &process.driver;
        let check_all = || {
            self.finish_frees(driver, context, 0);
            let blocks = lock(&self.blocks).all_of(context);
            for block in &blocks {
                self.slack.is_intact(driver, block, &CallRecord::default());
            }
            Some(())
        };
        privately(driver, || driver.within(context, check_all));
        thread::with(process, |thread| self.slack.report(thread));
    }
}
