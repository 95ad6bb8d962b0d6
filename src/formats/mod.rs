//! Files that other programs read and write.

pub mod dot;
pub mod onnx;
pub mod preset;
pub mod pytorch;
pub mod tensorboard;
pub mod weights;

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};

/// Writes a file whole or not at all: a reader never sees half of it, and a failure leaves the old one in place.
pub fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let attempt = || {
        // A link is written through, and a device such as /dev/stdout must not be replaced.
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return write(&mut std::fs::File::options().write(true).open(path)?);
        }
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut writer = BufWriter::new(temporary_beside(&path)?);
        write(&mut writer)?;
        let file = writer.into_inner().map_err(std::io::IntoInnerError::into_error)?;
        file.as_file().sync_all()?;
        file.persist(&path).map_err(|failure| failure.error)?;
        Ok(())
    };
    attempt().map_err(without_temporary_name).with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_bytes(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_file(path, |out| Ok(out.write_all(bytes.as_ref())?))
}

pub fn write_text(path: &Path, text: &str) -> Result<()> {
    write_bytes(path, text)
}

/// Fails now if [`write_file`] would fail later for want of a folder or of permission.
pub fn check_writable(path: &Path) -> Result<()> {
    anyhow::ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Ok(());
    }
    temporary_beside(path)
        .map(drop)
        .map_err(without_temporary_name)
        .with_context(|| format!("cannot write {}", path.display()))
}

fn temporary_beside(path: &Path) -> Result<tempfile::NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    // As for any new file, the umask decides who may read it.
    #[cfg(unix)]
    builder.permissions(
        path.metadata().map_or(std::os::unix::fs::PermissionsExt::from_mode(0o666), |old| old.permissions()),
    );
    Ok(builder.tempfile_in(path.with_file_name("."))?)
}

fn without_temporary_name(error: anyhow::Error) -> anyhow::Error {
    anyhow::anyhow!("{}", format!("{error:#}").split(" at path ").next().unwrap_or_default())
}

/// A file's bytes, read from the disk only as they are touched.
pub fn map_file(path: &Path) -> Result<memmap2::Mmap> {
    let attempt = || {
        anyhow::ensure!(path.metadata()?.is_file(), "it is not a file");
        // SAFETY: the bytes change only if another program rewrites the file in place, and ours replace it whole.
        Ok(unsafe { memmap2::Mmap::map(&std::fs::File::open(path)?) }?)
    };
    attempt().with_context(|| format!("cannot read {}", path.display()))
}
