//! The guard of the routes that only servers may call.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use muster_proto::v1::Reason;
use muster_tls::{Bearer, Role};

/// Keeps callers that are not servers of `region`, or of any, from the routes that servers use.
pub(crate) async fn only_servers(
    State(region): State<Option<Arc<str>>>,
    request: Request,
    next: Next,
) -> Response {
    let is_server = |bearer: &Bearer| {
        region
            .as_ref()
            .map_or(bearer.server_name().is_some(), |region| bearer.is(Role::Server, region))
    };
    if request.extensions().get().is_some_and(is_server) {
        return next.run(request).await;
    }
    let of = region.map(|region| format!(" for region {region:?}")).unwrap_or_default();
    let message = format!("Permission denied: this call needs a server's certificate{of}");
    tracing::warn!(accessor = "none", operation = "Peer", "denied: {message}");
    Reason::Denied.because(message).into_status().into_http()
}
