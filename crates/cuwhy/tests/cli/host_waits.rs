//! Waits outside CUDA, among real processes.
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::support::*;

const KILL: &str = "--hang-after 1s --on-hang kill --json report.json";

fn python(name: &str, words: &str) -> Vec<String> {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/programs");
    [vec!["python3".into()], line(&script.join(name), words)].concat()
}

fn with_modules(mut command: Command) -> Command {
    let modules = concat!(env!("CARGO_MANIFEST_DIR"), "/../../cases/standin");
    command
        .env("PYTHONPATH", modules)
        .env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

fn worker_line() -> String {
    format!(
        "loader.py:{}",
        line_of(include_str!("programs/loader.py"), "sleep")
    )
}

fn report(sandbox: &Sandbox) -> Vec<Value> {
    findings(&sandbox.read("report.json"))
}

fn kinds(finding: &Value) -> Vec<String> {
    let step = |step: &Value| format!("{}:{}", step["kind"], step["wait"]).replace('"', "");
    finding["waits"]
        .as_array()
        .unwrap()
        .iter()
        .map(step)
        .collect()
}

#[test]
fn an_idle_server_is_never_mentioned_or_killed() {
    let start = |how| {
        let (sandbox, flags) = (
            Sandbox::new(),
            "--hang-after 300ms --on-hang kill --json report.json",
        );
        let running = with_modules(sandbox.run(flags, &python("server.py", how))).start();
        (how, sandbox, running)
    };
    let servers = ["socket", "polling", "asyncio", "input", "signal"].map(start);
    servers
        .iter()
        .for_each(|(.., running)| running.expect(" ready\n"));
    std::thread::sleep(Duration::from_secs(2));
    for (how, sandbox, mut running) in servers {
        send(libc::SIGTERM, running.pid());
        let ended = running.wait();
        assert_ne!(ended.status.code(), Some(124), "{how}: {}", ended.err);
        assert_lacks(&ended.err, "host-hang");
        assert_eq!(report(&sandbox), [Value::Null; 0], "{how}");
    }
}

#[test]
fn a_wait_for_a_client_is_no_stall() {
    let sandbox = Sandbox::new();
    let run = sandbox.run("--stall-after 700ms", &python("server.py", "stall"));
    assert_lacks(&with_modules(run).finish().assert_exit(0).err, "host-stall");
}

#[test]
fn a_stuck_worker_is_told_while_it_lasts_and_after_ctrl_c() {
    let sandbox = Sandbox::new();
    let run = sandbox.run(
        "--hang-after 1s --json report.json",
        &python("loader.py", ""),
    );
    let mut running = with_modules(run).start();
    let worker = running.ready();
    running.expect("note[host-hang]: still waiting");
    running.expect(&worker_line());
    send(libc::SIGINT, -running.pid());
    assert_has(&running.wait().err, "warning[host-hang]");
    let finding = &report(&sandbox)[0];
    assert_eq!(finding["pid"], worker);
    assert_eq!(
        kinds(finding),
        ["thread:queue", "process:thread", "thread:null"]
    );
}

#[test]
fn peek_shows_a_parents_workers_and_a_worker_by_itself() {
    let sandbox = Sandbox::new();
    let program = python("loader.py", "");
    for command in [sandbox.run("", &program), sandbox.command(&program)] {
        let running = with_modules(command).start();
        let worker = running.ready();
        let whole = sandbox.cuwhy(&format!("peek --for 300ms {}", running.pid()));
        assert_has(&whole.assert_exit(0).out, &format!("process {worker}"));
        assert_has(&whole.out, &worker_line());
        let alone = sandbox.cuwhy(&format!("peek --for 300ms {worker}"));
        assert!(
            alone.out.starts_with(&format!("process {worker}")),
            "{}",
            alone.out
        );
        assert_has(&alone.out, &worker_line());
    }
}

#[test]
fn a_gpu_hang_does_not_hide_a_deadlock() {
    let sandbox = Sandbox::new();
    let program = line(&program("two_hangs", &["-lcuda"]), "");
    sandbox.run(KILL, &program).finish().assert_exit(124);
    let mut found = Vec::from_iter(
        report(&sandbox)
            .iter()
            .map(|one| (one["code"].to_string(), kinds(one).join(" "))),
    );
    found.sort();
    let expected = [
        ("\"host-hang\"", "thread:mutex thread:mutex"),
        ("\"kernel-hang\"", "thread:call call:sync work:null"),
    ];
    assert_eq!(
        found,
        expected.map(|(code, kinds)| (code.into(), kinds.into()))
    );
}

#[test]
fn a_deadlock_on_the_loaders_lock_is_found_even_in_the_first_call() {
    let library = program("plug_in", &["-DLIBRARY", "-shared", "-fPIC", "-lcuda"]);
    let (host, library) = (program("plug_in", &["-lcuda"]), library.to_str().unwrap());
    for variable in ["START_CUDA_FIRST", "START_CUDA_IN_THE_LIBRARY"] {
        let sandbox = Sandbox::new();
        let mut run = sandbox.run(KILL, &line(&host, library));
        let ended = run.env(variable, "1").finish();
        assert_has(&ended.assert_exit(124).err, "error[host-hang]: deadlock");
        assert_has(&ended.err, "the dynamic loader's lock");
        assert_eq!(report(&sandbox).len(), 1, "{}", ended.err);
        let mut twin = sandbox.run(KILL, &line(&host, &format!("{library} healthy")));
        twin.env(variable, "1")
            .finish()
            .assert_exit(0)
            .assert_quiet();
    }
}

fn mpirun(sandbox: &Sandbox, flags: &str, ranks: u32, program: Vec<String>) -> Ended {
    let options = format!(
        "--host localhost:2 -n {ranks} --oversubscribe --bind-to none --allow-run-as-root \
        --mca oob_tcp_if_include lo --mca btl self,vader"
    );
    let words = [line(Path::new("mpirun"), &options), program].concat();
    with_modules(sandbox.run(flags, &words))
        .env("TMPDIR", sandbox.path(""))
        .finish()
}

#[test]
#[ignore = "needs mpirun"]
fn mpirun_listeners_hide_no_hang_and_a_rank_may_poll_for_work() {
    let (sandbox, program) = (Sandbox::new(), |how| python("mpi_listeners.py", how));
    let ended = mpirun(&sandbox, KILL, 1, program("waits"));
    assert_has(&ended.assert_exit(124).err, "error[host-hang]");
    let line = line_of(include_str!("programs/mpi_listeners.py"), ".get()");
    assert_eq!(report(&sandbox)[0]["host_location"]["line"], line);
    let ended = mpirun(&sandbox, "--hang-after 1s", 2, program("polls"));
    assert_lacks(&ended.assert_exit(0).err, "host-hang");
}

#[test]
#[ignore = "needs mpirun"]
fn mpirun_a_rank_that_is_not_in_the_barrier_is_named() {
    let job = |sandbox, flags, seconds| mpirun(sandbox, flags, 2, python("mpi_ranks.py", seconds));
    let sandbox = Sandbox::new();
    let ended = job(
        &sandbox,
        "--hang-after 2s --on-hang kill --json report.json",
        "20",
    );
    assert_has(&ended.assert_exit(124).err, "rank 0 waits in MPI");
    let finding = &report(&sandbox)[0];
    assert_eq!(
        (&finding["code"], &finding["rank"]),
        (&"rank-missing".into(), &1.into())
    );
    let line = line_of(include_str!("programs/mpi_ranks.py"), "sleep");
    assert_eq!(finding["host_location"]["line"], line);
    job(&sandbox, "--hang-after 1s", "2")
        .assert_exit(0)
        .assert_quiet();
}

fn with_bytecode(command: Command) -> Command {
    let mut command = with_modules(command);
    command
        .env_remove("PYTHONDONTWRITEBYTECODE")
        .env("PYTHONPYCACHEPREFIX", Path::new(SCRATCH).join("bytecode"));
    command
}

/// Runs `torch_waits.py`, alone or as two ranks.
fn torch(sandbox: &Sandbox, flags: &str, words: &str) -> Ended {
    let mut program = python("torch_waits.py", words);
    if !words.starts_with("loader") {
        let torchrun =
            "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2";
        program.splice(1..1, torchrun.split(' ').map(String::from));
    }
    with_bytecode(sandbox.run(flags, &program))
        .env("GLOO_SOCKET_IFNAME", "lo")
        .finish()
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_waits_lead_to_the_worker_or_the_rank_that_is_elsewhere() {
    let flags = "--hang-after 3s --on-hang kill --json report.json";
    for (how, code, first_step, text) in [
        ("loader", "host-hang", "thread:batch", "sleep"),
        ("loader-manager", "host-hang", "thread:batch", "with self"),
        ("gloo", "rank-missing", "thread:gloo", "sleep"),
        ("store", "rank-missing", "thread:store", "sleep"),
    ] {
        let line = line_of(include_str!("programs/torch_waits.py"), text);
        let sandbox = Sandbox::new();
        let ended = torch(&sandbox, flags, &format!("{how} 20"));
        let finding = &report(&sandbox)[0];
        assert_eq!(finding["code"], code, "{}", ended.assert_exit(124).err);
        assert_eq!(finding["host_location"]["line"], line, "{}", ended.err);
        assert_eq!(kinds(finding)[0], first_step);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_waits_that_end_are_no_trouble() {
    for words in ["loader 3", "gloo,store 3"] {
        let ended = torch(&Sandbox::new(), "--hang-after 1s", words);
        ended.assert_exit(0).assert_quiet();
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn torch_workers_belong_to_the_loop_and_not_to_their_fork_server() {
    let (sandbox, program) = (Sandbox::new(), python("fork_server_loader.py", ""));
    let ended = with_bytecode(sandbox.run(KILL, &program)).finish();
    let finding = &report(&sandbox)[0];
    assert_eq!(
        finding["code"],
        "host-hang",
        "{}",
        ended.assert_exit(124).err
    );
    let line = line_of(include_str!("programs/fork_server_loader.py"), "sleep");
    assert_eq!(finding["host_location"]["line"], line, "{}", ended.err);
    assert_eq!(kinds(finding)[0], "thread:batch");
}
