//! Reaches files by descriptor, one name at a time, so that no link leads elsewhere: neither a
//! symbolic one, nor a hard one to a file that has a name outside.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, mkdirat, openat, statat};
use rustix::io::Errno;

/// Each level holds two descriptors.
const MAX_DEPTH: usize = 64;
const MAX_LINKED_FILES: usize = 1 << 18;

fn open_in(parent: &File, name: &OsStr, flags: OFlags) -> Result<File, Errno> {
    let flags = flags
        | OFlags::RDONLY
        | OFlags::NOFOLLOW
        | OFlags::NONBLOCK
        | OFlags::NOCTTY
        | OFlags::CLOEXEC;
    openat(parent, name, flags, Mode::empty()).map(File::from)
}

fn kind_in(parent: &File, name: &OsStr) -> Result<FileType, Errno> {
    statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)
        .map(|stat| FileType::from_raw_mode(stat.st_mode))
}

pub(super) enum Found {
    Nothing,
    Directory(File),
    Other,
}

impl Found {
    /// `None` if there is nothing.
    pub(super) fn directory(self) -> io::Result<Option<File>> {
        match self {
            Self::Nothing => Ok(None),
            Self::Directory(directory) => Ok(Some(directory)),
            Self::Other => Err(io::Error::other("it is not a directory")),
        }
    }
}

/// What is at the clean path `path`. A symbolic link anywhere in it is an error.
pub(super) fn find(path: &str) -> io::Result<Found> {
    descend(path, |_, _, _| Ok(()))
}

/// As [`find`], but makes the directories that are missing, the last one with `mode`.
pub(super) fn make(path: &str, mode: Mode) -> io::Result<File> {
    let found = descend(path, |parent, name, is_last| match kind_in(parent, name) {
        Err(Errno::NOENT) => {
            mkdirat(parent, name, if is_last { mode } else { Mode::from_raw_mode(0o755) })
        }
        _ => Ok(()),
    });
    found?.directory()?.ok_or(Errno::NOENT.into())
}

fn descend(
    path: &str,
    prepare: impl Fn(&File, &OsStr, bool) -> Result<(), Errno>,
) -> io::Result<Found> {
    let mut directory = File::open("/")?;
    let mut reached = PathBuf::from("/");
    for name in Path::new(path).iter().skip(1) {
        reached.push(name);
        let is_last = reached == Path::new(path);
        prepare(&directory, name, is_last)?;
        directory = match kind_in(&directory, name) {
            Err(Errno::NOENT) => return Ok(Found::Nothing),
            Ok(FileType::Symlink) => {
                return Err(io::Error::other(format!(
                    "{reached:?} is a symbolic link, and muster follows none"
                )));
            }
            Ok(kind) if kind != FileType::Directory && is_last => return Ok(Found::Other),
            _ => open_in(&directory, name, OFlags::DIRECTORY)?,
        };
    }
    Ok(Found::Directory(directory))
}

/// A directory or a regular file.
pub(super) struct Entry<'a> {
    pub(super) file: &'a File,
    pub(super) facts: &'a Metadata,
    pub(super) path: &'a Path,
    /// Its other hard links.
    pub(super) aliases: &'a [PathBuf],
}

impl Entry<'_> {
    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.aliases.iter().map(PathBuf::as_path).chain([self.path])
    }
}

/// Visits `top` and all below it. `visit` is given what it returned for the entry's directory, and
/// returns `None` to stay out of one. A failure below `top` holds up no other entry.
///
/// Returns how many were left alone, because they lie too deep or also have a name outside.
pub(super) fn walk<C>(
    top: &File,
    path: &str,
    outer: &C,
    visit: impl FnMut(Entry, &C) -> io::Result<Option<C>>,
) -> io::Result<usize> {
    let mut walk = Walk {
        visit,
        path: path.into(),
        names_seen: HashMap::new(),
        uncounted: 0,
        failures: 0,
        first_failure: None,
    };
    walk.enter(top, outer, 0)?;
    match (walk.first_failure, walk.failures) {
        (None, _) => Ok(walk.names_seen.len() + walk.uncounted),
        (Some(first), 1) => Err(io::Error::other(first)),
        (Some(first), all) => Err(io::Error::other(format!("{all} entries failed, first {first}"))),
    }
}

