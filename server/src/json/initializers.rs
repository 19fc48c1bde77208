//! The list of initializers that holds an object, as answers show it.

use muster_proto::v1::Initializers;

use super::access::Named;
use super::to_json::object;

object!(Initializers, |list| {
    Pending: Vec<Named<'a>> = Named::all(&list.pending),
    Result: Option<&'a String> = Some(&list.failure).filter(|failure| !failure.is_empty()),
});
