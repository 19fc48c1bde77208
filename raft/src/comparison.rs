//! Servers compare their state, so that a bug or a bad memory cell cannot go on answering unseen.
//!
//! Now and then the leader names a position in the log. Each member freezes its state as it passes
//! that position, and hashes it while newer entries are applied. Nothing is logged, so no write
//! waits, and a server of a release that knows no digest simply abstains.
//!
//! A digest that a majority of the voters share is the cluster's. A member with another is told
//! that it has diverged. It still stores entries and votes, since its log is sound, but it serves
//! nothing, proposes nothing, sends no snapshot and gives up any leadership. That survives a
//! restart, and ends only when a later comparison finds it equal.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use futures::future::join_all;
use metrics::Label;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use crate::peer::Lane;
use crate::peer::wire::{DigestRequest, DigestResponse, VerdictRequest};
use crate::view::deposed;
use crate::{Member, Replica};

/// A new leader compares this soon, and so does one whose last attempt reached no verdict.
const FIRST_WAIT: Duration = Duration::from_secs(5);

/// The leader watches the rate of entries for this long, to name a position that none has passed.
const RATE_WINDOW: Duration = Duration::from_millis(100);
const POSITION_TIMEOUT: Duration = Duration::from_secs(2);
/// A member that lags by more than this, or hashes for longer, is left out.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// Checks take no more than one part in this many of a core, however large the state.
pub(crate) const REST_TO_WORK: u32 = 100;

struct Answer {
    member: Member,
    response: DigestResponse,
}

/// On the leader, compares the members at every interval.
pub(crate) async fn keep_comparing(replica: &Replica) -> Infallible {
    let mut views = replica.watch_view();
    loop {
        if views.wait_for(|view| view.is_leader()).await.is_err() {
            return pending().await;
        }
        tokio::select! {
            never = compare_as_leader(replica) => match never {},
            () = deposed(&views, replica.view().me) => {}
        }
    }
}

async fn compare_as_leader(replica: &Replica) -> Infallible {
    let interval = replica.config.check_interval;
    let mut wait = FIRST_WAIT.min(interval);
    loop {
        sleep(wait).await;
        let answers = gather(replica).await;
        let slowest = answers.iter().map(|answer| answer.response.micros).max().unwrap_or(0);
        let rest = Duration::from_micros(slowest).saturating_mul(REST_TO_WORK);
        let has_verdict = give_verdicts(replica, &answers).await;
        wait = rest.max(if has_verdict { interval } else { FIRST_WAIT.min(interval) });
    }
}

/// Returns the answers of the members that hashed their state at one position.
async fn gather(replica: &Replica) -> Vec<Answer> {
    let before = replica.applied_entries();
    sleep(RATE_WINDOW).await;
    let applied = replica.applied_entries();
    let entries = applied + 2 * applied.saturating_sub(before);
    let view = replica.view();
    let ask = async |member: &Member| {
        let response = timeout(ANSWER_TIMEOUT, ask_for_digest(replica, member, entries)).await;
        Some(Answer { member: member.clone(), response: response.ok()?.ok()? })
    };
    // Once the leader has applied that many entries, every member will in time.
    let never_reached = async {
        sleep(POSITION_TIMEOUT).await;
        if replica.applied_entries() >= entries {
            pending::<()>().await;
        }
    };
    tokio::select! {
        answers = join_all(view.members.iter().map(ask)) => answers.into_iter().flatten().collect(),
        () = never_reached => Vec::new(),
    }
}

