//! Writing a file whole or not at all, and reading one that another program may rewrite.

use std::fs::{self, File};
use std::io::{BufWriter, IntoInnerError, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};

use crate::memory::available_memory;
use crate::text;

const TEMPORARY_PREFIX: &str = ".cnn-tui-writing-";

/// A reader never sees half of the file, and a failure or a kill leaves the old one in place.
pub fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let attempt = || {
        if is_device(path) {
            return write(&mut File::options().write(true).open(path)?);
        }
        // A link is written through.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let draft = Draft::beside(&path)?;
        let mut writer = BufWriter::new(draft.file());
        write(&mut writer)?;
        writer.into_inner().map_err(IntoInnerError::into_error)?.sync_all()?;
        draft.publish(&path)
    };
    attempt().map_err(without_temporary_name).with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_bytes(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_file(path, |out| Ok(out.write_all(bytes.as_ref())?))
}

pub fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    write_file(path, |out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        Ok(out.write_all(b"\n")?)
    })
}

pub fn copy_file(from: &Path, to: &Path) -> Result<()> {
    let mut source = File::open(from).with_context(|| format!("cannot read {}", from.display()))?;
    write_file(to, |out| {
        std::io::copy(&mut source, out)?;
        Ok(())
    })
}

/// Fails now if [`write_file`] would fail later for want of a folder or of permission.
pub fn check_writable(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
    if !is_device(path) {
        Draft::beside(path)
            .map_err(without_temporary_name)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Such as /dev/stdout, which must be written to and not replaced.
pub fn is_device(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| !found.is_file())
}

/// Whether the two exist, and are one file under whatever names.
pub fn is_same_file(first: &Path, second: &Path) -> bool {
    match (first.metadata(), second.metadata()) {
        (Ok(first), Ok(second)) => first.dev() == second.dev() && first.ino() == second.ino(),
        _ => false,
    }
}

/// Whether this is what a kill left of a write, on a file system that has no nameless files.
pub fn is_leftover(name: &std::ffi::OsStr) -> bool {
    name.to_string_lossy().starts_with(TEMPORARY_PREFIX)
}

/// Only whoever holds the folder's lock may call this, or it would remove a write in progress.
pub fn remove_leftovers(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if is_leftover(&entry.file_name()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// A file that is still being written.
enum Draft {
    /// It has no name until it is whole, so a kill leaves nothing behind.
    #[cfg(target_os = "linux")]
    Nameless(File),
    Named(tempfile::NamedTempFile),
}

impl Draft {
    fn beside(path: &Path) -> Result<Self> {
        let folder = path.with_file_name(".");
        // As for any new file, the umask decides who may read it.
        let mode = path.metadata().map_or(0o666, |old| old.permissions().mode() & 0o777);
        #[cfg(target_os = "linux")]
        if Path::new("/proc/self/fd").is_dir() {
            use rustix::fs::{Mode, OFlags};
            let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
            if let Ok(file) = rustix::fs::open(&folder, flags, Mode::from_raw_mode(mode)) {
                return Ok(Self::Nameless(file.into()));
            }
        }
        let permissions = fs::Permissions::from_mode(mode);
        Ok(Self::Named(temporary_name().permissions(permissions).tempfile_in(folder)?))
    }

    fn file(&self) -> &File {
        match self {
            #[cfg(target_os = "linux")]
            Self::Nameless(file) => file,
            Self::Named(file) => file.as_file(),
        }
    }

    fn publish(self, path: &Path) -> Result<()> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Nameless(file) => {
                use std::os::fd::AsRawFd;

                use rustix::fs::{AtFlags, CWD, linkat};
                let handle = format!("/proc/self/fd/{}", file.as_raw_fd());
                let link = |name: &Path| Ok(linkat(CWD, &handle, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
                // A link cannot replace a file, so one that is there already is replaced by a rename.
                if link(path).is_err() {
                    let named = temporary_name().make_in(path.with_file_name("."), link)?;
                    named.persist(path).map_err(|failure| failure.error)?;
                }
            }
            Self::Named(file) => {
                file.persist(path).map_err(|failure| failure.error)?;
            }
        }
        Ok(())
    }
}

fn temporary_name() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(TEMPORARY_PREFIX);
    builder
}

fn without_temporary_name(error: anyhow::Error) -> anyhow::Error {
    anyhow!("{}", format!("{error:#}").split(" at path ").next().unwrap_or_default())
}

/// A file that is read through its handle. A mapping would die by SIGBUS if the file were rewritten in place.
#[derive(Debug)]
pub struct OpenFile {
    pub path: PathBuf,
    file: File,
    len: u64,
    modified: SystemTime,
}

impl OpenFile {
    pub fn open(path: &Path) -> Result<Self> {
        let attempt = || {
            ensure!(path.metadata()?.is_file(), "it is not a file");
            let file = File::open(path)?;
            let found = file.metadata()?;
            Ok(Self { path: path.to_owned(), file, len: found.len(), modified: found.modified()? })
        };
        attempt().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn size(&self) -> u64 {
        self.len
    }

    /// Fills `bytes` from `offset`, and fails if the file is no longer what it was when it was opened.
    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let read = self.file.read_exact_at(bytes, offset);
        self.check_unchanged()?;
        read.with_context(|| format!("cannot read {}", self.path.display()))
    }

    fn check_unchanged(&self) -> Result<()> {
        let now = self.file.metadata()?;
        let is_unchanged = now.len() == self.len && now.modified()? == self.modified;
        ensure!(is_unchanged, "{} was rewritten while it was open; open it again", self.path.display());
        Ok(())
    }
}

/// A whole file, as it was at one moment.
pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    let open = OpenFile::open(path)?;
    // Small amounts are not worth asking the system about.
    let fits = open.len < 32 << 20 || open.len <= available_memory();
    ensure!(fits, "cannot read {}: its {} do not fit in the free memory", path.display(), text::bytes(open.len));
    let mut bytes = Vec::with_capacity(open.len as usize);
    (&open.file).take(open.len).read_to_end(&mut bytes).with_context(|| format!("cannot read {}", path.display()))?;
    open.check_unchanged()?;
    Ok(bytes)
}
