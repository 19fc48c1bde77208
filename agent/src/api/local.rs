//! The writes to this agent. Each is on its disk before it is acknowledged.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use muster_client::{CheckStatus, Error, Reason};
use muster_consul::{AgentRoute, CheckUpdate, Request};
use muster_proto::Quoted;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::change::{Change, find_check, right_to, unknown};
use super::registered::{Registered, Saved, Told};
use super::rights::Rights;
use super::upstream::Caller;
use crate::checks::{Check, CheckState};
use crate::data_dir::StoredFile;
use crate::error::local_failure;
use crate::options::Options;
use crate::registry::Registry;
use crate::service::{FirstStates, NamedCheck, Service, Source};
use crate::wanted::Wanted;

/// A write waits this long for the cluster to have it, so that its caller can read it there. Then it
/// is acknowledged all the same, and the reporter goes on trying.
const PATIENCE: Duration = Duration::from_secs(1);
const TIDYING_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Local {
    pub(super) node_name: String,
    pub(super) registry: Registry,
    rights: Arc<Rights>,
    file: StoredFile,
    session: String,
    /// What the file holds. It is locked while that is written.
    saved: Arc<Mutex<Saved>>,
}

impl Local {
    pub(super) fn open(
        options: &Options,
        registry: Registry,
        rights: Arc<Rights>,
        file: StoredFile,
        session: String,
    ) -> Result<Self, Error> {
        let saved = Saved::load(&file)?;
        if saved.was_open {
            rights.recall_being_open();
        }
        registry.wanted.send_modify(|wanted| wanted.remembered = saved.states(&session));
        registry.declare(Source::Api, saved.registered.declared(), FirstStates::new());
        let saved = Arc::new(Mutex::new(saved));
        Ok(Self { node_name: options.name.clone(), registry, rights, file, session, saved })
    }

    pub(super) async fn write(
        self: &Arc<Self>,
        caller: &Caller,
        route: &AgentRoute,
        request: &Request,
    ) -> Result<(), Error> {
        let revision = || self.registry.wanted.borrow().revision;
        let before = revision();
        if let AgentRoute::UpdateCheck(id, status) = route {
            self.renew(caller, id, *status, request).await?;
        } else if let Some(change) = Change::of(route, request)? {
            self.change(caller, change).await?;
        }
        if revision() != before {
            self.registry.hurry.notify_one();
            let _ = timeout(PATIENCE, self.registry.reported()).await;
        }
        Ok(())
    }

    async fn change(self: &Arc<Self>, caller: &Caller, change: Change) -> Result<(), Error> {
        let needed = change.rights(&self.registry.wanted.borrow())?;
        self.rights.require(caller, &needed).await?;
        self.edit(move |registered, wanted| {
            if !change.rights(wanted)?.iter().all(|right| needed.contains(right)) {
                return Err(Reason::NotApplied.because("another caller has changed this meanwhile"));
            }
            change.apply(registered, wanted)
        })
        .await
    }

    async fn renew(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        status: Option<CheckStatus>,
        request: &Request,
    ) -> Result<(), Error> {
        let CheckUpdate { status, output } = match status {
            Some(status) => CheckUpdate { status, output: request.text("note").into() },
            None => CheckUpdate::of_body(&request.body)?,
        };
        let (right, check) = {
            let wanted = self.registry.wanted.borrow();
            let (service, check) = find_check(&wanted, id).ok_or_else(|| unknown("check", id))?;
            (right_to("write", service), check.to_run().cloned())
        };
        self.rights.require(caller, &[right]).await?;
        let Some(check @ Check::Ttl { .. }) = check else {
            return Err(Reason::Invalid
                .because(format!("CheckID {} does not have associated TTL", Quoted(id))));
        };
        let state = CheckState::told(id, status, &output);
        let told = Told::of(&state);
        self.registry.renew(&check, state);
        if self.saved.lock().await.told.get(id) == told.as_ref() {
            return Ok(());
        }
        self.edit(|_, _| Ok(FirstStates::new())).await
    }

