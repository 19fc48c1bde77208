//! How a new server finds its cluster, or founds one with others.
//!
//! A second cluster beside the first would issue the same numbers again, so a server would rather
//! wait than found a cluster in doubt. It surveys the others again and again, and [`decide`] turns
//! each survey into one step.
//!
//! # Invariants
//!
//! - If any server that answers belongs to a cluster, that cluster is joined and none is founded.
//! - No cluster is founded while a `--join` address is silent, since the old cluster may be there.
//! - A cluster is founded only by exactly the expected number of new servers, and only after each
//!   of them has written the same list of founders to disk.
//! - The cluster's id derives from that list, so no founder has to tell it to another.
//! - A server's cluster is on its disk before it takes part in Raft, and never changes.
//!
//! # After a crash
//!
//! A server that had recorded only founders surveys again, and may record others. A founder that
//! had recorded its cluster starts the log, unless another founder has started it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::join_all;

use super::join_addresses;
use crate::peer::Lane;
use crate::peer::wire::{DescribeRequest, Description};
use crate::recent_callers::MAX_CALLERS;
use crate::storage::Stage;
use crate::{Error, Profile, Replica};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Founders start the log one after another, so that the first usually has no rival.
const HEAD_START: Duration = Duration::from_secs(1);
/// Time for the leaderless rest of an older cluster to call, before a new one is founded.
const LISTEN_FIRST: Duration = Duration::from_millis(500);

pub(crate) fn describe(replica: &Replica, request: DescribeRequest) -> Description {
    let record = replica.identity.record();
    let view = replica.view();
    let applied_entries = replica.applied_entries();
    replica.recent_callers.note(request.seeker_address);
    Description {
        server_id: record.id,
        profile: Some(replica.identity.profile.clone().into()),
        cluster_id: record.cluster_id,
        bootstrap_expect: replica.config.bootstrap_expect.unwrap_or(0),
        founder_ids: record.founders.into_keys().collect(),
        seeker_addresses: replica.recent_callers.addresses(),
        applied_entries,
        unsynced_entries: applied_entries.saturating_sub(replica.snapshots.dir.durable_entries()),
        has_diverged: replica.has_diverged(),
        lacks_leader: view.leader.is_none(),
        term: view.term,
        dead_leaders_term: replica.findings.dead_leaders_term().unwrap_or(0),
        slow_leaders_term: replica.findings.slow_leaders_term().unwrap_or(0),
        last_contact_ms: replica.last_contact().as_millis() as u64,
        unix_ms: replica.config.environment.platform.clock.unix_time().as_millis() as u64,
        notice: replica.notice.lock().clone(),
        health_records: replica.health_records.to_wire(),
    }
}

/// Server ids are random, so this is too, and every founder arrives at it alone.
fn cluster_id_of<'a>(founders: impl IntoIterator<Item = &'a u64>) -> u64 {
    founders.into_iter().fold(0, |id, founder| id.rotate_left(17) ^ founder)
}

