//! Watchers, each of a service of its own.
//!
//! The service is changed again only once its watcher has seen the last change, so a later change
//! never wakes a watcher that has slept through one.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use muster_client::{Client, Reason, Registration, query};
use rand::RngExt;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::fleet::Fleet;
use super::roles::Role;
use super::server::Server;
use super::until;
use crate::machine::Host;

pub(super) struct Watcher {
    pub(super) service: String,
    pub(super) host: Arc<Host>,
    /// The one server that it asks, if it does not move between them.
    server: Option<Rc<Server>>,
    seen_index: Cell<u64>,
    written_index: Cell<u64>,
    written_at_ms: Cell<u64>,
    /// The change that the writer is waiting to make, or to have acknowledged.
    is_changing: Cell<bool>,
}

impl Watcher {
    /// When a change was acknowledged that it should see and has not.
    pub(super) fn behind_since_ms(&self) -> Option<u64> {
        let has_server = self.server.as_ref().is_none_or(|server| server.role.get() == Role::Voter);
        let is_behind = self.seen_index.get() < self.written_index.get();
        (has_server && is_behind).then_some(self.written_at_ms.get())
    }

    pub(super) fn is_settled(&self) -> bool {
        !self.is_changing.get() && self.behind_since_ms().is_none()
    }
}

/// Starts a watcher in the process on `host`.
pub(super) fn start(
    fleet: &Rc<Fleet>,
    host: &Arc<Host>,
    server: Option<&Rc<Server>>,
    client: Client,
) {
    let watched = server.map_or(host, |server| &server.host);
    let watcher = Rc::new(Watcher {
        service: format!("watched-by-{}", watched.name),
        host: host.clone(),
        server: server.cloned(),
        seen_index: Cell::new(0),
        written_index: Cell::new(0),
        written_at_ms: Cell::new(0),
        is_changing: Cell::new(false),
    });
    fleet.watchers.borrow_mut().push(watcher.clone());
    spawn_local(watch(fleet.clone(), watcher, client));
}

async fn watch(fleet: Rc<Fleet>, watcher: Rc<Watcher>, client: Client) {
    let service = &watcher.service;
    let mut watch = client.watch(query::Service::named(service));
    loop {
        match watch.next().await {
            Ok(answer) => {
                fleet.timeline().count("Calls: answers to watchers");
                let seen = watcher.seen_index.replace(answer.index);
                if answer.index < seen {
                    let fall =
                        format!("the index of {service} fell from {seen} to {}", answer.index);
                    fleet.timeline().violation(fall);
                }
            }
            Err(error) if error.reason() == Reason::NotApplied => {
                sleep(Duration::from_millis(500)).await;
            }
            Err(error) => {
                return fleet
                    .timeline()
                    .violation(format!("the watch of {service} failed: {error}"));
            }
        }
    }
}

/// Changes a watcher's service again and again, from the operator's host.
pub(super) async fn keep_changing(fleet: Rc<Fleet>, watcher: Rc<Watcher>) {
    let mut random = fleet.plan.random(&watcher.service);
    let client = fleet.client_of_region(watcher.host.site);
    let client = client.with_attempt_timeout(Duration::from_secs(1));
    for port in 1.. {
        watcher.is_changing.set(true);
        let row = Registration::new(&watcher.service, &watcher.service).port(port);
        let Ok(written) = client.register([row]).await else { continue };
        watcher.written_index.set(written.index);
        watcher.written_at_ms.set(fleet.now_ms());
        watcher.is_changing.set(false);
        until(|| watcher.seen_index.get() >= written.index).await;
        sleep(Duration::from_millis(random.random_range(0..4000))).await;
        if fleet.is_ending.get() {
            return;
        }
    }
}
