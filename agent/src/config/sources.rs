//! Finding the configuration's files, and noticing that they have changed.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use muster_client::{Error, Reason};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::definitions::is_consuls;
use super::parse::Config;
use super::toml_file::{CONFIG_BYTES, TomlFile};
use crate::error::local_failure;

const MAX_FILES: usize = 1000;
/// Comparing contents sees every way of replacing a file, a symlink or a directory, on any mount.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A change counts once it has stood this long, so that a half-saved file removes no service.
const SETTLING: Duration = Duration::from_millis(250);
/// `generator > file` leaves it empty for as long as the generator takes.
const SETTLING_IF_EMPTY: Duration = Duration::from_secs(3);

/// What a sound configuration holds.
pub struct ConfigSummary {
    pub services: usize,
    pub files: usize,
    /// The entries of its directory that are not read.
    pub ignored: Vec<PathBuf>,
    /// The JSON and HCL files that hold nothing for an agent.
    pub foreign: Vec<PathBuf>,
}

/// The files' contents at one moment.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Sources(Vec<TomlFile>);

impl Sources {
    /// `path` is one file, or a directory of `*.toml`, `*.json` and `*.hcl` files.
    pub(crate) fn read(path: Option<&Path>) -> Result<Self, Error> {
        let Some(path) = path else { return Ok(Self(Vec::new())) };
        let invalid = |cause: String| {
            Reason::Invalid.because(format!("cannot read {}: {cause}", path.display()))
        };
        let paths = if path.is_dir() {
            list(path).map_err(|e| invalid(e.to_string()))?
        } else {
            vec![path.into()]
        };
        let mut files = Vec::new();
        let mut bytes = 0;
        for path in paths {
            let file = TomlFile::read(&path)?;
            bytes += file.text.len();
            if bytes > CONFIG_BYTES {
                return Err(invalid(format!("its files hold more than {CONFIG_BYTES} bytes")));
            }
            files.push(file);
        }
        Ok(Self(files))
    }

    pub(crate) fn parse(&self) -> Result<Config, Error> {
        Config::parse(&self.0)
    }

    /// Fails as [`Self::read`] and [`Self::parse`] do.
    pub(crate) fn summarize(path: &Path) -> Result<ConfigSummary, Error> {
        let sources = Self::read(Some(path))?;
        let entries = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
        let is_read = |entry: &PathBuf| sources.0.iter().any(|file| file.path == *entry);
        let mut ignored: Vec<PathBuf> = entries.filter(|entry| !is_read(entry)).collect();
        ignored.sort();
        let config = sources.parse()?;
        Ok(ConfigSummary {
            services: config.declared.services.len(),
            files: sources.0.len() - config.ignored.len(),
            ignored,
            foreign: config.ignored,
        })
    }

    /// Calls `apply` with each good configuration that follows this one, and logs each bad one once.
    pub(crate) async fn follow(
        self,
        path: Option<PathBuf>,
        mut reload: impl AsyncFnMut(),
        mut apply: impl FnMut(Config),
    ) -> Infallible {
        let read = async || {
            let path = path.clone();
            off_thread(move || Self::read(path.as_deref())).await
        };
        let mut last = Ok(self);
        let mut refusal = None;
        loop {
            let is_asked = tokio::select! {
                () = reload() => true,
                () = sleep(POLL_INTERVAL) => false,
            };
            let found = read().await;
            let is_new = found != last;
            if is_new && !is_asked {
                let has_empty_file = found
                    .as_ref()
                    .is_ok_and(|found| found.0.iter().any(|file| file.text.is_empty()));
                sleep(if has_empty_file { SETTLING_IF_EMPTY } else { SETTLING }).await;
                if found != read().await {
                    continue;
                }
            }
            // What is refused for want of a token's or a CA's file is tried again, since that may yet come.
            if !is_new && !is_asked && refusal.is_none() {
                continue;
            }
            last = found.clone();
            match off_thread(|| found?.parse()).await {
                Ok(config) => {
                    tracing::info!("reloaded the configuration");
                    refusal = None;
                    apply(config);
                }
                Err(error) if !is_new && !is_asked && refusal.as_ref() == Some(&error) => {}
                Err(error) => {
                    for line in error.message().lines() {
                        tracing::error!("{line}");
                    }
                    tracing::warn!("the previous configuration stays in force");
                    refusal = Some(error);
                }
            }
        }
    }
}

/// A slow disk must not hold up heartbeats.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    spawn_blocking(work).await.map_err(|error| local_failure(error.to_string()))?
}

/// In order of name, without the hidden files and backups that editors leave.
fn list(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_ascii_lowercase();
        if (name.ends_with(".toml") || is_consuls(name.as_ref())) && !name.starts_with('.') {
            paths.push(entry.path());
        }
        if paths.len() > MAX_FILES {
            return Err(io::Error::other(format!("it holds more than {MAX_FILES} files to read")));
        }
    }
    paths.sort();
    Ok(paths)
}
