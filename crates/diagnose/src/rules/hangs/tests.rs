use crate::Code;
use crate::Severity::*;
use crate::testing::*;
use cuwhy_recording::*;

const QUEUE: &str = "/usr/lib/python3.12/queue.py";

fn spinning(mut sketch: Sketch) -> Sketch {
    sketch.queue_kernel("spin", 2, 10);
    sketch
}

#[test]
fn a_wait_for_a_kernel_is_a_note_until_the_run_ends_in_it() {
    let mut sketch = spinning(Sketch::running());
    sketch.wait(Kind::StreamSync, 2, 20);
    sketch.diagnose().expect(Code::KernelHang, Note, 10);
    sketch.end(Ending::KilledOnHang);
    assert!(
        sketch
            .diagnose()
            .expect(Code::KernelHang, Error, 10)
            .is_certain()
    );
    sketch.run.settings.hang_after_ns = NOW;
    sketch.diagnose().expect_none();
}

#[test]
fn only_the_time_before_ctrl_c_makes_a_short_wait_a_hang() {
    let mut sketch = spinning(Sketch::ended(Ending::Signaled(2)));
    sketch.wait(Kind::StreamSync, 2, 20);
    sketch.run.settings.hang_after_ns = NOW;
    sketch.run.interrupted_ns = Some(THEN + MILLISECOND);
    sketch.diagnose().expect_none();
    sketch.run.interrupted_ns = Some(THEN + SECOND);
    sketch.diagnose().expect(Code::KernelHang, Error, 10);
    // It was last seen alive as the wait began, and both its end and the signal were noticed late.
    (sketch.process.pending.view_ns, sketch.process.ended_ns) = (THEN, Some(THEN + SECOND));
    sketch.diagnose().expect_none();
}

#[test]
fn a_chain_of_streams_leads_to_the_kernel_at_its_end() {
    let mut sketch = spinning(Sketch::killed());
    let call = Call {
        stream: 3,
        ..sketch.call(Kind::EventWait, 12)
    };
    let awaits = Some(Point {
        stream: 2,
        until_ns: call.start_ns,
    });
    sketch.queue(Work {
        awaits,
        ..work(call)
    });
    sketch.queue_kernel("innocent", 3, 13);
    sketch.wait(Kind::StreamSync, 3, 20);
    let finding = sketch.diagnose().expect(Code::KernelHang, Error, 10);
    assert!(finding.says("stream 3") && finding.says("stream 2 → spin"));
}

#[test]
fn an_old_view_of_the_streams_accuses_no_kernel() {
    let mut sketch = spinning(Sketch::killed());
    sketch.wait(Kind::StreamSync, 2, 20);
    sketch.process.pending.view_ns = THEN;
    sketch.diagnose().expect(Code::DriverHang, Error, 20);
}

#[test]
fn an_assert_that_the_driver_printed_and_never_returned_is_quoted() {
    let mut sketch = spinning(Sketch::killed());
    sketch.wait(Kind::StreamSync, 2, 20);
    sketch.process.pending.view_ns = THEN;
    let printed = "Loss.cu:90: f(): block: [0,0,0], thread: [3,0,0] Assertion `x <= 1` failed.\n";
    sketch.process.end.assertion = Some(printed.into());
    let finding = sketch.diagnose().expect(Code::DriverHang, Error, 20);
    assert!(finding.says("the assert `x <= 1` failed at Loss.cu:90"));
}

#[test]
fn a_free_waits_for_a_kernel_on_any_stream() {
    let mut sketch = spinning(Sketch::killed());
    sketch.wait(Kind::Free, 0, 20);
    let finding = sketch.diagnose().expect(Code::ImplicitSyncHang, Error, 20);
    assert_eq!(finding.kernel.as_deref(), Some("spin"));
}

#[test]
fn a_first_launch_is_a_lazy_load_only_if_it_could_have_run_meanwhile() {
    for (stream, code, line) in [(3, Code::LazyLoadHang, 20), (2, Code::KernelHang, 10)] {
        let mut sketch = spinning(Sketch::killed());
        let launch = sketch.launch("newer", stream, 20);
        sketch.wait_in(launch).first_use = true;
        sketch.diagnose().expect(code, Error, line);
    }
}

#[test]
fn a_launch_that_does_not_return_is_its_kernels_only_where_launches_block() {
    let mut sketch = Sketch::killed();
    let launch = sketch.launch("spin", 2, 10);
    sketch.wait_in(launch);
    sketch.diagnose().expect(Code::DriverHang, Error, 10);
    sketch
        .process
        .settings
        .insert("CUDA_LAUNCH_BLOCKING".into(), "1".into());
    sketch.diagnose().expect(Code::KernelHang, Error, 10);
}

#[test]
fn a_host_function_that_needs_the_waiters_mutex_is_a_deadlock_at_once() {
    let mut sketch = Sketch::running();
    let call = Call {
        stream: 2,
        object: 7,
        ..sketch.call(Kind::HostFunction, 10)
    };
    sketch.queue(work(call));
    sketch.wait(Kind::StreamSync, 2, 20);
    let running = RunningCallback {
        thread: 101,
        id: 7,
        began_ns: call.end_ns,
    };
    sketch.process.pending.callbacks.push(running);
    sketch.thread(MAIN, &[own(20)]);
    let mut slow = sketch.clone();
    slow.thread(101, &[own(5)]);
    slow.diagnose().expect(Code::CallbackHang, Note, 5);
    sketch.thread(101, &[own(5)]).blocker = Some(Blocker::Mutex(MAIN));
    sketch.diagnose().expect(Code::CallbackHang, Error, 5);
}

