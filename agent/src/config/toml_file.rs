//! A TOML file that a user wrote, and messages that point into it.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use muster_client::{Error, Reason};
use muster_proto::{decode_text, with_nearest_name};
use serde::de::DeserializeOwned;

/// Of one file, and of all the files of a configuration.
pub(super) const CONFIG_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq)]
pub struct TomlFile {
    pub(super) path: PathBuf,
    pub(super) text: String,
}

impl TomlFile {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = read_text(path).map_err(|cause| Reason::Invalid.because(cause))?;
        Ok(Self { path: path.to_owned(), text })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        toml::from_str(&self.text).map_err(|error| {
            let cause = with_nearest_name(&error.message().trim().replace('\n', "; "));
            Reason::Invalid.because(self.at(error.span().map_or(0, |span| span.start), cause))
        })
    }

    /// `FILE:LINE: cause`, for the line that holds the byte at `offset`.
    pub fn at(&self, offset: usize, cause: impl Display) -> String {
        let message = format!("{}: {cause}", self.place(offset));
        // A parser's message may quote the file.
        message.replace(char::is_control, " ")
    }

    pub(super) fn place(&self, offset: usize) -> String {
        let line = self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        format!("{}:{line}", self.path.display())
    }
}

/// UTF-8, or what its byte order mark says.
pub(super) fn read_text(path: &Path) -> Result<String, String> {
    let read = || {
        // Opening a pipe could wait for good.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        if File::open(path)?.take(CONFIG_BYTES as u64 + 1).read_to_end(&mut bytes)? > CONFIG_BYTES {
            return Err(io::Error::other(format!("it is larger than {CONFIG_BYTES} bytes")));
        }
        decode_text(&bytes)
            .map(String::from)
            .ok_or_else(|| io::Error::other("it is not UTF-8 text; save it as UTF-8"))
    };
    read().map_err(|error| format!("cannot read {}: {error}", path.display()))
}
