//! Checks by gRPC's standard health service.

use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use muster_client::CheckStatus;
use muster_proto::root_cause;
use muster_tls::ApplicationTls;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::probe::Finding;
use crate::http_client::connect;

const ANSWER_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct GrpcProbe {
    pub(super) address: String,
    /// Empty for the server as a whole.
    pub(super) service: String,
    pub(super) tls: Option<ApplicationTls>,
}

impl GrpcProbe {
    pub(super) async fn run(&self) -> Result<Finding, String> {
        let stream = TokioIo::new(connect(&self.address, self.tls.as_ref(), "h2").await?);
        let (sender, connection) = http2::handshake(TokioExecutor::new(), stream)
            .await
            .map_err(|error| root_cause(&error))?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let origin = format!("{scheme}://{}", self.address).parse().map_err(|_| "is no address")?;
        let service = tower::service_fn(move |request| sender.clone().send_request(request));
        let answer = HealthClient::with_origin(service, origin)
            .max_decoding_message_size(ANSWER_BYTES)
            .check(HealthCheckRequest { service: self.service.clone() })
            .await
            .map_err(|status| explain(&status))?;
        let serving = answer.into_inner().status();
        let status = match serving {
            ServingStatus::Serving => CheckStatus::Passing,
            _ => CheckStatus::Critical,
        };
        Ok(Finding::new(status, format!("answered {}", serving.as_str_name())))
    }
}

fn explain(status: &Status) -> String {
    match (status.code(), std::error::Error::source(status)) {
        (Code::Unimplemented, _) => "has no health service".into(),
        (Code::NotFound, _) => "does not know that service".into(),
        (_, Some(cause)) => format!("does not answer in gRPC: {}", root_cause(cause)),
        (code, None) => format!("answered with gRPC status {}: {}", code as i32, status.message()),
    }
}
