//! The way to other regions, and what a secondary's server knows of its primary beside the state.
//!
//! Nothing here changes the state. `pipeline::regions` does that, and lists the invariants.

mod lag;
mod link;
mod primary;
mod remote_tokens;

pub(crate) use lag::LagMonitor;
pub(crate) use link::{Link, Links, Reached, error_of};
pub(crate) use primary::{Primary, blame_own_token};
pub(crate) use remote_tokens::RemoteTokens;
