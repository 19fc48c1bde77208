//! A write, on the leader.

use std::time::Instant;

use bytes::Bytes;
use muster_fsm::Origin;
use muster_fsm::log::{Command, Outcome, Write, outcome};
use muster_proto::Version;
use muster_proto::check::Problems;
use muster_proto::v1::Reason;
use muster_raft::{Host, Profile, WriteError};
use prost::Message;

use super::Pipeline;
use super::errand::errand::Task;
use super::errand::{Errand, Reply};
use super::write::failure;
use crate::backup::unix_time;
use crate::config::Labels;
use crate::intake::by_weight;

impl Host for Pipeline {
    /// Never forwards again, so a request makes one hop at most.
    async fn forwarded(&self, request: Bytes) -> Bytes {
        let _in_progress = self.writes.token();
        let outcome = by_weight(request.len(), async {
            match Errand::decode(request) {
                _ if !self.replica.view().is_leader() => None,
                Ok(errand) => self.lead(errand).await,
                Err(_) => Some(unknown_to_this_release()),
            }
        })
        .await;
        Reply { outcome }.encode_to_vec().into()
    }

    fn admit(&self, applicant: &Profile) -> Result<(), String> {
        self.check_applicant(applicant)
    }
}

fn unknown_to_this_release() -> Outcome {
    Err(Reason::VersionGate.because("the leader's release does not know this request; upgrade it"))
        .into()
}

impl Pipeline {
    /// `None` if this server turns out not to lead, and has done nothing.
    pub(super) async fn lead(&self, mut errand: Errand) -> Option<Outcome> {
        let write = match errand.task.take() {
            Some(Task::Write(write)) => write,
            // Never gated: removing a server is one way to open the gate.
            Some(Task::RemoveServer(request)) => return self.lead_removal(&request.id).await,
            Some(Task::TransferLeadership(request)) => {
                return self.lead_transfer(&request.id).await;
            }
            None => Write::default(),
        };
        let own_need = write.min_version();
        if let Some(needed) = own_need.clone().max(errand.min_version.parse::<Version>().ok())
            && let Err(refusal) = self.gate(&needed).await.ok()?
        {
            return Some(Err(refusal).into());
        }
        // Logging a write that this release does not know would stop every server.
        if own_need.is_none() {
            Some(unknown_to_this_release())
        } else {
            self.commit(write, &errand).await
        }
    }

    async fn commit(&self, write: Write, errand: &Errand) -> Option<Outcome> {
        let state = self.store.state();
        let mut problems = Problems::default();
        errand.problems.iter().for_each(|problem| problems.invalid(&problem.field, &problem.cause));
        if let Err(refusal) = write.check(problems, &state) {
            return Some(Err(refusal).into());
        }
        let origin = Origin {
            credential: &errand.credential,
            request_id: &errand.request_id,
            clock_ms: self.clock_ms(),
            unix_micros: unix_time().as_micros() as u64,
            datacenter: self.replica.profile().datacenter(),
        };
        drop(state);
        let (command, secret) = write.into_command(&origin, || uuid::Uuid::new_v4().to_string());
        let mut outcome = if command.may_renew() {
            self.renew(&command).await?
        } else {
            self.log(&command).await?
        };
        match &mut outcome.result {
            Some(outcome::Result::Node(node)) => {
                node.heartbeat_ttl_ms = self.liveness.heartbeat_ttl_ms();
                // A node that exists keeps its secret, and a generated one goes unused.
                if node.created || !command.generates_secret() {
                    node.secret = secret;
                }
            }
            Some(outcome::Result::Heard(heard)) => {
                heard.heartbeat_ttl_ms = self.liveness.heartbeat_ttl_ms()
            }
            _ => {}
        }
        Some(outcome)
    }

    pub(super) async fn log(&self, command: &Command) -> Option<Outcome> {
        let applied = self.replica.propose(command.encode_to_vec().into()).await;
        applied
            .and_then(|bytes| Outcome::decode(bytes).map_err(|_| WriteError::Unknown))
            .map_or_else(failure, Some)
    }

    pub(super) fn clock_ms(&self) -> u64 {
        self.clock.read_ms(self.replica.view().term, self.store.state().clock_ms(), Instant::now())
    }
}
