//! Why an instance is out of service, or has a warning.

use muster_proto::v1::{CheckStatus, Health, HealthCheck, Instance, Node, NodeStatus};

/// Each cause, as words that can follow the instance's id. `node` may be older than `instance`, and is
/// `None` if the caller may not read it.
pub fn causes(instance: &Instance, node: Option<&Node>) -> Vec<String> {
    let drain = instance.drained.then(|| drain(&instance.drain_reason));
    let own_words =
        [(&instance.failure, CheckStatus::Critical), (&instance.warning, CheckStatus::Warning)];
    let troubles = own_words.into_iter().filter_map(|(text, status)| {
        if !text.is_empty() {
            return Some(text.clone());
        }
        let check = instance.checks.iter().find(|check| check.status() == status)?;
        Some(format!("check {:?} is {}{}", check.id, status.name(), first_line(check)))
    });
    let hold = instance.initializers.as_ref().map(ToString::to_string);
    drain.into_iter().chain(troubles).chain(hold).chain(cause_in_node(instance, node)).collect()
}

fn cause_in_node(instance: &Instance, node: Option<&Node>) -> Option<String> {
    if instance.status() != Health::Critical {
        return None;
    }
    let has_own_cause = instance.drained
        || !instance.failure.is_empty()
        || instance.has_check_that_is(CheckStatus::Critical);
    let unknown = (!has_own_cause).then(|| "is down, drained or failing a check".into());
    let trouble = node.and_then(trouble_of).or(unknown)?;
    Some(format!("its node {} {trouble}", node.map_or(&instance.node_id, |node| &node.name)))
}

/// Why none of a node's instances serves, in words that follow its name.
pub(super) fn trouble_of(node: &Node) -> Option<String> {
    if node.status() == NodeStatus::Down {
        return Some("is down".into());
    }
    if node.drained {
        return Some(drain(&node.drain_reason));
    }
    let check = node.checks.iter().find(|check| check.status() == CheckStatus::Critical)?;
    Some(format!("fails its check {:?}{}", check.id, first_line(check)))
}

fn drain(reason: &str) -> String {
    if reason.is_empty() { "is drained".into() } else { format!("is drained: {reason}") }
}

fn first_line(check: &HealthCheck) -> String {
    check.output.trim().lines().next().map(|line| format!(": {line}")).unwrap_or_default()
}
