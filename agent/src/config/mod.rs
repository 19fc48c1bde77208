//! The configuration: from TOML files to settings that are known to be sound.

mod endpoints;
mod host;
mod schema;
mod sources;
#[cfg(test)]
mod tests;
mod toml_file;

use std::collections::BTreeMap;
use std::fmt::Display;

use muster_client::{Error, Instance, Reason};
use muster_proto::check::{Check as _, Problems};
use muster_proto::v1::RegisterInstancesRequest;
use muster_proto::{Quoted, message, namespace_or_default};
use toml::Spanned;

pub(crate) use host::HostConfig;
pub(crate) use sources::Sources;
pub use toml_file::TomlFile;

use crate::checks::Check;
use crate::consul::Consul;
use crate::web::Webs;
use schema::{Document, ServiceTable};

const MAX_SERVICES: usize = 1000;
/// Each may hold a socket, and a process often has only 1,024.
const MAX_CHECKS: usize = 900;
const MAX_CONSULS: usize = 16;
const PROBLEMS_LISTED: usize = 20;

#[derive(Default)]
pub(crate) struct Config {
    pub(crate) services: Vec<Service>,
    pub(crate) consuls: Vec<Consul>,
    pub(crate) host: HostConfig,
}

pub(crate) struct Service {
    /// Without the fields that come from the node.
    row: Instance,
    pub(crate) checks: Vec<Check>,
}

impl Service {
    /// As the node with this id and address registers it.
    pub(crate) fn row(&self, node_id: &str, node_address: &str) -> Instance {
        let mut row = self.row.clone();
        if row.id.is_empty() {
            let Instance { service_name, address, port, .. } = &row;
            // It stands in a URL's path, and stays the same when the node's address changes.
            let address = if address.is_empty() {
                String::new()
            } else {
                format!("-{}", address.replace(':', "."))
            };
            row.id = format!("{service_name}{address}-{port}-{node_id}");
        }
        if row.address.is_empty() {
            row.address = node_address.into();
        }
        row.node_id = node_id.into();
        row
    }
}

impl Config {
    /// An error has one line for each problem, with its file and line.
    fn parse(files: &[TomlFile]) -> Result<Self, Error> {
        let (mut config, mut problems) = (Self::default(), Vec::new());
        let (mut defined, mut webs) = (BTreeMap::new(), Webs::default());
        for file in files {
            let document: Document = match file.parse() {
                Ok(document) => document,
                Err(error) => {
                    problems.push(error.to_string());
                    continue;
                }
            };
            let mut reader =
                Reader { file, problems: &mut problems, defined: &mut defined, webs: &mut webs };
            for table in document.service.0.into_iter().take(MAX_SERVICES + 1) {
                config.services.push(reader.service(table));
            }
            for table in document.consul.0.into_iter().take(MAX_CONSULS + 1) {
                config.consuls.extend(reader.consul(table));
            }
            if let Some(table) = document.modules {
                reader.modules(table, &mut config.host);
            }
            config.host.pools.extend(document.accounts);
            let checks = config.services.iter().map(|service| service.checks.len()).sum();
            let counts = [
                ("services", config.services.len(), MAX_SERVICES),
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
}

/// Judges the tables of one file.
struct Reader<'a> {
    file: &'a TomlFile,
    problems: &'a mut Vec<String>,
    /// Where each thing that must be unique was first seen, in any file.
    defined: &'a mut BTreeMap<Unique, String>,
    webs: &'a mut Webs,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Unique {
    Instance { namespace: String, id: String },
    Consul(String),
    Modules,
}

impl Reader<'_> {
    fn refuse(&mut self, offset: usize, cause: impl Display) {
        self.problems.push(self.file.at(offset, cause));
    }

    /// Returns where `thing` was defined before, if it was.
    fn define(&mut self, thing: Unique, offset: usize) -> Option<String> {
        self.defined.insert(thing, self.file.place(offset))
    }

    fn service(&mut self, table: Spanned<ServiceTable>) -> Service {
        let (start, table) = (table.span().start, table.into_inner());
        let text = |value: &Option<Spanned<String>>| {
            value.as_ref().map_or(String::new(), |text| text.get_ref().clone())
        };
        let row = message!(Instance {
            service_name: table.name.get_ref().clone(),
            id: text(&table.id),
            namespace: namespace_or_default(&text(&table.namespace)).to_owned(),
            address: text(&table.address),
            port: table.port.0.into(),
            weight: Some(table.weight.map_or(1, |weight| weight.0.into())),
            tags: table.tags,
            meta: table.meta,
        });
        let checks = table.check.0.into_iter().filter_map(|table| self.check(table)).collect();
        let service = Service { row, checks };

        let sample = service.row(&uuid::Uuid::nil().to_string(), "");
        let (namespace, id) = (sample.namespace.clone(), sample.id.clone());
        let mut problems = Problems::default();
        message!(RegisterInstancesRequest { instances: vec![sample] }).check(&mut problems);
        for (field, cause) in problems.into_listed() {
            let (key, value) = match field.split_once('.').map(|(_, name)| name) {
                Some("ServiceName") => ("name", Some(&table.name)),
                Some("Namespace") => ("namespace", table.namespace.as_ref()),
                Some("Address") => ("address", table.address.as_ref()),
                // One that was made from the name and the address has only their faults.
                Some("ID") if service.row.id.is_empty() => continue,
                Some("ID") => ("id", table.id.as_ref()),
                _ => ("the service", None),
            };
            self.refuse(
                value.map_or(start, |value| value.span().start),
                format_args!("{key}: {cause}"),
            );
        }
        if let Some(first) = self.define(Unique::Instance { namespace, id }, start) {
            let name = Quoted(table.name.get_ref());
            self.refuse(
                start,
                format_args!(
                    "service {name} repeats the one at {first}; give it another port or id"
                ),
            );
        }
        service
    }
}
