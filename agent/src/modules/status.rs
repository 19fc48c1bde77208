//! From the state of its containers to the status of a module, and to the health of its instances.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use muster_client::ModuleState::{self, *};
use muster_client::ModuleStatus;
use muster_proto::limits::FAILURE_BYTES;
use muster_proto::one_line;

use super::services::Verdicts;
use super::{Kept, Member, Outcome};
use crate::checks::Verdict;
use crate::docker::{Container, Health, Phase};

/// A container without a healthcheck counts as started once it has run for this long.
const SETTLING: Duration = Duration::from_secs(3);
/// A container that has run for this long is out of its crash loop, and must pass its checks.
const YOUTH: Duration = Duration::from_secs(15);
const RESTARTS_OF_A_LOOP: i64 = 2;
const KEPT_STOPPED: &str = "the module's settings keep it stopped";
const NOT_STARTED: &str = "its module has not been started";
/// The state that comes first here stands for the module.
const GRAVEST_FIRST: [ModuleState; 5] = [CrashLooping, Stopped, Unhealthy, Starting, Unknown];

/// What one look at Docker has shown.
pub(super) enum Sight {
    NotAsked,
    Failed(String),
    Seen {
        containers: Vec<Container>,
        /// By module, why other modules cannot reach it.
        unreachable: BTreeMap<String, String>,
    },
}

impl Sight {
    fn container(&self, module: &Kept, member: &Member) -> Option<&Container> {
        let Self::Seen { containers, .. } = self else { return None };
        let is_it = |own: &&Container| own.module == module.declared.module && own.id == member.id;
        // While Compose replaces a container, there are two.
        containers.iter().filter(is_it).max_by_key(|own| matches!(own.phase, Phase::Running { .. }))
    }

    /// Whether a status may change with time alone.
    pub(super) fn has_young_container(&self) -> bool {
        matches!(self, Self::Seen { containers, .. } if containers.iter().any(is_young))
    }
}

fn is_young(container: &Container) -> bool {
    matches!(container.phase, Phase::Running { uptime } if uptime < YOUTH)
}

/// By module and id.
pub(super) fn removed_containers(outcome: &Outcome, sight: &Sight) -> BTreeSet<(String, String)> {
    let mut removed = BTreeSet::new();
    for module in outcome.modules.iter().filter(|_| matches!(sight, Sight::Seen { .. })) {
        let members = module.deployment.containers.iter();
        let gone = members.filter(|own| own.was_created && sight.container(module, own).is_none());
        removed.extend(gone.map(|own| (module.declared.module.clone(), own.id.clone())));
    }
    removed
}

/// Why a container's instances are critical, whatever their checks say. Where Docker has no word on the
/// container, checks decide if there are any.
pub(super) fn failure_of(
    module: &Kept,
    member: &Member,
    has_checks: bool,
    sight: &Sight,
) -> Option<String> {
    let cause = match (sight.container(module, member), sight) {
        _ if module.declared.stopped => KEPT_STOPPED,
        (Some(Container { phase: Phase::Running { .. }, health, .. }), _) => match health {
            Health::Starting => "its container has not passed its healthcheck yet",
            Health::Unhealthy => "its container fails its healthcheck",
            Health::Healthy | Health::Unchecked => return None,
        },
        (Some(_), _) => "its container is not running",
        (None, Sight::Seen { .. }) if member.was_created => "its container is not running",
        // Another program may hold the port, and pass the checks.
        (_, Sight::Seen { .. } | Sight::Failed(_)) if !module.is_started => NOT_STARTED,
        _ if has_checks => return None,
        _ if !module.is_started => NOT_STARTED,
        (None, Sight::Failed(_)) if member.was_created => "Docker does not answer",
        _ => return None,
    };
    Some(cause.into())
}

pub(super) fn of(module: &Kept, sight: &Sight, verdicts: &Verdicts) -> ModuleStatus {
    let (state, reason) = judge(module, sight, verdicts);
    ModuleStatus::new(state, one_line(reason, FAILURE_BYTES), module.started_revision())
}

