//! The fields that a filter can name, spelled as the HTTP API shows them.

use muster_proto::v1::{Instance, Node};

use super::{Collection, Number, Row, Subject, Text};

impl Row for Instance {
    const FIELDS: &[(&str, Subject<Self>)] = &[
        ("ID", Subject::Text(Text::Field(|row| &row.id))),
        ("ServiceName", Subject::Text(Text::Field(|row| &row.service_name))),
        ("Namespace", Subject::Text(Text::Field(|row| &row.namespace))),
        ("NodeID", Subject::Text(Text::Field(|row| &row.node_id))),
        ("Datacenter", Subject::Text(Text::Field(|row| &row.datacenter))),
        ("JobID", Subject::Text(Text::Field(|row| &row.job_id))),
        ("AllocID", Subject::Text(Text::Field(|row| &row.alloc_id))),
        ("Address", Subject::Text(Text::Field(|row| &row.address))),
        ("Status", Subject::Text(Text::Field(|row| row.status().name()))),
        ("Warning", Subject::Text(Text::Field(|row| &row.warning))),
        ("Drain", Subject::Text(Text::Field(|row| boolean(row.drained)))),
        ("DrainReason", Subject::Text(Text::Field(|row| &row.drain_reason))),
        ("Port", Subject::Number(Number::Field(|row| row.port.into()))),
        ("Weight", Subject::Number(Number::Field(|row| row.weight().into()))),
        ("CreateIndex", Subject::Number(Number::Field(|row| row.create_index))),
        ("ModifyIndex", Subject::Number(Number::Field(|row| row.modify_index))),
        ("Tags", Subject::Collection(Collection::List(|row| &row.tags))),
        ("Meta", Subject::Collection(Collection::Map(|row| &row.meta))),
    ];
}

impl Row for Node {
    const FIELDS: &[(&str, Subject<Self>)] = &[
        ("ID", Subject::Text(Text::Field(|node| &node.id))),
        ("Name", Subject::Text(Text::Field(|node| &node.name))),
        ("Datacenter", Subject::Text(Text::Field(|node| &node.datacenter))),
        ("Status", Subject::Text(Text::Field(|node| node.status().name()))),
        ("Drain", Subject::Text(Text::Field(|node| boolean(node.drained)))),
        ("DrainReason", Subject::Text(Text::Field(|node| &node.drain_reason))),
        ("SchedulingEligibility", Subject::Text(Text::Field(eligibility))),
        ("Exempt", Subject::Text(Text::Field(|node| boolean(node.exempt)))),
        ("CreateIndex", Subject::Number(Number::Field(|node| node.create_index))),
        ("ModifyIndex", Subject::Number(Number::Field(|node| node.modify_index))),
        ("Attributes", Subject::Collection(Collection::Map(|node| &node.attributes))),
        ("Links", Subject::Collection(Collection::Map(|node| &node.links))),
    ];
}

pub fn boolean(value: bool) -> &'static str {
    if value { "true" } else { "false" }
}

fn eligibility(node: &Node) -> &str {
    if node.drained { "ineligible" } else { "eligible" }
}
