//! Streams: which one a handle means, what work must wait for, and waiting for work.

use crate::call::{Call, Driver};
use crate::contexts::thread_id;
use crate::engine::{self, Op};
use crate::errors::*;
use crate::graphs::Node;
use crate::machine::{gpus, now};
use crate::pointers::Out;
use crate::table::Handle;
use std::collections::VecDeque;
use std::sync::Arc;

const LEGACY: Handle = 1;
const PER_THREAD: Handle = 2;
const NON_BLOCKING: u32 = 1;
const LAUNCH_QUEUE_DEPTH: usize = 1021;

#[derive(Default)]
pub struct Stream {
    pub id: u64,
    pub context: Handle,
    pub flags: u32,
    pub legacy: bool,
    /// It lives on until its work is done.
    pub destroyed: bool,
    pub ops: VecDeque<Op>,
    pub finished: u64,
    pub oldest_began: u64,
    pub queued_launches: usize,
}

/// The point at which a stream has finished `count` operations.
#[derive(Clone, Copy)]
pub struct Position {
    pub stream: Handle,
    id: u64,
    count: u64,
}

impl Stream {
    pub fn position(&self, stream: Handle, count: u64) -> Position {
        let id = self.id;
        Position { stream, id, count }
    }

    pub fn finish_oldest(&mut self, time: u64) {
        self.ops.pop_front();
        self.finished += 1;
        self.oldest_began = time;
    }

    pub fn is_blocking(&self) -> bool {
        self.flags & NON_BLOCKING == 0
    }

    fn waits_for(&self, other: &Stream) -> bool {
        let both_block = self.is_blocking() && other.is_blocking();
        self.context == other.context && self.legacy != other.legacy && both_block
    }
}

impl Driver {
    pub fn end_of(&self, handle: Handle) -> Position {
        let stream = &self.streams[handle];
        stream.position(handle, stream.finished + stream.ops.len() as u64)
    }

    pub fn reached(&self, position: Position) -> bool {
        let stream = self.streams.get(position.stream);
        stream.is_none_or(|stream| stream.id != position.id || stream.finished >= position.count)
    }

    fn ends_of(&self, wanted: impl Fn(&Stream) -> bool) -> Vec<Position> {
        let streams = self.busy.iter().filter(|&&s| wanted(&self.streams[s]));
        streams.map(|&stream| self.end_of(stream)).collect()
    }

    /// What new work on a stream waits for in others, by the legacy stream's rule.
    fn implicit_waits(&self, stream: Handle) -> Vec<Position> {
        self.ends_of(|other| self.streams[stream].waits_for(other))
    }

    fn add_stream(&mut self, context: Handle, flags: u32, legacy: bool) -> Handle {
        let id = self.new_id();
        self.streams.insert(Stream {
            id,
            context,
            flags,
            legacy,
            ..Stream::default()
        })
    }
}

impl Call {
    /// The stream that a caller's handle means; its context may have faulted.
    pub fn resolve(&mut self, handle: Handle) -> Result<Handle> {
        let owner = match handle {
            0 if self.per_thread => thread_id(),
            0 | LEGACY => 0,
            PER_THREAD => thread_id(),
            _ => {
                let stream = self.streams.get(handle).filter(|s| !s.destroyed);
                self.live(stream.ok_or(INVALID_HANDLE)?.context)?;
                return Ok(handle);
            }
        };
        let context = self.live(0)?;
        if let Some(&stream) = self.contexts[context].default_streams.get(&owner) {
            return Ok(stream);
        }
        let stream = self.add_stream(context, 0, owner == 0);
        self.contexts[context].default_streams.insert(owner, stream);
        Ok(stream)
    }

    /// The stream that a handle means, and its context, fit to take work.
    pub fn stream(&mut self, handle: Handle) -> Result<(Handle, Handle)> {
        let stream = self.resolve(handle)?;
        let context = self.healthy(self.streams[stream].context)?;
        self.check_legacy_use(stream)?;
        Ok((stream, context))
    }

    /// Queues one piece of work, or adds it to the stream's capture.
    pub fn submit(&mut self, stream: Handle, ops: Vec<Op>) -> Result {
        if self.capture_of(stream).is_some() {
            return self.capture_node(stream, Node { ops, function: 0 });
        }
        let context = self.streams[stream].context;
        let has_room = |d: &Driver| d.streams[stream].queued_launches < LAUNCH_QUEUE_DEPTH;
        if !has_room(self) || self.script.driver_held {
            self.wait(context, |d| has_room(d) && !d.script.driver_held)?;
        }
        let context = &self.contexts[context];
        let stopped = context.fault.is_some() || gpus()[context.device].is_frozen();
        if !ops.is_empty() || stopped || !self.busy.is_empty() {
            self.streams[stream].queued_launches += 1;
            self.enqueue(stream, ops.into_iter().chain([Op::LaunchEnd]));
        }
        Ok(())
    }

    pub fn submit_to(&mut self, handle: Handle, op: Op) -> Result {
        let (stream, _) = self.stream(handle)?;
        self.submit(stream, vec![op])
    }

    /// Queues operations that take no place in the launch queue.
    pub fn enqueue(&mut self, handle: Handle, ops: impl IntoIterator<Item = Op>) {
        let awaited = self.contexts[self.streams[handle].context].awaits;
        let waits = self.implicit_waits(handle).into_iter();
        let waits = waits.chain(awaited).map(Op::After);
        let stream = &mut self.streams[handle];
        let was_idle = stream.ops.is_empty();
        stream.ops.extend(waits.chain(ops));
        if was_idle && !stream.ops.is_empty() {
            stream.oldest_began = now();
            self.busy.push(handle);
            self.advance();
            if self.busy == [handle] {
                engine::wake();
            }
        }
    }

