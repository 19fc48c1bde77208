use std::ffi::OsString;
use std::fs::{self, DirBuilder, OpenOptions};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
#[cfg(feature = "server")]
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use super::process::System;
use crate::{Disk, File, Open, OpenFile};

impl Disk for System {
    fn open(&self, path: &Path, mode: Open) -> io::Result<File> {
        Ok(Box::new(open(path, mode)?))
    }

    #[cfg(feature = "server")]
    fn scratch_file(&self, dir: &Path) -> io::Result<File> {
        Ok(Box::new(tempfile::tempfile_in(dir)?))
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let file = open(path, Open::Create)?;
        file.try_lock()?;
        Ok(Box::new(Lock(file)))
    }

    fn exists(&self, path: &Path) -> bool {
        path.exists()
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(dir)? {
            names.push(entry?.file_name());
        }
        names.sort();
        Ok(names)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        builder.mode(0o700);
        builder.recursive(true).create(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        unless_absent(fs::remove_file(path))
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        unless_absent(fs::remove_dir_all(path))
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        fs::File::open(path)?.sync_all()
    }

    /// This user has made no directory that is on another file system, or that it may not read.
    #[cfg(feature = "server")]
    fn sync_ancestors(&self, path: &Path) -> io::Result<()> {
        let path = fs::canonicalize(path)?;
        let device = fs::metadata(&path)?.dev();
        for ancestor in path.ancestors().skip(1) {
            match fs::File::open(ancestor) {
                Ok(dir) if dir.metadata()?.dev() == device => dir.sync_all()?,
                _ => break,
            }
        }
        Ok(())
    }
}

fn open(path: &Path, mode: Open) -> io::Result<fs::File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    options.mode(0o600);
    options.read(true).write(mode != Open::Read).create(mode == Open::Create).open(path)
}

fn unless_absent(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

struct Lock(fs::File);

impl Drop for Lock {
    /// Closing is not enough while a child process that has yet to call `exec` shares the file.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl OpenFile for fs::File {
    #[cfg(feature = "server")]
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync_data(&self) -> io::Result<()> {
        fs::File::sync_data(self)
    }

    fn sync_all(&self) -> io::Result<()> {
        fs::File::sync_all(self)
    }
}
