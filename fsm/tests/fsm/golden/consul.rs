//! The commands of the script about Consul's catalog.

use muster_fsm::log::{CatalogDeregister, CatalogRegister, PlacedCheck};
use muster_proto::message;
use muster_proto::v1::{ConsulFields, Instance};

use super::{Args, check_that_is};

impl Args {
    /// `service` is both a name and an id. `check` belongs to the service `of`, or else to the node.
    pub(super) fn catalog_registration(&self) -> CatalogRegister {
        let service = |name: &String| {
            message!(Instance {
                id: name.clone(),
                service_name: name.clone(),
                port: self.number("port").unwrap_or(0),
                consul: Some(message!(ConsulFields { service_id: name.clone() })),
            })
        };
        let check = |status: &String| PlacedCheck {
            service_id: self.text("of"),
            check: Some(check_that_is(status)),
        };
        CatalogRegister {
            node: self.word(0),
            node_id: self.text("id"),
            address: self.text("address"),
            skips_node_update: !self.named.contains_key("address"),
            service: self.named.get("service").map(service),
            checks: self.named.get("check").map(check).into_iter().collect(),
            ..Default::default()
        }
    }

    pub(super) fn catalog_deregistration(&self) -> CatalogDeregister {
        CatalogDeregister {
            node: self.word(0),
            service_id: self.text("service"),
            check_id: self.text("check"),
        }
    }
}
