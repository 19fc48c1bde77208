//! The fields that a filter can name. They are those of each answer.

use muster_filter::{Collection, Number, Row, Subject, Text, boolean};

use crate::listing::{CatalogRow, HealthRow};
use crate::views::{CheckView, NodeView, ServiceView};

macro_rules! fields {
    ($row:ty, |$it:ident| { $($name:literal: $kind:ident $value:expr,)* }) => {
        impl Row for $row {
            const FIELDS: &[(&str, Subject<Self>)] = &[$(($name, fields!(@$kind |$it| $value)),)*];
        }
    };
    (@text |$it:ident| $value:expr) => { Subject::Text(Text::Field(|$it| &$value)) };
    (@empty |$it:ident| $value:expr) => { Subject::Text(Text::Field(|_| "")) };
    (@word |$it:ident| $value:expr) => { Subject::Text(Text::Field(|$it| $value)) };
    (@flag |$it:ident| $value:expr) => { Subject::Text(Text::Field(|$it| boolean($value))) };
    (@number |$it:ident| $value:expr) => { Subject::Number(Number::Field(|$it| $value.into())) };
    (@list |$it:ident| $value:expr) => { Subject::Collection(Collection::List(|$it| &$value)) };
    (@map |$it:ident| $value:expr) => { Subject::Collection(Collection::Map(|$it| &$value)) };
    (@each |$it:ident| $value:expr) => { Subject::Each(|$it| $value.collect()) };
}

fields!(NodeView, |node| {
    "ID": text node.id,
    "Node": text node.node,
    "Address": text node.address,
    "Datacenter": text node.datacenter,
    "Meta": map node.meta,
});

fields!(ServiceView, |service| {
    "ID": text service.id,
    "Service": text service.service,
    "Kind": empty (),
    "Address": text service.address,
    "Port": number service.port,
    "Tags": list service.tags,
    "Meta": map service.meta,
    "Weights.Passing": number service.weights.passing,
    "Weights.Warning": number service.weights.warning,
    "EnableTagOverride": flag service.enable_tag_override,
});

fields!(CheckView, |check| {
    "Node": text check.node,
    "CheckID": text check.id,
    "Name": text check.name,
    "Status": word check.status,
    "Notes": text check.notes,
    "Output": text check.output,
    "Type": text check.kind,
    "ServiceID": text check.service_id,
    "ServiceName": text check.service_name,
    "ServiceTags": list check.service_tags,
});

fields!(CatalogRow, |row| {
    "ID": text row.0.host.view.id,
    "Node": text row.0.host.view.node,
    "Address": text row.0.address,
    "Datacenter": text row.0.datacenter,
    "NodeMeta": map row.0.host.view.meta,
    "ServiceID": text row.0.service.id,
    "ServiceName": text row.0.service.service,
    "ServiceKind": empty (),
    "ServiceAddress": text row.0.service.address,
    "ServicePort": number row.0.service.port,
    "ServiceTags": list row.0.service.tags,
    "ServiceMeta": map row.0.service.meta,
    "ServiceWeights.Passing": number row.0.service.weights.passing,
    "ServiceWeights.Warning": number row.0.service.weights.warning,
    "ServiceEnableTagOverride": flag row.0.service.enable_tag_override,
});

fields!(HealthRow, |row| {
    "Node.ID": text row.0.host.view.id,
    "Node.Node": text row.0.host.view.node,
    "Node.Address": text row.0.address,
    "Node.Datacenter": text row.0.datacenter,
    "Node.Meta": map row.0.host.view.meta,
    "Service.ID": text row.0.service.id,
    "Service.Service": text row.0.service.service,
    "Service.Kind": empty (),
    "Service.Address": text row.0.service.address,
    "Service.Port": number row.0.service.port,
    "Service.Tags": list row.0.service.tags,
    "Service.Meta": map row.0.service.meta,
    "Service.Weights.Passing": number row.0.service.weights.passing,
    "Service.Weights.Warning": number row.0.service.weights.warning,
    "Service.EnableTagOverride": flag row.0.service.enable_tag_override,
    "Checks.Node": each row.0.all_checks().map(|check| &*check.node),
    "Checks.CheckID": each row.0.all_checks().map(|check| &*check.id),
    "Checks.Name": each row.0.all_checks().map(|check| &*check.name),
    "Checks.Status": each row.0.all_checks().map(|check| check.status),
    "Checks.Notes": each row.0.all_checks().map(|check| &*check.notes),
    "Checks.Output": each row.0.all_checks().map(|check| &*check.output),
    "Checks.Type": each row.0.all_checks().map(|check| &*check.kind),
    "Checks.ServiceID": each row.0.all_checks().map(|check| &*check.service_id),
    "Checks.ServiceName": each row.0.all_checks().map(|check| &*check.service_name),
});
