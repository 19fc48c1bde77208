//! What the leader adds to a write, and what it keeps out of the log.

use muster_proto::check::Problems;
use muster_proto::limits::POLICY_BYTES;
use muster_proto::module::{Manifest, Settings, to_text};
use muster_proto::v1::*;
use prost::Message;
use sha2::{Digest, Sha256};

use crate::access;
use crate::log::{self, Command, RestoreStep, Stamp, Ticket, Warrant, Write, write};

/// What the leader knows about a write, beside the request itself.
#[derive(Default)]
pub struct Origin<'a> {
    pub credential: &'a str,
    pub request_id: &'a str,
    pub clock_ms: u64,
    pub unix_micros: u64,
    pub datacenter: &'a str,
    /// `None` if access control is off.
    pub warrant: Option<Warrant>,
    /// Its command will only be rehearsed, so no work need go into it.
    pub is_denied: bool,
}

impl Write {
    /// Returns the command, and the secret of a node or a token, which must stay out of the log.
    pub fn into_command(
        mut self,
        origin: &Origin,
        new_uuid: impl Fn() -> String,
    ) -> (Command, String) {
        // Each heartbeat speaks of the present, so no earlier outcome may answer it.
        let ticket =
            (!origin.request_id.is_empty() && !self.is_heartbeat()).then(|| self.ticket(origin));
        let mut secret = String::new();
        let stamp =
            self.request.as_mut().and_then(|request| request.stamp(origin, new_uuid, &mut secret));
        let command = Command {
            clock_ms: origin.clock_ms,
            unix_ms: origin.unix_micros / 1000,
            credential_hash: hash(origin.credential),
            ticket,
            stamp,
            warrant: origin.warrant.clone(),
            action: Some(log::command::Action::Write(self)),
        };
        (command, secret)
    }

    fn ticket(&self, origin: &Origin) -> Ticket {
        let caller = Sha256::digest(origin.credential);
        let key = Sha256::new().chain_update(caller).chain_update(origin.request_id).finalize();
        let digest = match &self.request {
            // A retry uploads the same backup as a new attempt.
            Some(write::Request::Restore(RestoreStep { end: Some(end), .. })) => {
                Sha256::digest(&end.digest)
            }
            _ => Sha256::digest(self.encode_to_vec()),
        };
        let fingerprint = digest.iter().take(8).fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        Ticket { key: key[..16].to_vec(), fingerprint }
    }
}

impl write::Request {
    /// Puts the request into the form that is logged. A secret that the answer is to show moves to `shown`.
    fn stamp(
        &mut self,
        origin: &Origin,
        new_uuid: impl Fn() -> String,
        shown: &mut String,
    ) -> Option<Stamp> {
        let without_secret = |given: &mut String, shown: &mut String| {
            let secret_is_generated = given.is_empty();
            *shown = if secret_is_generated { new_uuid() } else { std::mem::take(given) };
            Stamp {
                secret_hash: hash(shown),
                secret_is_generated,
                id: new_uuid(),
                ..Stamp::default()
            }
        };
        let checked = &mut Problems::default();
        match self {
            Self::RegisterNode(node) => {
                let datacenter = origin.datacenter.to_owned();
                return Some(Stamp { datacenter, ..without_secret(&mut node.secret, shown) });
            }
            Self::PutToken(update) if !update.accessor_id.is_empty() => {
                return Some(without_secret(&mut update.secret, &mut String::new()));
            }
            Self::Bootstrap(BootstrapRequest { secret })
            | Self::PutToken(PutTokenRequest { secret, .. }) => {
                return Some(without_secret(secret, shown));
            }
            Self::PutRole(_) => return Some(Stamp { id: new_uuid(), ..Stamp::default() }),
            Self::Restore(RestoreStep { end: Some(end), .. }) => {
                end.unix_micros = origin.unix_micros
            }
            _ if origin.is_denied => {}
            Self::PutPolicy(policy) if policy.rules.len() <= POLICY_BYTES => {
                let rules = access::compile(&policy.rules).unwrap_or_default();
                return Some(Stamp { rules, ..Stamp::default() });
            }
            Self::PutModule(PutModuleRequest { name, manifest, .. }) => {
                *manifest = to_text(&Manifest::read(manifest, name, checked))
            }
            Self::AssignModule(AssignModuleRequest { settings: Some(settings), .. }) => {
                *settings = to_text(&Settings::read(settings, checked))
            }
            _ => {}
        }
        None
    }
}

/// Empty for no secret.
pub(crate) fn hash(secret: &str) -> Vec<u8> {
    if secret.is_empty() { Vec::new() } else { Sha256::digest(secret).to_vec() }
}