    /// Saves what `edit` makes of the definitions, with the states of the TTL checks, and then puts it
    /// into force. After an error, the definitions are unchanged.
    async fn edit(
        self: &Arc<Self>,
        edit: impl FnOnce(&mut Registered, &Wanted) -> Result<FirstStates, Error>,
    ) -> Result<(), Error> {
        let mut saved = self.saved.clone().lock_owned().await;
        let mut registered = saved.registered.clone();
        let first_states = edit(&mut registered, &self.registry.wanted.borrow())?;
        let mut told = Told::all_in(&self.registry.wanted.borrow());
        let new_ttls = first_states.iter().filter(|(id, _)| {
            registered.checks.get(*id).is_some_and(|given| given.check.ttl.is_some())
        });
        told.extend(new_ttls.filter_map(|(id, state)| Some((id.clone(), Told::of(state)?))));
        let new = Saved {
            registered,
            told,
            session: self.session.clone(),
            was_open: self.rights.was_open(),
        };
        if new == *saved {
            return Ok(());
        }
        // A caller that hangs up must not leave the file and the registry at odds.
        let this = self.clone();
        let committing = tokio::spawn(async move {
            new.store(&this.file).await?;
            if new.registered != saved.registered {
                this.registry.declare(Source::Api, new.registered.declared(), first_states);
            }
            *saved = new;
            Ok(())
        });
        committing.await.map_err(|error| local_failure(error.to_string()))?
    }

    /// Saves the expiry of a TTL, and drops what is due.
    pub(super) async fn keep_tidy(self: &Arc<Self>) -> Infallible {
        let mut last_failure = None;
        loop {
            sleep(TIDYING_INTERVAL).await;
            let failure = self.edit(reap).await.err();
            if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::warn!("cannot save what is registered: {error}");
            }
            last_failure = failure;
        }
    }
}

/// Drops the services that have been critical for too long, and those whose id another source has taken.
fn reap(registered: &mut Registered, wanted: &Wanted) -> Result<FirstStates, Error> {
    let is_overdue = |(service, check): (Option<&Service>, &NamedCheck)| {
        let limit = registered.checks.get(&check.id)?.deregister_after?;
        let since = wanted.states.get(check.to_run()?)?.critical_since?;
        Some(service?.consul_id()?.to_owned()).filter(|_| since.elapsed() >= limit)
    };
    let overdue: Vec<String> = wanted.all_checks().filter_map(is_overdue).collect();
    for id in overdue {
        tracing::warn!(
            "service {} has been critical for too long, and is deregistered",
            Quoted(&id)
        );
        registered.remove_service(&id);
    }
    let others = wanted.sources.iter().filter(|(source, _)| **source != Source::Api);
    for id in others.flat_map(|(_, declared)| &declared.services).filter_map(Service::consul_id) {
        if registered.services.contains_key(id) {
            tracing::warn!(
                "service {} now comes from the host, and its registration is dropped",
                Quoted(id)
            );
            registered.remove_service(id);
        }
    }
    Ok(FirstStates::new())
}

#[cfg(test)]
mod tests {
    use muster_consul::Definitions;
    use serde_json::json;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_service_goes_once_its_own_check_has_been_critical_for_its_time() {
        let registry = Registry::new("node");
        let mut registered = Registered::default();
        let register = |registered: &mut Registered, id: &str| {
            let check = json!({"TCP": "127.0.0.1:1", "Interval": "1h", "DeregisterCriticalServiceAfter": "1m"});
            let body = json!({"Name": "web", "ID": id, "Check": check}).to_string();
            let definitions = Definitions::of_service(body.as_bytes()).unwrap();
            let change = Change::Register { definitions, replaces_checks: false };
            let first_states = change.apply(registered, &registry.wanted.borrow()).unwrap();
            registry.declare(Source::Api, registered.declared(), first_states);
        };
        let left_after = async |registered: &mut Registered, seconds| {
            sleep(Duration::from_secs(seconds)).await;
            reap(registered, &registry.wanted.borrow()).unwrap();
            registered.services.len()
        };
        register(&mut registered, "old");
        assert_eq!(left_after(&mut registered, 55).await, 1);
        register(&mut registered, "new");
        left_after(&mut registered, 55).await;
        assert!(registered.services.contains_key("new"));
        assert_eq!(left_after(&mut registered, 10).await, 0);
        assert!(registered.checks.is_empty());
    }
}
