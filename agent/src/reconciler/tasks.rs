//! The tasks that follow the cluster, and that run a pass when one is due.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use muster_client::query::{self, Query};
use muster_client::{Answer, Declaration, Identity, Watch};
use muster_proto::module::Declaration as Document;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::answers::Answers;
use super::inputs::Inputs;
use super::module::Module;
use super::pass::Reconciler;
use super::projects;
use crate::config::HostConfig;
use crate::connection::Connection;
use crate::modules::{Aliases, Kept, Observer, Outcome};
use crate::options::Options;
use crate::registry::Registry;
use crate::wanted::{Wanted, set};

/// Repairs what was changed on the host, and tries again what failed.
const ROUTINE_INTERVAL: Duration = Duration::from_secs(60);

/// The declaration's index, the declaration, and answers that are at least as new.
type Declared = (u64, Declaration, Answers);

/// What [`keep_host`] does to the machine.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Host {
    Real,
    /// The machine may be simulated, so no pass looks at it. Every module counts as started.
    Untouched,
}

/// Start it once the node is registered. It goes on by the last declaration while the cluster is away.
pub(crate) async fn keep_host(
    options: &Options,
    host: Host,
    connection: &Connection<'_>,
    config: watch::Receiver<Arc<HostConfig>>,
    registry: &Registry,
) -> Infallible {
    let wanted = &registry.wanted;
    let (declared, declaration) = watch::channel(None);
    let (named, aliases) = watch::channel(Aliases::default());
    let (passed, outcome) = watch::channel(None);
    let repair = Notify::new();
    let projects = options.apply.then(|| projects::root_in(&options.data_dir));
    let observer =
        Observer { projects, config: config.clone(), aliases, outcome, repair: &repair, registry };
    let passes =
        Passes { options, connection, declaration, config, repair: &repair, passed, wanted };
    tokio::select! {
        never = follow_declaration(connection, &declared, &named) => never,
        never = observer.run(connection) => never,
        never = passes.run(host) => never,
    }
}

struct Passes<'a> {
    options: &'a Options,
    connection: &'a Connection<'a>,
    declaration: watch::Receiver<Option<Declared>>,
    config: watch::Receiver<Arc<HostConfig>>,
    repair: &'a Notify,
    passed: watch::Sender<Option<Outcome>>,
    wanted: &'a watch::Sender<Wanted>,
}

impl Passes<'_> {
    async fn run(self, host: Host) -> Infallible {
        if host == Host::Untouched {
            return self.pretend().await;
        }
        let (issued, identities) = watch::channel(None);
        let follow_identities = follow_identities(self.connection, self.config.clone(), issued);
        tokio::select! {
            never = follow_identities => never,
            never = self.reconcile(identities) => never,
        }
    }

    async fn pretend(mut self) -> Infallible {
        while self.declaration.changed().await.is_ok() {
            let Some((index, declaration, _)) = &*self.declaration.borrow_and_update() else {
                continue;
            };
            let Ok(declaration) = serde_json::from_str(&declaration.document) else { continue };
            let kept = |module: Module| Kept {
                deployment: module.deployment(),
                declared: module.declared,
                obstacle: None,
                work: None,
                is_started: true,
            };
            let modules = Module::all(&declaration).into_iter().map(kept).collect();
            let takes_reports = declaration.modules.is_some();
            self.passed.send_replace(Some(Outcome { index: *index, takes_reports, modules }));
        }
        pending().await
    }

    async fn reconcile(
        mut self,
        mut identities: watch::Receiver<Option<Vec<Identity>>>,
    ) -> Infallible {
        let mut reconciler = Reconciler::new(self.options);
        let mut pools = Vec::new();
        loop {
            tokio::select! {
                _ = self.declaration.changed() => {}
                _ = identities.changed() => {}
                Ok(()) = self.config.changed() => reconciler.forget_what_was_seen(),
                () = self.repair.notified() => {}
                () = sleep(ROUTINE_INTERVAL) => {}
            }
            let Some((index, declaration, answers)) = self.declaration.borrow_and_update().clone()
            else {
                continue;
            };
            let config = self.config.borrow().clone();
            let known = identities.borrow_and_update().clone();
            let Some(identities) = known.or(config.pools.is_empty().then(Vec::new)) else {
                continue;
            };
            let has_accounts = !config.pools.is_empty() || has_identities(&declaration);
            if (self.options.apply || has_accounts)
                && let Ok(answer) = self.connection.client().read(query::Pools::all()).await
            {
                pools = answer.value;
            }
            let inputs =
                Inputs { index, declaration, answers, config, identities, pools: pools.clone() };
            let progress = self.passed.clone();
            let passing = tokio::task::spawn_blocking(move || {
                (reconciler.pass(&inputs, progress), reconciler)
            });
            // It fails only as the process ends.
            let Ok(((facts, outcome), returned)) = passing.await else { return pending().await };
            reconciler = returned;
            set(self.wanted, |wanted| Some(&mut wanted.host), Some(facts));
            if outcome.is_some() {
                self.passed.send_replace(outcome);
            }
        }
    }
}

fn has_identities(declaration: &Declaration) -> bool {
    let document = serde_json::from_str::<Document>(&declaration.document);
    document.is_ok_and(|own| own.identities.is_some_and(|all| !all.is_empty()))
}

/// Asks the cluster for nothing until the configuration names a pool.
async fn follow_identities(
    connection: &Connection<'_>,
    mut config: watch::Receiver<Arc<HostConfig>>,
    issued: watch::Sender<Option<Vec<Identity>>>,
) -> Infallible {
    let _ = config.wait_for(|config| !config.pools.is_empty()).await.map(drop);
    let mut all = Follower::new(connection, query::Identities::all());
    loop {
        issued.send_replace(Some(all.next().await.value));
    }
}

/// Each answer about a folder changes the declaration's index, so the answers need no watch.
async fn follow_declaration(
    connection: &Connection<'_>,
    declared: &watch::Sender<Option<Declared>>,
    named: &watch::Sender<Aliases>,
) -> Infallible {
    let id = &connection.node().id;
    let mut declarations = Follower::new(connection, query::Declaration::of_node(id));
    loop {
        let answer = declarations.next().await;
        // A deleted node is about to register again.
        let Some(declaration) = answer.value else { continue };
        let folders = Follower::new(connection, query::Folders::all().of_node(id)).next().await;
        if let Ok(document) = serde_json::from_str(&declaration.document) {
            named.send_replace(Aliases::of(&document));
        }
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