    fn wait_for_all(&mut self, context: Handle, ends: &[Position]) -> Result {
        self.wait(context, |d| ends.iter().all(|&end| d.reached(end)))
    }

    /// Waits for all that the context has queued so far.
    pub fn drain(&mut self, context: Handle) -> Result {
        let ends = self.ends_of(|stream| stream.context == context);
        self.wait_for_all(context, &ends)
    }

    /// What a synchronize or a query of this stream looks at.
    fn awaited(&mut self, handle: Handle) -> Result<(Handle, Vec<Position>)> {
        let (stream, context) = self.stream(handle)?;
        self.break_captures(STREAM_CAPTURE_UNSUPPORTED, |c| c.includes(stream))?;
        self.forbid_during_capture()?;
        let mut ends = vec![self.end_of(stream)];
        if self.streams[stream].legacy {
            ends.extend(self.implicit_waits(stream));
        }
        Ok((context, ends))
    }

    pub fn synchronize_stream(&mut self, handle: Handle) -> Result {
        let (context, ends) = self.awaited(handle)?;
        self.wait_for_all(context, &ends)
    }

    fn query_stream(&mut self, handle: Handle) -> Result {
        let (_, ends) = self.awaited(handle)?;
        self.advance();
        require(ends.iter().all(|&end| self.reached(end)), NOT_READY)
    }

    fn create_stream(&mut self, flags: u32) -> Result<Handle> {
        let context = self.current()?;
        if flags > NON_BLOCKING {
            return Err(self.explain(INVALID_VALUE, "Unknown flags for a stream"));
        }
        Ok(self.add_stream(context, flags, false))
    }

    fn destroy_stream(&mut self, handle: Handle) -> Result {
        require(self.resolve(handle)? == handle, INVALID_HANDLE)?;
        self.streams[handle].destroyed = true;
        if !self.busy.contains(&handle) {
            self.streams.remove(handle);
        }
        Ok(())
    }

    fn describe(&mut self, handle: Handle) -> Result<&Stream> {
        let stream = self.resolve(handle)?;
        Ok(&self.streams[stream])
    }
}

type Callback = extern "C" fn(Handle, i32, usize);

exports! { call:
    cuStreamCreate @2000 (out: Out<Handle>, flags: u32) => out.set(call.create_stream(flags)?);
    cuStreamCreateWithPriority @5050 (out: Out<Handle>, flags: u32, priority: i32) => out.set(call.create_stream(flags)?);
    cuStreamDestroy_v2 @4000 (stream: Handle) => call.destroy_stream(stream)?;
    cuStreamSynchronize / cuStreamSynchronize_ptsz @2000 (stream: Handle) => call.synchronize_stream(stream)?;
    cuStreamQuery / cuStreamQuery_ptsz @2000 (stream: Handle) => call.query_stream(stream)?;
    cuStreamGetCtx / cuStreamGetCtx_ptsz @9020 (stream: Handle, out: Out<Handle>) => out.set(call.describe(stream)?.context);
    #[cfg(not(old_driver))]
    cuStreamGetCtx_v2 / cuStreamGetCtx_v2_ptsz @12050 (stream: Handle, out: Out<Handle>, green: Out<Handle>) => {
        out.set(call.describe(stream)?.context);
        green.set(0);
    };
    cuStreamGetId / cuStreamGetId_ptsz @12000 (stream: Handle, out: Out<u64>) => out.set(call.describe(stream)?.id);
    cuStreamGetFlags / cuStreamGetFlags_ptsz @5050 (stream: Handle, out: Out<u32>) => out.set(call.describe(stream)?.flags);
    cuStreamWaitValue32 / cuStreamWaitValue32_ptsz @8000 (stream: Handle, address: u64, value: u32, comparison: u32) =>
        call.submit_to(stream, Op::WaitValue { address, value, comparison })?;
    cuStreamWaitValue32_v2 / cuStreamWaitValue32_v2_ptsz @11070 (stream: Handle, address: u64, value: u32, comparison: u32) =>
        call.submit_to(stream, Op::WaitValue { address, value, comparison })?;
    cuStreamWriteValue32 / cuStreamWriteValue32_ptsz @8000 (stream: Handle, address: u64, value: u32, flags: u32) =>
        call.submit_to(stream, Op::Write(address, value))?;
    cuStreamWriteValue32_v2 / cuStreamWriteValue32_v2_ptsz @11070 (stream: Handle, address: u64, value: u32, flags: u32) =>
        call.submit_to(stream, Op::Write(address, value))?;
    cuLaunchHostFunc / cuLaunchHostFunc_ptsz @10000 (stream: Handle, function: extern "C" fn(usize), data: usize) =>
        call.submit_to(stream, Op::Host(Arc::new(move || function(data))))?;
    #[cfg(not(old_driver))]
    cuLaunchHostFunc_v2 @13010 (stream: Handle, function: extern "C" fn(usize), data: usize, mode: u32) =>
        call.submit_to(stream, Op::Host(Arc::new(move || function(data))))?;
    cuStreamAddCallback / cuStreamAddCallback_ptsz @5000 (stream: Handle, function: Callback, data: usize, flags: u32) =>
        call.submit_to(stream, Op::Host(Arc::new(move || function(stream, 0, data))))?;
}
