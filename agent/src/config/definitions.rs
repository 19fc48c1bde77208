//! Consul's files, in JSON or HCL.

use std::path::Path;

use muster_client::CheckStatus;
use muster_consul::{CheckDefinition, Definitions};
use muster_proto::{DEFAULT_NAMESPACE, Quoted, hcl};

use super::parse::Config;
use super::reader::{Reader, Unique};
use crate::checks::{CheckState, Files};
use crate::service::{NamedCheck, Service};

const TAKEN: [&str; 3] = ["service", "check", "node_meta"];

pub(super) fn is_consuls(path: &Path) -> bool {
    let is = |extension| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension));
    is("json") || is("hcl")
}

impl Reader<'_> {
    pub(super) fn definitions(&mut self, config: &mut Config) {
        let path = self.file.path.display();
        let document = hcl::parse(&self.file.text).and_then(|items| hcl::to_json(&items));
        let definitions = match document.map(Definitions::of_file) {
            Ok(Ok(Some(definitions))) => definitions,
            Ok(Ok(None)) => return config.ignored.push(self.file.path.clone()),
            Ok(Err(error)) => return self.problems.push(format!("{path}: {error}")),
            // Release 0.1.0 left every such file alone.
            Err(_) if !TAKEN.iter().any(|key| self.file.text.to_lowercase().contains(key)) => {
                return config.ignored.push(self.file.path.clone());
            }
            Err((line, cause)) => return self.problems.push(format!("{path}:{line}: {cause}")),
        };
        for service in &definitions.services {
            let namespace = DEFAULT_NAMESPACE.to_owned();
            let unique = Unique::Instance { namespace, id: service.id.clone() };
            self.define_once(unique, "service", &service.id);
            config.declared.services.push(Service::of_consul(service));
        }
        for check in &definitions.checks {
            self.consul_check(check, config);
        }
        config.declared.node_meta.extend(definitions.node_meta);
    }

    fn consul_check(&mut self, given: &CheckDefinition, config: &mut Config) {
        self.define_once(Unique::Check(given.id.clone()), "check", &given.id);
        let directory = self.directory();
        match NamedCheck::of_consul(
            given,
            &Files { authorities: None, directory: Some(&directory) },
        ) {
            Ok(check) => {
                config.declared.attached.entry(given.service_id.clone()).or_default().push(check)
            }
            Err(mistake) => {
                let path = self.file.path.display();
                self.problems.push(format!("{path}: check {}: {mistake}", Quoted(&given.id)));
            }
        }
        // A probe has its result at once, and until then the cluster's row stands.
        let of_ttl = given.check.ttl.as_ref().map(|_| CheckStatus::Critical);
        if let Some(status) = given.first_status.or(of_ttl) {
            config.first_states.insert(given.id.clone(), CheckState::assumed(&given.id, status));
        }
    }

    fn define_once(&mut self, thing: Unique, kind: &str, id: &str) {
        let path = self.file.path.display();
        if let Some(first) = self.defined.insert(thing, path.to_string()) {
            self.problems
                .push(format!("{path}: the {kind} at {first} has the id {} too", Quoted(id)));
        }
    }
}
