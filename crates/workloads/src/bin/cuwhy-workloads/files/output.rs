use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use same_file::Handle;
use tempfile::TempPath;

use super::{is_standard, naming};

/// A file that takes its name at [`finish`](Self::finish), or standard output for `-`.
pub struct Output {
    writer: BufWriter<Box<dyn Write + Send>>,
    path: PathBuf,
    /// The file that is written, and the one that it will replace. Devices and pipes have none.
    draft: Option<(File, TempPath, PathBuf)>,
}

/// Opening a pipe to compare it could block, or end its writer.
fn identity(path: &Path, standard: fn() -> io::Result<Handle>) -> Option<Handle> {
    let handle = match is_standard(path) {
        true => standard().ok()?,
        false => path.is_file().then(|| Handle::from_path(path))?.ok()?,
    };
    handle
        .as_file()
        .metadata()
        .ok()?
        .is_file()
        .then_some(handle)
}

fn draft_for(path: &Path) -> io::Result<(File, TempPath, PathBuf)> {
    // A link stays a link.
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let old = target.metadata().ok().map(|old| old.permissions());
    if old.as_ref().is_some_and(|old| old.readonly()) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let draft = tempfile::Builder::new()
        .prefix(".cuwhy-workloads-")
        .make_in(target.parent().unwrap_or(&target), |at| {
            File::create_new(at)
        })?;
    let (file, draft) = draft.into_parts();
    if let Some(old) = old {
        file.set_permissions(old)?;
    }
    Ok((file, draft, target))
}

impl Output {
    /// Fails if `path` is one of `inputs`, by whatever name.
    pub fn create(path: &Path, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        if let Some(output) = identity(path, Handle::stdout) {
            for input in inputs {
                let input = input.as_ref();
                let differs = identity(input, Handle::stdin).is_none_or(|input| input != output);
                ensure!(
                    differs,
                    "the output would replace the input {}",
                    input.display()
                );
            }
        }
        Ok(Self::open(path).map_err(naming("write", path))?)
    }

    fn open(path: &Path) -> io::Result<Self> {
        let mut draft = None;
        let writer: Box<dyn Write + Send> = if is_standard(path) {
            Box::new(io::stdout())
        } else if path.exists() && !path.is_file() {
            Box::new(File::options().write(true).open(path)?)
        } else {
            Box::new(draft.insert(draft_for(path)?).0.try_clone()?)
        };
        let (writer, path) = (BufWriter::with_capacity(1 << 16, writer), path.into());
        Ok(Self {
            writer,
            path,
            draft,
        })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush()?;
        drop(self.writer);
        let Some((file, draft, target)) = self.draft else {
            return Ok(());
        };
        let renamed = file.sync_data().and_then(|()| Ok(draft.persist(target)?));
        renamed.map_err(naming("write", &self.path))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer
            .write(bytes)
            .map_err(naming("write", &self.path))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush().map_err(naming("write", &self.path))
    }
}
