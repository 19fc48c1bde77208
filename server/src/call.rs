//! What every request carries beside its own fields.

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
        let scheme = text("authorization")?.split_once(' ');
        let bearer = scheme.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let tokens =
            [text("x-nomad-token")?, text(header::TOKEN)?, bearer.unwrap_or_default().1.trim()];

        let request_id = text(header::IDEMPOTENCY_KEY)?;
        if request_id.len() > IDEMPOTENCY_KEY_BYTES {
            let message = format!("Idempotency-Key: is longer than {IDEMPOTENCY_KEY_BYTES} bytes");
            return Err(Reason::Invalid.because(message));
        }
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