/// Returns once this server's cluster is on its disk, with the addresses of its servers that were
/// met on the way.
pub(crate) async fn find_cluster(replica: &Replica) -> Result<Vec<String>, Error> {
    let identity = &replica.identity;
    let mut met = Vec::new();
    if identity.cluster_id().is_none() && replica.config.bootstrap_expect > Some(1) {
        identity.set_obstacle(Some("looking for a cluster".into()));
        tokio::time::sleep(LISTEN_FIRST).await;
    }
    while identity.cluster_id().is_none() {
        let (servers, silent) = survey(replica).await;
        match decide(&servers, &silent, replica.config.bootstrap_expect) {
            Step::Wait(reason) => identity.set_obstacle(Some(reason)),
            Step::Record(founders) => {
                let founders = founders.into_iter().map(|(id, profile)| (id, profile.into()));
                identity.update(|record| record.founders = founders.collect()).await?;
            }
            Step::Enter(cluster_id) => {
                met = servers.into_values().filter_map(|s| Some(s.profile?.address)).collect();
                let entered = identity.update(|record| {
                    record.cluster_id = Some(cluster_id);
                    if !record.founders.is_empty()
                        && cluster_id_of(record.founders.keys()) == cluster_id
                    {
                        record.stage = Stage::Admitted;
                    } else {
                        record.founders.clear();
                    }
                });
                entered.await?;
                identity.set_obstacle(None);
                break;
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    start_log_if_founder(replica).await;
    Ok(met)
}

/// Every server that answers, this one included, and the `--join` addresses that do not.
async fn survey(replica: &Replica) -> (BTreeMap<u64, Description>, Vec<String>) {
    let ask = async |address: &String| {
        let seeker_address = replica.identity.profile.address.clone();
        replica
            .links
            .describe(address.clone(), Lane::Control, DescribeRequest { seeker_address })
            .await
    };
    let names = join_addresses::resolve(replica).await;
    let resolved = names.iter().flat_map(|name| &name.resolved);
    let join: BTreeSet<String> = resolved.map(ToString::to_string).collect();
    let answers = join_all(join.iter().map(ask)).await;
    let answers_at = |address: &SocketAddr| {
        join.iter()
            .zip(&answers)
            .any(|(asked, answer)| *asked == address.to_string() && answer.is_some())
    };
    let silent = names.iter().filter(|name| !name.has_answered(answers_at));
    let silent = silent.map(|name| name.given.to_owned()).collect();

    let mut servers: Vec<Description> = answers.into_iter().flatten().collect();
    servers.push(describe(replica, DescribeRequest::default()));
    let heard_of =
        servers.iter().filter(|s| s.cluster_id.is_none()).flat_map(|s| &s.seeker_addresses);
    let heard_of: BTreeSet<&String> = heard_of.filter(|address| !join.contains(*address)).collect();
    let more = join_all(heard_of.into_iter().take(MAX_CALLERS).map(ask)).await;
    let all = servers.into_iter().chain(more.into_iter().flatten());
    (all.map(|server| (server.server_id, server)).collect(), silent)
}

#[derive(Debug, PartialEq)]
enum Step {
    Wait(String),
    Record(BTreeMap<u64, Profile>),
    Enter(u64),
}

fn decide(servers: &BTreeMap<u64, Description>, silent: &[String], expect: Option<u32>) -> Step {
    let mut clusters: BTreeSet<u64> = servers.values().filter_map(|s| s.cluster_id).collect();
    if let Some(cluster_id) = clusters.pop_first() {
        if !clusters.is_empty() {
            return Step::Wait("the --join addresses belong to different clusters".into());
        }
        return Step::Enter(cluster_id);
    }
    if !silent.is_empty() {
        return Step::Wait(format!("waiting for an answer from {}", silent.join(", ")));
    }
    let Some(expect) = expect else {
        return Step::Wait(
            "no --join address belongs to a cluster; a new one needs --bootstrap-expect".into(),
        );
    };
    let profile = |server: &Description| Profile::from(server.profile.clone().unwrap_or_default());
    let founders: BTreeMap<u64, Profile> =
        servers.iter().map(|(&id, s)| (id, profile(s))).collect();
    let distinct =
        |of: fn(&Profile) -> &str| founders.values().map(of).collect::<BTreeSet<_>>().len();

    if let Some(other) = servers.values().find(|server| server.bootstrap_expect != expect) {
        let name = profile(other).name;
        Step::Wait(format!("server {name:?} was not started with --bootstrap-expect {expect}"))
    } else if founders.len() != expect as usize {
        let found = founders.len();
        Step::Wait(format!("a new cluster needs exactly {expect} new servers, and {found} answer"))
    } else if distinct(|profile| &profile.name) < founders.len() {
        Step::Wait("two new servers have the same --name".into())
    } else if distinct(|profile| &profile.address) < founders.len() {
        Step::Wait("two new servers have the same --advertise-addr".into())
    } else if servers.values().all(|server| server.founder_ids.iter().eq(founders.keys())) {
        Step::Enter(cluster_id_of(founders.keys()))
    } else {
        Step::Record(founders)
    }
}

async fn start_log_if_founder(replica: &Replica) {
    let founders = replica.identity.record().founders;
    let Some(rank) = founders.keys().position(|&id| id == replica.identity.id) else { return };
    let mut views = replica.views.clone();
    let started = views.wait_for(|view| !view.members.is_empty());
    if tokio::time::timeout(HEAD_START * rank as u32, started).await.is_err() {
        let founders: BTreeMap<u64, Profile> =
            founders.into_iter().map(|(id, profile)| (id, profile.into())).collect();
        // Refused if the log has begun meanwhile, which is as good.
        if replica.raft.initialize(founders).await.is_ok() {
            tracing::info!("founded a new cluster");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// New servers 1 to `count` that expect three founders, and have recorded `founder_ids`.
    fn new_servers(count: u64, founder_ids: &[u64]) -> BTreeMap<u64, Description> {
        let server = |id| {
            let (name, address) = (format!("s{id}"), format!("host{id}:1"));
            Description {
                server_id: id,
                profile: Some(Profile { name, address, ..Profile::default() }.into()),
                bootstrap_expect: 3,
                founder_ids: founder_ids.to_vec(),
                ..Description::default()
            }
        };
        (1..=count).map(|id| (id, server(id))).collect()
    }

    #[track_caller]
    fn assert_waits(step: Step, words: &str) {
        assert!(matches!(&step, Step::Wait(reason) if reason.contains(words)), "{step:?}");
    }

    #[test]
    fn founds_only_when_all_have_recorded_the_same_founders() {
        let mut servers = new_servers(3, &[1, 2, 3]);
        assert_eq!(decide(&servers, &[], Some(3)), Step::Enter(cluster_id_of(&[1, 2, 3])));
        servers.get_mut(&2).unwrap().founder_ids = vec![1, 2, 9];
        assert!(matches!(decide(&servers, &[], Some(3)), Step::Record(all) if all.len() == 3));
    }

    #[test]
    fn a_silent_address_may_be_the_old_cluster() {
        assert_waits(decide(&new_servers(3, &[1, 2, 3]), &["old:1".into()], Some(3)), "old:1");
    }

    #[test]
    fn an_existing_cluster_is_joined_even_by_enough_new_servers() {
        let mut servers = new_servers(4, &[1, 2, 3]);
        servers.get_mut(&4).unwrap().cluster_id = Some(77);
        assert_eq!(decide(&servers, &["down:1".into()], Some(3)), Step::Enter(77));
        servers.get_mut(&3).unwrap().cluster_id = Some(78);
        assert_waits(decide(&servers, &[], Some(3)), "different clusters");
    }

    #[test]
    fn servers_that_disagree_found_nothing() {
        assert_waits(decide(&new_servers(2, &[]), &[], Some(3)), "exactly 3");
        assert_waits(decide(&new_servers(4, &[]), &[], Some(3)), "exactly 3");
        assert_waits(decide(&new_servers(3, &[]), &[], None), "needs --bootstrap-expect");
        let mut servers = new_servers(3, &[1, 2, 3]);
        servers.get_mut(&2).unwrap().profile.as_mut().unwrap().name = "s1".into();
        assert_waits(decide(&servers, &[], Some(3)), "same --name");
        servers.get_mut(&3).unwrap().bootstrap_expect = 5;
        assert_waits(decide(&servers, &[], Some(3)), "\"s3\" was not started with");
    }
}
