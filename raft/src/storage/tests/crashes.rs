//! What a restart finds after the process is killed. Power cuts are in `tests/system`.

use super::*;

#[tokio::test]
async fn a_truncated_log_reopens_without_looking_damaged() {
    // The cuts fall inside the newest segment, inside an older one, and between two.
    for (format, kept) in FORMATS.into_iter().flat_map(|format| [9, 6, 4].map(|n| (format, n))) {
        let (temp, mut log) = new_log(format);
        let mut entries = fill(&mut log, 10, 1 << 20).await;
        entries.truncate(kept);
        log.truncate_after(entries.last().map(|entry| entry.log_id)).await.unwrap();
        assert!(entries_after_crash(&temp).await == entries);

        entries.push(entry(2, kept as u64, 10));
        log.blocking_append(entries.last().cloned()).await.unwrap();
        assert!(entries_of(&mut log).await == entries);
        assert!(entries_after_crash(&temp).await == entries);
    }
}

#[tokio::test]
async fn the_log_goes_on_after_a_snapshot_that_lies_beyond_its_end() {
    for format in FORMATS {
        let (temp, mut log) = new_log(format);
        fill(&mut log, 3, 10).await;
        log.purge(log_id(2, 1, 100)).await.unwrap();
        settle(&mut log).await;
        assert_eq!(entries_after_crash(&temp).await, []);
        log.blocking_append([entry(2, 101, 10)]).await.unwrap();
        assert_eq!(entries_after_crash(&temp).await, [entry(2, 101, 10)]);
    }
}

/// Makes the directory look as if release 0.1.0 had written it.
fn forget_the_wal(temp: &TempDir) {
    edit(&temp.path().join("journal"), |journal| *journal.last_mut().unwrap() = 0);
    fs::remove_dir_all(temp.path().join("wal")).unwrap();
}

#[tokio::test]
async fn in_format_1_sled_and_the_journal_hold_every_entry_at_any_point_of_a_lap() {
    let (temp, mut log) = new_log(Format::V1);
    let mut written = Vec::new();
    for index in 0..16 {
        written.push(entry(1, index, if index == 9 { 300_000 } else { 60_000 }));
        log.blocking_append(written.last().cloned()).await.unwrap();
        let image = crash_image(&temp);
        forget_the_wal(&image);
        let mut reopened = open(&image).unwrap();
        // This begins a new lap, over what was recovered.
        let newer = entry(2, index + 1, 1);
        reopened.blocking_append([newer.clone()]).await.unwrap();
        let expected = [&written[..], &[newer]].concat();
        assert!(entries_after_crash(&image).await == expected, "after entry {index}");
    }
}

#[tokio::test]
async fn a_write_ahead_log_from_before_a_step_back_is_not_trusted() {
    let (temp, mut log) = new_log(Format::V1);
    fill(&mut log, 2, 10).await;
    let before = crash_image(&temp);
    log.truncate_after(Some(log_id(1, 1, 0))).await.unwrap();
    let after = crash_image(&temp);
    forget_the_wal(&after);
    fs::rename(before.path().join("wal"), after.path().join("wal")).unwrap();
    assert_eq!(entries_after_crash(&after).await, [entry(1, 0, 10)]);
}

#[tokio::test]
async fn an_entry_that_reached_only_the_write_ahead_log_is_given_to_sled() {
    let (temp, mut log) = new_log(Format::V1);
    fill(&mut log, 1, 10).await;
    let image = crash_image(&temp);
    log.blocking_append([entry(1, 1, 10)]).await.unwrap();
    fs::copy(&segments(&temp)[0], &segments(&image)[0]).unwrap();
    let _reopened = open(&image).unwrap();
    let stepped_back = crash_image(&image);
    forget_the_wal(&stepped_back);
    assert_eq!(entries_after_crash(&stepped_back).await, [entry(1, 0, 10), entry(1, 1, 10)]);
}

#[tokio::test]
async fn a_directory_moves_to_format_2_only_when_that_is_allowed() {
    let temp = new_dir(Format::V1);
    let dir = Arc::new(open_dir(temp.path()).unwrap());
    let mut log = Log::open(dir.clone(), None).unwrap();
    let entries = fill(&mut log, 3, 10).await;
    let format = || fs::read_to_string(temp.path().join("FORMAT")).unwrap();
    assert_eq!(format(), "1\n");
    dir.allow_format(Format::V2);
    settle(&mut log).await;
    assert_eq!(format(), "2\n");
    assert!(!temp.path().join("journal").exists());
    assert_eq!(entries_after_crash(&temp).await, entries);
}

#[tokio::test]
async fn what_is_left_of_a_broken_append_never_joins_a_later_one() {
    let (temp, mut log) = new_log(Format::V2);
    fill(&mut log, 1, 10).await;
    let earlier_marks = fs::read(temp.path().join("marks")).unwrap();
    log.blocking_append([entry(1, 1, 1000), entry(1, 2, 10)]).await.unwrap();
    // The disk wrote the append's last sector, and not the one before it.
    let torn = crash_image(&temp);
    fs::write(torn.path().join("marks"), earlier_marks).unwrap();
    edit(&segments(&torn)[0], |segment| segment[512..1024].fill(0));

    let mut reopened = open(&torn).unwrap();
    reopened.blocking_append([entry(2, 1, 1000)]).await.unwrap();
    assert_eq!(entries_after_crash(&torn).await, [entry(1, 0, 10), entry(2, 1, 1000)]);
}

#[tokio::test]
async fn the_stored_committed_mark_never_passes_the_durable_log() {
    let (temp, mut log) = new_log(Format::V2);
    fill(&mut log, 3, 1).await;
    log.save_committed(Some(log_id(1, 1, 7))).await.unwrap();
    settle(&mut log).await;
    let image = crash_image(&temp);
    assert_eq!(open(&image).unwrap().read_committed().await.unwrap(), Some(log_id(1, 1, 2)));
}

#[tokio::test]
async fn a_crash_while_sled_was_opening_is_no_damage() {
    let (temp, mut log) = new_log(Format::V1);
    let entries = fill(&mut log, 1, 1).await;
    let image = crash_image(&temp);
    forget_the_wal(&image);
    fs::write(image.path().join("log/snap.7FFFFFFFFFFFFFFF.generating"), "").unwrap();
    assert_eq!(entries_after_crash(&image).await, entries);
}
