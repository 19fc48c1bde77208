use std::io;
use std::path::{Path, PathBuf};

/// What a server says once its state is known to differ.
pub const DIVERGED: &str = "this server's state differs from the majority's, so it serves nothing. \
    Move its data directory aside and start it again, so that it rejoins as a new member";

/// Why a replica cannot start or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("data directory {0} is in use by another process; give each server its own")]
    Locked(PathBuf),
    #[error(
        "data directory {path} has format {found}, and this release reads only formats up to {known}; \
         run the release that wrote it, or a later one"
    )]
    NewerFormat { path: PathBuf, found: u32, known: u32 },
    #[error(
        "{path} is damaged: {cause}. Move the data directory aside and start this server again, \
         so that it rejoins as a new member; if no majority is left, see docs/recovery.md"
    )]
    Damaged { path: PathBuf, cause: String },
    #[error("cannot use {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    /// The cluster, the machine or the disk will not have this server go on.
    #[error("{0}")]
    Refused(String),
    #[error("replication stopped: {0}")]
    Stopped(String),
}

impl Error {
    pub(crate) fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    /// For a file that must exist: bad or missing contents are damage, the rest is the system's.
    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof, Unsupported};
        move |cause| match cause.kind() {
            InvalidData | NotFound | UnexpectedEof => Self::damaged(path, cause),
            Unsupported => Self::Refused(cause.to_string()),
            _ => Self::io(path)(cause),
        }
    }
}

/// Why a proposed or forwarded request has no outcome.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteError {
    /// Not applied: the request reached no leader.
    NoLeader,
    /// Not applied: too many proposals are waiting, or the log is full.
    Busy,
    /// Not applied: the command exceeds [`MAX_COMMAND_BYTES`](crate::MAX_COMMAND_BYTES).
    TooLarge,
    /// It may have been applied, or may yet be.
    Unknown,
}

/// No leader confirmed its place with a majority.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NoLeader;

/// Why a change of members or of leader has not taken effect.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ChangeError {
    NoSuchServer,
    /// The change would harm the cluster, for the reason given.
    Unsafe(String),
    Write(WriteError),
}

impl From<NoLeader> for ChangeError {
    fn from(_: NoLeader) -> Self {
        Self::Write(WriteError::NoLeader)
    }
}

pub(crate) fn invalid_data(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}
