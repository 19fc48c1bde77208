//! Power cuts that are aimed at each kind of work on the disk. `cut.c` ends the server at a chosen
//! operation, and the disk then loses all that it had not been given.
//!
//! `POWER_CUTS` is the number of cuts for each aim.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use muster_client::{Client, Registration, query};
use muster_harness::{Builder, Cluster, Server, eventually};

use crate::disk::{Disk, on_disks};
use crate::{MUSTER, release_0_1_0};

const CUT_STATUS: i32 = 99;
const LEAVES: [&str; 5] = ["nothing", "start", "names", "end", "all"];

/// A range of operations, from the first whose description matches `from`.
#[derive(Clone, Copy)]
struct Aim {
    from: &'static str,
    steps: usize,
}

const APPEND: Aim = Aim { from: "write */wal/0*", steps: 10 };
const NEW_SEGMENT: Aim = Aim { from: "write */wal/[ns]*", steps: 7 };
const SNAPSHOT: Aim = Aim { from: "write */draft-*", steps: 24 };
const PURGE: Aim = Aim { from: "log *purging the log*", steps: 12 };
const RECYCLING: Aim = Aim { from: "rename */wal/spare*", steps: 4 };
const SLED_REUSE: Aim = Aim { from: "reuse *", steps: 1 };

struct Cut {
    from: &'static str,
    steps: usize,
    leaves: &'static str,
}

impl Aim {
    /// Spreads the cuts over the range, and varies what each leaves on the disk.
    fn cuts(self) -> impl Iterator<Item = Cut> {
        let count = std::env::var("POWER_CUTS").map_or(3, |count| count.parse().unwrap());
        (0..count).map(move |at: usize| Cut {
            from: self.from,
            steps: at * self.steps / count,
            leaves: LEAVES[(at + 1) % LEAVES.len()],
        })
    }
}

/// A cluster whose first server is the one that loses power, and what its writer was told.
struct Trial {
    cluster: Cluster,
    disk: Disk,
    library: PathBuf,
    sent: usize,
    acknowledged: BTreeSet<String>,
    cuts: usize,
}

