//! The findings about pools, nodes, services, modules and what waits for an answer.

use muster_proto::v1::*;

use super::Severity::{Problem, Waiting, Warning};
use super::causes::{causes, trouble_of};
use super::servers::roughly;
use super::{Evidence, Finding, first_few, word};

/// A controller that works takes far less.
const LONG_HOLD_MS: u64 = 60_000;

pub(super) fn findings(evidence: &Evidence) -> Vec<Finding> {
    let pools = evidence.pools.iter().flatten().filter_map(pool).collect();
    let groups = [
        pools,
        nodes(evidence),
        modules(evidence),
        services(evidence),
        folders(evidence),
        held(evidence),
    ];
    groups.into_iter().flatten().collect()
}

/// At most this many. A number that lies ahead may have been adopted.
fn numbers_left(pool: &Pool) -> u32 {
    let Some(next) = pool.next else { return 0 };
    let ahead = pool
        .ranges
        .iter()
        .map(|range| range.high.saturating_add(1).saturating_sub(range.low.max(next)));
    ahead.fold(0, u32::saturating_add).min(pool.size().saturating_sub(pool.issued))
}

fn pool(pool: &Pool) -> Option<Finding> {
    let name = &pool.name;
    if pool.fenced {
        let remedy = format!(
            "Run `muster identity import` on the hosts' passwd files, and then `muster pool resume {name} \
             --next NUMBER`, as docs/recovery.md describes."
        );
        return Some(Waiting.of(
            "pool",
            format!("Pool {name} is fenced, and chooses no number."),
            remedy,
        ));
    }
    if !pool.awaited_uids.is_empty() {
        let summary = format!(
            "Pool {name} chooses no number, as a secondary region knows some that it lacks."
        );
        let remedy = "Adopt those numbers, as \"Differences\" in docs/regions.md describes.";
        return Some(Waiting.of("pool", summary, remedy));
    }
    let left = numbers_left(pool);
    let summary = format!("Pool {name} has {left} of its {} numbers left.", pool.size());
    let remedy = format!("Add a range with `muster pool extend {name} LOW-HIGH`.");
    let severity = if left == 0 { Problem } else { Warning };
    (u64::from(left) * 10 < pool.size().into()).then(|| severity.of("pool", summary, remedy))
}

fn nodes(evidence: &Evidence) -> Vec<Finding> {
    let all = || evidence.nodes.iter().flatten().map(|node| &**node);
    let failing =
        all().filter(|node| !node.drained).filter_map(|node| Some((node, trouble_of(node)?)));
    let out_of_service = |(node, trouble): (&Node, String)| {
        let name = word(&node.name);
        let remedy = match node.status() {
            NodeStatus::Down => format!(
                "Start its agent, and read that agent's log. If the host is gone for good, run `muster node delete {name}`."
            ),
            _ => {
                format!("Mend what the check looks at. `muster node show {name}` gives its output.")
            }
        };
        Problem.of("node", format!("Node {} {trouble}.", node.name), remedy).about(&[&node.id])
    };
    let drained = |node: &Node| {
        let reason =
            if node.drain_reason.is_empty() { "no reason is given" } else { &node.drain_reason };
        let remedy = format!(
            "When the work is done, run `muster node drain {} --disable`.",
            word(&node.name)
        );
        Waiting
            .of("node", format!("Node {} is drained: {reason}.", node.name), remedy)
            .about(&[&node.id])
    };
    let mut findings =
        first_few(failing, out_of_service, "nodes are down or fail a check", "node list");
    findings.extend(first_few(
        all().filter(|node| node.drained),
        drained,
        "nodes are drained",
        "node list",
    ));

    let mut hosts: Vec<Finding> = all().filter_map(host).collect();
    let failed = hosts.extract_if(.., |finding| finding.severity == Problem);
    findings.extend(first_few(failed, |finding| finding, "hosts have failed", "node list"));
    findings.extend(first_few(
        hosts.into_iter(),
        |finding| finding,
        "hosts have warnings",
        "node list",
    ));
    findings
}

/// The report of a node that is down may be long out of date.
fn host(node: &Node) -> Option<Finding> {
    let report = node.report.as_ref().filter(|_| node.status() == NodeStatus::Ready)?;
    let name = &node.name;
    let (severity, summary, advice) = if let Some(problem) = first_of(&report.problems) {
        (
            Problem,
            format!("Host {name} has failed: {problem}"),
            "Mend that, and its agent tries again.",
        )
    } else if !report.changes.is_empty() {
        (
            Warning,
            format!("Host {name} has changes that its agent may not make."),
            "Start the agent with --apply.",
        )
    } else {
        (
            Warning,
            format!("Host {name} has a warning: {}", first_of(&report.warnings)?),
            "Mend that on the host.",
        )
    };
    let remedy = format!("{advice} `muster node show {}` gives the whole report.", word(name));
    Some(severity.of("host", summary, remedy).about(&[&node.id]))
}

fn first_of(lines: &[String]) -> Option<String> {
    Some(match lines.split_first()? {
        (only, []) => only.clone(),
        (first, rest) => format!("{first} (and {} more)", rest.len()),
    })
}

