//! What every request carries beside its own fields.

use axum::http::header::CONTENT_TYPE;
use axum::http::{Extensions, HeaderMap};
use muster_proto::limits::IDEMPOTENCY_KEY_BYTES;
use muster_proto::v1::Reason;
use muster_proto::{Error, Quoted, Version, header};
use muster_tls::Bearer;

use crate::wire::forward::Problem;

/// The header that marks a request which has made its one hop between regions. With the value
/// `uncertified`, its caller showed no certificate, and must not pass by that of the server in between.
pub(crate) const VIA: &str = "x-muster-via";

/// Who is asking, and on what terms. It holds a secret, so it has no `Debug`.
#[derive(Default, Clone)]
pub(crate) struct Call {
    pub(crate) credential: String,
    /// Whom the connection's certificate names.
    pub(crate) bearer: Option<Bearer>,
    /// The idempotency key, or empty.
    pub(crate) request_id: String,
    /// Names the request in log lines, as their field `request_id`. It is the idempotency key unless
    /// the caller gives another name, and empty if the caller has named its request in no way.
    pub(crate) trace_id: String,
    pub(crate) region: String,
    pub(crate) cluster_id: Option<u64>,
    pub(crate) min_version: Option<Version>,
    /// What the front end found wrong while it decoded a write.
    pub(crate) problems: Vec<Problem>,
}

impl Call {
    /// HTTP headers and gRPC metadata have the same names.
    pub(crate) fn new(headers: &HeaderMap, extensions: &Extensions) -> Result<Self, Error> {
        let text = |name: &str| match headers.get(name).map(|value| value.to_str()) {
            Some(Err(_)) => {
                Err(Reason::Invalid.because(format!("the header {name} is not ASCII text")))
            }
            Some(Ok(text)) => Ok(text.trim()),
            None => Ok(""),
        };
        let in_authorization = secret_in_authorization(text("authorization")?, headers);
        let tokens = [text("x-nomad-token")?, text(header::TOKEN)?, in_authorization];

        let request_id = checked_request_id("Idempotency-Key", text(header::IDEMPOTENCY_KEY)?)?;
        let trace_id = Some(text(header::TRACE)?).filter(|id| !id.is_empty()).unwrap_or(request_id);
        let min_version =
            Some(text(header::MIN_VERSION)?).filter(|text| !text.is_empty()).map(|text| {
                let invalid = |_| format!("{}: {} is not X.Y.Z", header::MIN_VERSION, Quoted(text));
                text.parse().map_err(|error| Reason::Invalid.because(invalid(error)))
            });
        let cluster_id = Some(text(header::CLUSTER)?).filter(|text| !text.is_empty()).map(|text| {
            let invalid =
                |_| format!("{}: {} is not a cluster's id", header::CLUSTER, Quoted(text));
            u64::from_str_radix(text, 16).map_err(|error| Reason::Invalid.because(invalid(error)))
        });
        Ok(Self {
            credential: tokens
                .into_iter()
                .find(|token| !token.is_empty())
                .unwrap_or_default()
                .to_owned(),
            bearer: extensions
                .get()
                .cloned()
                .filter(|_| headers.get(VIA).is_none_or(|via| via != "uncertified")),
            request_id: request_id.to_owned(),
            trace_id: trace_id[..trace_id.len().min(IDEMPOTENCY_KEY_BYTES)].to_owned(),
            region: text(header::REGION)?.to_owned(),
            min_version: min_version.transpose()?,
            cluster_id: cluster_id.transpose()?,
            problems: Vec::new(),
        })
    }
}

/// `source` names the header or the parameter that has given `id`.
pub(crate) fn checked_request_id<'a>(source: &str, id: &'a str) -> Result<&'a str, Error> {
    if id.len() > IDEMPOTENCY_KEY_BYTES {
        let message = format!("{source}: is longer than {IDEMPOTENCY_KEY_BYTES} bytes");
        return Err(Reason::Invalid.because(message));
    }
    Ok(id)
}

/// A header that holds no bearer token counts as a wrong secret. Its caller meant to identify itself,
/// and would take the empty lists of an anonymous caller for the truth.
fn secret_in_authorization<'a>(value: &'a str, headers: &HeaderMap) -> &'a str {
    let (scheme, secret) = value.split_once(' ').unwrap_or((value, ""));
    // The client library sends an empty token in this way.
    let is_grpc = || headers.get(CONTENT_TYPE).is_some_and(|kind| kind == "application/grpc");
    match secret.trim() {
        _ if value.is_empty() => "",
        secret if scheme.eq_ignore_ascii_case("bearer") && (!secret.is_empty() || is_grpc()) => {
            secret
        }
        _ => "unreadable",
    }
}
