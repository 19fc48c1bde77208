//! The one path that every request takes, whichever front end it came through.
//!
//! Each part is a type whose fields are all that it may touch. [`assembly`] connects them.
//!
//! A write:
//!
//! 1. [`writes`] takes it from a front end. In a secondary region, [`regions`] may send it to the primary.
//! 2. [`dispatcher`] takes it to the leader, which may be this server.
//! 3. [`leader`] receives it there, and holds it against the version [`gate`].
//! 4. [`committer`] authorizes it, checks its shape, and makes it a command.
//! 5. [`leases`] answers a renewal that changes nothing. [`command_log`] proposes every other command.
//!
//! A read:
//!
//! 1. [`reads`] takes it from a front end, and has [`freshness`] catch up with the leader.
//! 2. [`authorizer`] checks the caller, and waits for a change if the read is a blocking one.
//! 3. [`pending_answer`] builds the answer from local state.
//!
//! A request's future is as large as its largest branch, and is copied whenever it is moved. So the rare
//! branches of reads and writes are boxed.

mod applicants;
mod assembly;
mod audit;
mod authorizer;
mod backups;
mod bootstrap_reset;
mod cleanup;
mod clock;
mod command_log;
mod committer;
mod dispatcher;
mod dns;
mod events;
mod freshness;
mod gate;
mod gauges;
mod leader;
mod leases;
mod lock_delays;
mod members;
mod pending_answer;
mod reads;
mod regions;
mod scheduled_backups;
mod service_health;
mod status;
mod timeouts;
mod voters;
mod writes;

pub(crate) use applicants::{check_role, role_contradicted};
pub(crate) use assembly::{Foundation, Pipeline, assemble};
pub(crate) use authorizer::Authorizer;
pub(crate) use dns::DnsDirectory;
pub(crate) use events::StreamItem;
pub(crate) use freshness::Wait;
pub(crate) use leader::Leader;
pub(crate) use pending_answer::PendingAnswer;
pub(crate) use regions::ForSecondaries;
pub(crate) use status::may_see_status;
