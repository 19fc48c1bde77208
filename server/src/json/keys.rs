//! Keys and sessions, for events and the command line.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use muster_proto::v1::{KeyValue, Session, TransactResponse};

use super::answers::duration;
use super::to_json::{Json, object};

object!(KeyValue, |entry| {
    Key: &'a str = &entry.key,
    Value: Option<String> = (!entry.value.is_empty()).then(|| BASE64_STANDARD.encode(&entry.value)),
    Flags: u64 = entry.flags,
    Session: &'a str = &entry.session,
    LockIndex: u64 = entry.lock_index,
    Fence: u64 = entry.fence,
    CreateIndex: u64 = entry.create_index,
    ModifyIndex: u64 = entry.modify_index,
});

object!(Session, |session| {
    ID: &'a str = &session.id,
    Name: &'a str = &session.name,
    Node: &'a str = &session.node,
    TTL: String = duration(session.ttl_ms),
    LockDelay: String = duration(session.lock_delay_ms),
    DeletesKeys: bool = session.deletes_keys,
    Checks: &'a [String] = &session.checks,
    WaitsFor: &'a str = &session.waits_for,
    CreateIndex: u64 = session.create_index,
    ModifyIndex: u64 = session.modify_index,
});

object!(TransactResponse, |done| {
    Index: u64 = done.index,
    Results: Json<'a, Vec<KeyValue>> = Json(&done.results),
});
