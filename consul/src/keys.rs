//! Keys and transactions, and the file that `consul kv export` writes.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use muster_proto::check::{Problems, check_operation};
use muster_proto::v1::failed_operation::Cause;
use muster_proto::v1::{KeyOperation, KeyValue, KeyVerb, Reason, RelayResponse, TransactResponse};
use muster_proto::{Error, Quoted, message};
use serde::Serialize;
use serde_json::{Value, json};

use crate::definitions::NO_ENTERPRISE;
use crate::fields::{Fields, parse_body};
use crate::request::invalid;
use crate::{KeyRoute, Listing, Reply, Request};

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct EntryView<'a> {
    lock_index: u64,
    key: &'a str,
    flags: u64,
    value: Option<String>,
    #[serde(skip_serializing_if = "str::is_empty")]
    session: &'a str,
    /// Consul has no such field.
    #[serde(skip_serializing_if = "Option::is_none")]
    fence: Option<u64>,
    create_index: u64,
    modify_index: u64,
}

impl<'a> From<&'a KeyValue> for EntryView<'a> {
    fn from(entry: &'a KeyValue) -> Self {
        Self {
            lock_index: entry.lock_index,
            key: &entry.key,
            flags: entry.flags,
            value: (!entry.value.is_empty()).then(|| BASE64_STANDARD.encode(&entry.value)),
            session: &entry.session,
            fence: Some(entry.fence).filter(|fence| *fence > 0),
            create_index: entry.create_index,
            modify_index: entry.modify_index,
        }
    }
}

/// The form in which a read gives its keys.
#[derive(Clone)]
pub struct KeyRead {
    form: Form,
    is_pretty: bool,
}

#[derive(Clone)]
enum Form {
    Entry,
    Raw,
    Entries,
    /// Each key is cut after the first separator that follows the prefix.
    Keys {
        prefix_bytes: usize,
        separator: String,
    },
}

impl KeyRead {
    pub fn new(key: &str, request: &Request) -> Result<Self, Error> {
        let form = if request.has("keys") {
            Form::Keys { prefix_bytes: key.len(), separator: request.text("separator").into() }
        } else if request.has("recurse") {
            Form::Entries
        } else if key.is_empty() {
            return Err(invalid(
                "Missing key name",
                "add one to the path, or add ?recurse or ?keys",
            ));
        } else if request.has("raw") {
            Form::Raw
        } else {
            Form::Entry
        };
        Ok(Self { form, is_pretty: request.has("pretty") })
    }

    pub fn is_of_prefix(&self) -> bool {
        matches!(self.form, Form::Entries | Form::Keys { .. })
    }

    pub fn omits_values(&self) -> bool {
        matches!(self.form, Form::Keys { .. })
    }

    pub fn listing(&self, entries: Vec<KeyValue>) -> Listing {
        let reply = match (&self.form, entries.first()) {
            // As in Consul, the list of all keys is there even while it is empty.
            (Form::Keys { prefix_bytes: 0, .. }, None) => Reply::json(&json!([]), self.is_pretty),
            (_, None) => Reply::text(404, ""),
            (Form::Raw, Some(entry)) => {
                RelayResponse { body: entry.value.clone(), ..Reply::text(200, "") }
            }
            (Form::Entry | Form::Entries, _) => Reply::json(
                &entries.iter().map(EntryView::from).collect::<Vec<_>>(),
                self.is_pretty,
            ),
            (Form::Keys { prefix_bytes, separator }, _) => {
                let mut keys: Vec<_> =
                    entries.iter().map(|own| cut(&own.key, *prefix_bytes, separator)).collect();
                keys.dedup();
                Reply::json(&keys, self.is_pretty)
            }
        };
        // Watchers of a list of keys learn from it that one of the values has changed.
        Listing::new(reply, entries.iter().map(|entry| entry.modify_index).max())
    }
}

fn cut<'a>(key: &'a str, prefix_bytes: usize, separator: &str) -> &'a str {
    let rest = key.get(prefix_bytes..).filter(|_| !separator.is_empty());
    let end =
        rest.and_then(|rest| rest.find(separator)).map(|at| prefix_bytes + at + separator.len());
    &key[..end.unwrap_or(key.len())]
}

/// What a PUT or a DELETE of one path asks for.
pub fn key_operation(route: &KeyRoute, request: &Request) -> Result<KeyOperation, Error> {
    use KeyVerb::*;
    let (key, plain, by_parameter): (_, _, &[_]) = match route {
        KeyRoute::Put(key) => (key, Set, &[("cas", Cas), ("acquire", Lock), ("release", Unlock)]),
        KeyRoute::Delete(key) => (key, Delete, &[("cas", DeleteCas), ("recurse", DeleteTree)]),
        _ => return Err(Reason::Internal.because("the route changes no key")),
    };
    let mut given = by_parameter.iter().filter(|(name, _)| request.has(name));
    let (name, verb) = given.next().copied().unwrap_or(("", plain));
    if let Some((other, _)) = given.next() {
        return Err(invalid("Conflicting flags", format_args!("{name} and {other}")));
    }
    let number = |name| {
        let text = request.text(name);
        text.parse()
            .map_err(|_| invalid(name, format_args!("{} is not a whole number", Quoted(text))))
    };
    let mut operation = KeyOperation::new(verb, key);
    if verb.takes_value() {
        operation.value = request.body.clone();
        operation.flags = if request.has("flags") { number("flags")? } else { 0 };
    }
    if verb.takes_index() {
        operation.index = number("cas")?;
    }
    if verb.takes_session() {
        operation.session = request.text(name).into();
    }
    Ok(operation)
}

