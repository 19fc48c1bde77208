//! The `[[service.check]]` tables.

use muster_proto::Quoted;
use muster_proto::module::{ServiceCheck, check_label};
use toml::Spanned;

use super::reader::{Reader, Unique};
use super::schema::{CheckTable, Number, Period};
use crate::checks::{Check, Files};
use crate::service::{Judge, NamedCheck};

impl Reader<'_> {
    pub(super) fn check(&mut self, table: Spanned<CheckTable>) -> Option<NamedCheck> {
        let start = table.span().start;
        let table = table.into_inner();
        for (key, value) in [("id", &table.id), ("name", &table.name)] {
            if let Some(value) = value {
                self.validate(key, value, |text| check_label(text))?;
            }
        }
        if let Some(id) = &table.id
            && let Some(first) = self.define(Unique::Check(id.get_ref().clone()), start)
        {
            let id = Quoted(id.get_ref());
            self.refuse(start, format_args!("the check at {first} has the id {id} too"));
        }
        let given = table.definition();
        let authorities = match &table.ca_file {
            Some(path) if given.mismatch().is_none() => Some(self.contents("ca_file", path)?),
            _ => None,
        };
        let directory = self.directory();
        let files = Files { authorities: authorities.as_deref(), directory: Some(&directory) };
        match Check::new(&given, &files) {
            Ok(check) => Some(NamedCheck::new(&given, Judge::Agent(check))),
            Err(mistake) => {
                self.refuse(table.offset_of(mistake.key).unwrap_or(start), mistake);
                None
            }
        }
    }
}

impl CheckTable {
    fn definition(&self) -> ServiceCheck {
        let text = |value: &Option<Spanned<String>>| Some(value.as_ref()?.get_ref().clone());
        let period = |value: &Option<Spanned<Period>>| Some(value.as_ref()?.get_ref().0.clone());
        let codes = |value: &Option<Spanned<Vec<Number>>>| {
            Some(value.as_ref()?.get_ref().iter().map(|code| code.0).collect())
        };
        ServiceCheck {
            id: text(&self.id),
            name: text(&self.name),
            tcp: text(&self.tcp),
            http: text(&self.http),
            grpc: text(&self.grpc),
            ttl: period(&self.ttl),
            command: self.command.as_ref().map(|words| words.get_ref().0.clone()),
            interval: period(&self.interval),
            timeout: period(&self.timeout),
            failures: self.failures.map(|threshold| threshold.0),
            successes: self.successes.map(|threshold| threshold.0),
            method: text(&self.method),
            headers: self.headers.clone(),
            body: self.body.clone(),
            passing_statuses: codes(&self.passing_statuses),
            warning_statuses: codes(&self.warning_statuses),
            follow_redirects: self.follow_redirects,
            tls: self.tls,
            ca_file: self.ca_file.as_ref().map(|path| path.get_ref().display().to_string()),
            tls_skip_verify: self.tls_skip_verify,
            tls_server_name: text(&self.tls_server_name),
        }
    }

    fn offset_of(&self, key: &str) -> Option<usize> {
        fn start<T>(value: &Option<Spanned<T>>) -> Option<usize> {
            Some(value.as_ref()?.span().start)
        }
        match key {
            "tcp" => start(&self.tcp),
            "http" => start(&self.http),
            "grpc" => start(&self.grpc),
            "command" => start(&self.command),
            "ttl" => start(&self.ttl),
            "interval" => start(&self.interval),
            "timeout" => start(&self.timeout),
            "method" => start(&self.method),
            "passing_statuses" => start(&self.passing_statuses),
            "warning_statuses" => start(&self.warning_statuses),
            "ca_file" => start(&self.ca_file),
            "tls_server_name" => start(&self.tls_server_name),
            _ => None,
        }
    }
}
