//! Contexts: primary and created, each thread's stack of them, and their destruction.

use crate::call::Call;
use crate::devices::device;
use crate::errors::*;
use crate::machine::{MILLISECOND, gpus, now};
use crate::pointers::Out;
use crate::table::Handle;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Life {
    #[default]
    Live,
    Dying,
    Dead,
}

#[derive(Clone, Copy)]
pub struct Fault {
    pub code: i32,
    pub published_at: u64,
}

#[derive(Default)]
pub struct Context {
    /// A primary context keeps its handle over a reset, but not its id.
    pub id: u64,
    pub device: usize,
    pub life: Life,
    pub fault: Option<Fault>,
    pub reaches_peer: bool,
    /// What all its later work comes after.
    pub awaits: Option<crate::streams::Position>,
    /// By thread id, with the legacy stream under 0.
    pub default_streams: BTreeMap<u64, Handle>,
}

impl Context {
    pub fn sticky_error(&self) -> Result {
        match self.fault {
            Some(fault) if fault.published_at <= now() => {
                if fault.code == crate::errors::ASSERT {
                    crate::kernel_module::print_asserts();
                }
                Err(fault.code)
            }
            _ => Ok(()),
        }
    }
}

#[derive(Default)]
pub struct Primary {
    handle: Handle,
    retained: u32,
    flags: u32,
}

thread_local! {
    // Never dropped, because programs call the driver from destructors.
    static STACK: ManuallyDrop<RefCell<Vec<Handle>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
    static THREAD: Cell<u64> = const { Cell::new(0) };
}

pub fn thread_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    if THREAD.get() == 0 {
        THREAD.set(NEXT.fetch_add(1, Relaxed));
    }
    THREAD.get()
}

pub fn top() -> Option<Handle> {
    STACK.with(|stack| stack.borrow().last().copied())
}

fn push(context: Handle) {
    STACK.with(|stack| stack.borrow_mut().push(context));
}

fn pop() -> Option<Handle> {
    STACK.with(|stack| stack.borrow_mut().pop())
}

impl Call {
    /// Checks that a context exists; it may have faulted. Null means the current one.
    pub fn live(&self, context: Handle) -> Result<Handle> {
        let given = Some(context).filter(|handle| *handle != 0);
        let context = given.or_else(top).ok_or(INVALID_CONTEXT)?;
        match self.contexts.get(context).ok_or(INVALID_CONTEXT)?.life {
            Life::Live => Ok(context),
            Life::Dying => self.misuse("was called on a context during its destruction"),
            Life::Dead => Err(CONTEXT_IS_DESTROYED),
        }
    }

    pub fn healthy(&self, context: Handle) -> Result<Handle> {
        let context = self.live(context)?;
        self.contexts[context].sticky_error()?;
        Ok(context)
    }

    pub fn current(&self) -> Result<Handle> {
        self.healthy(0)
    }

    fn new_context(&mut self, device: usize) -> Context {
        self.clients[device].get_or_insert_with(|| gpus()[device].client(std::process::id()));
        Context {
            id: self.new_id(),
            device,
            ..Context::default()
        }
    }

    fn create_context(&mut self, ordinal: i32) -> Result<Handle> {
        let context = self.new_context(device(ordinal)?);
        let handle = self.contexts.insert(context);
        push(handle);
        Ok(handle)
    }

    fn primary_life(&self, device: usize) -> Life {
        let context = self.contexts.get(self.primaries[device].handle);
        context.map_or(Life::Dead, |context| context.life)
    }

    fn retain_primary(&mut self, device: usize) -> Handle {
        while self.primary_life(device) == Life::Dying {
            self.sleep(MILLISECOND);
        }
        if self.primary_life(device) == Life::Dead {
            let context = self.new_context(device);
            match self.primaries[device].handle {
                0 => self.primaries[device].handle = self.contexts.insert(context),
                handle => self.contexts[handle] = context,
            }
        }
        self.primaries[device].retained += 1;
        self.primaries[device].handle
    }

    fn release_primary(&mut self, device: usize) -> Result {
        let retained = &mut self.primaries[device].retained;
        *retained = retained.checked_sub(1).ok_or(INVALID_CONTEXT)?;
        if *retained == 0 {
            self.reset_primary(device);
        }
        Ok(())
    }

    fn reset_primary(&mut self, device: usize) {
        if self.primary_life(device) == Life::Live {
            self.tear_down(self.primaries[device].handle);
        }
    }

    fn destroy_context(&mut self, context: Handle) -> Result {
        let is_primary = self.primaries.iter().any(|p| p.handle == context);
        require(context != 0 && !is_primary, INVALID_CONTEXT)?;
        self.tear_down(self.live(context)?);
        self.contexts.remove(context);
        if top() == Some(context) {
            pop();
        }
        Ok(())
    }