fn judge(module: &Kept, sight: &Sight, verdicts: &Verdicts) -> (ModuleState, String) {
    if let Some(work) = &module.work {
        return (Starting, format!("the agent has begun to {work}"));
    }
    let members = &module.deployment.containers;
    let unreachable = match (&module.obstacle, sight) {
        (Some(obstacle), _) => return (HeldUp, obstacle.clone()),
        _ if module.declared.stopped => return (Stopped, KEPT_STOPPED.into()),
        _ if members.is_empty() => return (Running, "it has no containers".into()),
        (_, Sight::NotAsked) => return (Unknown, "the agent runs without --apply".into()),
        (_, Sight::Failed(cause)) => return (Unknown, cause.clone()),
        (_, Sight::Seen { unreachable, .. }) => unreachable.get(&module.declared.module),
    };
    let phase_of = |member| sight.container(module, member).map(|own| own.phase);
    if members.iter().all(|own| own.may_finish && phase_of(own) == Some(Phase::Exited { code: 0 }))
    {
        return (Stopped, "all of its containers have finished".into());
    }
    let troubles = members.iter().filter_map(|member| {
        let verdicts = verdicts.of(module, member).into_iter();
        let (state, cause) = trouble_of(member, sight.container(module, member), verdicts)?;
        Some((state, format!("container {:?} {cause}", member.id)))
    });
    troubles
        .chain(unreachable.map(|cause| (Unhealthy, cause.clone())))
        .min_by_key(|(state, _)| GRAVEST_FIRST.iter().position(|own| own == state))
        .unwrap_or((Running, String::new()))
}

/// `None` if the container is well. No cause holds a figure that changes, since each change is a write.
fn trouble_of(
    member: &Member,
    container: Option<&Container>,
    verdicts: impl Iterator<Item = Verdict>,
) -> Option<(ModuleState, String)> {
    let Some(container) = container else {
        return Some(match member.was_created {
            true => (Starting, "was removed, and is to be made again".into()),
            false => (Unknown, "is not in Docker; on_change has to start it with Compose".into()),
        });
    };
    let logs = format!("see `docker logs {}`", container.name);
    let is_fresh = is_young(container) || container.phase == Phase::Restarting;
    let failure = verdicts.filter(|own| matches!(own, Verdict::Unknown | Verdict::Failing(_)));
    let failure = failure.max_by_key(|own| *own != Verdict::Unknown);
    Some(match (container.phase, container.health, failure) {
        _ if is_fresh && container.restarts >= RESTARTS_OF_A_LOOP => {
            (CrashLooping, format!("keeps exiting; {logs}"))
        }
        (Phase::Exited { code: 0 }, ..) if member.may_finish => return None,
        (Phase::Exited { code }, ..) => (Stopped, format!("has exited with code {code}; {logs}")),
        (Phase::Paused, ..) => (Stopped, "is paused".into()),
        (_, Health::Unhealthy, _) if container.phase != Phase::Restarting => {
            (Unhealthy, format!("fails its healthcheck; {logs}"))
        }
        (Phase::Running { uptime }, Health::Unchecked, None) if uptime >= SETTLING => return None,
        (Phase::Running { .. }, Health::Healthy, None) => return None,
        (
            Phase::Running { .. },
            Health::Healthy | Health::Unchecked,
            Some(Verdict::Failing(cause)),
        ) if !is_fresh => (Unhealthy, format!("fails a check: {cause}")),
        _ => (Starting, "is starting".into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_runs_only_once_it_has_settled_and_passed_everything() {
        use Health::{Healthy, Unchecked};
        let up = |seconds| Phase::Running { uptime: Duration::from_secs(seconds) };
        let failing = Verdict::Failing("refused".into());
        for (phase, health, restarts, verdict, expected) in [
            (up(1), Unchecked, 0, Verdict::Passing, Starting),
            (up(4), Unchecked, 0, Verdict::Passing, Running),
            (up(1), Healthy, 0, Verdict::Passing, Running),
            (up(99), Health::Starting, 0, failing.clone(), Starting),
            (up(99), Health::Unhealthy, 0, Verdict::Passing, Unhealthy),
            (up(99), Unchecked, 0, Verdict::Unknown, Starting),
            (up(4), Unchecked, 0, failing.clone(), Starting),
            (up(99), Healthy, 0, failing.clone(), Unhealthy),
            (Phase::Restarting, Unchecked, 1, Verdict::Passing, Starting),
            (Phase::Restarting, Unchecked, 2, Verdict::Passing, CrashLooping),
            (up(4), Unchecked, 9, Verdict::Passing, CrashLooping),
            (up(99), Unchecked, 9, Verdict::Passing, Running),
            (Phase::Exited { code: 0 }, Unchecked, 0, Verdict::Passing, Stopped),
        ] {
            let container = Container { phase, health, restarts, ..Container::default() };
            let trouble = trouble_of(&Member::default(), Some(&container), [verdict].into_iter());
            assert_eq!(trouble.map_or(Running, |(state, _)| state), expected, "{container:?}");
        }
    }
}
