//! Compares the cluster with what is wanted, and sends the difference.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use muster_client::{Client, Error, Instance, Node, NodeSpec, NodeStatus, Reason, query};
use muster_proto::Quoted;
use muster_proto::module::COMPOSE_CONTRACT;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::connection::Connection;
use crate::difference::{Detail, Difference, are_same};
use crate::host;
use crate::options::Options;
use crate::registry::Registry;
use crate::rows::{gone, instances, settle};
use crate::wanted::{HostFacts, Wanted};

/// Heartbeats report each change on the cluster's side. This finds a new host name.
const ROUTINE_INTERVAL: Duration = Duration::from_secs(300);
/// Between attempts at what the cluster has refused.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Gathers the verdicts that come together, and bounds the rate of writes.
const GATHERING: Duration = Duration::from_millis(50);
/// A check's new output is sent at most this often, since each write wakes the service's watchers.
const OUTPUT_INTERVAL: Duration = Duration::from_secs(60);
const PROMPT_ANSWER: Duration = Duration::from_secs(1);

pub(crate) struct Reporter<'a> {
    options: &'a Options,
    connection: &'a Connection<'a>,
    registry: &'a Registry,
    wanted: watch::Receiver<Wanted>,
    recheck: Notify,
    holds: RefCell<BTreeSet<String>>,
    /// When the checks' outputs are next compared.
    outputs_due: Cell<Instant>,
    /// The last revision of the outputs that the cluster has.
    outputs_sent: Cell<u64>,
    /// When the node was last read, if it was then ready and this agent's.
    seen_ready_at: Cell<Option<Instant>>,
}