/// The answer to a PUT or a DELETE of one path.
pub fn key_reply(response: &TransactResponse) -> RelayResponse {
    match response.failures.first() {
        Some(failure) if failure.cause() == Cause::SessionMissing => {
            Reply::text(500, failure.to_string())
        }
        failure => Reply::json(&failure.is_none(), false),
    }
}

pub fn transaction_reply(response: &TransactResponse, is_pretty: bool) -> RelayResponse {
    if response.failures.is_empty() {
        let results = response.results.iter().map(|entry| json!({"KV": EntryView::from(entry)}));
        return Reply::json(
            &json!({"Results": results.collect::<Vec<_>>(), "Errors": null}),
            is_pretty,
        );
    }
    let errors = response
        .failures
        .iter()
        .map(|own| json!({"OpIndex": own.position, "What": own.to_string()}));
    let body = json!({"Results": null, "Errors": errors.collect::<Vec<_>>()});
    RelayResponse { status: 409, ..Reply::json(&body, is_pretty) }
}

/// The objects of a JSON list, each named by its position.
fn items_in(body: &[u8]) -> Result<impl Iterator<Item = Result<Fields, Error>>, Error> {
    let Value::Array(items) = parse_body(body)? else {
        return Err(Reason::Invalid.because("expected a JSON list"));
    };
    Ok(items.into_iter().enumerate().map(|(at, item)| Fields::new(&format!("[{at}]"), item)))
}

/// The body of a transaction.
pub fn operations_in(body: &[u8]) -> Result<Vec<KeyOperation>, Error> {
    let read = |mut fields: Fields| {
        fields.refuse(
            &["Node", "Service", "Check", "Session"],
            "a transaction of muster's changes only keys",
        )?;
        let operation = fields.object("KV")?.ok_or_else(|| fields.refusal("KV", "is required"))?;
        fields.finish()?;
        operation_in(operation)
    };
    items_in(body)?.map(|fields| read(fields?)).collect()
}

/// As in Consul, a field that the verb does not use is dropped. Clients fill them in from entries that they have read.
fn operation_in(mut fields: Fields) -> Result<KeyOperation, Error> {
    let name = fields.required("Verb")?;
    let known = KeyVerb::from_str_name(&format!(
        "KEY_VERB_{}",
        name.to_ascii_uppercase().replace('-', "_")
    ));
    let verb = known.filter(|verb| *verb != KeyVerb::Unspecified);
    let verb =
        verb.ok_or_else(|| fields.refusal("Verb", format_args!("{} is unknown", Quoted(&name))))?;
    let mut operation = entry_in(&mut fields)?;
    operation.set_verb(verb);
    if !verb.takes_value() {
        (operation.value, operation.flags) = Default::default();
    }
    operation.index = fields.number("Index")?.filter(|_| verb.takes_index()).unwrap_or(0);
    operation.session =
        fields.given("Session")?.filter(|_| verb.takes_session()).unwrap_or_default();
    fields.finish().map(|()| operation)
}

/// An operation that sets the key.
fn entry_in(fields: &mut Fields) -> Result<KeyOperation, Error> {
    fields.refuse(&["Namespace", "Partition"], NO_ENTERPRISE)?;
    let value = BASE64_STANDARD.decode(fields.text("Value")?.replace(['\r', '\n'], ""));
    let value = Bytes::from(value.map_err(|_| fields.refusal("Value", "is not base64"))?);
    let key = fields.text("Key")?;
    let flags = fields.number("Flags")?.unwrap_or(0);
    Ok(message!(KeyOperation { verb: KeyVerb::Set.into(), key, value, flags }))
}

/// The operations that set the keys of an export, each under `prefix`. All of them are well formed.
pub fn operations_of_export(file: &[u8], prefix: &str) -> Result<Vec<KeyOperation>, Error> {
    let mut problems = Problems::default();
    let mut keys = BTreeSet::new();
    let mut operations = Vec::new();
    for (position, fields) in items_in(file)?.enumerate() {
        let mut fields = fields?;
        let mut operation = entry_in(&mut fields)?;
        // The answer of `kv/?recurse` has these too. No lock is imported.
        fields.skip(&["LockIndex", "CreateIndex", "ModifyIndex", "Session", "Fence"]);
        fields.finish()?;
        problems.required(format_args!("[{position}].Key"), &operation.key);
        operation.key.insert_str(0, prefix);
        check_operation(&format!("[{position}]."), &operation, &mut problems);
        if !keys.insert(operation.key.clone()) {
            problems.invalid(
                format_args!("[{position}].Key"),
                format_args!("{} occurs twice", Quoted(&operation.key)),
            );
        }
        operations.push(operation);
    }
    problems.into_result().map(|()| operations)
}

/// The text that `consul kv import` and [`operations_of_export`] read.
pub fn export_of(entries: &[KeyValue]) -> String {
    let item = |own: &KeyValue| json!({"key": own.key, "flags": own.flags, "value": BASE64_STANDARD.encode(&own.value)});
    format!("{:#}\n", entries.iter().map(item).collect::<Value>())
}
