//! `muster module status`

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use muster_client::{Assignment, ModuleState, ModuleStatus, Reason, query};
use muster_proto::{format_duration, parse_duration};
use tokio::time::{Instant, timeout_at};

use super::assign::is_kept_stopped;
use crate::node::Names;
use crate::output::table;
use crate::remote::{ReadFlags, Remote, outlast};

/// A module may fail for this long on its way up, such as while its database starts.
const PATIENCE_WITH_FAILURE: Duration = Duration::from_secs(45);
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only this module's
    name: Option<String>,
    /// Only on the node with this id or name
    #[arg(long)]
    node: Option<String>,
    /// Wait until each runs as it is assigned. Exits with 4 after DURATION [default: 5m], or once one has
    /// failed for 45s
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "5m")]
    #[arg(value_parser = parse_duration, conflicts_with_all = ["watch", "stale"])]
    wait: Option<Duration>,
    #[command(flatten)]
    read: ReadFlags,
}

pub(super) async fn run(Args { name, node, wait, read }: Args, remote: &Remote) -> Result<()> {
    let names = Names::fetch(&remote.reader(&read)).await?;
    let query =
        query::Assignments::all().of_module(name.unwrap_or_default()).of_node(names.id(node));
    let Some(limit) = wait else {
        return remote.list(read, query, |all| listing(all, &names)).await;
    };
    let (last, failure) = wait_until_running(remote, query, limit.min(LONGEST_WAIT)).await?;
    remote.show(&last, || listing(&last, &names))?;
    failure.map_or(Ok(()), |cause| Err(Reason::Conflict.because(cause).into()))
}

fn status_of(assignment: &Assignment) -> ModuleStatus {
    let unknown = || ModuleStatus::new(ModuleState::Unknown, "the server is too old to tell", 0);
    assignment.status.clone().unwrap_or_else(unknown)
}

fn is_as_assigned(assignment: &Assignment) -> bool {
    let wanted =
        if is_kept_stopped(assignment) { ModuleState::Stopped } else { ModuleState::Running };
    status_of(assignment).state() == wanted
}

/// Since when each assignment has failed without a break, by its node and its module.
type Failures = BTreeMap<(String, String), Instant>;

fn still_failing<'a>(
    before: &Failures,
    failing: impl IntoIterator<Item = &'a Assignment>,
    now: Instant,
) -> Failures {
    let keys = failing.into_iter().map(|own| (own.node_id.clone(), own.module.clone()));
    keys.map(|key| (key.clone(), before.get(&key).copied().unwrap_or(now))).collect()
}

/// Returns the last that was seen, and why the wait has failed if it has.
async fn wait_until_running(
    remote: &Remote,
    query: query::Assignments,
    limit: Duration,
) -> Result<(Vec<Assignment>, Option<String>)> {
    let deadline = Instant::now() + limit;
    let mut watch = remote.client.watch(query);
    let mut last = watch.next().await?.value;
    let mut failing_since = BTreeMap::new();
    loop {
        if last.is_empty() {
            return Err(Reason::NotFound.because("there is no such assignment to wait for").into());
        }
        let pending: Vec<_> = last.iter().filter(|own| !is_as_assigned(own)).collect();
        if pending.is_empty() {
            return Ok((last, None));
        }
        let failing = pending.iter().filter(|own| status_of(own).state() != ModuleState::Starting);
        failing_since = still_failing(&failing_since, failing.copied(), Instant::now());
        let earliest = failing_since.values().min();
        let end = earliest.map_or(deadline, |&since| deadline.min(since + PATIENCE_WITH_FAILURE));
        match timeout_at(end, watch.next()).await {
            Ok(Ok(answer)) => last = answer.value,
            Ok(Err(error)) => outlast(error).await?,
            Err(_) => {
                let waited =
                    format_duration(if end == deadline { limit } else { PATIENCE_WITH_FAILURE });
                let cause = format!(
                    "after {waited}, {} of {} do not run as assigned",
                    pending.len(),
                    last.len()
                );
                return Ok((last, Some(cause)));
            }
        }
    }
}

fn listing(all: &[Assignment], names: &Names) -> String {
    let row = |assignment: &Assignment| {
        let status = status_of(assignment);
        let revision =
            if status.revision == 0 { String::new() } else { status.revision.to_string() };
        let state = status.state().name().into();
        [assignment.module.clone(), names.of(&assignment.node_id), revision, state, status.reason]
    };
    table(["MODULE", "NODE", "REVISION", "STATE", "REASON"], all.iter().map(row))
}

#[cfg(test)]
mod tests {
    use muster_proto::message;

    use super::*;

    #[test]
    fn overlapping_failures_of_two_modules_do_not_add_up() {
        let [a, b] = ["a", "b"].map(|name| message!(Assignment { module: name.into() }));
        let start = Instant::now();
        let [_, second, third] = [0, 1, 2].map(|seconds| start + Duration::from_secs(seconds));
        let failures = still_failing(&Failures::new(), [&a], start);
        let failures = still_failing(&failures, [&a, &b], second);
        assert_eq!(failures.values().min(), Some(&start));
        assert_eq!(still_failing(&failures, [&b], third).values().min(), Some(&second));
    }
}
