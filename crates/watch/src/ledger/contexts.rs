//! Gives contexts numbers that, unlike their handles, are never reused.

use cuwhy_recording::Call;
use cuwhy_ring::{APIS, ApiId, CallRecord, Operand};
use rustc_hash::{FxHashMap, FxHashSet};

const MOST_ENTRIES: usize = 1 << 16;

#[derive(Clone, Copy, Default)]
pub struct Context {
    pub number: u32,
    pub device: Option<u16>,
}

#[derive(Default)]
pub struct Contexts {
    by_handle: FxHashMap<u64, Context>,
    primaries: FxHashMap<u64, u64>,
    made: u32,
    /// Context and kernel.
    launched: FxHashSet<(u32, u64)>,
    /// The contexts in whose modules a kernel was found.
    homes: FxHashMap<u64, Vec<Context>>,
}

impl Contexts {
    pub fn get(&mut self, handle: u64) -> Context {
        if handle == 0 {
            Context::default()
        } else {
            *self.entry(handle)
        }
    }

    fn entry(&mut self, handle: u64) -> &mut Context {
        self.by_handle.entry(handle).or_insert_with(|| {
            self.made += 1;
            Context {
                number: self.made,
                device: None,
            }
        })
    }

    pub fn with_device(&mut self, handle: u64, device: u32) -> Context {
        let context = self.entry(handle);
        context.device = Some(device as u16);
        *context
    }

    pub fn created(&mut self, record: &CallRecord) -> Context {
        if record.api == ApiId::cuDevicePrimaryCtxRetain as u16 {
            self.primaries.insert(record.source, record.object);
        }
        self.with_device(record.object, record.source as u32)
    }

    /// The handle of the context that a teardown names only by its device.
    pub fn primary_of(&self, teardown: &CallRecord) -> Option<u64> {
        (APIS.get(usize::from(teardown.api))?.object == Operand::None).then_some(())?;
        self.primaries.get(&teardown.source).copied()
    }

    pub fn ended(&mut self, handle: u64) {
        let Some(old) = self.by_handle.remove(&handle) else {
            return;
        };
        self.launched.retain(|&(context, _)| context != old.number);
        self.homes
            .values_mut()
            .for_each(|homes| homes.retain(|home| home.number != old.number));
        // A primary context comes back under the same handle.
        if self.primaries.values().any(|&primary| primary == handle) {
            self.entry(handle).device = old.device;
        }
    }

    pub fn launched(&mut self, launch: &Call) {
        if self.launched.len() == MOST_ENTRIES {
            self.launched.clear();
        }
        self.launched.insert((launch.context, launch.object));
    }

    pub fn has_launched(&self, call: &Call) -> bool {
        call.object != 0 && self.launched.contains(&(call.context, call.object))
    }

    pub fn found_kernel(&mut self, call: &Call) {
        if self.homes.len() == MOST_ENTRIES {
            self.homes.clear();
        }
        let homes = self.homes.entry(call.object).or_default();
        // A library's kernel runs in any context, which number 0 stands for.
        let in_module = call.api == ApiId::cuModuleGetFunction as u16;
        let number = if in_module { call.context } else { 0 };
        if homes.iter().all(|home| home.number != number) {
            homes.push(Context {
                number,
                device: call.device,
            });
        }
    }

    /// The context of a launch's kernel, where that is never the launch's own.
    pub fn foreign_home(&self, launch: &Call) -> Option<Context> {
        let homes = self.homes.get(&launch.kernel()?)?;
        let elsewhere = homes
            .iter()
            .all(|home| home.number != 0 && home.number != launch.context);
        homes.first().copied().filter(|_| elsewhere)
    }
}
