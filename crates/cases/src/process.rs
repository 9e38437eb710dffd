//! A child in a process group of its own, whose output is read line by line with the time.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    Out,
    Err,
}

pub struct Line {
    pub stream: Stream,
    pub at: Instant,
    /// With its line end, if it had one.
    pub text: String,
}

/// What a process printed, and how it ended.
pub struct Transcript {
    pub lines: Vec<Line>,
    /// As a shell gives it, or `None` if the process had to be killed.
    pub status: Option<i32>,
}

impl Transcript {
    pub fn text(&self, stream: Stream) -> String {
        let lines = self.lines.iter().filter(|line| line.stream == stream);
        lines.map(|line| line.text.as_str()).collect()
    }

    pub fn save(&self, folder: &Path, prefix: &str) -> io::Result<()> {
        std::fs::write(
            folder.join(format!("{prefix}stdout")),
            self.text(Stream::Out),
        )?;
        std::fs::write(
            folder.join(format!("{prefix}stderr")),
            self.text(Stream::Err),
        )
    }
}

pub struct Process {
    child: Child,
    incoming: Receiver<Line>,
    lines: Vec<Line>,
    status: Option<i32>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        // SAFETY: the closure makes only system calls, which are safe between fork and exec.
        unsafe {
            command.pre_exec(|| {
                // A background job inherits these as ignored.
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                libc::signal(libc::SIGQUIT, libc::SIG_DFL);
                let no_core = libc::rlimit {
                    rlim_cur: 0,
                    rlim_max: 0,
                };
                libc::setrlimit(libc::RLIMIT_CORE, &no_core);
                Ok(())
            })
        };
        let mut child = command.process_group(0).spawn().map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("{:?}: {error}", command.get_program()),
            )
        })?;
        let (sender, incoming) = channel();
        follow(
            child.stdout.take().expect("piped"),
            Stream::Out,
            sender.clone(),
        );
        follow(child.stderr.take().expect("piped"), Stream::Err, sender);
        Ok(Self {
            child,
            incoming,
            lines: Vec::new(),
            status: None,
        })
    }

    /// Waits a moment for the next line, and gives it without its line end.
    pub fn poll(&mut self) -> Option<&str> {
        match self.incoming.recv_timeout(POLL) {
            Ok(line) => {
                self.lines.push(line);
                return self.lines.last().map(|line| line.text.trim_end());
            }
            Err(RecvTimeoutError::Disconnected) => std::thread::sleep(POLL),
            Err(RecvTimeoutError::Timeout) => {}
        }
        if let Ok(Some(status)) = self.child.try_wait() {
            self.status = status.code().or(status.signal().map(|signal| 128 + signal));
        }
        None
    }

    pub fn has_ended(&self) -> bool {
        self.status.is_some()
    }

    /// Writes one line to its standard input.
    pub fn nudge(&mut self) {
        if let Some(stdin) = &mut self.child.stdin {
            // A process that has died shows in its status.
            let _ = stdin.write_all(b"go\n");
        }
    }

    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    /// A terminal sends INT and QUIT to the whole group. `kill` sends the others to one process.
    pub fn signal(&self, signal: i32) {
        let pid = self.child.id() as i32;
        let whole_group = matches!(signal, libc::SIGINT | libc::SIGQUIT | libc::SIGKILL);
        // SAFETY: no memory is involved, and the group is the one that `spawn` made.
        unsafe { libc::kill(if whole_group { -pid } else { pid }, signal) };
    }

    /// Kills what is left of the group, and collects the last lines.
    pub fn finish(mut self) -> Transcript {
        self.signal(libc::SIGKILL);
        let _ = self.child.wait();
        while let Ok(line) = self.incoming.recv_timeout(Duration::from_secs(1)) {
            self.lines.push(line);
        }
        Transcript {
            lines: self.lines,
            status: self.status,
        }
    }

    pub fn finish_within(mut self, limit: Duration) -> Transcript {
        let deadline = Instant::now() + limit;
        self.close_input();
        while !self.has_ended() && Instant::now() < deadline {
            self.poll();
        }
        self.finish()
    }
}

fn follow(pipe: impl Read + Send + 'static, stream: Stream, sender: Sender<Line>) {
    std::thread::spawn(move || {
        let (mut reader, mut bytes) = (BufReader::new(pipe), Vec::new());
        while reader
            .read_until(b'\n', &mut bytes)
            .is_ok_and(|count| count > 0)
        {
            let text = String::from_utf8_lossy(&bytes).into_owned();
            if sender
                .send(Line {
                    stream,
                    at: Instant::now(),
                    text,
                })
                .is_err()
            {
                return;
            }
            bytes.clear();
        }
    });
}
