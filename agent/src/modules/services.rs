//! The services of modules: their checks, and the instances that follow from those.

use std::collections::HashMap;
use std::convert::Infallible;

use muster_proto::module::{Service, ServiceCheck};
use muster_proto::parse_duration;
use reqwest::Url;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::status::{Sight, failure_of};
use super::{Deployment, Kept, Outcome};
use crate::checks::{Check, Probe, Verdict};
use crate::http_client::{HttpClients, Trust};
use crate::wanted::ModuleInstance;

/// A check as its module has it: with the text of its `ca_file`.
type Definition = (ServiceCheck, Option<String>);

#[derive(Default)]
pub(super) struct Services {
    /// An unchanged check runs on, and keeps its verdict.
    running: HashMap<Definition, Option<AbortOnDropHandle<Infallible>>>,
    verdicts: watch::Sender<HashMap<Definition, Verdict>>,
}

fn definition(check: &ServiceCheck, deployment: &Deployment) -> Definition {
    let authorities = check.ca_file.as_ref().and_then(|path| deployment.authorities.get(path));
    (check.clone(), authorities.cloned())
}

impl Services {
    pub(super) fn verdicts(&self) -> watch::Receiver<HashMap<Definition, Verdict>> {
        self.verdicts.subscribe()
    }

    /// Runs the checks of the modules that are not kept stopped, and no others.
    pub(super) fn follow(&mut self, outcome: &Outcome) {
        let mut old = std::mem::take(&mut self.running);
        let mut clients = HttpClients::default();
        for Kept { deployment, .. } in outcome.modules.iter().filter(|own| !own.declared.stopped) {
            let services = deployment.containers.iter().flat_map(|own| &own.services);
            for check in services.flat_map(|service| &service.check) {
                self.running.entry(definition(check, deployment)).or_insert_with_key(|key| {
                    old.remove(key).unwrap_or_else(|| start(key, &mut clients, &self.verdicts))
                });
            }
        }
        self.verdicts.send_modify(|all| all.retain(|key, _| self.running.contains_key(key)));
    }

    pub(super) fn verdict(&self, service: &Service, deployment: &Deployment) -> Verdict {
        let verdicts = self.verdicts.borrow();
        Verdict::of_all(service.check.iter().map(|own| verdicts.get(&definition(own, deployment))))
    }

    pub(super) fn instances(&self, outcome: &Outcome, sight: &Sight) -> Vec<ModuleInstance> {
        let mut instances = Vec::new();
        for module in &outcome.modules {
            for member in &module.deployment.containers {
                instances.extend(member.services.iter().map(|service| {
                    let failure = failure_of(module, member, !service.check.is_empty(), sight);
                    let by_checks = || self.verdict(service, &module.deployment);
                    ModuleInstance {
                        row: service.instance(&module.declared.module),
                        verdict: failure.map_or_else(by_checks, Verdict::Failing),
                    }
                }));
            }
        }
        instances
    }
}

/// A check that cannot be set up fails for good.
fn start(
    definition: &Definition,
    clients: &mut HttpClients,
    verdicts: &watch::Sender<HashMap<Definition, Verdict>>,
) -> Option<AbortOnDropHandle<Infallible>> {
    let key = definition.clone();
    let verdicts = verdicts.clone();
    let report = move |verdict: &Verdict| {
        verdicts.send_modify(|all| {
            all.insert(key.clone(), verdict.clone());
        });
    };
    let check =
        build(definition, clients).map_err(|cause| report(&Verdict::Failing(cause))).ok()?;
    Some(AbortOnDropHandle::new(tokio::spawn(async move { check.keep_running(report).await })))
}

fn build((check, authorities): &Definition, clients: &mut HttpClients) -> Result<Check, String> {
    let probe = match (&check.tcp, &check.http) {
        (Some(address), _) => Probe::Tcp(address.clone()),
        (None, url) => {
            let url = url.as_deref().and_then(|text| Url::parse(text).ok());
            let url = url.ok_or("a check has no sound address")?;
            let trust = match authorities {
                _ if url.scheme() == "http" => Trust::Nobody,
                Some(text) => Trust::Authorities(text.clone()),
                None if check.ca_file.is_some() => Err("a check's ca_file cannot be read")?,
                None if check.tls_skip_verify == Some(true) => Trust::Anybody,
                None => Trust::System,
            };
            Probe::Http(clients.get(trust)?, url)
        }
    };
    let period = |text: &Option<String>| text.as_deref().and_then(|text| parse_duration(text).ok());
    Ok(Check::new(
        probe,
        period(&check.interval),
        period(&check.timeout),
        check.failures,
        check.successes,
    ))
}
