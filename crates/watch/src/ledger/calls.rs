//! What each kind of call changes in the ledger.

use super::{Ledger, Observer};
use cuwhy_recording::{Argument, Call, Escape, Shape, StreamRole, Work};
use cuwhy_ring::{self as ring, APIS, CallRecord, Kind, NOT_READY, SUCCESS};
use zerocopy::FromBytes;

const MAX_ESCAPES: usize = 64;

impl Ledger {
    pub(super) fn resolve(&mut self, thread: u32, record: &CallRecord) -> Option<Call> {
        let kind = APIS.get(usize::from(record.api))?.kind;
        let primary = (kind == Kind::Teardown)
            .then(|| self.contexts.primary_of(record))
            .flatten();
        let named = matches!(kind, Kind::ContextSync | Kind::Teardown) && record.object != 0;
        let current = self.contexts.get(primary.unwrap_or(if named {
            record.object
        } else {
            record.context
        }));
        let stream = self.queues.stream_of(record, thread, current.number);
        // Work runs where its stream is, which need not be the thread's context.
        let home = stream
            .filter(|_| record.result == SUCCESS)
            .map(|(_, stream)| stream);
        Some(Call {
            api: record.api,
            kind,
            thread,
            stream: stream.map_or(0, |(id, _)| id),
            context: home.map_or(current.number, |stream| stream.context),
            device: home.map_or(current.device, |stream| stream.device),
            start_ns: record.start_ns,
            end_ns: record.end_ns,
            result: record.result,
            site: record.site,
            object: record.object,
            source: record.source,
            size: record.size,
            polls: record.polls,
            captured: record.flags & ring::CAPTURED != 0,
            ..Call::default()
        })
    }

    pub(super) fn called(
        &mut self,
        thread: u32,
        record: &CallRecord,
        tail: &[u8],
        observer: &mut impl Observer,
    ) -> Option<()> {
        let mut call = self.resolve(thread, record)?;
        let mut arguments = Vec::new();
        if let Ok((shape, rest)) = ring::Shape::read_from_prefix(tail) {
            call.shape = Shape {
                grid: shape.grid,
                block: shape.block,
                shared_bytes: shape.shared_bytes,
            };
            arguments = self.queues.spare_arguments.pop().unwrap_or_default();
            arguments.clear();
            let words = <[ring::Argument]>::ref_from_bytes(rest).unwrap_or_default();
            arguments.extend(words.iter().map(|word| Argument {
                value: word.value,
                parameter: word.parameter,
                offset: word.offset,
                parameter_bytes: word.parameter_bytes,
            }));
        }
        self.process.counts.calls += u64::from(call.polls.max(1));
        self.last_call_ns = self.last_call_ns.max(call.end_ns);
        observer.called(&call);
        if call.result == SUCCESS {
            self.failures.note_success(&call);
            if !call.captured {
                self.look_for_races(&call, record, &arguments);
            }
            if self.succeeded(&mut call, record, arguments) {
                return Some(());
            }
        } else if call.result != NOT_READY {
            self.failed(&call, record);
            self.driver_refused(&call);
        }
        if call.kind == Kind::CaptureEnd {
            self.graphs.end_capture(&call);
        }
        if record.flags & ring::CONTEXT_ENDED != 0 {
            self.context_ended(&call, record);
        }
        self.history.push(call);
        Some(())
    }