/// Tells each member whose verdict has changed. Returns whether a majority agreed.
async fn give_verdicts(replica: &Replica, answers: &[Answer]) -> bool {
    let view = replica.view();
    let voters = view.members.iter().filter(|member| member.voter).count();
    let votes = answers.iter().filter(|answer| answer.member.voter);
    let digests: Vec<&[u8]> = votes.map(|answer| &answer.response.digest[..]).collect();
    let agreed = majority_of(&digests, voters);
    let all_equal = answers.is_sorted_by(|a, b| a.response.digest == b.response.digest);
    let outcome = match (agreed, all_equal) {
        (Some(_), true) if answers.len() < view.members.len() => "some_absent",
        (Some(_), true) => "equal",
        (Some(_), false) => "minority_differs",
        (None, false) => "no_majority",
        (None, true) => "too_few_answers",
    };
    replica
        .config
        .metrics
        .counter("muster_state_comparisons_total", &[Label::new("outcome", outcome)])
        .increment(1);
    let Some(agreed) = agreed else {
        if !all_equal {
            tracing::error!("the servers' states differ, and no majority shares one");
        }
        return false;
    };
    for Answer { member, response } in answers {
        let has_diverged = response.digest != agreed;
        if has_diverged != response.has_diverged {
            tracing::warn!(server = member.profile.name, has_diverged, "compared the states");
            // A verdict that does not arrive is sent again after the next comparison.
            let _ = timeout(POSITION_TIMEOUT, send_verdict(replica, member, has_diverged)).await;
        }
    }
    true
}

/// The digest that more than half of all the `voters` gave, if there is one.
fn majority_of<'a>(digests: &[&'a [u8]], voters: usize) -> Option<&'a [u8]> {
    let count = |digest: &[u8]| digests.iter().filter(|other| **other == digest).count();
    digests.iter().copied().find(|digest| count(digest) > voters / 2)
}

async fn ask_for_digest(
    replica: &Replica,
    member: &Member,
    entries: u64,
) -> Result<DigestResponse, Status> {
    if member.id.0 == replica.identity.id {
        return digest_at(replica, entries).await;
    }
    let (mut client, to) =
        replica.links.server(member.id.0, &member.profile.address, Lane::Control)?;
    Ok(client.digest(DigestRequest { to: Some(to), entries }).await?.into_inner())
}

async fn send_verdict(
    replica: &Replica,
    member: &Member,
    has_diverged: bool,
) -> Result<(), Status> {
    if member.id.0 == replica.identity.id {
        return take_verdict(replica, has_diverged).await;
    }
    let (mut client, to) =
        replica.links.server(member.id.0, &member.profile.address, Lane::Control)?;
    client.verdict(VerdictRequest { to: Some(to), has_diverged }).await.map(drop)
}

/// Hashes this server's state as it is once exactly `entries` are applied.
pub(crate) async fn digest_at(replica: &Replica, entries: u64) -> Result<DigestResponse, Status> {
    let missed = || Status::aborted("this server is not at that position");
    let frozen = async {
        let asking = replica.raft.with_state_machine(move |applier| {
            Box::pin(std::future::ready(applier.digester_at(entries)))
        });
        let receiver = asking.await.map_err(|_| missed())?;
        receiver.await.map_err(|_| missed())
    };
    let digester = timeout(ANSWER_TIMEOUT, frozen).await.map_err(|_| missed())??;
    let began = Instant::now();
    let digest = replica.snapshots.dir.workers().run(digester).await?;
    let micros = began.elapsed().as_micros() as u64;
    Ok(DigestResponse { digest: digest.into(), has_diverged: replica.has_diverged(), micros })
}

pub(crate) async fn take_verdict(replica: &Replica, has_diverged: bool) -> Result<(), Status> {
    if has_diverged {
        tracing::error!("{}", crate::DIVERGED);
    } else {
        tracing::info!("this server's state equals the majority's again");
    }
    Ok(replica
        .snapshots
        .run_or_stop(move |snapshots| snapshots.dir.set_diverged(has_diverged))
        .await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_majority_is_counted_among_all_voters_and_not_among_those_that_answer() {
        let [a, b]: [&[u8]; 2] = [b"a", b"b"];
        assert_eq!(majority_of(&[b, a, a], 3), Some(a));
        assert_eq!(majority_of(&[a, b], 3), None);
        assert_eq!(majority_of(&[a, a, b], 5), None);
        assert_eq!(majority_of(&[a, a, b, b], 4), None);
    }
}
