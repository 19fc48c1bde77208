//! What the leader adds to a write, and what it keeps out of the log.

use prost::Message;
use sha2::{Digest, Sha256};

use crate::log::{
    self, AuthContext, Command, GeneratedFields, IdempotencyKey, RestoreStep, Write, write,
};

/// What the leader knows about a write, beside the request itself.
#[derive(Default)]
pub struct Origin<'a> {
    pub credential: &'a str,
    pub request_id: &'a str,
    pub clock_ms: u64,
    pub unix_micros: u64,
    pub datacenter: &'a str,
    /// `None` if access control is off.
    pub auth_context: Option<AuthContext>,
    /// The command will get only a dry run, so no work need go into it.
    pub is_denied: bool,
}

impl Write {
    /// Returns the command, and the secret of a node or a token, which must stay out of the log.
    pub fn into_command(
        mut self,
        origin: &Origin,
        new_uuid: impl Fn() -> String,
    ) -> (Command, String) {
        let is_retryable = !origin.request_id.is_empty() && !self.is_heartbeat();
        let idempotency_key = is_retryable.then(|| self.idempotency_key(origin));
        let Generated { fields: generated, secret } = match &mut self.request {
            Some(request) => request.generate(&Generator { origin, new_uuid: &new_uuid }),
            None => Generated::NOTHING,
        };
        let command = Command {
            clock_ms: origin.clock_ms,
            unix_ms: origin.unix_micros / 1000,
            credential_hash: hash(origin.credential),
            idempotency_key,
            generated,
            auth_context: origin.auth_context.clone(),
            action: Some(log::command::Action::Write(self)),
        };
        (command, secret)
    }

    fn idempotency_key(&self, origin: &Origin) -> IdempotencyKey {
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
        IdempotencyKey { key: key[..16].to_vec(), fingerprint }
    }
}

/// The leader's source of what a deterministic `apply` cannot make.
pub(crate) struct Generator<'a> {
    pub(crate) origin: &'a Origin<'a>,
    new_uuid: &'a dyn Fn() -> String,
}

impl Generator<'_> {
    pub(crate) fn uuid(&self) -> String {
        (self.new_uuid)()
    }

    /// Takes the secret out of `given`, or makes one if that is empty. Returns the fields that
    /// hold a new id and the secret's hash, and the secret.
    pub(crate) fn id_and_secret(&self, given: &mut String) -> (GeneratedFields, String) {
        let secret_is_generated = given.is_empty();
        let secret = if secret_is_generated { self.uuid() } else { std::mem::take(given) };
        let fields = GeneratedFields {
            secret_hash: hash(&secret),
            secret_is_generated,
            id: self.uuid(),
            ..GeneratedFields::default()
        };
        (fields, secret)
    }
}

/// What the leader has made for one write.
pub(crate) struct Generated {
    /// These go into the log, beside the request.
    pub(crate) fields: Option<GeneratedFields>,
    /// This goes into the response alone. It is empty if the response shows no secret.
    pub(crate) secret: String,
}

impl Generated {
    pub(crate) const NOTHING: Self = Self { fields: None, secret: String::new() };

    pub(crate) fn fields(fields: GeneratedFields) -> Self {
        Self { fields: Some(fields), secret: String::new() }
    }
}

/// The hash that the state keeps of a secret. It is empty for an empty secret.
pub(crate) fn hash(secret: &str) -> Vec<u8> {
    if secret.is_empty() { Vec::new() } else { Sha256::digest(secret).to_vec() }
}
