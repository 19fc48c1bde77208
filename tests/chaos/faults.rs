//! The faults. They come in episodes of up to three at once, each followed by a full repair.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_harness::history::History;
use muster_harness::{Cluster, Link, Signal, eventually, require};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use crate::clock::Clocks;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    KillAll,
    Terminate,
    Freeze,
    Partition,
    /// The victim can call the others and they cannot call it, or the reverse.
    OneWay,
    /// Two groups reach each other only through one server.
    Bridge,
    Delay,
    /// The links to the victim are slow and break, so that what it is sent stays in flight.
    Throttle,
    ClockJump,
    Transfer,
    /// The victim loses its disk and returns under its old name, which takes a snapshot.
    Wipe,
    /// The victim is removed, and joins again as a new server.
    Remove,
}

/// Each is used once before any is used again, so that a short run meets them all.
const DECK: [Fault; 16] = {
    use Fault::*;
    [
        Kill, Kill, KillAll, Terminate, Freeze, Freeze, Partition, Partition, OneWay, Bridge,
        Delay, Throttle, ClockJump, Transfer, Wipe, Remove,
    ]
};

pub(crate) struct Nemesis {
    random: StdRng,
    history: History,
    clocks: Clocks,
    deck: Vec<Fault>,
    counts: BTreeMap<Fault, usize>,
    frozen: Vec<usize>,
}

impl Nemesis {
    pub(crate) fn new(cluster: &mut Cluster, random: StdRng, history: History) -> Self {
        Self {
            random,
            history,
            clocks: Clocks::install(cluster),
            deck: Vec::new(),
            counts: BTreeMap::new(),
            frozen: Vec::new(),
        }
    }

    pub(crate) fn faults(&self) -> usize {
        self.counts.values().sum()
    }

    pub(crate) fn tally(&self) -> String {
        format!("{} faults: {:?}", self.faults(), self.counts)
    }

    /// Starts from a healthy cluster.
    pub(crate) async fn disrupt(&mut self, cluster: &mut Cluster) {
        let leader = cluster.leader().await;
        for step in 0..self.random.random_range(1..=3) {
            if self.deck.is_empty() {
                self.deck = DECK.to_vec();
                self.deck.shuffle(&mut self.random);
            }
            // These need a working cluster, and losing two disks at once may rightly be fatal.
            let may_follow = |fault: &mut Fault| {
                step == 0 || !matches!(fault, Fault::Wipe | Fault::Remove | Fault::Transfer)
            };
            let Some(fault) = self.deck.pop_if(may_follow) else { break };
            let anyone = self.random.random_range(0..cluster.servers.len());
            let victim = if self.random.random_bool(if step == 0 { 0.6 } else { 0.2 }) {
                leader
            } else {
                anyone
            };
            self.history.note(format!("{fault:?} of s{victim}"));
            let took_effect = self.inject(cluster, fault, victim).await;
            *self.counts.entry(fault).or_default() += usize::from(took_effect);
            tokio::time::sleep(Duration::from_millis(self.random.random_range(50..1400))).await;
        }
    }

    /// Returns false if the victim was already beyond this fault's reach.
    async fn inject(&mut self, cluster: &mut Cluster, fault: Fault, victim: usize) -> bool {
        let mut others: Vec<usize> =
            (0..cluster.servers.len()).filter(|&at| at != victim).collect();
        others.shuffle(&mut self.random);
        let (network, is_up) =
            (&cluster.network, cluster[victim].is_started() && !self.frozen.contains(&victim));
        match fault {
            Fault::Kill | Fault::Terminate | Fault::Freeze if !is_up => return false,
            Fault::Kill => cluster[victim].kill(),
            Fault::KillAll => cluster.servers.iter_mut().for_each(|server| server.kill()),
            Fault::Terminate => {
                // It catches the signal only once it has started.
                eventually("the victim listen", async || {
                    cluster[victim].get("/v1/regions").try_send().await
                })
                .await;
                cluster[victim].stop().await;
            }
            Fault::Freeze => {
                cluster[victim].signal(Signal::STOP);
                self.frozen.push(victim);
            }
            Fault::Partition => {
                let (allies, rest) = others.split_at(self.random.random_range(0..others.len() / 2));
                network.partition(&[&[victim], allies].concat(), rest);
            }
            Fault::OneWay => {
                let (cut, is_deaf) = (Link { cut: true, ..Link::default() }, self.random.random());
                others.iter().for_each(|&other| {
                    if is_deaf {
                        network.set(other, victim, cut)
                    } else {
                        network.set(victim, other, cut)
                    }
                });
            }
            Fault::Bridge => {
                others[0] = victim;
                let (one, other) = others.split_at(others.len() / 2);
                network.partition(one, other);
            }
            Fault::Delay => {
                let slow = Link {
                    delay: Duration::from_millis(self.random.random_range(5..120)),
                    ..Link::default()
                };
                for other in others {
                    network.set(victim, other, slow);
                    network.set(other, victim, slow);
                }
            }
            Fault::Throttle => {
                let narrow = Link {
                    bytes_per_second: Some(200_000),
                    break_after_bytes: Some(100_000),
                    ..Link::default()
                };
                others.iter().for_each(|&other| network.set(other, victim, narrow));
            }
            Fault::ClockJump => {
                self.clocks.set(victim, self.random.random_range(-400..400) * 86_400)
            }
            Fault::Transfer => return cluster.client().transfer_leadership(None).await.is_ok(),
            Fault::Wipe => {
                cluster[victim].wipe();
                self.inject_slow_return(cluster, victim, &others);
            }
            Fault::Remove => {
                let id = cluster.id_of(victim).await;
                let is_member =
                    async || cluster.members().await.iter().any(|member| member.id == id);
                eventually("the removal", async || {
                    let attempt = cluster.client().remove_server(&id).await;
                    if is_member().await { Err(attempt) } else { Ok(()) }
                })
                .await;
                assert!(cluster[victim].failure().await.contains("was removed"));
                cluster[victim].wipe();
                self.inject_slow_return(cluster, victim, &others);
            }
        }
        true
    }

    /// The newcomer's snapshot is still on its way when the episode's next fault strikes.
    fn inject_slow_return(&mut self, cluster: &mut Cluster, victim: usize, others: &[usize]) {
        let narrow = Link {
            bytes_per_second: Some(self.random.random_range(100_000..5_000_000)),
            ..Link::default()
        };
        others.iter().for_each(|&other| cluster.network.set(other, victim, narrow));
        cluster[victim].start();
    }

    pub(crate) async fn heal(&mut self, cluster: &mut Cluster) {
        self.history.note("heal".into());
        cluster.network.heal();
        for at in self.frozen.drain(..).filter(|&at| cluster[at].is_started()) {
            cluster[at].signal(Signal::CONT);
        }
        for server in &mut cluster.servers {
            assert_eq!(server.try_exit(), None, "{} stopped by itself", server.name);
        }
        cluster.start_all().await;
        let is_whole = |members: &Vec<muster_client::Server>| {
            members.len() == cluster.servers.len() && members.iter().all(|m| m.voter)
        };
        eventually("each server a member, once", async || {
            require(cluster.members().await, is_whole)
        })
        .await;
    }
}
