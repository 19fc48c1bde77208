//! The list of initializers that holds an object, as answers show it.

use muster_proto::v1::Initializers;
use serde_json::{Value, json};

pub(super) fn list(Initializers { pending, failure, .. }: &Initializers) -> Value {
    let pending: Vec<_> = pending.iter().map(|name| json!({"Name": name})).collect();
    json!({"Pending": pending, "Result": Some(failure).filter(|failure| !failure.is_empty())})
}
