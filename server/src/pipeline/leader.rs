//! A write, on the leader.

use bytes::Bytes;
use muster_fsm::Origin;
use muster_fsm::log::{Outcome, Write, outcome};
use muster_proto::Version;
use muster_proto::check::Problems;
use muster_proto::v1::Reason;
use muster_raft::{Host, Profile, WriteError};
use prost::Message;

use super::Pipeline;
use super::errand::errand::Task;
use super::errand::{Errand, Reply};
use super::write::failure;
use crate::config::Labels;

impl Host for Pipeline {
    /// Never forwards again, so a request makes one hop at most.
    async fn forwarded(&self, request: Bytes) -> Bytes {
        let _in_progress = self.writes.token();
        let outcome = match Errand::decode(request) {
            _ if !self.replica.view().is_leader() => None,
            Ok(errand) => self.lead(errand).await,
            Err(_) => Some(unknown_to_this_release()),
        };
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
        let task = errand.task.take();
        let own_need = match &task {
            Some(Task::Write(write)) => write.min_version(),
            None => None,
        };
        if let Some(needed) = own_need.clone().max(errand.min_version.parse::<Version>().ok())
            && let Err(refusal) = self.gate(&needed).await.ok()?
        {
            return Some(Err(refusal).into());
        }
        match task {
            Some(Task::Write(write)) if own_need.is_some() => self.commit(write, &errand).await,
            // Logging it would stop every server.
            Some(Task::Write(_)) | None => Some(unknown_to_this_release()),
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
            clock_ms: self.clock.now_ms(state.clock_ms()),
            datacenter: self.replica.profile().datacenter(),
        };
        drop(state);
        let (command, secret) = write.into_command(&origin, || uuid::Uuid::new_v4().to_string());
        let applied = self.replica.propose(command.encode_to_vec().into()).await;
        match applied.and_then(|bytes| Outcome::decode(bytes).map_err(|_| WriteError::Unknown)) {
            Ok(mut outcome) => {
                // A node that exists keeps its secret, and a generated one goes unused.
                if let Some(outcome::Result::Node(node)) = &mut outcome.result
                    && (node.created || !command.generates_secret())
                {
                    node.secret = secret;
                }
                Some(outcome)
            }
            Err(error) => failure(error),
        }
    }
}
