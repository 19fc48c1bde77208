//! What the OpenAPI description says of each parameter of a query.

use serde_json::{Value, json};

#[derive(Clone, Copy)]
enum Kind {
    Text,
    /// The parameter may be repeated.
    Texts,
    Number,
    Flag,
    OneOf(&'static [&'static str]),
}

use Kind::*;

#[rustfmt::skip]
const PARAMETERS: &[(&str, Kind, &str)] = &[
    ("accessor", Text, "The token to ask about, if it is not the caller's own."),
    ("action", Text, "What the token would do, such as `service:write`."),
    ("address", Text, "The server's rpc address, in place of its id."),
    ("cas", Number, "Write only if this is the record's `ModifyIndex`, or is 0 and there is no such record."),
    ("choose", Text, "`N|KEY` picks N instances, the same ones for the same key."),
    ("dry_run", Flag, "Answer as if the write were made, and change nothing."),
    ("filter", Text, "An expression in Nomad's filter language."),
    ("force", Flag, "Adopt numbers even below a pool's floor."),
    ("format", OneOf(&["json", "passwd", "group", "sysusers"]), "The form of the answer."),
    ("health", OneOf(&["passing", "any"]), "`any` includes critical instances."),
    ("id", Text, "The server's id."),
    ("idempotency_token", Text, "It stands for the header `Idempotency-Key`."),
    ("include_retired", Flag, "Include retired identities in an account file."),
    ("include_uninitialized", Flag, "Include what initializers hold."),
    ("index", Number, "Block until the answer's index is above this. A stream starts at this index."),
    ("initializer", Text, "Only the objects whose turn with this initializer has come."),
    ("initializers", Text, "The initializers of a new module, separated by commas, in place of those that the rules give."),
    ("limit", Number, "At most this many. 0 means all."),
    ("module", Text, "Only the assignments of this module."),
    ("name", Text, "The name of the service or identity that the action is on."),
    ("namespace", Text, "The namespace, which is `default` if this is left out. In a list, `*` means all."),
    ("near", Text, "Only this datacenter's passing instances or, if it has none, all the others."),
    ("next_token", Text, "Where the page starts, from the header `X-Nomad-NextToken`."),
    ("node", Text, "Only those of the node with this id."),
    ("per_page", Number, "The size of a page. 0 means all."),
    ("prefix", Text, "Only those whose name or id starts with this."),
    ("pretty", Flag, "Indent the answer."),
    ("region", Text, "Forward the request to this region."),
    ("reverse", Flag, "List from the highest id down."),
    ("revision", Number, "The revision. 0 means the newest."),
    ("stale", Flag, "Answer from this server's own state, which needs no leader and may be old."),
    ("tag", Texts, "Only the instances that have every given tag."),
    ("topic", Texts, "`TOPIC` or `TOPIC:KEY`, such as `Service:web`."),
    ("wait", Text, "How long to block, such as `30s`. The default and the limit are five minutes."),
];

/// Every parameter, by name.
pub(super) fn all() -> Value {
    let described = PARAMETERS.iter().map(|&(name, kind, description)| {
        let schema = match kind {
            Text => json!({"type": "string"}),
            Texts => json!({"type": "array", "items": {"type": "string"}}),
            Number => json!({"type": "integer", "minimum": 0}),
            Flag => json!({"type": "boolean"}),
            OneOf(values) => json!({"type": "string", "enum": values}),
        };
        (name, json!({"name": name, "in": "query", "description": description, "schema": schema}))
    });
    described.collect()
}
