//! Watchers, each of a service of its own.
//!
//! The service is changed again only once its watcher has seen the last change, so a later change
//! never wakes a watcher that has slept through one.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use muster_client::{Client, Error, Reason, Registration, query};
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
    /// The port of the service's one instance in the last answer, if it had that instance.
    seen_port: Cell<Option<u32>>,
    written_index: Cell<u64>,
    written_at_ms: Cell<u64>,
    /// The change that the writer is waiting to make, or to have acknowledged.
    is_changing: Cell<bool>,
    /// A write has failed, and may yet be applied.
    has_lost_a_write: Cell<bool>,
}

impl Watcher {
    /// When a change was acknowledged that it should see and has not.
    pub(super) fn behind_since_ms(&self) -> Option<u64> {
        let has_server = self.server.as_ref().is_none_or(|server| server.role.get() == Role::Voter);
        let is_behind = self.seen_index.get() < self.written_index.get();
        (has_server && is_behind).then_some(self.written_at_ms.get())
    }

    /// Whether anything but the writer's last change may decide what the service holds.
    fn may_be_overwritten(&self, fleet: &Fleet) -> bool {
        self.has_lost_a_write.get() || fleet.regions[self.host.site].has_been_restored.get()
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
        seen_port: Cell::new(None),
        written_index: Cell::new(0),
        written_at_ms: Cell::new(0),
        is_changing: Cell::new(false),
        has_lost_a_write: Cell::new(false),
    });
    fleet.watchers.borrow_mut().push(watcher.clone());
    spawn_local(watch(fleet.clone(), watcher, client));
}

async fn watch(fleet: Rc<Fleet>, watcher: Rc<Watcher>, client: Client) {
    let service = &watcher.service;
    let mut watch = client.watch(query::Service::named(service));
    loop {
        until(|| watcher.server.as_ref().is_none_or(|server| server.role.get() != Role::Spare))
            .await;
        match watch.next().await {
            Ok(answer) => {
                fleet.timeline().count("Calls: answers to watchers");
                fleet.note_call(&watcher.host, format_args!("sees {service} at {}", answer.index));
                watcher.seen_port.set(answer.value.instances.first().map(|row| row.port));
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
    let service = &watcher.service;
    for port in 1.. {
        watcher.is_changing.set(true);
        let is_there = watcher.seen_port.get().is_some() && !watcher.may_be_overwritten(&fleet);
        let deletes = is_there && random.random_bool(0.3);
        let wanted = (!deletes).then_some(port);
        let Ok(index) = change(&client, service, wanted).await else {
            watcher.has_lost_a_write.set(true);
            continue;
        };
        fleet.note_call(&fleet.operator, format_args!("gave {service} {wanted:?} at {index}"));
        watcher.written_index.set(index);
        watcher.written_at_ms.set(fleet.now_ms());
        watcher.is_changing.set(false);
        until(|| watcher.seen_index.get() >= index).await;
        let seen = watcher.seen_port.get();
        if seen != wanted && !watcher.may_be_overwritten(&fleet) {
            let text = format!("at index {index}, {service} has port {seen:?} and not {wanted:?}");
            fleet.timeline().violation(text);
        }
        fleet.rest(random.random_range(0..8000)).await;
        if fleet.ending.is_cancelled() {
            return;
        }
    }
}

/// Gives the service's instance `port`, or deletes it. Returns the index of that change.
async fn change(client: &Client, service: &str, port: Option<u32>) -> Result<u64, Error> {
    match port {
        Some(port) => {
            let row = Registration::new(service, service).port(port as u16);
            Ok(client.register([row]).await?.index)
        }
        None => client.deregister("", service).await,
    }
}
