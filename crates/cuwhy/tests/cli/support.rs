//! A private folder to run cuwhy in, the programs to run, and waiting on conditions.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub const CUWHY: &str = env!("CARGO_BIN_EXE_cuwhy");
pub const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

/// Ends a test that would otherwise wait for ever. It is no measure of speed.
const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for `condition`, and fails with the words of `context` if it never holds.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool, context: impl FnOnce() -> String) {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > PATIENCE {
            panic!("gave up waiting for {}", context());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} in:\n{text}");
}

/// Builds `programs/NAME.c`, once for each set of flags.
pub fn program(name: &str, flags: &[&str]) -> PathBuf {
    static BUILT: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let key = format!("{name}{}", flags.concat().replace('/', "-"));
    let mut built = BUILT.lock().unwrap_or_else(|poison| poison.into_inner());
    let output = Path::new(SCRATCH).join(&key);
    let build = || {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut cc = Command::new("cc");
        cc.args(["-g", "-O1", "-pthread", "-o"]).arg(&output);
        cc.arg(root.join(format!("tests/cli/programs/{name}.c")));
        cc.arg("-I").arg(root.join("../../cases/standin"));
        cc.arg("-L").arg(cuwhy_standin::directory());
        let status = cc.args(flags).arg("-ldl").status().unwrap();
        assert!(status.success(), "{name}.c did not build");
        output.clone()
    };
    built.entry(key).or_insert_with(build).clone()
}

/// The command line of `steps.c`, a CUDA program that does what these words say.
pub fn steps(words: &str) -> Vec<String> {
    line(&program("steps", &["-lcuda"]), words)
}

pub fn line(program: &Path, words: &str) -> Vec<String> {
    let words = [program.to_str().unwrap()]
        .into_iter()
        .chain(words.split_whitespace());
    words.map(String::from).collect()
}

pub fn shell(script: &str) -> Vec<String> {
    ["sh", "-c", script].map(String::from).into()
}

/// The number of the one line of `steps.c` that holds `text`.
pub fn line_in_steps(text: &str) -> usize {
    let mut lines = include_str!("programs/steps.c").lines();
    lines.position(|line| line.contains(text)).unwrap() + 1
}

pub fn send(signal: i32, pid: i32) {
    // SAFETY: kill touches no memory of ours.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0, "no process {pid}");
}

/// The letter that `ps` would show, or nothing once the process is gone.
pub fn process_state(pid: i32) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

/// Every file and folder below `folder`.
pub fn walk(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let below = |entry: fs::DirEntry| [vec![entry.path()], walk(&entry.path())].concat();
    let mut paths: Vec<_> = entries.flat_map(below).collect();
    paths.sort();
    paths
}

pub fn findings(json: &str) -> Vec<Value> {
    let report: Value = serde_json::from_str(json).unwrap_or_else(|e| panic!("{e} in:\n{json}"));
    assert_eq!(report["version"], 1);
    report["findings"].as_array().unwrap().clone()
}

/// An empty working folder, and two stand-in GPUs that no other test sees.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("work")).unwrap();
        Self(root)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join("work").join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|e| panic!("{name}: {e}"))
    }

    pub fn command(&self, line: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&line[0]);
        command
            .args(&line[1..])
            .current_dir(self.path(""))
            .env("LD_LIBRARY_PATH", cuwhy_standin::directory())
            .env("STANDIN_STATE", self.0.path())
            .env("XDG_CACHE_HOME", Path::new(SCRATCH).join("cache"))
            .env("NO_COLOR", "1")
            .env_remove("CLICOLOR_FORCE");
        // A test run in the background starts with some signals ignored.
        let reset_signals = || {
            for signal in [
                libc::SIGHUP,
                libc::SIGINT,
                libc::SIGQUIT,
                libc::SIGTSTP,
                libc::SIGTTIN,
                libc::SIGTTOU,
            ] {
                // SAFETY: signal may be called between fork and exec.
                unsafe { libc::signal(signal, libc::SIG_DFL) };
            }
            Ok(())
        };
        // SAFETY: the closure neither allocates nor locks.
        unsafe { command.pre_exec(reset_signals) };
        command
    }

    /// `cuwhy run FLAGS -- PROGRAM`.
    pub fn run(&self, flags: &str, program: &[String]) -> Command {
        let mut command = self.command(&[CUWHY, "run"]);
        command
            .args(flags.split_whitespace())
            .arg("--")
            .args(program);
        command
    }

    pub fn cuwhy(&self, words: &str) -> Ended {
        self.command(&line(Path::new(CUWHY), words)).finish()
    }

    /// The recordings at or below the folder `name`.
    pub fn recordings(&self, name: &str) -> Vec<PathBuf> {
        let paths = walk(&self.path(name)).into_iter();
        let runs = paths.filter(|path| path.ends_with("run.json"));
        runs.map(|path| path.parent().unwrap().into()).collect()
    }

    /// Records `steps.c` below `./out`, and returns the recording.
    pub fn record(&self, words: &str) -> PathBuf {
        let run = self.run("--out out", &steps(words)).finish();
        run.assert_exit(0);
        let mut recordings = self.recordings("out");
        assert_eq!(recordings.len(), 1, "{}", run.err);
        recordings.remove(0)
    }
}

