//! `--profile` and `diff`. Each planted cause is large, so that a busy machine can't hide it.

use std::path::Path;

use cuwhy_diagnose::Rhythms;
use cuwhy_recording::Kind;
use serde_json::Value;

use crate::support::*;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

fn training(words: &str) -> Vec<String> {
    line(&program("training", &["-lcuda"]), words)
}

fn line_in_training(text: &str) -> usize {
    line_of(include_str!("programs/training.c"), text)
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_else(|e| panic!("{e} in:\n{json}"))
}

#[test]
fn a_profile_names_the_line_where_the_gpu_idles_and_explain_gives_it_again() {
    let sandbox = Sandbox::new();
    let flags = "--profile --json - --fail-on warning";
    let run = sandbox.run(flags, &training("60 500 30000")).finish();
    let report = parse(&run.assert_exit(0).out);
    let (note, profile) = (&report["findings"][0], &report["profile"][0]);
    assert_eq!(profile["steps"], 60, "{}", run.err);
    assert_eq!(note["code"], "gpu-idle", "{}", run.err);
    assert_eq!(note["cause"], "host-work", "{}", run.err);
    assert_eq!(note["host_location"]["line"], line_in_training("usleep"));
    assert_has(&run.err, "mending `host-work` could save at most");

    let again = sandbox.cuwhy("explain cuwhy-runs --profile --json -");
    let again = parse(&again.assert_exit(0).out);
    assert_eq!(again["findings"], report["findings"]);
    assert_eq!(again["profile"][0]["idle"], profile["idle"]);
    let plain = parse(&sandbox.cuwhy("explain cuwhy-runs --json -").out);
    assert_eq!(plain["findings"].as_array().unwrap().len(), 0);
    assert!(plain["profile"].is_null());
}

#[test]
fn each_thread_that_feeds_a_stream_gets_its_kernels_time() {
    let two_feeders = line(&program("two_feeders", &["-lcuda"]), "");
    let sandbox = Sandbox::new();
    let run = sandbox.run("--profile --json -", &two_feeders).finish();
    let report = parse(&run.assert_exit(0).out);
    let kernels = report["profile"][0]["kernels"].as_array().unwrap();
    let backward = kernels.iter().find(|kernel| kernel["name"] == "backward");
    // It runs for 400 µs.
    let seconds = backward.unwrap()["seconds_per_step"].as_f64().unwrap();
    assert!(seconds > 100e-6, "{}", run.err);
}

#[test]
fn a_busy_gpu_gets_a_profile_and_no_note() {
    for flags in ["--profile --json -", "--profile --json - --timing"] {
        let sandbox = Sandbox::new();
        let run = sandbox.run(flags, &training("12 20000 0")).finish();
        let report = parse(&run.assert_exit(0).out);
        assert_lacks(&run.err, "gpu-idle");
        let profile = &report["profile"][0];
        assert_eq!(profile["steps"], 12, "{}", run.err);
        assert_eq!(profile["kernels"][0]["name"], "layer");
        assert_eq!(profile["kernels"][0]["launches"], 48);
        let line = &profile["lines"][0]["location"]["line"];
        assert_eq!(*line, line_in_training("LAUNCH(layer"));
    }
}

