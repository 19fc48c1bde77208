use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufRead, Read, Write};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use openraft::StorageError;
use openraft::storage::{RaftLogReader, RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use proptest::prelude::*;
use tempfile::TempDir;

use super::records::{self, MarksRecord, VoteRecord};
use super::*;
use crate::machine::Applier;
use crate::types::*;
use crate::{Error, Frozen, Machine};

struct Stateless;

impl Machine for Stateless {
    fn apply(&self, commands: &[Bytes]) -> io::Result<Vec<Bytes>> {
        Ok(commands.to_vec())
    }

    fn freeze(&self) -> Frozen {
        Box::new(|out| out.write_all(b"state"))
    }

    fn restore(&self, snapshot: &mut dyn BufRead) -> io::Result<()> {
        assert_eq!(io::read_to_string(snapshot)?, "state");
        Ok(())
    }
}

struct Fresh;

impl StoreBuilder<Types, Log, Applier, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Log, Applier), StorageError<Types>> {
        let temp = TempDir::new().unwrap();
        let dir = Arc::new(DataDir::open(temp.path()).unwrap());
        let applier = Applier::open(Arc::new(Stateless), Arc::new(Snapshots::new(dir.clone())));
        Ok((temp, Log::open(dir).unwrap(), applier.unwrap()))
    }
}

#[tokio::test]
async fn passes_the_openraft_storage_suite() {
    Suite::test_all(Fresh).await.unwrap();
}

fn open(path: &Path) -> Result<Log, Error> {
    Log::open(Arc::new(DataDir::open(path)?))
}

fn entry(term: u64, index: u64, bytes: usize) -> Entry {
    let command = Bytes::from(vec![index as u8; bytes]);
    Entry { log_id: log_id(term, 1, index), payload: Payload::Normal(Batch(vec![command])) }
}

/// What a restart would find if the process were killed now.
fn crash_image(of: &TempDir) -> TempDir {
    let copy = TempDir::new().unwrap();
    let status = std::process::Command::new("cp")
        .arg("-R")
        .arg(of.path().join("."))
        .arg(copy.path())
        .status();
    assert!(status.unwrap().success());
    copy
}

#[track_caller]
fn assert_damaged(result: Result<Log, Error>, file: &str) {
    let error = result.err().expect("damage went unnoticed");
    assert!(matches!(&error, Error::Damaged { path, .. } if path.ends_with(file)), "{error}");
}

