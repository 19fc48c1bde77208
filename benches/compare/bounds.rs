//! The disk under the heaviest rewrites, and the replay of a log that is small but slow to apply.

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant};

use futures::future::{join, join_all};
use muster_client::{NodeSpec, Registration};
use muster_harness::{Builder, Cluster};

use crate::churn::mib_under;

const WRITERS: usize = 4;
const MOST_DISK_MIB: f64 = 200.0;
const MOST_RESTART_SECONDS: f64 = 2.0;
const SLOW_SYNC: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scenarios/slow_sync.c");

/// The rewrites last for `time`, and there are `drains` drains. Returns whether all targets are met.
pub(crate) async fn run(binary: &Path, time: Duration, drains: usize) -> bool {
    println!("| Load | Batches/s | Peak MiB on one disk |\n|---|--:|--:|");
    let mut is_met = true;
    for (load, sync_delay_ms) in [("Rewrites", 0), ("With a follower's syncs 20 ms slower", 20)] {
        let mut cluster = Builder::new(binary, 3).start().await;
        if sync_delay_ms > 0 {
            let slow = cluster.follower().await;
            cluster[slow].stop().await;
            let library = cluster.preloadable(SLOW_SYNC);
            let delay = sync_delay_ms.to_string().into();
            cluster[slow].env = vec![("LD_PRELOAD", library), ("SYNC_DELAY_MS", delay)];
            cluster.start_all().await;
        }
        let (batches, peak) = rewrite(&cluster, time).await;
        println!("| {load} | {:.1} | {peak:.0} |", batches as f64 / time.as_secs_f64());
        is_met &= peak < MOST_DISK_MIB;
    }
    let seconds = restart_after_drains(binary, drains).await;
    println!("\nThe costliest restart during {drains} drains took {seconds:.2} s of CPU.\n");
    is_met && seconds < MOST_RESTART_SECONDS
}

/// Each writer rewrites its 1,000 rows of 2 KB in one batch. Returns the batches and the peak.
async fn rewrite(cluster: &Cluster, time: Duration) -> (usize, f64) {
    let client = cluster.client_from(cluster.leader().await);
    let end = Instant::now() + time;
    let batches = Cell::new(0);
    let write = async |writer: usize| {
        while Instant::now() < end {
            batches.set(batches.get() + 1);
            let tag = format!("{:02000}", batches.get());
            let row = |at| Registration::new("web", format!("{writer}-{at}")).tag(&tag);
            client.register((0..1000).map(row)).await.unwrap();
        }
    };
    let sample = async {
        let mut peak = 0.0;
        while Instant::now() < end {
            tokio::time::sleep(Duration::from_millis(50)).await;
            peak = cluster.running().map(|server| mib_under(&server.data_dir)).fold(peak, f64::max);
        }
        peak
    };
    let (_, peak) = join(join_all((0..WRITERS).map(write)), sample).await;
    (batches.get(), peak)
}

/// The server is killed and started ten times on the way, so that one start finds a long log.
async fn restart_after_drains(binary: &Path, drains: usize) -> f64 {
    let mut cluster = Builder::new(binary, 1).flag("--heartbeat-ttl", "1h").start().await;
    let client = cluster.client();
    let node = client.register_node(NodeSpec::new("n")).await.unwrap();
    let rows = (0..1000).map(|at| Registration::new("web", at.to_string()).node(&node.id));
    client.clone().with_token(&node.secret).register(rows).await.unwrap();
    let mut most = 0.0;
    for _ in 0..10 {
        for _ in 0..drains / 10 {
            client.drain_node(&node.id, "").await.unwrap();
            client.end_drain(&node.id).await.unwrap();
        }
        cluster[0].kill();
        cluster.start_all().await;
        most = muster_harness::cpu_seconds(cluster[0].pid()).max(most);
    }
    most
}
