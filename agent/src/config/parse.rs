//! Puts the tables of all the files together, within the limits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use muster_client::{Error, Reason};
use muster_proto::Quoted;

use super::definitions::is_consuls;
use super::host::HostConfig;
use super::reader::{Reader, Unique};
use super::schema::Document;
use super::toml_file::TomlFile;
use crate::consul::Consul;
use crate::service::{Declared, FirstStates, NamedCheck, Service};

pub(crate) const MAX_SERVICES: usize = 1000;
/// Each may hold a socket, and a process often has only 1,024.
pub(crate) const MAX_CHECKS: usize = 900;
const MAX_CONSULS: usize = 16;
pub(super) const PROBLEMS_LISTED: usize = 20;

#[derive(Default)]
pub(crate) struct Config {
    pub(crate) declared: Declared,
    pub(crate) first_states: FirstStates,
    pub(crate) consuls: Vec<Consul>,
    pub(crate) host: HostConfig,
    /// The JSON and HCL files that hold nothing for an agent.
    pub(crate) ignored: Vec<PathBuf>,
}

impl Config {
    /// Parses a configuration that comes from no file.
    pub(crate) fn of_text(text: &str) -> Result<Self, Error> {
        Self::parse(&[TomlFile { path: "agent.toml".into(), text: text.to_owned() }])
    }

    /// An error has one line for each problem, with its file and line.
    pub(super) fn parse(files: &[TomlFile]) -> Result<Self, Error> {
        let mut config = Self::default();
        let mut problems = Vec::new();
        let mut defined = BTreeMap::new();
        for file in files {
            let mut reader = Reader { file, problems: &mut problems, defined: &mut defined };
            if is_consuls(&file.path) {
                reader.definitions(&mut config);
            } else {
                reader.tables(&mut config);
            }
            let Declared { services, attached, .. } = &config.declared;
            let lists = services.iter().map(|service| &service.checks).chain(attached.values());
            let checks = lists.map(Vec::len).sum();
            let counts = [
                ("services", services.len(), MAX_SERVICES),
                ("checks", checks, MAX_CHECKS),
                ("Consul agents", config.consuls.len(), MAX_CONSULS),
            ];
            if let Some((what, _, limit)) =
                counts.into_iter().find(|(_, count, limit)| count > limit)
            {
                problems.insert(
                    0,
                    format!("{}: an agent takes at most {limit} {what}", file.path.display()),
                );
                break;
            }
        }
        if problems.is_empty() {
            problems.extend(config.checks_without_service(&defined));
        }
        if problems.len() > PROBLEMS_LISTED {
            let unlisted = problems.split_off(PROBLEMS_LISTED).len();
            problems.push(format!("and {unlisted} more problems"));
        }
        if problems.is_empty() {
            Ok(config)
        } else {
            Err(Reason::Invalid.because(problems.join("\n")))
        }
    }

    fn checks_without_service(&self, defined: &BTreeMap<Unique, String>) -> Vec<String> {
        let ids: BTreeSet<_> =
            self.declared.services.iter().filter_map(Service::consul_id).collect();
        let unknown = self
            .declared
            .attached
            .iter()
            .filter(|(id, _)| !id.is_empty() && !ids.contains(id.as_str()));
        let problem = |(id, checks): (&String, &Vec<NamedCheck>)| {
            let place = defined.get(&Unique::Check(checks.first()?.id.clone()))?;
            Some(format!("{place}: service_id: no file defines the service {}", Quoted(id)))
        };
        unknown.filter_map(problem).collect()
    }
}

impl Reader<'_> {
    fn tables(&mut self, config: &mut Config) {
        let document: Document = match self.file.parse() {
            Ok(document) => document,
            Err(error) => return self.problems.push(error.to_string()),
        };
        for table in document.service.0.into_iter().take(MAX_SERVICES + 1) {
            config.declared.services.push(self.service(table));
        }
        for table in document.consul.0.into_iter().take(MAX_CONSULS + 1) {
            config.consuls.extend(self.consul(table));
        }
        if let Some(table) = document.modules {
            self.modules(table, &mut config.host);
        }
        if let Some(table) = document.docker {
            self.docker(table, &mut config.host);
        }
        config.host.pools.extend(document.accounts);
    }
}
