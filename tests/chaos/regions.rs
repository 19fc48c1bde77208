//! Two regions allocate the same and different names, while leaders die and their link is cut.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use muster_client::{Client, Reason};
use muster_harness::{Builder, Regions, check_gapless, eventually, numbers, require};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::setting;

const WORKERS: usize = 8;

#[derive(Default)]
struct Answers {
    /// Each name's number, and how many calls were told that they had made it.
    by_name: BTreeMap<String, (u32, usize)>,
    /// Of the calls that made a name, in each region.
    made: [usize; 2],
    failed: usize,
}

async fn allocate(worker: usize, client: Client, answers: &RefCell<Answers>, is_over: &Cell<bool>) {
    for round in (0..).take_while(|_| !is_over.get()) {
        let name =
            if round % 2 == 0 { format!("same-{round}") } else { format!("w{worker}-{round}") };
        let result = client.ensure_identity(&*name).await;
        let answers = &mut *answers.borrow_mut();
        match result {
            Ok(ensured) => {
                let (uid, makers) =
                    answers.by_name.entry(name.clone()).or_insert((ensured.identity.uid, 0));
                *makers += usize::from(ensured.created);
                assert!(
                    *uid == ensured.identity.uid && *makers <= 1,
                    "{name} was {uid}, and is {ensured:?}"
                );
                answers.made[worker % 2] += usize::from(ensured.created);
            }
            Err(error) => {
                assert!(
                    matches!(error.reason(), Reason::NotApplied | Reason::OutcomeUnknown),
                    "{error}"
                );
                answers.failed += 1;
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_regions() {
    let builder =
        || Builder::new(env!("CARGO_BIN_EXE_muster"), 3).flag("--snapshot-after-bytes", "8192");
    let mut regions = Regions::start(builder(), builder()).await;
    let (mut random, rounds) =
        (StdRng::seed_from_u64(setting("CHAOS_SEED", 1)), setting("CHAOS_FAULTS", 7));
    muster_harness::widen_default_pool(&regions.secondary.client()).await;
    let (answers, is_over) = (RefCell::default(), Cell::new(false));
    let client = |worker: usize| {
        [&regions.primary, &regions.secondary][worker % 2]
            .client_from(worker % 3)
            .with_timeout(Duration::from_secs(2))
    };
    let workers =
        join_all((0..WORKERS).map(|worker| allocate(worker, client(worker), &answers, &is_over)));
    let progress = async || {
        let before = answers.borrow().made;
        eventually("new names in both regions", async || {
            require(answers.borrow().made, |now| (0..2).all(|at| now[at] > before[at] + 5))
        })
        .await;
    };
    let nemesis = async {
        // Each set of the three faults, in turn.
        for faults in (1..8).cycle().take(rounds as usize) {
            progress().await;
            if faults & 1 != 0 {
                regions.cut();
            }
            for (bit, region) in [(2, &mut regions.primary), (4, &mut regions.secondary)] {
                if faults & bit != 0 {
                    let leader = region.leader().await;
                    region[leader].kill();
                }
            }
            tokio::time::sleep(Duration::from_millis(random.random_range(200..5000))).await;
            regions.heal();
            tokio::join!(regions.primary.start_all(), regions.secondary.start_all());
        }
        progress().await;
        is_over.set(true);
    };
    tokio::join!(workers, nemesis);

    let Answers { by_name, made, failed } = answers.into_inner();
    let everywhere = eventually("the same numbers on all six servers", async || {
        let servers = regions.primary.servers.iter().chain(&regions.secondary.servers);
        let all = join_all(servers.map(async |server| numbers(&server.client()).await)).await;
        if all.iter().all(|own| *own == all[0]) {
            Ok(all[0].clone())
        } else {
            Err(all.iter().map(Vec::len).collect::<Vec<_>>())
        }
    })
    .await;
    let stored = check_gapless(&everywhere).unwrap();
    by_name.iter().for_each(|(name, (uid, _))| assert_eq!(stored.get(name), Some(uid), "{name}"));
    println!(
        "{rounds} rounds of faults: {} names, made by {made:?} calls of the two regions; {failed} calls failed",
        stored.len()
    );
}
