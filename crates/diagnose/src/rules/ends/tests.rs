use crate::Code;
use crate::Severity::*;
use crate::testing::*;
use cuwhy_recording::*;

const NO_CAUSE: &str = "no CUDA cause was seen";

fn moment(sketch: &mut Sketch, frames: &[Frame]) -> Moment {
    let mut moment = Moment::default();
    (moment.thread, moment.at_ns, moment.site) = (MAIN, NOW, sketch.site(frames));
    moment
}

/// A process that has exited with status 1 at line 30, which has this text.
fn exited(text: &str) -> Sketch {
    let mut sketch = Sketch::ended(Ending::Exited(1));
    let moment = moment(&mut sketch, &[own(30)]);
    let exit = sketch.process.end.exit.insert(ExitCall::default());
    (exit.moment, exit.status) = (moment, 1);
    (sketch.process.symbols.sources).insert("/home/me/main.cu".into(), [(30, text.into())].into());
    sketch
}

fn crashed(number: i32) -> Sketch {
    let mut sketch = Sketch::ended(Ending::Signaled(number));
    let moment = moment(&mut sketch, &[own(30)]);
    let signal = sketch.process.end.signal.insert(FatalSignal::default());
    (signal.moment, signal.number) = (moment, number);
    sketch
}

fn raised(message: &str, below: &[Frame]) -> Sketch {
    let mut sketch = Sketch::ended(Ending::Exited(1));
    let moment = moment(
        &mut sketch,
        &[below, &[python("/home/me/a.py", "main", 30)]].concat(),
    );
    let exception = sketch.process.end.exception.insert(Default::default());
    (exception.moment, exception.name, exception.message) =
        (moment, "RuntimeError".into(), message.into());
    sketch
}

/// Line 10 has failed to pin memory, and then these calls have succeeded, the oldest first.
fn tolerate(sketch: &mut Sketch, later: &[Call]) {
    let mut call = sketch.call(Kind::HostAlloc, 10);
    call.site = sketch.site(&[native("/home/me/app", "cudaHostRegister"), own(10)]);
    let launches = later.iter().filter(|call| call.kind == Kind::Launch);
    sketch.fail(call, 712).launches_after = launches.count() as u64;
    sketch.process.end.calls = Vec::from_iter(later.iter().rev().copied());
}

#[test]
fn an_end_that_was_asked_for_is_no_mystery() {
    for ending in [
        Ending::Exited(0),
        Ending::KilledOnHang,
        Ending::Signaled(2),
        Ending::Signaled(15),
    ] {
        Sketch::ended(ending).diagnose().expect_none();
    }
    let mut sketch = exited("");
    sketch.run.interrupted_ns = Some(NOW - SECOND);
    sketch.diagnose().expect_none();
    sketch.run.interrupted_ns = Some(SECOND);
    sketch.diagnose().expect(Code::FailedExit, Note, 30);
}

#[test]
fn a_childs_crash_is_an_error_only_if_the_run_fails() {
    let mut sketch = crashed(11);
    sketch.run.pid += 1;
    for (status, severity) in [(0, Note), (1, Error)] {
        sketch.run.ending = Some(Ending::Exited(status));
        assert!(
            sketch
                .diagnose()
                .expect(Code::Crash, severity, 30)
                .summary
                .ends_with(NO_CAUSE)
        );
    }
}

#[test]
fn a_kill_is_an_error_only_if_the_kernel_was_short_of_memory() {
    let mut sketch = Sketch::ended(Ending::Signaled(9));
    sketch.process.end.calls = vec![sketch.launch("step", 2, 20)];
    sketch.diagnose().expect(Code::Crash, Note, 20);
    sketch.process.end.oom_kills = 1;
    assert!(
        !sketch
            .diagnose()
            .expect(Code::Crash, Error, 20)
            .is_certain()
    );
}

#[test]
fn an_abort_after_a_fault_adds_nothing_but_a_bad_access_is_noted() {
    for (signal, codes) in [
        (6, &[Code::IllegalAddress][..]),
        (11, &[Code::IllegalAddress, Code::Crash]),
    ] {
        let mut sketch = crashed(signal);
        sketch.queue_kernel("scatter", 2, 10);
        sketch.fault(700);
        let diagnosis = sketch.diagnose();
        assert_eq!(Vec::from_iter(diagnosis.codes().flatten()), codes);
        assert!(
            diagnosis[1..]
                .iter()
                .all(|one| one.severity == Note && !one.summary.contains(NO_CAUSE))
        );
    }
}

#[test]
fn cuda_is_not_cleared_beside_a_finding_that_may_be_why() {
    let mut sketch = exited("exit(1);");
    let mut refused = sketch.launch("scale", 2, 10);
    refused.site = sketch.site(&[native("/l/libcublas.so.13", "cublasSgemm"), own(10)]);
    sketch.fail(refused, 1).launches_after = 1;
    let diagnosis = sketch.diagnose();
    assert_eq!(diagnosis.codes().last(), Some(Some(Code::FailedExit)));
    assert!(diagnosis.len() == 2 && !diagnosis[1].summary.contains(NO_CAUSE));
}