fn modules(evidence: &Evidence) -> Vec<Finding> {
    use ModuleState::{CrashLooping, HeldUp, Unhealthy};
    let all =
        evidence.assignments.iter().flatten().filter_map(|own| Some((own, own.status.as_ref()?)));
    let failing =
        all.filter(|(_, status)| matches!(status.state(), HeldUp | Unhealthy | CrashLooping));
    let finding = |(Assignment { module, node_id, .. }, status): (&Assignment, &ModuleStatus)| {
        let node = evidence.node_name(node_id);
        let summary =
            format!("Module {module} is {} on {node}: {}", status.state().name(), status.reason);
        let remedy = match status.state() {
            HeldUp if waits_for_folder(evidence, module, node_id) => {
                "Take or decline its folder, which `muster folder list` shows as asked.".into()
            }
            HeldUp => format!(
                "Mend that, and the agent goes on by itself. `muster node show {}` gives the host's report.",
                word(node)
            ),
            _ => format!(
                "Read its containers' logs on that host. After a mend, apply the new manifest, or run \
                 `muster module restart {module} {}`.",
                word(node)
            ),
        };
        Problem.of("module", summary, remedy).about(&[module])
    };
    first_few(failing, finding, "assignments of modules are failing", "module assignments")
}

fn waits_for_folder(evidence: &Evidence, module: &String, node_id: &str) -> bool {
    let mut asked =
        evidence.folders.iter().flatten().filter(|own| own.state() == FolderState::Asked);
    asked.any(|folder| folder.node_id == node_id && folder.modules.contains(module))
}

fn services(evidence: &Evidence) -> Vec<Finding> {
    let finding = |ServiceSummary { namespace, name, passing, critical, .. }: &ServiceSummary| {
        let mut examples = evidence.critical_instances.iter();
        let example = examples.find(|own| own.namespace == *namespace && own.service_name == *name);
        let why = example.map(|own| {
            let node = evidence.node(&own.node_id);
            let which = node.map_or(own.id.clone(), |node| format!("On {}", node.name));
            format!(" {which}: {}", causes(own, node).join("; "))
        });
        let (place, flag) = match &**namespace {
            "default" => Default::default(),
            other => (format!(" in namespace {other}"), format!(" --namespace {other}")),
        };
        let all = passing.saturating_add(*critical);
        let summary = format!(
            "Service {name}{place} has {passing} of {all} instances passing.{}",
            why.unwrap_or_default()
        );
        let remedy = format!(
            "Mend that on its host. `muster service show {}{flag} --health critical` gives the cause for every instance.",
            word(name)
        );
        let severity = if *passing == 0 { Problem } else { Warning };
        severity.of("service", summary, remedy).about(&[namespace, name])
    };
    let listing = "service list --namespace '*' --health critical";
    let down = first_few(
        evidence.failing_services(true),
        finding,
        "services have no passing instance",
        listing,
    );
    let degraded = first_few(
        evidence.failing_services(false),
        finding,
        "services have critical instances",
        listing,
    );
    down.into_iter().chain(degraded).collect()
}

fn folders(evidence: &Evidence) -> Vec<Finding> {
    let asked =
        evidence.folders.iter().flatten().filter(|folder| folder.state() == FolderState::Asked);
    let finding = |Folder { node_id, path, .. }: &Folder| {
        let node = evidence.node_name(node_id);
        let summary = format!("A module on {node} asks for the folder {path}.");
        let place = format!("{} {}", word(node), word(path));
        let remedy =
            format!("Run `muster folder take {place}`, or `muster folder decline {place}`.");
        Waiting.of("folder", summary, remedy).about(&[node_id])
    };
    first_few(asked, finding, "folders wait for an answer", "folder list")
}

fn held(evidence: &Evidence) -> Vec<Finding> {
    let now_ms = evidence.status.as_ref().map_or(0, |status| status.time_ms);
    let age_ms = |held: &Held| now_ms.saturating_sub(held.create_time_ms);
    let all = evidence.held.iter().flatten().filter_map(|object| object.held.as_ref());
    let stuck = all
        .filter_map(|held| Some((held, held.initializers.as_ref()?)))
        .filter(|(held, list)| !list.failure.is_empty() || age_ms(held) >= LONG_HOLD_MS);
    let finding = |(held, list): (&Held, &Initializers)| {
        let (kind, after_failure) = match held.kind() {
            ObjectKind::Module => ("Module", "Mend the cause, and apply a new revision."),
            _ => (
                "Instance",
                "Mend the cause, and delete the instance so that it can be registered again.",
            ),
        };
        if !list.failure.is_empty() {
            return Waiting.of("held", format!("{kind} {} {list}", held.id), after_failure);
        }
        let summary =
            format!("{kind} {} {list}. It was made {} ago.", held.id, roughly(age_ms(held)));
        let remedy = "Start that initializer's controller, or end its turn with `muster initializer complete`.";
        Waiting.of("held", summary, remedy)
    };
    first_few(stuck, finding, "objects are held", "initializer held")
}
