//! Makes the host what its declaration says: accounts, directories, rights on shared folders and
//! Compose files. Without `--apply` it takes the same steps, and only notes each change.
//!
//! A [`pass`] looks at the host, compares it with the declaration, and changes what differs. One runs
//! after each change of the declaration or the configuration, after a container has been removed, and
//! once a minute.
//!
//! # Invariants
//!
//! - Every change to the host goes through `Findings::change`, so nothing changes without `--apply`.
//! - The cluster is not trusted with the host. The roots and the commands come from the agent's own
//!   configuration, and a module that reaches beyond the roots or the [`allowances`] is refused.
//! - No link is followed, and a file that also has a name outside is left alone ([`tree`]).
//! - An account that exists is never changed or deleted. A module whose number belongs to someone
//!   else on this host gets no directory, right or container.
//! - Data changes its owner only in a directory that the agent has made for that very module, or
//!   whose path the operator has taken ([`directories`]).
//! - No Compose project is touched that the agent did not make ([`foreign`]).
//! - An agent that has lost its node removes nothing that it set up as that node.
//! - Rights change only in a folder that the operator has taken, and only for the users of modules
//!   and for the folder's owner. What the operator had given them returns when the grant ends.
//! - The [`ledger`] lists a user before its first right is given, and until its last is gone.
//! - A right that has ended is taken away even if the rest of the pass fails.
//!
//! # After a crash
//!
//! Each step can be repeated, and records that it is done only at its end: a directory's own owner
//! changes after its contents', and a Compose file is marked pending until its command has
//! succeeded. The first pass after a start therefore finishes whatever was begun.

mod accounts;
mod acl;
mod allowances;
mod answers;
mod bounds;
mod compose_command;
mod compose_file;
mod directories;
mod findings;
mod folders;
mod foreign;
mod grants;
mod inputs;
mod ledger;
mod module;
mod mounts;
mod pass;
mod people;
mod plan;
mod projects;
mod sources;
mod tasks;
mod tool;
mod tree;
mod volumes;

pub(crate) use projects::root_in;
pub(crate) use tasks::{Host, keep_host};
