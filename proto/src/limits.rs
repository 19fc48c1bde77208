//! The bounds on what a request may hold. `docs/limits.md` lists them for users.

use std::time::Duration;

pub const BODY_BYTES: usize = 4 << 20;
pub const INSTANCES_PER_REQUEST: usize = 10_000;
/// Of one instance, node or namespace, encoded.
pub(crate) const ROW_BYTES: usize = 64 << 10;
pub const ID_BYTES: usize = 512;
/// Of a check's id, which may be made from its instance's.
pub const CHECK_ID_BYTES: usize = ID_BYTES + 64;
pub const NAME_BYTES: usize = 128;
pub const DESCRIPTION_BYTES: usize = 256;
pub const IDEMPOTENCY_KEY_BYTES: usize = 256;
pub const RANGES_PER_POOL: usize = 64;
pub const POOLS: usize = 256;
/// Distinct ones; the same line from many hosts counts once.
pub(crate) const ACCOUNTS_PER_IMPORT: usize = 20_000;
pub const BACKUP_BYTES: u64 = 4 << 30;

pub const FILTER_BYTES: usize = 8 << 10;
pub const FILTER_DEPTH: usize = 32;
pub const FILTER_PATTERNS: usize = 16;

/// An error lists this many problems, then counts the rest.
pub const PROBLEMS_LISTED: usize = 1000;

pub const FAILURE_BYTES: usize = 1024;
/// Of one instance.
pub const CHECKS: usize = 32;
/// Of a check's output, and of its notes.
pub const OUTPUT_BYTES: usize = 1024;
pub const TOPICS_PER_STREAM: usize = 64;
/// Of an instance, of a session, and of a node's heartbeats.
pub const TTL: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(24 * 3600);

pub const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// The least time for which a write's outcome answers a retry. A client must give up sooner.
pub const OUTCOME_RETENTION: Duration = Duration::from_secs(60);

pub const POLICY_BYTES: usize = 64 << 10;
pub const POLICIES: usize = 4096;
pub const ROLES: usize = 4096;
/// Of each list in a token, a role, a policy or an initializer.
pub(crate) const LINKS: usize = 32;

/// Of a manifest, or of an assignment's settings.
pub(crate) const DOCUMENT_BYTES: usize = 64 << 10;
/// Of each list in a manifest, and of all its volumes and placeholders together.
pub(crate) const DOCUMENT_ITEMS: usize = 256;
/// Of a module's name, and of an id in it.
pub(crate) const MODULE_NAME_BYTES: usize = 63;
pub(crate) const PATH_BYTES: usize = 1024;
/// Of one manifest.
pub(crate) const SERVICES_PER_MODULE: usize = 64;
/// Of the interval and the timeout of a check.
pub const CHECK_PERIOD: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(3600);
pub const CHECK_TTL: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(365 * 24 * 3600);
pub const MODULES: usize = 4096;
/// Of one module, beside the older ones that are assigned.
pub const REVISIONS_KEPT: u64 = 32;
pub const MODULES_PER_NODE: usize = 512;
/// That were taken or declined.
pub const FOLDERS_PER_NODE: usize = 4096;
pub const HOST_ACCOUNTS: usize = 1024;
/// Of each list in a node's report.
pub const REPORT_LINES: usize = 32;
/// In a host's report.
pub const ASKED_FOLDERS: usize = 16;

pub const INITIALIZERS: usize = 256;
/// Of the held instances that the answer to one write names.
pub const HELD_LISTED: usize = 100;

/// The numbers that one report of a secondary region names, and that one pool waits for.
pub const AWAITED_NUMBERS: usize = 256;

pub const KEY_BYTES: usize = 1024;
pub const VALUE_BYTES: usize = 512 << 10;
pub const KEYS: usize = 250_000;
/// Of all the keys and values of a region.
pub const ALL_KEYS_BYTES: usize = 128 << 20;
pub const OPERATIONS_PER_TRANSACTION: usize = 128;
/// Of the keys and values that one transaction reads.
pub const RESULT_BYTES: usize = 2 << 20;
pub const SESSIONS: usize = 100_000;
pub const SESSIONS_PER_NODE: usize = 4096;
pub const LOCKS_PER_SESSION: usize = 1024;
pub const LONGEST_LOCK_DELAY: Duration = Duration::from_secs(60);
