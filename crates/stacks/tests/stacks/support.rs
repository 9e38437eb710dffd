use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use cuwhy_stacks::{Disturbance, Inspector, SourceFrame, Symbolizer, Thread};
use tempfile::TempDir;

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/stacks/programs")
        .join(name)
}

/// The number of the line that ends with `marker`.
pub fn line_of(name: &str, marker: &str) -> Option<u32> {
    let text = std::fs::read_to_string(source(name)).unwrap();
    Some(
        text.lines()
            .position(|line| line.ends_with(marker))
            .expect(marker) as u32
            + 1,
    )
}

pub struct Program {
    pub path: PathBuf,
    _folder: TempDir,
}

pub fn compile(name: &str, flags: &[&str]) -> Program {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = folder.path().join("program");
    let mut cc = Command::new("cc");
    assert!(
        cc.args(flags)
            .arg("-pthread")
            .arg(source(name))
            .arg("-o")
            .arg(&path)
            .status()
            .unwrap()
            .success()
    );
    Program {
        path,
        _folder: folder,
    }
}

pub struct Running {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    /// Returns once the program has printed its first line.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut running = Self { child, output };
        assert_eq!(running.line(), "ready");
        running
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim().to_owned()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the call takes no pointer, and the process is our unreaped child.
        assert_eq!(unsafe { libc::kill(self.pid() as i32, signal) }, 0);
    }

    /// Looks until the threads have got to where the test wants them.
    pub fn threads_once(
        &self,
        how: Disturbance,
        settled: impl Fn(&[Thread]) -> bool,
    ) -> Vec<Thread> {
        let mut inspector = Inspector::new(self.pid());
        eventually(|| {
            let snapshot = inspector.threads(how);
            match snapshot.missing.is_empty() && settled(&snapshot.threads) {
                true => Ok(snapshot.threads),
                false => Err(snapshot),
            }
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn eventually<T, E: std::fmt::Debug>(mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let began = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) => assert!(began.elapsed() < Duration::from_secs(15), "{last:#?}"),
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn named<'a>(threads: &'a [Thread], name: &str) -> Option<&'a Thread> {
    threads.iter().find(|thread| thread.name == name)
}

/// The thread's native frames that lie in the given source file.
pub fn frames_in(thread: &Thread, name: &str) -> Vec<SourceFrame> {
    let frames = Symbolizer::default()
        .symbolize(&thread.native)
        .into_iter()
        .flatten();
    frames
        .filter(|frame| frame.file.as_deref() == source(name).to_str())
        .collect()
}

pub fn functions(frames: &[SourceFrame]) -> Vec<&str> {
    frames
        .iter()
        .map(|frame| frame.function.as_deref().unwrap_or("?"))
        .collect()
}