impl Trial {
    fn new(builder: Builder) -> Self {
        let (mut disks, mut cluster) = on_disks(builder, 160);
        for server in &mut cluster.servers[1..] {
            server.data_dir = disks[0].root().with_file_name(&server.name);
        }
        let library =
            cluster.preloadable(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/cut.c"));
        let disk = disks.swap_remove(0);
        Self { cluster, disk, library, sent: 0, acknowledged: BTreeSet::new(), cuts: 0 }
    }

    fn alone(binary: impl Into<PathBuf>) -> Self {
        Self::new(Builder::new(binary, 1).flag("--snapshot-after-bytes", "3000000"))
    }

    fn victim(&mut self) -> &mut Server {
        &mut self.cluster[0]
    }

    fn start_with(&mut self, cut: &Cut) {
        let env = vec![
            ("LD_PRELOAD", self.library.clone()),
            ("CUT_ROOT", self.disk.root()),
            ("CUT_FROM", cut.from.into()),
            ("CUT_STEPS", cut.steps.to_string().into()),
            ("CUT_LEAVES", cut.leaves.into()),
        ];
        self.victim().env = env;
        self.victim().start();
        self.victim().env.clear();
    }

    /// Writes 32 KB over an earlier row, and a small row that no later write replaces.
    async fn write(&mut self, client: &Client) {
        self.sent += 1;
        let id = self.sent.to_string();
        let large = Registration::new("large", format!("large-{}", self.sent % 16));
        let rows = [large.tag("x".repeat(32_000)).tag(&id), Registration::new("small", &id)];
        if client.register(rows).await.is_ok() {
            self.acknowledged.insert(id);
        }
    }

    /// Writes until the cut falls, and then takes the disk's power.
    async fn write_until_cut(&mut self) {
        let client = self.victim().client().with_timeout(Duration::ZERO);
        let status = eventually("the cut", async || {
            for _ in 0..50 {
                self.write(&client).await;
            }
            self.victim().try_exit().ok_or("the server still runs")
        })
        .await;
        assert_eq!(status.code(), Some(CUT_STATUS), "{}", self.victim().log());
        self.disk.cut_power();
        self.cuts += 1;
    }

    /// Starts the victim. Fails with the cause if it refuses to, or lacks an acknowledged write.
    async fn recover(&mut self) -> Result<(), String> {
        self.victim().start();
        eventually("the server start or exit", async || {
            if self.victim().try_exit().is_some() {
                return Ok(Err(self.victim().log().lines().last().unwrap().to_owned()));
            }
            self.victim().client().with_timeout(Duration::ZERO).check_health().await.map(|_| Ok(()))
        })
        .await?;
        let small = self.victim().client().read(query::Service::named("small")).await.unwrap();
        let stored = small.value.instances.into_iter().map(|instance| instance.id).collect();
        match self.acknowledged.difference(&stored).next() {
            Some(id) => Err(format!("write {id} was acknowledged, and is gone")),
            None => Ok(()),
        }
    }

    /// One cut in a running server. Nothing is armed until it is healthy.
    async fn cut_while_serving(&mut self, cut: &Cut) -> Result<(), String> {
        let hold = self.disk.root().with_file_name("hold");
        fs::write(&hold, "").unwrap();
        self.victim().kill();
        self.start_with(cut);
        self.victim().healthy().await;
        fs::remove_file(hold).unwrap();
        self.write_until_cut().await;
        self.recover().await
    }

    fn format(&self) -> String {
        fs::read_to_string(self.cluster[0].data_dir.join("FORMAT")).unwrap().trim().to_owned()
    }

    fn report(&self, what: &str) {
        println!("{what}: {} cuts, {} writes acknowledged", self.cuts, self.acknowledged.len());
        assert!(!self.acknowledged.is_empty());
    }
}

async fn cut_at_every_aim(mut trial: Trial, format: &str) {
    trial.cluster.start_all().await;
    for aim in [APPEND, NEW_SEGMENT, SNAPSHOT, PURGE, RECYCLING, SLED_REUSE] {
        for cut in aim.cuts() {
            trial.cut_while_serving(&cut).await.unwrap();
        }
    }
    assert_eq!(trial.format(), format);
    trial.report(&format!("format {format}"));
}

#[tokio::test]
async fn no_cut_in_an_append_a_snapshot_or_a_purge_loses_a_write() {
    cut_at_every_aim(Trial::alone(MUSTER), "2").await;
}

#[tokio::test]
async fn nor_does_one_in_format_1() {
    let mut trial = Trial::alone(MUSTER);
    trial.victim().set_flag("--compat-version", Some("0.1.0"));
    cut_at_every_aim(trial, "1").await;
}

/// This shows that the cuts can destroy a log. It depends on sled's threads whether one does.
#[tokio::test]
async fn a_cut_while_sled_reuses_a_segment_destroys_the_log_of_release_0_1_0() {
    let mut trial = Trial::alone(release_0_1_0());
    trial.cluster.start_all().await;
    for _ in 0..30 {
        let cut = Cut { from: SLED_REUSE.from, steps: 0, leaves: "start" };
        if let Err(cause) = trial.cut_while_serving(&cut).await {
            assert!(cause.contains("/log is damaged"), "{cause}");
            return trial.report("release 0.1.0 lost its log");
        }
    }
    panic!("no cut did any harm");
}

#[tokio::test]
async fn no_cut_in_a_truncation_loses_a_write() {
    for version in ["0.1.0", "0.2.0"] {
        let mut trial = Trial::new(Builder::new(MUSTER, 3).flag("--compat-version", version));
        trial.cluster.start_all().await;
        // The vote for the new leader comes first, and then the truncation.
        let steps = if version == "0.1.0" { 20 } else { 10 };
        for cut in (Aim { from: "write */vote", steps }).cuts() {
            leave_the_victim_with_entries_that_nobody_has(&mut trial).await;
            trial.start_with(&cut);
            trial.write_until_cut().await;
            trial.recover().await.unwrap();
            let orphans = trial.victim().client().read(query::Service::named("orphan")).await;
            assert_eq!(orphans.unwrap().value.instances, []);
        }
        trial.report(&format!("truncations at {version}"));
    }
}

#[tokio::test]
async fn no_cut_in_the_installing_of_a_snapshot_loses_a_write() {
    let mut trial = Trial::new(Builder::new(MUSTER, 3).flag("--snapshot-after-bytes", "100000"));
    trial.cluster.start_all().await;
    for cut in (Aim { from: "sync */draft-*", steps: 12 }).cuts() {
        trial.victim().kill();
        let leader = trial.cluster.leader().await;
        let client = trial.cluster.client_from(leader);
        let purges = |trial: &Trial| trial.cluster[leader].log().matches("purging the log").count();
        // The first of these may be of entries that the victim has.
        let goal = purges(&trial) + 3;
        while purges(&trial) < goal {
            trial.write(&client).await;
        }
        trial.start_with(&cut);
        trial.write_until_cut().await;
        trial.recover().await.unwrap();
    }
    assert!(trial.victim().log().contains("installed a snapshot"));
    trial.report("installed snapshots");
}

async fn leave_the_victim_with_entries_that_nobody_has(trial: &mut Trial) {
    let id = trial.cluster.id_of(0).await;
    let client = trial.cluster.client();
    client.transfer_leadership(Some(&id)).await.unwrap();
    trial.write(&client).await;
    trial.cluster.servers[1..].iter_mut().for_each(Server::kill);
    let rows = [Registration::new("orphan", "orphan").tag("an orphan's tag")];
    let once = trial.victim().client().with_timeout(Duration::ZERO);
    let wal = trial.victim().data_dir.join("wal");
    once.register(rows).await.unwrap_err();
    assert!(holds(&wal, b"an orphan's tag"), "the victim logged nothing");
    trial.victim().kill();
    trial.cluster.servers[1..].iter_mut().for_each(Server::start);
    trial.write(&trial.cluster.client_from(1)).await;
}

fn holds(dir: &Path, text: &[u8]) -> bool {
    let mut files =
        fs::read_dir(dir).unwrap().map(|entry| fs::read(entry.unwrap().path()).unwrap());
    files.any(|bytes| memchr::memmem::find(&bytes, text).is_some())
}

/// Has release 0.1.0 write a snapshot, and a log of more than one segment behind it.
async fn written_by_release_0_1_0(is_killed: bool) -> Trial {
    let builder = Builder::new(release_0_1_0(), 1).flag("--snapshot-after-bytes", "5000000");
    let mut trial = Trial::new(builder);
    trial.cluster.start_all().await;
    let client = trial.cluster.client();
    for _ in 0..180 {
        trial.write(&client).await;
    }
    match is_killed {
        true => trial.victim().kill(),
        false => trial.victim().stop().await,
    }
    trial
}

#[tokio::test]
async fn no_cut_in_the_first_start_of_this_release_loses_a_write_or_the_way_back() {
    let mut trial = written_by_release_0_1_0(true).await;
    let aims = [Aim { from: "sync *", steps: 20 }, Aim { from: "write */wal/new", steps: 28 }];
    for (at, cut) in aims.into_iter().flat_map(Aim::cuts).enumerate() {
        trial.victim().binary = MUSTER.into();
        trial.victim().set_flag("--compat-version", Some("0.1.0"));
        trial.start_with(&cut);
        trial.write_until_cut().await;
        // Every other cut is followed by a step back at once, and the rest by one a start later.
        if at % 2 == 0 {
            trial.recover().await.unwrap();
            trial.victim().kill();
        }
        trial.victim().binary = release_0_1_0();
        trial.recover().await.unwrap();
        let client = trial.cluster.client();
        trial.write(&client).await;
        trial.victim().kill();
    }
    trial.report("first starts");
}

#[tokio::test]
async fn no_cut_in_the_move_to_format_2_loses_a_write() {
    let mut cuts = 0;
    for (at, cut) in (Aim { from: "write */draft-*", steps: 8 }).cuts().enumerate() {
        let mut trial = written_by_release_0_1_0(at % 2 == 0).await;
        trial.victim().binary = MUSTER.into();
        // No snapshot is due, so the only draft is that of the format's file.
        trial.victim().set_flag("--snapshot-after-bytes", Some("1000000000"));
        trial.start_with(&cut);
        trial.write_until_cut().await;
        trial.recover().await.unwrap();
        eventually("format 2", async || {
            muster_harness::require(trial.format(), |text| text == "2")
        })
        .await;
        cuts += trial.cuts;
    }
    println!("moves to format 2: {cuts} cuts");
}
