//! Puts the tables of all the files together, within the limits.

use std::collections::BTreeMap;

use muster_client::{Error, Reason};

use super::host::HostConfig;
use super::reader::Reader;
use super::schema::Document;
use super::toml_file::TomlFile;
use crate::consul::Consul;
use crate::service::Service;

const MAX_SERVICES: usize = 1000;
/// Each may hold a socket, and a process often has only 1,024.
const MAX_CHECKS: usize = 900;
const MAX_CONSULS: usize = 16;
pub(super) const PROBLEMS_LISTED: usize = 20;

#[derive(Default)]
pub(crate) struct Config {
    pub(crate) services: Vec<Service>,
    pub(crate) consuls: Vec<Consul>,
    pub(crate) host: HostConfig,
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
            let document: Document = match file.parse() {
                Ok(document) => document,
                Err(error) => {
                    problems.push(error.to_string());
                    continue;
                }
            };
            let mut reader = Reader { file, problems: &mut problems, defined: &mut defined };
            for table in document.service.0.into_iter().take(MAX_SERVICES + 1) {
                config.services.push(reader.service(table));
            }
            for table in document.consul.0.into_iter().take(MAX_CONSULS + 1) {
                config.consuls.extend(reader.consul(table));
            }
            if let Some(table) = document.modules {
                reader.modules(table, &mut config.host);
            }
            if let Some(table) = document.docker {
                reader.docker(table, &mut config.host);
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
