//! The leader's watch over the members: it logs changes of their health, and removes dead ones.
//!
//! A cluster's *size* is the number of its voters when all were last healthy. An even number survives
//! no more failures than the odd number below it, so its last voter counts as a replacement that
//! came early. The size is never below the leader's `--bootstrap-expect`.
//!
//! # Invariants
//!
//! - A member is dead only once it has not answered this leader for the whole configured time.
//! - A dead voter is removed only while there are more voters than the size, and every voter is
//!   either healthy or dead.
//!
//! # After an election
//!
//! The new leader starts every member's time afresh, and takes the size from the voters that it finds.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use super::changes::remove_member;
use super::health::{MemberHealth, Survey, survey};
use crate::Replica;

const INTERVAL: Duration = Duration::from_secs(1);

/// What the leader remembers from one survey to the next.
struct Tenure {
    term: u64,
    size: Size,
    failure_tolerance: Option<u32>,
}

pub(crate) async fn run(replica: &Replica) -> Infallible {
    let mut tenure: Option<Tenure> = None;
    let leading_term =
        || Some(replica.view()).filter(|view| view.is_leader()).map(|view| view.term);
    loop {
        sleep(INTERVAL).await;
        let term = leading_term();
        if tenure.take_if(|tenure| Some(tenure.term) != term).is_some() {
            replica.health_records.clear();
        }
        let Some(term) = term else { continue };
        let survey = survey(replica).await;
        if leading_term() != Some(term) {
            continue;
        }
        let least = replica.config.bootstrap_expect.unwrap_or(1) as usize;
        let tenure = tenure.get_or_insert_with(|| Tenure {
            term,
            size: Size::of(&survey, least),
            failure_tolerance: None,
        });
        if survey.voters().all(MemberHealth::is_healthy) {
            tenure.size = Size::of(&survey, least);
        }
        log_changes(replica, &survey, tenure);
        if let Some(limit) = replica.config.remove_dead_servers_after
            && let Some(dead) = tenure.size.removable(&survey, limit)
            && remove_member(replica, dead.member.id).await.is_ok()
        {
            tracing::warn!(server = dead.member.profile.name, "removed a server that stayed dead");
        }
    }
}

fn log_changes(replica: &Replica, survey: &Survey, tenure: &mut Tenure) {
    for health in replica.health_records.note(survey) {
        let server = &health.member.profile.name;
        match health.problem {
            Some(problem) => tracing::warn!(server, "a server is unhealthy: it {problem}"),
            None => tracing::info!(server, "a server is healthy again"),
        }
    }
    let failure_tolerance = survey.failure_tolerance();
    if tenure.failure_tolerance.replace(failure_tolerance) == Some(failure_tolerance) {
        return;
    }
    if failure_tolerance == 0 && survey.voters().count() > 1 {
        tracing::warn!(failure_tolerance, "the cluster survives no further failure of a server");
    } else {
        tracing::info!(failure_tolerance, "the cluster's failure tolerance has changed");
    }
}

/// How many voters the cluster is meant to have.
#[derive(Clone, Copy)]
struct Size(usize);

impl Size {
    fn of(survey: &Survey, least: usize) -> Self {
        let odd = survey.voters().count().saturating_sub(1) | 1;
        Self(odd.max(least))
    }

    /// A member that has been silent for `limit`, and that the cluster can do without.
    fn removable(self, survey: &Survey, limit: Duration) -> Option<&MemberHealth> {
        let is_dead =
            |health: &MemberHealth| health.status.is_none() && health.last_contact >= limit;
        let has_replacement = survey.voters().count() > self.0
            && survey.voters().all(|voter| voter.is_healthy() || is_dead(voter));
        let mut dead = survey.members.iter().filter(|health| is_dead(health));
        dead.find(|health| has_replacement || !health.member.voter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Member, MemberStatus, Profile, ServerId};

    const LIMIT: Duration = Duration::from_secs(60);

    /// A letter for each member: `h` is healthy, `s` is briefly silent, `d` is dead, and `l` is a dead learner.
    fn survey_of(letters: &str) -> Survey {
        let health = |(id, letter)| MemberHealth {
            member: Member { id: ServerId(id), profile: Profile::default(), voter: letter != 'l' },
            status: (letter == 'h').then(MemberStatus::default),
            notice: Default::default(),
            problem: (letter != 'h').then_some("does not answer"),
            stable_for: Duration::ZERO,
            last_contact: if matches!(letter, 'd' | 'l') { LIMIT } else { LIMIT / 2 },
        };
        Survey { members: (0..).zip(letters.chars()).map(health).collect() }
    }

    #[test]
    fn a_dead_voter_goes_only_when_another_has_taken_its_place() {
        for (before, expected, now, is_removed) in [
            ("hhh", 3, "hhd", false),
            ("hhh", 3, "hhsh", false),
            ("hhh", 3, "hhdh", true),
            ("hhh", 3, "hhdhs", false),
            ("hhh", 3, "hhhl", true),
            ("hhhh", 3, "hhdh", true),
            ("hhhh", 4, "hhdh", false),
            ("hhhhh", 3, "hhhhd", false),
            ("hhhhh", 3, "hhhdd", false),
            ("hhhhh", 3, "hhhddh", true),
            ("hhhhh", 3, "hhhdh", false),
        ] {
            let size = Size::of(&survey_of(before), expected);
            assert_eq!(
                size.removable(&survey_of(now), LIMIT).is_some(),
                is_removed,
                "{before} {now}"
            );
        }
    }

    #[test]
    fn the_tolerance_counts_healthy_voters_beyond_a_majority() {
        let tolerances = ["h", "hhh", "hhs", "hss", "hhhh", "hhhhh", "hhhhs", "hhhl"];
        let tolerances = tolerances.map(|letters| survey_of(letters).failure_tolerance());
        assert_eq!(tolerances, [0, 1, 0, 0, 1, 2, 1, 1]);
    }
}
