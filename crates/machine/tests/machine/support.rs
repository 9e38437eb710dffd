use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use cuwhy_machine::GpuUuid;
use tempfile::TempDir;

/// The stand-ins know a GPU by the byte that fills its UUID.
pub const fn gpu(byte: u8) -> GpuUuid {
    [byte; 16]
}

pub fn folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn compile_library(source: &Path, library: &Path) {
    let status = Command::new("cc")
        .args(["-shared", "-fPIC"])
        .arg(source)
        .arg("-o")
        .arg(library)
        .status();
    assert!(status.unwrap().success());
}

/// Libraries are found by a path that is fixed at start-up, so such tests need a new process.
/// Gives the command that runs `test` there, or None in that process.
pub fn with_stand_ins(test: &str) -> Option<(Command, TempDir)> {
    if env::var_os("CUWHY_TEST_STAND_INS").is_some() {
        return None;
    }
    let folder = folder();
    for (source, library) in [("nvml.c", "libnvidia-ml.so.1"), ("cuda.c", "libcuda.so.1")] {
        let source = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/machine/programs")
            .join(source);
        compile_library(&source, &folder.path().join(library));
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture", "--quiet"]);
    command
        .env("CUWHY_TEST_STAND_INS", "1")
        .env("LD_LIBRARY_PATH", folder.path());
    Some((command, folder))
}

/// Gathers readings until they are enough.
pub fn gather<T: fmt::Debug>(
    mut drain: impl FnMut() -> Vec<T>,
    enough: impl Fn(&[T]) -> bool,
) -> Vec<T> {
    let (began, mut readings) = (Instant::now(), Vec::new());
    while !enough(&readings) {
        assert!(began.elapsed() < Duration::from_secs(15), "{readings:#?}");
        thread::sleep(Duration::from_millis(10));
        readings.extend(drain());
    }
    readings
}
