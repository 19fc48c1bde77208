mod crashes;
mod damage;
mod frames;

use std::fs;
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use muster_platform::System;
use openraft::StorageError;
use openraft::storage::{RaftLogReader, RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::*;
use crate::applier::Applier;
use crate::types::*;
use crate::{Digester, Environment, Error, Format, Frozen, Machine, Metrics};

const FORMATS: [Format; 2] = [Format::V1, Format::V2];

struct Stateless;

impl Machine for Stateless {
    fn apply(&self, commands: &[Bytes]) -> io::Result<Vec<Bytes>> {
        Ok(commands.to_vec())
    }

    fn freeze(&self) -> Frozen {
        Box::new(|out| out.write_all(b"state"))
    }

    fn digester(&self) -> Digester {
        Box::new(Vec::new)
    }

    fn restore(&self, snapshot: &mut dyn BufRead) -> io::Result<()> {
        assert_eq!(io::read_to_string(snapshot)?, "state");
        Ok(())
    }
}

struct Fresh(Format);

impl StoreBuilder<Types, Log, Applier, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Log, Applier), StorageError<Types>> {
        let temp = new_dir(self.0);
        let dir = Arc::new(open_dir(temp.path()).unwrap());
        let applier = Applier::open(Arc::new(Stateless), Arc::new(Snapshots::new(dir.clone())));
        Ok((temp, Log::open(dir, None).unwrap(), applier.unwrap()))
    }
}

fn open_dir(path: &Path) -> Result<DataDir, Error> {
    DataDir::open(path, Environment::system(), Metrics::discarded())
}

fn new_dir(format: Format) -> TempDir {
    let temp = TempDir::new().unwrap();
    let dir = open_dir(temp.path()).unwrap();
    if format == Format::V2 {
        fs::create_dir(temp.path().join("wal")).unwrap();
        dir.write_format(format).unwrap();
    }
    temp
}

fn new_log(format: Format) -> (TempDir, Log) {
    let temp = new_dir(format);
    let log = open(&temp).unwrap();
    (temp, log)
}

fn open(temp: &TempDir) -> Result<Log, Error> {
    Log::open(Arc::new(open_dir(temp.path())?), None)
}

fn entry(term: u64, index: u64, bytes: usize) -> Entry {
    let command = Bytes::from(vec![index as u8; bytes]);
    Entry { log_id: log_id(term, 1, index), payload: Payload::Normal(Batch([command].into())) }
}

/// What a restart would find if the process were killed now.
fn crash_image(of: &TempDir) -> TempDir {
    let copy = TempDir::new().unwrap();
    let mut command = std::process::Command::new("cp");
    command.arg("-R").arg(of.path().join(".")).arg(copy.path());
    assert!(command.status().unwrap().success());
    copy
}

async fn entries_of(log: &mut Log) -> Vec<Entry> {
    log.get_log_reader().await.try_get_log_entries(..).await.unwrap()
}

async fn entries_after_crash(temp: &TempDir) -> Vec<Entry> {
    let image = crash_image(temp);
    entries_of(&mut open(&image).unwrap()).await
}

/// Appends `count` entries of `bytes` each, one by one, and returns them.
async fn fill(log: &mut Log, count: u64, bytes: usize) -> Vec<Entry> {
    let entries: Vec<Entry> = (0..count).map(|index| entry(1, index, bytes)).collect();
    for entry in &entries {
        log.blocking_append([entry.clone()]).await.unwrap();
    }
    settle(log).await;
    entries
}

/// Returns once the writer has finished every earlier job, and tidied up after it.
async fn settle(log: &mut Log) {
    for _ in 0..2 {
        log.save_vote(&vote(1, 1, true)).await.unwrap();
    }
}

/// The segments of the write-ahead log, oldest first.
fn segments(temp: &TempDir) -> Vec<PathBuf> {
    let is_segment = |path: &PathBuf| path.file_name().is_some_and(|name| name.len() == 20);
    let files = fs::read_dir(temp.path().join("wal")).unwrap();
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).filter(is_segment).collect();
    paths.sort();
    paths
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[track_caller]
fn assert_damaged(result: Result<Log, Error>, file: &str) {
    let error = result.err().expect("damage went unnoticed");
    assert!(matches!(&error, Error::Damaged { path, .. } if path.ends_with(file)), "{error}");
}

#[tokio::test]
async fn format_1_passes_the_openraft_storage_suite() {
    seeded(&System, Suite::test_all(Fresh(Format::V1))).await.unwrap();
}

#[tokio::test]
async fn format_2_passes_the_openraft_storage_suite() {
    seeded(&System, Suite::test_all(Fresh(Format::V2))).await.unwrap();
}

#[tokio::test]
async fn large_entries_stay_out_of_the_blobs_that_sled_never_syncs() {
    let (temp, mut log) = new_log(Format::V1);
    let entries: Vec<Entry> = (0..24).map(|index| entry(1, index, 1 << (index % 21))).collect();
    let entries = [entries, vec![entry(1, 24, MAX_COMMAND_BYTES), entry(1, 25, 1)]].concat();
    for entry in &entries {
        log.blocking_append([entry.clone()]).await.unwrap();
    }
    assert_eq!(fs::read_dir(temp.path().join("log/blobs")).unwrap().count(), 0);
    // The first entries have left the tail, so this read joins sled's part to memory's.
    assert!(log.get_log_reader().await.try_get_log_entries(..).await.unwrap() == entries);
    let first_page = log.get_log_reader().await.limited_get_log_entries(0, 26).await.unwrap();
    assert!(first_page == entries[..20]);
}

#[tokio::test]
async fn purged_segments_are_used_again_and_the_rest_of_their_space_comes_back() {
    let (temp, mut log) = new_log(Format::V2);
    fill(&mut log, 48, 1 << 20).await;
    assert_eq!(segments(&temp).len(), 12);
    log.purge(log_id(1, 1, 45)).await.unwrap();
    settle(&mut log).await;
    let file_count = || fs::read_dir(temp.path().join("wal")).unwrap().count();
    assert_eq!((segments(&temp).len(), file_count()), (1, 3));
    assert!(fs::metadata(temp.path().join("log/db")).unwrap().len() < 16 << 20);

    // The spare holds whole records of its earlier use behind this one.
    log.blocking_append([entry(1, 48, 1 << 20)]).await.unwrap();
    assert_eq!((segments(&temp).len(), file_count()), (2, 3));
    let expected: Vec<Entry> = (46..49).map(|index| entry(1, index, 1 << 20)).collect();
    assert!(entries_of(&mut log).await == expected);
    fs::remove_dir_all(temp.path().join("log")).unwrap();
    assert!(entries_after_crash(&temp).await == expected);
}

#[test]
fn a_directory_serves_one_process_and_a_newer_one_is_left_untouched() {
    let temp = TempDir::new().unwrap();
    let _held = open_dir(temp.path()).unwrap();
    assert!(matches!(open_dir(temp.path()), Err(Error::Locked(_))));

    let newer = TempDir::new().unwrap();
    fs::write(newer.path().join("FORMAT"), "3\n").unwrap();
    assert!(matches!(open_dir(newer.path()), Err(Error::NewerFormat { found: 3, .. })));
    assert_eq!(fs::read_dir(newer.path()).unwrap().count(), 1);
}
