//! The bodies of answers.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_proto::format_duration;
use muster_proto::v1::*;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

/// A value's form in the HTTP API.
pub trait ToJson {
    fn to_json(&self) -> impl Serialize;
}

impl<T: ToJson> ToJson for Vec<T> {
    fn to_json(&self) -> impl Serialize {
        self.iter().map(ToJson::to_json).collect::<Vec<_>>()
    }
}

impl ToJson for Value {
    fn to_json(&self) -> impl Serialize {
        self
    }
}

/// Implements [`ToJson`] as an object with these keys, in this order, without building a tree.
macro_rules! object {
    ($type:ty, |$row:ident| { $($(#[$how:meta])* $key:ident: $field_type:ty = $value:expr,)* }) => {
        impl ToJson for $type {
            fn to_json(&self) -> impl Serialize {
                #[derive(Serialize)]
                #[allow(non_snake_case)]
                struct Object<'a> {
                    $($(#[$how])* $key: $field_type,)*
                }
                let $row = self;
                Object { $($key: $value,)* }
            }
        }
    };
}

pub(super) use object;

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
    #[serde(skip_serializing_if = "<[HealthCheck]>::is_empty", serialize_with = "each")]
    Checks: &'a [HealthCheck] = &row.checks,
    #[serde(skip_serializing_if = "Option::is_none")]
    Initializers: Option<Value> = row.initializers.as_ref().map(super::initializers::list),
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

fn each<S: Serializer>(items: &[impl ToJson], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(items.iter().map(ToJson::to_json))
}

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
    #[serde(skip_serializing_if = "<[HealthCheck]>::is_empty", serialize_with = "each")]
    Checks: &'a [HealthCheck] = &node.checks,
    Attributes: &'a Map = &node.attributes,
    Links: &'a Map = &node.links,
    Contract: u32 = node.contract,
    ToolRunner: &'a str = &node.tool_runner,
    Accounts: &'a BTreeMap<String, u32> = &node.accounts,
    Report: Value = json!(node.report.as_ref().map(ToJson::to_json)),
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

object!(Pool, |pool| {
    Name: &'a str = &pool.name,
    Prefix: &'a str = &pool.prefix,
    Ranges: Vec<Value> = pool.ranges.iter().map(|r| json!({"Low": r.low, "High": r.high})).collect(),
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

impl ToJson for ImportIdentitiesResponse {
    fn to_json(&self) -> impl Serialize {
        json!({
            "Applied": self.applied,
            "Adopted": self.adopted.to_json(),
            "Known": self.known,
            "Ignored": self.ignored,
            "Conflicts": self.conflicts,
            "SafeNext": self.safe_next,
            "Strays": self.strays,
            "FencedPools": self.fenced_pools,
        })
    }
}

impl ToJson for ClusterStatus {
    fn to_json(&self) -> impl Serialize {
        json!({
            "ClusterID": self.cluster_id,
            "Region": self.region,
            "ClusterVersion": self.cluster_version,
            "Term": self.term,
            "Index": self.index,
            "AnsweredBy": self.answered_by,
            "Obstacle": self.obstacle,
            "AwaitingRestore": self.awaiting_restore,
            "LogEntries": self.log_entries,
            "HeartbeatTTL": duration(self.heartbeat_ttl_ms),
            "FailureTolerance": self.failure_tolerance,
            "SilentNodesHeld": self.silent_nodes_held,
            "HoldLeft": duration(self.hold_left_ms),
            "Servers": self.servers.to_json(),
            "Regions": self.regions.to_json(),
        })
    }
}

impl ToJson for HeartbeatResponse {
    fn to_json(&self) -> impl Serialize {
        json!({"HeartbeatTTL": duration(self.heartbeat_ttl_ms), "Index": self.index})
    }
}

impl ToJson for WriteResponse {
    fn to_json(&self) -> impl Serialize {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct Written {
            index: u64,
        }
        Written { index: self.index }
    }
}

impl ToJson for EnsureIdentityResponse {
    fn to_json(&self) -> impl Serialize {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct Ensured<T> {
            #[serde(flatten)]
            identity: T,
            created: bool,
        }
        Ensured { identity: self.identity.as_ref().map(ToJson::to_json), created: self.created }
    }
}

impl ToJson for PutPoolResponse {
    fn to_json(&self) -> impl Serialize {
        self.pool.as_ref().map(ToJson::to_json)
    }
}

/// The list of services, which Nomad groups by namespace.
pub struct ByNamespace(pub Vec<ServiceSummary>);

impl ToJson for ByNamespace {
    fn to_json(&self) -> impl Serialize {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct Group<'a, T> {
            namespace: Option<&'a String>,
            services: Vec<T>,
        }
        let groups = self.0.chunk_by(|a, b| a.namespace == b.namespace).map(|group| Group {
            namespace: group.first().map(|first| &first.namespace),
            services: group.iter().map(ToJson::to_json).collect(),
        });
        groups.collect::<Vec<_>>()
    }
}