#[tokio::test]
async fn large_entries_stay_out_of_the_blobs_that_sled_never_syncs() {
    let temp = TempDir::new().unwrap();
    let mut log = open(temp.path()).unwrap();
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
async fn a_truncated_log_reopens_without_looking_damaged() {
    let temp = TempDir::new().unwrap();
    let mut log = open(temp.path()).unwrap();
    log.blocking_append((0..10).map(|index| entry(1, index, 9000))).await.unwrap();
    log.truncate_after(Some(log_id(1, 1, 4))).await.unwrap();
    let image = crash_image(&temp);
    assert_eq!(
        open(image.path()).unwrap().get_log_state().await.unwrap().last_log_id,
        Some(log_id(1, 1, 4))
    );

    log.blocking_append([entry(2, 5, 10)]).await.unwrap();
    let image = crash_image(&temp);
    let mut reader = open(image.path()).unwrap().get_log_reader().await;
    assert_eq!(reader.try_get_log_entries(5..).await.unwrap(), [entry(2, 5, 10)]);
}

#[tokio::test]
async fn a_crash_at_any_point_of_the_journals_laps_loses_nothing() {
    let temp = TempDir::new().unwrap();
    let (mut log, mut written) = (open(temp.path()).unwrap(), Vec::new());
    for index in 0..16 {
        written.push(entry(1, index, if index == 9 { 300_000 } else { 60_000 }));
        log.blocking_append(written.last().cloned()).await.unwrap();
        let image = crash_image(&temp);
        let mut reopened = open(image.path()).unwrap();
        // This begins a new lap, over what was recovered.
        let newer = entry(2, index + 1, 1);
        reopened.blocking_append([newer.clone()]).await.unwrap();
        let again = crash_image(&image);
        let found =
            open(again.path()).unwrap().get_log_reader().await.try_get_log_entries(..).await;
        assert!(found.unwrap() == [&written[..], &[newer]].concat(), "after entry {index}");
    }
}

#[tokio::test]
async fn a_broken_record_in_the_journal_is_damage_only_if_it_was_acknowledged() {
    let temp = TempDir::new().unwrap();
    let mut log = open(temp.path()).unwrap();
    log.blocking_append([entry(1, 0, 1)]).await.unwrap();
    let earlier_marks = fs::read(temp.path().join("marks")).unwrap();
    log.blocking_append([entry(1, 1, 1000)]).await.unwrap();
    let [damaged, torn] = [(); 2].map(|()| crash_image(&temp));
    let mut journal = fs::read(temp.path().join("journal")).unwrap();
    // As with the frames, a change here means that existing data directories no longer open.
    let first = encode_entry(&entry(1, 0, 1)).unwrap();
    assert!(
        journal.len() == 256 << 10
            && journal.starts_with(&[&[first.len() as u8, 0, 0, 0], &first[..]].concat())
    );
    journal[512..].fill(0);
    for image in [&damaged, &torn] {
        fs::write(image.path().join("journal"), &journal).unwrap();
    }
    assert_damaged(open(damaged.path()), "log");
    fs::write(torn.path().join("marks"), earlier_marks).unwrap();
    assert_eq!(
        open(torn.path()).unwrap().get_log_state().await.unwrap().last_log_id,
        Some(log_id(1, 1, 0))
    );
    // What is left of the broken write must not meet a later one.
    assert!(fs::read(torn.path().join("journal")).unwrap().iter().all(|&byte| byte == 0));
}

#[tokio::test]
async fn the_stored_committed_mark_never_passes_the_durable_log() {
    let temp = TempDir::new().unwrap();
    let mut log = open(temp.path()).unwrap();
    log.blocking_append((0..3).map(|index| entry(1, index, 1))).await.unwrap();
    log.save_committed(Some(log_id(1, 1, 7))).await.unwrap();
    let image = crash_image(&temp);
    assert_eq!(open(image.path()).unwrap().read_committed().await.unwrap(), Some(log_id(1, 1, 2)));
}

#[tokio::test]
async fn a_log_that_lost_its_tail_is_refused() {
    let temp = TempDir::new().unwrap();
    let mut log = open(temp.path()).unwrap();
    log.blocking_append([entry(1, 0, 1)]).await.unwrap();
    let older = crash_image(&temp);
    log.blocking_append([entry(1, 1, 1)]).await.unwrap();
    fs::copy(temp.path().join("marks"), older.path().join("marks")).unwrap();
    assert_damaged(open(older.path()), "log");
}

#[tokio::test]
async fn a_log_that_lost_a_truncation_is_refused() {
    let temp = TempDir::new().unwrap();
    let mut log = open(temp.path()).unwrap();
    log.blocking_append([entry(1, 0, 1), entry(1, 1, 1)]).await.unwrap();
    let older = crash_image(&temp);
    log.truncate_after(Some(log_id(1, 1, 0))).await.unwrap();
    log.blocking_append([entry(2, 1, 1)]).await.unwrap();
    fs::copy(temp.path().join("marks"), older.path().join("marks")).unwrap();
    assert_damaged(open(older.path()), "log");
}

#[tokio::test]
async fn a_crash_while_sled_was_opening_is_no_damage() {
    let temp = TempDir::new().unwrap();
    let mut log = open(temp.path()).unwrap();
    log.blocking_append([entry(1, 0, 1)]).await.unwrap();
    let image = crash_image(&temp);
    fs::write(image.path().join("log/snap.7FFFFFFFFFFFFFFF.generating"), "").unwrap();
    assert_eq!(
        open(image.path()).unwrap().get_log_state().await.unwrap().last_log_id,
        Some(log_id(1, 1, 0))
    );
}

#[tokio::test]
async fn a_log_with_a_gap_is_refused() {
    let temp = TempDir::new().unwrap();
    let mut log = open(temp.path()).unwrap();
    log.blocking_append([entry(1, 0, 1), entry(1, 2, 1)]).await.unwrap();
    assert_damaged(open(crash_image(&temp).path()), "log");
}

#[tokio::test]
async fn any_flipped_byte_in_the_vote_or_the_marks_is_found() {
    let temp = TempDir::new().unwrap();
    let mut log = open(temp.path()).unwrap();
    log.save_vote(&vote(3, 9, true)).await.unwrap();
    let image = crash_image(&temp);
    for name in ["vote", "marks"] {
        let sound = fs::read(image.path().join(name)).unwrap();
        for at in (0..32).chain([511]) {
            let mut damaged = sound.clone();
            damaged[at] ^= 4;
            fs::write(image.path().join(name), damaged).unwrap();
            let dir = crash_image(&image);
            assert_damaged(open(dir.path()), name);
        }
        fs::write(image.path().join(name), sound).unwrap();
    }
    let mut reader = open(image.path()).unwrap().get_log_reader().await;
    assert_eq!(reader.read_vote().await.unwrap(), Some(vote(3, 9, true)));
}

#[test]
fn a_directory_serves_one_process_and_a_newer_one_is_left_untouched() {
    let temp = TempDir::new().unwrap();
    let _held = DataDir::open(temp.path()).unwrap();
    assert!(matches!(DataDir::open(temp.path()), Err(Error::Locked(_))));

    let newer = TempDir::new().unwrap();
    fs::write(newer.path().join("FORMAT"), "2\n").unwrap();
    assert!(matches!(DataDir::open(newer.path()), Err(Error::NewerFormat { found: 2, .. })));
    assert_eq!(fs::read_dir(newer.path()).unwrap().count(), 1);
}

fn chunked(data: &[u8]) -> Vec<u8> {
    let mut writer = ChunkWriter::new(Vec::new());
    writer.write_all(data).unwrap();
    writer.finish().unwrap()
}

fn unchunked(stream: &[u8]) -> io::Result<Vec<u8>> {
    let mut data = Vec::new();
    ChunkReader::new(stream).read_to_end(&mut data).map(|_| data)
}

#[test]
fn a_chunked_stream_shows_any_flip_cut_or_addition() {
    let long: Vec<u8> = (0..600_000u32).map(|n| n as u8).collect();
    assert_eq!(unchunked(&chunked(&long)).unwrap(), long);
    let sound = chunked(b"some state");
    for at in 0..sound.len() {
        let mut flipped = sound.clone();
        flipped[at] ^= 1;
        assert!(unchunked(&flipped).is_err(), "flip at {at}");
        assert!(unchunked(&sound[..at]).is_err(), "cut at {at}");
    }
    assert!(unchunked(&[&sound[..], b"x"].concat()).is_err());
}

/// A failure here means that existing data directories no longer open.
#[test]
fn the_bytes_of_every_frame_are_pinned() {
    let labels = BTreeMap::from([("v".into(), "1".into())]);
    let profile = Profile { name: "a".into(), address: "h:1".into(), labels };
    let members = BTreeMap::from([(7, profile.clone())]);
    let membership = Membership::new(vec![[7].into()], members).unwrap();
    let id = log_id(2, 7, 300);
    let record = |payload| encode_entry(&Entry { log_id: id, payload });
    let meta = SnapshotMeta {
        last_log_id: Some(id),
        last_membership: StoredMembership::new(Some(log_id(1, 7, 4)), membership.clone()),
    };
    let marks = MarksRecord {
        purged: None,
        durable: Some(id.into()),
        committed: Some(log_id(2, 7, 5).into()),
    };
    let founders = BTreeMap::from([(7, profile.into())]);
    let server = ServerRecord { id: 7, cluster_id: Some(8), stage: Stage::CaughtUp, founders };
    let frames = [
        record(Payload::Blank),
        record(Payload::Normal(Batch(vec!["ab".into(), "c".into()]))),
        record(Payload::Membership(membership)),
        records::encode_snapshot_header(&meta),
        frame::encode(&Some(VoteRecord::from(vote(2, 7, true)))),
        frame::encode(&marks),
        frame::encode(&server),
        Ok(chunked(b"ab")),
    ];
    let hex =
        frames.map(|frame| frame.unwrap().iter().map(|b| format!("{b:02x}")).collect::<String>());
    assert_eq!(
        hex,
        [
            "01b2b6d8bd0207fb2c0100",
            "01086537c30207fb2c0101020261620163",
            "01dfe32e850207fb2c01020101070107016103683a310101760131",
            "0196b52cdb010207fb2c01010107040101070107016103683a310101760131",
            "01f7cb3c7801020701",
            "013c93e58400010207fb2c0101020705",
            "014bde221a070108020107016103683a310101760131",
            "0200000061626d48839e000000006d48839e"
        ]
    );
}

proptest! {
    #[test]
    fn no_bytes_panic_a_decoder(body in prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..48)) {
        prop_assert!(check_decoders(&body));
    }
}
