//! Damage is healed where a good copy exists, and named where none does.

use std::os::unix::fs::FileExt;

use super::*;

#[tokio::test]
async fn any_flipped_byte_in_a_segment_is_found() {
    let (temp, mut log) = new_log(Format::V2);
    fill(&mut log, 3, 4).await;
    let sound = fs::read(&segments(&temp)[0]).unwrap();
    for at in 0..=sound.iter().rposition(|&byte| byte != 0).unwrap() {
        let image = crash_image(&temp);
        edit(&segments(&image)[0], |segment| segment[at] ^= 4);
        assert_damaged(open(&image), "wal");
        assert_damaged(open(&image), "wal");
    }
}

#[tokio::test]
async fn any_missing_segment_is_found() {
    let (temp, mut log) = new_log(Format::V2);
    fill(&mut log, 3, 4 << 20).await;
    for at in 0..3 {
        let image = crash_image(&temp);
        fs::remove_file(&segments(&image)[at]).unwrap();
        assert_damaged(open(&image), "wal");
    }
}

#[tokio::test]
async fn damage_to_entries_that_the_snapshot_holds_is_purged() {
    let (temp, mut log) = new_log(Format::V2);
    let entries = fill(&mut log, 6, 1000).await;
    let reopen = |covered| {
        let image = crash_image(&temp);
        // This is in the entry with index 2.
        edit(&segments(&image)[0], |segment| segment[2500] ^= 1);
        let dir = Arc::new(open_dir(image.path()).unwrap());
        (Log::open(dir, Some(log_id(1, 1, covered))), image)
    };
    assert_damaged(reopen(1).0, "wal");
    let (healed, image) = reopen(2);
    assert_eq!(entries_of(&mut healed.unwrap()).await, entries[3..]);
    assert_eq!(entries_after_crash(&image).await, entries[3..]);
}

#[tokio::test]
async fn in_format_1_each_copy_of_the_log_heals_the_other() {
    let (temp, mut log) = new_log(Format::V1);
    let entries = fill(&mut log, 9, 100_000).await;
    let break_wal = |image: &TempDir| edit(&segments(image)[0], |bytes| bytes[500] ^= 1);
    let break_sled = |image: &TempDir| edit(&image.path().join("log/db"), |bytes| bytes.fill(7));

    let first = crash_image(&temp);
    break_wal(&first);
    let _healed = open(&first).unwrap();
    let second = crash_image(&first);
    break_sled(&second);
    let _healed = open(&second).unwrap();
    let third = crash_image(&second);
    break_wal(&third);
    assert!(entries_after_crash(&third).await == entries);
    break_sled(&third);
    assert_damaged(open(&third), "wal");
}

#[tokio::test]
async fn in_format_1_sled_makes_up_for_an_end_that_stale_marks_do_not_miss() {
    let (temp, mut log) = new_log(Format::V1);
    let stale_marks = fs::read(temp.path().join("marks")).unwrap();
    let entries = fill(&mut log, 3, 1000).await;
    let image = crash_image(&temp);
    fs::write(image.path().join("marks"), stale_marks).unwrap();
    edit(&segments(&image)[0], |segment| segment[2500] ^= 1);
    assert_eq!(entries_after_crash(&image).await, entries);
}

#[tokio::test]
async fn in_format_1_a_replaced_entry_that_returns_to_sled_is_not_served() {
    let (temp, mut log) = new_log(Format::V1);
    fill(&mut log, 3, 10).await;
    log.truncate_after(Some(log_id(1, 1, 0))).await.unwrap();
    log.blocking_append([entry(2, 1, 10), entry(2, 2, 10)]).await.unwrap();
    let image = crash_image(&temp);
    let old_page = [records::EncodedEntry::of(&entry(1, 1, 10)).unwrap()];
    let tree = tree::Tree::open(&Environment::system(), &image.path().join("log")).unwrap();
    tree.insert(&old_page, Format::V1).unwrap();
    tree.sync().unwrap();
    let expected = [entry(1, 0, 10), entry(2, 1, 10), entry(2, 2, 10)];
    assert_eq!(entries_after_crash(&image).await, expected);
}

#[tokio::test]
async fn sled_is_rebuilt_when_a_read_finds_it_damaged() {
    for (format, garbage) in FORMATS.into_iter().zip([0, 7]) {
        let (temp, mut log) = new_log(format);
        let entries = fill(&mut log, 24, 1 << 20).await;
        let file = fs::File::options().write(true).open(temp.path().join("log/db")).unwrap();
        file.write_all_at(&vec![garbage; 8 << 20], 0).unwrap();
        assert!(entries_of(&mut log).await == entries);
        let is_replaced = std::os::unix::fs::MetadataExt::nlink(&file.metadata().unwrap()) == 0;
        assert!(is_replaced, "the read met no damage");

        log.blocking_append([entry(1, 24, 10)]).await.unwrap();
        assert_eq!(entries_of(&mut log).await.len(), 25);
    }
}

#[tokio::test]
async fn a_log_that_lost_its_tail_or_a_truncation_is_refused() {
    for (format, kept) in FORMATS.into_iter().flat_map(|format| [(format, 0), (format, 1)]) {
        let (temp, mut log) = new_log(format);
        fill(&mut log, 2, 1).await;
        let older = crash_image(&temp);
        log.truncate_after(Some(log_id(1, 1, kept))).await.unwrap();
        log.blocking_append([entry(2, kept + 1, 1)]).await.unwrap();
        fs::copy(temp.path().join("marks"), older.path().join("marks")).unwrap();
        assert_damaged(open(&older), "wal");
    }
}

#[tokio::test]
async fn a_log_with_a_gap_is_refused() {
    for format in FORMATS {
        let (temp, mut log) = new_log(format);
        log.blocking_append([entry(1, 0, 1), entry(1, 2, 1)]).await.unwrap();
        assert_damaged(open(&crash_image(&temp)), "wal");
    }
}

#[tokio::test]
async fn any_flipped_byte_in_the_vote_or_the_marks_is_found() {
    let (temp, mut log) = new_log(Format::V2);
    log.save_vote(&vote(3, 9, true)).await.unwrap();
    let image = crash_image(&temp);
    for name in ["vote", "marks"] {
        let sound = fs::read(image.path().join(name)).unwrap();
        for at in (0..32).chain([511]) {
            let mut damaged = sound.clone();
            damaged[at] ^= 4;
            fs::write(image.path().join(name), damaged).unwrap();
            let dir = crash_image(&image);
            assert_damaged(open(&dir), name);
        }
        fs::write(image.path().join(name), sound).unwrap();
    }
    let mut reader = open(&image).unwrap().get_log_reader().await;
    assert_eq!(reader.read_vote().await.unwrap(), Some(vote(3, 9, true)));
}
