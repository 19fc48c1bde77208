//! The bodies of answers.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_proto::format_duration;
use muster_proto::v1::*;
use schemars::JsonSchema;
use serde::Serialize;

use super::access::time_text;
use super::to_json::{Json, ToJson, object};

type Map = BTreeMap<String, String>;

/// Empty for none.
pub(super) fn duration(ms: u64) -> String {
    if ms == 0 { String::new() } else { format_duration(Duration::from_millis(ms)) }
}

object!(Instance, |row| {
    ID: &'a str = &row.id,
    ServiceName: &'a str = &row.service_name,
    Namespace: &'a str = &row.namespace,
    NodeID: &'a str = &row.node_id,
    Datacenter: &'a str = &row.datacenter,
    JobID: &'a str = &row.job_id,
    AllocID: &'a str = &row.alloc_id,
    Tags: &'a [String] = &row.tags,
    Address: &'a str = &row.address,
    Port: u32 = row.port,
    Meta: &'a Map = &row.meta,
    Weight: u32 = row.weight(),
    TTL: String = duration(row.ttl_ms),
    Status: &'a str = row.status().name(),
    Failure: &'a str = &row.failure,
    #[serde(skip_serializing_if = "str::is_empty")]
    Warning: &'a str = &row.warning,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    Drain: bool = row.drained,
    #[serde(skip_serializing_if = "str::is_empty")]
    DrainReason: &'a str = &row.drain_reason,
    #[serde(skip_serializing_if = "Json::is_empty")]
    Checks: Json<'a, Vec<HealthCheck>> = Json(&row.checks),
    #[serde(skip_serializing_if = "Option::is_none")]
    Initializers: Option<Json<'a, Initializers>> = row.initializers.as_ref().map(Json),
    CreateIndex: u64 = row.create_index,
    ModifyIndex: u64 = row.modify_index,
});

object!(HealthCheck, |check| {
    ID: &'a str = &check.id,
    Name: &'a str = &check.name,
    Type: &'a str = &check.kind,
    Status: &'a str = check.status().name(),
    Output: &'a str = &check.output,
    Notes: &'a str = &check.notes,
});

object!(ServiceSummary, |service| {
    ServiceName: &'a str = &service.name,
    Tags: &'a [String] = &service.tags,
});

object!(Namespace, |namespace| {
    Name: &'a str = &namespace.name,
    Description: &'a str = &namespace.description,
    Meta: &'a Map = &namespace.meta,
    CreateIndex: u64 = namespace.create_index,
    ModifyIndex: u64 = namespace.modify_index,
});

object!(Node, |node| {
    ID: &'a str = &node.id,
    Name: &'a str = &node.name,
    Datacenter: &'a str = &node.datacenter,
    Status: &'a str = node.status().name(),
    Drain: bool = node.drained,
    DrainReason: &'a str = &node.drain_reason,
    SchedulingEligibility: &'a str = if node.drained { "ineligible" } else { "eligible" },
    Session: &'a str = &node.session,
    Exempt: bool = node.exempt,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    External: bool = node.is_external,
    #[serde(skip_serializing_if = "Json::is_empty")]
    Checks: Json<'a, Vec<HealthCheck>> = Json(&node.checks),
    Attributes: &'a Map = &node.attributes,
    Links: &'a Map = &node.links,
    Contract: u32 = node.contract,
    ToolRunner: &'a str = &node.tool_runner,
    Accounts: &'a BTreeMap<String, u32> = &node.accounts,
    Report: Json<'a, Option<HostReport>> = Json(&node.report),
    // `nomad node status ID` crashes without these two.
    NodeResources: Map = Map::new(),
    ReservedResources: Map = Map::new(),
    CreateIndex: u64 = node.create_index,
    ModifyIndex: u64 = node.modify_index,
});

object!(RegisterNodeResponse, |node| {
    ID: &'a str = &node.id,
    SecretID: &'a str = &node.secret,
    HeartbeatTTL: String = duration(node.heartbeat_ttl_ms),
    Index: u64 = node.index,
});

object!(Identity, |identity| {
    Name: &'a str = &identity.name,
    Pool: &'a str = &identity.pool,
    UID: u32 = identity.uid,
    GID: u32 = identity.uid,
    Account: &'a str = &identity.account,
    Retired: bool = identity.retired,
    CreateIndex: u64 = identity.create_index,
    ModifyIndex: u64 = identity.modify_index,
});

object!(Range, |range| {
    Low: u32 = range.low,
    High: u32 = range.high,
});

