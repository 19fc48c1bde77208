//! What a snapshot costs a writer. It knows muster's data directory.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use crate::figures::{ms, percentile};
use crate::load::{connect, timed};
use crate::row::{NODES, Row};
use crate::systems::{Connection, System};
use crate::work::Rewrites;

/// The purge of the log, which follows a snapshot, is part of its cost.
const AFTERMATH: Duration = Duration::from_secs(1);

/// Rewrites one node's rows in bulk until the log is worth a snapshot, and from then on only one at a time.
/// Returns the ms from the first server's start to the last one's end, and those of the slowest write.
pub(crate) async fn time_and_stall(system: &impl System, rewrites: &Rewrites) -> (f64, f64) {
    let dirs: Vec<_> = (0..system.size()).map(|server| system.data_dir(server)).collect();
    let is_writing = || {
        let mut files = dirs.iter().flat_map(|dir| fs::read_dir(dir).unwrap());
        files.any(|file| file.unwrap().file_name().to_string_lossy().starts_with("draft-"))
    };
    let stored = || dirs.iter().map(|dir| Some(fs::metadata(dir.join("snapshot")).ok()?.ino()));
    let mut writer = connect(system, 1).await.remove(0);
    while is_writing() {
        tokio::time::sleep(AFTERMATH).await;
    }
    let old: Vec<_> = stored().collect();
    let mut count = 0;
    let mut last_bulk = 0.0;
    while !is_writing() && stored().eq(old.iter().copied()) {
        let row = |at| Row::new("bulk".into(), at * NODES).at_port(count);
        let rows: Vec<Row> = (0..100).map(row).collect();
        count += 1;
        last_bulk = timed(writer.write_all(&rows)).await;
    }
    // The last of those met the snapshot's start, so it counts.
    let began = Instant::now();
    let mut taken = vec![last_bulk];
    let mut time = 0.0;
    // Each server decides for itself, so one may begin after another has ended.
    let mut latest = old;
    while is_writing() || ms(began.elapsed()) < time + ms(AFTERMATH) {
        taken.push(timed(rewrites.next(&mut writer)).await);
        if !stored().eq(latest.iter().copied()) {
            latest = stored().collect();
            time = ms(began.elapsed());
        }
    }
    (time, percentile(&taken, 100))
}
