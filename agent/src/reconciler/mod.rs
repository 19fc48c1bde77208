//! Makes the host what its declaration says: accounts, directories, rights on shared folders and
//! Compose files. Without `--apply` it takes the same steps, and only notes each change.
//!
//! A [`pass`] looks at the host, compares it with the declaration, and changes what differs. One runs
//! after each change of the declaration or the configuration, and once a minute.
//!
//! # Invariants
//!
//! - Every change to the host goes through `Findings::change`, so nothing changes without `--apply`.
//! - The cluster is not trusted with the host. The roots and the commands come from the agent's own
//!   configuration, and a module that reaches beyond the roots is refused.
//! - No link is followed, and a file that also has a name outside is left alone ([`tree`]).
//! - An account that exists is never changed or deleted. A module whose number belongs to someone
//!   else on this host gets no directory, right or container.
//! - Data changes its owner only in a directory that the agent has made for that very module, or
//!   whose path the operator has taken ([`directories`]).
//! - No Compose project is touched that the agent did not make ([`foreign`]).
//! - An agent that has lost its node removes nothing that it set up as that node.
//! - Rights change only in a folder that the operator has taken, and only for the users of modules
//!   and for the folder's owner. What the operator had given them returns when the grant ends.
//! - The [`ledger`] lists a user before its first right is given, and until its last is gone.
//! - A right that has ended is taken away even if the rest of the pass fails.
//!
//! # After a crash
//!
//! Each step can be repeated, and records that it is done only at its end: a directory's own owner
//! changes after its contents', and a Compose file is marked pending until its command has
//! succeeded. The first pass after a start therefore finishes whatever was begun.

mod accounts;
mod acl;
mod answers;
mod bounds;
mod compose;
mod directories;
mod findings;
mod folders;
mod foreign;
mod grants;
mod inputs;
mod ledger;
mod mounts;
mod pass;
mod people;
mod plan;
mod tool;
mod tree;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use muster_client::query::{self, Query};
use muster_client::{Answer, Declaration, Watch};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::config::HostConfig;
use crate::connection::Connection;
use crate::options::Options;
use crate::wanted::{Wanted, set};
use answers::Answers;
use inputs::Inputs;
use pass::Reconciler;

/// Repairs what was changed on the host, and tries again what failed.
const ROUTINE_INTERVAL: Duration = Duration::from_secs(60);

/// Start it once the node is registered. It goes on by the last declaration while the cluster is away.
pub(crate) async fn keep_host(
    options: &Options,
    connection: &Connection<'_>,
    mut config: watch::Receiver<Arc<HostConfig>>,
    wanted: &watch::Sender<Wanted>,
) -> Infallible {
    let (declared, mut declaration) = watch::channel(None);
    let (issued, mut identities) = watch::channel(None);
    let follow_declaration = follow_declaration(connection, &declared);
    let mut first_pools = config.clone();
    let follow_identities = async {
        let _ = first_pools.wait_for(|config| !config.pools.is_empty()).await.map(drop);
        let mut all = Follower::new(connection, query::Identities::all());
        loop {
            issued.send_replace(Some(all.next().await.value));
        }
    };
    let passes = async {
        let mut reconciler = Reconciler::new(options);
        let mut pools = Vec::new();
        loop {
            tokio::select! {
                _ = declaration.changed() => {}
                _ = identities.changed() => {}
                Ok(()) = config.changed() => reconciler.forget_walks(),
                () = sleep(ROUTINE_INTERVAL) => {}
            }
            let Some((index, declaration, answers)) = declaration.borrow_and_update().clone()
            else {
                continue;
            };
            let config = config.borrow().clone();
            let known = identities.borrow_and_update().clone();
            let Some(identities) = known.or(config.pools.is_empty().then(Vec::new)) else {
                continue;
            };
            if (options.apply || !config.pools.is_empty())
                && let Ok(answer) = connection.client().read(query::Pools::all()).await
            {
                pools = answer.value;
            }
            let inputs =
                Inputs { index, declaration, answers, config, identities, pools: pools.clone() };
            let passing =
                tokio::task::spawn_blocking(move || (reconciler.pass(&inputs), reconciler));
            // It fails only as the process ends.
            let Ok((facts, returned)) = passing.await else { return std::future::pending().await };
            reconciler = returned;
            set(wanted, |wanted| Some(&mut wanted.host), Some(facts));
        }
    };
    tokio::select! {
        never = follow_declaration => never,
        never = follow_identities => never,
        never = passes => never,
    }
}

/// Each answer about a folder changes the declaration's index, so the answers need no watch.
async fn follow_declaration(
    connection: &Connection<'_>,
    declared: &watch::Sender<Option<(u64, Declaration, Answers)>>,
) -> Infallible {
    let id = &connection.node().id;
    let mut declarations = Follower::new(connection, query::Declaration::of_node(id));
    loop {
        let answer = declarations.next().await;
        // A deleted node is about to register again.
        let Some(declaration) = answer.value else { continue };
        let folders = Follower::new(connection, query::Folders::all().of_node(id)).next().await;
        declared.send_replace(Some((answer.index, declaration, Answers::new(folders.value))));
    }
}

/// A watch that outlasts every error.
struct Follower<'a, Q: Query> {
    connection: &'a Connection<'a>,
    watch: Watch<Q>,
}

impl<'a, Q: Query> Follower<'a, Q> {
    fn new(connection: &'a Connection<'a>, query: Q) -> Self {
        Self { connection, watch: connection.client().watch(query) }
    }

    async fn next(&mut self) -> Answer<Q::Value> {
        let mut retry = self.connection.retry("cannot follow what this host is to have");
        loop {
            match self.watch.next().await {
                Ok(answer) => {
                    retry.succeeded();
                    return answer;
                }
                Err(error) => sleep(retry.after(&error, self.connection.heartbeat_ttl() / 3)).await,
            }
        }
    }
}