    /// Returns whether the call was queued, and so joins the history only when it is done.
    fn succeeded(
        &mut self,
        call: &mut Call,
        record: &CallRecord,
        arguments: Vec<Argument>,
    ) -> bool {
        match call.kind {
            Kind::CaptureBegin => self.graphs.begin_capture(call),
            Kind::EventRecord if call.captured => self.queues.forget_event(call.object),
            Kind::Alloc => {
                self.allocated(call);
                self.count_guarded(call, record.flags);
            }
            _ if call.captured => self.graphs.add_node(call, arguments),
            kind if kind.queues_work() => {
                self.count_launch(call, &arguments);
                let loaded_ns = if kind == Kind::Launch {
                    self.launched(call)
                } else {
                    0
                };
                let graph = (kind == Kind::GraphLaunch).then(|| self.graphs.replayed(call.object));
                if let Some(shared) = &graph {
                    self.process.counts.replays += 1;
                    self.collectives.replayed(&shared.graph, call);
                }
                return self.queues.push(
                    Work {
                        call: *call,
                        arguments,
                        loaded_ns,
                        ..Work::default()
                    },
                    record,
                    graph,
                );
            }
            Kind::GraphNode => self.graphs.add_node(call, arguments),
            Kind::GraphCopy | Kind::GraphEmbed | Kind::GraphEdit | Kind::GraphDestroy => {
                self.graphs.change(call);
            }
            Kind::EventRecord if record.stream == 0 => {
                let contexts = self.contexts.with_its_green_ones(call.source);
                self.queues.record_contexts(call, &contexts);
            }
            Kind::EventWait if record.stream == 0 => {
                let contexts = self.contexts.with_its_green_ones(call.source);
                self.queues.make_contexts_wait(call, &contexts);
            }
            Kind::EventRecord => self.queues.record_event(call),
            Kind::EventWait => self.queues.wait_for_event(call),
            Kind::EventDestroy => {
                self.queues.forget_event(call.object);
                self.contexts.event_destroyed(call.object);
            }
            kind if kind.is_sync() || kind.is_poll() => self.queues.synchronized(call),
            Kind::HostAlloc => self.allocated(call),
            Kind::Free | Kind::AsyncFree => {
                self.memory.freed(call);
                self.usage.freed(call);
                if call.kind == Kind::AsyncFree {
                    self.block_returned(call.object);
                }
            }
            Kind::EventCreate => self.contexts.event_created(call),
            // A library's kernel is only named here, and loaded at its first use.
            Kind::FindKernel if call.api == ring::ApiId::cuLibraryGetKernel as u16 => {}
            Kind::FindKernel | Kind::PrepareKernel => {
                self.contexts.use_kernel(call);
            }
            Kind::StreamCreate => self.queues.streams.created(call),
            Kind::StreamDestroy => self.queues.streams.destroyed(record.stream, call.start_ns),
            Kind::PeerAccess => {
                self.process
                    .peers
                    .insert((call.context, self.contexts.get(call.object).number));
            }
            Kind::ContextCreate => {
                let context = self.contexts.created(record);
                (call.context, call.device) = (context.number, context.device);
            }
            _ => {}
        }
        false
    }

    fn allocated(&mut self, made: &Call) {
        self.memory.allocated(made);
        self.usage.allocated(made);
        let end = made.object.saturating_add(made.size);
        (self.pools).forget(made.object, end, &mut self.usage.releaser());
    }

    /// Returns when the kernel was loaded.
    fn launched(&mut self, launch: &Call) -> u64 {
        self.process.counts.launches += 1;
        self.note_escape(launch);
        self.contexts.use_kernel(launch)
    }

    fn note_escape(&mut self, launch: &Call) {
        let Some(capture) = self.graphs.capture_by(launch.thread) else {
            return;
        };
        let role = self
            .queues
            .streams
            .get(launch.stream)
            .map(|stream| stream.role);
        if !matches!(role, Some(StreamRole::Legacy | StreamRole::PerThread(_))) {
            return;
        }
        let escapes = &mut self.process.escapes;
        if let Some(known) = escapes
            .iter_mut()
            .find(|known| known.launch.site == launch.site)
        {
            known.count += 1;
        } else if escapes.len() < MAX_ESCAPES {
            escapes.push(Escape {
                launch: *launch,
                capture: *capture,
                count: 1,
            });
        }
    }

    fn context_ended(&mut self, teardown: &Call, record: &CallRecord) {
        self.queues.context_ended(teardown.context);
        self.memory.context_ended(teardown);
        self.usage.context_ended(teardown.context);
        self.graphs.context_ended(teardown.context);
        self.contexts.ended(record.object);
        if self.faults.first.is_none() {
            self.process
                .peers
                .retain(|&(a, b)| a != teardown.context && b != teardown.context);
        }
    }
}
