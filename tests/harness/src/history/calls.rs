//! The calls that a history holds, and how each is made.

use muster_client::{Client, Error, Reason, Registration, query};
use rand::RngExt;

use super::keys;

const REGISTERS_AT_ONCE: u64 = 4;

/// A register is a service of one instance, and its value is in that instance's metadata.
/// Or it is kept in [`keys`].
#[derive(Debug, Clone, PartialEq)]
pub enum Ask {
    Put {
        register: u64,
        value: u32,
    },
    Delete {
        register: u64,
    },
    Get {
        register: u64,
    },
    /// Puts `value` if the register still has `expected`, which it got at `index`. Only keys can.
    Swap {
        register: u64,
        expected: u32,
        index: u64,
        value: u32,
    },
    Ensure {
        name: String,
    },
    /// Saves a backup, which holds every register.
    Save,
    /// Restores the backup that was saved last.
    Restore,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    Done,
    /// A delete found nothing, or a swap did not find what it expected.
    Missing,
    Read {
        value: Option<u32>,
        index: u64,
    },
    Number {
        uid: u32,
        created: bool,
    },
    NotApplied,
    Unknown,
}

#[derive(Debug, Clone)]
pub struct Call {
    /// Microseconds into the run.
    pub began: i64,
    pub ended: i64,
    pub ask: Ask,
    pub outcome: Outcome,
}

/// The name of a register's service, and the id of its instance.
pub fn register_name(register: u64) -> String {
    format!("r{register}")
}

impl Outcome {
    /// Returns `None` for an error that no fault explains.
    pub fn of_failure(error: &Error) -> Option<Self> {
        match error.reason() {
            Reason::NotApplied | Reason::OverLimit => Some(Self::NotApplied),
            Reason::OutcomeUnknown => Some(Self::Unknown),
            _ => None,
        }
    }
}

impl Ask {
    /// Chooses the call with this `number`, which no other call of the run may have.
    ///
    /// The registers are replaced after `calls_per_generation`, which keeps each one's history short
    /// enough to check.
    pub fn random(number: u32, calls_per_generation: u32, random: &mut impl RngExt) -> Self {
        let generation = u64::from(number / calls_per_generation);
        let register = generation * REGISTERS_AT_ONCE + random.random_range(0..REGISTERS_AT_ONCE);
        match random.random_range(0..100) {
            0..29 => Self::Put { register, value: number },
            29..39 => Self::Delete { register },
            39..86 => Self::Get { register },
            86..90 => Self::Ensure { name: format!("shared-{register}") },
            _ => Self::Ensure { name: format!("own-{number}") },
        }
    }

    /// The one register that the call concerns, if there is one.
    pub fn register(&self) -> Option<u64> {
        match *self {
            Self::Put { register, .. }
            | Self::Swap { register, .. }
            | Self::Delete { register }
            | Self::Get { register } => Some(register),
            Self::Ensure { .. } | Self::Save | Self::Restore => None,
        }
    }

    pub(super) async fn perform(&self, client: &Client) -> Result<Outcome, Error> {
        let result = match self.register().filter(|register| *register >= keys::FIRST_REGISTER) {
            Some(register) => keys::send(self, register, client).await.or_else(|error| {
                (error.reason() == Reason::VersionGate).then_some(Outcome::NotApplied).ok_or(error)
            }),
            None => self.send(client).await,
        };
        match result {
            Err(error)
                if matches!((self, error.reason()), (Self::Delete { .. }, Reason::NotFound)) =>
            {
                Ok(Outcome::Missing)
            }
            result => result.or_else(|error| Outcome::of_failure(&error).ok_or(error)),
        }
    }

    async fn send(&self, client: &Client) -> Result<Outcome, Error> {
        match *self {
            Self::Put { register, value } => {
                let name = register_name(register);
                let row = Registration::new(&name, &name).meta("value", value.to_string());
                client.register([row]).await.map(|_| Outcome::Done)
            }
            Self::Delete { register } => {
                client.deregister("", &register_name(register)).await.map(|_| Outcome::Done)
            }
            Self::Get { register } => {
                let answer = client.read(query::Service::named(register_name(register))).await?;
                let row = answer.value.instances.first();
                let value = row.map(|row| row.meta["value"].parse().unwrap());
                Ok(Outcome::Read { value, index: answer.index })
            }
            Self::Ensure { ref name } => {
                let ensured = client.ensure_identity(&**name).await?;
                Ok(Outcome::Number { uid: ensured.identity.uid, created: ensured.created })
            }
            Self::Swap { .. } => panic!("{self:?} needs a key"),
            Self::Save | Self::Restore => panic!("{self:?} needs a file, so its caller records it"),
        }
    }
}