#[test]
fn a_tolerated_error_is_blamed_only_where_a_check_could_have_found_it() {
    let mut sketch = exited("exit(1);");
    let (launch, wait) = (
        sketch.launch("scale", 2, 20),
        sketch.call(Kind::StreamSync, 21),
    );
    let with = |text: &str, later: &[Call]| {
        let mut sketch = sketch.clone();
        sketch.process.symbols.sources = exited(text).process.symbols.sources;
        tolerate(&mut sketch, later);
        sketch.diagnose()
    };
    assert!(
        with("CHECK_LAUNCH();", &[launch])
            .expect(Code::ApiError, Error, 10)
            .says("succeeded")
    );
    with("CHECK(cudaGetLastError());", &[launch, wait]).expect(Code::ApiError, Error, 10);
    with("CHECK(cudaMemcpy2D(a, b));", &[launch]).expect(Code::ApiError, Error, 30);
    for later in [[launch, wait], [launch, launch]] {
        let finding = with("exit(1);", &later).expect(Code::FailedExit, Note, 30);
        assert!(
            finding.says("cudaHostRegister (main.cu:10) had failed")
                && !finding.summary.contains(NO_CAUSE)
        );
    }
}

#[test]
fn a_tolerated_error_is_found_behind_an_exit_that_has_another_checks_line() {
    let mut sketch = exited("CHECK(cudaMalloc(&p, n));");
    let launch = sketch.launch("scale", 2, 40);
    tolerate(&mut sketch, &[launch]);
    sketch.process.end.passed = vec![launch];
    sketch.diagnose().expect(Code::ApiError, Error, 10);
}

#[test]
fn a_call_is_taken_for_refused_only_if_its_result_is_what_was_checked() {
    for text in [
        "CHECK(cudaMemcpy2D(a, b));",
        "if (cudaMemcpy2D(a) != cudaSuccess) exit(1);",
    ] {
        let mut sketch = exited(text);
        assert!(
            sketch
                .diagnose()
                .expect(Code::ApiError, Error, 30)
                .summary
                .ends_with("refused cudaMemcpy2D")
        );
        for passed_line in [30, 31] {
            sketch.process.end.passed = vec![sketch.call(Kind::Alloc, passed_line)];
            let finding = sketch.diagnose().expect(Code::FailedExit, Note, 30);
            assert!(
                finding.labels[0].text.contains("merged") && !finding.summary.contains(NO_CAUSE)
            );
        }
    }
    for text in [
        "cudaMemcpy(a, b); if (a != 3) exit(1);",
        "die(cudaGetErrorString(e));",
        "exit(1); // if (cudaFree(p))",
    ] {
        exited(text).diagnose().expect(Code::FailedExit, Note, 30);
    }
}

#[test]
fn an_exception_is_cudas_only_if_it_says_so() {
    raised("CUDA error: invalid argument", &[])
        .diagnose()
        .expect(Code::ApiError, Error, 30);
    let finding = raised("no CUDA graph was given\nmore", &[])
        .diagnose()
        .expect(Code::FailedExit, Note, 30);
    assert_eq!(finding.evidence, ["RuntimeError: no CUDA graph was given"]);
}

#[test]
fn a_loaders_dead_worker_is_the_one_that_its_exception_names_or_else_the_first() {
    let loader = python(
        "/v/site-packages/torch/utils/data/dataloader.py",
        "_try_get_data",
        1,
    );
    let mut sketch = raised(
        "DataLoader worker (pid(s) 202) exited unexpectedly",
        &[loader],
    );
    for (pid, signal) in [(20, 11), (202, 7)] {
        let mut child = FailedChild::default();
        (child.pid, child.at_ns, child.ending) = (pid, NOW, Some(Ending::Signaled(signal)));
        sketch.process.end.children.push(child);
    }
    let finding = sketch.diagnose().expect(Code::Crash, Error, 30);
    assert!(
        finding
            .summary
            .contains("process 202, was killed by SIGBUS")
            && finding.help.contains("/dev/shm")
    );
    sketch.process.end.exception.as_mut().unwrap().message = "Connection reset by peer".into();
    let finding = sketch.diagnose().expect(Code::Crash, Error, 30);
    assert!(
        finding
            .summary
            .contains("process 20, was killed by SIGSEGV")
            && !finding.is_certain()
    );
}

#[test]
fn of_ranks_that_fail_the_first_is_the_finding() {
    let (mut first, mut second) = (
        raised("bad batch", &[]).with_rank(1, 2),
        exited("").with_rank(0, 2),
    );
    (first.run.pid, first.process.ending) = (1, Some(Ending::Exited(1)));
    second.process.end.exit.as_mut().unwrap().moment.at_ns += 1;
    let finding = first
        .diagnose_with(&[&second])
        .expect(Code::FailedExit, Note, 30);
    assert!(
        finding.rank == Some(1) && finding.says("then process 100"),
        "{finding:#?}"
    );
}

#[test]
fn the_check_after_the_last_launch_finds_an_error_that_was_not_cleared() {
    let mut sketch = exited("CHECK(cudaMemcpy2D(a, b));");
    let mut launch = sketch.launch("scale", 2, 20);
    launch.start_ns = NOW;
    tolerate(&mut sketch, &[launch]);
    for (reader, blamed) in [(21, 10), (11, 30)] {
        let lines = sketch.process.symbols.sources.values_mut().next().unwrap();
        lines.insert(reader, "CHECK(cudaGetLastError());".into());
        sketch.diagnose().expect(Code::ApiError, Error, blamed);
    }
}
