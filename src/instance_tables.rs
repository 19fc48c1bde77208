//! Instances and their checks, as tables for people.

use muster_client::{CheckStatus, Health, Instance, Node, NodeStatus};

use crate::node::Names;
use crate::output::{fields, table};

/// A table, and below it what is amiss with each instance.
pub(crate) fn listing(instances: &[Instance], nodes: &Names) -> String {
    let heading = ["ID", "NAMESPACE", "ADDRESS", "PORT", "STATUS", "NODE", "TAGS"];
    let causes = fields(instances.iter().flat_map(|instance| {
        let all = own_causes(instance).chain(cause_in_node(instance, nodes));
        all.map(|why| (&*instance.id, why))
    }));
    let gap = if causes.is_empty() { "" } else { "\n" };
    format!("{}{gap}{causes}", table(heading, instances.iter().map(|own| row(own, nodes))))
}

fn row(instance: &Instance, nodes: &Names) -> [String; 7] {
    let drained = if instance.drained { ",drained" } else { "" };
    let held = if instance.initializers.is_some() { ",held" } else { "" };
    let status = format!("{}{drained}{held}", instance.grade().name());
    let Instance { id, namespace, address, port, node_id, tags, .. } = instance.clone();
    [id, namespace, address, port.to_string(), status, nodes.of(&node_id), tags.join(",")]
}

/// `nodes` may be older than `instance`, or lack a node that the caller may not read.
fn cause_in_node(instance: &Instance, nodes: &Names) -> Option<String> {
    if instance.status() != Health::Critical {
        return None;
    }
    let has_own_cause = instance.drained
        || !instance.failure.is_empty()
        || instance.has_check_that_is(CheckStatus::Critical);
    let trouble = nodes.node(&instance.node_id).and_then(trouble_of);
    let trouble =
        trouble.or((!has_own_cause).then(|| "is down, drained or failing a check".into()))?;
    Some(format!("its node {} {trouble}", nodes.of(&instance.node_id)))
}

fn trouble_of(node: &Node) -> Option<String> {
    if node.status() == NodeStatus::Down {
        return Some("is down".into());
    }
    if node.drained {
        return Some(drain(&node.drain_reason));
    }
    let check = node.checks.iter().find(|check| check.status() == CheckStatus::Critical)?;
    Some(format!("fails its check {:?}", check.id))
}

fn drain(reason: &str) -> String {
    if reason.is_empty() { "is drained".into() } else { format!("is drained: {reason}") }
}

fn own_causes(instance: &Instance) -> impl Iterator<Item = String> {
    let drain = instance.drained.then(|| drain(&instance.drain_reason));
    let own_words =
        [(&instance.failure, CheckStatus::Critical), (&instance.warning, CheckStatus::Warning)];
    let troubles = own_words.into_iter().filter_map(|(text, status)| {
        if !text.is_empty() {
            return Some(text.clone());
        }
        let check = instance.checks.iter().find(|check| check.status() == status)?;
        Some(format!("check {:?} is {}", check.id, status.name()))
    });
    let hold = instance.initializers.as_ref().map(ToString::to_string);
    drain.into_iter().chain(troubles).chain(hold)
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