object!(Pool, |pool| {
    Name: &'a str = &pool.name,
    Prefix: &'a str = &pool.prefix,
    Ranges: Json<'a, Vec<Range>> = Json(&pool.ranges),
    Size: u32 = pool.size(),
    Issued: u32 = pool.issued,
    Next: Option<u32> = pool.next,
    Fenced: bool = pool.fenced,
    Floor: u32 = pool.floor,
    #[serde(skip_serializing_if = "<[u32]>::is_empty")]
    AwaitedUIDs: &'a [u32] = &pool.awaited_uids,
    CreateIndex: u64 = pool.create_index,
    ModifyIndex: u64 = pool.modify_index,
});

object!(Server, |server| {
    ID: &'a str = &server.id,
    Name: &'a str = &server.name,
    Address: &'a str = &server.rpc_address,
    Datacenter: &'a str = &server.datacenter,
    Version: &'a str = &server.version,
    Voter: bool = server.voter,
    Leader: bool = server.leader,
    Lag: Option<u64> = server.lag,
    Diverged: bool = server.diverged,
    Healthy: bool = server.is_healthy(),
    Problem: &'a str = &server.problem,
    ClockAheadMillis: i64 = server.clock_ahead_ms,
    CertificateExpiry: Option<String> = time_text(server.certificate_expiry_ms),
    AuthorityExpiry: Option<String> = time_text(server.authority_expiry_ms),
    LastBackup: Option<String> = time_text(server.last_backup_ms),
    BackupInterval: String = duration(server.backup_interval_ms),
    BackupError: &'a str = &server.backup_error,
    DNSProblem: &'a str = &server.dns_problem,
});

object!(RegionStatus, |region| {
    Name: &'a str = &region.name,
    PrimaryRegion: &'a str = &region.primary_region,
    Lag: Option<String> = region.lag_ms.map(|ms| format_duration(Duration::from_millis(ms))),
    LastError: &'a str = &region.last_error,
});

object!(RestoreBackupResponse, |restored| {
    Index: u64 = restored.index,
    FencedPools: &'a [String] = &restored.fenced_pools,
});

object!(ImportIdentitiesResponse, |report| {
    Applied: bool = report.applied,
    Adopted: Json<'a, Vec<Identity>> = Json(&report.adopted),
    Known: u32 = report.known,
    Ignored: u32 = report.ignored,
    Conflicts: &'a [String] = &report.conflicts,
    SafeNext: &'a BTreeMap<String, u32> = &report.safe_next,
    Strays: &'a [String] = &report.strays,
    FencedPools: &'a [String] = &report.fenced_pools,
});

object!(ClusterStatus, |status| {
    ClusterID: &'a str = &status.cluster_id,
    Region: &'a str = &status.region,
    ClusterVersion: &'a str = &status.cluster_version,
    Term: u64 = status.term,
    Index: u64 = status.index,
    Time: Option<String> = time_text(status.time_ms),
    AnsweredBy: &'a str = &status.answered_by,
    Obstacle: &'a str = &status.obstacle,
    AwaitingRestore: bool = status.awaiting_restore,
    LogEntries: u64 = status.log_entries,
    HeartbeatTTL: String = duration(status.heartbeat_ttl_ms),
    FailureTolerance: Option<u32> = status.failure_tolerance,
    SilentNodesHeld: u64 = status.silent_nodes_held,
    HoldLeft: String = duration(status.hold_left_ms),
    Servers: Json<'a, Vec<Server>> = Json(&status.servers),
    Regions: Json<'a, Vec<RegionStatus>> = Json(&status.regions),
});

object!(HeartbeatResponse, |beat| {
    HeartbeatTTL: String = duration(beat.heartbeat_ttl_ms),
    Index: u64 = beat.index,
});

object!(WriteResponse, |written| {
    Index: u64 = written.index,
});

object!(EnsureIdentityResponse, |ensured| {
    #[serde(flatten)]
    Identity: Option<Json<'a, Identity>> = ensured.identity.as_ref().map(Json),
    Created: bool = ensured.created,
});

impl ToJson for PutPoolResponse {
    fn to_json(&self) -> impl Serialize + JsonSchema {
        self.pool.to_json()
    }
}

/// The list of services, which Nomad groups by namespace.
pub struct ByNamespace(pub Vec<ServiceSummary>);

impl ToJson for ByNamespace {
    fn to_json(&self) -> impl Serialize + JsonSchema {
        #[derive(Serialize, JsonSchema)]
        #[serde(rename_all = "PascalCase")]
        struct ServicesOfNamespace<'a, T> {
            namespace: Option<&'a String>,
            services: Vec<T>,
        }
        let groups =
            self.0.chunk_by(|a, b| a.namespace == b.namespace).map(|group| ServicesOfNamespace {
                namespace: group.first().map(|first| &first.namespace),
                services: group.iter().map(ToJson::to_json).collect(),
            });
        groups.collect::<Vec<_>>()
    }
}