#[test]
fn a_cycle_of_mutexes_is_found_beside_a_kernels_hang() {
    let mut sketch = Sketch::killed();
    sketch.thread(101, &[own(5)]).blocker = Some(Blocker::Mutex(102));
    let mut no_cycle = sketch.clone();
    no_cycle.thread(102, &[own(6)]);
    no_cycle.diagnose().expect_none();
    sketch.thread(102, &[own(6)]).blocker = Some(Blocker::Mutex(101));
    assert!(
        sketch
            .diagnose()
            .expect(Code::HostHang, Error, 5)
            .is_certain()
    );
    let mut sketch = spinning(sketch);
    sketch.wait(Kind::StreamSync, 2, 20);
    let codes = Vec::from_iter(sketch.diagnose().codes().flatten());
    assert_eq!(codes, [Code::HostHang, Code::KernelHang]);
}

/// The main thread's loop has stopped at line 20, in a queue's `get`.
fn at_a_queue(on: Resource, holders: &[u32]) -> Sketch {
    let mut sketch = Sketch::running();
    sketch.stopped_loop();
    let frames = [python(QUEUE, "get", 1), python("/home/me/a.py", "main", 20)];
    sketch.sleeper(MAIN, &frames, on, holders);
    sketch
}

#[test]
fn a_wait_that_nobody_could_end_is_an_error_while_it_lasts() {
    let found = at_a_queue(Resource::Lock, &[]).diagnose();
    found.expect(Code::HostHang, Error, 20);
    assert!(found.kills());
}

#[test]
fn a_stuck_worker_is_a_note_and_then_a_warning_and_may_be_killed() {
    let (mut parent, mut worker) = (at_a_queue(Resource::PipeData, &[200]), Sketch::running());
    worker.process.pid = 200;
    (worker.process.host.parent, worker.process.host.is_bystander) = (MAIN, true);
    let start = python(
        "/usr/lib/python3.12/multiprocessing/process.py",
        "_bootstrap",
        1,
    );
    worker.sleeper(
        200,
        &[python("/home/me/a.py", "load", 7), start],
        Resource::Clock,
        &[],
    );
    for (sketch, line) in [(&mut parent, 20), (&mut worker, 7)] {
        let lines = [(line, "text".into())].into();
        sketch
            .process
            .symbols
            .sources
            .insert("/home/me/a.py".into(), lines);
    }
    let found = parent.diagnose_with(&[&worker]);
    let finding = found.expect(Code::HostHang, Note, 7);
    assert!(finding.sources["/home/me/a.py"].keys().eq(&[7, 20]));
    assert!(found.kills());
    parent.end(Ending::KilledOnHang);
    parent
        .diagnose_with(&[&worker])
        .expect(Code::HostHang, Warning, 7);
}

#[test]
fn a_loop_that_waits_for_a_slow_thread_is_told_but_never_killed() {
    let mut sketch = at_a_queue(Resource::Lock, &[]);
    sketch.sleeper(
        101,
        &[python("/home/me/a.py", "read", 7)],
        Resource::File,
        &[],
    );
    sketch.diagnose().expect(Code::HostHang, Note, 7);
    assert!(!sketch.diagnose().kills());
    sketch.end(Ending::Signaled(15));
    sketch.diagnose().expect(Code::HostHang, Warning, 7);
}

#[test]
fn an_idle_server_is_never_accused() {
    let mut sketch = at_a_queue(Resource::Lock, &[]);
    sketch.sleeper(
        101,
        &[python("/home/me/a.py", "serve", 7)],
        Resource::Input,
        &[],
    );
    sketch.diagnose().expect_none();
    sketch.end(Ending::Signaled(15));
    sketch.diagnose().expect_none();
}

#[test]
fn a_listener_that_is_caught_awake_still_listens() {
    for worker in [Resource::Lock, Resource::Clock] {
        let mut sketch = at_a_queue(worker, &[]);
        let serve = [python("/home/me/a.py", "serve", 7)];
        sketch.sleeper(101, &serve, Resource::Input, &[]);
        sketch.process.host.surveys[1].sleeps.pop();
        sketch.diagnose().expect_none();
        sketch.process.host.surveys[0].sleeps.pop();
        assert_eq!(sketch.diagnose().len(), 1, "it never listened");
    }
}

/// The call at line 30 keeps launching, and these other stacks have stopped.
fn narrowed(stopped: &[&[Frame]]) -> Sketch {
    let (mut sketch, mut narrowing) = (Sketch::running(), Narrowing::default());
    let site = sketch.site(&[own(12), own(30)]);
    narrowing.launch = Call {
        site,
        ..sketch.launch("iterate", 2, 12)
    };
    (narrowing.from_ns, narrowing.to_ns, narrowing.active) = (THEN, NOW, vec![site]);
    for frames in stopped {
        let mut one = StoppedSite::default();
        (one.site, one.visits, one.period_ns) = (sketch.site(frames), 50, MILLISECOND);
        narrowing.stopped.push(one);
    }
    sketch.process.host.narrowing = Some(narrowing);
    sketch
}

#[test]
fn a_call_that_keeps_launching_is_a_runaway_unless_the_run_ends_well() {
    let mut sketch = narrowed(&[&[own(11), own(30)], &[own(31)]]);
    sketch.diagnose().expect(Code::RunawayLoop, Note, 30);
    assert!(!sketch.diagnose().kills());
    sketch.end(Ending::Signaled(15));
    sketch.diagnose().expect(Code::RunawayLoop, Warning, 30);
    sketch.end(Ending::Exited(0));
    sketch.diagnose().expect_none();
}

#[test]
fn a_new_phase_within_one_long_call_is_no_runaway() {
    narrowed(&[&[own(11), own(30)]]).diagnose().expect_none();
}
