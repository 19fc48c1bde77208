//! Instances and their checks, as tables for people.

use muster_client::Instance;
use muster_server::doctor::causes;

use crate::node::Names;
use crate::output::{fields, table};

/// A table, and below it what is amiss with each instance.
pub(crate) fn listing(instances: &[Instance], nodes: &Names) -> String {
    let heading = ["ID", "NAMESPACE", "ADDRESS", "PORT", "STATUS", "NODE", "TAGS"];
    let reasons = fields(instances.iter().flat_map(|instance| {
        let all = causes(instance, nodes.node(&instance.node_id)).into_iter();
        all.map(|why| (&*instance.id, why))
    }));
    let gap = if reasons.is_empty() { "" } else { "\n" };
    format!("{}{gap}{reasons}", table(heading, instances.iter().map(|own| row(own, nodes))))
}

fn row(instance: &Instance, nodes: &Names) -> [String; 7] {
    let drained = if instance.drained { ",drained" } else { "" };
    let held = if instance.initializers.is_some() { ",held" } else { "" };
    let status = format!("{}{drained}{held}", instance.grade().name());
    let Instance { id, namespace, address, port, node_id, tags, .. } = instance.clone();
    [id, namespace, address, port.to_string(), status, nodes.of(&node_id), tags.join(",")]
}

/// A row for each check, and one more for each further line of its output.
pub(crate) fn checks(instances: &[Instance]) -> String {
    let mut rows = Vec::new();
    for instance in instances {
        for check in &instance.checks {
            let mut lines = check.output.lines().map(|line| line.replace('\t', " "));
            rows.push([
                instance.id.clone(),
                if check.name.is_empty() { check.id.clone() } else { check.name.clone() },
                check.kind.clone(),
                check.status().name().to_owned(),
                lines.next().unwrap_or_default(),
            ]);
            rows.extend(lines.map(|line| {
                let mut row = [" "; 5].map(String::from);
                row[4] = line;
                row
            }));
        }
    }
    table(["INSTANCE", "CHECK", "TYPE", "STATUS", "OUTPUT"], rows)
}