struct Walk<V> {
    visit: V,
    path: PathBuf,
    /// By device and inode, of the files that have more names.
    names_seen: HashMap<(u64, u64), Vec<PathBuf>>,
    uncounted: usize,
    failures: usize,
    first_failure: Option<String>,
}

impl<V> Walk<V> {
    fn enter<C>(&mut self, file: &File, outer: &C, depth: usize) -> io::Result<()>
    where
        V: FnMut(Entry, &C) -> io::Result<Option<C>>,
    {
        let facts = file.metadata()?;
        let aliases =
            if facts.is_file() { self.aliases(&facts) } else { facts.is_dir().then(Vec::new) };
        let Some(aliases) = &aliases else { return Ok(()) };
        let inner = (self.visit)(Entry { file, facts: &facts, path: &self.path, aliases }, outer)?;
        let Some(inner) = inner.filter(|_| facts.is_dir()) else { return Ok(()) };
        if depth == MAX_DEPTH {
            self.uncounted += 1;
            return Ok(());
        }
        for entry in Dir::read_from(file)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            // Opening a device may do something.
            let child = kind_in(file, name).and_then(|kind| {
                let is_wanted = matches!(kind, FileType::Directory | FileType::RegularFile)
                    && name != "."
                    && name != "..";
                is_wanted.then(|| open_in(file, name, OFlags::empty())).transpose()
            });
            let Some(child) =
                child.transpose().filter(|child| !matches!(child, Err(Errno::NOENT | Errno::LOOP)))
            else {
                continue;
            };
            self.path.push(name);
            if let Err(error) =
                child.map_err(Into::into).and_then(|child| self.enter(&child, &inner, depth + 1))
            {
                self.failures += 1;
                self.first_failure.get_or_insert_with(|| format!("{:?}: {error}", self.path));
            }
            self.path.pop();
        }
        Ok(())
    }

    /// The file's other names, once all of them have been met.
    fn aliases(&mut self, facts: &Metadata) -> Option<Vec<PathBuf>> {
        let key = (facts.dev(), facts.ino());
        let mut seen = self.names_seen.remove(&key).unwrap_or_default();
        if seen.len() as u64 + 1 >= facts.nlink() {
            return Some(seen);
        }
        if self.names_seen.len() < MAX_LINKED_FILES {
            seen.push(self.path.clone());
            self.names_seen.insert(key, seen);
        } else {
            self.uncounted += 1;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_link_leads_outside() {
        let scratch = tempfile::TempDir::new().unwrap();
        let at =
            |name: &str| format!("{}/{name}", scratch.path().canonicalize().unwrap().display());
        let top = make(&at("top"), Mode::RWXU).unwrap();
        make(&at("top/sub"), Mode::RWXU).unwrap();
        make(&at("outside"), Mode::RWXU).unwrap();
        for name in ["top/plain", "top/twin", "outside/secret"] {
            fs::write(at(name), "").unwrap();
        }
        fs::hard_link(at("top/twin"), at("top/sub/twin")).unwrap();
        fs::hard_link(at("outside/secret"), at("top/sub/secret")).unwrap();
        symlink(at("outside"), at("top/link")).unwrap();

        let mut seen = Vec::new();
        let left_alone = walk(&top, "/top", &(), |entry, ()| {
            seen.push(entry.path.file_name().unwrap().to_owned());
            Ok(Some(()))
        });
        seen.sort();
        assert_eq!(
            (left_alone.unwrap(), seen),
            (1, ["plain", "sub", "top", "twin"].map(Into::into).into())
        );
        for path in [at("top/link"), at("top/link/new")] {
            assert!(
                make(&path, Mode::RWXU)
                    .unwrap_err()
                    .to_string()
                    .contains("link\" is a symbolic link")
            );
        }
        assert_eq!(fs::read_dir(at("outside")).unwrap().count(), 1);
    }
}