fn profile_python(name: &str) -> Ended {
    let sandbox = Sandbox::new();
    let script = format!("{CRATE}/tests/cli/programs/{name}");
    let mut command = sandbox.run("--profile --json -", &["python3".into(), script]);
    command.env("PYTHONPATH", format!("{CRATE}/../../cases/standin"));
    command.env("PYTHONPYCACHEPREFIX", Path::new(SCRATCH).join("bytecode"));
    command.env("GLOO_SOCKET_IFNAME", "lo").finish()
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_waits_for_a_slow_rank_are_idle_time_for_a_peer() {
    let run = profile_python("uneven_ranks.py");
    let idle = &parse(&run.assert_exit(0).out)["profile"][0]["idle"][0];
    assert_eq!(idle["cause"], "peer", "{}", run.err);
    let line = line_of(include_str!("programs/uneven_ranks.py"), "barrier");
    assert_eq!(idle["location"]["line"], line, "{}", run.err);
}

#[test]
fn a_slow_loader_is_input_and_its_workers_line_is_shown() {
    let run = profile_python("batches.py");
    let report = parse(&run.assert_exit(0).out);
    let (profile, source) = (&report["profile"][0], include_str!("programs/batches.py"));
    // Two batches make one step of the optimizer.
    assert_eq!(profile["steps"], 60, "{}", run.err);
    assert_eq!(profile["phases"][1]["name"], "training");
    let idle = &profile["idle"][0];
    assert_eq!(idle["cause"], "input", "{}", run.err);
    assert_eq!(idle["location"]["line"], line_of(source, "get(ours)"));
    let worker = &idle["worker_location"]["line"];
    assert_eq!(*worker, line_of(source, "time.sleep"), "{}", run.err);
}

#[test]
fn an_older_recording_says_what_it_lacks() {
    let sandbox = Sandbox::new();
    let old = format!("{CRATE}/tests/recordings/healthy-torch-epochs");
    let explain = sandbox
        .command(&[CUWHY, "explain", "--profile", &old])
        .finish();
    assert_has(&explain.assert_exit(0).out, "lacks the totals");
    let diff = sandbox.command(&[CUWHY, "diff", &old, &old]).finish();
    assert_has(&diff.assert_exit(0).out, "not comparable");
    assert_has(&diff.out, "lacks the totals");
    let gate = [CUWHY, "diff", &old, &old, "--fail-if-slower", "5"];
    assert_has(
        &sandbox.command(&gate).finish().assert_exit(2).err,
        "not comparable",
    );
}

#[test]
fn diff_names_what_became_slower_and_fails_ci() {
    let sandbox = Sandbox::new();
    for (name, words) in [
        ("usual", "24 6000 25000"),
        ("kernel", "24 18000 25000"),
        ("wait", "24 6000 25000 waits"),
    ] {
        let run = sandbox
            .run(&format!("--out {name}"), &training(words))
            .finish();
        run.assert_exit(0);
    }
    for (name, cause, text) in [
        ("kernel", Value::Null, "LAUNCH(layer"),
        ("wait", "sync".into(), "cuStreamSynchronize"),
    ] {
        let diff = sandbox.cuwhy(&format!(
            "diff usual {name} --fail-if-slower 10% --json d.json"
        ));
        assert_has(&diff.assert_exit(3).out, "slower");
        let first = &parse(&sandbox.read("d.json"))["parts"][0];
        assert_eq!(first["cause"], cause, "{}", diff.out);
        assert_eq!(
            first["location"]["line"],
            line_in_training(text),
            "{}",
            diff.out
        );
    }
    let page = sandbox.cuwhy("diff usual kernel --html -");
    assert_has(&page.assert_exit(0).out, "What changed in each step");
    assert_has(&page.out, "GPU time by kernel");
    sandbox
        .cuwhy("diff usual kernel --fail-if-slower 900")
        .assert_exit(0);
    sandbox
        .cuwhy("diff kernel usual --fail-if-slower 0")
        .assert_exit(0);
    let same = sandbox.cuwhy("diff usual usual --fail-if-slower 0");
    assert_has(&same.assert_exit(0).out, "no change beyond the noise");
}

#[test]
fn diff_refuses_what_is_not_one_run_and_overwrites_no_input() {
    let sandbox = Sandbox::new();
    let recording = sandbox.record("launch 10");
    let name = Path::new("out").join(recording.file_name().unwrap());
    let name = name.to_str().unwrap();
    sandbox
        .run("--out out", &steps("launch 10"))
        .finish()
        .assert_exit(0);
    std::fs::write(sandbox.path("notes.txt"), "not a recording").unwrap();
    for (words, cause) in [
        (format!("out {name}"), "out holds 2 runs"),
        (format!("{name} missing"), "missing does not exist"),
        (format!("{name} notes.txt"), "notes.txt is not a recording"),
        (
            format!("{name} {name} --json {name}/run.json"),
            "is an input",
        ),
        (format!("{name} {name} --fail-if-slower NaN"), "0 or more"),
    ] {
        let diff = sandbox.cuwhy(&format!("diff {words}"));
        assert_has(&diff.assert_exit(2).err, cause);
    }
}

/// Each program calls the line once in each step, so the history's own count is the truth.
#[test]
fn steps_are_found_in_the_calls_of_real_programs() {
    for (name, once_a_step) in [
        ("healthy-torch-epochs", "nll_loss_backward"),
        ("stalls-slow-kernel", "advance"),
        ("stalls-jit-triton", "smooth"),
        ("outside-jax-driver-frozen", "input_reduce_select_fusion"),
    ] {
        let path = format!("{CRATE}/tests/recordings/{name}");
        let recording = cuwhy_recording::open(path.as_ref()).unwrap().recording;
        let (process, mut rhythms) = (&recording.processes[0], Rhythms::new(u64::MAX));
        let frames = (0..).zip(&process.symbols.frames);
        for (id, frame) in frames.filter(|(_, frame)| frame.module.is_none()) {
            rhythms.frame_described(id, frame);
        }
        for (&site, frames) in &process.symbols.sites {
            rhythms.site_described(site, &Vec::from_iter(frames.iter().map(|&id| id.into())));
        }
        process.history.iter().for_each(|call| rhythms.called(call));
        let launches = process
            .history
            .iter()
            .filter(|call| call.kind == Kind::Launch);
        let kernels = launches.filter_map(|call| process.symbols.kernels.get(&call.object));
        let truth = kernels
            .filter(|kernel| kernel.demangled.contains(once_a_step))
            .count() as u64;
        let main = rhythms.main_loop().unwrap();
        assert!(
            truth > 10 && main.steps.abs_diff(truth) <= 1,
            "{name}: {truth}, {main:?}"
        );
        assert_eq!(main.is_training, name.contains("torch"), "{name}");
    }
}
