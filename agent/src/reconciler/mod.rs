//! Makes the host what its declaration says: accounts, directories, rights on shared folders and
//! Compose files. Without `--apply` it takes the same steps, and only notes each change.
//!
//! The cluster is not trusted with the host. The roots and the commands come from the agent's own
//! configuration, and a declaration that reaches beyond them is refused whole.

mod accounts;
mod acl;
mod bounds;
mod compose;
mod directories;
mod folders;
mod grants;
mod ledger;
mod outcome;
mod pass;
mod people;
mod plan;
mod tool;
mod tree;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use muster_client::query::{self, Query};
use muster_client::{Answer, HostReport, Node};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::Options;
use crate::config::HostConfig;
use crate::contact::{Contact, Retry};
use crate::monitors::set;
use crate::wanted::Wanted;
use pass::{Orders, Steward};

/// Repairs what was changed on the host, and tries again what failed.
const ROUTINE_INTERVAL: Duration = Duration::from_secs(60);

/// What the node says about the host, beside its attributes.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct HostFacts {
    pub(crate) tool_runner: String,
    pub(crate) accounts: BTreeMap<String, u32>,
    /// `None` if there is nothing to keep.
    pub(crate) report: Option<HostReport>,
}

impl HostFacts {
    pub(crate) fn stored_in(node: &Node) -> Self {
        Self {
            tool_runner: node.tool_runner.clone(),
            accounts: node.accounts.clone(),
            report: node.report.clone(),
        }
    }
}

/// Start it once the node is registered. It goes on by the last declaration while the cluster is away.
pub(crate) async fn keep_host(
    options: &Options,
    contact: &Contact<'_>,
    mut config: watch::Receiver<Arc<HostConfig>>,
    wanted: &watch::Sender<Wanted>,
) -> Infallible {
    let (declared, mut declaration) = watch::channel(None);
    let (issued, mut identities) = watch::channel(None);
    let follow_declaration =
        follow(contact, query::Declaration::of_node(&contact.node().id), |answer| {
            // A deleted node is about to register again.
            if let Some(found) = answer.value {
                declared.send_replace(Some((answer.index, found)));
            }
        });
    let mut first_pools = config.clone();
    let follow_identities = async {
        let _ = first_pools.wait_for(|config| !config.pools.is_empty()).await.map(drop);
        follow(contact, query::Identities::all(), |answer| {
            drop(issued.send_replace(Some(answer.value)))
        })
        .await
    };
    let passes = async {
        let (mut steward, mut pools) = (Steward::new(options), Vec::new());
        loop {
            tokio::select! {
                _ = declaration.changed() => {}
                _ = identities.changed() => {}
                Ok(()) = config.changed() => steward.doubt_everything(),
                () = sleep(ROUTINE_INTERVAL) => {}
            }
            let Some((index, declaration)) = declaration.borrow_and_update().clone() else {
                continue;
            };
            let config = config.borrow().clone();
            let known = identities.borrow_and_update().clone();
            let Some(identities) = known.or(config.pools.is_empty().then(Vec::new)) else {
                continue;
            };
            if (options.apply || !config.pools.is_empty())
                && let Ok(answer) = contact.client().read(query::Pools::all()).await
            {
                pools = answer.value;
            }
            let orders = Orders { index, declaration, config, identities, pools: pools.clone() };
            let passing = tokio::task::spawn_blocking(move || (steward.pass(&orders), steward));
            // It fails only as the process ends.
            let Ok((facts, returned)) = passing.await else { return std::future::pending().await };
            steward = returned;
            set(wanted, |wanted| Some(&mut wanted.host), Some(facts));
        }
    };
    tokio::select! {
        never = follow_declaration => never,
        never = follow_identities => never,
        never = passes => never,
    }
}

async fn follow<Q: Query>(
    contact: &Contact<'_>,
    query: Q,
    note: impl Fn(Answer<Q::Value>),
) -> Infallible {
    let (mut watch, mut retry) =
        (contact.client().watch(query), Retry::new("cannot follow what this host is to have"));
    loop {
        match watch.next().await {
            Ok(answer) => {
                retry.succeeded();
                note(answer);
            }
            Err(error) => sleep(retry.after(&error, contact.heartbeat_ttl() / 3)).await,
        }
    }
}
