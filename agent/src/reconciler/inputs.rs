use std::sync::Arc;

use muster_client::{Declaration, Identity, Pool};

use super::answers::Answers;
use crate::config::HostConfig;

/// All that one pass goes by, fixed when the pass begins.
pub(super) struct Inputs {
    /// The index at which the declaration last changed.
    pub(super) index: u64,
    pub(super) declaration: Declaration,
    /// These are at least as new as the declaration.
    pub(super) answers: Answers,
    pub(super) config: Arc<HostConfig>,
    pub(super) identities: Vec<Identity>,
    /// This is empty while the pools are not known.
    pub(super) pools: Vec<Pool>,
}
