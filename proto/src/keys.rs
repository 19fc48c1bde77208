//! What the verbs of a transaction take, and how its operations are made and its failures worded.

use std::fmt;

use prost::bytes::Bytes;

use crate::Quoted;
use crate::v1::failed_operation::Cause;
use crate::v1::{FailedOperation, KeyOperation, KeyValue, KeyVerb};

impl KeyVerb {
    /// Whether it may change anything.
    #[doc(hidden)]
    pub fn is_write(self) -> bool {
        self.takes_value()
            || matches!(self, Self::Wait | Self::Delete | Self::DeleteTree | Self::DeleteCas)
    }

    /// Whether it takes flags and a value.
    #[doc(hidden)]
    pub fn takes_value(self) -> bool {
        matches!(self, Self::Set | Self::Cas | Self::Lock | Self::Unlock)
    }

    #[doc(hidden)]
    pub fn takes_index(self) -> bool {
        matches!(self, Self::Cas | Self::CheckIndex | Self::DeleteCas)
    }

    #[doc(hidden)]
    pub fn takes_session(self) -> bool {
        matches!(self, Self::Lock | Self::Unlock | Self::Wait | Self::CheckSession)
    }

    #[doc(hidden)]
    pub fn takes_prefix(self) -> bool {
        matches!(self, Self::GetTree | Self::DeleteTree)
    }

    /// As Consul's API spells it, such as `check-index`.
    pub fn name(self) -> String {
        self.as_str_name().trim_start_matches("KEY_VERB_").to_ascii_lowercase().replace('_', "-")
    }
}

impl KeyOperation {
    /// An operation on `key`, or on a prefix. The other methods add what its verb takes.
    pub fn new(verb: KeyVerb, key: impl Into<String>) -> Self {
        Self { verb: verb.into(), key: key.into(), ..Self::default() }
    }

    #[must_use]
    pub fn with_value(self, value: impl Into<Vec<u8>>) -> Self {
        Self { value: Bytes::from(value.into()), ..self }
    }

    #[must_use]
    pub fn with_flags(self, flags: u64) -> Self {
        Self { flags, ..self }
    }

    #[must_use]
    pub fn with_index(self, index: u64) -> Self {
        Self { index, ..self }
    }

    #[must_use]
    pub fn with_session(self, id: impl Into<String>) -> Self {
        Self { session: id.into(), ..self }
    }
}

impl KeyValue {
    #[doc(hidden)]
    #[must_use]
    pub fn without_value(&self) -> Self {
        Self { value: Bytes::new(), ..self.clone() }
    }
}

impl fmt::Display for FailedOperation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = Quoted(&self.key);
        match self.cause() {
            Cause::KeyMissing => write!(f, "key {key} does not exist"),
            Cause::KeyExists => write!(f, "key {key} exists"),
            Cause::IndexDiffers => write!(f, "key {key} has another ModifyIndex"),
            // Patroni matches the beginning.
            Cause::SessionMissing => write!(f, "invalid session for key {key}: it has ended"),
            Cause::HeldByAnother => write!(f, "another session holds key {key}"),
            Cause::NotHeld => write!(f, "the session does not hold key {key}"),
            Cause::LockDelay => write!(f, "key {key} is in the lock delay of its last holder"),
            Cause::GrantedTwice => write!(f, "key {key} would be granted twice at one index"),
            Cause::Unspecified => write!(f, "the operation on key {key} failed"),
        }
    }
}