pub trait Start {
    /// Starts the command in a process group of its own.
    fn start(&mut self) -> Running;

    /// Runs the command to its end with no input.
    fn finish(&mut self) -> Ended {
        self.start().finish()
    }
}

impl Start for Command {
    fn start(&mut self) -> Running {
        // Files, unlike pipes, neither fill up nor wait for a straggler to close them.
        let streams = tempfile::tempdir().unwrap();
        let file = |name| File::create(streams.path().join(name)).unwrap();
        self.stdin(Stdio::piped())
            .stdout(file("out"))
            .stderr(file("err"));
        let child = self.process_group(0).spawn().unwrap();
        Running { child, streams }
    }
}

pub struct Running {
    child: Child,
    streams: TempDir,
}

impl Running {
    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    fn stream(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.streams.path().join(name)).unwrap()).into_owned()
    }

    pub fn out(&self) -> String {
        self.stream("out")
    }

    pub fn transcript(&self) -> String {
        format!("stdout:\n{}\nstderr:\n{}", self.out(), self.stream("err"))
    }

    /// Waits for `text` on either stream.
    #[track_caller]
    pub fn expect(&self, text: &str) {
        let context = || format!("{text:?}\n{}", self.transcript());
        eventually(|| self.transcript().contains(text), context);
    }

    /// Waits for the `ready` of `steps.c`, and returns its process id.
    #[track_caller]
    pub fn ready(&self) -> i32 {
        self.expect(" ready\n");
        let out = self.out();
        let pid = out.lines().find_map(|line| line.strip_suffix(" ready"));
        pid.unwrap().parse().unwrap()
    }

    pub fn write(&mut self, text: &str) {
        let input = self.child.stdin.as_mut().unwrap();
        input.write_all(text.as_bytes()).unwrap();
    }

    /// Waits for the end with the input still open.
    #[track_caller]
    pub fn wait(&mut self) -> Ended {
        let pid = self.pid();
        let context = || format!("the end\n{}", self.transcript());
        eventually(|| matches!(process_state(pid), None | Some('Z')), context);
        let input = self.child.stdin.take();
        let status = self.child.wait().unwrap();
        self.child.stdin = input;
        Ended {
            status,
            out: self.out(),
            err: self.stream("err"),
        }
    }

    #[track_caller]
    pub fn finish(mut self) -> Ended {
        self.child.stdin = None;
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            send(libc::SIGKILL, -self.pid());
            let _ = self.child.wait();
        }
    }
}

#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub out: String,
    pub err: String,
}

impl Ended {
    #[track_caller]
    pub fn assert_exit(&self, code: i32) -> &Self {
        assert_eq!(
            self.status.code(),
            Some(code),
            "{}\n{}{}",
            self.status,
            self.out,
            self.err
        );
        self
    }

    /// Checks how cuwhy's last line goes on after `cuwhy: saw`.
    #[track_caller]
    pub fn assert_saw(&self, what: &str) -> &Self {
        let opening = format!("cuwhy: saw {what}");
        assert!(
            self.last_line().starts_with(&opening),
            "no last line {opening:?} in:\n{}",
            self.err
        );
        self
    }

    #[track_caller]
    pub fn assert_quiet(&self) -> &Self {
        assert_lacks(&self.err, "error[");
        assert_lacks(&self.err, "warning[");
        self
    }

    pub fn last_line(&self) -> &str {
        self.err.lines().last().unwrap_or_default()
    }
}

/// The number of the first line that has this text.
pub fn line_of(source: &str, text: &str) -> usize {
    source.lines().position(|line| line.contains(text)).unwrap() + 1
}