    fn tear_down(&mut self, context: Handle) {
        self.contexts[context].life = Life::Dying;
        // A context that has faulted is destroyed all the same.
        let _ = self.drain(context);
        // Long enough for a watcher that was not parked to be caught.
        self.sleep(2 * MILLISECOND);
        let driver = &mut **self;
        driver
            .busy
            .retain(|&s| driver.streams[s].context != context);
        driver.captures.retain(|c| c.context != context);
        driver.streams.remove_all(|s| s.context == context);
        driver.modules.remove_all(|m| m.context == Some(context));
        driver.functions.remove_all(|f| f.context == Some(context));
        driver.free_all_of(context);
        driver.contexts[context].life = Life::Dead;
    }

    fn synchronize_context(&mut self, context: Handle) -> Result {
        let context = self.healthy(context)?;
        self.break_captures(STREAM_CAPTURE_UNSUPPORTED, |c| c.context == context)?;
        self.drain(context)
    }

    fn enable_peer(&mut self, peer: Handle) -> Result {
        let (context, peer) = (self.current()?, self.live(peer)?);
        let peer_device = self.contexts[peer].device;
        let context = &mut self.contexts[context];
        require(context.device != peer_device, INVALID_DEVICE)?;
        let already = std::mem::replace(&mut context.reaches_peer, true);
        require(!already, PEER_ACCESS_ALREADY_ENABLED)
    }
}

exports! { call:
    cuDevicePrimaryCtxRetain @7000 (out: Out<Handle>, ordinal: i32) => out.set(call.retain_primary(device(ordinal)?));
    cuDevicePrimaryCtxRelease @7000 (ordinal: i32) => call.release_primary(device(ordinal)?)?;
    cuDevicePrimaryCtxRelease_v2 @11000 (ordinal: i32) => call.release_primary(device(ordinal)?)?;
    cuDevicePrimaryCtxReset @7000 (ordinal: i32) => call.reset_primary(device(ordinal)?);
    cuDevicePrimaryCtxReset_v2 @11000 (ordinal: i32) => call.reset_primary(device(ordinal)?);
    cuDevicePrimaryCtxSetFlags_v2 @11000 (ordinal: i32, flags: u32) => call.primaries[device(ordinal)?].flags = flags;
    cuDevicePrimaryCtxGetState @7000 (ordinal: i32, flags: Out<u32>, active: Out<i32>) => {
        flags.set(call.primaries[device(ordinal)?].flags);
        active.set(i32::from(call.primary_life(device(ordinal)?) == Life::Live));
    };
    cuCtxCreate_v2 @3020 (out: Out<Handle>, flags: u32, ordinal: i32) => out.set(call.create_context(ordinal)?);
    cuCtxCreate_v3 @11040 (out: Out<Handle>, affinities: usize, count: i32, flags: u32, ordinal: i32) =>
        out.set(call.create_context(ordinal)?);
    #[cfg(not(old_driver))]
    cuCtxCreate_v4 @12050 (out: Out<Handle>, parameters: usize, flags: u32, ordinal: i32) =>
        out.set(call.create_context(ordinal)?);
    cuCtxDestroy_v2 @4000 (context: Handle) => call.destroy_context(context)?;
    cuCtxGetCurrent @4000 (out: Out<Handle>) => out.set(top().unwrap_or(0));
    cuCtxSetCurrent @4000 (context: Handle) => {
        require(context == 0 || call.contexts.get(context).is_some(), INVALID_CONTEXT)?;
        pop();
        if context != 0 {
            push(context);
        }
    };
    cuCtxPushCurrent_v2 @4000 (context: Handle) => {
        require(context != 0, INVALID_VALUE)?;
        push(call.live(context)?);
    };
    cuCtxPopCurrent_v2 @4000 (out: Out<Handle>) => out.set(pop().ok_or(INVALID_CONTEXT)?);
    cuCtxGetId @12000 (context: Handle, out: Out<u64>) => out.set(call.contexts[call.live(context)?].id);
    cuCtxGetDevice @2000 (out: Out<i32>) => out.set(call.contexts[call.live(0)?].device as i32);
    #[cfg(not(old_driver))]
    cuCtxGetDevice_v2 @13000 (out: Out<i32>, context: Handle) => out.set(call.contexts[call.live(context)?].device as i32);
    cuCtxSynchronize @2000 () => call.synchronize_context(0)?;
    #[cfg(not(old_driver))]
    cuCtxSynchronize_v2 @13000 (context: Handle) => call.synchronize_context(context)?;
    cuCtxEnablePeerAccess @4000 (peer: Handle, flags: u32) => call.enable_peer(peer)?;
    cuCtxGetStreamPriorityRange @5050 (least: Out<i32>, greatest: Out<i32>) => {
        least.set(0);
        greatest.set(-5);
    };
}
