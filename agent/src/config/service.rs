//! The `[[service]]` tables.

use muster_client::Instance;
use muster_proto::check::{Check as _, Problems};
use muster_proto::v1::RegisterInstancesRequest;
use muster_proto::{Quoted, message, namespace_or_default};
use toml::Spanned;

use super::reader::{Reader, Unique};
use super::schema::ServiceTable;
use crate::service::Service;

impl Reader<'_> {
    pub(super) fn service(&mut self, table: Spanned<ServiceTable>) -> Service {
        let start = table.span().start;
        let table = table.into_inner();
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

        let sample = service.clone().on_node(&uuid::Uuid::nil().to_string()).row;
        let namespace = sample.namespace.clone();
        let id = sample.id.clone();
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
