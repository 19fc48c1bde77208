//! The commands of the scripts about keys and sessions.

use muster_fsm::log::{Command, Expiry, Write};
use muster_fsm::{GetKey, ListKeys, ListSessions};
use muster_proto::message;
use muster_proto::v1::*;

use super::{Args, Runner};

impl Args {
    pub(super) fn key_write(&self, verb: &str) -> Option<Write> {
        Some(match verb {
            "txn" => TransactRequest {
                operations: self.words.iter().map(|word| operation(word)).collect(),
            }
            .into(),
            "create_session" => {
                let session = message!(Session {
                    node: self.text("node"),
                    checks: self.text("checks").split_whitespace().map(Into::into).collect(),
                    ttl_ms: self.number("ttl").unwrap_or(0).into(),
                    lock_delay_ms: self.number("delay").unwrap_or(0).into(),
                    deletes_keys: self.named.contains_key("deletes"),
                    delays_every_loss: self.named.contains_key("cautious"),
                });
                CreateSessionRequest { session: Some(session) }.into()
            }
            "renew" => RenewSessionRequest { id: self.word(0), key: self.text("of") }.into(),
            "destroy" => DestroySessionRequest {
                id: self.word(0),
                skips_lock_delay: self.named.contains_key("at_once"),
            }
            .into(),
            _ => return None,
        })
    }
}

/// The verb and the key, and then any of `=VALUE`, `@INDEX` and a session.
fn operation(text: &str) -> KeyOperation {
    let mut words = text.split(' ');
    let verb = format!("KEY_VERB_{}", words.next().unwrap().to_uppercase().replace('-', "_"));
    let plain =
        KeyOperation::new(KeyVerb::from_str_name(&verb).unwrap(), words.next().unwrap_or(""));
    words.fold(plain, |operation, word| match word.split_at(1) {
        ("=", value) => operation.with_value(value),
        ("@", index) => operation.with_index(index.parse().unwrap()),
        _ => operation.with_session(word),
    })
}

pub(super) fn show_entry(entry: &KeyValue) -> String {
    let KeyValue { key, value, session, lock_index, fence, create_index, modify_index, .. } = entry;
    let lock =
        if session.is_empty() { String::new() } else { format!(" held={session} fence={fence}") };
    format!(
        "{key}={} grants={lock_index}{lock} @{create_index},{modify_index}",
        value.escape_ascii()
    )
}

pub(super) fn show_session(session: &Session) -> String {
    format!("{} node={:?} waits_for={:?}", session.id, session.node, session.waits_for)
}

pub(super) fn show_transacted(response: &TransactResponse) -> String {
    let failures = response.failures.iter().map(|own| format!("{} failed: {own}", own.position));
    let lines = response.results.iter().map(show_entry).chain(failures);
    format!(
        "index={}{}",
        response.index,
        lines.map(|line| format!("\n  {line}")).collect::<String>()
    )
}

impl Runner {
    pub(super) fn key_command(&mut self, name: &str, args: &Args) -> Option<String> {
        let first = args.words.first().cloned().unwrap_or_default();
        Some(match name {
            "key" => {
                self.read(GetKey { key: first }, |found| found.iter().map(show_entry).collect())
            }
            "keys" => self.read(ListKeys { prefix: first, omits_values: false }, |all| {
                all.iter().map(show_entry).collect()
            }),
            "sessions" => self
                .read(ListSessions { node: first }, |all| all.iter().map(show_session).collect()),
            "delays" => format!(
                "{:?}",
                self.state.lock_delays().map(|own| (&own.key, own.ms)).collect::<Vec<_>>()
            ),
            "pass_delays" | "expire_sessions" => {
                let delays = self.state.lock_delays().filter(|_| name == "pass_delays").cloned();
                let expiry = Expiry {
                    passed_delays: delays.collect(),
                    silent_sessions: args.words.clone(),
                    ..Default::default()
                };
                let applied = crate::apply(
                    &mut self.state,
                    &prost::Message::encode_to_vec(&Command::expiry(expiry, 0)),
                );
                self.state = crate::reloaded(&self.state);
                self.show(applied)
            }
            _ => return None,
        })
    }
}