enum Failure {
    /// Another agent keeps this node ready.
    OtherAgent,
    /// The node is as wanted, but some of its instances are not.
    Refused(Error),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl<'a> Reporter<'a> {
    pub(crate) fn new(
        options: &'a Options,
        connection: &'a Connection<'a>,
        registry: &'a Registry,
    ) -> Self {
        Self {
            options,
            connection,
            registry,
            wanted: registry.wanted.subscribe(),
            recheck: Notify::new(),
            holds: RefCell::default(),
            outputs_due: Cell::new(Instant::now() + OUTPUT_INTERVAL),
            outputs_sent: Cell::new(0),
            seen_ready_at: Cell::new(None),
        }
    }

    pub(crate) fn look_again(&self) {
        self.recheck.notify_one();
    }

    /// Resolves once the cluster has been told all that is wanted now.
    pub(crate) async fn caught_up(&self) {
        self.registry.reported().await;
    }

    pub(crate) fn has_seen_ready_within(&self, span: Duration) -> bool {
        self.seen_ready_at.get().is_some_and(|at| at.elapsed() < span)
    }

    fn note_status(&self, node: Option<&Node>) {
        let session = &self.connection.node().session;
        let is_ready =
            |node: &Node| node.status() == NodeStatus::Ready && !has_other_session(node, session);
        self.seen_ready_at.set(node.is_some_and(is_ready).then(Instant::now));
    }

    /// Ends only if this agent turns out to be a duplicate.
    pub(crate) async fn keep_reporting(&self) -> Error {
        let mut wanted = self.wanted.clone();
        let mut retry = self.connection.retry("cannot register");
        let mut conflict_since = None;
        loop {
            let _ = timeout(GATHERING, self.registry.hurry.notified()).await;
            let revision = wanted.borrow_and_update().revision;
            let began = Instant::now();
            let result = self.report().await;
            if let Ok(()) | Err(Failure::Refused(_)) = result {
                self.registry.reported.send_replace(revision);
            }
            // Slowness or a failure may be a leader's pause, after which every node has a full TTL again.
            if !matches!(result, Err(Failure::OtherAgent)) || began.elapsed() > PROMPT_ANSWER {
                conflict_since = None;
            }
            let is_in_order = result.is_ok();
            let soon = self.connection.heartbeat_ttl() / 5;
            let pause = match result {
                Ok(()) => {
                    retry.succeeded();
                    self.connection.shorten(ROUTINE_INTERVAL, ROUTINE_INTERVAL / 2)
                }
                Err(Failure::Refused(error)) => retry.after(&error, LONGEST_PAUSE),
                Err(Failure::Other(error)) => retry.after(&error, soon),
                Err(Failure::OtherAgent) if self.is_duplicate(&mut conflict_since).await => {
                    return self.other_agent(
                        "this data directory is a copy of a running agent's; give this one an \
                         empty directory and a name of its own",
                    );
                }
                Err(Failure::OtherAgent) => {
                    let outlook =
                        "if this host has just rebooted, that ends when the node goes down";
                    retry.after(&self.other_agent(outlook), soon)
                }
            };
            tokio::select! {
                _ = wanted.changed() => {}
                () = self.recheck.notified() => {}
                () = self.outputs_are_due(), if is_in_order => {}
                () = sleep(pause) => {}
            }
        }
    }

    async fn outputs_are_due(&self) {
        sleep_until(self.outputs_due.get()).await;
        while self.wanted.borrow().output_revision == self.outputs_sent.get() {
            sleep(OUTPUT_INTERVAL / 12).await;
        }
    }

    fn other_agent(&self, outlook: &str) -> Error {
        Reason::Conflict
            .because(format!("another agent runs as node {}: {outlook}", self.connection.node().id))
    }

    /// The agent from before a reboot is silent, so its node goes down within one TTL of one
    /// leader. Another agent that lasts is alive, and this agent must not stay to take over from it.
    async fn is_duplicate(&self, conflict_since: &mut Option<(u64, Instant)>) -> bool {
        let client = self
            .connection
            .client()
            .with_timeout(Duration::ZERO)
            .with_attempt_timeout(PROMPT_ANSWER);
        let Ok(status) = client.check_health().await else {
            *conflict_since = None;
            return false;
        };
        self.connection.note_heartbeat_ttl(Duration::from_millis(status.heartbeat_ttl_ms));
        conflict_since.take_if(|(term, _)| *term != status.term);
        conflict_since.get_or_insert((status.term, Instant::now())).1.elapsed()
            > 2 * self.connection.heartbeat_ttl()
    }

    async fn report(&self) -> Result<(), Failure> {
        let client = self.connection.client();
        let outputs = self.wanted.borrow().output_revision;
        let sends_outputs = Instant::now() >= self.outputs_due.get();
        let detail = if sends_outputs { Detail::Outputs } else { Detail::Statuses };
        let node = match self.report_node(&client, detail).await {
            Err(Failure::Other(error)) if error.reason() == Reason::VersionGate => {
                self.report_node(&client, Detail::FailuresOnly).await?
            }
            result => result?,
        };
        self.note_status(Some(&node));
        let mut stored = instances(&client, &node.id).await?;
        self.log_holds(&mut stored);
        self.connection.note_datacenter(&node.datacenter);
        let difference =
            |detail| Difference::new(&self.wanted.borrow(), &node, stored.clone(), detail);
        let refusals = match settle(&client, difference(detail)).await {
            Err(error) if error.reason() == Reason::VersionGate => {
                settle(&client, difference(Detail::FailuresOnly)).await?
            }
            result => result?,
        };
        if sends_outputs && self.outputs_sent.replace(outputs) != outputs {
            self.outputs_due.set(Instant::now() + OUTPUT_INTERVAL);
        }
        if refusals.is_empty() {
            Ok(())
        } else {
            Err(Failure::Refused(Reason::Invalid.because(refusals.join("\n"))))
        }
    }

    /// Takes the lists of initializers out of `rows`, and logs those that are news.
    fn log_holds(&self, rows: &mut [Instance]) {
        let lines = rows.iter_mut().filter_map(|row| {
            Some(format!("service {} {}", Quoted(&row.service_name), row.initializers.take()?))
        });
        let known = self.holds.replace(lines.collect());
        for line in self.holds.borrow().difference(&known) {
            tracing::warn!("{line}");
        }
    }

    async fn register(&self, client: &Client, spec: NodeSpec, is_known: bool) -> Result<(), Error> {
        if is_known {
            match client.register_node(spec.clone()).await {
                Err(error) if error.reason() == Reason::Denied => {}
                result => return result.map(drop),
            }
        }
        self.register_with_token(client, spec).await
    }

    /// A node's own secret can neither make it nor give it another's name.
    async fn register_with_token(&self, client: &Client, spec: NodeSpec) -> Result<(), Error> {
        client.with_token(&self.options.token()?).register_node(spec).await.map(drop).map_err(
            |error| match error.reason() {
                Reason::Denied => Reason::Denied.because(format!(
                    "{error}; --token-file must hold a token that may register nodes"
                )),
                _ => error,
            },
        )
    }

    /// Returns the node as it is afterwards.
    async fn report_node(&self, client: &Client, detail: Detail) -> Result<Node, Failure> {
        let own = self.connection.node();
        let name = &self.options.name;
        // The servers would log a denial of a secret that they cannot know yet.
        let stored = if own.is_unsent.take() { None } else { stored_node(client, &own.id).await? };
        self.note_status(stored.as_ref());
        if stored.as_ref().is_some_and(|node| {
            node.status() == NodeStatus::Ready && has_other_session(node, &own.session)
        }) {
            return Err(Failure::OtherAgent);
        }
        let mut facts = self.wanted.borrow().consul_facts(stored.as_ref());
        let names = self.connection.machine.names();
        facts.attributes.extend(host::attributes(names, &self.wanted.borrow().address));
        facts.attributes.extend(self.wanted.borrow().node_meta());
        let mut checks = self.wanted.borrow().node_checks(stored.as_ref());
        let datacenter = self.options.datacenter.as_ref();
        let host = self.wanted.borrow().host.clone();
        let mut host = host.or(stored.as_ref().map(HostFacts::stored_in)).unwrap_or_default();
        if detail == Detail::FailuresOnly {
            checks.clear();
            // A cluster at version 0.1.0 shows the questions only as warnings.
            host.report.iter_mut().for_each(|report| report.asked_folders.clear());
        }
        if let Some(node) = &stored
            && (&node.name, &node.session) == (name, &own.session)
            && (&node.attributes, &node.links) == (&facts.attributes, &facts.links)
            && (node.contract, &HostFacts::stored_in(node)) == (COMPOSE_CONTRACT, &host)
            && are_same(&node.checks, &checks, detail)
            && datacenter.is_none_or(|datacenter| *datacenter == node.datacenter)
        {
            return Ok(node.clone());
        }
        let mut spec = NodeSpec::new(name)
            .id(&own.id)
            .secret(&own.secret)
            .session(&own.session)
            .datacenter(datacenter.cloned().unwrap_or_default())
            .contract(COMPOSE_CONTRACT)
            .tool_runner(host.tool_runner);
        for (key, value) in facts.attributes {
            spec = spec.attribute(key, value);
        }
        for (key, value) in facts.links {
            spec = spec.link(key, value);
        }
        for (account, uid) in host.accounts {
            spec = spec.account(account, uid);
        }
        for check in checks {
            spec = spec.check(check);
        }
        if let Some(report) = host.report {
            spec = spec.report(report);
        }
        let is_known = stored.is_some();
        self.register(client, spec, is_known).await?;
        tracing::info!(
            name,
            id = own.id,
            "{} the node",
            if is_known { "updated" } else { "registered" }
        );
        Ok(stored_node(client, &own.id)
            .await?
            .ok_or_else(|| Reason::NotFound.because("the node was deleted at once"))?)
    }
}

/// With access control on, the secret of a node that does not exist is denied.
async fn stored_node(client: &Client, id: &str) -> Result<Option<Node>, Error> {
    match client.read(query::Node::with_id(id)).await {
        Err(error) if error.reason() == Reason::Denied => Ok(None),
        read => Ok(read?.value),
    }
}

fn has_other_session(node: &Node, session: &str) -> bool {
    !node.session.is_empty() && node.session != session
}

/// Deletes the node, unless another agent runs it. A node that is drained, is exempt, or has modules
/// or a drained instance is kept. Only its instances are then deleted, but for the drained ones.
pub(crate) async fn leave(connection: &Connection<'_>) -> Result<(), Error> {
    let client = connection.client();
    let own = connection.node();
    let has_modules = async || {
        client
            .read(query::Assignments::all().of_node(&own.id))
            .await
            .map(|answer| !answer.value.is_empty())
    };
    if let Some(node) = stored_node(&client, &own.id).await? {
        if has_other_session(&node, &own.session) {
            return Ok(());
        }
        let rows = instances(&client, &own.id).await?;
        if node.drained
            || node.exempt
            || rows.iter().any(|row| row.drained)
            || has_modules().await?
        {
            let mut difference = Difference::default();
            rows.into_iter().for_each(|row| difference.give_up(row));
            settle(&client, difference).await?;
        } else {
            gone(client.delete_node(&own.id).await)?;
        }
    }
    tracing::info!("left the cluster");
    Ok(())
}
